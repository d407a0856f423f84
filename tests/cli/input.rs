//! What users write: kernels, target files, tables and flags.

use crate::scratch::{Scratch, TREE_TOML};

#[test]
fn a_description_that_does_not_fit_is_bad_input_and_no_finding() {
    let scratch = Scratch::with_fault("");
    for (from, to) in [
        (", \"size:u32\"", ""),
        ("size:u32", "size:u64"),
        ("local[wg]", "tmp:u32[wg]"),
        ("kernel = \"tree\"", "kernel = \"three\""),
    ] {
        scratch.write("tree.toml", &TREE_TOML.replace(from, to));
        let ran = scratch.run("run tree.toml --cases 10", 2);
        assert!(
            ran.text.contains("does not fit its kernel") && ran.findings().is_empty(),
            "{}",
            ran.text
        );
    }
}

#[test]
fn a_kernel_that_never_builds_is_bad_input_with_its_log() {
    let ran = Scratch::with_fault("no_such_name += 1;").run("run tree.toml", 2);
    assert!(
        ran.text.contains("tree.cl:5")
            && ran.text.contains("no_such_name")
            && ran.findings().is_empty(),
        "{}",
        ran.text
    );
}

#[test]
fn a_table_is_read_as_people_type_it() {
    let scratch = Scratch::with_fault("if (size == 1000) sums[lane] = 0;");
    scratch.write(
        "table.csv",
        "\u{feff}My results\r\n\r\nn;workGroupSize;note\r\n1000;8;wrong?\r\n;;\r\n2^10;8;\r\n",
    );
    assert_eq!(
        scratch.run("replay table.csv --target tree.toml --no-shrink", 1).matrix(),
        "size,8\n1000,mismatch\n1024,pass\n"
    );
}

#[test]
fn a_column_of_rows_is_read_or_refused_and_never_ignored() {
    let scratch = Scratch::with_fault("");
    scratch.write("table.csv", "num_rows,n,block_size\n7,20,4\n");
    scratch.write(
        "rows.cl",
        "kernel void k(global uint *x, global uint *y, uint n) {
        uint total = 0;
        for (uint i = 0; i < n; i++) total += x[get_group_id(0) * n + i];
        if (get_local_id(0) == 0) y[get_group_id(0)] = total;
    }",
    );
    scratch.write(
        "rows.toml",
        r#"source = "rows.cl"
        kernel = "k"
        shape = "rows"
        types = ["u32"]
        ops = ["sum"]
        args = ["in", "out[rows]", "size:u32"]
        groups = "rows""#,
    );
    let line = "replay table.csv --target";
    let cases = scratch.run(&format!("{line} rows.toml"), 0).cases();
    assert!(cases.iter().all(|row| row["rows"] == "7"), "{cases:?}");
    let ran = scratch.run(&format!("{line} tree.toml"), 2);
    assert!(ran.text.contains("gives rows 7, but tree has no such dimension"), "{}", ran.text);
}

#[test]
fn flags_that_cannot_be_met_are_refused_at_once() {
    let scratch = Scratch::with_fault("");
    for (line, cause) in [
        ("sweep tree.toml --size 1..2^30 --wg 1..1024", "at most"),
        ("run tree.toml --size 9..3", "backwards"),
        ("run tree.toml --wg 0", "at least 1"),
        ("run tree.toml --type f64", "tree has u32"),
        ("run tree.toml --axes vector=2", "no parameter `vector`"),
        ("sweep tree.cl --size 1 --wg 1", "foldfuzz init"),
    ] {
        let ran = scratch.run(line, 2);
        assert!(ran.text.contains(cause) && !ran.out.exists(), "{}", ran.text);
    }
}
