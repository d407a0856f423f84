//! Checks a plan against the limits that its device and its kernels report.

use super::runtime::Built;
use super::signature::Passing;
use crate::model::api::LimitNames;
use crate::model::case::Memory;
use crate::model::device::Device;
use crate::model::outcome::{Limit, Outcome, Verdict};
use crate::model::plan::{Arg, Launch, Plan};

fn names(device: &Device) -> &'static LimitNames {
    &device.api.dialect().limits
}

/// Refuses `wanted` if it is over the limit that `name` reports.
pub fn within(wanted: u64, name: &str, value: u64) -> Result<(), Outcome> {
    if wanted <= value {
        return Ok(());
    }
    Err(Outcome::refused(wanted, Limit { name: name.into(), value, kernel_wg: false }))
}

/// The limits that are known before a build. `allocation` is the largest that the plan needs.
pub fn check_device(device: &Device, plan: &Plan, allocation: u64) -> Result<(), Outcome> {
    let names = names(device);
    for launch in plan.launches() {
        let geometry = &launch.geometry;
        within(geometry.wg(), names.wg, device.max_wg)?;
        let (block, extent) = match (device.api.dialect().counts_items, geometry.block) {
            (true, block) => (block.unwrap_or([1; 3]), geometry.items),
            (false, Some(block)) => (block, geometry.grid()),
            (false, None) => {
                let detail = format!("{} does not choose a group size", device.api);
                return Err(Outcome::because(Verdict::Unsupported, detail));
            }
        };
        for d in 0..geometry.dimensions {
            within(block[d], names.block, device.max_block[d])?;
            within(extent[d], names.grid, device.max_grid[d])?;
        }
        within(launch.local_bytes(), names.local, device.local_memory)?;
    }
    within(allocation, names.allocation, device.max_allocation)?;
    within(plan.bytes(), names.global, device.global_memory)
}

/// Whether the device has this kind of memory, and the plan can use it.
pub fn check_memory(device: &Device, plan: &Plan, memory: Memory) -> Result<(), Outcome> {
    let unsupported = |detail: String| Err(Outcome::because(Verdict::Unsupported, detail));
    let skips = |arg: &Arg| matches!(arg, Arg::Buffer { skip: 1.., .. });
    if !device.memories.contains(&memory) {
        unsupported(format!("the device has no {memory} memory"))
    } else if !device.api.dialect().pointer_offsets
        && memory == Memory::Buffer
        && plan.launches().iter().any(|launch| launch.args.iter().any(skips))
    {
        unsupported("a pointer into the middle of a buffer needs SVM or USM".into())
    } else {
        Ok(())
    }
}

/// The limits on memory that depend on what a kernel declares.
pub fn check_kernel<F>(
    device: &Device,
    plan: &Plan,
    launch: &Launch,
    built: &Built<F>,
) -> Result<(), Outcome> {
    for (parameter, arg) in built.parameters.iter().flatten().zip(&launch.args) {
        if let (Some(Passing::Constant { limit }), Arg::Buffer { buffer, .. }) =
            (parameter.passing, arg)
        {
            let bytes = plan.buffers[*buffer].guarded_bytes();
            within(bytes, "CL_DEVICE_MAX_CONSTANT_BUFFER_SIZE", limit)?;
        }
    }
    check_local(device, launch.local_bytes().saturating_add(built.local_bytes))
}

pub fn check_local(device: &Device, bytes: u64) -> Result<(), Outcome> {
    within(bytes, names(device).local, device.local_memory)
}

/// The refusal of a group that the device allows and the kernel does not.
pub fn over_kernel_wg<F>(device: &Device, launch: &Launch, built: &Built<F>) -> Option<Outcome> {
    let (names, geometry) = (names(device), &launch.geometry);
    let (name, value) = match built.required_block {
        Some(block) if geometry.block != Some(block) => (names.required_wg, block.iter().product()),
        _ if geometry.wg() > built.max_wg => (names.kernel_wg, built.max_wg),
        _ => return None,
    };
    let limit = Limit { name: name.into(), value, kernel_wg: true };
    let mut outcome = Outcome::refused(geometry.wg(), limit);
    let trouble = outcome.trouble.as_mut()?;
    trouble.detail += &format!(" ({} is {})", names.wg, device.max_wg);
    Some(outcome)
}

/// A failed build's outcome: a refusal if the kernel declares more local memory than there is.
pub fn rejection(device: &Device, log: String) -> Outcome {
    const COMPLAINTS: [&str; 4] = [
        "too much shared data",
        "too much local",
        "local memory limit",
        "local memory size exceed",
    ];
    let lower = log.to_lowercase();
    let Some(at) = COMPLAINTS.iter().find_map(|complaint| lower.find(complaint)) else {
        return Outcome::because(Verdict::BuildError, log);
    };
    // ptxas says "(0x10000 bytes, 0xc000 max)": static shared memory has no opt-in.
    let stated = lower[at..]
        .split_once(" max)")
        .and_then(|(before, _)| u64::from_str_radix(before.rsplit_once("0x")?.1, 16).ok());
    let name = names(device).static_local;
    let value = stated.unwrap_or(device.local_memory);
    let mut outcome = Outcome::because(Verdict::Refused, log);
    if let Some(trouble) = &mut outcome.trouble {
        trouble.limit = Some(Limit { name: name.into(), value, kernel_wg: false });
    }
    outcome
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::api::Api;

    #[test]
    fn too_much_static_shared_memory_is_a_refusal_and_other_logs_are_build_errors() {
        let device = Device::nominal(Api::Cuda);
        let log = "ptxas error : Entry function 'k' uses too much shared data (0x10000 bytes, 0xb000 max)";
        let outcome = rejection(&device, log.into());
        assert_eq!((outcome.verdict, outcome.limit().unwrap().value), (Verdict::Refused, 0xb000));
        assert_eq!(rejection(&device, "expected a `;`".into()).verdict, Verdict::BuildError);
    }
}
