//! The output folder's stored records, from which every report is built.

mod case_file;
mod classes;
mod folder;
mod matrices;
mod record;
mod summary;
#[cfg(test)]
pub mod tests;
mod text;
mod trial_file;

pub use case_file::CaseFile;
pub use folder::{Folder, load, write_file};
pub use matrices::{Grid, Label, Matrices, Matrix};
pub use record::{Mode, Record};
pub use summary::{reach, write_summary};
pub use text::{csv_cell, hide_home, one_line};
pub use trial_file::{read_trial, trial_text};

/// The version of the stored formats. Files of a newer one are refused.
pub const FORMAT: u32 = 1;

fn check_format(format: u64) -> anyhow::Result<()> {
    anyhow::ensure!(
        format <= FORMAT.into(),
        "it has format {format}, and this foldfuzz reads up to format {FORMAT}; upgrade foldfuzz"
    );
    Ok(())
}
