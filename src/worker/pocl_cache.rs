//! A bounded home for PoCL's kernel cache, which grows with every group size and is never pruned.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::{Duration, SystemTime};

use walkdir::WalkDir;

use crate::system::files::entries;

const MAX_BYTES: u64 = 512 << 20;

/// A program that was built or specialised this recently may be in use.
const IN_USE: Duration = Duration::from_secs(15 * 60);

/// A file whose shared lock tells other runs that this one uses the cache. On a network file system
/// a lock on the folder itself would not reach other machines.
static LEASE: OnceLock<Option<File>> = OnceLock::new();

/// Where workers keep the cache, unless the user has chosen a place.
pub fn folder() -> Option<PathBuf> {
    let folder = dirs::cache_dir()?.join("foldfuzz/pocl");
    if std::env::var_os("POCL_CACHE_DIR").is_some() || fs::create_dir_all(&folder).is_err() {
        return None;
    }
    LEASE.get_or_init(|| {
        let path = folder.with_extension("lock");
        let lease = File::options().read(true).append(true).create(true).open(path).ok()?;
        lease.lock_shared().ok().map(|()| lease)
    });
    Some(folder)
}

/// Removes PoCL's temporary files, unless another run may be using them. All workers must have ended.
///
/// PoCL 3.1 leaves an empty one for each build, and any version leaves some when it is killed.
pub fn release() {
    let Some((lease, folder)) = LEASE.get().and_then(Option::as_ref).zip(folder()) else { return };
    if lease.unlock().is_ok() && lease.try_lock().is_ok() {
        entries(&folder).filter(|path| path.is_file()).for_each(|path| _ = fs::remove_file(path));
    }
}

/// The time of the last change within `path`, and the bytes there.
fn usage(path: &Path) -> (SystemTime, u64) {
    let files = WalkDir::new(path).into_iter().map(|entry| {
        let file = entry.and_then(|entry| entry.metadata()).ok()?;
        Some((file.modified().ok()?, file.len()))
    });
    let files = files.map(|file| file.unwrap_or((SystemTime::now(), 0)));
    files.fold((SystemTime::UNIX_EPOCH, 0), |a, b| (a.0.max(b.0), a.1 + b.1))
}

/// Removes the oldest programs, and the files of killed compilers, until the cache is small enough.
pub fn prune() {
    let Some(folder) = folder() else { return };
    let entries = WalkDir::new(folder).min_depth(1).max_depth(2).into_iter().flatten();
    let entries = entries.filter(|it| it.depth() == 2 || it.file_type().is_file());
    let mut entries: Vec<_> = entries.map(|it| (usage(it.path()), it.into_path())).collect();
    entries.sort();
    let mut total: u64 = entries.iter().map(|entry| entry.0.1).sum();
    for ((changed, bytes), path) in entries {
        if changed.elapsed().is_ok_and(|age| age > IN_USE) && (total > MAX_BYTES || path.is_file())
        {
            let _ = fs::remove_dir_all(&path).or_else(|_| fs::remove_file(&path));
            total -= bytes;
        }
    }
}
