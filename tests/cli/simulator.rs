//! CUDA kernels on `sim:0`. `tests/seeded.py --device sim` seeks the seeded faults there.

use std::process::Command;

use crate::scratch::{Ran, Scratch};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

const TARGET: &str = "source = 'k.cu'\nkernel = 'k'\ntypes = ['i32']\nops = ['sum']
args = ['in', 'out[1]=0', 'size:u32']\ngroups = '1'\n";

/// The body starts on line 3, where `own` is the thread's share of the sum.
fn kernel(body: &str) -> Scratch {
    let scratch = Scratch::with_fault("");
    let head = "__global__ void k(const int *in, int *out, unsigned size) { __shared__ int s[64];
        int t = threadIdx.x, own = 0; for (unsigned i = t; i < size; i += blockDim.x) own += in[i];";
    scratch.write("k.cu", &format!("{head}\n{body} }}"));
    scratch.write("k.toml", TARGET);
    scratch
}

fn run(scratch: &Scratch, status: i32) -> Ran {
    scratch.run(
        "run k.toml --device sim --wg 64 --size 1..300 --cases 60 --seed 1 --no-shrink",
        status,
    )
}

#[test]
#[ignore = "needs NVRTC"]
fn each_kind_of_fault_is_named_with_its_line() {
    let faults = [
        ("*out += own;", "race", "global memory"),
        (
            "if (t % 2) __syncthreads(); else __syncwarp(); atomicAdd(out, own);",
            "race",
            "divergence",
        ),
        ("atomicAdd(out, own + in[size] * (t == 0));", "bad-access", "out of bounds"),
        ("atomicAdd((int *)((char *)out + t % 2), own);", "bad-access", "misaligned"),
        (
            "if (t) s[t] = 0; __syncthreads(); atomicAdd(out, own + s[t ^ 1]);",
            "bad-access",
            "unwritten memory",
        ),
        ("while (*(volatile int *)out == 0) {}", "hang", "endless loop"),
    ];
    for (body, verdict, error) in faults {
        let scratch = kernel(body);
        let finding = &run(&scratch, 1).findings()[0];
        assert!(finding["verdict"] == verdict && finding["error"] == error, "{body}: {finding}");
        assert!(finding["detail"].as_str().unwrap().contains("k.cu:3"), "{finding}");
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn what_only_looks_like_a_fault_passes() {
    for body in [
        // All store one value.
        "s[0] = 0; __syncthreads(); atomicAdd(out, own + s[0]);",
        // An unwritten cell is loaded and not used.
        "if (t < 9) s[t] = 0; __syncthreads(); int x = ((volatile int *)s)[t]; atomicAdd(out, own + (t < 9 ? x : 0));",
        // A lock, for which the lanes of a warp contend.
        "if (!t) s[0] = 0; __syncthreads(); while (atomicCAS(s, 0, 1)) {}
        __threadfence(); *(volatile int *)out += own; __threadfence(); atomicExch(s, 0);",
        "own = __reduce_add_sync(~0u, own); if (__match_any_sync(~0u, t / 32) == ~0u && t % 32 == 0) atomicAdd(out, own);",
    ] {
        run(&kernel(body), 0);
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn an_unknown_instruction_is_unsupported_by_name() {
    let scratch = kernel(
        r#"asm("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(own)); atomicAdd(out, own);"#,
    );
    let ran = run(&scratch, 3);
    assert!(
        ran.findings().is_empty() && ran.cases()[0]["detail"].contains("movmatrix"),
        "{}",
        ran.text
    );
}

#[test]
#[ignore = "needs NVRTC"]
fn sound_kernels_pass_and_a_bare_file_gets_a_verdict() {
    let scratch = kernel("atomicAdd(out, own * (blockIdx.x == 0));");
    let targets = "cuda/last-block cuda/shuffle cuda/all-reduce cuda/scan-rows cuda/rows-split";
    scratch.run(
        &format!(
            "run {targets} --device sim --type f16 --op sum --size 1..3000 --cases 500 --seed 1"
        ),
        0,
    );
    std::fs::copy(format!("{ROOT}/kernels/faulty/cuda/lockstep.cu"), scratch.path("bare.cu"))
        .unwrap();
    let ran = scratch.run("run bare.cu --device sim --fail-fast", 1);
    assert_eq!(ran.findings()[0]["verdict"], "race");
}

#[test]
#[ignore = "needs NVRTC"]
fn a_path_for_one_size_is_reached_and_one_for_none_is_named() {
    let body = "if (size == 2 * 1237) atomicAdd(out, ERROR);
        if (size > 1 << 30)
            atomicXor(out, 1);
        atomicAdd(out, own);";
    let line = "run k.toml --device sim --wg 64 --size 1..9999 --cases 400 --seed 1 --no-shrink";
    let ran = kernel(&body.replace("ERROR", "0")).run(line, 0);
    assert_eq!(ran.summary()["unreached"], serde_json::json!(["k.cu:5"]));
    let ran = kernel(&body.replace("ERROR", "1")).run(line, 1);
    assert_eq!(ran.findings()[0]["size"], 2474);
}

/// The mock driver sums whatever the kernel says, but for one group size.
#[test]
#[ignore = "needs NVRTC"]
fn a_gpus_finding_is_blamed_and_its_hang_is_studied_on_the_simulator() {
    let scratch = Scratch::with_fault("");
    let mut build = Command::new("c++");
    build.args(["-shared", "-fPIC", &format!("{ROOT}/tests/fixtures/cuda-driver.cpp"), "-o"]);
    assert!(build.arg(scratch.path("libcuda.so.1")).status().unwrap().success());
    let tree = include_str!("../../benches/tree.cu");
    scratch.write("tree.toml", include_str!("../../benches/tree-cuda.toml"));
    let finding = |source: &str, fault: &str| {
        scratch.write("tree.cu", source);
        let mut command = scratch.command(&format!(
            "run tree.toml --device cuda --wg 64 --size 9..99 --fail-fast --out {fault}"
        ));
        command.env(fault, "64").env("LD_LIBRARY_PATH", scratch.path("")).env("NVCC", "false");
        scratch.finish(&mut command, fault).findings().remove(0)
    };
    assert_eq!(finding(tree, "WRONG_WG")["blame"], "runtime");
    assert_eq!(finding(&tree.replace("__syncthreads();", ""), "STICKY_WG")["blame"], "code");
    let hang = finding(&tree.replace("live > 1", "live > 0"), "TIMEOUT_WG");
    assert!(
        hang["verdict"] == "hang"
            && hang["explanation"][0].as_str().unwrap().contains("loops at tree.cu"),
        "{hang}"
    );
    assert_eq!(std::fs::read_to_string(scratch.path("timeouts")).unwrap(), ".");
}

#[test]
#[ignore = "needs NVRTC"]
fn generated_kernels_pass_when_workers_share_their_rounds() {
    let ran = Scratch::with_fault("").run("run gen/cuda --device sim --cases 240 --seed 2", 0);
    assert_eq!(ran.summary()["verdicts"]["pass"], 240);
}
