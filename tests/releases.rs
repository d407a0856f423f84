//! Opens, resumes, merges and replays the folders that releases wrote: f3dda3a those in
//! `fixtures/format-1`, and 529550e those in `fixtures/format-1-lines`.

mod site;

use std::fs;

use serde_json::{Value, json};
use site::Site;

const HALVING: &str = "mismatch-badae65a";
const NIGHT: &str = "campaign/nights/2026-12-26-100932";

fn site_with(fixtures: &[&str]) -> Site {
    let site = Site::new();
    fixtures.iter().for_each(|name| site.copy_fixture(name));
    site
}

/// Every key of `old` has the same value in `new`, which may have more keys.
fn assert_keeps(old: &Value, new: &Value, place: &str) {
    match (old, new) {
        (Value::Object(old), Value::Object(new)) => {
            // A finding's `first` is a case that no release reads back.
            for (key, value) in old.iter().filter(|it| it.0 != "first" || !old.contains_key("case"))
            {
                let place = format!("{place}.{key}");
                assert_keeps(value, new.get(key).unwrap_or_else(|| panic!("no {place}")), &place);
            }
        }
        (Value::Array(old), Value::Array(new)) if old.len() == new.len() => {
            old.iter().zip(new).for_each(|(old, new)| assert_keeps(old, new, place));
        }
        _ => assert_eq!(old, new, "{place}"),
    }
}

#[test]
fn every_folder_gives_the_reports_that_it_had() {
    let site = site_with(&["run", "shard0", "shard1", "campaign", "probe", "unfinished"]);
    for out in ["run", "shard0", "shard1", NIGHT, "probe", "unfinished"] {
        let below = |folder: &str, file: &str| {
            let names = site
                .path(out)
                .join(folder)
                .exists()
                .then(|| site.names(&format!("{out}/{folder}")));
            names.iter().flatten().map(|name| format!("{folder}/{name}{file}")).collect()
        };
        let own = ["coverage.csv", "summary.md", "junit.xml"].map(String::from).into();
        let files: [Vec<String>; 3] = [own, below("matrices", ""), below("findings", "/case.toml")];
        let files: Vec<_> = files.concat().iter().map(|name| format!("{out}/{name}")).collect();
        let (summary, texts) =
            (site.summary(out), Vec::from_iter(files.iter().map(|it| site.read(it))));
        files.iter().for_each(|file| fs::remove_file(site.path(file)).unwrap());
        fs::remove_file(site.path(out).join("summary.json")).unwrap();

        site.run(&format!("report {out}"), 0);
        assert_keeps(&summary, &site.summary(out), out);
        for (file, text) in files.iter().zip(texts) {
            assert_eq!(site.read(file), text, "{file}");
        }
    }
}

#[test]
fn a_record_and_a_job_are_written_with_the_keys_that_they_had() {
    let (site, old) = (site_with(&["run"]), site_with(&["run"]));
    let json = |site: &Site, file: &str| site.read(file).parse::<Value>().unwrap();
    site.run("run --out run --resume", 1);
    assert_keeps(&json(&old, "run/record.json"), &json(&site, "run/record.json"), "record");

    let flags = "--device pocl --size 0..200 --wg 1..8 --axes specialise=off --log all";
    site.run(&format!("run faulty/opencl/halving {flags} --cases 100 --seed 5 --out new"), 1);
    assert_keeps(&json(&old, "run/job.json"), &json(&site, "new/job.json"), "job");
    assert_eq!(site.findings("new", "id"), [HALVING]);
}

#[test]
fn an_unfinished_run_goes_on_to_its_count() {
    let site = site_with(&["unfinished"]);
    site.run("run --out unfinished --resume", 0);
    let summary = site.summary("unfinished");
    assert_eq!([&summary["finished"], &summary["seed"]], [&json!(true), &json!(3)]);
    assert_eq!(summary["verdicts"], json!({"pass": 40_000}));
}

#[test]
fn two_shards_merge_into_the_whole_run() {
    let site = site_with(&["run", "shard0", "shard1"]);
    site.run("merge shard0 shard1 --out merged", 1);
    site.assert_same_run("run", "merged");
}

#[test]
fn a_table_and_a_case_replay_with_the_same_verdicts_and_id() {
    let site = site_with(&["run"]);
    site.run("replay run/cases.csv --device pocl --out table", 1);
    assert_eq!(site.tests_in("table"), site.tests_in("run"));
    site.run("replay run/findings --device pocl --out case", 1);
    assert_eq!(["table", "case"].map(|out| site.findings(out, "id")), [[HALVING]; 2]);
}

#[test]
fn a_night_is_the_next_ones_baseline_and_its_table_replays_with_its_probes() {
    let site = site_with(&["campaign"]);
    site.run(&format!("replay {NIGHT}/cases.csv --device pocl --out table"), 1);
    let mut made = site.tests_in(NIGHT);
    made.retain(|row| !row.contains(",excluded,"));
    assert_eq!(site.tests_in("table"), made);

    site.run("campaign campaign/night.toml --axes specialise=off --out next", 0);
    assert_eq!(site.findings("next", "id"), [HALVING]);
    assert_eq!(site.findings("next", "status"), ["known"]);
    assert!(site.read("next/cases.csv").contains("clEnqueueFillBuffer,70001,auto,pass"));
}

#[test]
fn a_probes_finding_replays_and_is_fixed_on_a_sound_runtime() {
    let site = site_with(&["probe"]);
    site.run("replay probe/findings --device pocl --baseline probe --out out", 0);
    assert_eq!(site.findings("out", "id"), ["probe-fill-27f0b5"]);
    assert_eq!(site.findings("out", "status"), ["fixed"]);
}

#[test]
fn files_of_format_1_are_read_and_those_of_a_newer_one_refused() {
    let site = site_with(&["output", "baseline", "corpus"]);
    let cases = site.summary("output")["cases"].clone();
    site.run("report output", 0);
    site.run("sweep --out output --resume", 1);
    assert_eq!(site.summary("output")["cases"], cases);
    assert!(site.run("diff baseline output", 0).contains("0 new, 1 known"));
    site.run("replay corpus --device pocl --baseline baseline --out out", 0);
    assert_eq!(site.findings("out", "id"), site.findings("baseline", "id"));

    let case = format!("corpus/{}", site.names("corpus")[0]);
    site.write(&case, &site.read(&case).replace("format = 1", "format = 2"));
    for file in ["baseline/record.json", "output/job.json"] {
        site.write(file, &site.read(file).replace("\"format\":1", "\"format\":2"));
    }
    site.write("night.toml", "format = 2\nnovelty = true");
    for line in [
        "replay corpus",
        "report baseline",
        "run halving.toml --baseline baseline",
        "diff baseline output",
        "merge baseline --out merged",
        "sweep --out output --resume",
        "campaign night.toml",
    ] {
        assert!(site.run(line, 2).contains("has format 2"), "{line}");
    }
}

/// The finished runs of 529550e that have a finding.
const WITH_LINES: [&str; 4] = ["lines", "fused", "reference", "python"];

fn site_with_lines() -> Site {
    let site = Site::new();
    site.copy_from("format-1-lines", ".");
    site
}

#[test]
fn folders_with_lines_references_and_generated_kernels_open_whole() {
    let (site, old) = (site_with_lines(), site_with_lines());
    let json = |site: &Site, file: &str| site.read(file).parse::<Value>().unwrap();
    for out in WITH_LINES.into_iter().chain(["generated"]) {
        site.run(&format!("run --out {out} --resume"), i32::from(out != "generated"));
        site.run(&format!("report {out}"), 0);
        for file in ["summary.json", "record.json"].map(|file| format!("{out}/{file}")) {
            assert_keeps(&json(&old, &file), &json(&site, &file), &file);
        }
    }
}

#[test]
fn their_findings_are_known_and_their_tables_replay() {
    let site = site_with_lines();
    for out in WITH_LINES {
        let target = if out == "python" { "--target short.toml" } else { "" };
        site.run(
            &format!(
                "replay {out}/findings {target} --device pocl --baseline {out} --out {out}-case"
            ),
            0,
        );
        let again = format!("{out}-case");
        assert_eq!(site.findings(&again, "id"), site.findings(out, "id"));
        assert_eq!(site.findings(&again, "status"), ["known"]);
        site.run(
            &format!("replay {out}/cases.csv {target} --device pocl --no-shrink --out {out}-table"),
            1,
        );
        assert_eq!(site.summary(&format!("{out}-table"))["cases"], site.summary(out)["cases"]);
    }
    site.run("replay generated/cases.csv --device pocl --out generated-table", 0);
    assert_eq!(site.tests_in("generated-table"), site.tests_in("generated"));
}

#[test]
fn their_shards_merge_and_an_unfinished_one_goes_on_to_its_count() {
    let site = site_with_lines();
    site.run("merge shard0 shard1 --out merged", 1);
    assert_eq!(site.tests_in("merged"), site.tests_in("lines"));
    assert_eq!(site.findings("merged", "id"), site.findings("lines", "id"));

    site.run("run --out unfinished --resume", 0);
    let verdicts = site.summary("unfinished")["verdicts"].clone();
    assert_eq!(verdicts.as_object().unwrap().values().filter_map(Value::as_u64).sum::<u64>(), 1500);
}
