//! OpenCL's fill calls, event chains and reports of free memory.

use std::ffi::c_void;
use std::{mem, ptr};

use ocl::ffi::{self, cl_int, cl_uint};

use super::api::{Handle, Raw, check, failure};
use super::memory::{Block, Storage};
use super::program::Function;
use super::{OpenCl, Queued, devices};
use crate::backend::cuda::Gauge;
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
    gauge: Option<Gauge>,
}

impl OpenCl {
    /// Queues the call, and returns its code.
    fn queue_fill(&self, block: &Block, fill: &Fill, event: *mut Raw) -> Result<cl_int, Outcome> {
        let (queue, bytes, none) = (self.place.queue, fill.pattern_bytes(), ptr::null());
        let (pattern, length) = (bytes.as_ptr().cast(), bytes.len());
        let (offset, size) = (fill.offset as usize, fill.size as usize);
        let absent = |_| Outcome::because(Verdict::Unsupported, format!("no {}", fill.call));
        // SAFETY: the rig holds the range within the block, the runtime copies the pattern, and the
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
                    let call = self.place.extension(c"clEnqueueMemsetINTEL").map_err(absent)?;
                    let call = mem::transmute::<Raw, Memset>(call);
                    call(queue, to, bytes[0].into(), size, 0, none, event)
                }
                FillCall::UsmFill => {
                    let call = self.place.extension(c"clEnqueueMemFillINTEL").map_err(absent)?;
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
        let bus = is_nvidia.then(|| devices::info(self.place.device, PCI_BUS_ID_NV));
        let bus = bus.filter(|bus| !bus.bytes().is_empty());
        let gauge = bus.and_then(|bus| Gauge::open(&self.device.name, bus.number()));
        Extras { last_event: None, gauge }
    }

    fn free_bytes(&self, extras: &Extras) -> Option<u64> {
        if let Some(gauge) = &extras.gauge {
            return gauge.free_bytes();
        }
        let info = |query| devices::info(self.place.device, query);
        let is_amd = info(ffi::CL_DEVICE_EXTENSIONS).text().contains("cl_amd_device_attribute");
        let kibibytes = is_amd.then(|| info(GLOBAL_FREE_MEMORY_AMD).number());
        kibibytes.filter(|&free| free > 0).map(|free| free << 10)
    }

    fn cache_bytes(&self) -> u64 {
        devices::info(self.place.device, ffi::CL_DEVICE_GLOBAL_MEM_CACHE_SIZE).number()
    }

    fn allocate_kind(&mut self, bytes: u64, kind: Kind) -> Result<Block, Outcome> {
        self.place.allocate(bytes, kind.memory(), kind == Kind::UsmShared)
    }

    fn fill(&mut self, block: &Block, fill: &Fill) -> Result<(), Outcome> {
        let mut event = ptr::null_mut();
        check(&fill.call.to_string(), self.queue_fill(block, fill, &raw mut event)?)?;
        let queued = Queued { job: 0, event: Handle::own(event, ffi::clReleaseEvent) };
        self.drain()?;
        match queued.status() {
            status @ ..0 => Err(failure("the fill's event", status)),
            _ => Ok(()),
        }
    }

    fn renew_queue(&mut self) -> Result<(), Outcome> {
        let (context, device) = (self.place.context, self.place.device);
        // SAFETY: the context is live and has this device.
        self._queue =
            Handle::create("clCreateCommandQueue", ffi::clReleaseCommandQueue, |code| unsafe {
                ffi::clCreateCommandQueue(context, device, 0, code)
            })?;
        self.place.queue = self._queue.raw;
        Ok(())
    }

    fn drain(&mut self) -> Result<(), Outcome> {
        // SAFETY: the queue is live.
        check("clFinish", unsafe { ffi::clFinish(self.place.queue) })
    }

    fn launch_linked(
        &mut self,
        extras: &mut Extras,
        function: &Function,
        arg: Bound<Block>,
    ) -> Result<(), Outcome> {
        self.bind(function, 0, &arg)?;
        let (one, mut event) = (1, ptr::null_mut());
        let (waits, last) = match &extras.last_event {
            Some(last) => (1, &raw const last.raw),
            None => (0, ptr::null()),
        };
        let (queue, kernel) = (self.place.queue, function.kernel.raw);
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
