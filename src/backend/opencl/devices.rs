//! Finds OpenCL devices and asks each what it can do.

use ocl::ffi::{self, cl_uint};
use opencl_sys as sys;

use super::api::{Info, Listed, enumerate};
use crate::model::api::Api;
use crate::model::case::{Memory, Standard};
use crate::model::device::{Address, Device, DeviceKind, Feature, Omission};

/// The size of a `cl_name_version`: a version, then a name of 64 bytes.
const NAME_VERSION_BYTES: usize = 68;

pub fn platforms() -> Vec<Listed> {
    // SAFETY: `enumerate` passes room for as many as it asks for.
    enumerate(|room, found, count| unsafe { ffi::clGetPlatformIDs(room, found, count) })
}

pub fn devices(platform: Listed) -> Vec<Listed> {
    // SAFETY: as above, and the loader gave us the platform.
    enumerate(|room, found, count| unsafe {
        ffi::clGetDeviceIDs(platform.raw(), ffi::CL_DEVICE_TYPE_ALL, room, found, count)
    })
}

pub fn info(device: Listed, query: cl_uint) -> Info {
    // SAFETY: `Info::query` passes room for the answer, and the loader gave us the device.
    Info::query(|room, out, size| unsafe {
        ffi::clGetDeviceInfo(device.raw(), query, room, out, size)
    })
}

pub fn list() -> (Vec<Device>, Vec<String>) {
    let (mut found, mut notes) = (Vec::<Device>::new(), Vec::new());
    let platforms = platforms();
    if platforms.is_empty() {
        let lacking =
            if super::loader::is_installed() { "platform" } else { "loader (libOpenCL.so.1)" };
        notes.push(format!("no OpenCL {lacking} is installed"));
    }
    for (place, &platform) in platforms.iter().enumerate() {
        // SAFETY: as in `info`.
        let name = Info::query(|room, out, size| unsafe {
            ffi::clGetPlatformInfo(platform.raw(), ffi::CL_PLATFORM_NAME, room, out, size)
        });
        let (name, devices) = (name.text(), devices(platform));
        let word = runtime_word(&name);
        if devices.is_empty() {
            let hint = if word == "rusticl" { "; RUSTICL_ENABLE=llvmpipe adds one" } else { "" };
            notes.push(format!("the OpenCL platform `{name}` has no device{hint}"));
        }
        for (ordinal, device) in devices.into_iter().enumerate() {
            let prefix = format!("{word}:");
            let number = found.iter().filter(|device| device.id.starts_with(&prefix)).count();
            let address = Address { icd: None, platform: place, ordinal };
            let device = describe(device, &name, format!("{prefix}{number}"), address);
            match device {
                Ok(device) => found.push(device),
                Err(note) => notes.push(note),
            }
        }
    }
    (found, notes)
}

/// A short word for a platform. It never contains "cuda", which selects CUDA devices.
fn runtime_word(platform: &str) -> String {
    let name = platform.to_lowercase();
    let known = [
        ("portable computing", "pocl"),
        ("nvidia", "nvidia-opencl"),
        ("fpga", "intel-fpga"),
        ("intel", "intel"),
    ];
    if let Some((_, word)) = known.iter().find(|(mark, _)| name.contains(mark)) {
        return (*word).into();
    }
    let mut words = name.split(|c: char| !c.is_ascii_alphanumeric());
    words.find(|word| !word.is_empty() && !word.contains("cuda")).unwrap_or("opencl").into()
}

/// The major version in a text such as "OpenCL C 1.2 pocl".
fn major(version: &str) -> u32 {
    version.chars().find_map(|c| c.to_digit(10)).unwrap_or(1)
}

fn describe(
    device: Listed,
    platform: &str,
    id: String,
    address: Address,
) -> Result<Device, String> {
    let number = |query| info(device, query).number();
    let text = |query| info(device, query).text();
    let name = text(ffi::CL_DEVICE_NAME);
    if number(ffi::CL_DEVICE_AVAILABLE) == 0 || number(ffi::CL_DEVICE_COMPILER_AVAILABLE) == 0 {
        return Err(format!("the OpenCL device `{name}` is unavailable or has no compiler"));
    }
    let kind = if id.starts_with("oclgrind") {
        DeviceKind::Simulator
    } else if number(ffi::CL_DEVICE_TYPE) & ffi::CL_DEVICE_TYPE_GPU != 0
        && !name.contains("llvmpipe")
    {
        DeviceKind::Gpu
    } else {
        DeviceKind::Cpu
    };
    let extensions = text(ffi::CL_DEVICE_EXTENSIONS);
    let extension = |name| extensions.split_whitespace().any(|other| other == name);
    // Oclgrind 21.10 can claim OpenCL 3.0, but it lacks most of 2.0 and rejects -cl-std=CL3.0.
    let version = match kind {
        DeviceKind::Simulator => 1,
        _ => major(&text(ffi::CL_DEVICE_VERSION)),
    };
    let standards = standards(device, version);
    let c_features =
        String::from_utf8_lossy(info(device, sys::CL_DEVICE_OPENCL_C_FEATURES).bytes())
            .into_owned();
    // What OpenCL C 2.0 demands, 3.0 makes optional.
    let optional = |query| match version {
        3.. => number(query) != 0 && standards.len() > 1,
        _ => standards.contains(&Standard::Cl20),
    };
    let subgroups = extension("cl_khr_subgroups")
        || extension("cl_intel_subgroups")
        || (version >= 3 && c_features.contains("__opencl_c_subgroups"));
    let features = [
        (Feature::Fp16, extension("cl_khr_fp16")),
        (Feature::Fp64, extension("cl_khr_fp64")),
        (
            Feature::Atomics64,
            extension("cl_khr_int64_base_atomics") && extension("cl_khr_int64_extended_atomics"),
        ),
        (Feature::Subgroups, subgroups),
        (Feature::RequiredSubgroupSize, subgroups && extension("cl_intel_required_subgroup_size")),
        (Feature::Collectives, optional(sys::CL_DEVICE_WORK_GROUP_COLLECTIVE_FUNCTIONS_SUPPORT)),
        (Feature::NonUniform, optional(sys::CL_DEVICE_NON_UNIFORM_WORK_GROUP_SUPPORT)),
    ];
    let memories = [
        (Memory::Buffer, true),
        (Memory::Svm, version >= 2 && number(sys::CL_DEVICE_SVM_CAPABILITIES) & 1 != 0),
        // Intel 2022.0.2 and 2022.1.0 add `_preview` to the name.
        (
            Memory::Usm,
            extensions.contains("cl_intel_unified_shared_memory") && has_usm(kind, number),
        ),
    ];
    let embedded = text(ffi::CL_DEVICE_PROFILE) == "EMBEDDED_PROFILE";
    let omits = omissions(
        embedded,
        extension("cles_khr_int64") || c_features.contains("__opencl_c_int64"),
        number(ffi::CL_DEVICE_SINGLE_FP_CONFIG),
    );
    Ok(Device {
        subgroups: Vec::new(),
        specialises: id.starts_with("pocl") && kind == DeviceKind::Cpu,
        id,
        name,
        api: Api::OpenCl,
        kind,
        platform: platform.into(),
        driver: text(ffi::CL_DRIVER_VERSION),
        compute_units: number(ffi::CL_DEVICE_MAX_COMPUTE_UNITS),
        max_wg: number(ffi::CL_DEVICE_MAX_WORK_GROUP_SIZE),
        max_block: info(device, ffi::CL_DEVICE_MAX_WORK_ITEM_SIZES).sizes(),
        // OpenCL limits work-items, not groups: a global size must fit the device's `size_t`.
        max_grid: [(1 << number(ffi::CL_DEVICE_ADDRESS_BITS).clamp(32, 63)) - 1; 3],
        local_memory: number(ffi::CL_DEVICE_LOCAL_MEM_SIZE),
        global_memory: number(ffi::CL_DEVICE_GLOBAL_MEM_SIZE),
        max_allocation: number(ffi::CL_DEVICE_MAX_MEM_ALLOC_SIZE),
        features: features.into_iter().filter_map(|(it, has)| has.then_some(it)).collect(),
        omits,
        standards,
        memories: memories.into_iter().filter_map(|(it, has)| has.then_some(it)).collect(),
        address,
    })
}

/// Whether kernels may access, atomically too, the kinds of USM that are allocated on such a device.
fn has_usm(kind: DeviceKind, number: impl Fn(cl_uint) -> u64) -> bool {
    let own = sys::CL_DEVICE_DEVICE_MEM_CAPABILITIES_INTEL;
    let shared = sys::CL_DEVICE_SINGLE_DEVICE_SHARED_MEM_CAPABILITIES_INTEL;
    let queries: &[cl_uint] = if kind == DeviceKind::Gpu { &[own] } else { &[own, shared] };
    queries.iter().all(|&query| number(query) & 3 == 3)
}

fn omissions(embedded: bool, int64: bool, floats: u64) -> Vec<Omission> {
    let lacks = [
        (Omission::Int64, embedded && !int64),
        (Omission::Infinities, embedded && floats & ffi::CL_FP_INF_NAN == 0),
        (Omission::Subnormals, floats & ffi::CL_FP_DENORM == 0),
    ];
    lacks.into_iter().filter_map(|(it, lacks)| lacks.then_some(it)).collect()
}

/// The sub-group sizes that a kernel may require.
pub fn sub_group_sizes(device: Listed) -> Vec<u64> {
    const CL_DEVICE_SUB_GROUP_SIZES_INTEL: cl_uint = 0x4108;
    info(device, CL_DEVICE_SUB_GROUP_SIZES_INTEL).all_sizes().collect()
}

fn standards(device: Listed, version: u32) -> Vec<Standard> {
    let majors: Vec<u32> = if version >= 3 {
        let all = info(device, sys::CL_DEVICE_OPENCL_C_ALL_VERSIONS);
        // The major version is in the top ten bits.
        let major = |entry: &[u8]| u32::from(u16::from_le_bytes([entry[2], entry[3]]) >> 6);
        all.bytes().chunks_exact(NAME_VERSION_BYTES).map(major).collect()
    } else {
        vec![major(&info(device, ffi::CL_DEVICE_OPENCL_C_VERSION).text()).min(version)]
    };
    let newer = [(2, Standard::Cl20), (3, Standard::Cl30)];
    let newer = newer.into_iter().filter_map(|(major, it)| majors.contains(&major).then_some(it));
    [Standard::Cl12].into_iter().chain(newer).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn usm_needs_its_capabilities_and_not_only_its_extension() {
        let device_only =
            |query| if query == sys::CL_DEVICE_DEVICE_MEM_CAPABILITIES_INTEL { 3 } else { 0 };
        assert!(has_usm(DeviceKind::Gpu, device_only) && !has_usm(DeviceKind::Cpu, device_only));
        assert!(!has_usm(DeviceKind::Gpu, |_| 1));
    }

    #[test]
    fn an_embedded_device_is_not_held_to_what_it_may_omit() {
        let target = crate::spec::load("opencl/tree").unwrap();
        let left_out = |omits| {
            let device = Device { omits, ..Device::nominal(Api::OpenCl) };
            let all = target
                .reductions()
                .iter()
                .filter(|it| it.op == crate::model::operator::Operator::Sum);
            all.filter(|it| device.falls_short_of(it).is_some())
                .map(|it| it.element.to_string())
                .collect::<Vec<_>>()
        };
        assert!(left_out(omissions(false, false, 0)).is_empty());
        assert_eq!(left_out(omissions(true, false, ffi::CL_FP_INF_NAN)), ["i64", "u64"]);
        assert_eq!(left_out(omissions(true, true, 0)), ["f16", "bf16", "f32"]);
    }
}
