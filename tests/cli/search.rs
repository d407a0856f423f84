//! Sweeps and searches give the verdicts that they should.

use crate::scratch::Scratch;

#[test]
fn a_halving_tree_gives_the_table_of_the_group_size_report() {
    let ran = Scratch::with_fault("")
        .run("sweep faulty/opencl/halving --size 125000,1000 --wg 8,100,125,128,250,256,2^20", 1);
    let row = "pass,mismatch,mismatch,pass,mismatch,pass,refused";
    assert_eq!(
        ran.matrix(),
        format!("size,8,100,125,128,250,256,1048576\n1000,{row}\n125000,{row}\n")
    );
    let [finding] = &ran.findings()[..] else { panic!("{}", ran.text) };
    assert_eq!(
        (&finding["size"], &finding["wg"], &finding["passes_when"]),
        (&3.into(), &3.into(), &"pow2(wg)".into())
    );
    assert!(ran.text.contains("never counted"), "{}", ran.text);
}

#[test]
fn a_seed_fixes_the_cases_whatever_the_thread_count() {
    let scratch = Scratch::with_fault("");
    let cases = |seed: u32, threads: &str| {
        let out = format!("out-{seed}-{threads}");
        let mut command = scratch.command(&format!(
            "run tree.toml --device pocl --seed {seed} --cases 300 --log all --out {out}"
        ));
        let ran = scratch.finish(command.env("RAYON_NUM_THREADS", threads), &out);
        assert_eq!((ran.status, &ran.summary()["cases"]), (0, &300.into()), "{}", ran.text);
        ran.cases()
    };
    assert_eq!(cases(1, "1"), cases(1, "4"));
    assert_ne!(cases(2, "1"), cases(3, "1"));
}

#[test]
fn correct_kernels_that_look_suspicious_are_not_accused() {
    let scratch = Scratch::with_fault("");
    let listing = scratch.finish(&mut scratch.command("targets --all"), "").text;
    let names: Vec<_> =
        listing.split_whitespace().filter(|word| word.starts_with("correct/opencl/")).collect();
    assert!(names.len() >= 12);
    let ran = scratch.run(
        &format!(
            "run {} --seed 1 --cases 4000 --axes specialise=off --max-memory 8MiB",
            names.join(" ")
        ),
        0,
    );
    // The rest are too large for that memory, or are fused cases on which sound spellings differ.
    assert!(ran.summary()["verdicts"]["pass"].as_u64().unwrap() > 3900, "{}", ran.text);
}

#[test]
fn the_built_ins_are_clean_under_the_race_detector() {
    let ran = Scratch::with_fault("").run("run --sanitize --seed 1 --cases 210 --wg 1..40", 0);
    assert!(ran.summary()["cases"].as_u64().unwrap() > 140, "{}", ran.text);
}

#[test]
fn a_default_run_finds_a_race_that_leaves_the_results_right() {
    let scratch = Scratch::with_fault("");
    let line = "run tree.toml --seed 1 --wg 8 --device oclgrind --fail-fast --no-shrink";
    scratch.run(&format!("{line} --time 1"), 0);
    scratch.write("tree.cl", &crate::scratch::tree_with("").replace("if (lane == 0) out", "out"));
    let findings = scratch.run(line, 1).findings();
    assert_eq!([&findings[0]["verdict"], &findings[0]["device"]], ["race", "oclgrind:0"]);
}

#[test]
fn a_kernel_that_sets_its_own_group_size_is_refused_elsewhere_and_run_there() {
    let scratch = Scratch::with_fault("");
    let kernel = crate::scratch::tree_with("")
        .replace("kernel void", "__attribute__((reqd_work_group_size(24, 1, 1))) kernel void");
    scratch.write("tree.cl", &kernel);
    let ran = scratch.run("sweep tree.toml --size 100 --wg 24,25", 0);
    assert_eq!(ran.matrix(), "size,24,25\n100,pass,refused CL_INVALID_WORK_GROUP_SIZE\n");
    assert_eq!(
        scratch.run("run tree.toml --seed 1 --cases 20", 0).summary()["verdicts"]["pass"],
        20
    );
}

#[test]
fn one_lost_element_shows_in_long_sums_of_narrow_floats() {
    for (target, element, size) in [
        ("group-edge-dropped", "bf16", "10^6"),
        ("input-edge-twice", "f16", "10^6"),
        ("input-edge-dropped", "f32", "10^8"),
    ] {
        let ran = Scratch::with_fault("").run(
            &format!(
                "sweep faulty/opencl/{target} --type {element} --size {size} --wg 250 --no-shrink"
            ),
            1,
        );
        assert!(ran.matrix().ends_with(",mismatch\n"), "{target}");
    }
}

#[test]
fn a_sweep_that_time_cuts_short_could_not_check() {
    let ran = Scratch::with_fault("").run("sweep tree.toml --size 9 --wg 1..4096 --time 1ms", 3);
    assert!(ran.text.contains("--time ran out"), "{}", ran.text);
}
