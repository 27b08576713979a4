//! Times a job, counts its instructions, and compares it with baselines.

use crate::baseline::{Baseline, DUCKDB, InstalledBaseline};
use crate::measurement::{MeasurementUnit, PerformanceTarget};
use crate::{Measurement, export_job};
use serde_json::{Value, json};
use std::cell::RefCell;
use std::fmt;
use std::path::{Path, PathBuf};
use strongroom_tests::duckdb::DuckDb;
use strongroom_tests::{CommandRun, TestJob, TextTable};

/// A program is not run again once its runs total this many seconds.
const TIME_BUDGET_SECONDS: f64 = 20.0;

pub struct BenchmarkSettings {
    /// Path of the `strongroom` executable.
    pub program: String,
    /// Absolute path of the public data sets, or of their parent directory.
    pub data_directory: Option<PathBuf>,
    pub export_directory: Option<PathBuf>,
    pub scale: f64,
    pub seed: u64,
    pub max_runs: u16,
}

pub fn get_core_count() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

impl BenchmarkSettings {
    pub fn to_json(&self) -> Value {
        json!({
            "seed": self.seed,
            "scale": self.scale,
            "runs": self.max_runs,
            "cores": get_core_count(),
            "optimised": !cfg!(debug_assertions),
        })
    }
}

impl fmt::Display for BenchmarkSettings {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let BenchmarkSettings { seed, scale, max_runs: runs, .. } = self;
        write!(
            formatter,
            "Seed {seed}, scale {scale}, {} cores, runs: up to {runs}.",
            get_core_count()
        )?;
        if *scale != 1.0 || cfg!(debug_assertions) {
            formatter.write_str(" The targets are meant for a release build at scale 1.")?;
        }
        Ok(())
    }
}

/// Takes Strongroom's result and the baseline's, if any. Panics if either is wrong, and otherwise
/// returns a note for the report, which may be empty.
type ResultValidator = Box<dyn Fn(&TextTable, Option<&TextTable>) -> String>;

/// A job and the validator for its result.
pub struct BenchmarkJob {
    pub job: TestJob,
    /// Extra arguments for `strongroom run`.
    pub options: &'static [&'static str],
    /// The job's subdirectory within its case's directory, under `--keep`.
    pub label: String,
    /// The file to validate, as `PARTY/OUTPUT.csv`.
    output_path: String,
    validator: ResultValidator,
}

impl BenchmarkJob {
    pub fn new(
        job: TestJob,
        output: &str,
        check: impl Fn(&TextTable, Option<&TextTable>) -> String + 'static,
    ) -> BenchmarkJob {
        let output = format!("{output}.csv");
        let check = Box::new(check);
        BenchmarkJob {
            job,
            options: &[],
            label: String::new(),
            output_path: output,
            validator: check,
        }
    }

    /// Strongroom and every baseline must return the rows of `expected`, in that order.
    pub fn with_expected_result(job: TestJob, output: &str, expected: TextTable) -> BenchmarkJob {
        BenchmarkJob::new(job, output, move |actual, baseline_result| {
            assert_tables_equal("Strongroom's result", actual, &expected);
            baseline_result
                .into_iter()
                .for_each(|result| assert_tables_equal("the baseline's result", result, &expected));
            String::new()
        })
    }

    pub fn with_label(self, label: impl ToString) -> BenchmarkJob {
        BenchmarkJob { label: label.to_string(), ..self }
    }

    pub fn with_options(self, options: &'static [&'static str]) -> BenchmarkJob {
        BenchmarkJob { options, ..self }
    }

    pub fn read_result(&self, results: &Path) -> TextTable {
        TextTable::read(results.join(&self.output_path))
    }

    pub fn validate_result(&self, results: &Path, baseline_result: Option<&TextTable>) -> String {
        (self.validator)(&self.read_result(results), baseline_result)
    }
}

pub fn assert_tables_equal(subject: &str, result: &TextTable, expected: &TextTable) {
    if let Some(difference) = result.find_difference(expected) {
        panic!("{subject} is wrong: {difference}");
    }
}

/// A baseline, with the arguments that make it do the same work as a [`BenchmarkJob`].
pub struct BaselineRun {
    pub baseline: &'static Baseline,
    pub arguments: Vec<String>,
    pub target: PerformanceTarget,
}

/// A baseline's progress during a comparison.
struct BaselineState {
    installed: InstalledBaseline,
    timings: Timings,
    /// The validator's note on the latest result.
    note: String,
}

/// The median wall times of a comparison.
pub struct MedianSeconds {
    pub strongroom: f64,
    /// `None` for a baseline that is not installed.
    pub baselines: Vec<Option<f64>>,
}

pub fn compute_median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    (values[(values.len() - 1) / 2] + values[values.len() / 2]) / 2.0
}

/// The wall times of one program's runs, in seconds, in ascending order.
#[derive(Default)]
pub struct Timings(Vec<f64>);

impl Timings {
    pub fn push(&mut self, seconds: f64) {
        self.0.push(seconds);
        self.0.sort_by(f64::total_cmp);
    }

    pub fn get_median(&self) -> f64 {
        compute_median(self.0.clone())
    }

    pub fn format_range(&self) -> String {
        match self.0[..] {
            [min, .., max] => format!("{} runs, {min:.2} to {max:.2} s", self.0.len()),
            _ => "1 run".into(),
        }
    }
}

/// Runs one case's jobs and collects its measurements.
pub struct CaseRunner<'a> {
    pub settings: &'a BenchmarkSettings,
    case_name: &'a str,
    pub measurements: RefCell<Vec<Measurement>>,
}

impl<'a> CaseRunner<'a> {
    pub fn new(settings: &'a BenchmarkSettings, case_name: &'a str) -> CaseRunner<'a> {
        CaseRunner { settings, case_name, measurements: RefCell::default() }
    }

    pub fn record(&self, mut measurement: Measurement) {
        measurement.case_name = self.case_name.into();
        self.measurements.borrow_mut().push(measurement);
    }

    /// Multiplies `count` by `--scale`. Returns at least 1.
    pub fn scale_count(&self, count: usize) -> usize {
        ((count as f64 * self.settings.scale).round() as usize).max(1)
    }

    /// Returns `dependency`. If it is `None`, records an `absent` measurement with `install_hint`.
    pub fn require_dependency<T>(&self, dependency: Option<T>, install_hint: &str) -> Option<T> {
        if dependency.is_none() {
            self.record(Measurement::default().with_missing_dependency(install_hint));
        }
        dependency
    }

    /// Finds DuckDB, for a case that computes its expected results with it.
    pub fn find_duckdb(&self) -> Option<DuckDb> {
        self.require_dependency(DUCKDB.find(), &DUCKDB.format_install_hint())
            .map(|installed| DuckDb(installed.program))
    }

    /// Returns the directory of the public data set `name`.
    pub fn find_dataset(&self, name: &str) -> Option<PathBuf> {
        let candidates =
            self.settings.data_directory.iter().flat_map(|root| [root.join("data"), root.clone()]);
        let dataset_directory =
            candidates.map(|parent| parent.join(name)).find(|directory| directory.is_dir());
        self.require_dependency(
            dataset_directory,
            &format!("no data set `{name}`: pass its parent directory as `--shared`"),
        )
    }

    pub fn needs_more_runs(&self, timings: &Timings) -> bool {
        timings.0.len() < self.settings.max_runs.into()
            && timings.0.iter().sum::<f64>() < TIME_BUDGET_SECONDS
    }

    /// Runs `benchmark_job` once and validates its result.
    pub fn run_once(&self, benchmark_job: &BenchmarkJob, extra_arguments: &[&str]) -> CommandRun {
        let program = &self.settings.program;
        if let Some(directory) = &self.settings.export_directory {
            let directory = directory.join(self.case_name).join(&benchmark_job.label);
            export_job::export_job(&directory, program, &benchmark_job.job, benchmark_job.options)
                .unwrap_or_else(|error| panic!("cannot write {}: {error}", directory.display()));
        }
        let run_output = CommandRun::execute(
            program,
            &benchmark_job.job,
            &[benchmark_job.options, extra_arguments].concat(),
        )
        .expect_success();
        benchmark_job.validate_result(&run_output.get_output_directory(), None);
        run_output
    }

    pub fn count_instructions(&self, benchmark_job: &BenchmarkJob) -> CommandRun {
        self.run_once(benchmark_job, &["--count-instructions"])
    }

    /// Runs `benchmark_job` repeatedly. Returns the timings and the last run.
    pub fn time_runs(&self, benchmark_job: &BenchmarkJob) -> (Timings, CommandRun) {
        let mut timings = Timings::default();
        loop {
            let run_output = self.run_once(benchmark_job, &[]);
            timings.push(run_output.seconds);
            if !self.needs_more_runs(&timings) {
                return (timings, run_output);
            }
        }
    }

    /// Measures the median wall time of `benchmark_job`, with no baseline.
    pub fn measure_wall_time(
        &self,
        description: &str,
        benchmark_job: &BenchmarkJob,
    ) -> Measurement {
        let (timings, run_output) = self.time_runs(benchmark_job);
        let measurement =
            Measurement::new(description, timings.get_median(), MeasurementUnit::Seconds)
                .with_note(benchmark_job.validate_result(&run_output.get_output_directory(), None));
        measurement.with_note(timings.format_range()).with_note(run_output.format_footprint())
    }

    /// Alternates runs of `benchmark_job` and of each baseline, and records one measurement per
    /// baseline.
    pub fn compare_with_baselines(
        &self,
        description: &str,
        benchmark_job: &BenchmarkJob,
        baseline_runs: &[BaselineRun],
    ) -> MedianSeconds {
        let start_baseline = |baseline_run: &BaselineRun| {
            let installed = baseline_run.baseline.find()?;
            Some(BaselineState { installed, timings: Timings::default(), note: String::new() })
        };
        let mut states = Vec::from_iter(baseline_runs.iter().map(start_baseline));
        let mut timings = Timings::default();
        let mut run_output = self.run_once(benchmark_job, &[]);
        timings.push(run_output.seconds);
        for _ in 0..self.settings.max_runs {
            for (baseline_run, state) in baseline_runs.iter().zip(&mut states) {
                if let Some(state) = state
                    && self.needs_more_runs(&state.timings)
                {
                    let (seconds, result) = state.installed.run(&baseline_run.arguments);
                    state.timings.push(seconds);
                    state.note = benchmark_job
                        .validate_result(&run_output.get_output_directory(), Some(&result));
                }
            }
            if self.needs_more_runs(&timings) {
                run_output = self.run_once(benchmark_job, &[]);
                timings.push(run_output.seconds);
            }
        }
        for (baseline_run, state) in baseline_runs.iter().zip(&states) {
            let measurement =
                Measurement::new(description, timings.get_median(), MeasurementUnit::Seconds)
                    .with_target(baseline_run.target);
            let measurement = match state {
                Some(state) => measurement
                    .with_reference(&state.installed.title, state.timings.get_median())
                    .with_note(&state.note),
                None => measurement
                    .with_missing_dependency(&baseline_run.baseline.format_install_hint()),
            };
            self.record(
                measurement
                    .with_note(timings.format_range())
                    .with_note(run_output.format_footprint()),
            );
        }
        MedianSeconds {
            strongroom: timings.get_median(),
            baselines: states
                .iter()
                .map(|state| Some(state.as_ref()?.timings.get_median()))
                .collect(),
        }
    }
}

/// Formats `count` as in `100,000` or `10 M`.
pub fn format_count(count: usize) -> String {
    match count {
        1_000_000.. if count.is_multiple_of(100_000) => format!("{} M", count as f64 / 1e6),
        1_000_000.. => {
            format!("{},{:03},{:03}", count / 1_000_000, count / 1000 % 1000, count % 1000)
        }
        1000.. => format!("{},{:03}", count / 1000, count % 1000),
        _ => count.to_string(),
    }
}
