//! Fills in the templates that reproducers are made from.

use minijinja::syntax::SyntaxConfig;
use minijinja::{Environment, Value};

pub fn render(template: &str, values: Value) -> anyhow::Result<String> {
    let mut environment = Environment::new();
    environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).build()?);
    Ok(environment.render_str(template, values)? + "\n")
}
