//! Loads Vulkan, and describes its devices.

use std::ffi::CStr;

use ash::{Entry, Instance, vk};
use itertools::Itertools;
use rspirv::spirv::Capability;

use super::{check, glsl};
use crate::model::api::Api;
use crate::model::case::Memory;
use crate::model::device::{Address, Device, DeviceKind, Feature, Omission};
use crate::model::outcome::{Outcome, Verdict};

const VALIDATION: &CStr = c"VK_LAYER_KHRONOS_validation";

/// lavapipe reports subgroups of 32 for the next width, but then gives wrong scans.
const LAVAPIPE_SUBGROUPS: [u64; 3] = [4, 8, 16];

/// Taken for a GPU that does not tell.
const USUAL_COMPUTE_UNITS: u32 = 32;

pub struct Loaded {
    pub instance: Instance,
    has_validation: bool,
    _entry: Entry,
}

/// With `validates`, every call goes through the validation layer.
pub fn load(validates: bool) -> Result<Loaded, Outcome> {
    // SAFETY: the loader is a system library, and only a worker gets here.
    let entry = unsafe { Entry::load() }.map_err(|_| {
        Outcome::because(Verdict::Unsupported, "there is no Vulkan loader (libvulkan.so.1)")
    })?;
    let application = vk::ApplicationInfo::default().api_version(vk::API_VERSION_1_3);
    let layers = Vec::from_iter(validates.then_some(VALIDATION.as_ptr()));
    let info = vk::InstanceCreateInfo::default().application_info(&application);
    // SAFETY: the names outlive the call.
    let (instance, known) = unsafe {
        let instance = entry.create_instance(&info.enabled_layer_names(&layers), None);
        (check("vkCreateInstance", instance)?, entry.enumerate_instance_layer_properties())
    };
    let has_validation =
        known.iter().flatten().any(|it| it.layer_name_as_c_str() == Ok(VALIDATION));
    Ok(Loaded { instance, has_validation, _entry: entry })
}

/// What a device has. All of it is switched on, but for robust access, which hides stray accesses.
#[derive(Clone, Default)]
pub struct Features {
    pub core: vk::PhysicalDeviceFeatures,
    pub v11: vk::PhysicalDeviceVulkan11Features<'static>,
    pub v12: vk::PhysicalDeviceVulkan12Features<'static>,
    pub sizes: vk::PhysicalDeviceSubgroupSizeControlFeatures<'static>,
    pub zeroes: vk::PhysicalDeviceZeroInitializeWorkgroupMemoryFeatures<'static>,
    pub dots: vk::PhysicalDeviceShaderIntegerDotProductFeatures<'static>,
    pub maintenance: vk::PhysicalDeviceMaintenance4Features<'static>,
    pub atomics: vk::PhysicalDeviceShaderAtomicFloatFeaturesEXT<'static>,
    pub extensions: Vec<&'static CStr>,
}

impl Features {
    const EXTENSIONS: [&'static CStr; 6] = [
        ash::ext::subgroup_size_control::NAME,
        ash::khr::zero_initialize_workgroup_memory::NAME,
        ash::khr::shader_integer_dot_product::NAME,
        ash::khr::maintenance4::NAME,
        ash::ext::shader_atomic_float::NAME,
        ash::khr::shader_non_semantic_info::NAME,
    ];

    /// The structures that the device knows, as one chain.
    pub fn chained(&mut self) -> vk::PhysicalDeviceFeatures2<'_> {
        let Self { core, v11, v12, sizes, zeroes, dots, maintenance, atomics, extensions } = self;
        // An earlier chain has left its links in them.
        [
            v11.p_next,
            v12.p_next,
            sizes.p_next,
            zeroes.p_next,
            dots.p_next,
            maintenance.p_next,
            atomics.p_next,
        ] = [std::ptr::null_mut(); 7];
        let optional: [&mut dyn vk::ExtendsPhysicalDeviceFeatures2; 5] =
            [sizes, zeroes, dots, maintenance, atomics];
        let known =
            optional.into_iter().zip(Self::EXTENSIONS).filter(|it| extensions.contains(&it.1));
        let all =
            vk::PhysicalDeviceFeatures2::default().features(*core).push_next(v11).push_next(v12);
        known.fold(all, |all, (own, _)| all.push_next(own))
    }
}

pub struct Physical {
    pub handle: vk::PhysicalDevice,
    pub properties: vk::PhysicalDeviceProperties,
    pub v11: vk::PhysicalDeviceVulkan11Properties<'static>,
    v12: vk::PhysicalDeviceVulkan12Properties<'static>,
    pub sizes: vk::PhysicalDeviceSubgroupSizeControlProperties<'static>,
    pub memory: vk::PhysicalDeviceMemoryProperties,
    pub features: Features,
    compute_units: u32,
    /// The first family of queues that runs compute shaders.
    pub family: u32,
}

fn text(name: Result<&CStr, impl Sized>) -> String {
    name.unwrap_or_default().to_string_lossy().into()
}

impl Physical {
    /// The error says why the device cannot be used.
    fn query(instance: &Instance, handle: vk::PhysicalDevice) -> Result<Self, String> {
        // SAFETY: the instance has listed the device.
        let (properties, offered, memory, families) = unsafe {
            (
                instance.get_physical_device_properties(handle),
                instance.enumerate_device_extension_properties(handle).unwrap_or_default(),
                instance.get_physical_device_memory_properties(handle),
                instance.get_physical_device_queue_family_properties(handle),
            )
        };
        let family =
            families.iter().position(|it| it.queue_flags.contains(vk::QueueFlags::COMPUTE));
        let Some(family) = family.filter(|_| properties.api_version >= vk::API_VERSION_1_2) else {
            let name = text(properties.device_name_as_c_str());
            return Err(format!("{name} lacks Vulkan 1.2 or compute shaders"));
        };
        let has = |name: &CStr| offered.iter().any(|it| it.extension_name_as_c_str() == Ok(name));
        let extensions = Features::EXTENSIONS.into_iter().filter(|name| has(name)).collect();
        let mut features = Features { extensions, ..Features::default() };
        let (mut v11, mut v12, mut sizes) = Default::default();
        let mut nvidia = vk::PhysicalDeviceShaderSMBuiltinsPropertiesNV::default();
        let mut amd = vk::PhysicalDeviceShaderCoreProperties2AMD::default();
        let optional: [(&mut dyn vk::ExtendsPhysicalDeviceProperties2, _); 3] = [
            (&mut sizes, ash::ext::subgroup_size_control::NAME),
            (&mut nvidia, ash::nv::shader_sm_builtins::NAME),
            (&mut amd, ash::amd::shader_core_properties2::NAME),
        ];
        let all = vk::PhysicalDeviceProperties2::default().push_next(&mut v11).push_next(&mut v12);
        let known = optional.into_iter().filter(|it| has(it.1));
        let mut all = known.fold(all, |all, (own, _)| all.push_next(own));
        let mut chain = features.chained();
        // SAFETY: both chains have only structures that the device knows.
        unsafe {
            instance.get_physical_device_properties2(handle, &mut all);
            instance.get_physical_device_features2(handle, &mut chain);
        }
        features.core = chain.features.robust_buffer_access(false);
        let told = [nvidia.shader_sm_count, amd.active_compute_unit_count];
        let compute_units = match properties.device_type {
            vk::PhysicalDeviceType::CPU => rayon::current_num_threads() as u32,
            _ => told.into_iter().find(|&count| count > 0).unwrap_or(USUAL_COMPUTE_UNITS),
        };
        let family = family as u32;
        Ok(Self { handle, properties, v11, v12, sizes, memory, features, compute_units, family })
    }

    /// The devices in the loader's order.
    pub fn all(instance: &Instance) -> Vec<Result<Self, String>> {
        // SAFETY: the instance is live.
        let handles = unsafe { instance.enumerate_physical_devices() }.unwrap_or_default();
        handles.into_iter().map(|handle| Self::query(instance, handle)).collect()
    }

    /// Whether a pipeline can ask for one of several subgroup sizes.
    pub fn chooses_subgroups(&self) -> bool {
        self.features.sizes.subgroup_size_control == vk::TRUE
            && self.sizes.required_subgroup_size_stages.contains(vk::ShaderStageFlags::COMPUTE)
            && self.sizes.min_subgroup_size < self.sizes.max_subgroup_size
    }

    /// The subgroup sizes that it has in this process.
    pub fn subgroups(&self) -> Vec<u64> {
        let (least, most) = match self.chooses_subgroups() {
            true => (self.sizes.min_subgroup_size, self.sizes.max_subgroup_size),
            false => (self.v11.subgroup_size, self.v11.subgroup_size),
        };
        (0..8)
            .map(|bits| 1 << bits)
            .filter(|size| (least..=most).contains(size))
            .map(u64::from)
            .collect()
    }

    pub fn supports(&self, capability: Capability) -> bool {
        use vk::SubgroupFeatureFlags as Subgroup;
        let Features { core, v11, v12, dots, atomics, .. } = &self.features;
        let group = |kind| self.v11.subgroup_supported_operations.contains(kind).into();
        let has = match capability {
            Capability::Shader | Capability::Matrix => vk::TRUE,
            Capability::Int8 => v12.shader_int8,
            Capability::Int16 => core.shader_int16,
            Capability::Int64 => core.shader_int64,
            Capability::Float16 => v12.shader_float16,
            Capability::Float64 => core.shader_float64,
            Capability::Int64Atomics => v12.shader_buffer_int64_atomics,
            Capability::AtomicFloat32AddEXT => atomics.shader_buffer_float32_atomic_add,
            Capability::AtomicFloat64AddEXT => atomics.shader_buffer_float64_atomic_add,
            Capability::StorageBuffer8BitAccess => v12.storage_buffer8_bit_access,
            Capability::UniformAndStorageBuffer8BitAccess => {
                v12.uniform_and_storage_buffer8_bit_access
            }
            Capability::StoragePushConstant8 => v12.storage_push_constant8,
            Capability::StorageBuffer16BitAccess => v11.storage_buffer16_bit_access,
            Capability::UniformAndStorageBuffer16BitAccess => {
                v11.uniform_and_storage_buffer16_bit_access
            }
            Capability::StoragePushConstant16 => v11.storage_push_constant16,
            Capability::VariablePointers => v11.variable_pointers,
            Capability::VariablePointersStorageBuffer => v11.variable_pointers_storage_buffer,
            Capability::VulkanMemoryModel => v12.vulkan_memory_model,
            Capability::VulkanMemoryModelDeviceScope => v12.vulkan_memory_model_device_scope,
            Capability::GroupNonUniform => group(Subgroup::BASIC),
            Capability::GroupNonUniformVote => group(Subgroup::VOTE),
            Capability::GroupNonUniformArithmetic => group(Subgroup::ARITHMETIC),
            Capability::GroupNonUniformBallot => group(Subgroup::BALLOT),
            Capability::GroupNonUniformShuffle => group(Subgroup::SHUFFLE),
            Capability::GroupNonUniformShuffleRelative => group(Subgroup::SHUFFLE_RELATIVE),
            Capability::GroupNonUniformClustered => group(Subgroup::CLUSTERED),
            Capability::GroupNonUniformQuad => group(Subgroup::QUAD),
            Capability::DotProduct
            | Capability::DotProductInputAll
            | Capability::DotProductInput4x8Bit
            | Capability::DotProductInput4x8BitPacked => dots.shader_integer_dot_product,
            Capability::RoundingModeRTE => self.v12.shader_rounding_mode_rte_float16,
            Capability::RoundingModeRTZ => self.v12.shader_rounding_mode_rtz_float16,
            Capability::DenormPreserve => self.v12.shader_denorm_preserve_float16,
            Capability::DenormFlushToZero => self.v12.shader_denorm_flush_to_zero_float32,
            Capability::SignedZeroInfNanPreserve => {
                self.v12.shader_signed_zero_inf_nan_preserve_float32
            }
            _ => vk::FALSE,
        };
        has == vk::TRUE
    }

    fn describe(&self, ordinal: usize, omits: Vec<Omission>) -> Device {
        let (limits, heaps) = (&self.properties.limits, self.memory.memory_heaps_as_slice());
        let local = heaps.iter().filter(|it| it.flags.contains(vk::MemoryHeapFlags::DEVICE_LOCAL));
        let global_memory = local.map(|heap| heap.size).max().unwrap_or(0);
        let features = [
            (Feature::Fp16, Capability::Float16),
            (Feature::Fp64, Capability::Float64),
            (Feature::Atomics64, Capability::Int64Atomics),
            (Feature::Subgroups, Capability::GroupNonUniformArithmetic),
        ];
        let features = features.into_iter().filter(|it| self.supports(it.1)).map(|it| it.0);
        let int64 = (!self.supports(Capability::Int64)).then_some(Omission::Int64);
        // lavapipe's name goes on with the width of its vectors, which differs from worker to worker.
        let name = text(self.properties.device_name_as_c_str());
        let device = Device {
            id: format!("vulkan:{ordinal}"),
            name: name.split(" (LLVM").next().unwrap_or_default().into(),
            api: Api::Vulkan,
            kind: match self.properties.device_type {
                vk::PhysicalDeviceType::CPU => DeviceKind::Cpu,
                _ => DeviceKind::Gpu,
            },
            platform: text(self.v12.driver_name_as_c_str()),
            driver: text(self.v12.driver_info_as_c_str()),
            compute_units: self.compute_units.into(),
            max_wg: limits.max_compute_work_group_invocations.into(),
            max_block: limits.max_compute_work_group_size.map(u64::from),
            max_grid: limits.max_compute_work_group_count.map(u64::from),
            local_memory: limits.max_compute_shared_memory_size.into(),
            global_memory,
            max_allocation: self
                .v11
                .max_memory_allocation_size
                .min(limits.max_storage_buffer_range.into()),
            features: features.chain([Feature::RequiredSubgroupSize]).collect(),
            // Vulkan may flush subnormals, unless a shader forbids that.
            omits: omits.into_iter().chain(int64).chain([Omission::Subnormals]).collect(),
            standards: Vec::new(),
            memories: vec![Memory::Buffer],
            subgroups: self.subgroups(),
            specialises: false,
            address: Address { ordinal, ..Address::default() },
        };
        if device.is_lavapipe() {
            Device { subgroups: LAVAPIPE_SUBGROUPS.into(), ..device }
        } else {
            device
        }
    }
}

/// The devices, and notes on what is missing.
pub fn list() -> (Vec<Device>, Vec<String>) {
    let loaded = match load(false) {
        Ok(loaded) => loaded,
        Err(absent) if absent.error().is_empty() => {
            return (Vec::new(), vec![absent.detail().into()]);
        }
        Err(absent) => {
            return (Vec::new(), vec![format!("there is no Vulkan driver ({})", absent.error())]);
        }
    };
    let compiler = glsl::compiler().err();
    let omits =
        [(Omission::Glsl, compiler.is_some()), (Omission::Validation, !loaded.has_validation)];
    let omits = omits.into_iter().filter(|it| it.1).map(|it| it.0).collect_vec();
    let describe =
        |(ordinal, it): (usize, Result<Physical, _>)| Ok(it?.describe(ordinal, omits.clone()));
    let all = Physical::all(&loaded.instance).into_iter().enumerate().map(describe);
    let (devices, notes): (_, Vec<_>) = all.partition_result();
    (devices, notes.into_iter().chain(compiler).collect())
}
