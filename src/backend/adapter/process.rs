//! One running adapter, and the lines that pass to and from it.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::os::fd::BorrowedFd;
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};
use std::time::Duration;

use foldhash::HashSet;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::protocol::{self, Handshake};
use crate::model::outcome::{Outcome, Verdict};
use crate::system::process::{Child, Exit, pass};

const MAX_LINE_BYTES: u64 = 64 << 10;

/// How long an adapter has to end by itself, so that its exit status and its last output are its own.
const GRACE: Duration = Duration::from_secs(2);

pub struct AdapterProcess {
    child: Child,
    channel: BufReader<UnixStream>,
    /// The reductions, group sizes and magnitudes that its library has had the chance to compile.
    pub compiled: HashSet<(u128, u64, u32)>,
    /// Whether it has the arena open.
    pub holds_arena: bool,
}

impl AdapterProcess {
    /// Starts an adapter in this process's group, and waits up to `timeout` for its handshake.
    pub fn start(
        mut command: Command,
        memory: BorrowedFd,
        timeout: Option<Duration>,
    ) -> Result<(Self, Handshake), String> {
        let program = command.get_program().display().to_string();
        let broken = |error: io::Error| format!("cannot start {program}: {error}");
        let (ours, theirs) = UnixStream::pair().map_err(broken)?;
        ours.set_read_timeout(timeout).map_err(broken)?;
        pass(&mut command, "FOLDFUZZ_CHANNEL", theirs.into());
        pass(&mut command, "FOLDFUZZ_MEMORY", memory.try_clone_to_owned().map_err(broken)?);
        command.env("PYTHONDONTWRITEBYTECODE", "1").stdin(Stdio::null());
        let child = Child::spawn(command).map_err(broken)?;
        let mut process = Self {
            child,
            channel: BufReader::new(ours),
            compiled: HashSet::default(),
            holds_arena: false,
        };
        let line =
            process.read().map_err(|end| format!("{} before its handshake", end.detail()))?;
        Ok((process, protocol::handshake(&line)?))
    }

    /// Sends a request. If the adapter is dead, the next [`read`](Self::read) says how it died.
    pub fn send(&mut self, request: &str) {
        let _ = self.channel.get_mut().write_all(request.as_bytes());
    }

    /// Whether the adapter says anything, or dies, within `time`.
    pub fn answers_within(&self, time: Duration) -> bool {
        let mut watched = [PollFd::new(self.channel.get_ref(), PollFlags::IN)];
        !self.channel.buffer().is_empty()
            || poll(&mut watched, Timespec::try_from(time).ok().as_ref()) == Ok(1)
    }

    /// The one line of a reply. After an error the process is of no more use.
    pub fn read(&mut self) -> Result<String, Outcome> {
        let line = self.next_line()?;
        // A second line would be taken for the next case's reply.
        if self.channel.buffer().is_empty() { Ok(line) } else { Err(protocol::garbled(&line)) }
    }

    pub fn next_line(&mut self) -> Result<String, Outcome> {
        let mut line = Vec::new();
        let read = self.channel.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line);
        let text = String::from_utf8_lossy(&line);
        match read {
            Ok(_) if line.ends_with(b"\n") => Ok(text.trim_end().into()),
            Ok(1..) => Err(protocol::garbled(&text)),
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                Err(Outcome::because(Verdict::Hang, "the adapter fell silent"))
            }
            _ => Err(self.death()),
        }
    }

    fn death(&self) -> Outcome {
        let (error, detail) = match self.child.wait(GRACE, None) {
            Some(Exit::Signal(name)) => (name.clone(), format!("the adapter died of {name}")),
            Some(Exit::Code(code)) => {
                (format!("exit {code}"), format!("the adapter exited with {code}"))
            }
            None => ("closed channel".into(), "the adapter closed its channel".into()),
        };
        Outcome::failed(Verdict::Crash, error, detail)
    }
}

impl Drop for AdapterProcess {
    fn drop(&mut self) {
        let _ = self.channel.get_ref().shutdown(std::net::Shutdown::Both);
        self.child.wait(GRACE, None);
    }
}
