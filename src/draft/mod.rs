//! Drafts a target file: the signature comes from the source, and all else from experiments.

mod arrange;
mod conclude;
mod data;
mod description;
mod evidence;
mod experiment;
mod extremes;
mod file;
mod grade;
mod instance;
pub mod kernel;
mod lab;
mod line;
mod local;
mod options;
mod outcome;
mod parse;
pub mod python;
mod recognise;
mod refine;
mod search;
mod shader;
mod signature;
mod survey;
mod text;

pub use self::outcome::{Draft, Trust};
