//! Asks a target's `reference` what is right, in a Python process of its own.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};
use std::time::Duration;

use cust::memory::bytemuck;
use itertools::Itertools;
use serde_json::{Map, Value, json};

use super::Known;
use super::estimate::{Arithmetic, Estimate, ulp};
use super::statistics::SUBNORMAL;
use crate::model::case::Case;
use crate::model::element::Scalar;
use crate::model::fused::Reference;
use crate::model::input::Input;
use crate::model::lines::{LineSet, Lines};
use crate::model::operator::{Gives, NanPolicy, Reduction};
use crate::model::outcome::Traits;
use crate::model::plan::{Arg, Cells, Contents, Plan};
use crate::oracle::expectation::Expectation;
use crate::oracle::expected::{TOO_LOOSE, Unsound};
use crate::system::process::{Child, Exit, pass};
use crate::system::tool::PYTHON;

/// The file may import PyTorch.
const LOAD_TIME: Duration = Duration::from_secs(50);
/// The time for a line, and for each of its elements, over which a function may well loop in each of
/// some fifteen calls.
const CALL_TIME: Duration = Duration::from_secs(10);
const ELEMENT_TIME: Duration = Duration::from_micros(100);
/// A kernel whose `acc` is not stated may add this many terms in turn in its 16-bit type.
const NARROW_ADDITIONS: f64 = 16.0;

pub struct Function {
    reference: Reference,
    child: Child,
    channel: BufReader<UnixStream>,
}

fn values(input: &Input, scalar: Scalar, operand: usize, set: &LineSet) -> Vec<f64> {
    let sequence = input.sequence(set.first, operand);
    (0..set.len).map(|at| scalar.float(sequence.at(scalar, input.phase, at))).collect()
}

type Named<'a> = (&'a str, Vec<f64>);

/// The scalars and the arrays that go with a line.
fn further_inputs<'a>(
    reduction: &Reduction,
    case: &Case,
    plan: &'a Plan,
    set: &LineSet,
) -> (Map<String, Value>, Vec<Named<'a>>) {
    let params = case.variant.params.iter().map(|(name, value)| (name.clone(), json!(value)));
    let eps = reduction.fused.eps.of(&case.input).map(|eps| ("eps".into(), json!(eps)));
    let (mut scalars, mut arrays): (Map<_, _>, _) = (params.chain(eps).collect(), Vec::new());
    let number = |scalar: Scalar, bits| {
        if scalar.is_float() { json!(scalar.float(bits)) } else { json!(scalar.integer(bits)) }
    };
    for (name, arg) in &plan.given {
        match *arg {
            Arg::Value { element, bits } => {
                _ = scalars.insert(name.clone(), number(element.scalar, bits))
            }
            Arg::Buffer { buffer, .. } => {
                let (buffer, scalar) = (&plan.buffers[buffer], plan.buffers[buffer].element.scalar);
                match &buffer.contents {
                    Contents::Formula(labels) if buffer.role == "label" => {
                        let label = labels.sequence(set.first, 0).at(scalar, 0, 0);
                        scalars.insert(name.clone(), number(scalar, label));
                    }
                    Contents::Formula(own) => arrays.push((&**name, values(own, scalar, 0, set))),
                    &Contents::Input { operand } => {
                        arrays.push((name, values(&case.input, scalar, operand, set)))
                    }
                    _ => {}
                }
            }
            _ => {}
        }
    }
    (scalars, arrays)
}

/// The relative errors of a function on lines of `len` elements, as `tolerance.py` reads them.
fn precision(reduction: &Reduction, len: u64) -> Value {
    let (element, acc, len) = (reduction.element.scalar, reduction.acc.scalar, len as f64);
    let (unit, narrow) = (ulp(acc).min(ulp(Scalar::F32)), acc.bytes() == 2);
    let step = if narrow { ulp(acc) } else { Arithmetic::of(reduction, len).stepwise };
    let additions = if reduction.fused.acc_stated { len } else { len.min(NARROW_ADDITIONS) };
    json!({
        "unit": unit,
        "step": step,
        "drift": (len * unit).max(additions * ulp(acc)) / 2.0,
        "half": acc == Scalar::F16 || element == Scalar::F16 && !reduction.fused.acc_stated,
    })
}

/// What is out of the ordinary in a line, or why it cannot be judged.
fn traits(reduction: &Reduction, line: &[f64]) -> Result<Traits, Unsound> {
    let any = |test: &dyn Fn(f64) -> bool| line.iter().any(|&x| test(x));
    let smallest = Arithmetic::new(reduction.element.scalar, 0.0).smallest;
    let infinite = any(&f64::is_infinite);
    if reduction.fused.acc_stated && line.len() as f64 * ulp(reduction.acc.scalar) > 0.5 {
        return Err(TOO_LOOSE);
    } else if infinite && !reduction.infinities {
        return Err("the input holds an infinity, which the target rules out");
    } else if !reduction.subnormals && any(&|x| x != 0.0 && x.abs() < smallest) {
        return Err(SUBNORMAL);
    }
    Ok(Traits::default().with(Traits::INFINITE, infinite).with(Traits::NAN, any(&f64::is_nan)))
}

impl Function {
    /// An error says what is wrong with the reference.
    pub fn start(reference: &Reference) -> Result<Self, String> {
        let broken = |error: io::Error| format!("cannot start Python for the `reference`: {error}");
        let mut command = Command::new(PYTHON.find()?);
        let (ours, theirs) = UnixStream::pair().map_err(broken)?;
        command
            .args(["-B", "-c", include_str!("function.py")])
            .stdin(Stdio::null())
            .stdout(Stdio::null());
        pass(&mut command, "FOLDFUZZ_CHANNEL", theirs.into());
        let child = Child::spawn(command).map_err(broken)?;
        let mut function =
            Self { reference: reference.clone(), child, channel: BufReader::new(ours) };
        let Reference { file, source, name, .. } = reference;
        let request = json!({
            "reference": { "file": file.to_string_lossy(), "source": source, "name": name },
            "tolerance": include_str!("tolerance.py"),
        });
        function
            .ask(&request, &[], LOAD_TIME, 0)
            .map_err(|problem| function.blame("cannot be loaded", &problem))?;
        Ok(function)
    }

    fn blame(&self, how: &str, problem: &str) -> String {
        format!(
            "the reference {}:{} {how}: {problem}",
            self.reference.file.display(),
            self.reference.name
        )
    }

    /// Sends a request and its arrays, and reads `count` numbers back.
    fn ask(
        &mut self,
        request: &Value,
        arrays: &[&[f64]],
        time: Duration,
        count: usize,
    ) -> Result<Vec<f64>, String> {
        let mut exchange = || {
            let stream = self.channel.get_mut();
            stream.set_read_timeout(Some(time))?;
            stream.write_all(format!("{request}\n").as_bytes())?;
            arrays.iter().try_for_each(|array| stream.write_all(bytemuck::cast_slice(array)))?;
            let (mut line, mut numbers) = (String::new(), vec![0.0; count]);
            self.channel.read_line(&mut line)?;
            if let Some(problem) = serde_json::from_str::<Option<String>>(&line)? {
                return Ok(Err(problem));
            }
            self.channel.read_exact(bytemuck::cast_slice_mut(&mut numbers)).map(|()| Ok(numbers))
        };
        exchange().unwrap_or_else(|error: io::Error| {
            Err(match (error.kind(), self.child.wait(Duration::from_secs(1), None)) {
                (_, Some(Exit::Signal(name))) => format!("it died of {name}"),
                (_, Some(Exit::Code(code))) => format!("it exited with {code}"),
                (ErrorKind::WouldBlock, None) => {
                    format!("it did not return within {} s", time.as_secs())
                }
                (_, None) => error.to_string(),
            })
        })
    }

    /// Asks for the results of the lines of a set, which hold the values of `line`.
    fn line(
        &mut self,
        reduction: &Reduction,
        (case, plan): (&Case, &Plan),
        set: &LineSet,
        line: &[f64],
    ) -> Result<Known, String> {
        let (scalars, arrays) = further_inputs(reduction, case, plan, set);
        let width = |cells: Cells| if cells.each { set.len } else { cells.count / case.shape.lines() } as usize;
        let main = plan.values.map(|cells| (self.reference.output.clone(), cells));
        let outputs = main
            .iter()
            .chain(&plan.further)
            .map(|(name, cells)| (name, width(*cells)))
            .collect_vec();
        let request = json!({
            "len": set.len,
            "scalars": scalars,
            "arrays": arrays.iter().map(|array| array.0).collect_vec(),
            "outputs": outputs,
            "precision": precision(reduction, set.len),
        });
        let sent = [line].into_iter().chain(arrays.iter().map(|array| &*array.1)).collect_vec();
        let count: usize = outputs.iter().map(|output| output.1).sum();
        let numbers =
            self.ask(&request, &sent, CALL_TIME + ELEMENT_TIME * set.len as u32, 3 * count)?;
        let narrow = 2.0 * ulp(reduction.element.scalar);
        let mut estimates = (0..count).map(|at| {
            let [value, below, above] = [0, 1, 2].map(|part| numbers[part * count + at]);
            let due = !value.is_nan() || reduction.nan == Some(NanPolicy::Propagate);
            let error = below.min(above) + narrow * value.abs();
            (due && !below.is_nan()).then_some(Estimate { value, error, lean: above - below })
        });
        let output = |&(_, width): &(_, usize)| estimates.by_ref().take(width).collect();
        Ok(Known::Listed(outputs.iter().map(output).collect()))
    }

    /// As [`expect`](crate::oracle::expect). The outer error says what is wrong with the reference.
    pub fn expect(
        &mut self,
        reduction: &Reduction,
        case: &Case,
        plan: &Plan,
    ) -> Result<Result<Expectation, Unsound>, String> {
        let lines = Lines::new(&case.shape, &case.input);
        let (mut known, mut all) = (Vec::new(), Traits::default());
        for set in &lines.sets {
            let line = values(&case.input, reduction.element.scalar, 0, set);
            let own = match traits(reduction, &line) {
                Ok(own) => own,
                Err(reason) => return Ok(Err(reason)),
            };
            all |= own;
            known.push(
                if line.is_empty() || own.contains(Traits::NAN) && reduction.nan.is_none() {
                    Known::Nothing
                } else {
                    self.line(reduction, (case, plan), set, &line).map_err(|problem| {
                        self.blame(&format!("fails on a line of {} elements", set.len), &problem)
                    })?
                },
            );
        }
        let output = super::Output::new(reduction, &case.input, plan, None);
        let total = |known| {
            (reduction.gives == Gives::Total).then(|| output.at(known, 0, 0))?.map(Into::into)
        };
        let totals = known.iter().map(total).collect();
        let judged = |known: &Known| match known {
            Known::Listed(outputs) => {
                (0..outputs[0].len() as u64).any(|at| output.at(known, 0, at).is_some())
            }
            _ => false,
        };
        if case.shape.elements() > 0 && !known.iter().any(judged) {
            return Ok(Err("the reference has no finite result for these values"));
        }
        Ok(Expectation { lines, totals, known, traits: all }.unless_undefined(reduction))
    }
}
