//! Campaigns that meet kills, bad files and trouble on the host.

mod site;

use std::fs;

use serde_json::json;
use site::{KERNEL, SMALL, Site, TARGET};

const NIGHT: &str = "campaign night.toml --axes specialise=off --no-shrink";

/// When preloaded, it kills the supervisor as it is about to make or remove its file number `WRITES`.
const KILLER: &str = r#"
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
static int left;
__attribute__((constructor)) static void start(void) { left = atoi(getenv("WRITES")), unsetenv("LD_PRELOAD"); }
static void count(void) { if (--left == 0) raise(SIGKILL); }
int rename(const char *from, const char *to) {
    return count(), ((int (*)(const char *, const char *))dlsym(RTLD_NEXT, "rename"))(from, to);
}
int open64(const char *path, int flags, ...) {
    if (flags & O_CREAT) count();
    return ((int (*)(const char *, int, ...))dlsym(RTLD_NEXT, "open64"))(path, flags, 0666);
}
int unlinkat(int folder, const char *path, int flags) {
    return count(), ((int (*)(int, const char *, int))dlsym(RTLD_NEXT, "unlinkat"))(folder, path, flags);
}
"#;

fn campaign(targets: &str, more: &str) -> Site {
    let site = Site::new();
    let keys = "devices = ['pocl']\ncases = 40\nsize = '3..9'\nwg = '3..5'";
    site.write("night.toml", &format!("targets = [{targets}]\n{keys}\n{more}"));
    site
}

fn latest(site: &Site) -> String {
    site.nights().pop().unwrap()
}

#[test]
fn a_night_killed_at_any_write_still_reports_its_finding_once_and_keeps_it() {
    let tools = Site::new();
    tools.write("killer.c", KILLER);
    let mut cc = std::process::Command::new("cc");
    assert!(
        cc.args(["-shared", "-fPIC", "-o"])
            .args(["killer.so", "killer.c"].map(|it| tools.path(it)))
            .status()
            .unwrap()
            .success()
    );
    let kill_at_each_write = |first: u32, resume: &str| {
        for write in (first..).step_by(2) {
            let site = campaign("'halving.toml'", "keep_nights = 3");
            let mut first = std::process::Command::new(env!("CARGO_BIN_EXE_foldfuzz"));
            first.args(NIGHT.split(' ')).current_dir(site.path(""));
            let status = first
                .env("LD_LIBRARY_PATH", tools.path(""))
                .env("LD_PRELOAD", "killer.so")
                .env("WRITES", write.to_string())
                .output()
                .unwrap()
                .status;
            if let Some(code) = status.code() {
                assert!(code == 1 && write > 12, "{code} after {write} writes");
                break;
            }
            site.run(&format!("{NIGHT} {resume}"), 1);
            assert_eq!(site.findings(&latest(&site), "status"), ["new"], "killed at write {write}");
            assert_eq!(
                site.names("corpus").iter().filter(|name| name.starts_with("mismatch")).count(),
                1
            );
            site.run(NIGHT, 0);
        }
    };
    std::thread::scope(|scope| {
        scope.spawn(|| kill_at_each_write(1, "--resume"));
        kill_at_each_write(2, "");
    });
}

#[test]
fn a_night_outlives_broken_targets_and_damaged_files_and_names_them() {
    let site = campaign("'bad.toml', 'typo.toml', 'halving.toml'", "");
    site.write("long.h", &"// A line.\n".repeat(3000));
    site.write("bad.cl", &format!("#if 0\n#include \"long.h\"\n#endif\nnonsense here;\n{KERNEL}"));
    site.write("bad.toml", &TARGET.replace("halving.cl", "bad.cl"));
    site.write("typo.toml", &TARGET.replace("groups =", "grops ="));
    site.run(NIGHT, 1);
    let first = latest(&site);
    assert_eq!(site.summary(&first)["finished"], true);
    for report in ["summary.md", "junit.xml"].map(|name| site.read(&format!("{first}/{name}"))) {
        assert!(report.contains("bad.cl:4:") && report.contains("grops"), "{report}");
    }

    site.run(NIGHT, 2);
    site.write(&format!("{}/record.json", latest(&site)), "{");
    site.write("corpus/empty.toml", "");
    site.write("corpus/._x.toml", "\0\x05\x16\x07");
    let printed = site.run(NIGHT, 2);
    assert!(
        ["record.json", "empty.toml", "._x.toml"].iter().all(|name| printed.contains(name)),
        "{printed}"
    );
    assert_eq!(site.findings(&latest(&site), "status"), ["known"]);
}

#[test]
fn pruning_spares_another_campaigns_nights_and_tonights() {
    let site = campaign("'halving.toml'", "keep_nights = 1");
    site.write("other.toml", &site.read("night.toml"));
    site.run(&NIGHT.replace("night.toml", "other.toml"), 1);
    let theirs = latest(&site);
    site.run(NIGHT, 1);
    fs::rename(site.path(&latest(&site)), site.path("nights/2999-01-01-000000")).unwrap();
    site.run(NIGHT, 0);
    let nights = site.nights();
    assert!(nights.len() == 2 && nights[0] == theirs && !nights[1].contains("2999"), "{nights:?}");
}

#[test]
fn strict_fails_for_a_known_finding_and_one_that_comes_back_has_regressed() {
    let site =
        campaign("'halving.toml'", "[[accepted]]\nid = 'mismatch-00000000'\nreason = 'A slip.'");
    assert!(site.run(NIGHT, 1).contains("mismatch-00000000 matches no finding"));
    let since = site.findings(&latest(&site), "first_seen");
    site.run(&format!("{NIGHT} --strict"), 1);
    assert!(site.read(&format!("{}/junit.xml", latest(&site))).contains("<failure"));
    site.mend();
    site.run(&format!("{NIGHT} --strict"), 0);
    site.write("halving.cl", KERNEL);
    site.run(NIGHT, 1);
    assert_eq!(site.findings(&latest(&site), "regressed"), [json!(true)]);
    assert_eq!(site.findings(&latest(&site), "first_seen"), since);
}

#[test]
fn a_deadline_ends_a_search_that_has_an_hour_left() {
    let site = Site::new();
    site.mend();
    assert!(
        site.run(&format!("run halving.toml {SMALL} --time 1h --deadline 6s --out o"), 0)
            .contains("--deadline")
    );
    assert_eq!(site.summary("o")["finished"], true);
}

#[test]
fn trouble_on_the_host_is_an_error_and_never_a_finding() {
    let site = Site::new();
    site.mend();
    let mut limited = std::process::Command::new("sh");
    let line = format!("ulimit -f 64; exec \"$0\" run halving.toml {SMALL} --cases 20 --out o");
    limited.args(["-c", &line, env!("CARGO_BIN_EXE_foldfuzz")]).current_dir(site.path(""));
    let status = limited.env("XDG_CACHE_HOME", site.path("cache")).output().unwrap().status;
    assert!(
        matches!(status.code(), Some(0 | 2 | 3)) && !site.path("o/findings").exists(),
        "{status}"
    );

    site.run(&format!("run halving.toml {SMALL} --cases 20 --out whole"), 0);
    assert!(site.run("report whole >/dev/full", 2).contains("standard output"));
}

#[test]
fn ambiguous_numbers_open_quotes_and_zeroed_shards_are_refused() {
    let site = Site::new();
    assert!(site.run("run halving.toml --size 125,000", 2).contains("without separators"));
    site.write("table.csv", "size,wg,note\n3,3,\"odd\n4,4,even\n");
    assert!(
        site.run("replay table.csv --target halving.toml", 2)
            .contains("line 2: a quote is not closed")
    );

    site.run(
        &format!("run halving.toml {SMALL} --cases 50 --no-shrink --shard 0/1 --out shard"),
        1,
    );
    fs::write(site.path("shard/cases.csv"), vec![0; site.logged("shard") as usize]).unwrap();
    assert!(site.run("merge shard --out merged", 2).contains("damaged"));
    assert!(
        site.names("merged").is_empty() && site.names("").iter().all(|name| !name.starts_with('.'))
    );
}

#[test]
fn a_process_that_leaves_an_adapters_session_ends_with_the_run() {
    let site = Site::new();
    let function = "import subprocess\nchild = subprocess.Popen(['sleep', '500'], start_new_session=True)\n\
                    print(child.pid, file=open('children', 'a'))\ndef total(x):\n    return x.sum()\n";
    site.write("total.py", function);
    site.write("total.toml", "python = 'total.py:total'\ntypes = ['i64']\nops = ['sum']");
    site.run("run total.toml --cases 5 --size 5 --out o", 0);
    let children = site.read("children");
    assert!(
        !children.is_empty()
            && children.lines().all(|id| !fs::exists(format!("/proc/{id}")).unwrap())
    );
}

#[test]
fn a_run_says_which_group_size_it_never_judged() {
    let site = Site::new();
    site.mend();
    site.write("halving.toml", &format!("finish = 'repeat'\n{TARGET}"));
    let printed = site.run("run halving.toml --device pocl --size 2..99 --wg 1..8 --axes specialise=off --cases 200 --out o", 0);
    assert!(printed.contains("never judged for wg 1 (excluded: repeating the kernel"), "{printed}");
}

#[test]
fn a_kernel_that_crashes_gives_the_same_cases_whole_in_shards_and_resumed() {
    let site = Site::new();
    let crash = "if (get_local_size(0) % 4 == 3) *(volatile global int *)8 = 1;";
    let body = KERNEL.find('{').unwrap() + 1;
    site.write(
        "halving.cl",
        &format!("#define MENDED\n{}{crash}{}", &KERNEL[..body], &KERNEL[body..]),
    );
    let line = format!("run halving.toml {SMALL} --cases 250 --seed 5 --log all --no-shrink");
    site.run(&format!("{line} --out whole"), 1);
    assert!(site.summary("whole")["verdicts"]["excluded"].as_u64() > Some(0));
    for shard in 0..2 {
        site.command(&format!("{line} --shard {shard}/2 --out shard{shard}")).output().unwrap();
    }
    site.run("merge shard0 shard1 --out merged", 1);
    site.assert_same_run("whole", "merged");
    let mut killed = site.start(&line, "killed", site.logged("whole") / 3);
    killed.kill().and_then(|()| killed.wait()).unwrap();
    site.run("run --out killed --resume", 1);
    site.assert_same_run("whole", "killed");
}

#[test]
fn the_last_of_very_many_shards_goes_straight_to_its_own_cases() {
    let site = Site::new();
    site.run(&format!("run halving.toml {SMALL} --time 1h --fail-fast --no-shrink --shard 99999/100000 --out o"), 1);
    assert!(site.summary("o")["cases"].as_u64() > Some(0));
}

#[test]
fn each_cell_has_its_counts_and_the_ids_of_its_findings() {
    let site = Site::new();
    site.run("sweep halving.toml --device pocl --size 9 --wg 3,4 --axes specialise=off --no-shrink --out o", 1);
    let id = site.findings("o", "id").remove(0);
    let mut table = csv::Reader::from_path(site.path("o/cells.csv")).unwrap();
    let rows: Vec<std::collections::HashMap<String, String>> =
        table.deserialize().map(Result::unwrap).collect();
    let column = |name: &str| rows.iter().map(|row| row[name].clone()).collect::<Vec<_>>();
    assert_eq!(column("wg"), ["3", "4"]);
    assert_eq!(column("findings"), [id.as_str().unwrap(), ""]);
    let total = |name| column(name).iter().map(|it| it.parse::<u64>().unwrap()).sum::<u64>();
    assert_eq!(json!(total("cases")), site.summary("o")["cases"]);
    assert_eq!(json!(total("failures")), site.summary("o")["verdicts"]["mismatch"]);
}

#[test]
fn a_slow_kernel_has_its_small_cases_judged_and_is_not_accused() {
    let site = Site::new();
    let kernel = "kernel void k(global const int *in, global int *out, uint size) {
        volatile int total = 0;
        for (uint i = 0; i < size; i++) for (int turn = 0; turn < 500000; turn++) total += turn ? 0 : in[i];
        if (get_local_id(0) == 0) *out = total;
    }";
    site.write("slow.cl", kernel);
    site.write("slow.toml", "source = 'slow.cl'\nkernel = 'k'\ntypes = ['u32']\nops = ['sum']\nargs = ['in', 'out[1]', 'size:u32']\ngroups = 1");
    let printed = site.run(
        "run slow.toml --device pocl --wg 1 --size 1,2,2000000 --cases 12 --seed 1 --out o",
        3,
    );
    assert!(printed.contains("the search keeps to fewer than"), "{printed}");
    assert!(printed.contains("could not check: slow was never judged for"), "{printed}");
    assert!(site.summary("o")["verdicts"]["pass"].as_u64() > Some(0));
}

#[test]
fn a_case_file_past_the_limit_is_refused() {
    let site = Site::new();
    site.write("case.toml", &"# Padding.\n".repeat(1 << 19));
    assert!(
        site.run("replay case.toml --target halving.toml", 2).contains("larger than the limit")
    );
}
