//! The join through `card serve`, `host serve` and `join`, over loopback.

use super::join::{self, CUSTOMER_COUNT};
use super::scaling;
use crate::Measurement;
use crate::measurement::MeasurementUnit;
use crate::runner::{BenchmarkJob, CaseRunner, Timings};
use std::thread;
use std::time::{Duration, Instant};
use strongroom_tests::workloads;
use strongroom_tests::workspace::{BackgroundProcess, TestWorkspace};

/// Each party and its table.
const PARTIES: [(&str, &str); 2] = [("shop", "customers"), ("bank", "payments")];

/// A card reboots after each job. This delay keeps the reboot out of the next measurement.
const REBOOT_DELAY: Duration = Duration::from_millis(500);

struct Deployment {
    _servers: [BackgroundProcess; 2],
    address: String,
    workspace: TestWorkspace,
}

impl Deployment {
    fn start(program: &str) -> Deployment {
        let workspace = TestWorkspace::new(program);
        workspace.run("card flash card --owner-key owner.key").unwrap();
        let card = workspace.run("card info card --contract").unwrap();
        let terms = "expires = 2999-01-01\nmax_runs = 999999\nkeys = { shop = 'shop.pub', bank = 'bank.pub' }";
        workspace.write(
            "job.toml",
            format!("{terms}\n{}\n{card}", workloads::build_join_job(0, 0, 0).contract),
        );
        for command in ["keygen PARTY", "contract sign job.toml --key PARTY.key"] {
            for (party, _) in PARTIES {
                workspace.run(&command.replace("PARTY", party)).unwrap();
            }
        }
        let card = workspace.spawn("card serve card");
        card.wait_for_line("listening on");
        let host = workspace
            .spawn("host serve --card card.sock --contracts . --state state --listen 127.0.0.1:0");
        Deployment {
            address: host.wait_for_line("listening on "),
            _servers: [host, card],
            workspace,
        }
    }

    /// Times each run from the start of both `join` commands until both have exited.
    fn time_runs(&self, bench: &CaseRunner, benchmark_job: &BenchmarkJob) -> Timings {
        let Deployment { workspace, address, .. } = self;
        let mut timings = Timings::default();
        let commands = PARTIES.map(|(party, table)| {
            std::fs::copy(benchmark_job.job.get_path(table), workspace.get_path(table)).unwrap();
            format!(
                "join job.toml --key {party}.key --host {address} --out out --data {table}={table}"
            )
        });
        while bench.needs_more_runs(&timings) {
            thread::sleep(REBOOT_DELAY);
            let started = Instant::now();
            let results = thread::scope(|scope| {
                commands
                    .each_ref()
                    .map(|command| scope.spawn(|| workspace.run(command)))
                    .map(|thread| thread.join().unwrap())
            });
            timings.push(started.elapsed().as_secs_f64());
            if let Some(error) = results.into_iter().find_map(Result::err) {
                panic!("{error}");
            }
            benchmark_job.validate_result(&workspace.get_path("out"), None);
            std::fs::remove_dir_all(workspace.get_path("out")).unwrap();
        }
        thread::sleep(REBOOT_DELAY);
        timings
    }
}

/// Compares the served join with `strongroom run`.
pub fn run_served(bench: &CaseRunner) {
    let deployment = Deployment::start(&bench.settings.program);
    for (customers, payments) in [(1, 1), (CUSTOMER_COUNT, 1_000_000), (CUSTOMER_COUNT, 10_000_000)]
    {
        let (benchmark_job, description) = join::build_scaled_join(bench, customers, payments);
        let benchmark_job = benchmark_job.with_label(bench.scale_count(payments));
        let served_timings = deployment.time_runs(bench, &benchmark_job);
        let (local_timings, _) = bench.time_runs(&benchmark_job);
        let measurement = Measurement::new(
            format!("{description}, over TCP"),
            served_timings.get_median(),
            MeasurementUnit::Seconds,
        );
        bench.record(
            measurement
                .with_reference("`run`", local_timings.get_median())
                .with_note(served_timings.format_range()),
        );
    }
}

pub fn run_scaling(bench: &CaseRunner) {
    let deployment = Deployment::start(&bench.settings.program);
    let sizes = scaling::get_sizes(bench, 500_000);
    let timings = sizes.map(|rows| {
        let job = workloads::build_join_job(rows.div_ceil(10), rows, bench.settings.seed);
        deployment.time_runs(bench, &join::build_join_job(job))
    });
    bench.record(scaling::build_time_measurement(
        "payments joined, over TCP",
        sizes,
        timings.each_ref(),
    ));
}
