//! The three kinds of OpenCL memory: buffers, shared virtual memory and Intel's unified memory.

use std::ffi::{CStr, c_void};
use std::ops::Range;
use std::{mem, ptr, slice};

use ocl::ffi::{self, cl_int, cl_uint};
// `ocl` declares OpenCL 2.0 only with a feature that changes its other calls too.
use opencl_sys::{self as sys, clEnqueueSVMMap, clEnqueueSVMUnmap};
use rustix::mm::{Advice, madvise};

use super::api::{Handle, Listed, Raw, check, failure};
use crate::model::case::Memory;
use crate::model::outcome::Outcome;

const QUEUED: cl_uint = 0;
const BLOCKING: cl_uint = 1;
const NO_EVENTS: *const Raw = ptr::null();
const NO_EVENT: *mut Raw = ptr::null_mut();

type SetPointer = unsafe extern "system" fn(Raw, cl_uint, *const c_void) -> cl_int;
type Transfer = unsafe extern "system" fn(
    Raw,
    u32,
    Raw,
    *const c_void,
    usize,
    u32,
    *const Raw,
    *mut Raw,
) -> i32;

/// The objects that every memory call names. They outlive every block.
#[derive(Clone, Copy)]
pub struct ClObjects {
    pub platform: Listed,
    pub device: Listed,
    pub context: Raw,
    pub queue: Raw,
}

pub struct ClBlock {
    pub bytes: u64,
    pub storage: Storage,
}

pub enum Storage {
    Buffer(Handle),
    Pointer(Pointer),
}

pub struct Pointer {
    pub address: Raw,
    context: Raw,
    set: SetPointer,
    transfer: Transfer,
    /// The call that frees it, if it is USM.
    usm: sys::clMemBlockingFreeINTEL_t,
}

impl Pointer {
    /// Passes a pointer to the byte `at` this offset.
    pub fn bind(&self, kernel: &Handle, index: cl_uint, at: u64) -> cl_int {
        // SAFETY: the kernel is live, and the runtime only records the address.
        unsafe { (self.set)(kernel.raw, index, self.address.wrapping_byte_add(at as usize)) }
    }
}

impl Drop for Pointer {
    fn drop(&mut self) {
        // SAFETY: this context allocated the address, and blocks are dropped between batches.
        unsafe {
            match self.usm {
                Some(free) => _ = free(self.context, self.address),
                None => sys::clSVMFree(self.context, self.address),
            }
        }
    }
}

impl ClObjects {
    /// With `mappable`, USM is of the shared kind, which the host can address.
    pub fn allocate(self, bytes: u64, memory: Memory, mappable: bool) -> Result<ClBlock, Outcome> {
        let (context, size, flags) = (self.context, bytes as usize, ffi::CL_MEM_READ_WRITE);
        let storage = match memory {
            // SAFETY: the context is live, and no host memory is lent.
            Memory::Buffer => Storage::Buffer(unsafe {
                Handle::create("clCreateBuffer", ffi::clReleaseMemObject, |code| {
                    ffi::clCreateBuffer(context, flags, size, ptr::null_mut(), code)
                })
            }?),
            Memory::Svm => {
                // SAFETY: the context is live, and its device reports SVM.
                let address = unsafe { sys::clSVMAlloc(context, flags, size, 0) };
                if address.is_null() {
                    return Err(failure("clSVMAlloc", ffi::CL_MEM_OBJECT_ALLOCATION_FAILURE));
                }
                let (set, transfer) = (sys::clSetKernelArgSVMPointer, sys::clEnqueueSVMMemcpy);
                Storage::Pointer(Pointer { address, context, set, transfer, usm: None })
            }
            Memory::Usm => Storage::Pointer(self.allocate_usm(size, mappable)?),
        };
        Ok(ClBlock { bytes, storage })
    }

    fn allocate_usm(self, size: usize, mappable: bool) -> Result<Pointer, Outcome> {
        let name = if mappable { c"clSharedMemAllocINTEL" } else { c"clDeviceMemAllocINTEL" };
        // SAFETY: the types are those of cl_intel_unified_shared_memory, and the context is live.
        unsafe {
            let allocate = self.extension::<sys::clDeviceMemAllocINTEL_t>(name)?.expect("not null");
            let usm = self.extension(c"clMemBlockingFreeINTEL")?;
            let set = self.extension(c"clSetKernelArgMemPointerINTEL")?;
            let transfer = self.extension(c"clEnqueueMemcpyINTEL")?;
            let mut code = 0;
            let address =
                allocate(self.context, self.device.raw(), ptr::null(), size, 0, &mut code);
            if address.is_null() {
                let code = if code == 0 { ffi::CL_MEM_OBJECT_ALLOCATION_FAILURE } else { code };
                return Err(failure(&name.to_string_lossy(), code));
            }
            Ok(Pointer { address, context: self.context, set, transfer, usm })
        }
    }

    /// # Safety
    /// `F` must be the type of the function `name`.
    pub unsafe fn extension<F>(self, name: &CStr) -> Result<F, Outcome> {
        // SAFETY: the platform is the loader's, and the name ends in a zero.
        let function = unsafe {
            ffi::clGetExtensionFunctionAddressForPlatform(self.platform.raw(), name.as_ptr())
        };
        if function.is_null() {
            return Err(failure(&format!("looking up {name:?}"), ffi::CL_INVALID_OPERATION));
        }
        // SAFETY: the caller vouches for the type.
        Ok(unsafe { mem::transmute_copy(&function) })
    }

    pub fn write(self, block: &ClBlock, at: u64, bytes: &[u8]) -> Result<(), Outcome> {
        assert!(at + bytes.len() as u64 <= block.bytes);
        let (queue, at, size, from) = (self.queue, at as usize, bytes.len(), bytes.as_ptr().cast());
        // SAFETY: the range is within the block, and the copy is over when the call returns.
        let code = unsafe {
            match &block.storage {
                Storage::Buffer(buffer) => ffi::clEnqueueWriteBuffer(
                    queue, buffer.raw, BLOCKING, at, size, from, 0, NO_EVENTS, NO_EVENT,
                ),
                Storage::Pointer(Pointer { address, transfer, .. }) => {
                    let to = address.wrapping_byte_add(at);
                    transfer(queue, BLOCKING, to, from, size, 0, NO_EVENTS, NO_EVENT)
                }
            }
        };
        check("a copy to the device", code)
    }

    /// Copies `ranges` end to end into `bytes`, with one wait for them all.
    pub fn read(
        self,
        block: &ClBlock,
        ranges: &[Range<u64>],
        mut bytes: &mut [u8],
    ) -> Result<(), Outcome> {
        let queue = self.queue;
        let queued = ranges.iter().try_for_each(|range| {
            assert!(range.end <= block.bytes);
            let (at, size) = (range.start as usize, (range.end - range.start) as usize);
            let to = bytes.split_off_mut(..size).expect("room for every range").as_mut_ptr().cast();
            // SAFETY: both ranges are in bounds, and the copy is waited for below.
            let code = unsafe {
                match &block.storage {
                    Storage::Buffer(buffer) => ffi::clEnqueueReadBuffer(
                        queue, buffer.raw, QUEUED, at, size, to, 0, NO_EVENTS, NO_EVENT,
                    ),
                    Storage::Pointer(Pointer { address, transfer, .. }) => {
                        let from = address.wrapping_byte_add(at);
                        transfer(queue, QUEUED, to, from, size, 0, NO_EVENTS, NO_EVENT)
                    }
                }
            };
            check("a copy from the device", code)
        });
        self.finish().and(queued)
    }

    pub fn finish(self) -> Result<(), Outcome> {
        // SAFETY: the queue is live.
        check("clFinish", unsafe { ffi::clFinish(self.queue) })
    }

    /// The queue must be idle, and USM must be mappable.
    pub fn map<T>(
        self,
        block: &ClBlock,
        bytes: u64,
        visit: impl FnOnce(&mut [u8]) -> T,
    ) -> Result<T, Outcome> {
        assert!(bytes <= block.bytes);
        let (queue, size) = (self.queue, bytes.max(1) as usize);
        let flags = ffi::CL_MAP_READ | ffi::CL_MAP_WRITE;
        // SAFETY: the slice is within the block, and lives only while that is mapped and idle.
        unsafe {
            let view = |address: Raw| visit(slice::from_raw_parts_mut(address.cast(), size));
            let (seen, code) = match &block.storage {
                Storage::Buffer(Handle { raw, .. }) => {
                    let mut code = 0;
                    let address = ffi::clEnqueueMapBuffer(
                        queue, *raw, BLOCKING, flags, 0, size, 0, NO_EVENTS, NO_EVENT, &mut code,
                    );
                    check("clEnqueueMapBuffer", code)?;
                    let (seen, unmap) = (view(address), ffi::clEnqueueUnmapMemObject);
                    (seen, unmap(queue, *raw, address, 0, NO_EVENTS, NO_EVENT))
                }
                Storage::Pointer(Pointer { address, usm: None, .. }) => {
                    let code = clEnqueueSVMMap(
                        queue, BLOCKING, flags, *address, size, 0, NO_EVENTS, NO_EVENT,
                    );
                    check("clEnqueueSVMMap", code)?;
                    (view(*address), clEnqueueSVMUnmap(queue, *address, 0, NO_EVENTS, NO_EVENT))
                }
                Storage::Pointer(Pointer { address, .. }) => (view(*address), 0),
            };
            check("unmapping", code)?;
            // The block may be freed next, or used through a sub-buffer.
            self.finish().map(|()| seen)
        }
    }
}

/// A buffer for `bytes` of another, from `at` on.
pub fn sub_buffer(parent: &Handle, at: u64, bytes: u64) -> Result<Handle, Outcome> {
    let region = [at as usize, bytes.max(1) as usize];
    let (flags, kind) = (ffi::CL_MEM_READ_WRITE, ffi::CL_BUFFER_CREATE_TYPE_REGION);
    // SAFETY: the parent is live, and `region` is laid out as a `cl_buffer_region`.
    unsafe {
        Handle::create("clCreateSubBuffer", ffi::clReleaseMemObject, |code| {
            ffi::clCreateSubBuffer(parent.raw, flags, kind, region.as_ptr().cast(), code)
        })
    }
}

/// Without huge pages, the first touch of gigabytes takes many times as long as a kernel on them.
pub fn advise_huge_pages(bytes: &mut [u8]) {
    const HUGE_PAGE: usize = 2 << 20;
    if bytes.len() >= 16 * HUGE_PAGE {
        let pages = bytes.split_at_mut(bytes.as_ptr().align_offset(HUGE_PAGE)).1;
        // SAFETY: the range is mapped, and this advice changes nothing that it holds.
        _ = unsafe { madvise(pages.as_mut_ptr().cast(), pages.len(), Advice::LinuxHugepage) };
    }
}
