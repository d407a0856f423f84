//! OpenCL's fill calls, event chains and reports of free memory.

use std::ptr;

use ocl::ffi::{self, cl_int};
use opencl_sys as sys;

use super::api::{Handle, Raw, check, failure, status};
use super::memory::{ClBlock, Storage};
use super::program::ClFunction;
use super::{OpenCl, devices, new_queue};
use crate::backend::cuda::FreeMemory;
use crate::backend::probing::Probing;
use crate::backend::runtime::Bound;
use crate::model::outcome::{Outcome, Verdict};
use crate::model::trial::{Fill, FillCall, Kind};

pub struct Extras {
    last_event: Option<Handle>,
    /// NVIDIA OpenCL (driver 580) reports no free memory, but CUDA does for the same card.
    cuda: Option<FreeMemory>,
}

impl OpenCl {
    /// Queues the call, and returns its code.
    fn queue_fill(&self, block: &ClBlock, fill: &Fill, event: &mut Raw) -> Result<cl_int, Outcome> {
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
                    let call: sys::clEnqueueMemsetINTEL_t =
                        self.cl.extension(c"clEnqueueMemsetINTEL").map_err(absent)?;
                    call.expect("not null")(queue, to, bytes[0].into(), size, 0, none, event)
                }
                FillCall::UsmFill => {
                    let call: sys::clEnqueueMemFillINTEL_t =
                        self.cl.extension(c"clEnqueueMemFillINTEL").map_err(absent)?;
                    call.expect("not null")(queue, to, pattern, length, size, 0, none, event)
                }
                _ => sys::clEnqueueSVMMemFill(queue, to, pattern, length, size, 0, none, event),
            })
        }
    }
}

impl Probing for OpenCl {
    type Extras = Extras;

    fn extras(&self) -> Extras {
        let is_nvidia = self.device.platform.contains("NVIDIA");
        let bus = is_nvidia.then(|| devices::info(self.cl.device, sys::CL_DEVICE_PCI_BUS_ID_NV));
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
        let kibibytes = is_amd.then(|| info(sys::CL_DEVICE_GLOBAL_FREE_MEMORY_AMD).number());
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
        check(&fill.call.to_string(), self.queue_fill(block, fill, &mut event)?)?;
        // SAFETY: a fill that was queued has set its event.
        let event = unsafe { Handle::own(event, ffi::clReleaseEvent) };
        self.drain()?;
        match status(&event) {
            status @ ..0 => Err(failure("the fill's event", status)),
            _ => Ok(()),
        }
    }

    fn renew_queue(&mut self) -> Result<(), Outcome> {
        self._queue = new_queue(&self.context, self.cl.device)?;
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
        // SAFETY: a launch that was queued has set its event.
        extras.last_event = Some(unsafe { Handle::own(event, ffi::clReleaseEvent) });
        Ok(())
    }
}
