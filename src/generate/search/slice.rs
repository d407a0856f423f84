//! Fills a part of a round with cases of one variant, for as long as the search can afford them.

use itertools::Itertools;
use rand::RngExt;
use rayon::prelude::*;

use super::source::{FIRST_VAST, Source};
use super::tour::Edge;
use super::{Search, Tier};
use crate::generate::aims::{Aim, Cursor};
use crate::generate::aspect::Aspect;
use crate::generate::draw::offset;
use crate::generate::extents::{self, Extents, Scale};
use crate::generate::named::NamedShapes;
use crate::generate::pool::Pool;
use crate::generate::random::{Random, pick, seeded};
use crate::generate::{pairs, shapes};
use crate::model::case::{AUTO, Case, Variant, View};
use crate::model::check::Entry;
use crate::model::device::DeviceKind;
use crate::model::plan::Plan;
use crate::model::shape::Shape;
use crate::spec::Axis;

/// Draws before a slice is given up; a `require` that few shapes meet needs many.
const TRIES: usize = 400;
const TRIES_PER_AIM: usize = 12;
const PAST_16_BITS: u64 = 1 << 16;
/// Where the user's sizes are long, a case of more groups than this costs as much as dozens of others.
const MANY_GROUPS: u64 = 1 << 17;
/// One case may take this share of the time so far, so the search goes from cheap cases to costly ones.
const LARGEST_SHARE: f64 = 0.12;
/// A library's compilations that take more seconds than this get at most this share of the time.
const SLOW_JIT: f64 = 2.0;
const SLOW_JIT_SHARE: f64 = 0.25;
/// One thread cannot draw shapes as fast as a GPU runs them. So a slice of this many cases is sealed,
/// and gets the rest beside the other slices of its round.
const SEALED_AT: usize = 32;

/// Cases of one variant that share at most one new build.
pub(super) struct Slice {
    variant: Variant,
    tier: Tier,
    edge: Option<Edge>,
    /// What its first case must have, if it is a part of the opening.
    goal: Option<Aspect>,
    /// The entry of `invariant` that its cases check, if they are pairs.
    entry: Option<Entry>,
    pub cases: Vec<Case>,
    /// How many of the first cases have their inputs. The others get them from `pool` later.
    pub complete: usize,
    pub pool: Pool,
    pub seconds: f64,
    /// The estimated seconds that it is to take, and its most cases without and with a library's build.
    budget: (f64, usize, usize),
    /// Once it can have no new build, what its further cases are drawn with.
    sealed: Option<(Random, Cursor)>,
    /// The estimated seconds of its build, once it has had that.
    pub build: Option<f64>,
    /// The same seconds if a library compiles as it runs, and otherwise zero.
    pub jit: f64,
    /// Whether a case was passed over because it cannot be afforded yet.
    pub waits: bool,
    /// The last shape that was drawn and could not be used.
    pub rejected: Option<Case>,
    /// The first shape with lines that was left out for its memory.
    pub too_large: Option<Case>,
}

/// A case that has no input yet, with what it needs built, the time of a library's build, and its own.
struct Choice {
    case: Case,
    builds: Vec<(u128, u64)>,
    jit: Option<f64>,
    seconds: f64,
}

impl Slice {
    fn room(&self) -> usize {
        let (_, share, most) = self.budget;
        // Once a library has compiled something, the rest of the round may use it.
        if self.jit > 0.0 { most } else { share.min(most) }
    }

    /// The most cases that it will have.
    pub fn claims(&self) -> usize {
        if self.sealed.is_some() { self.room() } else { self.cases.len() }
    }

    /// Settles how many cases it gets, and keeps as many aims for it.
    fn seal(&mut self, source: &mut Source, rng: &mut Random) {
        self.sealed = Some((seeded([rng.random()]), source.cursor));
        if self.tier == Tier::Aimed {
            let (seconds, len) = (self.budget.0, self.cases.len());
            let count = ((len as f64 * seconds / self.seconds) as usize).min(self.room()).max(len);
            (len..count).for_each(|_| source.aims.advance(&mut source.cursor));
            // The later aims are the larger ones.
            self.budget = (4.0 * seconds, count, count);
        }
    }

    fn wants_more(&self) -> bool {
        let (edge, seconds) = (self.edge, self.budget.0);
        // After a build, run a few cases even if they are over the budget.
        let is_short = self.seconds < edge.map_or(seconds, |edge| edge.share() * seconds)
            || self.build.is_some()
                && (self.cases.len() < edge.map_or(4, Edge::cases)
                    || self.seconds < self.jit / 2.0)
                && !self.tier.is_large();
        is_short && self.cases.len() < self.room()
    }
}

impl Search {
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
        let items = wg.clamp(1, limit);
        let line = target.shape(0, items);
        let groups = |size| target.groups(&slice.variant, &Shape { size, ..line }, &self.device);
        // A library that takes no group size still has groups, so the shape keeps its boundaries.
        let launched =
            |shape: Shape, wg| Shape { wg: if target.only_auto() { AUTO } else { wg }, ..shape };
        // If two huge shapes get the same number of groups, the grid has a cap.
        let cap =
            |groups: [u64; 2]| if groups[0] == groups[1] { groups[0].clamp(1, 1 << 16) } else { 1 };
        let scale = |rng: &mut Random| match slice.tier {
            Tier::Giant => Scale::Giant,
            Tier::Vast if plain => Scale::Dense(1 << 32),
            // Few can be afforded, and most of what fails past 2^31 fails past 2^32 too.
            Tier::Vast => Scale::Past(1 << [32, 31, 32, 32, 32][source.vast_slices % 5]),
            Tier::Medium => Scale::Between(1 << 13, 1 << 20),
            Tier::Aimed => Scale::Between(0, 64),
            _ if self.is_slow() => Scale::Between(0, 4 * items + 64),
            // With the user's sizes there is no other tier.
            _ if self.space.sizes.is_some() && rng.random_ratio(1, 16) => {
                Scale::Between(0, 1 << 20)
            }
            _ => Scale::Between(0, 1 << 13),
        };
        if line.is_named() {
            let shapes = NamedShapes { target, space: &self.space, constants, wg: items };
            let goal = slice.goal.as_ref().filter(|_| slice.cases.is_empty());
            return launched(shapes.draw(scale(rng), goal, rng), wg);
        } else if line.form.has_lines() {
            let grid_cap = cap([1 << 30, 1 << 31].map(|rows| {
                target.groups(&slice.variant, &Shape { size: 1, rows, ..line }, &self.device)
            }));
            let (dims, element_bytes) = (target.dims(), slice.variant.element.bytes());
            let extents =
                Extents { space: &self.space, line, dims, constants, grid_cap, element_bytes };
            return launched(extents.draw(scale(rng), rng), wg);
        }
        let sweep = cap([1 << 38, 1 << 39].map(groups)) * items;
        let size = match (&self.space.sizes, slice.tier) {
            (Some(list), _) => {
                let drawn = shapes::size(rng, items, sweep, (0, list.last().max(1)), constants);
                if list.contains(drawn) && rng.random_ratio(1, 4) {
                    drawn
                } else {
                    list.draw(rng, true)
                }
            }
            (_, Tier::Giant) => {
                shapes::giant_size(rng, items, sweep, slice.variant.element.bytes())
            }
            (_, Tier::Vast) if source.first_vast().is_some() => FIRST_VAST[source.vast_slices].0,
            (_, Tier::Vast) => shapes::vast_size(rng, items),
            (_, Tier::Medium) => shapes::size(rng, items, sweep, (1 << 13, 1 << 20), constants),
            _ if self.is_slow() => shapes::size(rng, items, sweep, (0, 4 * items + 64), constants),
            _ => shapes::size(rng, items, sweep, (0, 1 << 13), constants),
        };
        // Tiny groups are drawn often, and on long inputs they would take most of the time.
        if free && self.space.sizes.is_some() && groups(size) > MANY_GROUPS {
            wg = draw_wg(rng);
        }
        launched(extents::padded(Shape { size, ..line }, target.dims(), rng), wg)
    }

    /// The most seconds that one case of a tier may take.
    fn affordable(&self, source: &Source, tier: Tier) -> f64 {
        let spent = self.spent();
        match tier {
            Tier::Giant | Tier::Aimed => (spent * LARGEST_SHARE).max(0.1),
            // A library has many operators to get through, and a few long lines can take it seconds.
            Tier::Vast if source.target.is_library() => (spent * LARGEST_SHARE / 8.0).max(0.25),
            Tier::Vast => spent,
            _ if self.space.sizes.is_some() => (spent * LARGEST_SHARE).max(0.1),
            _ => self.round_seconds() / if self.is_slow() { 1.0 } else { 4.0 },
        }
    }

    /// A slice's next case, unless none can be found.
    fn choose(
        &self,
        index: usize,
        slice: &mut Slice,
        cursor: &mut Cursor,
        rng: &mut Random,
    ) -> Option<Choice> {
        let source = &self.sources[index];
        let (spent, affordable) = (self.spent(), self.affordable(source, slice.tier));
        let reduction = source.target.reduction(&slice.variant);
        let (mut chosen, mut unbuilt) = (None::<Choice>, 0);
        for attempt in 0..TRIES {
            if slice.tier == Tier::Aimed
                && unbuilt == 0
                && attempt % TRIES_PER_AIM == TRIES_PER_AIM - 1
            {
                source.aims.advance(cursor);
            }
            let aim = (slice.tier == Tier::Aimed).then(|| source.aims.at(*cursor));
            // A slice pays for one build. If a draw needs another, it takes the group size of an earlier
            // case, and after a few more tries its whole shape.
            let anchor =
                (unbuilt > 0).then(|| &slice.cases[rng.random_range(0..slice.cases.len())]);
            let owed = match slice.tier {
                Tier::Vast => source.first_vast().map(|(_, wg)| wg),
                _ => slice.edge.and_then(|edge| edge.wg(slice.cases.len(), &self.device)),
            };
            let varied = shapes::varied_wg(source.slices, self.device.max_wg)
                .filter(|_| attempt < 4 && slice.cases.is_empty());
            // A group size that is owed gives way only if no case can have it.
            let varied =
                owed.filter(|_| attempt < TRIES / 8 || chosen.is_some() || slice.waits).or(varied);
            let varied = varied.filter(|&wg| self.space.allows_wg(wg));
            // A library's fastest paths need a dense and aligned input, so its largest cases start with those.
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
                _ => {
                    let wg = anchor.map(|it| it.shape.wg).or(aim.and_then(Aim::wg)).or(varied);
                    let drawn = self.draw_shape(source, slice, (wg, plain), rng);
                    let aimed = aim.map(|aim| aim.applied(drawn, &source.aims.free, rng));
                    aimed.filter(|it| self.space.allows(it)).unwrap_or(drawn)
                }
            };
            // The simulator affords few long lines, and knows an endless loop only in the shorter ones.
            let is_first_long = slice.tier == Tier::Giant
                && self.device.is_simulated()
                && source.longest <= PAST_16_BITS;
            let long = (is_first_long && !shape.is_named() && attempt < TRIES / 4)
                .then(|| Shape::of(shape.form, [PAST_16_BITS + 1024, shape.wg, 1, 1]));
            let shape = long.filter(|it| self.space.allows(it)).unwrap_or(shape);
            let mut case = Case::blank(slice.variant.clone(), &reduction, shape);
            // The other views have strides of their own, so the function would never see a long pitch.
            if slice.tier.is_large() && !shape.is_named() && shape.extent() / 16 > shape.elements()
            {
                case.variant.view = View::Contiguous;
            }
            if source.target.needs_pointers_for_offsets() {
                // The user's choice of memory decides whether the input can be moved.
                self.space.fix(&mut case);
            }
            case.offset = match anchor {
                Some(anchor) if unbuilt > 4 || slice.jit > 0.0 => anchor.offset,
                _ if plain => 0,
                _ => offset(&source.target, &case.variant, rng),
            };
            if let Some(entry) = slice.entry {
                pairs::draw_other(&source.target, &self.space, &mut case, entry, rng);
            }
            self.space.fix(&mut case);
            if slice.cases.is_empty() && slice.goal.as_ref().is_some_and(|goal| !goal.holds(&case))
            {
                continue;
            }
            // A plan is too large to move around.
            let plan = &source.target.plan(&case, &self.device);
            let plan = plan.as_ref().ok();
            let too_large =
                plan.is_some_and(|it| it.peak_bytes() > self.space.memory_cap(&self.device));
            let fits = |plan: &&Plan| !too_large && plan.fits(&self.device);
            if too_large && shape.form.has_lines() {
                slice.too_large.get_or_insert_with(|| case.clone());
            }
            let Some(plan) = plan.filter(fits).filter(|_| shape.size > 0 || !reduction.op.is_arg())
            else {
                slice.rejected = Some(case);
                unbuilt += usize::from(slice.jit > 0.0 && unbuilt > 0);
                continue;
            };
            let is_new = |build: &_| !self.built.contains(build);
            let builds = self.mutator(index).builds(plan, &case).filter(is_new).collect_vec();
            let jit = plan.jit_seconds();
            let seconds = plan.seconds(&self.device, &case, self.space.sanitize);
            if !builds.is_empty() && (slice.build.is_some() || slice.sealed.is_some()) {
                unbuilt += 1;
            } else if !builds.is_empty()
                && slice.goal.is_none()
                && jit.is_some_and(|jit| {
                    jit > SLOW_JIT && self.slow_jits + jit > spent * SLOW_JIT_SHARE
                })
            {
                slice.waits = true;
                break;
            } else if seconds <= affordable {
                chosen = Some(Choice { case, builds, jit, seconds });
                break;
            } else if slice.tier.is_large() {
                slice.waits = true;
            } else if chosen.as_ref().is_none_or(|best| seconds < best.seconds) {
                // If every case is costly, the cheapest that was seen must do.
                chosen = Some(Choice { case, builds, jit, seconds });
            }
        }
        // An aim that had to give way to the slice's build is tried in the next slice.
        if slice.tier == Tier::Aimed && (unbuilt == 0 || slice.jit == 0.0 && unbuilt <= 4) {
            source.aims.advance(cursor);
        }
        chosen
    }

    fn add(&self, index: usize, slice: &mut Slice, mut case: Case, seconds: f64, rng: &mut Random) {
        let affordable = self.affordable(&self.sources[index], slice.tier);
        // A race may need several launches to show, unless one launch has very many groups.
        if seconds < affordable.min(self.round_seconds()) / 16.0
            && !slice.tier.is_large()
            && !self.is_slow()
            && rng.random_ratio(1, 50)
        {
            case.repeats = 6;
            self.space.fix(&mut case);
        }
        slice.seconds += seconds * f64::from(case.repeats);
        slice.cases.push(case);
    }

    /// Adds one case to a slice, unless none can be found.
    fn extend(&mut self, index: usize, slice: &mut Slice, rng: &mut Random) -> bool {
        let mut cursor = self.sources[index].cursor;
        let chosen = self.choose(index, slice, &mut cursor, rng);
        let source = &mut self.sources[index];
        source.cursor = cursor;
        let Some(Choice { mut case, builds, jit, seconds }) = chosen else { return false };
        source.longest = case.shape.size.max(source.longest);
        if source.target.is_single() {
            self.inputs.draw(&source.target, &mut case, slice.pool, rng);
            slice.complete += 1;
        }
        self.add(index, slice, case, seconds, rng);
        if !builds.is_empty() {
            self.built.extend(builds);
            slice.jit = jit.unwrap_or(0.0);
            slice.build = Some(jit.unwrap_or(self.build_seconds()));
            self.slow_jits += if slice.jit > SLOW_JIT { slice.jit } else { 0.0 };
        }
        true
    }

    /// Gives the sealed ones among a round's slices the rest of their cases.
    pub(super) fn top_up(&self, index: usize, slices: &mut [Slice]) {
        let sealed = slices.iter_mut().filter_map(|it| Some((it.sealed.clone()?, it)));
        sealed.collect_vec().into_par_iter().for_each(|((mut rng, mut cursor), slice)| {
            while slice.wants_more()
                && let Some(it) = self.choose(index, slice, &mut cursor, &mut rng)
            {
                self.add(index, slice, it.case, it.seconds, &mut rng);
            }
        });
    }

    pub(super) fn slice(
        &mut self,
        index: usize,
        (tier, edge): (Tier, Option<Edge>),
        goal: Option<Aspect>,
        budget: (f64, usize, usize),
        rng: &mut Random,
    ) -> Option<Slice> {
        let source = &mut self.sources[index];
        let mut variant = match source.recent.len() {
            _ if edge.is_some() => edge?.variant(&source.target, &self.device, &self.space)?,
            count @ 1.. if !matches!(tier, Tier::Small | Tier::Vast) && rng.random_ratio(5, 6) => {
                source.recent[rng.random_range(0..count)].clone()
            }
            _ => self.coverage.choose(&source.target, &self.device, &self.space, rng)?,
        };
        goal.iter().for_each(|goal| goal.impose(&mut variant));
        let takes_turn = tier == Tier::Vast && (rng.random_ratio(7, 8) || source.owes_vast_turn());
        let is_first_vast = tier == Tier::Vast && source.first_vast().is_some();
        if is_first_vast {
            variant =
                Variant { params: variant.params, ..Variant::new(variant.element, variant.op) };
        } else if takes_turn {
            variant = source.next_vast(&self.space, variant);
        }
        if !source.recent.contains(&variant) {
            source.recent.truncate(7);
            source.recent.insert(0, variant.clone());
        }
        // Large cases cost more than their builds, so they often run as users would run them.
        let large =
            tier.is_large() && rng.random() || tier == Tier::Medium && rng.random_ratio(1, 6);
        if edge.is_none() {
            variant.specialise =
                !self.device.specialises || tier == Tier::Specialised || large || is_first_vast;
        }
        // The first rounds mix four pools. Later ones keep to one at a time, so that its tables stay in memory.
        let mixed = pick(rng, &[0, 1, 2, 3]);
        let turn = if self.number < 16 { mixed } else { 2 + self.number / 8 };
        let pool = Pool { seed: self.seed + turn, slots: 6 };
        let entry = match goal.as_ref().map(Aspect::base) {
            Some(&Aspect::Pair(entry, ..)) => Some(entry),
            Some(_) if !variant.op.is_unknown() => None,
            _ => pairs::draw_entry(&source.target, &variant, rng),
        };
        let mut slice = Slice {
            entry,
            variant,
            tier,
            edge,
            goal,
            cases: Vec::new(),
            complete: 0,
            pool,
            seconds: 0.0,
            budget,
            sealed: None,
            build: None,
            jit: 0.0,
            waits: false,
            rejected: None,
            too_large: None,
        };
        let seals = self.device.kind == DeviceKind::Gpu && edge.is_none();
        while slice.wants_more() && self.extend(index, &mut slice, rng) {
            if seals && slice.cases.len() == SEALED_AT && slice.jit == 0.0 {
                slice.seal(&mut self.sources[index], rng);
                break;
            }
        }
        let source = &mut self.sources[index];
        source.slices += usize::from(slice.build.is_some() || slice.cases.is_empty());
        source.vast_slices += usize::from(
            (takes_turn || tier == Tier::Vast && !source.target.is_library())
                && !(slice.waits && slice.cases.is_empty()),
        );
        Some(slice)
    }
}
