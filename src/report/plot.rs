//! Line plots of the probes' series, as SVG that stands alone or in a page.

use anyhow::Result;
use itertools::Itertools;
use minijinja::Environment;
use minijinja::value::Serde;
use serde_json::json;

use super::account::{line, number};
use crate::model::trial::{Quantity, Tried};
use crate::probe::least_growth;

/// The plotting area: its left and top edges, its width and its height.
const AREA: [f64; 4] = [56.0, 34.0, 470.0, 200.0];

/// Okabe and Ito's hues, which suit both a light and a dark page.
const COLOURS: [&str; 6] = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"];
const DASHES: [&str; 3] = ["none", "6 3", "2 3"];

const MIB: f64 = (1 << 20) as f64;
const GIB: f64 = (1 << 30) as f64;

/// An axis from zero: its end, and the value and label of each tick.
fn axis(largest: f64) -> (f64, Vec<(f64, String)>) {
    let largest = largest.max(1e-6);
    let decade = 10f64.powf((largest / 5.0).log10().floor());
    let steps = [1.0, 2.0, 5.0, 10.0].map(|step| step * decade);
    let step = steps.into_iter().find(|step| 5.0 * step >= largest).unwrap_or(largest);
    let (count, digits) = ((largest / step).ceil(), (-step.log10()).ceil().max(0.0) as usize);
    let label = |at: f64| if digits == 0 { number(at as u64) } else { format!("{at:.digits$}") };
    (
        count * step,
        (0..=count as u32).map(|n| f64::from(n) * step).map(|at| (at, label(at))).collect(),
    )
}

/// A plot for each quantity that some trials of one device measured.
pub fn svgs(trials: &[&Tried]) -> Result<Vec<String>> {
    let quantities = [Quantity::HostMemory, Quantity::DeviceMemory, Quantity::Bandwidth];
    quantities.into_iter().filter_map(|quantity| svg(trials, quantity).transpose()).collect()
}

pub fn svg(trials: &[&Tried], quantity: Quantity) -> Result<Option<String>> {
    let (title, across, units) = match quantity {
        Quantity::HostMemory => ("growth of host memory in MiB", "launches", [1.0, MIB]),
        Quantity::DeviceMemory => ("growth of device memory in MiB", "launches", [1.0, MIB]),
        Quantity::Bandwidth => ("reading in GiB/s", "GiB in use", [GIB, GIB]),
    };
    let is_memory = quantity != Quantity::Bandwidth;
    let lines = trials.iter().filter_map(|&tried| {
        let points = &tried.series.iter().find(|series| series.quantity == quantity)?.points;
        let base = if is_memory { points.iter().map(|point| point.1).min()? } else { 0 };
        let scaled = |&(x, y): &(u64, u64)| [x as f64 / units[0], (y - base) as f64 / units[1]];
        Some((tried, points.iter().map(scaled).collect_vec()))
    });
    let lines = lines.collect_vec();
    let Some((first, _)) = lines.first() else { return Ok(None) };
    let largest = |at: usize| lines.iter().flat_map(|it| &it.1).map(|p| p[at]).fold(0.0, f64::max);
    // A few pages of noise must not fill the plot.
    let least = if is_memory { 2.0 * least_growth(quantity) as f64 / MIB } else { 0.0 };
    let ((right, x_ticks), (top, y_ticks)) = (axis(largest(0)), axis(largest(1).max(least)));
    let x = |value: f64| format!("{:.1}", AREA[0] + AREA[2] * value / right);
    let y = |value: f64| format!("{:.1}", AREA[1] + AREA[3] * (1.0 - value / top));
    let drawn = lines.iter().enumerate().map(|(at, (Tried { trial, outcome, .. }, points))| {
        let fails = outcome.verdict.is_finding();
        let verdict = if fails { format!(": {}", outcome.verdict) } else { String::new() };
        json!({
            "name": format!("{} {}{verdict}", trial.op(), trial.axes_text()),
            "points": points.iter().map(|point| format!("{},{}", x(point[0]), y(point[1]))).join(" "),
            "colour": COLOURS[at % COLOURS.len()],
            "dash": DASHES[at / COLOURS.len() % DASHES.len()],
            "width": if fails { 3.0 } else { 1.5 },
            "key": [20 + 260 * (at % 2), 290 + 16 * (at / 2)],
        })
    });
    let context = json!({
        "title": line(&format!("{}: {title}", first.device)),
        "across": across,
        "height": 290 + 16 * lines.len().div_ceil(2),
        "lines": drawn.collect_vec(),
        "x_ticks": x_ticks.iter().map(|(at, label)| (x(*at), label)).collect_vec(),
        "y_ticks": y_ticks.iter().map(|(at, label)| (y(*at), label)).collect_vec(),
    });
    // The name's ending turns escaping on.
    let template = include_str!("plot.svg.jinja");
    Ok(Some(Environment::new().render_named_str("plot.xml", template, Serde(context))?))
}
