//! Drafts a target file: the signature comes from the source, and all else from experiments.

mod arrange;
mod data;
mod description;
mod evidence;
mod experiment;
mod grade;
mod instance;
pub mod kernel;
mod lab;
mod line;
mod local;
mod magnitudes;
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

/// The kernel cannot be drafted; another of its file may be.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Undrafted(String);

/// Whether a failure under a draft would be the kernel's.
#[derive(Debug, PartialEq)]
pub enum Trust {
    /// It would, if the kernel is meant to compute the operator that was guessed.
    Fits,
    /// Small cases fail and a guess of the draft may be the cause, or it covers only a part of the kernel.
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
