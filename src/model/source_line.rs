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
