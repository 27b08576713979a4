//! Statistical tests of (ε, δ)-differential privacy on inputs that differ in one subject.

use super::{Dataset, create_job, get_release};
use strongroom_protocol::privacy::{
    GroupSelection, Mechanism, NoisyRelease, Statistic, ValueBounds,
};
use strongroom_tests::TextTable;
use strongroom_tests::engine::PreparedJob;

const RUN_COUNT: u64 = 1500;
const DELTA: f64 = 1e-6;

/// Standard errors in a confidence bound. A test makes 160 comparisons of two bounds.
const Z_SCORE: f64 = 3.0;

/// A job on inputs with and without one subject, and what its recipient computes from the output.
struct Experiment {
    jobs: [PreparedJob; 2],
    statistic: fn(&TextTable) -> f64,
}

impl Experiment {
    /// `target` has the subject's protected rows. The recipient's `visits` are in both inputs.
    fn new(
        limits: &str,
        sql: &str,
        target: Dataset,
        statistic: fn(&TextTable) -> f64,
    ) -> Experiment {
        let mut absent = Dataset::generate(60, 2);
        absent.visits += &target.visits;
        let mut present = absent.clone();
        present.people += &target.people;
        present.bank_purchases += &target.bank_purchases;
        let job = create_job(&format!("epsilon = 1{limits}"), sql);
        let jobs = [absent, present].map(|data| PreparedJob::new(&data.attach_to(job.clone())));
        Experiment { jobs, statistic }
    }

    fn mutate(&self, mutate: impl Fn(&mut NoisyRelease)) -> Experiment {
        let jobs =
            self.jobs.each_ref().map(|job| job.mutate_plan(|plan| mutate(get_release(plan))));
        Experiment { jobs, ..*self }
    }

    /// A lower confidence bound on ε, from the events "the statistic is above, or not above, a cutoff".
    fn estimate_epsilon(&self) -> f64 {
        let samples = [0, 1].map(|side| {
            let seeds = (0..RUN_COUNT).map(|run| 2 * run + side as u64);
            Vec::from_iter(seeds.map(|seed| (self.statistic)(&self.jobs[side].run(seed).table)))
        });
        let mut pooled = samples.concat();
        pooled.sort_by(f64::total_cmp);
        let mut epsilon = 0f64;
        for cutoff in pooled.iter().step_by(pooled.len() / 40) {
            let [a, b] = samples.each_ref().map(|values| {
                values.iter().filter(|value| *value > cutoff).count() as f64 / RUN_COUNT as f64
            });
            for (likely, unlikely) in [(a, b), (b, a), (1.0 - a, 1.0 - b), (1.0 - b, 1.0 - a)] {
                let ratio =
                    (wilson_bound(likely, -Z_SCORE) - DELTA) / wilson_bound(unlikely, Z_SCORE);
                epsilon = epsilon.max(ratio.ln());
            }
        }
        epsilon
    }

    #[track_caller]
    fn assert_private(&self) {
        let epsilon = self.estimate_epsilon();
        assert!(epsilon <= 1.0, "the outputs show epsilon >= {epsilon}");
    }

    #[track_caller]
    fn assert_violation(&self) {
        let epsilon = self.estimate_epsilon();
        assert!(epsilon > 2.0, "the outputs show only epsilon >= {epsilon}");
    }
}

fn wilson_bound(frequency: f64, z: f64) -> f64 {
    let n = RUN_COUNT as f64;
    let deviation = (frequency * (1.0 - frequency) / n + z * z / (4.0 * n * n)).sqrt();
    (frequency + z * z / (2.0 * n) + z * deviation) / (1.0 + z * z / n)
}

fn sum_values(table: &TextTable) -> f64 {
    table.get_column("value").iter().map(|cell| cell.parse().unwrap_or(0.0)).sum()
}

/// A subject with extreme values, whom the recipient lists in `campaign_count` campaigns of its own,
/// `repeat_count` times in each.
fn create_target(campaign_count: u32, repeat_count: usize) -> Dataset {
    let list_visits = |campaign| format!("999,{},1\n", 100 + campaign).repeat(repeat_count);
    Dataset {
        people: "999,west,100,90000,2000000000\n".into(),
        visits: (0..campaign_count).map(list_visits).collect(),
        ..Dataset::default()
    }
}

const REACH: &str = "SELECT campaign, count(*) AS value FROM visits JOIN people USING (id) WHERE campaign >= 100 GROUP BY campaign";

#[test]
fn a_count_uses_its_epsilon_and_no_more() {
    let sql = "SELECT count(*) AS value FROM people";
    let epsilon = Experiment::new("", sql, create_target(0, 0), sum_values).estimate_epsilon();
    assert!((0.7..=1.0).contains(&epsilon), "{epsilon}");
}

#[test]
fn an_outlier_is_hidden_only_with_the_clamp() {
    let sql = "SELECT sum(balance) AS value FROM people";
    let experiment = Experiment::new("", sql, create_target(0, 0), sum_values);
    experiment.assert_private();
    // The same absolute noise, with bounds that clamp nothing.
    let unclamped = experiment.mutate(|release| {
        let measure = &mut release.aggregates[0].measures[0];
        let Statistic::Moments { bounds: ValueBounds::Declared { max, .. }, .. } =
            &mut measure.statistic
        else {
            panic!("expected moments with declared bounds");
        };
        *max *= 100;
        measure.noise_multiplier /= 90;
    });
    unclamped.assert_violation();
}

#[test]
fn a_subject_in_many_groups_is_hidden_only_with_the_group_limit() {
    let experiment = Experiment::new("", REACH, create_target(30, 1), sum_values);
    experiment.assert_private();
    experiment.mutate(|release| release.limits.max_groups = 30).assert_violation();
}

#[test]
fn a_repeated_subject_is_hidden_only_with_the_row_limit() {
    let experiment = Experiment::new("", REACH, create_target(1, 200), sum_values);
    experiment.assert_private();
    experiment.mutate(|release| release.limits.max_rows_per_group = 200).assert_violation();
}

#[test]
fn a_unique_key_is_hidden_only_with_the_threshold() {
    let sql = "SELECT region, count(*) AS value FROM people GROUP BY region";
    let has_key = |table: &TextTable| f64::from(table.get_column("region").contains(&"west"));
    let experiment = Experiment::new("", sql, create_target(0, 0), has_key);
    experiment.assert_private();
    let all_groups = GroupSelection::Threshold { min_count: -100 };
    experiment
        .mutate(|release| release.aggregates[0].groups = all_groups.clone())
        .assert_violation();
}

#[test]
fn gaussian_noise_hides_a_subject_in_all_its_groups() {
    let experiment =
        Experiment::new(", max_groups_contributed = 30", REACH, create_target(30, 1), sum_values);
    let release = experiment.jobs[0].plan.outputs[0].release.as_noisy().unwrap();
    assert!(matches!(release.mechanism, Mechanism::Gaussian { .. }));
    experiment.assert_private();
    experiment
        .mutate(|release| release.aggregates[0].measures[0].noise_multiplier /= 20)
        .assert_violation();
}

#[test]
fn estimated_bounds_and_percentiles_hide_an_outlier() {
    for sql in [
        "SELECT sum(income) AS value FROM people",
        "SELECT percentile_cont(1) WITHIN GROUP (ORDER BY balance) AS value FROM people WHERE region = 'west'",
        "SELECT count(*) AS value FROM people WHERE balance > (SELECT avg(balance) FROM people)",
    ] {
        Experiment::new("", sql, create_target(0, 0), sum_values).assert_private();
    }
}

#[test]
fn a_subject_that_moves_between_groups_is_hidden() {
    // Without the bank's row, the recipient's own row counts as unmatched.
    let sql = "SELECT count(*) FILTER (WHERE region IS NOT NULL) - count(*) FILTER (WHERE region IS NULL) AS value \
        FROM visits LEFT JOIN people USING (id) WHERE campaign = 100";
    Experiment::new("", sql, create_target(1, 1), sum_values).assert_private();
}
