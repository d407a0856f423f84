//! What probes do on a device: allocations, fills, chained launches, and reading memory at speed.

#[cfg(test)]
mod tests;

use std::ops::Range;
use std::sync::Arc;

use super::cuda::Cuda;
use super::opencl::OpenCl;
use super::runtime::{Bound, Runtime};
use crate::model::api::Api;
use crate::model::device::{Device, DeviceKind};
use crate::model::element::Scalar;
use crate::model::outcome::{Outcome, Verdict};
use crate::model::plan::{Geometry, Kernel};
use crate::model::trial::{Fill, Kind};

/// What the probes need from a runtime beyond what cases do.
pub(super) trait Probing: Runtime {
    /// Whatever the runtime keeps for the probes alone.
    type Extras;

    fn extras(&self) -> Self::Extras;
    fn free_bytes(&self, extras: &Self::Extras) -> Option<u64>;
    fn cache_bytes(&self) -> u64;
    fn allocate_kind(&mut self, bytes: u64, kind: Kind) -> Result<Self::Block, Outcome>;
    fn fill(&mut self, block: &Self::Block, fill: &Fill) -> Result<(), Outcome>;
    fn renew_queue(&mut self) -> Result<(), Outcome>;
    fn drain(&mut self) -> Result<(), Outcome>;

    /// Queues one work-item behind the event of the last such launch, and releases that event.
    fn launch_linked(
        &mut self,
        extras: &mut Self::Extras,
        function: &Self::Function,
        arg: Bound<Self::Block>,
    ) -> Result<(), Outcome>;
}

/// What a block should hold: word `n` is `background + n * slope`, except where a fill has been.
#[derive(Clone, Copy, Debug)]
pub struct BlockContent {
    pub background: u64,
    pub slope: u64,
    pub fill: Option<Fill>,
}

impl BlockContent {
    fn is_filled(&self, at: u64) -> bool {
        self.fill.is_some_and(|fill| (fill.offset..fill.end()).contains(&at))
    }

    fn background_byte(&self, at: u64) -> u8 {
        self.background.wrapping_add((at / 8).wrapping_mul(self.slope)).to_le_bytes()
            [at as usize % 8]
    }

    /// The kernel's `start`, `end`, `base` and `phase`.
    fn fill_args(&self) -> [u64; 4] {
        let Some(fill) = self.fill else { return [0; 4] };
        let pattern = fill.pattern_bytes();
        let base = u64::from_le_bytes(std::array::from_fn(|at| pattern[at % pattern.len()]));
        [fill.offset, fill.end(), base, if fill.zero { 0 } else { fill.pattern - 1 }]
    }
}

/// Where a block differs from what is expected.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Damage {
    /// Whether it is in the filled bytes. Damage outside them is reported first.
    pub filled: bool,
    /// How many 8-byte words differ.
    pub words: u64,
    pub first: u64,
    pub expected: u8,
    pub actual: u8,
}

/// An open device with a stack of blocks, which are named by their place in it.
pub trait ProbeDevice {
    /// The device's free memory, if anything reports it.
    fn free_bytes(&self) -> Option<u64>;
    fn cache_bytes(&self) -> u64;
    fn push(&mut self, bytes: u64, kind: Kind) -> Result<(), Outcome>;
    /// Frees every block but the first `kept`. The queue must be idle.
    fn truncate(&mut self, kept: usize);
    /// Writes the expected background to whole words, and waits.
    fn write_words(
        &mut self,
        block: usize,
        bytes: Range<u64>,
        content: &BlockContent,
    ) -> Result<(), Outcome>;
    /// Makes the call, and waits.
    fn fill(&mut self, block: usize, fill: &Fill) -> Result<(), Outcome>;
    /// Reads the first `bytes` with a kernel. What that finds, a copy to the host must confirm.
    fn verify(
        &mut self,
        block: usize,
        bytes: u64,
        content: &BlockContent,
    ) -> Result<Option<Damage>, Outcome>;
    /// Queues a launch that adds one to the block's first word.
    fn bump(&mut self, block: usize, linked: bool) -> Result<(), Outcome>;
    fn first_word(&mut self, block: usize) -> Result<u64, Outcome>;
    /// Replaces the queue, which must be idle, with a new one.
    fn renew_queue(&mut self) -> Result<(), Outcome>;
    fn drain(&mut self) -> Result<(), Outcome>;
}

pub fn open_probe_device(device: &Device) -> Result<Box<dyn ProbeDevice>, Outcome> {
    match device.api {
        Api::OpenCl => Ok(Box::new(ProbeRuntime::new(OpenCl::open(device)?, device)?)),
        Api::Cuda => Ok(Box::new(ProbeRuntime::new(Cuda::open(device)?, device)?)),
        Api::Vulkan | Api::Host => {
            Err(Outcome::because(Verdict::Unsupported, "it takes no probes"))
        }
    }
}

fn kernels(api: Api) -> [Kernel; 3] {
    let source: Arc<str> = include_str!("kernels.h").into();
    ["bump", "write_words", "verify"].map(|name| {
        Kernel::new(api.dialect().languages[0], source.clone(), Vec::new(), name.into())
    })
}

/// Fields drop in order, and all need the runtime.
struct ProbeRuntime<R: Probing> {
    blocks: Vec<(R::Block, u64)>,
    report: R::Block,
    bump: R::Function,
    write_words: R::Function,
    verify: R::Function,
    /// A group's work-items, and the words that each of them visits.
    wg: u64,
    steps: u64,
    extras: R::Extras,
    runtime: R,
}

const REPORT_BYTES: u64 = 16;

fn whole<B>(block: &B, bytes: u64) -> Bound<'_, B> {
    Bound::Window { block, at: 0, bytes, skip: 0, usable: None }
}

fn word<'a, B>(value: u64) -> Bound<'a, B> {
    Bound::Value(Scalar::U64.into(), value)
}

impl<R: Probing> ProbeRuntime<R> {
    fn new(mut runtime: R, device: &Device) -> Result<Self, Outcome> {
        let built = runtime.build(&kernels(device.api).each_ref(), &|_| {});
        let built = built.into_iter().collect::<Result<Vec<_>, _>>().map_err(|unbuilt| {
            let reason = unbuilt.reason("verify");
            Outcome::because(Verdict::Unsupported, format!("the probes did not build: {reason}"))
        })?;
        let widest = built.iter().map(|it| it.max_wg).fold(device.max_wg, u64::min);
        // A CPU reads fastest in long runs, but llvmpipe 22.3 ends a loop after 65535 steps.
        let (wg, steps) =
            if device.kind == DeviceKind::Gpu { (widest.min(256), 32) } else { (1, 4096) };
        let mut functions = built.into_iter().map(|it| it.function);
        let [bump, write_words, verify] =
            [(); 3].map(|()| functions.next().expect("three were built"));
        let report = runtime.allocate_kind(REPORT_BYTES, Kind::Buffer)?;
        let extras = runtime.extras();
        Ok(Self {
            blocks: Vec::new(),
            report,
            bump,
            write_words,
            verify,
            wg,
            steps,
            extras,
            runtime,
        })
    }

    fn covering(&self, bytes: u64) -> Geometry {
        Geometry::linear((bytes / 8).div_ceil(self.wg * self.steps), self.wg)
    }
}

impl<R: Probing> ProbeDevice for ProbeRuntime<R> {
    fn free_bytes(&self) -> Option<u64> {
        self.runtime.free_bytes(&self.extras)
    }

    fn cache_bytes(&self) -> u64 {
        self.runtime.cache_bytes()
    }

    fn push(&mut self, bytes: u64, kind: Kind) -> Result<(), Outcome> {
        self.blocks.push((self.runtime.allocate_kind(bytes, kind)?, bytes));
        Ok(())
    }

    fn truncate(&mut self, kept: usize) {
        self.blocks.truncate(kept);
    }

    fn write_words(
        &mut self,
        block: usize,
        bytes: Range<u64>,
        content: &BlockContent,
    ) -> Result<(), Outcome> {
        let (block, length) = &self.blocks[block];
        assert!(bytes.start < bytes.end && bytes.end <= *length);
        let values =
            [bytes.start / 8, bytes.end / 8, self.steps, content.background, content.slope];
        let args: Vec<_> = [whole(block, *length)].into_iter().chain(values.map(word)).collect();
        let geometry = self.covering(bytes.end - bytes.start);
        self.runtime.launch(&self.write_words, &geometry, 0, &args, None)?;
        self.runtime.drain()
    }

    fn fill(&mut self, block: usize, fill: &Fill) -> Result<(), Outcome> {
        let (block, length) = &self.blocks[block];
        assert!(fill.end() <= *length);
        self.runtime.fill(block, fill)
    }

    fn verify(
        &mut self,
        block: usize,
        bytes: u64,
        content: &BlockContent,
    ) -> Result<Option<Damage>, Outcome> {
        let (block, length) = &self.blocks[block];
        assert!(bytes <= *length);
        let blank = [0, u32::MAX, 0, u32::MAX].map(u32::to_le_bytes);
        self.runtime.write(&self.report, 0, blank.as_flattened())?;
        let values = [bytes / 8, self.steps, content.background, content.slope];
        let values = values.into_iter().chain(content.fill_args()).map(word);
        let buffers = [whole(block, *length), whole(&self.report, REPORT_BYTES)];
        let args: Vec<_> = buffers.into_iter().chain(values).collect();
        let geometry = self.covering(bytes);
        self.runtime.launch(&self.verify, &geometry, 0, &args, None)?;
        let report = self.runtime.read(&self.report, std::slice::from_ref(&(0..REPORT_BYTES)))?;
        let cell = |at: usize| u32::from_le_bytes(report.as_chunks().0[at]);
        let (filled, words, group) = match (cell(1), cell(3)) {
            (u32::MAX, u32::MAX) => return Ok(None),
            (group, u32::MAX) => (true, cell(0), group),
            (_, group) => (false, cell(2), group),
        };
        let span = 8 * self.wg * self.steps;
        let start = (u64::from(group) * span).min(bytes - 8);
        let range = start..bytes.min(start + span);
        let copy = self.runtime.read(block, std::slice::from_ref(&range))?;
        let pattern = content.fill.map(|fill| fill.pattern_bytes()).unwrap_or_default();
        let damage = range.zip(copy).find_map(|(first, &actual)| {
            let expected = match content.is_filled(first) {
                here if here != filled => return None,
                true => pattern[first as usize % pattern.len()],
                false => content.background_byte(first),
            };
            let words = words.into();
            (actual != expected).then_some(Damage { filled, words, first, expected, actual })
        });
        let doubt = "a kernel saw wrong bytes that a copy to the host does not have";
        damage.map(Some).ok_or_else(|| Outcome::because(Verdict::Inconclusive, doubt))
    }

    fn bump(&mut self, block: usize, linked: bool) -> Result<(), Outcome> {
        let (block, length) = &self.blocks[block];
        let arg = whole(block, *length);
        if linked {
            self.runtime.launch_linked(&mut self.extras, &self.bump, arg)
        } else {
            self.runtime.launch(&self.bump, &Geometry::linear(1, 1), 0, &[arg], None)
        }
    }

    fn first_word(&mut self, block: usize) -> Result<u64, Outcome> {
        let bytes = self.runtime.read(&self.blocks[block].0, std::slice::from_ref(&(0..8)))?;
        Ok(u64::from_le_bytes(bytes.as_chunks().0[0]))
    }

    fn renew_queue(&mut self) -> Result<(), Outcome> {
        self.runtime.renew_queue()
    }

    fn drain(&mut self) -> Result<(), Outcome> {
        self.runtime.drain()
    }
}
