//! Target files: reading them, and lowering their cases to plans.

use serde::{Deserialize, Serialize};

/// A target as it was read from disk. Workers and stored records get this, so that editing a file
/// during or after a run changes neither.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TargetText {
    /// The name in reports.
    pub name: String,
    /// What names it on a command line: a built-in's name, or an absolute path.
    pub origin: String,
    /// The target file.
    pub toml: String,
    /// The kernel's source, with local includes in place.
    pub source: String,
}
