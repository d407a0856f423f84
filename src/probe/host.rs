//! What Linux reports of the host's memory.

use std::fs;
use std::path::Path;

/// A number of bytes for people, such as `4.3 GiB`.
pub fn show_bytes(bytes: u64) -> String {
    bytesize::ByteSize(bytes).display().iec().to_string()
}

/// The number after `name` in text such as that of `/proc/meminfo`.
fn field(text: &str, name: &str) -> Option<u64> {
    let line = text.lines().find_map(|line| line.strip_prefix(name))?;
    line.split_whitespace().next()?.parse().ok()
}

/// This process's own memory. Mapped files are left out, since code is paged in as it first runs.
pub fn resident() -> Option<u64> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let parts = ["RssAnon:", "RssShmem:", "VmSwap:"].map(|name| field(&status, name));
    // Sandboxes such as gVisor give only the total.
    let kibibytes = parts[0].map(|_| parts.into_iter().flatten().sum());
    kibibytes.or_else(|| field(&status, "VmRSS:")).map(|kibibytes| kibibytes << 10)
}

/// How many times slower than on an idle host a process may run just now. A busy host gets a wide
/// margin, since shares are far from even.
pub fn crowding() -> f64 {
    let text = fs::read_to_string("/proc/loadavg").unwrap_or_default();
    let load = text.split(' ').next().and_then(|load| load.parse().ok()).unwrap_or(0.0);
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    f64::powi(load / cores as f64, 2).clamp(1.0, 20.0)
}

/// The memory that can be had without swapping or meeting a control group's limit.
pub fn available() -> Option<u64> {
    let machine = field(&fs::read_to_string("/proc/meminfo").ok()?, "MemAvailable:")? << 10;
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    Some(left_in_groups(Path::new("/sys/fs/cgroup"), &groups).fold(machine, u64::min))
}

/// What is left under each limit of version 2 or version 1. The idle page cache counts as left.
fn left_in_groups<'a>(root: &'a Path, groups: &'a str) -> impl Iterator<Item = u64> + 'a {
    let limits = groups.lines().filter_map(move |line| {
        let (controller, path) = line.split_once(':')?.1.split_once(":/")?;
        let files = match controller {
            "" => ["memory.max", "memory.current", "inactive_file "],
            "memory" => ["memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file "],
            _ => return None,
        };
        Some(Path::new(path).ancestors().filter_map(move |group| {
            let read = |file| fs::read_to_string(root.join(controller).join(group).join(file)).ok();
            let (limit, used) = (field(&read(files[0])?, "")?, field(&read(files[1])?, "")?);
            let idle = read("memory.stat").and_then(|stat| field(&stat, files[2]));
            Some(limit.saturating_sub(used.saturating_sub(idle.unwrap_or(0))))
        }))
    });
    limits.flatten()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_parent_groups_limit_counts_and_its_idle_cache_does_not() {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir_all(root.path().join("jobs/one")).unwrap();
        for (file, text) in [
            ("jobs/memory.max", "1000\n"),
            ("jobs/memory.current", "700\n"),
            ("jobs/memory.stat", "anon 1\ninactive_file 100\n"),
            ("jobs/one/memory.max", "max\n"),
            ("jobs/one/memory.current", "5\n"),
        ] {
            fs::write(root.path().join(file), text).unwrap();
        }
        assert_eq!(left_in_groups(root.path(), "0::/jobs/one\n").collect::<Vec<_>>(), [400]);
    }
}
