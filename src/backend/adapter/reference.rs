//! Calls a target's `reference` through the adapter for Python functions, which opens no device.

use std::process::Stdio;
use std::time::Duration;

use super::build;
use super::memory::SharedMemory;
use super::process::AdapterProcess;
use super::protocol::{self, NamedArray};
use super::tensors::Compared;
use crate::backend::fill::Image;
use crate::model::adapter::{Bounds, LineCall};
use crate::model::element::Scalar;
use crate::model::fused::Reference;
use crate::model::outcome::{Outcome, Reason, Verdict};

/// The file may import PyTorch.
const LOAD_TIME: Duration = Duration::from_secs(50);
/// The time for a line, and for each of its elements, over which a function may well loop in each of
/// some fifteen calls.
const CALL_TIME: Duration = Duration::from_secs(10);
const ELEMENT_TIME: Duration = Duration::from_micros(100);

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
        let mut command = build::reference(reference)?;
        command.stdout(Stdio::null());
        match AdapterProcess::start(command, memory.descriptor(), Some(LOAD_TIME)) {
            Ok((process, _)) => Ok(Self { name, process, memory, image: Image::default() }),
            Err(problem) => Err(format!("{name} cannot be loaded: {problem}")),
        }
    }

    /// The results of each output. An error says what is wrong with the reference.
    pub fn ask(&mut self, call: &LineCall) -> Result<Vec<Vec<Bounds>>, String> {
        let len = call.arrays[0].1.len();
        let time = CALL_TIME + ELEMENT_TIME * len as u32;
        self.exchange(call, time).map_err(|failure| {
            let problem = match failure.verdict {
                Verdict::Hang => format!("it did not return within {} s", time.as_secs()),
                Verdict::Crash => failure.detail().into(),
                _ if failure.reason() == Some(Reason::Invalid) || failure.error().is_empty() => {
                    failure.detail().into()
                }
                _ => format!("it raised {}: {}", failure.error(), failure.detail()),
            };
            format!("{} fails on a line of {len} elements: {problem}", self.name)
        })
    }

    /// The verdict on a kernel's `outputs`. With none, a pass says that the reference takes the case.
    pub fn compare(&mut self, compared: Compared, outputs: &[Vec<u8>]) -> Result<Outcome, String> {
        let elements: u64 = compared.plan.tensors.iter().map(|tensor| tensor.count()).sum();
        let time = 3 * CALL_TIME + ELEMENT_TIME * elements.min(1 << 22) as u32;
        let request = compared.request(outputs, &mut self.memory, &mut self.image);
        let line = request.and_then(|request| self.process.ask(&request, time));
        let outcome = line.map_or_else(|failure| failure, |line| compared.outcome(&line));
        let problem = match outcome.verdict {
            Verdict::Hang => format!("it did not return within {} s", time.as_secs()),
            Verdict::Crash | Verdict::ApiError => outcome.detail().into(),
            _ if outcome.reason() == Some(Reason::Invalid) => outcome.detail().into(),
            _ => return Ok(outcome),
        };
        Err(format!("{} fails for {}: {problem}", self.name, compared.case))
    }

    fn exchange(&mut self, call: &LineCall, time: Duration) -> Result<Vec<Vec<Bounds>>, Outcome> {
        let mut end = 0;
        let mut place = |name, lengths: &[u64]| {
            let at = end;
            end += 8 * lengths.iter().product::<u64>();
            NamedArray { name, scalar: Scalar::F64, at, lengths: Some(lengths.into()) }
        };
        let inputs: Vec<_> =
            call.arrays.iter().map(|it| place(it.0, &[it.1.len() as u64])).collect();
        let outputs: Vec<_> = call.outputs.iter().map(|it| place(it.0, &[it.1, 3])).collect();
        self.memory.reserve(end)?;
        let (cells, _) = self.memory.contents().as_chunks_mut::<8>();
        let values = call.arrays.iter().flat_map(|array| &array.1);
        cells.iter_mut().zip(values).for_each(|(cell, value)| *cell = value.to_ne_bytes());

        let request = protocol::bound(8 * cells.len() as u64, &inputs, &outputs, call);
        protocol::reply(&self.process.ask(&request, time)?)?;

        let (cells, _) = self.memory.contents().as_chunks::<8>();
        let read = |(array, &(_, count)): (&NamedArray, &(_, u64))| {
            let (results, _) = cells[array.at as usize / 8..][..3 * count as usize].as_chunks();
            results.iter().map(|bounds: &[_; 3]| bounds.map(f64::from_ne_bytes)).collect()
        };
        Ok(outputs.iter().zip(&call.outputs).map(read).collect())
    }
}
