//! Tests of the stored formats, and the sample records that the reports' tests share.

use std::fs;
use std::path::Path;

use itertools::{Itertools, iproduct};
use smallvec::smallvec;
use tempfile::tempdir;

use super::*;
use crate::model::api::Api;
use crate::model::case::{AUTO, Case, Variant};
use crate::model::device::Device;
use crate::model::element::Scalar;
use crate::model::finding::{Comparison, Finding, Neighbourhood, Reproduced, Test};
use crate::model::input::Sequence;
use crate::model::outcome::{Answer, Limit, Outcome, Verdict};
use crate::model::shape::Shape;
use crate::spec::TargetText;

pub fn case(size: u64, wg: u64) -> Case {
    let variant = Variant::new("i32".parse().unwrap(), "sum".parse().unwrap());
    Case::new(variant, Shape::new(size, wg), Sequence::flat(1).into())
}

/// What a halving tree would do with a case.
pub fn halving(case: &Case) -> Outcome {
    let limit =
        || Limit { name: "CL_DEVICE_MAX_WORK_GROUP_SIZE".into(), value: 4096, kernel_wg: false };
    let answer = |value| Some(Answer { scalar: Scalar::I32, lanes: smallvec![value] });
    match case.shape.wg {
        4097.. => Outcome::refused(case.shape.wg, limit()),
        wg if wg == AUTO || wg.is_power_of_two() || case.shape.size < wg => {
            Outcome::of(Verdict::Pass)
        }
        _ => Outcome { expected: answer(3), actual: answer(2), ..Outcome::of(Verdict::Mismatch) },
    }
}

pub fn add(record: &mut Record, target: &str, cases: impl IntoIterator<Item = Case>) {
    for batch in &cases.into_iter().chunks(4096) {
        let cases = batch.collect_vec();
        record.add(target, "pocl:0", &cases, &cases.iter().map(halving).collect_vec());
    }
}

/// A record of a halving tree called `target`, with its finding.
pub fn sample(mode: Command, target: &str, sizes: &[u64], wgs: &[u64]) -> Record {
    let mut record = Record::new(mode, u64::MAX);
    record.devices.push(Device { id: "pocl:0".into(), ..Device::nominal(Api::OpenCl) });
    record.targets.push(TargetText {
        reference: String::new(),
        name: target.into(),
        origin: format!("/kernels/{target}.toml"),
        toml: r#"source = "halving.cl"
            kernel = "halving"
            types = ["i32"]
            ops = ["sum"]
            args = ["in", "out[groups]", "local[wg]", "size:u32"]
            groups = "cdiv(size, wg)"
            options = "-DWG={wg}""#
            .into(),
        source: "kernel void halving(global int *in, global int *out, local int *s, uint n) {}"
            .into(),
    });
    add(&mut record, target, iproduct!(sizes, wgs).map(|(&size, &wg)| case(size, wg)));
    let near = |size| (1..=5).map(|wg| halving(&case(size, wg)).verdict).collect();
    record.findings.push(Finding {
        id: "halving-1a2b3c".into(),
        hits: 10,
        tries: 10,
        found_after: (12, 0.5),
        failures: 1234,
        passes_when: Some("pow2(wg)".into()),
        explanation: vec!["Lane 2 of every group is never counted.".into()],
        nearest_pass: Some(case(3, 4)),
        comparisons: vec![Comparison {
            setting: "on intel:0".into(),
            device: Some("intel:0".into()),
            verdict: Verdict::Mismatch,
        }],
        neighbourhood: Neighbourhood {
            sizes: (1..=5).collect(),
            wgs: (1..=5).collect(),
            rows: (1..=5).map(near).collect(),
        },
        reproduced: Reproduced::Yes,
        ..Finding::new(target, "pocl:0", Test::Reduction(case(3, 3)), halving(&case(3, 3)))
    });
    record
}

fn stored(record: &Record) -> Record {
    let dir = tempdir().unwrap();
    Folder::create(Some(dir.path()), false).unwrap().save(&mut record.clone()).unwrap();
    load(dir.path()).unwrap()
}

pub fn stored_bytes(record: &Record) -> usize {
    v1::to_json::<_, v1::RecordKeys>(record).unwrap().len()
}

fn first_grid(record: &Record) -> Grid<'_> {
    record.matrices.grid(record.matrices.iter().next().unwrap())
}

fn refusal<T>(result: anyhow::Result<T>) -> String {
    format!("{:#}", result.err().expect("it should have been refused"))
}

#[test]
fn a_record_reads_back_as_it_was_saved() {
    for mode in [Command::Run, Command::Sweep, Command::Replay] {
        let mut record = sample(mode, "halving", &[1000, 0, 7], &[250, AUTO, 8, 1 << 20]);
        add(&mut record, "halving", [case(5000, 33)]);
        let loaded = stored(&record);
        assert_eq!(format!("{:?}", first_grid(&loaded)), format!("{:?}", first_grid(&record)));
        assert_eq!((loaded.cases(), loaded.verdicts[&Verdict::Refused]), (10, 3));
        assert_eq!((loaded.findings, loaded.limits.len()), (record.findings, 1));
    }
}

#[test]
fn a_cell_keeps_its_worst_verdict_and_its_error() {
    let mut record = Record::new(Command::Sweep, 1);
    let crash = Outcome::failed(Verdict::Crash, "SIGSEGV", "");
    let outcomes = [Outcome::of(Verdict::Pass), crash.clone(), Outcome::of(Verdict::Mismatch)];
    record.add("t", "d", &vec![case(1, 1); 3], &outcomes);
    let label = record.matrices.label(first_grid(&record).codes[0]).unwrap();
    assert_eq!(label.to_string(), crash.label());
}

#[test]
fn a_search_keeps_the_smallest_failure_of_each_class_even_after_loading() {
    let mut record = stored(&sample(Command::Run, "halving", &[300, 4000], &[250, 256, 96]));
    add(&mut record, "halving", [case(299, 100), case(301, 33)]);
    let grid = first_grid(&record);
    assert_eq!(grid.rows, ["257..4096"]);
    assert_eq!(grid.columns, ["pow2 64..256", "32n 96..224", "other 33..255"]);
    let examples = grid.examples.values().map(|e| (&*e.shape, e.input.is_some())).collect_vec();
    assert_eq!(
        examples,
        [("size 300, wg 256", false), ("size 300, wg 96", true), ("size 299, wg 100", true)]
    );
}

#[test]
fn a_long_search_with_ever_new_errors_and_notes_stays_small() {
    let mut record = Record::new(Command::Run, 1);
    for n in 0..20_000 {
        let outcome = Outcome::failed(Verdict::ApiError, format!("error {n}"), "");
        record.add("t", "d", &[case(n * n, n % 2000)], &[outcome]);
        record.note(format!("note {}", n / 2));
    }
    assert!(stored_bytes(&stored(&record)) < 30_000);
    assert_eq!(record.notes[..2], ["note 0", "note 1"]);
}

#[test]
fn a_sparse_replay_is_stored_small_and_shown_in_classes() {
    let mut record = Record::new(Command::Replay, 1);
    add(&mut record, "halving", (1..=50_000).map(|n| case(n, n)));
    assert!(stored_bytes(&record) < 2_000_000);
    let loaded = stored(&record);
    let grid = first_grid(&loaded);
    assert!(grid.grouped && grid.codes.len() < 200);
}

#[test]
fn a_folder_that_is_in_use_or_not_empty_is_refused() {
    let dir = tempdir().unwrap();
    let mut folder = Folder::create(Some(dir.path()), false).unwrap();
    folder.save(&mut Record::new(Command::Run, 7)).unwrap();
    assert!(refusal(Folder::create(Some(dir.path()), false)).contains("in use"));
    assert_eq!(load(dir.path()).unwrap().seed, 7);

    let other = tempdir().unwrap();
    let file = other.path().join("thesis.tex");
    fs::write(&file, "").unwrap();
    assert!(refusal(Folder::create(Some(other.path()), false)).contains("not empty"));
    assert!(refusal(Folder::create(Some(&file), false)).contains("not a folder"));
}

#[test]
fn runs_that_start_in_the_same_second_get_their_own_folders() {
    let dir = tempdir().unwrap();
    assert!((0..3).map(|_| folder::create_dated(dir.path()).unwrap()).all_unique());
}

#[test]
fn a_newer_a_damaged_and_a_foreign_folder_are_each_named_as_such() {
    let dir = tempdir().unwrap();
    assert!(refusal(load(dir.path())).contains("not an output folder"));
    let sound = v1::to_json::<_, v1::RecordKeys>(&sample(Command::Sweep, "t", &[1], &[1])).unwrap();
    let sound = String::from_utf8(sound).unwrap();
    for (text, cause) in [
        (r#"{"format": 2}"#, "upgrade foldfuzz"),
        (&sound[..100], "damaged"),
        (&sound.replace("[[1,1]]", "[[1,9]]"), "legend"),
        (&sound.replace("[[1,1]]", "[[99999999999,1]]"), "more cells"),
    ] {
        fs::write(dir.path().join("record.json"), text).unwrap();
        assert!(refusal(load(dir.path())).contains(cause), "{cause}");
    }
}

fn logged(log_all: bool, target: &str, cases: &[Case], outcomes: &[Outcome]) -> Vec<String> {
    let dir = tempdir().unwrap();
    let mut folder = Folder::create(Some(dir.path()), log_all).unwrap();
    folder.log([target, "pocl:0"], cases.iter().zip(outcomes), false).unwrap();
    folder.save(&mut Record::new(Command::Run, 1)).unwrap();
    let text = fs::read_to_string(folder.path().join("cases.csv")).unwrap();
    text.lines().map(Into::into).collect()
}

#[test]
fn only_a_full_log_has_passes_and_more_than_a_thousand_rows_of_a_verdict() {
    let cases = iproduct!(3..1503, [3, AUTO]).map(|(size, wg)| case(size, wg)).collect_vec();
    let outcomes = cases.iter().map(halving).collect_vec();
    assert_eq!(logged(false, "t", &cases, &outcomes).len(), 1001);
    let rows = logged(true, "t", &cases, &outcomes);
    assert_eq!(rows.len(), 3001);
    assert_eq!(rows[1], "t,pocl:0,i32,sum,3,3,mismatch,3,2,,,all 1,,1,1,3,1,,");
    assert_eq!(rows[2], "t,pocl:0,i32,sum,3,auto,pass,,,,,all 1,,1,1,3,1,,");
}

#[test]
fn text_in_a_csv_cell_is_one_line_and_no_formula() {
    let outcome = Outcome::failed(Verdict::BuildError, "-11", format!("@x\n{}", "é".repeat(999)));
    let rows = logged(true, "=1+1", &[case(1, 1)], &[outcome]);
    assert!(rows[1].starts_with("'=1+1,") && rows[1].contains(",-11,'@x é"), "{}", rows[1]);
    assert!(rows.len() == 2 && rows[1].chars().count() < 400);
    assert_eq!(
        ["-inf", "-2.5e3", "-1+A1", "+1"].map(csv_cell),
        ["-inf", "-2.5e3", "'-1+A1", "'+1"]
    );
}

#[test]
fn the_home_folder_is_hidden_and_its_look_alikes_are_not() {
    let hidden =
        text::hide_folder("/root/a -I/root /rootfs /srv/root x:/root/b file:///root", "/root");
    assert_eq!(hidden, "~/a -I~ /rootfs /srv/root x:~/b file://~");
}

#[test]
fn only_variables_that_bear_on_runtimes_are_kept() {
    let names = ["POCL_DEVICES", "CUDA_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES_KEY", "PATH"];
    assert_eq!(names.map(record::bears_on_runtimes), [true, true, false, false]);
}

#[test]
fn a_case_file_reads_back_with_its_home_path_and_earlier_cases() {
    let (dir, home) = (tempdir().unwrap(), dirs::home_dir().unwrap());
    let (target, mut own) = (home.join("k.toml").display().to_string(), case(3, AUTO));
    own.set_axes("offset=1 vector=4").unwrap();
    let (test, before) = (Test::Reduction(own), vec![case(9, 2), case(0, 1)]);
    let finding = Finding::new("k", "d", test.clone(), Outcome::of(Verdict::Crash));
    let finding = Finding { before: before.clone(), ..finding };
    let path = dir.path().join("case.toml");
    fs::write(&path, CaseFile::text(&finding, Some(&target)).unwrap()).unwrap();
    let file = CaseFile { target: Some(target), test, before, has_input: true };
    assert_eq!(CaseFile::read(&path).unwrap(), file);
}

#[test]
fn a_trial_that_would_misuse_its_call_is_refused_with_the_cause() {
    let fill = "[fill]\ncall = 'clEnqueueFillBuffer'\nmemory = 'buffer'\n";
    for (text, cause) in [
        (format!("{fill}size = 12\npattern = 12"), "must be one of [1, 2, 4"),
        (format!("{fill}size = 6\npattern = 4"), "multiples of `pattern`"),
        (format!("{fill}size = 8\npattern = 4\nofset = 4"), "unknown field `ofset`"),
        ("target = 'probe/soak'".into(), "exactly one of the tables"),
        ("[capacity]\nmemory = 'svm'\nparts = 0\nsize = 512".into(), "`parts` must be"),
    ] {
        assert!(refusal(CaseFile::parse(&text)).contains(cause), "{cause}");
    }
}

#[test]
fn a_hand_written_case_file_is_read_and_its_mistakes_are_named() {
    let dir = tempdir().unwrap();
    let read = |text: &str| {
        fs::write(dir.path().join("case.toml"), text).unwrap();
        CaseFile::read(&dir.path().join("case.toml"))
    };
    let text = "\u{feff}target = 'k.toml'\r\ntype = 'f32'\r\nop = 'max'\r\nsize = 5\r\nwg = 3\r\n";
    assert_eq!(read(text).unwrap().target.unwrap(), "k.toml");
    fs::write(dir.path().join("k.toml"), "").unwrap();
    let file = read(text).unwrap();
    assert_eq!(Path::new(&file.target.unwrap()), dir.path().join("k.toml"));
    assert_eq!((file.has_input, &*file.test.to_string()), (false, "f32 max, size 5, wg 3"));

    assert!(refusal(read(&format!("{text}format = 2\nnovel = 1"))).contains("upgrade foldfuzz"));
    assert!(refusal(read(&format!("{text}inptu = 'all 1'"))).contains("inptu"));
    assert!(refusal(read(&text.replace("wg = 3", "wg = 0"))).contains("`wg` must be"));
}

#[test]
fn every_published_finding_has_a_case_that_still_loads_and_is_listed() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let list = fs::read_to_string(root.join("docs/runtimes.md")).unwrap();
    let folders = fs::read_dir(root.join("results/findings")).unwrap().collect_vec();
    assert_eq!(folders.len(), list.matches("](../results/findings/").count());
    for folder in folders.into_iter().map(Result::unwrap) {
        let (name, path) = (folder.file_name(), folder.path().join("case.toml"));
        assert!(list.contains(&format!("findings/{})", name.display())), "{name:?}");
        if let CaseFile { target, test: Test::Reduction(mut case), .. } =
            CaseFile::read(&path).unwrap()
        {
            crate::spec::load(&target.unwrap()).unwrap().complete(&mut case.variant).unwrap();
        }
    }
}
