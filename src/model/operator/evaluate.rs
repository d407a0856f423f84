//! Applies any operator of the table to a few numbers, in order and with no account of rounding.

use super::table::{Finish, Map};
use super::{Gives, Operator};
use crate::model::element::{Bits, Scalar};

/// A line, and what else an operator is given for it. What is empty is not given.
#[derive(Clone, Debug, Default)]
pub struct Operands {
    pub x: Vec<f64>,
    pub y: Vec<f64>,
    pub weight: Vec<f64>,
    pub bias: Vec<f64>,
    pub start: Option<f64>,
    pub eps: f64,
}

impl Map {
    /// The term for an element. `centre` is the line's mean or maximum, for a map that needs one.
    pub fn apply(self, x: f64, partner: f64, centre: f64) -> f64 {
        match self {
            Self::Same => x,
            Self::NonZero => f64::from(u8::from(x != 0.0)),
            Self::Magnitude => x.abs(),
            Self::Square => x * x,
            Self::TimesPartner => x * partner,
            Self::SquaredDeviation => (x - centre).powi(2),
            Self::Exponential => (x - centre).exp(),
        }
    }
}

impl Operator {
    /// The line's one result, or its result for each element, in the type `wide`, which should be
    /// f64 for floats. An operator that gives a position gives the winning value here.
    pub fn evaluate(self, wide: Scalar, gives: Gives, line: &Operands) -> Vec<Bits> {
        if self.is_fused() {
            return self.finished(line).into_iter().map(|it| wide.of_float(it)).collect();
        }
        let term = |(at, &x): (usize, &f64)| {
            let partner = line.y.get(at).copied().unwrap_or(x);
            match self.map() {
                // A product of integers wraps, where a conversion from a float would saturate.
                map if map.multiplies() && !wide.is_float() => {
                    let partner = if self.operands() == 2 { partner } else { x };
                    wide.of_float(x).wrapping_mul(wide.of_float(partner)) & wide.mask()
                }
                map => wide.of_float(map.apply(x, partner, 0.0)),
            }
        };
        let first = line.start.map_or(self.identity(wide, true), |start| wide.of_float(start));
        let mut totals = vec![first];
        for term in line.x.iter().enumerate().map(term) {
            totals.push(self.fold().join(wide, totals[totals.len() - 1], term));
        }
        match gives.first_includes() {
            Some(included) => totals[included as usize..][..line.x.len()].into(),
            None => totals.split_off(line.x.len()),
        }
    }

    /// One of the [`further_outputs`](Self::further_outputs) of a fused operator.
    pub fn statistic(self, name: &str, line: &Operands) -> f64 {
        let (centre, total) = self.folded(line);
        match name {
            "mean" | "max" => centre,
            "logsumexp" => centre + total.ln(),
            "rstd" => (total / line.x.len() as f64 + line.eps).sqrt().recip(),
            _ => total / line.x.len() as f64,
        }
    }

    /// The centre that the map needs, and the total of the terms.
    fn folded(self, line: &Operands) -> (f64, f64) {
        let centre = match self.map() {
            Map::SquaredDeviation => line.x.iter().sum::<f64>() / line.x.len() as f64,
            Map::Exponential => line.x.iter().copied().fold(f64::MIN, f64::max),
            _ => 0.0,
        };
        let terms = line.x.iter().map(|&x| self.map().apply(x, x, centre));
        (centre, terms.reduce(|a, b| self.fold().floats(a, b)).unwrap_or(0.0))
    }

    fn finished(self, line: &Operands) -> Vec<f64> {
        let ((centre, total), len) = (self.folded(line), line.x.len() as f64);
        let each = |result: &dyn Fn(usize, f64) -> f64| {
            line.x.iter().enumerate().map(|(at, x)| result(at, x - centre)).collect()
        };
        match self.finish() {
            Finish::Total | Finish::Position => vec![total],
            Finish::Mean => vec![total / len],
            Finish::SampleMean => vec![total / (len - 1.0)],
            Finish::Root => vec![total.sqrt()],
            Finish::Log => vec![centre + total.ln()],
            Finish::Share => each(&|_, away| away.exp() / total),
            Finish::LogShare => each(&|_, away| away - total.ln()),
            Finish::Normalise => each(&|at, away| {
                away / (total / len + line.eps).sqrt() * line.weight.get(at).unwrap_or(&1.0)
                    + line.bias.get(at).unwrap_or(&0.0)
            }),
            Finish::UserDefined => Vec::new(),
        }
    }
}
