//! Error codes, queries and owned handles over the raw OpenCL calls.
//!
//! `ocl`'s own wrappers sleep and panic when there is no platform, and panic on newer error codes.

use std::ffi::c_void;
use std::ptr;
use std::sync::Mutex;

use num_traits::FromPrimitive;
use ocl::core::Status;
use ocl::ffi::{self, cl_int, cl_uint};

use crate::model::outcome::{Outcome, Verdict};

pub type Raw = *mut c_void;

pub fn code_name(code: cl_int) -> String {
    match (Status::from_i32(code), code) {
        (_, -71) => "CL_INVALID_SPEC_ID".into(),
        (_, -72) => "CL_MAX_SIZE_RESTRICTION_EXCEEDED".into(),
        (Some(status), -70..0 | -1001) => format!("{status:?}"),
        _ => format!("CL_ERROR_{}", code.unsigned_abs()),
    }
}

/// The outcome of a case for which `call` gave `code`.
pub fn failure(call: &str, code: cl_int) -> Outcome {
    let verdict =
        if (-6..=-4).contains(&code) { Verdict::ResourceError } else { Verdict::ApiError };
    let name = code_name(code);
    let detail = format!("{call} gave {name} ({code})");
    Outcome::failed(verdict, name, detail)
}

/// The outcome of a launch whose event has a negative status.
pub fn failed_event(status: cl_int) -> Outcome {
    match status {
        // PoCL 7.1 ends an event so whatever went wrong.
        -1 => Outcome::failed(
            Verdict::ApiError,
            Outcome::FAILED_EVENT,
            "the launch's event ended with status -1",
        ),
        _ => failure("the launch's event", status),
    }
}

pub fn check(call: &str, code: cl_int) -> Result<(), Outcome> {
    if code == 0 { Ok(()) } else { Err(failure(call, code)) }
}

/// An OpenCL object that is released when dropped.
pub struct Handle {
    pub raw: Raw,
    release: Release,
}

type Release = unsafe extern "system" fn(Raw) -> cl_int;

impl Handle {
    /// # Safety
    ///
    /// `raw` must be one reference to a live object, of the kind that `release` gives up.
    pub unsafe fn own(raw: Raw, release: Release) -> Self {
        Self { raw, release }
    }

    /// Owns what `create` returns, unless it sets its error code.
    ///
    /// # Safety
    ///
    /// As for [`own`](Self::own).
    pub unsafe fn create(
        call: &str,
        release: Release,
        create: impl FnOnce(*mut cl_int) -> Raw,
    ) -> Result<Self, Outcome> {
        let mut code = 0;
        let raw = create(&mut code);
        // SAFETY: the call has succeeded, and the caller vouches for what it returns.
        check(call, code).map(|()| unsafe { Self::own(raw, release) })
    }
}

/// The status of an event's command, or the error of asking for it.
pub fn status(event: &Handle) -> cl_int {
    let mut status: cl_int = ffi::CL_COMPLETE;
    let (query, out) = (ffi::CL_EVENT_COMMAND_EXECUTION_STATUS, (&raw mut status).cast());
    // SAFETY: the event is live, and the answer is one `cl_int`.
    let code = unsafe { ffi::clGetEventInfo(event.raw, query, 4, out, ptr::null_mut()) };
    if code == 0 { status } else { code }
}

impl Drop for Handle {
    fn drop(&mut self) {
        // SAFETY: the handle holds one reference to a live object.
        unsafe { (self.release)(self.raw) };
    }
}

/// The answer to a `clGet...Info` call, which is given its last three arguments.
pub struct Info(Vec<u8>);

impl Info {
    /// Empty if the runtime does not know the query.
    pub fn query(get: impl Fn(usize, Raw, *mut usize) -> cl_int) -> Self {
        let mut size = 0;
        if get(0, ptr::null_mut(), &mut size) != 0 {
            return Self(Vec::new());
        }
        let mut bytes = vec![0u8; size];
        if get(size, bytes.as_mut_ptr().cast(), ptr::null_mut()) != 0 {
            bytes.clear();
        }
        Self(bytes)
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.0).trim_matches(['\0', ' ', '\n']).into()
    }

    /// An integer of any width; zero for no answer.
    pub fn number(&self) -> u64 {
        little_endian(&self.0)
    }

    /// Three `size_t`s; zeros for no answer.
    pub fn sizes(&self) -> [u64; 3] {
        let mut sizes = self.all_sizes();
        [(); 3].map(|()| sizes.next().unwrap_or(0))
    }

    pub fn all_sizes(&self) -> impl Iterator<Item = u64> {
        self.0.chunks_exact(size_of::<usize>()).map(little_endian)
    }
}

fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().take(8).rev().fold(0, |number, &byte| number << 8 | u64::from(byte))
}

/// A platform or a device that the loader has listed, which lives as long as the process.
#[derive(Clone, Copy)]
pub struct Listed(Raw);

impl Listed {
    pub fn raw(self) -> Raw {
        self.0
    }
}

/// The platforms or devices that `get` lists, given its last three arguments.
pub fn enumerate(get: impl Fn(cl_uint, *mut Raw, *mut cl_uint) -> cl_int) -> Vec<Listed> {
    // PoCL 3.1 lists no device while another thread is starting it.
    static LISTING: Mutex<()> = Mutex::new(());
    let (_held, mut count) = (LISTING.lock(), 0);
    if get(0, ptr::null_mut(), &mut count) != 0 || count == 0 {
        return Vec::new();
    }
    let mut found = vec![ptr::null_mut(); count as usize];
    if get(count, found.as_mut_ptr(), ptr::null_mut()) != 0 {
        found.clear();
    }
    found.into_iter().map(Listed).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn error_codes_have_their_standard_names() {
        let names = [-5, -19, -30, -54, -71, -72, -9999].map(code_name).join(" ");
        let expected = "CL_OUT_OF_RESOURCES CL_KERNEL_ARG_INFO_NOT_AVAILABLE CL_INVALID_VALUE \
            CL_INVALID_WORK_GROUP_SIZE CL_INVALID_SPEC_ID CL_MAX_SIZE_RESTRICTION_EXCEEDED \
            CL_ERROR_9999";
        assert_eq!(names, expected);
    }

    #[test]
    fn an_event_that_ends_in_minus_one_names_no_missing_device_and_keeps_its_id() {
        assert_eq!(failed_event(-1).label(), "api-error failed event");
        assert!(failed_event(-1).fails_like(&failure("the launch's event", -1)));
        assert_eq!(failed_event(-5).label(), "resource-error CL_OUT_OF_RESOURCES");
    }
}
