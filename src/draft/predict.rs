//! What each operator makes of a line, near enough to recognise it. Verdicts are the oracle's.

use super::data::EPS;
use crate::model::element::{Bits, Scalar};
use crate::model::operator::{Gives, Operator, compose};

/// A line, and what else an operator is given for it. What is empty is not given.
#[derive(Clone, Debug, Default)]
pub struct Operands {
    pub x: Vec<f64>,
    pub y: Vec<f64>,
    pub weight: Vec<f64>,
    pub bias: Vec<f64>,
    pub start: Option<f64>,
}

impl Operands {
    fn mean(&self, term: impl Fn(f64) -> f64) -> f64 {
        self.x.iter().map(|&x| term(x)).sum::<f64>() / self.x.len() as f64
    }

    /// A number that a fused operator gives for the line, or derives on its way, by its name.
    pub fn statistic(&self, op: Operator, name: &str) -> f64 {
        let count = self.x.len() as f64;
        let centre = if op.centres() { self.mean(|x| x) } else { 0.0 };
        let spread = || self.mean(|x| (x - centre).powi(2));
        match name {
            "mean" => self.mean(|x| x),
            "var" => spread(),
            "sample_var" => spread() * count / (count - 1.0),
            "rstd" => (spread() + EPS).sqrt().recip(),
            "norm" => (spread() * count).sqrt(),
            "logsumexp" => {
                let max = self.statistic(op, "max");
                max + (self.mean(|x| (x - max).exp()) * count).ln()
            }
            "absmax" => self.x.iter().fold(0.0, |most, x| x.abs().max(most)),
            _ => self.x.iter().copied().fold(f64::MIN, f64::max),
        }
    }

    fn fused(&self, op: Operator) -> Vec<f64> {
        let statistic = |name| self.statistic(op, name);
        if !op.is_elementwise() {
            return vec![statistic(&op.to_string())];
        } else if op.exponentiates() {
            let total = statistic("logsumexp");
            let logarithms = self.x.iter().map(|x| x - total);
            return logarithms
                .map(|it| if op == Operator::Softmax { it.exp() } else { it })
                .collect();
        }
        let (centre, scale) =
            (if op.centres() { statistic("mean") } else { 0.0 }, statistic("rstd"));
        let normalised = |(at, x): (usize, &f64)| {
            (x - centre) * scale * self.weight.get(at).unwrap_or(&1.0)
                + self.bias.get(at).unwrap_or(&0.0)
        };
        self.x.iter().enumerate().map(normalised).collect()
    }
}

/// Predicts and compares the cells of one buffer. Predictions are f64 for floats.
#[derive(Clone, Copy)]
pub struct Predictor {
    pub op: Operator,
    pub input: Scalar,
    pub output: Scalar,
    /// The value that the line is made of, if it holds so little else that sums are exact.
    pub planted: Option<f64>,
}

impl Predictor {
    fn wide(self) -> Scalar {
        if self.output.is_float() { Scalar::F64 } else { self.output }
    }

    fn join(self, a: Bits, b: Bits) -> Bits {
        let wide = self.wide();
        match (self.op.joined_by(), wide.is_float()) {
            (Operator::Max | Operator::Argmax, _) => {
                std::cmp::max_by_key(a, b, |&it| wide.rank(it))
            }
            (Operator::Min | Operator::Argmin, _) => {
                std::cmp::min_by_key(a, b, |&it| wide.rank(it))
            }
            (Operator::Product, true) => wide.of_float(wide.float(a) * wide.float(b)),
            (_, true) => wide.of_float(wide.float(a) + wide.float(b)),
            (Operator::Product, _) => a.wrapping_mul(b) & wide.mask(),
            (Operator::And, _) => a & b,
            (Operator::Or, _) => a | b,
            (Operator::Xor, _) => a ^ b,
            (Operator::Compose, _) => compose(wide, a, b),
            _ => a.wrapping_add(b) & wide.mask(),
        }
    }

    /// The line's total, or its result for each element.
    pub fn results(self, gives: Gives, line: &Operands) -> Vec<Bits> {
        let (op, wide) = (self.op, self.wide());
        if op.is_fused() {
            return line.fused(op).into_iter().map(f64::to_bits).collect();
        }
        let times = |a: f64, b: f64| {
            Self { op: Operator::Product, ..self }.join(wide.of_float(a), wide.of_float(b))
        };
        let term = |(at, &x): (usize, &f64)| match op {
            Operator::Count => wide.of_integer((x != 0.0).into()),
            Operator::Sumsq => times(x, x),
            Operator::Dot => times(x, line.y[at]),
            _ => wide.of_float(x),
        };
        let first = line.start.map_or(op.identity(wide, true), |start| wide.of_float(start));
        let terms = line.x.iter().enumerate().map(term);
        let Some(lead) = gives.lead() else {
            return vec![terms.fold(first, |total, term| self.join(total, term))];
        };
        let step = |total: &mut Bits, term| {
            let before = std::mem::replace(total, self.join(*total, term));
            Some(if lead == 0 { before } else { *total })
        };
        terms.scan(first, step).collect()
    }

    /// Whether partial results join to the `expected` result of a line that has `length` elements.
    pub fn agrees(self, expected: Bits, cells: impl Iterator<Item = Bits>, length: usize) -> bool {
        let wide = self.wide();
        let widened = cells.map(|cell| self.output.convert(cell, wide));
        let Some(found) = widened.reduce(|a, b| self.join(a, b)) else { return false };
        if !wide.is_float() {
            return found == expected;
        }
        let (found, expected) = (wide.float(found), wide.float(expected));
        if expected.is_infinite() {
            // A kernel may have a finite limit for its identity.
            return found * expected.signum() > 6e4;
        }
        let narrow = [self.input, self.output].iter().any(|of| of.is_float() && of.bytes() == 2);
        // A result near zero has the error of its terms.
        let floor = match self.op {
            Operator::Softmax | Operator::Product => 1e-4,
            Operator::Mean => 1.0 / length as f64,
            _ => 1.0,
        };
        let (scale, share) = match (self.planted, self.op) {
            (None, _) => (1.0, if narrow { 2e-2 } else { 5e-4 }),
            (Some(value), Operator::Sum) if !narrow => ((value * value).min(1.0), 1e-6),
            // A fast exponential is less exact for large arguments.
            (Some(value), _) => ((value * value).min(1.0), 2e-2),
        };
        (found - expected).abs() <= expected.abs().max(floor * scale) * share
    }

    /// Whether any of these cells is the position of the line's winner.
    pub fn finds_winner(self, line: &[f64], cells: impl Iterator<Item = Bits>) -> bool {
        let sign = self.op.direction().unwrap_or(1) as f64;
        let best = line.iter().map(|x| x * sign).fold(f64::MIN, f64::max);
        cells.filter_map(|cell| line.get(cell as usize)).any(|x| x * sign == best)
    }
}
