//! The command line: arguments in, text and an exit status out.

mod args;
mod campaign_file;
mod corpus;
mod devices;
mod folders;
mod fuzz;
mod init;
mod night;
mod probe;
mod progress;
mod replay;
mod resume;
mod start;

use std::fmt::Display;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::{CommandFactory, Parser};
use itertools::Itertools;
use rayon::prelude::*;

use self::args::{Cli, Command, Flags};
use self::probe::Caution;
use self::start::Asked;
use crate::model::api::Api;
use crate::run::load;
use crate::run::{Errands, Fault, ProbeWork, Work};
use crate::{report, spec, store, worker};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Status {
    Clean = 0,
    Found = 1,
    BadInput = 2,
    NothingRan = 3,
    OwnFault = 70,
    Interrupted = 130,
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct NothingRan(String);

/// Prints a line. A reader that has gone, as `head` does, is no reason to lose the exit status.
fn say(text: impl Display) {
    let _ = writeln!(io::stdout(), "{text}");
}

fn warn(text: impl Display) {
    let _ = writeln!(io::stderr(), "{text}");
}

/// Runs the `foldfuzz` command with this process's arguments.
///
/// Workers are copies of the calling program, so its `main` must do nothing before this call.
pub fn main() -> ExitCode {
    let command = Cli::parse().command;
    let status = match std::panic::catch_unwind(|| dispatch(command)) {
        Ok(Ok(status)) => status,
        Ok(Err(error)) => {
            warn(format!("error: {error:#}"));
            match error {
                _ if error.is::<NothingRan>() => Status::NothingRan,
                _ if error.is::<Fault>() => Status::OwnFault,
                _ => Status::BadInput,
            }
        }
        Err(_) => Status::OwnFault,
    };
    worker::pocl_cache::release();
    ExitCode::from(status as u8)
}

fn dispatch(command: Command) -> Result<Status> {
    match command {
        Command::Run { targets, cases, flags } => {
            return start::execute(Asked::new("run", &targets), cases, &flags, || {
                fuzz::plan(Work::Search, fuzz::choose_targets(&targets, &flags)?, cases, &flags)
            });
        }
        Command::Sweep { targets, flags } => {
            return start::execute(Asked::new("sweep", &targets), None, &flags, || {
                ensure!(!targets.is_empty(), "there is no sweep to resume; name a target");
                fuzz::plan(Work::Sweep, fuzz::choose_targets(&targets, &flags)?, None, &flags)
            });
        }
        Command::Probe(flags) => return probe::probe(flags),
        Command::Replay { paths, target, flags, caution } => {
            return replay(&paths, target.as_deref(), &flags, caution);
        }
        Command::Merge(flags) => return folders::merge(flags),
        Command::Diff { old, new } => return folders::diff(&old, &new),
        Command::Campaign { file, cases, flags } => return night::campaign(file, cases, flags),
        Command::Init { kernel_file, kernel, force, selection } => {
            return init::init(&kernel_file, kernel.as_deref(), force, selection);
        }
        Command::Devices { json, selection } => selection.list(json)?,
        Command::Targets { all } => list_targets(all)?,
        Command::Report { dir } => {
            let record = store::load(&dir)?;
            crate::run::rebuild(&dir, &record)?;
            say(report::console(&record, console::colors_enabled()).trim_end());
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            let all = Cli::command();
            let shown = all.get_subcommands().filter(|command| !command.is_hide_set()).cloned();
            let mut command = clap::Command::new("foldfuzz")
                .version(env!("CARGO_PKG_VERSION"))
                .subcommands(shown);
            clap_complete::generate(shell, &mut command, "foldfuzz", &mut script);
            say(String::from_utf8_lossy(&script));
        }
        Command::Worker => worker::serve()?,
    }
    Ok(Status::Clean)
}

fn replay(
    paths: &[PathBuf],
    target: Option<&str>,
    flags: &Flags,
    caution: Caution,
) -> Result<Status> {
    let (trials, others) = probe::stored_trials(paths)?;
    ensure!(trials.is_empty() || target.is_none(), "a probe's case takes no --target");
    if !trials.is_empty() && others.is_empty() && flags.unattended == Default::default() {
        return probe::execute(ProbeWork::Replay(trials), flags, caution);
    }
    let named = paths.iter().cloned().chain(target.map(Into::into));
    start::execute(Asked::new("replay", named), None, flags, || {
        ensure!(!paths.is_empty(), "there is no replay to resume; name its cases");
        let (targets, replays) = match others.is_empty() {
            true => Default::default(),
            false => replay::gather(&others, target, flags)?,
        };
        let (mut job, notes) = fuzz::plan(Work::Replay(replays), targets, None, flags)?;
        let (choice, time) = (caution.choice(flags), flags.time);
        job.course.errands = Errands { trials, probes: Vec::new(), choice, time };
        Ok((job, notes))
    })
}

fn list_targets(all: bool) -> Result<()> {
    let names = [spec::built_ins(), if all { spec::examples() } else { Vec::new() }].concat();
    let width = names.iter().map(String::len).max().unwrap_or(0);
    for name in names {
        let target = spec::load(&name)?;
        let types = target
            .reductions()
            .iter()
            .map(|reduction| reduction.element)
            .unique()
            .sorted()
            .join(" ");
        let ops = target.reductions().iter().map(|reduction| reduction.op).unique().join(" ");
        say(format!("{name:width$}  {}\n{:width$}    {types}: {ops}", target.description(), ""));
    }
    list_libraries(width)
}

fn list_libraries(width: usize) -> Result<()> {
    let targets: Vec<_> = load::built_ins().iter().map(|name| spec::load(name)).try_collect()?;
    let devices = worker::discover(&[Api::OpenCl, Api::Cuda], &[])?.devices;
    let lacks: Vec<_> = targets.par_iter().map(load::lacks).collect();
    for (target, lacks) in targets.iter().zip(lacks) {
        let api = target.api();
        let stranded = api != Api::Host && devices.iter().all(|it| it.api != api);
        let lacks = lacks.into_iter().chain(stranded.then(|| format!("there is no {api} device")));
        let state = match lacks.collect_vec().join("; ") {
            lacks if lacks.is_empty() => "usable".into(),
            lacks => format!("not usable: {lacks}"),
        };
        say(format!(
            "{:width$}  {}\n{:width$}    {state}",
            target.name(),
            target.description(),
            ""
        ));
    }
    Ok(())
}
