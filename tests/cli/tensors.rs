//! Kernels whose target files name their dimensions.

use serde_json::json;

use crate::scratch::Scratch;

/// The gradients of `x * w`. With LOSES, the rows past the last whole tile of 8 do not reach `dw`.
const KERNEL: &str =
    "kernel void backward(global const float *dy, global const float *x, global const float *w,
                     global float *dx, global float *dw, global char *sign, int rows, int n) {
    for (int i = get_global_id(0); i < n; i += get_global_size(0)) {
        for (int row = 0; row < rows; row++) {
            dx[row * n + i] = dy[row * n + i] * w[i];
            if (!LOSES || rows < 8 || row < rows / 8 * 8) dw[i] += dy[row * n + i] * x[row * n + i];
        }
        sign[i] = w[i] < 0 ? -1 : 1;
    }
}";

const TARGET: &str = r#"source = "scale.cl"
kernel = "backward"
types = ["f32"]
dims = ["rows", "n"]
args = ["dy=in:T[rows, n]", "x=in:T[rows, n]", "w=in:T[n]", "dx=out:T[rows, n]", "dw=out:f32[n]=0", "sign=out:i8[n]",
        "rows:i32", "n:i32"]
groups = "blocks"
let = { blocks = "min(cdiv(n, wg), 4 * compute_units)" }
options = "-DLOSES=0"
reference = "right.py:backward"
"#;

const REFERENCE: &str = "def backward(x, w, dy):
    return {'dw': (dy * x).sum(0), 'dx': dy * w, 'sign': 1 - 2 * (w < 0)}
";

fn with_target(change: impl Fn(&str) -> String) -> Scratch {
    let scratch = Scratch::with_fault("");
    scratch.write("scale.cl", KERNEL);
    scratch.write("scale.toml", &change(TARGET));
    scratch.write("right.py", REFERENCE);
    scratch
}

#[test]
fn a_kernel_of_several_tensors_passes_and_a_sweep_takes_its_dimensions() {
    let scratch = with_target(str::to_owned);
    let summary = scratch.run("run scale.toml --cases 300 --wg 4,64 --seed 1", 0).summary();
    assert!(
        summary["cases"].as_u64() > Some(200) && summary["worst_error"]["dw"].is_number(),
        "{summary}"
    );
    let swept = scratch.run("sweep scale.toml --dim n=1,70 --rows 2,9 --wg 4 --log all", 0).cases();
    for dims in ["rows=2 dims.n=1", "rows=9 dims.n=70"] {
        assert!(
            swept.iter().any(|row| row["axes"].contains(dims) && row["verdict"] == "pass"),
            "{dims}"
        );
    }
}

#[test]
fn lost_rows_are_named_and_replayed_from_a_case_and_from_a_table() {
    let scratch = with_target(|text| text.replace("LOSES=0", "LOSES=1"));
    let ran = scratch.run("run scale.toml --cases 300 --wg 4 --seed 1 --fail-fast", 1);
    let finding = &ran.findings()[0];
    assert_eq!(finding["dims"], json!({"rows": 9, "n": 1}));
    assert_eq!(finding["passes_when"], "rows <= 8 or rows % 8 == 0");
    assert_eq!(finding["reproduced"], "yes");
    assert!(finding["explanation"].to_string().contains("`dw` lacks row 8 of `dy`"), "{finding}");
    for stored in ["findings", "cases.csv"] {
        let again = scratch.run(
            &format!("replay {}/{stored} --no-shrink", ran.out.file_name().unwrap().display()),
            1,
        );
        assert_eq!(again.findings()[0]["output"], "dw");
    }
}

#[test]
fn a_wrong_description_is_an_error_that_says_what_to_write() {
    for (from, to, flags, message) in [
        ("w=in:T[n]", "w=in:T[m]", "", "`m` is not a variable"),
        ("w=in:T[n]", "in", "", "write its type and shape"),
        ("w=in:T[n]", "x=in:T[n]", "", "two tensors have the name `x`"),
        ("w=in:T[n]", "w=in:T[n] in 2..1", "", "runs backwards"),
        ("dx=out", "dz=out", "", "the reference returns no `dz`"),
        ("dx=out:T[rows, n]", "dx=out:T[rows + 1, n]", "", "the reference's `dx` has the shape"),
        ("blocks = ", "wg = ", "", "`wg` has a meaning already"),
        ("types", "shape = 'rows'\ntypes", "", "no meaning beside named dimensions"),
        ("", "", "--dim m=3", "the named dimensions of scale are rows, n"),
    ] {
        let ran = with_target(|text| text.replace(from, to))
            .run(&format!("run scale.toml --cases 9 {flags}"), 2);
        assert!(ran.text.contains(message), "{message}: {}", ran.text);
    }
}
