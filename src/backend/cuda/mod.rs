//! The CUDA runtime: one stream in a device's primary context.

mod compile;
mod compilers;
mod driver;
mod free_memory;
mod installation;
mod launch;
mod nvcc;
pub(super) mod nvrtc;
mod probing;
mod symbol;
mod waiting;

use std::ops::Range;
use std::rc::Rc;
use std::sync::Mutex;

use cust::context::Context;
use cust::device::{Device as CudaDevice, DeviceAttribute as Attribute};
use cust::event::{Event, EventFlags};
use cust::function::FunctionAttribute;
use cust::memory::{DevicePointer, cuda_free, cuda_free_locked, cuda_malloc, cuda_malloc_locked};
use cust::module::Module;
use cust::stream::{Stream, StreamFlags, StreamWaitEventFlags};
use cust::{CudaApiVersion, CudaFlags};
use foldhash::HashMap;

pub(super) use self::compile::compile;
pub(super) use self::compilers::{Architecture, Compiled, no_compiler};
use self::driver::{CudaHandle, attribute, check, check_code};
pub use self::free_memory::FreeMemory;
use self::launch::{CudaFunction, Launch, Launches};
pub use self::nvcc::find as find_nvcc;
pub use self::nvrtc::is_installed as has_nvrtc;
pub(super) use self::symbol::parameters;
use super::runtime::{Bound, Built, Runtime, Unbuilt};
use super::{Progress, limits};
use crate::model::api::Api;
use crate::model::case::Memory;
use crate::model::device::{Address, Device, DeviceKind, Feature};
use crate::model::outcome::Outcome;
use crate::model::plan::{Geometry, Kernel};

/// An attribute that `cust` lacks.
const MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: u32 = 97;

/// Longer reads go to pageable memory, since pinning takes it from the rest of the machine.
const MAX_PINNED_BYTES: usize = 512 << 20;

/// Marks the end of the last launches that must not overlap, on whichever of this process's streams.
static LAST_LAUNCH: Mutex<Option<Event>> = Mutex::new(None);

/// Compiles a kernel for an H100, which needs no GPU. The error is the compiler's log.
pub fn compile_cuda(kernel: &Kernel) -> Result<(), String> {
    match compile(&[kernel], Architecture::Real(90), &|_| {}).remove(0) {
        Ok(_) => Ok(()),
        Err(Unbuilt::Rejected(log)) => Err(log),
        Err(other) => Err(format!("{}: {other:?}", kernel.name)),
    }
}

pub fn has_compiler() -> bool {
    has_nvrtc() || find_nvcc().is_some()
}

pub fn list() -> (Vec<Device>, Vec<String>) {
    if !driver::is_installed() {
        return (Vec::new(), vec!["no CUDA driver (libcuda.so.1) is installed".into()]);
    }
    let devices = check("cuInit", cust::init(CudaFlags::empty()))
        .and_then(|()| check("cuDeviceGetCount", CudaDevice::num_devices()))
        .and_then(|count| (0..count).map(describe).collect::<Result<Vec<_>, _>>());
    let note = match devices {
        Ok(devices) if devices.is_empty() => "the CUDA driver has no device".into(),
        Ok(devices) if has_compiler() => return (devices, Vec::new()),
        Ok(devices) => format!("{} has no CUDA compiler", devices[0].name),
        Err(failure) => format!("the CUDA driver is unusable: {}", failure.detail()),
    };
    (Vec::new(), vec![note])
}

fn describe(ordinal: u32) -> Result<Device, Outcome> {
    let device = check("cuDeviceGet", CudaDevice::get_device(ordinal))?;
    let get = |which| attribute(device, which);
    let version = check("cuDriverGetVersion", CudaApiVersion::get())?;
    let memory = check("cuDeviceTotalMem", device.total_memory())? as u64;
    let mut opt_in = 0;
    // SAFETY: the answer is one integer. A device with no opt-in leaves it at zero.
    unsafe {
        driver::cuDeviceGetAttribute(
            &mut opt_in,
            MAX_SHARED_MEMORY_PER_BLOCK_OPTIN,
            device.as_raw(),
        )
    };
    let cuda = format!("CUDA {}.{}", version.major(), version.minor());
    let release = std::fs::read_to_string("/sys/module/nvidia/version");
    Ok(Device {
        id: format!("cuda:{ordinal}"),
        name: check("cuDeviceGetName", device.name())?,
        api: Api::Cuda,
        kind: DeviceKind::Gpu,
        platform: "NVIDIA CUDA".into(),
        driver: release.map_or(cuda.clone(), |release| format!("{} ({cuda})", release.trim())),
        compute_units: get(Attribute::MultiprocessorCount)?,
        max_wg: get(Attribute::MaxThreadsPerBlock)?,
        max_block: [
            get(Attribute::MaxBlockDimX)?,
            get(Attribute::MaxBlockDimY)?,
            get(Attribute::MaxBlockDimZ)?,
        ],
        max_grid: [
            get(Attribute::MaxGridDimX)?,
            get(Attribute::MaxGridDimY)?,
            get(Attribute::MaxGridDimZ)?,
        ],
        local_memory: get(Attribute::MaxSharedMemoryPerBlock)?.max(opt_in as u64),
        global_memory: memory,
        max_allocation: memory,
        features: vec![Feature::Fp16, Feature::Fp64, Feature::Atomics64],
        omits: Vec::new(),
        standards: Vec::new(),
        memories: vec![Memory::Buffer],
        subgroups: Vec::new(),
        specialises: false,
        address: Address { icd: None, platform: 0, ordinal: ordinal as usize },
    })
}

/// Device memory.
pub struct CudaBlock {
    pointer: DevicePointer<u8>,
    bytes: u64,
}

impl CudaBlock {
    fn address(&self, at: u64, bytes: usize) -> u64 {
        assert!(at + bytes as u64 <= self.bytes);
        self.pointer.as_raw() + at
    }
}

impl Drop for CudaBlock {
    fn drop(&mut self) {
        // SAFETY: the block owns the allocation. Freeing fails only in a context that is lost.
        let _ = unsafe { cuda_free(self.pointer) };
    }
}

/// Host memory that results are copied to.
enum Staging {
    Pinned(*mut u8, usize),
    Pageable(Vec<u8>),
}

impl Staging {
    fn new(bytes: usize) -> Self {
        let roomy = bytes.max(4 << 20).next_power_of_two();
        // SAFETY: the memory is zeroed before it is read, and freed on drop.
        unsafe {
            match (roomy <= MAX_PINNED_BYTES).then(|| cuda_malloc_locked::<u8>(roomy)) {
                Some(Ok(pointer)) => {
                    pointer.write_bytes(0, roomy);
                    Self::Pinned(pointer, roomy)
                }
                _ => Self::Pageable(vec![0; bytes]),
            }
        }
    }

    fn bytes(&mut self) -> &mut [u8] {
        match self {
            // SAFETY: this many bytes were allocated and initialised.
            Self::Pinned(pointer, bytes) => unsafe {
                std::slice::from_raw_parts_mut(*pointer, *bytes)
            },
            Self::Pageable(bytes) => bytes,
        }
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        if let Self::Pinned(pointer, _) = *self {
            // SAFETY: the allocation is ours, and every copy to it was waited for.
            let _ = unsafe { cuda_free_locked(pointer) };
        }
    }
}

pub struct Cuda {
    /// The compute capability, such as 90.
    architecture: u64,
    staging: Staging,
    launches: Launches,
    /// The jobs whose launches were refused since the stream was last waited for.
    failures: Vec<(usize, Outcome)>,
    stream: Stream,
    _context: Context,
}

impl Cuda {
    pub fn open(description: &Device) -> Result<Self, Outcome> {
        check("cuInit", cust::init(CudaFlags::empty()))?;
        let ordinal = description.address.ordinal as u32;
        let device = check("cuDeviceGet", CudaDevice::get_device(ordinal))?;
        let context = check("cuDevicePrimaryCtxRetain", Context::new(device))?;
        Ok(Self {
            architecture: 10 * attribute(device, Attribute::ComputeCapabilityMajor)?
                + attribute(device, Attribute::ComputeCapabilityMinor)?,
            staging: Staging::Pageable(Vec::new()),
            launches: Launches::default(),
            failures: Vec::new(),
            stream: check("cuStreamCreate", Stream::new(StreamFlags::DEFAULT, None))?,
            _context: context,
        })
    }

    fn raw_stream(&self) -> CudaHandle {
        self.stream.as_inner().cast()
    }

    /// Queues launches behind the event `last`, which is released and replaced by one behind them.
    fn after<T>(
        &mut self,
        last: &mut Option<Event>,
        launches: impl FnOnce(&mut Self) -> Result<T, Outcome>,
    ) -> Result<T, Outcome> {
        if let Some(event) = last.take() {
            let flags = StreamWaitEventFlags::DEFAULT;
            check("cuStreamWaitEvent", self.stream.wait_event(event, flags))?;
        }
        let queued = launches(self)?;
        let event = last.insert(check("cuEventCreate", Event::new(EventFlags::DISABLE_TIMING))?);
        check("cuEventRecord", event.record(&self.stream)).map(|()| queued)
    }

    fn wait(&self) -> Result<(), Outcome> {
        check("cuStreamSynchronize", self.stream.synchronize())
    }
}

/// Loads a kernel. Those that were compiled together share a module in `modules`.
fn load(
    compiled: &Compiled,
    modules: &mut HashMap<*const u8, Rc<Module>>,
) -> Result<Built<CudaFunction>, Unbuilt> {
    let module = match modules.get(&compiled.code.as_ptr()) {
        Some(module) => module.clone(),
        None => Rc::new(check("cuModuleLoadData", Module::from_cubin(&compiled.code, &[]))?),
    };
    modules.insert(compiled.code.as_ptr(), module.clone());
    let function = check("cuModuleGetFunction", module.get_function(&compiled.symbol))?;
    let get = |which| check("cuFuncGetAttribute", function.get_attribute(which));
    let max_wg = get(FunctionAttribute::MaxThreadsPerBlock)? as u64;
    let local_bytes = get(FunctionAttribute::SharedMemorySizeBytes)? as u64;
    Ok(Built {
        parameters: symbol::parameters(&compiled.symbol, driver::parameter_sizes(&function)),
        max_wg,
        required_block: None,
        local_bytes,
        function: CudaFunction::new(
            function.to_raw().cast(),
            module.clone(),
            local_bytes,
            compiled.may_wait,
        ),
    })
}

impl Runtime for Cuda {
    type Block = CudaBlock;
    type Function = CudaFunction;

    fn batch_jobs(&self) -> usize {
        usize::MAX
    }

    fn alignment(&self) -> u64 {
        256
    }

    fn build(
        &mut self,
        kernels: &[&Kernel],
        starting: &(dyn Fn(usize) + Sync),
    ) -> Vec<Result<Built<CudaFunction>, Unbuilt>> {
        let compiled = compile(kernels, Architecture::Real(self.architecture), starting);
        let mut modules = HashMap::default();
        compiled.iter().map(|it| load(it.as_ref().map_err(Clone::clone)?, &mut modules)).collect()
    }

    fn allocate(&mut self, bytes: u64, _: Memory) -> Result<CudaBlock, Outcome> {
        // Other processes share the GPU, so what is free may shrink at any time.
        let fits = |wanted| {
            let (free, _) = check("cuMemGetInfo", cust::memory::mem_get_info())?;
            limits::within(wanted, "the free memory that cuMemGetInfo reports", free as u64)
        };
        fits(bytes)?;
        // SAFETY: the block frees the allocation, and the host never dereferences it.
        match check("cuMemAlloc", unsafe { cuda_malloc::<u8>(bytes as usize) }) {
            Ok(pointer) => Ok(CudaBlock { pointer, bytes }),
            // The driver rounds to pages of 2 MiB and needs some for its own tables.
            Err(failure) => fits(bytes + bytes / 512 + (4 << 20)).and(Err(failure)),
        }
    }

    fn share(&mut self, block: &CudaBlock) -> Result<String, Outcome> {
        let mut handle = [0; 64];
        // SAFETY: a handle has 64 bytes, and the block is a whole allocation.
        check_code("cuIpcGetMemHandle", unsafe {
            driver::cuIpcGetMemHandle(&mut handle, block.address(0, 0))
        })?;
        self.wait().map(|()| format!("cuda:{}", handle.map(|byte| format!("{byte:02x}")).concat()))
    }

    fn write(&mut self, block: &CudaBlock, at: u64, bytes: &[u8]) -> Result<(), Outcome> {
        let (to, from) = (block.address(at, bytes.len()), bytes.as_ptr().cast());
        // SAFETY: both ranges are in bounds, and the copy is waited for.
        let code =
            unsafe { driver::cuMemcpyHtoDAsync_v2(to, from, bytes.len(), self.raw_stream()) };
        check_code("cuMemcpyHtoD", code)?;
        self.wait()
    }

    fn read(&mut self, block: &CudaBlock, ranges: &[Range<u64>]) -> Result<&[u8], Outcome> {
        let length = |range: &Range<u64>| (range.end - range.start) as usize;
        let total: usize = ranges.iter().map(length).sum();
        let room = self.staging.bytes().len();
        if room < total || room > total.max(MAX_PINNED_BYTES) * 2 {
            self.staging = Staging::new(total);
        }
        let (stream, start) = (self.raw_stream(), self.staging.bytes().as_mut_ptr());
        let queued = ranges.iter().try_fold(0, |done, range| {
            let (from, bytes) = (block.address(range.start, length(range)), length(range));
            // SAFETY: both ranges are in bounds, and the copies are waited for.
            let code = unsafe {
                driver::cuMemcpyDtoHAsync_v2(start.add(done).cast(), from, bytes, stream)
            };
            check_code("cuMemcpyDtoH", code).map(|()| done + bytes)
        });
        self.wait().and(queued)?;
        Ok(&self.staging.bytes()[..total])
    }

    fn map<T>(
        &mut self,
        block: &CudaBlock,
        bytes: u64,
        visit: impl FnOnce(&mut [u8]) -> T,
    ) -> Result<T, Outcome> {
        let mut copy = self.read(block, std::slice::from_ref(&(0..bytes)))?.to_vec();
        let seen = visit(&mut copy);
        self.write(block, 0, &copy).map(|()| seen)
    }

    fn launch(
        &mut self,
        function: &CudaFunction,
        geometry: &Geometry,
        shared: u64,
        args: &[Bound<CudaBlock>],
        job: Option<usize>,
    ) -> Result<(), Outcome> {
        let launch = Launch::new(function, geometry, shared, args, job)?;
        match job {
            Some(_) => self.launches.waiting.push(launch),
            None => launch.queue(self.raw_stream())?,
        }
        Ok(())
    }

    fn submit(&mut self) -> Result<(), Outcome> {
        self.launches.prepare();
        let queue = |cuda: &mut Self| cuda.launches.queue(cuda.raw_stream());
        self.failures = match self.launches.waiting.iter().any(|launch| launch.may_wait) {
            true => self.after(&mut LAST_LAUNCH.lock().expect("no panic while locked"), queue),
            false => queue(self),
        }?;
        Ok(())
    }

    /// A kernel that fails while it runs takes the context with it, so that failure has no known owner.
    fn finish(&mut self, _: Progress) -> Result<Vec<(usize, Outcome)>, Outcome> {
        self.wait().map(|()| std::mem::take(&mut self.failures))
    }
}
