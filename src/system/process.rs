//! Starts child processes, waits for them and ends them.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::{self, Pid, Signal, WaitId, WaitIdOptions};
use signal_hook::low_level::signal_name;

pub enum Exit {
    Code(i32),
    /// The signal's name, such as `SIGSEGV`.
    Signal(String),
}

/// A running process. Dropping it ends it, with its group if it leads one.
pub struct Child {
    inner: std::process::Child,
    leads_group: bool,
}

impl Child {
    /// Starts a process in this one's group. The descriptors that `command` holds are closed here.
    pub fn spawn(mut command: Command) -> io::Result<Self> {
        Ok(Self { inner: command.spawn()?, leads_group: false })
    }

    /// Starts a process in a group of its own.
    pub fn spawn_group(mut command: Command) -> io::Result<Self> {
        Ok(Self { inner: command.process_group(0).spawn()?, leads_group: true })
    }

    /// How the process ended, unless `limit` passes or `stop` is set first.
    pub fn wait(&self, limit: Duration, stop: Option<&AtomicBool>) -> Option<Exit> {
        // It is reaped only when dropped, so its id cannot pass to another process before `kill`.
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        let (id, start) = (Pid::from_child(&self.inner), Instant::now());
        let status = loop {
            if let Some(status) = process::waitid(WaitId::Pid(id), options).ok()? {
                break status;
            } else if start.elapsed() >= limit || stop.is_some_and(|it| it.load(Ordering::Relaxed))
            {
                return None;
            }
            std::thread::sleep(Duration::from_millis(2));
        };
        let name = |signal| signal_name(signal).map_or(format!("signal {signal}"), str::to_owned);
        (status.terminating_signal().map(name).map(Exit::Signal))
            .or(status.exit_status().map(Exit::Code))
    }

    pub fn kill(&self) {
        let kill =
            if self.leads_group { process::kill_process_group } else { process::kill_process };
        let _ = kill(Pid::from_child(&self.inner), Signal::KILL);
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.kill();
        let _ = self.inner.wait();
    }
}

/// Lets the child inherit a descriptor, whose number it finds in the environment variable `name`.
pub fn pass(command: &mut Command, name: &str, descriptor: OwnedFd) {
    // The number is whichever was free: a sanitizer may be using any fixed one.
    command.env(name, descriptor.as_raw_fd().to_string());
    // SAFETY: fcntl may be called between fork and exec, and nothing here allocates.
    unsafe { command.pre_exec(move || Ok(fcntl_setfd(&descriptor, FdFlags::empty())?)) };
}

/// Runs a program to its end. If it fails, the error is all that it printed.
pub fn capture(mut command: Command) -> Result<(), String> {
    let output = command.stdin(Stdio::null()).output();
    let program = command.get_program().display();
    let output = output.map_err(|error| format!("cannot run {program}: {error}"))?;
    let printed = || String::from_utf8_lossy(&[output.stderr, output.stdout].concat()).into();
    if output.status.success() { Ok(()) } else { Err(printed()) }
}
