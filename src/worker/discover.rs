//! Finds devices, each runtime in a worker of its own, since merely loading one can crash.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use serde::{Deserialize, Serialize};

use super::process::{Heard, Process};
use super::protocol::{Reply, Request};
use crate::model::api::Api;
use crate::model::device::Device;
use crate::model::sanitizer::Sanitizer;

/// A driver that has to wake a GPU can take many seconds.
const TIMEOUT: Duration = Duration::from_secs(60);

/// An OpenCL runtime that the system's loader does not list.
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

fn ask(api: Api, icd: Option<&str>, tool: Option<Sanitizer>) -> Result<Process> {
    let mut process = Process::spawn(icd, true, tool)?;
    process.send(&<Request>::List(api));
    Ok(process)
}

fn receive(mut process: Process, what: &str) -> Found {
    let problem = match process.listen(Instant::now() + TIMEOUT) {
        Heard::Reply(Reply::Devices(devices, absent)) => {
            return Found { devices, absent, notes: Vec::new() };
        }
        Heard::Death(death) => format!("crashed ({}) {}", death.error(), death.detail()),
        _ => "did not answer".into(),
    };
    Found { notes: vec![format!("{what}, asked for its devices, {problem}")], ..Found::default() }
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
    for runtime in runtimes.iter().filter(|_| languages.contains(&Api::OpenCl)) {
        asked.push((
            ask(Api::OpenCl, Some(&runtime.icd), None)?,
            runtime.name.clone(),
            Some(runtime),
        ));
    }
    let mut all = Found::default();
    let mut counts: HashMap<String, usize> = HashMap::new();
    for (process, what, runtime) in asked {
        let found = receive(process, &what);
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
    let found = receive(ask(Api::OpenCl, None, Some(Sanitizer::Oclgrind))?, "Oclgrind");
    found.devices.first().cloned().ok_or(anyhow!("Oclgrind has no device. {}", found.reasons()))
}
