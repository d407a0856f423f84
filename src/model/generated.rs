//! A kernel that foldfuzz has written, which travels with its cases.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::model::device::Feature;

/// The choices that differ from the plainest kernel, by their path in its tree, such as `fold.step.form`.
pub type Choices = BTreeMap<String, u8>;

/// The kernel's name, and then every other that its text may declare outside a function.
pub const NAMES: [&str; 5] = ["k", "op", "fold", "sync", "box"];

/// Starts a first line that states the shapes for which the kernel is correct, as `require` would.
pub const REQUIRE: &str = "// require: ";

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Generated {
    pub text: String,
    /// What it was written from. A stored case has only the text, which outlasts the generator.
    #[serde(skip)]
    pub choices: Option<Choices>,
}

impl Generated {
    pub fn of_text(text: &str) -> Self {
        Self { text: format!("{}\n", text.trim()), choices: None }
    }

    pub fn require(&self) -> Option<&str> {
        self.text.lines().next()?.strip_prefix(REQUIRE)
    }

    pub fn needs(&self) -> impl Iterator<Item = Feature> {
        let calls = [("sub_group_", Feature::Subgroups), ("work_group_", Feature::Collectives)];
        calls.into_iter().filter(|call| self.text.contains(call.0)).map(|call| call.1)
    }

    /// Whether it has every choice of a shrunk kernel, and so most likely its fault.
    pub fn includes(&self, shrunk: &Self) -> bool {
        let both = self.choices.as_ref().zip(shrunk.choices.as_ref());
        self.text == shrunk.text
            || both.is_some_and(|(own, theirs)| {
                theirs.iter().all(|(path, choice)| own.get(path) == Some(choice))
            })
    }
}
