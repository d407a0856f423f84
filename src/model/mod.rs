//! The plain data that every other module shares.

pub mod adapter;
pub mod api;
pub mod case;
pub mod check;
pub mod classes;
pub mod device;
pub mod element;
pub mod finding;
pub mod fused;
pub mod generated;
pub mod input;
pub mod language;
pub mod lines;
pub mod named;
pub mod operator;
pub mod order;
pub mod outcome;
pub mod plan;
pub mod sanitizer;
mod sanitizer_reports;
pub mod settings;
pub mod shader;
pub mod shape;
pub mod source_line;
pub mod tensor;
pub mod trace;
pub mod trial;
