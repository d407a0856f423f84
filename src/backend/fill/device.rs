//! Fills and checks an arena with kernels, so that a GPU's inputs never cross the bus.

use std::ops::Range;
use std::slice;
use std::sync::Arc;

use cust::memory::bytemuck;
use smallvec::smallvec;

use super::{Dots, Image, Source, host};
use crate::backend::runtime::{Bound, Built, Runtime, Unbuilt};
use crate::model::api::Api;
use crate::model::case::Memory;
use crate::model::element::{Element, Scalar};
use crate::model::input::{Base, Comb, Input, Noise, Sequence};
use crate::model::outcome::{Outcome, Verdict};
use crate::model::plan::{Buffer, Contents, Geometry, Kernel};

const WRITE: u64 = 1;
const CHECK: u64 = 2;

/// A `Fill` or `Dots` of kernels.h. The last word holds `duties` and, above it, `bad`.
type Row = [u64; 6];
const ROW_BYTES: u64 = size_of::<Row>() as u64;
const SOUND: u64 = (u32::MAX as u64) << 32;

/// The work-items that share a row of teeth.
const TEAM: u64 = 32;

/// An allocation and its size.
pub struct Space<B> {
    pub block: B,
    pub bytes: u64,
}

impl<B> Space<B> {
    pub fn new(
        runtime: &mut impl Runtime<Block = B>,
        bytes: u64,
        memory: Memory,
    ) -> Result<Self, Outcome> {
        Ok(Self { block: runtime.allocate(bytes, memory)?, bytes })
    }

    fn whole(&self) -> Bound<'_, B> {
        Bound::Window { block: &self.block, at: 0, bytes: self.bytes, skip: 0 }
    }

    /// Makes room for `bytes`, and says whether the contents were lost.
    fn fit(&mut self, runtime: &mut impl Runtime<Block = B>, bytes: u64) -> Result<bool, Outcome> {
        let misfit = bytes > self.bytes || self.bytes > 4 * bytes.max(64 << 20);
        if misfit {
            let roomy = bytes + bytes.clamp(1 << 20, 32 << 20);
            *self = Self::new(runtime, roomy, Memory::Buffer)?;
        }
        Ok(misfit)
    }
}

pub struct Filler<R: Runtime> {
    fills: Built<R::Function>,
    dots: Built<R::Function>,
    tiles: Space<R::Block>,
    table: Space<R::Block>,
    /// A header, then fills, teeth and plants.
    rows: Vec<Row>,
    teeth: Range<u64>,
}

impl<R: Runtime> Filler<R> {
    pub fn new(runtime: &mut R, api: Api) -> Result<Self, Outcome> {
        let kernels = kernels(api);
        let mut builds = runtime.build(&kernels.each_ref(), &|_| {}).into_iter();
        let mut next = || match builds.next().expect("a result for each kernel") {
            Ok(built) => Ok(built),
            Err(Unbuilt::Failed(outcome)) => Err(outcome),
            Err(Unbuilt::Rejected(log)) => Err(unusable(&format!("do not build: {log}"))),
            Err(Unbuilt::Missing(_)) => Err(unusable("are missing from their program")),
        };
        let mut filler = Self {
            fills: next()?,
            dots: next()?,
            tiles: Space::new(runtime, 1 << 20, Memory::Buffer)?,
            table: Space::new(runtime, 1 << 20, Memory::Buffer)?,
            rows: Vec::new(),
            teeth: 0..0,
        };
        filler.test(runtime)?;
        Ok(filler)
    }

    /// Sends an image to the device and queues its writing.
    pub fn write(
        &mut self,
        runtime: &mut R,
        image: &mut Image,
        arena: &Space<R::Block>,
    ) -> Result<(), Outcome> {
        let tiles = &mut image.tiles;
        if self.tiles.fit(runtime, tiles.bytes.len() as u64)? {
            tiles.uploaded = 0;
        }
        if tiles.uploaded < tiles.bytes.len() {
            let fresh = &tiles.bytes[tiles.uploaded..];
            runtime.write(&self.tiles.block, tiles.uploaded as u64, fresh)?;
            tiles.uploaded = tiles.bytes.len();
        }
        self.tabulate(image);
        self.table.fit(runtime, self.rows.len() as u64 * ROW_BYTES)?;
        runtime.write(&self.table.block, 0, bytemuck::cast_slice(&self.rows))?;
        self.launch_fills(runtime, arena, WRITE)?;
        self.launch_dots(runtime, arena, self.teeth.clone(), TEAM, WRITE)?;
        self.launch_dots(runtime, arena, self.plants(), 1, WRITE)
    }

    /// Queues the check of the last image.
    pub fn check(&mut self, runtime: &mut R, arena: &Space<R::Block>) -> Result<(), Outcome> {
        self.launch_dots(runtime, arena, self.plants(), 1, CHECK)?;
        self.launch_dots(runtime, arena, self.teeth.clone(), TEAM, CHECK)?;
        self.launch_fills(runtime, arena, CHECK)
    }

    /// The first changed byte of each row that the check found to have one.
    pub fn damage(&mut self, runtime: &mut R) -> Result<Vec<u64>, Outcome> {
        let bad = |row: &[u8]| {
            Some(Scalar::U32.read(&row[ROW_BYTES as usize - 4..])).filter(|&at| at != SOUND >> 32)
        };
        if bad(runtime.read(&self.table.block, slice::from_ref(&(0..ROW_BYTES)))?).is_none() {
            return Ok(Vec::new());
        }
        let all = 0..self.rows.len() as u64 * ROW_BYTES;
        let table = runtime.read(&self.table.block, &[all])?.chunks_exact(ROW_BYTES as usize);
        let rows = (0..).zip(self.rows.iter().zip(table)).skip(1);
        let place = |(number, (row, read)): (u64, (&Row, &[u8]))| {
            let stride = if number < self.teeth.start { 1 } else { row[2] };
            Some(row[0].saturating_add(bad(read)?.saturating_mul(stride)))
        };
        Ok(rows.filter_map(place).collect())
    }

    fn plants(&self) -> Range<u64> {
        self.teeth.end..self.rows.len() as u64
    }

    /// Cuts long parts into enough rows to keep a GPU busy, and few enough to send quickly.
    fn tabulate(&mut self, image: &Image) {
        let rows = &mut self.rows;
        rows.clear();
        rows.push([0, 0, 0, 0, 0, SOUND]);
        for fill in &image.fills {
            let piece = (fill.bytes / 8192).max(64 << 10).next_multiple_of(4096);
            let last =
                SOUND | (u64::from(fill.written) * WRITE) | (u64::from(fill.checked) * CHECK);
            for offset in (0..fill.bytes).step_by(piece as usize) {
                let part = fill.part(offset, piece);
                rows.push(match part.source {
                    Source::Word(word) => [part.at, part.bytes, word, 0, 0, last],
                    Source::Tile { start, period, phase } => {
                        [part.at, part.bytes, start, period, phase, last]
                    }
                });
            }
        }
        let mut add = |all: &[Dots]| {
            let first = rows.len() as u64;
            for &Dots { at, count, stride, width, under, value, checked } in all {
                let piece = (count / 16384).max(32 * TEAM);
                let last = SOUND | width << 8 | WRITE | (u64::from(checked) * CHECK);
                for done in (0..count).step_by(piece as usize) {
                    let count = piece.min(count - done);
                    rows.push([at + done * stride, count, stride, under, value, last]);
                }
            }
            first..rows.len() as u64
        };
        self.teeth = add(&image.teeth);
        add(&image.plants);
    }

    fn launch_fills(
        &self,
        runtime: &mut R,
        arena: &Space<R::Block>,
        duty: u64,
    ) -> Result<(), Outcome> {
        let rows = self.teeth.start - 1;
        if rows == 0 {
            return Ok(());
        }
        let geometry = Geometry::linear(rows, self.fills.max_wg.min(256));
        let args = [arena.whole(), self.tiles.whole(), self.table.whole(), word(duty)];
        runtime.launch(&self.fills.function, &geometry, 0, &args, None)
    }

    fn launch_dots(
        &self,
        runtime: &mut R,
        arena: &Space<R::Block>,
        rows: Range<u64>,
        team: u64,
        duty: u64,
    ) -> Result<(), Outcome> {
        if rows.is_empty() {
            return Ok(());
        }
        let (count, wg) = (rows.end - rows.start, self.dots.max_wg.min(128));
        let geometry = Geometry::linear((count * team).div_ceil(wg), wg);
        let [first, count, team, duty] = [rows.start, count, team, duty].map(word);
        let args = [arena.whole(), self.table.whole(), first, count, team, duty];
        runtime.launch(&self.dots.function, &geometry, 0, &args, None)
    }

    /// Holds the kernels to what the host writes, since the compiler under test has built them.
    fn test(&mut self, runtime: &mut R) -> Result<(), Outcome> {
        let (mut image, bytes) = sampler();
        let mut expected = vec![0; bytes as usize];
        let arena = Space::new(runtime, bytes, Memory::Buffer)?;
        runtime.write(&arena.block, 0, &expected)?;
        host::write(&image, &mut expected);
        self.write(runtime, &mut image, &arena)?;
        runtime.finish(&|_| {})?;
        let plant = image.plants[0].at;
        let mut spoiled = [image.fills[0].at + 37, plant, image.teeth[0].at, plant + 70_001];
        let agrees = runtime.map(&arena.block, bytes, |actual| {
            let agrees = *actual == expected;
            spoiled.iter().for_each(|&at| actual[at as usize] ^= 0x10);
            agrees
        })?;
        self.check(runtime, &arena)?;
        runtime.finish(&|_| {})?;
        let mut damage = self.damage(runtime)?;
        damage.sort_unstable();
        spoiled.sort_unstable();
        if agrees && damage == spoiled { Ok(()) } else { Err(unusable("give wrong results")) }
    }
}

pub fn kernels(api: Api) -> [Kernel; 2] {
    let source: Arc<str> = include_str!("kernels.h").into();
    ["fills", "dots"].map(|name| Kernel::new(api, source.clone(), Vec::new(), name.into()))
}

fn word<'a, B>(value: u64) -> Bound<'a, B> {
    Bound::Value(Scalar::U32.into(), value)
}

fn unusable(how: &str) -> Outcome {
    Outcome::because(Verdict::ApiError, format!("the kernels that write inputs {how}"))
}

/// An image with every kind of part in every width, and the bytes that it covers.
fn sampler() -> (Image, u64) {
    let (mut image, mut start) = (Image::default(), 256);
    for scalar in [Scalar::U8, Scalar::U16, Scalar::U32, Scalar::U64] {
        let noise = Base::Noise(Noise { seed: 1, mask: scalar.mask(), palette: smallvec![0] });
        let comb = Base::Comb(Comb { rest: 3, tooth: 4, first: 5, step: 7, count: 2000 });
        let streams = [noise, comb].map(|base| Sequence::from(base).with([(12, 9), (30_000, 8)]));
        let input = Input { streams: streams.into_iter().collect(), phase: 77 };
        let buffer = Buffer {
            role: "in",
            element: Element { scalar, lanes: 3, padded: false },
            lead: 1,
            count: 30_001,
            guard: 99,
            contents: Contents::Input { operand: 0, size: 30_001 },
            poison: 0x0123_4567_89ab_cdef & scalar.mask(),
            read_only: true,
        };
        image.add(&buffer, &input, start, false);
        start += buffer.guarded_bytes().next_multiple_of(256) + 256;
    }
    (image, start)
}
