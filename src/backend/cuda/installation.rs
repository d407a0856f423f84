//! Finds an NVRTC that suits the driver, wherever it was installed, and the headers that go with it.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::{env, fs};

use itertools::{Itertools, chain, iproduct};
use libloading::Library;

use super::{driver, nvcc};
use crate::system::tool::PYTHON;
use crate::system::{cuda_toolkit, files};

/// The major versions of NVRTC, the preferred first.
const MAJORS: [u32; 2] = [13, 12];

pub struct Installation {
    pub path: PathBuf,
    pub includes: Vec<PathBuf>,
    pub library: Library,
    /// Once this is loaded, NVRTC finds it by name alone.
    _builtins: Option<Library>,
}

pub static INSTALLATION: LazyLock<Option<Installation>> = LazyLock::new(|| {
    let toolkits = cuda_toolkit::roots().flat_map(|root| [root.join("lib64"), root.join("lib")]);
    let beside_nvcc = nvcc::find().and_then(|nvcc| Some(prefix(&nvcc)?.join("lib")));
    // With no folder, the loader searches its own.
    let folders = chain!(toolkits, [PathBuf::new()], beside_nvcc, pip_folders());
    let majors = MAJORS.into_iter().filter(|&major| driver::runs_code_of(major));
    iproduct!(folders, majors).find_map(|(folder, major)| load(&folder, major))
});

/// The folder that holds a program's `bin`.
fn prefix(program: &Path) -> Option<PathBuf> {
    Some(program.parent()?.parent()?.to_owned())
}

/// The entries of `folder` whose names start with `prefix`.
fn entries(folder: &Path, prefix: &str) -> Vec<PathBuf> {
    let start = folder.join(prefix).display().to_string();
    files::entries(folder).filter(|it| it.to_string_lossy().starts_with(&start)).sorted().collect()
}

/// Where pip may have put the library. Asking Python would be slower than looking.
fn pip_folders() -> Vec<PathBuf> {
    let search_path = |name| env::split_paths(&env::var_os(name).unwrap_or_default()).collect_vec();
    // These two show an environment that was not activated.
    let [own, pythons] = [env::current_exe().ok(), PYTHON.find().ok()].map(|it| prefix(&it?));
    let named = ["VIRTUAL_ENV", "CONDA_PREFIX", "CUDA_HOME"].into_iter().filter_map(env::var_os);
    let on_path = search_path("PATH").into_iter().filter_map(|bin| Some(bin.parent()?.to_owned()));
    let home = dirs::home_dir().unwrap_or_default();
    let prefixes = chain!(own.clone(), pythons, named.map(PathBuf::from), on_path)
        .chain([home.join(".local")])
        .chain(entries(&home.join(".pyenv/versions"), ""));
    let sites = prefixes
        .flat_map(|prefix| entries(&prefix.join("lib"), "python3"))
        .flat_map(|python| [python.join("site-packages"), python.join("dist-packages")]);
    // `pip install --target` puts the packages right beside `bin`.
    chain!(search_path("PYTHONPATH"), own, sites)
        .filter(|site| site.is_absolute())
        .flat_map(|site| [site.join("nvidia/cu13/lib"), site.join("nvidia/cuda_nvrtc/lib")])
        .collect()
}

fn load(folder: &Path, major: u32) -> Option<Installation> {
    // SAFETY: loading NVRTC runs only its own initialisers.
    let open = |path: &Path| unsafe { Library::new(path) }.ok();
    let name = format!("libnvrtc.so.{major}");
    let asked = folder.join(&name);
    let library = open(&asked)?;
    // The loader may have found it by name, and its headers are beside the real file.
    let maps = fs::read_to_string("/proc/self/maps").unwrap_or_default();
    let mut mapped = maps.lines().filter(|line| line.contains(&format!("/{name}")));
    let path = mapped.find_map(|line| line.find('/').map(|at| Path::new(&line[at..])));
    let path = path.unwrap_or(&asked);
    let folder = path.parent()?;
    let builtins = entries(folder, &format!("libnvrtc-builtins.so.{major}"));
    let roots = ["..", "../../cuda_runtime", "../../cuda_cccl"].map(|up| folder.join(up));
    let includes = (roots.into_iter().chain(cuda_toolkit::roots()))
        .flat_map(|root| [root.join("include"), root.join("include/cccl")])
        .filter(|include| ["cuda_fp16.h", "cub"].iter().any(|mark| include.join(mark).exists()))
        .filter_map(|include| include.canonicalize().ok())
        .unique()
        .collect();
    let _builtins = builtins.iter().find_map(|path| open(path));
    Some(Installation { path: path.into(), includes, library, _builtins })
}
