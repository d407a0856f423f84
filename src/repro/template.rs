//! Fills in the templates that reproducers are made from.

use anyhow::Result;
use itertools::Itertools;
use minijinja::syntax::SyntaxConfig;
use minijinja::{Environment, Value};

/// The name and text of each of a reproducer's files.
pub type Files = Vec<(String, String)>;

pub fn render(template: &str, values: &Value) -> Result<String> {
    let mut environment = Environment::new();
    environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).build()?);
    environment.add_template("python-views", include_str!("templates/python-views.jinja"))?;
    environment.add_template("python-wait", include_str!("templates/python-wait.jinja"))?;
    environment.add_template("python-settings", include_str!("templates/python-settings.jinja"))?;
    Ok(environment.render_str(template, values)?.trim().to_owned() + "\n")
}

/// Renders C or C++ after the macros that such templates share, and indents it by its braces.
pub fn render_c(template: &str, values: &Value) -> Result<String> {
    let text = render(&[include_str!("templates/macros.jinja"), template].concat(), values)?;
    let mut depth = 0usize;
    let lines = text.lines().map(str::trim).dedup_by(|a, b| a.is_empty() && b.is_empty());
    let lines = lines.map(|line| {
        depth = depth.saturating_sub(line.starts_with('}').into());
        let indent = "\t".repeat(if line.is_empty() { 0 } else { depth });
        depth += usize::from(line.ends_with('{'));
        format!("{indent}{line}\n")
    });
    Ok(lines.collect())
}
