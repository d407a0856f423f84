//! Draws the inputs of a search's cases, and draws again for a case that has been run before.

use std::sync::Arc;

use rayon::prelude::*;

use crate::generate::draw::set_input;
use crate::generate::pool::Pool;
use crate::generate::random::{Random, seeded};
use crate::generate::round::Round;
use crate::generate::seen::{Fingerprint, Seen};
use crate::generate::space::Space;
use crate::model::case::Case;
use crate::model::device::Device;
use crate::spec::Target;

/// How often an input is drawn again because the case has been run before.
const DRAWS: usize = 8;

/// A round with a pool for each case that has yet to get its input. Those take longer to draw than to
/// launch, so all threads draw them while the next round is shaped.
pub(super) struct Shaped {
    pub round: Round,
    pub target: Arc<Target>,
    pub pools: Vec<Option<Pool>>,
    pub rng: Random,
    pub seed: u64,
}

pub(super) struct Inputs {
    device: Device,
    space: Space,
    seen: Seen,
}

impl Inputs {
    pub fn new(device: &Device, space: &Space) -> Self {
        Self { device: device.clone(), space: space.clone(), seen: Seen::new() }
    }

    pub fn draw(&mut self, target: &Target, case: &mut Case, pool: Pool, rng: &mut Random) {
        for _ in 0..DRAWS {
            set_input(target, &self.device, case, pool, rng);
            if self.seen.insert(Fingerprint::of(case)) {
                break;
            }
        }
        self.space.fix(case);
    }

    pub fn complete(&mut self, shaped: Shaped) -> Round {
        let Shaped { mut round, target, pools, mut rng, seed } = shaped;
        let draw = |(number, (case, &pool)): (usize, (&mut Case, &Option<Pool>))| {
            let pool = pool?;
            set_input(&target, &self.device, case, pool, &mut seeded([seed, number as u64]));
            let fingerprint = Fingerprint::of(case);
            self.space.fix(case);
            Some((fingerprint, pool))
        };
        let waiting = round.cases.par_iter_mut().zip(&pools).with_min_len(32);
        let drawn: Vec<_> = waiting.enumerate().map(draw).collect();
        for (case, drawn) in round.cases.iter_mut().zip(drawn) {
            if let Some((fingerprint, pool)) = drawn
                && !self.seen.insert(fingerprint)
            {
                self.draw(&target, case, pool, &mut rng);
            }
        }
        round
    }
}
