//! The device `sim:0`, which interprets the PTX of CUDA kernels on the CPU and checks what they do.

mod accesses;
mod arithmetic;
mod checks;
mod collectives;
mod decode;
mod grid;
mod job;
mod machine;
mod memory;
mod opcode;
mod parse;
mod program;
mod reach;
mod trace;
mod warp;

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use itertools::Itertools;
use rayon::prelude::*;

use self::grid::{COMPUTE_UNITS, Grid};
use self::job::{Job, Launch, Loaded, Window};
use self::reach::Reach;
use super::cuda::{self, Architecture, Compiled};
use super::runtime::{Bound, Built, Runtime, Unbuilt, value_bytes};
use super::{Phase, Progress, adapter};
use crate::model::api::Api;
use crate::model::case::Memory;
use crate::model::device::{Device, DeviceKind, Feature};
use crate::model::outcome::{Outcome, Verdict};
use crate::model::plan::{Geometry, Kernel, struct_bytes};
use crate::model::source_line::SourceLine;
use crate::model::trace::Trace;

/// The limits are those of an H100.
const MAX_THREADS: u64 = 1024;
const MAX_STATIC_SHARED: u64 = 48 << 10;

pub fn device() -> Device {
    Device {
        id: "sim:0".into(),
        name: "foldfuzz's interpreter of PTX".into(),
        api: Api::Cuda,
        kind: DeviceKind::Simulator,
        platform: "foldfuzz".into(),
        driver: env!("CARGO_PKG_VERSION").into(),
        compute_units: COMPUTE_UNITS,
        max_wg: MAX_THREADS,
        max_block: [MAX_THREADS, MAX_THREADS, 64],
        max_grid: [(1 << 31) - 1, 65535, 65535],
        local_memory: 227 << 10,
        features: vec![Feature::Fp16, Feature::Fp64, Feature::Atomics64],
        ..adapter::host_device()
    }
}

fn load(compiled: Compiled, source: &str) -> Result<Built<Arc<Loaded>>, Unbuilt> {
    let text = String::from_utf8_lossy(&compiled.code);
    let program = decode::decode(&text, &compiled.symbol)
        .map_err(|why| Outcome::because(Verdict::Unsupported, why))?;
    let local_bytes = program.shared.iter().map(|it| it.1).sum();
    if local_bytes > MAX_STATIC_SHARED {
        return Err(Unbuilt::Rejected(format!(
            "the kernel uses too much shared data ({local_bytes} bytes, {MAX_STATIC_SHARED} max)"
        )));
    }
    Ok(Built {
        parameters: cuda::parameters(
            &compiled.symbol,
            Some(program.parameters.iter().map(|it| it.1).collect()),
        ),
        max_wg: program.max_threads.min(MAX_THREADS),
        required_block: None,
        local_bytes,
        function: Loaded {
            reach: Reach::new(&program, source),
            variables: program.globals.clone().into(),
            program,
        }
        .into(),
    })
}

type Block = Rc<RefCell<Vec<u8>>>;

/// It runs the jobs that it has been given when it is waited for, each on a core.
#[derive(Default)]
pub struct Simulator {
    jobs: Vec<Job>,
    arena: Block,
    /// How many launches it has had. Each has another order of blocks and warps.
    launches: u64,
    read: Vec<u8>,
    lines: Vec<SourceLine>,
    is_tracing: bool,
    trace: Option<Trace>,
}

impl Runtime for Simulator {
    type Block = Block;
    type Function = Arc<Loaded>;

    fn batch_jobs(&self) -> usize {
        usize::MAX
    }

    fn alignment(&self) -> u64 {
        256
    }

    fn build(
        &mut self,
        kernels: &[&Kernel],
        starting: &(dyn Fn(usize) + Sync),
    ) -> Vec<Result<Built<Arc<Loaded>>, Unbuilt>> {
        let compiled = cuda::compile(kernels, Architecture::Simulated, starting);
        compiled
            .into_par_iter()
            .zip(kernels)
            .map(|(compiled, kernel)| load(compiled?, &kernel.source))
            .collect()
    }

    fn allocate(&mut self, bytes: u64, _: Memory) -> Result<Block, Outcome> {
        Ok(Rc::new(vec![0; bytes as usize].into()))
    }

    fn write(&mut self, block: &Block, at: u64, bytes: &[u8]) -> Result<(), Outcome> {
        self.map(block, at + bytes.len() as u64, |all| all[at as usize..].copy_from_slice(bytes))
    }

    fn read(&mut self, block: &Block, ranges: &[Range<u64>]) -> Result<&[u8], Outcome> {
        let all = block.borrow();
        self.read = ranges
            .iter()
            .flat_map(|it| &all[it.start as usize..it.end as usize])
            .copied()
            .collect();
        Ok(&self.read)
    }

    fn map<T>(
        &mut self,
        block: &Block,
        bytes: u64,
        visit: impl FnOnce(&mut [u8]) -> T,
    ) -> Result<T, Outcome> {
        Ok(visit(&mut block.borrow_mut()[..bytes as usize]))
    }

    fn launch(
        &mut self,
        kernel: &Arc<Loaded>,
        geometry: &Geometry,
        shared: u64,
        args: &[Bound<Block>],
        job: Option<usize>,
    ) -> Result<(), Outcome> {
        let (number, threads) = (job.unwrap_or(0), geometry.block.unwrap_or([1; 3]));
        if geometry.wg() > kernel.program.max_threads {
            return Err(Outcome::failed(
                Verdict::ApiError,
                "CUDA_ERROR_INVALID_VALUE",
                "the block passes the kernel's launch bounds",
            ));
        } else if self.jobs.last().is_none_or(|last| last.number != number) {
            let notes = self.is_tracing.then(Default::default);
            self.jobs.push(Job { number, windows: Vec::new(), launches: Vec::new(), notes });
        }
        let Job { windows, launches, .. } = self.jobs.last_mut().expect("it has been added");
        let mut parameters = Vec::new();
        for (arg, &(start, bytes)) in args.iter().zip(&kernel.program.parameters) {
            parameters.resize(start as usize, 0);
            match *arg {
                Bound::Window { block, at, bytes, skip, usable } => {
                    self.arena = block.clone();
                    let known = windows.iter().position(|window| window.at == at as usize);
                    windows.extend(known.is_none().then_some(Window {
                        at: at as usize,
                        bytes: bytes as usize,
                        usable: usable.filter(|it| it.is_strict),
                    }));
                    parameters.extend(
                        (memory::buffer_address(known.unwrap_or(windows.len() - 1)) + skip)
                            .to_le_bytes(),
                    );
                }
                Bound::Value(element, bits) => parameters.extend(value_bytes(element, bits)),
                Bound::Struct(fields) => parameters.extend(struct_bytes(fields)),
                Bound::Local(_) | Bound::Null => {}
            }
            parameters.resize((start + bytes) as usize, 0);
        }
        self.launches += 1;
        let grid =
            Grid { blocks: geometry.grid(), threads, dynamic_shared: shared, seed: self.launches };
        launches.push(Launch { kernel: kernel.clone(), grid, parameters });
        Ok(())
    }

    fn finish(&mut self, progress: Progress) -> Result<Vec<(usize, Outcome)>, Outcome> {
        let (jobs, arena) = (std::mem::take(&mut self.jobs), std::mem::take(&mut self.arena));
        let (arena, owner) =
            (&mut *arena.borrow_mut(), jobs.iter().map(|job| job.number).exactly_one().ok());
        let run = |job: &Job| job.run(arena, &|| progress(Phase::Running { job: owner }));
        let ended: Vec<_> = match jobs.iter().any(Job::has_state) {
            true => jobs.iter().map(run).collect(),
            false => jobs.par_iter().map(run).collect(),
        };
        self.lines.extend(
            jobs.iter().flat_map(|job| &job.launches).flat_map(|it| it.kernel.reach.news()),
        );
        let mut failures = Vec::new();
        for (job, ended) in jobs.iter().zip(ended) {
            match ended {
                Ok(all) => job.windows.iter().zip(all).for_each(|(window, bytes)| {
                    arena[window.at..][..bytes.len()].copy_from_slice(&bytes)
                }),
                Err(failure) => failures.push((job.number, failure)),
            }
        }
        let notes = jobs.into_iter().filter_map(|job| job.notes?.into_inner().ok()).next_back();
        self.trace = notes.map(|notes| notes.trace());
        Ok(failures)
    }

    fn begin_trace(&mut self) {
        self.is_tracing = true;
    }

    fn end_trace(&mut self) -> Option<Trace> {
        self.is_tracing = false;
        self.trace.take()
    }

    fn lines(&mut self) -> Vec<SourceLine> {
        std::mem::take(&mut self.lines)
    }

    fn failures_spread(&self) -> bool {
        false
    }
}
