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
use crate::model::case::Case;
use crate::model::element::Scalar;
use crate::model::fused::Reference;
use crate::model::input::Input;
use crate::model::lines::{LineSet, Lines};
use crate::model::operator::{Gives, Reduction};
use crate::model::outcome::Traits;
use crate::model::plan::{Arg, Cells, Contents, Plan};
use crate::oracle::expectation::Expectation;
use crate::oracle::expected::{TOO_LOOSE, Unsound};
use crate::system::process::{Child, Exit, pass};
use crate::system::tool::PYTHON;

/// The file may import PyTorch.
const LOAD_TIME: Duration = Duration::from_secs(50);
/// The time for a line, and for each of its elements, over which a function may well loop.
const CALL_TIME: Duration = Duration::from_secs(10);
const ELEMENT_TIME: Duration = Duration::from_micros(5);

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

fn magnitude<'a>(values: impl IntoIterator<Item = &'a f64>) -> f64 {
    values
        .into_iter()
        .filter(|value| value.is_finite())
        .fold(1.0, |most, value| most.max(value.abs()))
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
        let request = json!({ "file": file.to_string_lossy(), "source": source, "name": name });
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

    fn line(
        &mut self,
        reduction: &Reduction,
        case: &Case,
        plan: &Plan,
        set: &LineSet,
    ) -> Result<Known, String> {
        let line = values(&case.input, reduction.element.scalar, 0, set);
        let (scalars, arrays) = further_inputs(reduction, case, plan, set);
        let width = |cells: Cells| if cells.each { set.len } else { cells.count / case.shape.lines() } as usize;
        let main = plan.values.map(|cells| (self.reference.output.clone(), cells));
        let outputs = main
            .iter()
            .chain(&plan.further)
            .map(|(name, cells)| (name, width(*cells)))
            .collect_vec();
        let (len, Arithmetic { ulp: unit, steps, .. }) =
            (set.len as f64, Arithmetic::new(reduction.acc.scalar, 0.0));
        let request = json!({
            "len": set.len,
            "scalars": scalars,
            "arrays": arrays.iter().map(|array| array.0).collect_vec(),
            "outputs": outputs,
            "nudge": (steps + unit * len.min(1024.0)) / 4.0,
        });
        let sent = [&line]
            .into_iter()
            .chain(arrays.iter().map(|array| &array.1))
            .map(Vec::as_slice)
            .collect_vec();
        let count = outputs.iter().map(|output| 2 * output.1).sum();
        let numbers =
            self.ask(&request, &sent, CALL_TIME + ELEMENT_TIME * set.len as u32, count)?;
        // What happens inside is not known, so errors are taken to be those of the largest number in sight.
        let (mut rest, inputs) = (&numbers[..], magnitude(sent.iter().copied().flatten()));
        let added =
            if arrays.is_empty() { 0.0 } else { magnitude(sent[1..].iter().copied().flatten()) };
        let narrow = 2.0 * ulp(reduction.element.scalar);
        let output = |&(_, width): &(_, usize)| {
            let (values, spreads) =
                rest.split_off(..2 * width).expect("all were read").split_at(width);
            let floor = steps * inputs + (steps + unit * len) * magnitude(values) + narrow * added;
            let estimate = |(&value, &spread): (&f64, &f64)| match spread.is_finite() {
                true => Estimate { value, error: floor + 4.0 * spread + narrow * value.abs() },
                false => Estimate::NAN,
            };
            values.iter().zip(spreads).map(estimate).collect()
        };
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
        if lines.sets.iter().any(|set| set.len as f64 * ulp(reduction.acc.scalar) > 0.5) {
            return Ok(Err(TOO_LOOSE));
        }
        let mut line = |set: &LineSet| match set.len {
            0 => Ok(Known::Nothing),
            len => self.line(reduction, case, plan, set).map_err(|problem| {
                self.blame(&format!("fails on a line of {len} elements"), &problem)
            }),
        };
        let known: Vec<Known> = lines.sets.iter().map(&mut line).try_collect()?;
        let output = super::Output::new(reduction, &case.input, plan, None);
        let total = |known| {
            (reduction.gives == Gives::Total).then(|| output.at(known, 0, 0))?.map(Into::into)
        };
        let totals = known.iter().map(total).collect();
        let defined = |known: &Known| match known {
            Known::Listed(outputs) => outputs[0].iter().any(|it| !it.value.is_nan()),
            _ => false,
        };
        if case.shape.elements() > 0 && !known.iter().any(defined) {
            return Ok(Err("the reference gives NaN"));
        }
        Ok(Expectation { lines, totals, known, traits: Traits::default() }
            .unless_undefined(reduction))
    }
}
