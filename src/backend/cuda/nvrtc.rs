//! Compiles device code with NVRTC.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::path::PathBuf;
use std::ptr;

use itertools::Itertools;
use libloading::Library;

use super::compilers::{self, Architecture, Compiled};
use super::installation::INSTALLATION;
use crate::model::plan::Kernel;

const PRELUDE_NAME: &str = "foldfuzz_prelude.h";

/// Headers whose device-side contents are built into NVRTC or are in the prelude.
const STAND_INS: &str = "stdint.h cstdint stddef.h cstddef float.h cfloat limits.h climits math.h \
    cmath stdio.h cstdio stdlib.h cstdlib assert.h cassert cuda.h cuda_runtime.h \
    device_launch_parameters.h";

type Program = *mut c_void;
type Text = *const c_char;

/// Calls a function of the library that was chosen. A binding would load NVRTC by name, and so might
/// get another version.
macro_rules! call {
    ($library:expr, $name:ident($($arg:expr => $type:ty),*)) => {{
        let name = stringify!($name);
        match $library.get::<unsafe extern "C" fn($($type),*) -> c_int>(name).map(|it| it($($arg),*)) {
            Ok(0) => Ok(()),
            Ok(code) => Err(format!("{name} gave error {code}")),
            Err(_) => Err(format!("NVRTC lacks {name}")),
        }
    }};
}

pub fn is_installed() -> bool {
    INSTALLATION.is_some()
}

pub fn path() -> Option<PathBuf> {
    Some(INSTALLATION.as_ref()?.path.clone())
}

struct NvrtcProgram<'a>(&'a Library, Program);

impl Drop for NvrtcProgram<'_> {
    fn drop(&mut self) {
        // SAFETY: the program is live, and nothing borrowed from it outlives it.
        let _ = unsafe { call!(self.0, nvrtcDestroyProgram(&mut self.1 => *mut Program)) };
    }
}

/// Compiles one kernel. The error is the log.
pub fn compile(kernel: &Kernel, architecture: Architecture) -> Result<Compiled, String> {
    let installation = INSTALLATION.as_ref().ok_or_else(compilers::no_compiler)?;
    let mut options = compilers::options(kernel, architecture);
    // These optimise host code, so NVRTC does not know them.
    options.retain(|option| !matches!(option.as_str(), "-O0" | "-O1" | "-O2" | "-O3"));
    options.extend(installation.includes.iter().map(|folder| format!("-I{}", folder.display())));
    // CCCL defines the prelude's macros again, and those warnings would bury a log's errors.
    options.push("-w".into());
    let source = compilers::source(kernel);
    let with_prelude = format!("#include <{PRELUDE_NAME}>\n{source}");
    match compile_text(&installation.library, &with_prelude, &kernel.name, &options, architecture) {
        // A source that was written for NVRTC may have its own idea of `int64_t` or `NAN`.
        Err(log) if !compilers::is_final(&log) && !compilers::needs_host(&log) => {
            compile_text(&installation.library, &source, &kernel.name, &options, architecture)
                .map_err(|_| log)
        }
        compiled => compiled,
    }
}

fn compile_text(
    library: &Library,
    source: &str,
    name: &str,
    options: &[String],
    architecture: Architecture,
) -> Result<Compiled, String> {
    let text = |text: &str| {
        CString::new(text).map_err(|_| "the source or the options contain a zero byte".to_owned())
    };
    let texts = |all: &[&str]| all.iter().map(|it| text(it)).collect::<Result<Vec<_>, _>>();
    let pointers = |texts: &[CString]| texts.iter().map(|text| text.as_ptr()).collect_vec();

    let names = [PRELUDE_NAME].into_iter().chain(STAND_INS.split_whitespace()).collect_vec();
    let stand_in = format!("#include <{PRELUDE_NAME}>\n");
    let mut headers = vec![stand_in.as_str(); names.len()];
    headers[0] = include_str!("prelude.h");
    let (names, headers) = (texts(&names)?, texts(&headers)?);
    let options = texts(&options.iter().map(String::as_str).collect_vec())?;
    let (source, name) = (text(source)?, text(name)?);

    // SAFETY: the signatures are those of nvrtc.h, every text ends in a zero and outlives the program,
    // each list is passed with its length, and each answer gets the room that NVRTC asks for.
    unsafe {
        let (mut program, mut size) = (ptr::null_mut(), 0);
        call!(library, nvrtcCreateProgram(
            &mut program => *mut Program,
            source.as_ptr() => Text,
            c"kernel.cu".as_ptr() => Text,
            names.len() as c_int => c_int,
            pointers(&headers).as_ptr() => *const Text,
            pointers(&names).as_ptr() => *const Text
        ))?;
        let _owner = NvrtcProgram(library, program);
        call!(library, nvrtcAddNameExpression(program => Program, name.as_ptr() => Text))?;
        let compiled = call!(library, nvrtcCompileProgram(
            program => Program, options.len() as c_int => c_int, pointers(&options).as_ptr() => *const Text
        ));
        if let Err(failure) = compiled {
            call!(library, nvrtcGetProgramLogSize(program => Program, &mut size => *mut usize))?;
            let mut log = vec![0; size];
            call!(library, nvrtcGetProgramLog(program => Program, log.as_mut_ptr() => *mut u8))?;
            let log = String::from_utf8_lossy(&log).trim_end_matches('\0').trim().to_owned();
            return Err(if log.is_empty() { failure } else { log });
        }
        let mut symbol = ptr::null();
        call!(library, nvrtcGetLoweredName(program => Program, name.as_ptr() => Text, &mut symbol => *mut Text))?;
        call!(library, nvrtcGetPTXSize(program => Program, &mut size => *mut usize))?;
        let mut ptx = vec![0; size.max(1)];
        call!(library, nvrtcGetPTX(program => Program, ptx.as_mut_ptr() => *mut u8))?;
        ptx.pop();
        let mut code;
        if architecture == Architecture::Simulated {
            code = ptx.clone();
        } else {
            call!(library, nvrtcGetCUBINSize(program => Program, &mut size => *mut usize))?;
            if size == 0 {
                return Err(
                    "the options ask for PTX only; name a real architecture such as sm_90".into()
                );
            }
            code = vec![0; size];
            call!(library, nvrtcGetCUBIN(program => Program, code.as_mut_ptr() => *mut u8))?;
        }
        let symbol = CStr::from_ptr(symbol).to_string_lossy().into();
        Ok(Compiled::new(code.into(), symbol, &String::from_utf8_lossy(&ptx)))
    }
}
