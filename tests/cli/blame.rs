//! Whose fault a finding is, and what a maintainer gets with it.

use std::fs;
use std::process::Command;

use crate::scratch::{Scratch, TREE_TOML, tree_with};

/// Stands in for a miscompile: only PoCL's compiler sees the statement.
const ONLY_ON_POCL: &str = "\n#ifdef POCL_DEVICE_ADDRESS_BITS\nif (size > LEAST && get_global_id(0) == 0) sums[0] += 1;\n\
                            barrier(CLK_LOCAL_MEM_FENCE);\n#endif\n";

/// When preloaded, it has every OpenCL device pass for a GPU.
const AS_GPU: &str = r#"
#include <dlfcn.h>
#include <stddef.h>
int clGetDeviceInfo(void *device, unsigned query, size_t room, void *out, size_t *size) {
    void *loader = dlopen("libOpenCL.so.1", RTLD_NOW);
    int code = ((__typeof__(&clGetDeviceInfo))dlsym(loader, "clGetDeviceInfo"))(device, query, room, out, size);
    if (query == 0x1000 && out) *(long *)out = 4;
    return code;
}
"#;

#[test]
fn a_tree_that_reads_unwritten_local_memory_is_its_own_fault_with_or_without_the_sanitizer() {
    let scratch = Scratch::with_fault("");
    let line = "run faulty/opencl/stale-lanes --seed 1 --cases 300 --wg 2..9 --fail-fast";
    let finding = &scratch.run(&format!("{line} --axes specialise=off"), 1).findings()[0];
    assert_eq!(finding["blame"], "code", "{finding}");
    assert!(finding["explanation"].to_string().contains("uninitialised read"), "{finding}");
    let finding = &scratch.run(&format!("{line} --sanitize --no-shrink"), 1).findings()[0];
    assert_eq!(
        (&finding["verdict"], &finding["reproduced"]),
        (&"bad-access".into(), &"yes".into()),
        "{finding}"
    );
}

#[test]
fn a_runtime_is_blamed_once_for_all_kernels_and_only_where_the_sanitizer_has_cleared_them() {
    let scratch = Scratch::with_fault(&ONLY_ON_POCL.replace("LEAST", "0"));
    scratch.write("twin.toml", TREE_TOML);
    let ran = scratch
        .run("run tree.toml twin.toml --seed 1 --cases 60 --size 1..9 --axes specialise=off", 1);
    let findings = ran.findings();
    assert!(
        findings.len() == 2 && findings.iter().all(|it| it["blame"] == "runtime"),
        "{}",
        ran.text
    );
    assert_eq!(findings[1]["same_fault_as"], findings[0]["id"]);
    let id = findings[1]["id"].as_str().unwrap();
    assert!(
        ran.text.matches("points at this runtime").count() == 1 && ran.text.contains(id),
        "{}",
        ran.text
    );

    let report = fs::read_to_string(ran.out.join("findings").join(id).join("README.md")).unwrap();
    for part in [
        "kernel void tree(",
        "with optimisation off",
        "uninitialised values | pass",
        "global size of 1",
    ] {
        assert!(report.contains(part), "{report}");
    }

    scratch.write("tree.cl", &tree_with(&ONLY_ON_POCL.replace("LEAST", "(1 << 17)")));
    let ran = scratch.run("sweep tree.toml --size 200000 --wg 64 --axes specialise=off", 1);
    assert!(
        ran.findings()[0]["blame"] == "undecided" && ran.text.contains("too large for Oclgrind"),
        "{}",
        ran.text
    );
}

/// A sound sum, on which Oclgrind 21.10 takes a wrong branch once it is optimised.
fn misread_by_oclgrind(fault: &str) -> Scratch {
    let scratch = Scratch::with_fault("");
    let kernel = include_str!("../../results/findings/oclgrind-narrow-switch/kernel.cl");
    scratch.write("k.cl", &kernel.replace("  s[l] = a;", &format!("{fault}\n  s[l] = a;")));
    let target = include_str!("../../kernels/gen/opencl-rows.toml");
    scratch.write("k.toml", &target.replace("none.cl", "k.cl").replace("generated = true", ""));
    scratch
}

#[test]
fn a_wrong_result_that_only_oclgrind_gives_is_no_finding_and_one_that_all_give_is() {
    let line =
        "sweep k.toml --sanitize --type u32 --op sum --size 1 --wg 2 --rows 1 --input 'all 1'";
    let ran = misread_by_oclgrind("").run(line, 3);
    assert!(ran.findings().is_empty() && ran.text.contains("only Oclgrind"), "{}", ran.text);
    let ran = misread_by_oclgrind("a += 5;").run(line, 1);
    assert_eq!(ran.findings()[0]["blame"], "code", "{}", ran.text);
}

#[test]
fn oclgrinds_own_wrong_result_does_not_turn_a_runtimes_fault_into_the_codes() {
    let scratch =
        misread_by_oclgrind("#ifdef POCL_DEVICE_ADDRESS_BITS\nif (size) a += l * in[0];\n#endif");
    let line = "sweep k.toml --type u32 --op sum --size 1 --wg 2 --rows 1 --axes specialise=off";
    let ran = scratch.run(line, 1);
    assert_eq!(ran.findings()[0]["blame"], "undecided", "{}", ran.text);
}

#[test]
fn a_sub_group_size_that_the_device_does_not_list_is_unsupported() {
    let scratch = Scratch::with_fault("sums[0] = 9;");
    let attribute = "#define WIDTH 24\n__attribute__((intel_reqd_sub_group_size(WIDTH)))\n";
    scratch.write("tree.cl", &format!("{attribute}{}", tree_with("sums[0] = 9;")));
    let ran = scratch.run("sweep tree.toml --size 48 --wg 48", 3);
    assert!(
        ran.cases().iter().all(|row| row["detail"].contains("requires sub-groups of 24")),
        "{}",
        ran.text
    );
}

#[test]
fn a_reproducer_keeps_the_users_files_and_runs_on_no_other_device_unless_told_to() {
    let scratch = Scratch::with_fault(
        "if (size == 3) sums[get_local_id(0)] += ONE; barrier(CLK_LOCAL_MEM_FENCE);",
    );
    scratch.write("parts/one.h", "#pragma once\n#include \"deep/one.h\"\n");
    scratch.write("parts/deep/one.h", "#define ONE 1\n");
    let kernel = fs::read_to_string(scratch.path("tree.cl")).unwrap();
    scratch
        .write("tree.cl", &format!("#include \"parts/one.h\"\n#include \"parts/one.h\"\n{kernel}"));
    let ran = scratch.run("sweep tree.toml --size 3 --wg 1 --input 'noise 7 0x3 4' --no-shrink", 1);
    let finding = &ran.findings()[0];
    assert!(finding["input"].as_str().unwrap().starts_with("all 0 [0]="), "{finding}");
    assert_eq!(finding["reproduced"], "yes");

    let folder = ran.out.join("findings").join(finding["id"].as_str().unwrap());
    assert!(!fs::read_to_string(folder.join("kernel.cl")).unwrap().contains("#define ONE 1"));
    assert_eq!(fs::read_dir(folder.join("include")).unwrap().count(), 2);
    let status = |flags: &[&str]| {
        Command::new("sh").arg(folder.join("run.sh")).args(flags).output().unwrap().status.code()
    };
    assert_eq!(
        [status(&["--device", "no such"]), status(&["--device", "Portable"])],
        [Some(2), Some(1)]
    );
    fs::write(folder.join("include/one.h"), "#define ONE 0\n").unwrap();
    assert_eq!(status(&[]), Some(0));
}

#[test]
fn a_hang_on_a_gpu_is_reported_and_not_run_again() {
    let scratch =
        Scratch::with_fault("while (((volatile global const T *)in)[0] != 77 && size) {}");
    scratch.write("gpu.c", AS_GPU);
    let mut cc = Command::new("cc");
    assert!(
        cc.args(["-shared", "-fPIC", "gpu.c", "-o", "gpu.so"])
            .current_dir(scratch.path(""))
            .status()
            .unwrap()
            .success()
    );
    let mut run = scratch.command(
        "run tree.toml --device pocl --size 5..9 --wg 4 --cases 500 --seed 1 --timeout 3s --out o",
    );
    let ran = scratch
        .finish(run.env("LD_LIBRARY_PATH", scratch.path("")).env("LD_PRELOAD", "gpu.so"), "o");
    assert_eq!((ran.status, &ran.summary()["verdicts"]["hang"]), (1, &1.into()), "{}", ran.text);
    let finding = &ran.findings()[0];
    assert_eq!((&finding["tries"], &finding["reproduced"]), (&1.into(), &"not-tried".into()));
    assert!(ran.text.contains("--risk-hangs"), "{}", ran.text);
}

#[test]
fn garbage_that_reaches_no_result_is_no_fault() {
    let scratch = Scratch::with_fault("");
    let kernel = "kernel void tree(global const T *in, global T *out, local T *sums, uint size) {
        const uint lane = get_local_id(0);
        if (lane < size) sums[lane] = in[lane];
        for (uint step = 1; step < get_local_size(0); step *= 2) {
            barrier(CLK_LOCAL_MEM_FENCE);
            const T before = lane >= step ? sums[lane - step] : 0;
            barrier(CLK_LOCAL_MEM_FENCE);
            sums[lane] += before;
        }
        if (lane == size - 1) *out = sums[lane];
    }";
    scratch.write("tree.cl", kernel);
    let ran = scratch.run("sweep tree.toml --size 3,8 --wg 8 --sanitize", 0);
    assert!(ran.cases().iter().all(|row| row["verdict"] == "pass"), "{}", ran.text);
}
