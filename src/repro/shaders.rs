//! Prints the shaders of a reproducer, as source and as SPIR-V, and how each launch binds its arguments.

use anyhow::{Result, anyhow};
use itertools::{Itertools, chain};
use minijinja::context;
use sha2::{Digest, Sha256};

use super::program::Code;
use super::source::Programs;
use super::subject::Subject;
use super::{buffers, literal, script};
use crate::backend::vulkan::{Shader, fit, glsl};
use crate::model::device::subgroup_variable;
use crate::model::language::Language;
use crate::model::plan::{Launch, Plan};
use crate::model::shader::Binding;

pub fn print<'a>(subject: &'a Subject, programs: &'a Programs) -> Result<Code<'a>> {
    let has_lines = subject.failure.sanitizer.is_some();
    let mut files = vec![("vulkan_host.h".into(), include_str!("templates/vulkan_host.h").into())];
    let (mut kernels, mut rebuilds, mut interfaces) = (Vec::new(), Vec::new(), Vec::new());
    for kernel in &programs.kernels {
        let shader =
            Shader::of(kernel, has_lines).map_err(|it| anyhow!(it.reason(&kernel.name)))?;
        let variable = programs.variable(kernel);
        let words = literal::list('{', shader.words.iter().map(|word| format!("{word:#x}")), '}');
        files.push((format!("{variable}.inc"), words + "\n"));

        let file = format!("{variable}.{}", kernel.language.extensions()[0]);
        let is_text = kernel.language != Language::SpirV;
        let digest =
            Sha256::digest(&*kernel.source).iter().map(|byte| format!("{byte:02x}")).join("");
        files.extend(is_text.then(|| (file.clone(), kernel.source.to_string())));
        let flags = chain(glsl::FLAGS, has_lines.then_some("-g")).map(String::from);
        let flags = script::quote_all(flags.chain(programs.options(kernel)));
        let flags = (kernel.language == Language::Glsl).then_some(flags);
        rebuilds.push(
            context! { variable => &variable, file, flags, digest => is_text.then_some(digest) },
        );

        let constants = shader
            .specialisation
            .iter()
            .map(|it| format!("{{{}, {}, {}}}", it.number, it.bytes, it.bits));
        let descriptors = shader.interface.descriptors().map(|it| {
            format!("{{{}, {}}}", it.number, if it.is_uniform { "UNIFORM" } else { "STORAGE" })
        });
        kernels.push(context! {
            variable,
            entry => literal::string(&shader.entry),
            constants => constants.collect_vec(),
            descriptors => descriptors.collect_vec(),
            pushed => shader.interface.pushed_bytes(),
            width => shader.block[0],
            subgroup => kernel.subgroup,
            is_unoptimised => kernel.is_unoptimised(),
        });
        interfaces.push((kernel.key, shader.interface));
    }
    let arguments = Box::new(move |plan: &Plan, launch: &Launch| {
        let (_, interface) =
            interfaces.iter().find(|it| it.0 == launch.kernel.key).expect("it was printed");
        let bound = fit::bound(launch).collect_vec();
        let window = |&Binding { number, is_uniform, .. }: &Binding| {
            let Some(buffer) = bound.get(number as usize).copied().flatten() else {
                return "spare".into();
            };
            let (name, bytes) = (buffers::name(plan, buffer), plan.buffers[buffer].bytes());
            match interface.is_measured(number) || is_uniform && bytes > 1 << 13 {
                true => format!("first(d_{name}, {bytes})"),
                false => format!("d_{name}"),
            }
        };
        let pushes =
            interface.pushed.iter().zip(fit::pushed(launch)).map(|(field, (scalar, bits))| {
                let name = field.name.replace(|c: char| !c.is_alphanumeric(), "_");
                let (kind, value) = (literal::host_type(scalar), literal::constant(scalar, bits));
                format!("*({kind} *)(pushed + {}) = {value}; // {name}", field.offset)
            });
        let windows = interface.descriptors().map(window).collect_vec();
        context! { windows, pushes => pushes.collect_vec(), groups => launch.geometry.grid().iter().join(", ") }
    });
    let subgroup = subject.case.variant.subgroup().map(subgroup_variable);
    let script = context! { shaders => rebuilds, subgroup => subgroup.map(|(name, value)| format!("{name}={value}")) };
    Ok(Code { files, kernels, arguments, script })
}
