//! The inside of a worker process: takes requests, and hands them to its streams.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;
use std::{env, io};

use anyhow::{Context, Result};
use rustix::process::{self, Resource, Rlimit, Signal};

use super::protocol::{self, Reply, Request};
use super::stream::Stream;
use super::threads::{Prefetched, Prelude, Threads};
use crate::backend::{self, Stop};
use crate::probe::ProbeRunner;
use crate::spec::Target;

/// How long a resting worker waits. Its contexts take memory that the caller may want.
const REST: Duration = Duration::from_secs(3);

/// The worker's end of the socket.
#[derive(Clone)]
pub(super) struct Outbox(Arc<Mutex<UnixStream>>);

impl Outbox {
    pub fn new(socket: UnixStream) -> Self {
        Self(Mutex::new(socket).into())
    }

    /// If a reply cannot be sent, the reader is about to end the process.
    pub fn send(&self, reply: Reply) {
        drop(protocol::write(&*self.0.lock().expect("no panic while locked"), &reply))
    }
}

pub(super) fn answer(done: Result<Reply, Stop>) -> Reply {
    done.unwrap_or_else(|stop| match stop {
        Stop::Broken(outcome) => Reply::Broken(outcome),
        Stop::Misdescribed(message) => Reply::Misdescribed(message),
    })
}

/// What the thread that reads requests has in common with the one that answers them.
#[derive(Default)]
struct Desk {
    targets: Mutex<HashMap<usize, Arc<Target>>>,
    threads: Mutex<Option<Arc<Threads>>>,
}

impl Desk {
    fn targets(&self) -> MutexGuard<'_, HashMap<usize, Arc<Target>>> {
        self.targets.lock().expect("no panic while locked")
    }

    fn threads(&self) -> Result<Arc<Threads>> {
        self.threads.lock().expect("no panic while locked").clone().context("no device is open")
    }

    fn set_threads(&self, threads: Option<Threads>) {
        *self.threads.lock().expect("no panic while locked") = threads.map(Arc::new);
    }

    /// Does what must not wait for earlier requests. The threads get the cases of a round.
    fn receive(&self, mut request: Request) -> Result<Request> {
        match &mut request {
            Request::Load(number, text) => {
                let loaded = Arc::new(Target::new(text.clone())?);
                self.targets().insert(*number, loaded);
            }
            &mut Request::Ahead { ticket, target, ref mut cases } => {
                let (targets, cases) = (self.targets(), std::mem::take(cases));
                let (target, is_sole_target) = (targets[&target].clone(), targets.len() == 1);
                self.threads()?.accept(Prefetched { ticket, target, is_sole_target, cases });
            }
            _ => {}
        }
        Ok(request)
    }
}

/// The supervisor made this process group, which holds any adapter, compiler or sanitizer too.
fn end() {
    let _ = process::kill_current_process_group(Signal::KILL);
}

/// Reads requests in a thread of their own, which ends the process when the supervisor is gone.
fn requests(socket: UnixStream, desk: Arc<Desk>) -> Receiver<Result<Request>> {
    let (requests, inbox) = mpsc::channel();
    std::thread::spawn(move || {
        while protocol::read(&socket).is_ok_and(|it| requests.send(desk.receive(it)).is_ok()) {}
        // The socket closes however the supervisor ends, even under a kernel that never returns.
        end();
    });
    inbox
}

fn inherit(variables: Vec<(OsString, OsString)>, folder: OsString) -> io::Result<()> {
    let (own, new) =
        (HashMap::<_, _>::from_iter(env::vars_os()), HashMap::<_, _>::from_iter(variables));
    // SAFETY: a resting worker's other threads wait, and the driver has read its variables as it started.
    unsafe {
        own.keys().filter(|name| !new.contains_key(*name)).for_each(|name| env::remove_var(name));
        new.iter().filter(|it| own.get(it.0) != Some(it.1)).for_each(|it| env::set_var(it.0, it.1));
    }
    env::set_current_dir(folder)
}

/// Answers requests on the socket that is standard input, until the supervisor is gone.
pub fn serve() -> Result<()> {
    // Kernels and runtimes may read or print; the socket moves out of their reach.
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    socket.local_addr().context("this command is for foldfuzz's own use")?;
    rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
    // Crashes are routine here, and each core file would be as large as the inputs.
    process::setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) })?;
    let desk = Arc::new(Desk::default());
    let inbox = requests(socket.try_clone()?, desk.clone());
    let outbox = Outbox::new(socket);

    let (mut own, mut probes, mut prelude) = (None, None::<ProbeRunner>, Prelude::default());
    let mut kernels = HashMap::new();
    let progress = &|phase| outbox.send(Reply::Phase(phase));
    let target = |number| desk.targets()[&number].clone();
    let mut patience = Duration::MAX;
    while let Ok(request) = inbox.recv_timeout(patience) {
        let stream = own.as_mut().context("no device is open");
        let probing = probes.as_mut().context("no device is open for probes");
        outbox.send(match request? {
            Request::List(api) => {
                let (devices, notes) = backend::list(api);
                Reply::Devices(devices, notes)
            }
            Request::Open(setup, streams) => {
                desk.set_threads(Some(Threads::new(&setup, streams, outbox.clone())));
                Reply::Opened(Stream::reopen(own.take(), *setup).map(|stream| own = Some(stream)))
            }
            Request::Rest => {
                let stream = stream?;
                // A function that reaches out of its process may have left programs running.
                if !stream.allows_other_adapters() {
                    break;
                }
                stream.rest();
                desk.targets().clear();
                desk.set_threads(None);
                (prelude, patience) = (Prelude::default(), REST);
                continue;
            }
            Request::Inherit(variables, folder) => {
                inherit(variables, folder)?;
                patience = Duration::MAX;
                Reply::Inherited
            }
            Request::OpenForProbes(device) => {
                Reply::Opened(ProbeRunner::open(&device).map(|opened| probes = Some(opened)))
            }
            Request::FreeBytes => Reply::FreeBytes(probing?.free_bytes()),
            Request::Probe(order) => {
                let (outcome, series) = probing?.measure(&order, progress);
                Reply::Measured(outcome, series)
            }
            Request::LoadKernel(kernel) => {
                kernels.insert(kernel.key, Arc::new(kernel));
                continue;
            }
            Request::Inspect(key) => answer(stream?.inspect(&kernels[&key], progress)),
            Request::Observe(key, launches) => {
                answer(stream?.observe(&kernels[&key], &launches, progress))
            }
            Request::Load(..) => continue,
            Request::Prepare(number, case) => answer(stream?.prepare(&target(number), &case)),
            Request::Run(number, cases) => {
                let reply = answer(stream?.run(&target(number), &cases, progress));
                prelude.note(&cases, &reply);
                reply
            }
            Request::Trace(number, cases) => {
                answer(stream?.trace(&target(number), &cases, progress))
            }
            Request::Ahead { ticket, target: number, .. } => {
                desk.threads()?.run_if_left(ticket, &target(number), stream?, &mut prelude);
                continue;
            }
        });
    }
    end();
    Ok(())
}
