//! Checks a target's arguments against its `shape` and to what it `gives`.

use itertools::Itertools;
use strum::VariantArray;

use super::argument::Argument;
use super::expr::{Expr, Names, Values, Var};
use super::fused::read_ops;
use super::keys::{Finish, Kernels, Stage};
use super::named;
use super::signature::{Dims, Tensor, Usage};
use super::table::{Checked, Table};
use crate::model::operator::Gives;
use crate::model::plan::{Holds, Span};
use crate::model::shape::{Dim, Form, Shape};

/// The keys `shape` and `gives`.
#[derive(Clone, Copy, Debug)]
pub struct LineKeys {
    pub form: Form,
    pub gives: Gives,
    /// Whether no built-in operator says what its outputs are.
    pub referred: bool,
    /// Whether the target has named dimensions in place of both keys.
    pub named: bool,
}

/// Sizes, group sizes, rows and inner lengths at which the counts of results are tried. No size or
/// group size is a multiple of its rows, and some meet the usual kinds of `require`.
const SAMPLES: [[u64; 4]; 3] = [[1009, 64, 7, 5], [4096, 32, 96, 160], [32, 32, 96, 160]];

fn is_offsets(tensor: &Tensor) -> bool {
    tensor.dims == Dims::Of(Span::Bounds)
}

/// Checks that the kernels give something, and that a name means one tensor.
fn check_tensors(table: &Table, kernels: &Kernels) -> Checked<()> {
    let named =
        |stage: &Stage| stage.tensors().filter(|it| it.axes().is_some()).cloned().collect_vec();
    let (first, second) = (named(&kernels.first), kernels.then().map(named).unwrap_or_default());
    let twice = [&first, &second]
        .into_iter()
        .find_map(|all| all.iter().map(|it| it.name).duplicates().next());
    let differs = |(a, b): &(&Tensor, &Tensor)| {
        a.name == b.name
            && (a.element != b.element
                || a.dims != b.dims
                || a.usage == Usage::Read && b.usage != Usage::Read)
    };
    let problem = if let Some(name) = twice {
        format!("two tensors have the name `{name}`; name each, as in `w=in:T[n]`")
    } else if let Some((tensor, _)) = first.iter().cartesian_product(&second).find(differs) {
        format!("the two kernels describe `{}` differently", tensor.name)
    } else if first.iter().chain(&second).all(|it| it.usage == Usage::Read) {
        "`args` needs a place for the results, such as `y=out:T[rows, n]`".into()
    } else if matches!(kernels.finish, Finish::Repeat) {
        "a kernel with named dimensions cannot be repeated; use [then]".into()
    } else {
        return Ok(());
    };
    Err(table.need("args", "")?.error(problem))
}

impl LineKeys {
    pub fn read(table: &Table) -> Checked<Self> {
        if named::has_dims(table) {
            let foreign =
                ["shape", "gives", "ops", "result", "strides", "start", "takes", "nan", "ties"];
            if let Some((key, item)) = foreign.iter().find_map(|key| Some((key, table.get(key)?))) {
                return Err(item.error(format!("`{key}` has no meaning beside named dimensions")));
            }
            if read_ops(table)?.is_empty() {
                table.need("reference", "\"file.py:function\"")?;
            }
            return Ok(Self { form: Form::Whole, gives: Gives::Each, referred: true, named: true });
        }
        let ops = read_ops(table)?;
        let elementwise = !ops.is_empty() && ops.iter().all(|op| op.0.is_elementwise());
        Ok(Self {
            named: false,
            referred: ops.iter().any(|op| op.0.is_user_defined()),
            form: table.optional("shape", |item| item.choice(Form::VARIANTS))?.unwrap_or_default(),
            gives: table
                .optional("gives", |item| item.choice(Gives::VARIANTS))?
                .unwrap_or(if elementwise { Gives::Each } else { Gives::Total }),
        })
    }

    /// Whether the target leaves one total for one array.
    pub fn is_single(self) -> bool {
        !self.form.has_lines() && self.gives == Gives::Total
    }

    /// Refuses a variable that the shape does not have.
    pub fn check_expr(self, expr: &Expr) -> Result<(), String> {
        let lacks = |dim| !self.form.has(dim) && expr.uses(Var::Dim(dim));
        Err(if !self.form.has_lines() && [Dim::Rows, Dim::Pitch, Dim::Pitch2].into_iter().any(lacks) {
            "a whole array has no `rows` and no `pitch`; add a line such as: shape = \"rows\""
        } else if lacks(Dim::Inner) {
            "`inner` needs shape = \"axis\""
        } else if Dim::STRIDES.into_iter().any(lacks) {
            "segments have no `step` and no `pitch`; pass their bounds with `offsets:i32`"
        } else {
            return Ok(());
        }
        .into())
    }

    pub fn check_argument(self, argument: &Argument) -> Result<(), String> {
        argument.told().chain(argument.count()).try_for_each(|expr| self.check_expr(expr))?;
        if argument.tensors().any(is_offsets) && !self.form.is_ragged() {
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
        params: &[(&'static str, Vec<i64>)],
        require: Option<&Expr>,
    ) -> Checked<bool> {
        if self.named {
            return check_tensors(table, kernels).map(|()| false);
        } else if self.form.is_ragged() && !kernels.tensors().any(is_offsets) {
            let message = "segments need an argument for their bounds, such as `offsets:i32`";
            return Err(table.need("args", "")?.error(message));
        }
        // Partial results lie side by side, so the kernel must read its lines that way too.
        let side_by_side = !self.form.is_ragged() && !self.form.has(Dim::Inner);
        let repeatable = self.gives == Gives::Total && side_by_side;
        if matches!(kernels.finish, Finish::Repeat) && (!repeatable || kernels.starts()) {
            let message = "only totals of a whole array or of rows, with no `start`, can be repeated; use [then]";
            return Err(table.need("finish", "")?.error(message));
        }
        let params: Vec<_> = params.iter().map(|(name, values)| (*name, values[0])).collect();
        let sample = |sides| {
            let shape = Shape::of(self.form, sides);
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
        let written = first.tensors().find(|it| it.holds().is_some_and(|it| it != Holds::Named));
        let next = |values: &Values<'_>| {
            let shape = match written.map(|tensor| &tensor.dims) {
                Some(Dims::Cells(cells)) => values.shape.of_partials(cells.count(values)?),
                _ => values.shape,
            };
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
            let Some(output) = argument.tensors_mut().find(|it| it.holds().is_some()) else {
                continue;
            };
            let (further, count) = (output.holds() == Some(Holds::Named), &mut output.dims);
            // A reference gives whatever its outputs have room for.
            let single = count.expr().is_some_and(|expr| {
                samples
                    .iter()
                    .all(|it| expr.count(it).is_none_or(|cells| cells == it.shape.lines()))
            });
            if further && !single && !self.referred {
                return Err(item.error(
                    "a further output has one result for each line, as in `mean=out[rows]`",
                ));
            } else if self.referred && last && !further && !single && self.gives == Gives::Total {
                self.gives = Gives::Each;
            }
            let gives = if further { Gives::Each } else { self.gives };
            let Dims::Cells(expr) = count else {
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
                let (need, lines) = (self.form.elements_text(), self.form.lines_text());
                return Err(item.error(match each {
                    true => format!("there is a result for each element, as in `out[{need}]`, but with {shape} this is {cells}"),
                    false => format!("each line has the same number of results, as in `out[{lines}]`, but with {shape} this is {cells}"),
                }));
            }
            if each {
                *count = Dims::Each(expr.clone());
            }
        }
        Ok(partial && self.gives == Gives::Total)
    }

    /// The dimensions that a search varies: those of the form, and the strides that the function
    /// `is_told`.
    pub fn dims(self, names: Names, is_told: impl Fn(Dim) -> bool) -> Vec<Dim> {
        let own = Dim::SIDES.into_iter().filter(|&dim| self.form.has(dim));
        let strides = Dim::STRIDES.into_iter().filter(|&dim| !self.named && is_told(dim));
        own.chain(names.dims.iter().copied().map(Dim::Named)).chain(strides).collect()
    }
}
