//! A scratch folder in which tests run foldfuzz on real PoCL.

#![allow(dead_code, reason = "each test program uses a part of this")]

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use itertools::Itertools;
use serde_json::Value;

/// Small shapes and one build, so that thousands of cases take a second.
pub const SMALL: &str = "--device pocl --size 0..2000 --wg 1..40 --axes specialise=off";
pub const KERNEL: &str = include_str!("../../kernels/faulty/opencl/halving.cl");
pub const TARGET: &str = include_str!("../../kernels/faulty/opencl/halving.toml");
pub const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures");

/// A scratch folder that holds `halving.toml` and its faulty kernel.
pub struct Site(tempfile::TempDir);

impl Site {
    pub fn new() -> Self {
        let site = Self(tempfile::Builder::new().prefix("fold fuzz é").tempdir().unwrap());
        site.write("halving.cl", KERNEL);
        site.write("halving.toml", TARGET);
        site
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text).unwrap();
    }

    pub fn mend(&self) {
        self.write("halving.cl", &format!("#define MENDED\n{KERNEL}"));
    }

    pub fn copy_fixture(&self, name: &str) {
        self.copy_from("format-1", name);
    }

    /// Copies what a release stored, from one folder of `fixtures`.
    pub fn copy_from(&self, release: &str, name: &str) {
        let from = Path::new(FIXTURES).join(release).join(name);
        assert!(
            Command::new("cp").arg("-r").arg(from).arg(self.path("")).status().unwrap().success()
        );
    }

    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new("sh");
        let script = format!("exec \"$0\" {line}");
        command.args(["-c", &script, env!("CARGO_BIN_EXE_foldfuzz")]);
        command.current_dir(self.0.path()).env("POCL_MAX_PTHREAD_COUNT", "1");
        command
    }

    /// Checks the exit status, and gives all that was printed.
    pub fn run(&self, line: &str, status: i32) -> String {
        let output = self.command(line).output().unwrap();
        let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        assert_eq!(output.status.code(), Some(status), "{line}\n{text}");
        text
    }

    /// Starts a command, and returns once `cases.csv` has `bytes` or the command has ended.
    pub fn start(&self, line: &str, out: &str, bytes: u64) -> Child {
        let mut command = self.command(&format!("{line} --out {out}"));
        let mut child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        while self.logged(out) < bytes && child.try_wait().unwrap().is_none() {
            std::thread::sleep(Duration::from_millis(2));
        }
        child
    }

    pub fn logged(&self, out: &str) -> u64 {
        self.path(out).join("cases.csv").metadata().map_or(0, |file| file.len())
    }

    pub fn summary(&self, out: &str) -> Value {
        serde_json::from_str(&self.read(&format!("{out}/summary.json"))).unwrap()
    }

    /// One key of each finding.
    pub fn findings(&self, out: &str, key: &str) -> Vec<Value> {
        self.summary(out)["findings"].as_array().unwrap().iter().map(|f| f[key].clone()).collect()
    }

    pub fn names(&self, folder: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(folder)).unwrap();
        entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).sorted().collect()
    }

    pub fn nights(&self) -> Vec<String> {
        let dated = self.names("nights").into_iter().filter(|name| name.starts_with('2'));
        dated.map(|name| format!("nights/{name}")).collect()
    }

    /// The rows of `cases.csv`, sorted, without the columns that hold measurements and messages.
    pub fn tests_in(&self, out: &str) -> Vec<String> {
        let mut table = csv::Reader::from_path(self.path(out).join("cases.csv")).unwrap();
        let test = |row: csv::StringRecord| [0, 2, 3, 4, 5, 6, 11, 12].map(|at| &row[at]).join(",");
        table.records().map(Result::unwrap).map(test).sorted().collect()
    }

    pub fn assert_same_run(&self, whole: &str, other: &str) {
        let table = |out: &str| csv::Reader::from_path(self.path(out).join("cases.csv")).unwrap();
        // A later release adds columns at the end.
        let columns = table(whole).headers().unwrap().len();
        let row = |row: csv::Result<csv::StringRecord>| row.unwrap().iter().take(columns).join("|");
        let rows = |out: &str| table(out).records().map(row).sorted().collect_vec();
        let (expected, actual) = (rows(whole), rows(other));
        assert_eq!(expected.len(), actual.len());
        assert_eq!(expected.iter().zip(&actual).find(|(a, b)| a != b), None);
        assert_eq!(self.summary(whole)["verdicts"], self.summary(other)["verdicts"]);
        for key in ["id", "failures", "status"] {
            assert_eq!(self.findings(whole, key), self.findings(other, key), "{key}");
        }
        for name in self.names(&format!("{whole}/matrices")) {
            let [expected, actual] =
                [whole, other].map(|o| self.read(&format!("{o}/matrices/{name}")));
            assert_eq!(expected, actual, "{name}");
        }
    }
}
