//! Draws the extents of named dimensions, seeking the boundaries of each.

use itertools::Itertools;
use rand::RngExt;
use rand::seq::SliceRandom;

use super::aspect::Aspect;
use super::extents::Scale;
use super::random::{Random, log_uniform, pick};
use super::shapes;
use super::space::Space;
use crate::model::shape::{Dim, Shape};
use crate::spec::{List, Target};

/// The extent of a giant dimension is a multiple of this, so that as many slices can take turns.
const TURNS: u64 = 7;

/// What the shapes of one target are drawn from.
pub struct NamedShapes<'a> {
    pub target: &'a Target,
    pub space: &'a Space,
    pub constants: &'a [u64],
    pub wg: u64,
}

impl NamedShapes<'_> {
    fn list(&self, dim: Dim) -> Option<&List> {
        self.space.list(dim).or(self.target.listed(dim))
    }

    /// An extent of about `ceiling` at most.
    fn extent(&self, dim: Dim, ceiling: u64, rng: &mut Random) -> u64 {
        let unit = pick(rng, &[self.wg.max(1), 32, 16, 8, 1]);
        let drawn = shapes::size(rng, unit, unit, (1, ceiling.max(1)), self.constants);
        let drawn =
            if drawn <= 2 * ceiling + 1 { drawn.max(1) } else { log_uniform(rng, 1, ceiling) };
        match self.list(dim) {
            Some(list) if !list.contains(drawn) || rng.random_ratio(1, 8) => list.draw(rng, true),
            _ => drawn,
        }
    }

    /// A shape of about `total` elements in which the dimensions that are not `set` share what is left.
    fn complete(&self, set: &[(Dim, u64)], total: u64, rng: &mut Random) -> Shape {
        let mut shape = self.target.shape(0, self.wg);
        let mut dims = self.target.extents().collect_vec();
        dims.shuffle(rng);
        dims.sort_by_key(|&dim| (set.iter().all(|it| it.0 != dim), self.list(dim).is_none()));
        let mut left = total;
        for (place, &dim) in dims.iter().enumerate() {
            let given = set.iter().find(|it| it.0 == dim).map(|it| it.1);
            let value = given.unwrap_or_else(|| match place + 1 == dims.len() && rng.random() {
                true => self.extent(dim, left.max(3), rng).max(self.extent(dim, left.max(3), rng)),
                false => self.extent(dim, left.max(3), rng),
            });
            left /= value.max(1);
            shape = shape.with(dim, value).expect("a named dimension is free");
        }
        shape
    }

    /// One dimension is long, and the others are short.
    fn long(&self, least: u64, rest: u64, rng: &mut Random) -> Shape {
        let dims = self.target.extents().collect_vec();
        // Slices along the first dimensions are the likeliest not to affect each other.
        let dim = dims[rng.random_range(0..dims.len()).min(rng.random_range(0..dims.len()))];
        let short = self.complete(&[(dim, 1)], rest, rng);
        let value =
            (least.div_ceil(short.size.max(1)) + rng.random_range(1..=3)).next_multiple_of(TURNS);
        short.with(dim, self.list(dim).map_or(value, |it| it.nearest(value))).unwrap_or(short)
    }

    pub fn draw(&self, scale: Scale, goal: Option<&Aspect>, rng: &mut Random) -> Shape {
        if let Some(Aspect::Example(named)) = goal {
            return Shape::of_named(*named, self.wg);
        }
        let wanted = |dim| {
            let (low, high) = goal?.wanted(dim)?;
            let value = rng.random_range(low..=high.min(2 * low));
            Some((dim, self.list(dim).map_or(value, |list| list.nearest(value))))
        };
        let set = self.target.extents().filter_map(wanted).collect_vec();
        match (scale, rng.random_range(0..10)) {
            (Scale::Between(floor, ceiling), _) => {
                let total =
                    log_uniform(rng, floor.max(1), ceiling).max(log_uniform(rng, 1, ceiling));
                self.complete(&set, total, rng)
            }
            // More slices than a grid of 65,535 groups takes at once.
            (Scale::Giant, 0..6) => {
                let short = self.complete(&[], 16, rng);
                let dim = pick(rng, &self.target.extents().collect_vec());
                let value =
                    pick(rng, &[65536, 65536, 32768, 131_072]) + pick(rng, &[0, 1, 2, 3, 257]) - 1;
                short
                    .with(dim, self.list(dim).map_or(value, |it| it.nearest(value)))
                    .unwrap_or(short)
            }
            (Scale::Giant, _) => self.long(1 << 24, 1 << 12, rng),
            (Scale::Past(mark) | Scale::Dense(mark), _) => self.long(mark, 1 << 15, rng),
        }
    }
}
