//! The Vulkan runtime: shaders in GLSL, WGSL or SPIR-V, dispatched from one command buffer.

mod commands;
mod context;
mod devices;
pub mod fit;
pub mod glsl;
mod loop_limit;
mod pipeline;
mod quirks;
mod reflect;
mod shader;
mod wgsl;

use std::ops::Range;

use ash::prelude::VkResult;
use ash::vk;
use foldhash::HashMap;
use itertools::Itertools;
use rayon::prelude::*;
use smallvec::{SmallVec, smallvec};

use self::commands::Commands;
use self::context::{Block, Context, Place};
pub use self::devices::list;
use self::pipeline::Pipeline;
use self::quirks::Quirks;
pub use self::shader::Shader;
use super::Progress;
use super::limits::within;
use super::runtime::{Bound, Built, Runtime, Unbuilt};
use crate::model::case::Memory;
use crate::model::device::{Device, DeviceKind};
use crate::model::outcome::{Outcome, Verdict};
use crate::model::plan::{Geometry, Kernel, Launch, Plan};

const DEVICE_LOST: &str = "VK_ERROR_DEVICE_LOST";

/// No device asks that a binding be aligned to more.
const ALIGNMENT: u64 = 256;
/// The size of the buffer that stands in for `null`, and the least of one for copies.
const SPARE_BYTES: u64 = 1 << 14;
const CPU_BATCH_JOBS: usize = 256;

fn check<T>(call: &str, result: VkResult<T>) -> Result<T, Outcome> {
    result.map_err(|error| {
        let lacks = [vk::Result::ERROR_OUT_OF_HOST_MEMORY, vk::Result::ERROR_OUT_OF_DEVICE_MEMORY];
        let verdict =
            if lacks.contains(&error) { Verdict::ResourceError } else { Verdict::ApiError };
        Outcome::failed(verdict, format!("VK_{error:?}"), format!("{call} gave VK_{error:?}"))
    })
}

fn window(block: &Block, offset: u64, range: u64) -> vk::DescriptorBufferInfo {
    vk::DescriptorBufferInfo { buffer: block.buffer, offset, range }
}

/// The flags that say which jobs have met lavapipe's limit on loops.
struct LoopFlags {
    block: Block,
    /// The job of each flag that is in use.
    owners: Vec<Option<usize>>,
}

pub struct Vulkan {
    context: &'static Context,
    kind: DeviceKind,
    is_sanitized: bool,
    commands: Commands,
    /// What is on its way to the device, and how much of it is taken.
    outgoing: (Block, u64),
    incoming: Block,
    spare: Block,
    quirks: Quirks,
    loop_flags: Option<LoopFlags>,
}

impl Vulkan {
    pub fn open(device: &Device, is_sanitized: bool) -> Result<Self, Outcome> {
        let context = Context::of(device, is_sanitized)?;
        let block = |bytes| Block::new(context, bytes, Place::Host);
        let mut own = Self {
            context,
            kind: device.kind,
            is_sanitized,
            commands: Commands::new(context)?,
            outgoing: (block(SPARE_BYTES)?, 0),
            incoming: block(SPARE_BYTES)?,
            spare: block(SPARE_BYTES)?,
            quirks: Quirks::default(),
            loop_flags: None,
        };
        // SAFETY: no command has been given the block yet.
        unsafe { own.spare.contents() }.expect("the host sees it").fill(0);
        if device.is_lavapipe() {
            let block = block(ALIGNMENT * CPU_BATCH_JOBS as u64)?;
            own.loop_flags = Some(LoopFlags { block, owners: Vec::new() });
            own.quirks = Quirks::WATCHFUL;
            own.quirks = Quirks::probe(&mut own)?;
            own.loop_flags.take_if(|_| !own.quirks.limits_loops);
        }
        Ok(own)
    }

    fn run(&mut self) -> Result<(), Outcome> {
        self.outgoing.1 = 0;
        self.commands.run()
    }

    /// Makes a block for copies hold `bytes`, and no more than a few times what is usual.
    fn fit(context: &'static Context, block: &mut Block, bytes: u64) -> Result<(), Outcome> {
        if bytes > block.bytes || block.bytes > 4 * bytes.max(64 << 20) {
            *block = Block::new(context, bytes + bytes.min(16 << 20), Place::Host)?;
        }
        Ok(())
    }

    /// Copies these ranges of a block to the host, end to end.
    fn fetch(&mut self, block: &Block, ranges: &[Range<u64>]) -> Result<&mut [u8], Outcome> {
        let (mut regions, mut total) = (Vec::new(), 0);
        for &Range { start, end } in ranges.iter().filter(|it| !it.is_empty()) {
            regions.push(vk::BufferCopy {
                src_offset: start,
                dst_offset: total,
                size: end - start,
            });
            total += end - start;
        }
        Self::fit(self.context, &mut self.incoming, total)?;
        self.commands.copy(block, &self.incoming, &regions)?;
        self.run()?;
        // SAFETY: every command is done, and the slice borrows the runtime.
        Ok(&mut unsafe { self.incoming.contents() }.expect("the host sees it")[..total as usize])
    }

    /// A driver for CPUs makes machine code at a pipeline's first dispatch, which might look like a hang.
    fn warm_up(&mut self, pipeline: &Pipeline) -> Result<(), Outcome> {
        let windows = vec![window(&self.spare, 0, SPARE_BYTES); pipeline.descriptors.len()];
        let pushed = vec![0; pipeline.interface.pushed_bytes() as usize];
        self.commands.dispatch(pipeline, &windows, &pushed, [0; 3], None)?;
        self.run()
    }

    /// The part of the arena that a binding gets.
    fn bind(
        &self,
        pipeline: &Pipeline,
        number: u32,
        arg: &Bound<Block>,
    ) -> Result<vk::DescriptorBufferInfo, Outcome> {
        let &Bound::Window { block, at, bytes, usable, .. } = arg else {
            return Ok(window(&self.spare, 0, SPARE_BYTES));
        };
        let own = usable.map_or(bytes, |it| it.bytes);
        if pipeline.descriptors.contains(&(number, vk::DescriptorType::UNIFORM_BUFFER)) {
            let most = self.context.physical.properties.limits.max_uniform_buffer_range.into();
            within(own, "maxUniformBufferRange", most)?;
            Ok(window(block, at, bytes.min(most)))
        } else if !pipeline.interface.is_measured(number) {
            Ok(window(block, at, bytes))
        } else if own == 0 {
            Err(Outcome::because(
                Verdict::Excluded,
                "the shader asks for the length of a buffer, and Vulkan binds no empty one",
            ))
        } else {
            Ok(window(block, at, own))
        }
    }
}

impl Runtime for Vulkan {
    type Block = Block;
    type Function = Pipeline;

    fn batch_jobs(&self) -> usize {
        if self.kind == DeviceKind::Gpu { 4096 } else { CPU_BATCH_JOBS }
    }

    fn alignment(&self) -> u64 {
        ALIGNMENT
    }

    fn build(
        &mut self,
        kernels: &[&Kernel],
        starting: &(dyn Fn(usize) + Sync),
    ) -> Vec<Result<Built<Pipeline>, Unbuilt>> {
        let (context, lines, quirks) = (self.context, self.is_sanitized, self.quirks);
        let programs = kernels.iter().enumerate().unique_by(|it| it.1.program).collect_vec();
        let precompile = |(place, kernel): (usize, &&Kernel)| {
            starting(place);
            (kernel.program, shader::precompile(kernel, lines))
        };
        let programs: HashMap<_, _> = programs.into_par_iter().map(precompile).collect();
        let build = |(place, kernel): (usize, &&Kernel)| {
            let shader =
                Shader::specialise(kernel, programs[&kernel.program].clone()?, lines, false)?;
            let (block, local_bytes) = (shader.block, shader.shared_bytes);
            starting(place);
            let function = Pipeline::new(context, kernel, shader, quirks)?;
            Ok(Built {
                function,
                parameters: None,
                max_wg: block.iter().product(),
                required_block: Some(block),
                local_bytes,
            })
        };
        if self.kind == DeviceKind::Gpu {
            return kernels.par_iter().enumerate().map(build).collect();
        }
        let warmed = |built: Result<Built<Pipeline>, Unbuilt>| {
            built.and_then(|built| Ok(self.warm_up(&built.function).map(|()| built)?))
        };
        kernels.iter().enumerate().map(build).map(warmed).collect()
    }

    fn check_arguments(
        built: &Built<Pipeline>,
        plan: &Plan,
        launch: &Launch,
    ) -> Result<(), String> {
        fit::check(&built.function.interface, plan, launch)
    }

    fn allocate(&mut self, bytes: u64, _: Memory) -> Result<Block, Outcome> {
        Block::new(self.context, bytes, Place::Device)
    }

    fn write(&mut self, block: &Block, at: u64, bytes: &[u8]) -> Result<(), Outcome> {
        let size = bytes.len() as u64;
        if self.outgoing.1 + size > self.outgoing.0.bytes {
            let needed = self.outgoing.1 + size;
            self.run()?;
            Self::fit(self.context, &mut self.outgoing.0, needed)?;
        }
        let (outgoing, taken) = &mut self.outgoing;
        // SAFETY: no command uses what is not yet taken.
        unsafe { outgoing.contents() }.expect("the host sees it")[*taken as usize..][..bytes.len()]
            .copy_from_slice(bytes);
        let region =
            (size > 0).then_some(vk::BufferCopy { src_offset: *taken, dst_offset: at, size });
        *taken += size;
        self.commands.copy(outgoing, block, region.as_slice())
    }

    fn read(&mut self, block: &Block, ranges: &[Range<u64>]) -> Result<&[u8], Outcome> {
        Ok(self.fetch(block, ranges)?)
    }

    fn map<T>(
        &mut self,
        block: &Block,
        bytes: u64,
        visit: impl FnOnce(&mut [u8]) -> T,
    ) -> Result<T, Outcome> {
        self.run()?;
        // SAFETY: every command is done.
        if let Some(all) = unsafe { block.contents() } {
            return Ok(visit(&mut all[..bytes as usize]));
        }
        let visited = visit(self.fetch(block, std::slice::from_ref(&(0..bytes)))?);
        self.commands.copy(
            &self.incoming,
            block,
            &[vk::BufferCopy { size: bytes, ..Default::default() }],
        )?;
        self.run().map(|()| visited)
    }

    fn launch(
        &mut self,
        pipeline: &Pipeline,
        geometry: &Geometry,
        _: u64,
        args: &[Bound<Block>],
        job: Option<usize>,
    ) -> Result<(), Outcome> {
        if geometry.block != Some(pipeline.block) {
            return Err(Outcome::because(Verdict::Refused, "the shader has another local size"));
        }
        let (mut buffers, mut fields) =
            (SmallVec::<[_; 8]>::new(), pipeline.interface.pushed.iter());
        let mut pushed: SmallVec<[u8; 256]> =
            smallvec![0; pipeline.interface.pushed_bytes() as usize];
        let mut push = |bits: u64| {
            let field = fields.next().expect("the arguments have been checked");
            let bytes = &mut pushed[field.offset as usize..field.end() as usize];
            bytes.copy_from_slice(&bits.to_le_bytes()[..bytes.len()]);
        };
        for arg in args {
            match *arg {
                Bound::Value(element, bits) => (0..element.lanes).for_each(|_| push(bits)),
                Bound::Struct(fields) => fields.iter().for_each(|field| push(field.1)),
                _ => buffers.push(arg),
            }
        }
        let windows = pipeline
            .interface
            .descriptors()
            .map(|it| self.bind(pipeline, it.number, buffers[it.number as usize]));
        let mut windows: SmallVec<[_; 8]> = windows.try_collect()?;
        if let Some(LoopFlags { block, owners }) = &mut self.loop_flags {
            if owners.last() != Some(&job) {
                // SAFETY: no command has been given this flag yet.
                let flag = &mut unsafe { block.contents() }.expect("the host sees it")
                    [owners.len() * ALIGNMENT as usize..];
                flag[..loop_limit::UNSET.len()].copy_from_slice(&loop_limit::UNSET);
                owners.push(job);
            }
            windows.push(window(block, (owners.len() as u64 - 1) * ALIGNMENT, ALIGNMENT));
        }
        self.commands.dispatch(
            pipeline,
            &windows,
            &pushed,
            geometry.grid().map(|it| it as u32),
            job,
        )
    }

    fn finish(&mut self, _: Progress) -> Result<Vec<(usize, Outcome)>, Outcome> {
        self.run()?;
        let Some(LoopFlags { block, owners }) = &mut self.loop_flags else { return Ok(Vec::new()) };
        // SAFETY: every command is done.
        let flags =
            unsafe { block.contents() }.expect("the host sees it").chunks(ALIGNMENT as usize);
        let set = owners.drain(..).zip(flags).filter(|it| !it.1.starts_with(&loop_limit::UNSET));
        Ok(set.filter_map(|(job, _)| Some((job?, loop_limit::refusal()))).collect())
    }

    fn failures_spread(&self) -> bool {
        false
    }
}
