//! A worker process from the outside: starting it, hearing from it, and ending it.

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::client::{Heard, Link, TICK, last_words};
use super::pocl_cache;
use super::protocol::{self, Request};
use crate::model::case::Case;
use crate::model::device::{Device, runtime_environment, subgroup_variable};
use crate::model::outcome::{Outcome, Reason, Verdict};
use crate::model::sanitizer::Sanitizer;
use crate::system::printed::Printed;
use crate::system::process::{Child, Exit};

/// The hidden subcommand that makes this program a worker.
pub const SUBCOMMAND: &str = "worker";

/// A worker that stops in the middle of a message is as good as dead.
const STALL: Duration = Duration::from_secs(30);

/// A worker, which leads a process group. Dropping it ends the group.
struct Process {
    child: Child,
    socket: UnixStream,
    printed: Printed,
}

/// What sets one worker apart from another on the same device.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct WorkerKind {
    /// Whether PoCL compiles a kernel again for each group size.
    pub specialise: bool,
    /// The subgroup size, where a process has only one.
    pub subgroup: Option<u64>,
    pub tool: Option<Sanitizer>,
    pub probes: bool,
}

impl WorkerKind {
    pub fn of(case: &Case, device: &Device, tool: Option<Sanitizer>) -> Self {
        let subgroup = device.process_subgroup(case.variant.subgroup());
        Self { specialise: case.variant.specialise, subgroup, tool, probes: false }
    }
}

/// Starts a worker for the system's runtimes or the one at `icd`. It works in `folder`, or else here.
pub fn spawn(
    icd: Option<&str>,
    folder: Option<&Path>,
    WorkerKind { specialise, subgroup, tool, .. }: WorkerKind,
) -> Result<Box<dyn Link>> {
    let wrapper = tool.map(Sanitizer::command).transpose().map_err(anyhow::Error::msg)?;
    // The file may have been replaced during a long run; the running image is still there.
    let image = || format!("/proc/{}/exe", std::process::id()).into();
    let this = std::env::current_exe().ok().filter(|path| path.exists()).unwrap_or_else(image);
    let mut words = wrapper.into_iter().flatten().chain([this.into(), SUBCOMMAND.into()]);
    let mut command = Command::new(words.next().expect("a program"));
    let (socket, theirs) = UnixStream::pair()?;
    command.args(words).stdin(OwnedFd::from(theirs));
    if let Some(folder) = folder {
        command.current_dir(folder);
    }
    command.env("POCL_WORK_GROUP_SPECIALIZATION", if specialise { "1" } else { "0" });
    command.envs(runtime_environment(icd)).envs(subgroup.map(subgroup_variable));
    command.envs(pocl_cache::folder().map(|folder| ("POCL_CACHE_DIR", folder)));
    if let Some(size) = subgroup {
        let cache = dirs::cache_dir()
            .unwrap_or_else(std::env::temp_dir)
            .join(format!("foldfuzz/lavapipe-{size}"));
        let _ = std::fs::create_dir_all(&cache);
        command.env("MESA_SHADER_CACHE_DIR", cache).env("MESA_SHADER_CACHE_MAX_SIZE", "64M");
    }
    socket.set_read_timeout(Some(STALL))?;
    socket.set_write_timeout(Some(STALL))?;
    let printed = Printed::of(&mut command)?;
    let child = Child::spawn_group(command).context("cannot start a worker process")?;
    Ok(Box::new(Process { child, socket, printed }))
}

impl Link for Process {
    fn send(&mut self, request: &Request<&Case>) {
        let _ = protocol::write(&self.socket, request);
    }

    fn listen(&mut self) -> Heard {
        if !self.printed.gather_until_readable(self.socket.as_fd(), Instant::now() + TICK) {
            return Heard::Silence;
        }
        protocol::read(&self.socket).map_or_else(|_| Heard::Death(self.death()), Heard::Reply)
    }

    fn printed(&mut self) -> String {
        self.printed.text()
    }

    fn take_printed(&mut self, quiet: Duration) -> String {
        self.printed.take(quiet)
    }
}

impl Process {
    /// How the worker died, or its garbled message if it did not.
    fn death(&mut self) -> Outcome {
        let exit = self.child.wait(Duration::from_secs(5), None);
        self.child.kill();
        let printed = self.printed.text();
        let (detail, panicked) = (last_words(&printed), printed.contains("panicked at"));
        let crash = |error: String| Outcome::failed(Verdict::Crash, error, detail);
        match exit {
            Some(Exit::Signal(name)) => crash(name),
            Some(Exit::Code(_)) if panicked => crash("panic".into()).with_reason(Reason::Panic),
            Some(Exit::Code(code)) => crash(format!("exit status {code}")),
            None => crash("garbled reply".into()),
        }
    }
}
