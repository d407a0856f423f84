//! Reads and writes files that start with the number of their format.

use anyhow::{Context, Result, anyhow, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::form::Form;

pub const FORMAT: u64 = 1;

const DAMAGED: &str = "it is damaged, or foldfuzz did not write it";

fn check_format(format: u64) -> Result<()> {
    ensure!(
        format <= FORMAT,
        "it has format {format}, and this foldfuzz reads up to format {FORMAT}; upgrade foldfuzz"
    );
    Ok(())
}

/// The keys of a TOML file, unless it has a newer format.
pub fn versioned_table(text: &str) -> Result<toml::Table> {
    let table: toml::Table = text.parse()?;
    let format = table.get("format").and_then(|format| format.as_integer()?.try_into().ok());
    check_format(format.unwrap_or(FORMAT)).map(|()| table)
}

#[derive(Serialize, Deserialize)]
struct Versioned<K> {
    format: u64,
    #[serde(flatten, skip_deserializing)]
    keys: K,
}

pub fn to_json<L, K: Form<L> + Serialize>(live: &L) -> Result<Vec<u8>> {
    Ok(serde_json::to_vec(&Versioned { format: FORMAT, keys: K::of(live) })?)
}

pub fn from_json<L, K: Form<L> + DeserializeOwned>(json: &[u8]) -> Result<L> {
    check_format(serde_json::from_slice::<Versioned<()>>(json).context(DAMAGED)?.format)?;
    let keys: K = serde_json::from_slice(json).context(DAMAGED)?;
    keys.live().map_err(|flaw| anyhow!("{DAMAGED}: {flaw}"))
}

/// The command that a `job.json` or `summary.json` of any format names.
pub fn command_of(json: &[u8]) -> Option<String> {
    let file: serde_json::Value = serde_json::from_slice(json).ok()?;
    file["asked"]["command"].as_str().or(file["mode"].as_str()).map(Into::into)
}
