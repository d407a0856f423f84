//! Tests of the whole command, on real PoCL.

mod ahead;
mod blame;
mod compilers;
mod drafts;
mod explanations;
mod findings;
mod fused;
mod generated;
mod input;
mod invariants;
mod lines;
mod scratch;
mod search;
mod shaders;
mod simulator;
mod tensors;
mod workers;
