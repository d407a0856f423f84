//! Format 1: every key and word in `record.json`, `job.json`, `summary.json`, `cases.csv` and `case.toml`.
//!
//! A key may be added if it has a default. None may be renamed or change its meaning.

mod case;
mod case_file;
mod form;
mod job;
mod record;
mod rows;
mod summary;
mod versioned;
mod words;

pub use case::StoredCase;
pub use case_file::CaseFile;
pub use job::JobKeys;
pub use record::RecordKeys;
pub use rows::{COLUMNS, FIRST_COLUMNS, passes, widen, write_row};
pub use summary::{devices_json, reach, summary_json};
pub use versioned::{command_of, from_json, to_json, versioned_table};
