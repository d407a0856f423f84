//! A line of the code under test, and whether any case has run it.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SourceLine {
    pub file: String,
    pub number: u64,
    pub text: String,
    pub is_reached: bool,
}

impl SourceLine {
    pub fn place(&self) -> String {
        format!("{}:{}", self.file, self.number)
    }

    /// Enters it among lines that are sorted. One that has been reached stays so.
    pub fn add_to(&self, lines: &mut Vec<Self>) {
        match lines.binary_search_by(|it| (&it.file, it.number).cmp(&(&self.file, self.number))) {
            Ok(at) => lines[at].is_reached |= self.is_reached,
            Err(at) => lines.insert(at, self.clone()),
        }
    }
}

/// Each line of a source, with the place that its `#line` marks give it; `None` for those marks.
pub fn numbered<'a>(
    source: &'a str,
    mut file: &'a str,
) -> impl Iterator<Item = Option<SourceLine>> {
    let mut number = 0;
    source.lines().map(move |text| {
        let mark = text.strip_prefix("#line ").or(text.strip_prefix("# "));
        let mark = mark.and_then(|rest| rest.split_once(" \""));
        if let Some((next, name)) = mark.and_then(|it| Some((it.0.parse::<u64>().ok()?, it.1))) {
            let path = name.split('"').next().unwrap_or_default();
            (number, file) = (next.saturating_sub(1), path.rsplit('/').next().unwrap_or_default());
            return None;
        }
        number += 1;
        Some(SourceLine {
            file: file.into(),
            number,
            text: text.trim_end().into(),
            is_reached: false,
        })
    })
}
