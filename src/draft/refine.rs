//! Finds the roles that only padding, offsets or other first values show, and marks those that no experiment could tell.

use anyhow::Result;
use itertools::{Itertools, chain, iproduct};

use super::arrange::Fit;
use super::description::{Description, Initial, Role, times};
use super::experiment::Point;
use super::lab::Lab;
use crate::model::operator::Gives;
use crate::model::shape::Dim;

struct Refiner<'a, 'b> {
    lab: &'a mut Lab<'b>,
    description: Description,
    points: Vec<Point>,
}

/// The fit's description with those roles, and the points that it explains.
pub fn refine(lab: &mut Lab, fit: &Fit) -> Result<(Description, Vec<Point>)> {
    let mut refiner =
        Refiner { lab, description: fit.description.clone(), points: fit.points.clone() };
    refiner.description.padded_results =
        fit.description.is_each() && fit.description.results == fit.description.input();
    refiner.outputs()?;
    refiner.start()?;
    refiner.idle_scalars()?;
    refiner.unread_buffers()?;
    refiner.size_scratch()?;
    refiner.padding()?;
    Ok((refiner.description, refiner.points))
}

/// Takes a buffer for the weight if it acts as one while the bias is zero, even if the two are wrong together.
pub fn weight_apart_from_bias(
    lab: &mut Lab,
    description: Description,
    points: &[Point],
) -> Result<Description> {
    for (bias, at) in iproduct!(description.all(&Role::Bias), description.all(&Role::Ones)) {
        let weighted = description.with_role(at, Role::Weight);
        let unbiased =
            weighted.with_role(bias, Role::Ones).with(|it| it.args[bias].initial = Initial::Zero);
        if description.all(&Role::Weight).is_empty() && lab.confirms(&unbiased, points)? {
            return Ok(Description { fails_with_both: true, ..weighted });
        }
    }
    Ok(description)
}

impl Refiner<'_, '_> {
    /// Takes the first of the candidates that explains every point. Says whether one does.
    fn adopt(&mut self, candidates: impl IntoIterator<Item = Description>) -> Result<bool> {
        let found = self.lab.first_confirmed(candidates, &self.points)?;
        Ok(found.map(|found| self.description = found).is_some())
    }

    /// Poisons the buffers that need no first value, and names the scratch that holds results.
    fn outputs(&mut self) -> Result<()> {
        for at in 0..self.description.args.len() {
            if self.description.args[at].initial != Initial::Poison {
                // Zero passes for the identity of a maximum whenever an element is positive.
                let is_result = self.description.args[at].role == Role::Out;
                let differs =
                    self.description.op.identity(self.description.result().scalar, true) != 0;
                let initials =
                    chain([Initial::Poison], (is_result && differs).then_some(Initial::Identity));
                let description = self.description.clone();
                self.adopt(
                    initials.map(|initial| description.with(|it| it.args[at].initial = initial)),
                )?;
            }
        }
        for at in self.description.all(&Role::Scratch) {
            // A counter needs its zero at every shape. Scratch that needs it only at some is read
            // where the kernel forgot to write it.
            let poisoned = self.description.with(|it| it.args[at].initial = Initial::Poison);
            let mut points = self.lab.score(&poisoned, &self.points)?.passed(&self.points);
            points.retain(|point| point.value(&poisoned, "groups") > Some(1));
            if self.description.args[at].initial != Initial::Poison && !points.is_empty() {
                (self.description, self.points) = (poisoned, points);
            }
            let (description, op) = (&self.description, self.description.op);
            let element = description.args[at].element;
            let extreme = op.is_arg() && op.check(description.element(), element).is_ok();
            let further = op.further_outputs().iter().filter(|_| element.scalar.is_float());
            let roles =
                chain(extreme.then_some(Role::Out), further.map(|name| Role::Further(name)));
            let roles = roles.filter(|role| description.all(role).is_empty());
            self.adopt(roles.map(|role| description.with_role(at, role)).collect_vec())?;
        }
        Ok(())
    }

    /// Finds a scalar that each line's result includes once.
    fn start(&mut self) -> Result<()> {
        let description = self.description.clone();
        if description.op.is_fused() || description.op.is_arg() {
            return Ok(());
        }
        let slots = description.slots.iter().positions(|slot| {
            slot.scalar == description.acc().scalar
                && ["1", "1.0", "identity"].contains(&slot.term.as_str())
        });
        for slot in slots {
            let [start, identity] =
                ["start", "identity"].map(|term| description.with_term(slot, term));
            // A scalar that fills the idle lanes of a maximum passes with any value that does not win.
            let pads =
                description.op.direction().is_some() && description.slots[slot].scalar.is_float();
            if self.adopt([start.clone()])? {
                break;
            } else if pads
                && !self
                    .lab
                    .confirms(&start.with(|it| it.slots[slot].term = "99.0".into()), &self.points)?
            {
                self.adopt([identity])?;
            }
        }
        Ok(())
    }

    /// Gives the least value that serves to each scalar for which a larger one does as well. A bound
    /// on the rows is so told from any large number. If 1 serves, the scalar is a guess.
    fn idle_scalars(&mut self) -> Result<()> {
        for slot in 0..self.description.slots.len() {
            let description = self.description.clone();
            let (larger, mut least) = match &description.slots[slot] {
                it if it.is_settled() => continue,
                it if it.scalar.is_float() => ("2.0".into(), vec!["1.0".into()]),
                it => (format!("4 * ({})", it.term), description.bounds()),
            };
            // One of two sizes may only bound the work-items that store the total.
            let sizes = description.slots.iter().filter(|it| it.term == "size").count();
            if least.len() > 1
                && description.gives == Gives::All
                && description.cells == "wg"
                && sizes > 1
            {
                least.insert(1, "wg".into());
            }
            // No point has a dimension of 1, so a mode that must be 2 or more would pass for one.
            let is_past_two = |term: &String| {
                self.points.iter().any(|point| point.value(&description, term) > Some(2))
            };
            if least.len() > 1 && least[1..].iter().all(is_past_two) {
                least.insert(1, "2".into());
            }
            if !self.lab.confirms(&description.with_term(slot, &larger), &self.points)?
                || !self.adopt(least.iter().map(|term| description.with_term(slot, term)))?
            {
                continue;
            }
            let guess = match self.description.slots[slot].term.as_str() {
                "1" | "1.0" => "no value made a difference",
                "2" => "any value from 2 up gives the same",
                _ => continue,
            };
            self.description.holder(slot).guess = Some(guess);
        }
        Ok(())
    }

    /// A buffer that one line left alone is unused, or is scratch that only larger shapes need.
    fn unread_buffers(&mut self) -> Result<()> {
        for at in self.description.all(&Role::Ones) {
            if self.adopt([self.description.with_role(at, Role::Null)])? {
                continue;
            }
            let runs = self.lab.observe(&self.description, &self.points)?.concat();
            if runs.iter().any(|run| run.buffers[at].changes() > 0) {
                let scratch = self.description.with_role(at, Role::Scratch);
                let initials = [Initial::Poison, Initial::Zero];
                self.adopt(
                    initials.map(|initial| scratch.with(|it| it.args[at].initial = initial)),
                )?;
            }
        }
        Ok(())
    }

    /// Gives each scratch buffer the least of the usual sizes that holds all that was written.
    fn size_scratch(&mut self) -> Result<()> {
        // The most groups write the most.
        let description = self.description.with(|it| it.steps = &it.steps[..it.steps.len().min(1)]);
        let runs = self.lab.observe(&description, &self.points)?.concat();
        let units = ["1", &description.lines(), "groups", "groups * wg", &description.elements()];
        for at in description.all(&Role::Scratch) {
            let counts =
                iproduct!(units, ["1", "2", "4"]).map(|(unit, count)| times(&[count, unit]));
            let holds = |count: &String| {
                runs.iter().all(|run| {
                    run.point.value(&description, count)
                        >= Some(run.buffers[at].written().len() as u64)
                })
            };
            let (count, arg) = (counts.into_iter().find(holds), &mut self.description.args[at]);
            arg.guess = count.is_none().then_some("more cells than this were written");
            arg.count = count.unwrap_or(description.elements());
        }
        Ok(())
    }

    /// Replaces the term `dense`, or a width times it, by `word`, if the description then explains
    /// the points as `pad` changes them. Later experiments use the padded points.
    fn tell(&mut self, dense: &str, word: &str, pad: impl Fn(&mut Point)) -> Result<bool> {
        let description = &self.description;
        let widths = chain(["1".into()], description.widths()).collect_vec();
        let changes = iproduct!(description.counts(), &widths).filter(|&(slot, width)| {
            description.slots[slot].term
                == if dense == "0" { "0".into() } else { times(&[width, dense]) }
        });
        let is_guess = |slot: &usize| {
            description
                .args
                .iter()
                .any(|arg| arg.guess.is_some() && arg.role == Role::Value(*slot..slot + 1))
        };
        let changes = changes
            .filter(|it| !is_guess(&it.0))
            .map(|(slot, width)| (slot, times(&[width, word])));
        // Bytes come first, since a count of elements that is taken for bytes misaligns.
        let changes = changes.sorted_by_key(|change| change.1 == word).collect_vec();
        // Each operand of a dot product may have a scalar of its own.
        let most = description.op.operands();
        let sets = (1..=most).flat_map(|count| changes.iter().combinations(count));
        let layouts = chain(
            [description.padded_results],
            (description.is_each() && !description.padded_results).then_some(true),
        );
        let candidates = iproduct!(sets, layouts.collect_vec()).map(|(set, padded)| {
            description.with(|it| {
                it.padded_results = padded;
                set.iter().for_each(|(slot, term)| it.slots[*slot].term = term.clone());
            })
        });
        let mut points = self.points.clone();
        points.iter_mut().for_each(pad);
        let Some(found) = self.lab.first_confirmed(candidates.collect_vec(), &points)? else {
            return Ok(false);
        };
        (self.description, self.points) = (found, points);
        Ok(true)
    }

    /// Finds the scalars that are a pitch, a step or an offset.
    fn padding(&mut self) -> Result<()> {
        let form = self.description.form;
        let step = if form.has(Dim::Inner) { "inner" } else { "1" };
        if form.has(Dim::Pitch) {
            self.tell(&times(&["size", step]), "pitch", |it| it.shape.pitch_gap = 3)?;
        }
        if form.has(Dim::Step) {
            self.tell(step, "step", |it| it.shape.step_gap = 2)?;
        }
        // A pointer to bytes or to vectors says nothing of the alignment that the kernel needs.
        let has_offset = self.tell("0", "offset", |it| it.offset = 256)?;
        self.description.unaligned = has_offset && self.lab.instance.declares(&self.description);
        Ok(())
    }
}
