//! Accesses outside a buffer or a variable, and those that are not aligned.

use std::ops::Range;

use super::undefined::Reader;
use super::{report, thread_name};
use crate::model::outcome::{Outcome, Verdict};

/// The bytes of an access, if they all lie within a region of this length.
#[inline]
pub fn within(at: i64, bytes: usize, length: usize) -> Option<Range<usize>> {
    let start = usize::try_from(at).ok()?;
    (start + bytes <= length).then_some(start..start + bytes)
}

/// Where an access is, for one that has a region: its name and its length.
pub fn place(region: Option<(&str, usize)>, at: i64, bytes: usize) -> String {
    match region {
        Some((name, length)) => {
            format!("{bytes} bytes at byte {at} of `{name}`, which has {length},")
        }
        None => format!("{bytes} bytes at an address that belongs to nothing"),
    }
}

fn fault(by: Reader, error: &str, verb: &str, what: String) -> Outcome {
    let detail =
        format!("{} {verb} {what} at {}", thread_name(by.thread), by.program.line_of(by.step));
    report(Verdict::BadAccess, error, detail)
}

pub fn outside(by: Reader, verb: &str, place: String) -> Outcome {
    fault(by, "out of bounds", verb, place)
}

#[inline]
pub fn check_alignment(by: Reader, verb: &str, address: u64, bytes: u64) -> Result<(), Outcome> {
    match address & (bytes - 1) {
        0 => Ok(()),
        off => Err(fault(
            by,
            "misaligned",
            verb,
            format!("{bytes} bytes at an address that is {off} past a multiple of {bytes}"),
        )),
    }
}
