//! Sends cases of named dimensions to the adapter that calls their reference, and reads the verdicts.

use itertools::Itertools;
use serde_json::{Map, Value, json};
use smallvec::smallvec;

use super::memory::SharedMemory;
use super::protocol;
use crate::backend::fill::{Image, host};
use crate::model::case::Case;
use crate::model::check::{Check, ReadBack};
use crate::model::element::{Element, Scalar};
use crate::model::operator::Reduction;
use crate::model::outcome::{Answer, Outcome, Reason, Trouble, Verdict};
use crate::model::plan::{Buffer, Plan};
use crate::model::tensor::{Miss, PlannedTensor, Subject, UPSTREAM};

/// A case that only its reference can judge.
#[derive(Clone, Copy)]
pub struct Compared<'a> {
    pub case: &'a Case,
    pub plan: &'a Plan,
    pub reduction: &'a Reduction,
    /// Whether it has the extents of the target's `example`.
    pub is_example: bool,
}

/// Writes the inputs to the shared memory, and the bytes of a lone kernel's `outputs` if it has run.
pub(super) fn request(
    batch: &[Compared],
    outputs: &[Vec<u8>],
    memory: &mut SharedMemory,
    image: &mut Image,
) -> Result<String, Outcome> {
    let (mut end, mut results) = (0, Vec::new());
    let mut place = |bytes: u64| {
        end += bytes.next_multiple_of(64);
        end - bytes.next_multiple_of(64)
    };
    image.begin();
    let describe = |it: &Compared| it.describe(outputs, &mut place, image, &mut results);
    let cases: Value = batch.iter().map(describe).collect();
    memory.reserve(end.max(1))?;
    host::write(image, memory.contents());
    for (bytes, at) in results {
        memory.contents()[at as usize..][..bytes.len()].copy_from_slice(bytes);
    }
    Ok(format!("compare {} {cases}\n", memory.contents().len()))
}

/// The reply to each of the `count` cases of a request.
pub(super) fn replies(line: &str, count: usize) -> Result<Vec<String>, Outcome> {
    let all = line.strip_prefix("replies ").and_then(|list| serde_json::from_str(list).ok());
    all.filter(|all: &Vec<_>| all.len() == count)
        .ok_or_else(|| protocol::reply(line).err().unwrap_or_else(|| protocol::garbled(line)))
}

impl Compared<'_> {
    /// Adds its inputs to `image`, and its `outputs` to `results`, each where `place` says.
    fn describe<'a>(
        self,
        outputs: &'a [Vec<u8>],
        place: &mut impl FnMut(u64) -> u64,
        image: &mut Image,
        results: &mut Vec<(&'a Vec<u8>, u64)>,
    ) -> Value {
        let Self { case, plan, reduction, is_example } = self;
        let describe = |tensor: &PlannedTensor| {
            let buffer = &plan.buffers[tensor.buffer];
            let bytes = buffer.count * tensor.scalar.bytes();
            let at = tensor.is_input().then(|| place(bytes));
            at.into_iter().for_each(|at| {
                image.add_contents(
                    &Buffer { read_only: false, ..buffer.clone() },
                    &case.input,
                    at,
                    false,
                )
            });
            let number = plan.outputs.iter().position(|it| it.cells.buffer == tensor.buffer);
            let result = number.and_then(|number| Some((outputs.get(number)?, place(bytes))));
            results.extend(result);
            json!({
                "name": tensor.name,
                "role": tensor.role,
                "type": tensor.scalar.to_string(),
                "at": at,
                "result_at": result.map(|it| it.1),
                "shape": tensor.extents().collect_vec(),
                "full": tensor.axes.iter().map(|axis| axis.full).collect_vec(),
                "view": tensor.view.to_string(),
                "poison": tensor.scalar.float(buffer.poison).to_bits(),
                "is_ranged": !tensor.ranges.is_empty(),
            })
        };
        let tensors = plan.tensors.iter().map(describe).collect_vec();
        let number = |scalar: Scalar, bits| {
            if scalar.is_float() { json!(scalar.float(bits)) } else { json!(scalar.integer(bits)) }
        };
        let dims = case.shape.named.iter().filter(|_| plan.call().is_none());
        let numbers: Map<_, _> = (dims.map(|(name, value)| (name.into(), json!(value))))
            .chain(case.variant.params.iter().map(|&(name, value)| (name.into(), json!(value))))
            .chain(
                plan.scalars
                    .iter()
                    .map(|&(name, scalar, bits)| (name.into(), number(scalar, bits))),
            )
            .collect();
        let upstream = case.input.tensor(UPSTREAM);
        json!({
            "type": reduction.element.to_string(),
            "acc": reduction.acc.to_string(),
            "stepwise": reduction.fused.stepwise,
            "tolerance": reduction.fused.tolerance,
            "numbers": numbers,
            "tensors": tensors,
            "axis": upstream.map_or(0, |it| it.axis),
            "plants": upstream.map_or(&[][..], |it| it.lines.stream(0).plants(u64::MAX)),
            "is_example": is_example,
            "is_pair": case.check != Check::Oracle,
        })
    }

    /// The arrays that the adapter has left in the shared memory, as f64 from its start on.
    pub(super) fn returned(
        self,
        line: &str,
        memory: &mut SharedMemory,
    ) -> Result<Vec<ReadBack>, Outcome> {
        type Described = (String, String, Vec<u64>, Subject, Vec<String>);
        let Some(list) = line.strip_prefix("returned ") else { return Err(self.outcome(line)) };
        let garbled = || protocol::garbled(line);
        let all: Vec<Described> = serde_json::from_str(list).map_err(|_| garbled())?;
        let mut end = 0;
        let read = |(name, shown, extents, of, paths): Described| {
            let (start, bytes) = (end, 8 * extents.iter().product::<u64>());
            end += bytes;
            memory.reserve(end)?;
            let bytes = memory.contents()[start as usize..end as usize].to_vec();
            let shown = shown.parse::<Element>().map_err(|_| garbled())?.scalar;
            Ok(ReadBack { name, element: Scalar::F64.into(), shown, extents, bytes, of, paths })
        };
        all.into_iter().map(read).collect()
    }

    pub(super) fn outcome(self, line: &str) -> Outcome {
        let (word, rest) = line.split_once(' ').unwrap_or((line, ""));
        let read = match word {
            "passed" => serde_json::from_str::<Vec<_>>(rest).ok().map(|worst_errors| Outcome {
                trouble: (!worst_errors.is_empty())
                    .then(|| Trouble { worst_errors, ..Trouble::default() }.into()),
                ..Outcome::of(Verdict::Pass)
            }),
            "missed" => serde_json::from_str(rest).ok().map(|miss| self.mismatch(miss)),
            "changed" => Some(changed(rest)),
            "inconclusive" => Some(Outcome::because(Verdict::Inconclusive, rest)),
            _ => protocol::reply(line).err(),
        };
        read.unwrap_or_else(|| protocol::garbled(line))
    }

    fn mismatch(self, miss: Miss) -> Outcome {
        if miss.of == Subject::Choice {
            let detail = format!(
                "`{}` chooses one place twice, and the reference's places are distinct",
                miss.output
            );
            return with_miss(Verdict::Mismatch, detail, miss);
        }
        let [expected, actual, allowed] =
            [miss.expected, miss.actual, miss.allowed].map(f64::from_bits);
        // All digits of an f64 would hide the few that matter.
        let scalar = if self.reduction.element.scalar == Scalar::F64
            || expected.abs().max(actual.abs()) > 1e7
        {
            Scalar::F64
        } else {
            Scalar::F32
        };
        let answer = |value| Answer { scalar, lanes: smallvec![scalar.of_float(value)] };
        let index = if miss.index.is_empty() { String::new() } else { format!("{:?}", miss.index) };
        let explained = if allowed > 0.0 {
            format!("; rounding explains {allowed:.1e}")
        } else {
            String::new()
        };
        let detail = format!(
            "`{}{index}` is {}, and the reference gives {}{explained}",
            miss.output,
            answer(actual),
            answer(expected)
        );
        let own = self.plan.tensors.iter().find(|it| it.name == miss.output && !it.is_input());
        let poison = own.map(|it| it.scalar.float(self.plan.buffers[it.buffer].poison));
        let reason = poison.filter(|&poison| poison == actual).map(|_| Reason::Unwritten);
        let trouble = Trouble { detail, reason, miss: Some(miss), ..Trouble::default() };
        Outcome {
            expected: Some(answer(expected)),
            actual: Some(answer(actual)),
            trouble: Some(trouble.into()),
            ..Outcome::of(Verdict::Mismatch)
        }
    }
}

fn changed(name: &str) -> Outcome {
    let detail = match name {
        UPSTREAM => "the backward pass writes to its upstream gradient, or around it; autograd may share that with others".into(),
        _ => format!("the function writes to `{name}`, or around it, and the reference leaves it alone"),
    };
    with_miss(
        Verdict::Overrun,
        detail,
        Miss { output: name.into(), of: Subject::Constant, ..Miss::default() },
    )
}

fn with_miss(verdict: Verdict, detail: String, miss: Miss) -> Outcome {
    let trouble = Trouble { detail, miss: Some(miss), ..Trouble::default() };
    Outcome { trouble: Some(trouble.into()), ..Outcome::of(verdict) }
}
