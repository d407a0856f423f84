//! Runs the user's C preprocessor, within limits.

use std::io::{Read, Seek, Write};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::files::MAX_TEXT_BYTES;
use super::tool::Tool;

const PREPROCESSOR: Tool = Tool { variable: "CPP", names: &["cpp", "cc", "gcc", "clang"] };

/// Macros that double at each step may fill any time and memory before they print a word.
const MAX_CPU_SECONDS: u64 = 3;
const MAX_MEMORY_MIB: u64 = 512;

/// It ends the source, so that the output shows whether the preprocessor got that far.
const LAST_WORD: &str = "foldfuzz_last_word";

pub fn preprocess(source: &str, flags: impl Iterator<Item = String>) -> Result<String> {
    let program =
        PREPROCESSOR.find().map_err(|cause| anyhow!("this needs a C preprocessor: {cause}"))?;
    let mut input = tempfile::tempfile()?;
    input.write_all(source.as_bytes())?;
    input.write_all(format!("\n\n{LAST_WORD}\n").as_bytes())?;
    input.rewind()?;
    let kibibytes = MAX_MEMORY_MIB << 10;
    let limited =
        format!("ulimit -c 0; ulimit -t {MAX_CPU_SECONDS}; ulimit -d {kibibytes}; exec \"$@\"");
    let mut command = Command::new("/bin/sh");
    command.args(["-c", &limited, "sh"]).arg(&program);
    command.args(["-E", "-undef", "-nostdinc", "-w"]);
    command.args(flags).arg("-");
    let (mut log, mut text) = (tempfile::tempfile()?, Vec::new());
    let child = command.stdin(input).stdout(Stdio::piped()).stderr(log.try_clone()?).spawn();
    let mut child = child.with_context(|| format!("cannot run {}", program.display()))?;
    // Closing the pipe ends a preprocessor that has more to print.
    let read = child.stdout.take().map(|it| it.take(MAX_TEXT_BYTES + 1).read_to_end(&mut text));
    child.wait()?;
    read.transpose()?;
    ensure!(
        text.len() as u64 <= MAX_TEXT_BYTES,
        "its macros expand to more than the limit of {} MiB",
        MAX_TEXT_BYTES >> 20
    );
    // After an `#error` the text is whole all the same, and the kernel's compiler will report it.
    let text = String::from_utf8_lossy(&text);
    let Some(text) = text.trim_end().strip_suffix(LAST_WORD) else {
        let mut printed = Vec::new();
        log.rewind()?;
        log.take(1000).read_to_end(&mut printed)?;
        bail!(
            "the preprocessor did not reach its end. Either a comment, a bracket or an #if is left open, \
             or its macros pass the limit of {MAX_CPU_SECONDS} s or {MAX_MEMORY_MIB} MiB.\n{}",
            String::from_utf8_lossy(&printed).trim()
        );
    };
    Ok(text.into())
}
