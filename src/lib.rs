//! A fuzzer for parallel reductions on OpenCL and CUDA.

mod backend;
mod case;
mod device;
mod draft;
mod element;
mod finding;
mod generate;
mod input;
mod operator;
mod oracle;
mod outcome;
mod plan;
mod report;
mod repro;
mod sanitizer;
mod store;
mod table;
mod target;
