//! Keeps which of a kernel's source lines have run.

use std::sync::atomic::{AtomicBool, Ordering};

use foldhash::HashMap;

use super::program::Program;
use crate::model::source_line::{SourceLine, numbered};

pub struct Reach {
    /// The file, the number and the text of each of the program's lines that is in the user's source.
    lines: Vec<Option<SourceLine>>,
    reached: Vec<AtomicBool>,
    has_news: AtomicBool,
}

impl Reach {
    pub fn new(program: &Program, source: &str) -> Self {
        let texts = numbered(source, "kernel.cu").flatten().map(|line| (line.place(), line));
        let (mut texts, mut lines) = (HashMap::from_iter(texts), vec![None; program.lines.len()]);
        for line in program.steps.iter().map(|step| step.line as usize) {
            lines[line] = lines[line].take().or_else(|| texts.remove(&program.lines[line]));
        }
        let reached = lines.iter().map(|_| AtomicBool::default()).collect();
        Self { lines, reached, has_news: AtomicBool::default() }
    }

    #[inline]
    pub fn mark(&self, line: u32) {
        if !self.reached[line as usize].load(Ordering::Relaxed) {
            self.reached[line as usize].store(true, Ordering::Relaxed);
            self.has_news.store(true, Ordering::Relaxed);
        }
    }

    /// All its lines, if any has been reached since it was last asked.
    pub fn news(&self) -> Vec<SourceLine> {
        let has_news = self.has_news.swap(false, Ordering::Relaxed);
        let all = self.lines.iter().zip(&self.reached).filter(|_| has_news);
        all.filter_map(|(line, reached)| {
            Some(SourceLine { is_reached: reached.load(Ordering::Relaxed), ..line.clone()? })
        })
        .collect()
    }
}
