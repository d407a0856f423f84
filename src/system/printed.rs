//! Gathers what a child process prints, without letting it block or use up memory.

use std::io::{PipeReader, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

/// How much is kept at each end; a kernel may print without end.
const KEPT_BYTES: usize = 1 << 17;
/// How long to go on reading from a process that never falls quiet.
const MAX_DRAIN: Duration = Duration::from_secs(30);

pub struct Printed {
    pipe: Option<PipeReader>,
    bytes: Vec<u8>,
}

impl Printed {
    pub fn new(pipe: PipeReader) -> Self {
        Self { pipe: Some(pipe), bytes: Vec::new() }
    }

    /// Its pipe, unless the process has closed the other end.
    pub fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.pipe.as_ref().map(AsFd::as_fd)
    }

    /// Says whether `other` could be read before the time `until`.
    pub fn gather_until_readable(&mut self, other: BorrowedFd, until: Instant) -> bool {
        while !self.wait(Some(other), until.saturating_duration_since(Instant::now())).0 {
            if Instant::now() >= until {
                return false;
            }
        }
        true
    }

    /// What has been printed since the last [`take`](Self::take).
    pub fn text(&mut self) -> String {
        self.drain(Duration::ZERO);
        String::from_utf8_lossy(&self.bytes).into()
    }

    /// Gives and forgets the text, once the process has been quiet for a moment.
    pub fn take(&mut self, quiet: Duration) -> String {
        self.drain(quiet);
        String::from_utf8_lossy(&std::mem::take(&mut self.bytes)).into()
    }

    fn drain(&mut self, quiet: Duration) {
        let end = Instant::now() + MAX_DRAIN;
        while self.pipe.is_some() && self.wait(None, quiet).1 && Instant::now() < end {}
    }

    /// Waits at most once. Says whether `other` can be read, and whether something was printed.
    fn wait(&mut self, other: Option<BorrowedFd>, longest: Duration) -> (bool, bool) {
        let mut watched = Vec::from_iter(other.iter().map(|it| PollFd::new(it, PollFlags::IN)));
        watched.extend(self.pipe.iter().map(|pipe| PollFd::new(pipe, PollFlags::IN)));
        let _ = poll(&mut watched, Timespec::try_from(longest).ok().as_ref());
        let ready = |fd: Option<&PollFd>| fd.is_some_and(|fd| !fd.revents().is_empty());
        let readable = other.is_some() && ready(watched.first());
        let printed = self.pipe.is_some() && ready(watched.last());
        if let Some(pipe) = self.pipe.as_mut().filter(|_| printed) {
            let mut chunk = [0; 1 << 16];
            match pipe.read(&mut chunk) {
                Ok(count @ 1..) => self.bytes.extend(&chunk[..count]),
                _ => self.pipe = None,
            }
            if self.bytes.len() > 3 * KEPT_BYTES {
                self.bytes.drain(KEPT_BYTES..self.bytes.len() - KEPT_BYTES);
            }
        }
        (readable, printed)
    }
}
