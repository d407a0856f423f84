//! Command lines that run a case again, quoted for a POSIX shell.

use crate::model::finding::Finding;
use crate::store::{Matrix, Record, hide_home};

fn quote(word: &str) -> String {
    shlex::try_quote(&word.replace('\0', "")).expect("only NUL cannot be quoted").into()
}

/// A path under the home folder gets a `~` that the shell will expand.
fn quote_path(path: &str) -> String {
    let path = hide_home(path);
    path.strip_prefix("~/").map_or_else(|| quote(&path), |rest| format!("~/{}", quote(rest)))
}

/// The runtime of a device that the system's loader does not list.
fn runtime_path(record: &Record, id: &str) -> Option<String> {
    let icd = record.device(id)?.address.icd.as_ref()?;
    // A POSIX shell leaves a `~` after `=` alone.
    Some(match hide_home(icd).strip_prefix("~/") {
        Some(rest) => format!("\"$HOME\"/{}", quote(rest)),
        None => quote(icd),
    })
}

fn device_flags(record: &Record, id: &str) -> String {
    let name = quote(id.split(':').next().unwrap_or(id));
    let runtime = runtime_path(record, id).map(|icd| format!("--runtime {name}={icd} "));
    format!("{}--device {}", runtime.unwrap_or_default(), quote(id))
}

/// The command that runs a finding's reproducer, in its folder.
pub fn reproduce(record: &Record, finding: &Finding) -> String {
    match runtime_path(record, &finding.device) {
        Some(icd) => format!("OCL_ICD_VENDORS={icd} sh run.sh"),
        None => "sh run.sh".into(),
    }
}

/// The command for a cell of a matrix, up to its shape and `--seed`.
pub fn sweep(record: &Record, matrix: &Matrix) -> String {
    let Matrix { target, device, element, op, .. } = matrix;
    let origin = quote_path(record.target(target).map_or(target, |text| &text.origin));
    let mut findings = record.findings.iter().filter(|finding| finding.target == *target);
    let sanitize = if findings.any(|f| f.sanitizer.is_some()) { " --sanitize" } else { "" };
    let device = device_flags(record, device);
    format!("foldfuzz sweep {origin} {device}{sanitize} --type {element} --op {op}")
}

/// The flags that hold a sweep to one case.
pub fn input_flags((input, axes): &(String, String)) -> String {
    format!(" --input {} --axes {}", quote(input), quote(axes))
}

/// The command that replays a finding from the case file at `path`.
pub fn replay(record: &Record, finding: &Finding, path: &str) -> String {
    let sanitize = if finding.sanitizer.is_some() { " --sanitize" } else { "" };
    format!("foldfuzz replay {} {}{sanitize}", quote(path), device_flags(record, &finding.device))
}
