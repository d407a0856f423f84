//! Tells which findings of different targets look like one fault of a runtime.

use super::record::Record;
use crate::model::classes;
use crate::model::finding::{Blame, Finding, Status};
use crate::model::shape::Dim;

impl Record {
    /// Whether nothing but the runtime is under suspicion. The built-in kernels are correct.
    fn suspects_runtime(&self, finding: &Finding) -> bool {
        let correct = ["opencl/", "cuda/"].iter().any(|folder| finding.target.starts_with(folder));
        finding.blame == Blame::Runtime || finding.blame == Blame::Undecided && correct
    }

    /// The first finding that looks like the same fault of the runtime, if it is of another target.
    pub fn leader(&self, finding: &Finding) -> Option<&Finding> {
        let sign = |finding: &Finding| {
            // Generated kernels of one shape may each meet another fault.
            let case = finding
                .test
                .case()
                .filter(|it| self.suspects_runtime(finding) && it.variant.kernel.is_none())?;
            let (variant, classes) = (
                &case.variant,
                [(Dim::Size, case.shape.bulk().max(3)), (Dim::Wg, case.shape.wg.max(2))],
            );
            let settings = (variant.element, variant.optimise, variant.standard, variant.memory);
            Some((settings, classes.map(|(dim, value)| classes::of(dim, value))))
        };
        let own = sign(finding).filter(|_| finding.status != Status::Fixed)?;
        let alike = |other: &&Finding| {
            (&other.device, other.status) == (&finding.device, finding.status)
                && other.outcome.fails_like(&finding.outcome)
                && sign(other) == Some(own)
        };
        self.findings.iter().find(alike).filter(|first| first.target != finding.target)
    }

    /// The first finding of each group, and those that are in no group.
    pub fn leaders(&self) -> impl Iterator<Item = &Finding> {
        self.findings.iter().filter(|finding| self.leader(finding).is_none())
    }

    /// Remarks on a finding's history, and on the other findings that look like the same fault.
    pub fn remarks(&self, finding: &Finding) -> Vec<String> {
        let follows =
            |other: &&Finding| self.leader(other).is_some_and(|leader| leader.id == finding.id);
        let others: Vec<_> = self
            .findings
            .iter()
            .filter(follows)
            .map(|it| format!("{} ({})", it.target, it.id))
            .collect();
        let group = (!others.is_empty()).then(|| {
            format!("what looks like the same fault of the runtime shows in {}", others.join(", "))
        });
        let leader = self
            .leader(finding)
            .map(|it| format!("it looks like the same fault of the runtime as {}", it.id));
        self.tracking.remarks(finding).into_iter().chain(group).chain(leader).collect()
    }
}
