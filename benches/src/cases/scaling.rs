//! Measures how cost grows when the input grows tenfold.

use super::join;
use crate::Measurement;
use crate::measurement::{MeasurementUnit, PerformanceTarget};
use crate::runner::{BenchmarkJob, CaseRunner, Timings, format_count};
use strongroom_tests::workloads;

/// 10 for the input, times 1.2 for a sort's logarithm, times 1.125 for padding to a size class.
const SCALING_TARGET: PerformanceTarget = PerformanceTarget::Within(13.5);

pub fn get_sizes(bench: &CaseRunner, small: usize) -> [usize; 2] {
    [1, 10].map(|factor| bench.scale_count(small) * factor)
}

fn build_measurement(
    description: &str,
    sizes: [usize; 2],
    values: [f64; 2],
    unit: MeasurementUnit,
) -> Measurement {
    let measurement =
        Measurement::new(format!("{} {description}", format_count(sizes[1])), values[1], unit);
    measurement.with_reference(format_count(sizes[0]), values[0]).with_target(SCALING_TARGET)
}

/// `description` names the unit of `sizes`.
pub fn build_time_measurement(
    description: &str,
    sizes: [usize; 2],
    timings: [&Timings; 2],
) -> Measurement {
    build_measurement(
        description,
        sizes,
        timings.map(Timings::get_median),
        MeasurementUnit::Seconds,
    )
    .with_note(timings[1].format_range())
}

/// Records the growth in wall time from size `small` to ten times that. Returns both jobs.
pub fn record_time_scaling(
    bench: &CaseRunner,
    description: &str,
    small: usize,
    build_job: impl Fn(usize) -> BenchmarkJob,
) -> [BenchmarkJob; 2] {
    let sizes = get_sizes(bench, small);
    let benchmark_jobs = sizes.map(|size| build_job(size).with_label(size));
    let [(small_timings, small), (large_timings, large)] =
        benchmark_jobs.each_ref().map(|benchmark_job| bench.time_runs(benchmark_job));
    let measurement = build_time_measurement(description, sizes, [&small_timings, &large_timings])
        .with_note(benchmark_jobs[1].validate_result(&large.get_output_directory(), None));
    bench.record(
        measurement
            .with_note(large.format_footprint())
            .with_note(format!("the smaller: {}", small.format_footprint())),
    );
    benchmark_jobs
}

/// Records the growth in wall time, and in card instructions net of an empty job's.
pub fn record_instruction_scaling(
    bench: &CaseRunner,
    description: &str,
    small: usize,
    build_job: impl Fn(usize) -> BenchmarkJob,
) {
    let sizes = get_sizes(bench, small);
    let benchmark_jobs = record_time_scaling(bench, description, small, build_job);
    let empty = join::build_join_job(workloads::build_join_job(0, 0, 0))
        .with_options(benchmark_jobs[0].options)
        .with_label(0);
    let fixed_instructions = bench.count_instructions(&empty).get_instruction_count();
    let net_instructions = benchmark_jobs.each_ref().map(|benchmark_job| {
        bench.count_instructions(benchmark_job).get_instruction_count() - fixed_instructions
    });
    let [small_per_row, large_per_row] =
        [0, 1].map(|index| net_instructions[index] / sizes[index] as f64);
    let note = format!("{large_per_row:.0} each, from {small_per_row:.0}");
    bench.record(
        build_measurement(description, sizes, net_instructions, MeasurementUnit::Instructions)
            .with_note(note),
    );
}
