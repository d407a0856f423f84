//! The command line: arguments in, text and an exit status out.

mod args;
mod campaign_file;
mod console;
mod deadline;
mod devices;
mod dispatch;
mod exit;
mod init;
mod night;
mod order;
mod plan;
mod replay;
mod resume;
mod start;
mod targets;

pub use self::dispatch::main;
