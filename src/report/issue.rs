//! A finding's `README.md`: an issue that is ready to paste.

use itertools::Itertools;

use super::account::{self, Fact, line};
use super::{command, excerpt};
use crate::model::adapter::Program;
use crate::model::finding::{Comparison, Finding, Neighbourhood};
use crate::model::plan::Plan;
use crate::spec::Target;
use crate::store::{Record, hide_home};

const MAX_LOG_LINES: usize = 60;

pub fn markdown(record: &Record, finding: &Finding) -> String {
    let mut blocks = vec![format!("# {}", escape(&finding.title()))];
    blocks.extend(finding.explanation.iter().map(|sentence| escape(sentence)));
    let lowered = lower(record, finding);

    let replay = line(&command::replay(record, finding, "case.toml"));
    blocks.extend([
        "## Steps to reproduce".into(),
        "In this folder, which has its own copy of the code, and without foldfuzz:".into(),
        fenced("sh", &line(&command::reproduce(record, finding))),
        format!(
            "It exits 1 when the fault shows, 0 when it does not, and 2 when it cannot tell, as when the \
             device is missing. `--device TEXT` tries another device. {}",
            escape(&account::confirmation(finding))
        ),
        "With foldfuzz:".into(),
        fenced("sh", &replay),
        "## What happens".into(),
    ]);
    let mut facts = vec![Fact::prose("verdict", finding.outcome.label())];
    facts.push(Fact::prose("case", &finding.test));
    if let Some(((target, plan), case)) = lowered.as_ref().zip(finding.test.case()) {
        facts.extend(
            target.function_called(case.variant.op).map(|name| Fact::code("function", name)),
        );
        facts.extend(
            plan.launches().iter().take(3).map(|it| Fact::prose("launch", excerpt::launch(it))),
        );
    }
    facts.extend(account::facts(finding, None));
    blocks.push(list(&facts));
    let log = account::lines(finding.outcome.detail(), MAX_LOG_LINES);
    if !log.is_empty() {
        blocks.push(fenced("text", &log.join("\n")));
    }

    for series in &finding.series {
        blocks.push(format!("![A plot of {0}]({0}.svg)", series.quantity));
    }
    if !finding.neighbourhood.rows.is_empty() {
        blocks.extend(["## Around the failure".into(), table(finding)]);
    }
    if !finding.comparisons.is_empty() {
        blocks.extend(["## What else was tried".into(), comparisons(record, finding)]);
    }
    if let Some((target, plan)) = lowered.as_ref().filter(|it| !it.0.text.source.is_empty()) {
        let (text, whole) = excerpt::source(target, plan);
        let title = if target.is_library() { "## The call" } else { "## The kernel" };
        let python =
            plan.call().is_some_and(|call| matches!(call.adapter.program, Program::Python(_)));
        blocks.extend([
            title.into(),
            fenced(if python { "python" } else { "cpp" }, &hide_home(&text)),
        ]);
        blocks.extend((!whole).then(|| "The rest of the source is in this folder.".into()));
    }
    blocks.extend(["## Environment".into(), list(&setting(record, finding, lowered.as_ref()))]);
    blocks.join("\n\n") + "\n"
}

/// The failing case's target and plan, if the stored target still lowers it.
fn lower(record: &Record, finding: &Finding) -> Option<(Target, Plan)> {
    let target = Target::new(record.target(&finding.target)?.clone()).ok()?;
    let plan = target.lower(finding.test.case()?, record.device(&finding.device)?).ok()?;
    Some((target, plan))
}

fn comparisons(record: &Record, finding: &Finding) -> String {
    let row = |Comparison { setting, device, verdict }: &Comparison| {
        let device = device.as_ref().and_then(|id| record.device(id));
        let driver = device.map(|it| format!(" ({}, driver {})", it.platform, it.driver));
        format!("| {} | {verdict} |", escape(&(setting.clone() + &driver.unwrap_or_default())))
    };
    format!(
        "| the same case | verdict |\n| --- | --- |\n{}",
        finding.comparisons.iter().map(row).join("\n")
    )
}

fn setting(record: &Record, finding: &Finding, lowered: Option<&(Target, Plan)>) -> Vec<Fact> {
    let version = lowered.and_then(|it| it.0.library_version());
    let mut facts = Vec::from_iter(version.map(|it| Fact::prose("library", it.replace(',', ", "))));
    if let Some(device) = record.device(&finding.device) {
        facts.extend([
            Fact::prose("device", format!("{} ({}, {})", device.name, device.id, device.kind)),
            Fact::prose("platform", format!("{} ({})", device.platform, device.api)),
            Fact::prose("driver", &device.driver),
            Fact::prose("compute units", device.compute_units),
        ]);
    }
    facts.extend(lowered.and_then(|it| build_options(&it.1)));
    let variables = record.environment.iter();
    facts.extend(variables.map(|(name, value)| Fact::code("variable", format!("{name}={value}"))));
    let Record { version, command, seed, .. } = record;
    facts.push(Fact::prose("found by", format!("foldfuzz {version}, {command} with seed {seed}")));
    facts.push(Fact::code("finding", &finding.id));
    facts
}

fn build_options(plan: &Plan) -> Option<Fact> {
    let options = plan.launches().iter().map(|launch| &launch.kernel.options);
    let options =
        options.chain(plan.call().map(|call| &call.adapter.options)).map(|it| it.join(" "));
    match options.unique().join("; ").as_str() {
        "" => plan.call().is_none().then(|| Fact::prose("build options", "none")),
        options => Some(Fact::code("build options", options)),
    }
}

fn list(facts: &[Fact]) -> String {
    let show = |fact: &Fact| if fact.code { code(&fact.text) } else { escape(&fact.text) };
    facts.iter().map(|fact| format!("- **{}:** {}", fact.name, show(fact))).join("\n")
}

fn table(finding: &Finding) -> String {
    let (Neighbourhood { sizes, wgs, rows }, [down, across]) =
        (&finding.neighbourhood, account::sides(finding));
    let head =
        account::columns(finding).iter().map(|value| format!("{across} {value}")).join(" | ");
    let body = sizes.iter().zip(rows).map(|(size, row)| {
        let mut cells =
            row.iter().map(|v| if v.is_finding() { format!("**{v}**") } else { v.to_string() });
        format!("| {size} | {} |", cells.join(" | "))
    });
    format!("| {down} | {head} |\n| ---: |{}\n{}", " --- |".repeat(wgs.len()), body.format("\n"))
}

/// One line in which nothing is markup.
pub(super) fn escape(text: &str) -> String {
    let mut escaped = String::new();
    for c in line(text).trim().chars() {
        if r"\`*_[]<>&#~$@|".contains(c) || escaped.is_empty() && "-+=".contains(c) {
            escaped.push('\\');
        }
        escaped.push(c);
    }
    escaped
}

/// At least `least` backticks, and more than the text has in a row.
fn ticks(text: &str, least: usize) -> String {
    let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    "`".repeat(least.max(longest + 1))
}

pub(super) fn code(text: &str) -> String {
    let (ticks, space) = (ticks(text, 1), if text.contains('`') { " " } else { "" });
    format!("{ticks}{space}{text}{space}{ticks}")
}

fn fenced(language: &str, text: &str) -> String {
    let ticks = ticks(text, 3);
    format!("{ticks}{language}\n{text}\n{ticks}")
}
