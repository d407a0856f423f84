//! Writes the order of a sum: as a picture in `report.html`, and as its tree in `order.json`.

use std::fmt::Write;
use std::path::Path;

use anyhow::Result;
use itertools::Itertools;
use minijinja::{Environment, context};
use serde_json::json;

use super::account::line;
use crate::model::order::{Order, Tree};
use crate::store::write_file;

const WIDTH: f64 = 1200.0;
const HEIGHT: f64 = 420.0;
/// The elements of a tree that has at most this many are numbered.
const NUMBERED: usize = 64;

/// The elements in the order in which no two branches cross, with the lower numbers to the left.
fn leaves(tree: &Tree) -> Vec<usize> {
    let least = tree.fold(|leaf| leaf, |_, a, b| a.min(b));
    let (mut leaves, mut open) = (Vec::new(), vec![least.len() - 1]);
    while let Some(node) = open.pop() {
        match node.checked_sub(tree.len) {
            None => leaves.push(node),
            Some(sum) => open.extend(tree.sums[sum].iter().sorted_by_key(|&&it| least[it]).rev()),
        }
    }
    leaves
}

fn picture(tree: &Tree) -> minijinja::Value {
    let (leaves, heights) = (leaves(tree), tree.heights());
    let (step, mut places) = (WIDTH / tree.len as f64, vec![0.0; tree.len]);
    leaves.iter().enumerate().for_each(|(place, &leaf)| places[leaf] = (place as f64 + 0.5) * step);
    let x = tree.fold(|leaf| places[leaf], |_, a, b| (a + b) / 2.0);
    let y = |node: usize| {
        HEIGHT * (1.0 - heights[node] as f64 / (heights[heights.len() - 1] as f64 + 0.3))
    };
    let mut path = String::new();
    for (sum, &[a, b]) in (tree.len..).zip(&tree.sums) {
        let _ = write!(path, "M{:.2} {:.1}V{:.1}H{:.2}V{:.1}", x[a], y(a), y(sum), x[b], y(b));
    }
    let leaf = |&number: &usize| {
        let (left, light) = (places[number] - step / 2.0, 90 - 65 * number / tree.len);
        context! { number, light, left => format!("{left:.2}"), middle => format!("{:.2}", places[number]) }
    };
    let leaves = leaves.iter().map(leaf).collect_vec();
    context! { path, leaves, step, width => WIDTH, height => HEIGHT, is_numbered => tree.len <= NUMBERED }
}

/// `subject` names the target, the device and the case.
pub fn write(dir: &Path, subject: &str, sentences: &[String], order: &Order) -> Result<()> {
    let (tree, types) = match order {
        Order::Fixed { tree, types, .. } => {
            (Some(tree), types.iter().map(ToString::to_string).collect())
        }
        _ => (None, Vec::new()),
    };
    let is_fixed = match order {
        Order::Unknown(_) => None,
        known => Some(matches!(known, Order::Fixed { .. })),
    };
    let stored = json!({
        "format": 1,
        "subject": subject,
        "sentences": sentences,
        "fixed": is_fixed,
        "size": tree.map(|tree| tree.len),
        "sums": tree.map(|tree| &tree.sums),
        "types": types,
    });
    write_file(&dir.join("order.json"), stored.to_string() + "\n")?;
    let values = context! {
        subject => line(subject),
        sentences => sentences.to_vec(),
        picture => tree.map(picture),
        style => include_str!("page.css"),
    };
    let page =
        Environment::new().render_named_str("order.html", include_str!("order.html"), values)?;
    write_file(&dir.join("report.html"), page)
}
