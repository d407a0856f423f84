//! The tree in which a sum adds its elements, and that tree in words.

use itertools::Itertools;
use rand::{Rng, SeedableRng};
use rand_xoshiro::SplitMix64;

use super::element::Scalar;

/// Nodes `0..len` are the elements. Node `len + k` adds the two earlier nodes `sums[k]`.
#[derive(Clone, Debug)]
pub struct Tree {
    pub len: usize,
    pub sums: Vec<[usize; 2]>,
}

impl Tree {
    pub fn new(len: usize) -> Self {
        Self { len, sums: Vec::new() }
    }

    /// Adds two nodes, and gives the node of their sum.
    pub fn add(&mut self, a: usize, b: usize) -> usize {
        self.sums.push([a, b]);
        self.len + self.sums.len() - 1
    }

    /// A value for each node, from those of the elements. `join` gets the number of a sum too.
    pub fn fold<T: Copy>(
        &self,
        leaf: impl Fn(usize) -> T,
        join: impl Fn(usize, T, T) -> T,
    ) -> Vec<T> {
        let mut values = (0..self.len).map(leaf).collect_vec();
        for (number, &[a, b]) in self.sums.iter().enumerate() {
            values.push(join(number, values[a], values[b]));
        }
        values
    }

    pub fn heights(&self) -> Vec<usize> {
        self.fold(|_| 0, |_, a, b| a.max(b) + 1)
    }

    /// A mark of each set of elements that is summed, among the first `len`. Equal trees have equal marks.
    fn marks(&self, len: usize) -> Vec<u64> {
        let mark =
            |leaf| if leaf < len { SplitMix64::seed_from_u64(leaf as u64).next_u64() } else { 0 };
        let marks = self.fold(mark, |_, a, b| a.wrapping_add(b));
        marks.into_iter().filter(|&mark| mark != 0).sorted().dedup().collect()
    }

    fn chain(len: usize, leaves: impl Iterator<Item = usize>) -> Self {
        let mut tree = Self::new(len);
        leaves.reduce(|total, leaf| tree.add(total, leaf));
        tree
    }

    /// Each step adds the later nodes to the earlier ones, of which `kept` gives the number.
    fn halving(len: usize, kept: fn(usize) -> usize) -> Self {
        let (mut tree, mut nodes) = (Self::new(len), (0..len).collect_vec());
        while nodes.len() > 1 {
            let later = nodes.split_off(kept(nodes.len()));
            nodes.iter_mut().zip(later).for_each(|(node, other)| *node = tree.add(*node, other));
        }
        tree
    }

    fn of_neighbours(len: usize) -> Self {
        let (mut tree, mut nodes) = (Self::new(len), (0..len).collect_vec());
        while nodes.len() > 1 {
            let join =
                |pair: &[usize]| pair.get(1).map_or(pair[0], |&next| tree.add(pair[0], next));
            nodes = nodes.chunks(2).map(join).collect();
        }
        tree
    }

    fn simple_words(&self) -> Option<&'static str> {
        let len = self.len;
        let known = [
            (Self::chain(len, 0..len), "one after another"),
            (Self::chain(len, (0..len).rev()), "one after another from the last"),
            (Self::halving(len, |live| live.next_power_of_two() / 2), "in a halving tree"),
            (
                Self::halving(len, |live| live.div_ceil(2)),
                "in a tree that folds its upper half onto its lower",
            ),
            (Self::of_neighbours(len), "in a tree of neighbouring pairs"),
        ];
        let own = self.marks(len);
        known.into_iter().find(|it| it.0.marks(len) == own).map(|it| it.1)
    }

    /// The tree of the first part and the one that joins the parts, if each part is summed by itself as
    /// the first is. `place` gives an element's part and its number in that.
    fn split(&self, place: impl Fn(usize) -> (usize, usize)) -> Option<[Self; 2]> {
        let lengths = (0..self.len).map(|leaf| place(leaf).0).counts();
        let mut parts = (0..lengths.len()).map(|part| Self::new(lengths[&part])).collect_vec();
        let mut top = Self::new(parts.len());
        // A node of one part, or else one of the top.
        let mut nodes = (0..self.len).map(place).map(|it| (Some(it.0), it.1)).collect_vec();
        for &[a, b] in &self.sums {
            nodes.push(match (nodes[a], nodes[b]) {
                ((Some(part), a), (Some(same), b)) if part == same => {
                    (Some(part), parts[part].add(a, b))
                }
                (a, b) => {
                    let whole = |(part, node): (Option<usize>, usize)| match part {
                        Some(part) => (node == 2 * parts[part].len - 2).then_some(part),
                        None => Some(node),
                    };
                    (None, top.add(whole(a)?, whole(b)?))
                }
            });
        }
        let (first, words) = (&parts[0], parts[0].simple_words());
        let is_alike = |part: &Self| {
            first.marks(part.len) == part.marks(part.len)
                || words.is_some() && part.simple_words() == words
        };
        parts.iter().all(is_alike).then(|| [first.clone(), top])
    }

    /// The ways to see it as blocks or as strided parts, the longest parts first.
    fn splits(&self) -> Vec<(String, [Self; 2])> {
        // For each sum that has element 0: how many elements it has, and the least of the others.
        let least = |_, a: (usize, [usize; 2]), b: (usize, [usize; 2])| {
            let mut firsts = [a.1[0], a.1[1], b.1[0], b.1[1]];
            firsts.sort_unstable();
            (a.0 + b.0, [firsts[0], firsts[1]])
        };
        let nodes = self.fold(|leaf| (1, [leaf, usize::MAX]), least);
        let own =
            nodes.into_iter().rev().filter(|it| it.1[0] == 0 && (2..self.len).contains(&it.0));
        let split = |(count, [_, next]): (usize, [usize; 2])| match next {
            1 => Some((
                format!("blocks of {count}"),
                self.split(|leaf| (leaf / count, leaf % count))?,
            )),
            _ if count != self.len.div_ceil(next) => None,
            _ => Some((
                format!("{next} strided parts"),
                self.split(|leaf| (leaf % next, leaf / next))?,
            )),
        };
        own.filter_map(split).take(16).collect()
    }

    /// How it adds, such as "in 64 strided parts, each one after another; then those 64 in a halving tree".
    pub fn words(&self) -> String {
        if let Some(words) = self.simple_words() {
            return words.into();
        }
        let splits = self.splits();
        // A split that only takes off the last few elements describes nothing.
        let splits = splits.into_iter().filter(|it| 3 * it.1[0].len <= 2 * self.len).collect_vec();
        let simple = splits.iter().find(|it| it.1[0].simple_words().is_some());
        let Some((parts, [first, top])) =
            simple.or(splits.iter().find(|it| it.1[1].len > 2 && it.1[1].simple_words().is_some()))
        else {
            let depth = self.heights().into_iter().max().unwrap_or(0);
            return format!("in an irregular tree that is {depth} additions deep");
        };
        let each = match first.len {
            2 => String::new(),
            _ if simple.is_some() => format!(", each {}", first.words()),
            _ => format!(", each ({})", first.words()),
        };
        match top.len {
            2 => format!("in {parts}{each}; then the two together"),
            count => format!("in {parts}{each}; then those {count} {}", top.words()),
        }
    }
}

/// What experiments have shown of a sum's order.
#[derive(Clone, Debug)]
pub enum Order {
    /// The tree, the type of each of its sums, and the number of inputs on which those give the device's bits.
    Fixed { tree: Tree, types: Vec<Scalar>, confirmed: usize },
    /// The same input gave other bits.
    NotFixed,
    /// Why nothing can be said.
    Unknown(String),
}

impl Order {
    /// A sentence that lacks its subject, such as "is added one after another, in f32".
    pub fn words(&self) -> String {
        match self {
            Self::Fixed { tree, .. } if tree.len < 2 => "has nothing to add".into(),
            Self::Fixed { tree, types, .. } => {
                let counts = types.iter().counts().into_iter().sorted().collect_vec();
                let types = match &counts[..] {
                    [(only, _)] => only.to_string(),
                    all => all
                        .iter()
                        .map(|(scalar, count)| format!("{scalar} ({count})"))
                        .join(" and "),
                };
                // Two elements have one sum, which the result's own rounding hides.
                let precision = (tree.len > 2).then(|| format!(", with partial sums in {types}"));
                format!("is added {}{}", tree.words(), precision.unwrap_or_default())
            }
            Self::NotFixed => {
                "is not added in a fixed order: the same input gives other bits".into()
            }
            Self::Unknown(why) => {
                format!("is added in an order that could not be worked out: {why}")
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Groups of `wg` work-items that take `each` elements apiece, and whose totals are added in turn.
    fn grouped(len: usize, wg: usize, each: usize) -> Tree {
        let mut tree = Tree::new(len);
        let mut totals = Vec::new();
        for first in (0..len).step_by(wg * each) {
            let end = len.min(first + wg * each);
            let own = |item| (item..end).step_by(wg).reduce(|a, b| tree.add(a, b));
            let mut nodes = (first..first + wg).filter_map(own).collect_vec();
            while nodes.len() > 1 {
                let later = nodes.split_off(nodes.len().next_power_of_two() / 2);
                nodes.iter_mut().zip(later).for_each(|(a, b)| *a = tree.add(*a, b));
            }
            totals.push(nodes[0]);
        }
        totals.into_iter().reduce(|a, b| tree.add(a, b));
        tree
    }

    #[test]
    fn the_usual_trees_have_their_usual_words() {
        assert_eq!(grouped(100, 1, 100).words(), "one after another");
        assert_eq!(grouped(100, 128, 1).words(), "in a halving tree");
        assert_eq!(
            grouped(1000, 64, 99).words(),
            "in 64 strided parts, each one after another; then those 64 in a halving tree"
        );
        assert_eq!(
            grouped(1000, 64, 1).words(),
            "in blocks of 64, each in a halving tree; then those 16 one after another"
        );
        assert_eq!(
            grouped(1000, 32, 8).words(),
            "in blocks of 256, each (in 32 strided parts, each one after another; then those 32 in a \
             halving tree); then those 4 one after another"
        );
    }
}
