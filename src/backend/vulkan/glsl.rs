//! Compiles GLSL with the user's `glslc`.

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use crate::backend::cache::{Slot, stamp};
use crate::backend::runtime::Unbuilt;
use crate::model::outcome::{Outcome, Verdict};
use crate::model::plan::Kernel;
use crate::system::tool::Tool;

pub const GLSLC: Tool = Tool { variable: "GLSLC", names: &["glslc"] };

/// They come before the kernel's own options, which may override them.
pub const FLAGS: [&str; 2] = ["-fshader-stage=compute", "--target-env=vulkan1.2"];

/// The error says what to install.
pub fn compiler() -> Result<PathBuf, String> {
    GLSLC.find().map_err(|why| {
        format!("GLSL cannot be compiled: {why}. Install the package glslc (`sudo apt install glslc`), or the Vulkan SDK")
    })
}

/// With `lines`, the module says which line each instruction comes from.
pub fn compile(kernel: &Kernel, lines: bool) -> Result<Vec<u32>, Unbuilt> {
    let compiler = compiler().map_err(|why| Outcome::because(Verdict::Unsupported, why))?;
    let key = format!("{:x} {lines}", kernel.program);
    let slot = Slot::of(kernel, "spirv", [&stamp(compiler.clone()), &key])
        .filter(|_| !kernel.is_generated);
    if let Some(words) = slot.as_ref().and_then(Slot::read) {
        return Ok(words);
    }
    let run = || {
        let folder = tempfile::tempdir()?;
        fs::write(folder.path().join("kernel.comp"), &*kernel.source)?;
        let mut command = Command::new(&compiler);
        command.args(FLAGS).args(lines.then_some("-g")).args(&kernel.options);
        command.args(["kernel.comp", "-o", "-"]).current_dir(&folder).stdin(Stdio::null()).output()
    };
    let output = run().map_err(|error| {
        Outcome::because(Verdict::Inconclusive, format!("cannot run glslc: {error}"))
    })?;
    let log = String::from_utf8_lossy(&output.stderr);
    if !output.status.success() {
        // Only the call that `Language::arrange` adds stands in a file of that name.
        let is_missing = log.starts_with("kernel:1:")
            && !kernel.source.contains(&format!("void {}", kernel.name));
        return Err(if is_missing {
            Unbuilt::Missing(vec!["main".into()])
        } else {
            Unbuilt::Rejected(log.into())
        });
    }
    let words: Vec<u32> =
        output.stdout.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)).collect();
    slot.iter().for_each(|slot| slot.write(&words));
    Ok(words)
}
