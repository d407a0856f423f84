//! The builds that each of many targets gets early, since chance would bring few of them in time.

use std::collections::VecDeque;
use std::sync::Arc;

use itertools::{Itertools, iproduct};

use crate::generate::space::Space;
use crate::model::case::Variant;
use crate::model::device::Device;
use crate::spec::{Axis, Target};

/// A tour takes this share of the modelled time, until it is over.
pub const SHARE: f64 = 0.55;

/// A setting in which runtimes are known to break.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Edge {
    /// The widest type and the last value of each parameter, in one build for all group sizes.
    Heaviest,
    /// The same type, built for just this group size. Compilers treat the smallest apart, and a group
    /// of 2 gets an operator that picks, since its branch makes other code than a sum does.
    Group(u64),
    Unoptimised,
    /// A library's type and operator of this number. It has kernels ready for each, so one round takes them all.
    Reduction(usize),
}

impl Edge {
    /// The group size of a slice's case with this number. One build serves every class of them.
    pub fn wg(self, number: usize, device: &Device) -> Option<u64> {
        match self {
            Self::Group(wg) => Some(wg),
            Self::Reduction(_) => None,
            _ => [250, 33, 3, 1, 2, 256, device.max_wg].get(number).copied(),
        }
    }

    /// The least cases of its slice.
    pub fn cases(self) -> usize {
        match self {
            Self::Group(_) => 4,
            Self::Reduction(_) => 24,
            _ => 7,
        }
    }

    /// The part of a round's time that its slice may take beyond those.
    pub fn share(self) -> f64 {
        if matches!(self, Self::Reduction(_)) { 1.0 / 256.0 } else { 1.0 / 8.0 }
    }

    /// The edge of each slice of its round.
    pub fn slices(self, target: &Target, space: &Space) -> Vec<Self> {
        match self {
            Self::Reduction(_) => {
                (0..space.reductions(target).len()).map(Self::Reduction).collect()
            }
            _ => vec![self],
        }
    }

    pub fn variant(self, target: &Target, device: &Device, space: &Space) -> Option<Variant> {
        let mut all = space.reductions(target).into_iter();
        let chosen = match self {
            Self::Reduction(number) => all.nth(number)?,
            _ => all.rev().max_by_key(|it| {
                let picks = self == Self::Group(2) && it.op.direction().is_some();
                (it.acc.bytes(), !it.acc.scalar.is_float(), picks)
            })?,
        };
        let last = |(name, values): (&'static str, Vec<i64>)| (name, values[values.len() - 1]);
        Some(Variant {
            params: target.params_on(device).into_iter().map(last).collect(),
            optimise: self != Self::Unoptimised,
            specialise: !device.specialises || matches!(self, Self::Group(_)),
            ..Variant::new(chosen.element, chosen.op)
        })
    }
}

/// Each target's number, with each of its edges. Those that are most likely new come first: a kernel
/// that needs a feature of the device, and then one whose source has not had that edge.
pub fn plan(targets: &[Arc<Target>], device: &Device, space: &Space) -> VecDeque<(usize, Edge)> {
    let is_toured = |target: &Target| targets.len() > 1 && !target.generates();
    let own =
        targets.iter().enumerate().filter(|it| is_toured(it.1)).unique_by(|it| Arc::as_ptr(it.1));
    let edges =
        [Edge::Heaviest, Edge::Group(2), Edge::Unoptimised, Edge::Group(1), Edge::Reduction(0)]
            .into_iter()
            .enumerate();
    let stops =
        iproduct!(edges, own.collect_vec()).filter(|&((_, edge), (_, target))| match edge {
            Edge::Reduction(_) => target.is_python() && target.is_built_in(),
            _ if target.is_library() => false,
            Edge::Heaviest => true,
            Edge::Group(wg) => device.specialises && space.allows_wg(wg),
            Edge::Unoptimised => target.varies(Axis::Optimise),
        });
    let lateness = |&((turn, _), (number, target)): &((usize, Edge), (usize, &Arc<Target>))| {
        let is_repeat = targets[..number].iter().any(|it| it.text.source == target.text.source);
        if target.needs_features() || target.is_library() {
            turn / 2
        } else {
            turn + 2 * usize::from(is_repeat)
        }
    };
    stops.sorted_by_key(lateness).map(|((_, edge), (number, _))| (number, edge)).collect()
}
