//! The OpenCL runtime: one context and one in-order queue.

mod api;
mod devices;
mod loader;
mod memory;
mod probing;
mod program;

use std::collections::hash_map::Entry;
use std::num::NonZeroUsize;
use std::ops::Range;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;
use std::{mem, ptr, thread};

use foldhash::HashMap;
use lru::LruCache;
use ocl::ffi::{self, cl_uint};

pub use self::api::code_name;
use self::api::{Handle, Listed, Raw, check, failure};
pub use self::devices::list;
use self::memory::{ClBlock, ClObjects, Storage, advise_huge_pages};
use self::program::ClFunction;
use super::runtime::{Bound, Built, Runtime, Unbuilt, value_bytes};
use super::{Phase, Progress, limits};
use crate::model::case::Memory;
use crate::model::device::{Device, DeviceKind};
use crate::model::outcome::{Outcome, Verdict};
use crate::model::plan::{Geometry, Kernel, struct_bytes};

/// Programs are kept only so that the kernels of one source share a build.
const KEPT_PROGRAMS: NonZeroUsize = NonZeroUsize::new(32).unwrap();

const WATCH_INTERVAL: Duration = Duration::from_millis(50);

/// A launch that has been queued.
struct Queued {
    job: usize,
    event: Handle,
}

// SAFETY: other threads only ask for the event's status, which OpenCL makes thread-safe.
unsafe impl Sync for Queued {}

pub struct OpenCl {
    device: Device,
    cl: ClObjects,
    alignment: u64,
    programs: LruCache<u128, Handle>,
    queued: Vec<Queued>,
    /// The sub-buffers of the queued launches, by their start in the arena.
    windows: HashMap<u64, Handle>,
    staging: Vec<u8>,
    _queue: Handle,
    context: Handle,
}

impl OpenCl {
    pub fn open(description: &Device) -> Result<Self, Outcome> {
        let gone = || Outcome::because(Verdict::ApiError, "the runtime no longer lists it");
        let platform = *devices::platforms().get(description.address.platform).ok_or_else(gone)?;
        let device =
            *devices::devices(platform).get(description.address.ordinal).ok_or_else(gone)?;
        let properties = [ffi::CL_CONTEXT_PLATFORM as isize, platform.raw() as isize, 0];
        // SAFETY: the loader gave us the device, and the properties end in a zero.
        let context = unsafe {
            Handle::create("clCreateContext", ffi::clReleaseContext, |code| {
                ffi::clCreateContext(
                    properties.as_ptr(),
                    1,
                    &device.raw(),
                    None,
                    ptr::null_mut(),
                    code,
                )
            })
        }?;
        let queue = new_queue(&context, device)?;
        let alignment_bits = devices::info(device, ffi::CL_DEVICE_MEM_BASE_ADDR_ALIGN).number();
        Ok(Self {
            device: description.clone(),
            cl: ClObjects { platform, device, context: context.raw, queue: queue.raw },
            alignment: (alignment_bits / 8).max(128),
            programs: LruCache::new(KEPT_PROGRAMS),
            queued: Vec::new(),
            windows: HashMap::default(),
            staging: Vec::new(),
            _queue: queue,
            context,
        })
    }

    fn bind(
        &mut self,
        function: &ClFunction,
        index: cl_uint,
        arg: &Bound<ClBlock>,
    ) -> Result<(), Outcome> {
        let kernel = function.kernel.raw;
        // SAFETY: the kernel is live, and each caller passes `size` readable bytes or none.
        let set = |size, value: *const u8| unsafe {
            ffi::clSetKernelArg(kernel, index, size, value.cast())
        };
        let code = match *arg {
            Bound::Window { block, at, bytes, skip, .. } => match &block.storage {
                Storage::Pointer(pointer) => pointer.bind(&function.kernel, index, at + skip),
                Storage::Buffer(buffer) => {
                    let raw = match self.windows.entry(at) {
                        _ if bytes == block.bytes => buffer.raw,
                        Entry::Occupied(window) => window.get().raw,
                        Entry::Vacant(slot) => {
                            slot.insert(memory::sub_buffer(buffer, at, bytes)?).raw
                        }
                    };
                    set(size_of::<Raw>(), (&raw const raw).cast())
                }
            },
            // OpenCL has no empty local buffer.
            Bound::Local(bytes) => set(bytes.max(1) as usize, ptr::null()),
            Bound::Value(element, bits) => {
                set(element.bytes() as usize, value_bytes(element, bits).as_ptr())
            }
            Bound::Struct(fields) => {
                let bytes = struct_bytes(fields);
                set(bytes.len(), bytes.as_ptr())
            }
            Bound::Null => set(size_of::<Raw>(), ptr::null()),
        };
        let given = match arg {
            Bound::Value(element, _) if code == ffi::CL_INVALID_ARG_SIZE => element.to_string(),
            Bound::Struct(fields) if code == ffi::CL_INVALID_ARG_SIZE => {
                format!("struct of {} bytes", struct_bytes(fields).len())
            }
            _ => return check("clSetKernelArg", code),
        };
        let detail = format!(
            "argument {} of kernel `{}` is not as wide as the {given} that `args` gives",
            index + 1,
            function.name
        );
        Err(Outcome::failed(Verdict::ApiError, api::code_name(code), detail))
    }
}

fn new_queue(context: &Handle, device: Listed) -> Result<Handle, Outcome> {
    // SAFETY: the context is live and has this device.
    unsafe {
        Handle::create("clCreateCommandQueue", ffi::clReleaseCommandQueue, |code| {
            ffi::clCreateCommandQueue(context.raw, device.raw(), 0, code)
        })
    }
}

/// Reports the first unfinished launch whenever it changes, until `done` closes.
///
/// PoCL (3.1 to 7.1) compiles a kernel for a new group size just before it marks the launch running.
fn watch(queued: &[Queued], specialises: bool, done: &Receiver<()>, progress: Progress) {
    let (mut next, mut reported) = (0, None);
    while done.recv_timeout(WATCH_INTERVAL) == Err(RecvTimeoutError::Timeout) {
        let mut statuses =
            queued.iter().map(|launch| api::status(&launch.event)).enumerate().skip(next);
        let Some((place, status)) = statuses.find(|&(_, status)| status > ffi::CL_COMPLETE) else {
            break;
        };
        next = place;
        let (job, building) = (Some(queued[place].job), specialises && status != ffi::CL_RUNNING);
        if reported.replace((job, building)) != Some((job, building)) {
            progress(if building { Phase::Building { job } } else { Phase::Running { job } });
        }
    }
    if reported.is_some() {
        let lone = queued[0].job == queued[queued.len() - 1].job;
        progress(Phase::Running { job: lone.then_some(queued[0].job) });
    }
}

impl Runtime for OpenCl {
    type Block = ClBlock;
    type Function = ClFunction;

    /// Runtimes keep their queued commands and sub-buffers in lists, which grow slow.
    fn batch_jobs(&self) -> usize {
        match self.device.kind {
            DeviceKind::Gpu => 1024,
            DeviceKind::Cpu => 128,
            DeviceKind::Simulator => 1,
        }
    }

    fn alignment(&self) -> u64 {
        self.alignment
    }

    fn build(
        &mut self,
        kernels: &[&Kernel],
        starting: &(dyn Fn(usize) + Sync),
    ) -> Vec<Result<Built<ClFunction>, Unbuilt>> {
        let cl = self.cl;
        if let [first, _, ..] = kernels
            && kernels.iter().all(|it| it.is_generated && it.options == first.options)
        {
            starting(0);
            if let Some(built) = program::build_together(cl, kernels) {
                return built.into_iter().map(Ok).collect();
            }
        }
        let build = |(number, kernel): (usize, &&Kernel)| {
            starting(number);
            program::check_sub_group_size(cl, kernel)?;
            let program =
                self.programs.try_get_or_insert(kernel.program, || program::build(cl, kernel))?;
            program::kernel(cl, program, &kernel.name)
        };
        kernels.iter().enumerate().map(build).collect()
    }

    fn allocate(&mut self, bytes: u64, memory: Memory) -> Result<ClBlock, Outcome> {
        self.cl.allocate(bytes, memory, self.device.kind != DeviceKind::Gpu)
    }

    fn write(&mut self, block: &ClBlock, at: u64, bytes: &[u8]) -> Result<(), Outcome> {
        self.cl.write(block, at, bytes)
    }

    fn read(&mut self, block: &ClBlock, ranges: &[Range<u64>]) -> Result<&[u8], Outcome> {
        let total = ranges.iter().map(|range| (range.end - range.start) as usize).sum();
        if self.staging.len() < total || self.staging.len() > total.max(64 << 20) * 4 {
            self.staging = vec![0; total];
        }
        self.cl.read(block, ranges, &mut self.staging)?;
        Ok(&self.staging[..total])
    }

    fn map<T>(
        &mut self,
        block: &ClBlock,
        bytes: u64,
        visit: impl FnOnce(&mut [u8]) -> T,
    ) -> Result<T, Outcome> {
        self.cl.map(block, bytes, |bytes| {
            advise_huge_pages(bytes);
            visit(bytes)
        })
    }

    fn launch(
        &mut self,
        function: &ClFunction,
        geometry: &Geometry,
        _shared: u64,
        args: &[Bound<ClBlock>],
        job: Option<usize>,
    ) -> Result<(), Outcome> {
        for (index, arg) in (0..).zip(args) {
            self.bind(function, index, arg)?;
        }
        let items = geometry.items.map(|items| items as usize);
        let block = geometry.block.map(|block| block.map(|size| size as usize));
        let mut event = ptr::null_mut();
        // SAFETY: both sizes have three dimensions. What the kernel does is the worker's risk.
        let code = unsafe {
            ffi::clEnqueueNDRangeKernel(
                self.cl.queue,
                function.kernel.raw,
                geometry.dimensions as cl_uint,
                ptr::null(),
                items.as_ptr(),
                block.as_ref().map_or(ptr::null(), |block| block.as_ptr()),
                0,
                ptr::null(),
                if job.is_some() { &raw mut event } else { ptr::null_mut() },
            )
        };
        if code != 0 {
            // Padding between local arguments shows only once they are set.
            let local = program::local_bytes(self.cl, &function.kernel);
            let mut outcome = limits::check_local(&self.device, local)
                .err()
                .unwrap_or_else(|| failure("clEnqueueNDRangeKernel", code));
            if let Some(trouble) = &mut outcome.trouble {
                trouble.error = api::code_name(code);
            }
            return Err(outcome);
        }
        if let Some(job) = job {
            // SAFETY: a launch that was queued has set its event.
            let event = unsafe { Handle::own(event, ffi::clReleaseEvent) };
            self.queued.push(Queued { job, event });
        }
        Ok(())
    }

    fn finish(&mut self, progress: Progress) -> Result<Vec<(usize, Outcome)>, Outcome> {
        let queued = mem::take(&mut self.queued);
        thread::scope(|scope| {
            let (_running, done) = mpsc::channel();
            // Oclgrind 21.10 is not thread-safe, and its batches have one job.
            if self.device.kind != DeviceKind::Simulator {
                let (queued, specialises) = (&queued, self.device.specialises);
                scope.spawn(move || watch(queued, specialises, &done, progress));
            }
            self.cl.finish()
        })?;
        let failed = |launch: &Queued| match api::status(&launch.event) {
            status @ ..0 => Some((launch.job, api::failed_event(status))),
            _ => None,
        };
        let failures = queued.iter().filter_map(failed).collect();
        self.windows.clear();
        Ok(failures)
    }
}
