//! The memory that a worker shares with its adapters.

use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

use memmap2::MmapMut;
use rustix::fs::{FallocateFlags, MemfdFlags, SealFlags};

use crate::model::outcome::{Outcome, Verdict};

/// What stays resident once a large case is over.
const KEPT_BYTES: u64 = 256 << 20;

pub struct SharedMemory {
    file: File,
    /// All of the file, which only grows.
    map: MmapMut,
    touched: u64,
}

fn unavailable(error: impl std::fmt::Display) -> Outcome {
    Outcome::because(Verdict::Unsupported, format!("cannot share the input: {error}"))
}

impl SharedMemory {
    pub fn new() -> Result<Self, Outcome> {
        let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
        let file =
            File::from(rustix::fs::memfd_create("foldfuzz-input", flags).map_err(unavailable)?);
        // An adapter that cut the file short would kill the worker with SIGBUS.
        rustix::fs::fcntl_add_seals(&file, SealFlags::SHRINK).map_err(unavailable)?;
        Ok(Self { file, map: MmapMut::map_anon(0).map_err(unavailable)?, touched: 0 })
    }

    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }

    /// Where another process can open it.
    pub fn path(&self) -> String {
        format!("/proc/{}/fd/{}", std::process::id(), self.file.as_raw_fd())
    }

    /// Makes room for `bytes`, and gives back what an earlier, larger case took.
    pub fn reserve(&mut self, bytes: u64) -> Result<(), Outcome> {
        if self.touched > KEPT_BYTES && bytes < KEPT_BYTES / 4 {
            let hole = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
            // Not every kernel can; the memory then stays until the worker ends.
            let _ = rustix::fs::fallocate(&self.file, hole, KEPT_BYTES, self.touched - KEPT_BYTES);
            self.touched = KEPT_BYTES;
        }
        self.touched = self.touched.max(bytes);
        if bytes > self.map.len() as u64 {
            // Pages cost nothing until they are touched, and each growth makes adapters map again.
            let grown = self.file.metadata().map_err(unavailable)?.len();
            self.file
                .set_len(bytes.max(16 << 20).max(grown).next_power_of_two())
                .map_err(unavailable)?;
            // SAFETY: the file cannot shrink, and any bytes that an adapter leaves in it are valid.
            self.map = unsafe { MmapMut::map_mut(&self.file) }.map_err(unavailable)?;
        }
        Ok(())
    }

    /// All of it, for use while no adapter is at work.
    pub fn contents(&mut self) -> &mut [u8] {
        &mut self.map
    }
}
