//! Finds how much local memory a launch must give a kernel.

use anyhow::Result;
use itertools::{Itertools, chain};

use super::description::{Arg, Description, Initial, Role, times};
use super::experiment::{Data, Point};
use super::lab::Lab;
use crate::model::element::Scalar;
use crate::model::plan::Kernel;
use crate::model::shape::Shape;

/// The bytes of each local argument that are watched, within what experiments give it.
const WATCHED: u64 = 24 << 10;

const LONG: u64 = 2200;

/// Counts of cells, from the least to the greatest.
fn usual_counts() -> impl Iterator<Item = String> {
    let by_group =
        ["wg", "wg + 1", "wg + 32", "2 * wg", "2 * wg + 32", "3 * wg", "4 * wg", "8 * wg"];
    let by_line = ["1", "2", "4"].map(|count| format!("{} + 2 * wg", times(&[count, "size"])));
    by_group.map(String::from).into_iter().chain(by_line)
}

/// A kernel that calls another, and stores how many bytes of each local argument the first group used.
fn watcher(kernel: &Kernel, declarations: &[String], locals: &[usize], bytes: u64) -> Kernel {
    let names = declarations.iter().filter_map(|text| text.rsplit(' ').next()).collect_vec();
    let each = |line: &dyn Fn(usize, &str) -> String| {
        locals
            .iter()
            .enumerate()
            .map(|(number, &at)| {
                line(number, &format!("((local uchar *){})[foldfuzz_at]", names[at]))
            })
            .join("\n")
    };
    let fill = each(&|_, byte| format!("{byte} = 0xa5;"));
    let measure = each(&|number, byte| {
        format!("if ({byte} != 0xa5) foldfuzz_used[{number}] = foldfuzz_at + 1;")
    });
    let source = format!(
        "{}\n__kernel void foldfuzz_watch({}, global uint *foldfuzz_used) {{
            if (get_local_id(0) == 0) for (uint foldfuzz_at = 0; foldfuzz_at < {bytes}; foldfuzz_at++) {{ {fill} }}
            barrier(CLK_LOCAL_MEM_FENCE);
            {}({});
            barrier(CLK_LOCAL_MEM_FENCE);
            if (get_global_id(0) + get_global_id(1) == 0)
                for (uint foldfuzz_at = 0; foldfuzz_at < {bytes}; foldfuzz_at++) {{ {measure} }}
        }}",
        kernel.source,
        declarations.join(", "),
        kernel.name,
        names.join(", "),
    );
    Kernel::new(kernel.language, source.into(), kernel.options.clone(), "foldfuzz_watch".into())
}

/// Sizes OpenCL's local arguments by what the kernel writes to them, since an overrun does not show.
fn size_arguments(lab: &mut Lab, description: &mut Description, points: &[Point]) -> Result<()> {
    let locals = description.all(&Role::Local);
    let watched = WATCHED.min(lab.device().local_memory / 2) / locals.len() as u64 / 256 * 256;
    let counter = Arg {
        role: Role::Scratch,
        element: Scalar::U32.into(),
        initial: Initial::Zero,
        ..description.args[0].clone()
    };
    let watching = description.with(|it| it.args.push(counter));
    let mut runs = Vec::new();
    let most = if lab.instance.builds_with_wg() { 1 } else { usize::MAX };
    for alike in points.chunk_by(|a, b| a.shape.wg == b.shape.wg).take(most) {
        let kernel = lab.instance.kernel(alike[0].shape.wg, lab.device())?;
        let kernel = watcher(&kernel, &lab.facts.parameters, &locals, watched);
        if !runs.is_empty() || lab.builds(&kernel)? {
            runs.extend(
                lab.run_on(&kernel, &watching, alike, &[Data::Lines { turn: 0 }])?
                    .unwrap_or_default(),
            );
        }
    }
    for (number, &at) in (0..).zip(&locals) {
        let width = description.args[at].element.bytes();
        let holds = |count: &String| {
            runs.iter().all(|run| {
                let used = run.buffers[description.args.len()].after(number);
                run.point.value(description, count).is_some_and(|count| count * width >= used)
            })
        };
        let count = usual_counts().find(holds).filter(|_| !runs.is_empty());
        description.args[at].guess = count.is_none().then_some("its size could not be measured");
        description.args[at].count = count.unwrap_or("4 * wg".into());
    }
    Ok(())
}

/// Sizes CUDA's dynamic shared memory. A small overrun of it does not show, so the sizes are ample.
fn size_shared(lab: &mut Lab, description: &mut Description, points: &[Point]) -> Result<()> {
    let counts = ["2 * wg + 32", "size + 2 * wg + 32", "4 * size + 2 * wg + 32"];
    let candidates = counts.map(|count| description.with(|it| it.shared = Some(count.into())));
    match lab.first_confirmed(candidates, points)? {
        Some(sized) => *description = sized,
        None => {
            description.shared = Some("8192".into());
            description.doubts.push("the size of `shared` could not be measured".into());
        }
    }
    Ok(())
}

/// Sizes whichever kind of local memory the kernel takes. It passes at the `points`.
pub fn size(lab: &mut Lab, description: &mut Description, points: &[Point]) -> Result<()> {
    let shares = lab.instance.signature.shares;
    if !shares && description.all(&Role::Local).is_empty() {
        return Ok(());
    }
    // The need may grow with the line, which only shows in one that is much longer than its group.
    let shape = points[0].shape;
    let long = Point::from(Shape { size: shape.size * LONG.div_ceil(shape.size), ..shape });
    let points = chain(lab.confirms(description, &[long])?.then_some(long), points.iter().copied())
        .collect_vec();
    if shares {
        size_shared(lab, description, &points)
    } else {
        size_arguments(lab, description, &points)
    }
}
