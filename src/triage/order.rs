//! Works out by experiment the tree in which a sum adds, and the precision of its partial sums.
//!
//! Among ones, two opposite values that are large enough swallow every one that meets either before
//! they meet each other. So the result says how large the smallest subtree is that holds both. This
//! is the method of FPRev (Xie et al., 2025).

use itertools::{Itertools, izip};
use rand::RngExt;

use crate::generate::{Mutator, pairs, seeded};
use crate::model::case::Case;
use crate::model::check::{Check, RUN};
use crate::model::element::Scalar;
use crate::model::input::{Base, Comb, Input, Sequence};
use crate::model::lines::Lines;
use crate::model::operator::{Finish, Fold, Gives, Map, Operator, Reduction};
use crate::model::order::{Order, Tree};
use crate::model::outcome::Outcome;

pub const LONGEST: u64 = 1 << 14;

/// How many inputs that round at every step a tree must give the device's bits for.
const SAMPLES: u64 = 32;
/// The floats that partial sums may have, the least precise first.
const TYPES: [Scalar; 4] = [Scalar::Bf16, Scalar::F16, Scalar::F32, Scalar::F64];

const NO_TREE: &str = "no tree of plain additions fits the results; the sum may be compensated, or far wider than its input";

/// Runs cases, unless its budget is spent.
type Run<'a> = &'a mut dyn FnMut(&[Case]) -> Option<Vec<Outcome>>;

/// Whether an operator may be a sum of the elements, or their mean.
pub fn may_be_a_sum(op: Operator) -> bool {
    (op.map(), op.fold()) == (Map::Same, Fold::Add)
}

fn precision(scalar: Scalar) -> i32 {
    scalar.format().map_or(0, |format| format.precision)
}

struct Experiments<'a> {
    like: Case,
    reduction: Reduction,
    len: usize,
    run: Run<'a>,
    /// The value that stands for a one, the result for a single such, and how many can be counted at once.
    unit: f64,
    response: f64,
    room: usize,
}

/// Some elements that are summed by themselves, of which one is yet to be found a tree.
struct Subtree {
    leaves: Vec<usize>,
    /// Once it is known: an element, and the subtrees that are added to it in turn.
    chain: (usize, Vec<usize>),
}

impl Experiments<'_> {
    fn results(&mut self, lines: Vec<Input>) -> Result<Vec<f64>, String> {
        let cuts = &self.like.input.cuts;
        let cases =
            lines.into_iter().map(|it| self.like.with_input(Input { cuts: cuts.clone(), ..it }));
        let mut results = Vec::new();
        for cases in &cases.chunks(4096) {
            for outcome in (self.run)(&cases.collect_vec()).ok_or("that would take too long")? {
                let failure =
                    || format!("a case ended in {}: {}", outcome.label(), outcome.detail());
                let actual = outcome.actual.as_ref().ok_or_else(failure)?;
                results.push(actual.scalar.float(actual.lanes[0]));
            }
        }
        Ok(results)
    }

    fn line(&self, base: Base, plants: impl IntoIterator<Item = (usize, f64)>) -> Input {
        let bits = |(at, value)| (at as u64, self.reduction.element.scalar.of_float(value));
        Sequence::from(base).with(plants.into_iter().map(bits)).into()
    }

    fn large(&self) -> f64 {
        if self.reduction.element.scalar == Scalar::F16 { 32768.0 } else { 2f64.powi(100) }
    }

    /// f16 has so little range that its ones are subnormal, unless the function flushes those.
    fn choose_unit(&mut self) -> Result<(), String> {
        let Reduction { element, acc, result, .. } = self.reduction;
        let exact = 1
            << [element, acc, result].map(|it| precision(it.scalar)).into_iter().fold(24, i32::min);
        let units = match element.scalar {
            Scalar::F16 => vec![(2f64.powi(-24), exact), (2f64.powi(-14), 15)],
            _ => vec![(1.0, exact)],
        };
        for (unit, room) in units {
            self.response = self.results(vec![self.line(Base::Flat(0), [(0, unit)])])?[0];
            if self.response > 0.0 {
                // A mean rounds, so it counts less far.
                (self.unit, self.room) =
                    (unit, if self.response == unit { room } else { room / 8 });
                return Ok(());
            }
        }
        Err("it does not give the sum or the mean of a single element".into())
    }

    /// Lines whose results add up to the number of `leaves` outside the smallest subtree that holds a pair.
    fn questions(&self, leaves: &[usize], pair: [usize; 2]) -> Vec<Input> {
        let masks = [(pair[0], self.large()), (pair[1], -self.large())];
        let tooth = self.reduction.element.scalar.of_float(self.unit);
        let teeth = |run: &[usize], step| Comb {
            rest: 0,
            tooth,
            first: run[0] as u64,
            step,
            count: run.len() as u64,
        };
        let ask = |some: &[usize]| match some.windows(2).map(|it| it[1] - it[0]).all_equal_value() {
            Ok(step) => self.line(Base::Comb(teeth(some, step as u64)), masks),
            _ => self.line(Base::Flat(0), some.iter().map(|&at| (at, self.unit)).chain(masks)),
        };
        match self.len <= self.room {
            true => vec![self.line(Base::Flat(tooth), masks)],
            false => leaves.chunks(self.room).map(ask).collect(),
        }
    }

    /// Splits each subtree by how soon its elements meet one of them, all subtrees of a depth at once.
    fn tree(&mut self) -> Result<Tree, String> {
        let mut all = vec![Subtree { leaves: (0..self.len).collect(), chain: Default::default() }];
        let (mut open, rng) = (0..1, &mut seeded([0]));
        while !open.is_empty() {
            let (mut lines, mut counts) = (Vec::new(), Vec::new());
            for Subtree { leaves, chain } in &mut all[open.clone()] {
                // The first element is the deepest in most trees, but the shallowest in a few.
                chain.0 =
                    leaves[if open.start == 0 { 0 } else { rng.random_range(0..leaves.len()) }];
                for &leaf in leaves.iter().filter(|&&leaf| leaf != chain.0 && leaves.len() > 2) {
                    let asked = self.questions(leaves, [chain.0, leaf]);
                    counts.push(asked.len());
                    lines.extend(asked);
                }
            }
            let (mut results, mut counts) = (self.results(lines)?.into_iter(), counts.into_iter());
            let end = all.len();
            for number in open {
                let (leaves, pivot) =
                    (std::mem::take(&mut all[number].leaves), all[number].chain.0);
                let ones = if self.len <= self.room { self.len } else { leaves.len() };
                let mut size = || match leaves.len() {
                    2 => 2,
                    _ => {
                        let parts = results.by_ref().take(counts.next().unwrap_or(0));
                        ones as i64
                            - parts
                                .map(|it| (it / self.response).round() as i32 as i64)
                                .sum::<i64>()
                    }
                };
                let others = leaves.iter().filter(|&&leaf| leaf != pivot);
                let by_size = others.map(|&leaf| (size(), leaf)).into_group_map();
                let mut joined = 1;
                for (size, leaves) in by_size.into_iter().sorted() {
                    joined += leaves.len() as i64;
                    if size != joined {
                        return Err(NO_TREE.into());
                    }
                    let own = all.len();
                    all[number].chain.1.push(own);
                    all.push(Subtree { leaves, chain: Default::default() });
                }
            }
            open = end..all.len();
        }
        let (mut tree, mut roots) = (Tree::new(self.len), vec![0; all.len()]);
        for (number, Subtree { chain: (pivot, parts), .. }) in all.iter().enumerate().rev() {
            roots[number] = parts.iter().fold(*pivot, |total, &part| tree.add(total, roots[part]));
        }
        Ok(tree)
    }

    /// The type of each sum: the least in which a one survives beside a large value, which the next sum cancels.
    fn measure_types(&mut self, tree: &Tree) -> Result<Vec<Scalar>, String> {
        let leaf = tree.fold(|leaf| leaf, |_, a, _| a);
        let mut siblings = vec![0; leaf.len()];
        tree.sums.iter().for_each(|&[a, b]| (siblings[a], siblings[b]) = (b, a));
        let inner = tree.sums.iter().zip(&siblings[tree.len..]).take(tree.sums.len() - 1);
        let lines = inner.cartesian_product(&TYPES[..3]).map(|((&[a, b], &next), &scalar)| {
            let large = self.unit * 2f64.powi(precision(scalar));
            self.line(Base::Flat(0), [(leaf[a], large), (leaf[b], self.unit), (leaf[next], -large)])
        });
        let results = self.results(lines.collect())?;
        let type_of = |kept: &[f64]| TYPES[kept.iter().take_while(|&&it| it != 0.0).count()];
        let mut types = results.chunks(3).map(type_of).collect_vec();
        types.extend(types.last().copied());
        Ok(types)
    }

    /// Whether a tree in these types gives the results that were seen.
    fn explains(&self, tree: &Tree, types: &[Scalar], lines: &[Input], seen: &[f64]) -> bool {
        let (scalar, result) = (self.reduction.element.scalar, self.reduction.result.scalar);
        let round = |to: Scalar, value| to.float(to.of_float(value));
        let totals = lines.iter().map(|line| {
            let element = |at| scalar.float(line.stream(0).at(scalar, line.phase, at as u64));
            tree.fold(element, |number, a, b| round(types[number], a + b)).pop().unwrap_or(0.0)
        });
        let (totals, len, last) =
            (totals.collect_vec(), tree.len as f64, *types.last().unwrap_or(&result));
        let is_mean = self.response != self.unit || self.reduction.op.finish() == Finish::Mean;
        let finishes: [&dyn Fn(f64) -> f64; 3] =
            [&|total| total, &|total| total / len, &|total| total * round(last, 1.0 / len)];
        let is_right = |finish: &&dyn Fn(f64) -> f64| {
            let given = totals.iter().map(|&total| round(result, round(last, finish(total))));
            izip!(given, seen).all(|(a, &b)| a == b || a.is_nan() && b.is_nan())
        };
        finishes[usize::from(is_mean)..].iter().any(is_right)
    }

    /// The results of some lines, unless they differ from one launch to another.
    fn steady(&mut self, lines: &[Input]) -> Result<Option<Vec<f64>>, String> {
        let results = self.results([lines; 3].concat())?;
        let is_steady = results
            .chunks(lines.len())
            .map(|all| all.iter().map(|it| it.to_bits()).collect_vec())
            .all_equal();
        Ok(is_steady.then(|| results[..lines.len()].to_vec()))
    }

    fn explain(&mut self, lines: &[Input], seen: &[f64]) -> Result<Order, String> {
        self.choose_unit()?;
        let tree = self.tree()?;
        let stated = [self.reduction.acc.scalar].into_iter().chain(TYPES);
        let uniform = stated.map(|scalar| vec![scalar; tree.sums.len()]);
        let types = match uniform.into_iter().find(|types| self.explains(&tree, types, lines, seen))
        {
            Some(types) => types,
            None if tree.len > 2 => self.measure_types(&tree)?,
            None => return Err(NO_TREE.into()),
        };
        match self.explains(&tree, &types, lines, seen) {
            true => Ok(Order::Fixed { tree, types, confirmed: lines.len() }),
            false => Err(NO_TREE.into()),
        }
    }

    fn order(&mut self, lines: &[Input]) -> Result<Order, String> {
        let Some(seen) = self.steady(lines)? else { return Ok(Order::NotFixed) };
        let order = self.explain(lines, &seen);
        // An order that seldom changes may have shown only as a tree that does not fit.
        for _ in 0..if order.is_ok() { 1 } else { 8 } {
            if self.steady(lines)?.is_none() {
                return Ok(Order::NotFixed);
            }
        }
        order
    }
}

/// The order in which one line of a case is added. The case's own values play no part.
pub fn find(mutator: Mutator, like: &Case, line: u64, run: Run) -> Order {
    let reduction = mutator.target.reduction(&like.variant);
    let len = Lines::new(&like.shape, &like.input).line(line, &like.shape).len;
    // The last result of an exclusive scan lacks the last element.
    let len = len.saturating_sub((reduction.gives == Gives::ExclusiveScan).into());
    let is_scalar = reduction.element.lanes == 1 && reduction.element.scalar.is_float();
    if !may_be_a_sum(reduction.op) || !is_scalar || like.shape.is_named() {
        return Order::Unknown("it is no sum of floats along a line".into());
    } else if !(1..=LONGEST).contains(&len) {
        return Order::Unknown(format!("its length is not from 1 to {LONGEST}"));
    }
    let alone = Case { check: Check::SameBits { entry: RUN, value: 0 }, ..like.clone() };
    let lines = pairs::plain(mutator.target, mutator.device, &alone, SAMPLES);
    let lines = lines.iter().map(|input| input.first_patterns(1)).collect_vec();
    let like = Case { check: Check::Read { line }, repeats: 1, ..like.clone() };
    let mut experiments =
        Experiments { like, reduction, len: len as usize, run, unit: 1.0, response: 1.0, room: 1 };
    experiments.order(&lines).unwrap_or_else(Order::Unknown)
}
