//! Queues launches: a few one by one, and many as graphs whose nodes are rewritten, which costs the driver less.

use std::cell::Cell;
use std::ffi::c_int;
use std::ptr;
use std::rc::Rc;

use cust::memory::bytemuck;
use cust::module::Module;
use itertools::Itertools;
use smallvec::SmallVec;

use super::CudaBlock;
use super::driver::{self, CudaHandle, KernelNode, check_code};
use crate::backend::runtime::{Bound, value_bytes};
use crate::model::outcome::{Outcome, Verdict};
use crate::model::plan::{Geometry, struct_bytes};

// Attributes that `cust` lacks.
const MAX_DYNAMIC_SHARED_SIZE_BYTES: u32 = 8;
const REQUIRED_CLUSTER_WIDTH: u32 = 11;

/// The numbers of nodes that graphs have. What is left of a batch is launched one by one.
const GRAPH_LENGTHS: [usize; 2] = [256, 32];

pub struct CudaFunction {
    raw: CudaHandle,
    /// The dynamic shared memory that a launch gets without asking, or has asked for.
    shared_allowed: Cell<u64>,
    /// A node keeps the cluster size that it was made with, so it cannot take such a kernel.
    has_clusters: bool,
    may_wait: bool,
    module: Rc<Module>,
}

impl CudaFunction {
    pub fn new(raw: CudaHandle, module: Rc<Module>, static_shared: u64, may_wait: bool) -> Self {
        let mut width = 0;
        // SAFETY: the answer is one integer. A driver that has no clusters leaves it at zero.
        unsafe { driver::cuFuncGetAttribute(&mut width, REQUIRED_CLUSTER_WIDTH, raw) };
        let shared_allowed = (48u64 << 10).saturating_sub(static_shared).into();
        Self { raw, shared_allowed, has_clusters: width > 0, may_wait, module }
    }

    fn allow_shared(&self, bytes: u64) -> Result<(), Outcome> {
        if bytes > self.shared_allowed.get() {
            let (key, value) = (MAX_DYNAMIC_SHARED_SIZE_BYTES, bytes as c_int);
            // SAFETY: the function's module is loaded.
            let code = unsafe { driver::cuFuncSetAttribute(self.raw, key, value) };
            check_code("cuFuncSetAttribute", code)?;
            self.shared_allowed.set(bytes);
        }
        Ok(())
    }
}

/// A launch that has yet to be queued.
pub struct Launch {
    job: Option<usize>,
    /// It lacks the arguments.
    node: KernelNode,
    has_clusters: bool,
    /// Whether its blocks may wait for one another.
    pub may_wait: bool,
    module: Rc<Module>,
    /// The bytes of the arguments, each aligned for any type, and the word at which each starts.
    words: SmallVec<[u128; 8]>,
    starts: SmallVec<[u32; 8]>,
}

impl Launch {
    pub fn new(
        function: &CudaFunction,
        geometry: &Geometry,
        shared: u64,
        args: &[Bound<CudaBlock>],
        job: Option<usize>,
    ) -> Result<Self, Outcome> {
        function.allow_shared(shared)?;
        let (mut words, mut starts) = (SmallVec::new(), SmallVec::new());
        for arg in args {
            let start = words.len();
            let mut add = |bytes: &[u8]| {
                words.resize(start + bytes.len().div_ceil(16), 0);
                bytemuck::cast_slice_mut(&mut words[start..])[..bytes.len()].copy_from_slice(bytes);
            };
            match *arg {
                Bound::Window { block, at, skip, .. } => {
                    add(&(block.pointer.as_raw() + at + skip).to_le_bytes())
                }
                Bound::Value(element, bits) => {
                    add(&value_bytes(element, bits)[..element.bytes() as usize])
                }
                Bound::Struct(fields) => add(&struct_bytes(fields)),
                Bound::Null => add(&[0; 8]),
                Bound::Local(_) => {
                    let detail = "CUDA has no `local` arguments; use `shared`";
                    return Err(Outcome::because(Verdict::Unsupported, detail));
                }
            }
            starts.push(start as u32);
        }
        let node = KernelNode {
            function: function.raw,
            grid: geometry.grid().map(|groups| groups as u32),
            block: geometry.block.unwrap_or([1; 3]).map(|threads| threads as u32),
            shared: shared as u32,
            args: ptr::null_mut(),
            extra: ptr::null_mut(),
        };
        let CudaFunction { has_clusters, may_wait, .. } = *function;
        Ok(Self {
            job,
            node,
            has_clusters,
            may_wait,
            module: function.module.clone(),
            words,
            starts,
        })
    }

    /// Makes a call of the driver that copies the launch. The arguments were held to the kernel's
    /// signature as far as the driver tells it; what the kernel does is the worker's risk.
    fn pass(&self, name: &str, call: impl FnOnce(&KernelNode) -> c_int) -> Result<(), Outcome> {
        let pointer = |&start: &u32| self.words[start as usize..].as_ptr().cast_mut().cast();
        let mut args: SmallVec<[CudaHandle; 8]> = self.starts.iter().map(pointer).collect();
        check_code(name, call(&KernelNode { args: args.as_mut_ptr(), ..self.node }))
    }

    pub fn queue(&self, stream: CudaHandle) -> Result<(), Outcome> {
        self.pass("cuLaunchKernel", |node| {
            let KernelNode { function, grid: [gx, gy, gz], block: [x, y, z], shared, args, extra } =
                *node;
            // SAFETY: the module is loaded, and the arguments outlive the call.
            unsafe {
                driver::cuLaunchKernel(function, gx, gy, gz, x, y, z, shared, stream, args, extra)
            }
        })
    }
}

/// A chain of kernel nodes, of which each waits for the one before, as launches on a stream do.
struct Graph {
    template: CudaHandle,
    executable: CudaHandle,
    nodes: Vec<CudaHandle>,
    /// The modules that the template names, and those that the executable does.
    modules: [Vec<Rc<Module>>; 2],
}

fn modules_of(launches: &[Launch]) -> Vec<Rc<Module>> {
    launches.iter().map(|it| &it.module).dedup_by(|a, b| Rc::ptr_eq(a, b)).cloned().collect()
}

impl Graph {
    fn new(launches: &[Launch]) -> Result<Self, Outcome> {
        let (none, modules) = (ptr::null_mut(), [modules_of(launches), Vec::new()]);
        let mut graph = Self { template: none, executable: none, nodes: Vec::new(), modules };
        // SAFETY: each call writes one handle, and the graph keeps its kernels loaded.
        unsafe {
            check_code("cuGraphCreate", driver::cuGraphCreate(&mut graph.template, 0))?;
            for launch in launches {
                let (mut node, before) =
                    (none, &graph.nodes[graph.nodes.len().saturating_sub(1)..]);
                launch.pass("cuGraphAddKernelNode", |kernel| {
                    let (first, count) =
                        (before.first().map_or(ptr::null(), |it| it), before.len());
                    driver::cuGraphAddKernelNode(&mut node, graph.template, first, count, kernel)
                })?;
                graph.nodes.push(node);
            }
            let code =
                driver::cuGraphInstantiateWithFlags(&mut graph.executable, graph.template, 0);
            check_code("cuGraphInstantiate", code)?;
        }
        Ok(graph)
    }

    fn rewrite(mut self, launches: &[Launch]) -> Result<Self, Outcome> {
        for (launch, &node) in launches.iter().zip(&self.nodes) {
            // SAFETY: the node is the template's, and the graph keeps its kernels loaded.
            launch.pass("cuGraphExecKernelNodeSetParams", |kernel| unsafe {
                driver::cuGraphExecKernelNodeSetParams(self.executable, node, kernel)
            })?;
        }
        self.modules[1] = modules_of(launches);
        Ok(self)
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: the handles are ours, and the driver answers a null one with an error.
        unsafe {
            driver::cuGraphExecDestroy(self.executable);
            driver::cuGraphDestroy(self.template);
        }
    }
}

/// The launches of one batch, and the graphs that earlier batches have left.
#[derive(Default)]
pub struct Launches {
    pub waiting: Vec<Launch>,
    /// The waiting launches in parts: the length of each, and its graph if it has one.
    parts: Vec<(usize, Option<Graph>)>,
    spare: Vec<Graph>,
}

impl Launches {
    /// Writes the waiting launches into graphs. A part that no graph takes is later launched one by
    /// one, so that each job gets the error that its users would.
    pub fn prepare(&mut self) {
        self.spare.extend(self.parts.drain(..).filter_map(|part| part.1));
        let mut rest = &self.waiting[..];
        while let Some(&length) = GRAPH_LENGTHS.iter().find(|&&length| length <= rest.len()) {
            let (part, later) = rest.split_at(length);
            let graph = match self.spare.iter().position(|graph| graph.nodes.len() == length) {
                _ if part.iter().any(|launch| launch.has_clusters) => None,
                Some(place) => self.spare.swap_remove(place).rewrite(part).ok(),
                None => Graph::new(part).ok(),
            };
            self.parts.push((length, graph));
            rest = later;
        }
        self.parts.push((rest.len(), None));
    }

    /// Queues what was prepared, and gives the jobs that had a launch refused.
    pub fn queue(&mut self, stream: CudaHandle) -> Result<Vec<(usize, Outcome)>, Outcome> {
        let (mut failures, mut waiting) = (Vec::<(usize, _)>::new(), self.waiting.drain(..));
        for (length, graph) in &self.parts {
            let part = waiting.by_ref().take(*length);
            if let Some(graph) = graph {
                // SAFETY: the graph is rewritten only after the stream has been waited for.
                let code = unsafe { driver::cuGraphLaunch(graph.executable, stream) };
                check_code("cuGraphLaunch", code)?;
                part.for_each(drop);
                continue;
            }
            for launch in part {
                if failures.last().is_none_or(|failure| Some(failure.0) != launch.job) {
                    failures.extend(launch.job.zip(launch.queue(stream).err()));
                }
            }
        }
        Ok(failures)
    }
}
