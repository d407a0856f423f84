//! Reads users' text files, lists folders and replaces files.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

/// The most bytes in a file that a person writes: a target, a case, a kernel with its includes.
pub const MAX_TEXT_BYTES: u64 = 4 << 20;

/// Reads at most `limit` bytes of text as editors on any system save it: UTF-8 or, after a byte order
/// mark, UTF-16. Every line then ends in `\n`. Errors name the file.
pub fn read_text(path: &Path, limit: u64) -> Result<String> {
    let (name, mut bytes) = (path.display(), Vec::new());
    File::open(path)
        .and_then(|file| file.take(limit + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read {name}"))?;
    ensure!(bytes.len() as u64 <= limit, "{name} is larger than the limit of {} MiB", limit >> 20);
    let zipped = bytes.starts_with(b"PK\x03\x04");
    ensure!(!zipped, "{name} is a workbook or an archive; save it as CSV or other plain text");
    let text = encoding_rs::UTF_8.decode(&bytes).0;
    ensure!(!text.contains('\0'), "{name} is not a text file; save it as UTF-8");
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

/// What a folder holds, in no order; nothing if it cannot be read.
pub fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// Writes a file, and makes its folder, so that no reader ever sees a part of it.
pub fn replace(path: &Path, contents: impl AsRef<[u8]>) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)?;
    let mode = fs::Permissions::from_mode(0o666);
    let mut file = tempfile::Builder::new().permissions(mode).tempfile_in(folder)?;
    file.write_all(contents.as_ref())?;
    Ok(file.persist(path).map(drop)?)
}
