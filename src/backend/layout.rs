//! Where the buffers of a batch of jobs lie in one arena.

use std::ops::Range;

use smallvec::SmallVec;

use super::Task;
use super::fill::Flagged;
use crate::model::lines::{ClosedForm, Predicted};
use crate::model::plan::{Buffer, Cells, Contents, GUARD_BYTES, Holds, Plan, Results};

/// Reading a gap this long costs about as much as starting another copy.
const BRIDGED_GAP: u64 = 64 << 10;

/// Of results that differ from their closed form, about this many are read back for the judge.
const WINDOW: u64 = 2048;
/// Up to this many inexact results are all read back, since a later one may be more plainly wrong than the first.
const MAX_WHOLE: u64 = 1 << 16;

/// The bytes of a job's outputs that are read back, and the rest of its [`Results`].
pub struct Wanted {
    pub ranges: SmallVec<[Range<u64>; 3]>,
    flagged: Option<u64>,
    first: u64,
}

impl Wanted {
    /// Hands `judge` the results, whose bytes `find` gives.
    pub fn judge<'a, T>(
        &self,
        find: impl Fn(Range<u64>) -> &'a [u8],
        judge: impl FnOnce(Results) -> T,
    ) -> T {
        let outputs: SmallVec<[_; 6]> = self.ranges.iter().cloned().map(find).collect();
        judge(Results { outputs: &outputs, flagged: self.flagged, first: self.first })
    }
}

/// The bytes of arena that a plan takes.
pub fn footprint(plan: &Plan, alignment: u64) -> u64 {
    plan.buffers.iter().map(|buffer| span(buffer, alignment)).fold(0, u64::saturating_add)
}

fn span(buffer: &Buffer, alignment: u64) -> u64 {
    GUARD_BYTES.next_multiple_of(alignment) + buffer.guarded_bytes().next_multiple_of(alignment)
}

pub struct Layout {
    /// For each plan, where each buffer's lead starts.
    pub starts: Vec<SmallVec<[u64; 4]>>,
    pub bytes: u64,
}

impl Layout {
    /// Inputs come first, so that a lone one stays in place from job to job and results lie together.
    pub fn new(plans: &[&Plan], alignment: u64) -> Self {
        let mut starts: Vec<_> =
            plans.iter().map(|plan| SmallVec::from_elem(0, plan.buffers.len())).collect();
        let margin = plans.iter().map(|plan| plan.margin).max().unwrap_or(0);
        let mut bytes = margin.next_multiple_of(alignment);
        for inputs in [true, false] {
            for (plan, starts) in plans.iter().zip(&mut starts) {
                for (buffer, start) in plan.buffers.iter().zip(starts) {
                    if matches!(buffer.contents, Contents::Input { .. }) == inputs {
                        *start = bytes + GUARD_BYTES.next_multiple_of(alignment);
                        bytes += span(buffer, alignment);
                    }
                }
            }
        }
        Self { starts, bytes: bytes + margin }
    }

    /// Where the first element of each of a plan's buffers is.
    pub fn firsts(&self, place: usize, plan: &Plan) -> SmallVec<[u64; 4]> {
        let first = |(buffer, lead): (&Buffer, &u64)| lead + buffer.lead * buffer.element.bytes();
        plan.buffers.iter().zip(&self.starts[place]).map(first).collect()
    }

    /// The results of a job that must be read back, given what a check of the batch has `flagged`.
    pub fn results(&self, place: usize, job: &Task, flagged: &[Flagged]) -> Wanted {
        let plan = job.plan;
        let range = |cells: Cells| range_of(plan, cells, self.starts[place][cells.buffer]);
        let mut ranges: SmallVec<_> = plan.outputs.iter().map(|it| range(it.cells)).collect();
        if job.predicted.is_none() {
            return Wanted { ranges, flagged: None, first: 0 };
        }
        // Only the values and the positions have closed forms, and their cells go in pairs.
        let width = |cells: Cells| plan.buffers[cells.buffer].element.bytes();
        let (mut most, mut first) = (0, None);
        for (range, cells) in ranges.iter().zip(plan.results()) {
            let mut count = 0;
            for flagged in flagged.iter().filter(|it| it.job == place && range.contains(&it.at)) {
                let cell = (flagged.at - range.start) / width(cells);
                count += flagged.count;
                first = Some(first.unwrap_or(cell).min(cell));
            }
            most = most.max(count);
        }
        let whole = || {
            let inexact = |it: &Predicted| !matches!(it.form, ClosedForm::Steps { .. });
            plan.cells(Holds::Values).is_some_and(|cells| cells.count <= MAX_WHOLE)
                && job.predicted.unwrap_or_default().iter().any(inexact)
        };
        let (first, len) = match first {
            None => (0, 0),
            Some(_) if whole() => (0, MAX_WHOLE),
            Some(first) => (first / WINDOW * WINDOW, 2 * WINDOW),
        };
        for (range, width) in ranges.iter_mut().zip(plan.results().map(width)) {
            *range =
                range.start + first * width..range.end.min(range.start + (first + len) * width);
        }
        Wanted { ranges, flagged: Some(most), first }
    }

    /// For each plan, a sentence about the first of its bytes among `damage`, which lists bytes that must not have changed.
    pub fn overruns(&self, plans: &[&Plan], mut damage: Vec<u64>) -> Vec<Option<String>> {
        damage.sort_unstable();
        let describe = |(buffer, &start): (&Buffer, &u64)| {
            let first = *damage.get(damage.partition_point(|&at| at < start - GUARD_BYTES))?;
            (first < start + buffer.guarded_bytes()).then(|| overrun(buffer, start, first))
        };
        let plans = plans.iter().zip(&self.starts);
        plans.map(|(plan, starts)| plan.buffers.iter().zip(starts).find_map(describe)).collect()
    }
}

/// The bytes of `cells`, in a buffer whose lead is at `start`.
pub fn range_of(plan: &Plan, cells: Cells, start: u64) -> Range<u64> {
    let buffer = &plan.buffers[cells.buffer];
    let first = start + buffer.lead * buffer.element.bytes();
    first..first + cells.count * buffer.element.bytes()
}

fn overrun(buffer: &Buffer, start: u64, at: u64) -> String {
    let (role, width) = (buffer.role, buffer.element.bytes());
    let (first, end) = (start + buffer.lead * width, start + buffer.bytes());
    let elements = |count| format!("{count} element{}", if count == 1 { "" } else { "s" });
    if at < first {
        format!("`{role}` was written {} before its start", elements((first - at).div_ceil(width)))
    } else if at >= end {
        format!("`{role}` was written {} past its end", elements((at - end) / width + 1))
    } else if !buffer.read_only {
        format!("`{role}` was written in its padding, at element {}", (at - first) / width)
    } else {
        format!("read-only `{role}` changed at element {}", (at - first) / width)
    }
}

/// A few long ranges that cover many short ones, to be read end to end.
pub struct Gather {
    pub ranges: Vec<Range<u64>>,
    offsets: Vec<u64>,
}

impl Gather {
    pub fn new(wanted: impl Iterator<Item = Range<u64>>) -> Self {
        let mut wanted: Vec<_> = wanted.filter(|range| !range.is_empty()).collect();
        wanted.sort_unstable_by_key(|range| range.start);
        let (mut ranges, mut offsets) = (Vec::<Range<u64>>::new(), Vec::new());
        for range in wanted {
            match ranges.last_mut() {
                Some(last) if range.start <= last.end + BRIDGED_GAP => {
                    last.end = last.end.max(range.end);
                }
                _ => ranges.push(range),
            }
        }
        ranges.iter().fold(0, |offset, range| {
            offsets.push(offset);
            offset + (range.end - range.start)
        });
        Self { ranges, offsets }
    }

    /// One of the wanted ranges, within the bytes that were read.
    pub fn find<'a>(&self, read: &'a [u8], wanted: Range<u64>) -> &'a [u8] {
        if wanted.is_empty() {
            return &[];
        }
        let place = self.ranges.partition_point(|range| range.start <= wanted.start) - 1;
        let start = self.offsets[place] + wanted.start - self.ranges[place].start;
        &read[start as usize..][..(wanted.end - wanted.start) as usize]
    }
}
