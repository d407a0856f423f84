//! Shaders on lavapipe. `tests/seeded.py --device vulkan` seeks the seeded faults there.

use std::process::Command;

use crate::scratch::{Ran, Scratch};

const GLSL: &str = include_str!("../../benches/rows.comp");
const TARGET: &str = include_str!("../../benches/rows-vulkan.toml");

const WGSL: &str = "struct Told { spare: u32, size: u32 }
@group(0) @binding(0) var<storage, read> src: array<i32>;
@group(0) @binding(1) var<storage, read_write> dst: array<i32>;
@group(1) @binding(0) var<uniform> told: Told;
@compute @workgroup_size(8)
fn total(@builtin(workgroup_id) row: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    var own = 0;
    for (var i = 0u; i < told.size; i++) { own += src[row.x * told.size + i]; }
    if lane == 0 { dst[row.x] = own; }
}";

fn shader(source: &str, target: &str) -> Scratch {
    let scratch = Scratch::with_fault("");
    scratch.write("rows.comp", source);
    scratch.write("k.toml", target);
    scratch
}

fn run(scratch: &Scratch, flags: &str, status: i32) -> Ran {
    let few = "--device llvmpipe --wg 8 --size 1..99 --rows 1..9 --cases 40 --seed 1 --no-shrink";
    scratch.run(&format!("run k.toml {few} {flags}"), status)
}

#[test]
fn every_built_in_passes_and_the_validation_layer_has_no_complaint() {
    let flags = "--device llvmpipe --sanitize --wg 16 --axes subgroup=8 --cases 90 --seed 1";
    let scratch = Scratch::with_fault("");
    let ran = scratch.finish(&mut scratch.command(&format!("run {flags} --log all --out o")), "o");
    assert_eq!(ran.status, 0, "{}", ran.text);
    assert!(ran.summary()["verdicts"]["pass"].as_u64().unwrap() > 60, "{}", ran.text);
}

#[test]
fn glsl_and_its_spir_v_are_judged_alike_at_each_subgroup_size() {
    for (source, status) in [(GLSL.to_owned(), 0), (GLSL.replace("i < size", "i < size - 1"), 1)] {
        let scratch = shader(&source, TARGET);
        let cases = run(&scratch, "--log all", status).cases();
        for size in ["subgroup=4", "subgroup=8"] {
            assert!(cases.iter().any(|case| case["axes"].contains(size)), "{size}");
        }
        let mut glslc = Command::new("glslc");
        glslc.args(["rows.comp", "-o", "k.spv"]).current_dir(scratch.path(""));
        assert!(glslc.status().unwrap().success());
        scratch.write("k.toml", &TARGET.replace("rows.comp", "k.spv"));
        run(&scratch, "", status);
    }
}

#[test]
fn a_target_that_does_not_fit_its_shader_is_refused_with_the_cause() {
    for (own, other, cause) in [
        ("size:u32", "size:f32", "push constant 1, `size`, is of type u32"),
        (r#", "size:u32""#, "", "has 1 push constants"),
        (r#""in", "out[rows]""#, r#""out[rows]", "in""#, "binding 0, `src`, is read-only"),
        (r#"["f32"]"#, r#"["f64"]"#, "holds f32"),
        (r#"["wg"]"#, "[]", "is the local size"),
    ] {
        let text = run(&shader(GLSL, &TARGET.replace(own, other)), "", 2).text;
        assert!(text.contains(cause), "{text}");
    }
}

#[test]
fn a_compile_error_has_the_users_file_and_line() {
    let scratch = shader(&GLSL.replace("void main", "#include \"more.glsl\"\nvoid main"), TARGET);
    scratch.write("more.glsl", "\n\nfloat lost = nowhere;\n");
    assert!(run(&scratch, "", 2).text.contains("more.glsl:3"));
    scratch.write("k.wgsl", &WGSL.replace("own +=", "lost +="));
    let text = scratch.finish(&mut scratch.command("init k.wgsl --force"), "").text;
    assert!(text.contains("k.wgsl:8"), "{text}");
}

#[test]
fn what_is_missing_is_named_with_its_package() {
    let scratch = shader(GLSL, TARGET);
    for (variable, package) in [("GLSLC", "apt install glslc"), ("VK_ICD_FILENAMES", "mesa-vulkan")]
    {
        let mut command = scratch.command("run k.toml --cases 9");
        command.env(variable, "/nonexistent").env("XDG_CACHE_HOME", scratch.path("cache"));
        let ran = scratch.finish(&mut command, "");
        assert!(ran.status > 1 && ran.text.contains(package), "{}", ran.text);
    }
}

#[test]
fn a_wgsl_file_is_drafted_and_its_fixed_group_size_is_no_gap_in_a_pass() {
    let scratch = Scratch::with_fault("");
    scratch.write("k.wgsl", WGSL);
    assert_eq!(scratch.finish(&mut scratch.command("init k.wgsl --device llvmpipe"), "").status, 0);
    let draft = std::fs::read_to_string(scratch.path("k.toml")).unwrap();
    assert!(draft.contains("size]:u32") && draft.contains("out[rows]"), "{draft}");
    scratch.write("k.toml", &draft.replace(" and wg == 8", ""));
    let ran = scratch.run("run k.toml --device llvmpipe --time 0.3 --size 1..99 --seed 1", 0);
    assert!(!ran.text.contains("never judged for wg"), "{}", ran.text);
}

#[test]
fn a_loop_that_lavapipe_cuts_short_is_no_finding() {
    let line = "sweep k.toml --device llvmpipe --size 100,200000 --wg 1 --rows 1 --axes subgroup=8";
    assert!(shader(GLSL, TARGET).run(line, 0).findings().is_empty());
}

#[test]
fn generated_shaders_build_and_pass() {
    let line = "run gen/vulkan --device llvmpipe --cases 72 --seed 1 --wg 16,32";
    assert_eq!(Scratch::with_fault("").run(line, 0).summary()["verdicts"]["pass"], 72);
}
