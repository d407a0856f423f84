//! Shuffles, votes and the other calls for which the lanes of a mask wait for each other.

use std::mem::discriminant;

use super::checks::barriers;
use super::checks::undefined::Reader;
use super::machine::Machine;
use super::program::{Action, Collective, LANES, Lanes, Program, Register, Shuffle, Source, each};
use super::warp::Warp;
use crate::model::outcome::Outcome;

fn call_of<'a>(
    program: &'a Program,
    warp: &Warp,
    lane: usize,
) -> (&'a Collective, [Register; 2], [Source; 3]) {
    match program.steps[warp.steps[lane] as usize].action {
        Action::Collective { to, from, ref kind, .. } => (kind, to, from),
        _ => unreachable!("the lane waits at a collective"),
    }
}

/// The lane that a shuffle reads, unless it lies outside the segment.
fn source_lane(mode: Shuffle, lane: usize, by: u64, bounds: u64) -> Option<usize> {
    let (lane, by, segment) = (lane as i64, by as i64 & 31, bounds as i64 >> 8 & 31);
    let (first, limit) = (lane & segment, lane & segment | bounds as i64 & 31 & !segment);
    let source = match mode {
        Shuffle::Up => lane - by,
        Shuffle::Down => lane + by,
        Shuffle::Butterfly => lane ^ by,
        Shuffle::Index => first | by & !segment,
    };
    (if mode == Shuffle::Up { source >= limit } else { source <= limit }).then_some(source as usize)
}

impl Machine<'_> {
    /// Gives these lanes their results, and lets them go on. They need not be at one step.
    fn exchange(&mut self, warp: &mut Warp, lanes: Lanes) {
        let program = self.program;
        let mut values = [0; LANES];
        each(lanes).for_each(|lane| {
            values[lane] = warp.row(program, call_of(program, warp, lane).2[0])[lane]
        });
        let those = |test: &dyn Fn(u64) -> bool| {
            each(lanes).fold(0, |all: Lanes, lane| all | Lanes::from(test(values[lane])) << lane)
        };
        let (first, kind) = (
            lanes.trailing_zeros() as usize,
            call_of(program, warp, lanes.trailing_zeros() as usize).0,
        );
        let is_true = |value: u64| value & 1 == 1;
        let common = match kind {
            Collective::All => (those(&is_true) == lanes).into(),
            Collective::Any => (those(&is_true) != 0).into(),
            Collective::Uniform => [0, lanes].contains(&those(&is_true)).into(),
            Collective::Ballot => those(&is_true).into(),
            Collective::MatchAll(of)
                if those(&|it| of.widen(it) == of.widen(values[first])) == lanes =>
            {
                lanes.into()
            }
            Collective::Reduce(join) => each(lanes)
                .map(|lane| values[lane])
                .reduce(|a, b| join.one([a, b, 0, 0]))
                .unwrap_or(0),
            Collective::ActiveMask => lanes.into(),
            Collective::Elect => first as u64,
            _ => 0,
        };
        for lane in each(lanes) {
            let (kind, to, from) = call_of(program, warp, lane);
            let (value, holds) = match *kind {
                Collective::Shuffle(mode) => {
                    let [by, bounds] = [1, 2].map(|place| warp.row(program, from[place])[lane]);
                    match source_lane(mode, lane, by, bounds) {
                        None => (values[lane], false),
                        Some(source) if lanes >> source & 1 == 1 => (values[source], true),
                        Some(source) => {
                            let reader = Reader {
                                program,
                                step: warp.steps[lane],
                                thread: warp.thread(lane),
                            };
                            (reader.absent_lane(self.doubts, source), true)
                        }
                    }
                }
                Collective::MatchAny(of) => {
                    (those(&|it| of.widen(it) == of.widen(values[lane])).into(), false)
                }
                Collective::Elect => (common, lane == first),
                _ => (common, common != 0),
            };
            warp.registers[to[1] as usize][lane] = holds.into();
            warp.registers[to[0] as usize][lane] = value;
            warp.steps[lane] += 1;
        }
        warp.meeting &= !lanes;
        if !matches!(kind, Collective::ActiveMask) {
            self.clock.meet(&mut warp.order, lanes, warp.live);
        }
    }

    /// Lets the lanes go on whose whole mask waits. It is called once no lane of the warp can run, so
    /// that as many as a GPU would bring together see each other in `__activemask`.
    pub(super) fn settle_meetings(&mut self, warp: &mut Warp) -> Result<bool, Outcome> {
        let (program, before, mut open) = (self.program, warp.meeting, warp.meeting);
        while let Some(lane) = each(open).next() {
            let (kind, mask) = (call_of(program, warp, lane).0, warp.mask_of(program, lane));
            let here = warp.at(warp.steps[lane], warp.meeting);
            let lanes = match kind {
                Collective::ActiveMask => here,
                _ => barriers::check_membership(program, warp, lane, mask)
                    .map(|()| mask & warp.live)?,
            };
            let agrees = |other: usize| {
                warp.mask_of(program, other) & warp.live == mask & warp.live
                    && (here >> other & 1 == 1
                        || discriminant(call_of(program, warp, other).0) == discriminant(kind))
            };
            if lanes & !warp.meeting == 0 && each(lanes).all(agrees) {
                self.exchange(warp, lanes);
            }
            open &= warp.meeting & !(1 << lane);
        }
        Ok(warp.meeting != before)
    }
}
