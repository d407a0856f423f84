//! Turns a parsed kernel into a program: gives names their places, and puts each call's body in its stead.

mod instructions;
mod polling;

use std::path::Path;

use foldhash::HashMap;

use super::memory::{self, MAX_VARIABLES};
use super::opcode::Type;
use super::parse::{self, Function, Module, Operand, Place, Statement, Variable};
use super::program::{Action, LANES, Program, Register, Source, Special, Step, Stored};
use crate::model::element::Scalar;

/// Shared memory that the driver adds to each block, and that tiles of several warps use.
const RESERVED: &str = "%reserved_smem_offset_1";
const RESERVED_BYTES: u64 = 1024;

/// Unoptimised code calls a function for everything, and each call gets a copy.
const MAX_STEPS: usize = 1 << 21;
const MAX_DEPTH: usize = 128;
const MAX_VARIABLE_BYTES: u64 = 1 << 28;

/// The register that takes unwanted results, the one with the carry flag, and the first of those that
/// hold what an instruction works out on its way. Special registers follow those.
const SINK: Register = 0;
const CARRY: Register = 1;
const SPARE: Register = 2;
const SPECIALS: Register = 10;
const DECLARED: Register = 40;

type Decoded<T> = Result<T, String>;

#[derive(Clone, Copy)]
enum Meaning<'a> {
    Register(Register),
    /// The first of the registers that `name<count>` declares, and their count.
    Registers(Register, u64),
    Address(u64),
    /// The number of a label.
    Label(u32),
    Targets(&'a [Operand<'a>]),
}

/// One copy of a function.
struct Frame<'a> {
    scopes: Vec<HashMap<&'a str, Meaning<'a>>>,
    /// The label after its call, unless it is the kernel.
    end: Option<u32>,
    /// The line of its call, which stands for its own if those are in the toolkit's headers.
    caller: u32,
}

struct Decoder<'a> {
    module: &'a Module<'a>,
    program: Program,
    frames: Vec<Frame<'a>>,
    /// The step of each label.
    labels: Vec<u32>,
    /// The variables that all frames share and that have been given an address.
    addresses: HashMap<&'a str, u64>,
    constants: HashMap<u64, u32>,
    /// The line that stands for each place in the source.
    places: HashMap<Place, u32>,
    line: u32,
    guard: Option<(Source, bool)>,
    /// The next free register, spare register and byte of local memory.
    register: Register,
    spare: Register,
    local: u64,
}

fn size_of(variable: &Variable) -> Decoded<(u64, u64)> {
    let element =
        Type::of(variable.element).ok_or_else(|| format!("the type .{}", variable.element))?;
    let bytes =
        variable.count.unwrap_or(variable.values.len() as u64).saturating_mul(element.bytes());
    match bytes <= MAX_VARIABLE_BYTES {
        true => Ok((bytes, variable.align.max(element.bytes()).max(1))),
        false => Err(format!("a variable of {bytes} bytes")),
    }
}

/// The name that the source gave to a variable, without that of its function.
fn source_name(symbol: &str) -> String {
    let full = cpp_demangle::Symbol::new(symbol)
        .ok()
        .filter(|_| symbol.starts_with("_Z"))
        .and_then(|it| it.demangle().ok());
    full.as_deref().unwrap_or(symbol).rsplit("::").next().unwrap_or(symbol).into()
}

fn special(name: &str) -> Option<Special> {
    let (stem, axis) = name.split_once('.').unwrap_or((name, ""));
    let axis = ["x", "y", "z"].iter().position(|&own| own == axis);
    Some(match stem {
        "%tid" => Special::Thread(axis?),
        "%ntid" => Special::Threads(axis?),
        "%ctaid" => Special::Block(axis?),
        "%nctaid" => Special::Blocks(axis?),
        "%laneid" => Special::Lane,
        "%warpid" => Special::Warp,
        "%lanemask_lt" => Special::LaneMask([true, false, false]),
        "%lanemask_le" => Special::LaneMask([true, true, false]),
        "%lanemask_eq" => Special::LaneMask([false, true, false]),
        "%lanemask_ge" => Special::LaneMask([false, true, true]),
        "%lanemask_gt" => Special::LaneMask([false, false, true]),
        "%dynamic_smem_size" => Special::DynamicShared,
        _ => return None,
    })
}

/// A number as an operand of this type holds it.
fn literal(word: &str, of: Type) -> Option<u64> {
    let float = of.float.filter(|it| it.bytes() >= 4);
    let bits = |scalar: Scalar| {
        Some(scalar.convert(u64::from_str_radix(&word[2..], 16).ok()?, float.unwrap_or(scalar)))
    };
    match word.get(..2) {
        Some("0f" | "0F") if float != Some(Scalar::F64) => u64::from_str_radix(&word[2..], 16).ok(),
        Some("0d" | "0D") if float != Some(Scalar::F32) => u64::from_str_radix(&word[2..], 16).ok(),
        Some("0f" | "0F") => bits(Scalar::F32),
        Some("0d" | "0D") => bits(Scalar::F64),
        _ if word == "WARP_SZ" => Some(LANES as u64),
        _ if !word.starts_with(|c: char| c.is_ascii_digit()) => None,
        _ if word.contains('.') => Some(of.float?.of_float(word.parse().ok()?)),
        _ => parse::integer(word),
    }
}

impl<'a> Decoder<'a> {
    fn frame(&mut self) -> &mut Frame<'a> {
        self.frames.last_mut().expect("the kernel has a frame")
    }

    fn declare(&mut self, name: &'a str, meaning: Meaning<'a>) {
        self.frame().scopes.last_mut().expect("a frame has a scope").insert(name, meaning);
    }

    fn push(&mut self, action: Action) {
        self.program.steps.push(Step { action, guard: self.guard, line: self.line });
    }

    fn constant(&mut self, value: u64) -> Source {
        let all = &mut self.program.constants;
        Source::Constant(*self.constants.entry(value).or_insert_with(|| {
            all.push([value; LANES]);
            all.len() as u32 - 1
        }))
    }

    fn label(&mut self) -> u32 {
        self.labels.push(0);
        self.labels.len() as u32 - 1
    }

    /// The address of a variable that all frames share. It gets one when it is first named.
    fn address_of(&mut self, variable: &'a Variable<'a>) -> Decoded<u64> {
        if let Some(&address) = self.addresses.get(variable.name) {
            return Ok(address);
        }
        let ((bytes, _), name) = (size_of(variable)?, source_name(variable.name));
        let Program { shared, globals, has_state, .. } = &mut self.program;
        if shared.len().max(globals.len()) >= MAX_VARIABLES {
            return Err(format!("more than {MAX_VARIABLES} variables"));
        }
        let number = globals.len();
        let address = match (variable.space, variable.count) {
            (".shared", None) => {
                shared[0].0 = name;
                memory::shared_address(0)
            }
            (".shared", _) => {
                shared.push((name, bytes));
                memory::shared_address(shared.len() - 1)
            }
            _ => {
                let is_compilers = ["$str", "__unnamed", "__cudart", "_ZN4cuda"]
                    .iter()
                    .any(|it| variable.name.starts_with(it));
                *has_state |= variable.space == ".global" && !is_compilers;
                globals.push(Stored { name, bytes: vec![0; bytes as usize] });
                memory::variable_address(number)
            }
        };
        self.addresses.insert(variable.name, address);
        let element = Type::of(variable.element).expect("it has a size");
        for (start, value) in
            (0..bytes as usize).step_by(element.bytes() as usize).zip(&variable.values)
        {
            let (value, width) =
                (self.value(value, element)?.to_le_bytes(), element.bytes() as usize);
            self.program.globals[number].bytes[start..start + width]
                .copy_from_slice(&value[..width]);
        }
        Ok(address)
    }

    fn meaning(&mut self, name: &'a str) -> Decoded<Meaning<'a>> {
        let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
        let number: Option<u64> = name[stem.len()..].parse().ok();
        for scope in self.frame().scopes.iter().rev() {
            match (scope.get(name), scope.get(stem), number) {
                (Some(&meaning), ..) => return Ok(meaning),
                (_, Some(&Meaning::Registers(first, count)), Some(number)) if number < count => {
                    return Ok(Meaning::Register(first + number as Register));
                }
                _ => {}
            }
        }
        if let Some(variable) = self.module.variables.get(name) {
            return self.address_of(variable).map(Meaning::Address);
        }
        if name == RESERVED {
            let shared = &mut self.program.shared;
            let address = self.addresses.entry(RESERVED).or_insert_with(|| {
                shared.push(("the scratch of cooperative groups".into(), RESERVED_BYTES));
                memory::shared_address(shared.len() - 1)
            });
            return Ok(Meaning::Address(*address));
        }
        let (wanted, specials) =
            (special(name).ok_or_else(|| format!("`{name}`"))?, &mut self.program.specials);
        let place = specials.iter().position(|it| it.1 == wanted).unwrap_or_else(|| {
            specials.push((SPECIALS + specials.len() as Register, wanted));
            specials.len() - 1
        });
        Ok(Meaning::Register(specials[place].0))
    }

    /// The value of an operand that is known before the kernel runs.
    fn value(&mut self, operand: &Operand<'a>, of: Type) -> Decoded<u64> {
        match *operand {
            Operand::Word(word, offset) => match literal(word, of) {
                Some(value) => Ok(value.wrapping_add_signed(offset)),
                None => match self.meaning(word)? {
                    Meaning::Address(address) => Ok(address.wrapping_add_signed(offset)),
                    _ => Err(format!("`{word}` in place of a value")),
                },
            },
            Operand::Negated(ref inner) => {
                let is_float =
                    matches!(**inner, Operand::Word(word, _) if parse::integer(word).is_none());
                let (value, sign) =
                    (self.value(inner, of)?, of.float.filter(|_| is_float).map(Scalar::sign_bit));
                Ok(sign.map_or(value.wrapping_neg(), |sign| value ^ sign))
            }
            _ => Err("an operand of this form".into()),
        }
    }

    fn variable(&mut self, variable: &'a Variable<'a>) -> Decoded<()> {
        let meaning = match (variable.space, variable.count) {
            (".reg", Some(count @ ..0x10_0000)) => {
                let first = self.register;
                self.register += count as Register;
                self.program.registers = self.program.registers.max(self.register as usize);
                if variable.is_numbered {
                    Meaning::Registers(first, count)
                } else {
                    Meaning::Register(first)
                }
            }
            (".local" | ".param", _) => {
                let (bytes, align) = size_of(variable)?;
                self.local = self.local.next_multiple_of(align) + bytes;
                self.program.local_bytes = self.program.local_bytes.max(self.local);
                Meaning::Address(memory::LOCAL + self.local - bytes)
            }
            _ => Meaning::Address(self.address_of(variable)?),
        };
        self.declare(variable.name, meaning);
        Ok(())
    }

    /// Notes where the next steps come from. What the toolkit's headers do is put on the line that calls them.
    fn source(&mut self, own: Place, outer: Option<Place>) {
        let path = self.module.files.get(&own[0]).copied().unwrap_or_default();
        let is_toolkits = path.contains("/include/")
            && ["cuda", "nvidia", "targets"].iter().any(|it| path.contains(it))
            || ["__nv_nvrtc", "foldfuzz_prelude"].iter().any(|it| path.contains(it));
        self.line = match outer.and_then(|outer| self.places.get(&outer)) {
            _ if own[1] == 0 => self.line,
            Some(&line) if is_toolkits => line,
            None if is_toolkits => self.frame().caller,
            _ => {
                let text = format!(
                    "{}:{}",
                    Path::new(path).file_name().unwrap_or_default().display(),
                    own[1]
                );
                let lines = &mut self.program.lines;
                lines.iter().rposition(|known| *known == text).unwrap_or_else(|| {
                    lines.push(text);
                    lines.len() - 1
                }) as u32
            }
        };
        self.places.insert(own, self.line);
    }

    fn block(&mut self, statements: &'a [Statement<'a>]) -> Decoded<()> {
        let before = (self.register, self.local);
        self.frame().scopes.push(HashMap::default());
        for statement in statements {
            match statement {
                Statement::Label(name) => {
                    let label = self.label();
                    self.declare(name, Meaning::Label(label));
                }
                Statement::Targets(name, labels) => self.declare(name, Meaning::Targets(labels)),
                _ => {}
            }
        }
        for statement in statements {
            match statement {
                Statement::Block(inner) => self.block(inner)?,
                Statement::Label(name) => {
                    if let Meaning::Label(label) = self.meaning(name)? {
                        self.labels[label as usize] = self.program.steps.len() as u32;
                    }
                }
                Statement::Targets(..) => {}
                Statement::Variable(variable) => self.variable(variable)?,
                &Statement::Source(own, outer) => self.source(own, outer),
                Statement::Instruction(instruction) => self.instruction(instruction),
            }
            if self.program.steps.len() > MAX_STEPS {
                return Err(format!("a kernel of more than {MAX_STEPS} instructions"));
            }
        }
        self.frame().scopes.pop();
        (self.register, self.local) = before;
        Ok(())
    }

    /// Decodes a function's body where it is called. Its parameters are the caller's variables.
    fn call(
        &mut self,
        function: &'a Function<'a>,
        results: &[Operand<'a>],
        arguments: &[Operand<'a>],
    ) -> Decoded<()> {
        let body = function.body.as_ref().ok_or("a call of a function that the source lacks")?;
        if self.frames.len() >= MAX_DEPTH {
            return Err("recursion".into());
        }
        let mut scope = HashMap::default();
        for (own, given) in
            function.results.iter().zip(results).chain(function.parameters.iter().zip(arguments))
        {
            scope.insert(own.name, Meaning::Address(self.value(given, Type::U64)?));
        }
        let (end, caller) = (self.label(), self.line);
        if let Some((predicate, value)) = self.guard {
            self.guard = Some((predicate, !value));
            self.push(Action::Jump(end));
        }
        self.frames.push(Frame { scopes: vec![scope], end: Some(end), caller });
        let decoded = self.block(body);
        self.frames.pop();
        (self.labels[end as usize], self.line) = (self.program.steps.len() as u32, caller);
        decoded
    }
}

/// The error says what the simulator cannot take. An unknown instruction is one only if it is reached.
pub fn decode(text: &str, name: &str) -> Decoded<Program> {
    let module = &parse::parse(text)?;
    let kernel =
        module.functions.get(name).ok_or_else(|| format!("the PTX has no kernel `{name}`"))?;
    let directive = |names: &[&str]| kernel.directives.iter().find(|it| names.contains(&it.0));
    if directive(&[".explicitcluster", ".reqnctapercluster"]).is_some() {
        return Err("the simulator has no clusters".into());
    }
    let mut program = Program {
        registers: DECLARED as usize,
        shared: vec![("the dynamic shared memory".into(), 0)],
        max_threads: directive(&[".maxntid", ".reqntid"])
            .map_or(u64::MAX, |it| it.1.iter().product()),
        lines: vec!["an unknown line".into()],
        ..Program::default()
    };
    let (mut scope, mut end) = (HashMap::default(), 0u64);
    for parameter in &kernel.parameters {
        let (bytes, align) = size_of(parameter)?;
        end = end.next_multiple_of(align) + bytes;
        program.parameters.push((end - bytes, bytes));
        scope.insert(parameter.name, Meaning::Address(memory::PARAMETERS + end - bytes));
    }
    let (labels, addresses, constants, places) = Default::default();
    let frames = vec![Frame { scopes: vec![scope], end: None, caller: 0 }];
    let (line, guard, register, spare, local) = (0, None, DECLARED, SPARE, 0);
    let mut decoder = Decoder {
        module,
        program,
        frames,
        labels,
        addresses,
        constants,
        places,
        line,
        guard,
        register,
        spare,
        local,
    };
    decoder
        .block(kernel.body.as_deref().unwrap_or_default())
        .map_err(|what| format!("the simulator cannot take {what}"))?;
    decoder.guard = None;
    decoder.push(Action::Exit);
    let Decoder { mut program, labels, .. } = decoder;
    for step in &mut program.steps {
        if let Action::Jump(label) = &mut step.action {
            *label = labels[*label as usize];
        }
    }
    polling::mark(&mut program);
    Ok(program)
}
