//! Gives the linker an empty OpenCL library; src/backend/opencl/loader.rs finds the real one later.

use std::path::PathBuf;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    // These folders are embedded in the binary.
    println!("cargo:rerun-if-changed=kernels");
    println!("cargo:rerun-if-changed=corpora");
    if env::var("CARGO_CFG_TARGET_OS").as_deref() == Ok("linux") {
        let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
        fs::write(out.join("libOpenCL.so"), "/* Nothing. */\n")?;
        println!("cargo:rustc-link-search=native={}", out.display());
    }
    Ok(())
}
