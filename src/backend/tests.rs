//! Plans run on real OpenCL runtimes, and CUDA kernels compiled without a GPU.

use std::sync::{Arc, Mutex};

use smallvec::smallvec;

use super::cuda::Architecture;
use super::cuda::{compile_cuda, find_nvcc, has_nvrtc};
use super::*;
use crate::model::element::{Element, Scalar};
use crate::model::input::{Base, Comb, Noise, Sequence};
use crate::model::language::Language;
use crate::model::outcome::Verdict;
use crate::model::plan::{
    Arg, Body, Buffer, Cells, Contents, Geometry, Holds, Kernel, Launch, PAD_BYTE,
};
use crate::model::shape::Shape;

const SOURCE: &str = "
    kernel void copy(global const uchar *in, global uchar *out, uint lead, uint bytes) {
        for (uint i = get_global_id(0); i < bytes; i += get_global_size(0)) out[i] = in[lead + i];
    }
    kernel void poke(global uint *in, global uint *out, int which, int at) {
        if (which == 1) in[at] = 77;
        if (which == 2) out[at] = 77;
    }
    __attribute__((reqd_work_group_size(4, 1, 1)))
    kernel void four(global uint *in, global uint *out, int which, int at) {}
    kernel void spin(global uint *in, volatile global uint *out, int which, int at) {
        for (int i = 0; i < at; i++) out[0] = out[0] * 3 + i;
    }";

/// Every OpenCL device, so that `OCL_ICD_VENDORS` can point these tests at any runtime.
fn devices() -> Vec<Device> {
    let (devices, notes) = list(Api::OpenCl);
    assert!(!devices.is_empty(), "these tests need PoCL or another OpenCL runtime: {notes:?}");
    devices
}

pub fn backends(modes: &[Mode]) -> impl Iterator<Item = (Device, Box<dyn Backend>)> {
    itertools::iproduct!(devices(), modes)
        // Oclgrind 21.10 cannot interpret foldfuzz's own kernels, and never has to.
        .filter(|(device, mode)| {
            device.kind != DeviceKind::Simulator || **mode != Mode::FillOnDevice
        })
        .map(|(device, &mode)| (device.clone(), super::open_as(&device, mode).unwrap()))
}

pub const GUARDED: &[Mode] = &[Mode::FillOnHost, Mode::FillOnDevice];

fn plan(name: &str, element: Element, size: u64, lead: u64, values: [u64; 2]) -> Plan {
    let buffer = |role, lead, contents, read_only| Buffer {
        role,
        element,
        lead,
        count: size,
        guard: 256,
        layout: Some(Shape::new(size, 1)),
        contents,
        poison: 0x55,
        read_only,
    };
    let [first, second] = values.map(|bits| Arg::Value { element: Scalar::U32.into(), bits });
    let [input, output] = [0, 1].map(|buffer| Arg::Buffer { buffer, skip: 0 });
    let mut plan = Plan::new(Body::Launches(smallvec![Launch {
        kernel: Arc::new(Kernel::new(Language::OpenCl, SOURCE.into(), Vec::new(), name.into())),
        geometry: Geometry::linear(1, 1),
        shared: 0,
        args: smallvec![input, output, first, second],
    }]));
    plan.add(buffer("in", lead, Contents::Input { operand: 0 }, true));
    let buffer = plan.add(buffer("out", 0, Contents::Poisoned, false));
    plan.add_output("out", Holds::Values, Cells::of(buffer, size, None));
    plan
}

fn launch(plan: &mut Plan) -> &mut Launch {
    let Body::Launches(launches) = &mut plan.body else { panic!("a call") };
    &mut launches[0]
}

fn copy(element: Element, size: u64, lead: u64) -> Plan {
    let mut plan = plan("copy", element, size, lead, [lead, size].map(|n| n * element.bytes()));
    // llvmpipe (Mesa 22.3) ends a loop after 65,535 steps.
    launch(&mut plan).geometry = Geometry::linear(64, 1);
    plan
}

fn poke(size: u64, which: u64, at: i32) -> Plan {
    plan("poke", Scalar::U32.into(), size, 0, [which, (at as u32).into()])
}

fn bases(scalar: Scalar) -> [Base; 4] {
    [
        Base::Flat(3),
        Base::Noise(Noise { seed: 5, mask: scalar.mask(), palette: smallvec![0] }),
        Base::Comb(Comb { rest: 1, tooth: 2, first: 3, step: 2, count: 1500 }),
        Base::Ramp { start: 1, step: 3 },
    ]
}

/// Runs copies, and passes those that saw exactly what `Input::at` says.
fn run_copies(backend: &mut dyn Backend, cases: &[(Plan, Input)], memory: Memory) -> Vec<Outcome> {
    let jobs: Vec<_> =
        cases.iter().map(|(plan, input)| Task { plan, input, memory, predicted: None }).collect();
    let judge = |number: usize, results: Results| {
        let (plan, input) = &cases[number];
        let Buffer { element: element @ Element { scalar, lanes, .. }, count, .. } =
            plan.buffers[0];
        let width = scalar.bytes() as usize;
        let mut expected = Vec::new();
        for index in 0..count {
            for lane in 0..lanes.into() {
                expected.extend(&input.at(scalar, lane, index).to_le_bytes()[..width]);
            }
            expected.resize(((index + 1) * element.bytes()) as usize, PAD_BYTE);
        }
        Outcome::of(if results.outputs[0] == expected { Verdict::Pass } else { Verdict::Mismatch })
    };
    backend.run(&jobs, &|_| {}, &judge).unwrap()
}

fn run_plans(backend: &mut dyn Backend, plans: &[Plan]) -> Result<Vec<Outcome>, Stop> {
    let input = &Sequence::flat(1).with([(7, 2)]).into();
    let jobs: Vec<_> = plans
        .iter()
        .map(|plan| Task { plan, input, memory: Memory::Buffer, predicted: None })
        .collect();
    backend.run(&jobs, &|_| {}, &|_, _| Outcome::of(Verdict::Pass))
}

#[test]
fn kernels_see_exactly_the_input_in_every_layout_mode_and_memory() {
    let mut cases = Vec::new();
    for name in ["u8", "u16", "f32", "u64", "u8x3", "f32x3", "f32x3pad", "f64x4"] {
        let element: Element = name.parse().unwrap();
        let bases = bases(element.scalar);
        for (first, (size, lead)) in itertools::iproduct!(0..4, [(0, 0), (5, 3), (2100, 1)]) {
            let stream = |lane: usize| {
                Sequence::from(bases[(first + lane) % 4].clone()).with([(0, 9), (5, 8), (2099, 7)])
            };
            let input = Input { phase: 1000, ..Input::of_line((0..2).map(stream).collect()) };
            cases.push((copy(element, size, lead), input));
        }
    }
    for (device, mut backend) in backends(&[Mode::FillOnHost, Mode::FillOnDevice, Mode::Bare]) {
        for &memory in &device.memories {
            for (outcome, case) in run_copies(&mut *backend, &cases, memory).iter().zip(&cases) {
                assert_eq!(*outcome, Outcome::of(Verdict::Pass), "{memory} {:?}", case.1);
            }
        }
    }
}

#[test]
fn a_resident_input_follows_changes_of_size_and_plants() {
    let noise = Sequence::from(bases(Scalar::U64)[1].clone());
    let case = |size: u64| {
        (
            copy(Scalar::U64.into(), size, 0),
            noise.clone().with([(size / 2, 1), (size - 1, 2)]).into(),
        )
    };
    let cases = [300_000, 290_001, 300_100, 300_100].map(case);
    for (_, mut backend) in backends(GUARDED) {
        let outcomes = run_copies(&mut *backend, &cases, Memory::Buffer);
        assert_eq!(outcomes, vec![Outcome::of(Verdict::Pass); 4]);
    }
}

#[test]
fn stray_writes_are_located_and_neighbours_are_not_blamed() {
    let plans =
        [(0, 0), (2, 10), (2, -2), (1, 5), (1, 7), (2, 9)].map(|(which, at)| poke(10, which, at));
    let expected = [
        "",
        "`out` was written 1 element past its end",
        "`out` was written 2 elements before its start",
        "read-only `in` changed at element 5",
        "read-only `in` changed at element 7",
        "",
    ];
    for (device, mut backend) in backends(GUARDED) {
        let outcomes = run_plans(&mut *backend, &plans).unwrap();
        // Oclgrind drops a write outside its buffer.
        if device.kind != DeviceKind::Simulator {
            assert_eq!(outcomes.iter().map(Outcome::detail).collect::<Vec<_>>(), expected);
            let far = run_plans(&mut *backend, &[poke(10, 2, 360), poke(10, 2, 10)]).unwrap();
            assert_eq!((far[0].verdict, far[1].detail()), (Verdict::Pass, expected[1]));
        }
        assert_eq!(outcomes[1].verdict, Verdict::Overrun);
    }
}

#[test]
fn cases_over_a_limit_are_refused_with_its_name() {
    for (device, mut backend) in backends(&[Mode::FillOnHost]) {
        let mut plans = [poke(1, 0, 0), poke(device.max_allocation, 0, 0), poke(1, 0, 0)];
        launch(&mut plans[0]).geometry = Geometry::linear(1, device.max_wg + 1);
        plans[2] = plan("four", Scalar::U32.into(), 1, 0, [0, 0]);
        let outcomes = run_plans(&mut *backend, &plans).unwrap();
        let limits: Vec<_> = outcomes.iter().map(|outcome| outcome.limit().unwrap()).collect();
        assert_eq!(limits[0].name, "CL_DEVICE_MAX_WORK_GROUP_SIZE");
        assert_eq!(limits[1].name, "CL_DEVICE_MAX_MEM_ALLOC_SIZE");
        assert_eq!((limits[2].value, limits[2].kernel_wg), (4, true));
        assert_eq!(outcomes[2].label(), "refused CL_INVALID_WORK_GROUP_SIZE");
    }
}

#[test]
fn local_memory_runs_up_to_its_limit_and_is_refused_past_it() {
    let source =
        "kernel void both(global uint *in, global uint *out, local uchar *a, local uchar *b) {
        local uint fixed[64];
        fixed[in[0]] = a[in[0]] = b[0] = 1;
        barrier(CLK_LOCAL_MEM_FENCE);
        out[0] = fixed[in[1]] + a[in[1]] + b[0];
    }";
    let kernel = Arc::new(Kernel::new(Language::OpenCl, source.into(), vec![], "both".into()));
    for (device, mut backend) in backends(&[Mode::FillOnHost]) {
        let plans = [1024, 257, 256, 1, 0].map(|spare| {
            let mut plan = poke(2, 0, 0);
            launch(&mut plan).kernel = kernel.clone();
            launch(&mut plan).args[2] = Arg::Local { bytes: device.local_memory - spare };
            launch(&mut plan).args[3] = Arg::Local { bytes: 1 };
            plan
        });
        let outcomes = run_plans(&mut *backend, &plans).unwrap();
        assert!(!outcomes.iter().any(|outcome| outcome.verdict.is_finding()), "{outcomes:?}");
        assert_eq!([outcomes[0].verdict, outcomes[4].verdict], [Verdict::Pass, Verdict::Refused]);
    }
}

#[test]
fn a_description_that_does_not_fit_is_not_blamed_on_the_kernel() {
    for (_, mut backend) in backends(&[Mode::FillOnHost]) {
        let mut complaint = |change: fn(&mut Plan)| {
            let mut plan = poke(1, 0, 0);
            change(&mut plan);
            match run_plans(&mut *backend, &[plan]) {
                Err(Stop::Misdescribed(text)) => text,
                other => panic!("{other:?}"),
            }
        };
        let text = complaint(|plan| _ = launch(plan).args.pop());
        assert!(text.contains("takes 4 arguments"), "{text}");
        let text = complaint(|plan| launch(plan).args[1] = Arg::Local { bytes: 4 });
        assert!(text.contains("`global uint* out`, but `args` gives `local`"), "{text}");
        let text = complaint(|plan| plan.buffers[1].element = Scalar::U64.into());
        assert!(text.ends_with("a global buffer of u64"), "{text}");
        let text = complaint(|plan| {
            launch(plan).args[3] = Arg::Value { element: Scalar::U64.into(), bits: 0 };
        });
        assert!(text.starts_with("argument 4 of kernel `poke`"), "{text}");
        let text = complaint(|plan| *plan = self::plan("pock", Scalar::U32.into(), 1, 0, [0, 0]));
        assert!(text.contains("`poke`"), "{text}");
    }
}

#[test]
fn a_failed_build_keeps_its_log() {
    let mut plan = poke(1, 0, 0);
    let source = "kernel void poke() { no_such_name; }".into();
    launch(&mut plan).kernel = Kernel::new(Language::OpenCl, source, vec![], "poke".into()).into();
    for (_, mut backend) in backends(&[Mode::FillOnHost]) {
        let outcome = backend.prepare(&plan).unwrap().unwrap();
        assert_eq!(outcome.verdict, Verdict::BuildError);
        assert!(outcome.detail().contains("no_such_name"), "{outcome:?}");
    }
}

#[test]
fn a_slow_launch_is_reported_as_running_and_names_its_job() {
    let plans = [poke(1, 0, 0), plan("spin", Scalar::U32.into(), 1, 0, [0, 1 << 29])];
    let input = &Sequence::flat(1).into();
    let jobs =
        plans.each_ref().map(|plan| Task { plan, input, memory: Memory::Buffer, predicted: None });
    for (_, mut backend) in backends(&[Mode::FillOnHost]).filter(|(device, _)| device.specialises) {
        let phases = Mutex::new(Vec::new());
        let progress = |phase| phases.lock().unwrap().push(phase);
        backend.run(&jobs, &progress, &|_, _| Outcome::of(Verdict::Pass)).unwrap();
        let phases = phases.into_inner().unwrap();
        assert!(matches!(phases[0], Phase::Building { job: Some(0) }), "{phases:?}");
        assert!(matches!(phases[phases.len() - 2], Phase::Running { job: Some(1) }), "{phases:?}");
    }
}

fn cuda(source: &str, name: &str) -> Result<(), String> {
    compile_cuda(&Kernel::new(Language::Cuda, source.into(), Vec::new(), name.into()))
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_the_fill_kernels_templates_and_the_usual_headers() {
    assert!(has_nvrtc());
    for kernel in fill::device::kernels(Api::Cuda) {
        cuda::nvrtc::compile(&kernel, Architecture::Real(90)).map(drop).unwrap();
    }
    let source = "#include <stdint.h>
        #include <cooperative_groups.h>
        #include <cub/block/block_reduce.cuh>
        template <class T, int N> __global__ void fold(const T *in, float *out, uint32_t size) {
            float value = threadIdx.x < size ? float(in[threadIdx.x]) : -INFINITY;
            *out = fmaxf(-FLT_MAX, cub::BlockReduce<float, N>().Sum(value));
        }";
    let kernel = Kernel::new(Language::Cuda, source.into(), vec![], "fold<__half, 64>".into());
    // Directly, so that nvcc cannot step in.
    cuda::nvrtc::compile(&kernel, Architecture::Real(90)).map(drop).unwrap();
    cuda("typedef long int64_t; __global__ void own(int64_t *out) {}", "own").unwrap();
    let log = cuda("__global__ void fold() {}", "fould").unwrap_err();
    assert!(log.ends_with(r#"Missing(["fold"])"#), "{log}");
}

#[test]
#[ignore = "needs nvcc"]
fn a_file_with_host_code_goes_to_nvcc() {
    assert!(find_nvcc().is_some());
    let source = "#include <iostream>
        template <int N> __global__ void fold(int *out) { *out = N; }
        int main() { std::cout << 1; }";
    cuda(source, "fold<3>").unwrap();
    let log = cuda(source, "fold<int>").unwrap_err();
    assert!(log.contains("fold") && !log.contains("iostream"), "{log}");
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_every_sound_cuda_kernel() {
    use rayon::prelude::*;

    let device = Device::nominal(Api::Cuda);
    let names = [
        crate::spec::built_ins(),
        crate::spec::embedded_in("correct"),
        crate::spec::embedded_in("gen"),
    ]
    .concat();
    let targets = names.iter().map(|name| std::sync::Arc::new(crate::spec::load(name).unwrap()));
    let mut kernels = std::collections::HashMap::new();
    for target in targets.filter(|target| target.api() == Api::Cuda) {
        // The search's first cases differ in type or operator.
        let cases = Some(if target.reductions().len() > 8 { 6 } else { 1 });
        let search = crate::generate::Search::new(
            std::slice::from_ref(&target),
            &device,
            &Default::default(),
            0,
            cases,
        );
        for case in search.flat_map(|round| round.cases) {
            let launches = target.lower(&case, &device).unwrap().launches().to_vec();
            kernels.extend(launches.into_iter().map(|launch| (launch.kernel.key, launch.kernel)));
        }
    }
    assert!(kernels.len() > 100);
    kernels.par_iter().for_each(|(_, kernel)| {
        assert_eq!(
            cuda::nvrtc::compile(kernel, Architecture::Real(90))
                .err()
                .map(|error| format!("{error:?}")),
            None,
            "{kernel:?}"
        );
    });
}
