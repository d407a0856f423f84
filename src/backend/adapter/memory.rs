//! The memory that a worker shares with its adapters.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use memmap2::MmapMut;
use rustix::fs::{FallocateFlags, MemfdFlags, SealFlags};

/// What stays resident once a large case is over.
const KEPT_BYTES: u64 = 256 << 20;

pub struct SharedMemory {
    file: File,
    /// All of the file, which only grows.
    map: MmapMut,
    touched: u64,
}

impl SharedMemory {
    pub fn new() -> io::Result<Self> {
        let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
        let file = File::from(rustix::fs::memfd_create("foldfuzz-input", flags)?);
        // An adapter that cut the file short would kill the worker with SIGBUS.
        rustix::fs::fcntl_add_seals(&file, SealFlags::SHRINK)?;
        Ok(Self { file, map: MmapMut::map_anon(0)?, touched: 0 })
    }

    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }

    /// Makes room for `bytes`, and gives back what an earlier, larger case took.
    pub fn reserve(&mut self, bytes: u64) -> io::Result<()> {
        if self.touched > KEPT_BYTES && bytes < KEPT_BYTES / 4 {
            let hole = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
            // Not every kernel can; the memory then stays until the worker ends.
            let _ = rustix::fs::fallocate(&self.file, hole, KEPT_BYTES, self.touched - KEPT_BYTES);
            self.touched = KEPT_BYTES;
        }
        self.touched = self.touched.max(bytes);
        if bytes > self.map.len() as u64 {
            // Pages cost nothing until they are touched, and each growth makes adapters map again.
            self.file.set_len(bytes.max(16 << 20).next_power_of_two())?;
            // SAFETY: the file cannot shrink, and any bytes that an adapter leaves in it are valid.
            self.map = unsafe { MmapMut::map_mut(&self.file)? };
        }
        Ok(())
    }

    /// All of it, for use while no adapter is at work.
    pub fn contents(&mut self) -> &mut [u8] {
        &mut self.map
    }
}
