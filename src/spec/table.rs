//! Typed access to a TOML table, with mistakes that know their place in the file.

use std::fmt::Display;
use std::ops::Range;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::suggest;

/// What is wrong with a file, and where.
#[derive(Debug)]
pub struct FileError {
    pub span: Range<usize>,
    pub message: String,
}

impl FileError {
    /// The message above an excerpt of the file.
    pub fn render(&self, path: &str, text: &str) -> anyhow::Error {
        let span = self.span.start.min(text.len())..self.span.end.min(text.len());
        let excerpt =
            Snippet::source(text).path(path).annotation(AnnotationKind::Primary.span(span));
        let report =
            Renderer::plain().render(&[Level::ERROR.primary_title(&self.message).element(excerpt)]);
        anyhow::anyhow!("{}", report.trim_start_matches("error: "))
    }
}

pub type Checked<T> = Result<T, FileError>;

/// A value in the file.
#[derive(Clone, Copy)]
pub struct Item<'a>(&'a Spanned<DeValue<'a>>);

impl<'a> Item<'a> {
    pub fn error(self, message: impl Into<String>) -> FileError {
        FileError { span: self.0.span(), message: message.into() }
    }

    /// A string; or a number or truth value, as the text of an expression.
    pub fn text(self) -> Checked<String> {
        match self.0.get_ref() {
            DeValue::String(text) => Ok(text.to_string()),
            DeValue::Integer(number) => i64::from_str_radix(number.as_str(), number.radix())
                .map(|number| number.to_string())
                .map_err(|_| self.error("this number is too large")),
            DeValue::Float(number) => Ok(number.as_str().into()),
            DeValue::Boolean(truth) => Ok(u8::from(*truth).to_string()),
            other => {
                Err(self.error(format!("expected text in quotes, found {}", other.type_str())))
            }
        }
    }

    /// Its text, if it is in quotes.
    pub fn string(self) -> Option<&'a str> {
        self.0.get_ref().as_str()
    }

    pub fn parse<T>(self, parse: impl FnOnce(&str) -> Result<T, String>) -> Checked<T> {
        parse(&self.text()?).map_err(|message| self.error(message))
    }

    /// One of `choices`, by its name in any letter case.
    pub fn choice<T: Copy + Display>(self, choices: &[T]) -> Checked<T> {
        self.parse(|text| {
            let names: Vec<String> = choices.iter().map(T::to_string).collect();
            match names.iter().position(|name| name.eq_ignore_ascii_case(text.trim())) {
                Some(found) => Ok(choices[found]),
                None => Err(format!("`{text}` is not known here; {}", suggest(text, &names))),
            }
        })
    }

    pub fn truth(self) -> Checked<bool> {
        self.parse(|text| match text.trim().to_lowercase().as_str() {
            "1" | "true" => Ok(true),
            "0" | "false" => Ok(false),
            _ => Err("expected true or false".into()),
        })
    }

    pub fn is_list(self) -> bool {
        self.0.get_ref().is_array()
    }

    /// The entries of a list, or the one value that stands in its place.
    pub fn list(self) -> Vec<Self> {
        self.0
            .get_ref()
            .as_array()
            .map_or_else(|| vec![self], |items| items.iter().map(Item).collect())
    }

    pub fn table(self) -> Option<Table<'a>> {
        self.0.get_ref().as_table().map(|entries| Table { entries, span: self.0.span() })
    }
}

pub struct Table<'a> {
    entries: &'a DeTable<'a>,
    span: Range<usize>,
}

/// Parses `text` and hands its top table to `read`.
pub fn with_table<T>(text: &str, read: impl FnOnce(Table) -> Checked<T>) -> Checked<T> {
    let document = DeTable::parse(text).map_err(|error| {
        let span = error.span().unwrap_or(0..0);
        let line = text[..span.start.min(text.len())].matches('\n').count();
        let curly = text.lines().nth(line).is_some_and(|line| line.contains(['“', '”', '‘', '’']));
        let hint = if curly { "; use straight quotes" } else { "" };
        FileError { span, message: format!("this is not TOML: {}{hint}", error.message()) }
    })?;
    read(Table { entries: document.get_ref(), span: 0..0 })
}

impl<'a> Table<'a> {
    pub fn entries(&self) -> impl Iterator<Item = (&'a str, Item<'a>)> + use<'a> {
        self.entries.iter().map(|(key, value)| (&**key.get_ref(), Item(value)))
    }

    /// The entries as the file orders them.
    pub fn entries_in_order(&self) -> Vec<(&'a str, Item<'a>)> {
        let mut entries: Vec<_> = self.entries().collect();
        entries.sort_by_key(|entry| entry.1.0.span().start);
        entries
    }

    /// Refuses keys that would be ignored: a misspelt `require` would accuse a correct kernel.
    pub fn allow_only(&self, keys: &[&str]) -> Checked<()> {
        match self.entries.keys().find(|key| !keys.contains(&&**key.get_ref())) {
            None => Ok(()),
            Some(key) => {
                let name = key.get_ref();
                let message = format!("`{name}` is not a key here; {}", suggest(name, keys));
                Err(FileError { span: key.span(), message })
            }
        }
    }

    pub fn get(&self, key: &str) -> Option<Item<'a>> {
        self.entries().find(|entry| entry.0 == key).map(|entry| entry.1)
    }

    pub fn need(&self, key: &str, example: &str) -> Checked<Item<'a>> {
        let message = format!("`{key}` is missing; add a line such as: {key} = {example}");
        self.get(key).ok_or(FileError { span: self.span.clone(), message })
    }

    pub fn optional<T>(
        &self,
        key: &str,
        read: impl FnOnce(Item<'a>) -> Checked<T>,
    ) -> Checked<Option<T>> {
        self.get(key).map(read).transpose()
    }

    pub fn truth(&self, key: &str, usual: bool) -> Checked<bool> {
        Ok(self.optional(key, Item::truth)?.unwrap_or(usual))
    }

    /// Reads each entry of a list that may be absent.
    pub fn each<T>(&self, key: &str, read: impl FnMut(Item<'a>) -> Checked<T>) -> Checked<Vec<T>> {
        self.get(key).map(Item::list).unwrap_or_default().into_iter().map(read).collect()
    }
}
