//! A Python adapter or script that the caller's fork server runs, with its libraries imported already.

use std::collections::HashMap;
use std::env;
use std::ffi::{OsStr, OsString};
use std::io::{self, IoSlice, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::BorrowedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitCode, ExitStatus};
use std::time::Duration;

use itertools::Itertools;
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use rustix::process::{Signal, getpgrp};
use rustix::stdio::{stderr, stdout};
use serde_json::json;

use super::build::PYTHON_FLAGS;
use crate::system::process::Exit;
use crate::system::tool::PYTHON;

/// The variable with the server's address.
const SERVER: &str = "FOLDFUZZ_SERVER";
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

/// The server ends the adapter when this connection closes.
pub struct Forked(UnixStream);

impl Forked {
    /// Has the server do what `command` would, in this process's group. The descriptors are its output,
    /// its errors, and an adapter's channel and memory. It gives nothing if there is no server, or that cannot fork.
    pub fn start(
        command: &Command,
        descriptors: &[BorrowedFd],
        timeout: Option<Duration>,
    ) -> Option<Self> {
        let mut variables: HashMap<_, _> = env::vars_os().map(|it| (it.0, Some(it.1))).collect();
        variables.extend(command.get_envs().map(|it| (it.0.into(), it.1.map(Into::into))));
        // A sanitizer watches only the processes that it has started.
        let is_watched = variables.contains_key(OsStr::new("FOLDFUZZ_SANITIZE"));
        if is_watched || command.get_args().take(PYTHON_FLAGS.len()).ne(PYTHON_FLAGS) {
            return None;
        }
        let variables = variables.iter().filter_map(|(name, value)| Some([name, value.as_ref()?]));
        let folder = command.get_current_dir().map_or_else(env::current_dir, std::path::absolute);
        let arguments = command.get_args().skip(PYTHON_FLAGS.len());
        let request = json!({
            "arguments": arguments.map(OsStr::as_encoded_bytes).collect_vec(),
            "variables": variables.map(|pair| pair.map(|it| it.as_encoded_bytes())).collect_vec(),
            "folder": folder.ok()?.as_os_str().as_encoded_bytes(),
            "group": getpgrp().as_raw_pid(),
        });
        let mut socket = UnixStream::connect(env::var_os(SERVER)?).ok()?;
        socket.set_read_timeout(timeout).ok()?;
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(4))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(SendAncillaryMessage::ScmRights(descriptors));
        sendmsg(&socket, &[IoSlice::new(b".")], &mut control, SendFlags::NOSIGNAL).ok()?;
        socket.write_all(format!("{request}\n").as_bytes()).ok()?;
        socket.read_exact(&mut [0]).ok().map(|()| Self(socket))
    }

    /// How the adapter ended, unless `limit` passes first. Only the first answer is that.
    pub fn wait(&self, limit: Duration) -> Option<Exit> {
        self.status(Some(limit)).and_then(|status| Exit::of(status.signal(), status.code()))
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
