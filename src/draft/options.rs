//! Gathers the include folders and the macros that a kernel file is built with.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use itertools::{Itertools, chain};
use serde::Deserialize;
use walkdir::WalkDir;

use crate::spec;
use crate::system::files::canonical;

/// A search for a missing header looks at this many files under each folder.
const MAX_SEARCHED: usize = 50_000;

#[derive(Clone, Debug)]
pub struct Options {
    file: PathBuf,
    /// Folders whose headers are copied into the source.
    folders: Vec<PathBuf>,
    /// Folders that are left to the compiler.
    external: Vec<PathBuf>,
    /// Each as `NAME` or `NAME=VALUE`.
    pub defines: Vec<String>,
}

/// An entry of compile_commands.json.
#[derive(Deserialize)]
struct CompileCommand {
    directory: PathBuf,
    file: PathBuf,
    #[serde(default)]
    arguments: Vec<String>,
    #[serde(default)]
    command: String,
}

impl CompileCommand {
    /// The values of a flag, whether they are joined to it or follow it.
    fn values(&self, flag: &str) -> Vec<String> {
        let split = shlex::split(&self.command).unwrap_or_default();
        let words = chain(&self.arguments, &split).collect_vec();
        let value = |(at, word): (usize, &&String)| match word.strip_prefix(flag)? {
            "" => words.get(at + 1).map(|next| next.to_string()),
            joined => Some(joined.trim_start_matches('=').into()),
        };
        words.iter().enumerate().filter_map(value).collect()
    }
}

/// The folders from a file's own up to the root of its repository. Outside one, the root is a near
/// folder that has an `include`, or else the parent.
fn surroundings(file: &Path) -> Vec<&Path> {
    let folders = file.ancestors().skip(1);
    let root = folders.clone().position(|folder| folder.join(".git").exists());
    let near = || {
        folders
            .clone()
            .take(4)
            .position(|it| it.join("include").is_dir() && it.components().count() > 2)
    };
    let count = root.or_else(near).unwrap_or(1) + 1;
    folders.take(count).collect()
}

/// How the project compiles a file; for a header, how it compiles a file beside it.
fn compile_command(file: &Path) -> Option<CompileCommand> {
    let folders = surroundings(file).into_iter().flat_map(|it| [it.into(), it.join("build")]);
    let read = |folder: PathBuf| fs::read(folder.join("compile_commands.json")).ok();
    let lists = folders.filter_map(read).flat_map(|json| serde_json::from_slice(&json));
    let distance = |command: &CompileCommand| match canonical(command.directory.join(&command.file))
    {
        path if path == file => Some(0),
        path => (path.parent() == file.parent()).then_some(1),
    };
    let commands = lists.flat_map(|list: Vec<CompileCommand>| list);
    let near = commands.filter_map(|command| Some((distance(&command)?, command)));
    near.min_by_key(|near| near.0).map(|near| near.1)
}

pub fn macro_name(define: &str) -> &str {
    define.split(['=', '(']).next().unwrap_or_default()
}

impl Options {
    /// The user's folders and macros, then those of compile_commands.json, then the usual folders.
    pub fn new(file: &Path, includes: &[PathBuf], defines: &[String]) -> Result<Self> {
        for folder in includes {
            ensure!(folder.is_dir(), "-I {}: there is no such folder", folder.display());
        }
        for define in defines {
            let name = macro_name(define);
            ensure!(
                name.starts_with(|c: char| !c.is_ascii_digit())
                    && name.chars().all(|c| c == '_' || c.is_ascii_alphanumeric()),
                "-D {define}: write NAME or NAME=VALUE"
            );
        }
        // Includes are found beside the file, even if the file is a link.
        let beside = file.parent().filter(|it| *it != Path::new("")).unwrap_or(Path::new("."));
        let file = canonical(beside).join(file.file_name().unwrap_or_default());
        let (around, command) = (surroundings(&file), compile_command(&file));
        let listed = command.iter().flat_map(|command| {
            let folders = chain(command.values("-I"), command.values("-isystem"));
            folders.map(|folder| canonical(command.directory.join(folder)))
        });
        let (inside, external): (Vec<_>, _) =
            listed.partition(|folder| around.last().is_some_and(|root| folder.starts_with(root)));
        let usual = around.iter().flat_map(|folder| [folder.to_path_buf(), folder.join("include")]);
        let folders = chain!(includes.iter().map(canonical), inside, usual);
        let defines = chain(defines.to_vec(), command.iter().flat_map(|it| it.values("-D")));
        Ok(Self {
            folders: folders.filter(|folder| folder.is_dir()).unique().collect(),
            external,
            defines: defines.unique_by(|define| macro_name(define).to_owned()).collect(),
            file,
        })
    }

    pub fn source(&self) -> Result<String> {
        spec::joined_source(&self.file, &self.folders)
    }

    /// Adds the nearest folder of the repository that has this header. Says whether there is one.
    pub fn find_header(&mut self, name: &Path) -> bool {
        let under = |folder: &Path| {
            let walk = WalkDir::new(folder).sort_by_file_name().into_iter();
            let visible = walk.filter_entry(|entry| {
                entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".")
            });
            let mut paths = visible.flatten().take(MAX_SEARCHED).map(|entry| entry.into_path());
            let header = paths.find(|path| path.ends_with(name) && path.is_file())?;
            header.ancestors().nth(name.components().count()).map(Path::to_owned)
        };
        let found = surroundings(&self.file).into_iter().find_map(under);
        let new = found.filter(|folder| !self.folders.contains(folder));
        new.map(|folder| self.folders.push(folder)).is_some()
    }

    /// The words of `options`, with no folder that the source does without.
    pub fn words(&self) -> Result<Vec<String>> {
        let (source, mut needed) = (self.source()?, self.folders.clone());
        for folder in self.folders.iter().rev() {
            let others = needed.iter().filter(|other| *other != folder).cloned().collect_vec();
            if spec::joined_source(&self.file, &others).is_ok_and(|text| text == source) {
                needed = others;
            }
        }
        let beside = self.file.parent().unwrap_or(Path::new("/"));
        let relative = |folder: &PathBuf| match pathdiff::diff_paths(folder, beside) {
            Some(path) if path != Path::new("") => path,
            _ => ".".into(),
        };
        let folders = chain(needed.iter().map(relative), self.external.iter().cloned());
        let includes = folders.map(|folder| format!("-I{}", folder.display()));
        Ok(chain(includes, self.defines.iter().map(|define| format!("-D{define}"))).collect())
    }
}
