//! Tests of the whole command, on real PoCL.

mod ahead;
mod findings;
mod input;
mod scratch;
mod search;
mod workers;
