//! The commands and their flags.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Arg, Args, Parser, Subcommand, ValueEnum};

use crate::model::element::Element;
use crate::model::operator::Operator;
use crate::model::trial::{Kind, Probe};
use crate::probe::Skip;
use crate::spec::List;
use crate::store::Shard;
use crate::worker::{self, NamedRuntime};

const EXAMPLES: &str = "\
Examples:
  foldfuzz run                      fuzz the built-in kernels on every device
  foldfuzz run reduce.cl            search for a case that your kernel gets wrong
  foldfuzz init reduce.cl           only draft its target file, reduce.toml
  foldfuzz sweep reduce.toml --size 1000,125000 --wg 1..256

Exit status: 0 no new finding, 1 a new finding, 2 bad usage or input, 3 could not check,
70 a fault of foldfuzz itself, 130 interrupted.";

const PROBE_EXAMPLES: &str = "\
Probes:
  fill      every fill and memset call, up to and past 2^32 bytes, with contents and guards checked
  soak      long chains of launches and cycles of queues and buffers, watched for leaks
  capacity  how much memory can really be used, and how fast it is as it fills up

Examples:
  foldfuzz probe fill --max-memory 6GiB
  foldfuzz probe fill --skip 'svm: pattern == 1 and size >= 2^31'
  foldfuzz probe soak --device intel --time 5m";

const CAMPAIGN_EXAMPLES: &str = r#"A campaign file:
  targets = ["kernels/sum.toml", "opencl/tree"]
  time = "2h"
  keep_nights = 30

Examples:
  foldfuzz campaign nightly.toml
  foldfuzz campaign nightly.toml --shard 0/4 --out shards/0 --resume"#;

/// A fuzzer for parallel reductions on OpenCL and CUDA.
#[derive(Parser)]
#[command(name = "foldfuzz", version, after_help = EXAMPLES)]
pub struct Cli {
    #[command(subcommand)]
    pub action: Action,
}

#[derive(Subcommand)]
pub enum Action {
    /// List the devices, with their drivers and limits
    Devices {
        /// Print JSON
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        selection: Selection,
    },
    /// List the built-in targets
    Targets {
        /// Also list the seeded faults and the correct kernels beside them
        #[arg(long)]
        all: bool,
    },
    /// Search for failing cases
    #[command(
        after_help = "Examples:\n  foldfuzz run reduce.toml --time 2m\n  foldfuzz run reduce.cl\n  foldfuzz run reduce.toml --sanitize\n  foldfuzz run --device pocl --type f32,f64 --seed 7 --cases 100000"
    )]
    Run {
        /// Target files, built-in names, or kernel files to draft a target for [default: the built-in kernels]
        #[arg(value_name = "TARGET")]
        targets: Vec<String>,
        /// Stop after this many cases on each device
        #[arg(long, value_name = "N", value_parser = parse_cases)]
        cases: Option<u64>,
        #[command(flatten)]
        flags: Flags,
        #[command(flatten)]
        drafting: Drafting,
    },
    /// Try every cell of a grid of sizes, group sizes and rows
    #[command(
        after_help = "Examples:\n  foldfuzz sweep reduce.toml --size 0,250,2^24+1 --wg 1..1024\n  foldfuzz sweep rows.toml --rows 1..40 --size 1..300 --wg 64"
    )]
    #[command(mut_arg("size", |arg| arg.required_unless_present_any(["resume", "dims"])))]
    #[command(mut_arg("wg", |arg| arg.required_unless_present_any(["resume", "dims"])))]
    Sweep {
        /// Target files or built-in names
        #[arg(value_name = "TARGET", required_unless_present = "resume")]
        targets: Vec<String>,
        #[command(flatten)]
        flags: Flags,
    },
    /// Work out the order in which a sum adds its elements
    #[command(
        after_help = "Examples:\n  foldfuzz order opencl/tree --size 1000 --wg 64\n  foldfuzz order lib/torch-rows --size 4096 --rows 256 --type bf16"
    )]
    Order(Order),
    /// Draft a target file, by experiments on a kernel or a Python function
    #[command(
        after_help = "Examples:\n  foldfuzz init reduce.cu --kernel 'block_sum<float, {wg}>'\n  foldfuzz init rows.cl -I include -D OP_MAX\n  foldfuzz init norms.py:rms_norm"
    )]
    Init {
        /// An OpenCL or CUDA source file, or FILE.py:FUNCTION
        kernel_file: PathBuf,
        /// Replace the target file if it exists
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        drafting: Drafting,
        #[command(flatten)]
        selection: Selection,
    },
    /// Run stored cases again
    #[command(
        after_help = "Examples:\n  foldfuzz replay results/RUN/findings/ID/case.toml\n  foldfuzz replay table.csv --target reduce.toml"
    )]
    #[command(mut_arg("size", |arg| arg.help("Only the cases of these sizes, such as 0,1..1024")))]
    #[command(mut_arg("wg", |arg| arg.help("Only the cases of these group sizes")))]
    Replay {
        /// A case.toml, a folder of them, or a CSV table of cases
        #[arg(value_name = "PATH", required_unless_present = "resume")]
        paths: Vec<PathBuf>,
        /// The target to run them on, in place of the one that they name
        #[arg(long, value_name = "TARGET")]
        target: Option<String>,
        #[command(flatten)]
        flags: Flags,
        #[command(flatten)]
        trials: TrialFlags,
    },
    /// Check a runtime's fills, leaks or memory capacity
    #[command(after_help = PROBE_EXAMPLES, mut_args(for_probes))]
    Probe {
        #[arg(value_parser = PossibleValuesParser::new(["fill", "soak", "capacity"]).try_map(|name| name.parse::<Probe>()))]
        probe: Probe,
        #[command(flatten)]
        flags: Flags,
        #[command(flatten)]
        trials: TrialFlags,
    },
    /// Rebuild an output folder's reports from its records
    #[command(after_help = "Example:\n  foldfuzz report results/RUN")]
    Report { dir: PathBuf },
    /// Run one night of a campaign file; flags override the file
    #[command(after_help = CAMPAIGN_EXAMPLES)]
    Campaign {
        /// The campaign file
        #[arg(required_unless_present = "resume")]
        file: Option<PathBuf>,
        /// Stop after this many cases on each device
        #[arg(long, value_name = "N", value_parser = parse_cases)]
        cases: Option<u64>,
        #[command(flatten)]
        flags: Flags,
    },
    /// Join the output folders of shards, and name the shards that are missing
    #[command(after_help = "Example:\n  foldfuzz merge shards/* --out whole")]
    Merge {
        /// The shards' output folders; one that is not there counts as a missing shard
        #[arg(value_name = "DIR", required = true)]
        dirs: Vec<PathBuf>,
        /// The joined folder [default: a new one under results/, or a new night of the campaign]
        #[arg(long, value_name = "DIR")]
        out: Option<PathBuf>,
        /// Keep the result as a night of this campaign: extend its corpus and prune its old nights
        #[arg(long, value_name = "FILE")]
        campaign: Option<PathBuf>,
    },
    /// Say which findings of the output folder NEW are new, known or fixed since OLD
    #[command(after_help = "Example:\n  foldfuzz diff results/before results/after")]
    Diff { old: PathBuf, new: PathBuf },
    /// Print a completion script for a shell
    #[command(
        after_help = "Example:\n  foldfuzz completions bash >~/.local/share/bash-completion/completions/foldfuzz"
    )]
    Completions { shell: clap_complete::Shell },
    #[command(name = worker::SUBCOMMAND, hide = true)]
    Worker,
}

#[derive(Args)]
pub struct Order {
    /// A target file or a built-in name
    pub target: String,
    /// The number of elements in a line, up to 16384
    #[arg(long, value_name = "N", value_parser = crate::spec::number)]
    pub size: u64,
    /// The group size [default: 256, or another that the target takes]
    #[arg(long, value_name = "N", value_parser = List::of_wgs)]
    pub wg: Option<List>,
    /// The number of rows or segments, of which the first is looked at
    #[arg(long, value_name = "N", value_parser = parse_cases, default_value = "1")]
    pub rows: u64,
    /// The length of the last axis, for shape = "axis"
    #[arg(long, value_name = "N", value_parser = parse_cases, default_value = "1")]
    pub inner: u64,
    /// The type [default: f32, or else the target's first float]
    #[arg(long = "type", value_name = "TYPE")]
    pub element: Option<Element>,
    /// `sum` or `mean` [default: the first that the target has]
    #[arg(long, value_name = "OP")]
    pub op: Option<Operator>,
    /// Other axes, such as 'offset=1 vector=4'
    #[arg(long, value_name = "TEXT")]
    pub axes: Option<String>,
    /// The folder for report.html and order.json [default: a new one under results/]
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    #[command(flatten)]
    pub selection: Selection,
}

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Devices")]
pub struct Selection {
    /// Only devices whose id or name contains TEXT; repeatable [default: all]
    #[arg(long = "device", value_name = "TEXT")]
    pub devices: Vec<String>,
    /// Also test the OpenCL runtime at this ICD file, folder or library, or the Vulkan driver of this .json; repeatable
    #[arg(long = "runtime", value_name = "NAME=ICD", value_parser = parse_runtime)]
    pub runtimes: Vec<NamedRuntime>,
}

#[derive(Args, Clone, Default, PartialEq)]
#[command(next_help_heading = "Kernel files")]
pub struct Drafting {
    /// The kernel to describe, or an instance of a template, if the file has several
    #[arg(long, value_name = "NAME")]
    pub kernel: Option<String>,
    /// A folder to search for includes; repeatable
    #[arg(short = 'I', value_name = "DIR")]
    pub includes: Vec<PathBuf>,
    /// A macro to build with; repeatable
    #[arg(short = 'D', value_name = "NAME[=VALUE]")]
    pub defines: Vec<String>,
}

#[derive(Clone, Copy, Default, PartialEq, ValueEnum)]
pub enum Log {
    #[default]
    Failures,
    All,
}

#[derive(Args, Clone, Default)]
pub struct Flags {
    /// Sizes, such as 0,250,2^24+1,1..1024
    #[arg(long, value_name = "LIST")]
    pub size: Option<List>,
    /// Group sizes, in the same form; `auto` lets the runtime choose
    #[arg(long, value_name = "LIST", value_parser = List::of_wgs)]
    pub wg: Option<List>,
    /// Counts of rows or segments, in the same form [default for sweep: 3]
    #[arg(long, value_name = "LIST")]
    pub rows: Option<List>,
    /// Lengths of the last axis, for shape = "axis" [default for sweep: 2]
    #[arg(long, value_name = "LIST", value_parser = parse_inner)]
    pub inner: Option<List>,
    /// Values of a dimension that the target names, such as n=1..8192; may be repeated
    #[arg(long = "dim", value_name = "NAME=LIST", value_parser = parse_dim)]
    pub dims: Vec<(String, List)>,
    /// Types, such as u8,f32,f32x3
    #[arg(long = "type", value_name = "LIST", value_delimiter = ',')]
    pub types: Vec<Element>,
    /// Operators, such as sum,max,argmin
    #[arg(long = "op", value_name = "LIST", value_delimiter = ',')]
    pub ops: Vec<Operator>,
    /// What the bits of a result must not depend on, such as run,rows; replaces the target's `invariant`
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    pub invariant: Vec<String>,
    /// Hold other axes fixed, such as 'optimise=off memory=svm vector=4'
    #[arg(long, value_name = "TEXT")]
    pub axes: Option<String>,
    /// Use this one input, such as 'ramp 0 2.5' or 'all 0 [7]=1'
    #[arg(long, value_name = "TEXT")]
    pub input: Option<String>,
    /// The same seed gives the same cases [default: a new one for run, else 0]
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,
    /// Stop searching after this long, such as 90s or 2h [default for run: 30s, unless --cases is given]
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    pub time: Option<Duration>,
    /// Call a case a hang after this long [default: scales with the case]
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    pub timeout: Option<Duration>,
    /// The most memory for one case's buffers, such as 2GiB [default: a quarter of the device's, and at most 5GiB on a CPU]
    #[arg(long, value_name = "BYTES", value_parser = parse_bytes)]
    pub max_memory: Option<u64>,
    /// Stop at the first finding
    #[arg(long)]
    pub fail_fast: bool,
    /// Neither shrink nor explain findings
    #[arg(long)]
    pub no_shrink: bool,
    /// On a GPU, repeat and shrink hangs, and let a probe make the fills that may hang it
    #[arg(long)]
    pub risk_hangs: bool,
    /// Run small cases under Oclgrind or compute-sanitizer
    #[arg(long)]
    pub sanitize: bool,
    /// Which cases go into cases.csv; sweep and replay always write all
    #[arg(long, value_enum, default_value_t)]
    pub log: Log,
    /// The output folder [default: a new one under results/]
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    #[command(flatten)]
    pub selection: Selection,
    #[command(flatten)]
    pub unattended: Unattended,
    /// Only `run` and `campaign` take this.
    #[arg(skip)]
    pub cases: Option<u64>,
    /// Whether a race detector joins the devices unasked, as it does in `run`.
    #[arg(skip)]
    pub seeks_races: bool,
    /// Only `replay` and `probe` take these.
    #[arg(skip)]
    pub trials: TrialFlags,
}

/// What leaves a probe's trials out, in a search or a replay.
#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Probes")]
pub struct TrialFlags {
    /// Kinds of memory: buffer, svm, usm, usm-shared [default: all, but on a GPU not svm or usm-shared]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    pub memory: Vec<Kind>,
    /// Leave trials out: a part of a call's name, an expression in size, offset, pattern, zero and parts, or 'CALL: EXPRESSION'; repeatable
    #[arg(long, value_name = "TEXT")]
    pub skip: Vec<Skip>,
}

/// Rewords the flags that a probe shares with the other commands, and refuses those about cases.
fn for_probes(flag: Arg) -> Arg {
    let help = match flag.get_id().as_str() {
        "wg" | "rows" | "inner" | "dims" | "types" | "ops" | "axes" | "input" | "seed"
        | "sanitize" | "log" | "invariant" => {
            return flag.hide(true).conflicts_with("probe");
        }
        "size" => "Sizes to try in place of the probe's own: bytes, or launches for soak",
        "time" => "The search's time on each device [default: 30s for soak, else no limit]",
        "timeout" => "Call a fill, or a round of launches, a hang after this long",
        "max_memory" => "The most for one trial [default: free memory; on a CPU, half of it]",
        _ => return flag,
    };
    flag.help(help)
}

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Unattended runs")]
pub struct Unattended {
    /// Continue the run in --out with its stored settings, or start it if the folder is empty
    #[arg(long)]
    pub resume: bool,
    /// Do only share K of N, counted from 0; `merge` joins the shares
    #[arg(long, value_name = "K/N")]
    pub shard: Option<Shard>,
    /// An earlier output folder, whose findings are known and are tried again first
    #[arg(long, value_name = "DIR")]
    pub baseline: Option<PathBuf>,
    /// End the whole command by then, with its reports written, such as 5m
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    pub deadline: Option<Duration>,
    /// Exit 1 for every open finding that is not accepted, known or new
    #[arg(long)]
    pub strict: bool,
}

fn parse_cases(text: &str) -> Result<u64, String> {
    Some(crate::spec::number(text)?)
        .filter(|&count| count > 0)
        .ok_or("at least one case is needed".into())
}

pub fn parse_dim(text: &str) -> Result<(String, List), String> {
    let (name, list) =
        text.split_once('=').ok_or("write a name and its values, as in n=1..8192")?;
    Ok((name.trim().into(), list.parse()?))
}

pub fn parse_inner(text: &str) -> Result<List, String> {
    Some(text.parse::<List>()?)
        .filter(|list| !list.contains(0))
        .ok_or("`inner` is at least 1".into())
}

/// A bare number is seconds.
pub fn parse_time(text: &str) -> Result<Duration, String> {
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let time = seconds.or_else(|| humantime::parse_duration(text).ok());
    let year = Duration::from_secs(365 * 24 * 3600);
    time.filter(|time| !time.is_zero() && *time <= year)
        .ok_or("write a time such as 500ms, 90s, 5m or 2h, up to a year".into())
}

pub fn parse_bytes(text: &str) -> Result<u64, String> {
    let bytes = text.parse::<bytesize::ByteSize>().ok().map(|bytes| bytes.as_u64());
    bytes.filter(|&bytes| bytes > 0).ok_or("write an amount such as 512MiB or 2GiB".into())
}

pub fn parse_runtime(text: &str) -> Result<NamedRuntime, String> {
    let plain = |name: &str| {
        !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "._-+".contains(c))
    };
    let form = "write NAME=ICD, with a name of letters, digits and ._-+, such as old=/opt/old/libintelocl.so";
    let (name, icd) = text.split_once('=').filter(|(name, _)| plain(name)).ok_or(form)?;
    let path = std::path::absolute(icd).ok().filter(|path| path.exists());
    let path = path.ok_or_else(|| format!("there is no file or folder {icd}"))?;
    Ok(NamedRuntime { name: name.into(), icd: path.to_string_lossy().into() })
}
