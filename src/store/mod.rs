//! The output folder's stored records, from which every report is built.

mod checkpoint;
mod claim;
mod counts;
mod coverage;
mod folder;
mod groups;
mod job;
mod matrices;
mod record;
pub mod table;
#[cfg(test)]
pub mod tests;
mod text;
mod tracking;
mod v1;

pub use checkpoint::{Cursor, Shard};
pub use claim::{Attempts, BUILT_INS, Claim, PATIENCE, few};
pub use coverage::{AxisCoverage, TargetCoverage};
pub use folder::{
    Folder, RECORD, campaign_of, clear_false_start, copy_finding, create_dated, date,
    finding_folder, is_finished, is_in_use, is_night, load, load_job, new_folder, write_file,
    write_summary, write_table,
};
pub use job::{Command, Invocation, Probes, Replay, Schedule, Settings, StoredJob, Work};
pub use matrices::{Grid, Label, Matrices, Matrix};
pub use record::Record;
pub use text::{csv_cell, hide_home, one_line};
pub use tracking::{DriverChange, Recheck};
pub use v1::{CaseFile, devices_json, passes, reach, versioned_table};
