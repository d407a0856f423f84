//! Marks where included files lie in a joined source, and parts them from it again.

use itertools::Itertools;

pub(super) const OPENS: &str = "// foldfuzz includes ";
pub(super) const CLOSES: &str = "// foldfuzz has included it";

/// The folder of the included files, beside the text that includes them.
const FOLDER: &str = "include";

fn is_mark(line: &str) -> bool {
    line.starts_with("#line ") || line.starts_with(OPENS) || line == CLOSES
}

/// A source without the marks that its joining left.
pub fn unmarked(source: &str) -> String {
    source.lines().filter(|line| !is_mark(line)).join("\n") + "\n"
}

/// A joined source with `#include` in place of each included text, and the paths and texts of those files.
pub fn part(source: &str) -> (String, Vec<(String, String)>) {
    let (mut text, mut outer) = (String::new(), Vec::new());
    let mut files: Vec<(String, String)> = Vec::new();
    for line in source.lines() {
        if let Some(name) = line
            .strip_prefix(OPENS)
            .filter(|name| !name.contains(['/', '"']) && !name.starts_with('.'))
        {
            outer.push((name, std::mem::take(&mut text)));
        } else if let Some((name, before)) = outer.pop_if(|_| line == CLOSES) {
            let own = std::mem::replace(&mut text, before);
            // Two folders may each have a file of this name.
            let numbered = (2..).map(|number| format!("{number}-{name}"));
            let is_free = |name: &String| files.iter().all(|file| file.0 != *name || file.1 == own);
            let name = std::iter::once(name.to_owned())
                .chain(numbered)
                .find(is_free)
                .expect("the numbers never end");
            text += &match outer.is_empty() {
                true => format!("#include \"{FOLDER}/{name}\"\n"),
                false => format!("#include \"{name}\"\n"),
            };
            if files.iter().all(|file| file.0 != name) {
                files.push((name, own));
            }
        } else {
            text += line;
            text.push('\n');
        }
    }
    match outer.is_empty() {
        true => (
            text,
            files.into_iter().map(|(name, text)| (format!("{FOLDER}/{name}"), text)).collect(),
        ),
        false => (source.into(), Vec::new()),
    }
}
