//! Finds target files and kernel sources, on disk or among the built-ins, and joins their text.

use std::fmt::Write;
use std::path::{Component, Path, PathBuf};
use std::sync::LazyLock;

use anyhow::{Context, Result, bail, ensure};
use include_dir::{Dir, include_dir};
use regex::Regex;

use super::included::{CLOSES, OPENS};
use crate::model::language::Language;
use crate::model::plan::digest;
use crate::model::shader;
use crate::system::files::{MAX_TEXT_BYTES, read_bytes, read_text};

const DEEPEST_INCLUDE: usize = 32;

static EMBEDDED: Dir = include_dir!("$CARGO_MANIFEST_DIR/kernels");

/// The names of the embedded targets in a folder of `kernels/`.
pub fn embedded_in(folder: &str) -> Vec<String> {
    let files = EMBEDDED.get_dir(folder).into_iter().flat_map(Dir::files);
    let names = files.filter_map(|file| file.path().to_str()?.strip_suffix(".toml"));
    let mut names: Vec<String> = names.map(str::to_owned).collect();
    names.sort();
    names
}

/// Where a target's files are.
#[derive(Clone, Copy, PartialEq)]
pub enum Location {
    Disk,
    Embedded,
}

impl Location {
    /// The one name of the file at `path`, if there is such a file.
    pub fn find(self, path: &Path) -> Option<PathBuf> {
        if self == Self::Disk {
            return path.canonicalize().ok().filter(|path| path.is_file());
        }
        let mut clean = PathBuf::new();
        for part in path.components() {
            match part {
                Component::ParentDir => _ = clean.pop(),
                Component::CurDir => {}
                part => clean.push(part),
            }
        }
        EMBEDDED.get_file(&clean).map(|_| clean)
    }

    /// The file that a target file in `folder` names.
    pub fn find_beside(self, folder: &Path, name: &str) -> Result<PathBuf, String> {
        let path = folder.join(name);
        self.find(&path).ok_or_else(|| {
            format!("there is no file {}; it is relative to the target file", path.display())
        })
    }

    pub fn read_beside(self, folder: &Path, name: &str) -> Result<String, String> {
        self.read(&self.find_beside(folder, name)?).map_err(|error| format!("{error:#}"))
    }

    pub fn read(self, path: &Path) -> Result<String> {
        match self {
            Self::Disk => read_text(path, MAX_TEXT_BYTES),
            Self::Embedded => {
                let text = EMBEDDED.get_file(path).and_then(|file| file.contents_utf8());
                text.map(str::to_owned)
                    .with_context(|| format!("{} is not built in", path.display()))
            }
        }
    }
}

/// Joins source files into one text that needs no other file of the user's, so that builds do not
/// depend on paths and a reproducer can hold all of it.
pub struct Joiner {
    location: Location,
    folders: Vec<PathBuf>,
    open: Vec<PathBuf>,
    pub text: String,
}

static INCLUDE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"^\s*#\s*include\s*(["<])([^">]+)[">](.*)"#).expect("a valid pattern")
});

/// Whether a block comment is open after `line`.
fn in_comment_after(mut line: &str, mut open: bool) -> bool {
    loop {
        let Some((before, after)) = line.split_once(if open { "*/" } else { "/*" }) else {
            return open;
        };
        if !open && (before.contains("//") || before.matches('"').count() % 2 == 1) {
            return false;
        }
        (line, open) = (after, !open);
    }
}

/// A file's name, as it can stand in a directive.
fn safe_name(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.replace(|c: char| !c.is_alphanumeric() && !".-+ ".contains(c), "_")
}

impl Joiner {
    /// `folders` are searched for includes after the including file's own.
    pub fn new(location: Location, folders: Vec<PathBuf>) -> Self {
        Self { location, folders, open: Vec::new(), text: String::new() }
    }

    pub fn add(&mut self, path: &Path) -> Result<()> {
        if self.open.iter().any(|open| open == path) {
            return Ok(());
        }
        if self.open.len() >= DEEPEST_INCLUDE {
            bail!("includes nest more than {DEEPEST_INCLUDE} deep at {}", path.display());
        }
        if Language::of_file(path) == Some(Language::SpirV) {
            ensure!(self.text.is_empty(), "SPIR-V cannot be joined to another source");
            self.text = shader::text_of(&read_bytes(path, MAX_TEXT_BYTES / 4)?)
                .with_context(|| format!("{} is not a SPIR-V module", path.display()))?;
            return Ok(());
        }
        self.open.push(path.into());
        let text = self.location.read(path)?;
        let name = safe_name(path);
        let is_once = |line: &str| line.split_whitespace().eq(["#pragma", "once"]);
        let once = text.lines().any(is_once);
        if once {
            writeln!(
                self.text,
                "#ifndef ONCE_{0:08x}\n#define ONCE_{0:08x}",
                digest([&*text]) as u32
            )?;
        }
        writeln!(self.text, "#line 1 \"{name}\"")?;
        // Libraries keep kernels inside a C++ raw string, to include them in host code.
        let wrapped = text.lines().any(|line| line.trim() == "R\"(");
        let (mut in_comment, mut depth, mut skippable) = (false, 0usize, 0);
        for (number, line) in (1..).zip(text.lines()) {
            let include = INCLUDE.captures(line).filter(|_| !in_comment);
            match include.and_then(|parts| Some((self.locate(path, &parts[1], &parts[2])?, parts)))
            {
                Some((file, parts)) => {
                    self.include(&file)?;
                    skippable = depth;
                    writeln!(self.text, "#line {number} \"{name}\"\n{}", &parts[3])?;
                }
                None if is_once(line) || wrapped && ["R\"(", ")\""].contains(&line.trim()) => {
                    self.text.push('\n');
                }
                None => writeln!(self.text, "{line}")?,
            }
            // The marks in a branch that is not taken do not count, though its lines do.
            let directive = line
                .trim_start()
                .strip_prefix('#')
                .filter(|_| !in_comment)
                .map_or("", str::trim_start);
            let ends_branch = directive.starts_with("el") || directive.starts_with("endif");
            if ends_branch
                && (1..=skippable).contains(&depth)
                && !line.ends_with('\\')
                && !in_comment_after(line, false)
            {
                writeln!(self.text, "#line {} \"{name}\"", number + 1)?;
            }
            depth = (depth + usize::from(directive.starts_with("if")))
                .saturating_sub(directive.starts_with("endif").into());
            skippable = skippable.min(depth);
            in_comment = in_comment_after(line, in_comment);
        }
        if once {
            self.text.push_str("#endif\n");
        }
        self.open.pop();
        if self.text.len() as u64 > MAX_TEXT_BYTES {
            bail!(
                "the source and its includes pass the limit of {} MiB; give large libraries by an \
                 absolute -I in `options`",
                MAX_TEXT_BYTES >> 20
            );
        }
        Ok(())
    }

    /// Adds an included file, between marks that let a reproducer keep a user's files apart.
    fn include(&mut self, path: &Path) -> Result<()> {
        if self.location == Location::Embedded || self.open.iter().any(|open| open == path) {
            return self.add(path);
        }
        writeln!(self.text, "{OPENS}{}", safe_name(path))?;
        self.add(path)?;
        Ok(writeln!(self.text, "{CLOSES}")?)
    }

    /// The user's file that an include names. Any other is left to the compiler.
    fn locate(&self, from: &Path, quote: &str, name: &str) -> Option<PathBuf> {
        let beside = from.parent().filter(|_| quote == "\"");
        let mut folders = beside.into_iter().chain(self.folders.iter().map(PathBuf::as_path));
        folders.find_map(|folder| self.location.find(&folder.join(name)))
    }
}
