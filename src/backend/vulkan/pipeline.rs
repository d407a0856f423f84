//! Makes the pipeline of a shader, unless that would pass a limit of the device.

use std::ffi::CString;

use ash::vk;
use itertools::Itertools;

use super::context::Context;
use super::quirks::Quirks;
use super::shader::Shader;
use super::{check, loop_limit};
use crate::backend::limits::within;
use crate::backend::runtime::Unbuilt;
use crate::model::api::Api;
use crate::model::outcome::{Outcome, Verdict};
use crate::model::plan::Kernel;
use crate::model::shader::Interface;

pub struct Pipeline {
    context: &'static Context,
    pub handle: vk::Pipeline,
    pub layout: vk::PipelineLayout,
    pub set_layout: vk::DescriptorSetLayout,
    /// The number and the kind of each binding. If its loops are watched, the last is for that.
    pub descriptors: Vec<(u32, vk::DescriptorType)>,
    pub interface: Interface,
    pub block: [u64; 3],
}

/// Vulkan need not check its own limits, so a shader that passes one never reaches the driver.
fn admit(context: &Context, shader: &Shader, subgroup: Option<u64>) -> Result<(), Outcome> {
    let (physical, names) = (&context.physical, &Api::Vulkan.dialect().limits);
    let (limits, wg) = (&physical.properties.limits, shader.block.iter().product());
    let lacks = |what: String| {
        Err(Outcome::because(Verdict::Unsupported, format!("the device lacks {what}")))
    };
    if let Some(capability) = shader.capabilities.iter().find(|&&it| !physical.supports(it)) {
        return lacks(format!("the capability {capability:?}, or foldfuzz does not switch it on"));
    } else if let Some(size) = subgroup.filter(|size| !physical.subgroups().contains(size)) {
        return lacks(format!("subgroups of {size}"));
    }
    within(wg, names.wg, limits.max_compute_work_group_invocations.into())?;
    for (side, most) in shader.block.into_iter().zip(limits.max_compute_work_group_size) {
        within(side, names.block, most.into())?;
    }
    if let Some(size) = subgroup.filter(|_| physical.chooses_subgroups()) {
        let most = physical.sizes.max_compute_workgroup_subgroups.into();
        within(wg.div_ceil(size), "maxComputeWorkgroupSubgroups", most)?;
    }
    let (uniform, storage): (Vec<_>, Vec<_>) =
        shader.interface.descriptors().partition(|it| it.is_uniform);
    let most = [
        limits.max_per_stage_descriptor_uniform_buffers,
        limits.max_per_stage_descriptor_storage_buffers,
    ];
    within(uniform.len() as u64, "maxPerStageDescriptorUniformBuffers", most[0].into())?;
    within(storage.len() as u64, "maxPerStageDescriptorStorageBuffers", most[1].into())?;
    within(
        shader.interface.pushed_bytes(),
        "maxPushConstantsSize",
        limits.max_push_constants_size.into(),
    )?;
    within(shader.shared_bytes, names.local, limits.max_compute_shared_memory_size.into())
}

impl Pipeline {
    pub fn new(
        context: &'static Context,
        kernel: &Kernel,
        shader: Shader,
        quirks: Quirks,
    ) -> Result<Self, Unbuilt> {
        admit(context, &shader, kernel.subgroup)?;
        quirks.admit(&shader, kernel.subgroup)?;
        let Shader { mut words, entry, interface, block, specialisation, .. } = shader;
        let kinds = [vk::DescriptorType::STORAGE_BUFFER, vk::DescriptorType::UNIFORM_BUFFER];
        let mut descriptors = interface
            .descriptors()
            .map(|it| (it.number, kinds[usize::from(it.is_uniform)]))
            .collect_vec();
        if quirks.limits_loops {
            let number = descriptors.last().map_or(0, |last| last.0 + 1);
            words = loop_limit::watched(&words, &entry, number).map_err(Unbuilt::Rejected)?;
            descriptors.push((number, kinds[0]));
        }
        let (handle, layout, set_layout) = Default::default();
        let mut own = Self { context, handle, layout, set_layout, descriptors, interface, block };
        own.lay_out()?;

        let entries = (0..).zip(&specialisation).map(|(place, it)| vk::SpecializationMapEntry {
            constant_id: it.number,
            offset: 8 * place,
            size: it.bytes as usize,
        });
        let entries = entries.collect_vec();
        let values = specialisation.iter().flat_map(|it| it.bits.to_le_bytes()).collect_vec();
        let specialisation = vk::SpecializationInfo::default().map_entries(&entries).data(&values);
        let (device, name) =
            (&context.device, CString::new(entry).expect("SPIR-V's names hold no zero"));
        // SAFETY: the words are a module. Whether it is a valid one is the worker's risk.
        let module = unsafe {
            device.create_shader_module(&vk::ShaderModuleCreateInfo::default().code(&words), None)
        };
        let module = check("vkCreateShaderModule", module).map_err(rejection)?;
        let stage =
            vk::PipelineShaderStageCreateInfo::default().stage(vk::ShaderStageFlags::COMPUTE);
        let mut stage = stage.module(module).name(&name).specialization_info(&specialisation);
        let mut required = vk::PipelineShaderStageRequiredSubgroupSizeCreateInfo::default();
        if let Some(size) = kernel.subgroup.filter(|_| context.physical.chooses_subgroups()) {
            required.required_subgroup_size = size as u32;
            stage = stage.push_next(&mut required);
            if block[0].is_multiple_of(size)
                && context.physical.features.sizes.compute_full_subgroups == vk::TRUE
            {
                stage.flags = vk::PipelineShaderStageCreateFlags::REQUIRE_FULL_SUBGROUPS;
            }
        }
        let mut info = vk::ComputePipelineCreateInfo::default().stage(stage).layout(own.layout);
        if kernel.is_unoptimised() {
            info.flags = vk::PipelineCreateFlags::DISABLE_OPTIMIZATION;
        }
        // SAFETY: all that the structures point to is live, and a pipeline outlives its module.
        let made = unsafe {
            let made = device.create_compute_pipelines(context.cache, &[info], None);
            device.destroy_shader_module(module, None);
            made
        };
        own.handle =
            check("vkCreateComputePipelines", made.map_err(|it| it.1)).map_err(rejection)?[0];
        Ok(own)
    }

    fn lay_out(&mut self) -> Result<(), Outcome> {
        let (device, stage) = (&self.context.device, vk::ShaderStageFlags::COMPUTE);
        let bindings = self.descriptors.iter().map(|&(number, kind)| {
            let binding = vk::DescriptorSetLayoutBinding::default().binding(number);
            binding.descriptor_type(kind).descriptor_count(1).stage_flags(stage)
        });
        let (bindings, size) = (bindings.collect_vec(), self.interface.pushed_bytes() as u32);
        let ranges = Vec::from_iter((size > 0).then_some(vk::PushConstantRange {
            stage_flags: stage,
            offset: 0,
            size,
        }));
        // SAFETY: the device is live, and the pipeline frees both.
        unsafe {
            let info = vk::DescriptorSetLayoutCreateInfo::default().bindings(&bindings);
            self.set_layout = check(
                "vkCreateDescriptorSetLayout",
                device.create_descriptor_set_layout(&info, None),
            )?;
            let sets = [self.set_layout];
            let info = vk::PipelineLayoutCreateInfo::default()
                .set_layouts(&sets)
                .push_constant_ranges(&ranges);
            self.layout =
                check("vkCreatePipelineLayout", device.create_pipeline_layout(&info, None))?;
        }
        Ok(())
    }
}

fn rejection(failure: Outcome) -> Unbuilt {
    match failure.verdict {
        Verdict::ApiError if failure.error() != super::DEVICE_LOST => {
            Unbuilt::Rejected(failure.detail().into())
        }
        _ => Unbuilt::Failed(failure),
    }
}

impl Drop for Pipeline {
    fn drop(&mut self) {
        // SAFETY: builds are dropped only between batches, and a null handle is ignored.
        unsafe {
            self.context.device.destroy_pipeline(self.handle, None);
            self.context.device.destroy_pipeline_layout(self.layout, None);
            self.context.device.destroy_descriptor_set_layout(self.set_layout, None);
        }
    }
}
