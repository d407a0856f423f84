//! Reproducers are built and run: a fault shows, and a mended or correct kernel passes.

use crate::model::shape::Shape;
use std::fs;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use super::source::{END, START};
use super::subject::{Failure, Subject};
use crate::model::case::{AUTO, Case, Memory, Variant};
use crate::model::device::Device;
use crate::model::finding::Reproduced;
use crate::model::input::Input;
use crate::model::outcome::Verdict;
use crate::spec::{self, Target, TargetText};

fn confirm(dir: &Path, device: &Device) -> Reproduced {
    super::confirm(dir, device, Verdict::Mismatch, &false.into())
}

/// A case from `TYPE OP SIZE WG; INPUT; AXES`.
fn case(target: &Target, text: &str) -> Case {
    let parts: Vec<&str> = text.split(';').chain([""]).collect();
    let words: Vec<&str> = parts[0].split_whitespace().collect();
    let variant = Variant::new(words[0].parse().unwrap(), words[1].parse().unwrap());
    let input = Input::parse(parts[1], variant.element.scalar).unwrap();
    let mut case = Case::new(
        variant,
        Shape::new(words[2].parse().unwrap(), words[3].parse().unwrap_or(AUTO)),
        input,
    );
    case.set_axes(parts[2]).unwrap();
    target.complete(&mut case.variant).unwrap();
    case
}

struct Trial {
    target: Target,
    device: Device,
    failure: Failure,
    case: Case,
    before: Vec<Case>,
}

impl Trial {
    fn new(name: &str, text: &str, verdict: Verdict) -> Self {
        Self::of(spec::load(name).unwrap(), text, verdict)
    }

    fn of(target: Target, text: &str, verdict: Verdict) -> Self {
        let memories = vec![Memory::Buffer, Memory::Svm, Memory::Usm];
        let device = Device { memories, ..Device::nominal(target.api()) };
        let case = case(&target, text);
        Self { target, device, failure: Failure::of(verdict), case, before: Vec::new() }
    }

    /// Writes the reproducer, and checks that it is short.
    fn write(&self) -> TempDir {
        let dir = tempfile::Builder::new().prefix("a finding's ").tempdir().unwrap();
        let subject =
            Subject::new(&self.target, &self.device, &self.failure, &self.case, &self.before);
        super::folder::write_case(dir.path(), &subject.unwrap()).unwrap();
        let read = |name| fs::read_to_string(dir.path().join(name));
        let text = read("repro.c").or_else(|_| read("repro.cu")).unwrap();
        let kernel = text.split_once(START).unwrap().1.rsplit_once(END).unwrap().0.trim();
        let own_lines = text.lines().count() - kernel.lines().count();
        assert!(own_lines < 120, "{own_lines} lines in:\n{text}");
        dir
    }

    fn assert_shows_until_mended(&self) {
        let dir = self.write();
        assert_eq!(confirm(dir.path(), &self.device), Reproduced::Yes, "{}", self.case);
        assert_eq!(fs::read_dir(&dir).unwrap().count(), 2, "the build left files behind");
        let path = dir.path().join("repro.c");
        let text = fs::read_to_string(&path).unwrap();
        fs::write(path, text.replace(START, &format!("{START}\n#define MENDED"))).unwrap();
        assert_eq!(confirm(dir.path(), &self.device), Reproduced::No, "{}", self.case);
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
        Trial::new(&format!("faulty/opencl/{name}"), text, verdict).assert_shows_until_mended();
    }
}

#[test]
fn a_sanitizers_report_shows_until_the_kernel_is_mended() {
    let mut trial =
        Trial::new("faulty/opencl/masked-read", "u32 sum 1 2; all 1", Verdict::BadAccess);
    trial.failure.sanitizer = "oclgrind".parse().ok();
    trial.assert_shows_until_mended();
}

#[test]
fn a_hang_shows_when_the_time_is_up() {
    let dir = Trial::new("faulty/opencl/hang", "u32 sum 1 3; all 1", Verdict::Hang).write();
    let run = Command::new(dir.path().join("run.sh")).env("REPRO_TIMEOUT", "1").output().unwrap();
    assert_eq!(run.status.code(), Some(1));
}

#[test]
fn every_form_of_input_and_check_agrees_with_the_oracle() {
    for (name, text) in [
        ("tree", "f32 sum 3000 7; noise 5 0x7fffff 1 -2 @9"),
        ("tree", "i8 min 500 7; ramp -100 3 [77]=-128"),
        ("tree", "bool and 200 7; all 1 [150]=0"),
        ("tree", "f64 max 200 7; all -inf [3]=-0"),
        ("tree", "i64 product 200 7; comb 1 -3 5 7 9"),
        ("tree", "f16 sum 300 7; ramp -0.00001 0.25"),
        ("tree", "bf16 min 300 7; ramp 3 -1.7"),
        ("multi-pass", "u64 compose 5000 1; noise 1 0xfffffffeffffffff 4294967296"),
        ("arg", "f16 argmin 999 7; noise 2 0x3ff 1 -1"),
        ("components", "f32x3pad sum 200 7; all 1 | ramp 0 1 | comb 0 2 1 3 9"),
        ("dot", "i32 dot 200 7; ramp -9 1 | all 2 [5]=-1"),
        ("atomic", "u32 xor 200 auto; noise 3 0xffff 0; memory=svm"),
    ] {
        let trial = Trial::new(&format!("opencl/{name}"), text, Verdict::Mismatch);
        assert_eq!(confirm(trial.write().path(), &trial.device), Reproduced::No, "{text}");
    }
}

#[test]
fn earlier_cases_of_other_types_share_the_kernels_text() {
    let mut trial = Trial::new("opencl/tree", "f32 max 9 4; all -1", Verdict::Mismatch);
    trial.before = vec![case(&trial.target, "u8 sum 300 5; noise 1 0xff 0"); 30];
    let dir = trial.write();
    let text = fs::read_to_string(dir.path().join("repro.c")).unwrap();
    assert_eq!(text.matches("kernel void tree").count(), 1);
    assert_eq!(confirm(dir.path(), &trial.device), Reproduced::No);
}

#[test]
fn the_longest_reproducers_stay_short() {
    for (name, axes) in [("opencl/arg", "memory=usm"), ("opencl/arg", ""), ("cuda/arg", "")] {
        let text = format!("bf16 argmax 9999 7; noise 2 0x7f 1 -1 [5]=0 [9]=2; {axes}");
        let mut trial = Trial::new(name, &text, Verdict::Mismatch);
        let before =
            ["f16", "f64"].map(|of| case(&trial.target, &format!("{of} argmin 999 7; ramp 0 1")));
        trial.before = before.into();
        assert!(trial.write().path().join("run.sh").exists());
    }
}

fn with_source(source: impl Fn(&str) -> String) -> Target {
    let text = spec::load("faulty/opencl/halving").unwrap().text;
    let name = "*/ $(touch x) `y` ??/\n#error \\".into();
    Target::new(TargetText { name, source: source(&text.source), ..text }).unwrap()
}

#[test]
fn awkward_text_stays_text() {
    let awkward = "/* \"é\" \\n ??) )kernel\" {{ x }} */\n#define LONG \\\n 1\n";
    let target = with_source(|source| format!("{awkward}{source}"));
    let mut trial = Trial::of(target, "f32 sum 3 3; all 1", Verdict::Mismatch);
    trial.device.name = "\"é\\ %s ??/".into();
    assert!(fs::read_to_string(trial.write().path().join("repro.c")).unwrap().contains(awkward));
    trial.assert_shows_until_mended();
}

#[test]
fn a_failed_build_is_the_fault_only_where_the_finding_says_so() {
    let broken = || with_source(|source| format!("#ifndef MENDED\n#error no\n#endif\n{source}"));
    Trial::of(broken(), "f32 sum 3 3; all 1", Verdict::BuildError).assert_shows_until_mended();
    let trial = Trial::of(broken(), "f32 sum 3 3; all 1", Verdict::Mismatch);
    assert!(matches!(confirm(trial.write().path(), &trial.device), Reproduced::CouldNotTell(_)));
}

#[test]
fn without_a_device_it_cannot_tell() {
    let mut trial = Trial::new("faulty/opencl/halving", "f32 sum 3 3; all 1", Verdict::Mismatch);
    let empty = tempfile::tempdir().unwrap();
    trial.device.address.icd = Some(empty.path().display().to_string());
    let reason = Reproduced::CouldNotTell("There is no OpenCL device".into());
    assert_eq!(confirm(trial.write().path(), &trial.device), reason);
}
