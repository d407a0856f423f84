//! Records one stream's copies and dispatches in a command buffer, and runs them.

use ash::vk;
use smallvec::SmallVec;

use super::check;
use super::context::{Block, Context};
use super::pipeline::Pipeline;
use crate::model::outcome::Outcome;

/// The sets of one descriptor pool, and its descriptors of each kind.
const POOL_SETS: u32 = 1024;
const POOL_DESCRIPTORS: u32 = 8 * POOL_SETS;

pub struct Commands {
    context: &'static Context,
    pool: vk::CommandPool,
    buffer: vk::CommandBuffer,
    fence: vk::Fence,
    is_recording: bool,
    /// The job that the last command was a dispatch of.
    last_job: Option<usize>,
    bound: vk::Pipeline,
    descriptor_pools: Vec<vk::DescriptorPool>,
    /// How many of those are full.
    full_pools: usize,
}

impl Commands {
    pub fn new(context: &'static Context) -> Result<Self, Outcome> {
        let device = &context.device;
        let info = vk::CommandPoolCreateInfo::default().queue_family_index(context.physical.family);
        // SAFETY: the device is live.
        let (pool, buffer, fence) = unsafe {
            let pool = check("vkCreateCommandPool", device.create_command_pool(&info, None))?;
            let info =
                vk::CommandBufferAllocateInfo::default().command_pool(pool).command_buffer_count(1);
            let buffers =
                check("vkAllocateCommandBuffers", device.allocate_command_buffers(&info))?;
            (
                pool,
                buffers[0],
                check("vkCreateFence", device.create_fence(&Default::default(), None))?,
            )
        };
        let (is_recording, last_job, bound, descriptor_pools, full_pools) = Default::default();
        Ok(Self {
            context,
            pool,
            buffer,
            fence,
            is_recording,
            last_job,
            bound,
            descriptor_pools,
            full_pools,
        })
    }

    /// Makes all that was written so far visible to later commands, and to the host.
    fn barrier(&self) {
        use vk::{AccessFlags as Access, PipelineStageFlags as Stage};
        let (stages, writes) = (
            Stage::COMPUTE_SHADER | Stage::TRANSFER,
            Access::SHADER_WRITE | Access::TRANSFER_WRITE,
        );
        let reads =
            Access::SHADER_READ | Access::UNIFORM_READ | Access::TRANSFER_READ | Access::HOST_READ;
        let barrier =
            vk::MemoryBarrier::default().src_access_mask(writes).dst_access_mask(reads | writes);
        // SAFETY: the buffer is being recorded.
        unsafe {
            let later = stages | Stage::HOST;
            self.context.device.cmd_pipeline_barrier(
                self.buffer,
                stages,
                later,
                Default::default(),
                &[barrier],
                &[],
                &[],
            );
        }
    }

    /// Prepares for a command. Two jobs have no buffer in common, and Vulkan promises a shader no
    /// share of the device, so they need no barrier between them.
    fn next(&mut self, job: Option<usize>) -> Result<(), Outcome> {
        if !self.is_recording {
            let info = vk::CommandBufferBeginInfo::default()
                .flags(vk::CommandBufferUsageFlags::ONE_TIME_SUBMIT);
            // SAFETY: its pool has been reset.
            check("vkBeginCommandBuffer", unsafe {
                self.context.device.begin_command_buffer(self.buffer, &info)
            })?;
            self.is_recording = true;
        }
        if job.zip(self.last_job).is_none_or(|(own, last)| own == last) {
            self.barrier();
        }
        self.last_job = job;
        Ok(())
    }

    /// Each region is a place in `from`, one in `to`, and a length that is not zero.
    pub fn copy(
        &mut self,
        from: &Block,
        to: &Block,
        regions: &[vk::BufferCopy],
    ) -> Result<(), Outcome> {
        if !regions.is_empty() {
            self.next(None)?;
            // SAFETY: the buffer is being recorded, and callers keep within both blocks.
            unsafe {
                self.context.device.cmd_copy_buffer(self.buffer, from.buffer, to.buffer, regions)
            };
        }
        Ok(())
    }

    fn descriptor_set(&mut self, pipeline: &Pipeline) -> Result<vk::DescriptorSet, Outcome> {
        let device = &self.context.device;
        loop {
            let is_fresh = self.full_pools == self.descriptor_pools.len();
            if is_fresh {
                let sizes =
                    [vk::DescriptorType::STORAGE_BUFFER, vk::DescriptorType::UNIFORM_BUFFER].map(
                        |ty| vk::DescriptorPoolSize { ty, descriptor_count: POOL_DESCRIPTORS },
                    );
                let info =
                    vk::DescriptorPoolCreateInfo::default().max_sets(POOL_SETS).pool_sizes(&sizes);
                // SAFETY: the device is live.
                let pool = check("vkCreateDescriptorPool", unsafe {
                    device.create_descriptor_pool(&info, None)
                })?;
                self.descriptor_pools.push(pool);
            }
            let info = vk::DescriptorSetAllocateInfo::default()
                .descriptor_pool(self.descriptor_pools[self.full_pools])
                .set_layouts(std::slice::from_ref(&pipeline.set_layout));
            // SAFETY: only this stream uses the pool.
            match unsafe { device.allocate_descriptor_sets(&info) } {
                Err(_) if !is_fresh => self.full_pools += 1,
                sets => return Ok(check("vkAllocateDescriptorSets", sets)?[0]),
            }
        }
    }

    /// `windows` has one for each of the pipeline's descriptors.
    pub fn dispatch(
        &mut self,
        pipeline: &Pipeline,
        windows: &[vk::DescriptorBufferInfo],
        pushed: &[u8],
        [x, y, z]: [u32; 3],
        job: Option<usize>,
    ) -> Result<(), Outcome> {
        self.next(job)?;
        let set = self.descriptor_set(pipeline)?;
        let write = |(&(number, kind), window)| {
            let write = vk::WriteDescriptorSet::default().dst_set(set).dst_binding(number);
            write.descriptor_type(kind).buffer_info(std::slice::from_ref(window))
        };
        let writes: SmallVec<[_; 8]> =
            pipeline.descriptors.iter().zip(windows).map(write).collect();
        let (device, point) = (&self.context.device, vk::PipelineBindPoint::COMPUTE);
        // SAFETY: all fits the pipeline's layout. What the shader does is the worker's risk.
        unsafe {
            device.update_descriptor_sets(&writes, &[]);
            if std::mem::replace(&mut self.bound, pipeline.handle) != pipeline.handle {
                device.cmd_bind_pipeline(self.buffer, point, pipeline.handle);
            }
            device.cmd_bind_descriptor_sets(self.buffer, point, pipeline.layout, 0, &[set], &[]);
            if !pushed.is_empty() {
                device.cmd_push_constants(
                    self.buffer,
                    pipeline.layout,
                    vk::ShaderStageFlags::COMPUTE,
                    0,
                    pushed,
                );
            }
            device.cmd_dispatch(self.buffer, x, y, z);
        }
        Ok(())
    }

    /// Runs what has been recorded, and waits for it.
    pub fn run(&mut self) -> Result<(), Outcome> {
        if !self.is_recording {
            return Ok(());
        }
        self.barrier();
        (self.is_recording, self.last_job, self.bound, self.full_pools) = Default::default();
        let (device, buffers, fences) = (&self.context.device, [self.buffer], [self.fence]);
        // SAFETY: nothing is reset before the fence says that the commands are done.
        unsafe {
            check("vkEndCommandBuffer", device.end_command_buffer(self.buffer))?;
            let queue = self.context.queue.lock().expect("no panic while locked");
            let submit = vk::SubmitInfo::default().command_buffers(&buffers);
            check("vkQueueSubmit", device.queue_submit(*queue, &[submit], self.fence))?;
            drop(queue);
            check("vkWaitForFences", device.wait_for_fences(&fences, true, u64::MAX))?;
            check("vkResetFences", device.reset_fences(&fences))?;
            for &pool in &self.descriptor_pools {
                check(
                    "vkResetDescriptorPool",
                    device.reset_descriptor_pool(pool, Default::default()),
                )?;
            }
            check("vkResetCommandPool", device.reset_command_pool(self.pool, Default::default()))
        }
    }
}

impl Drop for Commands {
    fn drop(&mut self) {
        let device = &self.context.device;
        // SAFETY: `run` has waited for all that was submitted.
        unsafe {
            self.descriptor_pools
                .iter()
                .for_each(|&pool| device.destroy_descriptor_pool(pool, None));
            device.destroy_fence(self.fence, None);
            device.destroy_command_pool(self.pool, None);
        }
    }
}
