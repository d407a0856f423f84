//! Generated kernels: that they are correct, and what becomes of one that a runtime gets wrong.

use std::fs;
use std::process::Command;

use itertools::Itertools;

use crate::scratch::Scratch;

/// When preloaded, it stands in for a faulty compiler. Outside Oclgrind, it turns each `goto` into
/// nothing or, with `ABORT` set, dies on it.
const FAULTY_COMPILER: &str = r#"
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
void *clCreateProgramWithSource(void *context, unsigned count, const char **texts, const size_t *lengths, int *code) {
    void *oclgrind = dlopen("liboclgrind-rt.so", RTLD_NOW | RTLD_NOLOAD);
    void *loader = oclgrind ? oclgrind : dlopen("libOpenCL.so.1", RTLD_NOW);
    char *text = strdup(texts[0]);
    for (char *at; !oclgrind && (at = strstr(text, "goto ")); memcpy(at, "//", 2))
        if (getenv("ABORT")) abort();
    __typeof__(&clCreateProgramWithSource) create = dlsym(loader, "clCreateProgramWithSource");
    return create(context, 1, (const char *[]){text}, NULL, code);
}
"#;

fn with_faulty_compiler(scratch: &Scratch, line: &str) -> Command {
    scratch.write("faulty.c", FAULTY_COMPILER);
    let mut cc = Command::new("cc");
    assert!(
        cc.args(["-shared", "-fPIC", "faulty.c", "-o", "faulty.so"])
            .current_dir(scratch.path(""))
            .status()
            .unwrap()
            .success()
    );
    let mut command = scratch.command(line);
    command.env("LD_LIBRARY_PATH", scratch.path("")).env("LD_PRELOAD", "faulty.so");
    command
}

#[test]
fn a_sample_passes_every_check_of_oclgrind_and_its_table_replays() {
    let scratch = Scratch::with_fault("");
    let ran = scratch.run("run gen/opencl --sanitize --seed 1 --cases 240 --wg 1..9 --log all", 0);
    let cases = ran.cases();
    assert!(cases.iter().all(|row| row["verdict"] == "pass"), "{}", ran.text);
    assert_eq!(cases.iter().map(|row| &row["target"]).unique().count(), 3);
    assert!(cases.iter().map(|row| &row["kernel_text"]).unique().count() >= 38);

    let (table, first) = (ran.out.join("cases.csv"), &cases[0]);
    let line = format!(
        "replay '{}' --sanitize --size {} --wg {}",
        table.display(),
        first["size"],
        first["wg"]
    );
    assert_eq!(scratch.run(&line, 0).cases()[0], *first);
}

#[test]
fn a_miscompiled_kernel_is_shrunk_and_stored_with_its_case() {
    let scratch = Scratch::with_fault("");
    let line = "run gen/opencl-rows --device pocl --seed 1 --cases 300 --type u32 --op sum --wg 4 --fail-fast --out o";
    let ran = scratch.finish(&mut with_faulty_compiler(&scratch, line), "o");
    let finding = &ran.findings()[0];
    assert_eq!(
        (&finding["verdict"], &finding["blame"]),
        (&"mismatch".into(), &"runtime".into()),
        "{}",
        ran.text
    );
    let folder = ran.out.join("findings").join(finding["id"].as_str().unwrap());
    let kernel = fs::read_to_string(folder.join("kernel.cl")).unwrap();
    assert!(kernel.len() <= 800 && kernel.matches("goto").count() == 1, "{kernel}");

    let replay = format!("replay '{}' --no-shrink", folder.join("case.toml").display());
    assert_eq!(scratch.run(&replay, 0).cases()[0]["kernel_text"], kernel);
}

#[test]
fn a_compiler_that_dies_is_a_finding_of_its_own_kind() {
    let scratch = Scratch::with_fault("");
    let line = "run gen/opencl-rows --device pocl --seed 1 --cases 300 --wg 4 --no-shrink --fail-fast --out o";
    let ran = scratch.finish(with_faulty_compiler(&scratch, line).env("ABORT", "1"), "o");
    let finding = &ran.findings()[0];
    assert_eq!(
        (&finding["verdict"], &finding["error"]),
        (&"build-error".into(), &"compiler crash".into()),
        "{}",
        ran.text
    );
}
