//! Links the OpenCL loader by its run-time name, so that no -dev package is needed to build.

use std::path::PathBuf;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    // These folders are embedded in the binary.
    println!("cargo:rerun-if-changed=kernels");
    println!("cargo:rerun-if-changed=corpora");
    if env::var("CARGO_CFG_TARGET_OS").as_deref() == Ok("linux") {
        let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
        fs::write(out.join("libOpenCL.so"), "INPUT(-l:libOpenCL.so.1)\n")?;
        println!("cargo:rustc-link-search=native={}", out.display());
    }
    Ok(())
}
