//! Chooses the devices that the flags ask for, and lists them.

use anyhow::{Result, bail};
use bytesize::ByteSize;
use itertools::{Itertools, chain};

use super::args::Selection;
use super::console::{say, warn};
use super::exit::NothingRan;
use crate::backend::adapter::host_device;
use crate::model::api::Api;
use crate::model::device::Device;
use crate::model::sanitizer::Sanitizer;
use crate::worker::{self, Found};

fn advice(api: Api) -> String {
    let pocl = "PoCL runs on any CPU (`sudo apt install pocl-opencl-icd` on Debian and Ubuntu)";
    match api {
        Api::Cuda => {
            "CUDA needs an NVIDIA GPU with its driver. Other GPUs, such as AMD's under ROCm, are tested \
             through OpenCL or a Python function."
                .into()
        }
        _ => format!("For OpenCL, install a runtime: {pocl}."),
    }
}

impl Selection {
    pub fn wants(&self, device: &Device) -> bool {
        self.devices.is_empty() || self.devices.iter().any(|text| device.matches(text))
    }

    /// The selected devices that run any of `apis`; there is at least one. With `sanitize`,
    /// Oclgrind's takes the place of the OpenCL ones.
    pub fn choose(&self, apis: &[Api], sanitize: bool) -> Result<Found> {
        let is_real = |api: &Api| *api == Api::Cuda || *api == Api::OpenCl && !sanitize;
        let real = apis.iter().copied().filter(is_real).collect_vec();
        let Found { devices: mut all, mut notes, absent } =
            worker::discover(&real, &self.runtimes)?;
        let mut devices = all.iter().filter(|device| self.wants(device)).cloned().collect_vec();
        if sanitize
            && !devices.is_empty()
            && let Err(missing) = Sanitizer::Memcheck.command()
        {
            notes.push(missing);
            devices.clear();
        }
        let only_cuda = self.devices.len() == 1 && !devices.is_empty();
        if sanitize && apis.contains(&Api::OpenCl) && !only_cuda {
            devices.extend(worker::oclgrind().map_err(|missing| notes.push(missing.to_string())));
        }
        // A library that uses no device runs whichever are selected.
        if apis.contains(&Api::Host) {
            all.push(host_device());
            devices.push(host_device());
            let unwatched = "no sanitizer watches a library that uses no device";
            notes.extend(sanitize.then(|| unwatched.into()));
        }
        let is_unmatched = |text: &&String| !sanitize && !all.iter().any(|it| it.matches(text));
        let unmatched = self.devices.iter().filter(is_unmatched);
        let unmatched = unmatched.map(|text| format!("no device matches `--device {text}`"));
        if devices.is_empty() {
            let others = all.iter().map(|it| format!("{} ({})", it.id, it.name)).join(", ");
            let others =
                all.first().map(|_| format!("The devices for these targets are {others}."));
            let lacking = real.into_iter().filter(|&api| all.iter().all(|it| it.api != api));
            let lines = chain!(unmatched, absent, notes, others, lacking.map(advice)).join("\n");
            bail!(NothingRan(format!("there is no usable device\n{lines}")));
        }
        notes.extend(absent.into_iter().filter(|_| sanitize));
        Ok(Found { devices, notes, ..Found::default() })
    }

    pub fn list(&self, json: bool) -> Result<()> {
        let found = self.choose(&[Api::OpenCl, Api::Cuda], false);
        let devices = found.as_ref().map_or(&[][..], |found| &found.devices);
        match json {
            true => say(crate::store::devices_json(devices)?),
            false => devices.iter().map(describe).for_each(say),
        }
        found?.notes.iter().for_each(|note| warn(format!("note: {note}")));
        Ok(())
    }
}

fn describe(device: &Device) -> String {
    let Device { id, name, kind, api, platform, driver, compute_units, max_wg, .. } = device;
    let [local, global, allocation] =
        [device.local_memory, device.global_memory, device.max_allocation].map(ByteSize);
    let features = device.features.iter().map(ToString::to_string);
    let features = features.chain(device.memories.iter().map(ToString::to_string)).join(" ");
    format!(
        "{id}  {name}\n  {api} {kind}, {platform}, driver {driver}\n  {compute_units} compute units, groups up to \
         {max_wg}, {local} local, {global} global, {allocation} in one allocation\n  {features}"
    )
}
