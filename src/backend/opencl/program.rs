//! Builds OpenCL programs and reads their kernels' signatures and limits.

use std::ffi::CString;
use std::ptr;

use itertools::Itertools;
use ocl::ffi::{self, cl_uint};

use super::api::{Handle, Info, code_name};
use super::devices;
use super::memory::ClObjects;
use crate::backend::runtime::{Built, Unbuilt};
use crate::backend::signature::{Parameter, Passing, built_in_type};
use crate::model::api::Api;
use crate::model::generated::NAMES;
use crate::model::outcome::{Outcome, Verdict};
use crate::model::plan::{ARG_INFO, Kernel};

pub struct ClFunction {
    pub kernel: Handle,
    pub name: String,
}

pub fn build(cl: ClObjects, kernel: &Kernel) -> Result<Handle, Unbuilt> {
    let quote = |option: &String| match option.split_at_checked(2) {
        Some(("-I", path)) if path.contains(' ') => format!("-I \"{}\"", path.trim_start()),
        _ => option.clone(),
    };
    let options = kernel.options.iter().map(quote).chain([ARG_INFO.into()]).join(" ");
    let (Ok(source), Ok(options)) = (CString::new(&*kernel.source), CString::new(options)) else {
        return Err(Unbuilt::Rejected("the source or the options contain a zero byte".into()));
    };
    // SAFETY: the context and device are live, and both texts end in a zero.
    unsafe {
        let program = Handle::create("clCreateProgramWithSource", ffi::clReleaseProgram, |code| {
            ffi::clCreateProgramWithSource(cl.context, 1, &source.as_ptr(), ptr::null(), code)
        })?;
        let (raw, device) = (program.raw, cl.device.raw());
        let code = ffi::clBuildProgram(raw, 1, &device, options.as_ptr(), None, ptr::null_mut());
        if code == 0 {
            return Ok(program);
        }
        let log = Info::query(|room, out, size| {
            ffi::clGetProgramBuildInfo(raw, device, ffi::CL_PROGRAM_BUILD_LOG, room, out, size)
        });
        let mut log = log.text();
        if log.is_empty() || code != ffi::CL_BUILD_PROGRAM_FAILURE {
            log = format!("clBuildProgram gave {}\n{log}", code_name(code)).trim_end().into();
        }
        Err(Unbuilt::Rejected(log))
    }
}

/// Builds generated kernels as one program, since most of a small build's time goes to the
/// language's own declarations. If that fails, each must be built alone to learn which is to blame.
pub fn build_together(cl: ClObjects, kernels: &[&Kernel]) -> Option<Vec<Built<ClFunction>>> {
    let renamed = |(number, kernel): (usize, &&Kernel)| {
        let defined =
            NAMES.iter().map(|name| format!("#undef {name}\n#define {name} {name}_{number}\n"));
        format!("{}{}", defined.format(""), kernel.source)
    };
    let source = kernels.iter().enumerate().map(renamed).join("\n").into();
    let program = build(
        cl,
        &Kernel::new(kernels[0].language, source, kernels[0].options.clone(), String::new()),
    )
    .ok()?;
    kernels
        .iter()
        .enumerate()
        .map(|(number, it)| kernel(cl, &program, &format!("{}_{number}", it.name)).ok())
        .collect()
}

/// Declines a kernel that requires a sub-group size which the device does not list. Runtimes do not
/// tell that size, so a copy is built in which it is required of the group instead.
pub fn check_sub_group_size(cl: ClObjects, wanted: &Kernel) -> Result<(), Unbuilt> {
    const SWAP: &str = "#define reqd_work_group_size(...) work_group_size_hint(1, 1, 1)\n\
        #define intel_reqd_sub_group_size(size) __reqd_work_group_size__(size, 1, 1)\n";
    if !wanted.source.contains("intel_reqd_sub_group_size") {
        return Ok(());
    }
    let source = format!("{SWAP}{}", wanted.source).into();
    let copy = Kernel::new(wanted.language, source, wanted.options.clone(), wanted.name.clone());
    let built = build(cl, &copy).and_then(|program| kernel(cl, &program, &copy.name));
    match (built.ok().and_then(|built| built.required_block), devices::sub_group_sizes(cl.device)) {
        (Some([size, ..]), sizes) if !sizes.contains(&size) => {
            let detail = format!(
                "the kernel requires sub-groups of {size}, and CL_DEVICE_SUB_GROUP_SIZES_INTEL is {sizes:?}"
            );
            Err(Outcome::because(Verdict::Unsupported, detail).into())
        }
        _ => Ok(()),
    }
}

pub fn kernel(cl: ClObjects, program: &Handle, name: &str) -> Result<Built<ClFunction>, Unbuilt> {
    let c_name = CString::new(name).unwrap_or_default();
    // SAFETY: the program is live and built, and the name ends in a zero.
    let created = unsafe {
        Handle::create("clCreateKernel", ffi::clReleaseKernel, |code| {
            ffi::clCreateKernel(program.raw, c_name.as_ptr(), code)
        })
    };
    let kernel = created.map_err(|failure| {
        // SAFETY: `Info::query` passes room for the answer.
        let names = Info::query(|room, out, size| unsafe {
            ffi::clGetProgramInfo(program.raw, ffi::CL_PROGRAM_KERNEL_NAMES, room, out, size)
        });
        let names = names.text().split_terminator(';').map(String::from).collect_vec();
        if names.iter().any(|other| other == name) {
            Unbuilt::Rejected(failure.detail().into())
        } else {
            Unbuilt::Missing(names)
        }
    })?;
    // SAFETY: as above.
    let count = Info::query(|room, out, size| unsafe {
        ffi::clGetKernelInfo(kernel.raw, ffi::CL_KERNEL_NUM_ARGS, room, out, size)
    });
    let parameters = (0..count.number() as cl_uint).map(|at| parameter(cl, &kernel, at));
    let required = group_info(cl, &kernel, ffi::CL_KERNEL_COMPILE_WORK_GROUP_SIZE).sizes();
    let max_wg = group_info(cl, &kernel, ffi::CL_KERNEL_WORK_GROUP_SIZE).number();
    Ok(Built {
        parameters: Some(parameters.collect()),
        max_wg: if max_wg == 0 { u64::MAX } else { max_wg },
        required_block: (required[0] != 0).then_some(required),
        local_bytes: local_bytes(cl, &kernel),
        function: ClFunction { kernel, name: name.into() },
    })
}

/// The local memory that a kernel uses with the arguments that it has now.
pub fn local_bytes(cl: ClObjects, kernel: &Handle) -> u64 {
    group_info(cl, kernel, ffi::CL_KERNEL_LOCAL_MEM_SIZE).number()
}

fn group_info(cl: ClObjects, kernel: &Handle, query: cl_uint) -> Info {
    // SAFETY: the kernel is live, and `Info::query` passes room for the answer.
    Info::query(|room, out, size| unsafe {
        ffi::clGetKernelWorkGroupInfo(kernel.raw, cl.device.raw(), query, room, out, size)
    })
}

fn parameter(cl: ClObjects, kernel: &Handle, index: cl_uint) -> Parameter {
    // SAFETY: as in `group_info`.
    let info = |query| {
        Info::query(|room, out, size| unsafe {
            ffi::clGetKernelArgInfo(kernel.raw, index, query, room, out, size)
        })
    };
    let (space, passing) = match info(ffi::CL_KERNEL_ARG_ADDRESS_QUALIFIER).number() as cl_uint {
        ffi::CL_KERNEL_ARG_ADDRESS_GLOBAL => ("global ", Passing::Global),
        ffi::CL_KERNEL_ARG_ADDRESS_LOCAL => ("local ", Passing::Local),
        ffi::CL_KERNEL_ARG_ADDRESS_CONSTANT => {
            let limit = devices::info(cl.device, ffi::CL_DEVICE_MAX_CONSTANT_BUFFER_SIZE);
            ("constant ", Passing::Constant { limit: limit.number() })
        }
        ffi::CL_KERNEL_ARG_ADDRESS_PRIVATE => ("", Passing::Value),
        _ => return Parameter { text: "?".into(), ..Parameter::default() },
    };
    let type_name = info(ffi::CL_KERNEL_ARG_TYPE_NAME).text();
    let known = built_in_type(&type_name, Api::OpenCl);
    let value = known.filter(|_| passing == Passing::Value);
    Parameter {
        text: format!("{space}{type_name} {}", info(ffi::CL_KERNEL_ARG_NAME).text()).trim().into(),
        passing: Some(passing),
        scalar: known.map(|(scalar, _)| scalar),
        bytes: value.map(|(scalar, slots)| scalar.bytes() * slots),
    }
}
