//! Folds an adapter's handshake into its target file.

use anyhow::{Result, bail};
use itertools::Itertools;
use toml_edit::{Decor, DocumentMut, Key};

use super::OFFERED;
use crate::model::operator::Operator;
use crate::spec::fused::{self};
use crate::spec::table::{self};
use crate::spec::{Target, TargetText, suggest};

impl Target {
    /// The target whose file also has the keys of a handshake that it did not set itself.
    pub fn with_handshake(&self, handshake: &[(String, String)]) -> Result<Self> {
        let (python, mut keys) = (self.function().is_some(), Vec::new());
        for (key, value) in handshake.iter().unique_by(|word| &word.0) {
            if !OFFERED.contains(&key.as_str()) {
                let hint = suggest(key, OFFERED);
                bail!("the handshake of {} has the unknown key `{key}`; {hint}", self.name());
            }
            let value = match value.as_str() {
                "yes" => "true",
                "no" => "false",
                value => value,
            };
            let applies = match key.as_str() {
                "array" | "arguments" => python,
                "ops" => self.text.reference.is_empty() && value != Operator::Unknown.name(),
                // The adapter's version of the protocol holds only for the device that it has named.
                "protocol" => handshake.iter().all(|(key, said)| {
                    let api = self.library().and_then(|library| library.api);
                    key != "device" || api.is_none_or(|api| api.dialect().word == said)
                }),
                _ => true,
            };
            keys.extend(applies.then_some((key.as_str(), value)));
        }
        let target = self.with_keys("From the adapter's handshake.", keys)?;
        table::with_table(&target.text.toml, |table| target.check_invariants(&table))
            .map_err(|error| error.render(&target.text.origin, &target.text.toml))?;
        Ok(target)
    }

    /// The target whose file also has those of these keys that it lacks, under a comment.
    pub(super) fn with_keys(&self, comment: &str, keys: Vec<(&str, &str)>) -> Result<Self> {
        let mut document: DocumentMut = self.text.toml.parse()?;
        let mut heading = format!("\n# {comment}\n");
        for (key, value) in keys {
            if !document.contains_key(key) {
                let key =
                    Key::new(key).with_leaf_decor(Decor::new(std::mem::take(&mut heading), " "));
                document.insert_formatted(&key, toml_edit::value(value));
            }
        }
        let text = TargetText { toml: document.to_string(), ..self.text.clone() };
        table::with_table(&text.toml, |table| {
            table.need("types", "[\"f32\"]")?;
            fused::need_ops(&table)
        })
        .map_err(|error| error.render(&text.origin, &self.text.toml))?;
        Self::new(text)
    }
}
