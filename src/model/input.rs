//! Inputs as short formulas, so that any element is a pure function of its index.

use std::fmt::Write;

use itertools::Itertools;
use rand::{Rng, SeedableRng};
use rand_xoshiro::SplitMix64;
use serde::{Deserialize, Serialize};
use smallvec::{SmallVec, smallvec};

use crate::model::element::{Bits, Scalar};
use crate::model::settings::View;

/// Noise repeats after this many elements, so one small table describes an input of any length.
/// It is a prime, so that reading at a wrong power-of-two stride reads other values.
pub const PERIOD: u64 = 1021;

/// What SplitMix64 adds to its state for each output; it makes the generator addressable.
pub const GOLDEN_GAMMA: u64 = 0x9e37_79b9_7f4a_7c15;

/// The values of a sequence, apart from the few that are set one by one.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Base {
    Flat(Bits),
    Noise(Noise),
    Comb(Comb),
    /// `start + step * i`, in f64 for floats and wrapping for integers.
    Ramp {
        start: Bits,
        step: Bits,
    },
}

/// A random entry of `palette`, with the bits of `mask` flipped at random.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Noise {
    pub seed: u32,
    pub mask: Bits,
    pub palette: SmallVec<[Bits; 4]>,
}

impl Noise {
    /// The value at `place` within the period.
    pub fn at(&self, place: u64) -> Bits {
        let state = (u64::from(self.seed) * PERIOD + place).wrapping_mul(GOLDEN_GAMMA);
        let random = SplitMix64::seed_from_u64(state).next_u64();
        self.palette[(random % self.palette.len() as u64) as usize]
            ^ random.rotate_right(16) & self.mask
    }
}

/// The value `tooth` at `count` positions that are `step` apart from `first` on, and `rest` everywhere else.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Comb {
    pub rest: Bits,
    pub tooth: Bits,
    pub first: u64,
    pub step: u64,
    pub count: u64,
}

impl Comb {
    /// The number of teeth before `index`.
    pub fn teeth_before(&self, index: u64) -> u64 {
        index.saturating_sub(self.first).div_ceil(self.step).min(self.count)
    }
}

/// A sequence of scalars: a base, in which a few *planted* cells have values of their own.
#[derive(Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Sequence {
    pub base: Base,
    /// Positions and values, in order of position.
    plants: SmallVec<[(u64, Bits); 1]>,
}

/// A `SmallVec`'s own clone would have room for up to twice the plants.
impl Clone for Sequence {
    fn clone(&self) -> Self {
        Self { base: self.base.clone(), plants: SmallVec::from_slice(&self.plants) }
    }
}

impl From<Base> for Sequence {
    fn from(base: Base) -> Self {
        Self { base, plants: SmallVec::new() }
    }
}

impl Sequence {
    pub fn flat(value: Bits) -> Self {
        Base::Flat(value).into()
    }

    /// Makes room for this many more planted cells.
    pub fn reserve(&mut self, count: usize) {
        self.plants.reserve_exact(count);
    }

    /// Sets one cell, over whatever was planted there.
    pub fn plant(&mut self, at: u64, value: Bits) {
        match self.plants.binary_search_by_key(&at, |plant| plant.0) {
            Ok(found) => self.plants[found].1 = value,
            Err(place) => self.plants.insert(place, (at, value)),
        }
    }

    pub fn with(mut self, plants: impl IntoIterator<Item = (u64, Bits)>) -> Self {
        plants.into_iter().for_each(|(at, value)| self.plant(at, value));
        self
    }

    /// The planted cells among the first `size`.
    pub fn plants(&self, size: u64) -> &[(u64, Bits)] {
        &self.plants[..self.plants.partition_point(|plant| plant.0 < size)]
    }

    /// The same sequence with other values. Noise and ramps are first written out, up to `size`.
    pub fn map(
        &self,
        scalar: Scalar,
        (size, phase): (u64, u64),
        change: impl Fn(Bits) -> Bits,
    ) -> Self {
        let plants = self.plants.iter().map(|&(at, value)| (at, change(value)));
        match self.base {
            Base::Flat(value) => Self::flat(change(value)).with(plants),
            Base::Comb(comb) => Self::from(Base::Comb(Comb {
                rest: change(comb.rest),
                tooth: change(comb.tooth),
                ..comb
            }))
            .with(plants),
            _ => Self::flat(change(self.at(scalar, phase, 0)))
                .with((1..size).map(|at| (at, change(self.at(scalar, phase, at))))),
        }
    }

    pub fn base_at(&self, scalar: Scalar, phase: u64, index: u64) -> Bits {
        match &self.base {
            Base::Flat(value) => *value,
            Base::Noise(noise) => noise.at((phase + index) % PERIOD),
            Base::Comb(comb) if comb.teeth_before(index + 1) > comb.teeth_before(index) => {
                comb.tooth
            }
            Base::Comb(comb) => comb.rest,
            Base::Ramp { start, step } if scalar.is_float() => {
                scalar.of_float(scalar.float(*start) + scalar.float(*step) * index as f64)
            }
            Base::Ramp { start, step } => {
                start.wrapping_add(step.wrapping_mul(index)) & scalar.mask()
            }
        }
    }

    pub fn at(&self, scalar: Scalar, phase: u64, index: u64) -> Bits {
        match self.plants.binary_search_by_key(&index, |plant| plant.0) {
            Ok(found) => self.plants[found].1,
            Err(_) => self.base_at(scalar, phase, index),
        }
    }

    fn show(&self, scalar: Scalar, size: u64, text: &mut String) {
        let show = |bits: &Bits| scalar.show(*bits);

        let _ = match &self.base {
            Base::Flat(value) => write!(text, "all {}", show(value)),
            Base::Noise(Noise { seed, mask, palette }) => {
                write!(text, "noise {seed} {mask:#x} {}", palette.iter().map(show).format(" "))
            }
            Base::Comb(Comb { rest, tooth, first, step, count }) => {
                write!(text, "comb {} {} {first} {step} {count}", show(rest), show(tooth))
            }
            Base::Ramp { start, step } => write!(text, "ramp {} {}", show(start), show(step)),
        };
        for (at, value) in self.plants(size) {
            let _ = write!(text, " [{at}]={}", show(value));
        }
    }

    fn parse(text: &str, scalar: Scalar) -> Result<Self, String> {
        let (plants, words): (Vec<_>, Vec<_>) =
            text.split_whitespace().partition(|w| w.contains('='));
        let value = |word: &str| scalar.parse(word);
        let count =
            |word: &str| word.parse::<u64>().map_err(|_| format!("`{word}` is not a count"));
        let mut stream: Self = match words[..] {
            ["all", all] => Base::Flat(value(all)?).into(),
            ["list", ref values @ ..] => {
                let values: Vec<Bits> = values.iter().map(|word| value(word)).try_collect()?;
                Self::flat(0).with((0..).zip(values))
            }
            ["ramp", start, step] => Base::Ramp { start: value(start)?, step: value(step)? }.into(),
            ["comb", rest, tooth, first, step, teeth] => Base::Comb(Comb {
                rest: value(rest)?,
                tooth: value(tooth)?,
                first: count(first)?,
                step: count(step)?.max(1),
                count: count(teeth)?,
            })
            .into(),
            ["noise", seed, mask, ref palette @ ..] if !palette.is_empty() => Base::Noise(Noise {
                seed: count(seed)? as u32,
                mask: value(mask)?,
                palette: palette.iter().map(|word| value(word)).try_collect()?,
            })
            .into(),
            _ => {
                return Err(format!(
                    "`{}` is not an input; write for example `all 1`, `all 0 [7]=2`, \
                     `list 3 -1 4` or `ramp 0 2.5`",
                    text.trim()
                ));
            }
        };
        for plant in plants {
            let (at, planted) = plant.split_once('=').expect("partitioned on `=`");
            stream.plant(count(at.trim_matches(['[', ']']))?, value(planted)?);
        }
        Ok(stream)
    }
}

/// The most patterns, and the most lengths of segments, that an input may have.
const MAX_PATTERNS: usize = 256;

/// A case's data. Line i holds pattern `i % patterns`. A pattern has a sequence for each component
/// of each operand, or one that serves them all.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Input {
    /// Pattern after pattern, the same number for each.
    pub streams: SmallVec<[Sequence; 1]>,
    pub patterns: usize,
    /// Where in its period noise starts.
    pub phase: u64,
    /// The value of a `start` argument, in the elements' type. Without it, that is the identity.
    pub start: Option<Bits>,
    /// The lengths that segments take in turn until the elements run out; the last segment takes
    /// what is left. With none, the lengths are even.
    pub cuts: Vec<u64>,
    /// The bits of an f32, for an `eps` argument.
    pub eps: Option<u32>,
    /// What the tensors hold, where a target names its dimensions. The fields above then say nothing,
    /// except that a constant first sequence fills the tensors that are not listed.
    pub tensors: Vec<TensorInput>,
}

/// The values of one tensor, as lines along one of its axes. They are f64 whatever its type.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TensorInput {
    pub name: String,
    /// The last axis is 0, the one before it 1, and so on.
    pub axis: usize,
    /// Its view, if that is not the case's.
    pub view: Option<View>,
    pub lines: Input,
}

impl TensorInput {
    pub fn flat(name: &str, value: f64) -> Self {
        Self {
            name: name.into(),
            axis: 0,
            view: None,
            lines: Sequence::flat(value.to_bits()).into(),
        }
    }

    fn show(&self) -> String {
        let axis = (self.axis > 0).then(|| format!(" axis -{}", self.axis + 1));
        let view = self.view.map(|view| format!(" {view}"));
        let lines = self.lines.show(Scalar::F64, u64::MAX);
        format!("{}{}{}: {lines}", self.name, axis.unwrap_or_default(), view.unwrap_or_default())
    }

    fn parse(text: &str) -> Result<Self, String> {
        let wrong = || {
            format!(
                "`{}` is not a tensor's input; write for example `x: all 1 & w axis -2: all 0 [7]=2`",
                text.trim()
            )
        };
        let (head, lines) =
            text.split_once(':').filter(|it| !it.1.contains(':')).ok_or_else(wrong)?;
        let words = head.split_whitespace().collect_vec();
        let (name, axis, view) = match words[..] {
            [name, "axis", axis, ref view @ ..] => (name, axis, view),
            [name, ref view @ ..] => (name, "-1", view),
            [] => return Err(wrong()),
        };
        let axis = axis.strip_prefix('-').and_then(|it| it.parse::<usize>().ok()?.checked_sub(1));
        let view = view.iter().at_most_one().map_err(|_| wrong())?;
        Ok(Self {
            name: name.into(),
            axis: axis.ok_or_else(wrong)?,
            view: view.map(|word| word.parse()).transpose().map_err(|_| wrong())?,
            lines: Input::parse(lines, Scalar::F64)?,
        })
    }
}

impl From<Sequence> for Input {
    fn from(stream: Sequence) -> Self {
        Self::of_line(smallvec![stream])
    }
}

impl Input {
    /// An input whose lines are all the same.
    pub fn of_line(streams: SmallVec<[Sequence; 1]>) -> Self {
        let (start, cuts, eps, tensors) = Default::default();
        Self { streams, patterns: 1, phase: 0, start, cuts, eps, tensors }
    }

    pub fn of_tensors(tensors: Vec<TensorInput>) -> Self {
        Self { tensors, ..Sequence::flat(0).into() }
    }

    pub fn tensor(&self, name: &str) -> Option<&TensorInput> {
        self.tensors.iter().find(|tensor| tensor.name == name)
    }

    /// The same input with other values in one of its tensors.
    pub fn with_tensor(&self, new: TensorInput) -> Self {
        let pick = |own: &TensorInput| if own.name == new.name { new.clone() } else { own.clone() };
        Self::of_tensors(self.tensors.iter().map(pick).collect())
    }

    /// An input whose lines cycle through these patterns, of which there is at least one.
    pub fn of_patterns(patterns: &[impl AsRef<[Sequence]>]) -> Self {
        let each = patterns.iter().map(|pattern| pattern.as_ref().len()).max().unwrap_or(1);
        // A search holds tens of thousands of inputs, so none has room to spare.
        let mut streams = SmallVec::with_capacity(each * patterns.len());
        streams
            .extend(patterns.iter().flat_map(|it| it.as_ref().iter().cycle().take(each)).cloned());
        Self { patterns: patterns.len(), ..Self::of_line(streams) }
    }

    /// The sequences of a line.
    pub fn pattern(&self, line: u64) -> &[Sequence] {
        if self.patterns == 1 {
            return &self.streams;
        }
        let each = self.streams.len() / self.patterns;
        &self.streams[(line % self.patterns as u64) as usize * each..][..each]
    }

    /// The same input, rotated so that its first line has the pattern and the length of this line.
    pub fn starting_at_line(&self, line: u64) -> Self {
        let mut input = self.clone();
        input.streams.rotate_left(line as usize % self.patterns * self.pattern(0).len());
        input.cuts.rotate_left(line as usize % self.cuts.len().max(1));
        input
    }

    /// The same input with only its first `count` patterns.
    pub fn first_patterns(&self, count: usize) -> Self {
        let streams = self.streams[..count * self.pattern(0).len()].into();
        Self { streams, patterns: count, ..self.clone() }
    }

    /// A line's sequence number `operand * lanes + lane`.
    pub fn sequence(&self, line: u64, number: usize) -> &Sequence {
        let pattern = self.pattern(line);
        &pattern[number % pattern.len()]
    }

    /// The first line's sequence of that number.
    pub fn stream(&self, number: usize) -> &Sequence {
        self.sequence(0, number)
    }

    /// An element of the first line.
    #[cfg(test)]
    pub fn at(&self, scalar: Scalar, stream: usize, index: u64) -> Bits {
        self.stream(stream).at(scalar, self.phase, index)
    }

    /// Whether every line is a constant or a comb, apart from its planted cells.
    pub fn is_piecewise(&self) -> bool {
        self.streams.iter().all(|stream| matches!(stream.base, Base::Flat(_) | Base::Comb(_)))
    }

    /// The text that [`parse`](Self::parse) reads, such as `all 0 [2]=1`.
    pub fn show(&self, scalar: Scalar, size: u64) -> String {
        if !self.tensors.is_empty() {
            return self.tensors.iter().map(TensorInput::show).join(" & ");
        }
        let mut text = String::new();
        let each = self.streams.len() / self.patterns;
        for (number, stream) in self.streams.iter().enumerate() {
            text += if number == 0 {
                ""
            } else if number % each == 0 {
                "; "
            } else {
                " | "
            };
            stream.show(scalar, size, &mut text);
        }
        if !self.cuts.is_empty() {
            let _ = write!(text, " cut {}", self.cuts.iter().format(" "));
        }
        if let Some(start) = self.start {
            let _ = write!(text, " from {}", scalar.show(start));
        }
        if let Some(eps) = self.eps {
            let _ = write!(text, " eps {:e}", f32::from_bits(eps));
        }
        if self.phase != 0 {
            let _ = write!(text, " @{}", self.phase);
        }
        text
    }

    pub fn parse(text: &str, scalar: Scalar) -> Result<Self, String> {
        if text.contains(':') {
            return text.split('&').map(TensorInput::parse).try_collect().map(Self::of_tensors);
        }
        let (text, phase) = text.split_once('@').unwrap_or((text, "0"));
        let phase: u64 = phase.trim().parse().map_err(|_| format!("`@{phase}` is not a phase"))?;
        let eps = |word: &str| {
            let eps = word.trim().parse::<f32>().ok().filter(|eps| (0.0..=f32::MAX).contains(eps));
            eps.map(f32::to_bits)
                .ok_or_else(|| format!("`{}` is not an eps, such as 1e-5", word.trim()))
        };
        let (text, eps) = match text.split_once(" eps ") {
            Some((text, word)) => (text, Some(eps(word)?)),
            None => (text, None),
        };
        let (text, start) = match text.split_once(" from ") {
            Some((text, start)) => (text, Some(scalar.parse(start)?)),
            None => (text, None),
        };
        let (text, cuts) = text.split_once(" cut ").unwrap_or((text, ""));
        let length = |word: &str| {
            let length = word.parse().ok().filter(|&length| length <= 1 << 40);
            length.ok_or_else(|| format!("`{word}` is not the length of a segment"))
        };
        let cuts: Vec<u64> = cuts.split_whitespace().map(length).try_collect()?;
        let pattern =
            |text: &str| text.split('|').map(|text| Sequence::parse(text, scalar)).try_collect();
        let patterns: Vec<Vec<Sequence>> = text.split(';').map(pattern).try_collect()?;
        if patterns.len().max(cuts.len()) > MAX_PATTERNS {
            return Err(format!(
                "an input has at most {MAX_PATTERNS} lines and as many lengths, which then repeat"
            ));
        }
        Ok(Self { phase: phase % PERIOD, start, cuts, eps, ..Self::of_patterns(&patterns) })
    }
}
