//! Leaves a worker with the Python caller for its next check, since a CUDA context takes longer to
//! open than a short check.
//!
//! The worker's descriptors wait in the queue of a socket pair that the caller holds. They close with
//! that pair, which ends the worker.

use std::env;
use std::io::IoSliceMut;
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, FromRawFd, OwnedFd};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering};

use itertools::Itertools;
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};

use crate::backend::adapter::SERVER;
use crate::system::process::send_descriptors;

/// The variable with the numbers of the pair's descriptors, the one for sending first. Neither blocks.
pub(super) const VARIABLE: &str = "FOLDFUZZ_SPARES";

/// A worker's socket, the pipe that it prints to, and its connection to the fork server.
const DESCRIPTORS: usize = 3;

static PAIR: LazyLock<Option<[OwnedFd; 2]>> = LazyLock::new(|| {
    let own = |word: &str| {
        let number = word.parse().ok().filter(|&number| number > 2)?;
        // SAFETY: the caller has opened it for this process, and nothing else here knows its number.
        let descriptor = unsafe { OwnedFd::from_raw_fd(number) };
        fcntl_setfd(&descriptor, FdFlags::CLOEXEC).ok().map(|()| descriptor)
    };
    env::var(VARIABLE).ok()?.split(' ').filter_map(own).collect_array()
});

/// A run takes one worker and leaves one, so those that study a failure are always fresh.
static HAS_TAKEN: AtomicBool = AtomicBool::new(false);

/// Takes over the pair, before a child can inherit it.
pub fn open() {
    LazyLock::force(&PAIR);
}

pub(super) fn are_kept() -> bool {
    PAIR.is_some()
}

/// A worker serves only the checks of its own fork server, which have the same environment.
fn label() -> Vec<u8> {
    env::var_os(SERVER).unwrap_or_default().into_encoded_bytes()
}

/// Says whether the caller now has the descriptors.
pub(super) fn leave(descriptors: [BorrowedFd; DESCRIPTORS]) -> bool {
    PAIR.as_ref().is_some_and(|[to, _]| {
        HAS_TAKEN.swap(false, Ordering::Relaxed)
            && send_descriptors(to, &label(), &descriptors).is_ok()
    })
}

/// The descriptors of the worker that was left. It may have ended since.
pub(super) fn take() -> Option<[OwnedFd; DESCRIPTORS]> {
    let [_, from] = PAIR.as_ref().filter(|_| !HAS_TAKEN.swap(true, Ordering::Relaxed))?;
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(DESCRIPTORS))];
    let (mut control, mut text) = (RecvAncillaryBuffer::new(&mut space), [0; 256]);
    let flags = RecvFlags::CMSG_CLOEXEC;
    let length = recvmsg(from, &mut [IoSliceMut::new(&mut text)], &mut control, flags).ok()?.bytes;
    match control.drain().next()? {
        RecvAncillaryMessage::ScmRights(all) if text[..length] == label() => all.collect_array(),
        _ => None,
    }
}
