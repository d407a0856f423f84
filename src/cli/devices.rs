//! Chooses the devices that the flags ask for, and lists them.

use anyhow::{Result, bail};
use bytesize::ByteSize;
use itertools::{Itertools, chain};

use super::args::Selection;
use super::console::{say, warn};
use super::exit::NothingRan;
use crate::backend::adapter::host_device;
use crate::model::api::Api;
use crate::model::device::{Device, Omission};
use crate::worker::{self, Found};

impl Selection {
    pub fn wants(&self, device: &Device) -> bool {
        self.devices.is_empty() || self.devices.iter().any(|text| device.matches(text))
    }

    /// The selected devices that run any of `apis` and are `useful`; there is at least one. With `sanitize`, a
    /// sanitizer's simulated device takes the place of the real ones of its interface.
    pub fn choose(
        &self,
        apis: &[Api],
        sanitize: bool,
        useful: impl Fn(&Device) -> bool,
    ) -> Result<Found> {
        let (simulated, real): (Vec<Api>, Vec<Api>) = (apis.iter())
            .filter(|api| api.dialect().has_devices)
            .partition(|api| sanitize && api.dialect().simulated_sanitizers);
        let Found { devices: mut all, mut notes, absent } =
            worker::discover(&real, &self.runtimes)?;
        all.retain(useful);
        let mut devices = all.iter().filter(|device| self.wants(device)).cloned().collect_vec();
        let is_unwatched = |it: &mut Device| sanitize && it.omits.contains(&Omission::Validation);
        notes.extend(devices.extract_if(.., is_unwatched).map(|it| {
            format!("{}: Vulkan's validation layer is not installed (`apt install vulkan-validationlayers`)", it.id)
        }));
        let watched = devices.iter().filter(|it| !it.interprets_ptx());
        for api in watched.map(|it| it.api).unique().filter(|_| sanitize).collect_vec() {
            if let Some(Err(missing)) = api.dialect().sanitizers.first().map(|it| it.command()) {
                notes.push(missing);
                devices.retain(|device| device.api != api || device.interprets_ptx());
            }
        }
        let only_a_real_one = self.devices.len() == 1 && !devices.is_empty();
        if !simulated.is_empty() && !only_a_real_one {
            devices.extend(worker::oclgrind().map_err(|missing| notes.push(missing.to_string())));
        }
        // A library that uses no device runs whichever are selected.
        if apis.iter().any(|api| !api.dialect().has_devices) {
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
            let advice = lacking.map(|api| api.dialect().advice.into());
            let lines = chain!(unmatched, absent, notes, others, advice).join("\n");
            bail!(NothingRan(format!("there is no usable device\n{lines}")));
        }
        notes.extend(absent.into_iter().filter(|_| sanitize));
        Ok(Found { devices, notes, ..Found::default() })
    }

    /// Adds Oclgrind beside real devices of its API, unless `--device` leaves it out.
    pub fn add_race_detector(&self, devices: &mut Vec<Device>, notes: &mut Vec<String>) {
        let is_named = |text: &String| text.to_lowercase().starts_with("oclgrind");
        let watched = devices.iter().filter(|it| it.api.dialect().simulated_sanitizers);
        if watched.map(Device::is_simulated).all_equal_value().is_ok_and(|it| !it)
            && (self.devices.is_empty() || self.devices.iter().any(is_named))
        {
            let unwatched =
                |why| notes.push(format!("races that leave results right were not sought: {why}"));
            devices.extend(worker::oclgrind().map_err(unwatched));
        }
    }

    pub fn list(&self, json: bool) -> Result<()> {
        let found = self.choose(&Api::with_devices(), false, |_| true);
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
    let subgroups = device.subgroups.iter().map(|size| format!("subgroup={size}"));
    let features =
        chain!(features, device.memories.iter().map(ToString::to_string), subgroups).join(" ");
    format!(
        "{id}  {name}\n  {api} {kind}, {platform}, driver {driver}\n  {compute_units} compute units, groups up to \
         {max_wg}, {local} local, {global} global, {allocation} in one allocation\n  {features}"
    )
}
