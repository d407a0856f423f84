//! Runs library targets end to end. scripts/install-libraries installs what these tests need.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::time::Duration;

use serde_json::Value;
use tempfile::TempDir;

/// A folder with a target file and its sources.
struct Project(TempDir);

fn python() -> PathBuf {
    let installed = Path::new(env!("CARGO_MANIFEST_DIR")).join("target/tools/bin/python");
    let installed = Some(installed).filter(|path| path.exists());
    std::env::var_os("PYTHON").map(PathBuf::from).or(installed).unwrap_or("python3".into())
}

fn printed(output: &Output) -> String {
    String::from_utf8_lossy(&[&output.stdout[..], &output.stderr].concat()).into()
}

impl Project {
    fn new(files: &[(&str, &str)]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        files.iter().for_each(|(name, text)| fs::write(folder.path().join(name), text).unwrap());
        Self(folder)
    }

    fn function(keys: &str, source: &str) -> Self {
        let toml = format!("python = \"mine.py:fold\"\n{keys}\n");
        Self::new(&[("t.toml", &toml), ("mine.py", source)])
    }

    /// An adapter in bash that answers each request by running `reply`.
    fn script(handshake: &str, reply: &str) -> Self {
        let script = format!(
            "exec 9<&$FOLDFUZZ_CHANNEL; echo '{handshake}' >&9\nwhile read -r _ <&9; do {reply}; done"
        );
        Self::new(&[("t.toml", "command = [\"bash\", \"a.sh\"]"), ("a.sh", &script)])
    }

    /// Runs foldfuzz with these words, and checks its exit status.
    fn foldfuzz(&self, words: &str, status: i32) -> String {
        let mut command = assert_cmd::Command::new(env!("CARGO_BIN_EXE_foldfuzz"));
        command.args(words.split(' ')).current_dir(&self.0).env("PYTHON", python());
        command.env("XDG_CACHE_HOME", env!("CARGO_TARGET_TMPDIR"));
        let output = command.timeout(Duration::from_secs(400)).output().unwrap();
        assert_eq!(output.status.code(), Some(status), "{}", printed(&output));
        printed(&output)
    }

    fn run(&self, words: &str, status: i32) -> Value {
        self.foldfuzz(&format!("{words} --seed 1 --out out"), status);
        serde_json::from_slice(&fs::read(self.0.path().join("out/summary.json")).unwrap()).unwrap()
    }

    /// The first finding of a run, once its reproducer has shown the fault.
    fn finding(&self, words: &str, reproducer: &str) -> Value {
        let finding = self.run(&format!("{words} --fail-fast"), 1)["findings"][0].clone();
        let folder = self.0.path().join("out/findings").join(finding["id"].as_str().unwrap());
        assert!(folder.join(reproducer).is_file());
        let mut script = Command::new("sh");
        let output = script.arg(folder.join("run.sh")).env("PYTHON", python()).output().unwrap();
        assert_eq!(output.status.code(), Some(1), "{}", printed(&output));
        finding
    }
}

const SUMS: &str = "types = [\"i32\"]\nops = [\"sum\"]";
const OFFER: &str = "adapter 1 types=i32 ops=sum";

#[test]
fn numpy_passes_once_on_the_host_whatever_it_prints() {
    let keys = "types = [\"f16\", \"f32\", \"i8\", \"u64\", \"bool\"]\nalign = \"element\"\n\
        ops = [\"sum\", \"max\", \"argmin\", \"dot\"]\nnan = \"propagate\"\nties = \"first\"";
    let source = "def fold(x, y, op):\n    print('ok 7')\n    \
        return (x * y).sum() if op == 'dot' else getattr(x, op)()";
    let summary = Project::function(keys, source).run("run t.toml --cases 3000", 0);
    assert_eq!(summary["devices"].as_array().unwrap().len(), 1);
    assert!(summary["verdicts"]["pass"].as_u64().unwrap() > 2500, "{summary}");
}

#[test]
fn a_function_that_drops_its_last_group_is_caught_and_shrunk() {
    let source = "def fold(x, block):\n    return x[: len(x) // block * block].sum()";
    let finding = Project::function(SUMS, source).finding("run t.toml", "repro.py");
    assert_eq!(finding["verdict"], "mismatch");
    assert_eq!((&finding["size"], &finding["wg"]), (&1.into(), &2.into()));
}

#[test]
fn an_exception_is_a_finding_that_has_its_name() {
    let source = "def fold(x):\n    return x.sum() if len(x) < 100 else {}['key']";
    let finding = Project::function(SUMS, source).finding("run t.toml", "repro.py");
    assert_eq!((&finding["verdict"], &finding["size"]), (&"api-error".into(), &100.into()));
    assert!(finding.to_string().contains("KeyError"), "{finding}");
}

#[test]
fn a_python_program_can_serve_for_itself() {
    let source =
        "import foldfuzz\nfoldfuzz.serve(lambda x: x.max(initial=0), types=['f32'], ops=['max'])";
    let toml = format!("command = [{:?}, \"mine.py\"]", python());
    let project = Project::new(&[("t.toml", &toml), ("mine.py", source)]);
    assert_eq!(project.finding("run t.toml", "repro.py")["verdict"], "mismatch");
}

#[test]
fn a_crash_a_garbled_reply_and_a_hang_are_findings() {
    let faults = [
        ("echo out of range >&2; kill -SEGV $$", "died of SIGSEGV\\nout of range"),
        ("echo what >&9", "garbled reply"),
        ("sleep 60", "hang"),
    ];
    for (reply, word) in faults {
        let words = "run t.toml --fail-fast --no-shrink --timeout 300ms";
        let summary = Project::script(OFFER, reply).run(words, 1);
        assert!(summary["findings"][0].to_string().contains(word), "{summary}");
    }
}

#[test]
fn an_adapter_that_cannot_start_is_bad_input_with_its_cause() {
    let projects = [
        (Project::script("adapter 3", "true"), "version 3"),
        (Project::script("adapter 1 ops=sum", "true"), "`types` is missing"),
        (Project::script("adapter 1 tise=first", "true"), "did you mean `ties`"),
        (Project::function(SUMS, "import absent_module"), "no module `absent_module`"),
        (Project::function(SUMS, "def other(x): pass"), "no function `fold`"),
        (Project::new(&[("t.toml", "command = [\"./absent\"]")]), "cannot start ./absent"),
        (Project::new(&[("t.toml", "adapter = \"a.cpp\""), ("a.cpp", "oops")]), "a.cpp:1"),
    ];
    for (project, cause) in projects {
        let said = project.foldfuzz("run t.toml", 2);
        assert!(said.contains(cause), "{said}");
    }
}

#[test]
fn a_write_past_the_input_is_an_overrun() {
    let source = r#"#include <numeric>
        #include <foldfuzz.hpp>
        using namespace foldfuzz;
        struct Library {
            template <Op, class T> static T reduce(const Call<T> &call) {
                if (call.size >= 10) call.x[call.size] = 0;
                return std::accumulate(call.x, call.x + call.size, T(0));
            }
        };
        int main() { return serve<Library, Types<float>, Op::sum>(); }"#;
    let project = Project::new(&[("t.toml", "adapter = \"a.cpp\""), ("a.cpp", source)]);
    let finding = project.finding("run t.toml", "repro.cpp");
    assert_eq!((&finding["verdict"], &finding["size"]), (&"overrun".into(), &10.into()));
}

#[test]
fn pyopencl_passes_on_pocl() {
    let words = "sweep lib/pyopencl --device pocl --size 1,1000 --wg auto --type f32 --op sum,dot";
    assert!(Project::new(&[]).run(words, 0)["verdicts"]["pass"].as_u64().unwrap() >= 12);
}

#[test]
fn clblast_passes_a_dot_product_on_pocl() {
    let words = "sweep lib/clblast --device pocl --size 1,1000 --wg auto --type f32 --op dot";
    assert!(Project::new(&[]).run(words, 0)["verdicts"]["pass"].as_u64().unwrap() >= 6);
}

#[test]
fn the_list_of_targets_says_what_each_library_lacks() {
    let said = Project::new(&[]).foldfuzz("targets", 0);
    let state = |name| said.lines().skip_while(|line| !line.starts_with(name)).nth(1).unwrap();
    assert_eq!(state("lib/boost-compute").trim(), "usable");
    assert!(state("lib/cupy").contains("no module `cupy`") || state("lib/cupy").trim() == "usable");
}

#[test]
fn a_report_names_the_library_its_version_and_the_call() {
    let project = Project::function(SUMS, "import numpy\ndef fold(x):\n    return x[1:].sum()\n");
    let summary = project.run("run t.toml --cases 50 --fail-fast --no-shrink", 1);
    let id = summary["findings"][0]["id"].as_str().unwrap();
    let report =
        fs::read_to_string(project.0.path().join(format!("out/findings/{id}/README.md"))).unwrap();
    for part in ["**library:** numpy-", "`fold in mine.py`", "return x[1:].sum()"] {
        assert!(report.contains(part), "{report}");
    }
}

#[test]
fn an_adapter_that_cannot_allocate_its_input_accuses_nobody() {
    let source = "import foldfuzz._arrays as arrays\ndef full(*_):\n    raise MemoryError()\n\
                  arrays.Arrays.view = full\ndef fold(x):\n    return x.sum()\n";
    let summary = Project::function(SUMS, source).run("run t.toml --cases 20", 3);
    assert_eq!(summary["verdicts"], serde_json::json!({"refused": 20}));
}
