//! The algorithms by which a group joins or scans a value from each of its work-items, in local memory.

use super::spelling::Writer;
use super::syntax::Teams;
use super::tree::{Block, Statement, plain, when};
use crate::model::device::{Device, Feature};
use crate::model::element::Scalar;
use crate::model::operator::Fold;

/// A local array, and how its cells are joined.
pub type Array = (&'static str, Fold);

impl Writer<'_> {
    pub fn has_atomics(&self) -> bool {
        matches!(self.reduction.acc.scalar, Scalar::U32 | Scalar::I32)
    }

    pub fn atomic(&self, op: Fold, place: &str, value: &str) -> Statement {
        plain((self.syntax.atomic)(op, self.acc(), place, value))
    }

    fn shuffles(&self) -> bool {
        matches!(self.syntax.teams, Teams::Shuffles)
    }

    /// Whether the device has a collective function of this kind for the reduction.
    fn offers(&self, device: &Device, feature: Feature) -> bool {
        let fits = self.reduction.acc.scalar.bytes() >= 4 && !self.own_fold().is_bitwise();
        fits && !self.shuffles() && device.has(feature)
    }

    /// A loop over `d`, each of whose steps the whole group takes together.
    fn steps(&mut self, [start, test, step]: [&str; 3], body: Block) -> Statement {
        let body = self.disguise("fold.step", body);
        self.repeat(
            "fold.loop",
            [format!("{} d = {start}", self.index), test.into(), step.into()],
            body,
        )
    }

    /// A tree in which, where `active` holds, cell `to` takes in cell `from`. Lane 0 writes cell 0.
    fn tree(
        &mut self,
        arrays: &[Array],
        head: [&str; 3],
        [active, to, from]: [String; 3],
    ) -> Block {
        let joins = arrays
            .iter()
            .map(|&(s, op)| self.absorb(op, &format!("{s}[{to}]"), &format!("{s}[{from}]")));
        let step = when(active, joins.collect());
        match self.choose.flag("fold.barrier-first") {
            true => vec![self.steps(head, vec![self.barrier(), step])],
            false => vec![self.barrier(), self.steps(head, vec![step, self.barrier()])],
        }
    }

    /// Steps in which every lane reads the cell `from`, and after a barrier joins it to its own.
    fn exchange(&mut self, arrays: &[Array], active: Option<String>, from: &str) -> Block {
        let (lane, width, acc) = (self.lane, self.width, self.acc());
        let read = |&(s, _): &Array| match &active {
            Some(active) => plain(format!("{acc} {s}1 = {s}[{active} ? {from} : {lane}]")),
            None => plain(format!("{acc} {s}1 = {s}[{from}]")),
        };
        let joins = arrays
            .iter()
            .map(|&(s, op)| self.absorb(op, &format!("{s}[{lane}]"), &format!("{s}1")))
            .collect();
        let joins = match &active {
            Some(active) => vec![when(active, joins)],
            None => joins,
        };
        let body =
            [arrays.iter().map(read).collect(), vec![self.barrier()], joins, vec![self.barrier()]]
                .concat();
        vec![self.barrier(), self.steps(["1", &format!("d < {width}"), "d *= 2"], body)]
    }

    /// After a barrier, lane 0 joins the cells from 1 up to `count` to cell `to`, each from cell `from`.
    fn serially(&mut self, arrays: &[Array], count: &str, [to, from]: [&str; 2]) -> Block {
        let joins = arrays
            .iter()
            .map(|&(s, op)| self.absorb(op, &format!("{s}[{to}]"), &format!("{s}[{from}]")))
            .collect();
        let head = [format!("{} d = 1", self.index), format!("d < {count}"), "d++".into()];
        vec![
            self.barrier(),
            when(format!("{} == 0", self.lane), vec![self.repeat("fold.loop", head, joins)]),
        ]
    }

    /// Folds each lane's `value`, and gives the cell from which lane 0 can then read each total.
    pub fn fold(&mut self, device: &Device, arrays: &[Array], value: &str) -> (Block, String) {
        let (l, n, acc) = (self.lane, self.width, self.acc());
        let each = |text: &dyn Fn(Array) -> String| {
            arrays.iter().map(|&array| plain(text(array))).collect::<Block>()
        };
        let store = each(&|(s, _)| format!("{s}[{l}] = {value}"));
        let teams = self.shuffles() || self.offers(device, Feature::Subgroups);
        let allowed = [
            &[true; 8][..],
            &[self.has_atomics(), teams, self.offers(device, Feature::Collectives)],
        ]
        .concat();
        let (upward, mut total) = (format!("d < {n}"), "0".to_owned());
        let upward = ["1", &upward, "d *= 2"];
        let way = self.choose.among("fold.algorithm", 9, &allowed);
        self.require.extend([1, 6].contains(&way).then_some("pow2(wg)"));
        let rest = match way {
            0 => self.serially(arrays, n, ["0", "d"]),
            1 => self.tree(
                arrays,
                [&format!("{n} / 2"), "d > 0", "d /= 2"],
                [format!("{l} < d"), l.into(), format!("{l} + d")],
            ),
            // An odd width keeps its middle cell for the next step.
            2 => self.tree(
                arrays,
                [n, "d > 1", "d -= d / 2"],
                [format!("{l} < d / 2"), l.into(), format!("{l} + d - d / 2")],
            ),
            3 => self.tree(
                arrays,
                upward,
                [format!("{l} + d < {n} && {l} % (2 * d) == 0"), l.into(), format!("{l} + d")],
            ),
            4 => self.tree(
                arrays,
                upward,
                [
                    format!("2 * d * {l} + d < {n}"),
                    format!("2 * d * {l}"),
                    format!("2 * d * {l} + d"),
                ],
            ),
            5 => {
                total = format!("{n} - 1");
                self.exchange(arrays, Some(format!("{l} >= d")), &format!("{l} - d"))
            }
            6 => self.exchange(arrays, None, &format!("{l} ^ d")),
            7 => {
                self.require.push("wg <= 32");
                let joins = arrays
                    .iter()
                    .map(|&(s, op)| self.absorb(op, &format!("{s}[0]"), &format!("{s}[{l}]")));
                let turn = vec![when(format!("{l} == d"), joins.collect()), self.barrier()];
                vec![self.barrier(), self.steps(["1", upward[1], "d++"], turn)]
            }
            8 => {
                let joins = arrays.iter().map(|&(s, op)| self.atomic(op, s, value)).collect();
                vec![self.barrier(), when(format!("{l} > 0"), joins), self.barrier()]
            }
            9 => return (self.in_teams(arrays, value), total),
            _ => {
                let calls =
                    each(&|(s, op)| format!("{s}[{l}] = work_group_reduce_{op}(({acc}){value})"));
                return (calls, total);
            }
        };
        ([store, rest].concat(), total)
    }

    /// Folds within each warp or sub-group, and then across them.
    fn in_teams(&mut self, arrays: &[Array], value: &str) -> Block {
        let (l, n, acc) = (self.lane, self.width, self.acc());
        let mut block = Block::new();
        let [first, team, teams] = match self.syntax.teams {
            Teams::Shuffles => [format!("{l} % 32 == 0"), format!("{l} / 32"), format!("{n} / 32")],
            Teams::Collectives { ids, .. } => ids.map(String::from),
        };
        self.require.extend(self.shuffles().then_some("wg % 32 == 0"));
        for &(s, op) in arrays {
            if let Teams::Collectives { reduce, .. } = self.syntax.teams {
                block.push(plain(format!("{acc} {s}1 = {}({value})", reduce(op))));
            } else {
                let other = plain(format!("{acc} other = __shfl_xor_sync(~0u, {s}1, d)"));
                let body = vec![other, self.absorb(op, &format!("{s}1"), "other")];
                let head = ["int d = 16", "d > 0", "d /= 2"].map(String::from);
                block.extend([
                    plain(format!("{acc} {s}1 = {value}")),
                    self.repeat(&format!("fold.warp-{s}"), head, body),
                ]);
            }
            block.push(when(&first, vec![plain(format!("{s}[{team}] = {s}1"))]));
        }
        [block, self.serially(arrays, &teams, ["0", "d"])].concat()
    }

    /// Leaves the inclusive scan of the lanes' `value` in `s`, for every lane to read.
    pub fn scan(&mut self, device: &Device, value: &str) -> Block {
        let (l, n, op) = (self.lane, self.width, self.own_fold());
        let (arrays, store) = ([("s", op)], vec![plain(format!("s[{l}] = {value}"))]);
        match self.choose.among(
            "fold.algorithm",
            9,
            &[true, true, true, self.offers(device, Feature::Collectives)],
        ) {
            0 => [store, self.serially(&arrays, n, ["d", "d - 1"]), vec![self.barrier()]].concat(),
            1 => [store, self.exchange(&arrays, Some(format!("{l} >= d")), &format!("{l} - d"))]
                .concat(),
            // Sklansky's: the upper half of each run takes in the last cell of the lower half.
            2 => {
                let upward = format!("d < {n}");
                let parts =
                    [self.syntax.truth(&format!("{l} & d")), l.into(), format!("{l} / d * d - 1")];
                [store, self.tree(&arrays, ["1", &upward, "d *= 2"], parts), vec![self.barrier()]]
                    .concat()
            }
            _ => vec![
                plain(format!("s[{l}] = work_group_scan_inclusive_{op}({value})")),
                self.barrier(),
            ],
        }
    }
}
