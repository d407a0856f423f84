//! Which CUDA compiler is found, and what it takes.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use crate::scratch::{Ran, Scratch};

const SITE: &str = "venv/lib/python3.12/site-packages/nvidia";

/// An environment that holds foldfuzz and, by a link, pip's NVRTC 13. With a toolkit at its usual place
/// there is none, since that would be found first.
fn environment() -> Option<Scratch> {
    if Path::new("/usr/local/cuda").exists() {
        eprintln!("skipped: a CUDA toolkit is installed");
        return None;
    }
    let scratch = Scratch::with_fault("");
    let cu13 = PathBuf::from(env::var_os("CUDA_HOME").expect("CUDA_HOME is pip's nvidia/cu13"));
    fs::create_dir_all(scratch.path(SITE)).unwrap();
    fs::create_dir_all(scratch.path("venv/bin")).unwrap();
    std::os::unix::fs::symlink(cu13, scratch.path(SITE).join("cu13")).unwrap();
    // A child copies it, since a file that this process has open for writing cannot be run.
    let mut copy = Command::new("cp");
    assert!(
        copy.arg(env!("CARGO_BIN_EXE_foldfuzz"))
            .arg(scratch.path("venv/bin"))
            .status()
            .unwrap()
            .success()
    );
    Some(scratch)
}

/// Runs the environment's foldfuzz without activating it.
fn run(scratch: &Scratch, line: &str) -> Ran {
    let mut command = Command::new(scratch.path("venv/bin/foldfuzz"));
    command.args(line.split(' ')).current_dir(scratch.path("")).env_clear();
    command.env("PATH", "/usr/bin:/bin").env("HOME", scratch.path(""));
    scratch.finish(command.env("LD_LIBRARY_PATH", scratch.path("driver")), "")
}

fn compile_library(scratch: &Scratch, name: &str, source: &str) {
    scratch.write(name, "");
    scratch.write("library.cpp", source);
    let mut build = Command::new("c++");
    build.args(["-shared", "-fPIC", "library.cpp", "-o", name]).current_dir(scratch.path(""));
    assert!(build.status().unwrap().success());
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_is_found_beside_foldfuzz_and_knows_the_constants_of_the_c_headers() {
    let Some(scratch) = environment() else { return };
    let kernel = "#include <math.h>
        #include <float.h>
        #include <limits.h>
        constexpr float lowest = -INFINITY;
        __device__ float unset = NAN;
        static_assert(lowest < -FLT_MAX && M_LOG2E * M_LN2 > 0.999 && FLT_MANT_DIG == 24 && CHAR_MAX > 0);
        __global__ void k(const float *x, float *y, int n) {
            if (threadIdx.x) return;
            constexpr float nan = NAN;
            float sum = n >= 0 ? 0 : exp2f(*x * M_LOG2E) * M_SQRT1_2 * M_PIf + fmaxf(lowest, nan) + unset + UINT64_C(1);
            for (int i = 0; i < n; i++) sum += x[i];
            *y = sum;
        }";
    scratch.write("k.cu", kernel);
    let ran = run(&scratch, "init k.cu");
    assert!(ran.status == 0, "{}", ran.text);
    scratch.write("k.cu", &kernel.replace("== 24", "== 23"));
    let ran = run(&scratch, "init k.cu --force");
    assert!(ran.status == 2 && ran.text.contains("static assertion failed"), "{}", ran.text);
}

#[test]
#[ignore = "needs NVRTC"]
fn a_driver_for_cuda_12_gets_nvrtc_12_and_never_13() {
    let Some(scratch) = environment() else { return };
    let driver = include_str!("../fixtures/cuda-driver.cpp").replace("13000", "12080");
    let root = env!("CARGO_MANIFEST_DIR");
    compile_library(&scratch, "driver/libcuda.so.1", &driver.replace("../..", root));
    let ran = run(&scratch, "devices --device cuda");
    assert!(ran.status == 3 && ran.text.contains("nvidia-cuda-nvrtc-cu12"), "{}", ran.text);

    let nvrtc = r#"extern "C" int nvrtcCreateProgram() { return 1212; }"#;
    compile_library(&scratch, &format!("{SITE}/cuda_nvrtc/lib/libnvrtc.so.12"), nvrtc);
    scratch.write("k.cu", "__global__ void k(float *x) {}");
    let ran = run(&scratch, "init k.cu");
    assert!(ran.text.contains("nvrtcCreateProgram gave error 1212"), "{}", ran.text);
}

#[test]
fn a_machine_with_no_cuda_compiler_is_told_which_package_brings_one() {
    let scratch = Scratch::with_fault("");
    let ran = scratch.finish(&mut scratch.without_cuda("run faulty/cuda/halving --cases 1"), "");
    if ran.status != 3 {
        return eprintln!("skipped: a CUDA toolkit is installed");
    }
    assert!(ran.text.contains("pip install nvidia-cuda-nvrtc"), "{}", ran.text);
    assert!(ran.text.contains("ROCm") && !ran.text.contains("install NVIDIA"), "{}", ran.text);
}
