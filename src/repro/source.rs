//! Prints the kernel's file once, however many ways a reproducer builds it.

use std::sync::Arc;

use itertools::Itertools;

use super::toolchain::{Build, Toolchain};
use crate::model::language::CUDA_FLOAT_HEADERS;
use crate::model::plan::{ARG_INFO, Kernel, Plan};
use crate::store::hide_home;

/// The macro that says which program is being built, when there are several.
const CHOICE: &str = "REPRO_PROGRAM";

/// What foldfuzz's own CUDA builds declare without being asked.
const CUDA_HEADERS: [&str; 4] = ["float.h", "limits.h", "stdint.h", "stdio.h"];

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

    /// The host's name for a kernel.
    pub fn variable(&self, kernel: &Kernel) -> String {
        match self.kernels.iter().take_while(|known| known.key != kernel.key).count() {
            0 => "kernel".into(),
            earlier => format!("kernel{}", earlier + 1),
        }
    }

    fn number(&self, kernel: &Kernel) -> usize {
        self.programs.iter().take_while(|known| known.program != kernel.program).count()
    }

    /// The options that build a kernel's program from [`text`](Self::text).
    pub fn options(&self, kernel: &Kernel) -> Vec<String> {
        let options = match Toolchain::of(kernel.language.api()).build {
            Build::Nvcc => cuda_options(kernel).1,
            Build::AtRunTime => kernel.options.iter().cloned().chain([ARG_INFO.into()]).collect(),
            Build::Embedded => {
                return kernel.options.iter().map(|option| hide_home(option)).collect();
            }
        };
        let choice =
            (self.programs.len() > 1).then(|| format!("-D{CHOICE}={}", self.number(kernel)));
        options.iter().map(|option| hide_home(option)).chain(choice).collect()
    }

    /// The kernel's file. `body` is the user's source, which programs share.
    pub fn text(&self, body: &str) -> String {
        let shared = self.programs.iter().all(|program| program.source.contains(body));
        let body = if shared { body } else { "" };
        let around = self.programs.iter().map(|program| {
            let (prelude, append) = program.source.split_once(body).expect("it contains the body");
            let (head, tail) = match Toolchain::of(program.language.api()).build {
                Build::Nvcc => self.cuda_ends(program),
                Build::AtRunTime | Build::Embedded => Default::default(),
            };
            (head + prelude, ended(append) + &tail)
        });
        let (preludes, appends): (Vec<_>, Vec<_>) = around.unzip();
        let text = choose(&preludes) + &ended(body) + &choose(&appends);
        // Only the names of files are rewritten; the code must stay as it was tested.
        let lines = text.lines().map(|line| match line.starts_with("#line ") {
            true => hide_home(line) + "\n",
            false => line.replace('\0', " ") + "\n",
        });
        lines.collect()
    }

    /// What a CUDA source needs before it, and the functions after it that give its kernels' addresses.
    fn cuda_ends(&self, program: &Kernel) -> (String, String) {
        let (macros, number) = (cuda_options(program).0, self.number(program));
        let kernels = self.kernels.iter().filter(|kernel| kernel.program == program.program);
        let texts = kernels.clone().map(|kernel| &*kernel.name).chain([&macros, &*program.source]);
        let floats = CUDA_FLOAT_HEADERS.into_iter();
        let floats = floats.filter(|float| texts.clone().any(|text| text.contains(float.0)));
        let headers = CUDA_HEADERS.into_iter().chain(floats.map(|float| float.1));
        let mut head = headers.map(|header| format!("#include <{header}>\n")).join("");
        // Programs are linked together, and a kernel is known by the address of its name.
        let names = kernels.clone().filter_map(|it| it.name.split('<').next()?.rsplit("::").next());
        for name in names.filter(|_| number > 0).map(str::trim).unique() {
            head += &format!("#define {name} {name}_{number}\n");
        }
        let addresses = kernels.map(|kernel| {
            let name = kernel.name.trim_start_matches("::").replace(char::is_control, " ");
            let variable = self.variable(kernel);
            format!("\nconst void *address_of_{variable}() {{ return (const void *)::{name}; }}\n")
        });
        (head + "#define main main_of_the_source\n" + &macros, addresses.collect())
    }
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

/// The text with a line break at its end, and no backslash to join it to what follows.
fn ended(text: &str) -> String {
    match text.trim_end() {
        "" => String::new(),
        text if text.ends_with('\\') => format!("{text}\n\n"),
        text => format!("{text}\n"),
    }
}

/// A CUDA kernel's macros as directives, and its other options.
///
/// On nvcc's command line a macro such as `T` would reach the toolkit's headers.
fn cuda_options(kernel: &Kernel) -> (String, Vec<String>) {
    let (mut directives, mut others) = (String::new(), Vec::new());
    let mut options = kernel.options.iter().map(String::as_str);
    while let Some(option) = options.next() {
        let defined = ["-D", "--define-macro=", "--define-macro"].map(|f| option.strip_prefix(f));
        if let Some(rest) = defined.into_iter().flatten().next() {
            let definition = if rest.is_empty() { options.next().unwrap_or("") } else { rest };
            let (name, value) = definition.split_once('=').unwrap_or((definition, "1"));
            directives += &ended(&format!("#define {name} {value}").replace('\n', " "));
        } else if !option.contains("default-device") && !option.contains("device-as-default") {
            others.push(option.into());
        }
    }
    (directives, others)
}
