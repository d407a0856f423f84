//! Starts child processes, waits for them and ends them.

use std::collections::HashMap;
use std::ffi::OsString;
use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use rustix::io::{FdFlags, fcntl_setfd};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use rustix::process::{self, Pid, Signal, WaitId, WaitIdOptions, WaitOptions};
use signal_hook::low_level::signal_name;

pub enum Exit {
    Code(i32),
    /// The signal's name, such as `SIGSEGV`.
    Signal(String),
}

impl Exit {
    pub fn of(signal: Option<i32>, code: Option<i32>) -> Option<Self> {
        let name = |signal| signal_name(signal).map_or(format!("signal {signal}"), str::to_owned);
        signal.map(name).map(Self::Signal).or(code.map(Self::Code))
    }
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
        Exit::of(status.terminating_signal(), status.exit_status())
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
        // The rest of its group may have been adopted.
        let group = Pid::from_child(&self.inner);
        while self.leads_group && process::waitpgid(group, WaitOptions::empty()).is_ok() {}
    }
}

/// Lets the child inherit a descriptor, whose number it finds in the environment variable `name`.
pub fn pass(command: &mut Command, name: &str, descriptor: OwnedFd) {
    // The number is whichever was free: a sanitizer may be using any fixed one.
    command.env(name, descriptor.as_raw_fd().to_string());
    // SAFETY: fcntl may be called between fork and exec, and nothing here allocates.
    unsafe { command.pre_exec(move || Ok(fcntl_setfd(&descriptor, FdFlags::empty())?)) };
}

/// Sends up to four descriptors to a running process, with a text that must not be empty.
pub fn send_descriptors(
    socket: impl AsFd,
    text: &[u8],
    descriptors: &[BorrowedFd],
) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(4))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(descriptors));
    sendmsg(socket, &[IoSlice::new(text)], &mut control, SendFlags::NOSIGNAL)?;
    Ok(())
}

/// The whole environment that a command's process would have.
pub fn variables(command: &Command) -> Vec<(OsString, OsString)> {
    let mut all: HashMap<_, _> = std::env::vars_os().map(|it| (it.0, Some(it.1))).collect();
    all.extend(command.get_envs().map(|it| (it.0.into(), it.1.map(Into::into))));
    all.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
}

/// Runs a program to its end. If it fails, the error is all that it printed.
pub fn capture(mut command: Command) -> Result<(), String> {
    let output = command.stdin(Stdio::null()).output();
    let program = command.get_program().display();
    let output = output.map_err(|error| format!("cannot run {program}: {error}"))?;
    let printed = || String::from_utf8_lossy(&[output.stderr, output.stdout].concat()).into();
    if output.status.success() { Ok(()) } else { Err(printed()) }
}

/// The standard output of a program; nothing if it cannot run.
pub fn printed_by(mut command: Command) -> String {
    let output = command.stdin(Stdio::null()).output();
    output.map(|output| String::from_utf8_lossy(&output.stdout).into()).unwrap_or_default()
}

fn children() -> Vec<Pid> {
    let tasks = super::files::entries("/proc/self/task".as_ref());
    let lists: String =
        tasks.flat_map(|task| std::fs::read_to_string(task.join("children"))).collect();
    lists.split_whitespace().filter_map(|id| Pid::from_raw(id.parse().ok()?)).collect()
}

static ADOPTS: AtomicBool = AtomicBool::new(false);

/// Adopts this process's descendants when their own parent ends. It does nothing if `exec` left it
/// children that it did not start, since those must not be ended later.
pub fn adopt_orphans() {
    let adopts =
        children().is_empty() && process::set_child_subreaper(Some(process::getpid())).is_ok();
    ADOPTS.store(adopts, Ordering::Relaxed);
}

/// The variable in which a program that starts this one may give its own process id.
pub const CALLER: &str = "FOLDFUZZ_CALLER";

/// Ends this process and its descendants once that program has ended, however it did.
pub fn end_with_caller() {
    let Some(caller) = std::env::var(CALLER).ok().and_then(|id| Pid::from_raw(id.parse().ok()?))
    else {
        return;
    };
    // A signal at the parent's death would come when the thread that started this process ends.
    std::thread::spawn(move || {
        while process::getppid() == Some(caller) {
            std::thread::sleep(Duration::from_millis(200));
        }
        end_descendants();
        std::process::exit(130);
    });
}

/// After [`adopt_orphans`], ends every process that this one has started, even if it has left its group.
pub fn end_descendants() {
    let ended = |&id: &Pid| {
        process::kill_process(id, Signal::KILL).is_ok()
            && process::waitid(WaitId::Pid(id), WaitIdOptions::EXITED).is_ok()
    };
    // Each that ends may leave children of its own.
    let mut more = ADOPTS.load(Ordering::Relaxed);
    while more {
        more = children().into_iter().filter(ended).count() > 0;
    }
}

/// Has blocks of a mebibyte or more go back to the system. glibc would keep many for each thread.
pub fn return_freed_memory() {
    #[cfg(target_env = "gnu")]
    for threshold in [libc::M_MMAP_THRESHOLD, libc::M_TRIM_THRESHOLD] {
        // SAFETY: it takes no pointer, and the allocator's own lock guards the setting.
        unsafe { libc::mallopt(threshold, 1 << 20) };
    }
}
