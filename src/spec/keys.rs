//! Reads and checks the keys of a target file.

use std::path::Path;

use itertools::{Itertools, iproduct};
use strum::{Display, VariantArray};

use super::argument::{Argument, Role};
use super::expr::{Expr, VARIABLES, Var, number};
use super::library::{self, Library};
use super::table::{Checked, Item, Table};
use super::template::{Braces, Template};
use crate::model::api::Api;
use crate::model::device::Feature;
use crate::model::element::{Element, Scalar};
use crate::model::operator::{NanPolicy, Operator, Reduction, Ties};

/// The most combinations of `params` that a target may have.
const MAX_COMBINATIONS: usize = 4096;

#[rustfmt::skip]
const KEYS: [&str; 26] = [
    "source", "kernel", "types", "ops", "args", "groups", "require", "acc", "options", "prelude",
    "append", "params", "shared", "finish", "then", "nan", "infinities", "ties", "align", "needs",
    "items", "block", "grid", "axes", "format", "work",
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
    pub groups: Expr,
    pub wg: Expr,
    pub shared: Option<Expr>,
    pub items: Option<Expr>,
    pub block: Vec<Expr>,
    pub grid: Vec<Expr>,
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
    pub params: Vec<(String, Vec<i64>)>,
    pub require: Option<Expr>,
    /// Bytes; 1 stands for an element's own alignment.
    pub align: Option<u64>,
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
    pub first: Stage,
    pub finish: Finish,
    pub work: Option<Expr>,
    pub options: Vec<Template>,
    pub prelude: Template,
    pub append: Template,
    pub needs: Vec<Feature>,
    pub axes: Vec<Axis>,
}

impl Kernels {
    pub fn then(&self) -> Option<&Stage> {
        if let Finish::Then(then) = &self.finish { Some(then) } else { None }
    }

    /// What is filled in to build a stage: its name, the prelude, the appendix, then each option.
    pub fn templates<'a>(&'a self, stage: &'a Stage) -> impl Iterator<Item = &'a Template> {
        [&stage.kernel, &self.prelude, &self.append].into_iter().chain(&self.options)
    }

    /// Whether a scalar argument tells the first kernel something about this variable.
    pub fn passes(&self, var: Var) -> bool {
        self.first.args.iter().filter_map(Argument::scalar).any(|expr| expr.uses(var))
    }

    /// Whether the text that is compiled changes with this variable.
    pub fn builds_with(&self, var: Var) -> bool {
        let stages = [&self.first].into_iter().chain(self.then());
        let mut exprs = stages.flat_map(|stage| self.templates(stage)).flat_map(Template::exprs);
        exprs.any(|expr| expr.uses(var) || expr.uses(Var::Groups) && self.first.groups.uses(var))
    }

    pub fn needs_opencl_2(&self) -> bool {
        [Feature::Subgroups, Feature::Collectives, Feature::NonUniform]
            .iter()
            .any(|modern| self.needs.contains(modern))
    }
}

/// The entries of `source`.
pub fn sources<'a>(table: &Table<'a>) -> Checked<Vec<Item<'a>>> {
    table.allow_only(&KEYS)?;
    filled(table.need("source", "\"reduce.cl\"")?)
}

fn filled(item: Item) -> Checked<Vec<Item>> {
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
        let cuda =
            |file: &String| [".cu", ".cuh"].iter().any(|end| file.to_lowercase().ends_with(end));
        let api = if files.iter().any(cuda) { Api::Cuda } else { Api::OpenCl };
        check_format(table)?;
        let params = table.optional("params", read_params)?.unwrap_or_default();
        let names: Vec<String> = params.iter().map(|param| param.0.clone()).collect();
        let code = |key| {
            let parse =
                |item: Item| item.parse(|text| Template::parse(text, &names, Braces::AlsoCode));
            Ok(table.optional(key, parse)?.unwrap_or_default())
        };
        table.need("groups", "\"cdiv(size, wg)\"")?;
        let first = read_stage(table, &names, api)?;
        let finish = read_finish(table, &first, &names, api)?;
        let words = part_includes(option_words(table)?).1;
        let options = table.optional("options", |item| {
            let parse = |word: &String| Template::parse(word, &names, Braces::Placeholders);
            words.iter().map(parse).try_collect().map_err(|message: String| item.error(message))
        })?;
        let expr = |item: Item| item.parse(|text| Expr::parse(text, &names));
        let kernels = Kernels {
            work: table.optional("work", expr)?,
            options: options.unwrap_or_default(),
            prelude: code("prelude")?,
            append: code("append")?,
            needs: table.each("needs", |item| item.choice(Feature::VARIANTS))?,
            axes: table.each("axes", |item| item.choice(Axis::VARIANTS))?,
            first,
            finish,
        };
        Ok(Self {
            api,
            reductions: read_reductions(table, Some(&kernels), &words)?,
            require: table.optional("require", expr)?,
            align: table.optional("align", |item| item.parse(parse_align))?,
            code: Code::Kernels(kernels.into()),
            params,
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

pub fn read_params(item: Item) -> Checked<Vec<(String, Vec<i64>)>> {
    let table = item.table().ok_or_else(|| item.error("write params = { name = [1, 2, 4] }"))?;
    let taken =
        ["T", "ACC", "type", "acc", "op", "identity", "combine", "and", "or", "not", "around"];
    let axes = ["poison", "repeats", "optimise", "specialise", "std", "memory"];
    let mut params = Vec::new();
    let mut combinations = 1usize;
    for (name, values) in table.entries() {
        if taken.contains(&name)
            || axes.contains(&name)
            || VARIABLES.iter().any(|var| var.0 == name)
        {
            return Err(
                values.error(format!("`{name}` has a meaning already; choose another name"))
            );
        }
        if Expr::parse(name, &[name.into()]) != Ok(Expr::Var(Var::Param(0))) {
            return Err(values.error(format!("`{name}` is not a name of letters, digits and `_`")));
        }
        let value =
            |item: Item| item.parse(|text| text.parse().or_else(|_| Ok(number(text)? as i64)));
        let values: Vec<i64> = filled(values)?.into_iter().map(value).try_collect()?;
        combinations = combinations.saturating_mul(values.len());
        params.push((name.to_owned(), values));
    }
    if combinations > MAX_COMBINATIONS {
        return Err(
            item.error(format!("`params` may have at most {MAX_COMBINATIONS} combinations"))
        );
    }
    Ok(params)
}

fn read_stage(table: &Table, params: &[String], api: Api) -> Checked<Stage> {
    let expr = |item: Item| item.parse(|text| Expr::parse(text, params));
    let kernel = table.need("kernel", "\"reduce\"")?;
    let list = table.need("args", r#"["in", "out[groups]", "size:u32"]"#)?;
    if !list.is_list() {
        return Err(list.error(r#"`args` is a list, such as ["in", "out[groups]", "size:u32"]"#));
    }
    let mut args: Vec<Argument> = Vec::new();
    for item in list.list() {
        let arg = item.parse(|text| Argument::parse(text, params))?;
        let index = |arg: &Argument| arg.role() == Some(Role::Index);
        let problem = match arg {
            Argument::Local { .. } if !api.conventions().local_arguments => {
                "CUDA has no local arguments; size dynamic shared memory with the key `shared`"
            }
            _ if arg.has_values() && args.iter().any(Argument::has_values) => {
                "a kernel has one `out` or `inout`; describe other buffers as `tmp`"
            }
            _ if index(&arg) && args.iter().any(index) => "a kernel has one `index`",
            _ => {
                args.push(arg);
                continue;
            }
        };
        return Err(item.error(problem));
    }
    let foreign = if api.conventions().local_arguments { "shared" } else { "items" };
    if let Some(item) = table.get(foreign) {
        return Err(item.error(format!("`{foreign}` has no meaning in {api}")));
    }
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
        kernel: kernel.parse(|text| Template::parse(text.trim(), params, Braces::Placeholders))?,
        wg: table.optional("wg", expr)?.unwrap_or(Expr::Var(Var::Wg)),
        shared: table.optional("shared", expr)?,
        items: table.optional("items", expr)?,
        args,
        groups,
        block,
        grid,
    })
}

fn read_finish(table: &Table, first: &Stage, params: &[String], api: Api) -> Checked<Finish> {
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
    then.allow_only(&["kernel", "args", "groups", "wg", "shared"])?;
    let stage = read_stage(&then, params, api)?;
    let written = first.args.iter().filter(|arg| arg.has_values() || arg.role().is_some()).count();
    if stage.args.iter().filter(|arg| arg.is_input()).count() > written {
        let message =
            format!("each `in` here is a buffer that the first kernel wrote, and it has {written}");
        return Err(then.need("args", "")?.error(message));
    }
    Ok(Finish::Then(stage.into()))
}

/// Says why the arguments or the finish cannot serve a reduction, if they cannot.
fn fits(
    reduction: &Reduction,
    kernels: Option<&Kernels>,
    most_operands: usize,
) -> Result<(), String> {
    let Reduction { op, element, acc, .. } = *reduction;
    op.check(element, acc)?;
    let Some(kernels @ Kernels { first, finish, .. }) = kernels else { return Ok(()) };
    let last = kernels.then().unwrap_or(first);
    let inputs = first.args.iter().filter(|arg| arg.is_input()).count();
    let in_place = first.args.iter().any(|arg| arg.is_input() && arg.has_values());
    let repeats = matches!(finish, Finish::Repeat);
    let maps = matches!(op, Operator::Count | Operator::Dot | Operator::Sumsq);
    let computed = inputs == 0 && op == Operator::Sum && element == Scalar::U64.into() && !repeats;
    Err(if op.is_arg() && !last.args.iter().any(|arg| arg.role() == Some(Role::Index)) {
        format!("{op} needs an argument such as `index:u32[groups]`")
    } else if !op.is_arg() && !last.args.iter().any(Argument::has_values) {
        "`args` needs a place for the results, such as `out[groups]`".into()
    } else if inputs != most_operands && !computed {
        format!("`args` has {inputs} `in`; dot needs two, and other operators one")
    } else if repeats && (maps || op.is_arg()) {
        format!("{op} cannot run again on its own results; use [then] or finish = \"host\"")
    } else if (repeats || in_place) && acc != element {
        format!("results that become input must have its type, but `acc` is {acc} for {element}")
    } else {
        return Ok(());
    })
}

pub fn read_reductions(
    table: &Table,
    kernels: Option<&Kernels>,
    options: &[String],
) -> Checked<Vec<Reduction>> {
    let mut types: Vec<Element> = Vec::new();
    for item in filled(table.need("types", "[\"f32\"]")?)? {
        types.extend(item.parse(|text| match text {
            "scalars" => Ok(Scalar::VARIANTS.iter().map(|&scalar| scalar.into()).collect()),
            _ => text.split(',').map(str::parse).collect::<Result<Vec<Element>, _>>(),
        })?);
    }
    let mut ops: Vec<(Operator, Item)> = Vec::new();
    for item in filled(table.need("ops", "[\"sum\"]")?)? {
        let named: Vec<Operator> = item.parse(|text| text.split(',').map(str::parse).collect())?;
        ops.extend(named.into_iter().map(|op| (op, item)));
    }
    let acc_of = read_acc(table)?;
    let relaxed =
        |flag: &str| options.iter().any(|word| word == flag || word == "-cl-fast-relaxed-math");
    let nan = table.optional("nan", |item| item.choice(NanPolicy::VARIANTS))?;
    let ties = table.optional("ties", |item| item.choice(Ties::VARIANTS))?.unwrap_or_default();
    let infinities =
        table.optional("infinities", Item::truth)?.unwrap_or(!relaxed("-cl-finite-math-only"));
    let signed_zeros = !relaxed("-cl-no-signed-zeros") && !relaxed("-cl-unsafe-math-optimizations");
    let reduction = |op, element| Reduction {
        op,
        element,
        acc: acc_of(op, element),
        nan,
        ties,
        infinities,
        signed_zeros,
    };
    let most_operands = ops.iter().map(|(op, _)| op.operands()).max().unwrap_or(1);
    let check = |reduction: &Reduction| fits(reduction, kernels, most_operands);
    // Odd pairs such as a float xor are passed over, but an operator that fits no type is a mistake.
    for &(op, item) in &ops {
        if types.iter().all(|&element| check(&reduction(op, element)).is_err()) {
            check(&reduction(op, types[0])).map_err(|message| item.error(message))?;
        }
    }
    let pairs = iproduct!(ops.iter().map(|op| op.0).unique(), types.iter().copied().unique());
    Ok(pairs.map(|(op, element)| reduction(op, element)).filter(|r| check(r).is_ok()).collect())
}

fn read_acc(table: &Table) -> Checked<impl Fn(Operator, Element) -> Element + use<>> {
    let (mut by_op, mut by_type, mut always) = (Vec::new(), Vec::new(), None);
    match table.get("acc").map(|item| (item, item.table())) {
        Some((item, None)) => always = Some(item.parse(str::parse::<Element>)?),
        Some((_, Some(table))) => {
            for (key, item) in table.entries() {
                let acc: Element = item.parse(str::parse)?;
                match (key.parse::<Operator>(), key.parse::<Element>()) {
                    (Ok(op), _) => by_op.push((op, acc)),
                    (_, Ok(element)) => by_type.push((element, acc)),
                    _ => {
                        return Err(
                            item.error(format!("`{key}` is neither an operator nor a type"))
                        );
                    }
                }
            }
        }
        None => {}
    }
    Ok(move |op, element| {
        let for_op = by_op.iter().find(|entry| entry.0 == op).map(|entry| entry.1);
        let for_type = by_type.iter().find(|entry| entry.0 == element).map(|entry| entry.1);
        for_op.or(for_type).or(always).unwrap_or(element)
    })
}
