//! Holds a target's arguments to its `shape` and to what it `gives`.

use strum::VariantArray;

use super::argument::{Argument, Count, Number, Role};
use super::expr::{Expr, Values, Var};
use super::fused::read_ops;
use super::keys::{Finish, Kernels, Stage};
use super::table::{Checked, Table};
use crate::model::operator::Gives;
use crate::model::shape::{Dim, Form, Shape};

/// The keys `shape` and `gives`.
#[derive(Clone, Copy, Debug)]
pub struct LineKeys {
    pub form: Form,
    pub gives: Gives,
    /// Whether a `reference` says what is right.
    pub referred: bool,
}

/// Sizes, group sizes, rows and inner lengths at which the counts of results are tried. No size or
/// group size is a multiple of its rows, and some meet the usual kinds of `require`.
const SAMPLES: [[u64; 4]; 3] = [[1009, 64, 7, 5], [4096, 32, 96, 160], [32, 32, 96, 160]];

impl LineKeys {
    pub fn read(table: &Table) -> Checked<Self> {
        let ops = read_ops(table)?;
        let elementwise = !ops.is_empty() && ops.iter().all(|op| op.0.is_elementwise());
        Ok(Self {
            referred: table.get("reference").is_some(),
            form: table.optional("shape", |item| item.choice(Form::VARIANTS))?.unwrap_or_default(),
            gives: table
                .optional("gives", |item| item.choice(Gives::VARIANTS))?
                .unwrap_or(if elementwise { Gives::Each } else { Gives::Total }),
        })
    }

    /// Whether the target leaves one total for one array.
    pub fn is_single(self) -> bool {
        self.form == Form::Whole && self.gives == Gives::Total
    }

    /// Refuses a variable that the shape does not have.
    pub fn check_expr(self, expr: &Expr) -> Result<(), String> {
        let uses = |dim| expr.uses(Var::Dim(dim));
        Err(match self.form {
            Form::Whole if uses(Dim::Rows) || uses(Dim::Pitch) || uses(Dim::Pitch2) => {
                "a whole array has no `rows` and no `pitch`; add a line such as: shape = \"rows\""
            }
            Form::Whole | Form::Rows | Form::Segments if uses(Dim::Inner) => {
                "`inner` needs shape = \"axis\""
            }
            Form::Segments if [Dim::Step, Dim::Pitch, Dim::Pitch2].into_iter().any(uses) => {
                "segments have no `step` and no `pitch`; pass their bounds with `offsets:i32`"
            }
            _ => return Ok(()),
        }
        .into())
    }

    pub fn check_argument(self, argument: &Argument) -> Result<(), String> {
        argument.told().chain(argument.count()).try_for_each(|expr| self.check_expr(expr))?;
        if matches!(argument, Argument::Offsets(_)) && self.form != Form::Segments {
            return Err("`offsets` needs shape = \"segments\"".into());
        }
        Ok(())
    }

    /// Checks how the kernels lay out their results, and marks those that each element has. Says
    /// whether a line may have several partial results, which the host then combines.
    pub fn arrange(
        &mut self,
        table: &Table,
        kernels: &mut Kernels,
        params: &[(String, Vec<i64>)],
        require: Option<&Expr>,
    ) -> Checked<bool> {
        let is_offsets = |argument: &Argument| matches!(argument, Argument::Offsets(_));
        if self.form == Form::Segments && !kernels.arguments().any(is_offsets) {
            let message = "segments need an argument for their bounds, such as `offsets:i32`";
            return Err(table.need("args", "")?.error(message));
        }
        let repeatable =
            self.gives == Gives::Total && matches!(self.form, Form::Whole | Form::Rows);
        if matches!(kernels.finish, Finish::Repeat) && (!repeatable || kernels.starts()) {
            let message = "only totals of a whole array or of rows, with no `start`, can be repeated; use [then]";
            return Err(table.need("finish", "")?.error(message));
        }
        let params: Vec<_> =
            params.iter().map(|(name, values)| (name.clone(), values[0])).collect();
        let sample = |[size, wg, rows, inner]: [u64; 4]| {
            let rows = if self.form == Form::Whole { 1 } else { rows };
            let inner = if self.form == Form::Axis { inner } else { 1 };
            let shape = Shape { form: self.form, rows, inner, ..Shape::new(size, wg) };
            let values = Values {
                compute_units: 16,
                local_memory: 1 << 15,
                params: &params,
                ..Values::of(&shape)
            };
            let values = Values { groups: kernels.first.groups.count(&values)?, ..values };
            require.is_none_or(|require| require.holds(&values)).then_some(values)
        };
        let samples: Vec<_> = SAMPLES.into_iter().filter_map(sample).collect();
        let Kernels { first, finish, .. } = kernels;
        let Finish::Then(then) = finish else {
            let partial = self.arrange_stage(table, first, &samples, true)?;
            return Ok(partial && matches!(finish, Finish::Host));
        };
        self.arrange_stage(table, first, &samples, false)?;
        let written = first.args.iter_mut().find_map(Argument::results);
        let next = |values: &Values<'_>| {
            let cells = if let Some(Count::Cells(cells)) = &written {
                Some(cells.count(values)?)
            } else {
                None
            };
            let shape = cells.map_or(values.shape, |cells| values.shape.of_partials(cells));
            let wg = then.wg.count(&Values { shape, ..*values })?;
            let shape = Shape { wg, ..shape };
            Some((shape, then.groups.count(&Values { shape, ..*values })?))
        };
        let samples: Vec<_> = samples
            .iter()
            .filter_map(|values| {
                next(values).map(|(shape, groups)| Values { shape, groups, ..*values })
            })
            .collect();
        let table = table.need("then", "")?.table().expect("[then] was read");
        self.arrange_stage(&table, then, &samples, true)
    }

    fn arrange_stage(
        &mut self,
        table: &Table,
        stage: &mut Stage,
        samples: &[Values],
        last: bool,
    ) -> Checked<bool> {
        let mut partial = samples.is_empty();
        for (argument, item) in stage.args.iter_mut().zip(table.need("args", "")?.list()) {
            let further = argument.role() == Some(Role::Further);
            let count = match argument {
                Argument::Global { count, .. } if further => count,
                _ => match argument.results() {
                    Some(count) => count,
                    None => continue,
                },
            };
            // A reference gives whatever its outputs have room for.
            let single = |values: &Values| {
                count.expr().is_some_and(|expr| {
                    expr.count(values).is_none_or(|cells| cells == values.shape.lines())
                })
            };
            let single = count.expr().is_some() && samples.iter().all(single);
            if further && !single && !self.referred {
                return Err(item.error(
                    "a further output has one result for each line, as in `mean=out[rows]`",
                ));
            } else if self.referred && last && !further && !single && self.gives == Gives::Total {
                self.gives = Gives::Each;
            }
            let gives = if further { Gives::Each } else { self.gives };
            let Count::Cells(expr) = count else {
                if last && gives == Gives::Total {
                    return Err(item.error("a result for each element needs gives = \"all\", \"scan\" or \"exclusive-scan\""));
                }
                continue;
            };
            let cells =
                || samples.iter().filter_map(|values| Some((expr.count(values)?, values.shape)));
            let each = match gives {
                Gives::Total => false,
                Gives::Scan | Gives::ExclusiveScan if last => true,
                Gives::Each if last && !further && !self.referred => true,
                _ => cells().count() > 0 && cells().all(|(cells, shape)| cells == shape.elements()),
            };
            partial |= !further && cells().any(|(cells, shape)| cells != shape.lines());
            let unfit = |&(cells, shape): &(u64, Shape)| match each {
                true => cells < shape.elements(),
                false => !cells.is_multiple_of(shape.lines()),
            };
            if let Some((cells, shape)) = cells().find(unfit).filter(|_| last) {
                let (need, lines) = match self.form {
                    Form::Axis => ("rows * size * inner", "rows * inner"),
                    Form::Rows => ("rows * size", "rows"),
                    Form::Whole | Form::Segments => ("size", "rows"),
                };
                return Err(item.error(match each {
                    true => format!("there is a result for each element, as in `out[{need}]`, but with {shape} this is {cells}"),
                    false => format!("each line has the same number of results, as in `out[{lines}]`, but with {shape} this is {cells}"),
                }));
            }
            if each {
                *count = Count::Each(expr.clone());
            }
        }
        Ok(partial && self.gives == Gives::Total)
    }

    /// The dimensions that a search varies: those of the form, and those of padding that is `told`.
    pub fn dims(self, told: impl Fn(Var) -> bool) -> Vec<Dim> {
        let own: Vec<_> = Shape { form: self.form, ..Shape::new(0, 1) }.dims().collect();
        let padded =
            [Dim::Step, Dim::Pitch, Dim::Pitch2].into_iter().filter(|&dim| told(Var::Dim(dim)));
        own.into_iter().chain(padded).collect()
    }
}

impl Kernels {
    /// Whether a kernel is given the input's `start`.
    pub fn starts(&self) -> bool {
        self.arguments().any(|argument| argument.numbers().contains(&&Number::Start))
    }
}
