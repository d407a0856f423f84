//! Loads targets, asking a library's adapter what it can do before any case is made.

use anyhow::{Result, anyhow};
use rayon::prelude::*;

use crate::backend::adapter;
use crate::spec::{self, Target};

/// The names of the built-in library targets.
pub fn built_ins() -> Vec<String> {
    spec::embedded_in("lib")
}

/// Loads a target file or a built-in. A library's adapters are built here, outside any watchdog;
/// `building` is called first if that will take a while.
pub fn load(name: &str, invariant: &[String], building: impl FnOnce()) -> Result<Target> {
    let target = spec::load_with(name, invariant)?;
    let adapters = target.adapters();
    let Some(first) = adapters.first() else { return Ok(target) };
    if !adapters.iter().all(adapter::is_built) {
        building();
    }
    let unusable = |cause| anyhow!("{name} cannot run: {}", target.with_advice(cause));
    adapters.par_iter().try_for_each(adapter::build).map_err(unusable)?;
    let handshake = adapter::handshake(first).map_err(unusable)?;
    target.with_handshake(&handshake)
}

/// What this machine lacks for a target that [`spec::load`] gave. It builds nothing.
pub fn lacks(target: &Target) -> Option<String> {
    adapter::lacks(target.adapters().first()?).map(|cause| target.with_advice(cause))
}
