//! Drafts of ordinary kernels say the right things and load.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::describe;
use crate::spec::{Target, TargetText};

const TREE: &str = "barrier(CLK_LOCAL_MEM_FENCE);
    for (int k = get_local_size(0) / 2; k > 0; k >>= 1) {
        if (lid < k) STEP;
        barrier(CLK_LOCAL_MEM_FENCE);
    }";

/// An OpenCL kernel that loads, runs a tree of `step` over `s`, and stores.
fn opencl(head: &str, load: &str, step: &str, store: &str) -> String {
    let tree = TREE.replace("STEP", step);
    format!(
        "{head} {{\nint lid = get_local_id(0), gid = get_global_id(0);\n{load};\n{tree}\nif (lid == 0) {store};\n}}"
    )
}

/// Checks that the draft loads and has these lines, give or take spaces and comments.
#[track_caller]
fn assert_drafts(file: &str, source: &str, expected: &[&str]) {
    let toml = describe(file, source, None).unwrap();
    let squeeze = |line: &str| line.split(" # ").next().unwrap().replace(' ', "").replace('"', "'");
    let lines: Vec<String> = toml.lines().map(squeeze).collect();
    for line in expected {
        assert!(lines.contains(&squeeze(line)), "no `{line}` in:\n{toml}");
    }
    let requires = |line: &str| line.starts_with("require");
    assert_eq!(toml.lines().any(requires), expected.iter().any(|line| requires(line)), "{toml}");
    let text = TargetText {
        name: "k".into(),
        origin: "k.toml".into(),
        toml,
        source: source.into(),
        reference: String::new(),
    };
    Target::new(text).unwrap();
}

const SUM: &str = "s[lid] += s[lid + k]";
const STORE: &str = "out[get_group_id(0)] = s[0]";

#[test]
fn a_halving_tree_is_not_excused_from_odd_group_sizes() {
    let head = "/* kernel void old(int x) {} */ __kernel void fold(__global float *out, \
        __global float *restrict in, // data\n const unsigned long n, __local float *s)";
    let source = opencl(head, "s[lid] = gid < n ? in[gid] : 0", SUM, STORE);
    let args = "args = ['out[groups]', 'in', 'size:u64', 'local[wg]']";
    let expected = [args, "ops = ['sum']", "groups = 'cdiv(size, wg)'", "# require = 'pow2(wg)'"];
    assert_drafts("k.cl", &source, &expected);
}

#[test]
fn the_operator_is_read_from_what_is_done_to_the_data() {
    let head = "#define PICK(a, b) ((a) < (b) ? (b) : (a))\ntypedef int cell;
        kernel void k(global const cell *in, global cell *out, local cell *s, int n)";
    for (load, step, op) in [
        ("in[min(gid, n - 1)]", "s[lid] = PICK(s[lid], s[lid + k])", "max"),
        ("in[gid]", "{ if (s[lid + k] < s[lid]) s[lid] = s[lid + k]; }", "min"),
        ("in[gid]", "s[lid] = max(s[lid], s[lid + k])", "max"),
        ("in[gid]", "s[lid] *= s[lid + k]", "product"),
        ("in[gid]", "s[lid] = s[lid] ^ s[lid + k]", "xor"),
        ("in[gid] * in[gid]", SUM, "sumsq"),
        ("pow(in[gid], 2)", SUM, "sumsq"),
        ("in[gid < n ? gid : 0]", "s[lid] = min(s[lid], s[lid + k])", "min"),
        ("in[gid] != 0", SUM, "count"),
    ] {
        let source = opencl(head, &format!("s[lid] = {load}"), step, STORE);
        assert_drafts("k.cl", &source, &[&format!("ops = ['{op}']"), "types = ['i32']"]);
    }
}

#[test]
fn open_macros_are_set_and_two_elements_each_halve_the_groups() {
    let head = "kernel void k(global const T *in, global T *out, uint n)";
    let load = "local T s[WG_SIZE]; uint i = get_group_id(0) * (WG_SIZE * 2) + lid;
        s[lid] = (i < n ? in[i] : 0) + (i + WG_SIZE < n ? in[i + WG_SIZE] : 0)";
    let expected = ["options = '-DT={T} -DWG_SIZE={wg}'", "groups = 'cdiv(size, 2 * wg)'"];
    assert_drafts("k.cl", &opencl(head, load, SUM, STORE), &expected);
}

#[test]
fn limits_that_the_code_states_become_preconditions() {
    let head = "kernel void k(global const float *in, global float *out)";
    let source = opencl(head, "local float s[256]; s[lid] = in[gid]", SUM, STORE);
    assert_drafts("k.cl", &source, &["require = 'wg <= 256 and size % wg == 0'"]);
    let fixed = format!("#define L 64\n__attribute__((reqd_work_group_size(L, 1, 1))) {source}");
    assert_drafts("k.cl", &fixed, &["require = 'wg == 64 and size % wg == 0'"]);
}

#[test]
fn an_atomic_cell_starts_at_the_identity() {
    let head =
        "kernel void k(global const uchar *in, volatile global uint *total, local uint *s, uint n)";
    let load =
        "uint t = 0; for (uint i = gid; i < n; i += get_global_size(0)) t += in[i]; s[lid] = t";
    let expected = [
        "args = ['in', 'out[1]=identity', 'local[wg]', 'size:u32']",
        "acc = 'u32'",
        "groups = 'min(cdiv(size, wg), 64)'",
    ];
    assert_drafts("k.cl", &opencl(head, load, SUM, "atomic_add(total, s[0])"), &expected);
}

#[test]
fn two_inputs_make_a_dot_product() {
    let head = "kernel void k(global float3 *a, global float3 *b, global float *out, local float *s, int n)";
    let source = opencl(head, "s[lid] = gid < n ? dot(a[gid], b[gid]) : 0", SUM, STORE);
    assert_drafts("k.cl", &source, &["ops = ['dot']", "types = ['f32x3pad']", "acc = 'f32'"]);
}

#[test]
fn a_second_output_of_integers_holds_positions() {
    let head = "kernel void k(global const float *in, global float *out, global int *who, local float *s, local int *at, int n)";
    let step = "{ if (s[lid + k] > s[lid]) { s[lid] = s[lid + k]; at[lid] = at[lid + k]; } }";
    let store = "{ out[get_group_id(0)] = s[0]; who[get_group_id(0)] = at[0]; }";
    let source = opencl(head, "s[lid] = gid < n ? in[gid] : -INFINITY; at[lid] = gid", step, store);
    let args = "args = ['in', 'out[groups]', 'index:i32[groups]', 'local[wg]', 'local:i32[wg]', 'size:i32']";
    assert_drafts("k.cl", &source, &["ops = ['argmax']", args]);
}

#[test]
fn a_stride_that_doubles_is_no_product() {
    let source = "__global__ void k(int *x, int *y, int n) { extern __shared__ int s[];
        int t = threadIdx.x, i = blockIdx.x * blockDim.x + t; s[t] = i < n ? x[i] : 0;
        for (int k = 1; k < blockDim.x; k *= 2) { if (t % (2 * k) == 0) s[t] += s[t + k]; __syncthreads(); }
        if (t == 0) y[blockIdx.x] = s[0]; }";
    assert_drafts("k.cu", source, &["ops = ['sum']"]);
}

#[test]
fn an_operator_that_is_only_declared_is_supplied() {
    let head = "int op(int a, int b);\nkernel void k(global int *in, global int *out, local int *s, ulong length, int zero_elem)";
    let source = opencl(
        head,
        "s[lid] = gid < length ? in[gid] : zero_elem",
        "s[lid] = op(s[lid], s[lid + k])",
        STORE,
    );
    let args = "args = ['in', 'out[groups]', 'local[wg]', 'size:u64', 'identity']";
    assert_drafts(
        "k.cl",
        &source,
        &[args, "append = '{ACC} op({ACC} a, {ACC} b) { return {combine}; }'"],
    );
}

#[test]
fn a_serial_kernel_gets_one_work_item() {
    let source = "kernel void k(global const double *x, int n, global double *r) {
        double t = 0; for (int i = 0; i < n; ++i) t += x[i]; *r = t; }";
    assert_drafts(
        "k.cl",
        source,
        &["args = ['in', 'size:i32', 'out[1]']", "groups = '1'", "require = 'wg == 1'"],
    );
}

const TEMPLATE: &str = r#"#include <cstdio>
__global__ void fill(float *x, int n) { x[threadIdx.x] = n; }
namespace demo {
template <class T, unsigned int blockSize, bool nIsPow2>
__global__ void reduce(T *g_idata, T *g_odata, unsigned int n) {
    extern __shared__ T s[];
    unsigned tid = threadIdx.x, i = blockIdx.x * blockSize * 2 + threadIdx.x;
    s[tid] = (i < n ? g_idata[i] : 0) + (i + blockSize < n ? g_idata[i + blockSize] : 0);
    for (unsigned k = blockSize / 2; k; k /= 2) { __syncthreads(); if (tid < k) s[tid] += s[tid + k]; }
    if (tid == 0) g_odata[blockIdx.x] = s[0];
}
}
int main() { puts("}{ __global__"); fill<<<1, 1>>>(0, 0); }"#;

#[test]
fn a_template_is_found_among_host_code_and_other_kernels() {
    let expected = [
        "kernel = 'demo::reduce<{T}, {wg}, 0>'",
        "groups = 'cdiv(size, 2 * wg)'",
        "shared = 'wg'",
        "# Other kernels in the file: fill.",
    ];
    assert_drafts("k.cu", TEMPLATE, &expected);
    let error = describe("k.cu", TEMPLATE, Some("nope")).unwrap_err();
    assert!(error.to_string().contains("it has fill, demo::reduce"));
}

#[test]
fn shuffles_in_a_helper_show_the_operator() {
    let source = r#"__device__ float warp(float v) {
        for (int d = 16; d; d >>= 1) v = fminf(v, __shfl_xor_sync(~0u, v, d)); return v; }
    extern "C" __global__ void __launch_bounds__(512) k(const float *__restrict__ x, float *y, size_t count) {
        __shared__ float s[32]; size_t i = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
        float v = warp(i < count ? x[i] : INFINITY);
        if (threadIdx.x % 32 == 0) s[threadIdx.x / 32] = v;
        __syncthreads(); v = warp(threadIdx.x < blockDim.x / 32 ? s[threadIdx.x] : INFINITY);
        if (!threadIdx.x) y[blockIdx.x] = v; }"#;
    assert_drafts(
        "k.cu",
        source,
        &["ops = ['min']", "require = 'wg <= 512'", "args = ['in', 'out[groups]', 'size:u64']"],
    );
}

#[test]
fn the_last_block_writes_the_result_and_its_counter_starts_at_zero() {
    let source = "#define BLOCK 128\n__global__ void k(const int *x, int *part, unsigned *done, int *sum, int n) {
        __shared__ int s[BLOCK]; int i = blockIdx.x * BLOCK + threadIdx.x; s[threadIdx.x] = i < n ? x[i] : 0;
        __syncthreads(); if (threadIdx.x) return;
        int t = 0; for (int k = 0; k < BLOCK; k++) t += s[k];
        part[blockIdx.x] = t; __threadfence(); if (atomicAdd(done, 1) != gridDim.x - 1) return;
        t = 0; for (int k = 0; k < gridDim.x; k++) t += part[k]; *sum = t; }";
    let args = "args = ['in', 'tmp:i32[groups]', 'tmp:u32[1]=0', 'out[1]', 'size:i32']";
    assert_drafts("k.cu", source, &[args, "groups = 'cdiv(size, 128)'", "require = 'wg == 128'"]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 1000, ..Default::default() })]

    #[test]
    fn a_damaged_source_gives_an_error_or_valid_toml(
        edits in prop::collection::vec((0..600usize, 0..12usize, r#"[\]\[(){}<>*,;=#"\\\n]{0,2}|\PC|#(if|else|endif|define s s s)\n"#), 1..5)
    ) {
        let mut source: Vec<char> = TEMPLATE.chars().collect();
        for (at, length, text) in edits {
            source.splice(at.min(source.len())..(at + length).min(source.len()), text.chars());
        }
        if let Ok(toml) = describe("k.cu", &String::from_iter(source), None) {
            prop_assert!(toml.parse::<toml::Table>().is_ok(), "{toml}");
        }
    }
}
