//! A fuzzer for parallel reductions on OpenCL and CUDA.

mod adapter;
mod backend;
mod campaign;
mod case;
mod cli;
mod device;
mod draft;
mod element;
mod explain;
mod finding;
mod generate;
mod input;
mod library;
mod operator;
mod oracle;
mod outcome;
mod plan;
mod probe;
mod report;
mod repro;
mod sanitizer;
mod shrink;
mod store;
mod table;
mod target;
mod trial;
mod worker;

pub use cli::main;
