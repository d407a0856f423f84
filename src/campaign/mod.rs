//! Work on whole output folders: comparing them with a baseline, and merging shards.

mod compare;
mod merge;

pub use self::compare::compare;
pub use self::merge::Merger;
