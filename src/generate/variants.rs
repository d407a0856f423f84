//! Chooses what to build next, so that pairs of types, operators and other axes are covered early.

use foldhash::HashSet;
use itertools::Itertools;
use rand::RngExt;

use super::random::{Random, pick};
use super::space::Space;
use crate::model::case::{Memory, Variant, View};
use crate::model::device::Device;
use crate::spec::{Axis, Target};

/// More candidates find a better one, and cost more than the choice is worth.
const CANDIDATES: usize = 12;

/// The values and pairs of values that have been tried.
#[derive(Default)]
pub struct Coverage(HashSet<(String, String)>);

fn pairs(target: &Target, variant: &Variant) -> Vec<(String, String)> {
    let Variant { element, op, params, optimise, standard, memory, view, .. } = variant;
    let mut axes = vec![target.name().to_owned(), element.to_string(), op.to_string()];
    axes.extend([format!("optimise={optimise}"), format!("{standard:?}"), memory.to_string()]);
    axes.extend((*view != View::Contiguous).then(|| view.to_string()));
    axes.extend(params.iter().map(|(name, value)| format!("{} {name}={value}", target.name())));
    let own = (axes[0].clone(), format!("{element} {op}"));
    axes.iter()
        .cloned()
        .combinations_with_replacement(2)
        .filter_map(|pair| pair.into_iter().collect_tuple())
        .chain([own])
        .collect()
}

impl Coverage {
    /// A variant with many pairs of values that are still untried. There is none if `space` rules out all.
    pub fn choose(
        &mut self,
        target: &Target,
        device: &Device,
        space: &Space,
        rng: &mut Random,
    ) -> Option<Variant> {
        let reductions = space.reductions(target);
        if reductions.is_empty() {
            return None;
        }
        let standards: Vec<_> =
            target.standards(device).into_iter().map(Some).chain([None]).collect();
        let pointers = target.varies(Axis::Memory) || target.needs_pointers_for_offsets();
        let mut memories: Vec<Memory> = device.usual_memories().filter(|_| pointers).collect();
        memories.push(Memory::Buffer);
        let params = target.params_on(device);
        let views = target.views().collect_vec();
        let candidate = |_| {
            let reduction = pick(rng, &reductions);
            let mut variant = Variant::new(reduction.element, reduction.op);
            variant.params =
                params.iter().map(|(name, values)| (*name, pick(rng, values))).collect();
            variant.optimise =
                !target.varies(Axis::Optimise) || pick(rng, &[true, true, true, false]);
            variant.standard = if target.varies(Axis::Std) { pick(rng, &standards) } else { None };
            variant.memory = pick(rng, &memories);
            if !views.is_empty() && rng.random_ratio(1, 3) {
                variant.view = pick(rng, &views);
            }
            variant
        };
        let novelty = |variant: &Variant| {
            pairs(target, variant).iter().filter(|pair| !self.0.contains(pair)).count()
        };
        let best = (0..CANDIDATES).map(candidate).max_by_key(novelty)?;
        self.0.extend(pairs(target, &best));
        Some(best)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::generate::random::seeded;
    use crate::model::api::Api;
    use crate::model::device::DeviceKind;

    #[test]
    fn svm_is_tried_unasked_on_a_cpu_and_not_on_a_gpu() {
        let target = crate::spec::load("opencl/tree").unwrap();
        for (kind, wanted) in [(DeviceKind::Cpu, true), (DeviceKind::Gpu, false)] {
            let memories = vec![Memory::Buffer, Memory::Svm];
            let device = Device { kind, memories, ..Device::nominal(Api::OpenCl) };
            let (mut coverage, mut rng) = (Coverage::default(), seeded([1]));
            let mut choose = || coverage.choose(&target, &device, &Space::default(), &mut rng);
            assert_eq!((0..50).any(|_| choose().unwrap().memory == Memory::Svm), wanted);
        }
    }
}
