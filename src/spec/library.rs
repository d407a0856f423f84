//! Reads the target file of a library.

mod call;
mod comparison;
mod handshake;
mod python;

use std::path::Path;

use anyhow::Result;
use itertools::Itertools;
use strum::VariantArray;

use self::python::ASKS;
use super::Target;
use super::expr::{Expr, Names, number};
use super::fused::{self, read_ops, split_function};
use super::invariants;
use super::keys::{self, Code, Scope, Spec};
use super::lines::LineKeys;
use super::named::{self, Declared};
use super::reductions::read_reductions;
use super::signature::{Dims, Signature, Tensor, TypeName, Usage};
use super::source::{Joiner, Location};
use super::table::{Checked, Item, Table};
use crate::model::adapter::{Adapter, Array, Compiler, Function, Program};
use crate::model::api::Api;
use crate::model::case::{Variant, View};
use crate::model::element::Scalar;
use crate::model::operator::Operator;
use crate::model::plan::Holds;
use crate::model::shape::Dim;

/// The keys that stand in place of `source`.
const PROGRAMS: [&str; 3] = ["command", "python", "adapter"];

/// The keys that a handshake may supply, where the file does not.
#[rustfmt::skip]
const OFFERED: [&str; 25] = [
    "types", "ops", "acc", "nan", "ties", "infinities", "empty", "align", "wg", "device", "max_size",
    "max_wg", "formulas", "array", "arguments", "protocol", "configs", "compiles", "compile_ms",
    "version", "foreign", "interpreted", "modules", "reference_arguments", "numbers",
];
#[rustfmt::skip]
const OTHER_KEYS: [&str; 22] = [
    "compiler", "options", "params", "require", "install", "format", "shape", "gives", "result", "strides", "start", "takes",
    "views", "also", "calls", "subnormals", "definition", "returns", "guessed", "inputs", "grad", invariants::KEY,
];

/// Each set of options is built when the target is loaded.
const MAX_BUILDS: usize = 16;

#[derive(Debug)]
pub struct Library {
    program: Program,
    /// Words in which `{type}`, `{op}` and `params` are filled in.
    options: Vec<String>,
    api: Option<Api>,
    install: Option<String>,
    pub takes_wg: bool,
    max_size: u64,
    max_wg: u64,
    /// Whether a result is defined for no elements.
    empty: bool,
    formulas: bool,
    /// The layouts that its input may have.
    pub views: Vec<View>,
    batched: bool,
    /// What the values of the parameter `config` stand for.
    configs: Vec<String>,
    /// Calls for which these differ are compiled apart, each in this many milliseconds.
    compiles: Vec<Expr>,
    compile_ms: Option<Expr>,
    /// Integers in its code, the likeliest to decide on a path first.
    pub numbers: Vec<u64>,
    /// The libraries' names and versions, such as `torch-2.11.0,triton-3.6.0`.
    version: Option<String>,
    /// The library's function for each operator that names one.
    calls: Vec<(Operator, String)>,
}

pub fn describes_one(table: &Table) -> bool {
    table.get("source").is_none() && PROGRAMS.iter().any(|key| table.get(key).is_some())
}

/// The text of the adapter or the Python file that a target names.
pub fn source(table: &Table, location: Location, folder: &Path) -> Checked<String> {
    if let Some(item) = table.get("python") {
        return item.parse(|text| location.read_beside(folder, &split_function("python", text)?.0));
    }
    let Some(item) = table.get("adapter") else { return Ok(String::new()) };
    let folders = keys::part_includes(keys::option_words(table)?).0;
    let mut joiner = Joiner::new(location, folders.iter().map(|name| folder.join(name)).collect());
    item.parse(|name| {
        joiner.add(&location.find_beside(folder, name)?).map_err(|error| format!("{error:#}"))
    })?;
    Ok(joiner.text)
}

fn read_program(table: &Table, ops: &[Operator], params: &[String]) -> Checked<Program> {
    let mut given = PROGRAMS.iter().filter_map(|&key| Some((key, table.get(key)?)));
    let (key, item) = given.next().expect("the table describes a library");
    if let Some((other, item)) = given.next() {
        return Err(item.error(format!("choose between `{key}` and `{other}`")));
    }
    for (needs, keys) in [("adapter", ["compiler", "options"]), ("python", ["array", "views"])] {
        if let Some(item) = keys.iter().find_map(|key| table.get(key)).filter(|_| key != needs) {
            return Err(item.error(format!("this key has a meaning only beside `{needs}`")));
        }
    }
    Ok(match key {
        "command" if !item.is_list() || item.list().is_empty() => {
            return Err(item.error("`command` is a list, such as [\"./adapter\", \"--flag\"]"));
        }
        "command" => Program::Command(table.each("command", Item::text)?),
        "adapter" => {
            let usual = if item.text()?.ends_with(".cu") { Compiler::Nvcc } else { Compiler::Cxx };
            let named = table.optional("compiler", |item| item.choice(Compiler::VARIANTS))?;
            Program::Compiled(named.unwrap_or(usual))
        }
        _ => {
            let (file, name) = item.parse(|text| split_function("python", text))?;
            Program::Python(Box::new(Function {
                file,
                name,
                array: table.optional("array", |item| item.choice(Array::VARIANTS))?,
                arguments: read_arguments(table)?,
                ops: ops.iter().map(Operator::to_string).collect(),
                params: params.to_vec(),
                foreign: table.truth("foreign", false)?,
                interpreted: table.truth("interpreted", false)?,
                asks: table.optional("returns", Item::text)?.as_deref() == Some(ASKS),
                comparison: None,
                definition: table.optional("definition", Item::text)?.unwrap_or_default(),
            }))
        }
    })
}

/// The parameters of a Python function after the first, each with what it is given.
fn read_arguments(table: &Table) -> Checked<Vec<(String, String)>> {
    let arguments = table.optional("arguments", Item::text)?.unwrap_or_default();
    let pairs = arguments.split(',').filter_map(|pair| pair.split_once(':'));
    Ok(pairs.map(|(name, given)| (name.into(), given.into())).collect())
}

/// What the library takes, by its `takes` or by a function's parameters, and what it gives.
fn read_signature(table: &Table, lines: LineKeys, views: &[View]) -> Checked<Signature> {
    let listed = table.each("takes", |item| item.choice(&["weight", "bias", "eps", "label"]))?;
    let arguments = read_arguments(table)?;
    let takes = |word| listed.contains(&word) || arguments.iter().any(|it| it.1 == word);
    let only = |used_by, tensor| Tensor { used_by, ..tensor };
    // A library may work in place, so only the poison around its input must stay.
    let operand = |number| Tensor { usage: Usage::Consume, ..Tensor::operand(number) };
    let output = |word, holds, of| Tensor::written(word, Usage::Write(holds), of, Dims::Results);
    let long = TypeName::Fixed(Scalar::I64.into());

    let mut inputs = vec![operand(0)];
    if read_ops(table)?.iter().any(|op| op.0.operands() == 2) {
        inputs.push(only(|op| op.operands() == 2, operand(1)));
    }
    inputs.extend(lines.form.is_ragged().then(|| Tensor::offsets(long)));
    let optional = [
        only(Operator::is_weighted, Tensor::weight(TypeName::Input)),
        only(
            |op| op.is_weighted() && (op.centres() || op.is_user_defined()),
            Tensor::bias(TypeName::Input),
        ),
        only(Operator::is_user_defined, Tensor::label(long)),
    ];
    inputs.extend(optional.into_iter().filter(|tensor| takes(tensor.name)));
    let padded = [(Dim::Step, View::Strided), (Dim::Pitch, View::Sliced)];
    Ok(Signature {
        dims: lines
            .dims(Names::default(), |dim| views.iter().any(|&view| padded.contains(&(dim, view)))),
        inputs,
        outputs: vec![
            only(|op| !op.is_arg(), output("out", Holds::Values, TypeName::Result)),
            only(Operator::is_arg, output("index", Holds::Positions, long)),
        ],
        eps: takes("eps").then_some(TypeName::Fixed(Scalar::F32.into())),
    })
}

fn read_calls(item: Item) -> Checked<Vec<(Operator, String)>> {
    let table =
        item.table().ok_or_else(|| item.error("write calls = { sum = \"library::sum\" }"))?;
    let call = |(op, item): (&str, Item)| {
        Ok((
            op.parse().map_err(|_| item.error(format!("`{op}` is not an operator")))?,
            item.text()?,
        ))
    };
    table.entries().map(call).collect()
}

fn read_device(item: Item) -> Checked<Api> {
    let apis = Api::VARIANTS.iter().filter(|api| !api.dialect().binds_buffers);
    let word = item.choice(&apis.map(|api| api.dialect().word).collect_vec())?;
    Ok(Api::of_word(word).expect("it was one of them"))
}

/// Each distinct list of options that the values of `params` give, for no type or operator.
fn builds(options: &[String], params: &[(&'static str, Vec<i64>)]) -> Vec<Vec<String>> {
    let values = params.iter().map(|(name, values)| values.iter().map(|&it| (*name, it)));
    values
        .multi_cartesian_product()
        .map(|params| fill(options, &params, ["none"; 2]))
        .unique()
        .collect()
}

fn fill(options: &[String], params: &[(&str, i64)], [element, op]: [&str; 2]) -> Vec<String> {
    let set = |word: String, (name, value): &(&str, i64)| {
        word.replace(&format!("{{{name}}}"), &value.to_string())
    };
    let words = options.iter().map(|word| word.replace("{type}", element).replace("{op}", op));
    words.map(|word| params.iter().fold(word, set)).collect()
}

fn read_options(table: &Table, params: &[(&'static str, Vec<i64>)]) -> Checked<Vec<String>> {
    let options = keys::part_includes(keys::option_words(table)?).1;
    let builds = builds(&options, params);
    let problem = match builds[0].iter().find(|word| word.contains('{')) {
        Some(word) => {
            format!("in `{word}`, only `type`, `op` or a name from `params` can be filled in")
        }
        None if builds.len() > MAX_BUILDS => {
            format!("these options need more than {MAX_BUILDS} builds")
        }
        None => return Ok(options),
    };
    Err(table.need("options", "")?.error(problem))
}

/// Until the handshake has supplied `types` and `ops`, the result has no reductions.
pub fn read(table: &Table) -> Checked<Spec> {
    table
        .allow_only(&[&PROGRAMS[..], &OFFERED, &OTHER_KEYS, &fused::KEYS, &named::KEYS].concat())?;
    keys::check_format(table)?;
    let mut params = table.optional("params", keys::read_params)?.unwrap_or_default();
    let words = |item: Item| {
        Ok(item.text()?.split(';').filter(|word| !word.is_empty()).map(str::to_owned).collect_vec())
    };
    let configs = table.each("configs", words)?.concat();
    if !configs.is_empty() && params.iter().all(|param| param.0 != "config") {
        params.push(("config", (0..configs.len() as i64).collect()));
    }
    if params.iter().map(|param| param.1.len()).product::<usize>() > keys::MAX_COMBINATIONS {
        let message = format!(
            "{} autotune configurations, with `params`, make more than {} combinations",
            configs.len(),
            keys::MAX_COMBINATIONS
        );
        return Err(table.need("configs", "")?.error(message));
    }
    let lines = LineKeys::read(table)?;
    let mut views = table.each("views", |item| item.choice(View::VARIANTS))?;
    if table.truth("strides", false)? {
        if !lines.form.has(Dim::Step) {
            return Err(table.need("strides", "")?.error("segments have no `step` and no `pitch`"));
        }
        views.extend([View::Sliced, View::Strided]);
    }
    views.retain(|view| match view {
        _ if lines.named => true,
        View::Offset => true,
        View::Strided => lines.form.has(Dim::Step),
        // The others rearrange the rows of an array.
        _ => lines.form.has(Dim::Pitch),
    });
    let declared = Declared::read(table, &params)?;
    let names = declared.names();
    let ops = read_ops(table)?.into_iter().map(|op| op.0).collect_vec();
    let mut program = read_program(table, &ops, names.params)?;
    let signature = match lines.named {
        true => comparison::read(table, Scope { names, lines }, &mut program)?,
        false => read_signature(table, lines, &views)?,
    };
    let offset = (views.contains(&View::Offset) && !lines.named).then_some(1);
    let implied = if let Program::Compiled(compiler) = program { compiler.api() } else { None };
    let limit = |key| Ok(table.optional(key, |item| item.parse(number))?.unwrap_or(u64::MAX));
    let scope = Scope { names, lines };
    let compiles = |item: Item| {
        item.parse(|text| {
            text.split(';').map(|text| Expr::parse(text, names)).collect::<Result<Vec<_>, _>>()
        })
    };
    let api = table.optional("device", read_device)?.or(implied);
    let library = Library {
        program,
        views,
        configs,
        numbers: table
            .each("numbers", |item| {
                item.parse(|text| text.split(';').map(number).collect::<Result<Vec<_>, _>>())
            })?
            .concat(),
        version: table.optional("version", Item::text)?,
        calls: table.optional("calls", read_calls)?.unwrap_or_default(),
        batched: table.optional("protocol", |item| item.choice(&[1, 2]))? == Some(2)
            && api.is_none_or(|api| api.dialect().shares_memory)
            && !lines.named,
        compiles: table.each("compiles", compiles)?.concat(),
        compile_ms: table.optional("compile_ms", |item| scope.expr(item))?,
        options: read_options(table, &params)?,
        api,
        install: table.optional("install", Item::text)?,
        takes_wg: table.truth("wg", false)?,
        max_size: limit("max_size")?,
        max_wg: limit("max_wg")?,
        empty: table.truth("empty", true)?,
        formulas: table.truth("formulas", false)?,
    };

    let reductions = match table.get("types").filter(|_| !ops.is_empty()) {
        Some(types) => {
            let mut reductions = read_reductions(table, &signature, None, lines, false, &[])?;
            if matches!(library.program, Program::Python(_)) {
                python::widen(table, &mut reductions)?;
            }
            if reductions.iter().any(|it| it.element.lanes > 1 || it.acc.lanes > 1) {
                return Err(types.error("a library target takes scalar types only"));
            }
            reductions
        }
        _ => Vec::new(),
    };
    Ok(Spec {
        api: library.api.unwrap_or_default(),
        require: table.optional("require", |item| scope.expr(item))?,
        lines,
        signature,
        reference: fused::read_reference(table)?,
        guessed: table.truth("guessed", false)?,
        partial: false,
        align: table.optional("align", |item| item.parse(keys::parse_align))?.or(offset),
        also: table.each("also", Item::text)?,
        invariants: invariants::read(table)?,
        code: Code::Library(library.into()),
        reductions,
        params,
        named: declared.dims,
    })
}

impl Target {
    pub(super) fn library(&self) -> Option<&Library> {
        if let Code::Library(library) = &self.spec.code { Some(library) } else { None }
    }

    pub fn is_python(&self) -> bool {
        self.library().is_some_and(|it| matches!(it.program, Program::Python(_)))
    }

    pub fn is_users_function(&self) -> bool {
        self.is_python() && !self.is_built_in()
    }

    /// Whether it is a user's function whose library compiles as it runs.
    pub fn is_compiling_function(&self) -> bool {
        self.is_users_function() && self.library().is_some_and(|it| it.compile_ms.is_some())
    }

    /// Whether each case calls a user's Python, whose cost cannot be modelled.
    pub fn calls_python(&self) -> bool {
        self.is_python() || self.spec.reference.is_some()
    }

    pub fn is_library(&self) -> bool {
        self.library().is_some()
    }

    /// Whether this is a library that is asked for one case at a time, by protocol 1.
    pub(crate) fn is_unbatched(&self) -> bool {
        self.library().is_some_and(|library| !library.batched)
    }

    /// Whether this is a library that takes no group size, so that `wg` is always `auto`.
    pub fn only_auto(&self) -> bool {
        self.library().is_some_and(|library| !library.takes_wg)
    }

    /// The views beside the usual one in which a function may get its lines.
    pub fn views(&self) -> impl Iterator<Item = View> {
        let is_own = |view: &View| match view {
            View::Contiguous => false,
            View::Transposed | View::Broadcast => true,
            View::Sliced | View::Strided | View::Offset => self.is_named(),
        };
        self.library().into_iter().flat_map(|library| &library.views).copied().filter(is_own)
    }

    /// Whether it compares gradients too.
    pub fn has_gradients(&self) -> bool {
        self.function().and_then(|it| it.comparison.as_ref()).is_some_and(|it| !it.grad.is_empty())
    }

    /// The names and versions of the libraries under test, if the adapter gave them.
    pub fn library_version(&self) -> Option<&str> {
        self.library()?.version.as_deref()
    }

    /// The library's function for an operator, or else the Python function that the target names.
    pub fn function_called(&self, op: Operator) -> Option<String> {
        let library = self.library()?;
        match (library.calls.iter().find(|call| call.0 == op), &library.program) {
            (Some((_, function)), _) => Some(function.clone()),
            (None, Program::Python(function)) => {
                Some(format!("{} in {}", function.name, function.file))
            }
            _ => None,
        }
    }

    /// The autotune configuration that a variant runs: its number and its values.
    pub fn configuration(&self, variant: &Variant) -> Option<(usize, &str)> {
        let number = variant.params.iter().find(|param| param.0 == "config")?.1 as usize;
        Some((number, self.library()?.configs.get(number)?))
    }

    /// A library's adapter, once for each way in which it is built. A kernel has none.
    pub fn adapters(&self) -> Vec<Adapter> {
        let Some(library) = self.library() else { return Vec::new() };
        let builds = builds(&library.options, &self.spec.params).into_iter();
        builds.map(|options| self.adapter(library, options)).collect()
    }

    fn adapter(&self, library: &Library, options: Vec<String>) -> Adapter {
        let origin = Path::new(&self.text.origin);
        Adapter {
            reference: self.reference().filter(|_| self.is_named()),
            program: library.program.clone(),
            source: self.text.source.as_str().into(),
            options,
            folder: origin.parent().filter(|_| origin.is_absolute()).map(Path::to_owned),
            api: library.api,
            formulas: library.formulas,
            batched: library.batched,
        }
    }

    /// Adds what the target file says to install, after the first line of why it cannot run.
    pub fn with_advice(&self, cause: String) -> String {
        let Some(install) = self.library().and_then(|it| it.install.as_ref()) else {
            return cause;
        };
        let (first, log) = cause.split_at(cause.find('\n').unwrap_or(cause.len()));
        format!("{first} (to install: {install}){log}")
    }
}
