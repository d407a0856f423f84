//! Compiles WGSL with naga, as wgpu does.

use std::error::Error;

use itertools::Itertools;
use naga::back::{PipelineConstants, pipeline_constants, spv};
use naga::proc::{BoundsCheckPolicies, BoundsCheckPolicy};
use naga::valid::{Capabilities, ValidationFlags, Validator};
use naga::{Expression, Module, ShaderStage, Span};

use super::fit;
use crate::backend::runtime::Unbuilt;
use crate::model::api::Api;
use crate::model::plan::Kernel;
use crate::model::shader::{Constant, DEFAULT};
use crate::model::source_line::{SourceLine, numbered};
use crate::system::preprocessor::preprocess;

pub struct Compiled {
    pub words: Vec<u32>,
    /// The same module without the checks of bounds, which ask for each buffer's length.
    pub unchecked: Vec<u32>,
    pub constants: Vec<Constant>,
}

/// A text for naga, and where each of its lines comes from.
struct Source {
    text: String,
    lines: Vec<SourceLine>,
}

impl Source {
    /// WGSL has no preprocessor, but projects run one over it. So does this, if the kernel needs it.
    fn of(kernel: &Kernel) -> Result<Self, Unbuilt> {
        let options =
            kernel.options.iter().filter(|it| *it != Api::Vulkan.dialect().no_optimisation);
        if let Some(option) =
            options.clone().find(|it| it.starts_with('-') && !it.starts_with("-D"))
        {
            return Err(Unbuilt::Misdescribed(format!(
                "WGSL takes only -D and -I in `options`, and not {option}"
            )));
        }
        let read = |source| numbered(source, "prelude").flatten().collect_vec();
        let mut lines = read(&kernel.source);
        if options.clone().count() > 0
            || lines.iter().any(|it| it.text.trim_start().starts_with('#'))
        {
            let text = preprocess(&kernel.source, options.cloned())
                .map_err(|it| Unbuilt::Rejected(it.to_string()))?;
            lines = numbered(&text, "prelude").flatten().collect();
        }
        // Directives must come before a prelude's declarations. naga has subgroups, but not their directive.
        lines.sort_by_key(|it| {
            !["enable ", "requires ", "diagnostic("].iter().any(|word| it.text.starts_with(word))
        });
        let plain = |line: &SourceLine| match line
            .text
            .strip_prefix("enable ")
            .and_then(|it| it.split_once(';'))
        {
            Some((names, rest)) => {
                let names = names
                    .split(',')
                    .map(str::trim)
                    .filter(|name| !["subgroups", ""].contains(name));
                names.map(|name| format!("enable {name};")).join("") + rest
            }
            None => line.text.clone(),
        };
        Ok(Self { text: lines.iter().map(plain).join("\n"), lines })
    }

    fn rejection(&self, span: Option<Span>, error: &dyn Error) -> Unbuilt {
        let message = std::iter::successors(Some(error), |it| (*it).source()).join(": ");
        let line = span
            .filter(Span::is_defined)
            .map(|it| it.location(&self.text).line_number as usize - 1);
        Unbuilt::Rejected(match line.and_then(|line| self.lines.get(line)) {
            Some(line) => format!("{}: error: {message}\n{}", line.place(), line.text),
            None => format!("error: {message}"),
        })
    }
}

/// Each `override`, and the key by which naga knows it. Those with no `@id` take the free numbers in turn.
fn overrides(module: &Module, entry: &naga::EntryPoint) -> Vec<(Constant, String)> {
    let width = entry
        .workgroup_size_overrides
        .and_then(|sides| sides[0])
        .map(|it| &module.global_expressions[it]);
    let mut free = (0..).filter(|&id| module.overrides.iter().all(|it| it.1.id != Some(id)));
    let named = module.overrides.iter().filter_map(|(handle, own)| {
        let (name, number) = (own.name.clone()?, own.id.or_else(|| free.next())?);
        let key = own.id.map_or(name.clone(), |id| id.to_string());
        let is_width = width == Some(&Expression::Override(handle));
        Some((
            Constant { number: number.into(), name, is_width, has_default: own.init.is_some() },
            key,
        ))
    });
    named.collect()
}

/// With `is_draft`, an `override` that must be given and is not gets a value that suits most.
pub fn compile(kernel: &Kernel, lines: bool, is_draft: bool) -> Result<Compiled, Unbuilt> {
    let source = Source::of(kernel)?;
    let module = naga::front::wgsl::parse_str(&source.text)
        .map_err(|error| source.rejection(error.labels().next().map(|it| it.0), &error))?;
    let info = Validator::new(ValidationFlags::all(), Capabilities::all()).validate(&module);
    let info = info
        .map_err(|error| source.rejection(error.spans().last().map(|it| it.0), error.as_inner()))?;
    let entries = || module.entry_points.iter().filter(|it| it.stage == ShaderStage::Compute);
    let entry = entries().find(|it| it.name == kernel.name);
    let entry =
        entry.ok_or_else(|| Unbuilt::Missing(entries().map(|it| it.name.clone()).collect()))?;

    let (constants, keys): (Vec<_>, Vec<_>) = overrides(&module, entry).into_iter().unzip();
    let mut values = PipelineConstants::default();
    for (constant, key) in constants.iter().zip(keys) {
        match kernel.constants.get(constant.number as usize).filter(|it| *it != DEFAULT) {
            Some(text) => _ = values.insert(key, fit::number(text)),
            None if is_draft && !constant.has_default => _ = values.insert(key, 1.0),
            None => {}
        }
    }
    if !is_draft {
        fit::check_constants(&constants, &kernel.constants).map_err(Unbuilt::Misdescribed)?;
    }
    let (module, info) = pipeline_constants::process_overrides(
        &module,
        &info,
        Some((entry.stage, &entry.name)),
        &values,
    )
    .map_err(|error| source.rejection(None, &error))?;

    // Groups after the first have their bindings numbered on, in the one set that there is.
    let used = module.global_variables.iter().filter_map(|it| it.1.binding).sorted().collect_vec();
    let first = |group| {
        let earlier = used.iter().filter(|it| it.group < group).into_grouping_map_by(|it| it.group);
        earlier.max().values().map(|last| last.binding + 1).sum::<u32>()
    };
    let renumbered = |&own: &naga::ResourceBinding| {
        (
            own,
            spv::BindingInfo {
                descriptor_set: 0,
                binding: first(own.group) + own.binding,
                binding_array_size: None,
                external_texture: false,
            },
        )
    };
    let write = |buffer| {
        let file_name = source.lines.last().map_or("", |line| &line.file);
        let debug_info = spv::DebugInfo {
            source_code: &source.text,
            file_name,
            language: spv::SourceLanguage::WGSL,
        };
        let options = spv::Options {
            lang_version: (1, 5),
            flags: spv::WriterFlags::DEBUG,
            binding_map: used.iter().map(renumbered).collect(),
            bounds_check_policies: BoundsCheckPolicies {
                index: BoundsCheckPolicy::Restrict,
                buffer,
                ..Default::default()
            },
            force_loop_bounding: false,
            debug_info: lines.then_some(debug_info),
            ..Default::default()
        };
        let entry =
            spv::PipelineOptions { shader_stage: entry.stage, entry_point: entry.name.clone() };
        spv::write_vec(&module, &info, &options, Some(&entry))
            .map_err(|error| source.rejection(None, &error))
    };
    // A sanitizer must see the stray accesses that WGSL would keep within their buffer.
    let policy = if lines { BoundsCheckPolicy::Unchecked } else { BoundsCheckPolicy::Restrict };
    Ok(Compiled {
        words: write(policy)?,
        unchecked: write(BoundsCheckPolicy::Unchecked)?,
        constants,
    })
}
