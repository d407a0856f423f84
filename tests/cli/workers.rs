//! Crashes and hangs have the right owners, and no worker is left behind.

use std::fs;
use std::process::Stdio;
use std::thread::sleep;
use std::time::Duration;

use crate::scratch::Scratch;

const CRASH: &str = "if (size == 20) *(global volatile T *)(size_t)(size - 12) = 1;";
const HANG: &str = "while (*(global volatile const T *)in * 0 + size == 30) {}";

#[test]
fn a_crash_and_a_hang_are_blamed_on_their_cases_and_later_cases_still_run() {
    let scratch = Scratch::with_fault(&format!("{CRASH} {HANG}"));
    let ran =
        scratch.run("sweep tree.toml --size 10,20,25,30,40 --wg 4 --timeout 2s --no-shrink", 1);
    assert_eq!(ran.matrix(), "size,4\n10,pass\n20,crash SIGSEGV\n25,pass\n30,hang\n40,pass\n");
    let verdicts: Vec<_> = ran
        .findings()
        .iter()
        .map(|finding| (finding["verdict"].clone(), finding["size"].clone()))
        .collect();
    assert_eq!(verdicts, [("crash".into(), 20.into()), ("hang".into(), 30.into())]);
}

#[test]
fn a_common_crash_does_not_hide_a_mismatch() {
    let fault = "if (size % 2) *(global volatile T *)(size_t)(size % 2) = 1; if (get_local_size(0) == 64) sums[lane] += 1;";
    let ran = Scratch::with_fault(fault)
        .run("run tree.toml --seed 1 --cases 3000 --no-shrink --max-memory 1MiB", 1);
    // Half of all cases would crash. Under --cases, each round learns anew which ones to skip.
    let verdicts = &ran.summary()["verdicts"];
    let count = |verdict: &str| verdicts[verdict].as_u64().unwrap();
    assert!(count("crash") < 1500 / 10 && count("pass") > 5 * count("crash"), "{verdicts}");
    assert_eq!(ran.findings().len(), 2, "{}", ran.text);
}

/// The state and the parent of a process, if it exists.
fn stat(pid: &str) -> Option<(String, String)> {
    let text = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let mut fields = text.rsplit_once(") ")?.1.split(' ').map(String::from);
    fields.next().zip(fields.next())
}

fn eventually<T>(mut probe: impl FnMut() -> Option<T>) -> Option<T> {
    (0..1200).find_map(|_| {
        probe().or_else(|| {
            sleep(Duration::from_millis(50));
            None
        })
    })
}

#[test]
fn no_worker_outlives_a_supervisor_that_is_killed() {
    let scratch = Scratch::with_fault(HANG);
    let mut command =
        scratch.command("sweep tree.toml --device pocl --size 30 --wg 4 --timeout 10m --out out");
    let mut supervisor = command.stderr(Stdio::null()).spawn().unwrap();
    let parent = supervisor.id().to_string();
    let pids = || {
        fs::read_dir("/proc")
            .unwrap()
            .flatten()
            .map(|entry| entry.file_name().to_string_lossy().into_owned())
    };
    // The output folder is made after the workers that list devices have gone.
    let started = scratch.finish(&mut scratch.command("--version"), "out").out;
    let worker = eventually(|| {
        started
            .exists()
            .then(|| pids().find(|pid| stat(pid).is_some_and(|stat| stat.1 == parent)))?
    });
    sleep(Duration::from_secs(2));
    supervisor.kill().unwrap();
    supervisor.wait().unwrap();
    let worker = worker.expect("a worker starts");
    assert!(eventually(|| stat(&worker).is_none_or(|stat| stat.0 == "Z").then_some(())).is_some());
}

#[test]
fn with_no_device_it_says_what_to_install() {
    let scratch = Scratch::with_fault("");
    let ran = scratch
        .finish(scratch.command("run tree.toml").env("OCL_ICD_VENDORS", "/nonexistent"), "results");
    assert!(
        ran.status == 3 && ran.text.contains("pocl-opencl-icd") && !ran.out.exists(),
        "{}",
        ran.text
    );
}

#[test]
fn a_run_leaves_no_temporary_file_in_the_cache_of_pocl() {
    let (scratch, cache) = (Scratch::with_fault(CRASH), tempfile::tempdir().unwrap());
    let mut command =
        scratch.command("sweep tree.toml --device pocl --size 10,20 --wg 4 --no-shrink --out out");
    let ran = scratch
        .finish(command.env("XDG_CACHE_HOME", cache.path()).env_remove("POCL_CACHE_DIR"), "out");
    assert_eq!(ran.status, 1, "{}", ran.text);
    let left: Vec<_> =
        fs::read_dir(cache.path().join("foldfuzz/pocl")).unwrap().flatten().collect();
    assert!(!left.is_empty() && left.iter().all(|entry| entry.path().is_dir()), "{left:?}");
}
