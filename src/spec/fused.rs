//! Reads what a target says about its fused operators, and holds its arguments to them.

use itertools::Itertools;

use super::argument::{Argument, Role};
use super::keys::Kernels;
use super::lines::LineKeys;
use super::suggest;
use super::table::{Checked, Item, Table};
use crate::model::fused::{Eps, Fused, MAX_FURTHER};
use crate::model::operator::{Gives, Operator, Reduction};
use crate::model::shape::Form;

pub const KEYS: [&str; 6] = ["eps", "tolerance", "shifted", "rescales", "stepwise", "reference"];

/// What a library's `takes` may list.
pub const TAKEN: [&str; 4] = ["weight", "bias", "eps", "label"];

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

/// The operators of a target, each with the entry that names it. There are none before a handshake.
pub fn read_ops<'a>(table: &Table<'a>) -> Checked<Vec<(Operator, Item<'a>)>> {
    let mut ops = Vec::new();
    for item in table.get("ops").map(Item::list).unwrap_or_default() {
        let named: Vec<Operator> = item.parse(|text| text.split(',').map(str::parse).collect())?;
        if named.contains(&Operator::Reference) {
            return Err(item.error("in place of `ops`, write reference = \"file.py:function\""));
        }
        ops.extend(named.into_iter().map(|op| (op, item)));
    }
    match table.get("reference") {
        Some(item) if !ops.is_empty() => Err(item.error("choose between `ops` and `reference`")),
        Some(item) => Ok(vec![(Operator::Reference, item)]),
        None => Ok(ops),
    }
}

/// The keys, and the arguments that a kernel or a library takes for them.
pub struct FusedKeys {
    keys: Fused,
    /// The operators that may round each step, if the target says which.
    stepwise: Option<Vec<Operator>>,
    arguments: Vec<Argument>,
    /// The names of the further outputs.
    further: Vec<String>,
    library: bool,
}

fn fraction(item: Item, (key, most): (&str, f64)) -> Checked<f64> {
    let number = |text: &str| text.parse().ok().filter(|number| (0.0..=most).contains(number));
    item.parse(|text| {
        number(text).ok_or(format!("`{key}` is a number from 0 to {most}, such as 1e-5"))
    })
}

/// The words for the further inputs that a library takes: in `takes`, or as a function's parameters.
pub fn read_taken(table: &Table) -> Checked<Vec<&'static str>> {
    let listed = table.each("takes", |item| item.choice(&TAKEN))?;
    let parameters = table.optional("arguments", Item::text)?.unwrap_or_default();
    let given = |word: &&str| {
        parameters.split(',').any(|pair| pair.split_once(':').is_some_and(|it| it.1 == *word))
    };
    Ok(TAKEN.into_iter().filter(|word| listed.contains(word) || given(word)).collect())
}

impl FusedKeys {
    pub fn read(table: &Table, kernels: Option<&Kernels>, ops: &[Operator]) -> Checked<Self> {
        let truth = |key, usual| Ok(table.optional(key, Item::truth)?.unwrap_or(usual));
        let number = |key, most| table.optional(key, |item| fraction(item, (key, most)));
        let keys = Fused {
            eps: number("eps", 1000.0)?.map_or(Eps::Unknown, Eps::Fixed),
            tolerance: number("tolerance", 1.0)?.unwrap_or(0.0),
            shifted: truth("shifted", true)?,
            rescales: truth("rescales", false)?,
            ..Fused::default()
        };
        let stepwise = table.optional("stepwise", |item| match item.is_list() {
            true => item.list().into_iter().map(|item| item.parse(str::parse)).collect(),
            false => Ok(if item.truth()? { ops.to_vec() } else { Vec::new() }),
        })?;
        let weighted = ops.iter().any(|op| op.is_weighted());
        let uses = [("eps", weighted), ("rescales", ops.contains(&Operator::Norm))];
        let fused = ["tolerance", "shifted", "stepwise"]
            .map(|key| (key, ops.iter().any(|op| op.is_fused())));
        if let Some((key, item)) = uses
            .into_iter()
            .chain(fused)
            .find_map(|(key, used)| Some((key, table.get(key).filter(|_| !used)?)))
        {
            return Err(item.error(format!("no operator of this target has a use for `{key}`")));
        }
        let Some(kernels) = kernels else {
            let argument = |word| {
                Argument::parse_named(
                    match word {
                        "eps" => "eps:f32",
                        "label" => "label:i64",
                        word => word,
                    },
                    &[],
                )
            };
            let arguments = read_taken(table)?
                .into_iter()
                .filter_map(|word| Some(argument(word).ok()?.1))
                .collect();
            return Ok(Self { keys, stepwise, arguments, further: Vec::new(), library: true });
        };
        let stages = || [&kernels.first].into_iter().chain(kernels.then());
        let named = || stages().flat_map(|stage| stage.names.iter().zip(&stage.args));
        let further = named()
            .filter(|(_, arg)| arg.role() == Some(Role::Further))
            .filter_map(|it| it.0.clone())
            .collect_vec();
        let has = |test: fn(&Argument) -> bool| kernels.arguments().any(test);
        let problem: String = if !weighted
            && has(|arg| {
                matches!(arg, Argument::Weight(_) | Argument::Bias(_)) || arg.eps().is_some()
            }) {
            "`weight`, `bias` and `eps` are for rms_norm, layer_norm or a `reference`".into()
        } else if ops != [Operator::Reference] && has(|arg| matches!(arg, Argument::Label(_))) {
            "a `label` is for a `reference`".into()
        } else if further.len() > MAX_FURTHER {
            format!(
                "at most {MAX_FURTHER} further outputs can be checked; describe the others as `tmp`"
            )
        } else if let Some(name) = named().filter_map(|it| it.0.as_ref()).duplicates().next() {
            format!("two arguments have the name `{name}`")
        } else if [has_two(kernels, "weight"), has_two(kernels, "bias")].contains(&true) {
            "a kernel has one `weight` and one `bias`".into()
        } else {
            return Ok(Self {
                keys,
                stepwise,
                arguments: kernels
                    .first
                    .args
                    .iter()
                    .chain(
                        kernels
                            .then()
                            .into_iter()
                            .flat_map(|then| &then.args)
                            .filter(|arg| !arg.is_input()),
                    )
                    .cloned()
                    .collect(),
                further,
                library: false,
            });
        };
        Err(table.need("args", "")?.error(problem))
    }

    /// What one reduction is given and promises.
    pub fn of(&self, reduction: &Reduction, acc_stated: bool) -> Fused {
        let op = reduction.op;
        let find = |wanted: bool, of: fn(&Argument) -> Option<super::argument::TypeName>| {
            self.arguments.iter().find_map(of).filter(|_| wanted).map(|of| of.of(reduction).scalar)
        };
        let biased = op.is_weighted() && !(self.library && op == Operator::RmsNorm);
        let inputs = self.arguments.iter().filter(|argument| argument.is_input()).count();
        Fused {
            weight: find(op.is_weighted(), |it| {
                if let Argument::Weight(of) = it { Some(*of) } else { None }
            }),
            bias: find(biased, |it| if let Argument::Bias(of) = it { Some(*of) } else { None }),
            eps: match (self.keys.eps, find(op.is_weighted(), Argument::eps)) {
                (Eps::Unknown, Some(scalar)) => Eps::Varied(scalar),
                (eps, _) => eps,
            },
            partners: if op == Operator::Reference {
                inputs.clamp(1, MAX_INPUTS) as u8 - 1
            } else {
                0
            },
            acc_stated,
            stepwise: match &self.stepwise {
                Some(ops) => ops.contains(&op),
                None => !acc_stated || op == Operator::Reference,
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
        let unknown = self.further.iter().find(|name| {
            op != Operator::Reference && !op.further_outputs().contains(&name.as_str())
        });
        let labelled = self.arguments.iter().any(|argument| matches!(argument, Argument::Label(_)));
        Err(match unknown {
            Some(name) if op.further_outputs().is_empty() => {
                format!("{op} has no further output `{name}`; describe it as `tmp`")
            }
            Some(name) => format!(
                "{op} has no further output `{name}`; {}",
                suggest(name, op.further_outputs())
            ),
            None if gives == Gives::Each && !op.is_elementwise() && op != Operator::Reference => {
                format!("{op} gives one result for a line, not one for each element")
            }
            None if !op.is_fused() => return Ok(()),
            None if op.is_elementwise() && gives != Gives::Each => {
                format!(
                    "{op} gives a result for each element, so it needs a target of its own, with no `gives`"
                )
            }
            None if gives.lead().is_some() || op == Operator::Reference && gives == Gives::All => {
                format!("{op} cannot give \"{gives}\"")
            }
            None if starts => format!("{op} has no use for `start`"),
            None if partial && !matches!(op, Operator::Mean | Operator::Absmax) => {
                format!(
                    "the host cannot combine partial results of {op}; give each line one, as in `out[rows]`"
                )
            }
            None if labelled && op == Operator::Reference && lines.form == Form::Segments => {
                "segments cannot have a `label`".into()
            }
            None => return Ok(()),
        })
    }
}

fn has_two(kernels: &Kernels, word: &str) -> bool {
    kernels.first.args.iter().filter(|argument| argument.usual_name() == Some(word)).count() > 1
}
