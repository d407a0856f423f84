//! Reads what Oclgrind, compute-sanitizer and Vulkan's validation layer print.

use std::sync::LazyLock;

use itertools::Itertools;
use regex::Regex;

use crate::model::operator::Operator;
use crate::model::outcome::{Outcome, Verdict};
use crate::model::plan::{Buffer, Plan};
use crate::model::sanitizer::Sanitizer;

/// The most lines of one report that are kept.
const DETAIL_LINES: usize = 14;

/// What compute-sanitizer puts before each of its lines.
const PREFIX: &str = "=========";

const UNUSED_MEMORY: &str = "initcheck saw device memory that was allocated and never used. That \
    is harmless: scratch is often larger than one case needs, and no result depends on it.";

const UNINITIALISED: &str = "uninitialised read";

/// How a fault's headline starts, with its verdict and its short name. Reproducers give these
/// patterns to `grep -E`, so they keep to POSIX.
const KINDS: &[(&str, Verdict, &str)] = &[
    ("^(Read|Write)-write data race", Verdict::Race, "data race"),
    (
        "^(Error|Warning|ERROR|WARN):.*(Race reported|Potential .* hazard)",
        Verdict::Race,
        "data race",
    ),
    ("^(Work-group divergence|Barrier error)", Verdict::Race, "barrier divergence"),
    ("^Work-item finished without waiting", Verdict::Race, "unfinished copy"),
    (
        "^(Invalid memory .* not aligned|Unaligned|Misaligned)",
        Verdict::BadAccess,
        "misaligned access",
    ),
    ("^Invalid (__[a-z]+__ )?read", Verdict::BadAccess, "invalid read"),
    ("^Invalid (__[a-z]+__ )?write", Verdict::BadAccess, "invalid write"),
    ("^Invalid (__[a-z]+__ )?atomic", Verdict::BadAccess, "invalid atomic"),
    ("^Index .* exceeds static array size", Verdict::BadAccess, "index out of bounds"),
    ("^Uninitialized __[a-z]+__ memory", Verdict::BadAccess, UNINITIALISED),
    (
        // One that is only copied to local memory may never be used, and is reported if it is.
        "^(Uninitialized (value written to global|address|index|mask)|Controlflow depends on uninit)",
        Verdict::BadAccess,
        UNINITIALISED,
    ),
    ("^(Out-of-range|Illegal address)", Verdict::BadAccess, "invalid access"),
    ("Validation Error: . SharedMemoryDataRace", Verdict::Race, "data race"),
    (
        "Validation Error: . VUID-vkCmdDispatch-[A-Za-z]+-(0270[56]|0693[56]|0861[23])",
        Verdict::BadAccess,
        "access out of bounds",
    ),
];

static HEADLINES: LazyLock<Vec<Regex>> =
    LazyLock::new(|| Sanitizer::headlines().map(pattern).collect());

/// A place as Oclgrind, compute-sanitizer 12.3 and later, and earlier ones write it; and as the validation
/// layer does, from 1.4 and before.
static PLACES: LazyLock<[Regex; 5]> = LazyLock::new(|| {
    [
        r"^\s*At line (?<line>\d+) \(column \d+\) of (?<file>.+):$",
        r"\bat 0x[0-9a-f]+ in (?<file>[^:(]+):(?<line>\d+):",
        r"\bat .* in (?<file>.+?):(?<line>\d+)(?: \[\d+ hazards?\])?$",
        r"error occurred at (?<file>[^:]+):(?<line>\d+)",
        r"error occurred in file:? (?<file>.+?) at line (?<line>\d+)",
    ]
    .map(pattern)
});

/// The folders before a file's name in a place; they may hold a user's home.
static FOLDERS: LazyLock<Regex> = LazyLock::new(|| pattern(r"( in |\) of )[^:()]*/"));

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is valid")
}

/// What a sanitizer said, without repeats and in the order in which it first said it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Reports {
    pub faults: Vec<Outcome>,
    /// Remarks that accuse no kernel: unused memory, and failures of the tool itself.
    pub notes: Vec<String>,
}

impl Sanitizer {
    /// Patterns for the first line of a fault's report, after compute-sanitizer's prefix.
    pub fn headlines() -> impl Iterator<Item = &'static str> {
        KINDS.iter().map(|kind| kind.0)
    }

    /// Whether its reports on a plan can be believed. Oclgrind 21.10 takes the unused component of a
    /// stored `float3` for uninitialised. It also reports every operand of `min` and `max`, though what
    /// the idle work-items of a scan compute reaches no result.
    pub fn suits(self, plan: &Plan, op: Operator) -> bool {
        let padded = |buffer: &Buffer| {
            buffer.element.padded || buffer.role == "tmp" && buffer.element.lanes > 1
        };
        let selects = plan.scans && op.direction().is_some();
        self != Self::OclgrindValues
            || plan.call().is_none() && !selects && !plan.buffers.iter().any(padded)
    }

    /// Reads the tool's output, which may be mixed with the program's own.
    pub fn read(self, output: &str) -> Reports {
        let mut reports = Reports::default();
        for report in self.split(output) {
            if let Some((verdict, error)) = name_fault(&report) {
                if reports.faults.iter().all(|fault| fault.error() != error) {
                    reports.faults.push(Outcome::failed(verdict, error, detail(&report)));
                }
            } else if let Some(note) = self.note(&report)
                && !reports.notes.contains(&note)
            {
                reports.notes.push(note);
            }
        }
        reports
    }

    /// Groups lines into reports: a headline, and the indented lines under it.
    fn split(self, output: &str) -> Vec<Vec<&str>> {
        if self == Self::Validation {
            let is_headline = |line: &str| line.contains("Validation ") && line.contains(": [ ");
            let lines = output.lines().filter(|line| !line.trim().is_empty()).collect_vec();
            return lines.chunk_by(|_, next| !is_headline(next)).map(Vec::from).collect();
        }
        let lines = output.lines().filter_map(|line| match self {
            _ if self.is_oclgrind() => Some(line),
            _ => line.split_once(PREFIX).map(|(_, rest)| rest.strip_prefix(' ').unwrap_or(rest)),
        });
        // compute-sanitizer 13.0 sets the headline for unused memory in by one space.
        let lines = lines.map(|line| {
            line.strip_prefix(' ').filter(|rest| rest.starts_with("Unused")).unwrap_or(line)
        });
        let mut reports: Vec<Vec<&str>> = Vec::new();
        for line in lines.map(str::trim_end).filter(|line| !line.is_empty()) {
            match reports.last_mut() {
                Some(report) if line.starts_with([' ', '\t']) => report.push(line),
                _ => reports.push(vec![line]),
            }
        }
        reports
    }

    fn note(self, report: &[&str]) -> Option<String> {
        let headline = report[0];
        let failures: &[&str] = match self {
            _ if self.is_oclgrind() => &["OCLGRIND FATAL", "Oclgrind:", "Undefined external"],
            _ => &["Error", "Warning", "Fatal", "Internal", "Target application", "Unable"],
        };
        if headline.starts_with("Unused memory") {
            Some(UNUSED_MEMORY.into())
        } else if self == Self::Validation {
            let error = headline.split_once("Validation Error: [ ")?.1.split(' ').next()?;
            Some(format!("the validation layer reports {error}"))
        } else if failures.iter().any(|start| headline.starts_with(start)) {
            Some(format!("{self}: {}", report.iter().take(2).map(|line| line.trim()).join(" ")))
        } else {
            None
        }
    }
}

/// The verdict and stable name of a report, if it is of a fault.
fn name_fault(report: &[&str]) -> Option<(Verdict, String)> {
    let (_, verdict, mut kind) = KINDS[HEADLINES.iter().position(|h| h.is_match(report[0]))?];
    if report.iter().any(|line| line.ends_with("is misaligned")) {
        kind = "misaligned access";
    }
    // A race has two places, named in the order in which they happened to run.
    let accesses = report.iter().take_while(|line| !line.contains("Frame:"));
    Some(match accesses.filter_map(|line| place(line)).min() {
        Some((file, line)) => (verdict, format!("{kind} at {file}:{line}")),
        None => (verdict, kind.into()),
    })
}

fn place(text: &str) -> Option<(&str, u64)> {
    let found = PLACES.iter().find_map(|place| place.captures(text))?;
    let file = found.name("file")?.as_str().rsplit(['/', '\\']).next()?;
    // The optimiser gives line 0 to an instruction that it merged from several.
    found["line"].parse().ok().filter(|&line| line > 0).map(|line| (file, line))
}

fn detail(report: &[&str]) -> String {
    // Oclgrind 21.10 follows `#line` marks for a place, but then quotes the line of that number in
    // the whole source, which is another one.
    let after_place = |at: usize| at > 0 && PLACES[0].is_match(report[at - 1]);
    // The validation layer goes on with handles, which differ from run to run.
    let told = report.iter().enumerate().take_while(|it| !it.1.starts_with("Objects:"));
    let is_noise =
        |line: &str| line.contains("(0x") && !line.contains(" at ") || line.contains("OpSource");
    let kept = told
        .filter(|&(at, line)| !after_place(at) && (at == 0 || !is_noise(line)))
        .take(DETAIL_LINES);
    kept.map(|(_, line)| FOLDERS.replace_all(line, "$1").replace('\t', "  ")).join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn labels(tool: Sanitizer, output: &str) -> Vec<String> {
        tool.read(output).faults.iter().map(Outcome::label).collect()
    }

    fn oclgrind_race(first: u32, second: u32) -> String {
        let access = |line| {
            format!(
                "\tEntity: Global(2,0,0)\n\tAt line {line} (column 6) of a/tree.cl:\n\t  wrong;\n\t\n"
            )
        };
        let (first, second) = (access(first), access(second));
        format!("\nRead-write data race at local memory address 0x18\n\t\n{first}{second}")
    }

    #[test]
    fn a_race_has_one_name_whichever_access_comes_first() {
        let output = oclgrind_race(12, 9) + &oclgrind_race(9, 12) + &oclgrind_race(0, 9);
        assert_eq!(labels(Sanitizer::Oclgrind, &output), ["race data race at tree.cl:9"]);
    }

    #[test]
    fn the_detail_drops_folders_and_the_line_that_oclgrind_misquotes() {
        let reports = Sanitizer::Oclgrind.read(&oclgrind_race(12, 9));
        let detail = reports.faults[0].detail();
        assert!(detail.contains("At line 12 (column 6) of tree.cl:"), "{detail}");
        assert!(!detail.contains("wrong"), "{detail}");
    }

    #[test]
    fn oclgrind_reports_are_told_from_other_output() {
        let output = "1 warning generated.\n\
            Invalid read of size 4 at global memory address 0x10\n\tAt line 5 (column 7) of my tree.cl:\n\
            Work-group divergence detected (barrier)\n\tAt line 7 (column 1) of fold.h:\n\
            Invalid memory load - source pointer is not aligned to the pointed type\n\tKernel: k\n";
        let expected = [
            "bad-access invalid read at my tree.cl:5",
            "race barrier divergence at fold.h:7",
            "bad-access misaligned access",
        ];
        assert_eq!(labels(Sanitizer::Oclgrind, output), expected);
    }

    #[test]
    fn compute_sanitizer_reports_are_read_in_old_and_new_shapes() {
        let output = "========= COMPUTE-SANITIZER
========= Invalid __global__ read of size 4 bytes
=========     at void fold<float>(const T1 *)+0x90 in /home/ann/fold.cu:8
=========     by thread (3,0,0) in block (0,0,0)
=========         Device Frame: outer()+0x10 in a.cu:2
=========
========= Invalid __global__ read of size 16 bytes
=========     at 0x70 in /home/ann/fold.cu:9:fold(float4 *)
=========     Address 0x7f04 is misaligned
========= Warning: Race reported between Read access at fold(int *)+0x1b0 in fold.cu:21
=========     and Write access at fold(int *)+0x250 in fold.cu:14 [7 hazards]
========= Barrier error detected. Divergent thread(s) in block.
=========     at fold(int *)+0x40 in fold.cu:30
========= Uninitialized __global__ memory read of size 4 bytes
=========     at fold(int *)+0x40
========= ERROR SUMMARY: 5 errors";
        let expected = [
            "bad-access invalid read at fold.cu:8",
            "bad-access misaligned access at fold.cu:9",
            "race data race at fold.cu:14",
            "race barrier divergence at fold.cu:30",
            "bad-access uninitialised read",
        ];
        assert_eq!(labels(Sanitizer::Memcheck, output), expected);
        let reports = Sanitizer::Memcheck.read(output);
        assert!(reports.notes.is_empty());
        assert!(reports.faults.iter().all(|fault| !fault.detail().contains("/home")));
    }

    #[test]
    fn unused_memory_and_failures_of_the_tool_are_notes() {
        let output = "========= COMPUTE-SANITIZER
=========  Unused memory in allocation 0x7f00 of size 767 bytes
=========     Not written 763 bytes between offsets 0x4 (0x7f04) and 0x2fe (0x81fe)
=========  Unused memory in allocation 0x9f00 of size 8 bytes
========= Error: Device not supported. Please refer to the documentation
========= ERROR SUMMARY: 3 errors";
        let Reports { faults, notes } = Sanitizer::Initcheck.read(output);
        assert!(faults.is_empty());
        assert_eq!(notes.len(), 2);
        assert!(notes[0].contains("harmless") && notes[1].contains("Device not supported"));
    }
}
