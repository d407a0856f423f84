//! Which classes of each dimension, type and operator a run judged, and which it did not.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::record::Record;
use crate::model::classes;
use crate::model::shape::Dim;
use crate::spec::Target;

#[derive(Debug)]
pub struct AxisCoverage {
    pub name: String,
    pub tried: Vec<String>,
    pub untried: Vec<String>,
}

/// Of one target on one device.
#[derive(Debug)]
pub struct TargetCoverage {
    pub target: String,
    pub device: String,
    pub cases: u64,
    /// The share of all combinations of size, group size, type and operator in which a case was judged.
    pub share: f64,
    /// Those four, and then the counts of lines that the target has.
    pub axes: Vec<AxisCoverage>,
}

fn axis<T: Ord>(
    name: impl ToString,
    all: impl Iterator<Item = T>,
    seen: impl Iterator<Item = T>,
    show: impl Fn(T) -> String,
) -> AxisCoverage {
    let seen: BTreeSet<T> = seen.collect();
    let (tried, untried): (Vec<T>, Vec<T>) = all.partition(|class| seen.contains(class));
    let [tried, untried] = [tried, untried].map(|part| part.into_iter().map(&show).collect());
    AxisCoverage { name: name.to_string(), tried, untried }
}

impl Record {
    /// For each target, on each device of its language.
    pub fn coverage(&self) -> Vec<TargetCoverage> {
        let targets = self.targets.iter().filter_map(|text| Target::new(text.clone()).ok());
        let on_devices = |target: Target| {
            let devices = self.devices.iter().filter(|device| target.runs_on(device));
            devices.map(|device| self.covered(&target, &device.id)).collect_vec()
        };
        targets.flat_map(on_devices).collect()
    }

    fn covered(&self, target: &Target, device: &str) -> TargetCoverage {
        let own = self.matrices.iter().filter(|m| m.target == target.name() && m.device == device);
        let own = own.map(|matrix| (matrix, self.matrices.judged_classes(matrix))).collect_vec();
        let main = || own.iter().filter(|it| it.0.is_main());
        let cells =
            main().flat_map(|(it, all)| all.iter().map(|&class| (class, it.element, it.op)));
        let cells: BTreeSet<_> = cells.collect();
        let of_dim = |dim: Dim| {
            let seen = own.iter().flat_map(|(matrix, judged)| {
                let side = matrix.sides.iter().position(|&side| side == dim);
                judged.iter().filter_map(move |class| Some([class.0, class.1][side?]))
            });
            axis(dim, 0..classes::count(dim), seen, |class| classes::name(dim, class))
        };
        let counts = target.dims()[2..].iter().copied().filter(|&dim| dim < Dim::Step);
        let (reductions, seen) = (target.reductions(), || cells.iter());
        let types = reductions.iter().map(|reduction| reduction.element).unique();
        let ops = reductions.iter().map(|reduction| reduction.op).unique();
        let all = (classes::count(Dim::Size) * classes::count(Dim::Wg)) as usize * reductions.len();
        TargetCoverage {
            target: target.name().into(),
            device: device.into(),
            cases: main().map(|it| it.0.cases).sum(),
            share: cells.len() as f64 / all.max(1) as f64,
            axes: [
                of_dim(Dim::Size),
                of_dim(Dim::Wg),
                axis("type", types, seen().map(|cell| cell.1), |element| element.to_string()),
                axis("op", ops, seen().map(|cell| cell.2), |op| op.to_string()),
            ]
            .into_iter()
            .chain(counts.map(of_dim))
            .collect(),
        }
    }
}
