//! Sizes the arena and its batches, and frees it when it is far too large.

use super::Batcher;
use crate::backend::Task;
use crate::backend::fill::device::{Filler, Space};
use crate::backend::runtime::Runtime;
use crate::model::device::{Device, DeviceKind};
use crate::model::outcome::Outcome;
use crate::model::plan::Plan;

/// A batch on a CPU stays in its caches; one on a GPU hides the cost of waiting for it.
const CPU_BATCH_BYTES: u64 = 8 << 20;
const GPU_BATCH_BYTES: u64 = 512 << 20;

/// An adapter takes tens of milliseconds to open an arena on a GPU. So one that it has open grows in
/// long steps, and is freed only after this many rounds that need little of it.
const SHARED_ARENA_ROUNDS: u32 = 64;

pub(super) fn batch_bytes(device: &Device) -> u64 {
    let ideal = if device.kind == DeviceKind::Gpu { GPU_BATCH_BYTES } else { CPU_BATCH_BYTES };
    ideal.min(device.max_allocation).min(device.global_memory / 8)
}

impl<R: Runtime> Batcher<R> {
    fn shares_arena(&self, plan: &Plan) -> bool {
        plan.call().is_some() && self.device.kind == DeviceKind::Gpu
    }

    pub(super) fn free_arena(&mut self) {
        self.adapters.release();
        self.arena = None;
    }

    /// Whether a job is so large that it should run alone, and reuse the input that the last job left.
    pub(super) fn keeps_input(&self, plan: &Plan, footprint: u64) -> bool {
        footprint > self.room(plan) / if self.shares_arena(plan) { 1 } else { 4 }
    }

    /// The bytes of a batch. For each of an adapter's, a GPU switches between processes several times.
    pub(super) fn room(&self, plan: &Plan) -> u64 {
        let longer = self.device.global_memory / 64 * u64::from(self.shares_arena(plan));
        self.batch_bytes.max(longer)
    }

    /// Makes the arena hold `bytes`, with room to spare so that it seldom moves.
    pub(super) fn reserve(
        &mut self,
        bytes: u64,
        Task { plan, memory, .. }: Task,
    ) -> Result<(), Outcome> {
        if self.arena.as_ref().is_some_and(|(arena, kind)| *kind == memory && arena.bytes >= bytes)
        {
            return Ok(());
        }
        if self.filler.is_some() && self.arena.as_ref().is_some_and(|arena| arena.1 != memory) {
            // NVIDIA OpenCL 580 can lose an argument that is a buffer and an SVM pointer by turns.
            self.filler = Some(Filler::new(&mut self.runtime, self.device.api)?);
            self.image.clear();
        }
        self.free_arena();
        self.image.forget();
        let snug = (bytes + bytes / 16).min(self.device.max_allocation);
        let roomy = if self.shares_arena(plan) && bytes <= self.room(plan) {
            (8 * bytes).clamp(self.batch_bytes, self.room(plan))
        } else if self.shares_arena(plan) {
            (8 * bytes).min(self.device.global_memory / 8).max(snug)
        } else if bytes <= self.batch_bytes {
            (4 * bytes).max(CPU_BATCH_BYTES).min(self.batch_bytes)
        } else {
            snug
        };
        let arena = Space::new(&mut self.runtime, roomy, memory)
            .or_else(|_| Space::new(&mut self.runtime, bytes.max(1), memory))?;
        self.arena = Some((arena, memory));
        Ok(())
    }

    /// Ends a round whose `largest` job needed that many bytes.
    pub(super) fn free_if_oversized(&mut self, plan: &Plan, largest: u64) {
        let held = self.arena.as_ref().map_or(0, |(arena, _)| arena.bytes);
        let is_oversized = held > GPU_BATCH_BYTES.max(self.room(plan)) && largest < held / 4;
        self.oversized = if is_oversized { self.oversized + 1 } else { 0 };
        if self.oversized > if self.shares_arena(plan) { SHARED_ARENA_ROUNDS } else { 0 } {
            self.free_arena();
        }
    }
}
