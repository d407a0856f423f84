//! `--deadline`: stops the job in time for its reports, or the process if no job has begun.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::{Duration, Instant};

use super::console::warn;
use super::exit::ExitStatus;
use crate::run::Job;
use crate::system::process::end_descendants;

pub static STARTED: LazyLock<Instant> = LazyLock::new(Instant::now);

/// The stop flags of the running job.
static FLAGS: Mutex<Option<[Arc<AtomicBool>; 2]>> = Mutex::new(None);

/// Makes the command end within `time` of its start.
pub fn set(time: Option<Duration>) {
    let Some(time) = time else { return };
    let for_reports = (time / 20).clamp(Duration::from_millis(300), Duration::from_secs(10));
    std::thread::spawn(move || {
        std::thread::sleep(time.saturating_sub(for_reports).saturating_sub(STARTED.elapsed()));
        match &*FLAGS.lock().expect("no panic while locked") {
            Some(flags) => flags.iter().for_each(|flag| flag.store(true, Ordering::Relaxed)),
            None => {
                warn(
                    "error: no case could run; --deadline passed while targets and devices were prepared",
                );
                end_descendants();
                std::process::exit(ExitStatus::CouldNotCheck as i32);
            }
        }
    });
}

/// Makes the deadline stop this job, so that it need not end the process.
pub fn guard(job: &Job) {
    *FLAGS.lock().expect("no panic while locked") = Some([job.expired.clone(), job.stop.clone()]);
}
