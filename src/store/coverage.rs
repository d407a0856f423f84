//! Which classes of size, group size, type and operator a run judged, and which it did not.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::classes;
use super::record::Record;
use crate::spec::Target;

#[derive(Debug)]
pub struct AxisCoverage {
    pub name: &'static str,
    pub tried: Vec<String>,
    pub untried: Vec<String>,
}

/// Of one target on one device.
#[derive(Debug)]
pub struct TargetCoverage {
    pub target: String,
    pub device: String,
    pub cases: u64,
    /// The share of all combinations of the four axes in which a case was judged.
    pub share: f64,
    pub axes: [AxisCoverage; 4],
}

fn axis<T: Ord>(
    name: &'static str,
    all: impl Iterator<Item = T>,
    seen: impl Iterator<Item = T>,
    show: impl Fn(T) -> String,
) -> AxisCoverage {
    let seen: BTreeSet<T> = seen.collect();
    let (tried, untried): (Vec<T>, Vec<T>) = all.partition(|class| seen.contains(class));
    let [tried, untried] = [tried, untried].map(|part| part.into_iter().map(&show).collect());
    AxisCoverage { name, tried, untried }
}

impl Record {
    /// For each target, on each device of its language.
    pub fn coverage(&self) -> Vec<TargetCoverage> {
        let targets = self.targets.iter().filter_map(|text| Target::new(text.clone()).ok());
        let on_devices = |target: Target| {
            let devices = self.devices.iter().filter(|device| device.api == target.api());
            devices.map(|device| self.covered(&target, &device.id)).collect_vec()
        };
        targets.flat_map(on_devices).collect()
    }

    fn covered(&self, target: &Target, device: &str) -> TargetCoverage {
        let own = self.matrices.iter().filter(|m| m.target == target.name() && m.device == device);
        let own = own.collect_vec();
        let mut cells = BTreeSet::new();
        for matrix in &own {
            for (size, wg) in self.matrices.judged(matrix) {
                cells.insert((classes::of(size, wg), matrix.element, matrix.op));
            }
        }
        let (reductions, seen) = (target.reductions(), || cells.iter());
        let types = reductions.iter().map(|reduction| reduction.element).unique();
        let ops = reductions.iter().map(|reduction| reduction.op).unique();
        let all = (classes::ROWS * classes::COLUMNS) as usize * reductions.len();
        TargetCoverage {
            target: target.name().into(),
            device: device.into(),
            cases: own.iter().map(|matrix| matrix.cases).sum(),
            share: cells.len() as f64 / all.max(1) as f64,
            axes: [
                axis("size", 0..classes::ROWS, seen().map(|cell| cell.0.0), classes::row_name),
                axis("wg", 0..classes::COLUMNS, seen().map(|cell| cell.0.1), classes::column_name),
                axis("type", types, seen().map(|cell| cell.1), |element| element.to_string()),
                axis("op", ops, seen().map(|cell| cell.2), |op| op.to_string()),
            ],
        }
    }
}
