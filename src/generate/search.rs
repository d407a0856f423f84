//! The endless sequence of rounds that `run` works through.
//!
//! It depends on the seed and on estimated costs, never on a clock, so it is the same on every run.

use std::sync::Arc;

use foldhash::HashSet;
use itertools::Itertools;
use rand::RngExt;
use rayon::prelude::*;

use super::auto::AutoClasses;
use super::extents::{self, Extents, Scale};
use super::patterns::Pool;
use super::seen::Seen;
use super::variants::Coverage;
use super::{Epoch, Mutator, Random, Round, Space, kernel, pick, seeded, set_input, shapes};
use crate::model::case::{AUTO, Case, Variant, View};
use crate::model::device::{Device, DeviceKind};
use crate::model::plan::Plan;
use crate::model::shape::{Form, Shape};
use crate::spec::{Axis, Target};

/// Kinds of round, which share the estimated time.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Tier {
    Small,
    /// Small cases for which PoCL compiles each group size anew, as it does for its users.
    Specialised,
    Medium,
    Giant,
    /// Offsets past 2^31, for kernels that have lines, or that compute their input and need no memory.
    Vast,
}

const TIERS: [(Tier, f64); 5] = [
    (Tier::Small, 0.35),
    (Tier::Specialised, 0.2),
    (Tier::Medium, 0.15),
    (Tier::Giant, 0.3),
    (Tier::Vast, 0.4),
];

const MAX_CASES: usize = 4096;
/// Draws before a slice is given up; a `require` that few shapes meet needs many.
const TRIES: usize = 400;
/// Inputs that are drawn for a shape before one that it has had is taken.
const INPUT_DRAWS: usize = 8;
/// Where the user's sizes are long, a case of more groups than this costs as much as dozens of others.
const MANY_GROUPS: u64 = 1 << 17;
/// A target that yields nothing this often in a row has nothing to yield.
const PATIENCE: u32 = 24;
/// The most of the time so far that one case may take, which makes the search go from cheap to costly.
const LARGEST_SHARE: f64 = 0.12;
/// A library's compilations that take more seconds than this get at most this share of the time.
const SLOW_JIT: f64 = 2.0;
const SLOW_JIT_SHARE: f64 = 0.25;
/// About what an epoch takes on a GPU.
const EPOCH_SECONDS: f64 = 15.0;

struct Source {
    target: Arc<Target>,
    constants: Vec<u64>,
    /// Variants that have been built, for the tiers that would rather not wait for a build.
    recent: Vec<Variant>,
    slices: usize,
    vast_slices: usize,
    empty_rounds: u32,
}

impl Source {
    /// Few vast cases can be afforded, so the operators take turns at them, each in its narrowest
    /// type, and a library is called in its plainest way.
    fn next_vast(&self, space: &Space, drawn: Variant) -> Variant {
        let reductions = space.reductions(&self.target);
        let ops = reductions.iter().map(|it| it.op).unique().collect_vec();
        let op = ops[self.vast_slices % ops.len()];
        let own = reductions.iter().filter(|it| it.op == op).map(|it| it.element);
        let element =
            own.min_by_key(|it| (it.bytes(), *it != drawn.element)).unwrap_or(drawn.element);
        let mut variant = Variant { element, op, ..drawn };
        if self.target.is_library() {
            variant.view = View::Contiguous;
            variant
                .params
                .iter_mut()
                .zip(self.target.params())
                .for_each(|(param, (_, values))| param.1 = values[0]);
        }
        variant
    }

    /// How many of a tier's rounds it gets for each that another target gets.
    fn weight(&self, tier: Tier) -> usize {
        let ops = self.target.reductions().iter().map(|it| it.op).unique().count();
        usize::from(self.serves(tier)) * if tier == Tier::Vast { ops.div_ceil(4) } else { 1 }
    }

    fn serves(&self, tier: Tier) -> bool {
        self.empty_rounds < PATIENCE
            && (tier == Tier::Small || !self.target.generates())
            && (tier != Tier::Vast
                || self.target.computes_input()
                || self.target.form() != Form::Whole)
    }
}

impl Tier {
    /// Whether one case is a round's worth.
    fn is_large(self) -> bool {
        matches!(self, Self::Giant | Self::Vast)
    }
}

pub struct Search {
    sources: Vec<Source>,
    device: Device,
    space: Space,
    seed: u64,
    /// How many cases are still to be made, if that is bounded.
    left: Option<u64>,
    number: u64,
    /// For each tier, its estimated seconds and its rounds so far.
    accounts: [(f64, usize); TIERS.len()],
    coverage: Coverage,
    seen: Seen,
    /// Kernels, with their group size where that is compiled in, that are thought to be built.
    built: HashSet<(u128, u64)>,
    /// The estimated seconds that slow compilers have had.
    slow_jits: f64,
    auto: AutoClasses,
    /// Whether rounds start small, so that a short run too covers many variants.
    spreads: bool,
    /// The estimated seconds that earlier epochs are taken to have had.
    earlier: f64,
}

/// Cases of one variant that share at most one new build.
struct Slice {
    variant: Variant,
    tier: Tier,
    cases: Vec<Case>,
    seconds: f64,
    /// The estimated seconds of its build, once it has had that.
    build: Option<f64>,
    /// Those of a library's compiler, if that is what builds it.
    jit: f64,
    /// Whether a case was passed over because it cannot be afforded yet.
    waits: bool,
    /// The last shape that was drawn and could not be used.
    rejected: Option<Case>,
    /// The first shape with lines that was left out for its memory.
    too_large: Option<Case>,
}

impl Search {
    pub fn new(
        targets: &[Arc<Target>],
        device: &Device,
        space: &Space,
        seed: u64,
        cases: Option<u64>,
    ) -> Self {
        let source = |target: &Arc<Target>| Source {
            target: target.clone(),
            constants: target.constants(),
            recent: Vec::new(),
            slices: 0,
            vast_slices: 0,
            empty_rounds: 0,
        };
        // The costly tiers start in debt, so that the first rounds are quick.
        let accounts = [0.0, 0.1, 0.02, 0.06, 1.0].map(|debt| (debt, 0));
        Self {
            sources: targets.iter().map(source).collect(),
            device: device.clone(),
            space: space.clone(),
            seed,
            left: cases,
            number: 0,
            accounts,
            coverage: Coverage::default(),
            seen: Seen::new(),
            built: HashSet::default(),
            slow_jits: 0.0,
            auto: AutoClasses::default(),
            spreads: cases.is_some(),
            earlier: 0.0,
        }
    }

    /// The rounds of these epochs of a search, until its count is reached or no target has a case.
    pub fn through(
        mut epochs: impl Iterator<Item = Epoch>,
        new: impl Fn() -> Self,
    ) -> impl Iterator<Item = (Epoch, Round)> {
        let mut current: Option<(Epoch, Self)> = None;
        std::iter::from_fn(move || {
            loop {
                if let Some((epoch, search)) = &mut current {
                    match search.next() {
                        Some(round) => return Some((*epoch, round)),
                        None if search.left != Some(0) => return None,
                        None => {}
                    }
                }
                let next = epochs.next().map(|epoch| (epoch, new().in_epoch(epoch)));
                current = Some(next.filter(|(_, search)| search.left != Some(0))?);
            }
        })
    }

    /// Keeps to one epoch's cases. A later one takes up each rotation at a place of its own.
    fn in_epoch(mut self, epoch: Epoch) -> Self {
        self.left = Some(epoch.cases(self.left));
        if epoch != Epoch::FIRST {
            let mut rng = seeded([self.seed, epoch.0, 0]);
            let mut place = || rng.random_range(0..1 << 16);
            self.accounts.iter_mut().for_each(|account| *account = (0.0, place()));
            self.sources.iter_mut().for_each(|it| (it.slices, it.vast_slices) = (place(), place()));
            (self.number, self.earlier) =
                (epoch.first_round(), EPOCH_SECONDS * (epoch.0 as f64).min(8.0));
        }
        self
    }

    fn mutator(&self, index: usize) -> Mutator<'_> {
        Mutator {
            target: &self.sources[index].target,
            device: &self.device,
            memory_cap: self.space.memory_cap(&self.device),
        }
    }

    /// The estimated seconds so far, by which a case is affordable or not.
    fn spent(&self) -> f64 {
        self.earlier + self.accounts.iter().map(|account| account.0).sum::<f64>()
    }

    fn is_slow(&self) -> bool {
        self.space.sanitize || self.device.kind == DeviceKind::Simulator
    }

    fn tier(&self) -> usize {
        let open = |&index: &usize| match TIERS[index].0 {
            Tier::Small => true,
            tier if !self.sources.iter().any(|source| source.serves(tier)) => false,
            Tier::Specialised => self.device.specialises,
            Tier::Medium | Tier::Giant | Tier::Vast => {
                self.space.sizes.is_none() && !self.is_slow()
            }
        };
        let used = |&index: &usize| self.accounts[index].0 / TIERS[index].1;
        (0..TIERS.len()).filter(open).min_by(|a, b| used(a).total_cmp(&used(b))).unwrap_or(0)
    }

    /// The estimated seconds of launches that make up a round.
    fn round_seconds(&self) -> f64 {
        if self.device.kind == DeviceKind::Gpu && !self.is_slow() { 0.04 } else { 0.08 }
    }

    fn build_seconds(&self) -> f64 {
        self.device.api.conventions().build_seconds
    }

    fn draw_shape(
        &self,
        source: &Source,
        slice: &Slice,
        (wg, plain): (Option<u64>, bool),
        rng: &mut Random,
    ) -> Shape {
        let Source { target, constants, .. } = source;
        let limit = self.device.max_wg;
        let draw_wg = |rng: &mut Random| {
            let auto = target.varies(Axis::Auto) && rng.random_ratio(1, 16);
            let drawn = if auto { AUTO } else { shapes::wg(rng, limit, constants) };
            match &self.space.wgs {
                Some(list) if !list.contains(drawn) || rng.random() => list.draw(rng, false),
                _ => drawn,
            }
        };
        let (free, mut wg) = (wg.is_none(), wg.unwrap_or_else(|| draw_wg(rng)));
        let lanes = wg.clamp(1, limit);
        let line = target.shape(0, lanes);
        let groups = |size| target.groups(&slice.variant, &Shape { size, ..line }, &self.device);
        // A library that takes no group size still has groups, so the shape keeps its boundaries.
        let launched =
            |shape: Shape, wg| Shape { wg: if target.only_auto() { AUTO } else { wg }, ..shape };
        // A grid that is the same for two vast shapes has stopped growing.
        let cap =
            |groups: [u64; 2]| if groups[0] == groups[1] { groups[0].clamp(1, 1 << 16) } else { 1 };
        if line.form != Form::Whole {
            let grid_cap = cap([1 << 30, 1 << 31].map(|rows| {
                target.groups(&slice.variant, &Shape { size: 1, rows, ..line }, &self.device)
            }));
            let (dims, element_bytes) = (target.dims(), slice.variant.element.bytes());
            let extents =
                Extents { space: &self.space, line, dims, constants, grid_cap, element_bytes };
            let scale = match slice.tier {
                Tier::Giant => Scale::Giant,
                Tier::Vast if plain => Scale::Dense(1 << 32),
                // Few can be afforded, and most of what fails past 2^31 fails past 2^32 too.
                Tier::Vast => Scale::Past(1 << [32, 31, 32, 32, 32][source.vast_slices % 5]),
                Tier::Medium => Scale::Between(1 << 13, 1 << 20),
                _ if self.is_slow() => Scale::Between(0, 4 * lanes + 64),
                // With the user's sizes there is no other tier.
                _ if self.space.sizes.is_some() && rng.random_ratio(1, 16) => {
                    Scale::Between(0, 1 << 20)
                }
                _ => Scale::Between(0, 1 << 13),
            };
            return launched(extents.draw(scale, rng), wg);
        }
        let sweep = cap([1 << 38, 1 << 39].map(groups)) * lanes;
        let size = match (&self.space.sizes, slice.tier) {
            (Some(list), _) => {
                let drawn = shapes::size(rng, lanes, sweep, (0, list.last().max(1)), constants);
                if list.contains(drawn) && rng.random_ratio(1, 4) {
                    drawn
                } else {
                    list.draw(rng, true)
                }
            }
            (_, Tier::Giant) => {
                shapes::giant_size(rng, lanes, sweep, slice.variant.element.bytes())
            }
            (_, Tier::Vast) => shapes::vast_size(rng, lanes),
            (_, Tier::Medium) => shapes::size(rng, lanes, sweep, (1 << 13, 1 << 20), constants),
            _ if self.is_slow() => shapes::size(rng, lanes, sweep, (0, 4 * lanes + 64), constants),
            _ => shapes::size(rng, lanes, sweep, (0, 1 << 13), constants),
        };
        // Tiny groups are drawn often, and on long inputs they would take most of the time.
        if free && self.space.sizes.is_some() && groups(size) > MANY_GROUPS {
            wg = draw_wg(rng);
        }
        launched(extents::padded(Shape { size, ..line }, target.dims(), rng), wg)
    }

    fn builds(&self, plan: &Plan, case: &Case) -> impl Iterator<Item = (u128, u64)> {
        let per_wg = self.device.specialises && case.variant.specialise;
        plan.builds().into_iter().map(move |(key, wg)| (key, if per_wg { wg } else { 0 }))
    }

    /// Adds one case to a slice, unless none can be found.
    fn extend(&mut self, index: usize, slice: &mut Slice, pool: Pool, rng: &mut Random) -> bool {
        let spent = self.spent();
        let affordable = match slice.tier {
            Tier::Giant => (spent * LARGEST_SHARE).max(0.1),
            // A library has many operators to get through, and a few long lines can take it seconds.
            Tier::Vast if self.sources[index].target.is_library() => {
                (spent * LARGEST_SHARE / 8.0).max(0.25)
            }
            Tier::Vast => spent,
            _ if self.space.sizes.is_some() => (spent * LARGEST_SHARE).max(0.1),
            _ => self.round_seconds() / if self.is_slow() { 1.0 } else { 4.0 },
        };
        let source = &self.sources[index];
        let reduction = source.target.reduction(&slice.variant);
        let mut chosen = None;
        let mut unbuilt = 0;
        for attempt in 0..TRIES {
            // Once the slice has had its build, it falls back on that group size, then on that shape.
            let anchor =
                (unbuilt > 0).then(|| &slice.cases[rng.random_range(0..slice.cases.len())]);
            let varied = shapes::varied_wg(source.slices, self.device.max_wg)
                .filter(|&wg| attempt < 4 && slice.cases.is_empty() && self.space.allows_wg(wg));
            // A library's fastest paths need a dense and aligned input, so its vast slices start with those.
            let plain = slice.tier == Tier::Vast
                && source.target.is_library()
                && slice.cases.len() < 2
                && attempt < TRIES / 4;
            let shape = match anchor {
                Some(anchor) if slice.jit > 0.0 && (1..=4).contains(&unbuilt) => {
                    Some(extents::akin(anchor.shape, rng))
                        .filter(|shape| self.space.allows(shape))
                        .unwrap_or(anchor.shape)
                }
                Some(anchor) if unbuilt > 4 => anchor.shape,
                _ => self.draw_shape(
                    source,
                    slice,
                    (anchor.map(|anchor| anchor.shape.wg).or(varied), plain),
                    rng,
                ),
            };
            let mut case = Case::blank(slice.variant.clone(), &reduction, shape);
            if source.target.needs_pointers_for_offsets() {
                // The user's choice of memory decides whether the input can be moved.
                self.space.fix(&mut case);
            }
            case.offset = match anchor {
                Some(anchor) if unbuilt > 4 || slice.jit > 0.0 => anchor.offset,
                _ if plain => 0,
                _ => super::offset(&source.target, &case.variant, rng),
            };
            self.space.fix(&mut case);
            let plan = source.target.plan(&case, &self.device).ok();
            let fits = |plan: &Plan| {
                plan.fits(&self.device) && plan.bytes() <= self.space.memory_cap(&self.device)
            };
            if shape.form != Form::Whole
                && plan
                    .as_ref()
                    .is_some_and(|plan| plan.bytes() > self.space.memory_cap(&self.device))
            {
                slice.too_large.get_or_insert_with(|| case.clone());
            }
            let Some(plan) = plan.filter(fits).filter(|_| shape.size > 0 || !reduction.op.is_arg())
            else {
                slice.rejected = Some(case);
                unbuilt += usize::from(slice.jit > 0.0 && unbuilt > 0);
                continue;
            };
            let builds =
                self.builds(&plan, &case).filter(|build| !self.built.contains(build)).count();
            let seconds = plan.seconds(&self.device, &case, self.space.sanitize);
            if builds > 0 && slice.build.is_some() {
                unbuilt += 1;
            } else if builds > 0
                && plan.jit_seconds().is_some_and(|jit| {
                    jit > SLOW_JIT && self.slow_jits + jit > spent * SLOW_JIT_SHARE
                })
            {
                slice.waits = true;
                break;
            } else if seconds <= affordable {
                chosen = Some((case, plan, builds, seconds));
                break;
            } else if slice.tier.is_large() {
                slice.waits = true;
            } else if chosen.as_ref().is_none_or(|best| seconds < best.3) {
                // If every case is costly, the cheapest that was seen must do.
                chosen = Some((case, plan, builds, seconds));
            }
        }
        let Some((mut case, plan, builds, seconds)) = chosen else { return false };
        if source.target.is_single() {
            self.draw_unseen(index, &mut case, pool, rng);
        }

        // A race may need several launches to show, unless one launch has very many groups.
        if seconds < affordable.min(self.round_seconds()) / 16.0
            && !slice.tier.is_large()
            && !self.is_slow()
            && rng.random_ratio(1, 50)
        {
            case.repeats = 6;
        }
        self.space.fix(&mut case);
        let keys: Vec<_> =
            if builds > 0 { self.builds(&plan, &case).collect() } else { Vec::new() };
        self.built.extend(keys);
        if builds > 0 {
            slice.jit = plan.jit_seconds().unwrap_or(0.0);
            slice.build = Some(plan.jit_seconds().unwrap_or(self.build_seconds()));
            self.slow_jits += if slice.jit > SLOW_JIT { slice.jit } else { 0.0 };
        }
        slice.seconds += seconds * f64::from(case.repeats);
        slice.cases.push(case);
        true
    }

    fn draw_unseen(&mut self, index: usize, case: &mut Case, pool: Pool, rng: &mut Random) {
        for _ in 0..INPUT_DRAWS {
            set_input(&self.sources[index].target, &self.device, case, pool, rng);
            if self.seen.insert(case) {
                break;
            }
        }
    }

    /// Gives cases with lines their inputs, which take several times as long to draw as to launch.
    fn draw_lines(&mut self, index: usize, cases: &mut [Case], pool: Pool, rng: &mut Random) {
        let (target, device, seed) = (&self.sources[index].target, &self.device, rng.random());
        cases.par_iter_mut().with_min_len(32).enumerate().for_each(|(number, case)| {
            set_input(target, device, case, pool, &mut seeded([seed, number as u64]));
        });
        for case in cases {
            if !self.seen.insert(case) {
                self.draw_unseen(index, case, pool, rng);
            }
            self.space.fix(case);
        }
    }

    fn slice(
        &mut self,
        index: usize,
        tier: Tier,
        (seconds, share, most): (f64, usize, usize),
        rng: &mut Random,
    ) -> Option<Slice> {
        let source = &mut self.sources[index];
        let mut variant = match source.recent.len() {
            count @ 1.. if !matches!(tier, Tier::Small | Tier::Vast) && rng.random_ratio(5, 6) => {
                source.recent[rng.random_range(0..count)].clone()
            }
            _ => self.coverage.choose(&source.target, &self.device, &self.space, rng)?,
        };
        let takes_turn = tier == Tier::Vast && rng.random_ratio(7, 8);
        if takes_turn {
            variant = source.next_vast(&self.space, variant);
        }
        if !source.recent.contains(&variant) {
            source.recent.truncate(7);
            source.recent.insert(0, variant.clone());
        }
        // Large cases cost more than their builds, so they often run as users would run them.
        let large =
            tier.is_large() && rng.random() || tier == Tier::Medium && rng.random_ratio(1, 6);
        variant.specialise = !self.device.specialises || tier == Tier::Specialised || large;
        let mut slice = Slice {
            variant,
            tier,
            cases: Vec::new(),
            seconds: 0.0,
            build: None,
            jit: 0.0,
            waits: false,
            rejected: None,
            too_large: None,
        };
        let pool =
            Pool { seed: pick(rng, &[0, 1, 2, 3]) + self.seed + self.number / 16 * 4, slots: 6 };
        // A build is worth a handful of cases, however costly they are.
        let wants = |slice: &Slice| {
            slice.seconds < seconds
                || slice.build.is_some()
                    && (slice.cases.len() < 4 || slice.seconds < slice.jit / 2.0)
                    && !tier.is_large()
        };
        // What a library has compiled is worth the rest of the round.
        let room = |slice: &Slice| {
            slice.cases.len() < if slice.jit > 0.0 { most } else { share.min(most) }
        };
        while room(&slice) && wants(&slice) && self.extend(index, &mut slice, pool, rng) {}
        if !self.sources[index].target.is_single() {
            self.draw_lines(index, &mut slice.cases, pool, rng);
        }
        let source = &mut self.sources[index];
        source.slices += usize::from(slice.build.is_some() || slice.cases.is_empty());
        source.vast_slices += usize::from(
            (takes_turn || tier == Tier::Vast && !source.target.is_library())
                && !(slice.waits && slice.cases.is_empty()),
        );
        Some(slice)
    }

    fn round(&mut self) -> Option<Round> {
        let account = self.tier();
        let tier = TIERS[account].0;
        let live: Vec<usize> = (0..self.sources.len())
            .flat_map(|index| vec![index; self.sources[index].weight(tier)])
            .collect();
        let index = *live.get(self.accounts[account].1 % live.len().max(1))?;
        let mut rng = seeded([self.seed, self.number]);
        let spread = self.number.saturating_add(1).saturating_pow(2) / live.len() as u64;
        let bounded =
            if self.spreads { spread.saturating_mul(4).saturating_add(8) } else { u64::MAX };
        let bounded = bounded.min(self.left.unwrap_or(u64::MAX));
        let mut most = bounded.min(MAX_CASES as u64) as usize;
        // NVRTC builds side by side, so a CUDA round may ask for several builds.
        let slices = if tier.is_large() || self.is_slow() {
            1
        } else {
            self.device.api.conventions().parallel_builds
        };
        // A batch for a library has the GPU change hands twice.
        let longer =
            if self.device.kind == DeviceKind::Gpu && self.sources[index].target.is_library() {
                3.0
            } else {
                1.0
            };
        let budget = (longer * self.round_seconds() / slices as f64, most.div_ceil(slices));
        let (mut cases, mut rejected, mut too_large, mut seconds) = (Vec::new(), None, None, 0.0);
        let mut waits = false;
        let generates = self.sources[index].target.generates();
        if generates {
            (cases, seconds) = kernel::round(self.mutator(index), &self.space, most, &mut rng);
        }
        for _ in (0..slices).filter(|_| !generates) {
            let Some(mut slice) = self.slice(index, tier, (budget.0, budget.1, most), &mut rng)
            else {
                break;
            };
            seconds += slice.seconds + slice.build.unwrap_or(0.0);
            waits |= slice.waits;
            most -= slice.cases.len();
            cases.append(&mut slice.cases);
            rejected = slice.rejected.or(rejected);
            too_large = slice.too_large.or(too_large);
        }
        let (target, device, spent) = (&self.sources[index].target, &self.device, self.spent());
        let mutator = Mutator { target, device, memory_cap: self.space.memory_cap(device) };
        if most > 0
            && let Some((mut case, cost)) = self.auto.missing(&cases, mutator, &self.space, spent)
        {
            set_input(target, device, &mut case, Pool { seed: self.seed, slots: 6 }, &mut rng);
            self.space.fix(&mut case);
            cases.push(case);
            (seconds, most) = (seconds + cost, most - 1);
        }
        self.accounts[account].0 += if cases.is_empty() { self.round_seconds() } else { seconds };
        self.accounts[account].1 += 1;
        // It is passed on so that the records count it; the worker allocates nothing for it.
        cases.extend(too_large.filter(|_| most > 0 && tier.is_large()));
        self.left = self.left.map(|left| left - cases.len() as u64);
        if self.built.len() > 1 << 16 {
            self.built.clear();
        }
        let empty_rounds = &mut self.sources[index].empty_rounds;
        if !cases.is_empty() {
            *empty_rounds = 0;
        } else if tier == Tier::Small && !waits {
            *empty_rounds += 1;
            // One case that cannot run is passed on, so that the records say why none did.
            cases.extend(rejected.filter(|_| *empty_rounds == PATIENCE));
        }
        self.number += 1;
        Some(Round { target: index, cases })
    }
}

impl Iterator for Search {
    type Item = Round;

    fn next(&mut self) -> Option<Round> {
        while self.left != Some(0) {
            let round = self.round()?;
            if !round.cases.is_empty() {
                return Some(round);
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::api::Api;

    #[test]
    fn each_operator_of_a_library_soon_gets_a_dense_case_past_2_to_the_32() {
        let handshake = [("protocol", "2"), ("device", "cuda"), ("wg", "no")];
        let handshake = handshake.map(|(key, value)| (key.into(), value.into()));
        let load =
            |name| crate::spec::load(name).unwrap().with_handshake(&handshake).unwrap().into();
        let targets = ["lib/torch-rows", "lib/torch", "lib/torch-axis", "lib/torch-scan"].map(load);
        let (global_memory, max_allocation) = (79 << 30, 79 << 30);
        let device = Device { global_memory, max_allocation, ..Device::nominal(Api::Cuda) };
        let mut search = Search::new(&targets, &device, &Space::default(), 1, None);
        let mut lacking: HashSet<_> = targets[0].reductions().iter().map(|it| it.op).collect();
        while !lacking.is_empty() {
            assert!(search.spent() < 40.0, "{lacking:?}");
            let round = search.next().unwrap();
            for Case { shape, offset, variant, .. } in round.cases {
                if round.target == 0
                    && shape.elements() > 1 << 32
                    && !shape.is_padded()
                    && offset == 0
                {
                    lacking.remove(&variant.op);
                }
            }
        }
    }
}
