//! Tests of the reports that need no browser.

use std::fs;

use itertools::Itertools;
use serde_json::{Value, json};
use tempfile::{TempDir, tempdir};

use super::*;
use crate::model::case::AUTO;
use crate::model::finding::Status;
use crate::model::outcome::{Outcome, Verdict};
use crate::store::tests::{add, case, sample};
use crate::store::{CaseFile, Command, Record};

pub const HOSTILE: &str = "=</script><script>window.ran=1</script> */ $(id) `x` it's";

pub fn written(record: &Record) -> TempDir {
    let dir = tempdir().unwrap();
    write_all(dir.path(), record).unwrap();
    crate::store::write_summary(dir.path(), record).unwrap();
    dir
}

fn read(dir: &TempDir, name: &str) -> String {
    fs::read_to_string(dir.path().join(name)).unwrap()
}

fn small_sweep() -> Record {
    sample(Command::Sweep, "halving", &[125_000, 1000], &[128, 1 << 20, 8, 100, AUTO])
}

#[test]
fn a_matrix_has_its_sizes_and_group_sizes_in_numeric_order() {
    let mut record = small_sweep();
    add(&mut record, "halving", [case(5, 8)]);
    let dir = written(&record);
    assert_eq!(
        read(&dir, "matrices/halving_pocl-0_i32_sum.csv"),
        "size,auto,8,100,128,1048576\n5,,pass,,,\n\
         1000,pass,pass,mismatch,pass,refused\n125000,pass,pass,mismatch,pass,refused\n"
    );
    assert_eq!(read(&dir, "matrices/halving_pocl-0_overview.csv"), "type,sum\ni32,mismatch\n");
}

#[test]
fn targets_with_like_or_awkward_names_get_files_of_their_own() {
    let mut record = Record::new(Command::Sweep, 1);
    for name in ["a/b", "a-b", "A b", "../..", "核", &"long".repeat(100)] {
        add(&mut record, name, [case(1, 1)]);
    }
    let dir = written(&record);
    let files = fs::read_dir(dir.path().join("matrices")).unwrap();
    assert_eq!(
        files.map(|file| file.unwrap().file_name().to_ascii_lowercase()).unique().count(),
        12
    );
}

#[test]
fn the_summary_has_the_fields_that_scripts_rely_on() {
    let summary: Value = read(&written(&small_sweep()), "summary.json").parse().unwrap();
    assert_eq!((&summary["format"], &summary["cases"]), (&json!(1), &json!(8)));
    assert_eq!(summary["verdicts"], json!({"pass": 6, "mismatch": 2, "refused": 2}));
    assert_eq!(summary["limits"][0]["value"], 4096);
    let wanted = json!({
        "id": "halving-1a2b3c", "verdict": "mismatch", "target": "halving", "device": "pocl:0",
        "type": "i32", "op": "sum", "size": 3, "wg": 3, "status": "new", "passes_when": "pow2(wg)",
        "expected": "3", "actual": "2", "types": ["i32"], "reproduced": "yes",
    });
    for (key, value) in wanted.as_object().unwrap() {
        assert_eq!(&summary["findings"][0][key], value, "{key}");
    }
}

#[test]
fn a_finding_gets_an_issue_and_a_case_that_reads_back() {
    let record = small_sweep();
    let dir = written(&record);
    let issue = read(&dir, "findings/halving-1a2b3c/README.md");
    for part in [
        "# halving: mismatch for i32 sum, size 3, wg 3\n",
        "sh run.sh",
        "it showed the fault",
        "foldfuzz replay case.toml --device pocl:0",
        "**hit rate:** 10 of 10 runs",
        "**passes when:** `pow2(wg)`",
        "| 3 | pass | pass | **mismatch** | pass | pass |",
        "**compute units:** 8",
        "-DWG=3",
    ] {
        assert!(issue.contains(part), "no {part} in\n{issue}");
    }
    let file = CaseFile::read(&dir.path().join("findings/halving-1a2b3c/case.toml")).unwrap();
    assert_eq!(file.test, record.findings[0].test);
}

#[test]
fn names_and_logs_stay_text_and_the_home_path_stays_private() {
    let secret = dirs::home_dir().unwrap().join("private").display().to_string();
    let mut record = sample(Command::Sweep, HOSTILE, &[3], &[3]);
    record.targets[0].origin = secret.clone();
    record.devices[0].address.icd = Some(secret.clone());
    let log = format!("```\n<b>\x1b[2J{secret}/k.cl");
    record.findings[0].outcome = Outcome::because(Verdict::BuildError, log);
    let dir = written(&record);
    let issue = read(&dir, "findings/halving-1a2b3c/README.md");
    assert!(issue.contains(r"\<script\>") && issue.contains(r"\`x\`"), "{issue}");
    assert!(issue.contains("````text\n```\n<b> [2J~/private/k.cl\n````"), "{issue}");
    assert!(issue.contains("--runtime pocl=\"$HOME\"/private --device pocl:0"), "{issue}");
    let finding = ["README.md", "case.toml"].map(|name| format!("findings/halving-1a2b3c/{name}"));
    for name in [&finding[0], &finding[1], "junit.xml", "report.html"] {
        let text = read(&dir, name).replace("&#x2f;", "/");
        assert!(!text.contains(&secret) && !text.contains("<script>window"), "{name}");
    }
    assert!(!console(&record, false).contains('\x1b'));
}

#[test]
fn an_id_that_is_a_path_is_refused() {
    let (dir, mut record) = (tempdir().unwrap(), small_sweep());
    record.findings[0].id = "../x".into();
    assert!(write_all(dir.path(), &record).unwrap_err().to_string().contains("not a finding's id"));
}

#[test]
fn only_a_new_finding_fails_in_junit() {
    let mut record = small_sweep();
    add(&mut record, "sound", [case(4, 4)]);
    for (status, failures) in [(Status::New, 1), (Status::Known, 0), (Status::Fixed, 0)] {
        record.findings[0].status = status;
        let xml = junit::xml(&record).unwrap();
        assert_eq!(
            (xml.matches("<testcase").count(), xml.matches("<failure").count()),
            (3, failures)
        );
    }
}

#[test]
fn the_terminal_spells_a_small_matrix_out_and_colour_changes_no_text() {
    let record = small_sweep();
    let text = console(&record, false);
    assert!(text.contains("1000       pass      pass  mismatch      pass   refused\n"), "{text}");
    assert!(text.contains("folder       findings/halving-1a2b3c\n"), "{text}");
    assert!(text.ends_with(": 1 finding\n"), "{text}");
    let coloured = console(&record, true);
    assert!(coloured != text && ::console::strip_ansi_codes(&coloured) == text);
}

#[test]
fn a_matrix_of_any_shape_fits_the_terminal_and_shows_a_failure() {
    let sizes = (0..100).chain([5000, 1 << 24, 1 << 30, 1 << 40]).collect_vec();
    for mode in [Command::Run, Command::Sweep] {
        for wgs in [0..=20, 1..=64, 0..=5000, 90..=200] {
            let mut record = sample(mode, "halving", &sizes, &wgs.collect_vec());
            record.findings.clear();
            let text = console(&record, false);
            let matrix = text.split("\n\n").next().unwrap();
            assert!(matrix.lines().all(|line| line.len() <= 100), "{text}");
            assert!(matrix.lines().count() < 25 && matrix.contains("mismatch"), "{text}");
        }
    }
}

#[test]
fn an_empty_record_gives_every_report() {
    let record = Record::new(Command::Run, 1);
    assert!(read(&written(&record), "report.html").contains("No case could be judged"));
    assert_eq!(console(&record, false), "0 cases in 0.0 s, seed 1: no findings so far\n");
}
