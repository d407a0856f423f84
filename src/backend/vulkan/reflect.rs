//! Reads from a module of SPIR-V what its entry point takes, and what it needs of a device.

use foldhash::{HashMap, HashSet};
use itertools::Itertools;
use rspirv::dr::{self, Instruction, Module, Operand};
use rspirv::spirv::{BuiltIn, Decoration, ExecutionMode, ExecutionModel, Op, StorageClass};

use super::fit;
use super::shader::{Shader, Specialised};
use crate::backend::runtime::Unbuilt;
use crate::model::element::Scalar;
use crate::model::outcome::{Outcome, Verdict};
use crate::model::shader::{Binding, Constant, DEFAULT, Field, Interface};

/// An array of more elements than this is read as an open one.
const LONG_ARRAY: u64 = 64;

/// The operand of an instruction as an id or a number, whatever its kind.
fn word(instruction: &Instruction, place: usize) -> u64 {
    match instruction.operands.get(place) {
        Some(&(Operand::IdRef(word) | Operand::LiteralBit32(word))) => word.into(),
        Some(&Operand::LiteralBit64(word)) => word,
        _ => 0,
    }
}

fn id(instruction: &Instruction, place: usize) -> u32 {
    word(instruction, place) as u32
}

fn kernels(module: &Module) -> impl Iterator<Item = (usize, &str)> {
    let all = module.entry_points.iter().enumerate();
    let own =
        all.filter(|it| it.1.operands[0] == Operand::ExecutionModel(ExecutionModel::GLCompute));
    own.map(|(place, entry)| (place, entry.operands[2].unwrap_literal_string()))
}

/// The place of a kernel among the module's entry points.
pub fn entry_point(module: &Module, name: &str) -> Option<usize> {
    kernels(module).find(|it| it.1 == name).map(|it| it.0)
}

/// A type or a variable, and perhaps one of its members.
type Subject = (u32, Option<u32>);

#[derive(Default)]
pub struct Reader<'a> {
    definitions: HashMap<u32, &'a Instruction>,
    names: HashMap<Subject, &'a str>,
    decorations: HashMap<(Subject, Decoration), u64>,
    /// The integer and boolean constants, once they are specialised.
    values: HashMap<u32, i64>,
    /// The ids that the entry point's code mentions, and those of them whose length it asks for.
    used: HashSet<u32>,
    measured: HashSet<u32>,
}

impl<'a> Reader<'a> {
    pub fn read(words: Vec<u32>, entry: &str, given: &[String]) -> Result<Shader, Unbuilt> {
        let module = &dr::load_words(&words)
            .map_err(|it| Unbuilt::Rejected(format!("the SPIR-V cannot be read: {it}")))?;
        let missing = || Unbuilt::Missing(kernels(module).map(|it| it.1.into()).collect());
        let function = id(&module.entry_points[entry_point(module, entry).ok_or_else(missing)?], 1);
        let mut reader = Reader::index(module);
        reader.follow(module, function);
        let specialisation = reader.specialise(module, given).map_err(Unbuilt::Misdescribed)?;
        let (block, width) = reader.local_size(module, function);
        let mut interface =
            Interface { constants: reader.constants(module, width), ..Interface::default() };
        let mut shared_bytes = 0u64;
        for variable in
            module.types_global_values.iter().filter(|it| it.class.opcode == Op::Variable)
        {
            let own = variable.result_id.unwrap_or(0);
            let of = reader.definition(variable.result_type.unwrap_or(0)).map_or(0, |it| id(it, 1));
            match (variable.operands[0].unwrap_storage_class(), reader.used.contains(&own)) {
                (StorageClass::PushConstant, is_used) if is_used || interface.pushed.is_empty() => {
                    interface.pushed.clear();
                    reader.flatten(
                        of,
                        0,
                        reader.name((own, None)),
                        u64::MAX,
                        &mut interface.pushed,
                    );
                }
                (StorageClass::Workgroup, true) => {
                    shared_bytes = shared_bytes.saturating_add(reader.bytes(of))
                }
                (
                    class @ (StorageClass::Uniform
                    | StorageClass::StorageBuffer
                    | StorageClass::UniformConstant),
                    true,
                ) => {
                    interface
                        .bindings
                        .push(reader.binding(own, of, class).map_err(Unbuilt::Misdescribed)?);
                }
                _ => {}
            }
        }
        interface.bindings.sort_by_key(|it| it.number);
        let is_empty = |it: &Instruction| {
            it.class.opcode == Op::TypeArray
                && reader.values.get(&id(it, 1)).is_some_and(|&length| length < 1)
        };
        if block.contains(&0) || module.types_global_values.iter().any(is_empty) {
            let why =
                "with these constants an array or the group has no elements, which Vulkan forbids";
            return Err(Outcome::because(Verdict::Excluded, why).into());
        }
        let capabilities =
            module.capabilities.iter().map(|it| it.operands[0].unwrap_capability()).collect();
        let [counts_subgroups, numbers_subgroups] = [BuiltIn::NumSubgroups, BuiltIn::SubgroupId]
            .map(|which| reader.used.iter().any(|&own| reader.is_built_in(own, which)));
        Ok(Shader {
            counts_subgroups,
            numbers_subgroups,
            entry: entry.into(),
            interface,
            specialisation,
            capabilities,
            block,
            shared_bytes,
            words,
        })
    }

    fn index(module: &'a Module) -> Self {
        let mut reader = Self::default();
        reader
            .definitions
            .extend(module.types_global_values.iter().filter_map(|it| Some((it.result_id?, it))));
        for instruction in module.debug_names.iter().chain(&module.annotations) {
            let is_of_member =
                matches!(instruction.class.opcode, Op::MemberName | Op::MemberDecorate);
            let (subject, next) = (
                (id(instruction, 0), is_of_member.then(|| id(instruction, 1))),
                1 + usize::from(is_of_member),
            );
            match instruction.operands.get(next..).unwrap_or_default() {
                [Operand::LiteralString(name)] => _ = reader.names.insert(subject, name),
                [Operand::Decoration(kind), Operand::BuiltIn(which)] => {
                    _ = reader.decorations.insert((subject, *kind), *which as u64)
                }
                [Operand::Decoration(kind), ..] => {
                    _ = reader.decorations.insert((subject, *kind), word(instruction, next + 1))
                }
                _ => {}
            }
        }
        reader
    }

    /// Notes what a function and those that it calls mention.
    fn follow(&mut self, module: &Module, function: u32) {
        let own = module.functions.iter().filter(|it| it.def_id() == Some(function));
        for instruction in own.flat_map(|it| it.all_inst_iter()) {
            self.measured
                .extend((instruction.class.opcode == Op::ArrayLength).then(|| id(instruction, 0)));
            for mentioned in instruction.operands.iter().filter_map(Operand::id_ref_any) {
                if self.used.insert(mentioned) && instruction.class.opcode == Op::FunctionCall {
                    self.follow(module, mentioned);
                }
            }
        }
    }

    fn definition(&self, id: u32) -> Option<&'a Instruction> {
        self.definitions.get(&id).copied()
    }

    fn name(&self, subject: Subject) -> &'a str {
        self.names.get(&subject).copied().unwrap_or_default()
    }

    fn decoration(&self, subject: Subject, kind: Decoration) -> Option<u64> {
        self.decorations.get(&(subject, kind)).copied()
    }

    fn is_built_in(&self, id: u32, which: BuiltIn) -> bool {
        self.decoration((id, None), Decoration::BuiltIn) == Some(which as u64)
    }

    fn scalar(&self, of: u32) -> Option<Scalar> {
        let of = self.definition(of)?;
        let sign = if word(of, 1) == 1 { 'i' } else { 'u' };
        match of.class.opcode {
            Op::TypeBool => Some(Scalar::Bool),
            Op::TypeInt => format!("{sign}{}", word(of, 0)).parse().ok(),
            Op::TypeFloat => format!("f{}", word(of, 0)).parse().ok(),
            _ => None,
        }
    }

    /// Works out the constants, and gives the bits of those that are `given`.
    fn specialise(
        &mut self,
        module: &Module,
        given: &[String],
    ) -> Result<Vec<Specialised>, String> {
        let mut all = Vec::new();
        for constant in &module.types_global_values {
            let (Some(own), Some(scalar)) =
                (constant.result_id, constant.result_type.and_then(|of| self.scalar(of)))
            else {
                continue;
            };
            let number = self.decoration((own, None), Decoration::SpecId);
            let text =
                number.and_then(|number| given.get(number as usize)).filter(|it| *it != DEFAULT);
            let bits = match (text.zip(number), constant.class.opcode) {
                (Some((text, number)), _) => {
                    let bits = fit::constant(text, number, scalar)?;
                    let bytes = if scalar == Scalar::Bool { 4 } else { scalar.bytes() };
                    all.push(Specialised { number: number as u32, bytes, bits });
                    Some(bits)
                }
                (_, Op::Constant | Op::SpecConstant) => Some(word(constant, 0)),
                (_, Op::ConstantTrue | Op::SpecConstantTrue) => Some(1),
                (_, Op::ConstantFalse | Op::SpecConstantFalse) => Some(0),
                (_, Op::SpecConstantOp) => self.evaluate(constant).map(|value| value as u64),
                _ => None,
            };
            let value = bits
                .filter(|_| !scalar.is_float())
                .map(|bits| scalar.integer(bits & scalar.mask()) as i64);
            self.values.extend(value.map(|value| (own, value)));
        }
        Ok(all.into_iter().unique_by(|it| it.number).collect())
    }

    /// The value of an expression of constants, if it is of a kind that sizes arrays.
    fn evaluate(&self, expression: &Instruction) -> Option<i64> {
        let Some(&Operand::LiteralSpecConstantOpInteger(op)) = expression.operands.first() else {
            return None;
        };
        let value = |place| self.values.get(&id(expression, place)).copied();
        let (a, b) = (value(1), value(2));
        match op {
            Op::CompositeExtract => {
                let part = id(self.definition(id(expression, 1))?, word(expression, 2) as usize);
                self.values.get(&part).copied()
            }
            Op::SConvert | Op::UConvert => a,
            Op::IAdd => a?.checked_add(b?),
            Op::ISub => a?.checked_sub(b?),
            Op::IMul => a?.checked_mul(b?),
            Op::UDiv | Op::SDiv => a?.checked_div(b?),
            Op::UMod | Op::SMod | Op::SRem => a?.checked_rem(b?),
            Op::ShiftLeftLogical => a?.checked_shl(b? as u32),
            Op::ShiftRightLogical | Op::ShiftRightArithmetic => a?.checked_shr(b? as u32),
            Op::BitwiseAnd | Op::LogicalAnd => Some(a? & b?),
            Op::BitwiseOr | Op::LogicalOr => Some(a? | b?),
            Op::Select => value(if a? != 0 { 2 } else { 3 }),
            Op::IEqual => Some((a? == b?).into()),
            Op::INotEqual => Some((a? != b?).into()),
            Op::ULessThan | Op::SLessThan => Some((a? < b?).into()),
            Op::ULessThanEqual | Op::SLessThanEqual => Some((a? <= b?).into()),
            Op::UGreaterThan | Op::SGreaterThan => Some((a? > b?).into()),
            Op::UGreaterThanEqual | Op::SGreaterThanEqual => Some((a? >= b?).into()),
            _ => None,
        }
    }

    /// The local size, and the id of its first side if that is a constant.
    fn local_size(&self, module: &Module, function: u32) -> ([u64; 3], Option<u32>) {
        let of_ids = |holder, first: usize| {
            let sides = [0, 1, 2].map(|side| id(holder, first + side));
            (
                sides.map(|it| self.values.get(&it).map_or(1, |&side| side.max(0) as u64)),
                Some(sides[0]),
            )
        };
        // The built-in constant, where there is one, overrides the mode.
        let is_size = |own| self.is_built_in(own, BuiltIn::WorkgroupSize);
        let built_in =
            module.types_global_values.iter().find(|it| it.result_id.is_some_and(is_size));
        let mut modes = module.execution_modes.iter().filter(|it| id(it, 0) == function);
        let stated = modes.find_map(|mode| match mode.operands[1] {
            Operand::ExecutionMode(ExecutionMode::LocalSize) => {
                Some(([2, 3, 4].map(|it| word(mode, it)), None))
            }
            Operand::ExecutionMode(ExecutionMode::LocalSizeId) => Some(of_ids(mode, 2)),
            _ => None,
        });
        built_in.map(|it| of_ids(it, 0)).or(stated).unwrap_or(([1; 3], None))
    }

    fn constants(&self, module: &Module, width: Option<u32>) -> Vec<Constant> {
        let number = |own| self.decoration((own, None), Decoration::SpecId).map(|it| it as u32);
        let all = module.types_global_values.iter().filter_map(|constant| {
            let own = constant.result_id?;
            let (name, is_width) =
                (self.name((own, None)).into(), width.and_then(number) == number(own));
            Some(Constant { number: number(own)?, name, is_width, has_default: true })
        });
        all.sorted_by_key(|it| (it.number, it.name.is_empty())).unique_by(|it| it.number).collect()
    }

    fn length(&self, array: &Instruction) -> u64 {
        self.values.get(&id(array, 1)).map_or(1, |&length| length.max(0) as u64)
    }

    /// The least memory that a type takes.
    fn bytes(&self, of: u32) -> u64 {
        let Some(own) = self.definition(of) else { return 0 };
        let first = || self.bytes(id(own, 0));
        match own.class.opcode {
            Op::TypeVector | Op::TypeMatrix => first() * word(own, 1),
            Op::TypeArray => first().saturating_mul(self.length(own)),
            Op::TypeStruct => (0..own.operands.len())
                .map(|it| self.bytes(id(own, it)))
                .fold(0, u64::saturating_add),
            _ => self.scalar(of).map_or(0, Scalar::bytes),
        }
    }

    /// Adds the scalars of a type that lies at `offset`. Says whether it has an array that is open, or
    /// longer than `longest`.
    fn flatten(
        &self,
        of: u32,
        offset: u64,
        name: &str,
        longest: u64,
        fields: &mut Vec<Field>,
    ) -> bool {
        let Some(own) = self.definition(of) else { return false };
        let (part, mut is_open) = (id(own, 0), false);
        match own.class.opcode {
            Op::TypeStruct => {
                for member in 0..own.operands.len() {
                    let subject = (of, Some(member as u32));
                    let at = offset + self.decoration(subject, Decoration::Offset).unwrap_or(0);
                    let name = Some(self.name(subject)).filter(|it| !it.is_empty()).unwrap_or(name);
                    is_open |= self.flatten(id(own, member), at, name, longest, fields);
                }
            }
            Op::TypeArray | Op::TypeRuntimeArray | Op::TypeMatrix => {
                let length = if own.class.opcode == Op::TypeMatrix {
                    word(own, 1)
                } else {
                    self.length(own)
                };
                let stride = self
                    .decoration((of, None), Decoration::ArrayStride)
                    .unwrap_or(self.bytes(part).next_power_of_two());
                is_open = own.class.opcode == Op::TypeRuntimeArray || length > longest;
                for index in 0..if is_open { 1 } else { length } {
                    is_open |= self.flatten(part, offset + index * stride, name, longest, fields);
                }
            }
            opcode => {
                let (scalar, lanes) =
                    if opcode == Op::TypeVector { (part, word(own, 1)) } else { (of, 1) };
                // What is no scalar is an address.
                let scalar = self.scalar(scalar).unwrap_or(Scalar::U64);
                let field = |lane| Field {
                    name: name.into(),
                    offset: offset + lane * scalar.bytes(),
                    scalar,
                    lanes: lanes as u8,
                };
                fields.extend((0..lanes).map(field));
            }
        }
        is_open
    }

    fn binding(&self, variable: u32, of: u32, class: StorageClass) -> Result<Binding, String> {
        let (subject, mut fields) = ((variable, None), Vec::new());
        let is_open = self.flatten(of, 0, self.name(subject), LONG_ARRAY, &mut fields);
        let number = self.decoration(subject, Decoration::Binding).unwrap_or(0) as u32;
        let names = [self.name(subject), fields.last().map_or("", |it| &it.name)];
        let name = names
            .into_iter()
            .find(|it| !it.is_empty())
            .map_or(format!("binding {number}"), String::from);
        let Some(block) = self.definition(of).filter(|it| it.class.opcode == Op::TypeStruct) else {
            return Err(format!(
                "`{name}` is an image, a sampler or an array of buffers, which a target file cannot pass"
            ));
        };
        if let Some(set @ 1..) = self.decoration(subject, Decoration::DescriptorSet) {
            return Err(format!("`{name}` is in set {set}, and `args` fills only set 0"));
        }
        let is_uniform = class == StorageClass::Uniform
            && self.decoration((of, None), Decoration::Block).is_some();
        let is_constant = |subject| self.decoration(subject, Decoration::NonWritable).is_some();
        let mut members = (0..block.operands.len() as u32).map(|member| (of, Some(member)));
        let is_read_only = is_uniform || is_constant(subject) || members.all(is_constant);
        let is_measured = self.measured.contains(&variable);
        Ok(Binding { number, name, is_uniform, is_read_only, is_measured, is_open, fields })
    }
}
