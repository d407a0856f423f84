//! Gathers the tests that `replay` is given: case files, folders of them, and tables.

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail, ensure};
use itertools::Itertools;

use super::args::Flags;
use super::plan::{load_targets, plan};
use crate::campaign::corpus::{case_files, is_toml};
use crate::generate::{Space, sweep};
use crate::model::case::{Case, Variant};
use crate::model::finding::Test;
use crate::model::generated::Generated;
use crate::model::input::Input;
use crate::model::operator::Reduction;
use crate::model::outcome::Verdict;
use crate::model::shape::{LINE_DIMS, Shape};
use crate::model::trial::{Probe, Trial};
use crate::run::{Job, fit};
use crate::spec::Target;
use crate::store::table::{self, TableRow};
use crate::store::{self, CaseFile, Replay, Work};

/// A case whose target is not loaded yet.
enum Pending {
    Whole(Box<Replay>),
    Row(Box<TableRow>),
}

#[derive(Default)]
struct Gathered {
    /// Each comes with its place in its file, and the target that it names.
    cases: Vec<(String, Option<String>, Pending)>,
    trials: Vec<Trial>,
    /// Trials that were skipped in the run that wrote a table. They may be known to hang.
    excluded: usize,
}

impl Gathered {
    fn read_files(&mut self, path: &Path) -> Result<()> {
        let files = if path.is_dir() { case_files(path)? } else { vec![path.into()] };
        ensure!(!files.is_empty(), "{} holds no case file (*.toml)", path.display());
        for file in files {
            match CaseFile::read(&file)? {
                CaseFile { test: Test::Probe(trial), .. } => self.trials.push(trial),
                CaseFile { test: Test::Reduction(case), target, before, has_input } => {
                    let replay = Replay { target: 0, case, before, has_input }.into();
                    self.cases.push((file.display().to_string(), target, Pending::Whole(replay)));
                }
            }
        }
        Ok(())
    }

    fn read_table(&mut self, path: &Path) -> Result<()> {
        // An output folder's cases.csv names its targets as the record beside it does.
        let record = store::load(&Path::new(".").join(path).with_file_name("")).ok();
        let origin = |name: &String| Some(record.as_ref()?.target(name)?.origin.clone());
        for row in table::read(path)? {
            let place = format!("{}, line {}", path.display(), row.line);
            let target = row.target.as_ref().and_then(origin).or(row.target.clone());
            match target.as_deref().and_then(Probe::of_target) {
                None => self.cases.push((place, target, Pending::Row(row.into()))),
                Some(_) if row.verdict == Some(Verdict::Excluded.to_string()) => self.excluded += 1,
                Some(probe) => {
                    let [op, axes] = [row.op, row.axes].map(Option::unwrap_or_default);
                    let trial = Trial::parse(probe, &op, row.size, &axes);
                    self.trials.push(trial.map_err(|why| anyhow!("{place}: {why}"))?);
                }
            }
        }
        Ok(())
    }
}

fn shape_of(row: &TableRow, target: &Target) -> Result<Shape, String> {
    let (mut given, mut foreign) = (Vec::new(), Vec::new());
    for (dim, cell) in LINE_DIMS.into_iter().zip(&row.lines) {
        let value = cell.as_deref().map(table::count).transpose();
        match target.dims().contains(&dim) {
            true => given
                .push((dim, value.map_err(|why| format!("{dim} {why}"))?.or(sweep::usual(dim)))),
            false => foreign.extend(value.ok().flatten().map(|value| (dim, value))),
        }
    }
    let shape = target.shape(row.size, row.wg).with_all(given)?;
    match foreign.into_iter().find(|&(dim, value)| shape.get(dim) != value) {
        None => Ok(shape),
        Some((dim, value)) => Err(format!(
            "a column gives {dim} {value}, but {} has no such dimension; remove the column, or see \
             `shape` and `args` in its target file",
            target.name()
        )),
    }
}

/// A row that names no type or no operator stands for a case of each.
fn of_row(row: &TableRow, target: &Target) -> Result<Vec<Replay>, String> {
    let types = row.element.iter().map(|text| text.parse()).try_collect()?;
    let ops = row.op.iter().map(|text| text.parse()).try_collect()?;
    let reductions = Space { types, ops, ..Space::default() }.reductions(target);
    if reductions.is_empty() {
        let (name, wanted) = (target.name(), row.element.iter().chain(&row.op).join(" "));
        return Err(format!("{name} has no {wanted}; see `types` and `ops` in its target file"));
    }
    let shape = shape_of(row, target)?;
    let replay = |reduction: &Reduction| {
        let kernel = row.kernel.as_deref().map(|text| Generated::of_text(text).into());
        let variant = Variant { kernel, ..Variant::new(reduction.element, reduction.op) };
        let mut case = Case::blank(variant, reduction, shape);
        case.set_axes(row.axes.as_deref().unwrap_or(""))?;
        if let Some(text) = &row.input {
            case.input = Input::parse(text, reduction.element.scalar)?;
        }
        Ok(Replay { target: 0, case, before: Vec::new(), has_input: row.input.is_some() })
    };
    reductions.iter().map(replay).collect()
}

/// `chosen` is the target to use in place of those that the cases name.
pub fn plan_replay(paths: &[PathBuf], chosen: Option<&str>, flags: &Flags) -> Result<Job> {
    ensure!(!paths.is_empty(), "there is no replay to resume; name its cases");
    let mut all = Gathered::default();
    for path in paths {
        if path.is_dir() || is_toml(path) { all.read_files(path)? } else { all.read_table(path)? }
    }
    let Gathered { cases, trials, excluded } = all;
    ensure!(!cases.is_empty() || chosen.is_none(), "a probe's case takes no --target");
    if let Some((place, ..)) = cases.iter().find(|case| chosen.or(case.1.as_deref()).is_none()) {
        bail!("{place} names no target; give one with --target");
    }
    let names = cases.iter().filter_map(|case| chosen.or(case.1.as_deref()));
    let names = names.unique().map(String::from).collect_vec();
    let targets = load_targets(&names, flags).map_err(|error| match chosen {
        Some(_) => error,
        None => anyhow!("{error:#}\nIf the target has moved, give it with --target."),
    })?;

    let (space, mut replays) = (flags.space(), Vec::new());
    for (place, named, pending) in cases {
        let target = &targets[names.iter().position(|it| Some(it) == named.as_ref()).unwrap_or(0)];
        // Two spellings of one target's path are one target.
        let number = targets.iter().take_while(|it| it.text.origin != target.text.origin).count();
        let at = |message: String| anyhow!("{place}: {message}");
        let read = match pending {
            Pending::Whole(replay) => vec![*replay],
            Pending::Row(row) => of_row(&row, target).map_err(at)?,
        };
        for mut replay in read {
            let Replay { before, case, .. } = &mut replay;
            fit(target, case, before).map_err(at)?;
            let wanted = space.reductions(target).contains(&target.reduction(&case.variant))
                && space.allows(&case.shape);
            replays.extend(wanted.then_some(Replay { target: number, ..replay }));
        }
    }
    let is_left = !replays.is_empty() || !trials.is_empty() || targets.is_empty();
    ensure!(is_left, "no case is left after --size, --wg, --rows, --inner, --dim, --type and --op");
    let mut job = plan(Work::Replay(replays), targets, flags)?;
    job.schedule.probes.trials = trials.into_iter().unique().collect();
    let note = format!("{excluded} of the probes' rows are marked `excluded`, and were not run");
    job.notes.extend((excluded > 0).then_some(note));
    Ok(job)
}
