//! Builds each kernel once, and admits the launches that fit it.

use std::cell::{Cell, RefCell};
use std::num::NonZeroUsize;
use std::rc::Rc;

use foldhash::{HashMap, HashMapExt};
use itertools::Itertools;
use lru::LruCache;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::runtime::{Built, Runtime, Unbuilt};
use super::{Phase, Progress, Stop, limits, signature};
use crate::model::device::Device;
use crate::model::outcome::Outcome;
use crate::model::plan::{Kernel, Plan};

/// Enough for every built-in kernel in several types; a build can hold a megabyte.
const KEPT_BUILDS: NonZeroUsize = NonZeroUsize::new(512).unwrap();

pub struct Entry<F> {
    pub built: Built<F>,
    /// The error that each group shape over the kernel's limit got, so that it is launched once.
    pub refusals: RefCell<HashMap<Option<[u64; 3]>, String>>,
    /// The fingerprint of the last arguments that fitted.
    fitted: Cell<Option<u64>>,
}

/// The kernel of each launch of a plan.
pub type Entries<F> = SmallVec<[Rc<Entry<F>>; 2]>;

type Build<F> = Result<Rc<Entry<F>>, Outcome>;

pub struct Builds<F>(LruCache<u128, Build<F>>);

/// The builds that some plans need, which may be more than are kept.
pub struct Wanted<F>(HashMap<u128, Build<F>>);

impl<F> Builds<F> {
    pub fn new() -> Self {
        Self(LruCache::new(KEPT_BUILDS))
    }

    /// Builds what is missing for these numbered plans.
    pub fn fetch<'a>(
        &mut self,
        runtime: &mut impl Runtime<Function = F>,
        device: &Device,
        plans: impl Iterator<Item = (usize, &'a Plan)>,
        progress: Progress,
    ) -> Result<Wanted<F>, Stop> {
        let kernels = plans
            .flat_map(|(job, plan)| {
                plan.launches().iter().map(move |launch| (job, &*launch.kernel))
            })
            .dedup_by(|a, b| a.1.key == b.1.key)
            .unique_by(|(_, kernel)| kernel.key);
        let mut wanted = HashMap::new();
        let (mut owners, mut missing) = (Vec::new(), Vec::new());
        for (job, kernel) in kernels {
            if let Some(build) = self.0.get(&kernel.key) {
                wanted.insert(kernel.key, build.clone());
            } else {
                owners.push(job);
                missing.push(kernel);
            }
        }
        if missing.is_empty() {
            return Ok(Wanted(wanted));
        }
        let starting = |place: usize| progress(Phase::Building { job: Some(owners[place]) });
        let results = runtime.build(&missing, &starting);
        progress(Phase::Running { job: None });
        for (kernel, result) in missing.into_iter().zip(results) {
            let build = match result {
                Ok(built) => {
                    Ok(Rc::new(Entry { built, refusals: RefCell::default(), fitted: None.into() }))
                }
                Err(Unbuilt::Rejected(log)) => Err(limits::rejection(device, log)),
                Err(misfit @ (Unbuilt::Missing(_) | Unbuilt::Misdescribed(_))) => {
                    return Err(Stop::Misdescribed(misfit.reason(&kernel.name)));
                }
                Err(Unbuilt::Failed(outcome)) if outcome.verdict.is_finding() => {
                    return Err(Stop::Broken(outcome));
                }
                Err(Unbuilt::Failed(outcome)) => Err(outcome),
            };
            self.0.put(kernel.key, build.clone());
            wanted.insert(kernel.key, build);
        }
        Ok(Wanted(wanted))
    }
}

/// What the runtime says of a kernel that it has built.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KernelFacts {
    pub max_wg: u64,
    pub required_block: Option<[u64; 3]>,
    /// The declaration of each parameter, as far as the runtime tells.
    pub parameters: Vec<String>,
}

impl<F> Wanted<F> {
    pub fn facts(&self, kernel: &Kernel) -> Result<KernelFacts, Outcome> {
        let Built { max_wg, required_block, ref parameters, .. } =
            self.0[&kernel.key].as_ref().map_err(Outcome::clone)?.built;
        let parameters = parameters.iter().flatten().map(|it| it.text.clone()).collect();
        Ok(KernelFacts { max_wg, required_block, parameters })
    }

    /// A plan's kernels, or the outcome that keeps it from running.
    pub fn admit<R: Runtime<Function = F>>(
        &self,
        device: &Device,
        plan: &Plan,
    ) -> Result<Result<Entries<F>, Outcome>, Stop> {
        let mut entries = Entries::new();
        for launch in plan.launches() {
            let entry = match &self.0[&launch.kernel.key] {
                Ok(entry) => entry,
                Err(outcome) => return Ok(Err(outcome.clone())),
            };
            let fingerprint = Some(signature::fingerprint(plan, launch));
            if entry.fitted.get() != fingerprint {
                R::check_arguments(&entry.built, plan, launch).map_err(Stop::Misdescribed)?;
                entry.fitted.set(fingerprint);
            }
            if let Err(refusal) = limits::check_kernel(device, plan, launch, &entry.built) {
                return Ok(Err(refusal));
            }
            entries.push(entry.clone());
        }
        Ok(Ok(entries))
    }
}
