//! Lowers a case to its plan of buffers and launches.

use std::sync::Arc;

use itertools::Itertools;
use smallvec::SmallVec;

use super::Target;
use super::argument::Argument;
use super::expr::{Expr, Names, Values};
use super::keys::{Code, Finish, Kernels, Stage};
use super::signature::{Number, TypeName, Usage};
use crate::model::case::{AUTO, Case, LARGEST, Memory, Standard, Variant, View};
use crate::model::device::{Device, Feature};
use crate::model::element::{Bits, Element, Scalar};
use crate::model::fused::MAX_REFERENCE_LENGTH;
use crate::model::operator::{Gives, Operator, Reduction};
use crate::model::outcome::{Outcome, Reason, Verdict};
use crate::model::plan::{
    ARRAY, Arg, Body, Buffer, Cells, Contents, Geometry, Holds, Kernel, Launch, Plan, RECORD,
    struct_bytes,
};
use crate::model::shape::Shape;

/// A pass that leaves nearly all its elements would need a launch for each of them.
const MAX_PASSES: usize = 64;
const MAX_CACHED_KERNELS: usize = 4096;
/// The most cells of a buffer or work-items of a launch. Sums of such numbers still fit 64 bits.
const VAST: u64 = 1 << 52;

/// Why a case has no plan. The search draws and drops many such cases, so this allocates nothing.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NoPlan {
    Excluded(&'static str),
    OutsideRequire,
    Unsupported(&'static str),
    Lacks(Feature),
}

impl From<NoPlan> for Outcome {
    fn from(no_plan: NoPlan) -> Self {
        match no_plan {
            NoPlan::Excluded(reason) => Self::because(Verdict::Excluded, reason),
            NoPlan::OutsideRequire => {
                Self::because(Verdict::Excluded, "outside the target's `require`")
                    .with_reason(Reason::OutsideRequire)
            }
            NoPlan::Unsupported(reason) => Self::because(Verdict::Unsupported, reason),
            NoPlan::Lacks(feature) => {
                Self::because(Verdict::Unsupported, format!("the device lacks {feature}"))
            }
        }
    }
}

pub const NO_VALUE: NoPlan =
    NoPlan::Excluded("an expression of the target is negative, too large or undefined");

/// All that the text of a kernel depends on.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct KernelKey {
    pub second: bool,
    pub element: Element,
    pub op: Operator,
    pub optimise: bool,
    pub standard: Option<Standard>,
    pub subgroup: Option<u64>,
    pub numbers: SmallVec<[i64; 4]>,
}

pub struct Lowering<'a> {
    pub target: &'a Target,
    pub case: &'a Case,
    pub device: &'a Device,
    pub reduction: &'a Reduction,
    pub plan: Plan,
    /// Whether correct code may leave cells of its outputs unwritten, which then start as the identity.
    pub leaves_cells: bool,
    pub launches: SmallVec<[Launch; 1]>,
    /// The buffers that the last launch wrote: values, then positions, then scratch.
    written: SmallVec<[Cells; 3]>,
}

impl Target {
    /// The plan of a case, or the verdict of one that has none.
    #[inline]
    pub fn lower(&self, case: &Case, device: &Device) -> Result<Plan, Outcome> {
        self.plan(case, device).map_err(Outcome::from)
    }

    #[inline]
    pub fn plan(&self, case: &Case, device: &Device) -> Result<Plan, NoPlan> {
        if !case.is_pair() {
            return self.plan_alone(case, device);
        }
        let plan = self.plan_alone(case, device)?;
        self.admit_pair(case, &plan, device).map(|()| plan)
    }

    /// The same, whether or not the other case of a pair has one.
    pub fn plan_alone(&self, case: &Case, device: &Device) -> Result<Plan, NoPlan> {
        let reduction = self.admit(case, device)?;
        let mut lowering = Lowering {
            target: self,
            case,
            device,
            reduction,
            plan: Plan {
                items_per_line: self.items_per_line(case, device),
                scans: reduction.gives.first_includes().is_some(),
                ..Plan::new(Body::Launches(SmallVec::new()))
            },
            // How many groups the runtime makes is not known.
            leaves_cells: case.shape.wg == AUTO && self.is_single(),
            launches: SmallVec::new(),
            written: SmallVec::new(),
        };
        match &self.spec.code {
            Code::Library(library) => lowering.call(library)?,
            Code::Kernels(kernels) => lowering.passes(kernels)?,
        }
        Ok(lowering.plan)
    }

    fn admit(&self, case: &Case, device: &Device) -> Result<&Reduction, NoPlan> {
        let variant = &case.variant;
        let reduction = self.find_reduction(variant.element, variant.op);
        let reduction =
            reduction.ok_or(NoPlan::Excluded("the target has no such type and operator"))?;
        let doubles = [reduction.element, reduction.acc].iter().any(|of| of.scalar == Scalar::F64);
        let needs = self.kernels().map_or(&[][..], |kernels| &kernels.needs);
        let own = variant.kernel.iter().flat_map(|kernel| kernel.needs());
        let mut needs = needs.iter().copied().chain(own).chain(doubles.then_some(Feature::Fp64));
        let aligned = || {
            self.offset_step(variant.element).is_some_and(|step| case.offset.is_multiple_of(step))
        };
        let shape = &case.shape;
        let shifted = case.offset != 0 && !self.takes_offset;
        Err(if device.api != self.api() {
            NoPlan::Unsupported("the device runs another language")
        } else if !self.runs_on(device) {
            NoPlan::Unsupported(if self.is_library() {
                "the simulator runs kernels, and no library"
            } else {
                "glslc is not installed"
            })
        } else if variant.kernel.is_some() != self.generates() {
            NoPlan::Excluded(
                "only the cases of the targets in gen/ hold a kernel, and each of them must",
            )
        } else if let Some(feature) = needs.find(|&feature| !device.has(feature)) {
            NoPlan::Lacks(feature)
        } else if variant.subgroup().is_some_and(|size| !self.takes_subgroup(size, device)) {
            NoPlan::Unsupported("the device lacks this subgroup size")
        } else if let Some(why) = device.falls_short_of(reduction) {
            NoPlan::Unsupported(why)
        } else if variant.memory != Memory::Buffer && !device.memories.contains(&variant.memory) {
            NoPlan::Unsupported("the device lacks this kind of memory")
        } else if variant
            .standard
            .is_some_and(|standard| !self.standards(device).contains(&standard))
        {
            NoPlan::Unsupported("the device or the target lacks this version of OpenCL C")
        } else if variant.view != View::Contiguous && self.views().all(|view| view != variant.view)
        {
            NoPlan::Excluded("the target's `views` do not have this one")
        } else if case.shape.wg == AUTO && !self.allows_auto() {
            NoPlan::Unsupported("the runtime cannot choose the group size of this target")
        } else if case.offset != 0 && !aligned() {
            NoPlan::Excluded("the offset is not aligned as the target needs")
        } else if shifted
            && !self.api().dialect().pointer_offsets
            && variant.memory == Memory::Buffer
        {
            NoPlan::Unsupported(
                "a buffer cannot start at an offset; pass `offset`, or in OpenCL use memory=svm",
            )
        } else if shape.form != self.form() || shape.dims().any(|dim| !self.dims().contains(&dim)) {
            NoPlan::Excluded("the case has a shape or padding that the target has not")
        } else if self.is_named() && !self.takes_dims(shape) {
            NoPlan::OutsideRequire
        } else if variant.op.is_user_defined()
            && shape.size > MAX_REFERENCE_LENGTH
            && !self.is_named()
            && !case.is_pair()
        {
            NoPlan::Excluded("a `reference` is given lines of at most 2^22 elements")
        } else if shape.inner == 0 || shape.form.is_ragged() && shape.rows == 0 && shape.size > 0 {
            NoPlan::Excluded("the elements belong to no line")
        } else if [
            shape.size,
            shape.wg,
            shape.lines(),
            shape.pitch(),
            shape.extent(),
            shape.of_operand(1).extent(),
        ]
        .iter()
        .any(|&n| n > LARGEST)
        {
            NoPlan::Excluded("the case has more than 2^40 elements")
        } else {
            return Ok(reduction);
        })
    }
}

pub fn count(expr: &Expr, values: &Values) -> Result<u64, NoPlan> {
    expr.count(values).filter(|&count| count <= VAST).ok_or(NO_VALUE)
}

impl<'a> Lowering<'a> {
    fn passes(&mut self, kernels: &Kernels) -> Result<(), NoPlan> {
        let mut values = self.target.values(self.case, self.device);
        self.launch(kernels, &kernels.first, values)?;
        self.plan.work = kernels.work.as_ref().map_or(Ok(0), |work| count(work, &values))?;
        values.offset = 0;
        let lines = self.case.shape.lines();
        let next = |written: Cells, values: Values<'a>| match written.each {
            true => values,
            false => Values { shape: values.shape.of_partials(written.count), ..values },
        };
        match &kernels.finish {
            Finish::Host => {}
            Finish::Then(then) if self.target.is_named() => self.launch(kernels, then, values)?,
            Finish::Then(then) => self.launch(kernels, then, next(self.written[0], values))?,
            Finish::Repeat => {
                while self.written[0].count > lines {
                    let fewer = next(self.written[0], values);
                    if fewer.shape.size >= values.shape.size || self.launches.len() >= MAX_PASSES {
                        return Err(NoPlan::Excluded(
                            "repeating the kernel would not leave one result",
                        ));
                    }
                    values = fewer;
                    self.launch(kernels, &kernels.first, values)?;
                }
            }
        }
        // One array may have no partial result at all; its total is then the identity.
        let least = if self.target.is_single() { 0 } else { lines };
        let even = |cells: Cells| {
            cells.each || lines == 0 || cells.count >= least && cells.count.is_multiple_of(lines)
        };
        let alike = |(a, b): (Cells, Cells)| {
            self.reduction.gives == Gives::Total || (a.count, a.each) == (b.count, b.each)
        };
        let whole = self.reduction.op.has_partial_results()
            || self.reduction.gives != Gives::Total
            || self.plan.results().all(|cells| cells.count == lines);
        if !whole
            || !self.plan.outputs.iter().all(|output| even(output.cells))
            || !self.plan.results().tuple_windows().all(alike)
        {
            return Err(NoPlan::Excluded("the lines do not all have the same number of results"));
        }
        self.plan.body = Body::Launches(std::mem::take(&mut self.launches));
        Ok(())
    }

    /// Adds a launch. `values.groups` comes in as the first kernel's.
    fn launch(
        &mut self,
        kernels: &Kernels,
        stage: &Stage,
        mut values: Values<'a>,
    ) -> Result<(), NoPlan> {
        let spec = &self.target.spec;
        let second = !std::ptr::eq(stage, &kernels.first);
        let first_groups = values.groups;
        values.shape.wg = count(&stage.wg, &values)?;
        let groups = count(&stage.groups, &values);
        values.groups = groups.unwrap_or(0);
        if !second && spec.require.as_ref().is_some_and(|require| !require.holds(&values)) {
            return Err(NoPlan::OutsideRequire);
        }
        let stated = self.case.variant.kernel.as_ref().and_then(|kernel| kernel.require());
        if stated.is_some_and(|text| {
            !Expr::parse(text, Names::default()).is_ok_and(|it| it.holds(&values))
        }) {
            return Err(NoPlan::OutsideRequire);
        }
        values.groups = groups?;
        let geometry = self.geometry(stage, &values)?;
        // A second kernel of one group has no use for its own `groups`, so it gets the first kernel's.
        let epilogue = second && stage.groups == Expr::Number(1);
        let scalars =
            Values { groups: if epilogue { first_groups } else { values.groups }, ..values };

        let earlier = std::mem::take(&mut self.written);
        let (inputs, rest) = earlier.split_at(earlier.len().min(stage.operands()));
        let (mut inputs, mut rest) = (inputs.iter(), rest.iter());
        self.plan.outputs.retain(|output| output.holds == Holds::Named);
        let mut scratch: SmallVec<[Cells; 2]> = SmallVec::new();
        let mut args = SmallVec::new();
        for (argument, name) in stage.args.iter().zip(&stage.names) {
            args.push(match argument {
                Argument::Tensor(tensor) | Argument::InPlace(tensor, _) => {
                    // A later launch reads what the last one wrote, and a second kernel shares its scratch.
                    let handed_on = match tensor.usage {
                        _ if tensor.is_operand() => inputs.next(),
                        Usage::Scratch if second => {
                            rest.find(|it| self.plan.buffers[it.buffer].is_scratch())
                        }
                        _ => None,
                    };
                    let cells =
                        handed_on.map_or_else(|| self.add(tensor, &values), |it| Ok(*it))?;
                    scratch.extend((tensor.usage == Usage::Scratch).then_some(cells));
                    if let Argument::InPlace(_, output) = argument {
                        self.add_in_place(output, cells.buffer, &values)?;
                    }
                    let Buffer { lead, element, .. } = self.plan.buffers[cells.buffer];
                    let told = self.target.takes_offset && self.launches.is_empty();
                    Arg::Buffer {
                        buffer: cells.buffer,
                        skip: if told { 0 } else { lead * element.bytes() },
                    }
                }
                Argument::Local { of, count: cells } => {
                    let bytes = |wg| {
                        let cells = count(
                            cells,
                            &Values { shape: Shape { wg, ..values.shape }, ..values },
                        )?;
                        // OpenCL refuses a local argument of no bytes.
                        Ok(cells.max(1) * of.of(self.reduction).bytes())
                    };
                    let bytes = match self.case.shape.wg {
                        AUTO => match bytes(self.device.max_wg)? {
                            most if most <= self.device.local_memory / 2 => most,
                            _ => bytes(self.largest_auto_wg(kernels, geometry.items[0]))?,
                        },
                        _ => bytes(values.shape.wg)?,
                    };
                    Arg::Local { bytes }
                }
                Argument::Scalar(of, number) => {
                    let element = of.of(self.reduction);
                    let bits = self.scalar(number, element.scalar, &scalars)?;
                    let name = name
                        .or((*number == Number::Eps && self.target.is_named()).then_some("eps"));
                    let name = name.filter(|_| spec.reference.is_some());
                    self.plan.scalars.extend(name.map(|name| (name, element.scalar, bits)));
                    Arg::Value { element, bits }
                }
                Argument::Struct(fields) => Arg::Struct(self.fields(fields, &scalars)?),
                Argument::Record(fields) => {
                    let bytes = struct_bytes(&self.fields(fields, &scalars)?);
                    let word = |bytes: &[u8]| {
                        bytes.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte))
                    };
                    self.listed(RECORD, Scalar::U32.into(), bytes.chunks(4).map(word).collect())
                }
                Argument::Array(of, numbers) => {
                    let element = of.of(self.reduction);
                    let listed = numbers.iter().map(|it| self.scalar(it, element.scalar, &scalars));
                    self.listed(ARRAY, element, listed.try_collect()?)
                }
                Argument::Null => Arg::Null,
            });
        }
        self.written.extend(self.plan.results().chain(scratch));
        let shared = stage.shared.as_ref().map_or(Ok(0), |shared| count(shared, &values))?;
        let kernel = self.kernel(kernels, stage, &values)?;
        self.launches.push(Launch {
            kernel,
            geometry,
            shared: shared * self.reduction.acc.bytes(),
            args,
        });
        Ok(())
    }

    fn fields(
        &self,
        fields: &[(TypeName, Number)],
        values: &Values,
    ) -> Result<Vec<(Scalar, Bits)>, NoPlan> {
        let field = |(of, number): &(TypeName, Number)| {
            let scalar = of.of(self.reduction).scalar;
            self.scalar(number, scalar, values).map(|bits| (scalar, bits))
        };
        fields.iter().map(field).collect()
    }

    /// Adds a read-only buffer that holds these values.
    fn listed(&mut self, role: &'static str, element: Element, values: Vec<Bits>) -> Arg {
        let buffer = Buffer::new(role, element, values.len() as u64, Contents::Listed(values));
        Arg::Buffer { buffer: self.plan.add(Buffer { read_only: true, ..buffer }), skip: 0 }
    }

    /// The largest group that a runtime may choose. Before OpenCL C 2.0 it must divide the work-items.
    fn largest_auto_wg(&self, kernels: &Kernels, items: u64) -> u64 {
        let own = self.case.variant.standard.is_some_and(|standard| standard > Standard::Cl12);
        let fixed = kernels.options.iter().any(|option| option.starts_with("-cl-std"));
        let uniform = !(own || fixed || kernels.needs_opencl_2());
        let mut sizes = (1..=items.min(self.device.max_wg)).rev();
        sizes.find(|&wg| !uniform || items.is_multiple_of(wg)).unwrap_or(1)
    }

    fn geometry(&self, stage: &Stage, values: &Values) -> Result<Geometry, NoPlan> {
        let spread = |exprs: &[Expr], total: u64| {
            let mut sides = [if exprs.is_empty() { total } else { 1 }, 1, 1];
            for (side, expr) in sides.iter_mut().zip(exprs) {
                *side = count(expr, values)?;
            }
            let whole = sides.iter().try_fold(1u64, |product, &side| product.checked_mul(side))
                == Some(total);
            if whole {
                Ok(sides)
            } else {
                Err(NoPlan::Excluded("`block` or `grid` does not multiply out"))
            }
        };
        let total = values
            .groups
            .checked_mul(values.shape.wg)
            .filter(|&items| items <= VAST)
            .ok_or(NO_VALUE)?;
        let told = stage.items.as_ref().map(|items| count(items, values)).transpose()?;
        if total == 0 || told == Some(0) {
            return Err(NoPlan::Excluded("there are no groups to launch"));
        }
        let (block, grid) =
            (spread(&stage.block, values.shape.wg)?, spread(&stage.grid, values.groups)?);
        let mut items = [0, 1, 2].map(|d| block[d] * grid[d]);
        items[0] = told.unwrap_or(items[0]);
        if self.case.shape.wg != AUTO
            && !items[0].is_multiple_of(block[0])
            && !self.device.has(Feature::NonUniform)
        {
            return Err(NoPlan::Lacks(Feature::NonUniform));
        }
        let dimensions = stage.block.len().max(stage.grid.len()).max(1);
        Ok(Geometry { dimensions, items, block: (self.case.shape.wg != AUTO).then_some(block) })
    }

    fn kernel(
        &self,
        kernels: &Kernels,
        stage: &Stage,
        values: &Values,
    ) -> Result<Arc<Kernel>, NoPlan> {
        let (target, variant) = (self.target, &self.case.variant);
        let numbers = kernels.templates(stage).flat_map(|template| template.exprs());
        let is_modern = variant
            .kernel
            .as_ref()
            .map_or(kernels.needs_opencl_2(), |it| it.needs().next().is_some());
        let newest = || is_modern.then(|| target.standards(self.device).into_iter().max())?;
        let key = KernelKey {
            second: !std::ptr::eq(stage, &kernels.first),
            element: variant.element,
            op: variant.op,
            optimise: variant.optimise,
            standard: variant.standard.or_else(newest),
            subgroup: variant.subgroup().filter(|_| target.api().dialect().binds_buffers),
            numbers: numbers
                .map(|expr| expr.eval(values).ok_or(NO_VALUE))
                .collect::<Result<_, _>>()?,
        };
        if let Some(kernel) = target.built.read().expect("no panic while locked").get(&key) {
            return Ok(kernel.clone());
        }
        let (language, mut numbers) = (kernels.language, key.numbers.iter().copied());
        let mut texts = kernels
            .templates(stage)
            .map(|template| template.fill(self.reduction, language, &mut numbers));
        let [name, prelude, append] = [(); 3].map(|()| texts.next().unwrap_or_default());
        let constants = texts.by_ref().take(stage.constants.len()).collect();
        let mut options: Vec<String> = texts.collect();
        options.extend(key.standard.map(|standard| format!("-cl-std={standard}")));
        if !key.optimise {
            options.push(target.api().dialect().no_optimisation.into());
        }
        if let Some(generated) = &variant.kernel {
            let kernel = Kernel::new(language, generated.text.as_str().into(), options, name);
            return Ok(Kernel {
                is_generated: true,
                ..kernel.specialised(constants, key.subgroup)
            }
            .into());
        }
        let mut source =
            if prelude.is_empty() { prelude } else { prelude + "\n" } + &target.text.source;
        if !append.is_empty() {
            source += &format!("#line 1 \"append\"\n{append}\n");
        }
        let kernel = Kernel::new(language, language.arrange(source, &name).into(), options, name);
        let kernel = Arc::new(kernel.specialised(constants, key.subgroup));
        let mut built = target.built.write().expect("no panic while locked");
        if built.len() >= MAX_CACHED_KERNELS {
            built.clear();
        }
        built.insert(key, kernel.clone());
        Ok(kernel)
    }
}

impl Target {
    /// The variables of expressions for a case's first launch.
    pub fn values<'a>(&self, case: &'a Case, device: &Device) -> Values<'a> {
        self.values_at(&case.variant, &case.shape, case.offset, device)
    }

    /// The groups of the first launch; 0 if there is no such number.
    pub fn groups(&self, variant: &Variant, shape: &Shape, device: &Device) -> u64 {
        self.values_at(variant, shape, 0, device).groups
    }

    /// The work-items of a group that share a line. That is also how many groups `wg` lines get: one
    /// where each has a work-item, and `wg` where each has a group.
    fn items_per_line(&self, Case { variant, shape, .. }: &Case, device: &Device) -> u64 {
        let wg = shape.wg.max(1);
        let Some(&last) = shape.form.line_dims().last() else { return wg };
        let lines = Shape { rows: 1, ..*shape }.with(last, wg).expect("a count of lines is free");
        self.groups(variant, &lines, device).clamp(1, wg)
    }

    fn values_at<'a>(
        &self,
        variant: &'a Variant,
        shape: &Shape,
        offset: u64,
        device: &Device,
    ) -> Values<'a> {
        let Device { compute_units, local_memory, .. } = *device;
        let params = &variant.params;
        let shape = Shape { wg: shape.wg.max(1), ..*shape };
        let values = Values { shape, groups: 0, offset, compute_units, local_memory, params };
        // A library's groups are not known, and most often take an element for each work-item.
        let groups = self.kernels().map_or(Ok(shape.elements().div_ceil(shape.wg)), |kernels| {
            count(&kernels.first.groups, &values)
        });
        Values { groups: groups.unwrap_or(0), ..values }
    }
}
