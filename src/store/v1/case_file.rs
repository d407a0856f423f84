//! `case.toml`: one whole test, and the target that it is for.

use std::path::Path;

use anyhow::{Context, Error, Result, anyhow, ensure};
use serde::{Deserialize, Serialize};
use toml::Table;

use super::case::{StoredCase, StoredTest, StoredTrial};
use super::form::Form;
use super::versioned::{FORMAT, versioned_table};
use crate::model::case::Case;
use crate::model::finding::{Finding, Test};
use crate::model::trial::{Probe, Trial};
use crate::store::text::hide_home;
use crate::system::files::{MAX_TEXT_BYTES, read_text};

#[derive(Clone, Debug, PartialEq)]
pub struct CaseFile {
    /// A built-in's name, or the path of a target file.
    pub target: Option<String>,
    pub test: Test,
    /// Cases to run first, in the same process.
    pub before: Vec<Case>,
    /// Whether the file gives an input. If not, the case holds zeros.
    pub has_input: bool,
}

/// The keys of a file, beside those of its [`StoredCase`].
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct CaseKeys {
    format: u64,
    target: Option<String>,
    finding: String,
    verdict: String,
    /// Read apart, since a flattened field would let a misspelt key pass.
    #[serde(flatten, skip_deserializing)]
    test: Option<StoredTest>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    before: Vec<StoredCase>,
}

const FILE_KEYS: [&str; 5] = ["format", "target", "finding", "verdict", "before"];

fn read_trial(tables: Table, target: Option<&str>) -> Result<Trial> {
    let need = "it needs exactly one of the tables [fill], [soak] and [capacity], and no case";
    ensure!(tables.len() == 1, need);
    let trial: Trial = tables.try_into::<StoredTrial>()?.live().map_err(Error::msg)?;
    let own = trial.probe().target();
    ensure!(target.is_none_or(|target| target == own), "its `target` must be \"{own}\"");
    trial.check().map(|()| trial).map_err(Error::msg)
}

impl CaseFile {
    pub fn read(path: &Path) -> Result<Self> {
        let file = Self::parse(&read_text(path, MAX_TEXT_BYTES)?);
        let file = file.with_context(|| format!("cannot read the case file {}", path.display()))?;
        Ok(Self { target: file.target.map(|target| resolve(target, path)), ..file })
    }

    pub fn parse(text: &str) -> Result<Self> {
        let mut rest = versioned_table(text)?;
        ensure!(!rest.contains_key("types"), "it is a target file; `foldfuzz run` takes those");
        let CaseKeys { target, before, .. } = toml::from_str(text)?;
        rest.retain(|key, _| !FILE_KEYS.contains(&key));
        let has_input = rest.contains_key("input");
        let is_trial = rest.keys().any(|key| key.parse::<Probe>().is_ok());
        let test = if is_trial || target.as_deref().and_then(Probe::of_target).is_some() {
            Test::Probe(read_trial(rest, target.as_deref())?)
        } else {
            Test::Reduction(rest.try_into::<StoredCase>()?.live().map_err(Error::msg)?)
        };
        let before = before.live().map_err(|error| anyhow!("in [[before]]: {error}"))?;
        Ok(Self { target, test, before, has_input })
    }

    /// The file of a finding's smallest test; `origin` names its target on a command line.
    pub fn text(finding: &Finding, origin: Option<&str>) -> Result<String> {
        let private =
            |path: &str| if path.starts_with('/') { hide_home(path) } else { path.into() };
        Ok(toml::to_string(&CaseKeys {
            format: FORMAT,
            target: finding.test.trial().map(|it| it.probe().target()).or(origin.map(private)),
            finding: finding.id.clone(),
            verdict: Form::of(&finding.verdict()),
            test: Some(Form::of(&finding.test)),
            before: Form::of(&finding.before),
        })?)
    }
}

fn resolve(target: String, file: &Path) -> String {
    let path = match target.strip_prefix("~/") {
        Some(rest) => dirs::home_dir().map(|home| home.join(rest)),
        None => Some(file.with_file_name(&target)).filter(|beside| beside.is_file()),
    };
    path.map_or(target, |path| path.to_string_lossy().into())
}
