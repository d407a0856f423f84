//! The output folder's stored records, from which every report is built.

mod case_file;
mod checkpoint;
mod classes;
mod coverage;
mod folder;
mod matrices;
mod nights;
mod record;
mod rows;
mod summary;
pub mod table;
#[cfg(test)]
pub mod tests;
mod text;
mod trial_file;
mod watch;

pub use case_file::CaseFile;
pub use checkpoint::{Checkpoint, Cursor, Logged, Shard};
pub use coverage::Coverage;
pub use folder::{Folder, JOB, RECORD, clear_false_start, load, read_json, write_file};
pub use matrices::{Grid, Label, Matrices, Matrix};
pub use nights::{Nights, copy_missing};
pub use record::{Mode, Record};
pub use rows::passes;
pub use summary::{reach, write_summary};
pub use text::{csv_cell, hide_home, one_line};
pub use trial_file::{read_trial, trial_text};
pub use watch::{Recheck, Watch};

/// The version of the stored formats. Files of a newer one are refused.
pub const FORMAT: u32 = 1;

pub fn check_format(format: u64) -> anyhow::Result<()> {
    anyhow::ensure!(
        format <= FORMAT.into(),
        "it has format {format}, and this foldfuzz reads up to format {FORMAT}; upgrade foldfuzz"
    );
    Ok(())
}
