//! One running adapter, and the lines that pass to and from it.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{FdFlags, fcntl_setfd};

use super::protocol::{self, Handshake};
use crate::model::outcome::{Outcome, Verdict};

const LONGEST_LINE: u64 = 64 << 10;

/// How long an adapter has to end by itself, so that its exit status and its last output are its own.
const GRACE: Duration = Duration::from_secs(2);

pub struct Process {
    child: Child,
    channel: BufReader<UnixStream>,
}

impl Process {
    /// Starts an adapter in this process's group, and waits up to `patience` for its handshake.
    pub fn start(
        mut command: Command,
        memory: BorrowedFd,
        patience: Option<Duration>,
    ) -> Result<(Self, Handshake), String> {
        let program = command.get_program().display().to_string();
        let broken = |error: io::Error| format!("cannot start {program}: {error}");
        let (ours, theirs) = UnixStream::pair().map_err(broken)?;
        ours.set_read_timeout(patience).map_err(broken)?;
        // The numbers are whichever were free: a sanitizer may be using any fixed one.
        let passed = [OwnedFd::from(theirs), memory.try_clone_to_owned().map_err(broken)?];
        for (name, descriptor) in ["FOLDFUZZ_CHANNEL", "FOLDFUZZ_MEMORY"].iter().zip(&passed) {
            command.env(name, descriptor.as_raw_fd().to_string());
        }
        command.env("PYTHONDONTWRITEBYTECODE", "1");
        // SAFETY: fcntl may be called between fork and exec, and nothing here allocates.
        unsafe {
            command.pre_exec(move || {
                Ok(passed.iter().try_for_each(|it| fcntl_setfd(it, FdFlags::empty()))?)
            });
        }
        let child = command.stdin(Stdio::null()).spawn().map_err(broken)?;
        // While this process holds the other end, the adapter's death would go unseen.
        drop(command);
        let mut process = Self { child, channel: BufReader::new(ours) };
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
        poll(&mut watched, Timespec::try_from(time).ok().as_ref()) == Ok(1)
    }

    /// The next line. After an error the process is of no more use.
    pub fn read(&mut self) -> Result<String, Outcome> {
        let mut line = Vec::new();
        let read = self.channel.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut line);
        let text = String::from_utf8_lossy(&line);
        match read {
            Ok(_) if line.ends_with(b"\n") && self.channel.buffer().is_empty() => {
                Ok(text.trim_end().into())
            }
            // A second line would be taken for the next case's reply.
            Ok(1..) => Err(protocol::garbled(&text)),
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                Err(Outcome::because(Verdict::Hang, "the adapter fell silent"))
            }
            _ => Err(self.death()),
        }
    }

    fn wait(&mut self) -> Option<ExitStatus> {
        let deadline = Instant::now() + GRACE;
        loop {
            match self.child.try_wait() {
                Ok(None) if Instant::now() < deadline => thread::sleep(Duration::from_millis(1)),
                status => return status.ok().flatten(),
            }
        }
    }

    fn death(&mut self) -> Outcome {
        let status = self.wait();
        let signal = status.and_then(|status| status.signal()).map(|signal| {
            signal_hook::low_level::signal_name(signal)
                .map_or_else(|| format!("signal {signal}"), str::to_owned)
        });
        let (error, detail) = match (signal, status.and_then(|status| status.code())) {
            (Some(signal), _) => (signal.clone(), format!("the adapter died of {signal}")),
            (_, Some(code)) => (format!("exit {code}"), format!("the adapter exited with {code}")),
            _ => ("closed channel".into(), "the adapter closed its channel".into()),
        };
        Outcome::failed(Verdict::Crash, error, detail)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.channel.get_ref().shutdown(std::net::Shutdown::Both);
        if self.wait().is_none() {
            let _ = self.child.kill();
            let _ = self.child.wait();
        }
    }
}
