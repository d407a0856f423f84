//! Reads the key `invariant`, and says which pairs of cases a target can run.

use itertools::{Itertools, chain};

use super::Target;
use super::lower::NoPlan;
use super::table::{Checked, Table};
use crate::model::case::{Case, View};
use crate::model::check::{Change, Entry, LAYOUT, RUN};
use crate::model::device::Device;
use crate::model::input::{Base, Input};
use crate::model::named::intern;
use crate::model::plan::{Contents, Plan};
use crate::model::shape::{Dim, Shape};

pub const KEY: &str = "invariant";

/// All results of a pair are read back, so they are limited to this many.
const MAX_RESULTS: u64 = 1 << 26;

pub fn read(table: &Table) -> Checked<Vec<Entry>> {
    let entries = table.each(KEY, |item| {
        let text = item.text()?;
        Ok(text.split(',').map(str::trim).filter(|it| !it.is_empty()).map(intern).collect_vec())
    })?;
    Ok(entries.concat().into_iter().unique().collect())
}

/// Whether the lines of a tensor that runs along `d` repeat along it as they do in the other case.
fn repeats_along(d: Dim, lines: &Input, [own, other]: [Shape; 2]) -> bool {
    let turns = lines.patterns as u64;
    match d {
        Dim::Size => lines
            .streams
            .iter()
            .all(|it| matches!(it.base, Base::Flat(_)) && it.plants(own.size).is_empty()),
        Dim::Inner => own.rows <= 1 || own.inner % turns == other.inner % turns,
        _ => true,
    }
}

/// Whether each tensor's slices along a dimension repeat, and start as those of the other case do.
fn has_same_slices(dim: &str, plan: &Plan, other: &Plan) -> bool {
    let inputs = plan.tensors.iter().zip(&other.tensors).filter(|it| it.0.is_input());
    inputs.into_iter().all(|(own, theirs)| {
        let buffers = [&plan.buffers[own.buffer], &other.buffers[theirs.buffer]];
        let differs = own.axes.iter().zip(&theirs.axes).positions(|(a, b)| a.len != b.len);
        let (Ok(axis), Contents::Formula(lines)) = (differs.at_most_one(), &buffers[0].contents)
        else {
            return false;
        };
        let layouts = buffers.map(|it| it.layout.expect("a formula has a layout"));
        let repeats = |axis: usize| {
            let before = own.extents().take(axis).product::<u64>();
            let [layout, shorter] = layouts;
            own.axes[axis].dim == Some(dim)
                && match (layout.size != shorter.size, layout.rows != shorter.rows) {
                    (true, _) => repeats_along(Dim::Size, lines, layouts),
                    (_, true) => lines.patterns == 1 || before == 1,
                    _ => lines.patterns == 1 || before == layout.size,
                }
        };
        buffers[0].contents == buffers[1].contents && axis.is_none_or(repeats)
    })
}

impl Target {
    /// What the bits of its results must not depend on.
    pub fn invariants(&self) -> &[Entry] {
        &self.spec.invariants
    }

    /// The entries that its `invariant` may have.
    pub fn nameable(&self) -> Vec<Entry> {
        let is_sliced = |dim: &Dim| *dim != Dim::Size;
        let has_layouts = self.spec.align.is_some()
            || self.takes_offset
            || self.views().next().is_some()
            || self.dims().iter().any(|&dim| dim >= Dim::Step);
        let params = self.params().iter().filter(|it| it.1.len() > 1).map(|it| it.0);
        let dims = self.extents().filter(is_sliced).map(|dim| intern(&dim.to_string()));
        let wg = (!self.only_auto()).then_some("wg");
        chain!([RUN], dims, wg, params, has_layouts.then_some(LAYOUT)).unique().collect()
    }

    /// Says which entry of `invariant` names nothing. A library's names are known after its handshake.
    pub(super) fn check_invariants(&self, table: &Table) -> Checked<()> {
        let known = self.nameable();
        let Some(&entry) = self.invariants().iter().find(|entry| !known.contains(entry)) else {
            return Ok(());
        };
        let why = match entry {
            "size" if !self.is_named() => "is the dimension that is reduced",
            LAYOUT => "cannot vary, since the target takes no offset, padding or view",
            _ => "names nothing that varies here",
        };
        let message = format!("`{entry}` {why}; `invariant` can name {}", known.join(", "));
        Err(table.need(KEY, "")?.error(message))
    }

    /// Says why a case that has this plan makes no pair with its other case, if it does not.
    pub(super) fn admit_pair(&self, case: &Case, plan: &Plan, on: &Device) -> Result<(), NoPlan> {
        let excluded = |why| Err(NoPlan::Excluded(why));
        let results = plan.outputs.iter().map(|output| output.cells.count);
        let is_giant = plan.tensors.iter().any(|it| it.full_count() > it.count());
        if is_giant || results.fold(0, u64::saturating_add) > MAX_RESULTS {
            return excluded("the case has too many results to compare with another's");
        } else if case.shape.elements() == 0 {
            return excluded("an empty input has no order");
        } else if case.change() == Some(Change::Run) {
            return Ok(());
        }
        let (Some(change), Some(other)) = (case.change(), case.other()) else {
            return excluded("the case has nothing of that name to vary");
        };
        let its_plan = self.plan_alone(&other, on)?;
        let is_broadcast = plan.tensors.iter().any(|it| it.view == View::Broadcast);
        let is_sound = match change {
            Change::Count(dim) if !(1..case.shape.get(dim)).contains(&other.shape.get(dim)) => {
                false
            }
            Change::Count(Dim::Named(dim)) => has_same_slices(dim, plan, &its_plan),
            Change::Count(dim) => repeats_along(dim, &case.input, [case.shape, other.shape]),
            Change::Layout => other != *case && !is_broadcast,
            _ => other != *case,
        };
        match is_sound && its_plan.fits(on) {
            true => Ok(()),
            false => excluded("the other case of the pair is the same, or holds other values"),
        }
    }
}
