//! The registry of benchmark cases. docs/bench.md describes the method of each.

mod cards;
mod crypto;
mod intersection;
mod join;
mod learners;
mod loans;
mod long;
mod patterns;
mod queries;
mod scaling;
mod served;
mod sources;
mod spill;
mod tpch;

use crate::runner::CaseRunner;
use crate::{BenchmarkSettings, Measurement};
use std::panic::{AssertUnwindSafe, catch_unwind};

/// The groups that run when none is named.
const DEFAULT_GROUPS: [&str; 7] =
    ["empty", "join", "intersection", "crypto", "costing", "learners", "tpch"];

pub struct BenchmarkCase {
    /// A path of groups, as in `wide/sql/band`.
    pub name: String,
    run: Box<dyn Fn(&CaseRunner)>,
}

impl BenchmarkCase {
    fn new(name: impl Into<String>, run: impl Fn(&CaseRunner) + 'static) -> BenchmarkCase {
        BenchmarkCase { name: name.into(), run: Box::new(run) }
    }

    fn is_in_group(&self, group: &str) -> bool {
        self.name.strip_prefix(group).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    }

    /// Runs the case. If it panics, the last measurement is `failed` and has the panic message.
    pub fn measure(&self, settings: &BenchmarkSettings) -> Vec<Measurement> {
        let bench = CaseRunner::new(settings, &self.name);
        if let Err(payload) = catch_unwind(AssertUnwindSafe(|| (self.run)(&bench))) {
            let message = payload.downcast_ref::<String>().map(|text| text.trim());
            bench.record(Measurement::from_failure(
                message.or(payload.downcast_ref().copied()).unwrap_or_default(),
            ));
        }
        bench.measurements.into_inner()
    }
}

pub fn list_cases() -> Vec<BenchmarkCase> {
    let mut cases = vec![
        BenchmarkCase::new("empty", join::run_empty),
        BenchmarkCase::new("join/1m", join::run_small),
        BenchmarkCase::new("join/10m", join::run_large),
        BenchmarkCase::new("intersection", intersection::run_intersection),
        BenchmarkCase::new("crypto/join", crypto::run_join),
        BenchmarkCase::new("crypto/spill", crypto::run_spill),
        BenchmarkCase::new("crypto/scan", crypto::run_scan),
        BenchmarkCase::new("costing", learners::run_costing),
    ];
    cases.extend(
        learners::list_baseline_cases()
            .chain(patterns::list_baseline_cases())
            .chain(tpch::list_cases()),
    );
    cases.extend(queries::list_cases().chain(sources::list_cases()));
    cases.extend(learners::list_scaling_cases().chain(patterns::list_scaling_cases()));
    cases.extend([
        BenchmarkCase::new("wide/serial", join::run_serial),
        BenchmarkCase::new("wide/cards", cards::run_scaling),
        BenchmarkCase::new("wide/tcp", served::run_scaling),
        BenchmarkCase::new("wide/spill", spill::run_scaling),
        BenchmarkCase::new("served", served::run_served),
        BenchmarkCase::new("loans", loans::run_loans),
        BenchmarkCase::new("long", long::run_long_training),
        BenchmarkCase::new("spill", spill::run_spill),
        BenchmarkCase::new("cards/join", cards::run_join),
        BenchmarkCase::new("cards/costing", cards::run_costing),
    ]);
    cases
}

/// Returns the cases in the groups `names`, or the first name that matches no case.
pub fn select_cases(names: &[String]) -> Result<Vec<BenchmarkCase>, &str> {
    let groups = if names.is_empty() {
        DEFAULT_GROUPS.into()
    } else {
        Vec::from_iter(names.iter().map(|name| &name[..]))
    };
    let mut cases = list_cases();
    cases.retain(|case| groups.iter().any(|group| case.is_in_group(group)));
    let unknown =
        groups.into_iter().find(|group| !cases.iter().any(|case| case.is_in_group(group)));
    unknown.map_or(Ok(cases), Err)
}
