//! Prints results on standard output, and progress on standard error.

use std::fmt::Display;
use std::io::{self, Write};
use std::path::Path;
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

use indicatif::{HumanCount, ProgressBar, ProgressStyle};

use crate::report;
use crate::run::Event;
use crate::store::{Record, one_line};

const STEPS: u64 = 1000;

static OUTPUT_ERROR: OnceLock<String> = OnceLock::new();

/// Prints a line. A reader that has gone, as `head` does, is no reason to lose the exit status.
pub fn say(text: impl Display) {
    if let Err(error) = writeln!(io::stdout(), "{text}")
        && error.kind() != io::ErrorKind::BrokenPipe
    {
        let _ = OUTPUT_ERROR.set(error.to_string());
    }
}

/// Fails if something that was printed has been lost.
pub fn check_output() -> anyhow::Result<()> {
    OUTPUT_ERROR
        .get()
        .map_or(Ok(()), |error| anyhow::bail!("cannot write to standard output: {error}"))
}

pub fn warn(text: impl Display) {
    let _ = writeln!(io::stderr(), "{text}");
}

/// Prints a run's findings and totals, and where its reports are.
pub fn show_record(record: &Record, dir: Option<&Path>) {
    say(report::console(record, console::colors_enabled()).trim_end());
    dir.into_iter().for_each(|dir| say(format!("Reports: {}", dir.join("report.html").display())));
}

/// A bar on a terminal, and plain lines elsewhere.
pub struct ProgressDisplay {
    bar: ProgressBar,
    start: Instant,
    /// When the next plain line is due. They grow rarer, so that a night's log stays short.
    due: Mutex<Duration>,
}

impl ProgressDisplay {
    pub fn new() -> Self {
        let style = ProgressStyle::with_template("{bar:30.cyan/blue} {elapsed:>4} {wide_msg}")
            .expect("a valid template");
        Self {
            bar: ProgressBar::new(STEPS).with_style(style),
            start: Instant::now(),
            due: Duration::from_secs(10).into(),
        }
    }

    fn line(&self, text: &str) {
        self.bar.suspend(|| warn(one_line(text, 400)));
    }

    pub fn show(&self, event: Event) {
        match event {
            Event::Progress { cases, findings, done } => {
                let plural = if findings == 1 { "" } else { "s" };
                let message = format!("{} cases, {findings} finding{plural}", HumanCount(cases));
                let (elapsed, mut due) =
                    (self.start.elapsed(), self.due.lock().expect("no panic while locked"));
                if self.bar.is_hidden() && elapsed > *due {
                    *due = elapsed + (elapsed / 4).max(Duration::from_secs(10));
                    self.line(&format!("{:>4} s: {message}", elapsed.as_secs()));
                }
                self.bar.set_position((done.min(1.0) * STEPS as f64) as u64);
                self.bar.set_message(message);
            }
            Event::Studying(failure) => self.line(&format!("checking {failure}")),
            Event::Found(title) => self.line(&format!("found {title}")),
        }
    }
}

impl Drop for ProgressDisplay {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
