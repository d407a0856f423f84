//! A run ends in a finding, a pass or "could not check", and never passes for want of having looked.

mod site;

use serde_json::{Value, json};
use site::{SMALL, Site};

/// A site whose `f.toml` is a NumPy row sum, with `body` before its last line.
fn row_sum(top: &str, body: &str, keys: &str) -> Site {
    let site = Site::new();
    site.write(
        "f.py",
        &format!("import os, time\n{top}\ndef f(x):\n    {body}\n    return x.sum(1)\n"),
    );
    site.write("f.toml", &format!("python = 'f.py:f'\nshape = 'rows'\nops = ['sum']\n{keys}"));
    site
}

fn sentences(site: &Site, out: &str, key: &str) -> String {
    let summary = site.summary(out);
    let all = summary[key].as_array().unwrap().iter().map(|it| it.as_str().unwrap());
    all.collect::<Vec<_>>().join("\n")
}

const F32: &str = "types = ['f32']";

/// Its first wrong result makes every later start of the adapter outlast the deadline.
const WRONG_THEN_SLOW: [&str; 2] = [
    "if os.path.exists('failed') and os.path.exists('slow'): time.sleep(1000)",
    "if x.shape[1] > 40:\n        open('failed', 'w')\n        x = x[:, :-1]",
];

#[test]
fn a_wrong_result_that_the_deadline_leaves_unstudied_is_a_finding_and_known_the_next_night() {
    let site = row_sum(WRONG_THEN_SLOW[0], WRONG_THEN_SLOW[1], F32);
    site.write("slow", "");
    site.write("night.toml", "targets = ['f.toml']\ncases = 300\nsize = '1..99'\nrows = '1..3'");
    assert!(site.run("campaign night.toml --deadline 15s", 1).contains("unconfirmed mismatch"));
    let first = site.nights().pop().unwrap();
    assert_eq!(site.findings(&first, "unconfirmed"), [json!(true)]);

    std::fs::remove_file(site.path("slow")).unwrap();
    site.run("campaign night.toml", 0);
    let second = site.nights().pop().unwrap();
    assert_eq!(site.findings(&second, "id"), site.findings(&first, "id"));
    let studied =
        ["status", "unconfirmed", "size", "passes_when"].map(|key| site.findings(&second, key));
    assert_eq!(studied, [[json!("known")], [json!(false)], [json!(41)], [json!("size <= 40")]]);
}

#[test]
fn a_wrong_result_that_is_seen_only_once_is_a_finding_and_hides_no_other() {
    let once = "if x.size > 9 and not os.path.exists('once'):\n        open('once', 'w')\n        return x.sum(1) * 0 - 12345";
    let site = row_sum("", once, F32);
    let line = "run f.toml --cases 300 --size 1..99 --rows 1..3 --seed 1";
    site.run(&format!("{line} --out alone"), 1);
    assert_eq!(site.findings("alone", "unconfirmed"), [json!(true)]);
    assert_eq!(site.findings("alone", "hits"), [json!(1)]);

    let site = row_sum("", &format!("{once}\n    if x.shape[1] > 95: x = x[:, 1:]"), F32);
    site.run(&format!("{line} --out both"), 1);
    assert!(site.findings("both", "passes_when").contains(&json!("size <= 95")));
}

#[test]
fn a_type_that_never_ran_could_not_be_checked() {
    let declines = "if x.dtype.itemsize == 8: raise NotImplementedError('no doubles here')";
    let site = row_sum("", declines, "types = ['f32', 'f64']");
    site.run("run f.toml --cases 200 --out o", 3);
    let reasons = sentences(&site, "o", "unchecked");
    assert_eq!(reasons, "f was never judged for f64 sum (unsupported: no doubles here)");
    assert!(
        site.read("o/junit.xml").contains("<error")
            && site.read("o/report.html").contains("no doubles")
    );
    site.run("run f.toml --cases 200 --type f32 --out narrowed", 0);
}

#[test]
fn a_function_that_declines_all_but_the_smallest_inputs_could_not_be_checked() {
    let site = row_sum("", "if x.size > 64: raise NotImplementedError('too long')", F32);
    for (out, budget) in [("timed", "--time 300ms"), ("counted", "--cases 300")] {
        site.run(&format!("run f.toml {budget} --out {out}"), 3);
        assert!(sentences(&site, out, "unchecked").contains("size >= 257 (unsupported: too long)"));
    }
    site.run("run f.toml --time 300ms --size 1..8 --rows 1..8 --out asked", 0);
}

#[test]
fn a_function_that_declines_most_sizes_passes_and_says_which_it_was_not_tried_at() {
    let site = row_sum("", "if x.shape[1] % 64: raise NotImplementedError('whole tiles')", F32);
    site.run("run f.toml --time 1ms --seed 1 --out o", 0);
    let untried = sentences(&site, "o", "untried");
    assert!(untried.contains("size 3..32") && untried.contains("whole tiles"), "{untried}");
    assert!(untried.contains("was judged with size > "), "{untried}");
}

#[test]
fn a_search_with_no_time_goes_on_until_it_has_tried_every_type_parameter_and_class_of_size() {
    let site = Site::new();
    site.write("f.py", "def f(x, tile):\n    return (x[:, 1:] if tile == 77 else x).sum(1)\n");
    let keys = "python = 'f.py:f'\nshape = 'rows'\nops = ['sum']\ntypes = ['f32', 'f64', 'i64']";
    site.write("f.toml", &format!("{keys}\nparams = {{ tile = {:?} }}", Vec::from_iter(0..70)));
    site.run("run f.toml --time 1ms --out right", 0);
    let covered = site.read("right/coverage.csv");
    for class in ["type,f32", "type,f64", "type,i64", "size,1", "size,4097..2^16", "rows,257..4096"]
    {
        assert!(covered.contains(&format!("{class},yes")), "{class}\n{covered}");
    }
    site.write("f.toml", &format!("{keys}\nparams = {{ tile = {:?} }}", Vec::from_iter(0..80)));
    site.run("run f.toml --time 1ms --no-shrink --out wrong", 1);
    site.run("run f.toml --cases 9 --axes tile=1 --out fixed", 0);
    site.run("run f.toml --cases 9 --seed 1 --out few", 3);
    assert!(
        sentences(&site, "few", "unchecked")
            .contains("the run ended before f on host:0 was tried with tile=")
    );
}

#[test]
fn a_sanitized_run_and_a_night_with_a_corpus_outlast_their_start_up() {
    let site = Site::new();
    site.mend();
    site.run("run correct/opencl/halving --sanitize --wg 1..16 --time 1ms --out sanitized", 0);
    site.write("night.toml", "targets = ['halving.toml']\ndevices = ['pocl']\ntime = '1ms'");
    site.write(
        "corpus/one.toml",
        "target = '../halving.toml'\ntype = 'f32'\nop = 'sum'\nsize = 3\nwg = 3\ninput = 'all 1'",
    );
    site.run("campaign night.toml", 0);
    for out in ["sanitized", &site.nights()[0]] {
        assert!(site.summary(out)["cases"].as_u64() >= Some(128), "{out}");
    }
}

#[test]
fn a_device_that_is_not_there_could_not_be_checked() {
    let site = row_sum("", "pass", F32);
    assert!(site.run("run f.toml --device nosuch", 3).contains("no device matches `nosuch`"));
    site.run("run f.toml --device pocl --cases 20 --out host", 0);
    site.mend();
    site.run(&format!("run halving.toml {SMALL} --device nosuch --cases 20 --out part"), 3);
    assert_eq!(site.summary("part")["cases"], 20);
}

#[test]
fn nights_do_not_pass_while_a_device_is_gone_until_the_campaign_gives_it_up() {
    let site = Site::new();
    site.mend();
    let keys = "targets = ['halving.toml']\ncases = 20\nsize = '3..9'\nwg = '4'";
    site.write("night.toml", keys);
    let night = |devices: &str, status| {
        let mut command = site.command("campaign night.toml --axes specialise=off");
        assert_eq!(
            command.env("POCL_DEVICES", devices).output().unwrap().status.code(),
            Some(status)
        );
    };
    night("pthread basic", 0);
    night("pthread", 3);
    night("pthread", 3);
    assert_eq!(site.summary(&site.nights()[2])["missing_devices"], json!(["pocl:1"]));
    site.write("night.toml", &format!("{keys}\ndevices = ['pocl:0']"));
    night("pthread", 0);
}

#[test]
fn of_two_nights_that_start_at_once_only_one_has_news() {
    let site = Site::new();
    site.write(
        "night.toml",
        "targets = ['halving.toml']\ndevices = ['pocl']\ncases = 40\nsize = '3..9'\nwg = '3'",
    );
    let start = || {
        let mut command =
            site.command("campaign night.toml --axes specialise=off --no-shrink >/dev/null 2>&1");
        command.spawn().unwrap()
    };
    let mut statuses = [start(), start()].map(|mut night| night.wait().unwrap().code());
    statuses.sort();
    assert_eq!(statuses, [Some(0), Some(1)]);
}

#[test]
fn a_merge_that_lacks_a_shard_could_not_check() {
    let site = Site::new();
    site.mend();
    site.run(&format!("run halving.toml {SMALL} --cases 200 --shard 0/2 --out half"), 0);
    site.run("merge half --out merged", 3);
    assert_eq!(site.summary("merged")["unchecked"], Value::from(["missing shards: 1"]));
}
