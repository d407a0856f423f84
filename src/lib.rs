//! A fuzzer for parallel reductions on OpenCL and CUDA.

#![recursion_limit = "256"]

mod backend;
mod campaign;
mod cli;
mod draft;
mod generate;
mod model;
mod oracle;
mod probe;
mod report;
mod repro;
mod run;
mod spec;
mod store;
mod system;
mod triage;
mod worker;

pub use cli::main;
