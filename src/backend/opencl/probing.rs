//! OpenCL's fill calls, event chains and reports of free memory.

use std::ffi::c_void;
use std::{mem, ptr};

use ocl::ffi::{self, cl_int, cl_uint};

use super::api::{Handle, Raw, check, failure, status};
use super::memory::{ClBlock, Storage};
use super::program::ClFunction;
use super::{OpenCl, devices, new_queue};
use crate::backend::cuda::FreeMemory;
use crate::backend::probing::Probing;
use crate::backend::runtime::Bound;
use crate::model::outcome::{Outcome, Verdict};
use crate::model::trial::{Fill, FillCall, Kind};

const PCI_BUS_ID_NV: cl_uint = 0x4008;
const GLOBAL_FREE_MEMORY_AMD: cl_uint = 0x4039;

type PointerFill = unsafe extern "system" fn(
    Raw,
    Raw,
    *const c_void,
    usize,
    usize,
    cl_uint,
    *const Raw,
    *mut Raw,
) -> cl_int;
type Memset =
    unsafe extern "system" fn(Raw, Raw, cl_int, usize, cl_uint, *const Raw, *mut Raw) -> cl_int;

unsafe extern "system" {
    fn clEnqueueSVMMemFill(
        queue: Raw,
        pointer: Raw,
        pattern: *const c_void,
        pattern_size: usize,
        size: usize,
        waits: cl_uint,
        events: *const Raw,
        event: *mut Raw,
    ) -> cl_int;
}

pub struct Extras {
    last_event: Option<Handle>,
    /// NVIDIA OpenCL (driver 580) reports no free memory, but CUDA does for the same card.
    cuda: Option<FreeMemory>,
}

impl OpenCl {
    /// Queues the call, and returns its code.
    fn queue_fill(&self, block: &ClBlock, fill: &Fill, event: *mut Raw) -> Result<cl_int, Outcome> {
        let (queue, bytes, none) = (self.cl.queue, fill.pattern_bytes(), ptr::null());
        let (pattern, length) = (bytes.as_ptr().cast(), bytes.len());
        let (offset, size) = (fill.offset as usize, fill.size as usize);
        let absent = |_| Outcome::because(Verdict::Unsupported, format!("no {}", fill.call));
        // SAFETY: the caller holds the range within the block, the runtime copies the pattern, and the
        // types are those of cl_intel_unified_shared_memory.
        unsafe {
            let to = match &block.storage {
                Storage::Buffer(buffer) => {
                    return Ok(ffi::clEnqueueFillBuffer(
                        queue, buffer.raw, pattern, length, offset, size, 0, none, event,
                    ));
                }
                Storage::Pointer(pointer) => pointer.address.wrapping_byte_add(offset),
            };
            Ok(match fill.call {
                FillCall::UsmMemset => {
                    let call = self.cl.extension(c"clEnqueueMemsetINTEL").map_err(absent)?;
                    let call = mem::transmute::<Raw, Memset>(call);
                    call(queue, to, bytes[0].into(), size, 0, none, event)
                }
                FillCall::UsmFill => {
                    let call = self.cl.extension(c"clEnqueueMemFillINTEL").map_err(absent)?;
                    let call = mem::transmute::<Raw, PointerFill>(call);
                    call(queue, to, pattern, length, size, 0, none, event)
                }
                _ => clEnqueueSVMMemFill(queue, to, pattern, length, size, 0, none, event),
            })
        }
    }
}

impl Probing for OpenCl {
    type Extras = Extras;

    fn extras(&self) -> Extras {
        let is_nvidia = self.device.platform.contains("NVIDIA");
        let bus = is_nvidia.then(|| devices::info(self.cl.device, PCI_BUS_ID_NV));
        let bus = bus.filter(|bus| !bus.bytes().is_empty());
        let cuda = bus.and_then(|bus| FreeMemory::open(&self.device.name, bus.number()));
        Extras { last_event: None, cuda }
    }

    fn free_bytes(&self, extras: &Extras) -> Option<u64> {
        if let Some(cuda) = &extras.cuda {
            return cuda.free_bytes();
        }
        let info = |query| devices::info(self.cl.device, query);
        let is_amd = info(ffi::CL_DEVICE_EXTENSIONS).text().contains("cl_amd_device_attribute");
        let kibibytes = is_amd.then(|| info(GLOBAL_FREE_MEMORY_AMD).number());
        kibibytes.filter(|&free| free > 0).map(|free| free << 10)
    }

    fn cache_bytes(&self) -> u64 {
        devices::info(self.cl.device, ffi::CL_DEVICE_GLOBAL_MEM_CACHE_SIZE).number()
    }

    fn allocate_kind(&mut self, bytes: u64, kind: Kind) -> Result<ClBlock, Outcome> {
        self.cl.allocate(bytes, kind.memory(), kind == Kind::UsmShared)
    }

    fn fill(&mut self, block: &ClBlock, fill: &Fill) -> Result<(), Outcome> {
        let mut event = ptr::null_mut();
        check(&fill.call.to_string(), self.queue_fill(block, fill, &raw mut event)?)?;
        let event = Handle::own(event, ffi::clReleaseEvent);
        self.drain()?;
        match status(&event) {
            status @ ..0 => Err(failure("the fill's event", status)),
            _ => Ok(()),
        }
    }

    fn renew_queue(&mut self) -> Result<(), Outcome> {
        self._queue = new_queue(self.cl.context, self.cl.device)?;
        self.cl.queue = self._queue.raw;
        Ok(())
    }

    fn drain(&mut self) -> Result<(), Outcome> {
        self.cl.finish()
    }

    fn launch_linked(
        &mut self,
        extras: &mut Extras,
        function: &ClFunction,
        arg: Bound<ClBlock>,
    ) -> Result<(), Outcome> {
        self.bind(function, 0, &arg)?;
        let (one, mut event) = (1, ptr::null_mut());
        let (waits, last) = match &extras.last_event {
            Some(last) => (1, &raw const last.raw),
            None => (0, ptr::null()),
        };
        let (queue, kernel) = (self.cl.queue, function.kernel.raw);
        // SAFETY: both sizes have one dimension, and the last event is live until it is replaced.
        let code = unsafe {
            let no_offset = ptr::null();
            ffi::clEnqueueNDRangeKernel(
                queue, kernel, 1, no_offset, &one, &one, waits, last, &mut event,
            )
        };
        check("clEnqueueNDRangeKernel", code)?;
        extras.last_event = Some(Handle::own(event, ffi::clReleaseEvent));
        Ok(())
    }
}
