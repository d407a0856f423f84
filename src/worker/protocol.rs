//! The messages between the supervisor and a worker.

use std::ffi::OsString;
use std::io::{self, Read, Write};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::experiment::{Changes, RawLaunch};
use crate::backend::{KernelFacts, Phase};
use crate::model::api::Api;
use crate::model::case::Case;
use crate::model::device::Device;
use crate::model::outcome::Outcome;
use crate::model::plan::Kernel;
use crate::model::trial::Series;
use crate::probe::Order;
use crate::spec::TargetText;

/// A worker whose memory is corrupt may announce any length.
const LONGEST: usize = 1 << 28;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Setup {
    pub device: Device,
    /// Whether a sanitizer checks the accesses, in place of guard zones.
    pub bare: bool,
    pub memory_cap: u64,
    /// Whether its work is known to last so long that more adapters are worth their start.
    pub is_long: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Request<C = Case> {
    List(Api),
    /// The number says how many rounds that are sent ahead may be worked on side by side.
    Open(Box<Setup>, usize),
    /// Gives a target a number. It has no reply.
    Load(usize, TargetText),
    /// Builds a case without running it; the outcome is a pass if it builds.
    Prepare(usize, C),
    Run(usize, Vec<C>),
    /// The same, one case at a time and each with its trace.
    Trace(usize, Vec<C>),
    /// As `Run`, while earlier requests may be unanswered. Its replies bear the ticket.
    Ahead {
        ticket: usize,
        target: usize,
        cases: Vec<C>,
    },
    /// Forgets all targets, and waits a short time for `Inherit`. It has no reply.
    Rest,
    /// Gives a resting worker the variables and the working folder that a new one would have.
    Inherit(Vec<(OsString, OsString)>, OsString),
    /// Opens the device and allocates nothing, since probes measure memory.
    OpenForProbes(Box<Device>),
    FreeBytes,
    Probe(Order),
    /// Sends a kernel that has no target file, which later requests name by its key. It has no reply.
    LoadKernel(Kernel),
    Inspect(u128),
    Observe(u128, Vec<RawLaunch>),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    Devices(Vec<Device>, Vec<String>),
    Opened(Result<(), String>),
    Inherited,
    /// Progress on a request; its jobs are numbers of cases.
    Phase(Phase),
    Outcomes(Vec<Outcome>),
    /// The device is unusable, and the worker is leaving.
    Broken(Outcome),
    Misdescribed(String),
    FreeBytes(Option<u64>),
    Measured(Outcome, Vec<Series>),
    Facts(Result<KernelFacts, Outcome>),
    Changes(Vec<Changes>),
    Ahead(usize, Box<Reply>),
    /// A round that was sent ahead has gone to another adapter, so it holds up no later request.
    Aside,
    /// Extra adapters are starting, and will want more rounds.
    Rehearsing,
}

pub fn write(mut to: impl Write, message: &impl Serialize) -> io::Result<()> {
    let mut frame = postcard::to_extend(message, vec![0; 4]).map_err(io::Error::other)?;
    let length = frame.len() as u32 - 4;
    frame[..4].copy_from_slice(&length.to_le_bytes());
    to.write_all(&frame)
}

pub fn read<T: DeserializeOwned>(mut from: impl Read) -> io::Result<T> {
    let mut length = [0; 4];
    from.read_exact(&mut length)?;
    let length = u32::from_le_bytes(length) as usize;
    if length > LONGEST {
        return Err(io::ErrorKind::InvalidData.into());
    }
    let mut body = vec![0; length];
    from.read_exact(&mut body)?;
    postcard::from_bytes(&body).map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))
}
