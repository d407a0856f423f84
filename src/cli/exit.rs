//! The exit status, and the signals that end a run early.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::{Result, bail};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::flag;

use crate::model::outcome::Verdict;
use crate::run::InternalError;
use crate::store::{Command, Record};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ExitStatus {
    Clean = 0,
    Found = 1,
    BadInput = 2,
    CouldNotCheck = 3,
    InternalError = 70,
    Interrupted = 130,
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct NothingRan(pub String);

impl ExitStatus {
    pub fn of_error(error: &anyhow::Error) -> Self {
        match error {
            _ if error.is::<NothingRan>() => Self::CouldNotCheck,
            _ if error.is::<InternalError>() => Self::InternalError,
            _ => Self::BadInput,
        }
    }

    pub fn of_record(record: &Record) -> Result<Self> {
        // A sweep or a replay asks for particular cases, so a refused one has been answered.
        let answered =
            record.command != Command::Run && record.verdicts.contains_key(&Verdict::Refused);
        // A shard may get no case at all, since there may be more shards than rounds.
        let idle = record.checkpoint.shard.is_some_and(|shard| shard.index > 0)
            && record.verdicts.is_empty()
            && record.tracking.set_aside.is_empty();
        if record.fails() {
            Ok(Self::Found)
        } else if !record.tracking.broken.is_empty() {
            Ok(Self::BadInput)
        } else if !record.checkpoint.finished || !record.unchecked().is_empty() {
            Ok(Self::CouldNotCheck)
        } else if record.cases() > 0 || answered || idle {
            Ok(Self::Clean)
        } else {
            let advice = "the lines above and the `detail` column of cases.csv say why";
            bail!(NothingRan(format!("no case could run; {advice}")))
        }
    }
}

/// Makes a signal set both `stop` and the returned flag. A second Ctrl-C ends the process.
pub fn on_interrupt(stop: &Arc<AtomicBool>) -> Result<Arc<AtomicBool>> {
    let interrupted = Arc::<AtomicBool>::default();
    flag::register_conditional_shutdown(
        SIGINT,
        ExitStatus::Interrupted as i32,
        interrupted.clone(),
    )?;
    // Under nohup, a hang-up is to be ignored.
    let hang_up = console::user_attended_stderr().then_some(SIGHUP);
    for signal in [SIGINT, SIGTERM].into_iter().chain(hang_up) {
        flag::register(signal, interrupted.clone())?;
        flag::register(signal, stop.clone())?;
    }
    Ok(interrupted)
}
