//! The defaults of a Python function's target that follow from what the function returns.

use anyhow::Result;
use itertools::Itertools;

use crate::model::adapter::{Function, Program, Returned};
use crate::model::element::{Element, Scalar};
use crate::model::operator::{Operator, Reduction};
use crate::spec::Target;
use crate::spec::reductions::read_type;
use crate::spec::table::{self, Checked, Item, Table};

/// The key `returns` has this value while the function is called to learn the real one: the pairs of
/// an operator and a type for which it returns another type, as in `sum:bf16:f32`.
pub const ASKS: &str = "?";

fn is_half(element: Element) -> bool {
    matches!(element.scalar, Scalar::F16 | Scalar::Bf16)
}

/// Whether a reduction's sums are wider than its input, which leaves open what they are rounded to.
fn is_widened(reduction: &Reduction) -> bool {
    is_half(reduction.element) && matches!(reduction.acc.scalar, Scalar::F32 | Scalar::F64)
}

fn word(op: Operator, element: Element, returned: Scalar) -> String {
    format!("{op}:{element}:{returned}")
}

/// The array libraries accumulate 16-bit floats in f32, and most functions round back.
pub fn widen(table: &Table, reductions: &mut [Reduction]) -> Checked<()> {
    let [acc, result] = [read_type(table, "acc")?, read_type(table, "result")?];
    let returns = table.optional("returns", Item::text)?.unwrap_or_default();
    for reduction in reductions.iter_mut().filter(|it| is_half(it.element)) {
        let Reduction { op, element, .. } = *reduction;
        reduction.acc = acc(op, element).unwrap_or(Scalar::F32.into());
        if is_widened(reduction) {
            let is_returned = |it: &Scalar| returns.split(' ').contains(&*word(op, element, *it));
            let returned = [Scalar::F16, Scalar::Bf16, Scalar::F32].into_iter().find(is_returned);
            reduction.result = result(op, element).or(returned.map(Into::into)).unwrap_or(element);
        }
    }
    Ok(())
}

impl Target {
    pub(super) fn function(&self) -> Option<&Function> {
        if let Program::Python(function) = &self.library()?.program { Some(function) } else { None }
    }

    fn states(&self, key: &str) -> bool {
        table::with_table(&self.text.toml, |table| Ok(table.get(key).is_some())).unwrap_or(false)
    }

    fn leaves_gives_open(&self) -> bool {
        self.reductions().iter().any(|it| it.op.is_user_defined()) && !self.states("gives")
    }

    /// Whether its function is called only to learn what kind of result it has.
    pub fn asks(&self) -> bool {
        self.function().is_some_and(|function| function.asks)
    }

    /// Whether only a call of the function can say what the results of a reduction are like.
    pub fn leaves_open(&self, reduction: &Reduction) -> bool {
        let Reduction { op, element, .. } = *reduction;
        let stated = |table: Table| Ok(read_type(&table, "result")?(op, element).is_some());
        self.function().is_some()
            && !self.is_named()
            && !self.states("returns")
            && (self.leaves_gives_open()
                || is_widened(reduction)
                    && !op.is_arg()
                    && !table::with_table(&self.text.toml, stated).unwrap_or(true))
    }

    /// The target that makes such calls.
    pub fn asking(&self) -> Result<Self> {
        self.with_keys("The function is yet to be called.", vec![("returns", ASKS)])
    }

    /// The target whose file also says what such calls have shown.
    pub fn with_returns(&self, seen: &[(Reduction, Returned)]) -> Result<Self> {
        let other = |&(Reduction { op, element, .. }, returned): &(Reduction, Returned)| {
            let scalar = returned.scalar.filter(|it| it.is_float() && *it != element.scalar)?;
            // A sum in f32 is no more exact for being returned as f64.
            Some(word(op, element, if scalar == Scalar::F64 { Scalar::F32 } else { scalar }))
        };
        let returns = seen.iter().filter(|it| is_half(it.0.element)).filter_map(other).join(" ");
        let each = self.leaves_gives_open() && seen.iter().any(|it| it.1.each);
        let keys = [("returns", &*returns)].into_iter().chain(each.then_some(("gives", "each")));
        self.with_keys("From calls of the function.", keys.collect())
    }
}
