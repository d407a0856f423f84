//! A worker process from the outside: starting it, hearing from it, and ending it.

use std::ffi::OsString;
use std::io::{self, PipeReader, Read};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use itertools::Itertools;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde::Serialize;

use super::pocl_cache;
use super::protocol::{self, Reply};
use crate::model::outcome::{Outcome, Reason, Verdict};
use crate::system::process::{Child, Exit};

/// The hidden subcommand that makes this program a worker.
pub const SUBCOMMAND: &str = "worker";

/// The error of a worker that died of a fault in foldfuzz's own code.
pub const PANIC: &str = "panic";

/// How much of a worker's printing is kept at each end; a kernel may print without end.
const KEPT_OUTPUT: usize = 1 << 17;

/// A worker that stops in the middle of a message is as good as dead.
const STALL: Duration = Duration::from_secs(30);

/// What a worker's surroundings must be for the runtime that it will load.
#[derive(Clone, Debug, Default)]
pub struct Setting {
    pub icd: Option<String>,
    /// Whether to stop PoCL from compiling again for each group size.
    pub unspecialised: bool,
    /// A program and its flags, under which the worker runs.
    pub wrapper: Vec<OsString>,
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
    pipe: Option<PipeReader>,
    output: Vec<u8>,
}

impl Process {
    pub fn spawn(setting: &Setting) -> Result<Self> {
        // The file may have been replaced during a long run; the running image is still there.
        let image = || format!("/proc/{}/exe", std::process::id()).into();
        let this = std::env::current_exe().ok().filter(|path| path.exists()).unwrap_or_else(image);
        let mut words = setting.wrapper.iter().cloned().chain([this.into(), SUBCOMMAND.into()]);
        let mut command = Command::new(words.next().expect("a program"));
        let (socket, theirs) = UnixStream::pair()?;
        let (pipe, printed) = io::pipe()?;
        command
            .args(words)
            .stdin(OwnedFd::from(theirs))
            .stdout(printed.try_clone()?)
            .stderr(printed);
        command
            .env("POCL_WORK_GROUP_SPECIALIZATION", if setting.unspecialised { "0" } else { "1" });
        command.envs(setting.icd.iter().map(|icd| ("OCL_ICD_VENDORS", icd)));
        command.envs(pocl_cache::folder().map(|folder| ("POCL_CACHE_DIR", folder)));
        socket.set_read_timeout(Some(STALL))?;
        socket.set_write_timeout(Some(STALL))?;
        let child = Child::spawn_group(command).context("cannot start a worker process")?;
        Ok(Self { child, socket, pipe: Some(pipe), output: Vec::new() })
    }

    /// Sends a request. If the worker is dead, the next [`listen`](Self::listen) says how it died.
    pub fn send(&mut self, request: &impl Serialize) {
        let _ = protocol::write(&self.socket, request);
    }

    /// Waits for the next message, gathering what the worker prints meanwhile.
    pub fn listen(&mut self, until: Instant) -> Heard {
        loop {
            if self.wait(true, until.saturating_duration_since(Instant::now())).0 {
                return protocol::read(&self.socket)
                    .map_or_else(|_| Heard::Death(self.death()), Heard::Reply);
            } else if Instant::now() >= until {
                return Heard::Silence;
            }
        }
    }

    /// All that the worker has printed since the last call, once it has been quiet for a moment.
    pub fn take_output(&mut self, quiet: Duration) -> String {
        self.drain(quiet);
        String::from_utf8_lossy(&std::mem::take(&mut self.output)).into()
    }

    /// The last few lines that the worker or its adapter printed.
    pub fn last_words(&mut self) -> String {
        self.drain(Duration::ZERO);
        let printed = String::from_utf8_lossy(&self.output);
        let lines = printed.lines().filter(|line| !line.trim().is_empty());
        lines.tail(4).join("\n")
    }

    fn drain(&mut self, quiet: Duration) {
        let end = Instant::now() + STALL;
        while self.pipe.is_some() && self.wait(false, quiet).1 && Instant::now() < end {}
    }

    /// Waits at most once. Says whether the socket can be read, and whether something was printed.
    fn wait(&mut self, for_socket: bool, longest: Duration) -> (bool, bool) {
        let mut watched = vec![PollFd::new(&self.socket, PollFlags::IN)];
        watched.extend(self.pipe.iter().map(|pipe| PollFd::new(pipe, PollFlags::IN)));
        let _ = poll(
            &mut watched[usize::from(!for_socket)..],
            Timespec::try_from(longest).ok().as_ref(),
        );
        let ready = |index: usize| watched.get(index).is_some_and(|fd| !fd.revents().is_empty());
        let (message, printed) = (ready(0), ready(1));
        if let Some(pipe) = self.pipe.as_mut().filter(|_| printed) {
            let mut chunk = [0; 1 << 16];
            match pipe.read(&mut chunk) {
                Ok(count @ 1..) => self.output.extend(&chunk[..count]),
                _ => self.pipe = None,
            }
            if self.output.len() > 3 * KEPT_OUTPUT {
                self.output.drain(KEPT_OUTPUT..self.output.len() - KEPT_OUTPUT);
            }
        }
        (message, printed)
    }

    /// How the worker died, or its garbled message if it did not.
    fn death(&mut self) -> Outcome {
        let exit = self.child.wait(Duration::from_secs(5), None);
        self.child.kill();
        let detail = self.last_words();
        let printed = String::from_utf8_lossy(&self.output);
        let error = match exit {
            Some(Exit::Signal(name)) => name,
            Some(Exit::Code(_)) if printed.contains("panicked at") => {
                return Outcome::failed(Verdict::Crash, PANIC, detail).with_reason(Reason::Panic);
            }
            Some(Exit::Code(code)) => format!("exit status {code}"),
            None => "garbled reply".into(),
        };
        Outcome::failed(Verdict::Crash, error, detail)
    }
}
