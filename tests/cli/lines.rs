//! Rows, axes and scans, from the command line to the stored files and back.

use std::fs;

use crate::scratch::{Ran, Scratch};

const ROWS_TOML: &str = r#"source = "rows.cl"
kernel = "rows"
shape = "rows"
types = ["u32"]
ops = ["sum"]
args = ["in", "out[rows]", "rows:u32", "size:u32", "pitch:u64"]
groups = "cdiv(rows, wg)"
"#;

/// A folder with a sum of rows, each of which starts at `start`.
fn rows_from(start: &str) -> Scratch {
    let scratch = Scratch::with_fault("");
    scratch.write("rows.toml", ROWS_TOML);
    write_kernel(&scratch, start);
    scratch
}

fn write_kernel(scratch: &Scratch, start: &str) {
    let kernel = "kernel void rows(global const uint *in, global uint *out, uint rows, uint size, ulong pitch) {
        size_t row = get_global_id(0);
        if (row >= rows) return;
        uint total = 0;
        for (uint i = 0; i < size; i++) total += in[START + i];
        out[row] = total;
    }";
    scratch.write("rows.cl", &kernel.replace("START", start));
}

fn explanation(ran: &Ran) -> String {
    ran.findings()[0]["explanation"].to_string()
}

#[test]
fn a_sweep_has_a_matrix_for_each_pair_of_dimensions() {
    let ran = rows_from("row % 2 * pitch")
        .run("sweep rows.toml --size 4,5 --rows 1..3 --wg 2 --no-shrink", 1);
    let by_rows =
        fs::read_to_string(ran.out.join("matrices/rows_pocl-0_u32_sum_rows-by-size.csv")).unwrap();
    assert_eq!(
        by_rows.replace('\r', ""),
        "rows \\ size,4,5\n1,pass,pass\n2,pass,pass\n3,mismatch,mismatch\n"
    );
    assert!(ran.cases().iter().all(|row| row["verdict"] == "pass" || row["rows"] == "3"));
}

#[test]
fn a_stored_case_keeps_its_padding_and_fails_until_the_kernel_is_mended() {
    let scratch = rows_from("row * size");
    let ran = scratch.run("run rows.toml --seed 1 --cases 100 --fail-fast", 1);
    let finding = &ran.findings()[0];
    assert_eq!(["size", "rows", "pitch"].map(|key| finding[key].as_u64().unwrap()), [1, 2, 2]);
    let folder = ran.out.file_name().unwrap().to_str().unwrap();
    let replays = [
        format!(
            "replay {folder}/findings/{}/case.toml --no-shrink",
            finding["id"].as_str().unwrap()
        ),
        format!("replay {folder}/cases.csv --no-shrink"),
    ];
    replays.iter().for_each(|replay| drop(scratch.run(replay, 1)));
    write_kernel(&scratch, "row * pitch");
    replays.iter().for_each(|replay| drop(scratch.run(replay, 0)));
}

#[test]
fn a_far_row_is_traced_to_the_row_whose_result_it_holds() {
    let ran = rows_from("(row == 5000 ? 1234 : row) * pitch")
        .run("sweep rows.toml --size 1 --rows 5001 --wg 1", 1);
    assert!(explanation(&ran).contains("row 5000 holds the result of row 1234"), "{}", ran.text);
}

#[test]
fn a_case_too_large_for_the_device_is_counted_and_not_run() {
    let ran = rows_from("row * pitch")
        .run("sweep rows.toml --size 2,2^20 --rows 2^20 --wg 64 --max-memory 1GiB", 0);
    let verdicts = &ran.summary()["verdicts"];
    assert!(verdicts["pass"].as_u64() > Some(0), "{verdicts}");
    let vast = ran.cases().into_iter().filter(|row| row["size"] != "2").collect::<Vec<_>>();
    assert!(
        !vast.is_empty()
            && vast.iter().all(|row| ["excluded", "refused"].contains(&&*row["verdict"]))
    );
}

#[test]
fn a_key_that_does_not_fit_the_shape_is_an_error_at_its_line() {
    let scratch = rows_from("row * pitch");
    for (from, to, line, advice) in [
        ("shape = \"rows\"", "", 6, "shape = \"rows\""),
        ("cdiv(rows, wg)", "cdiv(inner, wg)", 7, "needs shape = \"axis\""),
        ("pitch:u64", "offsets:i32", 6, "needs shape = \"segments\""),
        ("shape = \"rows\"", "shape = \"segments\"", 6, "segments have no `step`"),
        ("out[rows]", "out[1]", 6, "the same number of results"),
        ("out[rows]", "out[in]", 6, "needs gives"),
        ("\nops", "\ngives = \"scan\"\nops", 7, "a result for each element"),
    ] {
        scratch.write("rows.toml", &ROWS_TOML.replace(from, to));
        let ran = scratch.run("run rows.toml", 2);
        assert!(
            ran.text.contains(&format!("rows.toml:{line}")) && ran.text.contains(advice),
            "{}",
            ran.text
        );
    }
}

#[test]
fn shards_of_a_search_over_rows_merge_into_the_whole() {
    let scratch = rows_from("row * pitch");
    let search = "run rows.toml --seed 3 --cases 300 --log all --max-memory 1MiB";
    let shards = [0, 1].map(|shard| scratch.run(&format!("{search} --shard {shard}/2"), 0));
    let mut merge = scratch.command("merge --out merged");
    let merged = scratch.finish(merge.args(shards.iter().map(|shard| &shard.out)), "merged");
    let shapes = |ran: &Ran| {
        let shape = |row: &std::collections::HashMap<String, String>| {
            ["size", "rows", "pitch", "input"].map(|key| row[key].clone())
        };
        let mut all: Vec<_> = ran.cases().iter().map(shape).collect();
        all.sort();
        all
    };
    assert_eq!(shapes(&merged), shapes(&scratch.run(search, 0)));
}
