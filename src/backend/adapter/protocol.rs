//! Writes and reads the lines of the adapter protocol.

use std::fmt;
use std::sync::LazyLock;

use itertools::Itertools;
use regex::Regex;
use serde_json::json;
use smallvec::{SmallVec, smallvec};

use crate::backend::opencl::code_name;
use crate::model::adapter::{LineCall, Returned};
use crate::model::case::View;
use crate::model::element::{Bits, Element, Scalar};
use crate::model::input::{Base, Comb, Input, Sequence};
use crate::model::operator::Reduction;
use crate::model::outcome::{Outcome, Reason, Verdict};
use crate::model::plan::{Body, Buffer, Given, Plan, Span};
use crate::model::shape::Shape;

/// The keys and values that follow the version.
pub type Handshake = Vec<(String, String)>;

/// A driver's own name for an error, within a library's message.
static CODE: LazyLock<Regex> = LazyLock::new(|| {
    let names = r"\b(?:(?:CL|CUDA_ERROR)_[A-Z_]{5,}|cudaError[A-Z]\w+)";
    let others = r"(?:PI_ERROR_|UR_RESULT_ERROR_|failed: )(?<bare>[A-Z]+_[A-Z_]+)";
    Regex::new(&format!("{names}|{others}")).expect("a valid pattern")
});
static EXHAUSTED: LazyLock<Regex> = LazyLock::new(|| {
    let marks = "out.?of.?(resources|(host.|device.)?memory)|allocation.?fail|memoryallocation";
    Regex::new(&format!("(?i){marks}|bad_alloc|memoryerror")).expect("a valid pattern")
});

fn excerpt(line: &str) -> String {
    line.chars().take(80).flat_map(char::escape_debug).collect()
}

pub fn handshake(line: &str) -> Result<Handshake, String> {
    if let Some(cause) = line.strip_prefix("missing ") {
        return Err(cause.replace('\t', "\n"));
    }
    let mut words = line.split_whitespace();
    let pair = |word: &str| word.split_once('=').map(|(key, value)| (key.into(), value.into()));
    match (words.next(), words.next(), words.map(pair).collect()) {
        (Some("adapter"), Some("1"), Some(pairs)) => Ok(pairs),
        (Some("adapter"), Some("2"), Some(pairs)) => {
            Ok([pairs, vec![("protocol".into(), "2".into())]].concat())
        }
        (Some("adapter"), Some(other), _) if !["1", "2"].contains(&other) => Err(format!(
            "the adapter speaks version {} of the protocol, and this foldfuzz versions 1 and 2",
            excerpt(other)
        )),
        _ => Err(format!("`{}` is not a handshake, such as `adapter 1 ops=sum`", excerpt(line))),
    }
}

/// The line that says which elements of a long input differ from its repeating base.
pub fn formula(stream: &Sequence, size: u64) -> String {
    let teeth = match stream.base {
        Base::Comb(Comb { tooth, first, step, count, .. }) => [tooth, first, step, count],
        _ => [0, 0, 1, 0],
    };
    let plants = stream.plants(size).iter().flat_map(|&(at, value)| [at, value]);
    format!("formula {}\n", teeth.into_iter().chain(plants).join(" "))
}

/// An array in the shared memory, which is displayed as JSON without spaces.
struct NamedArray<'a> {
    name: &'a str,
    scalar: Scalar,
    /// The byte at which it starts.
    at: u64,
    /// None for an array that is laid out as the request's lines are. Others are dense.
    lengths: Option<SmallVec<[u64; 2]>>,
}

impl fmt::Display for NamedArray<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, r#"["{}","{}",{},"#, self.name, self.scalar, self.at)?;
        match &self.lengths {
            Some(lengths) => write!(f, "[{}]]", lengths.iter().format(",")),
            None => f.write_str("null]"),
        }
    }
}

/// A plan's inputs after the first, which the request itself describes.
fn further_inputs(plan: &Plan, starts: &[u64]) -> impl fmt::Display {
    let array = |&Given { name, span, buffer }: &Given| {
        let Buffer { element, count, .. } = plan.buffers[buffer];
        let lengths = (span != Span::Elements).then(|| smallvec![count]);
        NamedArray { name, scalar: element.scalar, at: starts[buffer], lengths }
    };
    plan.inputs[1..].iter().map(array).format(",")
}

/// What precedes a [`request`] to an adapter that takes arrays by name.
pub fn arrays(plan: &Plan, starts: &[u64]) -> String {
    format!("arrays [{}] ", further_inputs(plan, starts))
}

/// The request for what a `reference` gives, in a shared memory of this length. There each call has
/// its arrays and then room for its results, all in f64, and for their bounds if those are wanted.
pub fn refer(length: u64, calls: &[&LineCall], bounded: bool) -> String {
    let describe = |call: &&LineCall| {
        let names = call.arrays.iter().map(|it| it.0).collect_vec();
        let precision = bounded.then_some(&call.precision);
        json!([call.arrays[0].1.len(), names, call.outputs, call.scalars, precision])
    };
    format!("refer {length} [{}]\n", calls.iter().map(describe).format(","))
}

/// Where the inputs start that have a fixed place in a request, or 0 for those that a plan lacks.
fn fixed_places(plan: &Plan, starts: &[u64]) -> [u64; 6] {
    let mut places = [0; 6];
    let names = ["y", "offsets", "weight", "bias", "label"];
    places[0] = starts[plan.inputs[0].buffer];
    for input in &plan.inputs[1..] {
        if let Some(place) = names.iter().position(|&name| name == input.name) {
            places[1 + place] = starts[input.buffer];
        }
    }
    places
}

/// `length` is that of the shared memory, and the first element of each of the plan's buffers is at
/// one of `starts` in it.
pub fn request(plan: &Plan, input: &Input, guard: u64, length: u64, starts: &[u64]) -> String {
    let Body::Call { call, wg, .. } = &plan.body else { unreachable!("a library's plan") };
    let (Buffer { element, lead, layout, .. }, reduction) = (&plan.buffers[0], &call.reduction);
    let (op, shape) = (reduction.op, layout.expect("an input has a layout"));
    let (output, size) = (plan.outputs[0].cells.buffer, shape.size);
    let Buffer { element: result, count, .. } = plan.buffers[output];
    let [x, y, offsets, weight, bias, label] = fixed_places(plan, starts);
    let params = call.params.iter().map(|(name, value)| format!(" {name}={value}")).join("");
    let params = if call.view == View::Contiguous {
        params
    } else {
        format!("{params} @view={}", call.view as u8)
    };
    let reduce = format!(
        "reduce {element} {result} {op} {size} {wg} {lead} {guard} {length} {x} {y}{params}\n"
    );
    if !call.has_lines {
        return reduce;
    }
    let (Shape { form, rows, inner, .. }, gives) = (shape, reduction.gives);
    let (pitch, step, start) =
        (shape.pitch(), shape.step(), input.start.unwrap_or(reduction.neutral()));
    let (out, eps) = (starts[output], reduction.fused.eps.passed(input));
    let fused = if op.is_fused() {
        format!("fused {weight} {bias} {label} {eps:e} ")
    } else {
        String::new()
    };
    format!(
        "{fused}lines {form} {gives} {rows} {inner} {pitch} {step} {start} {out} {count} {offsets} {reduce}"
    )
}

/// One case of a batch, whose buffers' first elements are at `starts`.
pub fn batched(plan: &Plan, input: &Input, starts: &[u64], named: bool) -> String {
    let Body::Call { call, wg, .. } = &plan.body else { unreachable!("a library's plan") };
    let (reduction, shape) =
        (&call.reduction, plan.buffers[0].layout.expect("an input has a layout"));
    let (Shape { form, size, rows, inner, .. }, output) = (shape, plan.outputs[0].cells.buffer);
    let (Buffer { element: result, count, .. }, Reduction { element, op, .. }) =
        (&plan.buffers[output], reduction);
    let [x, y, offsets, weight, bias, label] = fixed_places(plan, starts);
    let lengths = [size, *wg, rows, inner, shape.pitch(), shape.step(), *count];
    let places = [x, y, starts[output], offsets, weight, bias, label];
    let numbers = lengths.into_iter().chain(places).format(",");
    let arrays = named.then(|| further_inputs(plan, starts));
    let arrays = arrays.iter().format_with("", |list, f| f(&format_args!(",[{list}]")));
    let params = call
        .params
        .iter()
        .format_with(",", |(name, value), f| f(&format_args!("\"{name}\":{value}")));
    let (start, eps, view) =
        (input.start.unwrap_or(reduction.neutral()), reduction.fused.eps.passed(input), call.view);
    format!(
        r#"["{element}","{result}","{op}","{form}","{view}",{numbers},{start},{eps:e},{{{params}}}{arrays}]"#
    )
}

pub fn garbled(line: &str) -> Outcome {
    let detail = format!("the adapter said `{}`, which is not one reply", excerpt(line));
    Outcome::failed(Verdict::Crash, "garbled reply", detail)
}

/// The bits of the result, or the outcome of a case that has none.
pub fn reply(line: &str) -> Result<Bits, Outcome> {
    let (word, rest) = line.split_once(' ').unwrap_or((line, ""));
    match word {
        "ok" => (rest.strip_prefix("0x"))
            .map_or_else(|| rest.parse(), |hex| Bits::from_str_radix(hex, 16))
            .map_err(|_| garbled(line)),
        "unsupported" => Err(Outcome::because(Verdict::Unsupported, rest)),
        "invalid" => Err(Outcome::because(Verdict::Unsupported, rest).with_reason(Reason::Invalid)),
        "wrong" => Err(Outcome::because(Verdict::Mismatch, rest)),
        "returns" => {
            let (scalar, gives) = rest.split_once(' ').ok_or_else(|| garbled(line))?;
            let scalar = scalar.parse::<Element>().ok().map(|element| element.scalar);
            let returned = Reason::Returned(Returned { scalar, each: gives == "each" });
            Err(Outcome::of(Verdict::Unsupported).with_reason(returned))
        }
        "refused" => Err(Outcome::because(Verdict::Refused, rest)),
        "error" if !rest.is_empty() => {
            let (name, text) = rest.split_once(' ').unwrap_or((rest, ""));
            Err(failure(name, text.replace('\t', "\n")))
        }
        _ => Err(garbled(line)),
    }
}

/// Names an error as the other back ends would, so that one fault has one name.
fn failure(name: &str, text: String) -> Outcome {
    let name = match (name.parse(), CODE.captures(&text)) {
        (Ok(code @ ..0), _) => code_name(code),
        (_, Some(code)) => {
            code.name("bare").map_or(code[0].into(), |it| format!("CL_{}", it.as_str()))
        }
        _ => excerpt(name),
    };
    if ["cudaErrorLaunchTimeout", "CUDA_ERROR_LAUNCH_TIMEOUT"].contains(&name.as_str()) {
        return Outcome::failed(Verdict::Hang, name, text);
    }
    let exhausted = EXHAUSTED.is_match(&name) || EXHAUSTED.is_match(&text);
    Outcome::failed(if exhausted { Verdict::ResourceError } else { Verdict::ApiError }, name, text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_drivers_error_has_one_name_whichever_library_reports_it() {
        let lines = [
            "error -5 an OpenCL call returned -5",
            "error exception Native API returns: -5 (CL_OUT_OF_RESOURCES)",
            "error exception Native API returns: -5 (PI_ERROR_OUT_OF_RESOURCES)",
            "error RuntimeError clEnqueueNDRangeKernel failed: OUT_OF_RESOURCES",
        ];
        for line in lines {
            assert_eq!(reply(line).unwrap_err().label(), "resource-error CL_OUT_OF_RESOURCES");
        }
        assert_eq!(reply("error ValueError no").unwrap_err().label(), "api-error ValueError");
    }

    #[test]
    fn anything_but_a_reply_is_garbled() {
        assert_eq!((reply("ok 255"), reply("ok 0xff")), (Ok(255), Ok(255)));
        for line in ["", "ok", "ok -1", "ok 1 2", "ok 18446744073709551616", "error", "hello"] {
            assert_eq!(reply(line).unwrap_err().label(), "crash garbled reply", "{line}");
        }
    }

    #[test]
    fn a_handshake_of_another_version_is_refused_by_name() {
        assert_eq!(handshake("adapter 1 wg=yes"), Ok(vec![("wg".into(), "yes".into())]));
        assert!(handshake("adapter 3 new words").unwrap_err().contains("version 3"));
        assert!(handshake("adapter 1 wg").unwrap_err().contains("not a handshake"));
    }
}
