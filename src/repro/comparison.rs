//! Prints the test that sets a Python function of named dimensions beside its reference.

use anyhow::{Context, Result};
use itertools::Itertools;
use minijinja::context;

use super::python::fill;
use super::python_literal::{dtype, float, type_name, value};
use super::subject::Subject;
use super::template::{Files, render};
use super::toolchain::Toolchain;
use super::{cells, nested, pair, script};
use crate::model::adapter::{Adapter, Array, Comparison, Function, Passed};
use crate::model::case::{Case, View};
use crate::model::element::Scalar;
use crate::model::input::Base;
use crate::model::plan::Plan;
use crate::model::tensor::{self, Miss, PlannedTensor, Role, UPSTREAM};
use crate::spec::unmarked;

/// The functions with which the adapter lays out its arrays.
const VIEWS: &str = include_str!("../../python/foldfuzz/_views.py");

struct Test<'a> {
    subject: &'a Subject<'a>,
    function: &'a Function,
    comparison: &'a Comparison,
    reference: &'a str,
    array: Array,
    case: &'a Case,
    plan: &'a Plan,
}

impl Test<'_> {
    fn module(&self) -> &'static str {
        match self.array {
            Array::Torch => "torch",
            Array::Jax => "jax.numpy",
            Array::Cupy => "cupy",
            Array::Numpy | Array::Pyopencl => "np",
        }
    }

    fn miss(&self) -> Option<&Miss> {
        let is_judged = [Some(self.subject.case), self.subject.other()]
            .into_iter()
            .flatten()
            .any(|it| std::ptr::eq(self.case, it));
        self.subject.failure.miss.as_ref().filter(|_| is_judged)
    }

    fn inputs(&self) -> impl Iterator<Item = &PlannedTensor> {
        self.plan.tensors.iter().filter(|tensor| tensor.role != Role::Upstream)
    }

    /// The extent of the dimension along which a giant case repeats.
    fn repeated(&self) -> Option<u64> {
        self.inputs()
            .flat_map(|it| &it.axes)
            .find(|axis| axis.full != axis.len)
            .map(|axis| axis.full)
    }

    /// An array of the library that has these values, and the type that the expression `dtype` gives.
    fn made(&self, values: &str, dtype: &str) -> String {
        match self.array {
            Array::Torch => format!(
                "torch.tensor({values}, dtype={dtype}{})",
                Toolchain::of(self.subject.device.api).torch_device
            ),
            _ => format!("{}.array({values}, {dtype})", self.module()),
        }
    }

    /// An array in its view, and with poison around it if the fault may need that.
    fn laid_out(&self, tensor: &PlannedTensor, array: String) -> String {
        let is_changed = self
            .miss()
            .is_some_and(|it| it.of == tensor::Subject::Constant && it.output == tensor.name);
        let is_plain = tensor.view == View::Contiguous && !self.subject.may_use_poison();
        if self.array == Array::Jax || self.repeated().is_some() || is_plain && !is_changed {
            return array;
        }
        let (poison, kept) = (
            value(tensor.scalar, self.plan.buffers[tensor.buffer].poison),
            if is_changed { ", kept" } else { "" },
        );
        format!("laid_out({}, {array}, \"{}\", {poison}{kept})", self.module(), tensor.view)
    }

    fn input(&self, tensor: &PlannedTensor) -> Vec<String> {
        let (&PlannedTensor { name, scalar, .. }, buffer) =
            (tensor, &self.plan.buffers[tensor.buffer]);
        let (extents, mut lines) = (tensor.extents().collect_vec(), Vec::new());
        let shape = format!("[{}]", extents.iter().format(", "));
        let values = match nested::lists(buffer, self.case, &extents, &|bits| value(scalar, bits)) {
            Some(lists) if extents.is_empty() => lists.trim_matches(['[', ']']).into(),
            Some(lists) if buffer.count > 0 => lists,
            _ => {
                lines.push(format!("{name} = np.zeros({}, {})", buffer.count, dtype(scalar)));
                lines.extend(
                    cells::blocks(buffer, self.case).iter().map(|block| fill(name, scalar, block)),
                );
                format!("{name}.reshape({shape})")
            }
        };
        let dtype = if self.array == Array::Torch {
            format!("torch.{}", type_name(scalar))
        } else {
            format!("\"{}\"", type_name(scalar))
        };
        lines.push(format!("{name} = {}", self.made(&values, &dtype)));
        if tensor.full_count() > tensor.count() {
            let counts = tensor.axes.iter().map(|axis| axis.full / axis.len).format(", ");
            lines.push(format!("{name} = {}.tile({name}, [{counts}])", self.module()));
        }
        let viewed = self.laid_out(tensor, name.into());
        lines.extend((viewed != name).then(|| format!("{name} = {viewed}")));
        lines
    }

    /// The reference's copy of an input. Its floats are f64.
    fn wide(&self, tensor: &PlannedTensor) -> String {
        let name = tensor.name;
        let copy = match (self.array, tensor.scalar.is_float()) {
            (Array::Torch, true)
                if tensor.view == View::Contiguous && tensor.scalar != Scalar::F64 =>
            {
                "double()"
            }
            (Array::Torch, true) => "double().contiguous().clone()",
            (Array::Torch, false) => "contiguous().clone()",
            (_, true) => "astype(\"float64\")",
            (_, false) => "copy()",
        };
        format!("{name}64 = {name}.{copy}")
    }

    /// The gradient for the output `y`, whose number is `turn`.
    fn upstream(&self, is_reference: bool) -> String {
        let tensor = self
            .plan
            .tensors
            .iter()
            .find(|it| it.role == Role::Upstream)
            .expect("it has gradients");
        let (buffer, own) = (&self.plan.buffers[tensor.buffer], self.case.input.tensor(UPSTREAM));
        let plants = own.map_or(&[][..], |it| it.lines.stream(0).plants(u64::MAX));
        let table =
            nested::lists(buffer, self.case, &[buffer.count], &|bits| value(tensor.scalar, bits))
                .unwrap_or_default();
        let level = own.map_or(Some(1f64.to_bits()), |it| {
            if let Base::Flat(bits) = it.lines.stream(0).base { Some(bits) } else { None }
        });
        let plants = plants
            .iter()
            .map(|&(at, bits)| format!("({at}, {})", float(f64::from_bits(bits))))
            .join(", ");
        let array = match (level.filter(|_| plants.is_empty()), self.repeated()) {
            (Some(bits), _) => {
                format!("{}.full_like(y, {})", self.module(), float(f64::from_bits(bits)))
            }
            (_, Some(full)) => {
                let values = format!(
                    "upstream([n for n in y.shape[-1:] if n % {full}], turn, {table}, 0, [])"
                );
                format!("{}.ones_like(y) * {}", self.module(), self.made(&values, "y.dtype"))
            }
            _ => self.made(
                &format!(
                    "upstream(y.shape, turn, {table}, {}, [{plants}])",
                    own.map_or(0, |it| it.axis)
                ),
                "y.dtype",
            ),
        };
        if is_reference && tensor.view != View::Broadcast {
            array
        } else {
            self.laid_out(tensor, array).replace(", kept", if is_reference { "" } else { ", kept" })
        }
    }

    /// The statements that give `actual` or `expected`.
    fn call(&self, is_reference: bool) -> Vec<String> {
        let (callee, result, suffix) = if is_reference {
            (self.reference, "expected", "64")
        } else {
            (&*self.function.name, "actual", "")
        };
        let argument = |(name, passed): &(String, Passed)| match passed {
            Passed::Tensor => format!("{name}{suffix}"),
            Passed::Number(text) | Passed::Global(text) => text.clone(),
        };
        let takes = |name: &str| match is_reference {
            true => self.comparison.reference_arguments.iter().any(|it| it == name),
            false => self.function.arguments.iter().any(|it| it.0 == name),
        };
        let params = self
            .case
            .variant
            .params
            .iter()
            .filter(|it| takes(it.0))
            .map(|(name, value)| format!("{name}={value}"));
        let call = format!(
            "{callee}({})",
            self.comparison.arguments.iter().map(argument).chain(params).format(", ")
        );
        let paths = self
            .miss()
            .into_iter()
            .flat_map(|it| &it.paths)
            .map(|it| if is_reference { &it.1 } else { &it.0 })
            .collect_vec();
        let source = match self.miss().map(|miss| (miss.of, &miss.output)) {
            Some((tensor::Subject::Output | tensor::Subject::Choice, _)) => {
                return vec![format!("{result} = {call}{}", paths.iter().format(""))];
            }
            Some((tensor::Subject::Input, name)) => {
                return vec![call, format!("{result} = {name}{suffix}")];
            }
            _ if !self.subject.target.has_gradients() => return vec![call],
            Some((tensor::Subject::Gradient, name)) => Some(name[1..].trim_end_matches('\'')),
            _ => None,
        };
        let wanted = self.inputs().filter(|it| {
            it.scalar.is_float()
                && !it.scalar.is_fp8()
                && self.comparison.grad.iter().any(|name| name == it.name)
        });
        let wanted = wanted.map(|it| format!("{}{suffix}", it.name)).collect_vec();
        let chosen = |all: &str| match &paths[..] {
            [] => all.to_owned(),
            paths => format!("[{}]", paths.iter().map(|path| format!("y{path}")).format(", ")),
        };
        let upstream =
            format!("[{} for turn, y in enumerate(outputs)]", self.upstream(is_reference));
        let source = source
            .map(|name| format!("{name}{suffix}"))
            .map(|own| (wanted.iter().position(|it| *it == own), own));
        if self.array == Array::Jax {
            let (wanted, outputs) = (
                wanted.join(", "),
                chosen("[it for it in jax.tree.leaves(y) if it.dtype.kind not in \"biu\"]"),
            );
            let picked =
                source.and_then(|it| it.0).map(|place| format!("[{place}]")).unwrap_or_default();
            return vec![
                format!(
                    "outputs, pull = jax.vjp(lambda {wanted}: (lambda y: {outputs})({call}), {wanted})"
                ),
                format!("{result} = pull({upstream}){picked}"),
            ];
        }
        let outputs = chosen(
            "[it for it in torch.utils._pytree.tree_leaves(y) if getattr(it, \"requires_grad\", False)]",
        );
        let mut lines = wanted
            .iter()
            .map(|name| format!("{name} = {name}.detach().requires_grad_()"))
            .collect_vec();
        lines.extend([format!("y = {call}"), format!("outputs = {outputs}")]);
        lines.push(match source {
            None => format!("torch.autograd.backward(outputs, {upstream})"),
            Some((place, own)) => {
                let name = own.strip_suffix(suffix).unwrap_or(&own);
                let parameter = match is_reference || !self.has_module("renamed") {
                    true => format!("{callee}.get_parameter(\"{name}\")"),
                    false => format!("list({callee}.parameters())[list(dict({}.named_parameters())).index(\"{name}\")]", self.reference),
                };
                let source = if place.is_some() { own } else { parameter };
                format!("({result},) = torch.autograd.grad(outputs, {source}, {upstream}, materialize_grads=True)")
            }
        });
        lines
    }

    fn has_module(&self, word: &str) -> bool {
        self.comparison.modules.iter().any(|own| own == word)
    }

    fn modules(&self) -> Vec<String> {
        let (own, theirs, scalar) =
            (&self.function.name, self.reference, self.case.variant.element.scalar);
        let scalar = if scalar.is_float() { scalar } else { Scalar::F32 };
        let to = format!(
            "to(dtype=torch.{}{})",
            type_name(scalar),
            Toolchain::of(self.subject.device.api).torch_device
        );
        let state = match self.has_module("renamed") {
            true => format!("dict(zip({own}.state_dict(), {theirs}.state_dict().values()))"),
            false => format!("{theirs}.state_dict()"),
        };
        let (is_own, is_theirs) = (self.has_module("function"), self.has_module("reference"));
        let lines = [
            (is_own && is_theirs).then(|| format!("{own}.load_state_dict({state}, strict=False)")),
            is_own.then(|| format!("{own}.{to}")),
            is_theirs.then(|| format!("{theirs}.{to}.double()")),
        ];
        lines.into_iter().flatten().collect()
    }

    fn statements(&self) -> Vec<String> {
        let mut lines = self.modules();
        let miss = self.miss();
        let is_changed = miss.is_some_and(|it| it.of == tensor::Subject::Constant);
        lines.extend(is_changed.then(|| "kept = []".into()));
        lines.extend(self.inputs().flat_map(|tensor| self.input(tensor)));
        let Some(miss) = miss.filter(|_| !is_changed) else {
            lines.extend(self.call(false));
            let bytes = format!("view({}.uint8)", self.module());
            lines.extend(is_changed.then(|| {
                format!("assert all((now.{bytes} == before.{bytes}).all() for now, before in kept)")
            }));
            return lines;
        };
        if let Some(comparison) = pair::in_python(self.subject, self.case) {
            lines.extend(self.call(false));
            lines.push(comparison);
            return lines;
        } else if miss.of == tensor::Subject::Choice {
            lines.extend(self.call(false));
            let axis = miss.index.first().unwrap_or(&0);
            lines.push(format!(
                "assert np.diff(np.sort(actual.tolist(), {axis}), axis={axis}).all()"
            ));
            return lines;
        }
        let index = if miss.index.is_empty() {
            String::new()
        } else {
            format!("[{}]", miss.index.iter().format(", "))
        };
        let number = |array: &str| match self.array {
            Array::Torch => format!("{array}{index}.item()"),
            _ => format!("float({array}{index})"),
        };
        let [expected, allowed] = [miss.expected, miss.allowed].map(f64::from_bits);
        // A reference in f64 has no room for a giant case.
        let expected = match self.repeated() {
            Some(_) => {
                lines.extend(self.call(false));
                float(expected)
            }
            None => {
                let wide = self.inputs().map(|tensor| self.wide(tensor)).collect_vec();
                if self.array == Array::Jax {
                    let own = wide
                        .into_iter()
                        .chain(self.call(true))
                        .chain([format!("expected = float(expected{index})")]);
                    lines.extend(self.call(false));
                    lines.extend(
                        ["with jax.enable_x64(True):".into()]
                            .into_iter()
                            .chain(own.map(|line| format!("    {line}"))),
                    );
                    "expected".into()
                } else {
                    lines.extend(wide.into_iter().chain(self.call(false)).chain(self.call(true)));
                    number("expected")
                }
            }
        };
        let actual = number("actual");
        lines.push(match f64::from_bits(miss.expected).is_finite() {
            true => format!(
                "assert abs({actual} - {expected}) <= {}",
                if allowed > 0.0 { format!("{allowed:.1e}") } else { "0".into() }
            ),
            false => format!("assert {actual} == {expected}"),
        });
        lines
    }
}

pub fn print(subject: &Subject, adapter: &Adapter, function: &Function) -> Result<Files> {
    let comparison = function.comparison.as_ref().context("the function has no named inputs")?;
    let reference = adapter.reference.as_ref();
    let array = function.array.unwrap_or(Array::Numpy);
    let apart = reference.filter(|it| it.source != *adapter.source);
    let name = match reference {
        Some(it) if apart.is_none() || it.name != function.name => &it.name,
        _ => "reference",
    };
    let test = |(case, plan)| {
        Test { subject, function, comparison, reference: name, array, case, plan }.statements()
    };
    let statements = subject.cases().flat_map(test).join("\n");
    let helpers = VIEWS.split("\n\n\n").filter(|part| {
        part.strip_prefix("def ")
            .and_then(|it| it.split_inclusive('(').next())
            .is_some_and(|call| statements.contains(call))
    });
    let globals = comparison
        .arguments
        .iter()
        .filter_map(|it| if let Passed::Global(name) = &it.1 { Some(name) } else { None });
    let (imports, definition): (Vec<_>, Vec<_>) =
        function.definition.lines().partition(|it| it.starts_with("import "));
    let helpers = helpers.map(|text| text.trim_end().replace(": Any", "").replace(" -> Any", ""));
    let module = if apart.is_some() { "library_reference" } else { "library_call" };
    let values = context! {
        helpers => helpers.collect_vec(),
        names => [&function.name].into_iter().chain(globals).cloned().collect_vec(),
        reference => reference.map(|it| [module, &it.name, name].map(str::to_owned)),
        name => &function.name,
        array => array.to_string(),
        definition => definition.join("\n"),
        configuration => subject.first_configuration(),
        wide => subject.plan.tensors.iter().any(|it| it.scalar == Scalar::F64),
        imports => imports.into_iter().map(str::to_owned).collect_vec(),
        statements,
        ..subject.values()
    };
    let template = include_str!("templates/comparison.jinja");
    let mut files: Files = vec![("library_call.py".into(), unmarked(&adapter.source))];
    files.extend(apart.map(|it| ("library_reference.py".into(), it.source.clone())));
    for (file, alone) in [("repro.py", true), ("test_case.py", false)] {
        files.push((file.into(), render(template, &context! { alone, ..values.clone() })?));
    }
    files.push(script::for_library(subject, adapter, "repro.py")?);
    Ok(files)
}
