//! One period of each input in use, as the bytes that a buffer would hold.

use foldhash::HashMap;
use smallvec::SmallVec;

use super::host::store;
use super::{Source, Values};
use crate::model::element::{Bits, Element, Scalar};
use crate::model::input::{Base, Input, PERIOD, Sequence};
use crate::model::lines::Interval;
use crate::model::plan::PAD_BYTE;

/// About two thousand tiles of noise.
const KEPT_BYTES: usize = 32 << 20;

type Spec = (Element, SmallVec<[Base; 1]>);

#[derive(Default)]
pub struct Tiles {
    pub bytes: Vec<u8>,
    /// How many of the bytes a device has a copy of.
    pub uploaded: usize,
    /// Each periodic tile's start and period.
    known: HashMap<Spec, (u64, u64)>,
}

impl Tiles {
    /// Drops every tile if there are too many, and says whether it did.
    pub fn trim(&mut self) -> bool {
        let full = self.bytes.len() > KEPT_BYTES;
        if full {
            *self = Self::default();
        }
        full
    }

    /// The base, without teeth, of `size` elements of an operand that starts `at` this offset.
    pub fn source(
        &mut self,
        element: Element,
        input: &Input,
        operand: usize,
        size: u64,
        at: u64,
    ) -> Source {
        let lanes = usize::from(element.lanes);
        let base = |lane| match &input.stream(operand * lanes + lane).base {
            Base::Comb(comb) => Base::Flat(comb.rest),
            base => base.clone(),
        };
        let spec: Spec = (element, (0..lanes).map(base).collect());
        if let [Base::Flat(value)] = spec.1[..] {
            return Source::repeating(element.scalar, value);
        }
        if spec.1.iter().any(|base| matches!(base, Base::Ramp { .. })) {
            let (start, phase) = (self.bytes.len(), at % 16);
            self.bytes.resize(start + phase as usize, 0);
            self.append(&spec, input.phase, size);
            self.bytes.resize(self.bytes.len().next_multiple_of(16), 0);
            let period = (self.bytes.len() - start) as u64;
            return Source::Tile { start: start as u64, period, phase };
        }
        let noisy = spec.1.iter().any(|base| matches!(base, Base::Noise(_)));
        let elements = if noisy { PERIOD } else { 1 };
        let (start, period) = self.periodic(spec, elements);
        // The period is odd in elements, so its repeats start at every offset that an element can.
        let first = input.phase % elements * element.bytes();
        let phase = (0..16)
            .map(|repeat| first + repeat * elements * element.bytes())
            .find(|phase| phase % 16 == at % 16)
            .expect("buffers are aligned to their elements");
        Source::Tile { start, period, phase }
    }

    /// The first `len` values of noise or a ramp, for a patch.
    pub fn values(&mut self, scalar: Scalar, base: &Base, phase: u64, len: u64) -> Values {
        let spec: Spec = (scalar.into(), smallvec::smallvec![base.clone()]);
        if let Base::Noise(_) = base {
            return Values::Tile { start: self.periodic(spec, PERIOD).0, period: PERIOD, phase };
        }
        let start = self.bytes.len() as u64;
        self.append(&spec, phase, len);
        self.bytes.resize(self.bytes.len().next_multiple_of(16), 0);
        Values::Tile { start, period: len, phase: 0 }
    }

    /// Adds a tile of these values, each `width` bytes long, and returns where it starts.
    pub fn listed(&mut self, values: impl Iterator<Item = Bits>, count: usize, width: u64) -> u64 {
        let (start, width) = (self.bytes.len(), width as usize);
        self.bytes.resize((start + width * count).next_multiple_of(16), 0);
        let cells = self.bytes[start..].chunks_exact_mut(width);
        cells.zip(values).for_each(|(cell, bits)| store(cell, bits));
        start as u64
    }

    /// Where these intervals start, as pairs of cells of `width` bytes.
    pub fn intervals(&mut self, intervals: &[Interval], width: u64) -> u64 {
        let ends = intervals.iter().flat_map(|interval| [interval.low, interval.span]);
        self.listed(ends, 2 * intervals.len(), width)
    }

    /// The start and the period, in bytes, of the tile for a base that repeats after `elements`.
    fn periodic(&mut self, spec: Spec, elements: u64) -> (u64, u64) {
        if let Some(&tile) = self.known.get(&spec) {
            return tile;
        }
        let start = self.bytes.len();
        self.append(&spec, 0, elements);
        let once = start..self.bytes.len();
        while !self.bytes.len().is_multiple_of(16) {
            self.bytes.extend_from_within(once.clone());
        }
        let tile = (start as u64, (self.bytes.len() - start) as u64);
        self.known.insert(spec, tile);
        tile
    }

    fn append(&mut self, (element, bases): &Spec, phase: u64, count: u64) {
        let (start, width) = (self.bytes.len(), element.scalar.bytes() as usize);
        self.bytes.resize(start + (count * element.bytes()) as usize, PAD_BYTE);
        for (lane, base) in bases.iter().enumerate() {
            let stream = Sequence::from(base.clone());
            let elements = self.bytes[start..].chunks_exact_mut(element.bytes() as usize);
            for (index, bytes) in (0..).zip(elements) {
                let bits = stream.base_at(element.scalar, phase, index);
                store(&mut bytes[lane * width..][..width], bits);
            }
        }
    }
}
