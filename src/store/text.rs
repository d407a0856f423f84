//! Users' text, made fit for files that others will open.

use std::borrow::Cow;
use std::sync::LazyLock;

static HOME: LazyLock<String> = LazyLock::new(|| {
    let home = dirs::home_dir().unwrap_or_default();
    home.to_string_lossy().trim_end_matches('/').into()
});

/// The text with `~` for the user's home folder.
pub fn hide_home(text: &str) -> String {
    hide_folder(text, &HOME)
}

pub(super) fn hide_folder(text: &str, home: &str) -> String {
    if home.is_empty() {
        return text.into();
    }
    let in_name = |c: char| c.is_alphanumeric() || "_-".contains(c);
    let (mut hidden, mut done) = (String::new(), 0);
    for (at, _) in text.match_indices(home) {
        let (before, after) = (&text[..at], &text[at + home.len()..]);
        // `/root` is in neither `/rootfs` nor `/srv/root`, but it is in `-I/root`.
        let word = before.rsplit(|c| !in_name(c) && c != '/').next().unwrap_or_default();
        if !after.starts_with(in_name) && (!word.contains('/') || word == "//") {
            hidden += &text[done..at];
            hidden.push('~');
            done = at + home.len();
        }
    }
    hidden + &text[done..]
}

/// The text as one line of at most `most` characters and an ellipsis, with no control character.
pub fn one_line(text: &str, most: usize) -> Cow<'_, str> {
    if text.len() <= most && !text.contains(char::is_control) {
        return text.into();
    }
    let mut chars = text.trim().chars().map(|c| if c.is_control() { ' ' } else { c });
    let mut line: String = chars.by_ref().take(most).collect();
    line.extend(chars.next().map(|_| '…'));
    line.into()
}

/// The text behind an apostrophe, if a spreadsheet would take it for a formula.
pub fn csv_cell(text: &str) -> Cow<'_, str> {
    let is_negative_number = text.starts_with('-') && text.parse::<f64>().is_ok();
    if text.trim_start().starts_with(['=', '+', '-', '@']) && !is_negative_number {
        format!("'{text}").into()
    } else {
        text.into()
    }
}
