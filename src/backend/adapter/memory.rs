//! The memory that a worker shares with its adapters.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::ptr::{self, NonNull};

use rustix::fs::{FallocateFlags, MemfdFlags, SealFlags};
use rustix::mm::{self, MapFlags, ProtFlags};

/// What stays resident once a large case is over.
const KEPT_BYTES: u64 = 256 << 20;

pub struct Shared {
    file: File,
    start: NonNull<u8>,
    /// The length of the file and of its mapping. It only grows.
    pub bytes: u64,
    touched: u64,
}

// SAFETY: the mapping belongs to this value alone, and is reached only through `&mut self`.
unsafe impl Send for Shared {}

impl Shared {
    pub fn new() -> io::Result<Self> {
        let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
        let file = File::from(rustix::fs::memfd_create("foldfuzz-input", flags)?);
        // An adapter that cut the file short would kill the worker with SIGBUS.
        rustix::fs::fcntl_add_seals(&file, SealFlags::SHRINK)?;
        Ok(Self { file, start: NonNull::dangling(), bytes: 0, touched: 0 })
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
        if bytes <= self.bytes {
            return Ok(());
        }
        // Pages cost nothing until they are touched, and each growth makes adapters map again.
        let bytes = bytes.max(16 << 20).next_power_of_two();
        self.file.set_len(bytes)?;
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel picks a free address, and the file is that long.
        let start = unsafe {
            mm::mmap(ptr::null_mut(), bytes as usize, access, MapFlags::SHARED, &self.file, 0)?
        };
        self.unmap();
        (self.start, self.bytes) = (NonNull::new(start.cast()).expect("a mapping"), bytes);
        Ok(())
    }

    /// All of it, for use while no adapter is at work.
    pub fn contents(&mut self) -> &mut [u8] {
        // SAFETY: the mapping is this long, and any bytes that an adapter leaves are valid.
        unsafe { std::slice::from_raw_parts_mut(self.start.as_ptr(), self.bytes as usize) }
    }

    fn unmap(&mut self) {
        if self.bytes > 0 {
            // SAFETY: this is the mapping that `reserve` made, and no slice of it is alive.
            let _ = unsafe { mm::munmap(self.start.as_ptr().cast(), self.bytes as usize) };
        }
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.unmap();
    }
}
