//! Shows a job's progress on standard error: a bar on a terminal, and plain lines elsewhere.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use indicatif::{HumanCount, ProgressBar, ProgressStyle};

use crate::run::Event;
use crate::store::one_line;

const STEPS: u64 = 1000;

pub struct Progress {
    bar: ProgressBar,
    start: Instant,
    /// When the next plain line is due. They grow rarer, so that a night's log stays short.
    due: Mutex<Duration>,
}

impl Progress {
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
        self.bar.suspend(|| super::warn(one_line(text, 400)));
    }

    pub fn show(&self, event: Event) {
        match event {
            Event::Progress { cases, findings, done } => {
                let message = format!(
                    "{} cases, {findings} finding{}",
                    HumanCount(cases),
                    if findings == 1 { "" } else { "s" }
                );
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

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
