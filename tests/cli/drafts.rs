//! From a bare source file to a verdict.

use std::fs;

use crate::scratch::{Ran, Scratch};

/// Runs `init`, whose folder is the `out` of the result.
fn init(scratch: &Scratch, line: &str, status: i32) -> Ran {
    let ran = scratch.finish(&mut scratch.command(&format!("init {line} --device pocl")), "");
    assert_eq!(ran.status, status, "{line}\n{}", ran.text);
    ran
}

/// A draft's text and its keys.
fn read(ran: &Ran, name: &str) -> (String, toml::Table) {
    let text = fs::read_to_string(ran.out.join(name)).unwrap();
    let table = text.parse().unwrap();
    (text, table)
}

fn list(table: &toml::Table, key: &str) -> Vec<String> {
    table[key].as_array().unwrap().iter().map(|it| it.as_str().unwrap().into()).collect()
}

/// The first block of the guide that is in this language.
fn from_guide(language: &str) -> &'static str {
    let guide = include_str!("../../docs/first-kernel.md");
    guide.split(&format!("```{language}\n")).nth(1).unwrap().split("```").next().unwrap()
}

#[test]
fn the_row_kernel_of_the_guide_is_convicted_in_one_step_and_cleared_by_the_offered_condition() {
    let scratch = Scratch::with_fault("");
    scratch.write("rows.cl", from_guide("c"));
    let limits = "--seed 1 --cases 300 --axes specialise=off --max-memory 1MiB --no-shrink";
    let ran = scratch.run(&format!("run rows.cl {limits} --fail-fast"), 1);
    let text = fs::read_to_string(ran.out.with_file_name("rows.toml")).unwrap();
    assert!(text.ends_with(from_guide("toml")), "{text}");

    scratch.write("rows.toml", &text.replace("\nrequire", "\n#").replace("# require", "require"));
    let ran = scratch.run(&format!("run rows.cl {limits}"), 0);
    assert!(ran.text.contains("Using rows.toml"), "{}", ran.text);
}

#[test]
fn sound_kernels_with_meaningless_names_get_drafts_that_pass() {
    let root = env!("CARGO_MANIFEST_DIR");
    let mut command = std::process::Command::new("python3");
    command.arg(format!("{root}/benches/drafts.py")).args(["sound", "--cases", "100"]);
    command.args(["--foldfuzz", env!("CARGO_BIN_EXE_foldfuzz"), "--seconds", "inf"]);
    command.args(["opencl/layer-norm", "opencl/axis", "opencl/segments.", "opencl/atomic."]);
    let output = command.arg("opencl/rows-item.").output().unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && text.contains("5 of 5"), "{text}");
}

#[test]
fn headers_and_macros_come_from_the_repository_and_strides_may_be_in_bytes() {
    let scratch = Scratch::with_fault("");
    let root = scratch.finish(&mut scratch.command("--version"), "").out;
    for folder in [".git", "include", "src/gpu", "third/party", "build"] {
        fs::create_dir_all(root.join(folder)).unwrap();
    }
    scratch
        .write("include/make.h", "#include <term.h>\n#define MAKE(name) kernel void name##_rows");
    scratch.write("third/party/term.h", "#define TERM(x) (SQUARED ? (x) * (x) : (x))");
    let entry = serde_json::json!([{
        "directory": root.join("build"), "file": "../src/gpu/k.cl", "command": "clang -D SQUARED=1 -c ../src/gpu/k.cl",
    }]);
    scratch.write("build/compile_commands.json", &entry.to_string());
    scratch.write(
        "src/gpu/k.cl",
        r#"#include "make.h"
        kernel void unrelated(global int *a) {}
        MAKE(sum)(int a, global const char *b, int c, int d, global REAL *e, int f) {
            const int row = get_global_id(0);
            if (row >= f) return;
            REAL total = 0;
            for (int i = 0; i < d; i++) total += TERM(((global const REAL *)(b + a + row * c))[i]);
            e[row] = total;
        }"#,
    );
    let ran = init(&scratch, "src/gpu/k.cl", 0);
    let (text, draft) = read(&ran, "src/gpu/k.toml");
    let options = "-I../../include -I../../third/party -DSQUARED=1 -DREAL=float";
    assert_eq!(draft["options"].as_str(), Some(options), "{text}");
    assert_eq!(list(&draft, "ops"), ["sumsq"]);
    let args = ["4 * offset:i32", "in", "4 * pitch:i32", "size:i32", "out[rows]", "rows:i32"];
    assert_eq!(list(&draft, "args"), args);
    assert_eq!(draft["groups"].as_str(), Some("cdiv(rows, wg)"));
    assert!(ran.text.contains("another of its kernels: unrelated"), "{}", ran.text);
}

#[test]
fn a_kernel_that_no_description_fits_is_not_accused() {
    let scratch = Scratch::with_fault("");
    scratch.write(
        "l1.cl",
        "kernel __attribute__((reqd_work_group_size(32, 1, 1)))
        void sum(global const int *x, global int *y, int n) {
            int total = 0;
            for (int i = 0; i < n; i++) total += abs(x[i]);
            if (get_global_id(0) == 0) *y = total;
        }",
    );
    let ran = scratch.run("run l1.cl", 2);
    assert!(
        ran.text.contains("no description fits") && ran.text.contains("reference"),
        "{}",
        ran.text
    );
    assert!(!ran.out.exists() && !ran.out.with_file_name("l1.toml").exists());
}

#[test]
fn a_macro_with_no_known_value_and_other_bad_input_are_named() {
    let scratch = Scratch::with_fault("");
    scratch.write("k.cl", "kernel void k(global float *x) { x[0] = COMBINE(x[0], x[1]); }");
    scratch.write("empty.cl", "");
    for (line, cause) in [
        ("k.cl", "-D COMBINE=VALUE"),
        ("k.cl --kernel other", "no kernel named `other`; it has k"),
        ("k.cl -I nowhere", "no such folder"),
        ("empty.cl", "has no __kernel function"),
        ("absent.cl", "absent.cl"),
        ("tree.cl", "--force"),
        ("tree.toml", "is a target file"),
        ("f.py", "f.py:FUNCTION"),
    ] {
        let ran = init(&scratch, line, 2);
        assert!(ran.text.contains(cause), "{line}: {}", ran.text);
    }
}

#[test]
fn with_no_compiler_a_cuda_draft_says_that_it_is_untried() {
    let scratch = Scratch::with_fault("");
    scratch.write(
        "k.cu",
        "namespace ops { template <class T, int BLOCK> __global__ void fold(T *y, const T *x, size_t n) {
            extern __shared__ float cells[];
            y[blockIdx.x] = x[n % BLOCK] + cells[0];
        } }",
    );
    let run = |line| scratch.finish(&mut scratch.without_cuda(line), "");
    if run("devices --device sim").status == 0 {
        return eprintln!("skipped: a CUDA toolkit is installed");
    }
    assert_eq!(run("run k.cu").status, 3);
    let ran = run("init k.cu --kernel 'fold<double, {wg}>'");
    let (text, draft) = read(&ran, "k.toml");
    assert!(text.starts_with("# UNTRIED") && ran.text.contains("untried"), "{text}");
    assert_eq!(draft["kernel"].as_str(), Some("ops::fold<double, {wg}>"));
    assert_eq!(list(&draft, "types"), ["f64"]);
    assert_eq!(list(&draft, "args"), ["out[groups]", "in", "size:u64"]);
    assert!(draft.contains_key("shared"));
}

#[test]
#[ignore = "needs NumPy"]
fn a_python_function_gets_a_target_and_the_line_for_a_test() {
    let scratch = Scratch::with_fault("");
    scratch.write("f.py", "def f(x):\n    return x.max(axis=-1)\n");
    let mut command = scratch.command("init f.py:f");
    let ran = scratch.finish(command.env("PYTHONDONTWRITEBYTECODE", "1"), "");
    let line = r#"foldfuzz.check(f, op="max", types=["f32"], shape="rows")"#;
    assert!(ran.status == 0 && ran.text.contains(line), "{}", ran.text);
    scratch.run("run f.toml --cases 20 --size 1..50", 0);
}

#[test]
fn a_switch_that_defines_the_types_is_turned_on() {
    let scratch = Scratch::with_fault("");
    scratch.write(
        "k.cl",
        "#ifdef NARROW\n#define REAL float\n#define PAIR float2\n#endif
        kernel void pairs(global PAIR *a) { a[0].x = a[0].y; }
        kernel void sum(global const REAL *x, global REAL *y, int size) {
            REAL total = 0;
            for (int i = 0; i < size; i++) total += x[get_group_id(0) * size + i];
            if (get_local_id(0) == 0) y[get_group_id(0)] = total;
        }",
    );
    let (text, draft) = read(&init(&scratch, "k.cl", 0), "k.toml");
    assert_eq!(draft["options"].as_str(), Some("-DNARROW"), "{text}");
}

#[test]
fn the_positions_of_rows_are_not_taken_for_candidates_of_one_array() {
    let scratch = Scratch::with_fault("");
    scratch.write(
        "k.cl",
        "kernel void k(global const float *x, global uint *y, int size) {
            x += get_group_id(0) * size;
            int best = 0;
            for (int i = 1; i < size; i++) best = x[i] < x[best] ? i : best;
            if (get_local_id(0) == 0) y[get_group_id(0)] = best;
        }",
    );
    let (text, draft) = read(&init(&scratch, "k.cl", 0), "k.toml");
    assert_eq!(list(&draft, "ops"), ["argmin"]);
    assert_eq!(draft["shape"].as_str(), Some("rows"), "{text}");
}

#[test]
fn scratch_has_room_for_the_most_groups() {
    let scratch = Scratch::with_fault("");
    scratch.write(
        "k.cl",
        "kernel void k(global const uint *x, global uint *y, global uint *turns, uint size) {
            uint total = 0, count = 0;
            for (size_t i = get_global_id(0); i < size; i += get_global_size(0)) total += x[i], count += 2;
            y[get_global_id(0)] = total;
            if (get_local_id(0) == 0) turns[get_group_id(0)] = count;
        }",
    );
    let (text, draft) = read(&init(&scratch, "k.cl", 0), "k.toml");
    assert_eq!(list(&draft, "args")[2], "tmp:u32[groups]", "{text}");
}

#[test]
fn each_operand_of_a_dot_product_may_have_an_offset_and_a_step() {
    let scratch = Scratch::with_fault("");
    scratch.write(
        "k.cl",
        "kernel void k(int a, global const float *b, int c, int d, global const float *e, int f, int g, global float *h) {
            float total = 0;
            for (int i = get_global_id(0); i < a; i += get_global_size(0)) total += b[c + i * d] * e[f + i * g];
            h[get_global_id(0)] = total;
        }",
    );
    let (text, draft) = read(&init(&scratch, "k.cl", 0), "k.toml");
    let operand = ["in", "offset:i32", "step:i32"];
    assert_eq!(list(&draft, "args")[1..7], [operand, operand].concat(), "{text}");
}

/// A kernel in groups of 32, so that it is built once.
fn in_warps(parameters: &str, body: &str) -> String {
    format!(
        "kernel __attribute__((reqd_work_group_size(32, 1, 1))) void k({parameters}) {{ {body} }}"
    )
}

/// A kernel that has a work-item for each row, and gives `s` after `step` for each element `v`.
fn over_rows(further: &str, step: &str) -> String {
    let body = format!(
        "const int r = get_global_id(0);
        if (r >= rows) return;
        float s = 0;
        for (int i = 0; i < n; i++) {{ const float v = x[r * n + i]; {step}; }}
        y[r] = s;"
    );
    in_warps(&format!("global const float *x, global float *y, int rows, int n{further}"), &body)
}

fn assert_undrafted(kernels: &[String]) {
    let scratch = Scratch::with_fault("");
    for kernel in kernels {
        scratch.write("k.cl", kernel);
        let ran = scratch.finish(&mut scratch.command("init k.cl --device pocl"), "k.toml");
        let draft = fs::read_to_string(&ran.out).unwrap_or_default();
        assert!(ran.status == 2 && draft.is_empty(), "{kernel}\n{draft}");
        assert!(ran.text.contains("no description fits"), "{}", ran.text);
    }
}

#[test]
fn a_kernel_that_leaves_the_reduction_to_the_host_gets_no_draft() {
    let each = "const int i = get_global_id(0);";
    assert_undrafted(&[
        // With a length of 1 its results are the magnitudes, whose maximum the host would take.
        over_rows("", "s += fabs(v) * (i + 1)"),
        // With no elements it leaves its output as it was, whose sum the host would take.
        in_warps(
            "global float *y, global const float *x, int n",
            &format!(
                "{each} for (int j = i; j < n; j += get_global_size(0)) y[i] += fabs(x[j]) * x[j];"
            ),
        ),
    ]);
}

#[test]
fn an_operator_that_equals_a_known_one_on_some_inputs_is_not_taken_for_it() {
    assert_undrafted(&[
        over_rows(", global const float *w", "s += v * w[r]"),
        over_rows("", "s += clamp(v, -448.f, 448.f)"),
        over_rows("", "s = fmax(s, fmax(fabs(v), 1e-10f))"),
        over_rows(", int p", "float t = v; for (int j = 1; j < min(p, 9); j++) t *= v; s += t"),
    ]);
}

#[test]
fn a_finding_says_that_the_operator_was_guessed_until_a_person_has_checked_the_draft() {
    let scratch = Scratch::with_fault("");
    let limits = "--seed 1 --cases 500 --axes specialise=off --max-memory 1MiB --no-shrink";
    let says_so = |line: &str, op: &str| {
        let findings = scratch.run(&format!("run {line} {limits} --fail-fast"), 1).findings();
        findings[0]["explanation"].to_string().contains(&format!("`{op}`, was guessed"))
    };
    // Either may be right, as a maximum that is clamped at 0 and a sum over a window, or be a fault.
    for (op, step) in [("max", "s = fmax(s, v)"), ("sum", "if (i < 32) s += v")] {
        scratch.write(&format!("{op}.cl"), &over_rows("", step));
        assert!(says_so(&format!("{op}.cl"), op));
        let text = fs::read_to_string(scratch.path(&format!("{op}.toml"))).unwrap();
        assert!(text.contains("is a guess") && !text.contains("confirmed"), "{text}");
        scratch.write("checked.toml", &text.replace("guessed = true", ""));
        assert!(!says_so("checked.toml", op));
    }
}

#[test]
fn a_mode_is_not_taken_for_a_dimension_and_a_wrong_identity_is_still_drafted() {
    let scratch = Scratch::with_fault("");
    scratch.write("k.cl", &over_rows(", int mode", "s = mode == 1 ? s + v : fmax(s, v)"));
    let (text, draft) = read(&init(&scratch, "k.cl", 0), "k.toml");
    assert_eq!(list(&draft, "ops"), ["max"]);
    assert_eq!(list(&draft, "args")[2..], ["rows:i32", "size:i32", "2:i32"], "{text}");
}

#[test]
fn a_kernel_that_is_wrong_beyond_its_first_line_does_not_pass_on_that_line_alone() {
    let scratch = Scratch::with_fault("");
    let transposed = in_warps(
        "global const float *x, global float *y, int rows, int n, int inner",
        "const int at = get_global_id(0), r = at / inner, c = at % inner;
        if (r >= rows) return;
        float s = 0;
        for (int i = 0; i < n; i++) s += x[(r * n + i) * inner + c];
        y[c * rows + r] = s;",
    );
    let next_row = over_rows("", "s += v").replace("r * n", "(r + (r > 0)) * n");
    for (name, kernel, cause) in [
        ("a.cl", transposed, "`inner` spaces the elements"),
        ("b.cl", next_row, "no description fits"),
    ] {
        scratch.write(name, &kernel);
        let ran = scratch.run(&format!("run {name} --cases 50"), 2);
        assert!(ran.text.contains(cause), "{}", ran.text);
    }
}

#[test]
#[ignore = "needs NumPy"]
fn a_python_function_is_not_taken_for_an_operator_that_it_equals_on_some_inputs() {
    let scratch = Scratch::with_fault("");
    let functions = "def clipped(x):\n    return x.clip(-448, 448).sum(-1)\n
def rounded(x):\n    return x.round().sum(-1, dtype=x.dtype)\n";
    scratch.write("f.py", functions);
    for name in ["clipped", "rounded"] {
        let mut command = scratch.command(&format!("init f.py:{name}"));
        let ran = scratch.finish(command.env("PYTHONDONTWRITEBYTECODE", "1"), "");
        assert!(ran.status == 2 && ran.text.contains("no description fits"), "{}", ran.text);
    }
}

#[test]
fn a_source_past_a_limit_is_refused() {
    let scratch = Scratch::with_fault("");
    let doubling = |first: &str| {
        let steps = (0..60).map(|n| format!("#define M{} M{n} M{n}\n", n + 1));
        format!(
            "#define M0 {first}\n{}kernel void k(global int *x) {{ M60 }}",
            String::from_iter(steps)
        )
    };
    let many = (0..5000).map(|n| format!("kernel void k{n}(global int *x) {{ x[0] += x[1]; }}\n"));
    for (source, limit) in [
        (many.collect(), "limit of 1000 kernels"),
        (doubling("x[0] += 100000000;"), "limit of 4 MiB"),
        (doubling(""), "limit of 3 s or 512 MiB"),
    ] {
        scratch.write("k.cl", &source);
        let ran = init(&scratch, "k.cl", 2);
        assert!(ran.text.contains(limit), "{}", ran.text);
    }
}
