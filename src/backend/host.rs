//! The runtime of libraries that use no device. It has memory that they can open, and no kernels.

use std::cell::RefCell;
use std::convert::Infallible;
use std::ops::Range;

use super::Progress;
use super::adapter::SharedMemory;
use super::runtime::{Bound, Built, Runtime, Unbuilt};
use crate::model::case::Memory;
use crate::model::outcome::Outcome;
use crate::model::plan::{Geometry, Kernel};

/// It holds the bytes that were last read.
#[derive(Default)]
pub struct Host(Vec<u8>);

impl Runtime for Host {
    type Block = RefCell<SharedMemory>;
    type Function = Infallible;

    fn batch_jobs(&self) -> usize {
        usize::MAX
    }

    fn alignment(&self) -> u64 {
        256
    }

    fn build(
        &mut self,
        kernels: &[&Kernel],
        _: &(dyn Fn(usize) + Sync),
    ) -> Vec<Result<Built<Infallible>, Unbuilt>> {
        kernels.iter().map(|_| Err(Unbuilt::Missing(Vec::new()))).collect()
    }

    fn allocate(&mut self, bytes: u64, _: Memory) -> Result<Self::Block, Outcome> {
        let mut memory = SharedMemory::new()?;
        memory.reserve(bytes).map(|()| memory.into())
    }

    fn share(&mut self, block: &Self::Block) -> Result<String, Outcome> {
        Ok(block.borrow().path())
    }

    fn write(&mut self, block: &Self::Block, at: u64, bytes: &[u8]) -> Result<(), Outcome> {
        self.map(block, at + bytes.len() as u64, |all| all[at as usize..].copy_from_slice(bytes))
    }

    fn read(&mut self, block: &Self::Block, ranges: &[Range<u64>]) -> Result<&[u8], Outcome> {
        let mut memory = block.borrow_mut();
        let all = &*memory.contents();
        self.0 = ranges
            .iter()
            .flat_map(|range| &all[range.start as usize..range.end as usize])
            .copied()
            .collect();
        Ok(&self.0)
    }

    fn map<T>(
        &mut self,
        block: &Self::Block,
        bytes: u64,
        visit: impl FnOnce(&mut [u8]) -> T,
    ) -> Result<T, Outcome> {
        Ok(visit(&mut block.borrow_mut().contents()[..bytes as usize]))
    }

    fn launch(
        &mut self,
        function: &Infallible,
        _: &Geometry,
        _: u64,
        _: &[Bound<Self::Block>],
        _: Option<usize>,
    ) -> Result<(), Outcome> {
        match *function {}
    }

    fn finish(&mut self, _: Progress) -> Result<Vec<(usize, Outcome)>, Outcome> {
        Ok(Vec::new())
    }
}
