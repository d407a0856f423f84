//! Drafts a target file from a kernel's source.

mod flow;
mod shape;
mod signature;
#[cfg(test)]
mod tests;
mod tokens;
mod unit;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, bail};
use itertools::Itertools;

use crate::model::api::Api;
use crate::model::operator::Operator;
use crate::spec::source::{Joiner, Location};
use flow::Flow;
use shape::LaunchGuess;
use signature::{KernelParameter, Purpose, Signature};
use tokens::{regex, wording};
use unit::{Definition, Unit};

/// The most kernels of one file that are weighed against each other.
const MAX_CANDIDATES: usize = 32;

/// The commented target file for a kernel, to be saved beside `kernel_file`.
///
/// Without a `kernel` name it takes the one that looks most like a reduction.
pub fn draft(kernel_file: &Path, kernel: Option<&str>) -> Result<String> {
    let mut source = Joiner::new(Location::Disk, Vec::new());
    source.add(kernel_file)?;
    describe(&kernel_file.file_name().unwrap_or_default().to_string_lossy(), &source.text, kernel)
}

fn describe(file: &str, source: &str, kernel: Option<&str>) -> Result<String> {
    let is_cuda = [".cu", ".cuh"].iter().any(|end| file.to_lowercase().ends_with(end));
    let api = if is_cuda { Api::Cuda } else { Api::OpenCl };
    let unit = Unit::read(source);
    let names = unit.kernels.iter().map(|kernel| &kernel.name).join(", ");
    let mark = if is_cuda { "__global__" } else { "__kernel" };
    if unit.kernels.is_empty() {
        bail!("{file} defines no {mark} function; OpenCL files end in .cl and CUDA files in .cu");
    }
    let is_wanted = |found: &&Definition| {
        kernel.is_none_or(|name| found.name == name || found.name.ends_with(&format!("::{name}")))
    };
    let candidates = unit.kernels.iter().filter(is_wanted).take(MAX_CANDIDATES);
    let drafts = candidates.map(|found| {
        Draft::new(&unit, found, api).with_context(|| format!("cannot describe `{}`", found.name))
    });
    match drafts.min_by_key(|draft| Reverse(draft.as_ref().ok().map(Draft::likelihood))) {
        Some(draft) => Ok(draft?.print(file)),
        None => bail!("{file} has no kernel `{}`; it has {names}", kernel.unwrap_or_default()),
    }
}

struct Draft<'a> {
    unit: &'a Unit,
    kernel: &'a Definition,
    api: Api,
    flow: Flow<'a>,
    signature: Signature,
    shape: LaunchGuess,
    template: Vec<TemplateParameter>,
}

struct TemplateParameter {
    name: String,
    /// An expression of a target file; None for a type.
    value: Option<String>,
    default: Option<String>,
}

fn template(unit: &Unit, kernel: &Definition) -> Vec<TemplateParameter> {
    let list = regex!("template < (.*?) >").captures(&kernel.head);
    let list = list.map(|found| tokens::by_comma(&tokens::split(&found[1]))).unwrap_or_default();
    let parameters = list.iter().map(|declaration| {
        let (name, kind) = tokens::declared(declaration);
        let default = declaration.split_once(" = ").map(|parts| parts.1.to_owned());
        let constant = default.as_ref().and_then(|text| unit.constant(text)).map(|n| n.to_string());
        let value = match kind.as_str() {
            "typename" | "class" => None,
            // A flag such as `nIsPow2` promises something of the input.
            "bool" => Some("0".into()),
            _ if signature::names_wg(&name) || name.len() == 1 && constant.is_none() => {
                Some("wg".into())
            }
            _ => constant.or(Some("4".into())),
        };
        TemplateParameter { name, value, default }
    });
    parameters.collect()
}

fn quoted(text: &str) -> String {
    toml::Value::from(text).to_string()
}

fn list(items: impl IntoIterator<Item = impl ToString>) -> String {
    format!("[{}]", items.into_iter().map(|item| quoted(&item.to_string())).join(", "))
}

/// A macro's or template parameter's value in build text.
fn placeholder(value: &str) -> String {
    if value.parse::<u64>().is_ok() { value.into() } else { format!("{{{value}}}") }
}

impl<'a> Draft<'a> {
    fn new(unit: &'a Unit, kernel: &'a Definition, api: Api) -> Result<Self> {
        let (flow, template) = (Flow::of(unit, kernel), template(unit, kernel));
        let generic =
            template.iter().filter(|p| p.value.is_none()).map(|p| p.name.clone()).collect_vec();
        let signature = Signature::guess(unit, kernel, &flow, api, &generic)?;
        let scalars = signature.parameters.iter().filter(|p| p.role == Purpose::Scalar);
        let given: BTreeMap<_, _> = scalars
            .map(|p| (p.name.clone(), p.value().into()))
            .chain(template.iter().filter_map(|p| Some((p.name.clone(), p.value.clone()?))))
            .collect();
        let shape = shape::guess(unit, kernel, &flow, &signature, given);
        Ok(Self { unit, kernel, api, flow, signature, shape, template })
    }

    /// Greater for a kernel that looks more like the first stage of a reduction.
    fn likelihood(&self) -> [bool; 5] {
        let name = wording(&self.kernel.name);
        [
            regex!("barrier|sync|shfl|atomic|group_reduce|BlockReduce").is_match(&self.flow.text),
            !regex!("final|finish|epilogue|second|_2_").is_match(&name),
            name.contains("reduc") || flow::named(&self.kernel.name).is_some(),
            self.shape.groups != "1",
            self.signature.find(Purpose::Size).is_some(),
        ]
    }

    /// The placeholder for a type that the source leaves open.
    fn open_type(&self, name: &str) -> &'static str {
        if self.signature.input().type_name == name { "{T}" } else { "{ACC}" }
    }

    fn kernel_name(&self) -> String {
        let is_passed =
            |name: &String| self.signature.parameters.iter().any(|p| p.type_name == *name);
        let mut arguments = self.template.iter().map(|p| match (&p.value, &p.default) {
            (Some(value), _) => placeholder(value),
            (None, Some(default)) if !is_passed(&p.name) && !default.contains('<') => {
                if is_passed(default) { self.open_type(default).into() } else { default.clone() }
            }
            (None, _) => self.open_type(&p.name).into(),
        });
        match self.template[..] {
            [] => self.kernel.name.clone(),
            _ => format!("{}<{}>", self.kernel.name, arguments.join(", ")),
        }
    }

    fn options(&self) -> String {
        let open =
            self.signature.parameters.iter().filter(|p| p.element.is_none()).map(|p| &p.type_name);
        let open = open.unique().filter(|name| self.template.iter().all(|p| p.name != **name));
        let types = open.map(|name| format!("-D{name}={}", self.open_type(name)));
        let macros = self.shape.macros.iter();
        let values = macros.map(|(name, value)| format!("-D{name}={}", placeholder(value)));
        let is_modern =
            regex!(r"\b(work_group_|atomic_fetch_|sub_group_)").is_match(&self.flow.text);
        let needs_standard = is_modern && self.api == Api::OpenCl && self.needs().is_empty();
        types.chain(values).chain(needs_standard.then(|| "-cl-std=CL3.0".into())).join(" ")
    }

    fn needs(&self) -> Vec<&'static str> {
        let features = [
            (regex!(r"\bwork_group_(reduce|scan|broadcast)"), "collectives"),
            (regex!(r"\b(get_)?sub_group_"), "subgroups"),
        ];
        let found = features.into_iter().filter(|feature| feature.0.is_match(&self.flow.text));
        found.map(|feature| feature.1).filter(|_| self.api == Api::OpenCl).collect()
    }

    /// The key and text that supply an operator which the source calls but does not define.
    fn missing_operator(&self) -> Option<(&'static str, String)> {
        let (name, _) = tokens::calls(&self.flow.text).into_iter().find(|(name, arguments)| {
            let is_defined = self.unit.functions.iter().any(|f| f.name == *name)
                || self.unit.names.contains_key(name);
            arguments.len() == 2
                && !is_defined
                && regex!("_(op|binop|operator|operation|combine)_$").is_match(&wording(name))
        })?;
        Some(if self.unit.declarations(&name).next().is_some() {
            ("append", format!("{{ACC}} {name}({{ACC}} a, {{ACC}} b) {{ return {{combine}}; }}"))
        } else {
            ("prelude", format!("#define {name}(a, b) {{combine}}"))
        })
    }

    /// The cells of a buffer that the kernel writes, and whether it may leave some unwritten.
    fn cells(&self, parameter: &KernelParameter) -> (&'static str, bool) {
        let writes = &parameter.uses.writes;
        if !writes.is_empty() && writes.iter().all(|at| at == "0") {
            ("1", false)
        } else if !writes.is_empty() && writes.iter().all(|at| at == "0" || at == "$GROUP") {
            ("groups", false)
        } else {
            ("groups * wg", true)
        }
    }

    fn argument(&self, parameter: &KernelParameter) -> String {
        let Signature { element, acc, .. } = self.signature;
        let divides = |by: &str| self.flow.text.contains(&format!(" {}{by}", parameter.name));
        let of = parameter.element.map_or("acc".into(), |element| element.to_string());
        let (cells, sparse) = self.cells(parameter);
        let start = |value| if sparse || parameter.uses.accumulates { value } else { "" };
        let has_results =
            self.signature.find(Purpose::Out).or(self.signature.find(Purpose::Index)).is_some();
        match parameter.role {
            Purpose::In if parameter.uses.writes.is_empty() => "in".into(),
            Purpose::In if has_results => "inout[0]".into(),
            Purpose::In => {
                format!("inout[{}]", if self.shape.groups == "1" { "1" } else { "groups" })
            }
            Purpose::Out => format!("out[{cells}]{}", start("=identity")),
            Purpose::Index => format!("index:{of}[{cells}]{}", start("=identity")),
            Purpose::Scratch => format!("tmp:{of}[{cells}]{}", start("=0")),
            Purpose::Local => {
                let own_type = parameter.element.filter(|&element| element != acc);
                let own_type = own_type.map_or(String::new(), |element| format!(":{element}"));
                format!("local{own_type}[{}]", self.local_cells(&parameter.name))
            }
            // A kernel that divides its size by the vector's width is told a count of scalars.
            Purpose::Size if element.lanes == 4 && (divides(" / 4 ") || divides(" >> 2 ")) => {
                format!("4 * size:{of}")
            }
            Purpose::Size => format!("size:{of}"),
            Purpose::Scalar => match parameter.value() {
                "identity" if parameter.element.is_none_or(|element| element == acc) => {
                    "identity".into()
                }
                value => format!("{value}:{of}"),
            },
        }
    }

    fn local_cells(&self, name: &str) -> &'static str {
        let is_doubled =
            self.flow.uses(name).doubles() || self.flow.mentions("async_work_group_copy");
        // Unrolled last steps read up to 64 cells in a smaller group too, and hosts allow for that.
        let is_unrolled = regex!(r"\$LANE \+ (16|32) \]").is_match(&self.flow.text);
        match (is_doubled, is_unrolled) {
            (true, _) => "2 * wg",
            (false, true) => "max(wg, 64)",
            (false, false) => "wg",
        }
    }

    /// CUDA's dynamic shared memory, in `acc` elements.
    fn shared(&self) -> Option<String> {
        let dynamic = regex!(r"__shared__ ([^;\[]*)\b(\w+) \[ \]");
        // A helper class may hide the declaration from the kernel.
        let is_shared = |found: &regex::Captures| {
            self.unit.kernels.iter().all(|kernel| !kernel.body.contains(&found[0]))
        };
        let hidden = dynamic.captures_iter(&self.unit.code).find(is_shared);
        let hidden = hidden.filter(|_| !self.flow.mentions("__shared__"));
        let found = dynamic.captures(&self.flow.text).or(hidden)?;
        let acc = self.signature.acc.bytes();
        let declared = unit::element(&self.unit.type_name(&found[1]), self.api);
        let index = self.signature.find(Purpose::Index).and_then(|index| index.element);
        let bytes =
            declared.map_or(acc, |of| of.bytes().max(acc)) + index.map_or(0, |of| of.bytes());
        Some(match (bytes.div_ceil(acc), self.local_cells(&found[2])) {
            (1, cells) => cells.into(),
            (times, cells) => format!("{times} * {cells}"),
        })
    }

    fn print(&self, file: &str) -> String {
        let Signature { element, acc, op, evidence, parameters, .. } = &self.signature;
        let mut lines = vec![
            format!("# The kernel {}.", self.kernel.name),
            "# `foldfuzz init` guessed these lines from the source: check them against your host code.".into(),
        ];
        let names = self.unit.kernels.iter().map(|kernel| &kernel.name);
        let others = names.filter(|name| **name != self.kernel.name).join(", ");
        if !others.is_empty() {
            lines.push(format!("# Other kernels in the file: {others}."));
        }
        let is_open = self.signature.input().element.is_none();
        let why_types = if is_open { "the source leaves it open: add others" } else { "" };
        let acc = if acc == element { String::new() } else { acc.to_string() };
        let args = list(parameters.iter().map(|parameter| self.argument(parameter)));
        let shared = self.shared().filter(|_| !self.api.conventions().local_arguments);
        let shared = shared.unwrap_or_default();
        let (operator_key, operator) = self.missing_operator().unwrap_or_default();
        let (conditions, reasons): (Vec<_>, Vec<_>) =
            self.shape.require.iter().unique_by(|r| &r.0).cloned().unzip();
        // A key with an empty value is left out.
        let keys = [
            ("source", quoted(file), ""),
            ("kernel", quoted(&self.kernel_name()), ""),
            ("types", list([element]), why_types),
            ("ops", list([op]), &format!("from {evidence}")),
            ("acc", quoted(&acc), "the type of the results"),
            ("args", args, &parameters.iter().map(|parameter| &parameter.name).join(", ")),
            ("groups", quoted(&self.shape.groups), &self.shape.why_groups),
            ("shared", quoted(&shared), "elements of `extern __shared__` memory"),
            ("options", quoted(&self.options()), "what the source leaves to the build"),
            (operator_key, quoted(&operator), "the source leaves its operator open"),
            ("needs", list(self.needs()), "other devices are passed over"),
            ("require", quoted(&conditions.join(" and ")), &reasons.join("; ")),
        ];
        for (key, value, note) in keys.iter().filter(|key| key.1 != "\"\"" && key.1 != "[]") {
            let line = format!("{key:<7} = {value}");
            lines.push(if note.is_empty() { line } else { format!("{line:<38} # {note}") });
        }
        lines.extend(self.advice(&conditions));
        lines.join("\n") + "\n"
    }

    /// Comments on what the draft cannot know.
    fn advice(&self, conditions: &[String]) -> Vec<String> {
        let Signature { op, element, takes_magnitudes, .. } = self.signature;
        let mut lines = vec![String::new()];
        if takes_magnitudes {
            lines.push("# The kernel takes absolute values, which no operator here does: expect a mismatch.".into());
        }
        lines.push(
            "# Every other size and group size is tried. If your host code rules some out, say so:"
                .into(),
        );
        let require = |more: &str| {
            let all = conditions.iter().map(String::as_str).chain([more]).join(" and ");
            format!("# require = {}", quoted(&all))
        };
        if !conditions.is_empty() {
            lines.push("# (in place of the `require` above)".into());
        }
        lines.push(require("pow2(wg)"));
        if self.flow.text.contains("shfl") {
            lines.push(require("wg % 32 == 0"));
        }
        let is_float = element.scalar.is_float();
        let keys = [
            (
                !op.is_arg() && !matches!(op, Operator::Dot | Operator::Sumsq | Operator::Count),
                "finish = \"repeat\"",
                "run the kernel on its results until one is left",
            ),
            (
                is_float && op.direction().is_some(),
                "infinities = false",
                "if inputs are finite, as a start from FLT_MAX needs",
            ),
            (is_float, "nan = \"propagate\"", "or \"ignore\"; unset, no input holds NaN"),
            (op.is_arg(), "ties = \"first\"", "or \"last\"; unset, any winner is right"),
            (true, "align = 16", "also start the input at other multiples of 16 bytes"),
            (
                true,
                "params = { unroll = [1, 2, 4] }",
                "further axes, for expressions and {unroll} in options",
            ),
        ];
        lines.extend(["".into(), "# Other keys:".into()]);
        lines.extend(
            keys.iter().filter(|key| key.0).map(|(_, line, note)| format!("# {line:<36} # {note}")),
        );
        lines
    }
}
