//! A line as its distinct values and how often each occurs, so that its length costs nothing.

use rayon::prelude::*;
use smallvec::{SmallVec, smallvec};

use crate::model::element::Scalar;
use crate::model::input::{Base, PERIOD, Sequence};
use crate::oracle::expected::Unsound;

const MAX_RAMP: u64 = 1 << 24;
/// More values than this are shared among threads, in parts of this length.
const PART: usize = 1 << 14;

/// Values and their counts.
#[derive(Clone, Debug)]
pub struct Census(SmallVec<[(f64, f64); 8]>);

/// A sum that carries its rounding errors along, so that f64 results can be judged too.
fn add_up(terms: impl Iterator<Item = f64>) -> f64 {
    let (sum, lost) = terms.fold((0.0, 0.0), |(sum, lost): (f64, f64), term| {
        let next = sum + term;
        let kept = next - sum;
        (next, lost + ((sum - (next - kept)) + (term - kept)))
    });
    if sum.is_finite() { sum + lost } else { sum }
}

impl Census {
    pub fn of(sequence: &Sequence, scalar: Scalar, phase: u64, len: u64) -> Result<Self, Unsound> {
        let value = |at| scalar.float(sequence.base_at(scalar, phase, at));
        let period = if matches!(sequence.base, Base::Noise(_)) { PERIOD } else { len };
        let mut census = Self(match sequence.base {
            Base::Flat(bits) => smallvec![(scalar.float(bits), len as f64)],
            Base::Comb(comb) => {
                let teeth = comb.teeth_before(len);
                let counts = [(comb.rest, len - teeth), (comb.tooth, teeth)];
                counts.iter().map(|&(bits, count)| (scalar.float(bits), count as f64)).collect()
            }
            Base::Ramp { .. } if len > MAX_RAMP => return Err("the ramp is too long to add up"),
            Base::Noise(_) | Base::Ramp { .. } => (0..len.min(period))
                .map(|at| (value(at), (len - at).div_ceil(period) as f64))
                .collect(),
        });
        for &(at, bits) in sequence.plants(len) {
            census.add(value(at), -1.0);
            census.add(scalar.float(bits), 1.0);
        }
        census.0.retain(|entry| entry.1 > 0.0);
        Ok(census)
    }

    /// Adds `count` elements of a value, or takes some away.
    pub fn add(&mut self, value: f64, count: f64) {
        let same = |entry: &(f64, f64)| entry.0.to_bits() == value.to_bits() && entry.1 > 0.0;
        match self.0.iter().position(same) {
            Some(at) if self.0[at].1 + count <= 0.0 => _ = self.0.swap_remove(at),
            Some(at) => self.0[at].1 += count,
            None => self.0.push((value, count)),
        }
    }

    pub fn values(&self) -> impl Iterator<Item = f64> + Clone {
        self.0.iter().map(|entry| entry.0)
    }

    pub fn map(&self, change: impl Fn(f64) -> f64) -> Self {
        Self(self.0.iter().map(|&(value, count)| (change(value), count)).collect())
    }

    /// The sum of a term for each element.
    pub fn sum(&self, term: impl Fn(f64) -> f64 + Sync) -> f64 {
        let part =
            |part: &[(f64, f64)]| add_up(part.iter().map(|&(value, count)| count * term(value)));
        if self.0.len() <= PART {
            return part(&self.0);
        }
        add_up(self.0.par_chunks(PART).map(part).collect::<Vec<_>>().into_iter())
    }
}
