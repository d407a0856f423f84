//! `case.toml`: one whole case, and the target that it is for.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use serde::{Deserialize, Serialize};

use super::{FORMAT, check_format, hide_home, write_file};
use crate::model::case::{Case, StoredCase, StoredWg};
use crate::model::finding::Finding;

#[derive(Clone, Debug, PartialEq)]
pub struct CaseFile {
    /// A built-in's name, or the path of a target file.
    pub target: Option<String>,
    pub case: Case,
    /// Cases to run first, in the same process.
    pub before: Vec<Case>,
    /// Whether the file gives an input. If not, `case` holds zeros.
    pub has_input: bool,
}

/// The file's keys. A flattened [`StoredCase`] would cost errors their line and let typos pass.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Keys {
    format: Option<u32>,
    target: Option<String>,
    finding: Option<String>,
    verdict: Option<String>,
    #[serde(rename = "type")]
    element: String,
    op: String,
    size: u64,
    wg: StoredWg,
    input: Option<String>,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    axes: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    before: Vec<StoredCase>,
}

impl CaseFile {
    pub fn read(path: &Path) -> Result<Self> {
        Self::parse(path).with_context(|| format!("cannot read the case file {}", path.display()))
    }

    fn parse(path: &Path) -> Result<Self> {
        #[derive(Deserialize)]
        struct Header {
            format: Option<u64>,
            types: Option<toml::Value>,
        }
        let bytes = fs::read(path)?;
        // This drops a byte order mark, and follows one that says UTF-16.
        let text = encoding_rs::UTF_8.decode(&bytes).0;
        let Header { format, types } = toml::from_str(&text)?;
        check_format(format.unwrap_or_default())?;
        ensure!(types.is_none(), "it is a target file; `foldfuzz run` takes those");
        let Keys { target, element, op, size, wg, input, axes, before, .. } =
            toml::from_str(&text)?;
        let has_input = input.is_some();
        let input = input.unwrap_or_else(|| "all 0".into());
        let case = Case::try_from(&StoredCase { element, op, size, wg, input, axes });
        let before = before.iter().zip(1..).map(|(stored, number)| {
            Case::try_from(stored).map_err(|error| anyhow!("in [[before]] {number}: {error}"))
        });
        Ok(Self {
            target: target.map(|target| resolve(target, path)),
            case: case.map_err(anyhow::Error::msg)?,
            before: before.collect::<Result<_>>()?,
            has_input,
        })
    }

    /// A finding's smallest case; `origin` names its target on a command line.
    pub fn of(finding: &Finding, origin: Option<&str>) -> Self {
        let (case, before) = (finding.case.clone(), finding.before.clone());
        Self { target: origin.map(Into::into), case, before, has_input: true }
    }

    /// The file's text, with the id and verdict of the finding that it came from.
    pub fn text(&self, finding: Option<&Finding>) -> Result<String> {
        let StoredCase { element, op, size, wg, input, axes } = (&self.case).into();
        Ok(toml::to_string(&Keys {
            format: Some(FORMAT),
            target: self
                .target
                .clone()
                .map(|path| if path.starts_with('/') { hide_home(&path) } else { path }),
            finding: finding.map(|finding| finding.id.clone()),
            verdict: finding.map(|finding| finding.verdict().to_string()),
            element,
            op,
            size,
            wg,
            input: self.has_input.then_some(input),
            axes,
            before: self.before.iter().map(Into::into).collect(),
        })?)
    }

    pub fn write(&self, path: &Path, finding: Option<&Finding>) -> Result<()> {
        write_file(path, self.text(finding)?)
    }
}

fn resolve(target: String, file: &Path) -> String {
    let path = match target.strip_prefix("~/") {
        Some(rest) => dirs::home_dir().map(|home| home.join(rest)),
        None => Some(file.with_file_name(&target)).filter(|beside| beside.is_file()),
    };
    path.map_or(target, |path| path.to_string_lossy().into())
}
