//! Guesses how long a plan takes, so that neither the search nor the watchdog depends on a clock.

use super::{Cells, Contents, Holds, Launch, Plan};
use crate::model::adapter::Program;
use crate::model::case::Case;
use crate::model::check::Check;
use crate::model::device::{Device, DeviceKind};
use crate::model::shape::Dim;
use crate::model::tensor::{PlannedTensor, Role};

impl Plan {
    /// A rough guess at how long one run of the plan takes.
    pub fn seconds(&self, device: &Device, case: &Case, sanitized: bool) -> f64 {
        let launch = self.launch_seconds(device, case, sanitized);
        let read = self.outputs.iter().map(|it| it.cells.count).sum::<u64>() as f64 * 3e-9;
        if case.is_pair() { 2.0 * (launch + read) } else { launch }
    }

    fn launch_seconds(&self, device: &Device, case: &Case, sanitized: bool) -> f64 {
        if let Some(call) = self.call() {
            if case.shape.is_named() {
                return self.comparing_seconds(device, case, sanitized);
            }
            return call.seconds(device, case, sanitized) + self.judging_seconds(device, case);
        }
        // Nanoseconds for a launch, a group, a work-item, an element, and one step of a serial loop.
        let [launch, group, item, element, step] = match device.kind {
            _ if device.interprets_ptx() => [3e4, 2e3, 250.0, 60.0, 0.0],
            DeviceKind::Simulator => [3e6, 5e4, 4e4, 3e3, 0.0],
            DeviceKind::Gpu if sanitized => [2e7, 1e3, 1e2, 1e1, 1e4],
            DeviceKind::Gpu => [5e3, 0.8, 0.004, 0.004, 60.0],
            DeviceKind::Cpu if device.api.dialect().binds_buffers => [4e4, 500.0, 50.0, 25.0, 0.0],
            DeviceKind::Cpu => [2e4, 30.0, 8.0, 2.0, 0.0],
        };
        if case.shape.is_named() {
            let items = self.launches().iter().map(|it| it.geometry.items.iter().product::<u64>());
            let work = launch
                + items.sum::<u64>() as f64 * item
                + case.shape.size as f64 * (element + step / 32.0);
            let is_referred = !case.variant.op.is_unknown();
            return work * 1e-9
                + if is_referred { self.comparing_seconds(device, case, false) } else { 0.0 };
        } else if case.shape.form.has_lines()
            || case.shape.is_padded()
            || self.scans
            || case.variant.op.is_fused()
        {
            return self.line_seconds(device, case, [launch, group, item, element, step]);
        }
        // A computed input touches no memory.
        let computed =
            self.buffers.iter().all(|buffer| !matches!(buffer.contents, Contents::Input { .. }));
        let [item, element] =
            if computed && device.kind == DeviceKind::Cpu { [1.0, 0.4] } else { [item, element] };
        let item = item + self.work as f64 * element;
        let items = |launch: &Launch| launch.geometry.items.iter().product::<u64>() as f64;
        // A runtime that chooses the group size takes one that divides the work-items.
        let wg = |Launch { geometry, .. }: &Launch| match geometry.block {
            Some(_) => geometry.wg(),
            None => 1 << geometry.items[0].trailing_zeros().min(5),
        };
        let each = |one: &Launch| launch + items(one) * (item + group / wg(one) as f64);
        let serial = self
            .launches()
            .first()
            .map_or(0.0, |first| case.shape.size as f64 / items(first) * step);
        let work = self.launches().iter().map(each).sum::<f64>()
            + case.shape.size as f64 * element
            + serial;
        work * if case.variant.optimise { 1e-9 } else { 6e-9 }
    }

    /// The time of a few calls of a reference on whole tensors, and of a Python function beside it.
    fn comparing_seconds(&self, device: &Device, case: &Case, sanitized: bool) -> f64 {
        let sum = |count: fn(&PlannedTensor) -> u64| {
            self.tensors.iter().map(count).fold(0, u64::saturating_add) as f64
        };
        let (block, all) = (sum(PlannedTensor::count), sum(PlannedTensor::full_count));
        let on_gpu = self.call().is_some() && device.kind == DeviceKind::Gpu;
        // Nanoseconds for a case, an element that the reference gets, any element, and a term of a sum.
        let [call, referred, element, term] = match self.call().map(|call| &call.adapter.program) {
            Some(Program::Python(function)) if function.interpreted => [1e7, 1e5, 1e5, 0.0],
            _ if on_gpu && sanitized => [5e7, 60.0, 20.0, 1.0],
            _ if on_gpu => [6e5, 40.0, 0.03, 0.003],
            _ => [3e5, 60.0, 10.0, 0.3],
        };
        let passes =
            if self.tensors.iter().any(|it| it.role == Role::Upstream) { 2.5 } else { 1.0 };
        (call + referred * block + element * all + term * case.shape.size as f64) * passes * 1e-9
    }

    /// The guess for a case in which the padding, the lines or the results may take longer than the elements.
    fn line_seconds(&self, device: &Device, case: &Case, costs: [f64; 5]) -> f64 {
        let [launch, group, item, element, step] = costs;
        // What writing a byte and checking a result cost, in elements. On a CPU a kernel for rows
        // reads adjacent elements, which is quicker than the strided reads of other kernels.
        let (element, byte, result) = match device.kind {
            DeviceKind::Cpu if !case.shape.form.has(Dim::Inner) => (element / 4.0, 0.5, 12.0),
            _ => (element, 0.12, 3.0),
        };
        let items = |launch: &Launch| launch.geometry.items.iter().product::<u64>() as f64;
        let each = |one: &Launch| {
            launch
                + items(one)
                    * (item + self.work as f64 * element + group / one.geometry.wg() as f64)
        };
        let (shape, launches) = (&case.shape, self.launches());
        // However many groups there are, one of them may have to walk the longest line.
        let longest = shape.size as f64 / self.items_per_line as f64;
        // A fused operator makes several passes, and a CPU takes long over an exponential.
        let passes = match case.variant.op {
            op if !op.is_fused() => 1.0,
            op if device.kind == DeviceKind::Cpu
                && (op.exponentiates() || op.is_user_defined()) =>
            {
                50.0
            }
            _ if device.kind == DeviceKind::Cpu => 8.0,
            _ => 3.0,
        };
        let serial = launches
            .first()
            .map_or(0.0, |first| longest.max(shape.elements() as f64 / items(first)));
        let results = self.results().map(|cells| cells.count).sum::<u64>().max(shape.lines());
        let work = launches.iter().map(each).sum::<f64>()
            + (serial * step + shape.elements() as f64 * element) * passes;
        let around = (self.bytes() as f64 * byte + results as f64 * result) * element;
        (work * if case.variant.optimise { 1.0 } else { 6.0 } + around) * 1e-9
            + self.judging_seconds(device, case)
    }

    /// A guess at the time that the host needs for results that have no closed form.
    fn judging_seconds(&self, device: &Device, case: &Case) -> f64 {
        if case.check != Check::Oracle {
            return 0.0;
        }
        let (lines, tied) = (case.shape.lines(), self.cells(Holds::Positions).is_some());
        let nanoseconds = |cells: Cells| match cells.count as f64 {
            count if self.scans && (tied || !case.input.is_piecewise()) => 100.0 * count,
            count if case.variant.element.lanes > 1 && cells.each => 100.0 * count,
            _ if cells.each && !tied || !case.shape.form.has_lines() && !cells.each => 0.0,
            count if cells.count != lines || case.variant.element.lanes > 1 => {
                count + 10.0 * lines as f64
            }
            count if tied => 20.0 * count,
            _ => 0.0,
        };
        let further: u64 = self.named_outputs().iter().map(|output| output.cells.count).sum();
        // Beside a GPU, several adapters call a reference at once.
        let adapters = if device.kind == DeviceKind::Gpu { 5.0 } else { 1.0 };
        let referred = match case.variant.op.is_user_defined() {
            true => lines.min(3) as f64 * (3e4 + 200.0 * case.shape.size as f64) / adapters,
            false => 0.0,
        };
        (self.results().map(nanoseconds).sum::<f64>() + 80.0 * further as f64 + referred) * 1e-9
    }
}
