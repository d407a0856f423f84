//! Defines the driver calls that `cust` links to, as forwarders into a `libcuda` loaded at run time.
//!
//! `cust`'s error enum lacks newer codes, and holding one would be undefined behaviour. So a forwarder
//! keeps the real code for [`check`], and hands `cust` only success or "unknown".

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::ptr;
use std::sync::{LazyLock, OnceLock};

use cust::device::{Device as CudaDevice, DeviceAttribute as Attribute};
use cust::error::CudaResult;
use cust::function::Function;
use libloading::Library;

use crate::model::outcome::{Outcome, Verdict};

pub type CudaHandle = *mut c_void;

/// `CUDA_KERNEL_NODE_PARAMS_v1` of cuda.h.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct KernelNode {
    pub function: CudaHandle,
    pub grid: [c_uint; 3],
    pub block: [c_uint; 3],
    pub shared: c_uint,
    pub args: *mut CudaHandle,
    pub extra: *mut CudaHandle,
}

const OUT_OF_MEMORY: c_int = 2;
const NOT_FOUND: c_int = 500;
const LAUNCH_OUT_OF_RESOURCES: c_int = 701;
const LAUNCH_TIMEOUT: c_int = 702;
const UNKNOWN: c_int = 999;

// SAFETY: loading the driver runs only its own initialisers.
static LIBRARY: LazyLock<Option<Library>> =
    LazyLock::new(|| unsafe { Library::new("libcuda.so.1") }.ok());

thread_local! {
    /// The code of this thread's last failed call.
    static LAST_CODE: Cell<c_int> = const { Cell::new(UNKNOWN) };
}

pub fn is_installed() -> bool {
    LIBRARY.is_some()
}

/// The major version of CUDA that the driver is for, if there is a driver.
pub fn major_version() -> Option<u32> {
    let mut version = 0;
    // SAFETY: the answer is one integer, and this call needs no `cuInit` before it.
    (unsafe { cuDriverGetVersion(&mut version) } == 0).then_some(version as u32 / 1000)
}

/// Whether the driver loads what a compiler of this major version makes. With no driver, any will do.
pub fn runs_code_of(major: u32) -> bool {
    major_version().is_none_or(|own| major <= own)
}

/// # Safety
/// `F` must be the type of the function `name`.
unsafe fn symbol<F: Copy>(name: &str) -> Option<F> {
    unsafe { LIBRARY.as_ref()?.get::<F>(name).ok().map(|symbol| *symbol) }
}

macro_rules! forward {
    ($($name:ident($($arg:ident: $type:ty),*);)*) => {$(
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name($($arg: $type),*) -> c_int {
            type Function = unsafe extern "C" fn($($type),*) -> c_int;
            static FUNCTION: OnceLock<Option<Function>> = OnceLock::new();
            // SAFETY: the signature is that of cuda.h, and the caller keeps the driver's rules.
            let code = unsafe {
                let function = FUNCTION.get_or_init(|| symbol(stringify!($name)));
                function.map_or(NOT_FOUND, |function| function($($arg),*))
            };
            if code == 0 {
                return 0;
            }
            LAST_CODE.set(code);
            UNKNOWN
        }
    )*};
}

forward! {
    cuInit(flags: c_uint);
    cuDriverGetVersion(version: *mut c_int);
    cuDeviceGetCount(count: *mut c_int);
    cuDeviceGet(device: *mut c_int, ordinal: c_int);
    cuDeviceGetName(name: *mut c_char, room: c_int, device: c_int);
    cuDeviceGetAttribute(value: *mut c_int, attribute: c_uint, device: c_int);
    cuDeviceTotalMem_v2(bytes: *mut usize, device: c_int);
    cuDevicePrimaryCtxRetain(context: *mut CudaHandle, device: c_int);
    cuDevicePrimaryCtxRelease_v2(device: c_int);
    cuCtxSetCurrent(context: CudaHandle);
    cuStreamCreateWithPriority(stream: *mut CudaHandle, flags: c_uint, priority: c_int);
    cuStreamSynchronize(stream: CudaHandle);
    cuStreamDestroy_v2(stream: CudaHandle);
    cuModuleLoadDataEx(
        module: *mut CudaHandle, image: *const c_void, count: c_uint, keys: *mut c_uint, values: *mut CudaHandle
    );
    cuModuleGetFunction(function: *mut CudaHandle, module: CudaHandle, name: *const c_char);
    cuModuleUnload(module: CudaHandle);
    cuFuncGetAttribute(value: *mut c_int, attribute: c_uint, function: CudaHandle);
    cuFuncSetAttribute(function: CudaHandle, attribute: c_uint, value: c_int);
    cuMemGetInfo_v2(free: *mut usize, total: *mut usize);
    cuMemAlloc_v2(address: *mut u64, bytes: usize);
    cuMemFree_v2(address: u64);
    cuIpcGetMemHandle(handle: *mut [u8; 64], address: u64);
    cuMemAllocHost_v2(address: *mut CudaHandle, bytes: usize);
    cuMemFreeHost(address: CudaHandle);
    cuMemcpyHtoDAsync_v2(to: u64, from: *const c_void, bytes: usize, stream: CudaHandle);
    cuMemcpyDtoHAsync_v2(to: CudaHandle, from: u64, bytes: usize, stream: CudaHandle);
    cuMemsetD8_v2(to: u64, value: u8, count: usize);
    cuMemsetD16_v2(to: u64, value: u16, count: usize);
    cuMemsetD32_v2(to: u64, value: u32, count: usize);
    cuMemsetD8Async(to: u64, value: u8, count: usize, stream: CudaHandle);
    cuMemsetD16Async(to: u64, value: u16, count: usize, stream: CudaHandle);
    cuMemsetD32Async(to: u64, value: u32, count: usize, stream: CudaHandle);
    cuMemsetD2D8_v2(to: u64, pitch: usize, value: u8, width: usize, rows: usize);
    cuMemsetD2D16_v2(to: u64, pitch: usize, value: u16, width: usize, rows: usize);
    cuMemsetD2D32_v2(to: u64, pitch: usize, value: u32, width: usize, rows: usize);
    cuMemsetD2D8Async(to: u64, pitch: usize, value: u8, width: usize, rows: usize, stream: CudaHandle);
    cuMemsetD2D16Async(to: u64, pitch: usize, value: u16, width: usize, rows: usize, stream: CudaHandle);
    cuMemsetD2D32Async(to: u64, pitch: usize, value: u32, width: usize, rows: usize, stream: CudaHandle);
    cuCtxSynchronize();
    cuEventCreate(event: *mut CudaHandle, flags: c_uint);
    cuEventRecord(event: CudaHandle, stream: CudaHandle);
    cuEventDestroy_v2(event: CudaHandle);
    cuStreamWaitEvent(stream: CudaHandle, event: CudaHandle, flags: c_uint);
    cuGraphCreate(graph: *mut CudaHandle, flags: c_uint);
    cuGraphAddKernelNode(
        node: *mut CudaHandle, graph: CudaHandle, before: *const CudaHandle, count: usize, kernel: *const KernelNode
    );
    cuGraphInstantiateWithFlags(executable: *mut CudaHandle, graph: CudaHandle, flags: u64);
    cuGraphExecKernelNodeSetParams(executable: CudaHandle, node: CudaHandle, kernel: *const KernelNode);
    cuGraphLaunch(executable: CudaHandle, stream: CudaHandle);
    cuGraphExecDestroy(executable: CudaHandle);
    cuGraphDestroy(graph: CudaHandle);
    cuLaunchKernel(
        function: CudaHandle, grid_x: c_uint, grid_y: c_uint, grid_z: c_uint,
        block_x: c_uint, block_y: c_uint, block_z: c_uint,
        shared: c_uint, stream: CudaHandle, args: *mut CudaHandle, extra: *mut CudaHandle
    );
}

/// The outcome of a case for which `call`, the last to fail on this thread, failed.
fn failure(call: &str) -> Outcome {
    let code = LAST_CODE.get();
    let mut text: *const c_char = ptr::null();
    // SAFETY: the signature is that of cuda.h, and the driver answers with a static text or null.
    let name = unsafe {
        type GetName = unsafe extern "C" fn(c_int, *mut *const c_char) -> c_int;
        match symbol::<GetName>("cuGetErrorName").map(|get| get(code, &mut text)) {
            Some(0) if !text.is_null() => CStr::from_ptr(text).to_string_lossy().into_owned(),
            _ => format!("CUDA_ERROR_{code}"),
        }
    };
    let detail = format!("{call} gave {name} ({code})");
    Outcome::failed(verdict(code), name, detail)
}

fn verdict(code: c_int) -> Verdict {
    match code {
        OUT_OF_MEMORY | LAUNCH_OUT_OF_RESOURCES => Verdict::ResourceError,
        // The watchdog of a GPU that drives a display has fired before foldfuzz's own.
        LAUNCH_TIMEOUT => Verdict::Hang,
        _ => Verdict::ApiError,
    }
}

/// The result of a call through `cust`, with the driver's own name for an error.
pub fn check<T>(call: &str, result: CudaResult<T>) -> Result<T, Outcome> {
    result.map_err(|_| failure(call))
}

/// The same for a direct call of a forwarder.
pub fn check_code(call: &str, code: c_int) -> Result<(), Outcome> {
    if code == 0 { Ok(()) } else { Err(failure(call)) }
}

pub fn attribute(device: CudaDevice, attribute: Attribute) -> Result<u64, Outcome> {
    check("cuDeviceGetAttribute", device.get_attribute(attribute)).map(|value| value as u64)
}

/// The size of each parameter of a function. Drivers before CUDA 12.4 cannot tell.
pub fn parameter_sizes(function: &Function) -> Option<Vec<u64>> {
    type GetInfo = unsafe extern "C" fn(CudaHandle, usize, *mut usize, *mut usize) -> c_int;
    const INVALID_VALUE: c_int = 1;
    // SAFETY: the signature is that of cuda.h.
    let get = unsafe { symbol::<GetInfo>("cuFuncGetParamInfo") }?;
    let mut sizes = Vec::new();
    loop {
        let (mut offset, mut size) = (0, 0);
        // SAFETY: an index past the last parameter is an error, not a fault.
        match unsafe { get(function.to_raw().cast(), sizes.len(), &mut offset, &mut size) } {
            0 => sizes.push(size as u64),
            INVALID_VALUE => return Some(sizes),
            _ => return None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_launch_that_times_out_is_a_hang() {
        assert_eq!(
            [700, 701, 702].map(verdict),
            [Verdict::ApiError, Verdict::ResourceError, Verdict::Hang]
        );
    }
}
