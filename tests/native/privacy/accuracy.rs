//! The magnitude of the noise, and the accuracy of the reported errors and intervals.

use super::{Dataset, create_job};
use std::collections::BTreeMap;
use strongroom_protocol::privacy::ExpectedError;
use strongroom_protocol::types::key_to_double;
use strongroom_tests::engine::PreparedJob;
use strongroom_tests::{TestJob, TextTable};

/// 10,000 subjects with one row in each of 1 to `max_groups` of 100 public groups. Returns the job,
/// and each group's exact count and sum.
fn create_workload(max_groups: usize) -> (TestJob, BTreeMap<usize, [f64; 2]>) {
    let mut rng = fastrand::Rng::with_seed(max_groups as u64);
    let mut csv = String::from("id,store,amount\n");
    let mut totals = BTreeMap::new();
    for id in 0..10_000 {
        let group_count = rng.usize(1..=max_groups);
        for store in rng.choose_multiple(0..100, group_count) {
            let normal =
                (-2.0 * (1.0 - rng.f64()).ln()).sqrt() * (std::f64::consts::TAU * rng.f64()).cos();
            let amount = (3.2 + 0.7 * normal).exp().round().min(100.0);
            csv += &format!("{id},{store},{amount}\n");
            let [count, sum]: &mut [f64; 2] = totals.entry(store).or_default();
            *count += 1.0;
            *sum += amount;
        }
    }
    let job = TestJob::new(format!(
        "name = 'accuracy'\nparties = ['analyst', 'bank']\n\
         [tables.stores]\nfrom = ['analyst']\ncolumns = {{ store = 'int not null' }}\n\
         [tables.sales]\nfrom = ['bank']\nprivacy_unit = 'id'\nbounds = {{ amount = [0, 100] }}\n\
         columns = {{ id = 'int not null', store = 'int not null', amount = 'int not null' }}\n\
         [outputs.result]\nto = ['analyst']\n\
         release = {{ epsilon = 1, max_groups_contributed = {max_groups} }}\n\
         sql = 'SELECT store, count(*) AS n, sum(amount) AS total, avg(amount) AS mean \
                FROM sales JOIN stores USING (store) GROUP BY store ORDER BY store'\n"
    ));
    let stores: String = (0..100).map(|store| format!("{store}\n")).collect();
    (job.with_csv("sales", csv).with_csv("stores", format!("store\n{stores}")), totals)
}

/// The limits are 0.75, 0.75 and 0.6 of the errors of PipelineDP 0.3 with its defaults.
#[test]
fn counts_and_sums_have_less_error_than_pipeline_dp() {
    for (max_groups, limits) in [(1, [2.1, 155.25]), (4, [8.55, 639.0]), (16, [28.2, 1968.0])] {
        let (job, totals) = create_workload(max_groups);
        let job = PreparedJob::new(&job);
        let tables: Vec<TextTable> = (0..100).map(|seed| job.run(seed).table).collect();
        let release = job.plan.outputs[0].release.as_noisy().unwrap();
        for (index, column) in ["n", "total"].into_iter().enumerate() {
            let pairs = tables
                .iter()
                .flat_map(|table| table.get_numbers(column).into_iter().zip(totals.values()));
            let squares: Vec<f64> =
                pairs.map(|(noisy, exact)| (noisy - exact[index]).powi(2)).collect();
            assert_eq!(squares.len(), 100 * 100);
            let error = (squares.iter().sum::<f64>() / squares.len() as f64).sqrt();
            println!("m = {max_groups}: the root mean square error of `{column}` is {error:.2}");
            assert!(error <= limits[index], "{column} for m = {max_groups}: {error}");
            let ExpectedError::Known { standard_deviation, .. } =
                release.columns[1 + index].expected_error
            else {
                panic!("the error of `{column}` is not stated");
            };
            assert!((error / key_to_double(standard_deviation) - 1.0).abs() < 0.05);
        }
    }
}

#[test]
fn intervals_cover_the_exact_value_in_about_95_percent_of_runs() {
    const RUN_COUNT: u64 = 600;
    let data = Dataset::generate(2000, 3);
    for (select, min_coverage, max_coverage) in [
        ("count(*)", 0.92, 0.99),
        ("sum(balance)", 0.92, 0.99),
        ("avg(age)", 0.92, 1.0),
        ("sum(income)", 0.92, 1.0),
        ("var_pop(age)", 0.92, 1.0),
        ("median(balance)", 0.92, 1.0),
        ("sum(balance) / count(age)", 0.92, 1.0),
    ] {
        let sql = format!("SELECT {select} AS value FROM people");
        let prepare = |release| PreparedJob::new(&data.attach_to(create_job(release, &sql)));
        let exact = prepare("epsilon = 1e10").run(0).table.get_number("value");
        let job = prepare("epsilon = 1");
        let is_covered = |&seed: &u64| {
            let result = job.run(seed);
            let margin = result.margins[0][0].expect(select);
            assert!(margin < exact.abs() / 2.0, "{select}: {exact} ± {margin}");
            (result.table.get_number("value") - exact).abs() <= margin
        };
        let coverage = (0..RUN_COUNT).filter(is_covered).count() as f64 / RUN_COUNT as f64;
        assert!((min_coverage..=max_coverage).contains(&coverage), "{select}: {coverage}");
    }
}
