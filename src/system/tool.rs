//! Finds the user's compilers and interpreter.

use std::env;
use std::path::PathBuf;

/// A program of the user's: the variable that names it, and the names to look for otherwise.
#[derive(Clone, Copy)]
pub struct Tool {
    pub variable: &'static str,
    pub names: &'static [&'static str],
}

pub const PYTHON: Tool = Tool { variable: "PYTHON", names: &["python3", "python"] };

impl Tool {
    pub fn find(self) -> Result<PathBuf, String> {
        let Self { variable, names } = self;
        let found = match env::var_os(variable).filter(|name| !name.is_empty()) {
            Some(name) => which::which(&name)
                .map_err(|_| format!("{variable} is {}, which is not a program", name.display()))?,
            None => (names.iter().find_map(|name| which::which(name).ok()))
                .or_else(|| (names == ["nvcc"]).then(|| super::cuda_toolkit::find("nvcc"))?)
                .ok_or_else(|| {
                    format!("{} is not on the PATH, and {variable} is not set", names[0])
                })?,
        };
        std::path::absolute(&found).map_err(|error| format!("{}: {error}", found.display()))
    }
}
