//! `foldfuzz init`: writes a draft target file beside a kernel, and tries it once.

use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::args::{Flags, Selection};
use super::console::say;
use super::exit::NothingRan;
use super::plan::{load_targets, plan};
use crate::generate::List;
use crate::model::outcome::Verdict;
use crate::run::Started;
use crate::spec::draft;
use crate::store::{Folder, Work, write_file};

/// The trial is of the description, so its shape is one that nearly every kernel gets right.
const SIZE: &str = "4096";
const WGS: &str = "32,64,128,256,512,1024";

pub fn init(
    kernel_file: &Path,
    kernel: Option<&str>,
    force: bool,
    selection: Selection,
) -> Result<()> {
    let path = kernel_file.with_extension("toml");
    ensure!(
        path != kernel_file,
        "{} is a target file; `init` takes a .cl or .cu file",
        path.display()
    );
    ensure!(
        kernel_file.extension().is_none_or(|extension| extension != "py"),
        "`init` takes a .cl or .cu file. For a Python function, write a target file with \
         `python = \"FILE.py:FUNCTION\"`, `types` and `ops`"
    );
    let text = draft::draft(kernel_file, kernel)?;
    ensure!(force || !path.exists(), "{} exists already; --force replaces it", path.display());
    write_file(&path, text)?;
    say(format!("Wrote {}.", path.display()));

    let name = path.to_string_lossy().into_owned();
    let command = format!("foldfuzz run {}", shlex::try_quote(&name)?);
    let (size, wg) = (SIZE.parse::<List>().ok(), List::of_wgs(WGS).ok());
    let flags = Flags { size, wg, seed: Some(0), cases: Some(4), selection, ..Flags::default() };
    let flags = Flags { no_shrink: true, fail_fast: true, ..flags };
    let mut job = match plan(Work::Search, load_targets(&[name])?, &flags) {
        Err(error) if error.is::<NothingRan>() => {
            say(format!("It was not tried: {error}\nWhere there is a device, run: {command}"));
            return Ok(());
        }
        other => other?,
    };
    job.devices.truncate(1);
    let scratch = tempfile::tempdir()?;
    let (folder, device) =
        (Folder::create(Some(scratch.path()), false)?, job.devices[0].id.clone());
    let (record, error) =
        Started { record: job.record(), job, folder }.finish(&drop, |_, _| Ok(()));
    error.map_or(Ok(()), Err).context(
        "the kernel or its draft needs an edit; the draft's comments say what was guessed",
    )?;
    say(match record.findings.first() {
        Some(finding) => {
            let values = finding.outcome.expected.as_ref().zip(finding.outcome.actual.as_ref());
            let values = values
                .map(|(expected, actual)| format!(": expected {expected}, got {actual}"))
                .unwrap_or_default();
            format!(
                "On {device}, {} gave {}{values}. Either the kernel has a fault or the draft guessed wrongly; check `ops`, `args` and `groups`.",
                finding.test,
                finding.outcome.label()
            )
        }
        None if record.verdicts.contains_key(&Verdict::Pass) => {
            format!("It passes on {device} at size {SIZE}.")
        }
        None => format!("It could not be tried on {device} at size {SIZE}."),
    });
    say(format!("Next: {command}"));
    Ok(())
}
