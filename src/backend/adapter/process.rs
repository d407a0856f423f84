//! One running adapter, and the lines that pass to and from it.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};
use std::time::Duration;

use foldhash::HashSet;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::forked::{Forked, Spawned, python_request};
use super::protocol::{self, Handshake};
use crate::backend::{Phase, Progress};
use crate::model::outcome::{Outcome, Reason, Verdict};
use crate::model::source_line::SourceLine;
use crate::system::process::{Child, Exit, pass};

/// A handshake describes each of up to 4096 autotune configurations.
const MAX_LINE_BYTES: u64 = 2 << 20;

/// What a library's own compiler is allowed between two signs of life.
const COMPILER_SILENCE: Duration = Duration::from_secs(25);

/// How long an adapter has to end by itself, so that its exit status and its last output are its own.
const GRACE: Duration = Duration::from_secs(2);

/// The descriptors are its output, its errors, its channel and its memory.
fn spawn(
    mut command: Command,
    descriptors: [BorrowedFd; 4],
    timeout: Option<Duration>,
) -> io::Result<Spawned> {
    if let Some(forked) = Forked::start(&command, &descriptors, timeout) {
        return Ok(Spawned::Forked(forked));
    }
    let [out, errors, channel, memory] = descriptors.map(|it| it.try_clone_to_owned());
    command.stdin(Stdio::null()).stdout(out?).stderr(errors?);
    pass(&mut command, "FOLDFUZZ_CHANNEL", channel?);
    pass(&mut command, "FOLDFUZZ_MEMORY", memory?);
    Child::spawn(command).map(Spawned::Own)
}

pub struct AdapterProcess {
    child: Spawned,
    channel: BufReader<UnixStream>,
    /// The reductions, group sizes and magnitudes that its library has had the chance to compile.
    pub compiled: HashSet<(u128, u64, u32)>,
    /// Whether it has the arena open.
    pub holds_arena: bool,
    /// Whether its handshake has asked for arrays by name.
    pub takes_names: bool,
    /// What it has said of the lines of its function, and nobody has taken.
    pub lines: Vec<SourceLine>,
}

impl AdapterProcess {
    /// Starts an adapter in this process's group, and waits up to `timeout` for its handshake.
    pub fn start(
        command: Command,
        memory: BorrowedFd,
        [out, errors]: [BorrowedFd; 2],
        timeout: Option<Duration>,
    ) -> Result<(Self, Handshake), String> {
        let program = command.get_program().display().to_string();
        let broken = |error: io::Error| format!("cannot start {program}: {error}");
        let (ours, theirs) = UnixStream::pair().map_err(broken)?;
        ours.set_read_timeout(timeout).map_err(broken)?;
        let descriptors = [out, errors, theirs.as_fd(), memory];
        let child = spawn(command, descriptors, timeout).map_err(broken)?;
        drop(theirs);
        let mut process = Self {
            child,
            channel: BufReader::new(ours),
            compiled: HashSet::default(),
            holds_arena: false,
            takes_names: false,
            lines: Vec::new(),
        };
        process.shake_hands().map(|handshake| (process, handshake))
    }

    fn shake_hands(&mut self) -> Result<Handshake, String> {
        let line = self.read().map_err(|end| format!("{} before its handshake", end.detail()))?;
        let mut handshake = protocol::handshake(&line)?;
        // This word concerns only the requests, so it does not become a key of the target.
        let named = handshake.extract_if(.., |word| word.0 == "named").last();
        self.takes_names = named.is_some_and(|word| word.1 == "yes");
        Ok(handshake)
    }

    /// Asks a forked adapter to wait for another function. It ends if this one has left a trace.
    pub fn rest(mut self) -> Option<Self> {
        matches!(self.child, Spawned::Forked(_)).then(|| {
            self.send("rest\n");
            self.compiled.clear();
            self.lines.clear();
            self
        })
    }

    /// Has a resting adapter do what `command` would. It declines unless it is as a new one would be.
    pub fn wake(mut self, command: &Command) -> Option<Self> {
        let request = python_request(command)?;
        self.next_line().ok().filter(|line| line == "resting")?;
        self.send(&request);
        self.shake_hands().ok().map(|_| self)
    }

    /// Sends a request. If the adapter is dead, the next [`read`](Self::read) says how it died.
    pub fn send(&mut self, request: &str) {
        let _ = self.channel.get_mut().write_all(request.as_bytes());
    }

    /// Sends a request, and waits up to `time` for the one line of its reply.
    pub fn ask(&mut self, request: &str, time: Duration) -> Result<String, Outcome> {
        // This fails only on a closed socket, which the read then reports.
        let _ = self.channel.get_ref().set_read_timeout(Some(time));
        self.send(request);
        self.read()
    }

    /// Whether its function may be called in other processes too. Only a Python adapter knows the question.
    pub fn allows_others(&mut self) -> bool {
        self.send("others\n");
        self.read().is_ok_and(|line| line == "ok 1")
    }

    /// Whether the adapter says anything, or dies, within `time`.
    fn answers_within(&self, time: Duration) -> bool {
        let mut watched = [PollFd::new(self.channel.get_ref(), PollFlags::IN)];
        !self.channel.buffer().is_empty()
            || poll(&mut watched, Timespec::try_from(time).ok().as_ref()) == Ok(1)
    }

    /// The next line that is more than a sign of life. Until it comes, the watchdog is told what `job`
    /// is busy with; it is held off for `patience`, in which the library may compile unseen.
    pub fn await_line(
        &mut self,
        patience: Duration,
        job: Option<usize>,
        progress: Progress,
    ) -> Result<String, Outcome> {
        let (mut compiling, mut starting, mut judging) = (false, false, false);
        loop {
            let wait = if compiling || judging { patience.max(COMPILER_SILENCE) } else { patience };
            if !wait.is_zero() {
                progress(Phase::Building { job });
            }
            if wait.is_zero() || !self.answers_within(wait) {
                progress(if starting { Phase::Starting { job } } else { Phase::Running { job } });
            }
            let line = self.next_line().map_err(|death| match death.error() {
                _ if !judging => death,
                // That is how the kernel ends a process when memory runs out.
                "SIGKILL" => death,
                _ => Outcome::because(
                    Verdict::Crash,
                    format!("the reference crashes: {}", death.detail()),
                )
                .with_reason(Reason::Invalid),
            })?;
            if let Some(lines) = line.strip_prefix("lines ") {
                self.lines.extend(
                    serde_json::from_str::<Vec<_>>(lines).map_err(|_| protocol::garbled(&line))?,
                );
                continue;
            }
            (compiling, starting, judging) =
                (line == "compiling", line == "starting", line == "judging");
            if let Some(Ok(time)) = line.strip_prefix("started ").map(str::parse) {
                progress(Phase::Started(Duration::from_millis(time)));
            } else if !compiling && !starting && !judging && line != "running" {
                return Ok(line);
            }
        }
    }

    /// The one line of a reply. After an error the process is of no more use.
    pub fn read(&mut self) -> Result<String, Outcome> {
        self.next_line().and_then(|line| self.only(line))
    }

    /// A line that must be the last, since another would be taken for the next case's reply.
    pub fn only(&self, line: String) -> Result<String, Outcome> {
        if self.channel.buffer().is_empty() { Ok(line) } else { Err(protocol::garbled(&line)) }
    }

    fn next_line(&mut self) -> Result<String, Outcome> {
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
        let (error, detail) = match self.child.wait(GRACE) {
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
        self.child.wait(GRACE);
    }
}
