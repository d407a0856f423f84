//! Builds a target file key by key, with comments.

use std::path::Path;

use anyhow::Result;
use toml_edit::{Array, Decor, DocumentMut, Key, Value};

use crate::model::operator::Operator;
use crate::spec::{self, Target};

/// The most characters of a comment on a line of its own.
const WIDTH: usize = 100;

#[derive(Clone, Default)]
pub struct TargetFile {
    document: DocumentMut,
    /// The comments since the last key.
    comments: String,
}

pub fn list(items: impl IntoIterator<Item = impl ToString>) -> Value {
    items.into_iter().map(|item| item.to_string()).collect()
}

/// A value with a comment after it.
pub fn remarked(value: impl Into<Value>, remark: &str) -> Value {
    value.into().decorated(" ", format!(" # {remark}"))
}

/// A list that has each entry on a line of its own, with its remark.
pub fn remarked_list(entries: Vec<(String, String)>) -> Value {
    let width = entries.iter().map(|(entry, _)| entry.len()).max().unwrap_or(0).min(37);
    let (mut array, mut remark) = (Array::new(), String::new());
    for (entry, own) in entries {
        array.push_formatted(Value::from(&entry).decorated(format!("{remark}\n    "), ""));
        remark = format!("{:1$} # {own}", "", width.saturating_sub(entry.len()));
    }
    array.set_trailing_comma(true);
    array.set_trailing(remark + "\n");
    array.into()
}

impl TargetFile {
    /// Opens the draft of code that has run on this device. Experiments cannot tell a faulty sum from
    /// a correct kernel that is a sum only of short lines, so it claims no more than they saw.
    pub fn tried_on(device: &str) -> Self {
        Self::with_heading(&format!(
            "Drafted by experiments on {device}. They show what the code does with a few small \
             inputs, not what it is meant to do, so the operator is a guess."
        ))
    }

    pub fn with_heading(heading: &str) -> Self {
        let mut file = Self::default();
        file.comment(heading);
        file
    }

    pub fn set(&mut self, key: &str, value: impl Into<Value>) {
        let padding = " ".repeat(8usize.saturating_sub(key.len()).max(1));
        let decor = Decor::new(std::mem::take(&mut self.comments), padding);
        self.document.insert_formatted(&Key::new(key).with_leaf_decor(decor), value.into().into());
    }

    /// Sets the operator, and the key that makes every finding say that it was guessed.
    pub fn guess_operator(&mut self, op: Operator) {
        self.set("ops", list([op]));
        self.set("guessed", remarked(true, "delete this once you have checked `ops` and the rest"));
    }

    /// Whatever the text holds, it stays a comment.
    pub fn comment(&mut self, text: &str) {
        let words = text.split(|c: char| c.is_whitespace() || c.is_control());
        let mut line = String::from("#");
        for word in words.filter(|word| !word.is_empty()) {
            if line.len() > 1 && line.len() + word.len() >= WIDTH {
                self.comments += &(std::mem::replace(&mut line, "#".into()) + "\n");
            }
            line += &format!(" {word}");
        }
        self.comments += &(line + "\n");
    }

    /// Adds a key as a comment, for the user to switch on.
    pub fn offer(&mut self, reason: &str, key: &str, value: impl Into<Value>) {
        self.comments.push('\n');
        self.comment(reason);
        self.comments += &format!("# {key} = {}\n", value.into());
    }

    pub fn text(&self) -> String {
        format!("{}{}", self.document, self.comments)
    }

    /// The target that the file would be if it were saved at `path`.
    pub fn load(&self, path: &Path) -> Result<Target> {
        spec::load_unsaved(path, self.text())
    }
}
