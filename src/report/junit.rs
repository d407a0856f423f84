//! `junit.xml`: a suite for each device, with a test for each target and each finding.

use std::collections::BTreeMap;
use std::time::Duration;

use itertools::Itertools;
use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};

use super::account::{self, line};
use crate::model::finding::{Finding, Status};
use crate::model::outcome::Verdict;
use crate::model::trial::Tried;
use crate::store::{Matrix, Record};

pub fn xml(record: &Record) -> anyhow::Result<String> {
    let targets = record.matrices.by_target_and_device();
    let tests = (record.findings.iter().map(|f| (&f.device, of_finding(record, f))))
        .chain(targets.map(|group| (&group[0].device, of_target(record, group))));
    let probed =
        record.trials.chunk_by(|a, b| a.device == b.device && a.trial.probe() == b.trial.probe());
    let tests = tests.chain(probed.map(|trials| (&trials[0].device, of_probe(trials))));
    let mut suites = BTreeMap::new();
    for (device, test) in tests {
        suites.entry(device).or_insert_with(|| TestSuite::new(line(device))).add_test_case(test);
    }
    let mut report = Report::new("foldfuzz");
    report.set_time(Duration::try_from_secs_f64(record.seconds).unwrap_or_default());
    report.add_test_suites(suites.into_values());
    for (target, error) in &record.tracking.broken {
        let mut status = TestCaseStatus::non_success(NonSuccessKind::Error);
        status.set_message(line(error)).set_description(account::lines(error, 40).join("\n"));
        let mut suite = TestSuite::new("targets");
        suite.add_test_case(TestCase::new(line(target), status));
        report.add_test_suite(suite);
    }
    for reason in record.unchecked() {
        let mut suite = TestSuite::new("could not check");
        let status = TestCaseStatus::non_success(NonSuccessKind::Error);
        suite.add_test_case(TestCase::new(line(&reason), status));
        report.add_test_suite(suite);
    }
    for alert in record.tracking.alerts() {
        let mut suite = TestSuite::new("attention");
        suite.add_test_case(TestCase::new(line(&alert), TestCaseStatus::skipped()));
        report.add_test_suite(suite);
    }
    Ok(report.to_string()?)
}

/// A finding fails if it sets the exit status.
fn of_finding(record: &Record, finding: &Finding) -> TestCase {
    let mut status = match finding.status {
        _ if record.tracking.fails(finding) => TestCaseStatus::non_success(NonSuccessKind::Failure),
        Status::New | Status::Known => TestCaseStatus::skipped(),
        Status::Fixed => TestCaseStatus::success(),
    };
    let facts = account::facts(finding, account::compared(finding))
        .into_iter()
        .map(|f| format!("{}: {}", f.name, f.text));
    let remarks = record.remarks(finding);
    let explanation = remarks.iter().chain(&finding.explanation).map(|sentence| line(sentence));
    status.set_type(finding.verdict().to_string());
    status.set_message(line(&format!("{} finding: {}", finding.status, finding.title())));
    status.set_description(explanation.chain(facts).join("\n"));
    let mut test = TestCase::new(line(&finding.id), status);
    test.set_classname(line(&finding.target));
    test
}

fn of_target(record: &Record, group: &[Matrix]) -> TestCase {
    let cases: u64 = group.iter().filter(|it| it.is_main()).map(|matrix| matrix.cases).sum();
    let worst = group.iter().filter_map(|m| record.matrices.worst(m)).map(|l| l.verdict).max();
    of_cases(&group[0].target, cases, worst)
}

fn of_probe(trials: &[Tried]) -> TestCase {
    let verdicts = trials.iter().map(|tried| tried.outcome.verdict);
    let judged = verdicts.clone().filter(|verdict| verdict.is_judged()).count();
    of_cases(&trials[0].trial.probe().target(), judged as u64, verdicts.max())
}

fn of_cases(target: &str, cases: u64, worst: Option<Verdict>) -> TestCase {
    let mut status = TestCaseStatus::skipped();
    match worst {
        Some(verdict) if verdict.is_finding() => {
            status.set_message("some cases failed; each cause is a test of its own");
        }
        _ if cases == 0 => {
            status.set_message("no case could be judged");
        }
        _ => status = TestCaseStatus::success(),
    }
    let mut test = TestCase::new("cases", status);
    test.set_classname(line(target)).set_assertions(cases as usize);
    test
}
