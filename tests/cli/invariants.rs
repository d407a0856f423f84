//! `invariant` and `order`, on kernels.

use std::fs;

use crate::scratch::{Scratch, TREE_TOML};

fn float_tree(more: &str) -> Scratch {
    let scratch = Scratch::with_fault("");
    scratch.write("tree.toml", &(TREE_TOML.replace("u32\"]\nops = [\"sum\"]", "f32\"]") + more));
    scratch
}

#[test]
fn kernels_with_a_fixed_order_pass_in_every_form_and_with_no_operator() {
    let flags =
        "--type f32 --cases 1500 --seed 1 --axes 'specialise=off optimise=on' --size 1..500";
    let targets = [("rows-group", "run,rows,layout"), ("axis", "rows,inner"), ("segments", "rows")];
    let scratch = float_tree("invariant = ['run']");
    for (target, entries) in targets {
        let line = format!("run opencl/{target} --op sum --invariant {entries} {flags} --log all");
        let cases = scratch.run(&line, 0).cases();
        let pairs =
            cases.iter().filter(|it| it["axes"].contains("versus=") && it["verdict"] == "pass");
        assert!(pairs.count() > 200, "{target}");
    }
    scratch.run(&format!("run tree.toml {flags}"), 0);
}

#[test]
fn a_tree_depends_on_its_group_size_and_its_finding_is_known_the_next_time() {
    let scratch = float_tree("ops = ['sum']");
    let line = "run tree.toml --invariant wg --cases 300 --seed 1 --axes specialise=off";
    let first = scratch.run(line, 1);
    let [finding] = &first.findings()[..] else { panic!("{}", first.text) };
    assert_eq!([&finding["verdict"], &finding["reproduced"]], ["varies", "yes"]);
    assert!(fs::read_to_string(first.out.join("report.html")).unwrap().contains("wg \\ wg"));
    let next = scratch.run(&format!("{line} --baseline '{}'", first.out.display()), 0);
    assert_eq!(next.findings()[0]["status"], "known");
}

#[test]
fn an_entry_that_names_nothing_lists_what_can_be_named() {
    let ran = float_tree("invariant = ['rows']").run("run tree.toml", 2);
    assert!(ran.text.contains("`invariant` can name run, wg"), "{}", ran.text);
}

#[test]
fn order_gives_the_tree_and_the_precision_or_says_that_there_is_none() {
    let scratch = Scratch::with_fault("");
    let ran = scratch.run("order opencl/rows-group --size 300 --wg 16 --type bf16", 0);
    let sentence = "in 16 strided parts, each one after another; then those 16 in a halving tree, \
                    with partial sums in f32";
    assert!(ran.text.contains(sentence), "{}", ran.text);
    assert!(fs::read_to_string(ran.out.join("report.html")).unwrap().contains("<svg"));
    let rare = scratch.run("order faulty/opencl/rare-order --size 300", 0);
    assert!(rare.text.contains("not added in a fixed order"), "{}", rare.text);
    assert!(scratch.run("order tree.toml --size 300", 2).text.contains("no sum or mean of floats"));
}
