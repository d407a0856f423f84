//! The campaign file: what a night tests, for how long, and where its results are kept.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::num::{NonZeroU64, NonZeroUsize};
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use itertools::Itertools;
use serde::de::Error;
use serde::{Deserialize, Deserializer};

use super::args::{Flags, parse_bytes, parse_runtime, parse_time};
use crate::campaign::Nights;
use crate::model::element::Element;
use crate::model::operator::Operator;
use crate::model::trial::Probe;
use crate::probe::Skip;
use crate::spec::List;
use crate::store::{self, Probes};
use crate::system::files::{MAX_TEXT_BYTES, canonical, read_text};
use crate::worker::NamedRuntime;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Accepted {
    id: String,
    reason: String,
}

#[derive(Deserialize)]
struct DimValues(#[serde(deserialize_with = "sizes")] Option<List>);

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct CampaignFile {
    format: Option<u64>,
    /// Target files and built-in names; if the key is left out, the built-in kernels.
    targets: Option<Vec<String>>,
    devices: Vec<String>,
    runtimes: BTreeMap<String, String>,
    #[serde(deserialize_with = "time")]
    time: Option<Duration>,
    cases: Option<NonZeroU64>,
    #[serde(deserialize_with = "names")]
    types: Vec<Element>,
    #[serde(deserialize_with = "names")]
    ops: Vec<Operator>,
    #[serde(deserialize_with = "sizes")]
    size: Option<List>,
    #[serde(deserialize_with = "wgs")]
    wg: Option<List>,
    #[serde(deserialize_with = "sizes")]
    rows: Option<List>,
    #[serde(deserialize_with = "inner")]
    inner: Option<List>,
    dims: BTreeMap<String, DimValues>,
    #[serde(deserialize_with = "time")]
    timeout: Option<Duration>,
    #[serde(deserialize_with = "bytes")]
    max_memory: Option<u64>,
    sanitize: bool,
    strict: bool,
    #[serde(deserialize_with = "time")]
    pub deadline: Option<Duration>,
    #[serde(deserialize_with = "names")]
    probes: Vec<Probe>,
    #[serde(deserialize_with = "time")]
    probe_time: Option<Duration>,
    #[serde(deserialize_with = "names")]
    probe_skip: Vec<Skip>,
    corpus: Option<String>,
    results: Option<String>,
    keep_nights: Option<NonZeroUsize>,
    accepted: Vec<Accepted>,
    /// The folder that its paths start from.
    #[serde(skip)]
    home: PathBuf,
    #[serde(skip)]
    pub file: String,
}

/// Reads a value as the flag of the same name does, so that an error points at its line.
fn like_flag<'de, D: Deserializer<'de>, T>(
    from: D,
    parse: fn(&str) -> Result<T, String>,
) -> Result<Option<T>, D::Error> {
    let word = |value: &toml::Value| value.as_str().map_or_else(|| value.to_string(), Into::into);
    let text = match toml::Value::deserialize(from)? {
        toml::Value::Array(items) => items.iter().map(word).join(","),
        value => word(&value),
    };
    parse(text.trim()).map(Some).map_err(D::Error::custom)
}

fn time<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Duration>, D::Error> {
    like_flag(from, parse_time)
}

fn bytes<'de, D: Deserializer<'de>>(from: D) -> Result<Option<u64>, D::Error> {
    like_flag(from, parse_bytes)
}

fn sizes<'de, D: Deserializer<'de>>(from: D) -> Result<Option<List>, D::Error> {
    like_flag(from, str::parse)
}

fn inner<'de, D: Deserializer<'de>>(from: D) -> Result<Option<List>, D::Error> {
    like_flag(from, super::args::parse_inner)
}

fn wgs<'de, D: Deserializer<'de>>(from: D) -> Result<Option<List>, D::Error> {
    like_flag(from, List::of_wgs)
}

fn names<'de, D: Deserializer<'de>, T: FromStr<Err: Display>>(from: D) -> Result<Vec<T>, D::Error> {
    let names = Vec::<String>::deserialize(from)?;
    names.iter().map(|name| name.trim().parse().map_err(D::Error::custom)).collect()
}

impl CampaignFile {
    pub fn read(path: &Path) -> Result<Self> {
        let text = read_text(path, MAX_TEXT_BYTES)?;
        let file = Self::parse(&text)
            .with_context(|| format!("cannot use the campaign file {}", path.display()))?;
        let home = std::path::absolute(path)?.parent().map(canonical).unwrap_or_default();
        Ok(Self { home, file: canonical(path).to_string_lossy().into(), ..file })
    }

    fn parse(text: &str) -> Result<Self> {
        store::versioned_table(text)?;
        let file: Self = toml::from_str(text)?;
        ensure!(file.format != Some(0), "there is no format 0; write `format = 1`");
        ensure!(
            file.time.is_some() || file.cases.is_some(),
            "it needs a budget, such as `time = \"2h\"` or `cases = 100000`"
        );
        ensure!(
            file.targets.as_ref().is_none_or(|targets| !targets.is_empty()),
            "`targets` is empty; leave it out to test the built-in kernels"
        );
        for Accepted { id, reason } in &file.accepted {
            ensure!(!reason.trim().is_empty(), "the accepted finding {id} needs a `reason`");
        }
        Ok(file)
    }

    fn path(&self, text: &str) -> PathBuf {
        let text = text.replace('\\', "/");
        let in_home = text.strip_prefix("~/").and_then(|rest| Some(dirs::home_dir()?.join(rest)));
        in_home.unwrap_or_else(|| self.home.join(&text))
    }

    pub fn nights(&self) -> Nights {
        let results = self.path(self.results.as_deref().unwrap_or("nights"));
        let corpus = self.path(self.corpus.as_deref().unwrap_or("corpus"));
        Nights {
            campaign: self.file.clone(),
            results,
            corpus,
            keep: self.keep_nights.map(Into::into),
        }
    }

    /// The targets as a command line would name them.
    pub fn targets(&self) -> Vec<String> {
        let name = |name: &String| match self.path(name) {
            path if path.is_file() || path.extension().is_some() => {
                canonical(&path).to_string_lossy().into()
            }
            _ => name.clone(),
        };
        self.targets.iter().flatten().map(name).collect()
    }

    pub fn add_probes(&self, probes: &mut Probes) {
        probes.searches = self.probes.iter().copied().unique().collect();
        (probes.time, probes.choice.skips) = (self.probe_time, self.probe_skip.clone());
    }

    pub fn accepted(&self) -> BTreeMap<String, String> {
        self.accepted.iter().map(|entry| (entry.id.trim().into(), entry.reason.clone())).collect()
    }

    /// The command line's flags, with the file's values for those that it leaves out.
    pub fn complete(&self, mut flags: Flags) -> Result<Flags> {
        fn fill<T: Clone>(given: &mut Vec<T>, own: &[T]) {
            if given.is_empty() {
                given.extend_from_slice(own);
            }
        }
        // A missing runtime is reported later, so that the other devices still run tonight.
        let runtime = |(name, icd): (&String, &String)| {
            let named = parse_runtime(&format!("{name}=/")).map_err(|_| {
                anyhow!("the runtime `{name}` needs a name of letters, digits and ._-+")
            })?;
            anyhow::Ok(NamedRuntime { icd: self.path(icd).to_string_lossy().into(), ..named })
        };
        let runtimes: Vec<NamedRuntime> = self.runtimes.iter().map(runtime).try_collect()?;
        fill(&mut flags.selection.runtimes, &runtimes);
        fill(&mut flags.selection.devices, &self.devices);
        flags.unattended.strict |= self.strict;
        fill(&mut flags.types, &self.types);
        fill(&mut flags.ops, &self.ops);
        let dims =
            self.dims.iter().filter_map(|(name, list)| Some((name.clone(), list.0.clone()?)));
        fill(&mut flags.dims, &dims.collect_vec());
        Ok(Flags {
            size: flags.size.or_else(|| self.size.clone()),
            wg: flags.wg.or_else(|| self.wg.clone()),
            rows: flags.rows.or_else(|| self.rows.clone()),
            inner: flags.inner.or_else(|| self.inner.clone()),
            cases: flags.cases.or(self.cases.map(Into::into)),
            time: flags.time.or(self.time),
            timeout: flags.timeout.or(self.timeout),
            max_memory: flags.max_memory.or(self.max_memory),
            sanitize: flags.sanitize || self.sanitize,
            ..flags
        })
    }
}
