//! What drafting ends in: a draft, or the reason why there is none.

/// Whether a failure under a draft would be the kernel's.
#[derive(Debug, PartialEq)]
pub enum Trust {
    /// It would, if the kernel is meant to compute the operator that was guessed.
    Fits,
    /// Small cases fail and a guessed argument may be the cause, or the draft covers only a part of the kernel.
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

/// The kernel cannot be drafted; another of its file may be.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Undrafted(pub String);

/// The experiments on a kernel had to end; those on another may go on.
#[derive(Debug, thiserror::Error)]
#[error("the experiments were given up, since {0}")]
pub struct GaveUp(pub String);

/// A launch on a GPU did not return. Others may be using it, so nothing more is launched.
#[derive(Debug, thiserror::Error)]
#[error(
    "a launch on {0} did not return, so the experiments were stopped; write the target file by hand"
)]
pub struct GpuTimeout(pub String);
