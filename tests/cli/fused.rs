//! Fused operators and references, from the target file to the explanation.

use std::collections::HashMap;
use std::process::Command;

use crate::scratch::Scratch;

const KERNEL: &str =
    "kernel void scaled(global const float *in, global float *out, uint size, float by) {
    float sum = 0;
    for (uint i = 0; i < size; i++) sum += in[get_group_id(0) * size + i];
    if (get_local_id(0) == 0) out[get_group_id(0)] = by * sum;
}";

const TARGET: &str = r#"source = "scaled.cl"
kernel = "scaled"
shape = "rows"
types = ["f32"]
reference = "right.py:scaled"
args = ["in", "out[rows]", "size:u32", "by=3:f32"]
groups = "rows"
"#;

const SWEEP: &str = "sweep scaled.toml --size 1,5,300 --rows 1,4 --wg 2";

fn with_reference(body: &str) -> Scratch {
    let scratch = Scratch::with_fault("");
    scratch.write("scaled.cl", KERNEL);
    scratch.write("scaled.toml", TARGET);
    scratch.write("right.py", &format!("import os\ndef scaled(x, by):\n    {body}\n"));
    scratch
}

#[test]
fn a_reference_gets_named_scalars_and_convicts_only_what_differs() {
    let ran = with_reference("print('noise'); return by * x.sum()").run(SWEEP, 0);
    let judged =
        |row: &HashMap<String, String>| row["verdict"] == "pass" && row["op"] == "reference";
    // A sum does not take -inf for a mask, so lines that hold it are not judged.
    assert!(ran.cases().iter().all(|row| judged(row) || row["input"].contains("-inf")));
    let ran = with_reference("return {'out': by * x[:4].sum()}").run(SWEEP, 1);
    let finding = &ran.findings()[0];
    assert_eq!((finding["size"].as_u64(), finding["reproduced"].as_str()), (Some(5), Some("yes")));
}

#[test]
fn a_reference_that_fails_is_an_error_in_the_target_and_no_finding() {
    for (body, message) in [
        ("return x[1]", "IndexError"),
        ("return x[1]", "right.py\", line 3"),
        ("return [1, 2]", "returned 2 values for `out`, where a line has 1"),
        ("pass", "returned NoneType"),
        ("return {'loss': 1}", "returned no `out`"),
        ("os.abort()", "died of SIGABRT"),
        ("return (", "SyntaxError"),
        ("while True: os.read(os.pipe()[0], 1)", "did not return within 10 s"),
    ] {
        let ran = with_reference(body).run(SWEEP, 2);
        assert!(ran.text.contains(message) && !ran.out.join("findings").exists(), "{}", ran.text);
    }
}

#[test]
fn a_key_or_an_argument_that_does_not_fit_the_operator_is_refused() {
    let scratch = with_reference("pass");
    let reference = "reference = \"right.py:scaled\"";
    for (keys, args, message) in [
        ("ops = ['sum']\neps = 1e-6", "by=3:f32", "no operator of this target has a use for `eps`"),
        ("ops = ['rms_norm']\neps = -1", "by=3:f32", "a result for each element"),
        ("ops = ['var']", "weight", "are for rms_norm, layer_norm or a `reference`"),
        ("ops = ['var']", "meen=out[rows]", "did you mean `mean`?"),
        ("ops = ['var']\ntolerance = 2", "3:f32", "`tolerance` is a number from 0 to 1"),
        ("ops = ['var', 'softmax']", "3:f32", "needs a target of its own"),
        ("ops = ['var']\nreference = 'right.py:scaled'", "3:f32", "choose between"),
        ("reference = 'wrong.py:scaled'", "3:f32", "there is no file"),
    ] {
        scratch.write("scaled.toml", &TARGET.replace(reference, keys).replace("by=3:f32", args));
        let ran = scratch.run(SWEEP, 2);
        assert!(ran.text.contains(message), "{keys}: {}", ran.text);
    }
}

#[test]
fn a_finding_says_what_the_wrong_result_equals() {
    let scratch = Scratch::with_fault("");
    for (fault, flags, sentence) in [
        ("padded-divisor", "--size 33 --wg 64", "as if divided by 2, not 1"),
        ("padded-softmax", "--size 5 --wg 8", "as if 1 zero were added"),
        ("eps-after-root", "--size 8 --wg 2", "added to the square root"),
        ("unshifted-softmax", "--size 8 --wg 2", "the maximum is not subtracted"),
    ] {
        let line = format!(
            "run faulty/opencl/{fault} {flags} --rows 1..3 --seed 1 --cases 200 --fail-fast --axes specialise=off"
        );
        let explanation = scratch.run(&line, 1).findings()[0]["explanation"].to_string();
        assert!(explanation.contains(sentence), "{fault}: {explanation}");
    }
}

#[test]
fn a_python_function_gets_its_weight_and_eps_and_a_reproducer() {
    let scratch = Scratch::with_fault("");
    let function = "import numpy as np\ndef norm(x, weight, eps):\n    x = x.astype('f8')\n    \
                    return x / np.sqrt((x * x).mean(1, keepdims=True) + eps) * WEIGHT\n";
    let target = "python = 'norm.py:norm'\nshape = 'rows'\ntypes = ['f32']\nops = ['rms_norm']\n";
    scratch.write("norm.toml", target);
    let line = "run norm.toml --size 1..50 --rows 1..5 --seed 1 --cases 300";
    scratch.write("norm.py", &function.replace("WEIGHT", "weight"));
    assert!(scratch.run(line, 0).summary()["verdicts"]["pass"].as_u64() > Some(270));
    scratch.write("norm.py", &function.replace("WEIGHT", "1"));
    let finding = &scratch.run(line, 1).findings()[0];
    assert!(finding["explanation"].to_string().contains("the weight were not applied"));
    assert_eq!(finding["reproduced"], "yes");
}

/// Runs the benchmark of references on some of its functions, and gives its last line.
fn benchmark(flags: &str, only: &[&str]) -> String {
    let output = Command::new("python3")
        .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/benches/references/run.py"))
        .args(only)
        .args([
            "--foldfuzz",
            env!("CARGO_BIN_EXE_foldfuzz"),
            "--seeds=1",
            &format!("--flags={flags}"),
        ])
        .output()
        .unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success(), "{text}");
    text.lines().last().unwrap().into()
}

#[test]
fn each_kind_of_fault_in_one_line_is_found_as_an_operator_and_by_a_reference() {
    let last = benchmark("--cases 3000 --size 1..6000 --rows 1..4 --no-shrink", &["wrong."]);
    assert!(last.starts_with("23 targets"), "{last}");
}

#[test]
fn functions_as_users_write_them_pass_their_references() {
    let sample = ["softmax__naive", "entropy", "layer_norm", "quantise", "suffix_sums", "tanh"]
        .map(|name| format!("in_numpy.{name}"));
    let last = benchmark("--cases 200 --size 1..3000", &sample.each_ref().map(String::as_str));
    assert!(last.starts_with("8 targets"), "{last}");
}

/// The verdict on one row of `input`, for a function and a reference that return these.
fn verdict(function: &str, reference: &str, input: &str) -> String {
    let scratch = Scratch::with_fault("");
    let define = |body| format!("import math\nimport numpy as np\ndef f(x):\n    return {body}\n");
    scratch.write("mine.py", &define(function));
    scratch.write("right.py", &define(reference));
    let keys = "shape = 'rows'\ngives = 'each'\ntypes = ['f32']";
    scratch.write("t.toml", &format!("python = 'mine.py:f'\nreference = 'right.py:f'\n{keys}"));
    let size = input.split(' ').count();
    let line = format!(
        "sweep t.toml --wg auto --size {size} --rows 1 --input 'list {input}' --no-shrink --out o"
    );
    scratch.finish(&mut scratch.command(&line), "o").cases()[0]["verdict"].clone()
}

#[test]
fn a_result_is_judged_relative_to_its_terms_and_only_where_the_reference_has_one() {
    for (function, reference, input, expected) in [
        ("x * 0", "x * 1e-6", "16", "mismatch"),
        ("x / 1e6", "x * 1e-6", "16", "pass"),
        // Either side of a rounding tie is right, and nothing further.
        ("np.floor(x + 0.5)", "np.round(x)", "2.5 7", "pass"),
        ("np.floor(x)", "np.round(x)", "2.75 7", "mismatch"),
        ("x", "x * np.nan", "1 2", "inconclusive"),
        ("np.exp(x)", "np.exp(x)", "100 200", "inconclusive"),
        ("np.log(x)", "[math.log(it) for it in x]", "-1 2", "inconclusive"),
        // Sound running sums differ after an infinity.
        ("x * np.nan", "np.cumsum(x)", "1 -inf", "inconclusive"),
        ("[[0, 0, np.nan]]", "np.logaddexp.accumulate(x)", "0 -inf -inf", "mismatch"),
        ("[[0.0, 0, 0]]", "np.logaddexp.accumulate(x)", "0 -inf -inf", "pass"),
    ] {
        assert_eq!(verdict(function, reference, input), expected, "{function} for {input}");
    }
}

#[test]
fn a_mismatch_shows_the_result_that_is_furthest_off() {
    let scratch = Scratch::with_fault("");
    scratch.write("f.py", "import numpy as np\ndef f(x):\n    return x * (1 + np.arange(x.size) / 9000)\ndef g(x):\n    return x\n");
    scratch.write(
        "t.toml",
        "python = 'f.py:f'\nreference = 'f.py:g'\ngives = 'each'\ntypes = ['f32']",
    );
    let ran = scratch.run("sweep t.toml --wg auto --size 9001 --input 'all 1' --no-shrink", 1);
    assert_eq!(ran.findings()[0]["actual"], "2");
}

#[test]
fn a_function_may_refuse_a_nan_that_it_promises_nothing_for() {
    let scratch = Scratch::with_fault("");
    scratch.write(
        "f.py",
        "import numpy as np\ndef f(x):\n    return np.asarray_chkfinite(x).mean(1)\n",
    );
    let target = "python = 'f.py:f'\nshape = 'rows'\nops = ['mean']\ntypes = ['f32']";
    let line = "run t.toml --size 1..9 --rows 3 --cases 200 --seed 1 --no-shrink";
    scratch.write("t.toml", target);
    assert!(scratch.run(line, 0).summary()["verdicts"]["inconclusive"].as_u64() > Some(0));
    scratch.write("t.toml", &format!("{target}\nnan = 'never'"));
    assert_eq!(scratch.run(line, 0).summary()["verdicts"]["pass"], 200);
    scratch.write("t.toml", &format!("{target}\nnan = 'propagate'"));
    scratch.run(line, 1);
}

#[test]
fn a_sum_of_magnitudes_is_drafted_passed_and_convicted_from_its_entry_in_the_table() {
    let scratch = Scratch::with_fault("");
    let sound =
        KERNEL.replace(", float by", "").replace("by * ", "").replace("+= in[", "+= fabs(in[");
    let sound = sound.replace("+ i];", "+ i]);");
    scratch.write("asum.cl", &sound);
    let drafted = scratch.finish(&mut scratch.command("init asum.cl"), "");
    assert!(drafted.text.contains("the abssum of each row"), "{}", drafted.text);
    let sweep = "sweep asum.toml --size 1,5,300 --rows 1,4 --wg 2";
    scratch.run(sweep, 0);
    scratch.write("asum.cl", &sound.replace("i < size", "i < min(size, 4u)"));
    let finding = &scratch.run(sweep, 1).findings()[0];
    assert_eq!((finding["size"].as_u64(), finding["reproduced"].as_str()), (Some(5), Some("yes")));
}
