//! Findings are stable, can be replayed, and keep users' text as text.

use std::fs;

use crate::scratch::{Scratch, TREE_TOML, tree_with};

const LOSES_A_TAIL: &str = "if (get_global_id(0) >= size / 4 * 4) sums[lane] = 0;";

#[test]
fn a_fault_has_one_id_under_any_seed_and_lists_its_types() {
    let scratch = Scratch::with_fault(LOSES_A_TAIL);
    scratch.write("tree.toml", &TREE_TOML.replace(r#"["u32"]"#, r#"["u32", "f32", "i8"]"#));
    let [first, second] = [1, 2].map(|seed| {
        scratch
            .run(&format!("run tree.toml --seed {seed} --cases 600 --max-memory 1MiB"), 1)
            .findings()
    });
    assert_eq!((first.len(), second.len(), &first[0]["id"]), (1, 1, &second[0]["id"]));
    assert_eq!(first[0]["types"].as_array().unwrap().len(), 3);
    assert_eq!(first[0]["passes_when"], "size % 4 == 0");
}

#[test]
fn small_cases_that_fail_only_after_a_larger_one_do_not_stop_shrinking() {
    let scratch = Scratch::with_fault(
        "local volatile uint mark;
        if (lane == 0 && get_local_size(0) >= 20) mark = 0xabcd;
        if (lane == 0 && mark == 0xabcd) sums[0] += 1;",
    );
    let mut command = scratch.command(
        "sweep tree.toml --size 3000 --wg 100 --input 'ramp 5 3' --axes specialise=off \
        --device pocl --out out",
    );
    let ran = scratch.finish(command.env("POCL_MAX_PTHREAD_COUNT", "1"), "out");
    let finding = &ran.findings()[0];
    assert_eq!((&finding["size"], &finding["wg"]), (&1.into(), &20.into()), "{}", ran.text);
    assert!(!ran.text.contains("Plain inputs pass"), "{}", ran.text);
}

#[test]
fn a_stored_case_fails_until_the_kernel_is_mended() {
    let scratch = Scratch::with_fault(LOSES_A_TAIL);
    let ran = scratch.run("sweep tree.toml --size 7 --wg 2 --no-shrink", 1);
    let id = ran.findings()[0]["id"].as_str().unwrap().to_owned();
    let folder = ran.out.file_name().unwrap().to_str().unwrap();
    let replays = [
        format!("replay {folder}/findings/{id}/case.toml --no-shrink"),
        format!("replay {folder}/cases.csv --no-shrink"),
    ];
    replays.iter().for_each(|replay| drop(scratch.run(replay, 1)));
    scratch.write("tree.cl", &tree_with(""));
    replays.iter().for_each(|replay| drop(scratch.run(replay, 0)));
}

#[test]
fn every_report_is_rebuilt_from_the_records() {
    let scratch = Scratch::with_fault(LOSES_A_TAIL);
    let ran = scratch.run("sweep tree.toml --size 7,8 --wg 2 --no-shrink", 1);
    let id = ran.findings()[0]["id"].as_str().unwrap().to_owned();
    let own = ["README.md", "case.toml", "kernel.cl", "repro.c", "run.sh"]
        .map(|name| format!("findings/{id}/{name}"));
    let files = || {
        own.iter()
            .map(String::as_str)
            .chain(["summary.json", "report.html"])
            .map(|name| ran.out.join(name))
    };
    let before: Vec<_> = files().map(|path| fs::read_to_string(path).unwrap()).collect();
    files().for_each(|path| fs::remove_file(path).unwrap());
    assert_eq!(scratch.finish(scratch.command("report").arg(&ran.out), "").status, 0);
    assert_eq!(before, files().map(|path| fs::read_to_string(path).unwrap()).collect::<Vec<_>>());
}

#[test]
fn a_hostile_name_and_compiler_log_stay_text() {
    let scratch = Scratch::with_fault(
        "\n#if WG == 3\n#error =<script>alert(1)</script> $(touch run) `touch run`\n#endif\n/* */",
    );
    let name = "=<script>$(touch run)'.toml";
    scratch.write(name, &TREE_TOML.replace("{T}", "{T} -DWG={wg}"));
    let ran = scratch.run(
        &format!("sweep {} --size 4 --wg 2,3 --no-shrink", shlex::try_quote(name).unwrap()),
        1,
    );
    let [finding] = &ran.findings()[..] else { panic!("{}", ran.text) };
    assert_eq!(finding["verdict"], "build-error");
    let folder = ran.out.join("findings").join(finding["id"].as_str().unwrap());
    let script =
        std::process::Command::new("sh").arg("run.sh").current_dir(&folder).output().unwrap();
    assert!(script.status.code() == Some(1) && !folder.join("run").exists());
    let page = fs::read_to_string(ran.out.join("report.html")).unwrap();
    assert!(!page.contains("<script>alert") && !page.contains("<script>$("));
    assert!(ran.cases().iter().flat_map(|row| row.values()).all(|cell| !cell.starts_with('=')));
}

#[test]
fn a_kernel_that_adds_to_an_unset_output_is_not_blamed_on_the_runtime() {
    let scratch = Scratch::with_fault("if (lane == 0) sums[0] += out[get_group_id(0)];");
    let ran = scratch.run("sweep tree.toml --size 4 --wg 2", 1);
    assert!(
        ran.text.contains("mismatch on oclgrind") && ran.text.contains("=identity"),
        "{}",
        ran.text
    );
    assert!(!ran.text.contains("points at this runtime"), "{}", ran.text);
}
