//! CUDA's memset calls, event chains and reports of free memory.

use cust::event::Event;
use cust::stream::{Stream, StreamFlags};

use super::driver::{self, check, check_code};
use super::{Cuda, CudaBlock, CudaFunction, free_memory};
use crate::backend::probing::Probing;
use crate::backend::runtime::{Bound, Runtime};
use crate::model::outcome::Outcome;
use crate::model::plan::Geometry;
use crate::model::trial::{Fill, FillCall, Kind};

/// More than the L2 cache of any card so far.
const CACHE_BYTES: u64 = 256 << 20;

impl Probing for Cuda {
    /// The event behind the last linked launch.
    type Extras = Option<Event>;

    fn extras(&self) -> Option<Event> {
        None
    }

    fn free_bytes(&self, _: &Option<Event>) -> Option<u64> {
        free_memory::free_bytes()
    }

    fn cache_bytes(&self) -> u64 {
        CACHE_BYTES
    }

    fn allocate_kind(&mut self, bytes: u64, kind: Kind) -> Result<CudaBlock, Outcome> {
        self.allocate(bytes, kind.memory())
    }

    fn fill(&mut self, block: &CudaBlock, fill: &Fill) -> Result<(), Outcome> {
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
        function: &CudaFunction,
        arg: Bound<CudaBlock>,
    ) -> Result<(), Outcome> {
        self.after(last, |cuda| cuda.launch(function, &Geometry::linear(1, 1), 0, &[arg], None))
    }
}
