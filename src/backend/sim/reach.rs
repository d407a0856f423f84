//! Keeps which of a kernel's source lines have run.

use std::sync::atomic::{AtomicBool, Ordering};

use foldhash::HashMap;

use super::program::Program;
use crate::model::source_line::SourceLine;

pub struct Reach {
    /// The file, the number and the text of each of the program's lines that is in the user's source.
    lines: Vec<Option<SourceLine>>,
    reached: Vec<AtomicBool>,
    has_news: AtomicBool,
}

/// Each line of a source by its `file:number`, as its `#line` directives have that.
fn numbered(source: &str) -> HashMap<String, SourceLine> {
    let (mut all, mut file, mut number) = (HashMap::default(), "kernel.cu", 1);
    for text in source.lines() {
        let directive = text.strip_prefix("#line ").and_then(|rest| rest.split_once(' '));
        if let Some((next, name)) = directive.and_then(|it| Some((it.0.parse().ok()?, it.1))) {
            (number, file) = (next, name.trim_matches('"').rsplit('/').next().unwrap_or_default());
            continue;
        }
        let line = SourceLine {
            file: file.into(),
            number,
            text: text.trim_end().into(),
            is_reached: false,
        };
        all.insert(line.place(), line);
        number += 1;
    }
    all
}

impl Reach {
    pub fn new(program: &Program, source: &str) -> Self {
        let (mut texts, mut lines) = (numbered(source), vec![None; program.lines.len()]);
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
