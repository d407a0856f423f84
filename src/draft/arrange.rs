//! Given how a kernel reduces one line in one group, finds its shape and how it is launched.

use std::cmp::Reverse;

use anyhow::Result;
use itertools::{Itertools, chain, iproduct};

use super::description::{Description, Initial, times};
use super::experiment::Point;
use super::grade::starts_right;
use super::lab::{Lab, Score};
use super::line::{Line, SHORT, look};
use super::recognise::Skew;
use crate::model::operator::Gives;
use crate::model::shape::{Form, Shape};

/// More elements than one group takes, unless it loops until the input ends.
const LONG: u64 = 1 << 16;

/// A description, and the points at which it explained the kernel.
#[derive(Clone)]
pub struct Fit {
    pub description: Description,
    pub points: Vec<Point>,
    /// The share of the points of its first group size that it explained, in percent.
    pub share: usize,
}

impl Fit {
    fn new(description: Description, score: &Score, tried: &[Point]) -> Option<Self> {
        let points = score.passed(tried);
        let count =
            |points: &[Point]| points.iter().filter(|it| it.shape.wg == tried[0].shape.wg).count();
        let share = 100 * count(&points) / count(tried);
        (!points.is_empty()).then_some(Self { description, points, share })
    }
}

/// A way to launch a description.
type Launcher = Box<dyn Fn(&mut Description)>;

fn in_groups(groups: String) -> Launcher {
    Box::new(move |it| (it.groups, it.grid) = (groups.clone(), None))
}

struct Arranger<'a, 'b> {
    lab: &'a mut Lab<'b>,
    line: &'a Line,
    /// The line's group size, and another that works, if there is one.
    wgs: Vec<u64>,
}

/// The best description that a line leads to.
pub fn arrange(lab: &mut Lab, line: &Line) -> Result<Option<Fit>> {
    let mut arranger = Arranger { lab, line, wgs: vec![line.point.shape.wg] };
    let single = arranger.simplify()?;
    arranger.add_wg(&single)?;
    if single.form == Form::Segments {
        return arranger.lines(&single, Form::Segments);
    }
    // A pass that halves the array leaves as many cells however it is cut.
    if single.gives == Gives::Total && single.cells.contains("size") {
        return arranger.cut(&single);
    }
    let joins = single.gives == Gives::Total
        && single.results != single.input()
        && single.op.has_partial_results();
    if joins && let Some(fit) = arranger.partials(&single, false)? {
        return Ok(Some(fit));
    } else if let Some(rows) = arranger.lines(&single, Form::Rows)? {
        return Ok(Some(arranger.along_axis(&rows)?.unwrap_or(rows)));
    } else if let Some(columns) = arranger.lines(&single, Form::Axis)? {
        return Ok(Some(columns));
    } else if joins
        && single.args[single.results].initial == Initial::Poison
        && let Some(fit) = arranger.partials(&single, true)?
    {
        return Ok(Some(fit));
    }
    arranger.one_result(&single, joins)
}

impl Arranger<'_, '_> {
    /// The line's description, with 1 for the scalars that have no effect on it.
    fn simplify(&mut self) -> Result<Description> {
        let Line { description, point, free } = self.line;
        let mut simplest = description.clone();
        for slots in chain([&free[..]], free.chunks(1)).filter(|slots| !slots.is_empty()) {
            let simpler = simplest.with_terms(slots, "1");
            if look(self.lab, &simpler, *point)? == Some(Skew::NONE) {
                simplest = simpler;
                if slots.len() == free.len() {
                    break;
                }
            }
        }
        Ok(simplest)
    }

    /// The length of the first line in groups of `wg`. One that is not short must fill its group.
    fn size(&self, wg: u64) -> u64 {
        let Shape { size, wg: first, .. } = self.line.point.shape;
        if size <= SHORT { size } else { size * wg / first }
    }

    fn add_wg(&mut self, single: &Description) -> Result<()> {
        let shape = self.line.point.shape;
        // A kernel may loop for ever in a group that is smaller than a warp.
        for wg in [shape.wg / 4, shape.wg / 2, 2 * shape.wg].into_iter().filter(|&wg| wg >= 32) {
            if look(self.lab, single, shape.resized(self.size(wg), wg).into())? == Some(Skew::NONE)
            {
                self.wgs.push(wg);
                break;
            }
        }
        Ok(())
    }

    /// Makes the change to one scalar or to the launch that explains the most, for as long as one helps.
    fn climb(
        &mut self,
        start: Description,
        points: &[Point],
        terms: &[String],
        launchers: &[Launcher],
    ) -> Result<(Description, Score)> {
        let mut slots = start.open_counts();
        let failures = self.lab.failures();
        let mut best = (start.clone(), self.lab.score(&start, points)?);
        if self.lab.failures() > failures && best.1.total() == 0 {
            return Ok(best);
        }
        loop {
            let (from, before) = (best.0.clone(), best.1.total());
            let changes = iproduct!(slots.clone(), terms)
                .filter(|&(slot, term)| from.slots[slot].term != *term);
            let changes = changes.map(|(slot, term)| (Some(slot), from.with_term(slot, term)));
            for (slot, candidate) in changes.chain(launchers.iter().map(|it| (None, from.with(it))))
            {
                if best.1.is_perfect() {
                    return Ok(best);
                } else if slot.is_some_and(|slot| !slots.contains(&slot)) {
                    continue;
                }
                let failures = self.lab.failures();
                let score = self.lab.score(&candidate, points)?;
                if score.total() > best.1.total() {
                    best = (candidate, score);
                } else if self.lab.failures() > failures {
                    // The scalar's other values would most likely crash too.
                    slots.retain(|&other| Some(other) != slot);
                }
            }
            if best.1.total() == before {
                return Ok(best);
            }
        }
    }

    /// Of the candidates that explain the most points, the one with the fewest groups that also
    /// explains the `large` point. Also says whether any passed in more than one group.
    fn best_launch(
        &mut self,
        candidates: Vec<Description>,
        points: &[Point],
        large: Shape,
    ) -> Result<(Description, Score, bool)> {
        let groups = |it: &Description, point: Point| point.value(it, "groups").unwrap_or(0);
        let (mut scored, mut several) = (Vec::new(), false);
        for candidate in candidates {
            let score = self.lab.score(&candidate, points)?;
            several |= score.passed(points).iter().any(|&point| groups(&candidate, point) > 1);
            scored.push((candidate, score));
        }
        let mut tied = scored.into_iter().max_set_by_key(|it| it.1.passed(points).len());
        tied.sort_by_key(|it| {
            self.wgs.iter().map(|&wg| groups(&it.0, Shape { wg, ..large }.into())).sum::<u64>()
        });
        let (failures, mut chosen) = (self.lab.failures(), 0);
        for (at, (candidate, _)) in tied.iter().enumerate().filter(|_| several) {
            if self.lab.failures() == failures && self.lab.confirms(candidate, &[large.into()])? {
                chosen = at;
                break;
            }
        }
        let (description, score) = tied.swap_remove(chosen);
        Ok((description, score, several))
    }

    fn whole_points(&self) -> Vec<Point> {
        let sizes = |wg: u64| {
            let full = [1, 2, 4, 8, 32].map(|groups| groups * wg);
            chain!(full, [4, 5, 40].map(|groups| groups * wg + SHORT), [self.size(wg)])
        };
        let shapes =
            self.wgs.iter().flat_map(|&wg| sizes(wg).map(move |size| Shape::new(size, wg)));
        shapes.unique().map(Point::from).collect()
    }

    /// The best way to cut one array among groups, if the kernel works in more than one.
    fn cut(&mut self, description: &Description) -> Result<Option<Fit>> {
        let for_each_item = ["steps", "64", "32", "16", "8", "4", "3", "2", "1"];
        let shares = chain(
            for_each_item.map(|count| times(&[count, "wg"])),
            [4096, 2048, 1024, 512, 256].map(|count| count.to_string()),
        );
        let candidate = |share: String| {
            description.with(|it| {
                it.groups = format!("cdiv(size, {share})");
                it.steps = if share.contains("steps") { &[1, 4, 256] } else { &[] };
                if !it.tells("size") {
                    it.require.push(format!("size % ({share}) == 0").replace("(wg)", "wg"));
                }
            })
        };
        let (points, large) = (self.whole_points(), Shape::new(LONG, self.wgs[0]));
        // The build may have told a kernel that loops how many groups there are.
        let fixed = self
            .lab
            .instance
            .constants
            .iter()
            .map(|count| description.with(in_groups(count.to_string())));
        let candidates = chain(shares.map(candidate), fixed).collect();
        let (best, score, several) = self.best_launch(candidates, &points, large)?;
        Ok(Fit::new(best, &score, &points).filter(|_| several))
    }

    /// One array, of which each group leaves results of its own. With `searching`, scalars may be
    /// told about the launch.
    fn partials(&mut self, single: &Description, searching: bool) -> Result<Option<Fit>> {
        let mut description = single.with(|it| it.cells = times(&["groups", &it.cells]));
        let terms =
            ["groups", "groups * wg", "wg", "cdiv(size, groups)", "cdiv(size, groups * wg)"];
        let (terms, points) = (terms.map(String::from), self.whole_points());
        if searching {
            description.groups = "cdiv(size, 4 * wg)".into();
            description = self.climb(description, &points, &terms, &[])?.0;
        }
        let told = single.slots.iter().filter(|slot| slot.term.contains("size")).count();
        let accumulates = single.args[single.results].initial != Initial::Poison;
        if !searching && (told > 1 || accumulates || single.op.is_arg()) {
            // All the work may be the first group's, or all groups may add to its cell. The positions
            // that groups find in further rows would pass for candidates that lose.
            let wg = self.wgs[0];
            let first = single.with(in_groups("32".into()));
            let runs = self.lab.observe(&first, &[Shape::new(32 * wg, wg).into()])?.concat();
            if runs.iter().all(|run| starts_right(&first, run)) {
                return Ok(None);
            }
        }
        let Some(fit) = self.cut(&description)? else { return Ok(None) };
        let (better, score) = self.climb(fit.description.clone(), &points, &terms, &[])?;
        Ok(if score.is_perfect() { Fit::new(better, &score, &points) } else { Some(fit) })
    }

    /// One array that leaves its results in one place, whether from many groups or from one.
    fn one_result(&mut self, single: &Description, joins: bool) -> Result<Option<Fit>> {
        let accumulates = single.args.iter().any(|arg| arg.initial != Initial::Poison);
        if joins
            && accumulates
            && let Some(fit) = self.cut(single)?
        {
            return Ok(Some(fit));
        }
        let (terms, points) =
            (["wg", "size", "cdiv(size, wg)", "1"].map(String::from), self.whole_points());
        let (mut description, score) = self.climb(single.clone(), &points, &terms, &[])?;
        self.tie_size(&mut description);
        if self.has_further_results(&description)? {
            return Ok(None);
        } else if accumulates {
            description.is_partial = true;
            description
                .doubts
                .push("no description explains the kernel in more than one group".into());
        }
        Ok(Fit::new(description, &score, &points))
    }

    /// Whether more groups, or a count above 1, have the kernel write more results. It then has lines or
    /// parts that no description explains, and one group alone would pass with those never tried.
    fn has_further_results(&mut self, description: &Description) -> Result<bool> {
        let mut changes = |description: &Description| {
            let runs = self.lab.observe(description, &[self.line.point])?.concat();
            anyhow::Ok(runs.iter().map(|run| run.buffers[description.results].changes()).max())
        };
        let (own, several) = (changes(description)?, description.with(in_groups("3".into())));
        let ones = several.ones().into_iter();
        for larger in chain([several.clone()], ones.map(|slot| several.with_term(slot, "3"))) {
            if changes(&larger)? > own {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// A kernel that is not told the length of a line takes only the one that it was found with.
    fn tie_size(&self, description: &mut Description) {
        let Shape { size, wg, .. } = self.line.point.shape;
        if !description.tells("size") && description.form != Form::Segments {
            let length = if size <= SHORT {
                size.to_string()
            } else {
                times(&[&(size / wg).to_string(), "wg"])
            };
            description.require.push(format!("size == {length}"));
        }
    }

    /// Shapes of several lines, in which no two dimensions are equal and either may be the larger.
    fn line_points(&self, form: Form, rows: Option<u64>) -> Vec<Point> {
        let wg = self.wgs[0];
        let (size, long) = (
            self.size(wg),
            if self.size(wg) <= SHORT { 2 * wg + SHORT } else { 3 * self.size(wg) },
        );
        let many = if size <= SHORT { size + 5 } else { 7 };
        let first = [
            (wg, size, 3, 2),
            (wg, size, many, 5),
            (wg, long, 2, 3),
            (wg, wg, 3, 4),
            (wg, size, 2, many),
        ];
        let others = self.wgs[1..].iter().map(|&wg| (wg, self.size(wg), 5, 3));
        let shape = |(wg, size, count, inner)| {
            let size = if form.is_ragged() { size * count + 1 } else { size };
            Shape::of(form, [size, wg, rows.unwrap_or(count), inner])
        };
        chain(first, others).map(shape).unique().map(Point::from).collect()
    }

    fn line_terms(&self, description: &Description) -> Vec<String> {
        let (counts, strides): (&[&str], &[&str]) = match description.form {
            Form::Axis => (
                &["rows", "rows * inner", "rows * size * inner"],
                &["inner", "size * inner", "size", "1"],
            ),
            Form::Rows => (&["rows", "rows * size"], &["size", "1"]),
            _ => (&["rows"], &["size", "1"]),
        };
        let widths = chain(description.widths(), ["1".into()]).collect_vec();
        let strides = iproduct!(strides, &widths).map(|(stride, width)| times(&[width, stride]));
        let own = self.line.description.slots.iter().map(|slot| slot.term.clone());
        let own = own.filter(|term| term.starts_with("size"));
        chain!(
            strides,
            own,
            counts.iter().map(|it| it.to_string()),
            ["wg".into(), "cdiv(size, wg)".into()]
        )
        .unique()
        .collect()
    }

    /// A group, a warp or a work-item for each line, and the usual grids of two sides.
    fn line_launchers(description: &Description) -> Vec<Launcher> {
        let lines = description.lines();
        let plain =
            [lines.clone(), format!("cdiv({lines}, wg / 32)"), format!("cdiv({lines}, wg)")];
        let grids: &[[&str; 2]] = match description.form {
            Form::Axis => &[["rows", "1"], ["inner", "rows"], ["cdiv(inner, wg)", "rows"]],
            _ => &[["1", "rows"]],
        };
        let on_grid = |&sides: &[&'static str; 2]| -> Launcher {
            let grid = (sides[1] != "1").then(|| sides.map(String::from));
            Box::new(move |it| (it.groups, it.grid) = (times(&sides), grid.clone()))
        };
        let by_elements = (description.form == Form::Segments).then(|| "cdiv(size, wg)".into());
        chain(plain, by_elements).map(in_groups).chain(grids.iter().map(on_grid)).collect()
    }

    /// The best that can be reached from any of the `starts`, with its launch, if it explains anything.
    fn reach(&mut self, starts: Vec<Description>, points: &[Point]) -> Result<Option<Fit>> {
        let (terms, launchers) = (self.line_terms(&starts[0]), Self::line_launchers(&starts[0]));
        let mut reached = Vec::new();
        for start in starts {
            reached.push(self.climb(start.with(&launchers[0]), points, &terms, &launchers)?);
            if reached.iter().any(|it| it.1.is_perfect()) {
                break;
            }
        }
        let best = reached.into_iter().min_by_key(|it| Reverse(it.1.passed(points).len()));
        let Some(fit) = best.and_then(|(best, score)| Fit::new(best, &score, points)) else {
            return Ok(None);
        };
        // More lines than two groups have work-items.
        let Shape { form, size, wg, rows, .. } = fit.points[0].shape;
        let count = (2 * wg + 3).min(4 * LONG / size);
        let large = match form {
            Form::Axis => Shape { inner: count, rows: rows.min(2), ..fit.points[0].shape },
            Form::Segments => Shape { rows: count, size: 3 * count, ..fit.points[0].shape },
            _ => Shape { rows: count, ..fit.points[0].shape },
        };
        let candidates = launchers.iter().map(|launcher| fit.description.with(launcher)).collect();
        let (mut description, ..) = self.best_launch(candidates, &fit.points, large)?;
        // Whether one group goes on to the last line is judged by what it writes, right or wrong.
        let alone = description.with(in_groups("1".into()));
        let last = Point::from(large).value(&alone, &alone.result_count()).unwrap_or(1) - 1;
        let runs = self.lab.observe(&alone, &[large.into()])?.concat();
        if count > wg && runs.iter().any(|run| run.buffers[alone.results].is_changed(last)) {
            let strides = description.with(in_groups(format!("cdiv({}, steps)", alone.lines())));
            if self.lab.confirms(&strides.with(|it| it.steps = &[1]), &fit.points)? {
                description = strides.with(|it| it.steps = &[1, 4]);
            }
        }
        self.tie_size(&mut description);
        Ok(Some(Fit { description, ..fit }))
    }

    /// Rows or segments; or for an axis, the columns of one matrix.
    fn lines(&mut self, single: &Description, form: Form) -> Result<Option<Fit>> {
        let (free, columns) = (&self.line.free, form == Form::Axis);
        let mut start = single.with(|it| it.form = form);
        start.require.extend(columns.then(|| "rows == 1".into()));
        let in_bytes = start.widths().first().map(|width| times(&[width, "size"]));
        let terms = chain(["size".into(), if columns { "inner" } else { "rows" }.into()], in_bytes);
        let filled = terms.filter(|_| !free.is_empty()).map(|term| start.with_terms(free, &term));
        let mut starts = filled.collect_vec();
        if columns {
            let ones = start.slots.iter().positions(|slot| slot.term == "1").collect_vec();
            starts = vec![start.with_terms(&ones, "inner")];
        }
        // With few scalars, changing them one by one is quick, and changes none that need not be.
        starts.insert(if free.len() <= 2 && !columns { 0 } else { starts.len() }, start);
        self.reach(starts, &self.line_points(form, columns.then_some(1)))
    }

    /// The description along an axis, if the rows were only that with `inner` held at 1.
    fn along_axis(&mut self, rows: &Fit) -> Result<Option<Fit>> {
        let mut ones = Vec::new();
        for slot in rows.description.counts() {
            if rows.description.slots[slot].term == "1"
                && !self.lab.confirms(&rows.description.with_term(slot, "4"), &rows.points)?
            {
                ones.push(slot);
            }
        }
        if ones.is_empty() {
            return Ok(None);
        }
        let start = rows
            .description
            .with_terms(&ones, "inner")
            .with(|it| (it.form, it.steps) = (Form::Axis, &[]));
        let fit = self.reach(vec![start], &self.line_points(Form::Axis, None))?;
        Ok(fit.filter(|fit| fit.share >= rows.share))
    }
}
