//! `foldfuzz init`, and `run` on a kernel file: drafts a target file beside the source.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};

use super::args::{Drafting, Selection};
use super::console::{say, warn};
use super::exit::NothingRan;
use crate::draft::kernel::Request;
use crate::draft::{self, Draft, Trust};
use crate::model::api::Api;
use crate::model::device::{Device, DeviceKind};
use crate::model::language::Language;
use crate::store::write_file;
use crate::system::files::{MAX_TEXT_BYTES, read_text};

/// What a target file is drafted for.
struct Subject<'a> {
    file: &'a Path,
    /// The name of a Python function in it.
    function: Option<&'a str>,
}

fn has_extension(file: &Path, extensions: &[&str]) -> bool {
    file.extension().is_some_and(|own| extensions.iter().any(|it| own.eq_ignore_ascii_case(it)))
}

impl<'a> Subject<'a> {
    fn new(name: &'a Path) -> Self {
        let parts = name.to_str().and_then(|name| name.rsplit_once(':'));
        match parts.map(|(file, function)| (Path::new(file), function)) {
            Some((file, function)) if has_extension(file, &["py"]) => {
                Self { file, function: Some(function) }
            }
            _ => Self { file: name, function: None },
        }
    }

    fn target_file(&self) -> Result<PathBuf> {
        let name = self.file.display();
        ensure!(
            !has_extension(self.file, &["toml"]),
            "{name} is a target file; `init` takes a kernel's or a shader's file, or FILE.py:FUNCTION"
        );
        let is_name =
            |name: &&str| !name.is_empty() && name.chars().all(|c| c == '_' || c.is_alphanumeric());
        match self.function.filter(is_name) {
            Some(function) => Ok(self.file.with_file_name(format!("{function}.toml"))),
            None if has_extension(self.file, &["py"]) => {
                bail!("name the function too, as in {name}:FUNCTION")
            }
            None => Ok(self.file.with_extension("toml")),
        }
    }

    /// Whether a target file names this source, as far as its text shows.
    fn is_described_by(&self, path: &Path) -> Result<bool> {
        let name = self.file.file_name().unwrap_or_default().to_string_lossy();
        let Ok(table) = read_text(path, MAX_TEXT_BYTES)?.parse::<toml::Table>() else {
            // Loading it reports what is wrong with it.
            return Ok(true);
        };
        let key = if self.function.is_some() { "python" } else { "source" };
        Ok(table.get(key).is_some_and(|value| value.to_string().contains(&*name)))
    }

    fn draft(&self, path: &Path, drafting: &Drafting, selection: &Selection) -> Result<Draft> {
        if let Some(function) = self.function {
            ensure!(
                *drafting == Drafting::default(),
                "--kernel, -I and -D are for kernel files, not for a Python function"
            );
            return draft::python::draft(self.file, function, path, &|api| {
                device(selection, api, false)
            });
        }
        let device = match device(selection, Language::of_sources(&[self.file]).api(), true) {
            Err(error) if error.is::<NothingRan>() => Err(error.to_string()),
            device => Ok(device?),
        };
        let Drafting { kernel, includes, defines } = drafting;
        draft::kernel::draft(
            &Request { file: self.file, kernel: kernel.as_deref(), includes, defines },
            path,
            device,
        )
    }
}

/// The device for experiments: a CPU if there is one, where a wrong guess costs the least.
fn device(selection: &Selection, api: Api, is_kernel: bool) -> Result<Device> {
    let devices = selection.choose(&[api], false, |it| is_kernel || !it.interprets_ptx())?.devices;
    Ok(devices.iter().find(|it| it.kind == DeviceKind::Cpu).unwrap_or(&devices[0]).clone())
}

fn run_command(path: &Path) -> Result<String> {
    Ok(format!("foldfuzz run {}", shlex::try_quote(&path.to_string_lossy())?))
}

/// Saves a draft. A file that appeared while the experiments ran is kept too, unless by `force`.
fn save(path: &Path, draft: &Draft, force: bool) -> Result<String> {
    ensure_free(path, force)?;
    write_file(path, &draft.text)?;
    Ok(format!("Wrote {}.\n{}", path.display(), draft.notes.join("\n")))
}

fn ensure_free(path: &Path, force: bool) -> Result<()> {
    ensure!(
        force || path.symlink_metadata().is_err(),
        "{} exists already; `foldfuzz init --force` replaces it",
        path.display()
    );
    Ok(())
}

pub fn init(name: &Path, force: bool, drafting: &Drafting, selection: &Selection) -> Result<()> {
    let subject = Subject::new(name);
    let path = subject.target_file()?;
    ensure_free(&path, force)?;
    let draft = subject.draft(&path, drafting, selection)?;
    say(save(&path, &draft, force)?);
    say(match draft.trust {
        Trust::Fits => format!("Next, check `ops`, and then: {}", run_command(&path)?),
        _ => format!(
            "Next, compare the guesses with your host code, and then: {}",
            run_command(&path)?
        ),
    });
    Ok(())
}

/// The target file of a source: the one that it has, or else a draft that can be trusted.
fn target_file(subject: &Subject, drafting: &Drafting, selection: &Selection) -> Result<PathBuf> {
    let path = subject.target_file()?;
    let (name, source) = (path.display(), subject.file.display());
    if path.exists() && subject.file.exists() {
        ensure!(
            *drafting == Drafting::default(),
            "{name} exists already, so --kernel, -I and -D would have no effect; `foldfuzz init --force` drafts it again"
        );
        ensure!(
            subject.is_described_by(&path)?,
            "{name} exists already, and is not the target file of {source}"
        );
        warn(format!("Using {name}; `foldfuzz init --force` drafts it again."));
        return Ok(path);
    }
    let draft = subject.draft(&path, drafting, selection)?;
    match &draft.trust {
        Trust::Untried(cause) => bail!(NothingRan(cause.clone())),
        Trust::Fits => warn(save(&path, &draft, false)?),
        Trust::Doubtful => bail!(
            "{}\nThat is neither a finding nor a pass, since the draft may be wrong. Compare the guesses with your host code, and then: {}",
            save(&path, &draft, false)?,
            run_command(&path)?
        ),
    }
    Ok(path)
}

/// The targets of `run`, with a target file in place of each source.
pub fn target_files(
    names: &[String],
    drafting: &Drafting,
    selection: &Selection,
) -> Result<Vec<String>> {
    let is_source = |name: &String| {
        let file = Subject::new(name.as_ref()).file;
        Language::of_file(file).is_some() || has_extension(file, &["py"])
    };
    ensure!(
        *drafting == Drafting::default() || names.iter().any(is_source),
        "--kernel, -I and -D are for a kernel file; a target file has the keys `kernel` and `options`"
    );
    let target = |name: &String| match is_source(name) {
        true => Ok(target_file(&Subject::new(name.as_ref()), drafting, selection)?
            .to_string_lossy()
            .into()),
        false => Ok(name.clone()),
    };
    names.iter().map(target).collect()
}
