//! Runs one job in allocations of the exact sizes, with no guards, for a sanitizer to watch.

use super::{Batcher, Ready, launch};
use crate::backend::fill::device::Space;
use crate::backend::fill::{Image, host};
use crate::backend::runtime::{Bound, Runtime, Usable};
use crate::backend::{Judge, Progress, Task, layout};
use crate::model::outcome::Outcome;
use crate::model::plan::{Contents, PAD_BYTE, Results};

impl<R: Runtime> Batcher<R> {
    pub(super) fn run_bare(
        &mut self,
        ready: &Ready<R::Function>,
        progress: Progress,
        judge: Judge,
    ) -> Result<Outcome, Outcome> {
        let Self { runtime, image, device, .. } = self;
        let Task { plan, input, memory, .. } = ready.job;
        let mut spaces = Vec::new();
        for buffer in &plan.buffers {
            let mut buffer = buffer.clone();
            // initcheck must see what was never written. Oclgrind would give it zeros, and hide that.
            if buffer.contents == Contents::Poisoned && !device.api.dialect().tracks_unwritten {
                buffer.contents = Contents::Filled(buffer.poison);
            }
            let buffer = &buffer;
            let space = match Space::new(runtime, buffer.bytes().max(1), memory) {
                Ok(space) => space,
                Err(failure) => return Ok(failure),
            };
            let mut contents = vec![0; Image::content_bytes(buffer) as usize];
            if !contents.is_empty() {
                image.begin();
                image.add_contents(buffer, input, 0, false);
                host::write(image, &mut contents);
                let lead = buffer.lead * buffer.element.bytes();
                match device.api.dialect().tracks_unwritten {
                    true => runtime.write(&space.block, lead, &contents)?,
                    // Oclgrind 21.10 takes what is written at an offset for uninitialised.
                    false => runtime.write(
                        &space.block,
                        0,
                        &[vec![PAD_BYTE; lead as usize], contents].concat(),
                    )?,
                }
            }
            spaces.push(space);
        }
        let window = |buffer: usize, skip| {
            let Space { block, bytes } = &spaces[buffer];
            Bound::Window {
                block,
                at: 0,
                bytes: *bytes,
                skip,
                usable: Some(Usable::of(plan, buffer)),
            }
        };
        let early = launch(runtime, ready, window).err();
        runtime.submit()?;
        let late = runtime.finish(progress)?.into_iter().next();
        if let Some(failure) = early.or(late.map(|(_, failure)| failure)) {
            return Ok(failure);
        }
        let mut outputs = Vec::new();
        for cells in plan.outputs.iter().map(|output| output.cells) {
            let (block, range) = (&spaces[cells.buffer].block, layout::range_of(plan, cells, 0));
            let bytes = if range.is_empty() { &[] } else { runtime.read(block, &[range])? };
            outputs.push(bytes.to_vec());
        }
        let outputs: Vec<_> = outputs.iter().map(Vec::as_slice).collect();
        Ok(judge(ready.number, Results::whole(&outputs)))
    }
}
