//! Tests that open `report.html` in headless Chromium.

use std::fs;
use std::time::Duration;

use itertools::Itertools;
use serde_json::{Value, json};

use super::tests::{HOSTILE, written};
use crate::model::outcome::{Outcome, Verdict};
use crate::store::tests::{add, case, sample, stored_bytes};
use crate::store::{Command, Record};

/// What a reader can do and see, for the tests' scripts.
const READER: &str = r#"
    const all = (selector) => [...document.querySelectorAll(selector)];
    const texts = (selector) => all(selector).filter((e) => !e.closest("[hidden]")).map((e) => e.textContent);
    const choose = (name, value) => {
        const [select] = all(`select[name=${name}]`);
        select.value = value;
        select.dispatchEvent(new Event("change", { bubbles: true }));
    };
    const cell = () => [...texts("footer b"), ...texts("footer code")];
    const press = (key) => (all("canvas")[0].dispatchEvent(new KeyboardEvent("keydown", { key })), cell());
    const atLastCell = (type) => {
        const [canvas] = all("canvas"), box = canvas.getBoundingClientRect();
        canvas.dispatchEvent(new MouseEvent(type, { clientX: box.right - 15, clientY: box.bottom - 10 }));
        return cell();
    };
"#;

/// Runs a function body in the finished page, and gives what it returns.
fn in_browser(record: &Record, script: &str) -> Value {
    let browser = ["chromium", "chromium-browser", "google-chrome"]
        .into_iter()
        .find_map(|name| which::which(name).ok())
        .expect("these tests need Chromium on PATH; on Debian, install the package chromium");
    let dir = written(record);
    let path = dir.path().join("report.html");
    let page = fs::read_to_string(&path).unwrap();
    let probe = format!(
        "<script>{{ {READER} let answer;
        try {{ answer = (() => {{ {script} }})(); }} catch (error) {{ answer = error.stack; }}
        document.body.textContent = JSON.stringify(answer); }}</script>"
    );
    fs::write(&path, page + &probe).unwrap();
    let mut command = assert_cmd::Command::new(browser);
    command.args(["--headless", "--disable-gpu", "--disable-quic", "--no-first-run"]);
    command.args(["--disable-background-networking", "--disable-component-update"]);
    command.args(["--disable-sync", "--window-size=1280,900", "--dump-dom"]);
    // Chromium refuses to start as root with its sandbox on.
    command.args(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
    command.arg(format!("--user-data-dir={}", dir.path().join("profile").display()));
    let output = command.arg(&path).timeout(Duration::from_secs(180)).output().unwrap();
    let dom = String::from_utf8_lossy(&output.stdout);
    let body = dom.split_once("<body>").and_then(|(_, rest)| rest.split_once("</body>"));
    let (body, _) = body.unwrap_or_else(|| panic!("{}", String::from_utf8_lossy(&output.stderr)));
    body.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&").parse().unwrap()
}

fn command(rest: &str) -> String {
    format!("foldfuzz sweep /kernels/halving.toml --device pocl:0 --type i32 --op sum {rest}")
}

#[test]
fn a_cell_gives_its_verdict_and_command_to_the_mouse_and_the_keyboard() {
    let record = sample(Command::Sweep, "halving", &[1000, 125_000], &[8, 128, 250]);
    let seen = in_browser(
        &record,
        r#"return [atLastCell("mousemove"), atLastCell("click"), press("ArrowLeft"), press("ArrowUp")]"#,
    );
    let cell = |verdict, size, wg| {
        json!([verdict, command(&format!("--size {size} --wg {wg} --seed {}", u64::MAX))])
    };
    let last = cell("mismatch", 125_000, 250);
    assert_eq!(seen, json!([last, last, cell("pass", 125_000, 128), cell("pass", 1000, 128)]));
}

#[test]
fn filters_narrow_three_thousand_matrices_of_which_few_are_drawn() {
    let mut record = sample(Command::Run, "halving", &[1000], &[250]);
    (1..3000).for_each(|n| add(&mut record, &format!("a{n}"), [case(4, 4)]));
    let seen = in_browser(
        &record,
        r#"const first = [all("canvas").length, texts("h3")[0], atLastCell("click")[1]];
        choose("target", "a2999");
        return [first, texts("h3"), texts(".finding").length, texts("output")]"#,
    );
    let flags = format!("--size 1000 --wg 250 --seed {} --input 'all 1' --axes ''", u64::MAX);
    let first = json!([12, "halving · i32 sum", command(&flags)]);
    let shown = "Matrices: 1 of 3000; findings hidden: 1";
    assert_eq!(seen, json!([first, ["a2999 · i32 sum"], 0, [shown]]));
}

#[test]
fn markup_in_names_and_logs_stays_text() {
    let mut record = sample(Command::Sweep, HOSTILE, &[3], &[3]);
    record.findings[0].outcome = Outcome::because(Verdict::BuildError, HOSTILE);
    record.devices[0].name = HOSTILE.into();
    record.note(HOSTILE);
    let seen = in_browser(
        &record,
        r#"choose("target", all("select[name=target] option")[1].value);
        return {
            ran: "ran" in window,
            texts: [".finding h2", ".finding pre", ".notes li", "h3"].map((s) => texts(s)[0]),
            command: atLastCell("click")[1],
        }"#,
    );
    assert_eq!(seen["ran"], false, "{seen}");
    for text in seen["texts"].as_array().unwrap() {
        assert!(text.as_str().unwrap().contains(HOSTILE), "{text}");
    }
    let words = shlex::split(seen["command"].as_str().unwrap()).unwrap();
    assert_eq!(words[2], record.targets[0].origin);
}

#[test]
fn one_failure_among_a_million_cells_is_drawn_and_can_be_reached() {
    let mut record = sample(Command::Sweep, "halving", &[], &[]);
    let passes = vec![Outcome::of(Verdict::Pass); 1000];
    for size in 1..=1000 {
        let cases = (1..=1000).map(|wg| case(size, wg)).collect_vec();
        record.add("halving", "pocl:0", &cases, &passes);
    }
    record.add("halving", "pocl:0", &[case(777, 333)], &[Outcome::of(Verdict::Mismatch)]);
    assert!(stored_bytes(&record) < 20_000);
    let seen = in_browser(
        &record,
        r##"const [canvas] = all("canvas");
        const pixels = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data;
        const painted = (verdict) => {
            const rgb = getComputedStyle(all(`#legend .${verdict}`)[0]).backgroundColor.match(/\d+/g).map(Number);
            let count = 0;
            for (let at = 0; at < pixels.length; at += 4) count += rgb.every((v, i) => pixels[at + i] === v);
            return count;
        };
        return [painted("pass") > 400000, painted("mismatch") > 0, press("+")]"##,
    );
    let flags = format!("--size 777 --wg 333 --seed {}", u64::MAX);
    assert_eq!(seen, json!([true, true, ["mismatch", command(&flags)]]));
}
