//! An image with every kind of part, on which a device's kernels are held to the host.

use smallvec::smallvec;

use super::host::store;
use super::{Duty, Image, Layer, Patch, Values};
use crate::model::element::{Element, Scalar};
use crate::model::input::{Base, Comb, Input, Noise, Sequence};
use crate::model::lines::{Interval, Lattice, Staircase};
use crate::model::plan::{Buffer, Contents};
use crate::model::shape::{Form, Shape};

const FLOATS: [Scalar; 4] = [Scalar::F16, Scalar::Bf16, Scalar::F32, Scalar::F64];
/// Results that go through zero, and past what the narrow floats hold exactly.
const RESULTS: Staircase = Staircase { base: -3003i64 as u64, slope: 33, period: 3, phase: 1 };
const RESULT_CELLS: u64 = 900;

/// The image, and the bytes that it covers.
pub fn image() -> (Image, u64) {
    let (mut image, mut start) = (Image::default(), 256);
    let axis = Shape {
        form: Form::Axis,
        rows: 3,
        inner: 5,
        step_gap: 1,
        pitch_gap: 2,
        ..Shape::new(150, 1)
    };
    for scalar in [Scalar::U8, Scalar::U16, Scalar::U32, Scalar::U64] {
        let noise = Base::Noise(Noise { seed: 1, mask: scalar.mask(), palette: smallvec![0] });
        let comb = Base::Comb(Comb { rest: 3, tooth: 4, first: 5, step: 7, count: 2000 });
        let [noise, comb] =
            [noise, comb].map(|base| Sequence::from(base).with([(12, 9), (30_000, 8)]));
        let input = Input {
            phase: 77,
            ..Input::of_patterns(&[[noise.clone(), comb.clone()], [comb, noise]])
        };
        for layout in [Shape::new(30_001, 1), axis, Shape { form: Form::Rows, inner: 1, ..axis }] {
            let buffer = Buffer {
                role: "in",
                element: Element { scalar, lanes: 3, padded: false },
                lead: 1,
                count: layout.extent(),
                guard: 99,
                contents: Contents::Input { operand: 0 },
                layout: Some(layout),
                poison: 0x0123_4567_89ab_cdef & scalar.mask(),
                read_only: true,
            };
            image.add(&buffer, &input, start, false);
            start += buffer.guarded_bytes().next_multiple_of(256) + 256;
        }
    }
    for (job, scalar) in FLOATS.into_iter().enumerate() {
        let (width, precision) =
            (scalar.bytes(), scalar.format().map_or(0, |format| format.precision));
        let cells = Lattice::run(0, RESULT_CELLS).in_bytes(start, width);
        let duty = Duty::Verify { job, mask: scalar.mask(), span: 0 };
        image.patch(
            Layer::Results,
            Patch { cells, width, values: Values::Rounded(RESULTS, precision as u32), duty },
        );
        start += 8 * RESULT_CELLS;
    }
    // The same cells again: all within one interval, and then by turns within it and anywhere.
    for (job, scalar) in FLOATS.into_iter().enumerate() {
        let patch = image.layers[Layer::Results as usize][job];
        let [low, high] =
            [-100.0, 1000.0].map(|end| Scalar::ordered(scalar.width(), scalar.of_float(end)));
        let (near, any) =
            (Interval { low, span: high - low }, Interval { low: 0, span: scalar.mask() });
        let start = image.tiles.intervals(&[near, any], patch.width);
        for values in [Values::Within(near), Values::Intervals { start, period: 2, phase: 1 }] {
            image.patch(Layer::Results, Patch { values, ..patch });
        }
    }
    (image, start)
}

/// Does what a faulty kernel might: writes the results, two of each type wrong, and spoils a byte of
/// a guard, of an input and of each layer.
pub fn run(image: &Image, arena: &mut [u8]) {
    for (patch, scalar) in image.layers[Layer::Results as usize].iter().zip(FLOATS) {
        for index in 0..RESULT_CELLS {
            let bits = scalar.of_integer((RESULTS.at(index) as i64).into())
                + if index % 400 == 399 { 2 } else { 0 };
            store(
                &mut arena[(patch.cells.at + index * patch.width) as usize..]
                    [..patch.width as usize],
                bits,
            );
        }
    }
    let last = image.layers[..Layer::Results as usize].iter().filter_map(|layer| layer.last());
    let fill = image.fills[0].at;
    for at in last.map(|patch| patch.cells.start(0)).chain([fill + 37, fill + 70_001]) {
        arena[at as usize] ^= 0x10;
    }
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::super::host;
    use super::*;

    #[test]
    fn the_host_finds_each_wrong_result_and_each_spoiled_byte() {
        let (image, bytes) = image();
        let mut arena = vec![0; bytes as usize];
        host::write(&image, &mut arena);
        run(&image, &mut arena);
        let checked = host::check(&image, &mut arena);
        assert_eq!(checked.damage.len(), 5);
        let counts =
            checked.flagged.iter().map(|flagged| (flagged.job, flagged.count)).collect_vec();
        assert_eq!(counts[..4], [(0, 2), (1, 2), (2, 2), (3, 2)]);
        // 34 steps of three cells lie from -100 to 1000, and the table holds every other cell to that.
        assert_eq!(counts[8..10], [(2, 900 - 102), (2, 450 - 51)]);
    }
}
