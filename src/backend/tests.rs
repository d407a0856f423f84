//! Plans run on real runtimes.
