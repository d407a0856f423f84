//! The inside of a worker process: takes requests, and hands them to its streams.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use rustix::process::{self, Resource, Rlimit, Signal};

use super::protocol::{self, Reply, Request, Setup};
use super::stream::Stream;
use crate::backend::{self, Stop};
use crate::model::case::Case;
use crate::model::outcome::{Outcome, Verdict};
use crate::probe::ProbeRunner;
use crate::spec::Target;

/// The worker's end of the socket.
#[derive(Clone)]
struct Outbox(Arc<Mutex<UnixStream>>);

impl Outbox {
    /// If a reply cannot be sent, the reader is about to end the process.
    fn send(&self, reply: Reply) {
        drop(protocol::write(&*self.0.lock().expect("no panic while locked"), &reply))
    }
}

/// A round that was sent ahead.
struct Prefetched {
    ticket: usize,
    target: Arc<Target>,
    cases: Vec<Case>,
}

impl Prefetched {
    fn run(self, stream: Result<&mut Stream, &mut String>, outbox: &Outbox) {
        let send = |reply| outbox.send(Reply::Ahead(self.ticket, Box::new(reply)));
        send(answer(match stream {
            Ok(stream) => stream.run(&self.target, &self.cases, &|phase| send(Reply::Phase(phase))),
            Err(problem) => Err(Outcome::because(Verdict::Inconclusive, &*problem).into()),
        }));
    }
}

fn answer(done: Result<Reply, Stop>) -> Reply {
    done.unwrap_or_else(|stop| match stop {
        Stop::Broken(outcome) => Reply::Broken(outcome),
        Stop::Misdescribed(message) => Reply::Misdescribed(message),
    })
}

/// Starts a thread that opens a stream of its own when its first round comes.
fn spawn_stream(setup: Setup, outbox: Outbox) -> Sender<Prefetched> {
    let (rounds, inbox) = mpsc::channel::<Prefetched>();
    std::thread::spawn(move || {
        let mut stream = None;
        for round in inbox {
            round.run(stream.get_or_insert_with(|| Stream::open(setup.clone())).as_mut(), &outbox);
        }
    });
    rounds
}

/// Reads requests in a thread of their own, which ends the process when the supervisor is gone.
fn requests(socket: UnixStream) -> Receiver<Request> {
    let (requests, inbox) = mpsc::channel();
    std::thread::spawn(move || {
        while protocol::read(&socket).is_ok_and(|request| requests.send(request).is_ok()) {}
        // The socket closes however the supervisor ends, even under a kernel that never returns.
        // The supervisor made this process group, which holds any compiler or sanitizer too.
        let _ = process::kill_current_process_group(Signal::KILL);
    });
    inbox
}

/// Answers requests on the socket that is standard input, until the supervisor is gone.
pub fn serve() -> Result<()> {
    // Kernels and runtimes may read or print; the socket moves out of their reach.
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    socket.local_addr().context("this command is for foldfuzz's own use")?;
    rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
    // Crashes are routine here, and each core file would be as large as the inputs.
    process::setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) })?;
    let inbox = requests(socket.try_clone()?);
    let outbox = Outbox(Mutex::new(socket).into());

    let (mut own, mut probes, mut targets) = (None, None::<ProbeRunner>, HashMap::new());
    let mut kernels = HashMap::new();
    let progress = &|phase| outbox.send(Reply::Phase(phase));
    // Where a device has several streams, the rounds that are sent ahead go to these in turn.
    let mut threads = Vec::new();
    for request in inbox {
        let stream = own.as_mut().context("no device is open");
        let probing = probes.as_mut().context("no device is open for probes");
        outbox.send(match request {
            Request::List(api) => {
                let (devices, notes) = backend::list(api);
                Reply::Devices(devices, notes)
            }
            Request::Open(setup, streams) => {
                let spawn = |_| spawn_stream(*setup.clone(), outbox.clone());
                threads = (0..if streams > 1 { streams } else { 0 }).map(spawn).collect();
                Reply::Opened(Stream::open(*setup).map(|stream| own = Some(stream)))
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
            Request::Load(number, text) => {
                targets.insert(number, Arc::new(Target::new(text)?));
                continue;
            }
            Request::Prepare(target, case) => answer(stream?.prepare(&targets[&target], &case)),
            Request::Run(target, cases) => answer(stream?.run(&targets[&target], &cases, progress)),
            Request::Trace(target, cases) => {
                answer(stream?.trace(&targets[&target], &cases, progress))
            }
            Request::Ahead { ticket, target, cases } => {
                let round = Prefetched { ticket, target: targets[&target].clone(), cases };
                // An adapter is started once, by the worker's own stream.
                let thread = threads.get(ticket % threads.len().max(1));
                match thread.filter(|_| !round.target.is_library()) {
                    Some(thread) => {
                        thread.send(round).ok().context("a stream's thread has ended")?
                    }
                    None => round.run(Ok(stream?), &outbox),
                }
                continue;
            }
        });
    }
    Ok(())
}
