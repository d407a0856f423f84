//! The part of a finding's report that shows the code under test, and how it was launched.

use itertools::Itertools;

use crate::model::language::Language;
use crate::model::plan::{Launch, Plan};
use crate::spec::Target;

/// A source of more lines than this is cut down to its kernel.
const MAX_LINES: usize = 120;

/// The source, or as much of it as holds the first kernel, and whether that is all of it.
pub fn source(target: &Target, plan: &Plan) -> (String, bool) {
    let text =
        plan.launches().first().map_or(target.text.source.as_str(), |launch| &launch.kernel.source);
    if target.language() == Some(Language::SpirV) {
        return ("// The shader is SPIR-V.".into(), false);
    }
    let text = crate::spec::unmarked(text);
    let lines = text.trim().lines().collect_vec();
    if lines.len() <= MAX_LINES {
        return (lines.join("\n"), true);
    }
    let name = plan
        .launches()
        .first()
        .and_then(|it| it.kernel.name.split('<').next()?.rsplit("::").next());
    let opening = format!("{}(", name.unwrap_or("reduce"));
    let start = lines.iter().position(|line| line.contains(&opening)).unwrap_or(0);
    let own = lines[start..].iter().take_while_inclusive(|line| !line.starts_with('}'));
    (own.take(MAX_LINES).join("\n"), false)
}

/// A launch in words, such as `fold with a global size of 6 in groups of 3`.
pub fn launch(launch: &Launch) -> String {
    let geometry = &launch.geometry;
    let sides = |sides: [u64; 3]| sides[..geometry.dimensions].iter().join(" x ");
    let groups = geometry.block.map_or("the runtime's choice".into(), sides);
    let local = Some(launch.local_bytes())
        .filter(|&bytes| bytes > 0)
        .map(|bytes| format!(", and {bytes} bytes of local memory"));
    let subgroups = launch.kernel.subgroup.map(|size| format!(" and subgroups of {size}"));
    let groups = groups + &subgroups.unwrap_or_default();
    format!(
        "{} with a global size of {} in groups of {groups}{}",
        launch.kernel.name,
        sides(geometry.items),
        local.unwrap_or_default()
    )
}
