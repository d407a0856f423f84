//! Keeps compiled kernels on disk. A cache that cannot be read or written only costs time.

use std::fs;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::model::plan::{Kernel, digest};
use crate::system::files;

const BYTES: u64 = 256 << 20;

/// Changes whenever the way in which kernels are compiled does.
const FORMAT: &str = "2";

/// The place of one compiled kernel.
pub struct Slot {
    path: PathBuf,
    name: u128,
}

/// What tells one build of a compiler from another.
pub fn stamp(compiler: PathBuf) -> String {
    let changed = fs::metadata(&compiler).and_then(|file| file.modified());
    format!("{} {:?}", compiler.display(), changed.ok())
}

impl Slot {
    /// `key` is all that the result depends on. A kernel that reads headers of its own may change
    /// unseen, and so has no slot.
    pub fn of(kernel: &Kernel, folder: &str, key: [&str; 2]) -> Option<Self> {
        let includes = |option: &String| {
            ["-I", "-include", "--include", "--pre-include"].iter().any(|it| option.starts_with(it))
        };
        if kernel.options.iter().any(includes) {
            return None;
        }
        let name = digest([FORMAT, env!("CARGO_PKG_VERSION")].into_iter().chain(key));
        let path = dirs::cache_dir()?.join("foldfuzz").join(folder).join(format!("{name:032x}"));
        Some(Self { path, name })
    }

    pub fn read<T: DeserializeOwned>(&self) -> Option<T> {
        postcard::from_bytes(&fs::read(&self.path).ok()?).ok()
    }

    pub fn write(&self, compiled: &impl Serialize) {
        let _ = postcard::to_stdvec(compiled).map(|bytes| files::replace(&self.path, bytes));
        // Listing the folder is slow, so one kernel in 32 pays for it.
        if let Some(folder) = self.path.parent().filter(|_| self.name.is_multiple_of(32)) {
            trim(folder, BYTES);
        }
    }
}

/// Removes the oldest files until the rest fit in `room`.
fn trim(folder: &Path, room: u64) {
    let files = files::entries(folder).filter_map(|path| {
        let file = path.metadata().ok()?;
        Some((file.modified().ok()?, file.len(), path))
    });
    let mut kept = 0;
    for (_, bytes, path) in files.sorted().rev() {
        kept += bytes;
        if kept > room {
            let _ = fs::remove_file(path);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_cache_is_trimmed_to_its_room() {
        let folder = tempfile::tempdir().unwrap();
        for name in ["a", "b", "c"] {
            fs::write(folder.path().join(name), [0; 100]).unwrap();
        }
        trim(folder.path(), 250);
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 2);
    }
}
