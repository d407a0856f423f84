//! Builds adapters with the user's compiler, keeps them in a cache, and says how each is started.

use std::ffi::OsString;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, iter};

use itertools::Itertools;
use serde_json::{Value, json};

use crate::model::adapter::{Adapter, Compiler, HEADER, PACKAGE, Program};
use crate::model::fused::Reference;
use crate::model::plan::digest;
use crate::system::tool::PYTHON;
use crate::system::{files, process};

/// The most lines of a compiler's log that are shown.
const LOG_LINES: usize = 30;

/// What changes the headers and libraries that a compiler finds, or the GPU that it builds for.
const SETTINGS: [&str; 6] = [
    "CPATH",
    "CPLUS_INCLUDE_PATH",
    "LIBRARY_PATH",
    "NVCC_APPEND_FLAGS",
    "NVCC_PREPEND_FLAGS",
    "NVCC_CCBIN",
];

/// The folder of the cache that holds `files`, named after them and after `key`.
fn cache_files(files: &[(&str, &str)], key: &str) -> Result<PathBuf, String> {
    let cache = dirs::cache_dir().ok_or("there is no cache folder; set XDG_CACHE_HOME")?;
    let name = digest(files.iter().flat_map(|&(name, text)| [name, text]).chain([key]));
    let folder = cache.join("foldfuzz/adapters").join(format!("{name:032x}"));
    for (name, text) in files {
        let path = folder.join(name);
        if !fs::read(&path).is_ok_and(|old| old == text.as_bytes()) {
            files::replace(&path, text).map_err(|error| {
                format!("cannot write {}: {error}; set XDG_CACHE_HOME", folder.display())
            })?;
        }
    }
    Ok(folder)
}

/// One adapter's place in the cache.
struct CachedAdapter<'a> {
    adapter: &'a Adapter,
    compiler: Compiler,
    path: PathBuf,
    folder: PathBuf,
    source: PathBuf,
}

impl<'a> CachedAdapter<'a> {
    fn new(adapter: &'a Adapter, compiler: Compiler) -> Result<Self, String> {
        let path = compiler.tool().find()?;
        let stamp = fs::metadata(&path).map(|file| (file.len(), file.mtime())).ok();
        // -arch=native suits one machine, and a cache may be in a home that several share.
        let host = (compiler == Compiler::Nvcc).then(|| fs::read("/proc/sys/kernel/hostname").ok());
        let Adapter { options, folder: home, .. } = adapter;
        let (flags, settings) = (compiler.flags(), SETTINGS.map(env::var_os));
        let key =
            format!("{path:?} {stamp:?} {flags:?} {options:?} {home:?} {settings:?} {host:?}");
        let name = format!("adapter.{}", compiler.extension());
        let folder = cache_files(&[(&name, &adapter.source), ("foldfuzz.hpp", HEADER)], &key)?;
        Ok(Self { adapter, compiler, path, source: folder.join(name), folder })
    }

    /// Where the compiler runs, and so where relative paths start.
    fn home(&self) -> &Path {
        self.adapter.folder.as_ref().unwrap_or(&self.folder)
    }

    /// Whether the program exists, and none of the files that it was made of has changed since.
    fn is_fresh(&self) -> bool {
        let changed = |path: &Path| fs::metadata(path).map(|it| (it.ctime(), it.ctime_nsec()));
        let Ok(built) = changed(&self.folder.join("adapter")) else { return false };
        let headers = fs::read_to_string(self.folder.join("headers")).unwrap_or_default();
        // DPC++ lists temporary files too, so a header that is gone means nothing.
        // Options may name further sources and libraries, which the list leaves out.
        let paths =
            headers.split_whitespace().chain(self.adapter.options.iter().map(String::as_str));
        let files = paths.map(|path| self.home().join(path)).filter(|path| path.is_file());
        !files.into_iter().any(|path| changed(&path).is_ok_and(|at| at > built))
    }

    fn run(&self, words: &[OsString]) -> Result<(), String> {
        let mut command = Command::new(&self.path);
        command.args(self.compiler.flags()).arg("-I").arg(&self.folder).arg(&self.source);
        command.args(&self.adapter.options).args(words).stdout(Stdio::null());
        // A worker under Oclgrind 21.10 has its LLVM preloaded, which aborts a compiler built on LLVM.
        command.env_remove("LD_PRELOAD");
        // DPC++ 2022.0.1 looks for its own sycl-post-link on the PATH.
        let inherited = env::var_os("PATH").unwrap_or_default();
        let paths = env::split_paths(&inherited).chain(self.path.parent().map(Path::to_owned));
        command.envs(env::join_paths(paths).map(|paths| ("PATH", paths)));
        command.current_dir(self.home());
        let Err(log) = process::capture(command) else { return Ok(()) };
        let log = log.replace(&format!("{}/", self.folder.display()), "");
        let errors = log.lines().filter_map(|line| line.split_once("error: "));
        let first = errors.map(|(_, error)| error).next().unwrap_or("the compiler failed");
        Err(format!("{first}\n{}", log.lines().take(LOG_LINES).join("\n")))
    }

    fn program(&self) -> Result<PathBuf, String> {
        let (program, draft) = (self.folder.join("adapter"), self.folder.join("draft"));
        let broken = |error| format!("cannot write in {}: {error}", self.folder.display());
        let lock = File::create(self.folder.join("lock")).map_err(broken)?;
        lock.lock().map_err(broken)?;
        if self.is_fresh() {
            return Ok(program);
        }
        let mut words: Vec<OsString> = vec!["-MD".into(), "-MF".into()];
        words.extend([self.folder.join("headers").into(), "-o".into(), draft.clone().into()]);
        if self.compiler == Compiler::Sycl {
            // The SYCL runtime lies beside its compiler, where the loader does not look.
            let lib = self.path.with_file_name("../lib");
            words.extend(["-Xlinker".into(), "-rpath".into(), "-Xlinker".into(), lib.into()]);
        }
        self.run(&words).map_err(|log| format!("the adapter did not build: {log}"))?;
        fs::rename(draft, &program).map_err(broken)?;
        Ok(program)
    }
}

/// Compiles an adapter, unless it is in the cache or needs no compiler.
pub fn build(adapter: &Adapter) -> Result<(), String> {
    command(adapter).map(drop)
}

pub fn is_built(adapter: &Adapter) -> bool {
    let Program::Compiled(compiler) = adapter.program else { return true };
    // Without a compiler there is no build to wait for.
    CachedAdapter::new(adapter, compiler).ok().is_none_or(|build| build.is_fresh())
}

/// Says in one line which compiler or header is missing, without the cost of a build.
pub fn preprocess(adapter: &Adapter, compiler: Compiler) -> Result<(), String> {
    let build = CachedAdapter::new(adapter, compiler)?;
    if build.is_fresh() { Ok(()) } else { build.run(&["-E".into()]) }
}

/// A file that holds `source`, which was read from `path`. Triton reads a kernel's source from its
/// file, so the text must have one. A copy is needed only for a built-in, or for a file that has changed.
fn file_with(path: &Path, source: &str) -> Result<PathBuf, String> {
    let file = path.file_name().unwrap_or_default().to_string_lossy();
    let unchanged = path.is_absolute()
        && files::read_text(path, files::MAX_TEXT_BYTES).is_ok_and(|text| text == source);
    Ok(if unchanged { path.to_owned() } else { cache_files(&[(&file, source)], "")?.join(&*file) })
}

pub(super) const PYTHON_FLAGS: [&str; 2] =
    ["-c", "import sys, foldfuzz._start as it; it.start(*sys.argv[1:])"];

/// The command that serves the function `name`, whose file was at `path` and held `source`.
fn python(path: &Path, source: &str, name: &str, settings: Value) -> Result<Command, String> {
    let copy = file_with(path, source)?;
    let mut command = Command::new(PYTHON.find()?);
    command.args(PYTHON_FLAGS);
    // OpenMP's idle threads would spin on the cores that other adapters need.
    command.env("OMP_WAIT_POLICY", env::var_os("OMP_WAIT_POLICY").unwrap_or("passive".into()));
    command.arg(copy).arg(path).arg(name).arg(settings.to_string());
    Ok(command)
}

/// Lets a command import this release's Python package.
fn with_package(mut command: Command) -> Result<Command, String> {
    let inherited = env::var_os("PYTHONPATH").filter(|paths| !paths.is_empty());
    // An installed package of that name may be another release's.
    let paths =
        iter::once(cache_files(&PACKAGE, "")?).chain(inherited.iter().flat_map(env::split_paths));
    // JAX would take most of a GPU at once.
    command.env("XLA_PYTHON_CLIENT_PREALLOCATE", "false").env_remove(process::CALLER);
    command.env("PYTHONDONTWRITEBYTECODE", "1");
    command.envs(env::join_paths(paths).map(|paths| ("PYTHONPATH", paths)));
    Ok(command)
}

/// The command that starts the adapter of a `reference`.
pub fn reference(Reference { file, source, name, .. }: &Reference) -> Result<Command, String> {
    with_package(python(file, source, name, json!({ "array": "numpy", "reference": true }))?)
}

/// The command that starts an adapter, which is built first if it must be.
pub fn command(adapter: &Adapter) -> Result<Command, String> {
    let mut command = match &adapter.program {
        Program::Compiled(compiler) => {
            Command::new(CachedAdapter::new(adapter, *compiler)?.program()?)
        }
        Program::Python(function) => {
            let path = adapter.folder.clone().unwrap_or_default().join(&function.file);
            let device = adapter.api.filter(|_| !function.foreign);
            let mut comparison = json!(function.comparison);
            if let Some(Reference { file, source, name, .. }) = &adapter.reference {
                // A built-in's function is known by its file's name alone.
                let known_as = if *source == *adapter.source { &path } else { file };
                let files = [&file_with(file, source)?, known_as]
                    .map(|it| it.to_string_lossy().into_owned());
                comparison["reference"] = json!([files[0], files[1], name]);
            }
            let settings = json!({
                "comparison": comparison,
                "array": function.array.map(|array| array.to_string()).unwrap_or_default(),
                "device": device.map_or("", |api| api.dialect().word),
                "ops": function.ops,
                "params": function.params,
                "asks": function.asks,
            });
            python(&path, &adapter.source, &function.name, settings)?
        }
        Program::Command(words) => {
            let beside = adapter.folder.as_ref().map(|folder| folder.join(&words[0]));
            let mut command =
                Command::new(beside.filter(|path| path.is_file()).unwrap_or((&words[0]).into()));
            command.args(&words[1..]);
            command
        }
    };
    if let Some(folder) = adapter.folder.as_ref().filter(|folder| folder.is_dir()) {
        command.current_dir(folder);
    }
    with_package(command)
}
