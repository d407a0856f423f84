//! Target files: reading them, and lowering their cases to plans.

mod argument;
mod buffers;
mod expr;
mod fused;
mod included;
mod invariants;
mod keys;
mod library;
mod lines;
mod list;
mod load;
mod lower;
mod named;
mod numbers;
mod reductions;
mod signature;
mod source;
mod table;
mod template;
mod tensors;
#[cfg(test)]
mod tests;

use std::path::Path;
use std::sync::{Arc, RwLock};

use anyhow::{Result, bail};
use foldhash::HashMap;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

pub use self::expr::{Expr, Names, Op, Values, Var, number};
pub use self::included::{part, unmarked};
pub use self::keys::Axis;
use self::keys::{Code, Finish, Kernels, Spec};
pub use self::list::List;
pub use self::load::{built_ins, examples, joined_source, load, load_unsaved, load_with};
pub use self::named::NamedDim;
pub use self::source::embedded_in;

use crate::model::api::Api;
use crate::model::case::{LARGEST, SUBGROUP, Standard, Variant};
use crate::model::device::{Device, Omission};
use crate::model::element::Element;
use crate::model::fused::Reference;
use crate::model::language::Language;
use crate::model::named::NamedDims;
use crate::model::operator::{Operator, Reduction};
use crate::model::plan::{GUARD_BYTES, Holds, Kernel};
use crate::model::shape::{Dim, Form, Shape};

/// A target as it was read from disk. Workers and stored records get this, so that editing a file
/// during or after a run changes neither.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TargetText {
    /// The name in reports.
    pub name: String,
    /// What names it on a command line: a built-in's name, or an absolute path.
    pub origin: String,
    /// The target file.
    pub toml: String,
    /// The kernel's source, with local includes in place.
    pub source: String,
    /// The file of the target's `reference`, if it has one.
    pub reference: String,
}

/// A reduction under test.
#[derive(Debug)]
pub struct Target {
    pub text: TargetText,
    spec: Spec,
    /// Whether the kernel is told the input's offset, in place of getting a shifted pointer.
    takes_offset: bool,
    built: RwLock<HashMap<lower::KernelKey, Arc<Kernel>>>,
    calls: RwLock<HashMap<lower::KernelKey, Arc<crate::model::adapter::Call>>>,
}

/// Ends a message about an unknown word: with the nearest known one, or else with all of them.
fn suggest(word: &str, known: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let known: Vec<String> = known.into_iter().map(|name| name.as_ref().to_owned()).collect();
    let distance =
        |name: &&String| strsim::damerau_levenshtein(&word.to_lowercase(), &name.to_lowercase());
    match known.iter().min_by_key(distance).filter(|name| distance(name) <= word.len().div_ceil(3))
    {
        Some(name) => format!("did you mean `{name}`?"),
        None => format!("use one of {}", known.join(", ")),
    }
}

impl Target {
    pub fn new(text: TargetText) -> Result<Self> {
        let origin = text.origin.clone();
        Self::named(text, &origin)
    }

    fn named(text: TargetText, path: &str) -> Result<Self> {
        let spec = table::with_table(&text.toml, |table| Spec::read(&table))
            .map_err(|error| error.render(path, &text.toml))?;
        if matches!(&spec.code, Code::Kernels(it) if it.generated)
            && !text.origin.starts_with("gen/")
        {
            bail!(
                "{path}: `generated` is for the built-in targets; run gen/opencl, gen/cuda or gen/vulkan"
            );
        }
        let takes_offset = match &spec.code {
            Code::Kernels(kernels) => kernels.is_told(Var::Offset),
            Code::Library(_) => spec.align.is_some(),
        };
        let target =
            Self { text, spec, takes_offset, built: RwLock::default(), calls: RwLock::default() };
        if !target.is_library() {
            table::with_table(&target.text.toml, |table| target.check_invariants(&table))
                .map_err(|error| error.render(path, &target.text.toml))?;
        }
        Ok(target)
    }

    fn kernels(&self) -> Option<&Kernels> {
        if let Code::Kernels(kernels) = &self.spec.code { Some(kernels) } else { None }
    }

    pub fn name(&self) -> &str {
        &self.text.name
    }

    /// The built-in targets that a search of this one covers too.
    pub fn companions(&self) -> &[String] {
        &self.spec.also
    }

    /// Whether each case has a kernel of its own.
    pub fn generates(&self) -> bool {
        self.kernels().is_some_and(|kernels| kernels.generated)
    }

    /// Whether the file is a draft that its user has not yet checked.
    pub fn is_guessed(&self) -> bool {
        self.spec.guessed
    }

    pub fn is_built_in(&self) -> bool {
        Path::new(&self.text.origin).is_relative()
    }

    /// The comment that opens the target file.
    pub fn description(&self) -> &str {
        self.text.toml.lines().next().and_then(|line| line.strip_prefix('#')).unwrap_or("").trim()
    }

    pub fn api(&self) -> Api {
        self.spec.api
    }

    pub fn runs_on(&self, device: &Device) -> bool {
        device.api == self.api()
            && !(device.interprets_ptx() && self.is_library())
            && !(self.language() == Some(Language::Glsl) && device.omits.contains(&Omission::Glsl))
    }

    /// That of its kernels, unless it is a library.
    pub fn language(&self) -> Option<Language> {
        self.kernels().map(|kernels| kernels.language)
    }

    /// To any other target than a shader, `subgroup` is a parameter like the rest.
    fn takes_subgroup(&self, size: u64, device: &Device) -> bool {
        !self.api().dialect().binds_buffers || device.subgroups.contains(&size)
    }

    /// Each pair of a type and an operator, the simplest first.
    pub fn reductions(&self) -> &[Reduction] {
        &self.spec.reductions
    }

    pub fn find_reduction(&self, element: Element, op: Operator) -> Option<&Reduction> {
        self.spec.reductions.iter().find(|r| r.element == element && r.op == op)
    }

    /// What decides the right results of a variant that was made from [`reductions`](Self::reductions).
    pub fn reduction(&self, variant: &Variant) -> Reduction {
        let declared =
            *self.find_reduction(variant.element, variant.op).expect("a variant of this target");
        let rounds = declared.op.fold().is_arithmetic();
        // Each partial result that the host is left to combine has been rounded on its own.
        match self.spec.partial && rounds && !declared.result.scalar.holds(declared.acc.scalar) {
            true => Reduction { acc: declared.result, ..declared },
            false => declared,
        }
    }

    /// The Python function that says what is right, if the target has one.
    pub fn reference(&self) -> Option<Reference> {
        let (file, name) = self.spec.reference.clone()?;
        let output = self.spec.signature.giving(Holds::Values).next();
        Some(Reference {
            file: Path::new(&self.text.origin).with_file_name(file),
            source: self.text.reference.clone(),
            name,
            output: output.map_or("out", |output| output.name).into(),
        })
    }

    pub fn form(&self) -> Form {
        self.spec.lines.form
    }

    /// Whether the target leaves one total for one array.
    pub fn is_single(&self) -> bool {
        self.spec.lines.is_single()
    }

    /// The dimensions that its cases may vary, in order.
    pub fn dims(&self) -> &[Dim] {
        &self.spec.signature.dims
    }

    /// Those of its dimensions that are lengths or counts of its data.
    pub fn extents(&self) -> impl Iterator<Item = Dim> {
        let is_extent = |&dim: &Dim| {
            dim < Dim::Step && dim != Dim::Wg && (dim != Dim::Size || !self.is_named())
        };
        self.dims().iter().copied().filter(is_extent)
    }

    /// Whether it names its dimensions, in place of having one of the preset shapes.
    pub fn is_named(&self) -> bool {
        self.spec.lines.named
    }

    pub fn named_dims(&self) -> impl Iterator<Item = &NamedDim> {
        self.spec.named.iter()
    }

    /// The values that the target allows for a named dimension, if it lists them.
    pub fn listed(&self, dim: Dim) -> Option<&List> {
        self.named_dims().find(|own| Dim::Named(own.name) == dim)?.values.as_ref()
    }

    fn takes_dims(&self, shape: &Shape) -> bool {
        self.named_dims().all(|dim| {
            let allows = |value| dim.values.as_ref().map_or(value > 0, |list| list.contains(value));
            shape.named.get(dim.name).is_some_and(allows)
        })
    }

    /// The extents of the target's `example`, if it has one.
    pub fn example(&self) -> Option<NamedDims> {
        let all: Option<Vec<_>> =
            self.named_dims().map(|dim| Some((dim.name, dim.example?))).collect();
        NamedDims::new(all?).filter(|named| !named.is_empty())
    }

    /// One dense line, in the target's form; or its least named dimensions.
    pub fn shape(&self, size: u64, wg: u64) -> Shape {
        if self.is_named() {
            let least =
                |dim: &NamedDim| (dim.name, dim.values.as_ref().map_or(1, |it| it.nearest(1)));
            return Shape::of_named(
                NamedDims::new(self.named_dims().map(least)).expect("they were counted"),
                wg,
            );
        }
        Shape { form: self.form(), ..Shape::new(size, wg) }
    }

    pub fn params(&self) -> &[(&'static str, Vec<i64>)] {
        &self.spec.params
    }

    /// The same, without the subgroup sizes that a device lacks, unless it lacks them all.
    pub fn params_on(&self, device: &Device) -> Vec<(&'static str, Vec<i64>)> {
        let mut params = self.spec.params.clone();
        for (_, sizes) in params.iter_mut().filter(|param| param.0 == SUBGROUP) {
            let is_there = |&size: &i64| self.takes_subgroup(size as u64, device);
            if sizes.iter().any(is_there) {
                sizes.retain(is_there);
            }
        }
        params
    }

    pub fn param_names(&self) -> Vec<String> {
        self.spec.params.iter().map(|param| param.0.into()).collect()
    }

    /// Puts a variant's parameters in the target's order, and gives missing ones their first value.
    pub fn complete(&self, variant: &mut Variant) -> Result<(), String> {
        let is_known = |name| self.spec.params.iter().any(|param| param.0 == name);
        if let Some((name, _)) = variant.params.iter().find(|param| !is_known(param.0)) {
            return Err(format!("the target {} has no parameter `{name}`", self.name()));
        }
        let given = |name| variant.params.iter().find(|param| param.0 == name).copied();
        let params =
            self.spec.params.iter().map(|(name, values)| given(*name).unwrap_or((name, values[0])));
        variant.params = params.collect();
        Ok(())
    }

    /// Whether its kernel asks for something that a device may lack.
    pub fn needs_features(&self) -> bool {
        self.kernels().is_some_and(|kernels| !kernels.needs.is_empty())
    }

    pub fn varies(&self, axis: Axis) -> bool {
        self.kernels().is_some_and(|kernels| kernels.axes.contains(&axis))
    }

    /// Whether the kernel computes its input from the index.
    pub fn computes_input(&self) -> bool {
        self.spec.signature.operands() == 0 && !self.is_named()
    }

    /// Whether what is built changes with this variable.
    pub fn builds_with(&self, var: Var) -> bool {
        self.kernels().is_some_and(|kernels| kernels.builds_with(var))
    }

    /// The numbers in `require` and `groups`; sizes near them are worth trying.
    pub fn constants(&self) -> Vec<u64> {
        let groups = self.kernels().map(|kernels| &kernels.first.groups);
        let leaves = self.spec.require.iter().chain(groups).flat_map(Expr::leaves);
        let numbers = leaves.filter_map(|leaf| {
            if let Expr::Number(n @ 2..) = leaf { Some(*n as u64) } else { None }
        });
        numbers.filter(|&number| number <= LARGEST).sorted().dedup().collect()
    }

    /// The input may start at multiples of this many elements, if at any offset.
    pub fn offset_step(&self, element: Element) -> Option<u64> {
        // A kernel that is told the offset must honour it, even one that keeps an allocation's alignment.
        let align = self.spec.align.or(self.takes_offset.then_some(GUARD_BYTES))?;
        (!self.computes_input())
            .then(|| align >> element.bytes().trailing_zeros().min(align.trailing_zeros()))
    }

    /// Whether an offset moves the pointer itself, which an OpenCL buffer cannot do.
    pub fn needs_pointers_for_offsets(&self) -> bool {
        !self.api().dialect().pointer_offsets && self.spec.align.is_some() && !self.takes_offset
    }

    /// Whether the runtime may choose the group size: nothing that the kernel is told may depend on it.
    pub fn allows_auto(&self) -> bool {
        let Some(kernels) = self.kernels() else { return self.only_auto() };
        let told =
            |var| kernels.passes(var) || self.spec.require.iter().any(|require| require.uses(var));
        self.api().dialect().counts_items
            && matches!(kernels.finish, Finish::Host)
            && kernels.first.block.is_empty()
            && self.is_single()
            && !(told(Var::WG) || told(Var::Groups) || kernels.builds_with(Var::WG))
    }

    /// The versions of OpenCL C that this target can be built as on a device.
    pub fn standards(&self, device: &Device) -> Vec<Standard> {
        let free = |kernels: &&Kernels| {
            !kernels.options.iter().any(|option| option.starts_with("-cl-std"))
        };
        let Some(kernels) = self.kernels().filter(free) else { return Vec::new() };
        let usable = |&standard: &Standard| standard > Standard::Cl12 || !kernels.needs_opencl_2();
        device.standards.iter().copied().filter(usable).collect()
    }
}
