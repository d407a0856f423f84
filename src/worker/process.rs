//! A worker process from the outside: starting it, hearing from it, and ending it.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::client::{Heard, Link, TICK, last_words};
use super::protocol::{self, Reply, Request};
use super::{pocl_cache, spare};
use crate::backend::adapter::{Forked, Spawned};
use crate::model::case::Case;
use crate::model::device::{Device, runtime_environment, subgroup_variable};
use crate::model::outcome::{Outcome, Reason, Verdict};
use crate::model::sanitizer::Sanitizer;
use crate::system::printed::Printed;
use crate::system::process::{Child, Exit, variables};

/// The hidden subcommand that makes this program a worker.
pub const SUBCOMMAND: &str = "worker";

/// A worker that stops in the middle of a message is as good as dead.
const STALL: Duration = Duration::from_secs(30);

/// How long a worker may take to end.
const ENDING: Duration = Duration::from_secs(5);

/// A worker, which leads a process group. Dropping it ends the group.
struct Process {
    /// It is empty once the caller has the worker.
    child: Option<Spawned>,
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
    /// The kind that lists devices, and the only one that most runtimes need.
    pub const PLAIN: Self = Self { specialise: true, subgroup: None, tool: None, probes: false };

    pub fn of(case: &Case, device: &Device, tool: Option<Sanitizer>) -> Self {
        let subgroup = device.process_subgroup(case.variant.subgroup());
        Self { specialise: case.variant.specialise, subgroup, tool, probes: false }
    }
}

/// Starts a worker for the system's runtimes or the one at `icd`. It works in `folder`, or else here.
pub fn spawn(
    icd: Option<&str>,
    folder: Option<&Path>,
    kind @ WorkerKind { specialise, subgroup, tool, .. }: WorkerKind,
) -> Result<Box<dyn Link>> {
    let wrapper = tool.map(Sanitizer::command).transpose().map_err(anyhow::Error::msg)?;
    // The file may have been replaced during a long run; the running image is still there.
    let image = || format!("/proc/{}/exe", std::process::id()).into();
    let this = std::env::current_exe().ok().filter(|path| path.exists()).unwrap_or_else(image);
    let mut words = wrapper.into_iter().flatten().chain([this.into(), SUBCOMMAND.into()]);
    let mut command = Command::new(words.next().expect("a program"));
    command.args(words).env_remove(spare::VARIABLE);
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
    let may_stay = spare::are_kept() && kind == WorkerKind::PLAIN && icd.is_none();
    let process = match may_stay.then(|| Process::wake(&command)).flatten() {
        Some(process) => process,
        None => Process::start(command, may_stay).context("cannot start a worker process")?,
    };
    Ok(Box::new(process))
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

    fn leave(mut self: Box<Self>) {
        if let (Some(Spawned::Forked(forked)), Some(pipe)) =
            (&self.child, self.printed.descriptor())
            && protocol::write(&self.socket, &Request::<Case>::Rest).is_ok()
            && spare::leave([self.socket.as_fd(), pipe, forked.as_fd()])
        {
            self.child = None;
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // The next worker may need its memory.
        if let Some(child @ Spawned::Forked(_)) = &self.child {
            child.kill();
            child.wait(ENDING);
        }
    }
}

impl Process {
    /// One that `may_stay` after this command is a child of the fork server.
    fn start(mut command: Command, may_stay: bool) -> io::Result<Self> {
        let ((socket, input), (pipe, output)) = (UnixStream::pair()?, io::pipe()?);
        socket.set_read_timeout(Some(STALL))?;
        socket.set_write_timeout(Some(STALL))?;
        let descriptors = [output.as_fd(), output.as_fd(), input.as_fd()];
        let child = match may_stay.then(|| Forked::execute(&command, descriptors, STALL)).flatten()
        {
            Some(forked) => Spawned::Forked(forked),
            None => {
                command.stdin(OwnedFd::from(input)).stdout(output.try_clone()?).stderr(output);
                Spawned::Own(Child::spawn_group(command)?)
            }
        };
        Ok(Self { child: Some(child), socket, printed: Printed::new(pipe) })
    }

    /// The worker that the caller has kept, as `command` would have started it.
    fn wake(command: &Command) -> Option<Self> {
        let [socket, pipe, connection] = spare::take()?;
        let mut process = Self {
            child: Some(Spawned::Forked(connection.into())),
            socket: socket.into(),
            printed: Printed::new(pipe.into()),
        };
        process.send(&Request::Inherit(variables(command), std::env::current_dir().ok()?.into()));
        let reply = protocol::read(&process.socket);
        process.printed.take(Duration::ZERO);
        matches!(reply, Ok(Reply::Inherited)).then_some(process)
    }

    /// How the worker died, or its garbled message if it did not.
    fn death(&mut self) -> Outcome {
        let exit = self.child.as_ref().and_then(|child| child.wait(ENDING));
        self.child.iter().for_each(Spawned::kill);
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
