//! Guesses what each parameter of a kernel is for, and from that its types and operator.

use anyhow::{Result, bail, ensure};
use itertools::Itertools;

use super::flow::{self, Flow, Uses};
use super::tokens::{self, mentions, mentions_any, regex, wording};
use super::unit::{self, Definition, Unit};
use crate::model::api::Api;
use crate::model::element::{Element, Scalar};
use crate::model::operator::Operator;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Purpose {
    In,
    Out,
    Index,
    Scratch,
    Local,
    Size,
    Scalar,
}

#[derive(Debug)]
pub struct KernelParameter {
    pub name: String,
    pub role: Purpose,
    /// The type as C names it, without qualifiers.
    pub type_name: String,
    /// None for a type that a template or the build decides.
    pub element: Option<Element>,
    pub uses: Uses,
}

impl KernelParameter {
    fn is_integer(&self) -> bool {
        self.element.is_some_and(|of| !of.scalar.is_float() && of.lanes == 1)
    }

    /// What to pass for a scalar other than the size.
    pub fn value(&self) -> &'static str {
        scalar_meaning(&self.name).unwrap_or("1")
    }

    fn check_type(&self, unit: &Unit) -> Result<()> {
        let Self { name, type_name, element: None, .. } = self else { return Ok(()) };
        let structs = [format!("struct {type_name} "), format!("}} {type_name} ;")];
        let wide = regex!(r"^(u?(char|short|int|long)|float|double)(8|16)$|^void$| ");
        ensure!(
            !wide.is_match(type_name) && !structs.iter().any(|text| unit.code.contains(text)),
            "`{name}` has the type `{type_name}`, which is not a scalar or a vector of 2 to 4"
        );
        Ok(())
    }

    fn read(declaration: &str, unit: &Unit, flow: &Flow, api: Api, generic: &[String]) -> Self {
        let (name, rest) = tokens::declared(declaration);
        let expanded = unit.expand(&rest);
        let is_pointer = mentions(&expanded, "*");
        let is_const = regex!(r"^[^*]*\b(__)?const(ant)?\b").is_match(&expanded);
        let uses = if is_pointer && !is_const { flow.uses(&name) } else { Uses::default() };
        let role = match () {
            _ if !is_pointer => Purpose::Scalar,
            _ if regex!(r"\b(__)?local\b").is_match(&expanded) => Purpose::Local,
            _ if uses.writes.is_empty() => Purpose::In,
            _ => Purpose::Scratch,
        };
        let template = generic.iter().find(|parameter| mentions(&rest, parameter));
        let type_name = template.cloned().unwrap_or_else(|| unit.type_name(&rest));
        let element = unit::element(&type_name, api).filter(|_| template.is_none());
        Self { name, role, type_name, element, uses }
    }
}

#[derive(Debug)]
pub struct Signature {
    pub parameters: Vec<KernelParameter>,
    pub element: Element,
    pub acc: Element,
    pub op: Operator,
    /// What the guess of the operator rests on.
    pub evidence: &'static str,
    /// Whether the kernel takes the magnitude of its data, which no operator of ours does.
    pub takes_magnitudes: bool,
}

impl Signature {
    /// `generic` names a template's type parameters.
    pub fn guess(
        unit: &Unit,
        kernel: &Definition,
        flow: &Flow,
        api: Api,
        generic: &[String],
    ) -> Result<Self> {
        let read =
            |declaration: &String| KernelParameter::read(declaration, unit, flow, api, generic);
        let mut parameters: Vec<KernelParameter> = kernel.parameters.iter().map(read).collect();
        settle_inputs(&mut parameters);
        let inputs = parameters.iter().filter(|p| p.role == Purpose::In).collect_vec();
        let count = inputs.len();
        let ([input] | [input, _]) = inputs[..] else {
            bail!("it has {count} input pointers, where a reduction has one, or two for dot");
        };
        parameters.iter().try_for_each(|parameter| parameter.check_type(unit))?;
        let data = flow.fed_by(&inputs.iter().map(|input| input.name.as_str()).collect_vec());
        let (mut op, evidence) = match count {
            2 => (Operator::Dot, "the two inputs"),
            _ => operator(&flow.operators(&data), flow::named(&kernel.name)),
        };
        let needs_integers = matches!(op, Operator::And | Operator::Or | Operator::Xor)
            || regex!(r"\batom(ic)?_(add|min|max)\b").is_match(&flow.text);
        let element =
            input.element.unwrap_or(if needs_integers { Scalar::I32 } else { Scalar::F32 }.into());
        let input_type = input.type_name.clone();

        let is_position = |p: &KernelParameter| {
            let named = regex!("idx|ind(ex|ices)|_(arg|pos|loc|where)").is_match(&wording(&p.name));
            let written_plainly = !p.uses.accumulates && !data.contains(&p.name);
            p.role == Purpose::Scratch
                && p.is_integer()
                && (named || written_plainly && p.type_name != input_type)
        };
        if let Some(index) =
            parameters.iter_mut().find(|p| op.direction().is_some() && is_position(p))
        {
            index.role = Purpose::Index;
            op = if op == Operator::Max { Operator::Argmax } else { Operator::Argmin };
        }
        // Where a kernel writes partial results and a total, the total is the result.
        let rank = |p: &&mut KernelParameter| {
            let is_counter =
                regex!("count|done|ticket|lock|retire|finish|arriv").is_match(&wording(&p.name));
            (
                !is_counter || op == Operator::Count,
                data.contains(&p.name) || p.type_name == input_type,
                p.uses.writes.iter().all(|at| at == "0"),
            )
        };
        let out =
            parameters.iter_mut().filter(|p| p.role == Purpose::Scratch).rev().max_by_key(rank);
        let acc = out.and_then(|out| {
            out.role = Purpose::Out;
            out.element
        });
        // Float atomics are often made from integer ones, on a cell that is declared an integer.
        let acc = acc.filter(|&acc| op.check(element, acc).is_ok()).unwrap_or(element);
        let size_rank = |p: &&mut KernelParameter| {
            let name = wording(&p.name);
            let is_size =
                regex!("_(n|size|len|length|count|num|numel|total|n?elem[a-z]*)_").is_match(&name);
            (scalar_meaning(&p.name).is_none(), is_size)
        };
        let integers =
            parameters.iter_mut().filter(|p| p.role == Purpose::Scalar && p.is_integer());
        if let Some(size) = integers.rev().max_by_key(size_rank).filter(|p| size_rank(p).0) {
            size.role = Purpose::Size;
        }
        let takes_magnitudes = tokens::calls(&flow.text).iter().any(|(name, arguments)| {
            regex!("^f?absf?$").is_match(name) && mentions_any(&arguments.join(" "), &data)
        });
        Ok(Self { parameters, element, acc, op, evidence, takes_magnitudes })
    }

    pub fn input(&self) -> &KernelParameter {
        self.find(Purpose::In).expect("a signature has an input")
    }

    pub fn find(&self, role: Purpose) -> Option<&KernelParameter> {
        self.parameters.iter().find(|parameter| parameter.role == role)
    }
}

/// Mends the first guess for a kernel that works in place, or writes in a way that was not seen.
fn settle_inputs(parameters: &mut [KernelParameter]) {
    let count = |role| parameters.iter().filter(|p| p.role == role).count();
    let (inputs, written) = (count(Purpose::In), count(Purpose::Scratch));
    let is_output =
        |p: &&mut KernelParameter| regex!("out|res|odata|dst|partial").is_match(&wording(&p.name));
    let global = parameters.iter_mut().filter(|p| matches!(p.role, Purpose::In | Purpose::Scratch));
    match (inputs, written) {
        (0, 1..) => global.min_by_key(is_output).expect("there is one").role = Purpose::In,
        (2.., 0) => global.max_by_key(is_output).expect("there are two").role = Purpose::Scratch,
        _ => {}
    }
}

fn operator(applied: &[Operator], named: Option<Operator>) -> (Operator, &'static str) {
    match (applied, named) {
        (_, Some(Operator::Count)) => (Operator::Count, "the name"),
        _ if applied.contains(&Operator::Sumsq) && applied.contains(&Operator::Sum) => {
            (Operator::Sumsq, "the code")
        }
        ([Operator::Count, Operator::Sum], _) => (Operator::Count, "the code"),
        ([only], _) => (*only, "the code"),
        (_, Some(named)) if named != Operator::Dot => (named, "the name"),
        ([first, ..], _) => (*first, "the code, which applies others too"),
        ([], _) => (Operator::Sum, "nothing: neither the code nor the name shows an operator"),
    }
}

/// Whether a name stands for the group size.
pub fn names_wg(name: &str) -> bool {
    let pattern = regex!(
        r"(?x) ^_(?:max_|num_|n_)?(?: (?:thread_?)?block(?:_?(?:size|dim|threads))?(?:_?x)? | (?:work_?)?group_?size
        | wg(?:_?size|s)?\d? | local_?(?:work_?)?size | lws | lsize | n?threads(?:_per_(?:block|group))? | tpb | bs )_$"
    );
    pattern.is_match(&wording(name))
}

/// The value to pass for a scalar or macro whose name says what it is, other than the size.
pub fn scalar_meaning(name: &str) -> Option<&'static str> {
    let words = wording(name);
    let meanings = [
        (regex!("_(identity|neutral|init|initial|zero)_"), "identity"),
        (regex!("_(offset|off)_"), "offset"),
        (regex!("_(stride|inc|incx|incy|step)_"), "1"),
        (regex!("_(n_?|num_?)?(groups|blocks)_|_grid_"), "groups"),
        (regex!("_(start|begin|first)_"), "0"),
        (regex!("_per_|_(chunk|tile|unroll|coarse|block)"), "4"),
    ];
    let found = meanings.iter().find(|meaning| meaning.0.is_match(&words)).map(|meaning| meaning.1);
    if names_wg(name) { Some("wg") } else { found }
}
