//! Sending rounds ahead changes no case and no verdict, on one stream or on several.

use std::collections::{HashMap, HashSet};
use std::process::Command;

use itertools::Itertools;

use crate::scratch::{Ran, Scratch, tree_with};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

type Row = HashMap<String, String>;

/// Holds a faulty run to a clean one: the same cases, and `verdict` at this group size and only there.
fn assert_owners(clean: &Ran, faulty: &Ran, wg: &str, verdict: &str) {
    let (clean, faulty) = (clean.cases(), faulty.cases());
    let case = |row: &Row| ["size", "wg", "input", "axes"].map(|column| row[column].clone());
    assert!(clean.iter().map(case).eq(faulty.iter().map(case)));
    assert!(clean.iter().all(|row| row["verdict"] == "pass"));
    let first = faulty.iter().position(|row| row["verdict"] == verdict).expect("it shows");
    assert!(first > 100, "the fault must first show in a round that was sent ahead: {first}");
    for row in faulty.iter().filter(|row| row["verdict"] != "excluded") {
        assert!(
            row["verdict"] == "pass" || (&*row["wg"], &*row["verdict"]) == (wg, verdict),
            "{row:?}"
        );
        // Adding 1 to a huge sum changes nothing.
        assert!(row["wg"] != wg || row["verdict"] == verdict || verdict == "mismatch", "{row:?}");
    }
}

/// A group size that a run first has long after its opening.
fn late_wg(ran: &Ran) -> String {
    ran.cases().iter().map(|row| &row["wg"]).unique().nth(200).unwrap().clone()
}

#[test]
fn a_crash_in_a_round_that_was_sent_ahead_has_the_right_owner() {
    let line = "run tree.toml --seed 1 --cases 6000 --size 1..300 --wg 1..1024 --no-shrink \
        --axes specialise=off --log all";
    let scratch = Scratch::with_fault("");
    // A search aims at the integers of a kernel, so both must have the same ones.
    let crash = |wg: &str| {
        let fault = format!(
            "if (get_local_size(0) == {wg}.0f) *(global volatile T *)(size_t)(size % 8 * 4) = 1;"
        );
        scratch.write("tree.cl", &tree_with(&fault));
    };
    crash("0");
    let clean = scratch.run(line, 0);
    let wg = late_wg(&clean);
    crash(&wg);
    assert_owners(&clean, &scratch.run(line, 1), &wg, "crash");
}

#[test]
fn a_crash_of_a_function_in_a_round_that_was_sent_ahead_has_the_right_owner() {
    let line =
        "run total.toml --seed 1 --cases 3000 --size 1..300 --wg 1..1024 --no-shrink --log all";
    let scratch = Scratch::with_fault("");
    scratch.write("total.toml", "python = 'total.py:total'\ntypes = ['i64']\nops = ['sum']");
    let function = |deadly: &str| {
        format!(
            "import os\ndef total(x, wg):\n    return os.abort() if wg == {deadly}.0 else x.sum()"
        )
    };
    scratch.write("total.py", &function("0"));
    let clean = scratch.run(line, 0);
    let wg = late_wg(&clean);
    scratch.write("total.py", &function(&wg));
    assert_owners(&clean, &scratch.run(line, 1), &wg, "crash");
}

#[test]
fn a_search_of_one_shape_seldom_runs_an_input_twice() {
    let line =
        "run tree.toml --seed 1 --cases 5000 --size 1000 --wg 250 --axes specialise=off --log all";
    let cases = Scratch::with_fault("").run(line, 0).cases();
    let inputs: HashSet<_> = cases.iter().map(|row| &row["input"]).collect();
    assert!(inputs.len() > 4900, "{}", inputs.len());
}

#[test]
#[ignore = "needs NVRTC"]
fn cuda_streams_take_turns_at_a_kernel_that_may_wait_and_a_failure_has_the_right_owner() {
    let (scratch, driver) = (Scratch::with_fault(""), tempfile::tempdir().unwrap());
    let mut build = Command::new("c++");
    build.args(["-O2", "-shared", "-fPIC", &format!("{ROOT}/tests/fixtures/cuda-driver.cpp")]);
    assert!(build.arg("-o").arg(driver.path().join("libcuda.so.1")).status().unwrap().success());
    scratch.write("sum.toml", include_str!("../../benches/tree-cuda.toml"));
    let run = |fault: &str, last: &str, status| {
        let tree = include_str!("../../benches/tree.cu");
        scratch.write("tree.cu", &tree.replace("= sums[0];", &format!("= sums[0]; {last}")));
        let mut command = scratch.command(&format!(
            "run sum.toml --device cuda --seed 1 --cases 20000 --size 1..300 --wg 1..1024 --no-shrink \
            --log all --out {fault}"
        ));
        command.env("RAYON_NUM_THREADS", "2");
        command.envs([(fault, "777"), ("CUDA_CACHE_DISABLE", "1"), ("NVCC", "false")]);
        let ran = scratch.finish(command.env("LD_LIBRARY_PATH", driver.path()), fault);
        assert!(ran.status == status && !ran.text.contains("note:"), "{}", ran.text);
        ran
    };
    let clean = run("NO_FAULT", "__threadfence();", 0);
    assert!(!scratch.path("overlaps").exists());
    assert_owners(&clean, &run("WRONG_WG", "", 1), "777", "mismatch");
    assert_owners(&clean, &run("STICKY_WG", "", 1), "777", "api-error");
    assert!(scratch.path("overlaps").exists());
}
