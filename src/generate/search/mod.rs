//! The endless sequence of rounds that `run` works through.
//!
//! It depends on the seed and on estimated costs, never on a clock, so it is the same on every run.

mod inputs;
mod opening;
mod slice;
mod source;
mod tour;

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashSet;
use itertools::Itertools;
use rand::RngExt;

use self::inputs::{Inputs, Shaped};
use self::opening::Amount;
pub use self::opening::Opening;
use self::source::{PATIENCE, Source};
use self::tour::Edge;
use super::aims::{Aims, Cursor};
use super::auto::AutoClasses;
use super::draw::set_input;
use super::epoch::Epoch;
use super::kernel;
use super::mutator::Mutator;
use super::pool::Pool;
use super::random::seeded;
use super::round::Round;
use super::space::Space;
use super::variants::Coverage;
use crate::model::device::{Device, DeviceKind};
use crate::spec::Target;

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
    /// Extents that the code's own numbers suggest.
    Aimed,
}

const TIERS: [(Tier, f64); 6] = [
    (Tier::Small, 0.35),
    (Tier::Specialised, 0.2),
    (Tier::Medium, 0.15),
    (Tier::Giant, 0.3),
    (Tier::Vast, 0.4),
    (Tier::Aimed, 0.45),
];

const MAX_CASES: usize = 4096;
/// The cases for one goal are few, since a slow function must be waited for through all of them, and
/// a library that compiles for each shape gets one shape for each goal.
const CASES_PER_GOAL: u64 = 8;
/// About how many seconds an epoch takes on a GPU.
const EPOCH_SECONDS: f64 = 15.0;

impl Tier {
    /// Whether a single case takes as long as a round should.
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
    /// For single totals, whose inputs are drawn with their shapes.
    inputs: Inputs,
    /// The next round, and what gives rounds of lines their inputs.
    ahead: Option<(Shaped, Inputs)>,
    /// Kernels, with their group size where that is compiled in, that are thought to be built.
    built: HashSet<(u128, u64)>,
    /// The estimated seconds that slow compilers have had.
    slow_jits: f64,
    auto: AutoClasses,
    /// Whether rounds start small, so that a short run too covers many variants.
    spreads: bool,
    /// The estimated seconds that earlier epochs are taken to have had.
    earlier: f64,
    /// What the opening has made, of all targets.
    amount: Amount,
    /// The edges that are still owed to each target, and the estimated seconds of the others.
    tour: VecDeque<(usize, Edge)>,
    toured: f64,
}

impl Search {
    pub fn new(
        targets: &[Arc<Target>],
        device: &Device,
        space: &Space,
        seed: u64,
        cases: Option<u64>,
    ) -> Self {
        let small = space.sanitize || device.kind == DeviceKind::Simulator;
        let source = |(place, target): (usize, &Arc<Target>)| Source {
            // A target that is listed twice, to get more turns, needs only one opening. A built-in needs
            // none, since the user did not ask for each of its many types and operators.
            opening: match targets[..place].iter().any(|it| Arc::ptr_eq(it, target)) {
                false if !target.is_built_in() => Opening::of(target, device, space, small),
                _ => Opening::default(),
            },
            target: target.clone(),
            constants: target.constants(),
            // The built-in kernels take one path for all shapes.
            aims: match target.is_built_in() && !target.is_library() {
                true => Arc::default(),
                false => Aims::of(target, device, space, &mut seeded([seed])).into(),
            },
            cursor: Cursor::default(),
            recent: Vec::new(),
            slices: 0,
            vast_slices: 0,
            longest: 0,
            empty_rounds: 0,
        };
        // The costly tiers start as if they had used some time, so that the first rounds are quick.
        let accounts = [0.0, 0.1, 0.02, 0.06, 1.0, 0.02].map(|debt| (debt, 0));
        Self {
            sources: targets.iter().enumerate().map(source).collect(),
            device: device.clone(),
            space: space.clone(),
            seed,
            left: cases,
            number: 0,
            accounts,
            coverage: Coverage::default(),
            inputs: Inputs::new(device, space),
            ahead: None,
            built: HashSet::default(),
            slow_jits: 0.0,
            auto: AutoClasses::default(),
            spreads: cases.is_some(),
            earlier: 0.0,
            amount: Amount::default(),
            // A count of cases is too few for a tour, or else the builds do not matter.
            tour: if cases.is_none() && !small {
                tour::plan(targets, device, space)
            } else {
                VecDeque::new()
            },
            toured: 0.0,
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

    /// Limits the search to one epoch. A later epoch starts at a random turn of the targets, the
    /// operators and the group sizes, so that epochs do not all begin alike.
    fn in_epoch(mut self, epoch: Epoch) -> Self {
        self.left = Some(epoch.cases(self.left));
        if epoch != Epoch::FIRST {
            let mut rng = seeded([self.seed, epoch.0, 0]);
            let mut place = || rng.random_range(0..1 << 16);
            self.accounts.iter_mut().for_each(|account| *account = (0.0, place()));
            self.sources.iter_mut().for_each(|it| (it.slices, it.vast_slices) = (place(), place()));
            self.tour.clear();
            self.sources.iter_mut().for_each(|source| source.cursor.pass = place() as u32);
            self.sources.iter_mut().for_each(|source| source.opening = Opening::default());
            self.amount = Amount::ENOUGH;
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

    /// The estimated seconds so far. The more they are, the costlier the cases that are allowed.
    fn spent(&self) -> f64 {
        self.earlier + self.toured + self.accounts.iter().map(|account| account.0).sum::<f64>()
    }

    fn is_slow(&self) -> bool {
        !self.device.interprets_ptx() && (self.space.sanitize || self.device.is_simulated())
    }

    fn tier(&self) -> usize {
        let open = |&index: &usize| match TIERS[index].0 {
            Tier::Small => true,
            tier if !self.sources.iter().any(|source| source.serves(tier)) => false,
            Tier::Specialised => self.device.specialises,
            Tier::Aimed => !self.is_slow(),
            Tier::Vast if self.device.is_simulated() => false,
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
        self.device.api.dialect().build_seconds
    }

    fn is_opening(&self) -> bool {
        !self.amount.is_enough() || self.sources.iter().any(|it| it.opening.goal().is_some())
    }

    /// The target whose goal is next. Targets take turns.
    fn next_to_open(&self) -> Option<usize> {
        let open = self.sources.iter().positions(|it| it.opening.goal().is_some()).collect_vec();
        open.get(self.number as usize % open.len().max(1)).copied()
    }

    /// The target that is owed one of [`source::FIRST_VAST`].
    fn first_vast(&self) -> Option<usize> {
        let is_owed = |it: &Source| it.first_vast().is_some();
        self.sources.iter().positions(is_owed).min_by_key(|&index| self.sources[index].vast_slices)
    }

    /// The cases for the next goal. A small count of cases is shared among all goals.
    fn cases_for_goal(&self) -> usize {
        let goals: usize = self.sources.iter().map(|it| it.opening.goals_left()).sum();
        let share = self.left.map_or(CASES_PER_GOAL, |left| left / goals.max(1) as u64);
        share.clamp(1, CASES_PER_GOAL) as usize
    }

    /// Generates only the opening. Returns its number of cases, and what each target's part of it met.
    pub fn rehearse(mut self) -> (u64, Vec<Opening>) {
        while self.is_opening() && self.round().is_some() {}
        (self.amount.cases(), self.sources.into_iter().map(|source| source.opening).collect())
    }

    fn round(&mut self) -> Option<Shaped> {
        let (owed, opens) = (self.is_opening(), self.next_to_open());
        let is_touring = opens.is_none() && self.toured <= tour::SHARE * self.spent();
        let (edged, edge) = is_touring.then(|| self.tour.pop_front()).flatten().unzip();
        let account = if opens.or(edged).is_some() { Tier::Small as usize } else { self.tier() };
        let tier = TIERS[account].0;
        let live: Vec<usize> = (0..self.sources.len())
            .flat_map(|index| vec![index; self.sources[index].weight(tier)])
            .collect();
        let vast = self.first_vast().filter(|_| tier == Tier::Vast);
        let index = opens
            .or(edged)
            .or(vast)
            .or(live.get(self.accounts[account].1 % live.len().max(1)).copied())?;
        let mut rng = seeded([self.seed, self.number]);
        let spread = self.number.saturating_add(1).saturating_pow(2) / live.len().max(1) as u64;
        let bounded =
            if self.spreads { spread.saturating_mul(4).saturating_add(8) } else { u64::MAX };
        let bounded = bounded.min(self.left.unwrap_or(u64::MAX));
        let mut most = bounded.min(MAX_CASES as u64) as usize;
        // NVRTC builds side by side, so a CUDA round may ask for several builds. A function's
        // compiler does so only in several adapters, each of which has a round.
        let compiles = self.sources[index].target.is_compiling_function();
        // A function's calls may be slow, which only its first rounds can show.
        let is_untimed = opens.is_some() && self.sources[index].target.is_users_function();
        let is_single = tier.is_large() || self.is_slow() || edge.is_some();
        let slices = if is_single || compiles || is_untimed {
            1
        } else {
            self.device.api.dialect().parallel_builds
        };
        // For each batch the GPU switches to the library's process and back, so its rounds are longer.
        let longer =
            if self.device.kind == DeviceKind::Gpu && self.sources[index].target.is_library() {
                3.0
            } else {
                1.0
            };
        let budget = (longer * self.round_seconds() / slices as f64, most.div_ceil(slices));
        let (mut cases, mut rejected, mut too_large, mut seconds) = (Vec::new(), None, None, 0.0);
        let (mut waits, mut pools, mut builds) = (false, Vec::new(), 0.0);
        let generates = self.sources[index].target.generates();
        if generates {
            (cases, seconds) = kernel::round(self.mutator(index), &self.space, most, &mut rng);
        }
        let edges = match edge {
            Some(edge) => edge
                .slices(&self.sources[index].target, &self.space)
                .into_iter()
                .map(Some)
                .collect(),
            None => vec![None; slices],
        };
        let (mut slices, mut free) = (Vec::new(), most);
        for edge in edges.into_iter().filter(|_| !generates) {
            let goal = self.sources[index].opening.goal().cloned();
            let room = if goal.is_some() { free.min(self.cases_for_goal()) } else { free };
            if opens.is_some() && (goal.is_none() || room == 0) {
                break;
            }
            let Some(slice) =
                self.slice(index, (tier, edge), goal, (budget.0, budget.1, room), &mut rng)
            else {
                self.sources[index].opening = Opening::default();
                break;
            };
            if opens.is_some() {
                self.sources[index].opening.advance(&slice.cases, slice.rejected.as_ref());
            }
            free -= slice.claims();
            // A library that compiles for each case has no kernels ready.
            let is_last = edge.is_some() && slice.jit > 0.0;
            slices.push(slice);
            if is_last {
                break;
            }
        }
        self.top_up(index, &mut slices);
        cases.reserve_exact(slices.iter().map(|it| it.cases.len()).sum());
        for mut slice in slices {
            seconds += slice.seconds + slice.build.unwrap_or(0.0);
            builds += slice.build.unwrap_or(0.0);
            waits |= slice.waits;
            most -= slice.cases.len();
            pools.resize(cases.len() + slice.complete, None);
            cases.append(&mut slice.cases);
            pools.resize(cases.len(), Some(slice.pool));
            rejected = slice.rejected.or(rejected);
            too_large = slice.too_large.or(too_large);
        }
        let has_lines = !generates && !self.sources[index].target.is_single();
        let seed = if has_lines || pools.iter().any(Option::is_some) { rng.random() } else { 0 };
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
        // That no case meets one goal does not mean that the target has no cases at all.
        let is_barren = cases.is_empty() && opens.or(edged).is_none();
        self.amount.add(&cases);
        if edge.is_some() {
            let is_ready = matches!(edge, Some(Edge::Reduction(_)));
            self.toured += if is_ready { seconds - builds } else { seconds };
        } else {
            self.accounts[account].0 += if is_barren { self.round_seconds() } else { seconds };
            self.accounts[account].1 += 1;
        }
        // A case that needs too much memory is passed on only so that the records count it.
        cases.extend(too_large.filter(|_| most > 0 && tier.is_large()));
        self.left = self.left.map(|left| left - cases.len() as u64);
        if self.built.len() > 1 << 16 {
            self.built.clear();
        }
        let empty_rounds = &mut self.sources[index].empty_rounds;
        if !cases.is_empty() {
            *empty_rounds = 0;
        } else if is_barren && tier == Tier::Small && !waits {
            *empty_rounds += 1;
            // One case that cannot run is passed on, so that the records say why none did.
            cases.extend(rejected.filter(|_| *empty_rounds == PATIENCE));
        }
        self.number += 1;
        let round = Round { target: index, cases, owed, seconds: seconds - builds };
        Some(Shaped { round, target: self.sources[index].target.clone(), pools, rng, seed })
    }

    fn shape_next(&mut self) -> Option<Shaped> {
        while self.left != Some(0) {
            let shaped = self.round()?;
            if !shaped.round.cases.is_empty() {
                return Some(shaped);
            }
        }
        None
    }
}

impl Iterator for Search {
    type Item = Round;

    fn next(&mut self) -> Option<Round> {
        let (shaped, mut inputs) = match self.ahead.take() {
            Some(ahead) => ahead,
            None => (self.shape_next()?, Inputs::new(&self.device, &self.space)),
        };
        let mut round = None;
        let next = rayon::in_place_scope(|scope| {
            scope.spawn(|_| round = Some(inputs.complete(shaped)));
            self.shape_next()
        });
        self.ahead = next.map(|next| (next, inputs));
        round
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::api::Api;
    use crate::model::case::Case;

    #[test]
    fn a_function_gets_few_cases_before_its_pace_is_known_on_a_gpu_too() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("a.py"), "def f(x): ...").unwrap();
        let text = "python = 'a.py:f'\nshape = 'rows'\ntypes = ['f32']\nops = ['sum']";
        let target = crate::spec::load_unsaved(&folder.path().join("a.toml"), text.into()).unwrap();
        let handshake = [("protocol", "2"), ("device", "cuda"), ("wg", "no")];
        let handshake = handshake.map(|(key, value)| (key.into(), value.into()));
        let targets = [target.with_handshake(&handshake).unwrap().into()];
        let search = Search::new(&targets, &Device::nominal(Api::Cuda), &Space::default(), 1, None);
        let counts = search.take(2).map(|round| round.cases.len() as u64).collect_vec();
        assert_eq!(counts, [CASES_PER_GOAL; 2]);
    }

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
                    && shape.size.is_multiple_of(16)
                    && offset == 0
                {
                    lacking.remove(&variant.op);
                }
            }
        }
    }
}
