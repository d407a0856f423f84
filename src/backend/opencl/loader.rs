//! Defines the OpenCL calls that `ocl` links to, as forwarders into a loader found at run time.

use std::sync::{LazyLock, OnceLock};

use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};

/// `CL_PLATFORM_NOT_FOUND_KHR`. Without a loader there is no platform to make any other call on.
const NO_PLATFORM: usize = -1001isize as usize;

// SAFETY: loading it runs only its own initialisers.
static LOADER: LazyLock<Option<Library>> =
    LazyLock::new(|| unsafe { Library::open(Some("libOpenCL.so.1"), RTLD_NOW | RTLD_GLOBAL) }.ok());

pub fn is_installed() -> bool {
    LOADER.is_some()
}

/// Every argument and result of these calls is an integer or a pointer, and takes one word.
macro_rules! forward {
    ($($name:ident($($arg:ident)*))*) => {$(
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name($($arg: usize),*) -> usize {
            type Function = unsafe extern "C" fn($($arg: usize),*) -> usize;
            static FUNCTION: OnceLock<Option<Function>> = OnceLock::new();
            // SAFETY: the count of words is that of cl.h, and the caller keeps OpenCL's rules.
            unsafe {
                let function = FUNCTION.get_or_init(|| {
                    LazyLock::force(&LOADER);
                    // The whole process is searched, since Oclgrind preloads its own.
                    Library::this().get::<Function>(stringify!($name)).ok().map(|symbol| *symbol)
                });
                function.map_or(NO_PLATFORM, |function| function($($arg),*))
            }
        }
    )*};
}

forward! {
    clBuildProgram(a b c d e f)
    clCreateBuffer(a b c d e)
    clCreateCommandQueue(a b c d)
    clCreateContext(a b c d e f)
    clCreateKernel(a b c)
    clCreateProgramWithSource(a b c d e)
    clCreateSubBuffer(a b c d e)
    clEnqueueFillBuffer(a b c d e f g h i)
    clEnqueueMapBuffer(a b c d e f g h i j)
    clEnqueueNDRangeKernel(a b c d e f g h i)
    clEnqueueReadBuffer(a b c d e f g h i)
    clEnqueueSVMMap(a b c d e f g h)
    clEnqueueSVMMemFill(a b c d e f g h)
    clEnqueueSVMMemcpy(a b c d e f g h)
    clEnqueueSVMUnmap(a b c d e)
    clEnqueueUnmapMemObject(a b c d e f)
    clEnqueueWriteBuffer(a b c d e f g h i)
    clFinish(a)
    clGetDeviceIDs(a b c d e)
    clGetDeviceInfo(a b c d e)
    clGetEventInfo(a b c d e)
    clGetExtensionFunctionAddressForPlatform(a b)
    clGetKernelArgInfo(a b c d e f)
    clGetKernelInfo(a b c d e)
    clGetKernelWorkGroupInfo(a b c d e f)
    clGetPlatformIDs(a b c)
    clGetPlatformInfo(a b c d e)
    clGetProgramBuildInfo(a b c d e f)
    clGetProgramInfo(a b c d e)
    clReleaseCommandQueue(a)
    clReleaseContext(a)
    clReleaseEvent(a)
    clReleaseKernel(a)
    clReleaseMemObject(a)
    clReleaseProgram(a)
    clSVMAlloc(a b c d)
    clSVMFree(a b)
    clSetKernelArg(a b c d)
    clSetKernelArgSVMPointer(a b c)
}
