//! The short accounts of a night: `summary.md`, and the text of `diff`.

use itertools::Itertools;

use super::account::{self, count, line};
use super::issue::{code, escape};
use crate::model::finding::{Finding, Status};
use crate::store::{Record, TargetCoverage};

const STATUSES: [Status; 3] = [Status::New, Status::Known, Status::Fixed];

/// The most findings that are listed, since a summary may be sent as mail.
const MAX_LINES: usize = 20;

fn having(record: &Record, status: Status) -> impl Iterator<Item = &Finding> {
    record.findings.iter().filter(move |finding| finding.status == status)
}

fn tally(record: &Record) -> String {
    STATUSES.map(|status| format!("{} {status}", having(record, status).count())).join(", ")
}

/// Each finding with its status and the reasons for it, the new ones first.
pub fn changes(record: &Record) -> String {
    let entry = |finding: &Finding| {
        let Finding { status, id, .. } = finding;
        let head = format!("{:5} {id}  {}", status.to_string(), finding.title());
        [head].into_iter().chain(record.remarks(finding)).map(|text| line(&text)).join("\n      ")
    };
    let findings = STATUSES.into_iter().flat_map(|status| having(record, status)).map(entry);
    let alerts = [record.unchecked(), record.tracking.alerts()].concat();
    let alerts = alerts.iter().map(|alert| line(alert));
    findings.chain(alerts).chain([tally(record)]).join("\n")
}

fn section(title: &str, items: impl Iterator<Item = String>) -> Option<String> {
    let mut items = items.map(|item| format!("- {item}"));
    let shown = items.by_ref().take(MAX_LINES).join("\n");
    let more = match items.count() {
        0 => String::new(),
        more => format!("\n- and {more} more, in `report.html`"),
    };
    (!shown.is_empty()).then(|| format!("## {title}\n\n{shown}{more}"))
}

pub fn markdown(record: &Record, coverage: &[TargetCoverage]) -> String {
    let prose = |text: &str| escape(&line(text));
    let devices = record.devices.iter().map(|device| prose(&device.id)).join(", ");
    let (cases, Record { seconds, seed, .. }) = (count(record.cases(), "case"), record);
    let ending = if record.checkpoint.finished { "" } else { " The run did not finish." };
    let entry = |finding: &Finding| {
        let rule = finding
            .passes_when
            .iter()
            .map(|rule| format!("{} {}", super::account::rule_words(finding), code(rule)));
        let remarks = record.remarks(finding).into_iter().map(|remark| prose(&remark));
        let (id, title, device) = (&finding.id, finding.title(), &finding.device);
        let head = format!("{} {} on {}", code(&line(id)), prose(&title), prose(device));
        [head].into_iter().chain(rule).chain(remarks).join("; ")
    };
    let leads = |finding: &&Finding| record.leader(finding).is_none();
    let unreached = coverage.iter().filter(|covered| covered.cases == 0);
    let unreached = unreached.map(|c| prose(&format!("{} on {}", c.target, c.device)));
    let all_axes = || coverage.iter().flat_map(|covered| &covered.axes);
    let gap = |name: &String| {
        let axes = || all_axes().filter(move |axis| axis.name == *name);
        let nowhere = |class: &&String| axes().all(|axis| !axis.tried.contains(class));
        let classes = axes().flat_map(|axis| &axis.untried).unique().filter(nowhere).join(", ");

        (!classes.is_empty()).then(|| format!("{name}: {}", prose(&classes)))
    };
    let blocks = [
        Some(format!("# foldfuzz: {}", tally(record))),
        Some(format!("{cases} in {seconds:.0} s on {devices}, with seed {seed}.{ending}")),
        section("Could not check", record.unchecked().iter().map(|reason| prose(reason))),
        section("Attention", record.tracking.alerts().iter().map(|alert| prose(alert))),
        section(
            "Targets that could not run",
            record
                .tracking
                .broken
                .values()
                .map(|error| account::lines(error, 8).iter().map(|it| code(it)).join("  \n  ")),
        ),
        section("New", having(record, Status::New).filter(leads).map(entry)),
        section("Fixed", having(record, Status::Fixed).map(entry)),
        section("Known", having(record, Status::Known).filter(leads).map(entry)),
        section("No case judged", unreached),
        section(
            "Not tried on any target",
            all_axes().map(|axis| &axis.name).unique().filter_map(gap),
        ),
        section("Untried", record.untried().iter().map(|sentence| prose(sentence))),
        section("Notes", record.notes.iter().map(|note| prose(note))),
    ];
    blocks.into_iter().flatten().join("\n\n") + "\n"
}
