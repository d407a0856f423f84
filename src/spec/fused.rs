//! Reads what a target says about its fused operators, and checks its signature against them.

use super::keys::filled;
use super::lines::LineKeys;
use super::signature::Signature;
use super::suggest;
use super::table::{Checked, Item, Table};
use super::{invariants, named};
use crate::model::fused::{Eps, Fused, MAX_FURTHER};
use crate::model::operator::{Gives, Operator, Reduction};
use crate::model::plan::{Holds, Span};

pub const KEYS: [&str; 6] = ["eps", "tolerance", "shifted", "rescales", "stepwise", "reference"];

/// The most inputs that a `reference` may have with a value for each element.
const MAX_INPUTS: usize = 4;

/// The file and the function of a key such as `python` or `reference`.
pub fn split_function(key: &str, text: &str) -> Result<(String, String), String> {
    let is_name =
        |name: &str| !name.is_empty() && name.chars().all(|c| c == '_' || c.is_alphanumeric());
    let parts = text.rsplit_once(':').filter(|(_, name)| is_name(name.trim()));
    let (file, name) = parts.ok_or(format!("write {key} = \"file.py:function\""))?;
    Ok((file.trim().replace('\\', "/"), name.trim().into()))
}

pub fn read_reference(table: &Table) -> Checked<Option<(String, String)>> {
    table.optional("reference", |item| item.parse(|text| split_function("reference", text)))
}

/// The operators of a target, each with the entry that names it. There are none before a handshake.
pub fn read_ops<'a>(table: &Table<'a>) -> Checked<Vec<(Operator, Item<'a>)>> {
    let mut ops = Vec::new();
    for item in table.get("ops").map(Item::list).unwrap_or_default() {
        let named: Vec<Operator> = item.parse(|text| text.split(',').map(str::parse).collect())?;
        if named.iter().any(|op| op.is_user_defined()) {
            return Err(item.error("in place of `ops`, write reference = \"file.py:function\""));
        }
        ops.extend(named.into_iter().map(|op| (op, item)));
    }
    match table.get("reference") {
        Some(item) if !ops.is_empty() => Err(item.error("choose between `ops` and `reference`")),
        Some(item) => Ok(vec![(Operator::Reference, item)]),
        None if ops.is_empty() && !invariants::read(table)?.is_empty() => {
            Ok(vec![(Operator::Unknown, table.need(invariants::KEY, "")?)])
        }
        None => Ok(ops),
    }
}

/// Says that `ops` is missing, unless another key stands in its place.
pub fn need_ops(table: &Table) -> Checked<()> {
    match read_ops(table)?.is_empty() {
        true => filled(table.need("ops", "[\"sum\"]")?).map(drop),
        false => Ok(()),
    }
}

/// The keys of fused operators, and the signature that must serve those operators.
pub struct FusedKeys<'a> {
    keys: Fused,
    /// The operators that may round each step, if the target says which.
    stepwise: Option<Vec<Operator>>,
    signature: &'a Signature,
}

fn fraction(item: Item, (key, most): (&str, f64)) -> Checked<f64> {
    let number = |text: &str| text.parse().ok().filter(|number| (0.0..=most).contains(number));
    item.parse(|text| {
        number(text).ok_or(format!("`{key}` is a number from 0 to {most}, such as 1e-5"))
    })
}

impl<'a> FusedKeys<'a> {
    pub fn read(table: &Table, signature: &'a Signature, ops: &[Operator]) -> Checked<Self> {
        let number = |key, most| table.optional(key, |item| fraction(item, (key, most)));
        let keys = Fused {
            eps: number("eps", 1000.0)?.map_or(Eps::Unknown, Eps::Fixed),
            tolerance: number("tolerance", 1.0)?.unwrap_or(0.0),
            shifted: table.truth("shifted", true)?,
            rescales: table.truth("rescales", false)?,
            ..Fused::default()
        };
        let stepwise = table.optional("stepwise", |item| match item.is_list() {
            true => item.list().into_iter().map(|item| item.parse(str::parse)).collect(),
            false => Ok(if item.truth()? { ops.to_vec() } else { Vec::new() }),
        })?;
        let weighted = ops.iter().any(|op| op.is_weighted());
        let uses = [("eps", weighted), ("rescales", ops.iter().any(|op| op.may_rescale()))];
        let fused = ["tolerance", "shifted", "stepwise"]
            .map(|key| (key, ops.iter().any(|op| op.is_fused())));
        if let Some((key, item)) = uses
            .into_iter()
            .chain(fused)
            .find_map(|(key, used)| Some((key, table.get(key).filter(|_| !used)?)))
        {
            return Err(item.error(format!("no operator of this target has a use for `{key}`")));
        }
        // A library's tensors go only to the operators that use them, but a kernel gets all of its own.
        let problem: String = if table.get("args").is_none() || named::has_dims(table) {
            return Ok(Self { keys, stepwise, signature });
        } else if !weighted && (signature.takes(Span::Positions) || signature.eps.is_some()) {
            "`weight`, `bias` and `eps` are for rms_norm, layer_norm or a `reference`".into()
        } else if !ops.iter().all(|op| op.is_user_defined()) && signature.takes(Span::Lines) {
            "a `label` is for a `reference`".into()
        } else if signature.giving(Holds::Named).count() > MAX_FURTHER {
            format!(
                "at most {MAX_FURTHER} further outputs can be checked; describe the others as `tmp`"
            )
        } else {
            return Ok(Self { keys, stepwise, signature });
        };
        Err(table.need("args", "")?.error(problem))
    }

    /// What one reduction is given and promises.
    pub fn of(&self, reduction: &Reduction, acc_stated: bool) -> Fused {
        let (op, signature) = (reduction.op, self.signature);
        let find = |word| {
            let tensor = signature.inputs.iter().find(|it| it.word == word && (it.used_by)(op));
            tensor.filter(|_| op.is_weighted()).map(|it| it.element.of(reduction).scalar)
        };
        Fused {
            weight: find("weight"),
            bias: find("bias"),
            eps: match (self.keys.eps, signature.eps.filter(|_| op.is_weighted())) {
                (Eps::Unknown, Some(of)) => Eps::Varied(of.of(reduction).scalar),
                (eps, _) => eps,
            },
            partners: if op.is_user_defined() {
                signature.operands().clamp(1, MAX_INPUTS) as u8 - 1
            } else {
                0
            },
            acc_stated,
            stepwise: match &self.stepwise {
                Some(ops) => ops.contains(&op),
                None => !acc_stated || op.is_user_defined(),
            },
            ..self.keys
        }
    }

    /// Says why the target cannot serve a reduction, if it cannot.
    pub fn check(
        &self,
        reduction: &Reduction,
        lines: LineKeys,
        partial: bool,
    ) -> Result<(), String> {
        let Reduction { op, gives, starts, .. } = *reduction;
        let mut named = self.signature.giving(Holds::Named).map(|output| output.name);
        let unknown =
            named.find(|name| !op.is_user_defined() && !op.further_outputs().contains(name));
        let labelled = self.signature.takes(Span::Lines);
        Err(match unknown {
            Some(name) if op.further_outputs().is_empty() => {
                format!("{op} has no further output `{name}`; describe it as `tmp`")
            }
            Some(name) => format!(
                "{op} has no further output `{name}`; {}",
                suggest(name, op.further_outputs())
            ),
            None if gives == Gives::Each && !op.is_elementwise() && !op.is_user_defined() => {
                format!("{op} gives one result for a line, not one for each element")
            }
            None if !op.is_fused() || op.is_unknown() => return Ok(()),
            None if op.is_elementwise() && gives != Gives::Each => {
                format!(
                    "{op} gives a result for each element, so it needs a target of its own, with no `gives`"
                )
            }
            None if gives.first_includes().is_some()
                || op.is_user_defined() && gives == Gives::All =>
            {
                format!("{op} cannot give \"{gives}\"")
            }
            None if starts => format!("{op} has no use for `start`"),
            None if partial && !op.has_partial_results() => {
                format!(
                    "the host cannot combine partial results of {op}; give each line one, as in `out[rows]`"
                )
            }
            None if labelled && op.is_user_defined() && lines.form.is_ragged() => {
                "segments cannot have a `label`".into()
            }
            None => return Ok(()),
        })
    }
}
