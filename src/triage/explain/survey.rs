//! Tries many shapes around and far from a failure, and tests a rule on fresh ones.

use itertools::{Itertools, chain};
use rand::RngExt;

use super::rule::{self, Rule, Sample};
use super::{Experiment, Explainer, Survey};
use crate::generate::{Random, extents, log_uniform, pick, plain, seeded, shapes};
use crate::model::case::{AUTO, Case, SUBGROUP};
use crate::model::check::Change;
use crate::model::input::Sequence;
use crate::model::outcome::Verdict;
use crate::model::shape::{Dim, Shape};

/// A rule that fresh cases keep refuting is given up.
const MAX_REVISIONS: u64 = 5;
/// If a fault kills its worker, the rule is revised after each failure, and so needs more revisions.
const MAX_FATAL_REVISIONS: u64 = 12;

/// A shape whose run is thought to take more seconds than this gets only a few inputs.
const COSTLY: f64 = 0.002;

/// Most shapes with lines are drawn with fewer elements than this.
const MANY: u64 = 1 << 14;

/// A rule is first tested on sizes up to this far past the smallest that fails.
const NEAR: u64 = 2048;

impl Explainer<'_> {
    /// The inputs that a shape must get right to count as passing.
    pub(super) fn cell(&self, like: &Case, shape: Shape, rng: &mut Random) -> Vec<Case> {
        let (mutator, reduction) = (self.mutator, self.mutator.target.reduction(&like.variant));
        let mut cases = mutator.fitted(like, shape);
        let Some(first) = cases.first().cloned() else { return cases };
        let costly =
            self.few_runs || mutator.seconds(&first).is_some_and(|seconds| seconds > self.costly());
        let mut plain = if self.plain { mutator.plain(like, shape) } else { Vec::new() };
        if like.is_pair() {
            // No one input is sure to show another order.
            plain.truncate(if costly { 3 } else { 6 });
            cases.truncate(1);
            return cases.into_iter().chain(plain).unique().collect();
        } else if costly {
            cases.truncate(1);
            plain.truncate(usize::from(!self.few_runs));
        } else if shape.is_named() {
            // Ones and loud values may saturate a function, and so hide its fault on some shapes.
            cases.truncate(2);
            plain =
                plain.into_iter().skip(1).take(1).chain(mutator.varied(like, shape, 3)).collect();
        } else if !self.plain {
            // A special value may show its fault only when every element has it.
            let special = like.input.stream(0).plants(like.shape.size).iter().take(2);
            cases.extend(special.map(|plant| first.with_input(Sequence::flat(plant.1))));
            cases.extend(mutator.varied(like, shape, 8));
        } else if shape.size > 0 && plain.len() > 3 {
            let groups =
                mutator.target.groups(&like.variant, &shape, mutator.device) / shape.lines().max(1);
            let edges =
                shapes::Boundaries { size: shape.line_length(), wg: shape.wg.max(1), groups };
            let spots = [(); 3].map(|()| edges.spot(rng));
            plain.extend(spots.map(|at| first.with_input(plain::one_hot(&reduction, at))));
        }
        if shape.form.is_ragged() && self.plain && !costly {
            // Evenly cut segments say little about a shape.
            plain.extend(mutator.varied(like, shape, 4));
        } else if self.case.shape.elements() == 0 && !costly && reduction.op.direction().is_some() {
            // A failure with no elements says nothing of the values that show it, as for a wrong identity.
            plain.push(first.with_input(Sequence::flat(reduction.neutral())));
        }
        cases.into_iter().chain(plain).unique().collect()
    }

    /// Every call of a reference takes a while, so such a case must take longer to count as costly.
    fn costly(&self) -> f64 {
        if self.case.shape.is_named() { 2.0 * COSTLY } else { COSTLY }
    }

    fn sample(&self, case: &Case, failed: bool) -> Sample {
        Sample::new(self.mutator.target, self.mutator.device, case, failed)
    }

    /// A shape anywhere, or next to the smallest case, the first case or a number of the rule.
    fn draw(&self, marks: &[u64], wgs: &[u64], rng: &mut Random) -> Case {
        let (target, smallest) = (self.mutator.target, &self.case);
        let mut constants = [&target.constants(), marks].concat();
        constants.retain(|&constant| constant > 1);
        let near = |rng: &mut Random, value: u64| {
            value.saturating_add_signed(pick(rng, &[-2, -1, 0, 0, 0, 1, 2]))
        };
        let wg = match rng.random_range(0..10) {
            _ if !wgs.is_empty() => pick(rng, wgs),
            0 => pick(rng, &[smallest.shape.wg, self.first.shape.wg]).max(1),
            1 => near(rng, smallest.shape.wg).max(1),
            _ => shapes::wg(rng, self.mutator.device.max_wg, &constants),
        };
        let groups = smallest.shape.size.div_ceil(smallest.shape.wg.max(1));
        let size = match rng.random_range(0..12) {
            0 => near(rng, smallest.shape.size),
            1 => near(rng, groups * wg) + pick(rng, &[0, 0, wg, 3 * wg]),
            2 => log_uniform(rng, smallest.shape.size, 4 * smallest.shape.size + 8),
            3 if rng.random_ratio(1, 4) => self.first.shape.size,
            4 => shapes::size(rng, wg, wg, (0, (1 << 17).max(smallest.shape.size)), &constants),
            5 => shapes::size(rng, wg, wg, (0, 4 * wg), &constants),
            _ => shapes::size(rng, wg, wg, (wg, (8 * wg).max(1 << 12)), &constants),
        };
        let wg = if target.only_auto() { AUTO } else { wg };
        let shape = smallest.shape.resized(size, wg);
        let mut case = smallest.with_shape(match shape.is_named() {
            true => self.draw_named(shape, &constants, rng),
            false => self.draw_lines(shape, &constants, rng),
        });
        if let Some(Change::Count(dim)) = case.change().filter(|_| rng.random()) {
            let own = smallest.shape.get(dim);
            case.shape = case
                .shape
                .with(dim, rng.random_range(own / 8..=own + own / 4 + 2))
                .unwrap_or(case.shape);
        }
        if let Some(step) = target.offset_step(case.variant.element) {
            case.offset = step * rng.random_range(0..9) * u64::from(rng.random_ratio(3, 4));
        }
        // Each value of a parameter costs a build.
        let params = target.params_on(self.mutator.device);
        for ((name, values), own) in params.iter().zip(&mut case.variant.params) {
            if *name == SUBGROUP || params.len() == 1 && values.len() <= 4 && wgs.is_empty() {
                own.1 = pick(rng, values);
            }
        }
        case
    }

    /// Draws one dimension widely, and keeps the others small or near the failure's.
    fn draw_named(&self, shape: Shape, constants: &[u64], rng: &mut Random) -> Shape {
        let wide = pick(rng, shape.named.names());
        let named = shape.named.map(|name, own| {
            let (unit, ceiling) = (pick(rng, &[1, 4, 16, 32, shape.wg.max(1)]), (4 * own).max(300));
            let value = match rng.random_range(0..10) {
                0..2 => own,
                2 => own.saturating_add_signed(pick(rng, &[-1, 1, 2])),
                3 if !constants.is_empty() => {
                    pick(rng, constants).saturating_add_signed(pick(rng, &[-1, 0, 0, 1]))
                }
                4..6 if name == wide => {
                    (1 << rng.random_range(2..=own.max(32).ilog2())) * rng.random_range(1..=8)
                }
                6 if name == wide => (1 << own.max(1).ilog2()) * rng.random_range(1..=4),
                _ if name == wide => shapes::size(rng, unit, unit, (1, ceiling), constants),
                3..7 => own + rng.random_range(0..=3),
                _ => rng.random_range(1..=5),
            };
            self.mutator
                .target
                .listed(Dim::Named(name))
                .map_or(value.max(1), |it| it.nearest(value))
        });
        Shape::of_named(named, shape.wg)
    }

    /// Varies the counts of lines and the padding, where the target has them.
    fn draw_lines(&self, mut shape: Shape, constants: &[u64], rng: &mut Random) -> Shape {
        let (dims, own) = (&self.mutator.target.dims()[2..], self.case.shape);
        for &dim in dims.iter().filter(|&&dim| dim < Dim::Step) {
            let (unit, ceiling) =
                (pick(rng, &[1, shape.wg.max(1)]), (MANY / shape.bulk().max(1)).max(4));
            let value = match rng.random_range(0..10) {
                0 => own.get(dim),
                1 => own.get(dim).saturating_add_signed(pick(rng, &[-1, 1, 2])),
                2 if !constants.is_empty() => pick(rng, constants),
                2..7 => rng.random_range(2..=5),
                _ => shapes::size(rng, unit, unit, (0, ceiling), constants),
            };
            shape = shape.with(dim, value.max(shape.least(dim))).unwrap_or(shape);
        }
        if shape.lines() > 1 << 8 && !shape.form.is_ragged() && rng.random_ratio(3, 4) {
            shape.size = log_uniform(rng, 0, (MANY / shape.lines()).max(2));
        }
        // A bound on a product is tested by a shape that just meets it.
        let product = constants.last().filter(|&&bound| bound >= 1 << 20 && own.lines() > 1);
        if let Some(bound) = product.filter(|_| !shape.form.is_ragged() && rng.random_ratio(1, 8)) {
            shape.size = log_uniform(rng, 1 << 10, 1 << 20);
            return Shape { rows: bound / shape.size, inner: 1, ..shape.dense() };
        }
        if dims.is_empty() { shape } else { extents::padded(shape, dims, rng) }
    }

    /// The few group sizes to try if each costs a build. An empty list allows any.
    fn few_wgs(&self, turn: u64, marks: &[u64], rng: &mut Random) -> Vec<u64> {
        let limit = self.mutator.device.max_wg;
        let mut wgs = Vec::new();
        if self.mutator.builds_each_wg(&self.case) {
            let near = marks.iter().flat_map(|&mark| [mark, mark / 2 + 1]);
            let own = [self.case.shape.wg, self.first.shape.wg];
            let (fixed, count) = if turn == 0 { (12, 12) } else { (0, 8) };
            let varied = (0..).map_while(|place| shapes::varied_wg(place, limit)).take(fixed);
            let legal = |&wg: &u64| {
                wg != AUTO
                    && self.mutator.allows(
                        &self.case,
                        self.case.shape.resized(
                            if self.case.shape.lines() > 1 << 8 { 1 } else { 16 * wg },
                            wg,
                        ),
                    )
            };
            let drawn = (0..200).map(|_| shapes::wg(rng, limit, marks));
            wgs = chain!(near, own, varied, drawn).unique().filter(legal).take(count).collect();
        }
        wgs
    }

    /// The smallest case at the next sizes that a rule admits. Drawn shapes seldom come this near,
    /// and a fault may show nowhere else.
    fn nearest_within(&self, rule: &Rule) -> Vec<Case> {
        let Shape { size, wg, .. } = self.case.shape;
        let shape = self.case.shape.resized(size, wg);
        let dims = self.mutator.target.extents().filter(|&dim| dim == Dim::Size || dim.is_named());
        let longer = (1..NEAR).cartesian_product(dims.collect_vec());
        let longer = longer.filter_map(|(more, dim)| shape.with(dim, shape.get(dim) + more));
        let longer = longer.map(|shape| self.case.with_shape(shape));
        let admitted = longer.filter(|case| rule.admits(&self.sample(case, false)));
        admitted.take(if self.few_runs { 2 } else { 8 }).collect()
    }

    /// Tries fresh shapes, within `rule` if there is one.
    fn explore(&mut self, turn: u64, rule: Option<&Rule>) -> Option<Vec<Sample>> {
        let mut rng = seeded([turn]);
        let marks = rule.map(Rule::numbers).unwrap_or_default();
        let wgs = self.few_wgs(turn, &marks, &mut rng);
        let count = if self.few_runs { 24 } else { 400 };
        let mut cells: Vec<Vec<Case>> = Vec::new();
        let own = self.mutator.seconds(&self.case).unwrap_or(0.0);
        // Modelled seconds for cheap shapes, and as much again for a few costly ones.
        let mut left = [(4.0 * own).max(if self.case.shape.is_named() { 0.3 } else { 0.15 }); 2];
        let mut nearest =
            rule.map(|rule| self.nearest_within(rule)).unwrap_or_default().into_iter();
        for _ in 0..count * 30 {
            let like = nearest.next().unwrap_or_else(|| self.draw(&marks, &wgs, &mut rng));
            let Some(seconds) = self.mutator.seconds(&like) else { continue };
            let budget =
                &mut left[usize::from(seconds > 3e-4 * f64::from(like.repeats) && !self.few_runs)];
            // A costly shape gets few inputs, so its passing says nothing of a fault that needs special values.
            let conclusive = self.plain || seconds <= self.costly().max(4.0 * own);
            let wanted =
                conclusive && rule.is_none_or(|rule| rule.admits(&self.sample(&like, false)));
            if cells.len() < count
                && wanted
                && (seconds < *budget || self.few_runs && seconds < 0.1)
                && !(self.spoiled)(&like)
            {
                let cell = self.cell(&like.with_shape(self.case.shape), like.shape, &mut rng);
                *budget -= seconds * cell.len() as f64;
                cells.push(cell);
            }
        }
        cells.retain(|cell| !cell.is_empty());
        if self.fatal {
            return self.run_until_conclusive(&cells, rule.is_some());
        }
        cells.sort_by_key(|cell| (cell[0].variant.clone(), cell[0].shape.wg));
        self.run_cells(&cells)
    }

    fn run_cells(&mut self, cells: &[Vec<Case>]) -> Option<Vec<Sample>> {
        let mut results = (self.run)(&cells.concat())?.into_iter();
        let sample = |cell: &Vec<Case>| {
            let results = results.by_ref().take(cell.len()).collect_vec();
            let failed = results.iter().any(|tried| tried.shows);
            // Where there are lines, a case with no elements passes too easily to count towards a rule.
            let tells = || !cell[0].shape.form.has_lines() || cell[0].shape.elements() > 0;
            // The inputs that could not be judged may be the very ones that show the fault.
            let is_doubtful = |tried: &Experiment| tried.outcome.verdict == Verdict::Inconclusive;
            let passed = results.iter().any(Experiment::passes) && !results.iter().any(is_doubtful);
            (failed || passed && tells()).then(|| self.sample(&cell[0], failed))
        };
        Some(cells.iter().filter_map(sample).collect())
    }

    /// Stops at the failure that refutes a rule, or once there are enough samples for a first one.
    fn run_until_conclusive(&mut self, cells: &[Vec<Case>], ruled: bool) -> Option<Vec<Sample>> {
        let mut samples = Vec::new();
        for cell in cells.chunks(1) {
            samples.extend(self.run_cells(cell)?);
            let failed = samples.iter().filter(|sample| sample.failed).count();
            if if ruled { failed > 0 } else { failed >= 2 && samples.len() - failed >= 4 } {
                break;
            }
        }
        Some(samples)
    }

    pub fn survey(&mut self) -> Survey {
        let mut samples = vec![self.sample(&self.case, true)];
        let only_auto = self.mutator.target.only_auto();
        if self.case.shape.wg == AUTO && !only_auto {
            return (samples, None);
        }
        let mut tested: Option<Rule> = None;
        for turn in 0..=if self.fatal { MAX_FATAL_REVISIONS } else { MAX_REVISIONS } {
            let Some(fresh) = self.explore(turn, tested.as_ref()) else { break };
            let earlier = samples.len();
            samples.extend(fresh);
            let longest = rule::longest_telling(&samples);
            let tells = |sample: &&Sample| sample.shape.size <= longest;
            let support = samples[earlier..].iter().filter(tells).filter(|it| !it.failed).count();
            let all = samples.iter().filter(tells).collect_vec();
            let rule = match self.few_runs {
                true => rule::fit(&all).map(|fit| fit.0),
                false => rule::fit_first(&all),
            };
            let Some(rule) = rule else { break };
            if tested.as_ref() == Some(&rule) {
                // A rule that admits only lines too short to need any combining says nothing useful.
                let trivial = !all.iter().any(|sample| {
                    rule.admits(sample)
                        && sample.shape.size > 2
                        && (sample.shape.wg > 1 || only_auto)
                });
                return (samples, (support >= 3 && !trivial).then_some(rule));
            }
            tested = Some(rule);
        }
        (samples, None)
    }
}
