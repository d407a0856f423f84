//! CUDA's memset calls, event chains and reports of free memory.

use std::ffi::c_uint;
use std::sync::mpsc::{self, Receiver, Sender};
use std::{ptr, thread};

use cust::CudaFlags;
use cust::context::Context;
use cust::device::{Device as CudaDevice, DeviceAttribute as Attribute};
use cust::stream::{Stream, StreamFlags};

use super::driver::{self, Raw, check, check_code};
use super::{Block, Cuda, Function, attribute};
use crate::backend::probing::Probing;
use crate::backend::runtime::{Bound, Runtime};
use crate::model::outcome::Outcome;
use crate::model::plan::Geometry;
use crate::model::trial::{Fill, FillCall, Kind};

const EVENT_DISABLE_TIMING: c_uint = 2;

/// More than the L2 cache of any card so far.
const CACHE_BYTES: u64 = 256 << 20;

fn free_bytes() -> Option<u64> {
    cust::memory::mem_get_info().ok().map(|(free, _)| free as u64)
}

/// Reads a card's free memory from a thread of its own, so that OpenCL's has no CUDA context.
pub struct Gauge {
    ask: Sender<()>,
    answers: Receiver<Option<u64>>,
}

impl Gauge {
    /// The gauge of the one card that has this name and PCI bus.
    pub fn open(name: &str, bus: u64) -> Option<Self> {
        let ((ask, questions), (answer, answers)) = (mpsc::channel(), mpsc::channel());
        let name = name.to_owned();
        thread::spawn(move || {
            cust::init(CudaFlags::empty()).ok()?;
            let all = (0..CudaDevice::num_devices().ok()?).flat_map(CudaDevice::get_device);
            let same = all.filter(|&device| {
                device.name().is_ok_and(|other| other == name)
                    && attribute(device, Attribute::PciBusId).is_ok_and(|other| other == bus)
            });
            let _context = Context::new(itertools::Itertools::exactly_one(same).ok()?).ok()?;
            questions.iter().try_for_each(|()| answer.send(free_bytes()).ok())
        });
        Some(Self { ask, answers }).filter(|gauge| gauge.free_bytes().is_some())
    }

    pub fn free_bytes(&self) -> Option<u64> {
        self.ask.send(()).ok()?;
        self.answers.recv().ok()?
    }
}

pub struct Event(Raw);

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: the event is ours. The driver keeps it for as long as a stream waits on it.
        unsafe { driver::cuEventDestroy_v2(self.0) };
    }
}

impl Probing for Cuda {
    /// The event behind the last linked launch.
    type Extras = Option<Event>;

    fn extras(&self) -> Option<Event> {
        None
    }

    fn free_bytes(&self, _: &Option<Event>) -> Option<u64> {
        free_bytes()
    }

    fn cache_bytes(&self) -> u64 {
        CACHE_BYTES
    }

    fn allocate_kind(&mut self, bytes: u64, kind: Kind) -> Result<Block, Outcome> {
        self.allocate(bytes, kind.memory())
    }

    fn fill(&mut self, block: &Block, fill: &Fill) -> Result<(), Outcome> {
        let (to, stream) = (block.address(fill.offset, fill.size as usize), self.raw_stream());
        let pattern = fill.pattern_bytes();
        let int = u32::from_le_bytes(std::array::from_fn(|at| pattern[at % pattern.len()]));
        let (byte, short) = (int as u8, int as u16);
        let count = (fill.size / fill.pattern) as usize;
        let rows = fill.rows().unwrap_or(1) as usize;
        let (pitch, width) = (fill.size as usize / rows, count / rows);
        // SAFETY: the range is within the block, and aligned to the pattern.
        let code = unsafe {
            use driver::*;
            match (fill.call, fill.pattern) {
                (FillCall::Memset, 1) => cuMemsetD8_v2(to, byte, count),
                (FillCall::Memset, 2) => cuMemsetD16_v2(to, short, count),
                (FillCall::Memset, _) => cuMemsetD32_v2(to, int, count),
                (FillCall::MemsetAsync, 1) => cuMemsetD8Async(to, byte, count, stream),
                (FillCall::MemsetAsync, 2) => cuMemsetD16Async(to, short, count, stream),
                (FillCall::MemsetAsync, _) => cuMemsetD32Async(to, int, count, stream),
                (FillCall::MemsetRows, 1) => cuMemsetD2D8_v2(to, pitch, byte, width, rows),
                (FillCall::MemsetRows, 2) => cuMemsetD2D16_v2(to, pitch, short, width, rows),
                (FillCall::MemsetRows, _) => cuMemsetD2D32_v2(to, pitch, int, width, rows),
                (_, 1) => cuMemsetD2D8Async(to, pitch, byte, width, rows, stream),
                (_, 2) => cuMemsetD2D16Async(to, pitch, short, width, rows, stream),
                (_, _) => cuMemsetD2D32Async(to, pitch, int, width, rows, stream),
            }
        };
        check_code(&fill.call.to_string(), code)?;
        // The calls without a stream run in the default one, and may return before they are done.
        // SAFETY: the context is current.
        check_code("cuCtxSynchronize", unsafe { driver::cuCtxSynchronize() })
    }

    fn renew_queue(&mut self) -> Result<(), Outcome> {
        self.stream = check("cuStreamCreate", Stream::new(StreamFlags::DEFAULT, None))?;
        Ok(())
    }

    fn drain(&mut self) -> Result<(), Outcome> {
        self.wait()
    }

    fn launch_linked(
        &mut self,
        last: &mut Option<Event>,
        function: &Function,
        arg: Bound<Block>,
    ) -> Result<(), Outcome> {
        let (stream, mut raw) = (self.raw_stream(), ptr::null_mut());
        if let Some(Event(last)) = last {
            // SAFETY: the stream and the event are live.
            check_code("cuStreamWaitEvent", unsafe {
                driver::cuStreamWaitEvent(stream, *last, 0)
            })?;
        }
        self.launch(function, &Geometry::linear(1, 1), 0, &[arg], None)?;
        // SAFETY: the context is current, and the event is live once it has been created.
        unsafe {
            check_code("cuEventCreate", driver::cuEventCreate(&mut raw, EVENT_DISABLE_TIMING))?;
            *last = Some(Event(raw));
            check_code("cuEventRecord", driver::cuEventRecord(raw, stream))
        }
    }
}
