//! Decisions that span runs: baselines, nights and their corpus, resuming, and merging shards.

pub mod baseline;
mod compare;
pub mod corpus;
mod merge;
mod nights;
pub mod resume;

pub use self::compare::compare;
pub use self::merge::Merger;
pub use self::nights::Nights;
