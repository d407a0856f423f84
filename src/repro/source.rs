//! Prints the kernel's text once, however many ways a reproducer builds it.

use std::sync::Arc;

use itertools::Itertools;

use crate::model::plan::{Kernel, Plan};
use crate::store::hide_home;

/// The line just before the kernel's text.
pub const START: &str = "// ---- The kernel starts here; edit it in place. ----";
pub const END: &str = "// ---- The kernel ends here. ----";

/// The macro that says which program is being built, when there are several.
pub const CHOICE: &str = "REPRO_PROGRAM";

/// The distinct kernels of some plans, and the distinct programs that hold them.
pub struct Programs {
    pub kernels: Vec<Arc<Kernel>>,
    /// A kernel of each program.
    pub programs: Vec<Arc<Kernel>>,
}

impl Programs {
    pub fn of<'a>(plans: impl Iterator<Item = &'a Plan>) -> Self {
        let launched = plans.flat_map(|plan| plan.launches()).map(|launch| launch.kernel.clone());
        let kernels: Vec<_> = launched.unique_by(|kernel| kernel.key).collect();
        let programs = kernels.iter().unique_by(|kernel| kernel.program).cloned().collect();
        Self { kernels, programs }
    }

    pub fn kernel_number(&self, kernel: &Kernel) -> usize {
        self.kernels.iter().position(|known| known.key == kernel.key).expect("it was launched")
    }

    pub fn program_number(&self, kernel: &Kernel) -> usize {
        self.programs.iter().position(|p| p.program == kernel.program).expect("it was launched")
    }

    /// Joins a text for each program, under conditions where they differ.
    fn choose(texts: &[String]) -> String {
        if texts.iter().all_equal() {
            return texts.first().map(|text| ended(text)).unwrap_or_default();
        }
        let branches = texts.iter().enumerate().map(|(number, text)| {
            let word = if number == 0 { "if" } else { "elif" };
            format!("#{word} {CHOICE} == {number}\n{}", ended(text))
        });
        branches.chain(["#endif\n".into()]).collect()
    }

    /// The text between [`START`] and [`END`]. `body` is the user's source, which programs share.
    /// `ends` gives what else a program needs before and after its text.
    pub fn text(&self, body: &str, ends: impl Fn(&Kernel) -> (String, String)) -> String {
        let shared = self.programs.iter().all(|program| program.source.contains(body));
        let body = if shared { body } else { "" };
        let around = self.programs.iter().map(|program| {
            let (prelude, append) = program.source.split_once(body).expect("it contains the body");
            let (head, tail) = ends(program);
            (head + prelude, ended(append) + &tail)
        });
        let (preludes, appends): (Vec<_>, Vec<_>) = around.unzip();
        let text = Self::choose(&preludes) + &ended(body) + &Self::choose(&appends);
        // Only the names of files are rewritten; the code must stay as it was tested.
        let lines = text.lines().map(|line| match line.starts_with("#line ") {
            true => hide_home(line),
            false => line.replace('\0', " "),
        });
        format!("{START}\n{}\n{END}", lines.format("\n"))
    }
}

/// The text with a line break at its end, and no backslash to join it to what follows.
fn ended(text: &str) -> String {
    match text.trim_end() {
        "" => String::new(),
        text if text.ends_with('\\') => format!("{text}\n\n"),
        text => format!("{text}\n"),
    }
}

/// A raw string literal. GNU C has them, and the text stays as its author wrote it.
pub fn raw_string(text: &str) -> String {
    let mut marks = (1..).map(|n| if n == 1 { "kernel".into() } else { format!("kernel{n}") });
    let mark = marks.find(|mark| !text.contains(&format!("){mark}\""))).expect("text is finite");
    format!("R\"{mark}(\n{text}\n){mark}\"")
}

/// A CUDA kernel's macros as directives, and its other options.
///
/// On nvcc's command line a macro such as `T` would reach the toolkit's headers and the host code.
pub fn cuda_options(kernel: &Kernel) -> (String, Vec<String>) {
    let (mut directives, mut others) = (String::new(), Vec::new());
    let mut options = kernel.options.iter().map(String::as_str);
    while let Some(option) = options.next() {
        let defined = ["-D", "--define-macro=", "--define-macro"].map(|f| option.strip_prefix(f));
        if let Some(rest) = defined.into_iter().flatten().next() {
            let definition = if rest.is_empty() { options.next().unwrap_or("") } else { rest };
            let (name, value) = definition.split_once('=').unwrap_or((definition, "1"));
            directives += &ended(&format!("#define {name} {value}").replace('\n', " "));
        } else if !option.contains("default-device") && !option.contains("device-as-default") {
            others.push(hide_home(option));
        }
    }
    (directives, others)
}
