//! Tests of target files, from their text to plans.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::model::case::Case;
use crate::model::outcome::Verdict;
use crate::model::plan::{Arg, Contents, Plan, struct_bytes};

const TREE: &str = r#"
source = "tree.cl"
kernel = "tree"
types = ["float"]
ops = ["ADD"]
args = ["in", "out[groups]", "local[wg]", "size:u32"]
groups = "cdiv(size, wg)"
"#;

const ROWS: &str = "source = 'rows.cl'
kernel = 'rows'
types = ['f32']
ops = ['sum']
shape = 'rows'
args = ['in', 'out[rows]', 'size:u32', 'pitch:i64']
groups = 'rows'
";

fn target(toml: &str) -> Result<Target> {
    let (name, origin) = ("tree".into(), "tree.toml".into());
    Target::new(TargetText {
        name,
        origin,
        toml: toml.into(),
        source: "SOURCE\n".into(),
        reference: String::new(),
    })
}

fn plan(toml: &str, size: u64, wg: u64) -> Result<Plan, Verdict> {
    let target = target(toml).unwrap();
    let reduction = target.reductions()[0];
    let mut case = Case::blank(
        Variant::new(reduction.element, reduction.op),
        &reduction,
        Shape::of(target.form(), [size, wg, 3, 1]),
    );
    target.complete(&mut case.variant).unwrap();
    target.lower(&case, &Device::nominal(target.api())).map_err(|outcome| outcome.verdict)
}

#[test]
fn expressions_follow_the_rules_of_arithmetic() {
    let values = Values::of(&Shape::new(10, 4));
    for (text, value) in [
        ("1 + 2 * 3 ^ 2", Some(19)),
        ("-2^2", Some(-4)),
        ("2^3^2", Some(512)),
        ("-7 / 2", Some(-4)),
        ("-7 % 2", Some(1)),
        ("cdiv(size, wg)", Some(3)),
        ("next_pow2(size) + pow2(0)", Some(16)),
        ("not wg == 4 or 2 < wg <= 4", Some(1)),
        ("wg == 4 or 1 / 0", Some(1)),
        ("size / (wg - 4)", None),
        ("2^64", None),
    ] {
        assert_eq!(Expr::parse(text, Default::default()).unwrap().eval(&values), value, "{text}");
    }
}

#[test]
fn a_mistake_is_shown_at_its_line_with_the_fix() {
    for (from, to, line, advice) in [
        ("groups =", "grops =", 7, "did you mean `groups`?"),
        ("cdiv(size", "cdiv(sise", 7, "did you mean `size`?"),
        ("\"size:u32\"", "\"size\"", 6, "`size:u32`"),
        ("local[wg]", "local", 6, "`local[wg]`"),
        ("ADD", "xor", 5, "needs an integer type"),
        ("ADD", "dot", 5, "dot needs two"),
        ("\"tree\"", "“tree”", 3, "straight quotes"),
        ("cdiv(size, wg)", &format!("{}1{}", "(".repeat(40), ")".repeat(40)), 7, "at most 32 deep"),
    ] {
        let error = target(&TREE.replace(from, to)).unwrap_err().to_string();
        assert!(error.contains(&format!("tree.toml:{line}:")) && error.contains(advice), "{error}");
    }
}

#[test]
fn a_key_that_does_not_fit_the_shape_is_shown_at_its_line() {
    for (from, to, line, advice) in [
        ("shape = 'rows'", "", 6, "shape = \"rows\""),
        ("'rows'\nargs", "'row'\nargs", 5, "did you mean `rows`?"),
        ("'rows'\nargs", "'segments'\nargs", 6, "no `pitch`"),
        ("'pitch:i64'", "'offsets:i32'", 6, "shape = \"segments\""),
        ("groups = 'rows'", "groups = 'rows * inner'", 7, "shape = \"axis\""),
        ("out[rows]", "out[1]", 6, "the same number of results"),
        ("out[rows]", "out[in]", 6, "needs gives"),
        ("groups =", "gives = 'scan'\ngroups =", 6, "`out[rows * size]`"),
        ("groups =", "result = 'i32'\ngroups =", 4, "cannot be rounded"),
        ("'pitch:i64']", "'start']\nfinish = 'repeat'", 7, "can be repeated"),
        ("'pitch:i64'", "'{size:i64, in}'", 6, "cannot be a field"),
        ("'pitch:i64'", "'[rows, size]'", 6, "`[rows, size]:u64`"),
    ] {
        let error = target(&ROWS.replace(from, to)).unwrap_err().to_string();
        assert!(
            error.contains(&format!("tree.toml:{line}:")) && error.contains(advice),
            "{to}: {error}"
        );
    }
}

#[test]
fn structs_are_laid_out_as_in_c_and_arrays_are_buffers() {
    let more = "'{rows:u8, [size, min(pitch, 2)]:i16, 1.0:f32, 7:u8}', '[rows, size]:u64', 'null'";
    let plan = plan(&ROWS.replace("'pitch:i64'", more), 5, 4).unwrap();
    let [.., Arg::Struct(fields), Arg::Buffer { buffer, .. }, Arg::Null] =
        &plan.launches()[0].args[..]
    else {
        panic!("{plan:?}")
    };
    assert_eq!(struct_bytes(fields), [3, 0, 5, 0, 2, 0, 0, 0, 0, 0, 0x80, 0x3f, 7, 0, 0, 0]);
    assert_eq!(plan.buffers[*buffer].contents, Contents::Listed(vec![3, 5]));
}

#[test]
fn only_padding_that_the_kernel_is_told_of_is_varied() {
    assert_eq!(target(ROWS).unwrap().dims(), [Dim::Size, Dim::Wg, Dim::Rows, Dim::Pitch]);
    assert_eq!(
        target(&ROWS.replace("pitch", "size")).unwrap().dims(),
        [Dim::Size, Dim::Wg, Dim::Rows]
    );
}

#[test]
fn a_few_long_rows_are_expected_to_be_slow_where_each_has_a_thread_or_a_warp() {
    let seconds = |groups: &str| {
        let target = target(&ROWS.replace("groups = 'rows'", groups)).unwrap();
        let (reduction, gpu) = (target.reductions()[0], Device::nominal(target.api()));
        let shape = Shape { rows: 2, ..target.shape(1 << 26, 1024) };
        let case = Case::blank(Variant::new(reduction.element, reduction.op), &reduction, shape);
        target.plan(&case, &gpu).unwrap().seconds(&gpu, &case, false)
    };
    let [group, warp, thread] = ["rows", "cdiv(rows, cdiv(wg, 32))", "min(cdiv(rows, wg), 65535)"]
        .map(|groups| seconds(&format!("groups = '{groups}'")));
    assert!(warp > 16.0 * group && thread > 16.0 * warp, "{group} {warp} {thread}");
}

#[test]
fn a_parameter_wins_over_a_variable_or_an_argument_of_its_name() {
    let args = "\"size:u32\", 'rows:u32', 'start:u32', 'null:u32', 'step:u32'";
    let params = "params = { rows = [2], start = [3], null = [4], step = [5] }\nappend = 'int a[] = {pitch};'";
    let toml = format!("{}{params}", TREE.replace("\"size:u32\"", args));
    let launch = plan(&toml, 9, 4).unwrap().launches()[0].clone();
    let values = [2, 3, 4, 5].map(|bits| Arg::Value { element: "u32".parse().unwrap(), bits });
    assert_eq!(launch.args[4..], values);
    assert!(launch.kernel.source.ends_with("{pitch};\n"));
}

#[test]
fn partial_results_that_the_host_adds_may_each_be_rounded() {
    let acc = |out: &str| {
        let target = target(&format!("{}result = 'f16'", ROWS.replace("out[rows]", out))).unwrap();
        target.reduction(&Variant::new("f32".parse().unwrap(), Operator::Sum)).acc.to_string()
    };
    assert_eq!([acc("out[rows]"), acc("out[2 * rows]")], ["f32", "f16"]);
}

#[test]
fn placeholders_are_filled_and_the_braces_of_code_are_kept() {
    let extra = "options = '-DT={T} -DN={wg * v}'\nparams = { v = [2] }\nappend = '{T} z[] = {0}; int f() { return {wg}; }'";
    let kernel = plan(&format!("{TREE}{extra}"), 9, 4).unwrap().launches()[0].kernel.clone();
    assert_eq!(kernel.options, ["-DT=float", "-DN=8"]);
    assert!(kernel.source.ends_with("float z[] = {0}; int f() { return 4; }\n"));
}

#[test]
fn a_repeated_kernel_runs_on_its_results_until_one_is_left() {
    let toml = format!("{TREE}finish = 'repeat'");
    let launches = plan(&toml, 65, 8).unwrap().launches().to_vec();
    assert_eq!(launches.iter().map(|l| l.geometry.grid()[0]).collect::<Vec<_>>(), [9, 2, 1]);
    assert_eq!(launches[1].args[0], launches[0].args[1]);
    assert_eq!(plan(&toml, 65, 1).unwrap_err(), Verdict::Excluded);
}

#[test]
fn a_second_kernel_reads_what_the_first_wrote() {
    let then = "[then]\nkernel = 'last'\nargs = ['in', 'out[1]', 'size:u32']";
    let plan = plan(&format!("{TREE}{then}"), 100, 8).unwrap();
    assert_eq!(plan.launches()[1].args[0], plan.launches()[0].args[1]);
    assert!(matches!(plan.launches()[1].args[2], Arg::Value { bits: 13, .. }));
    assert_eq!(plan.outputs[0].cells.count, 1);
}

#[test]
fn cases_that_the_kernel_does_not_accept_are_excluded() {
    let toml = format!("{TREE}require = 'pow2(wg)'");
    assert!(plan(&toml, 100, 8).is_ok());
    for (size, wg) in [(100, 6), (0, 8), (1 << 32, 8)] {
        assert_eq!(plan(&toml, size, wg).unwrap_err(), Verdict::Excluded);
    }
}

#[test]
fn includes_are_found_beside_the_source_whatever_saved_them() {
    let folder = tempfile::Builder::new().prefix("noyau é ").tempdir().unwrap();
    let write = |name: &str, text: &str| std::fs::write(folder.path().join(name), text).unwrap();
    write("tree.toml", &format!("\u{feff}{}", TREE.replace('\n', "\r\n")));
    write(
        "tree.cl",
        "\u{feff}#include \"a.h\"\r\n/*\r\n#include \"a.h\"\r\n*/\r\n#include <system.h>\r\n",
    );
    write("a.h", "#include \"tree.cl\"\nint a;");
    let source = load(folder.path().join("tree.toml").to_str().unwrap()).unwrap().text.source;
    assert_eq!(source.matches("int a;").count(), 1);
    assert!(source.contains("#include <system.h>\n") && !source.contains(['\r', '\u{feff}']));
}

#[test]
fn every_embedded_target_loads() {
    assert!(built_ins().len() > 20 && examples().len() > 52);
    for name in [built_ins(), examples()].concat() {
        assert_eq!(load(&name).unwrap_or_else(|error| panic!("{error}")).name(), name);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 3000, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn a_damaged_target_file_is_refused_at_a_place_or_can_be_lowered(
        at in 0..TREE.len(),
        cut in 0..6usize,
        junk in r#"(\PC|[-+*/%^(){}\[\]:=<>,"'\n]|wg|size|groups|2\^62|0|not |tmp|inout|\nalign=|\nshared=){0,4}"#,
        size in prop_oneof![0..100u64, Just(1 << 40)],
    ) {
        let toml = format!("{}{junk}{}", &TREE[..at], &TREE[(at + cut).min(TREE.len())..]);
        match target(&toml) {
            Ok(_) => prop_assert!(plan(&toml, size, 7).map_or_else(|v| !v.is_judged(), |p| p.bytes() > 0)),
            Err(error) => prop_assert!(error.to_string().contains("tree.toml"), "{error}"),
        }
    }

    #[test]
    fn any_text_is_an_expression_or_has_a_reason_not_to_be(
        text in r"(wg|size|[0-9]{1,19}|-|[-+*/%^<>(),é ]|==|min\(|cdiv\(|next_pow2\(| and | not ){0,12}",
    ) {
        let values = Values::of(&Shape::new(1 << 40, 0));
        match Expr::parse(&text, Default::default()) {
            Ok(expr) => prop_assert_eq!(expr.eval(&values), Expr::parse(&format!("({text})"), Default::default()).unwrap().eval(&values)),
            Err(reason) => prop_assert!(!reason.is_empty()),
        }
    }
}
