//! Finds devices, each runtime in a worker of its own, since merely loading one can crash.

use std::collections::HashMap;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use itertools::iproduct;
use serde::{Deserialize, Serialize};

use super::client::{Client, Link, Watch};
use super::process::{self, WorkerKind};
use super::protocol::{Reply, Request};
use crate::backend::Phase;
use crate::model::api::Api;
use crate::model::device::{Device, DeviceKind};
use crate::model::outcome::Verdict;
use crate::model::sanitizer::Sanitizer;

/// A driver that has to wake a GPU can take many seconds.
const TIMEOUT: Duration = Duration::from_secs(60);

/// The worker that has listed CUDA's GPUs. Starting that driver again would take longer than a short check.
static LISTER: Mutex<Option<Box<dyn Link>>> = Mutex::new(None);

/// An OpenCL runtime or a Vulkan driver that the system's loader does not list.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NamedRuntime {
    pub name: String,
    pub icd: String,
}

#[derive(Debug, Default)]
pub struct Found {
    pub devices: Vec<Device>,
    /// What the user must be told: a runtime crashed, or one that was asked for has no device.
    pub notes: Vec<String>,
    /// What the machine lacks, which matters only to someone who has no other device.
    pub absent: Vec<String>,
}

fn ask(api: Api, icd: Option<&str>, tool: Option<Sanitizer>) -> Result<Client> {
    let mut client =
        Client::new(process::spawn(icd, None, WorkerKind { tool, ..WorkerKind::PLAIN })?);
    client.link.send(&Request::List(api));
    Ok(client)
}

fn receive(mut client: Client, what: &str) -> Result<Found> {
    let stop = &AtomicBool::new(false);
    let (cutoff, outwaits) = Default::default();
    let watch = Watch {
        stop,
        cutoff,
        outwaits,
        ends_aside: false,
        allowance: &|_, _| TIMEOUT,
        timed: &|_| {},
    };
    let found = |reply| match reply {
        Reply::Devices(devices, absent) => Some(Found { devices, absent, notes: Vec::new() }),
        _ => None,
    };
    let problem = match client.wait(None, Phase::Running { job: None }, &watch, found)? {
        Ok(found) => {
            if found.devices.iter().any(is_cuda_gpu) {
                *LISTER.lock().expect("no panic while locked") = Some(client.link);
            }
            return Ok(found);
        }
        Err(loss) if loss.outcome.verdict == Verdict::Hang => "did not answer".into(),
        Err(loss) => format!("crashed ({}) {}", loss.outcome.error(), loss.outcome.detail()),
    };
    let notes = vec![format!("{what}, asked for its devices, {problem}")];
    Ok(Found { notes, ..Found::default() })
}

fn is_cuda_gpu(device: &Device) -> bool {
    device.api == Api::Cuda && device.kind == DeviceKind::Gpu
}

/// A worker of this kind that has started the device's driver and opened nothing, if there is one.
pub(super) fn take_lister(device: &Device, kind: WorkerKind) -> Option<Box<dyn Link>> {
    LISTER
        .lock()
        .expect("no panic while locked")
        .take_if(|_| is_cuda_gpu(device) && kind == WorkerKind::PLAIN)
}

impl Found {
    fn reasons(&self) -> String {
        [&self.notes[..], &self.absent].concat().join(" ")
    }
}

/// The system's devices for `languages`, then those of `runtimes` under their names.
pub fn discover(languages: &[Api], runtimes: &[NamedRuntime]) -> Result<Found> {
    let mut asked = Vec::new();
    for &api in languages {
        asked.push((ask(api, None, None)?, api.to_string(), None));
    }
    for (&api, runtime) in iproduct!(languages, runtimes) {
        if api == Api::of_runtime(&runtime.icd) {
            asked.push((ask(api, Some(&runtime.icd), None)?, runtime.name.clone(), Some(runtime)));
        }
    }
    let mut all = Found::default();
    let mut counts: HashMap<String, usize> = HashMap::new();
    for (client, what, runtime) in asked {
        let found = receive(client, &what)?;
        if let Some(NamedRuntime { name, icd }) = runtime.filter(|_| found.devices.is_empty()) {
            let reasons = found.reasons();
            all.notes.push(format!("the runtime {name} at {icd} has no device. {reasons}"));
            continue;
        }
        all.notes.extend(found.notes);
        all.absent.extend(found.absent);
        for mut device in found.devices {
            let family = runtime
                .map_or(device.id.split(':').next().unwrap_or_default(), |runtime| &runtime.name);
            let count = counts.entry(family.into()).or_default();
            device.id = format!("{family}:{count}");
            device.address.icd = runtime.map(|runtime| runtime.icd.clone());
            *count += 1;
            all.devices.push(device);
        }
    }
    Ok(all)
}

/// The device that Oclgrind simulates.
pub fn oclgrind() -> Result<Device> {
    let tool = Sanitizer::Oclgrind;
    let api = Api::with_devices().into_iter().find(|api| api.dialect().sanitizers.contains(&tool));
    let found =
        receive(ask(api.context("Oclgrind checks no API")?, None, Some(tool))?, "Oclgrind")?;
    found.devices.first().cloned().ok_or(anyhow!("Oclgrind has no device. {}", found.reasons()))
}
