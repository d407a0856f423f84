//! Gathers the cases that `replay` is given: case files, folders of them, and tables.

use crate::model::shape::Shape;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use itertools::Itertools;

use super::args::Flags;
use super::fuzz::load_targets;
use crate::generate::Space;
use crate::model::case::{Case, Variant};
use crate::model::input::Input;
use crate::run::Replay;
use crate::spec::Target;
use crate::store::table::{self, Row};
use crate::store::{self, CaseFile};

enum Entry {
    File(Box<CaseFile>),
    Row(Row),
}

pub fn is_toml(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml"))
}

/// The case files in and below a folder, in order.
pub fn case_files(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries =
        fs::read_dir(folder).with_context(|| format!("cannot read {}", folder.display()))?;
    let mut files = Vec::new();
    for entry in
        entries.collect::<Result<Vec<_>, _>>()?.into_iter().sorted_by_key(fs::DirEntry::path)
    {
        match entry.path() {
            path if entry.file_type()?.is_dir() => files.extend(case_files(&path)?),
            path if is_toml(&path) => files.push(path),
            _ => {}
        }
    }
    Ok(files)
}

/// Each case with the place where it stands, and the target that it names.
fn read(path: &Path) -> Result<Vec<(String, Option<String>, Entry)>> {
    if path.is_dir() || is_toml(path) {
        let files = if path.is_dir() { case_files(path)? } else { vec![path.into()] };
        ensure!(!files.is_empty(), "{} holds no case file (*.toml)", path.display());
        let read = |file: &PathBuf| {
            CaseFile::read(file).map(|case| {
                (file.display().to_string(), case.target.clone(), Entry::File(case.into()))
            })
        };
        return files.iter().map(read).collect();
    }
    // An output folder's cases.csv names its targets as the record beside it does.
    let record = path.parent().and_then(|folder| store::load(folder).ok());
    let origin = |name: &String| {
        record
            .as_ref()
            .and_then(|record| record.target(name))
            .map_or(name, |text| &text.origin)
            .clone()
    };
    let entry = |row: Row| {
        (
            format!("{}, line {}", path.display(), row.line),
            row.target.as_ref().map(origin),
            Entry::Row(row),
        )
    };
    Ok(table::read(path)?.into_iter().map(entry).collect())
}

/// A row stands for a case of each type and operator that it leaves open.
fn of_row(row: &Row, number: usize, target: &Target) -> Result<Vec<Replay>, String> {
    let space = Space {
        types: row.element.into_iter().collect(),
        ops: row.op.into_iter().collect(),
        ..Space::default()
    };
    let reductions = space.reductions(target);
    if reductions.is_empty() {
        let wanted = row
            .element
            .map(|element| element.to_string())
            .into_iter()
            .chain(row.op.map(|op| op.to_string()))
            .join(" ");
        return Err(format!(
            "{} has no {wanted}; see `types` and `ops` in its target file",
            target.name()
        ));
    }
    let replay = |reduction: &crate::model::operator::Reduction| {
        let mut case = Case::blank(
            Variant::new(reduction.element, reduction.op),
            reduction,
            Shape::new(row.size, row.wg),
        );
        case.set_axes(row.axes.as_deref().unwrap_or(""))?;
        if let Some(text) = &row.input {
            case.input = Input::parse(text, reduction.element.scalar)?;
        }
        Ok(Replay { target: number, case, before: Vec::new(), has_input: row.input.is_some() })
    };
    reductions.iter().map(replay).collect()
}

pub fn gather(
    paths: &[PathBuf],
    chosen: Option<&str>,
    flags: &Flags,
) -> Result<(Vec<Arc<Target>>, Vec<Replay>)> {
    let entries: Vec<_> = paths.iter().map(|path| read(path)).flatten_ok().try_collect()?;
    let mut names: Vec<String> = Vec::new();
    let mut numbers = Vec::new();
    for (place, named, _) in &entries {
        let Some(name) = chosen.or(named.as_deref()) else {
            bail!("{place} names no target; give one with --target")
        };
        numbers.push(names.iter().position(|known| known == name).unwrap_or_else(|| {
            names.push(name.into());
            names.len() - 1
        }));
    }
    let targets = load_targets(&names).map_err(|error| match chosen {
        Some(_) => error,
        None => anyhow!("{error:#}\nIf the target has moved, give it with --target."),
    })?;

    let space = flags.space();
    let mut replays = Vec::new();
    for ((place, _, entry), number) in entries.into_iter().zip(numbers) {
        // Two spellings of one target's path are one target.
        let number = targets
            .iter()
            .position(|target| target.text.origin == targets[number].text.origin)
            .unwrap_or(number);
        let target = &targets[number];
        let at = |message: String| anyhow!("{place}: {message}");
        let read = match entry {
            Entry::File(file) => vec![Replay {
                target: number,
                case: file.case,
                before: file.before,
                has_input: file.has_input,
            }],
            Entry::Row(row) => of_row(&row, number, target).map_err(at)?,
        };
        for mut replay in read {
            for Case { variant, .. } in replay.before.iter_mut().chain([&mut replay.case]) {
                target.complete(variant).map_err(at)?;
                let missing =
                    || at(format!("{} has no {} {}", target.name(), variant.element, variant.op));
                target.find_reduction(variant.element, variant.op).ok_or_else(missing)?;
            }
            let wanted = space.reductions(target).contains(&target.reduction(&replay.case.variant))
                && space.allows_wg(replay.case.shape.wg)
                && space.sizes.as_ref().is_none_or(|sizes| sizes.contains(replay.case.shape.size));
            replays.extend(wanted.then_some(replay));
        }
    }
    ensure!(!replays.is_empty(), "no case is left after --size, --wg, --type and --op");
    Ok((targets, replays))
}
