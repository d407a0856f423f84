//! Lowers a case of a library to one call.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use smallvec::SmallVec;

use super::{Library, fill};
use crate::model::adapter::Call;
use crate::model::case::{AUTO, View};
use crate::model::input::GOLDEN_GAMMA;
use crate::model::plan::{Body, digest};
use crate::model::shape::Dim;
use crate::spec::expr::Expr;
use crate::spec::lower::{KernelKey, Lowering, NoPlan};
use crate::spec::signature::Signature;
use crate::spec::tensors;

impl Lowering<'_> {
    /// Makes the plan one call of the library. Its buffers are the operands, the results, and
    /// any further inputs.
    pub(in crate::spec) fn call(&mut self, library: &Library) -> Result<(), NoPlan> {
        let (target, case) = (self.target, self.case);
        let values = target.values(case, self.device);
        if !case.variant.optimise {
            return Err(NoPlan::Unsupported("a library's optimisation is set by its `options`"));
        } else if case.shape.wg != AUTO && !library.takes_wg {
            return Err(NoPlan::Unsupported("the library takes no group size; use --wg auto"));
        } else if case.shape.bulk() > library.max_size.max(1) || case.shape.wg > library.max_wg {
            return Err(NoPlan::Unsupported("past the adapter's `max_size` or `max_wg`"));
        } else if case.variant.view == View::Broadcast && case.input.patterns > 1 {
            return Err(NoPlan::Excluded("the lines of a broadcast input are all the same"));
        } else if case.shape.elements() == 0 && !library.empty {
            return Err(NoPlan::Excluded("the library defines no result for an empty input"));
        } else if target.spec.require.as_ref().is_some_and(|require| !require.holds(&values)) {
            return Err(NoPlan::OutsideRequire);
        }
        let call = self.library_call(library);
        // One total comes back in the reply; other results are left in the shared memory.
        self.leaves_cells |= !call.has_lines;
        let Signature { inputs, outputs, .. } = &target.spec.signature;
        if target.is_named() {
            let block = tensors::block(inputs, &values)?;
            inputs.iter().try_for_each(|it| self.add_tensor(it, &values, block).map(drop))?;
            if target.has_gradients() {
                self.add_upstream();
            }
        } else {
            let (operands, others) = inputs.split_at(target.spec.signature.operands());
            let all = operands.iter().chain(outputs).chain(others);
            for tensor in all.filter(|tensor| (tensor.used_by)(case.variant.op)) {
                self.add(tensor, &values)?;
            }
        }
        let mix = |state: u64, expr: &Expr| {
            (state ^ expr.eval(&values).unwrap_or(0) as u64)
                .wrapping_mul(GOLDEN_GAMMA)
                .rotate_left(23)
        };
        let time = Duration::from_millis(
            library
                .compile_ms
                .as_ref()
                .and_then(|expr| expr.count(&values))
                .unwrap_or(0)
                .min(1 << 20),
        );
        let class = if time.is_zero() { 0 } else { library.compiles.iter().fold(1, mix) };
        self.plan.body = Body::Call { call, wg: case.shape.wg, specialisation: (class, time) };
        Ok(())
    }

    fn library_call(&self, library: &Library) -> Arc<Call> {
        let (target, variant) = (self.target, &self.case.variant);
        let key = KernelKey {
            second: false,
            element: variant.element,
            op: variant.op,
            optimise: true,
            standard: None,
            subgroup: None,
            numbers: variant
                .params
                .iter()
                .map(|param| param.1)
                .chain([variant.view as i64])
                .collect::<SmallVec<_>>(),
        };
        if let Some(call) = target.calls.read().expect("no panic while locked").get(&key) {
            return call.clone();
        }
        let (element, op) = (variant.element.to_string(), variant.op.to_string());
        let options = fill(&library.options, &variant.params, [&element, &op]);
        let adapter = target.adapter(library, options);
        // Two targets may share a source, or have none, and still start different programs.
        let texts = [&*target.text.origin, &target.text.toml, &adapter.source];
        let program = digest(adapter.options.iter().map(String::as_str).chain(texts));
        let name = digest([format!("{element} {op} {:?}", key.numbers).as_str()]);
        let (reduction, params) = (*self.reduction, variant.params.clone());
        let has_lines = !target.is_single()
            || target.dims().contains(&Dim::Step)
            || library.batched
            || reduction.starts
            || reduction.op.is_fused();
        let call = Arc::new(Call {
            adapter,
            reduction,
            has_lines,
            view: variant.view,
            params,
            program,
            key: program ^ name,
        });
        target.calls.write().expect("no panic while locked").insert(key, call.clone());
        call
    }
}
