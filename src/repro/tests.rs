//! Reproducers are built and run: a fault shows, and a mended or correct kernel passes.

use std::fs;
use std::process::Command;

use itertools::iproduct;
use strum::VariantArray;
use tempfile::TempDir;

use super::folder;
use super::subject::{Failure, Subject};
use crate::model::api::Api;
use crate::model::case::{AUTO, Case, Memory, Variant};
use crate::model::device::Device;
use crate::model::element::Scalar;
use crate::model::input::Input;
use crate::model::outcome::{Answer, Verdict};
use crate::model::shape::Shape;
use crate::model::trial::{Capacity, Cycle, Fill, FillCall, Kind, Soak, Trial};
use crate::spec::{self, Target, TargetText};

fn failure(verdict: Verdict) -> Failure {
    let (title, error) = ("*/ $(touch x) `y` ??/\n#error \\".into(), String::new());
    Failure {
        title,
        verdict,
        error,
        actual: None,
        wrong: Vec::new(),
        further: None,
        miss: None,
        sanitizer: None,
        ignores_poison: false,
        blame: Default::default(),
        hits: 1,
        tries: 1,
    }
}

/// A case from `TYPE OP SIZE WG [ROWS [INNER]]; INPUT; AXES`. In the input, `,` parts the lines.
fn case(target: &Target, text: &str) -> Case {
    let parts: Vec<&str> = text.split(';').chain([""]).collect();
    let words: Vec<&str> = parts[0].split_whitespace().collect();
    let variant = Variant::new(words[0].parse().unwrap(), words[1].parse().unwrap());
    let input = Input::parse(&parts[1].replace(',', ";"), variant.element.scalar).unwrap();
    let [rows, inner] = [4, 5].map(|at| words.get(at).map_or(1, |word| word.parse().unwrap()));
    let shape = Shape {
        rows,
        inner,
        ..target.shape(words[2].parse().unwrap(), words[3].parse().unwrap_or(AUTO))
    };
    let mut case = Case::new(variant, shape, input);
    case.set_axes(parts[2]).unwrap();
    target.complete(&mut case.variant).unwrap();
    case
}

/// A built-in target whose input may start at any element.
fn unaligned(name: &str) -> Target {
    let text = spec::load(name).unwrap().text;
    Target::new(TargetText { toml: format!("align = 'element'\n{}", text.toml), ..text }).unwrap()
}

/// A written reproducer.
struct Folder(TempDir);

impl Folder {
    fn new(name: &str, text: &str, verdict: Verdict) -> Self {
        Self::of(&spec::load(name).unwrap(), &[text], &failure(verdict))
    }

    /// The last case is the one that fails.
    fn of(target: &Target, cases: &[&str], failure: &Failure) -> Self {
        let (name, memories) = ("'\"é\\ %s $(x)".into(), Memory::VARIANTS.to_vec());
        let device = Device { name, memories, ..Device::nominal(target.api()) };
        let cases: Vec<_> = cases.iter().map(|text| case(target, text)).collect();
        let (case, before) = cases.split_last().unwrap();
        let dir = tempfile::Builder::new().prefix("a finding's ").tempdir().unwrap();
        let subject = Subject::new(target, &device, failure, case, before).unwrap();
        folder::write_case(dir.path(), &subject).unwrap();
        Self(dir)
    }

    fn of_trial(api: Api, trial: Trial) -> Self {
        let dir = tempfile::tempdir().unwrap();
        folder::write_trial(dir.path(), &Device::nominal(api), &failure(Verdict::Mismatch), trial)
            .unwrap();
        Self(dir)
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap()
    }

    /// Replaces text in a file; an empty `old` stands for the file's start.
    fn edit(&self, name: &str, old: &str, new: &str) -> &Self {
        assert!(self.read(name).contains(old), "no `{old}` in {}", self.read(name));
        fs::write(self.0.path().join(name), self.read(name).replacen(old, new, 1)).unwrap();
        self
    }

    /// Runs `run.sh` on PoCL, and gives its exit status and what it printed.
    fn run(&self, variables: &[(&str, &str)]) -> (i32, String) {
        let mut command = Command::new(self.0.path().join("run.sh"));
        let output =
            command.env("REPRO_DEVICE", "Portable").envs(variables.to_vec()).output().unwrap();
        let printed = String::from_utf8_lossy(&[output.stderr, output.stdout].concat()).into();
        (output.status.code().unwrap(), printed)
    }

    #[track_caller]
    fn exits(&self, wanted: i32) -> &Self {
        let (status, printed) = self.run(&[]);
        assert_eq!(status, wanted, "{printed}");
        self
    }

    #[track_caller]
    fn shows_until_mended(&self) {
        self.exits(1).edit("kernel.cl", "", "#define MENDED\n").exits(0);
        assert_eq!(fs::read_dir(&self.0).unwrap().count(), 3, "the build left files behind");
    }
}

#[test]
fn a_fault_shows_until_the_kernel_is_mended() {
    for (name, text, verdict) in [
        ("halving", "f32 sum 3 3; all 0 [2]=1", Verdict::Mismatch),
        ("input-written", "u32 sum 2 2; all 1", Verdict::Overrun),
        ("scratch-overrun", "u32 sumsq 1 2; all 1", Verdict::Overrun),
        ("last-tie", "i32 argmax 2 1; all 5", Verdict::Mismatch),
        ("crash", "u32 sum 1 1; all 1", Verdict::Crash),
    ] {
        Folder::new(&format!("faulty/opencl/{name}"), text, verdict).shows_until_mended();
    }
}

#[test]
fn a_small_finding_has_a_short_program_unless_its_result_may_come_from_poison() {
    let program = |actual: f32| {
        let actual = Answer { scalar: Scalar::F32, lanes: [actual.to_bits().into()][..].into() };
        let failure = Failure { actual: Some(actual), ..failure(Verdict::Mismatch) };
        let target = spec::load("faulty/opencl/halving").unwrap();
        let folder = Folder::of(&target, &["f32 sum 3 3; all 0 [2]=1"], &failure);
        folder.exits(1).read("repro.c")
    };
    let short = program(0.0);
    assert!(short.len() < 3000 && short.contains("{0.0f, 0.0f, 1.0f}"), "{short}");
    assert!([3e38, f32::NAN].into_iter().all(|actual| program(actual).contains("guard")));
}

#[test]
fn a_sanitizers_report_shows_until_the_kernel_is_mended() {
    let failure = Failure { sanitizer: "oclgrind".parse().ok(), ..failure(Verdict::BadAccess) };
    let target = spec::load("faulty/opencl/masked-read").unwrap();
    Folder::of(&target, &["u32 sum 1 2; all 1"], &failure).shows_until_mended();
}

#[test]
fn a_wrong_result_that_was_met_under_a_sanitizer_shows_too() {
    let failure = Failure { sanitizer: "oclgrind".parse().ok(), ..failure(Verdict::Mismatch) };
    let target = spec::load("faulty/opencl/halving").unwrap();
    Folder::of(&target, &["f32 sum 3 3; all 1"], &failure).shows_until_mended();
}

#[test]
fn an_abort_does_not_pass_for_a_wrong_result() {
    let folder = Folder::new("faulty/opencl/halving", "f32 sum 3 3; all 1", Verdict::Mismatch);
    folder.edit("repro.c", "**argv) {", "**argv) { abort();").exits(2);
}

#[test]
fn a_hang_shows_when_the_time_is_up() {
    let folder = Folder::new("faulty/opencl/hang", "u32 sum 1 3; all 1", Verdict::Hang);
    assert_eq!(folder.run(&[("REPRO_TIMEOUT", "1")]).0, 1);
}

#[test]
fn every_form_of_input_and_check_passes_a_right_result_and_fails_a_wrong_one() {
    for (name, text) in [
        ("tree", "f32 sum 3000 7; noise 5 0x7 1 2 @9"),
        ("tree", "i8 min 500 7; ramp -100 1 [477]=-128 [228]=0 [484]=0"),
        ("tree", "bool and 200 7; all 1 [150]=0"),
        ("tree", "f64 max 200 7; all -inf [130]=-0"),
        ("tree", "i64 product 200 7; comb 1 -3 105 7 9"),
        ("tree", "f16 sum 300 7; ramp -0.00001 0.25"),
        ("tree", "bf16 min 300 7; ramp 3 -1.7"),
        ("multi-pass", "u64 compose 5000 1; noise 1 0xfffffffeffffffff 4294967296"),
        ("arg", "f16 argmin 999 7; noise 2 0x3ff 1 -1 [900]=-9"),
        ("components", "f32x3pad sum 200 7; all 1 | ramp 0 1 | comb 0 2 1 3 9"),
        ("dot", "i32 dot 200 7; ramp -9 1 | all 2 [5]=-1"),
        ("atomic", "u32 xor 200 auto; noise 3 0xffff 0; memory=svm offset=1"),
    ] {
        // The kernel is then told half the size.
        let size: u64 = text.split(' ').nth(2).unwrap().parse().unwrap();
        let folder =
            Folder::of(&unaligned(&format!("opencl/{name}")), &[text], &failure(Verdict::Overrun));
        let (whole, half) = (format!(" = {size};"), format!(" = {size} / 2;"));
        folder.exits(0).edit("repro.c", &whole, &half).exits(1);
    }
}

#[test]
fn every_layout_of_lines_passes_right_results_and_fails_wrong_ones() {
    for (name, text) in [
        (
            "opencl/rows-group",
            "f32 max 9 4 2; all -0, all -1 [8]=2 from -5; pitch-gap=2 step-gap=1",
        ),
        ("opencl/rows-narrow", "bf16 sum 1001 4 7; all 1, ramp 0 1, noise 3 0x7 1"),
        ("opencl/rows-split", "i32 sum 200 7 1000; ramp 1 1, comb 0 2 1 3 99; parts=7"),
        ("opencl/axis", "u8 xor 40 7 3 5; all 0 [39]=1, all 1 [30]=2, noise 1 0xff 0; step-gap=3"),
        ("opencl/segments", "f64 sum 900 8 100; all 1, ramp 1 1 cut 20 0 5"),
        ("opencl/segments-arg", "f16 argmax 10 2 3; all 0 [3]=1, all 2 cut 4 0"),
        ("opencl/scan-exclusive", "u32 sum 50 8 3; all 1, all 2 from 7; pitch-gap=1"),
        ("opencl/scan-axis", "i64 sum 300 4 2 3; ramp 1 1, all 2; step-gap=1"),
        ("opencl/all-reduce", "f32 sum 6 3 2; all 1, ramp 1 1"),
    ] {
        // The kernel then takes every element for 3.
        let spoiled = "#define TERM(x) (ACC)3\n//";
        let folder = Folder::new(name, text, Verdict::Overrun);
        let term = if name.ends_with("arg") {
            ("#define LOAD(", "#define LOAD(in, at) (at) % 2\n//")
        } else {
            ("#define TERM(", spoiled)
        };
        let source = folder.exits(0).read("kernel.cl").replace(term.0, term.1);
        fs::write(folder.0.path().join("kernel.cl"), source).unwrap();
        folder.exits(1);
    }
}

#[test]
fn earlier_cases_of_other_types_share_the_kernels_text() {
    let cases = ["u8 sum 300 5; noise 1 0xff 0", "u8 sum 3 5; all 1", "f32 max 9 4; all -1"];
    let race = Failure { tries: 2, ..failure(Verdict::Mismatch) };
    let folder = Folder::of(&spec::load("opencl/tree").unwrap(), &cases, &race);
    assert_eq!(folder.exits(0).read("kernel.cl").matches("kernel void tree").count(), 1);
}

fn halving_after(text: &str, verdict: Verdict) -> Folder {
    let halving = spec::load("faulty/opencl/halving").unwrap().text;
    let target = Target::new(TargetText { source: format!("{text}{}", halving.source), ..halving });
    Folder::of(&target.unwrap(), &["f32 sum 3 3; all 1"], &failure(verdict))
}

#[test]
fn awkward_text_stays_text() {
    let awkward = "/* \"é\" \\n ??) {{ x }} */\n#define LONG \\\n 1\n";
    let folder = halving_after(awkward, Verdict::Mismatch);
    assert!(folder.read("kernel.cl").contains(awkward));
    folder.shows_until_mended();
}

#[test]
fn a_failed_build_is_the_fault_only_where_the_finding_says_so() {
    let broken = "#ifndef MENDED\n#error no\n#endif\n";
    halving_after(broken, Verdict::BuildError).shows_until_mended();
    halving_after(broken, Verdict::Mismatch).exits(2);
}

#[test]
fn without_a_device_it_cannot_tell() {
    let (folder, empty) = (halving_after("", Verdict::Mismatch), tempfile::tempdir().unwrap());
    let mut device = Device::nominal(Api::OpenCl);
    device.address.icd = Some(empty.path().display().to_string());
    let reproduced = super::confirm(folder.0.path(), &device, Verdict::Mismatch, &false.into());
    assert!(format!("{reproduced:?}").contains("Cannot find the device"), "{reproduced:?}");
}

/// A trial of each form that the template has.
fn trials(api: Api, memory: Kind) -> Vec<Trial> {
    let fills = iproduct!(FillCall::VARIANTS, [1, 4]).map(|(&call, pattern)| Fill {
        call,
        memory,
        size: 1200,
        pattern,
        offset: 4,
        zero: false,
        tight: false,
    });
    let fills = fills.filter(|Fill { call, pattern, .. }| {
        call.api() == api && call.kinds().contains(&memory) && call.patterns().contains(pattern)
    });
    let soaks = Cycle::VARIANTS.iter().map(|&cycle| Trial::Soak(Soak { cycle, memory, size: 320 }));
    let capacity = Trial::Capacity(Capacity { memory, parts: 3, size: 3 << 20 });
    fills.map(Trial::Fill).chain(soaks).chain([capacity]).collect()
}

#[test]
fn a_probe_shows_nothing_until_its_runtime_is_made_to_misbehave() {
    for trial in [Kind::Buffer, Kind::Svm].map(|memory| trials(Api::OpenCl, memory)).concat() {
        let (file, old, new) = match trial {
            Trial::Fill(_) => ("repro.c", "size, 0, NULL, &event", "size - 4, 0, NULL, &event"),
            Trial::Soak(Soak { cycle: Cycle::Chain, .. }) => ("kernel.cl", "+= 1", "+= 2"),
            Trial::Soak(_) => {
                ("repro.c", "done++) {", "done++) { memset(leak = malloc(1 << 18), 1, 1 << 18);")
            }
            Trial::Capacity(_) => {
                ("kernel.cl", "if (write) words[at] = at", "if (write) words[at] = at / 2")
            }
        };
        let folder = Folder::of_trial(Api::OpenCl, trial);
        folder.exits(0).edit("repro.c", "", "void *volatile leak;\n").edit(file, old, new).exits(1);
    }
}

#[test]
fn reproducers_in_usm_build_and_cannot_tell_on_a_device_without_it() {
    let kernel = Folder::new("opencl/arg", "bf16 argmax 99 7; all 1; memory=usm", Verdict::Overrun);
    let probes =
        trials(Api::OpenCl, Kind::Usm).into_iter().map(|it| Folder::of_trial(Api::OpenCl, it));
    for folder in probes.chain([kernel]) {
        let no_extensions =
            "#include <CL/cl.h>\n#define clGetExtensionFunctionAddressForPlatform(...) 0\n";
        let (status, printed) = folder.edit("repro.c", "", no_extensions).run(&[]);
        assert!(status == 2 && printed.contains("find the device's USM"), "{printed}");
    }
}

#[test]
#[ignore = "needs nvcc"]
fn cuda_reproducers_build_and_cannot_tell_without_a_device() {
    let cases = ["f16 argmin 999 7; ramp 0 1", "bf16 argmax 9999 7; all 1 [5]=2; offset=1"];
    let kernel = Folder::of(&unaligned("cuda/arg"), &cases, &failure(Verdict::Overrun));
    let probes =
        trials(Api::Cuda, Kind::Buffer).into_iter().map(|it| Folder::of_trial(Api::Cuda, it));
    for folder in [kernel].into_iter().chain(probes) {
        let (status, printed) = folder.run(&[("CUDA_VISIBLE_DEVICES", "")]);
        assert!(status == 2 && printed.contains("Cannot find a device"), "{printed}");
    }
}

#[test]
fn the_reproducer_of_a_librarys_lines_passes_right_results_and_fails_wrong_ones() {
    let cpp = "#include <foldfuzz.hpp>\nusing namespace foldfuzz;\n\
        struct Mine { template <Op, class T> static std::vector<T> reduce(const Call<T> &c) {\n\
        std::vector<T> sums(c.rows, T(0));\n\
        for (size_t i = 0; i < c.rows * c.size; i++) sums[i / c.size] += c.x[i / c.size * c.pitch + i % c.size * c.step];\n\
        return sums; } };\nint main() { return serve<Mine, Types<float>, Op::sum>(); }";
    let python = "def fold(x):\n    return x.sum(1, initial=0)";
    let command = "import foldfuzz\nfoldfuzz.serve(lambda x: x.sum(1, initial=0))";
    for (key, source, copy, (old, new)) in [
        ("adapter = 'a.cpp'", cpp, "library_call.cpp", ("T(0)", "T(1)")),
        ("python = 'a.py:fold'", python, "library_call.py", ("initial=0", "initial=1")),
        ("command = ['python3', 'a.py']", command, "", ("initial=0", "initial=1")),
    ] {
        let project = Folder(tempfile::tempdir().unwrap());
        let keys = format!("{key}\ntypes = ['f32']\nops = ['sum']\nshape = 'rows'\nstrides = true");
        for (name, text) in [("t.toml", &*keys), ("a.cpp", source), ("a.py", source)] {
            fs::write(project.0.path().join(name), text).unwrap();
        }
        let target = spec::load(project.0.path().join("t.toml").to_str().unwrap()).unwrap();
        let case = "f32 sum 20 auto 7; all 1, ramp 0 1 [3]=9; pitch-gap=3 step-gap=1";
        let folder = Folder::of(&target, &[case], &failure(Verdict::Mismatch));
        folder.exits(0);
        if copy.is_empty() {
            project.edit("a.py", old, new)
        } else {
            folder.edit(copy, old, new)
        };
        folder.exits(1);
    }
}

#[test]
fn a_librarys_reproducer_passes_a_right_call_and_fails_a_wrong_one() {
    let cpp = "#include <numeric>\n#include <foldfuzz.hpp>\nusing namespace foldfuzz;\n\
        struct Mine { template <Op, class T> static T reduce(const Call<T> &c) {\n\
        c.x[0] += 0; return std::accumulate(c.x, c.x + c.size, T(0)); } };\n\
        int main() { return serve<Mine, Types<int>, Op::sum>(); }";
    let python = "def fold(x):\n    x.base[0] += 0\n    return x.sum(initial=0)";
    let command = "import foldfuzz\nfoldfuzz.serve(lambda x: x.sum(initial=0))";
    let (sum, guard) = (("initial=0", "initial=1"), ("+= 0", "+= 1"));
    for (key, source, copy, faults) in [
        (
            "adapter = 'a.cpp'",
            cpp,
            "library_call.cpp",
            vec![("T(0)", "T(1)"), ("[0] += 0", "[-1] = 0")],
        ),
        ("python = 'a.py:fold'", python, "library_call.py", vec![sum, guard]),
        ("command = ['python3', 'a.py']", command, "", vec![sum]),
    ] {
        let project = Folder(tempfile::tempdir().unwrap());
        let keys = format!("{key}\ntypes = ['i32']\nops = ['sum']\nalign = 'element'");
        for (name, text) in [("t.toml", &*keys), ("a.cpp", source), ("a.py", source)] {
            fs::write(project.0.path().join(name), text).unwrap();
        }
        let target = spec::load(project.0.path().join("t.toml").to_str().unwrap()).unwrap();
        let cases =
            ["i32 sum 3 auto; list 1 2 3", "i32 sum 2000 auto; noise 1 0xf 0 [7]=-9; offset=1"];
        let folder = Folder::of(&target, &cases, &failure(Verdict::Overrun));
        let (home, file) = if copy.is_empty() { (&project, "a.py") } else { (&folder, copy) };
        folder.exits(0);
        for (old, new) in faults {
            home.edit(file, old, new);
            folder.exits(1);
            home.edit(file, new, old);
        }
    }
}
