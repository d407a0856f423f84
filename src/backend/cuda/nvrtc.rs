//! Finds NVRTC wherever it was installed, and compiles device code with it.

use std::ffi::{CStr, CString, c_char};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::{env, fs, ptr};

use cudarc::nvrtc::{result, sys};
use itertools::Itertools;
use libloading::Library;

use super::compilers::{self, Compiled};
use super::nvcc;
use crate::model::plan::Kernel;
use crate::system::{cuda_toolkit, files};

const LIBRARY_NAMES: [&str; 2] = ["libnvrtc.so.13", "libnvrtc.so.12"];

const PRELUDE_NAME: &str = "foldfuzz_prelude.h";

/// Headers whose device-side contents are built into NVRTC or are in the prelude.
const STAND_INS: &str = "stdint.h cstdint stddef.h cstddef float.h cfloat limits.h climits math.h \
    cmath stdio.h cstdio stdlib.h cstdlib assert.h cassert cuda.h cuda_runtime.h \
    device_launch_parameters.h";

struct Installation {
    path: PathBuf,
    includes: Vec<PathBuf>,
    /// Once these are loaded, `cudarc` and NVRTC itself find them by name alone.
    _libraries: Vec<Library>,
}

static INSTALLATION: LazyLock<Option<Installation>> = LazyLock::new(|| {
    let in_folder =
        |folder: PathBuf| LIBRARY_NAMES.iter().find_map(|name| load(&folder.join(name)));
    let beside_nvcc = nvcc::find().and_then(|nvcc| Some(nvcc.parent()?.parent()?.to_owned()));
    let mut toolkits =
        cuda_toolkit::roots().flat_map(|root| [root.join("lib64"), root.join("lib")]);
    toolkits
        .find_map(in_folder)
        .or_else(|| in_folder(PathBuf::new()))
        .or_else(|| in_folder(beside_nvcc?.join("lib")))
        .or_else(|| pip_folders().into_iter().find_map(in_folder))
});

pub fn is_installed() -> bool {
    INSTALLATION.is_some()
}

pub fn path() -> Option<PathBuf> {
    Some(INSTALLATION.as_ref()?.path.clone())
}

/// The entries of `folder` whose names start with `prefix`.
fn entries(folder: &Path, prefix: &str) -> Vec<PathBuf> {
    let start = folder.join(prefix).display().to_string();
    files::entries(folder).filter(|it| it.to_string_lossy().starts_with(&start)).sorted().collect()
}

/// Where pip may have put the library. Asking Python would be slower than looking.
fn pip_folders() -> Vec<PathBuf> {
    let search_path = |name| env::split_paths(&env::var_os(name).unwrap_or_default()).collect_vec();
    let named = ["VIRTUAL_ENV", "CONDA_PREFIX", "CUDA_HOME"].into_iter().filter_map(env::var_os);
    let on_path = search_path("PATH").into_iter().filter_map(|bin| Some(bin.parent()?.to_owned()));
    let home = dirs::home_dir().unwrap_or_default();
    let prefixes = (named.map(PathBuf::from).chain(on_path))
        .chain([home.join(".local")])
        .chain(entries(&home.join(".pyenv/versions"), ""));
    let sites = prefixes
        .flat_map(|prefix| entries(&prefix.join("lib"), "python3"))
        .flat_map(|python| [python.join("site-packages"), python.join("dist-packages")]);
    (search_path("PYTHONPATH").into_iter().chain(sites))
        .filter(|site| site.is_absolute())
        .flat_map(|site| [site.join("nvidia/cu13/lib"), site.join("nvidia/cuda_nvrtc/lib")])
        .collect()
}

fn load(path: &Path) -> Option<Installation> {
    // SAFETY: loading NVRTC runs only its own initialisers.
    let open = |path: &Path| unsafe { Library::new(path) }.ok();
    let mut libraries = vec![open(path)?];
    // The loader may have found it by name, and its headers are beside the real file.
    let maps = fs::read_to_string("/proc/self/maps").unwrap_or_default();
    let mapped = maps.lines().filter(|line| line.contains("/libnvrtc.so"));
    let path = mapped
        .filter_map(|line| line.find('/').map(|at| Path::new(&line[at..])))
        .next()
        .unwrap_or(path);
    let folder = path.parent()?;
    libraries.extend(entries(folder, "libnvrtc-builtins.so.").iter().find_map(|path| open(path)));
    let roots = ["..", "../../cuda_runtime", "../../cuda_cccl"].map(|up| folder.join(up));
    let includes = (roots.into_iter().chain(cuda_toolkit::roots()))
        .flat_map(|root| [root.join("include"), root.join("include/cccl")])
        .filter(|include| ["cuda_fp16.h", "cub"].iter().any(|mark| include.join(mark).exists()))
        .filter_map(|include| include.canonicalize().ok())
        .unique()
        .collect();
    Some(Installation { path: path.into(), includes, _libraries: libraries })
}

struct NvrtcProgram(sys::nvrtcProgram);

impl Drop for NvrtcProgram {
    fn drop(&mut self) {
        // SAFETY: the program is live, and nothing borrowed from it outlives it.
        let _ = unsafe { result::destroy_program(self.0) };
    }
}

/// Compiles one kernel. The error is the log.
pub fn compile(kernel: &Kernel, architecture: u64) -> Result<Compiled, String> {
    let installation = INSTALLATION.as_ref().ok_or(compilers::NO_COMPILER)?;
    let mut options = compilers::options(kernel, architecture);
    // These optimise host code, so NVRTC does not know them.
    options.retain(|option| !matches!(option.as_str(), "-O0" | "-O1" | "-O2" | "-O3"));
    options.extend(installation.includes.iter().map(|folder| format!("-I{}", folder.display())));
    // CCCL defines the prelude's macros again, and those warnings would bury a log's errors.
    options.push("-w".into());
    let source = compilers::source(kernel);
    let with_prelude = format!("#include <{PRELUDE_NAME}>\n{source}");
    match compile_text(&with_prelude, &kernel.name, &options) {
        // A source that was written for NVRTC may have its own idea of `int64_t` or `NAN`.
        Err(log) if !compilers::is_final(&log) && !compilers::needs_host(&log) => {
            compile_text(&source, &kernel.name, &options).map_err(|_| log)
        }
        compiled => compiled,
    }
}

fn compile_text(source: &str, name: &str, options: &[String]) -> Result<Compiled, String> {
    let text = |text: &str| {
        CString::new(text).map_err(|_| "the source or the options contain a zero byte".to_owned())
    };
    let texts = |all: &[&str]| all.iter().map(|it| text(it)).collect::<Result<Vec<_>, _>>();
    let pointers = |texts: &[CString]| texts.iter().map(|text| text.as_ptr()).collect_vec();
    let check = |code: sys::nvrtcResult| code.result().map_err(|_| format!("NVRTC gave {code:?}"));

    let names = [PRELUDE_NAME].into_iter().chain(STAND_INS.split_whitespace()).collect_vec();
    let stand_in = format!("#include <{PRELUDE_NAME}>\n");
    let mut headers = vec![stand_in.as_str(); names.len()];
    headers[0] = include_str!("prelude.h");
    let (names, headers) = (texts(&names)?, texts(&headers)?);
    let options = texts(&options.iter().map(String::as_str).collect_vec())?;
    let (source, name) = (text(source)?, text(name)?);

    // SAFETY: every text ends in a zero and outlives the program, each list is passed with its
    // length, and each answer gets the room that NVRTC asks for.
    unsafe {
        let mut raw = ptr::null_mut();
        check(sys::nvrtcCreateProgram(
            &mut raw,
            source.as_ptr(),
            c"kernel.cu".as_ptr(),
            names.len() as i32,
            pointers(&headers).as_ptr(),
            pointers(&names).as_ptr(),
        ))?;
        let program = NvrtcProgram(raw);
        check(sys::nvrtcAddNameExpression(program.0, name.as_ptr()))?;
        let code =
            sys::nvrtcCompileProgram(program.0, options.len() as i32, pointers(&options).as_ptr());
        if let Err(failure) = check(code) {
            let log = result::get_program_log(program.0).unwrap_or_default();
            let log = log.into_iter().map(|c| c as u8).take_while(|&c| c != 0).collect_vec();
            let log = String::from_utf8_lossy(&log).trim().to_owned();
            return Err(if log.is_empty() { failure } else { log });
        }
        let (mut symbol, mut size): (*const c_char, _) = (ptr::null(), 0);
        check(sys::nvrtcGetLoweredName(program.0, name.as_ptr(), &mut symbol))?;
        check(sys::nvrtcGetCUBINSize(program.0, &mut size))?;
        if size == 0 {
            return Err(
                "the options ask for PTX only; name a real architecture such as sm_90".into()
            );
        }
        let mut cubin = vec![0u8; size];
        check(sys::nvrtcGetCUBIN(program.0, cubin.as_mut_ptr().cast()))?;
        Ok(Compiled {
            cubin: cubin.into(),
            symbol: CStr::from_ptr(symbol).to_string_lossy().into(),
        })
    }
}
