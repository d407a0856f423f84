//! Finds a target's file by its name, and reads it with the sources that it names.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use super::source::{Joiner, Location, embedded_in};
use super::{Target, TargetText, fused, invariants, keys, library, suggest, table};
use crate::model::language::Language;

/// The names of the kernels that `run` covers when it is given no target.
pub fn built_ins() -> Vec<String> {
    ["opencl", "cuda", "vulkan"].map(embedded_in).concat()
}

/// The names of the seeded faults, and of the correct kernels that look like them.
pub fn examples() -> Vec<String> {
    [
        "faulty/opencl",
        "faulty/cuda",
        "faulty/vulkan",
        "faulty/two",
        "correct/opencl",
        "correct/cuda",
    ]
    .map(embedded_in)
    .concat()
}

/// Loads a target file, or the built-in of that name.
pub fn load(name: &str) -> Result<Target> {
    load_with(name, &[])
}

/// The same, with these entries in place of its `invariant` if there are any.
pub fn load_with(name: &str, invariant: &[String]) -> Result<Target> {
    let path = Path::new(name);
    let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
    let built_in = Location::Embedded.find(Path::new(&format!("{name}.toml")));
    let mut text = match built_in {
        _ if Language::of_file(path).is_some() => {
            bail!("{name} is a kernel, not a target file; `foldfuzz init` drafts one from it")
        }
        Some(file) if !path.is_file() => {
            gather(Location::Embedded, &file, name.into(), name.into())?
        }
        _ if path.exists() || extension == "toml" => {
            let stem = path.file_stem().unwrap_or_default().to_string_lossy().into();
            gather(Location::Disk, path, stem, std::path::absolute(path)?.to_string_lossy().into())?
        }
        _ if Path::new(&format!("{name}.toml")).is_file() => {
            bail!("there is no file or built-in target named `{name}`; did you mean `{name}.toml`?")
        }
        _ => bail!(
            "there is no file or built-in target named `{name}`; {}",
            suggest(name, [built_ins(), embedded_in("lib"), embedded_in("gen")].concat())
        ),
    };
    if !invariant.is_empty() {
        let mut document: toml_edit::DocumentMut = text.toml.parse()?;
        document[invariants::KEY] = toml_edit::value(toml_edit::Array::from_iter(invariant));
        text.toml = document.to_string();
    }
    Target::named(text, name)
}

/// The target that `toml` would be if it were saved at `path`.
pub fn load_unsaved(path: &Path, toml: String) -> Result<Target> {
    let stem = path.file_stem().unwrap_or_default().to_string_lossy().into();
    let origin = std::path::absolute(path)?.to_string_lossy().into();
    Target::named(complete(Location::Disk, path, toml, stem, origin)?, &path.to_string_lossy())
}

/// A source file with its includes in place, as a target with these `-I` folders has it.
pub fn joined_source(file: &Path, folders: &[PathBuf]) -> Result<String> {
    let mut joiner = Joiner::new(Location::Disk, folders.to_vec());
    joiner.add(file).map(|()| joiner.text)
}

/// What a TOML file is, if it is one of foldfuzz's other kinds.
fn other_kind(toml: &str) -> Option<&'static str> {
    let table: toml::Table = toml.parse().ok()?;
    match ["types", "input", "targets"].map(|key| table.contains_key(key)) {
        [false, true, _] => Some("a case, not a target file; `foldfuzz replay` runs it"),
        [false, _, true] => Some("a campaign, not a target file; `foldfuzz campaign` runs it"),
        _ => None,
    }
}

/// Reads a target file and the sources that it names.
fn gather(location: Location, file: &Path, name: String, origin: String) -> Result<TargetText> {
    // Text pasted from a web page has no-break spaces, which TOML does not take for spaces.
    let toml = location.read(file)?.replace('\u{a0}', " ");
    if let Some(kind) = other_kind(&toml) {
        bail!("{} is {kind}", file.display());
    }
    complete(location, file, toml, name, origin)
}

/// Adds to the text of a target file the sources that it names.
fn complete(
    location: Location,
    file: &Path,
    toml: String,
    name: String,
    origin: String,
) -> Result<TargetText> {
    let folder = file.parent().unwrap_or(Path::new(""));
    let source = table::with_table(&toml, |table| {
        if library::describes_one(&table) {
            return library::source(&table, location, folder);
        }
        let sources = keys::sources(&table)?;
        let folders = keys::part_includes(keys::option_words(&table)?).0;
        let mut joiner =
            Joiner::new(location, folders.iter().map(|name| folder.join(name)).collect());
        for item in sources {
            item.parse(|name| {
                let path: PathBuf = folder.join(name.replace('\\', "/"));
                let missing = || {
                    format!(
                        "there is no file {}; `source` is relative to the target file",
                        path.display()
                    )
                };
                joiner
                    .add(&location.find(&path).ok_or_else(missing)?)
                    .map_err(|error| format!("{error:#}"))
            })?;
        }
        Ok(joiner.text)
    });
    let reference = table::with_table(&toml, |table| {
        table.optional("reference", |item| {
            item.parse(|text| {
                location.read_beside(folder, &fused::split_function("reference", text)?.0)
            })
        })
    });
    let texts = source.and_then(|source| Ok((source, reference?.unwrap_or_default())));
    let (source, reference) =
        texts.map_err(|error| error.render(&file.to_string_lossy(), &toml))?;
    Ok(TargetText { name, origin, toml, source, reference })
}
