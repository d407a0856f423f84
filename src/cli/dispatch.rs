//! Runs the command that the arguments name.

use std::process::ExitCode;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, LazyLock};

use anyhow::{Result, ensure};
use clap::{CommandFactory, Parser};

use super::args::{Action, Cli, Flags};
use super::console::{check_output, say, show_record, warn};
use super::exit::ExitStatus;
use super::plan::{choose_targets, plan, plan_probe};
use super::start::{execute, invocation};
use super::{deadline, init, night, order, replay, targets};
use crate::store::{self, Invocation, Work};
use crate::system::process::{
    adopt_orphans, end_descendants, end_with_caller, return_freed_memory,
};
use crate::{campaign, report, run, worker};

/// This many threads make and log cases as fast as a GPU runs them, and each more keeps memory of its own.
const THREADS: usize = 8;

/// Runs the `foldfuzz` command with this process's arguments.
///
/// Workers are copies of the calling program, so its `main` must do nothing before this call.
pub fn main() -> ExitCode {
    if let Some(status) = crate::backend::adapter::stand_in() {
        return status;
    }
    let action = Cli::parse().action;
    LazyLock::force(&deadline::STARTED);
    // Past `ulimit -f` a write is then an error, as it is on a full disk.
    let _ =
        signal_hook::flag::register(signal_hook::consts::SIGXFSZ, Arc::new(AtomicBool::new(false)));
    if !matches!(action, Action::Worker) {
        worker::spare::open();
        adopt_orphans();
        end_with_caller();
        return_freed_memory();
        let asked = std::env::var("RAYON_NUM_THREADS").ok().and_then(|it| it.parse().ok());
        let cores = asked.or(std::thread::available_parallelism().ok()).map_or(1, usize::from);
        let _ = rayon::ThreadPoolBuilder::new().num_threads(cores.min(THREADS)).build_global();
    }
    let result = std::panic::catch_unwind(|| {
        dispatch(action).and_then(|status| check_output().map(|()| status))
    });
    let status = result.unwrap_or(Ok(ExitStatus::InternalError)).unwrap_or_else(|error| {
        warn(format!("error: {error:#}"));
        // The Python package shows this message alone.
        if let Some(file) = std::env::var_os("FOLDFUZZ_ERROR_FILE") {
            let _ = std::fs::write(file, format!("{error:#}"));
        }
        ExitStatus::of_error(&error)
    });
    end_descendants();
    worker::pocl_cache::release();
    ExitCode::from(status as u8)
}

fn dispatch(action: Action) -> Result<ExitStatus> {
    match action {
        Action::Run { targets, cases, flags, drafting } => {
            return execute(
                invocation("run", &targets),
                &Flags { cases, seeks_races: true, ..flags },
                |flags| {
                    let targets = init::target_files(&targets, &drafting, &flags.selection)?;
                    plan(Work::Search, choose_targets(&Work::Search, &targets, flags)?, flags)
                },
            );
        }
        Action::Sweep { targets, flags } => {
            return execute(invocation("sweep", &targets), &flags, |flags| {
                ensure!(!targets.is_empty(), "there is no sweep to resume; name a target");
                plan(Work::Sweep, choose_targets(&Work::Sweep, &targets, flags)?, flags)
            });
        }
        Action::Probe { probe, flags, trials } => {
            let invocation = Invocation { command: "probe".into(), named: vec![probe.to_string()] };
            return execute(invocation, &Flags { trials, ..flags }, |it| plan_probe(probe, it));
        }
        Action::Replay { paths, target, flags, trials } => {
            let named = paths.iter().cloned().chain(target.clone().map(Into::into));
            return execute(invocation("replay", named), &Flags { trials, ..flags }, |flags| {
                replay::plan_replay(&paths, target.as_deref(), flags)
            });
        }
        Action::Campaign { file, cases, flags } => {
            return night::campaign(file, Flags { cases, ..flags });
        }
        Action::Merge { dirs, out, campaign } => return night::merge(&dirs, out, campaign),
        Action::Diff { old, new } => {
            let record = campaign::compare(&store::load(&old)?, &new)?;
            say(report::changes(&record).trim_end());
            if record.has_new_finding() {
                return Ok(ExitStatus::Found);
            }
        }
        Action::Order(flags) => return order::order(&flags),
        Action::Init { kernel_file, force, drafting, selection } => {
            init::init(&kernel_file, force, &drafting, &selection)?;
        }
        Action::Devices { json, selection } => selection.list(json)?,
        Action::Targets { all } => targets::list(all)?,
        Action::Report { dir } => {
            let record = store::load(&dir)?;
            run::rebuild(&dir, &record)?;
            show_record(&record, None);
        }
        Action::Completions { shell } => {
            let mut script = Vec::new();
            let all = Cli::command();
            let shown = all.get_subcommands().filter(|command| !command.is_hide_set()).cloned();
            let mut command = clap::Command::new("foldfuzz")
                .version(env!("CARGO_PKG_VERSION"))
                .subcommands(shown);
            clap_complete::generate(shell, &mut command, "foldfuzz", &mut script);
            say(String::from_utf8_lossy(&script));
        }
        Action::Worker => worker::serve()?,
    }
    Ok(ExitStatus::Clean)
}
