//! Reads and checks the keys of a target file.

use std::path::Path;

use itertools::{Itertools, chain};
use strum::{Display, VariantArray};

use super::argument::Argument;
use super::expr::{Expr, Names, VARIABLES, Var, number};
use super::library::{self, Library};
use super::lines::LineKeys;
use super::named::{self, Declared, NamedDim};
use super::reductions::read_reductions;
use super::signature::{Dims, Fill, Number, Signature, Tensor, Usage};
use super::table::{Checked, Item, Table};
use super::template::{Braces, Template};
use super::{fused, invariants};
use crate::model::api::Api;
use crate::model::case::{SUBGROUP, SUBGROUPS};
use crate::model::check::Entry;
use crate::model::device::Feature;
use crate::model::language::Language;
use crate::model::named::intern;
use crate::model::operator::Reduction;
use crate::model::plan::{Holds, Span};

/// The most combinations of `params` that a target may have.
pub const MAX_COMBINATIONS: usize = 4096;

#[rustfmt::skip]
const KEYS: [&str; 35] = [
    "source", "kernel", "types", "ops", "args", "groups", "require", "acc", "options", "prelude",
    "append", "params", "shared", "finish", "then", "nan", "infinities", "ties", "align", "needs",
    "items", "block", "grid", "axes", "format", "work", "shape", "gives", "result",
    "subnormals", "generated", "also", "guessed", "constants", invariants::KEY,
];

/// An axis that `run` varies for a target that asks for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum Axis {
    Optimise,
    Std,
    Memory,
    Auto,
}

/// One kernel and how it is launched.
#[derive(Debug)]
pub struct Stage {
    pub kernel: Template,
    pub args: Vec<Argument>,
    /// The name that each argument was given, if any.
    pub names: Vec<Option<&'static str>>,
    pub groups: Expr,
    pub wg: Expr,
    pub shared: Option<Expr>,
    pub items: Option<Expr>,
    pub block: Vec<Expr>,
    pub grid: Vec<Expr>,
    /// The specialisation constants of a shader.
    pub constants: Vec<Template>,
}

impl Stage {
    pub fn tensors(&self) -> impl Iterator<Item = &Tensor> {
        self.args.iter().flat_map(Argument::tensors)
    }

    /// How many arguments are `in` or `inout`.
    pub fn operands(&self) -> usize {
        self.tensors().filter(|tensor| tensor.is_operand()).count()
    }
}

#[derive(Debug)]
pub enum Finish {
    Host,
    Repeat,
    Then(Box<Stage>),
}

#[derive(Debug)]
pub struct Spec {
    pub api: Api,
    /// Every pair of a type and an operator that makes sense, in the file's order.
    pub reductions: Vec<Reduction>,
    pub params: Vec<(&'static str, Vec<i64>)>,
    pub named: Vec<NamedDim>,
    pub require: Option<Expr>,
    /// Bytes; 1 stands for an element's own alignment.
    pub align: Option<u64>,
    pub lines: LineKeys,
    pub signature: Signature,
    /// The file and the name of the Python function that says what is right.
    pub reference: Option<(String, String)>,
    /// Whether the file is a draft that its user has not yet checked.
    pub guessed: bool,
    /// Whether the host may have several partial results to combine for a line.
    pub partial: bool,
    /// Built-in targets that a search of this one covers too.
    pub also: Vec<String>,
    pub invariants: Vec<Entry>,
    pub code: Code,
}

/// What is under test.
#[derive(Debug)]
pub enum Code {
    Kernels(Box<Kernels>),
    Library(Box<Library>),
}

#[derive(Debug)]
pub struct Kernels {
    pub language: Language,
    pub first: Stage,
    pub finish: Finish,
    pub work: Option<Expr>,
    pub options: Vec<Template>,
    pub prelude: Template,
    pub append: Template,
    pub needs: Vec<Feature>,
    pub axes: Vec<Axis>,
    /// Whether each case has a kernel of its own, in place of the source.
    pub generated: bool,
}

impl Kernels {
    pub fn then(&self) -> Option<&Stage> {
        if let Finish::Then(then) = &self.finish { Some(then) } else { None }
    }

    /// What is filled in to build a stage: its name, the prelude, the appendix, each constant, then each option.
    pub fn templates<'a>(&'a self, stage: &'a Stage) -> impl Iterator<Item = &'a Template> {
        chain!([&stage.kernel, &self.prelude, &self.append], &stage.constants, &self.options)
    }

    fn stages(&self) -> impl Iterator<Item = &Stage> {
        [&self.first].into_iter().chain(self.then())
    }

    pub fn arguments(&self) -> impl Iterator<Item = &Argument> {
        self.stages().flat_map(|stage| &stage.args)
    }

    pub fn tensors(&self) -> impl Iterator<Item = &Tensor> {
        self.stages().flat_map(Stage::tensors)
    }

    /// What the kernels take and give together. What only passes from one to the other is left out.
    fn signature(&self, Scope { names, lines }: Scope) -> Signature {
        let last = self.then().unwrap_or(&self.first);
        let later = self.then().into_iter().flat_map(Stage::tensors).filter(|it| !it.is_operand());
        let inputs = self.first.tensors().chain(later).filter(|tensor| tensor.is_input());
        let results = last.tensors().filter(|it| it.holds().is_some_and(|it| it != Holds::Named));
        let named = self.tensors().filter(|tensor| tensor.holds() == Some(Holds::Named));
        Signature {
            dims: lines.dims(names, |dim| self.is_told(Var::Dim(dim))),
            inputs: inputs.cloned().collect(),
            outputs: results.chain(named).cloned().collect(),
            eps: self.arguments().find_map(Argument::eps),
        }
    }

    /// Whether a kernel is given the input's `start`.
    pub fn starts(&self) -> bool {
        self.arguments().any(|argument| argument.numbers().contains(&&Number::Start))
            || self.tensors().any(|tensor| matches!(tensor.fill, Fill::Value(Number::Start)))
    }

    /// Whether the kernels learn this variable, from an argument or from their own text.
    pub fn is_told(&self, var: Var) -> bool {
        self.passes(var) || self.builds_with(var)
    }

    /// Whether an argument tells the first kernel something about this variable.
    pub fn passes(&self, var: Var) -> bool {
        self.first.args.iter().flat_map(Argument::told).any(|expr| expr.uses(var))
    }

    /// Whether the text that is compiled changes with this variable.
    pub fn builds_with(&self, var: Var) -> bool {
        let mut exprs =
            self.stages().flat_map(|stage| self.templates(stage)).flat_map(Template::exprs);
        exprs.any(|expr| expr.uses(var) || expr.uses(Var::Groups) && self.first.groups.uses(var))
    }

    pub fn needs_opencl_2(&self) -> bool {
        [Feature::Subgroups, Feature::Collectives, Feature::NonUniform]
            .iter()
            .any(|modern| self.needs.contains(modern))
    }
}

/// What decides which names an expression may use.
#[derive(Clone, Copy)]
pub struct Scope<'a> {
    pub names: Names<'a>,
    pub lines: LineKeys,
}

impl Scope<'_> {
    pub fn expr(self, item: Item) -> Checked<Expr> {
        item.parse(|text| {
            let expr = Expr::parse(text, self.names)?;
            self.lines.check_expr(&expr).map(|()| expr)
        })
    }

    fn template(self, text: &str, braces: Braces) -> Result<Template, String> {
        let template = Template::parse(text, self.names, braces)?;
        template.exprs().try_for_each(|expr| self.lines.check_expr(expr))?;
        Ok(template)
    }
}

/// The entries of `source`.
pub fn sources<'a>(table: &Table<'a>) -> Checked<Vec<Item<'a>>> {
    table.allow_only(&[&KEYS[..], &fused::KEYS, &named::KEYS].concat())?;
    filled(table.need("source", "\"reduce.cl\"")?)
}

pub fn filled(item: Item) -> Checked<Vec<Item>> {
    Some(item.list())
        .filter(|list| !list.is_empty())
        .ok_or_else(|| item.error("this list is empty"))
}

/// The words of `options`, split as a shell would but with placeholders kept whole.
pub fn option_words(table: &Table) -> Checked<Vec<String>> {
    let words = table.each("options", |item| {
        item.parse(|text| {
            let mut inside = false;
            let hide = |c| {
                inside = c == '{' || inside && c != '}';
                if inside && c == ' ' { '\u{1}' } else { c }
            };
            let words = shlex::split(&text.chars().map(hide).collect::<String>());
            words.ok_or("a quote is not closed".into())
        })
    })?;
    Ok(words.concat().iter().map(|word| word.replace('\u{1}', " ")).collect())
}

/// Parts relative `-I` folders, whose files are copied into the source, from the other options.
pub fn part_includes(words: Vec<String>) -> (Vec<String>, Vec<String>) {
    let (mut folders, mut options) = (Vec::new(), Vec::new());
    let mut words = words.into_iter();
    while let Some(mut word) = words.next() {
        if word == "-I" {
            word.extend(words.next());
        }
        match word.strip_prefix("-I").filter(|folder| Path::new(folder).is_relative()) {
            Some(folder) => folders.push(folder.into()),
            None => options.push(word),
        }
    }
    (folders, options)
}

impl Spec {
    pub fn read(table: &Table) -> Checked<Self> {
        if library::describes_one(table) {
            return library::read(table);
        }
        let files: Vec<String> = sources(table)?.into_iter().map(Item::text).try_collect()?;
        let language = Language::of_sources(&files);
        let api = language.api();
        check_format(table)?;
        let mut params = table.optional("params", read_params)?.unwrap_or_default();
        if api.dialect().binds_buffers && params.iter().all(|param| param.0 != SUBGROUP) {
            params.push((SUBGROUP, SUBGROUPS.into()));
        }
        let mut texts =
            ["options", "prelude", "append"].into_iter().filter_map(|key| table.get(key));
        if let Some(item) = texts.next().filter(|_| language == Language::SpirV) {
            return Err(item.error("SPIR-V is compiled already; only `constants` can change it"));
        }
        let declared = Declared::read(table, &params)?;
        let mut lines = LineKeys::read(table)?;
        let scope = Scope { names: declared.names(), lines };
        let keyed = ["shape", "gives", "result", "dims"].iter().any(|key| table.get(key).is_some());
        let braces = if keyed { Braces::AlsoCode } else { Braces::CodeWithoutLines };
        let code = |key| {
            let parse = |item: Item| item.parse(|text| scope.template(text, braces));
            Ok(table.optional(key, parse)?.unwrap_or_default())
        };
        table.need("groups", "\"cdiv(size, wg)\"")?;
        let first = read_stage(table, scope, api)?;
        let finish = read_finish(table, &first, scope, api)?;
        let words = part_includes(option_words(table)?).1;
        let options = table.optional("options", |item| {
            let parse = |word: &String| scope.template(word, Braces::Placeholders);
            words.iter().map(parse).try_collect().map_err(|message: String| item.error(message))
        })?;
        let expr = |item: Item| scope.expr(item);
        let mut kernels = Kernels {
            language,
            work: table.optional("work", expr)?,
            options: options.unwrap_or_default(),
            prelude: code("prelude")?,
            append: code("append")?,
            needs: table.each("needs", |item| item.choice(Feature::VARIANTS))?,
            axes: table.each("axes", |item| item.choice(Axis::VARIANTS))?,
            generated: table.truth("generated", false)?,
            first,
            finish,
        };
        let require = table.optional("require", expr)?;
        let partial = lines.arrange(table, &mut kernels, &params, require.as_ref())?;
        let signature = kernels.signature(scope);
        let reductions =
            read_reductions(table, &signature, Some(&kernels), lines, partial, &words)?;
        if let Some(name) = kernels.stages().flat_map(|it| &it.names).flatten().duplicates().next()
        {
            return Err(table
                .need("args", "")?
                .error(format!("two arguments have the name `{name}`")));
        }
        Ok(Self {
            api,
            partial,
            reductions,
            signature,
            reference: fused::read_reference(table)?,
            guessed: table.truth("guessed", false)?,
            require,
            lines,
            align: table.optional("align", |item| item.parse(parse_align))?,
            also: table.each("also", Item::text)?,
            invariants: invariants::read(table)?,
            code: Code::Kernels(kernels.into()),
            params,
            named: declared.dims,
        })
    }
}

pub fn check_format(table: &Table) -> Checked<()> {
    match table.get("format") {
        Some(format) if format.text()? != "1" => {
            Err(format.error("this release reads target files of format 1; upgrade foldfuzz"))
        }
        _ => Ok(()),
    }
}

pub fn parse_align(text: &str) -> Result<u64, String> {
    match number(text) {
        _ if text == "element" => Ok(1),
        Ok(bytes @ ..=256) if bytes.is_power_of_two() => Ok(bytes),
        _ => Err("`align` is \"element\" or a number of bytes: a power of two up to 256".into()),
    }
}

pub fn read_params(item: Item) -> Checked<Vec<(&'static str, Vec<i64>)>> {
    let table = item.table().ok_or_else(|| item.error("write params = { name = [1, 2, 4] }"))?;
    let taken =
        ["T", "ACC", "type", "acc", "op", "identity", "combine", "and", "or", "not", "around"];
    let axes = ["poison", "repeats", "optimise", "specialise", "std", "memory"];
    let mut params = Vec::new();
    let mut combinations = 1usize;
    for (name, values) in table.entries() {
        if taken.contains(&name)
            || axes.contains(&name)
            || VARIABLES.iter().any(|var| var.0 == name && !var.1.is_of_lines())
        {
            return Err(
                values.error(format!("`{name}` has a meaning already; choose another name"))
            );
        }
        if Expr::parse(name, Names::of_params(&[name.into()])) != Ok(Expr::Var(Var::Param(0))) {
            return Err(values.error(format!("`{name}` is not a name of letters, digits and `_`")));
        }
        let value =
            |item: Item| item.parse(|text| text.parse().or_else(|_| Ok(number(text)? as i64)));
        let values: Vec<i64> = filled(values)?.into_iter().map(value).try_collect()?;
        combinations = combinations.saturating_mul(values.len());
        params.push((intern(name), values));
    }
    if combinations > MAX_COMBINATIONS {
        return Err(
            item.error(format!("`params` may have at most {MAX_COMBINATIONS} combinations"))
        );
    }
    Ok(params)
}

fn read_stage(table: &Table, scope: Scope, api: Api) -> Checked<Stage> {
    let expr = |item: Item| scope.expr(item);
    let kernel = table.need("kernel", "\"reduce\"")?;
    let list = table.need("args", r#"["in", "out[groups]", "size:u32"]"#)?;
    if !list.is_list() {
        return Err(list.error(r#"`args` is a list, such as ["in", "out[groups]", "size:u32"]"#));
    }
    let (mut args, mut names): (Vec<Argument>, _) = (Vec::new(), Vec::new());
    for item in list.list() {
        let earlier = || args.iter().flat_map(Argument::tensors);
        let operands = earlier().filter(|tensor| tensor.is_operand()).count();
        let (name, mut arg) =
            item.parse(|text| Argument::parse_named(text, scope.names, operands))?;
        scope.lines.check_argument(&arg).map_err(|message| item.error(message))?;
        let repeats = |holds| {
            let is_one = |tensor: &Tensor| tensor.holds() == Some(holds);
            arg.tensors().any(is_one) && earlier().any(is_one)
        };
        let is_repeated_factor = |tensor: &Tensor| {
            tensor.dims == Dims::Of(Span::Positions) && earlier().any(|it| it.word == tensor.word)
        };
        let problem = if matches!(arg, Argument::Local { .. }) && !api.dialect().local_arguments {
            match api.dialect().binds_buffers {
                true => {
                    "a shader declares its shared memory itself; size it with the key `constants`"
                }
                false => {
                    "CUDA has no local arguments; size dynamic shared memory with the key `shared`"
                }
            }
        } else if repeats(Holds::Values) {
            "a kernel has one `out` or `inout`; describe other buffers as `tmp`, or name a fused operator's, as in `mean=out[rows]`"
        } else if repeats(Holds::Positions) {
            "a kernel has one `index`"
        } else if arg.tensors().any(is_repeated_factor) {
            "a kernel has one `weight` and one `bias`"
        } else {
            // A built-in operator knows its inputs by their usual names.
            for tensor in arg.tensors_mut().filter(|it| scope.lines.referred || !it.is_input()) {
                tensor.name = name.unwrap_or(tensor.name);
            }
            args.push(arg);
            names.push(name);
            continue;
        };
        return Err(item.error(problem));
    }
    // Where every output of a `reference` has a name, the first is the one that a line `gives`.
    let outputs = args.iter_mut().flat_map(Argument::tensors_mut);
    let outputs = outputs.filter(|it| matches!(it.holds(), Some(Holds::Values | Holds::Named)));
    if let Some(first) =
        outputs.min_by_key(|it| it.holds()).filter(|_| scope.lines.referred && !scope.lines.named)
    {
        first.usage = Usage::Write(Holds::Values);
    }
    for foreign in api.dialect().foreign_keys {
        if let Some(item) = table.get(foreign) {
            return Err(item.error(format!("`{foreign}` has no meaning in {api}")));
        }
    }
    let constant = |text: &str| {
        let constant = Template::of_constant(text, scope.names)?;
        constant.exprs().try_for_each(|expr| scope.lines.check_expr(expr))?;
        Ok(constant)
    };
    let groups = table.optional("groups", expr)?.unwrap_or(Expr::Number(1));
    if groups.uses(Var::Groups) {
        return Err(table.need("groups", "")?.error("`groups` cannot be defined by itself"));
    }
    let (block, grid) = (table.each("block", expr)?, table.each("grid", expr)?);
    if block.len().max(grid.len()) > 3 {
        let longer = if block.len() > 3 { "block" } else { "grid" };
        return Err(table.need(longer, "")?.error("a launch has at most three dimensions"));
    }
    Ok(Stage {
        kernel: kernel.parse(|text| scope.template(text.trim(), Braces::Placeholders))?,
        wg: table.optional("wg", expr)?.unwrap_or(Expr::Var(Var::WG)),
        shared: table.optional("shared", expr)?,
        items: table.optional("items", expr)?,
        constants: table.each("constants", |item| item.parse(constant))?,
        args,
        names,
        groups,
        block,
        grid,
    })
}

fn read_finish(table: &Table, first: &Stage, scope: Scope, api: Api) -> Checked<Finish> {
    let word = table.optional("finish", |item| item.choice(&["host", "repeat", "then"]))?;
    let Some(item) = table.get("then") else {
        return match word {
            Some("repeat") => Ok(Finish::Repeat),
            Some("then") => Err(table.need("finish", "")?.error("add a [then] table")),
            _ => Ok(Finish::Host),
        };
    };
    let then = item.table().ok_or_else(|| item.error("`then` is a table: [then]"))?;
    if word == Some("repeat") {
        return Err(item.error("choose between finish = \"repeat\" and [then]"));
    }
    then.allow_only(&["kernel", "args", "groups", "wg", "shared", "block", "grid", "constants"])?;
    let stage = read_stage(&then, scope, api)?;
    let is_handed_on = |it: &&Tensor| !it.is_input() && it.holds() != Some(Holds::Named);
    let written = first.tensors().filter(is_handed_on).count();
    if stage.operands() > written {
        let message =
            format!("each `in` here is a buffer that the first kernel wrote, and it has {written}");
        return Err(then.need("args", "")?.error(message));
    }
    Ok(Finish::Then(stage.into()))
}
