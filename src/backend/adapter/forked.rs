//! The processes that the caller's fork server starts: adapters and scripts, whose libraries it has
//! imported already, and workers that may outlive this command.

use std::env;
use std::ffi::{OsStr, OsString};
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitCode, ExitStatus};
use std::time::Duration;

use itertools::{Itertools, chain};
use rustix::process::{Signal, getpgrp};
use rustix::stdio::{stderr, stdout};
use serde_json::json;

use super::build::PYTHON_FLAGS;
use crate::system::process::{Child, Exit, send_descriptors, variables};
use crate::system::tool::PYTHON;

/// The variable with the server's address.
pub const SERVER: &str = "FOLDFUZZ_SERVER";
/// The variable that makes this program a stand-in for Python.
const STAND_IN: &str = "FOLDFUZZ_STAND_IN";

/// The variables with which a shell script's `$PYTHON script.py` goes to the server, if there is one.
pub fn stand_in_variables() -> Option<[(&'static str, OsString); 2]> {
    let this = env::var_os(SERVER).and_then(|_| env::current_exe().ok())?;
    Some([(PYTHON.variable, this.into()), (STAND_IN, "1".into())])
}

/// If this program is that stand-in, runs the script. The status is a shell's for it, or 2 if it did not run.
pub fn stand_in() -> Option<ExitCode> {
    env::var_os(STAND_IN)?;
    let mut command = Command::new(PYTHON.names[0]);
    command.args(PYTHON_FLAGS).args(env::args_os().skip(1));
    command.env_remove(STAND_IN).env_remove(PYTHON.variable);
    let status =
        Forked::start(&command, &[stdout(), stderr()], None).and_then(|it| it.status(None));
    let code = status.and_then(|it| it.code().or_else(|| Some(128 + it.signal()?)));
    Some(ExitCode::from(code.unwrap_or(2) as u8))
}

/// A child of this process, or of the server.
pub enum Spawned {
    Own(Child),
    Forked(Forked),
}

impl Spawned {
    /// How it ended, unless `limit` passes first. Only the first answer is sure to be that.
    pub fn wait(&self, limit: Duration) -> Option<Exit> {
        match self {
            Self::Own(child) => child.wait(limit, None),
            Self::Forked(forked) => {
                forked.status(Some(limit)).and_then(|it| Exit::of(it.signal(), it.code()))
            }
        }
    }

    /// Ends it, with its group if it leads one.
    pub fn kill(&self) {
        match self {
            Self::Own(child) => child.kill(),
            Self::Forked(forked) => drop(forked.0.shutdown(Shutdown::Write)),
        }
    }
}

/// The line that tells the server what a new process would inherit, beside its descriptors.
fn request(command: &Command, arguments: Vec<&OsStr>, group: i32) -> Option<String> {
    let variables = variables(command);
    let pairs = variables.iter().map(|it| [&it.0, &it.1].map(|it| it.as_encoded_bytes()));
    let folder = command.get_current_dir().map_or_else(env::current_dir, std::path::absolute);
    let request = json!({
        "arguments": arguments.into_iter().map(OsStr::as_encoded_bytes).collect_vec(),
        "variables": pairs.collect_vec(),
        "folder": folder.ok()?.as_os_str().as_encoded_bytes(),
        "group": group,
    });
    Some(format!("{request}\n"))
}

/// That line for a command that runs Python in this process's group. A resting adapter reads it too.
pub(super) fn python_request(command: &Command) -> Option<String> {
    // A sanitizer watches only the processes that it has started.
    let is_watched = variables(command).iter().any(|it| it.0 == "FOLDFUZZ_SANITIZE");
    let mut arguments = command.get_args();
    if is_watched || arguments.by_ref().take(PYTHON_FLAGS.len()).ne(PYTHON_FLAGS) {
        return None;
    }
    request(command, arguments.collect(), getpgrp().as_raw_pid())
}

/// The server ends the process when this connection closes.
pub struct Forked(UnixStream);

impl AsFd for Forked {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl From<OwnedFd> for Forked {
    fn from(connection: OwnedFd) -> Self {
        Self(connection.into())
    }
}

impl Forked {
    /// Has the server do what `command` would, in this process's group. The descriptors are its output,
    /// its errors, and an adapter's channel and memory. It gives nothing if there is no server, or that cannot fork.
    pub fn start(
        command: &Command,
        descriptors: &[BorrowedFd],
        timeout: Option<Duration>,
    ) -> Option<Self> {
        Self::ask(&python_request(command)?, descriptors, timeout)
    }

    /// Has it run any program, in a group of its own, with this output, errors and input.
    pub fn execute(
        command: &Command,
        descriptors: [BorrowedFd; 3],
        timeout: Duration,
    ) -> Option<Self> {
        let words = chain([command.get_program()], command.get_args()).collect();
        Self::ask(&request(command, words, 0)?, &descriptors, Some(timeout))
    }

    fn ask(request: &str, descriptors: &[BorrowedFd], timeout: Option<Duration>) -> Option<Self> {
        let mut socket = UnixStream::connect(env::var_os(SERVER)?).ok()?;
        socket.set_read_timeout(timeout).ok()?;
        send_descriptors(&socket, b".", descriptors).ok()?;
        socket.write_all(request.as_bytes()).ok()?;
        socket.read_exact(&mut [0]).ok().map(|()| Self(socket))
    }

    fn status(&self, limit: Option<Duration>) -> Option<ExitStatus> {
        let mut status = [0; 4];
        self.0.set_read_timeout(limit).ok()?;
        let status = match (&self.0).read_exact(&mut status) {
            Ok(()) => i32::from_ne_bytes(status),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return None,
            // The server itself was killed.
            Err(_) => Signal::KILL.as_raw(),
        };
        Some(ExitStatus::from_raw(status))
    }
}
