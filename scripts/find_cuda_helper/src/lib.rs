//! Stands in for the crate that cust's build scripts use to find and link a CUDA toolkit.

/// Links nothing: foldfuzz loads the CUDA driver at run time.
pub fn include_cuda() {}
