//! The probes from end to end: on PoCL, on Oclgrind's small limits, and with faults put before PoCL.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use assert_cmd::Command;
use serde_json::{Value, json};
use tempfile::TempDir;

/// Stands between a program and the OpenCL loader, with the fault that `FAULT` names.
const FAULTS: &str = r#"
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#define REAL(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))
static int is(const char *fault) { return getenv("FAULT") && !strcmp(getenv("FAULT"), fault); }
int clEnqueueFillBuffer(void *queue, void *buffer, void *pattern, size_t length, size_t offset,
                        size_t size, unsigned waits, void *events, void *event) {
    if (size > 70000 && is("short")) size -= length;
    if (size > 70000 && is("long")) size += length;
    if (size > 70000 && is("crash")) abort();
    if (size > 70000 && is("hang")) pause();
    return REAL(clEnqueueFillBuffer)(queue, buffer, pattern, length, offset, size, waits, events, event);
}
int clReleaseEvent(void *event) {
    if (is("leak")) memset(malloc(4000), 1, 4000);
    return REAL(clReleaseEvent)(event);
}
"#;

struct Bench {
    dir: TempDir,
    environment: Vec<(&'static str, String)>,
}

impl Bench {
    fn new() -> Self {
        Self { dir: tempfile::tempdir().unwrap(), environment: Vec::new() }
    }

    fn with_fault(fault: &str) -> Self {
        let mut bench = Self::new();
        fs::write(bench.path("faults.c"), FAULTS).unwrap();
        bench.run("cc", "-shared -fPIC -w faults.c -o faults.so -ldl", 0);
        let library = bench.path("faults.so").to_string_lossy().into();
        bench.environment = vec![("LD_PRELOAD", library), ("FAULT", fault.into())];
        bench
    }

    fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    fn run(&self, program: &str, args: &str, status: i32) {
        let mut command = Command::new(program);
        command.args(args.split(' ')).current_dir(&self.dir).envs(self.environment.clone());
        command.timeout(Duration::from_secs(300)).assert().code(status);
    }

    /// Runs foldfuzz into the folder `out`, and returns its summary.
    fn foldfuzz(&self, args: &str, out: &str, status: i32) -> Value {
        self.run(env!("CARGO_BIN_EXE_foldfuzz"), &format!("{args} --out {out}"), status);
        serde_json::from_str(&self.read(&format!("{out}/summary.json"))).unwrap()
    }
}

fn only_finding(summary: &Value) -> (&Value, String) {
    assert_eq!(summary["findings"].as_array().unwrap().len(), 1, "{summary:#}");
    let finding = &summary["findings"][0];
    (finding, format!("out/findings/{}", finding["id"].as_str().unwrap()))
}

#[test]
fn every_probe_is_clean_on_pocl() {
    let bench = Bench::new();
    for (probe, flags, least) in [
        ("fill", "--max-memory 2MiB", 1000),
        ("soak", "--size 2000", 3),
        ("capacity", "--max-memory 64MiB", 3),
    ] {
        let summary = bench.foldfuzz(&format!("probe {probe} {flags} --device pocl"), probe, 0);
        assert!(summary["verdicts"]["pass"].as_u64() >= Some(least), "{summary:#}");
    }
    assert!(bench.read("capacity/series.csv").contains(",bandwidth,67108864,"));
    assert!(bench.read("capacity/report.html").contains("<polyline"));
}

#[test]
fn a_short_fill_shrinks_reproduces_replays_and_survives_a_rebuild() {
    let mut bench = Bench::with_fault("short");
    let summary = bench.foldfuzz("probe fill --max-memory 2MiB --device pocl", "out", 1);
    let (finding, folder) = only_finding(&summary);
    assert_eq!([&finding["target"], &finding["verdict"]], ["probe/fill", "mismatch"]);
    assert_eq!(finding["size"], 70_001);
    assert_eq!(finding["reproduced"], "yes");
    let matrix = bench.read("out/matrices/probe-fill_pocl-0_clEnqueueFillBuffer_buffer.csv");
    assert!(matrix.contains("\n65536,pass,") && matrix.contains("\n1048576,mismatch,"));

    let page = bench.read("out/report.html");
    fs::remove_dir_all(bench.path("out/findings")).unwrap();
    bench.run(env!("CARGO_BIN_EXE_foldfuzz"), "report out", 0);
    assert_eq!(bench.read("out/report.html"), page);
    let replay = format!("replay {folder}/case.toml --device pocl");
    assert_eq!(bench.foldfuzz(&replay, "again", 1)["findings"][0]["id"], finding["id"]);
    bench.environment.clear();
    bench.foldfuzz(&replay, "cured", 0);
    bench.run("sh", &format!("{folder}/run.sh"), 0);
}

#[test]
fn a_fill_that_overruns_or_crashes_is_told_apart() {
    for (fault, verdict) in [("long", "overrun"), ("crash", "crash")] {
        let args = "probe fill --size 64,70001 --no-shrink --device pocl";
        let summary = Bench::with_fault(fault).foldfuzz(args, "out", 1);
        let (finding, _) = only_finding(&summary);
        assert_eq!([&finding["verdict"], &finding["reproduced"]], [verdict, "yes"]);
    }
}

#[test]
fn a_skip_keeps_a_known_hang_from_being_made() {
    let args = "probe fill --size 64,70001 --skip buffer:size>70000 --device pocl";
    let summary = Bench::with_fault("hang").foldfuzz(args, "out", 0);
    assert_eq!(summary["verdicts"]["excluded"], 1);
}

#[test]
fn a_leak_of_each_released_event_is_found_and_plotted() {
    let bench = Bench::with_fault("leak");
    let summary = bench.foldfuzz("probe soak --size 8000 --memory buffer --device pocl", "out", 1);
    let (finding, folder) = only_finding(&summary);
    assert_eq!([&finding["verdict"], &finding["op"]], ["leak", "chain"]);
    assert_eq!(finding["reproduced"], "yes");
    assert!(bench.read(&format!("{folder}/host-memory.svg")).contains("<polyline"));
}

#[test]
fn capacity_stays_within_oclgrinds_small_memory_and_refuses_more() {
    let mut bench = Bench::new();
    let folders = ["/usr/lib/oclgrind", "/usr/lib", "/usr/lib64", "/usr/local/lib"];
    let libraries = folders.map(|folder| PathBuf::from(folder).join("liboclgrind-rt-icd.so"));
    let library = libraries.iter().find(|path| path.exists()).expect("Oclgrind is installed");
    bench.environment = vec![
        ("OCL_ICD_VENDORS", library.to_string_lossy().into()),
        ("OCLGRIND_GLOBAL_MEM_SIZE", "32768".into()),
    ];
    let summary = bench.foldfuzz("probe capacity --device oclgrind", "out", 0);
    assert_eq!(summary["verdicts"], json!({"pass": 3}));
    assert!(bench.read("out/series.csv").contains(",bandwidth,32768,"));
    let summary = bench.foldfuzz("probe capacity --size 65536 --device oclgrind", "over", 0);
    assert_eq!(summary["verdicts"], json!({"refused": 3}));
}
