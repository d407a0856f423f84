//! Tells from its PTX whether a kernel's blocks may wait for one another.
//!
//! Such a kernel may count on all its blocks being resident at once, so two of them must never overlap.

use std::sync::LazyLock;

use regex::{Captures, Regex};

static ENTRY: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?ms)\.entry ([\w$]+)\([^;{]*\{.*?^\}").expect("it is valid"));

/// Whatever lets a thread see another block's writes, and calls of code that the PTX lacks.
static MEANS: LazyLock<Regex> = LazyLock::new(|| {
    let loads = r"ld\.[\w.:]*(?:volatile|acquire|relaxed|cg|cv|no_allocate)\b";
    Regex::new(&format!(r"(?:\b(?:{loads}|atom\.|membar|fence)|\.extern\s+\.func)[\w.:]*"))
        .expect("it is valid")
});

pub fn may_wait(ptx: &str, symbol: &str) -> bool {
    let keep_own = |it: &Captures| if &it[1] == symbol { it[0].to_owned() } else { String::new() };
    let own = ENTRY.replace_all(ptx, keep_own);
    !own.contains(&format!(".entry {symbol}("))
        || MEANS.find_iter(&own).any(|it| !it.as_str().contains(".shared"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_kernel_that_cannot_hear_from_other_blocks_is_known_not_to_wait() {
        let entry =
            |name, body| format!(".visible .entry {name}(.param .u64 p)\n{{\n\t{body}\n}}\n");
        let waits = |body| may_wait(&(entry("k", body) + &entry("other", "membar.gl;")), "k");
        for body in ["ld.global.nc.f32 a;", "ld.volatile.shared.f32 a;", "atom.shared.add.u32 a;"] {
            assert!(!waits(body), "{body}");
        }
        let loads = ["ld.volatile.u32 a;", "ld.acquire.gpu.u32 a;", "ld.global.cg.u32 a;"];
        for body in loads.into_iter().chain(["atom.global.cas.b32 a;", "fence.sc.gpu;"]) {
            assert!(waits(body), "{body}");
        }
        let callee = ".visible .entry other(.param .u64 p);\n.func f()\n{\n\tmembar.gl;\n}\n";
        assert!(may_wait(&(callee.to_owned() + &entry("k", "call f;")), "k"));
        assert!(may_wait("", "k"));
    }
}
