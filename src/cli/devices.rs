//! Chooses the devices that the flags ask for, and lists them.

use anyhow::Result;
use bytesize::ByteSize;
use itertools::Itertools;

use super::args::Selection;
use super::{NothingRan, say};
use crate::backend::adapter::host_device;
use crate::model::api::Api;
use crate::model::device::Device;
use crate::model::sanitizer::Sanitizer;
use crate::worker::{self, Found};

const LANGUAGES: [Api; 2] = [Api::OpenCl, Api::Cuda];

fn advice(api: Api) -> &'static str {
    match api {
        Api::OpenCl => {
            "For OpenCL, install a runtime: PoCL runs on any CPU (`sudo apt install pocl-opencl-icd` on Debian and Ubuntu)."
        }
        Api::Host => "",
        Api::Cuda => "For CUDA, install NVIDIA's driver and the CUDA toolkit's NVRTC library.",
    }
}

impl Selection {
    fn wants(&self, device: &Device) -> bool {
        self.devices.is_empty() || self.devices.iter().any(|text| device.matches(text))
    }

    /// The selected devices that run any of `languages`; there is at least one. With `sanitize`,
    /// Oclgrind's takes the place of the OpenCL ones.
    pub fn choose(&self, languages: &[Api], sanitize: bool) -> Result<Found> {
        let real = languages
            .iter()
            .copied()
            .filter(|&api| api != Api::Host)
            .filter(|&api| !sanitize || api == Api::Cuda)
            .collect_vec();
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
        let only_cuda = !self.devices.is_empty() && !devices.is_empty();
        if sanitize && languages.contains(&Api::OpenCl) && !(only_cuda && self.devices.len() == 1) {
            match worker::oclgrind() {
                Ok(device) => devices.push(device),
                Err(missing) => notes.push(missing.to_string()),
            }
        }
        // A library that uses no device runs whichever are selected.
        if languages.contains(&Api::Host) {
            all.push(host_device());
            devices.push(host_device());
            notes.extend(
                sanitize.then(|| "no sanitizer watches a library that uses no device".into()),
            );
        }
        let unmatched = self
            .devices
            .iter()
            .filter(|text| !sanitize && !all.iter().any(|device| device.matches(text)));
        let unmatched =
            unmatched.map(|text| format!("no device matches `--device {text}`")).collect_vec();
        if devices.is_empty() {
            let others =
                all.iter().map(|device| format!("{} ({})", device.id, device.name)).join(", ");
            let others =
                (!all.is_empty()).then(|| format!("The devices for these targets are {others}."));
            let advice = real.iter().filter(|&&api| all.iter().all(|device| device.api != api));
            let lines = unmatched
                .into_iter()
                .chain(absent)
                .chain(notes)
                .chain(others)
                .chain(advice.map(|&api| self::advice(api).into()));
            return Err(
                NothingRan(format!("there is no usable device\n{}", lines.format("\n"))).into()
            );
        }
        notes.extend(absent.into_iter().filter(|_| sanitize));
        notes.extend(unmatched);
        Ok(Found { devices, notes, ..Found::default() })
    }

    pub fn list(&self, json: bool) -> Result<()> {
        let Found { devices, notes, .. } = self.choose(&LANGUAGES, false).inspect_err(|_| {
            if json {
                say("[]")
            }
        })?;
        if json {
            say(serde_json::to_string_pretty(&devices)?);
        }
        for device in devices.iter().filter(|_| !json) {
            let Device { id, name, kind, api, platform, driver, compute_units, max_wg, .. } =
                device;
            let [local, global, allocation] =
                [device.local_memory, device.global_memory, device.max_allocation].map(ByteSize);
            say(format!(
                "{id}  {name}\n  {api} {kind}, {platform}, driver {driver}\n  {compute_units} compute units, groups up to \
                 {max_wg}, {local} local, {global} global, {allocation} in one allocation\n  {}",
                device
                    .features
                    .iter()
                    .map(ToString::to_string)
                    .chain(device.memories.iter().map(ToString::to_string))
                    .join(" ")
            ));
        }
        notes.iter().for_each(|note| eprintln!("note: {note}"));
        Ok(())
    }
}
