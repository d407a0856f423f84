//! Drafts a target file: the signature comes from the source, and all else from experiments.

mod arrange;
mod data;
mod description;
mod experiment;
mod grade;
mod instance;
pub mod kernel;
mod lab;
mod line;
mod local;
mod options;
mod parse;
mod predict;
pub mod python;
mod recognise;
mod refine;
mod search;
mod signature;
mod survey;
mod text;

pub use self::instance::api_of;

/// Whether a failure under a draft would be the kernel's.
#[derive(Debug, PartialEq)]
pub enum Trust {
    Confirmed,
    /// Small cases fail, and a guess of the draft may be the cause.
    Doubtful,
    /// Nothing was run, for this reason.
    Untried(String),
}

pub struct Draft {
    /// The target file.
    pub text: String,
    /// What was found, in sentences for the user.
    pub notes: Vec<String>,
    pub trust: Trust,
}
