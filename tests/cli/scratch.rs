//! Runs the built binary in a scratch folder, on PoCL, and reads what it wrote.

use std::collections::HashMap;
use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::rc::Rc;

use serde_json::Value;

pub struct Scratch(Rc<tempfile::TempDir>);

pub struct Ran {
    pub status: i32,
    /// Standard output, then standard error.
    pub text: String,
    pub out: PathBuf,
    _scratch: Rc<tempfile::TempDir>,
}

/// A sum that is right for every shape, but for `fault`, which stands after its loads.
pub fn tree_with(fault: &str) -> String {
    let tree = include_str!("../../benches/tree.cl");
    tree.replace("    for (uint live", &format!("    {fault}\n    for (uint live"))
}

pub const TREE_TOML: &str = r#"source = "tree.cl"
kernel = "tree"
types = ["u32"]
ops = ["sum"]
options = "-DT={T}"
args = ["in", "out[groups]", "local[wg]", "size:u32"]
groups = "cdiv(size, wg)"
"#;

impl Scratch {
    /// A folder that holds `tree.toml` and its kernel with this fault.
    pub fn with_fault(fault: &str) -> Self {
        let scratch =
            Self(tempfile::Builder::new().prefix("fold fuzz é").tempdir().unwrap().into());
        scratch.write("tree.cl", &tree_with(fault));
        scratch.write("tree.toml", TREE_TOML);
        scratch
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text).unwrap();
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_foldfuzz"));
        command.args(shlex::split(line).unwrap()).current_dir(self.0.path());
        command
    }

    /// The same, where the CUDA compilers that pip has installed for the tests cannot be found.
    pub fn without_cuda(&self, line: &str) -> Command {
        let mut command = self.command(line);
        command.env_remove("CUDA_HOME").env_remove("PYTHONPATH").env("PATH", "/usr/bin:/bin");
        command
    }

    pub fn finish(&self, command: &mut Command, out: &str) -> Ran {
        let output = command.output().unwrap();
        let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into();
        Ran {
            status: output.status.code().unwrap(),
            text,
            out: self.0.path().join(out),
            _scratch: self.0.clone(),
        }
    }

    /// Runs a command that writes an output folder, and checks its exit status.
    pub fn run(&self, line: &str, status: i32) -> Ran {
        let out = format!("out{}", fs::read_dir(self.0.path()).unwrap().count());
        let ran =
            self.finish(&mut self.command(&format!("{line} --device pocl --out {out}")), &out);
        assert_eq!(ran.status, status, "{line}\n{}", ran.text);
        ran
    }
}

impl Ran {
    pub fn summary(&self) -> Value {
        serde_json::from_slice(&fs::read(self.out.join("summary.json")).unwrap()).unwrap()
    }

    pub fn findings(&self) -> Vec<Value> {
        self.summary()["findings"].as_array().unwrap().clone()
    }

    pub fn cases(&self) -> Vec<HashMap<String, String>> {
        csv::Reader::from_path(self.out.join("cases.csv"))
            .unwrap()
            .deserialize()
            .map(Result::unwrap)
            .collect()
    }

    /// The only size-by-wg matrix.
    pub fn matrix(&self) -> String {
        let files = fs::read_dir(self.out.join("matrices"))
            .unwrap()
            .map(|entry| fs::read_to_string(entry.unwrap().path()).unwrap());
        files.filter(|text| text.starts_with("size,")).collect::<String>().replace('\r', "")
    }
}
