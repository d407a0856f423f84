//! Reads users' text files, lists folders and replaces files.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

/// The most bytes in a file that a person writes: a target, a case, a kernel with its includes.
pub const MAX_TEXT_BYTES: u64 = 4 << 20;

const DRAFT_PREFIX: &str = ".foldfuzz-draft-";

/// Reads a file of at most `limit` bytes. Errors name it.
pub fn read_bytes(path: &Path, limit: u64) -> Result<Vec<u8>> {
    let (name, mut bytes) = (path.display(), Vec::new());
    File::open(path)
        .and_then(|file| file.take(limit + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read {name}"))?;
    ensure!(bytes.len() as u64 <= limit, "{name} is larger than the limit of {} MiB", limit >> 20);
    Ok(bytes)
}

/// Reads at most `limit` bytes of text as editors on any system save it: UTF-8 or, after a byte order
/// mark, UTF-16. Every line then ends in `\n`. Errors name the file.
pub fn read_text(path: &Path, limit: u64) -> Result<String> {
    let (name, bytes) = (path.display(), read_bytes(path, limit)?);
    let zipped = bytes.starts_with(b"PK\x03\x04");
    ensure!(!zipped, "{name} is a workbook or an archive; save it as CSV or other plain text");
    let text = encoding_rs::UTF_8.decode(&bytes).0;
    ensure!(!text.contains('\0'), "{name} is not a text file; save it as UTF-8");
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

/// The one spelling of a path that exists; anything else stays as it is.
pub fn canonical(path: impl AsRef<Path>) -> PathBuf {
    path.as_ref().canonicalize().unwrap_or_else(|_| path.as_ref().into())
}

/// What a folder holds, in no order; nothing if it cannot be read.
pub fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// Writes a file, and makes its folder, so that no reader ever sees a part of it.
pub fn replace(path: &Path, contents: impl AsRef<[u8]>) -> io::Result<()> {
    replace_with(path, |file| file.write_all(contents.as_ref()))
}

/// The same, for contents that are written as they are made.
pub fn replace_with<E: From<io::Error>>(
    path: &Path,
    write: impl FnOnce(&mut File) -> Result<(), E>,
) -> Result<(), E> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)?;
    let mode = fs::Permissions::from_mode(0o666);
    let mut draft =
        tempfile::Builder::new().prefix(DRAFT_PREFIX).permissions(mode).tempfile_in(folder)?;
    write(draft.as_file_mut())?;
    Ok(draft.persist(path).map(drop).map_err(io::Error::from)?)
}

/// As [`replace`], for a file that must outlast a power cut.
pub fn replace_durably(path: &Path, contents: &[u8]) -> io::Result<()> {
    replace_with(path, |file| file.write_all(contents).and_then(|()| file.sync_data()))
}

/// Whether [`replace`] had begun this file when its process was killed.
pub fn is_draft(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(DRAFT_PREFIX))
}

/// A name for a folder that is to become `path`.
pub fn draft_beside(path: &Path) -> PathBuf {
    path.with_file_name(format!("{DRAFT_PREFIX}{}", path.file_name().unwrap_or_default().display()))
}

/// Why a folder cannot take a file of the size that a compiler writes, if it cannot.
pub fn lacks_room(folder: &Path) -> Option<io::Error> {
    let error = tempfile::tempfile_in(folder)
        .and_then(|mut file| file.write_all(&vec![1; 4 << 20]))
        .err()?;
    let kinds =
        [io::ErrorKind::StorageFull, io::ErrorKind::QuotaExceeded, io::ErrorKind::FileTooLarge];
    kinds.contains(&error.kind()).then_some(error)
}
