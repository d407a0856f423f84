//! Unattended runs on real PoCL: resuming, shards, baselines and campaigns.

mod site;

use std::process::{Child, Command};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;
use site::{SMALL, Site, TARGET};

/// When preloaded, it fills the disk once `cases.csv` has `ROOM` bytes.
const FULL_DISK: &str = r#"
#define _GNU_SOURCE
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>
ssize_t write(int file, const void *bytes, size_t count) {
    char link[32], path[4096] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", file);
    if (readlink(link, path, sizeof path - 1) > 0 && strstr(path, "/cases.csv")) {
        const size_t room = atol(getenv("ROOM")) - lseek(file, 0, SEEK_END);
        if (room == 0) return errno = ENOSPC, -1;
        if (count > room) count = room;
    }
    return syscall(SYS_write, file, bytes, count);
}
"#;

/// Sends a signal, unless the child has ended, and gives its exit code.
fn end(mut child: Child, signal: Signal) -> Option<i32> {
    if child.try_wait().unwrap().is_none() {
        kill_process(Pid::from_child(&child), signal).unwrap();
    }
    child.wait().unwrap().code()
}

#[test]
fn a_run_killed_six_times_and_three_merged_shards_each_equal_one_whole_run() {
    let site = Site::new();
    let line = format!("run halving.toml {SMALL} --cases 8000 --seed 5 --log all");
    site.run(&format!("{line} --out whole"), 1);

    let points = [1, 5, 14, 25, 38, 52].map(|percent| site.logged("whole") * percent / 100);
    for (bytes, signal) in points.into_iter().zip([Signal::KILL, Signal::TERM].into_iter().cycle())
    {
        let ended = end(site.start(&format!("{line} --resume"), "killed", bytes), signal);
        assert!(
            matches!(ended, None | Some(130)),
            "it had ended before its signal at {bytes} bytes"
        );
    }
    site.run("run --out killed --resume", 1);
    site.assert_same_run("whole", "killed");

    for shard in 0..3 {
        site.run(&format!("{line} --shard {shard}/3 --out shard{shard}"), 1);
    }
    site.run("merge shard2 shard0 shard1 --out merged", 1);
    site.assert_same_run("whole", "merged");
    let id = site.findings("merged", "id").remove(0);
    assert!(site.path("merged/findings").join(id.as_str().unwrap()).join("run.sh").exists());

    assert!(site.run("merge shard0 shard2 lost --out part", 1).contains("missing shards: 1"));
    assert_eq!(site.summary("part")["missing_shards"], json!([1]));
    assert!(site.run("merge shard0 whole --out mixed", 2).contains("not shards of one job"));
}

#[test]
fn sweeps_and_replays_survive_a_full_disk_and_split_into_shards() {
    let site = Site::new();
    site.mend();
    site.write("full.c", FULL_DISK);
    let mut compile = Command::new("cc");
    compile.args(["-shared", "-fPIC", "full.c", "-o", "full.so"]).current_dir(site.path(""));
    assert!(compile.status().unwrap().success());
    let sweep = "sweep halving.toml --device pocl --size 0..7 --wg 1..32 --axes specialise=off";
    for (name, line) in [("sweep", sweep), ("replay", "replay sweep/cases.csv --device pocl")] {
        site.run(&format!("{line} --out {name}"), 0);
        let mut command = site.command(&format!("{line} --out {name}-full"));
        command.env("LD_PRELOAD", "./full.so").env("ROOM", (site.logged(name) / 2).to_string());
        let output = command.output().unwrap();
        assert_eq!(output.status.code(), Some(2), "{output:?}");
        assert!(String::from_utf8_lossy(&output.stderr).contains("--resume"), "{output:?}");
        site.run(&format!("{name} --out {name}-full --resume"), 0);
        site.assert_same_run(name, &format!("{name}-full"));

        for shard in 0..2 {
            site.run(&format!("{line} --shard {shard}/2 --out {name}-{shard}"), 0);
        }
        site.run(&format!("merge {name}-0 {name}-1 --out {name}-merged"), 0);
        site.assert_same_run(name, &format!("{name}-merged"));
    }
}

#[test]
fn a_folder_is_locked_while_it_runs_and_resumes_only_as_it_began() {
    let site = Site::new();
    site.mend();
    let line = format!("run halving.toml {SMALL} --time 10m --seed 3 --log all");
    let child = site.start(&line, "out", 100_000);
    let second = site.command("run --out out --resume").output().unwrap();
    assert_eq!(end(child, Signal::TERM), Some(130));
    assert!(String::from_utf8_lossy(&second.stderr).contains("in use"));
    assert!(site.read("out/summary.md").contains("did not finish"));

    assert!(site.run(&format!("{line} --out out"), 2).contains("or add --resume"));
    assert!(site.run("run --out out --resume --seed 4", 2).contains("--seed (it had 3)"));
    assert!(site.run("run opencl/tree --out out --resume", 2).contains("what it runs"));
    assert!(site.run("sweep --out out --resume", 2).contains("holds a run"));
    assert!(site.run("run --resume", 2).contains("needs --out"));
    assert!(site.run("run --shard 3/3", 2).contains("K from 0 to N-1"));
}

#[test]
fn an_empty_or_finished_folder_resumes_and_shards_agree_on_a_seed() {
    let site = Site::new();
    site.mend();
    site.write("1/cases.csv", "");
    let line = |shard| {
        format!("run halving.toml {SMALL} --cases 200 --shard {shard}/2 --out {shard} --resume")
    };
    for shard in [0, 1, 1] {
        site.run(&line(shard), 0);
    }
    site.run("merge 0 1 --out merged", 0);
    assert_eq!(site.summary("merged")["cases"], 200);
}

#[test]
fn a_finding_is_new_then_known_under_another_seed_then_fixed() {
    let site = Site::new();
    let file = "targets = ['halving.toml']\ndevices = ['pocl']\ncases = 1500\nkeep_nights = 2\n";
    site.write("night.toml", &format!("{file}size = '0..2000'\nwg = '1..40'"));
    let night = |status| {
        let text = site.run("campaign night.toml --axes specialise=off", status);
        (site.nights().pop().unwrap(), text)
    };
    let (first, _) = night(1);
    let (id, seed) = (site.findings(&first, "id"), site.summary(&first)["seed"].clone());
    assert_eq!(site.findings(&first, "status"), ["new"]);
    assert_eq!(site.names("corpus"), [format!("{}.toml", id[0].as_str().unwrap())]);

    let (second, text) = night(0);
    assert_ne!(site.summary(&second)["seed"], seed);
    assert_eq!(site.findings(&second, "status"), ["known"]);
    assert_eq!(site.findings(&second, "id"), id);
    assert!(site.findings(&second, "failures")[0].as_u64() > Some(100));
    assert!(!text.contains("checking halving on"), "it was studied again:\n{text}");
    assert!(site.run(&format!("diff {first} {second}"), 0).contains("0 new, 1 known, 0 fixed"));

    site.run("replay corpus --device pocl --out before", 1);
    site.mend();
    let (third, _) = night(0);
    assert_eq!(site.findings(&third, "status"), ["fixed"]);
    assert_eq!(site.findings(&third, "id"), id);
    let page = site.read(&format!("{third}/report.html"));
    let history = page.split_once("id=\"history\"").unwrap().1;
    assert!([">new<", ">known<", ">fixed<"].map(|word| history.find(word).unwrap()).is_sorted());
    assert!(site.read(&format!("{third}/coverage.csv")).contains("halving,pocl:0,size,2^31..,no"));
    assert_eq!(site.nights(), [second.clone(), third.clone()]);
    assert_eq!(site.names("nights/findings"), [id[0].as_str().unwrap()]);

    // Without a baseline, only a logged pass of the very case shows a fix.
    site.run("replay corpus --device pocl --out after", 0);
    assert!(site.run("diff before after", 0).contains("0 new, 0 known, 1 fixed"));
    site.run(&format!("run halving.toml {SMALL} --cases 50 --out other"), 0);
    assert!(site.run("diff before other", 0).contains("its case has not run again"));
    site.run("diff after before", 1);
}

const NIGHT: &str = "targets = ['halving.toml']\ncases = 100\nkeep_nights = 1\n";

#[test]
fn a_finding_that_require_rules_out_is_told_once_and_then_forgotten() {
    let site = Site::new();
    site.write("night.toml", NIGHT);
    let night = |status| site.run(&format!("campaign night.toml {SMALL}"), status);
    night(1);
    site.write("halving.toml", &format!("require = 'pow2(wg)'\n{TARGET}"));
    assert!(night(0).contains("`require` now rules its case out"));
    assert!(night(0).contains("no findings"));
    assert!(site.run("replay corpus --device pocl", 3).contains("outside the target's `require`"));
}

#[test]
fn a_mended_kernel_gets_a_new_night_and_the_runs_of_its_user_are_never_pruned() {
    let site = Site::new();
    site.write("night.toml", &format!("{NIGHT}results = 'results'"));
    site.mend();
    site.run(&format!("run halving.toml {SMALL} --cases 5"), 0);
    let own = site.names("results").remove(0);
    site.write("halving.cl", "no kernel");
    let line = format!("campaign night.toml {SMALL} --resume");
    assert!(!site.run(&line, 2).contains("to go on"));
    site.mend();
    site.run(&line, 0);
    let left = site.names("results");
    assert!(left.len() == 2 && left.contains(&own), "{left:?}");
}

#[test]
fn runs_of_two_kernels_with_one_name_are_not_merged() {
    let site = Site::new();
    let line = format!("run halving.toml {SMALL} --cases 50 --seed 1 --no-shrink");
    site.run(&format!("{line} --out faulty"), 1);
    site.mend();
    site.run(&format!("{line} --out mended"), 0);
    assert!(site.run("merge mended faulty --out both", 2).contains("another target named"));
}

#[test]
fn an_accepted_finding_is_known_on_its_first_night() {
    let site = Site::new();
    site.copy_fixture("baseline");
    site.copy_fixture("corpus");
    let id = site.findings("baseline", "id").remove(0);
    let file = "targets = ['faulty/opencl/halving']\ncases = 100";
    site.write("night.toml", &format!("{file}\n[[accepted]]\nid = {id}\nreason = 'wg is 256'"));
    site.run(&format!("campaign night.toml {SMALL} --out out"), 0);
    assert_eq!(site.findings("out", "accepted"), ["wg is 256"]);
}

#[test]
fn a_finding_on_a_missing_device_is_not_fixed_and_a_new_driver_is_shown() {
    let site = Site::new();
    site.copy_fixture("baseline");
    let record = site.read("baseline/record.json");
    let line = format!("run faulty/opencl/halving {SMALL} --cases 100").replace("1..40", "8");
    site.write("gone/record.json", &record.replace("pocl:0", "gone:0"));
    assert!(site.run(&format!("{line} --baseline gone --out a"), 0).contains("gone:0 is missing"));
    site.run(&format!("{line} --baseline a --out b"), 0);
    assert_eq!(site.findings("b", "status"), ["known"]);
    assert_eq!(site.summary("b")["missing_devices"], json!(["gone:0"]));

    site.write("old/record.json", &record.replace("\"driver\":\"", "\"driver\":\"old "));
    let text = site.run(&format!("{line} --baseline old --out c"), 0);
    assert!(text.contains("still fails on pocl:0") && text.contains("changed from old"), "{text}");
}

#[test]
fn a_mistake_in_a_campaign_file_is_named() {
    let site = Site::new();
    for (text, cause) in [
        ("targets = ['halving.toml']", "needs a budget"),
        ("time = 'all night'", "write a time such as"),
        ("time = 1\ntarget = ['halving.toml']", "unknown field `target`"),
        ("time = 1\ntargets = []", "`targets` is empty"),
        ("time = 1\ntargets = ['lost.toml']", "lost.toml"),
        ("time = 1\nkeep_nights = 0", "nonzero"),
        ("time = 1\n[[accepted]]\nid = 'x'\nreason = ''", "needs a `reason`"),
    ] {
        site.write("night.toml", text);
        assert!(site.run("campaign night.toml", 2).contains(cause), "{text}");
    }
    assert!(!site.path("nights").exists());
}

#[test]
fn a_campaign_runs_its_probes_once_and_its_table_replays_them() {
    let site = Site::new();
    let file = "targets = ['correct/opencl/halving']\ncases = 50\nmax_memory = '1MiB'";
    site.write("night.toml", &format!("{file}\nprobes = ['capacity']"));
    site.write(
        "corpus/fill.toml",
        "[fill]\ncall = 'clEnqueueFillBuffer'\nmemory = 'buffer'\nsize = 64\npattern = 4",
    );
    for _ in 0..2 {
        site.run(&format!("campaign night.toml {SMALL} --log all --out out --resume"), 0);
        assert_eq!(site.read("out/cases.csv").matches("probe/fill,").count(), 1);
        assert!(site.read("out/cases.csv").contains("probe/capacity,"));
    }
    site.run("replay out/cases.csv --device pocl --out again", 0);
    assert_eq!(site.tests_in("again"), site.tests_in("out"));
    assert_eq!(site.summary("again")["verdicts"], site.summary("out")["verdicts"]);
}

#[test]
fn the_shipped_corpora_show_the_two_seeded_faults() {
    let site = Site::new();
    // Only the files are under test here, so the probes' trials are left out.
    let flags = "--device pocl --no-shrink --skip 'size > 0' --out out";
    site.run(&format!("replay '{}/corpora' {flags}", env!("CARGO_MANIFEST_DIR")), 1);
    let faulty = ["faulty/opencl/padded-as-packed", "faulty/opencl/halving"];
    assert_eq!(site.findings("out", "target"), faulty);
    assert_eq!(
        site.summary("out")["verdicts"],
        json!({"excluded": 2, "unsupported": 4, "mismatch": 2, "pass": 6})
    );
}
