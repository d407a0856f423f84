//! What a finding says of the values that its fault needs.

use crate::scratch::Scratch;

/// The findings' sentences for a serial kernel whose loop is `step`, and whose target has these keys.
fn explained(keys: &str, start: &str, step: &str) -> String {
    let scratch = Scratch::with_fault("");
    let kernel = format!(
        "kernel void k(global const T *in, global R *out, uint size) {{
            T best = {start};
            R at = -1;
            for (uint i = 0; i < size; i++) {step};
            *out = RESULT;
        }}"
    );
    scratch.write("k.cl", &kernel);
    let (place, result) = match keys.contains("argmax") {
        true => ("index:i32[1]", "-DR=int -DRESULT=at"),
        false => ("out[1]", "-DR={T} -DRESULT=best"),
    };
    let usual = "source = 'k.cl'\nkernel = 'k'\ngroups = 1\nrequire = 'wg == 1 and size > 0'";
    scratch.write(
        "k.toml",
        &format!(
            "{usual}\n{keys}\nargs = ['in', '{place}', 'size:u32']\noptions = '-DT={{T}} {result}'"
        ),
    );
    let ran = scratch
        .run("run k.toml --seed 1 --cases 3000 --size 1..40 --wg 1 --axes specialise=off", 1);
    ran.findings().iter().map(|finding| finding["explanation"].to_string()).collect()
}

#[test]
fn a_maximum_that_mishandles_only_minus_zero_is_told_so() {
    let said = explained(
        "types = ['f32']\nops = ['max']",
        "-INFINITY",
        "if (as_int(in[i]) != INT_MIN) best = fmax(best, in[i])",
    );
    assert!(said.contains("needs -0.0") && !said.contains("negative maximum"), "{said}");
}

#[test]
fn an_input_equal_to_the_identity_is_neither_negative_nor_large() {
    for (element, start) in [("u32", "0"), ("i32", "INT_MIN")] {
        let keys = format!("types = ['{element}']\nops = ['argmax']");
        let said = explained(&keys, start, "if (in[i] > best) best = in[i], at = i");
        assert!(
            said.contains("the identity of argmax")
                && !said.contains("negative")
                && !said.contains("large"),
            "{said}"
        );
    }
}

#[test]
fn ruling_out_infinities_is_advised_only_where_it_helps() {
    let step = "if (in[i] > best) best = in[i], at = i";
    let advised = |start| {
        explained("types = ['f32']\nops = ['argmax']", start, step).contains("infinities = false")
    };
    assert_eq!([advised("-INFINITY"), advised("-FLT_MAX")], [true, false]);
}

#[test]
fn a_kernel_that_flushes_subnormals_is_convicted_only_if_its_target_promises_them() {
    let step = "if (fabs(in[i]) >= FLT_MIN || isnan(in[i])) best += in[i]";
    let said = explained("types = ['f32']\nops = ['sum']\nsubnormals = true", "0", step);
    assert!(said.contains("needs a subnormal"), "{said}");

    let scratch = Scratch::with_fault("");
    let line = "run opencl/tree --type f32 --op sum,max --seed 1 --cases 3000 --size 1..40 --wg 4 --log all --axes";
    let ran =
        scratch.run(&format!("{line} 'specialise=off optimise=on std=CL1.2 memory=buffer'"), 0);
    let tiny = |row: &std::collections::HashMap<String, String>| {
        row["input"].contains("e-4") && row["verdict"] == "pass"
    };
    assert!(ran.cases().iter().any(tiny));
}

/// The one finding of a NumPy function of rows, which is `body`.
fn finding_of(body: &str, keys: &str, flags: &str) -> serde_json::Value {
    let scratch = Scratch::with_fault("");
    let reference = "def reference(x):\n    return np.logaddexp.accumulate(x)";
    scratch
        .write("f.py", &format!("import numpy as np\ndef f(x):\n    return {body}\n{reference}\n"));
    scratch.write("f.toml", &format!("python = 'f.py:f'\nshape = 'rows'\n{keys}"));
    scratch.run(&format!("run f.toml --fail-fast --cases 20000 {flags}"), 1).findings().remove(0)
}

#[test]
fn a_one_pass_variance_gets_no_rule_from_lines_that_hide_it_or_from_groups() {
    for seed in ["--seed 1", "--seed 2"] {
        let finding =
            finding_of("(x * x).mean(1) - x.mean(1) ** 2", "types = ['f32']\nops = ['var']", seed);
        assert!(finding["passes_when"].is_null(), "{}", finding["passes_when"]);
    }
}

#[test]
fn a_sum_that_stalls_is_shown_where_its_error_is_plain() {
    let keys = "types = ['f16']\nacc = 'f32'\nresult = 'f16'\ngives = 'each'\nreference = 'f.py:reference'";
    let finding = finding_of("np.logaddexp.accumulate(x, axis=1)", keys, "--seed 1");
    let [expected, actual] =
        ["expected", "actual"].map(|key| finding[key].as_str().unwrap().parse::<f64>().unwrap());
    assert!((expected - actual).abs() >= 0.1 * expected.abs(), "{finding}");
}

#[test]
fn a_scan_with_an_untimely_carry_is_explained_by_groups_of_several_work_items() {
    let explained = |before: &str, after: &str| {
        let scratch = Scratch::with_fault("");
        let kernel = format!(
            "kernel void k(global const uint *in, global uint *out, uint size) {{
                uint lane = get_local_id(0), wg = get_local_size(0), carry = 0, pending = 0;
                for (uint base = 0; base < size; base += wg) {{
                    uint own = 0, all = 0;
                    for (uint i = 0; i < wg && base + i < size; i++) own += i < lane ? in[base + i] : 0, all += in[base + i];
                    {before};
                    if (base + lane < size) out[base + lane] = carry + own;
                    {after};
                }}
            }}"
        );
        scratch.write("k.cl", &kernel);
        let keys = "source = 'k.cl'\nkernel = 'k'\ntypes = ['u32']\nops = ['sum']\ngroups = 1";
        scratch.write(
            "k.toml",
            &format!("{keys}\ngives = 'exclusive-scan'\nargs = ['in', 'out[size]', 'size:u32']"),
        );
        let ran =
            scratch.run("run k.toml --fail-fast --size 1..99 --wg 1..8 --axes specialise=off", 1);
        ran.findings()[0]["explanation"][0].as_str().unwrap().to_owned()
    };
    let late = explained("", "carry += pending, pending = all");
    assert!(late.contains("wg 4, at positions 4 to 7 the results lack elements 0 to 3;"), "{late}");
    let early = explained("carry += all", "");
    assert!(early.contains("wg 4") && !early.contains("moved by one"), "{early}");
}

#[test]
fn a_long_sum_of_ones_in_f16_is_said_to_stall() {
    let scratch = Scratch::with_fault("");
    scratch.write("half.py", "def total(x):\n    return x.sum()\n");
    scratch.write(
        "half.toml",
        "python = 'half.py:total'\ntypes = ['f16']\nops = ['sum']\nacc = 'f16'",
    );
    let mut sweep =
        scratch.command("sweep half.toml --size 4096 --wg auto --input 'all 1' --out o");
    let ran = scratch.finish(&mut sweep, "o");
    assert!(ran.cases()[0]["detail"].contains("may stall"), "{}", ran.text);
}
