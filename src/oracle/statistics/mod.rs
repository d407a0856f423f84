//! What a fused operator works out from a whole line, and the results that follow from it.

mod census;
pub mod estimate;

use self::census::Census;
use self::estimate::{Arithmetic, Estimate, ulp};
use super::expected::{OVERFLOWS, SUBNORMAL, TOO_LOOSE, Unsound};
use crate::model::element::Scalar;
use crate::model::fused::Eps;
use crate::model::input::Input;
use crate::model::operator::{Finish, NanPolicy, Reduction};
use crate::model::outcome::Traits;
use crate::model::plan::{Contents, Plan};

/// A sum or a variance that is less certain than this says too little about a result.
const MAX_RELATIVE_ERROR: f64 = 0.25;
/// Logits are far from zero past this, and a mean past this many times the deviation.
const FAR_LOGIT: f64 = 8.0;
const FAR_MEAN: f64 = 4.0;
/// A sum of squared deviations from any centre is at least that from the mean. So however wrong a
/// running mean is, the variance falls short by less than this, unless the deviations are roundings.
const MAX_SHORTFALL: f64 = 0.2;
/// A kernel whose `acc` is not stated may round logits up to this size to its 16-bit type.
const MAX_ROUNDED_LOGIT: f64 = 12.0;

/// The weight and the bias, where there is one: its type and its values.
#[derive(Clone, Copy, Default)]
pub struct Factors<'a>(pub [Option<(Scalar, &'a Input)>; 2]);

impl<'a> Factors<'a> {
    /// A kernel that serves several operators has their buffers even for one that takes neither.
    pub fn of(reduction: &Reduction, plan: &'a Plan) -> Self {
        let find = |name| {
            let buffer = &plan.buffers[plan.input(name)?.buffer];
            let Contents::Formula(values) = &buffer.contents else { return None };
            let values: &Input = values;
            Some((buffer.element.scalar, values))
        };
        Self(if reduction.op.is_weighted() { ["weight", "bias"].map(find) } else { [None; 2] })
    }

    pub fn at(&self, at: u64) -> [f64; 2] {
        let value = |(scalar, values): (Scalar, &Input)| {
            scalar.float(values.sequence(0, 0).base_at(scalar, values.phase, at))
        };
        [self.0[0].map_or(1.0, value), self.0[1].map_or(0.0, value)]
    }
}

/// The elements as each pass of a kernel counts them. Only a mistake makes the two differ.
#[derive(Clone, Debug)]
pub struct Passes {
    pub mean: Census,
    /// Those whose squares or exponentials are added, where that is not `mean`.
    pub spread: Option<Census>,
    pub len: f64,
    /// What sums are divided by.
    pub divisor: f64,
    /// What the squares' sum is divided by, less one for a sample variance.
    pub spread_divisor: f64,
    pub eps: Option<f64>,
    /// What is added to the root, where `eps` is added under it.
    pub after_root: f64,
}

impl Passes {
    /// The passes of a kernel that makes no mistake, over `len` elements of a line.
    pub fn of(reduction: &Reduction, input: &Input, line: u64, len: u64) -> Result<Self, Unsound> {
        let mean = Census::of(input.sequence(line, 0), reduction.element.scalar, input.phase, len)?;
        let (len, eps) = (len as f64, reduction.fused.eps.of(input));
        Ok(Self {
            mean,
            spread: None,
            len,
            divisor: len,
            spread_divisor: len,
            eps,
            after_root: 0.0,
        })
    }

    fn spread(&self) -> &Census {
        self.spread.as_ref().unwrap_or(&self.mean)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Statistics {
    /// What is subtracted from each element: the mean, the maximum or nothing.
    centre: Estimate,
    /// What each is then multiplied by: 1 over the deviation, or over the sum of exponentials. For
    /// a line of zeros it is 0 if `eps` is not known.
    scale: Estimate,
    /// The relative error of an exponential that comes from the size of the maximum.
    shift_error: f64,
    /// The line's one result; or the variance or the `logsumexp` that its results come from.
    pub total: Estimate,
    pub traits: Traits,
    arithmetic: Arithmetic,
}

impl Statistics {
    /// None for a line that has no result: one that is too short, or has a NaN that the target
    /// promises nothing for.
    pub fn new(reduction: &Reduction, passes: &Passes) -> Result<Option<Self>, Unsound> {
        let (op, values) = (reduction.op, passes.spread().values());
        let arithmetic = Arithmetic::of(reduction, passes.len);
        let zero = Estimate::default();
        let (traits, shift_error) = Default::default();
        let blank =
            Self { centre: zero, scale: zero, shift_error, total: zero, traits, arithmetic };
        let subnormal = Arithmetic::new(reduction.element.scalar, 0.0).smallest;
        let (nan, infinite) =
            (values.clone().any(f64::is_nan), values.clone().any(f64::is_infinite));
        let masked = op.exponentiates() && values.clone().all(|x| x != f64::INFINITY);
        let least = match op.finish() {
            Finish::Total | Finish::Root => 0.0,
            _ => 1.0 + op.correction() as f64,
        };
        // An extreme is one of the terms, so it has a result whatever the others are.
        let picks = op.fold().direction().is_some();
        if passes.len < least {
            return Ok(None);
        } else if infinite && !(reduction.infinities && (masked || picks)) {
            return Err("the input holds an infinity, for which the result is not defined");
        } else if nan && reduction.nan == Some(NanPolicy::Propagate) {
            let [centre, scale, total] = [Estimate::NAN; 3];
            return Ok(Some(Self { centre, scale, total, traits: Traits::NAN, ..blank }));
        } else if nan && (reduction.nan.is_none() || !picks || values.clone().all(f64::is_nan)) {
            return Ok(None);
        } else if values.clone().any(|x| x != 0.0 && x.abs() < subnormal) {
            return Err(SUBNORMAL);
        }
        let mut statistics = match op.finish() {
            _ if picks => {
                let terms = values.filter(|x| !x.is_nan()).map(|x| op.map().apply(x, x, 0.0));
                let winner = terms.reduce(|a, b| op.fold().floats(a, b));
                Self { total: Estimate::exact(winner.unwrap_or(0.0)), ..blank }
            }
            _ if op.exponentiates() => blank.exponentials(reduction, passes)?,
            Finish::Root => blank.norm(reduction, passes)?,
            Finish::Total | Finish::Mean if !op.centres() => blank.sum(reduction, passes)?,
            _ => blank.moments(reduction, passes)?,
        };
        statistics.traits =
            statistics.traits.with(Traits::INFINITE, infinite).with(Traits::NAN, nan);
        Ok(Some(statistics))
    }

    /// The sum or the mean of terms that each depend on one element only.
    fn sum(self, reduction: &Reduction, passes: &Passes) -> Result<Self, Unsound> {
        let (op, Arithmetic { steps, stepwise, smallest, largest, .. }) =
            (reduction.op, self.arithmetic);
        let terms = passes.mean.map(|x| op.map().apply(x, x, 0.0));
        let (size, divisor) =
            (terms.sum(f64::abs), if op.divides_by_length() { passes.divisor } else { 1.0 });
        if 4.0 * size > largest || op.divides_by_length() && passes.len * smallest > 1.0 {
            return Err(OVERFLOWS);
        }
        let total = self.arithmetic.mean(&terms, divisor);
        let error = total.blurred(steps).error + stepwise / 2.0 * (size / divisor);
        Ok(Self { total: Estimate { error, ..total }, ..self })
    }

    fn norm(self, reduction: &Reduction, passes: &Passes) -> Result<Self, Unsound> {
        let largest = passes.spread().values().map(f64::abs).fold(0.0, f64::max);
        if largest == 0.0 {
            return Ok(self);
        }
        let Arithmetic { smallest, steps, .. } = self.arithmetic;
        let (rescales, square) = (reduction.fused.rescales, largest * largest);
        let flushed = if rescales { 0.0 } else { smallest / square };
        let sum = self.arithmetic.sum(&passes.spread().map(|x| (x / largest).powi(2)), flushed);
        let wide = 2.0 * square * sum.value > self.arithmetic.largest || square < smallest;
        if wide && !rescales {
            return Err(
                "the squares leave the accumulator's range, and the target sets no `rescales`",
            );
        } else if sum.relative_error() > MAX_RELATIVE_ERROR {
            return Err(TOO_LOOSE);
        }
        let total =
            Estimate::exact(largest * sum.value.sqrt()).blurred(0.6 * sum.relative_error() + steps);
        Ok(Self { total, traits: Traits::default().with(Traits::WIDE, wide), ..self })
    }

    /// The relative error of exp(x - top).
    fn exp_error(&self, x: f64, top: f64) -> f64 {
        let Arithmetic { ulp, stepwise, .. } = self.arithmetic;
        let exponent =
            ((2.0 * ulp + stepwise / 2.0) * (top - x).abs() + self.shift_error).min(64.0);
        self.arithmetic.steps
            + if exponent < 1.0 { exponent * (1.0 + exponent) } else { exponent.exp() }
    }

    fn exponentials(mut self, reduction: &Reduction, passes: &Passes) -> Result<Self, Unsound> {
        let (census, Arithmetic { ulp, steps, stepwise, smallest, largest, .. }) =
            (passes.spread(), self.arithmetic);
        let top = census.values().fold(f64::NEG_INFINITY, f64::max);
        let far = top.abs() > FAR_LOGIT;
        if top == f64::NEG_INFINITY {
            return Err("every element is masked");
        } else if far && !reduction.fused.shifted {
            return Err("the line lies far from zero, which the target rules out");
        } else if census.values().any(|x| x.is_finite() && 4.0 * x.abs() > largest) {
            return Err(OVERFLOWS);
        }
        // Some kernels scale the element and the maximum by log2(e) before they subtract.
        let guessed = !reduction.fused.acc_stated && reduction.acc.bytes() == 2;
        self.shift_error =
            2.0 * ulp * if guessed { top.abs().min(MAX_ROUNDED_LOGIT) } else { top.abs() };
        let terms = census.map(|x| (x - top).exp());
        // A running sum is not changed by a term below its last place.
        let significant = terms.sum(|term| (term / ulp).min(1.0));
        let mut sum = Arithmetic::new(reduction.acc.scalar, significant).sum(&terms, smallest);
        sum.error += census.sum(|x| (x - top).exp() * self.exp_error(x, top));
        if 2.0 * sum.value > largest.min(1.0 / smallest) {
            return Err(OVERFLOWS);
        } else if sum.relative_error() > MAX_RELATIVE_ERROR {
            return Err(TOO_LOOSE);
        }
        let (blur, log) = (sum.error / (sum.value - sum.error), sum.value.ln());
        // The input's type holds 1 and the maximum exactly, so a sum of one term loses nothing in it.
        let rounded = (stepwise * (1.0 + log + (top + log).abs() / 2.0)).min(4.0 * log.abs());
        Ok(Self {
            centre: Estimate::exact(top),
            scale: Estimate::exact(1.0 / sum.value).blurred(blur + steps),
            total: Estimate::new(
                top + log,
                blur + steps * (1.0 + log.abs()) + 2.0 * ulp * top.abs() + rounded,
            ),
            traits: Traits::default().with(Traits::SHIFTED, far),
            ..self
        })
    }

    /// The mean of the squares or of the squared deviations, and the normalisation that it gives.
    fn moments(self, reduction: &Reduction, passes: &Passes) -> Result<Self, Unsound> {
        let (op, census, arithmetic) = (reduction.op, passes.spread(), self.arithmetic);
        let Arithmetic { ulp, steps, stepwise, smallest, largest, .. } = arithmetic;
        if 4.0 * census.sum(|x| x * x) > largest || passes.len * smallest > 1.0 {
            return Err(OVERFLOWS);
        }
        let mean = arithmetic.mean(&passes.mean, passes.divisor).blurred(stepwise);
        let divisor = passes.spread_divisor - op.correction() as f64;
        let squares = |about: f64| arithmetic.mean(&census.map(|x| (x - about).powi(2)), divisor);
        let centre = if op.centres() { mean } else { Estimate::default() };
        let mut variance = squares(centre.value).blurred(steps + stepwise);
        variance.error += stepwise * Arithmetic::new(reduction.element.scalar, 0.0).smallest;
        let far = centre.value.abs() > FAR_MEAN * variance.value.sqrt();
        if op.centres() {
            // The error of a running mean multiplies every deviation, while that of a mean taken
            // in a pass of its own adds only its square.
            let (off, deviation) = (mean.error, census.sum(|x| (x - mean.value).abs()) / divisor);
            let met = variance.value.sqrt().min((2.0 + passes.len.log2()) * deviation);
            let coarse =
                variance.value.sqrt() > 64.0 * ulp.min(f32::EPSILON.into()) * mean.value.abs();
            let either_way = if coarse {
                (4.0 * off * met).min(MAX_SHORTFALL * variance.value)
            } else {
                4.0 * off * (met + off)
            };
            variance.error += either_way;
            variance.lean = 4.0 * off * (met + off) - either_way;
            // For such a line, the mean square less the squared mean is a sound formula too.
            if !far || variance.value == 0.0 || !reduction.fused.shifted {
                let cancelled = squares(0.0).blurred(steps + 4.0 * ulp + stepwise).error;
                variance.error = variance.error.max(cancelled + 4.0 * off * mean.value.abs());
            }
        }
        let traits = Traits::default().with(Traits::SHIFTED, far);
        if !op.is_weighted() {
            let loose =
                variance.value > 0.0 && variance.relative_error() > 2.0 * MAX_RELATIVE_ERROR;
            return if loose {
                Err(TOO_LOOSE)
            } else {
                Ok(Self { centre, total: variance, traits, ..self })
            };
        }
        let eps = match passes.eps {
            Some(eps) if eps < smallest => Estimate::new(eps, eps),
            // A kernel in f64 may write eps as an f32 constant.
            Some(eps) => Estimate::new(eps, eps * (ulp.max(f32::EPSILON.into()) + stepwise)),
            None if census.values().all(|x| x == 0.0) => {
                return Ok(Self { total: variance, traits: Traits::TINY, ..self });
            }
            None => Estimate::new(Eps::LARGEST / 2.0, Eps::LARGEST / 2.0),
        };
        let under = Estimate::new(variance.value + eps.value, variance.error + eps.error);
        let (root, doubt) = (under.value.sqrt() + passes.after_root, under.relative_error());
        if doubt > MAX_RELATIVE_ERROR + if far { MAX_SHORTFALL } else { 0.0 }
            || root * root < smallest
        {
            return Err(TOO_LOOSE);
        }
        let [larger, smaller] = [-doubt, doubt + variance.lean / under.value]
            .map(|by| ((1.0 + by).powf(-0.5) - 1.0).abs());
        Ok(Self {
            centre,
            scale: Estimate::exact(1.0 / root).blurred(1.2 * larger.max(smaller) + steps),
            total: variance,
            traits: traits.with(Traits::TINY, variance.value < 100.0 * eps.value),
            ..self
        })
    }

    /// A further output of the line.
    pub fn named(&self, name: &str) -> Option<Estimate> {
        match name {
            // A kernel's maximum may skip NaN.
            "max" if self.centre.value.is_nan() => None,
            "mean" | "max" => Some(self.centre),
            "rstd" => Some(self.scale).filter(|scale| scale.value != 0.0),
            _ => Some(self.total),
        }
    }

    /// The result for an element `x`, before its weight and its bias.
    pub fn normalised(&self, reduction: &Reduction, x: f64) -> Option<Estimate> {
        let Self { centre, scale, total, arithmetic, .. } = *self;
        let (away, rounding) =
            (x - centre.value, 2.0 * arithmetic.ulp * (x.abs() + centre.value.abs()));
        let estimate = match reduction.op.finish() {
            _ if total.value.is_nan() => Estimate::NAN,
            Finish::LogShare => Estimate::new(x - total.value, total.error + rounding),
            // exp(x - logsumexp) has the logarithm's error as well.
            Finish::Share => Estimate::exact(away.exp() * scale.value).blurred(
                self.exp_error(x, centre.value) + scale.relative_error().max(total.error.exp_m1()),
            ),
            _ => Estimate::new(away * scale.value, (centre.error + rounding) * scale.value)
                .blurred(scale.relative_error()),
        };
        // Many kernels round this to the input's type before they apply the weight.
        estimate.stored(reduction.element.scalar)
    }

    /// A normalised result times its weight, plus its bias.
    pub fn weighted(
        reduction: &Reduction,
        normalised: Estimate,
        [weight, bias]: [f64; 2],
    ) -> Estimate {
        let product = normalised.value * weight;
        let rounding = if bias == 0.0 {
            0.0
        } else {
            ulp(reduction.element.scalar) * (product.abs() + bias.abs())
        };
        Estimate::new(product + bias, normalised.error * weight.abs() + rounding)
    }
}
