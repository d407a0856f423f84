//! Calls a target's `reference` through the adapter for Python functions, which opens no device.

use std::fs::File;
use std::os::fd::AsFd;
use std::time::Duration;

use itertools::Itertools;

use rustix::stdio::stderr;

use super::build;
use super::memory::SharedMemory;
use super::process::AdapterProcess;
use super::protocol;
use super::tensors::{self, Compared};
use crate::backend::fill::Image;
use crate::model::adapter::{LineAnswer, LineCall};
use crate::model::fused::Reference;
use crate::model::outcome::{Outcome, Reason, Verdict};

/// The file may import PyTorch.
const LOAD_TIME: Duration = Duration::from_secs(50);
/// The time for a line, and for each of its elements, over which a function may well loop in each of
/// fifteen calls or more.
const CALL_TIME: Duration = Duration::from_secs(10);
const ELEMENT_TIME: Duration = Duration::from_micros(100);
/// A request has at most this many lines, and no line follows once they have this many elements.
const REQUEST: (usize, usize) = (256, 1 << 20);

pub struct ReferenceAdapter {
    /// What messages call it.
    name: String,
    process: AdapterProcess,
    memory: SharedMemory,
    image: Image,
}

impl ReferenceAdapter {
    /// An error says what is wrong with the reference.
    pub fn start(reference: &Reference) -> Result<Self, String> {
        let name = format!("the reference {}:{}", reference.file.display(), reference.name);
        let memory = SharedMemory::new().map_err(|failure| failure.detail().to_owned())?;
        let null = File::create("/dev/null").map_err(|error| error.to_string())?;
        let (command, prints) = (build::reference(reference)?, [null.as_fd(), stderr()]);
        match AdapterProcess::start(command, memory.descriptor(), prints, Some(LOAD_TIME)) {
            Ok((process, _)) => Ok(Self { name, process, memory, image: Image::default() }),
            Err(problem) => Err(format!("{name} cannot be loaded: {problem}")),
        }
    }

    /// An answer for each call, with its bounds if they are wanted. `is_busy` is called as often as a
    /// watchdog needs. An error says what is wrong with the reference.
    pub fn ask(
        &mut self,
        calls: &[&LineCall],
        bounded: bool,
        is_busy: &dyn Fn(),
    ) -> Result<Vec<LineAnswer>, String> {
        let (mut answers, len) = (Vec::new(), |call: &&LineCall| call.arrays[0].1.len());
        while let rest @ [first, ..] = &calls[answers.len()..] {
            let ends = rest.iter().take(REQUEST.0).scan(0, |sum, call| {
                *sum += len(call);
                Some(*sum)
            });
            let some = &rest[..ends.take_while_inclusive(|&end| end < REQUEST.1).count()];
            let longest = some.iter().map(len).max().unwrap_or(0);
            let time = CALL_TIME + ELEMENT_TIME * longest as u32;
            is_busy();
            answers.extend(self.exchange(some, bounded, time).map_err(|failure| {
                let (error, detail) = (failure.error(), failure.detail());
                // The adapter answers the lines before one that raises, but not before one that ends it.
                let any = format!("{}{longest}", if some.len() > 1 { "at most " } else { "" });
                let own = len(first).to_string();
                let (len, problem) = match failure.verdict {
                    Verdict::Hang => {
                        (any, format!("it did not return within {} s", time.as_secs()))
                    }
                    Verdict::Crash => (any, detail.into()),
                    _ if failure.reason() == Some(Reason::Invalid) || error.is_empty() => {
                        (own, detail.into())
                    }
                    _ => (own, format!("it raised {error}: {detail}")),
                };
                format!("{} fails on a line of {len} elements: {problem}", self.name)
            })?);
        }
        Ok(answers)
    }

    pub fn allows_others(&mut self) -> bool {
        self.process.allows_others()
    }

    /// The verdict on a kernel's `outputs`. With none, a pass says that the reference takes the case.
    pub fn compare(&mut self, compared: Compared, outputs: &[Vec<u8>]) -> Result<Outcome, String> {
        let elements: u64 = compared.plan.tensors.iter().map(|tensor| tensor.count()).sum();
        let time = 3 * CALL_TIME + ELEMENT_TIME * elements.min(1 << 22) as u32;
        let request = tensors::request(&[compared], outputs, &mut self.memory, &mut self.image);
        let line = request.and_then(|request| self.process.ask(&request, time));
        let replies = line.and_then(|line| tensors::replies(&line, 1));
        let outcome = replies.map_or_else(|failure| failure, |all| compared.outcome(&all[0]));
        let problem = match outcome.verdict {
            Verdict::Hang => format!("it did not return within {} s", time.as_secs()),
            Verdict::Crash | Verdict::ApiError => outcome.detail().into(),
            _ if outcome.reason() == Some(Reason::Invalid) => outcome.detail().into(),
            _ => return Ok(outcome),
        };
        Err(format!("{} fails for {}: {problem}", self.name, compared.case))
    }

    /// The answers to the first calls, of which the adapter takes as many as it can in a moment.
    fn exchange(
        &mut self,
        calls: &[&LineCall],
        bounded: bool,
        time: Duration,
    ) -> Result<Vec<LineAnswer>, Outcome> {
        let mut end = 0;
        let place = |call: &&LineCall| {
            let given = end;
            let results = given + call.arrays.iter().map(|it| it.1.len()).sum::<usize>();
            let count = call.outputs.iter().map(|it| it.1 as usize).sum::<usize>();
            end = results + count * if bounded { 3 } else { 1 };
            (given, results, count)
        };
        let places = calls.iter().map(place).collect_vec();
        self.memory.reserve(8 * end as u64)?;
        let (cells, _) = self.memory.contents().as_chunks_mut::<8>();
        for (call, &(given, ..)) in calls.iter().zip(&places) {
            let values = call.arrays.iter().flat_map(|array| &array.1);
            cells[given..].iter_mut().zip(values).for_each(|(cell, it)| *cell = it.to_ne_bytes());
        }

        let request = protocol::refer(8 * cells.len() as u64, calls, bounded);
        let answered = protocol::reply(&self.process.ask(&request, time)?)?;

        let (cells, _) = self.memory.contents().as_chunks::<8>();
        let read = |&(_, results, count): &(usize, usize, usize)| {
            let column = |number: usize| {
                let cells = &cells[results + number * count..][..count];
                cells.iter().copied().map(f64::from_ne_bytes).collect()
            };
            LineAnswer { values: column(0), bounds: bounded.then(|| [column(1), column(2)]) }
        };
        Ok(places.iter().take(answered as usize).map(read).collect())
    }
}
