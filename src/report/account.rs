//! The words and marks that every report uses for a finding or a verdict.

use itertools::Itertools;
use serde::Serialize;

use crate::model::case::{Case, show_wg};
use crate::model::finding::{Finding, Reproduced};
use crate::model::outcome::Verdict;
use crate::store::{Matrix, Record, hide_home, one_line, reach};

const LONGEST_LINE: usize = 1000;

/// A named line about a finding.
#[derive(Serialize)]
pub struct Fact {
    pub name: &'static str,
    pub text: String,
    /// Whether the text is a value or an expression, not prose.
    pub code: bool,
}

impl Fact {
    pub fn prose(name: &'static str, text: impl ToString) -> Self {
        Self { name, text: line(&text.to_string()), code: false }
    }

    pub fn code(name: &'static str, text: impl ToString) -> Self {
        Self { code: true, ..Self::prose(name, text) }
    }
}

/// Text as one line with no control character and no home path.
pub fn line(text: &str) -> String {
    one_line(&hide_home(text), LONGEST_LINE).into()
}

/// The first `most` lines of a log, each as [`line`] makes it.
pub fn lines(text: &str, most: usize) -> Vec<String> {
    let mut all = text.trim_end().lines();
    let mut kept =
        all.by_ref().take(most).map(|text| line(&text.replace('\t', "    "))).collect_vec();
    kept.extend(all.next().map(|_| "…".into()));
    kept
}

/// A finding's comparisons on one line, for a report that has no table of them.
pub fn compared(finding: &Finding) -> Option<Fact> {
    let all = finding.comparisons.iter().map(|it| format!("{} {}", it.verdict, it.setting));
    (all.len() > 0).then(|| Fact::prose("compared", all.format("; ")))
}

/// The words before a finding's rule.
pub fn rule_words(finding: &Finding) -> &'static str {
    if finding.verdict() == Verdict::Varies { "the same while" } else { "passes when" }
}

/// What the rows and the columns of a finding's own table stand for.
pub fn sides(finding: &Finding) -> [&'static str; 2] {
    let entry = finding.test.case().and_then(|case| case.check.entry());
    entry.filter(|_| finding.verdict() == Verdict::Varies).map_or(["size", "wg"], |it| [it; 2])
}

/// The heads of that table's columns.
pub fn columns(finding: &Finding) -> Vec<String> {
    let show =
        |&value: &u64| if sides(finding)[1] == "wg" { show_wg(value) } else { value.to_string() };
    finding.neighbourhood.wgs.iter().map(show).collect()
}

/// What a finding's smallest case does, and where else the fault shows.
pub fn facts(finding: &Finding, compared: Option<Fact>) -> Vec<Fact> {
    let Finding { outcome, hits, tries, .. } = finding;
    let [types, ops, devices] = reach(finding).map(|names| names.join(", "));
    let rate = match tries {
        0 => "not measured".into(),
        _ if finding.is_intermittent() => format!("{hits} of {tries} runs (intermittent)"),
        _ => format!("{hits} of {tries} runs"),
    };
    let before = finding.before.iter().join("; ");
    // A case that differs only in its input would read as the failing one.
    let nearest = |case: &Case| match case.to_string() {
        text if text == finding.test.to_string() => format!("{text}, input {}", case.input_text()),
        text => text,
    };
    let facts = [
        finding.test.case().map(|case| Fact::code("input", case.input_text())),
        outcome.expected.as_ref().map(|expected| Fact::code("expected", expected)),
        outcome.actual.as_ref().map(|actual| Fact::code("actual", actual)),
        (!before.is_empty()).then(|| Fact::prose("only after", before)),
        finding.sanitizer.as_ref().map(|tool| Fact::prose("reported by", tool)),
        Some(Fact::prose("hit rate", rate)),
        finding.passes_when.as_ref().map(|rule| Fact::code(rule_words(finding), rule)),
        finding.nearest_pass.as_ref().map(|case| Fact::prose("nearest pass", nearest(case))),
        compared,
        Some(Fact::prose(
            "seen in",
            format!("{}: {types}; {ops}; on {devices}", count(finding.failures, "case")),
        )),
    ];
    facts.into_iter().flatten().collect()
}

/// The limits on the group size that a matrix's kernels set, beside the device's own.
pub fn kernel_limit(record: &Record, matrix: &Matrix) -> Option<String> {
    let met = record.limits.iter().filter(|met| {
        met.limit.kernel_wg
            && (&met.target, &met.device, met.element, met.op)
                == (&matrix.target, &matrix.device, matrix.element, matrix.op)
    });
    let (least, most) = met.map(|met| met.limit.value).minmax().into_option()?;
    let own = [least, most].iter().dedup().join(" to ");
    Some(format!(
        "the kernel's own limit is wg {own}; the device's is {}",
        record.device(&matrix.device)?.max_wg
    ))
}

/// Whether the reproducer was confirmed, as a sentence.
pub fn confirmation(finding: &Finding) -> String {
    match &finding.reproduced {
        Reproduced::Yes => "foldfuzz ran the reproducer, and it showed the fault.".into(),
        Reproduced::No => "Not confirmed: the reproducer ran, and the fault did not show.".into(),
        Reproduced::NotTried => "Not confirmed: foldfuzz did not run the reproducer.".into(),
        Reproduced::CouldNotTell(reason) => {
            line(&format!("Not confirmed: the reproducer could not tell ({}).", reason.trim()))
        }
    }
}

/// A number with its thousands marked, such as `12,500`.
pub fn number(n: u64) -> String {
    indicatif::HumanCount(n).to_string()
}

pub fn count(n: u64, noun: &str) -> String {
    format!("{} {noun}{}", number(n), if n == 1 { "" } else { "s" })
}

/// The character that stands for a verdict where colour cannot. Findings have capitals.
pub fn mark(verdict: Verdict) -> char {
    match verdict {
        Verdict::Excluded => '-',
        Verdict::Unsupported => 'u',
        Verdict::Inconclusive => '?',
        Verdict::Refused => 'r',
        Verdict::Pass => '.',
        Verdict::Slowdown => 'S',
        Verdict::Leak => 'L',
        Verdict::BuildError => 'B',
        Verdict::ApiError => 'A',
        Verdict::ResourceError => 'E',
        Verdict::Varies => 'D',
        Verdict::Race => 'R',
        Verdict::BadAccess => 'V',
        Verdict::Mismatch => 'X',
        Verdict::Overrun => 'O',
        Verdict::Hang => 'H',
        Verdict::Crash => 'C',
    }
}
