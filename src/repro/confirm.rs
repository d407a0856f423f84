//! Runs a reproducer as its reader will, under a time limit.

use std::ffi::OsString;
use std::fs::{self, File};
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::bail;

use crate::backend::adapter::stand_in_variables;
use crate::model::device::{Device, DeviceKind, runtime_environment};
use crate::model::finding::Reproduced;
use crate::model::outcome::Verdict;
use crate::store::hide_home;
use crate::system::process::{Child, Exit};
use crate::worker::pocl_cache;

/// `run.sh` limits the program's time itself; this covers a compiler that never returns.
const TIME_LIMIT: Duration = Duration::from_secs(300);
/// A large case's `run.sh` waits minutes for a hang, and others may need the GPU.
const GPU_HANG_LIMIT: Duration = Duration::from_secs(45);

/// Runs the script beside a watcher that ends the whole process group once standard input closes,
/// as it does however foldfuzz dies.
const WATCHED: &str = r#"exec 3<&0
(read -r _ <&3; rm -rf -- "$TMPDIR"; kill -s KILL 0) &
sh "$1" </dev/null 3<&-"#;

/// Runs the `run.sh` in a folder, and says whether the fault showed. `stop` ends it early.
pub fn confirm(dir: &Path, device: &Device, verdict: Verdict, stop: &AtomicBool) -> Reproduced {
    let holds_gpu = verdict == Verdict::Hang && device.kind == DeviceKind::Gpu;
    let limit = if holds_gpu { GPU_HANG_LIMIT } else { TIME_LIMIT };
    // A fork server saves it the import of its libraries. Only a new Python can say that it does not show.
    if let Some(variables) = stand_in_variables().filter(|_| !holds_gpu)
        && run(dir, device, &variables, limit, stop).is_ok_and(|it| it == Reproduced::Yes)
    {
        return Reproduced::Yes;
    }
    run(dir, device, &[], limit, stop)
        .unwrap_or_else(|error| Reproduced::CouldNotTell(hide_home(&format!("{error:#}"))))
}

fn run(
    dir: &Path,
    device: &Device,
    variables: &[(&str, OsString)],
    limit: Duration,
    stop: &AtomicBool,
) -> anyhow::Result<Reproduced> {
    let scratch = tempfile::tempdir()?;
    let log_path = scratch.path().join("log");
    let log = File::create(&log_path)?;
    let mut command = Command::new("sh");
    command.args(["-c", WATCHED, "sh"]).arg(std::path::absolute(dir)?.join("run.sh"));
    command.env("TMPDIR", scratch.path()).env_remove("REPRO_DEVICE").env_remove("REPRO_RISK_HANGS");
    command.envs(runtime_environment(device.address.icd.as_deref())).envs(variables.to_vec());
    command.envs(pocl_cache::folder().map(|folder| ("POCL_CACHE_DIR", folder)));
    let (input, _held_open) = std::io::pipe()?;
    command.stdin(input).stdout(log.try_clone()?).stderr(log);
    match Child::spawn_group(command)?.wait(limit, Some(stop)) {
        None if stop.load(Ordering::Relaxed) => Ok(Reproduced::NotTried),
        None => bail!("run.sh took more than {} s", limit.as_secs()),
        Some(Exit::Code(0)) => Ok(Reproduced::No),
        Some(Exit::Code(1)) => Ok(Reproduced::Yes),
        Some(_) => {
            let log = fs::read(log_path)?;
            let log = String::from_utf8_lossy(&log);
            let last = log.lines().next_back().unwrap_or("run.sh gave no reason");
            bail!("{}", last.trim_start_matches("Cannot tell: ").trim_end_matches('.'))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::api::Api;

    #[test]
    fn a_script_that_never_ends_is_stopped_with_its_children() {
        let dir = tempfile::tempdir().unwrap();
        let script = r#"(sleep 1; touch "$0.survived") & sleep 60"#;
        fs::write(dir.path().join("run.sh"), script).unwrap();
        let device = Device::nominal(Api::OpenCl);
        let stopped = confirm(dir.path(), &device, Verdict::Hang, &true.into());
        assert_eq!(stopped, Reproduced::NotTried);
        let error =
            run(dir.path(), &device, &[], Duration::from_millis(100), &false.into()).unwrap_err();
        assert!(error.to_string().contains("took more than"));
        std::thread::sleep(Duration::from_millis(1500));
        assert!(!dir.path().join("run.sh.survived").exists());
    }
}
