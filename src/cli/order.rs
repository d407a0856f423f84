//! The command `order`, which shows the tree in which a sum adds.

use anyhow::{Context, Error, Result, bail, ensure};
use itertools::{Itertools, chain};

use super::args::{self, Flags};
use super::console::say;
use super::exit::{ExitStatus, NothingRan};
use super::plan::{load_targets, plan};
use crate::generate::Mutator;
use crate::model::case::{AUTO, Case, Variant};
use crate::model::element::Scalar;
use crate::model::operator::Reduction;
use crate::model::order::Order;
use crate::model::plan::Holds;
use crate::model::shape::{Dim, Shape};
use crate::report;
use crate::spec::Target;
use crate::store::{self, Work};
use crate::triage::order::{self, LONGEST};

const WGS: [u64; 6] = [256, 128, 64, 32, 1024, 1];

fn choose_sum(target: &Target, flags: &args::Order) -> Result<Reduction> {
    let is_wanted = |it: &&Reduction| {
        order::may_be_a_sum(it.op)
            && it.element.scalar.is_float()
            && it.element.lanes == 1
            && flags.element.is_none_or(|element| element == it.element)
            && flags.op.is_none_or(|op| op == it.op)
    };
    let sums = target.reductions().iter().filter(is_wanted).filter(|_| !target.is_named());
    let best = sums.min_by_key(|it| (it.op, it.element.scalar != Scalar::F32));
    best.copied().with_context(|| {
        format!(
            "{} has no sum or mean of floats along a line that --type and --op allow",
            target.name()
        )
    })
}

/// The first case that the device can run, or else why the first cannot.
fn choose_case(mutator: Mutator, sum: &Reduction, flags: &args::Order) -> Result<Case> {
    let target = mutator.target;
    let usual =
        if target.only_auto() { vec![AUTO] } else { chain(WGS, target.constants()).collect() };
    let wgs = flags.wg.as_ref().map_or(usual, |list| list.values().take(1).collect());
    let case = |wg| {
        let shape = Shape::of(target.form(), [flags.size, wg, flags.rows, flags.inner]);
        let mut case = Case::blank(Variant::new(sum.element, sum.op), sum, shape);
        case.set_axes(flags.axes.as_deref().unwrap_or_default())?;
        target.complete(&mut case.variant).map(|()| case)
    };
    let cases: Vec<Case> = wgs.into_iter().map(case).try_collect().map_err(Error::msg)?;
    cases.iter().find(|case| mutator.seconds(case).is_some()).cloned().with_context(|| {
        let why = target.lower(&cases[0], mutator.device).err();
        let why = why.as_ref().map_or("it passes a limit of the device", |it| it.detail());
        format!("{} cannot run {}: {why}", target.name(), cases[0])
    })
}

fn sentences(mutator: Mutator, case: &Case, order: &Order) -> Vec<String> {
    let (noun, lines) = (case.shape.form.line_noun(), case.shape.lines());
    let subject = if lines > 1 { format!("The first {noun}") } else { "The input".into() };
    let mut all = vec![format!("{subject} {}.", order.words())];
    if let Order::Fixed { confirmed, .. } = order {
        let plan = mutator.target.plan(case, mutator.device).ok();
        let cells = plan.and_then(|plan| plan.cells(Holds::Values)).filter(|cells| !cells.each);
        all.extend(cells.map(|cells| cells.count / lines).filter(|&count| count > 1).map(|count| {
            format!("The kernel leaves {count} partial results. In this tree they are added one after another, as a host would.")
        }));
        all.push(format!(
            "That gives the device's bits on {confirmed} inputs that round at every step."
        ));
    }
    all
}

pub fn order(flags: &args::Order) -> Result<ExitStatus> {
    ensure!((1..=LONGEST).contains(&flags.size), "--size must be from 1 to {LONGEST}");
    let mut common = Flags { selection: flags.selection.clone(), ..Flags::default() };
    let targets = load_targets(std::slice::from_ref(&flags.target), &common)?;
    let sum = choose_sum(&targets[0], flags)?;
    for (dim, value) in [(Dim::Rows, flags.rows), (Dim::Inner, flags.inner)] {
        ensure!(value == 1 || targets[0].form().has(dim), "{} has no `{dim}`", targets[0].name());
    }
    (common.types, common.ops) = (vec![sum.element], vec![sum.op]);
    let job = plan(Work::Search, targets, &common)?;
    let Some(device) = job.devices.iter().min_by_key(|it| it.is_simulated()) else {
        bail!(NothingRan(job.obstacles.join("; ")));
    };
    let mutator = job.mutator(0, device);
    let case = choose_case(mutator, &sum, flags)?;
    let folder = store::new_folder(flags.out.as_deref())?;

    let (mut runner, mut halt) = (job.runner(device), None);
    let run = &mut |cases: &[Case]| runner.run(0, cases).map_err(|it| halt = Some(it)).ok();
    let order = order::find(mutator, &case, 0, run);
    if let Some(halt) = halt {
        bail!(NothingRan(halt.to_string()));
    }
    let subject = format!("{} on {}: {case}", mutator.target.name(), device.id);
    let sentences = sentences(mutator, &case, &order);
    report::order::write(&folder, &subject, &sentences, &order)?;
    say(format!(
        "{subject}\n  {}\nReports: {}",
        sentences.join("\n  "),
        folder.join("report.html").display()
    ));
    Ok(if matches!(order, Order::Unknown(_)) {
        ExitStatus::CouldNotCheck
    } else {
        ExitStatus::Clean
    })
}
