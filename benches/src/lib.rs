//! Benchmarks of the `strongroom` command. docs/bench.md describes the options and the method.
//!
//! The cases run `strongroom`, the baselines and database servers as child processes. A case panics
//! on a wrong result or a failed step. [`cases::BenchmarkCase::measure`] records the panic as a
//! `failed` measurement, so the remaining cases still run.

#![forbid(unsafe_code)]

mod baseline;
pub mod cases;
mod export_job;
pub mod frequency;
pub mod measurement;
mod runner;

pub use measurement::{Measurement, TargetStatus};
pub use runner::BenchmarkSettings;
