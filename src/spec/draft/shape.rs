//! Guesses how a kernel is built and launched: its macros, its groups and the group sizes it allows.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::flow::Flow;
use super::signature::{Purpose, Signature, names_wg, scalar_meaning};
use super::tokens::{self, is_name, mentions, mentions_any, regex};
use super::unit::{Definition, Unit};

const WARP: u64 = 32;

/// Few enough that a kernel which strides over its input takes many steps.
const STRIDING_GROUPS: u64 = 64;

#[derive(Debug, Default)]
pub struct LaunchGuess {
    /// The macros that the build must set, each with its value as an expression.
    pub macros: BTreeMap<String, String>,
    pub groups: String,
    pub why_groups: String,
    /// Preconditions that the code states, each with its reason.
    pub require: Vec<(String, String)>,
}

struct Reader<'a> {
    unit: &'a Unit,
    flow: &'a Flow<'a>,
    signature: &'a Signature,
    /// The values of template parameters and scalar arguments.
    given: BTreeMap<String, String>,
    shape: LaunchGuess,
}

/// `given` holds the values of the template's parameters and of the scalar arguments.
pub fn guess(
    unit: &Unit,
    kernel: &Definition,
    flow: &Flow,
    signature: &Signature,
    given: BTreeMap<String, String>,
) -> LaunchGuess {
    let mut reader = Reader { unit, flow, signature, given, shape: LaunchGuess::default() };
    reader.open_macros(kernel);
    reader.group_size(kernel);
    reader.groups();
    reader.shape
}

impl Reader<'_> {
    /// Whether the build may set this macro.
    fn is_open(&self, name: &str) -> bool {
        let is_variable = self.unit.code.contains(&format!(" {name} = "))
            || self.unit.declarations(name).any(|after| [",", ")", ";", ">"].contains(&after));
        let is_free = is_name(name) && !self.unit.names.contains_key(name) && !is_variable;
        is_free || self.unit.defaults.contains(name)
    }

    /// A text, and after it what each of its macros and constants stands for.
    fn with_definitions(&self, text: &str) -> String {
        let mut definitions = text.split(' ').filter_map(|word| self.unit.names.get(word));
        format!("{text} {}", definitions.join(" ; "))
    }

    /// Sets the macros that the source leaves to the build.
    fn open_macros(&mut self, kernel: &Definition) {
        let text = self.with_definitions(&format!("{} {} ;", kernel.head, self.flow.text));
        // What follows `.` or `::` is a member, and what comes before `(` a function.
        let words = text.split(' ').tuple_windows().filter(|(before, _, after)| {
            ![".", "::"].contains(before) && !["(", "."].contains(after)
        });
        for name in words.map(|words: (_, &str, _)| words.1).filter(|word| is_name(word)).unique() {
            let meaning =
                scalar_meaning(name).filter(|_| !name.starts_with("CLK_") && self.is_open(name));
            let is_missing = !self.unit.names.contains_key(name);
            if let Some(value) =
                meaning.filter(|&value| value == "wg" || is_missing && name == name.to_uppercase())
            {
                self.shape.macros.insert(name.into(), value.into());
            }
        }
    }

    /// What the target file gives a template parameter, an argument or a macro.
    fn set(&self, word: &str) -> Option<String> {
        self.given.get(word).or(self.shape.macros.get(word)).cloned()
    }

    /// The value of a constant or of the group size, as an expression of a target file.
    fn fixed(&self, word: &str) -> Option<String> {
        let constant =
            || self.unit.constant(word).or_else(|| self.unit.constant(self.flow.only_value(word)?));
        match word {
            "$WG" | "$ITEM" => Some("wg".into()),
            _ => self.set(word).or_else(|| constant().map(|value| value.to_string())),
        }
    }

    /// The factors that a word stands for, looking through a variable such as `stride = 2 * $WG`.
    fn factors(&self, word: &str) -> Option<Vec<String>> {
        self.fixed(word).map(|value| vec![value]).or_else(|| {
            let product = self.flow.only_value(word).filter(|text| !mentions(text, "$ITEM"))?;
            product.split(" * ").map(|factor| self.fixed(factor)).collect()
        })
    }

    fn follows_wg(&self, text: &str) -> bool {
        self.with_definitions(text).split(' ').any(|word| self.set(word).is_some_and(|v| v == "wg"))
    }

    fn require(&mut self, condition: String, reason: impl Into<String>) {
        self.shape.require.push((condition, reason.into()));
    }

    /// Ties the group size to a constant: through the build if that may set it, else by `require`.
    fn bind(&mut self, text: &str, sign: &str, reason: String) {
        let value = self.fixed(text);
        if self.follows_wg(text) {
            return;
        }
        if !text.contains(' ') && self.is_open(text) {
            self.shape.macros.insert(text.into(), "wg".into());
        } else if let Some(value) = value {
            self.require(format!("wg {sign} {value}"), reason);
        }
    }

    fn group_size(&mut self, kernel: &Definition) {
        let flow = self.flow;
        let attributes = tokens::calls(&kernel.head);
        let attribute = |name| attributes.iter().find(|call| call.0 == name)?.1.first();
        if let Some(size) = attribute("reqd_work_group_size") {
            return self.bind(size, "==", "reqd_work_group_size fixes the group size".into());
        }
        if let Some(size) = attribute("__launch_bounds__") {
            self.bind(size, "<=", "__launch_bounds__ limits the block size".into());
        }
        let arrays = regex!(r"\b(?:__local|local|__shared__) [\w ]*?(\w+) \[ ([^\]]+) \]");
        let arrays = arrays.captures_iter(&flow.text).map(|found| found.extract().1).collect_vec();
        // A constant that only sizes arrays is a capacity; one that the code computes with is the size.
        let code = regex!(r"\b(?:__local|local|__shared__) [^;]*;").replace_all(&flow.text, "");
        let sign = |size: &str| {
            let computes = is_name(size) && mentions(&code, size);
            if flow.mentions("$WG") && !computes { "<=" } else { "==" }
        };
        let constants = flow.text.split(' ').unique().filter(|word| names_wg(word));
        let constants =
            constants.filter(|word| self.fixed(word).is_some() && !self.given.contains_key(*word));
        if let Some(name) = constants.collect_vec().first() {
            let sign = if name.to_lowercase().starts_with("max") { "<=" } else { sign(name) };
            return self.bind(name, sign, format!("the source sets {name}"));
        }
        for [name, size] in arrays.into_iter().unique_by(|array| array[1]) {
            let reason = format!("`{name}` has {} cells", size.replace(' ', ""));
            let uses = flow.uses(name);
            let is_per_lane =
                uses.writes.iter().any(|at| mentions(at, "$LANE") && !at.contains(['/', '>']));
            match self.unit.constant(size) {
                Some(cells @ 2..WARP) if !is_per_lane && flow.text.contains("shfl") => {
                    self.require(format!("wg <= {}", cells * WARP), reason + ", one for each warp");
                }
                Some(cells) if is_per_lane && uses.doubles() => {
                    let reason = reason + ", two for each work-item";
                    self.bind(&(cells / 2).to_string(), sign(size), reason);
                }
                _ if is_per_lane => self.bind(size, sign(size), reason),
                _ => {}
            }
        }
    }

    /// The factors of the elements that one group covers, from a product such as `$GROUP * $WG * 2`.
    fn tile(&self) -> Option<Vec<String>> {
        let text = regex!(r"\( ([\w$]+(?: \* [\w$]+)*) \)").replace_all(&self.flow.text, "$1");
        let products = regex!(r"[\w$]+(?: \* [\w$]+)*").find_iter(&text).filter_map(|product| {
            let factors = product.as_str().split(" * ").collect_vec();
            let is_start = factors.contains(&"$GROUP") || factors.contains(&"$ITEM");
            let others = factors.iter().filter(|&&factor| factor != "$GROUP");
            let values: Vec<_> = others.map(|it| self.factors(it)).collect::<Option<_>>()?;
            (is_start && !values.is_empty()).then(|| values.concat())
        });
        products.max_by_key(Vec::len).map(|factors| factors.into_iter().sorted().collect())
    }

    fn groups(&mut self) {
        let (flow, signature) = (self.flow, self.signature);
        let size = signature.find(Purpose::Size);
        let bounds = size.map(|size| flow.fed_by(&[&size.name])).unwrap_or_default();
        let conditions =
            regex!(r"\bfor \( [^;]*;([^;]*);|\bwhile \(([^;{]*)").captures_iter(&flow.text);
        let mut conditions = conditions.map(|found| found.extract::<1>().1[0]);
        let loops = conditions.any(|condition| mentions_any(condition, &bounds));
        let results = signature.parameters.iter().filter(|p| p.role != Purpose::Local);
        let mut results = results.filter(|p| !p.uses.writes.is_empty()).peekable();
        let has_one_cell = results.peek().is_some()
            && results.all(|p| !p.uses.accumulates && p.uses.writes.iter().all(|at| at == "0"));
        let is_alone = has_one_cell || !(flow.mentions("$GROUP") || flow.mentions("$ITEM"));
        let tile = self.tile().unwrap_or(vec!["wg".into()]).join(" * ");
        let whole = if tile.contains(' ') { format!("({tile})") } else { tile.clone() };
        (self.shape.groups, self.shape.why_groups) = if is_alone {
            ("1".into(), "one group makes the whole result".into())
        } else if loops && flow.mentions("$GRID") {
            let groups = format!("min(cdiv(size, {tile}), {STRIDING_GROUPS})");
            (groups, "the groups share out any size".into())
        } else {
            (format!("cdiv(size, {tile})"), format!("each group takes {tile} elements"))
        };
        let untold = "no argument tells the kernel the size";
        match (is_alone, size) {
            (true, None) => self.require(format!("size == {tile}"), untold),
            (false, None) => self.require(format!("size % {whole} == 0"), untold),
            (true, _) if !loops => self.require(format!("size <= {tile}"), "no loop covers more"),
            _ => {}
        }
        if !["$LANE", "$ITEM", "$GROUP"].iter().any(|place| flow.mentions(place)) {
            self.require("wg == 1".into(), "the kernel never asks which work-item it is");
        }
        if is_alone && size.is_some() && signature.find(Purpose::Out).is_none() {
            self.require("size > 0".into(), "the result takes the place of the first element");
        }
    }
}
