//! Finds the CUDA toolkit and its programs.

use std::env;
use std::path::PathBuf;

/// The folders in which a toolkit is usually found.
pub fn roots() -> impl Iterator<Item = PathBuf> {
    let named = ["CUDA_HOME", "CUDA_PATH"].into_iter().filter_map(env::var_os);
    named.filter(|path| !path.is_empty()).map(PathBuf::from).chain(["/usr/local/cuda".into()])
}

/// A program on the PATH, or else in a toolkit.
pub fn find(program: &str) -> Option<PathBuf> {
    let in_toolkits = roots().map(|root| root.join("bin").join(program));
    [program.into()].into_iter().chain(in_toolkits).find_map(|path| which::which(path).ok())
}
