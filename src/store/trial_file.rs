//! A probe's `case.toml`: one trial.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{FORMAT, check_format};
use crate::model::finding::Finding;
use crate::model::trial::{Capacity, Fill, Soak, Trial};

#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Keys {
    format: Option<u32>,
    target: Option<String>,
    finding: Option<String>,
    verdict: Option<String>,
    fill: Option<Fill>,
    soak: Option<Soak>,
    capacity: Option<Capacity>,
}

/// The trial in a case file. `None` means that the file is not a probe's, or is no TOML at all.
pub fn read_trial(path: &Path) -> Result<Option<Trial>> {
    let Ok(bytes) = fs::read(path) else { return Ok(None) };
    parse(&encoding_rs::UTF_8.decode(&bytes).0)
        .with_context(|| format!("cannot read the case file {}", path.display()))
}

fn parse(text: &str) -> Result<Option<Trial>> {
    let table = text.parse::<toml::Table>().unwrap_or_default();
    let target = table.get("target").and_then(toml::Value::as_str).unwrap_or_default();
    let names = ["fill", "soak", "capacity"];
    if !names.iter().any(|&name| table.contains_key(name) || target == format!("probe/{name}")) {
        return Ok(None);
    }
    check_format(table.get("format").and_then(toml::Value::as_integer).unwrap_or(0).max(0) as u64)?;
    let Keys { fill, soak, capacity, .. } = toml::from_str(text)?;
    let trials = [fill.map(Trial::Fill), soak.map(Trial::Soak), capacity.map(Trial::Capacity)];
    let Ok(trial) = trials.into_iter().flatten().exactly_one() else {
        bail!("it needs exactly one of the tables [fill], [soak] and [capacity]");
    };
    let own = trial.probe().target();
    ensure!(target.is_empty() || target == own, "its `target` must be \"{own}\"");
    trial.check().map_err(anyhow::Error::msg)?;
    Ok(Some(trial))
}

/// The file's text, with the id and verdict of the finding that the trial came from.
pub fn trial_text(trial: Trial, finding: &Finding) -> Result<String> {
    let mut keys = Keys {
        format: Some(FORMAT),
        target: Some(trial.probe().target()),
        finding: Some(finding.id.clone()),
        verdict: Some(finding.verdict().to_string()),
        ..Keys::default()
    };
    match trial {
        Trial::Fill(fill) => keys.fill = Some(fill),
        Trial::Soak(soak) => keys.soak = Some(soak),
        Trial::Capacity(capacity) => keys.capacity = Some(capacity),
    }
    Ok(toml::to_string(&keys)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_trial_that_would_misuse_its_call_is_refused_with_the_cause() {
        let fill = "[fill]\ncall = 'clEnqueueFillBuffer'\nmemory = 'buffer'\n";
        for (text, cause) in [
            (format!("{fill}size = 12\npattern = 12"), "must be one of [1, 2, 4"),
            (format!("{fill}size = 6\npattern = 4"), "multiples of `pattern`"),
            (format!("{fill}size = 8\npattern = 4\nofset = 4"), "unknown field `ofset`"),
            ("target = 'probe/soak'".into(), "exactly one of the tables"),
            ("[capacity]\nmemory = 'svm'\nparts = 0\nsize = 512".into(), "`parts` must be"),
        ] {
            let error = format!("{:#}", parse(&text).unwrap_err());
            assert!(error.contains(cause), "{error}");
        }
        assert!(parse("type = 'i32'").unwrap().is_none());
    }
}
