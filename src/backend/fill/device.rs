//! Fills and checks an arena with kernels, so that a GPU's inputs never cross the bus.

use std::ops::Range;
use std::slice;

use cust::memory::bytemuck;

use super::{Checked, Duty, Image, Layer, Patch, Source, Values, host, sample};
use crate::backend::runtime::{Bound, Built, Runtime, Unbuilt};
use crate::model::api::Api;
use crate::model::case::Memory;
use crate::model::element::Scalar;
use crate::model::lines::{Lattice, Staircase};
use crate::model::outcome::{Outcome, Verdict};
use crate::model::plan::{Geometry, Kernel};

const WRITE: u64 = 1;
const CHECK: u64 = 2;
const RESTORE: u64 = 4;
const TILED: u64 = 8;
const RUNS_FIRST: u64 = 16;
const ORDERED: u64 = 32;

/// The words of a fill's row and of a patch's, as kernels.h reads them. Each ends in `bad`.
const FILL_WORDS: usize = 6;
const PATCH_WORDS: usize = 19;
const SOUND: u64 = (u32::MAX as u64) << 32;

/// The work-items that share a row of patches.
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
        Bound::Window { block: &self.block, at: 0, bytes: self.bytes, skip: 0, usable: None }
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
    patches: Built<R::Function>,
    tiles: Space<R::Block>,
    table: Space<R::Block>,
    /// A header, the rows of fills, and then those of patches.
    words: Vec<u64>,
    /// How many rows the header and the fills take.
    fill_rows: usize,
    /// Each layer's rows among those of patches.
    layers: [Range<u64>; 4],
    /// For each of those rows, its patch's place among all layers.
    owners: Vec<usize>,
}

/// Whether neighbouring runs lie closer together than the cells of one.
fn runs_first(cells: &Lattice) -> bool {
    cells.wrap > 1 && cells.across * cells.every < cells.stride
}

impl<R: Runtime> Filler<R> {
    pub fn new(runtime: &mut R, api: Api) -> Result<Self, Outcome> {
        let kernels = kernels(api);
        let mut builds = runtime.build(&kernels.each_ref(), &|_| {}).into_iter();
        let mut next = || match builds.next().expect("a result for each kernel") {
            Ok(built) => Ok(built),
            Err(Unbuilt::Failed(outcome)) => Err(outcome),
            Err(other) => Err(unusable(&format!("do not build: {}", other.reason("fills")))),
        };
        let mut filler = Self {
            fills: next()?,
            patches: next()?,
            tiles: Space::new(runtime, 1 << 20, Memory::Buffer)?,
            table: Space::new(runtime, 1 << 20, Memory::Buffer)?,
            words: Vec::new(),
            fill_rows: 0,
            layers: Default::default(),
            owners: Vec::new(),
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
        self.table.fit(runtime, self.words.len() as u64 * 8)?;
        runtime.write(&self.table.block, 0, bytemuck::cast_slice(&self.words))?;
        self.launch_fills(runtime, arena, WRITE)?;
        let written = &self.layers[..Layer::Results as usize];
        written.iter().try_for_each(|rows| self.launch_patches(runtime, arena, rows, WRITE))
    }

    /// Queues the check of the last image.
    pub fn check(&mut self, runtime: &mut R, arena: &Space<R::Block>) -> Result<(), Outcome> {
        self.layers
            .iter()
            .rev()
            .try_for_each(|rows| self.launch_patches(runtime, arena, rows, CHECK))?;
        self.launch_fills(runtime, arena, CHECK)
    }

    /// What the check of that image found.
    pub fn checked(&mut self, runtime: &mut R, image: &Image) -> Result<Checked, Outcome> {
        let half = |row: &[u8], from_end: usize| Scalar::U32.read(&row[row.len() - 4 * from_end..]);
        let bad = |row: &[u8]| Some(half(row, 1)).filter(|&at| at != SOUND >> 32);
        let mut checked = Checked::default();
        if bad(runtime.read(&self.table.block, slice::from_ref(&(0..8 * FILL_WORDS as u64)))?)
            .is_none()
        {
            return Ok(checked);
        }
        let all = 0..self.words.len() as u64 * 8;
        let (fills, patches) =
            runtime.read(&self.table.block, &[all])?.split_at(self.fill_rows * FILL_WORDS * 8);
        for (row, read) in self.words.chunks(FILL_WORDS).zip(fills.chunks(FILL_WORDS * 8)).skip(1) {
            checked.damage.extend(bad(read).map(|offset| row[0] + offset));
        }
        let owners: Vec<_> = image.layers.iter().flatten().collect();
        let rows = self.words[self.fill_rows * FILL_WORDS..].chunks(PATCH_WORDS).zip(&self.owners);
        for ((row, &owner), read) in rows.zip(patches.chunks(PATCH_WORDS * 8)) {
            let Some(number) = bad(read).map(|number| row[15] + number) else { continue };
            let cells = &owners[owner].cells;
            // A stray write may have reached the table itself.
            let number = number.min(cells.count() - 1);
            let (run, index) = match runs_first(cells) {
                true => (number % cells.runs, number / cells.runs),
                false => (number / cells.len, number % cells.len),
            };
            checked.add(owners[owner], cells.start(run) + index * cells.stride, half(read, 3));
        }
        Ok(checked)
    }

    /// Cuts long parts into enough rows to keep a GPU busy, and few enough to send quickly.
    fn tabulate(&mut self, image: &Image) {
        let words = &mut self.words;
        words.clear();
        words.extend([0, 0, 0, 0, 0, SOUND]);
        for fill in &image.fills {
            let piece = (fill.bytes / 8192).max(64 << 10).next_multiple_of(4096);
            let last =
                SOUND | (u64::from(fill.written) * WRITE) | (u64::from(fill.checked) * CHECK);
            for offset in (0..fill.bytes).step_by(piece as usize) {
                let part = fill.part(offset, piece);
                words.extend(match part.source {
                    Source::Word(word) => [part.at, part.bytes, word, 0, 0, last],
                    Source::Tile { start, period, phase } => {
                        [part.at, part.bytes, start, period, phase, last]
                    }
                });
            }
        }
        self.fill_rows = words.len() / FILL_WORDS;
        self.owners.clear();
        let mut owners = 0..;
        for (layer, rows) in image.layers.iter().zip(&mut self.layers) {
            let cells: u64 = layer.iter().map(|patch| patch.cells.count()).sum();
            let piece = (cells / 8192).max(32 * TEAM).next_multiple_of(TEAM);
            rows.start = self.owners.len() as u64;
            for (patch, owner) in layer.iter().zip(&mut owners) {
                for from in (0..patch.cells.count()).step_by(piece as usize) {
                    words.extend(patch_row(patch, from, piece));
                    self.owners.push(owner);
                }
            }
            rows.end = self.owners.len() as u64;
        }
    }

    fn launch_fills(
        &self,
        runtime: &mut R,
        arena: &Space<R::Block>,
        duty: u64,
    ) -> Result<(), Outcome> {
        let rows = self.fill_rows as u64 - 1;
        if rows == 0 {
            return Ok(());
        }
        let geometry = Geometry::linear(rows, self.fills.max_wg.min(256));
        let args = [
            arena.whole(),
            self.tiles.whole(),
            self.table.whole(),
            word(0),
            word(1),
            word(rows),
            word(duty),
        ];
        runtime.launch(&self.fills.function, &geometry, 0, &args, None)
    }

    fn launch_patches(
        &self,
        runtime: &mut R,
        arena: &Space<R::Block>,
        rows: &Range<u64>,
        duty: u64,
    ) -> Result<(), Outcome> {
        if rows.is_empty() {
            return Ok(());
        }
        let (count, wg) = (rows.end - rows.start, self.patches.max_wg.min(128));
        let geometry = Geometry::linear((count * TEAM).div_ceil(wg), wg);
        let [offset, first, count, duty] =
            [(self.fill_rows * FILL_WORDS) as u64, rows.start, count, duty].map(word);
        let args =
            [arena.whole(), self.tiles.whole(), self.table.whole(), offset, first, count, duty];
        runtime.launch(&self.patches.function, &geometry, 0, &args, None)
    }

    /// Checks that the kernels do what the host does, since the compiler that built them may be at fault.
    fn test(&mut self, runtime: &mut R) -> Result<(), Outcome> {
        let (mut image, bytes) = sample::image();
        let mut expected = vec![0; bytes as usize];
        let arena = Space::new(runtime, bytes, Memory::Buffer)?;
        runtime.write(&arena.block, 0, &expected)?;
        host::write(&image, &mut expected);
        self.write(runtime, &mut image, &arena)?;
        runtime.finish(&|_| {})?;
        let written = runtime.map(&arena.block, bytes, |actual| {
            let agrees = *actual == expected;
            sample::run(&image, actual);
            agrees
        })?;
        self.check(runtime, &arena)?;
        runtime.finish(&|_| {})?;
        sample::run(&image, &mut expected);
        let found = [self.checked(runtime, &image)?, host::check(&image, &mut expected)].map(
            |mut checked| {
                checked.damage.sort_unstable();
                checked
            },
        );
        let restored = runtime.map(&arena.block, bytes, |actual| *actual == expected)?;
        if written && restored && found[0] == found[1] {
            Ok(())
        } else {
            Err(unusable("give wrong results"))
        }
    }
}

/// The row for at most `piece` cells, from number `from` on.
fn patch_row(patch: &Patch, from: u64, piece: u64) -> [u64; PATCH_WORDS] {
    let Lattice { at, runs, first, every, wrap, outer, across, len, stride } = patch.cells;
    let (Staircase { base, slope, period, phase }, kind) = match patch.values {
        Values::Bits(values) => (values, 0),
        Values::Rounded(values, precision) => (values, u64::from(precision) << 16),
        Values::Tile { start, period, phase } => {
            (Staircase { base: start, slope: 0, period, phase }, TILED)
        }
        Values::Within(interval) => {
            (Staircase { slope: interval.span, ..Staircase::level(interval.low) }, ORDERED)
        }
        Values::Intervals { start, period, phase } => {
            (Staircase { base: start, slope: 0, period, phase }, TILED | ORDERED)
        }
    };
    let all = u64::MAX >> (64 - 8 * patch.width);
    let (duty, under, mask, span) = match patch.duty {
        Duty::Write => (WRITE, 0, all, 0),
        Duty::Restore { under } => (WRITE | CHECK | RESTORE, under, all, 0),
        Duty::Guard => (CHECK, 0, all, 0),
        Duty::Verify { mask, span, .. } => (CHECK, 0, mask, span),
    };
    let count = piece.min(patch.cells.count() - from) | u64::from(span) << 32;
    let duties =
        duty | kind | patch.width << 8 | (u64::from(runs_first(&patch.cells)) * RUNS_FIRST);
    [
        at, runs, first, every, wrap, outer, across, len, stride, base, slope, period, phase,
        under, mask, from, count, duties, SOUND,
    ]
}

pub fn kernels(api: Api) -> [Kernel; 2] {
    let language = api.dialect().languages[0];
    let source = |name| language.arrange(include_str!("kernels.h").into(), name);
    ["fills", "patches"]
        .map(|name| Kernel::new(language, source(name).into(), Vec::new(), name.into()))
}

fn word<'a, B>(value: u64) -> Bound<'a, B> {
    Bound::Value(Scalar::U32.into(), value)
}

fn unusable(how: &str) -> Outcome {
    Outcome::because(Verdict::ApiError, format!("the kernels that write inputs {how}"))
}
