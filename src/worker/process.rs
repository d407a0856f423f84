//! A worker process from the outside: starting it, hearing from it, and ending it.

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use itertools::Itertools;
use serde::Serialize;

use super::pocl_cache;
use super::protocol::{self, Reply};
use crate::model::outcome::{Outcome, Reason, Verdict};
use crate::model::sanitizer::Sanitizer;
use crate::system::printed::Printed;
use crate::system::process::{Child, Exit};

/// The hidden subcommand that makes this program a worker.
pub const SUBCOMMAND: &str = "worker";

/// How often a waiting supervisor looks at the clock and the stop flag.
const TICK: Duration = Duration::from_millis(50);

/// A worker that stops in the middle of a message is as good as dead.
const STALL: Duration = Duration::from_secs(30);

/// Why cases could not be run at all.
#[derive(Debug, thiserror::Error)]
pub enum Halt {
    #[error("the run was stopped, or its time was up")]
    Stopped,
    /// The target file does not fit its kernel.
    #[error("{0}")]
    Misdescribed(String),
    /// The device cannot be opened, or no worker can be started.
    #[error("{0}")]
    Unusable(String),
}

impl From<anyhow::Error> for Halt {
    fn from(error: anyhow::Error) -> Self {
        Self::Unusable(format!("{error:#}"))
    }
}

pub enum Heard {
    Reply(Reply),
    Silence,
    Death(Outcome),
}

/// A worker, which leads a process group. Dropping it ends the group.
pub struct Process {
    child: Child,
    socket: UnixStream,
    pub printed: Printed,
}

impl Process {
    /// Starts a worker for the system's runtimes or the one at `icd`. Unless it is to `specialise`,
    /// PoCL does not compile again for each group size.
    pub fn spawn(icd: Option<&str>, specialise: bool, tool: Option<Sanitizer>) -> Result<Self> {
        let wrapper = tool.map(Sanitizer::command).transpose().map_err(anyhow::Error::msg)?;
        // The file may have been replaced during a long run; the running image is still there.
        let image = || format!("/proc/{}/exe", std::process::id()).into();
        let this = std::env::current_exe().ok().filter(|path| path.exists()).unwrap_or_else(image);
        let mut words = wrapper.into_iter().flatten().chain([this.into(), SUBCOMMAND.into()]);
        let mut command = Command::new(words.next().expect("a program"));
        let (socket, theirs) = UnixStream::pair()?;
        command.args(words).stdin(OwnedFd::from(theirs));
        command.env("POCL_WORK_GROUP_SPECIALIZATION", if specialise { "1" } else { "0" });
        command.envs(icd.map(|icd| ("OCL_ICD_VENDORS", icd)));
        command.envs(pocl_cache::folder().map(|folder| ("POCL_CACHE_DIR", folder)));
        socket.set_read_timeout(Some(STALL))?;
        socket.set_write_timeout(Some(STALL))?;
        let printed = Printed::of(&mut command)?;
        let child = Child::spawn_group(command).context("cannot start a worker process")?;
        Ok(Self { child, socket, printed })
    }

    /// Sends a request. If the worker is dead, the next [`listen`](Self::listen) says how it died.
    pub fn send(&mut self, request: &impl Serialize) {
        let _ = protocol::write(&self.socket, request);
    }

    /// Waits for the next message, gathering what the worker prints meanwhile.
    pub fn listen(&mut self, until: Instant) -> Heard {
        if !self.printed.gather_until_readable(self.socket.as_fd(), until) {
            return Heard::Silence;
        }
        protocol::read(&self.socket).map_or_else(|_| Heard::Death(self.death()), Heard::Reply)
    }

    /// Listens for a moment, unless the run has been stopped or `cutoff` has passed.
    pub fn poll(&mut self, stop: &AtomicBool, cutoff: Option<Instant>) -> Result<Heard, Halt> {
        let now = Instant::now();
        let stopped = stop.load(Ordering::Relaxed) || cutoff.is_some_and(|cutoff| now > cutoff);
        if stopped { Err(Halt::Stopped) } else { Ok(self.listen(now + TICK)) }
    }

    /// The last few lines that the worker or its adapter printed.
    pub fn last_words(&mut self) -> String {
        self.printed.text().lines().filter(|line| !line.trim().is_empty()).tail(4).join("\n")
    }

    /// How the worker died, or its garbled message if it did not.
    fn death(&mut self) -> Outcome {
        let exit = self.child.wait(Duration::from_secs(5), None);
        self.child.kill();
        let (detail, panicked) = (self.last_words(), self.printed.text().contains("panicked at"));
        let crash = |error: String| Outcome::failed(Verdict::Crash, error, detail);
        match exit {
            Some(Exit::Signal(name)) => crash(name),
            Some(Exit::Code(_)) if panicked => crash("panic".into()).with_reason(Reason::Panic),
            Some(Exit::Code(code)) => crash(format!("exit status {code}")),
            None => crash("garbled reply".into()),
        }
    }
}
