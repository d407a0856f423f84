//! The one logical device of a worker, which its streams share, and that device's buffers.

use std::ptr::NonNull;
use std::sync::{Mutex, OnceLock};

use ash::vk;
use itertools::Itertools;

use super::check;
use super::devices::{self, Loaded, Physical};
use crate::model::device::Device;
use crate::model::outcome::{Outcome, Verdict};

/// It lasts as long as the process. Two logical devices would take turns on a GPU, at a cost.
pub struct Context {
    pub device: ash::Device,
    pub physical: Physical,
    pub queue: Mutex<vk::Queue>,
    pub cache: vk::PipelineCache,
    _loaded: Loaded,
}

// SAFETY: the only pointers are the links of the structures that were queried, which nothing follows.
unsafe impl Send for Context {}
// SAFETY: as above; and a queue, which Vulkan does not lock, has a mutex.
unsafe impl Sync for Context {}

impl Context {
    pub fn of(device: &Device, validates: bool) -> Result<&'static Self, Outcome> {
        static CONTEXT: OnceLock<Result<Context, Outcome>> = OnceLock::new();
        CONTEXT.get_or_init(|| Self::open(device, validates)).as_ref().map_err(Outcome::clone)
    }

    fn open(description: &Device, validates: bool) -> Result<Self, Outcome> {
        let loaded = devices::load(validates)?;
        let physical = Physical::all(&loaded.instance).into_iter().nth(description.address.ordinal);
        let gone = || Outcome::because(Verdict::ApiError, "the loader no longer lists it");
        let physical = physical.and_then(Result::ok).ok_or_else(gone)?;
        let queue = vk::DeviceQueueCreateInfo::default().queue_family_index(physical.family);
        let (queues, mut features) = ([queue.queue_priorities(&[1.0])], physical.features.clone());
        let extensions = features.extensions.iter().map(|name| name.as_ptr()).collect_vec();
        let mut features = features.chained();
        let info = vk::DeviceCreateInfo::default().queue_create_infos(&queues);
        let info = info.enabled_extension_names(&extensions).push_next(&mut features);
        // SAFETY: the device has said that it has all that is asked for.
        unsafe {
            let device = check(
                "vkCreateDevice",
                loaded.instance.create_device(physical.handle, &info, None),
            )?;
            let cache = check(
                "vkCreatePipelineCache",
                device.create_pipeline_cache(&Default::default(), None),
            )?;
            let queue = device.get_device_queue(physical.family, 0).into();
            Ok(Self { device, physical, queue, cache, _loaded: loaded })
        }
    }
}

/// Who reads a buffer most.
#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    Device,
    Host,
}

/// A buffer with memory of its own.
pub struct Block {
    context: &'static Context,
    pub buffer: vk::Buffer,
    memory: vk::DeviceMemory,
    pub bytes: u64,
    /// Where the host sees it, if it can read it quickly.
    mapped: Option<NonNull<u8>>,
}

impl Block {
    pub fn new(context: &'static Context, bytes: u64, place: Place) -> Result<Self, Outcome> {
        use vk::{BufferUsageFlags as Usage, MemoryPropertyFlags as Kind};
        let (device, visible) = (&context.device, Kind::HOST_VISIBLE | Kind::HOST_COHERENT);
        let usage = Usage::STORAGE_BUFFER
            | Usage::UNIFORM_BUFFER
            | Usage::TRANSFER_SRC
            | Usage::TRANSFER_DST;
        let info = vk::BufferCreateInfo::default().size(bytes.max(4)).usage(usage);
        // SAFETY: each handle is made before it is used, and the block frees those that it has.
        unsafe {
            let buffer = check("vkCreateBuffer", device.create_buffer(&info, None))?;
            let mut block =
                Self { context, buffer, memory: Default::default(), bytes, mapped: None };
            let needs = device.get_buffer_memory_requirements(buffer);
            let (needed, cached) = (
                if place == Place::Host { visible } else { Kind::DEVICE_LOCAL },
                visible | Kind::HOST_CACHED,
            );
            let kinds = (0..).zip(context.physical.memory.memory_types_as_slice());
            let (number, kind) = (kinds.map(|(number, kind)| (number, kind.property_flags)))
                .filter(|&(number, kind)| {
                    needs.memory_type_bits >> number & 1 == 1 && kind.contains(needed)
                })
                .min_by_key(|it| !it.1.contains(cached))
                .ok_or_else(|| {
                    Outcome::because(Verdict::Unsupported, "it has no memory for buffers")
                })?;
            let info = vk::MemoryAllocateInfo::default()
                .allocation_size(needs.size)
                .memory_type_index(number);
            block.memory = check("vkAllocateMemory", device.allocate_memory(&info, None))?;
            check("vkBindBufferMemory", device.bind_buffer_memory(buffer, block.memory, 0))?;
            if place == Place::Host || kind.contains(cached) {
                let start = device.map_memory(block.memory, 0, vk::WHOLE_SIZE, Default::default());
                block.mapped = NonNull::new(check("vkMapMemory", start)?.cast());
            }
            Ok(block)
        }
    }

    /// Its bytes, if the host can read them quickly.
    ///
    /// # Safety
    /// No command may be using the bytes that are touched, and no other slice of them may be live.
    pub unsafe fn contents<'a>(&self) -> Option<&'a mut [u8]> {
        // SAFETY: the whole allocation is mapped.
        self.mapped.map(|start| unsafe {
            std::slice::from_raw_parts_mut(start.as_ptr(), self.bytes as usize)
        })
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: blocks are replaced only between batches, when no command is pending.
        unsafe {
            self.context.device.destroy_buffer(self.buffer, None);
            self.context.device.free_memory(self.memory, None);
        }
    }
}
