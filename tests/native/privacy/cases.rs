//! The differencing cases of `../shared/cases/privacy`, rewritten with `epsilon`.

use std::fs::read_to_string;
use strongroom_tests::engine::PreparedJob;
use strongroom_tests::{TestJob, find_shared_dataset, is_sampled};

const RUN_COUNT: u64 = 250;

/// The best accuracy that ε = 1 allows, e / (1 + e), and 3 standard errors of 500 guesses.
const MAX_ACCURACY: f64 = 0.731 + 0.06;

struct Case {
    name: &'static str,
    /// The table that is attacked, and then the recipient's.
    tables: [&'static str; 2],
    /// The keys to add to the first table. The privacy unit is its first column.
    declaration: &'static str,
    /// The recipient adds up this column.
    column: &'static str,
}

const ACCOUNTS: &str = "privacy_unit = 'customer_id'\nbounds = { balance = [0, 90000] }";
const PATIENTS: &str = "privacy_unit = 'patient_id'";

const CASES: &[Case] = &[
    Case {
        name: "distinct-view",
        tables: ["accounts", "impressions"],
        declaration: ACCOUNTS,
        column: "total",
    },
    Case {
        name: "grouped-view-weight",
        tables: ["accounts", "orders"],
        declaration: ACCOUNTS,
        column: "mean_balance",
    },
    Case {
        name: "invented-subjects",
        tables: ["patients", "customers"],
        declaration: PATIENTS,
        column: "people",
    },
    Case {
        name: "known-baseline",
        tables: ["patients", "customers"],
        declaration: PATIENTS,
        column: "shared",
    },
    Case {
        name: "null-count",
        tables: ["accounts", "customers"],
        declaration: "privacy_unit = 'customer_id'",
        column: "people",
    },
    Case {
        name: "overlapping-groups",
        tables: ["patients", "impressions"],
        declaration: PATIENTS,
        column: "reached",
    },
    Case {
        name: "own-values-bitmask",
        tables: ["patients", "customers"],
        declaration: PATIENTS,
        column: "spend",
    },
    Case {
        name: "rows-aggregate",
        tables: ["payments", "customers"],
        declaration: "privacy_unit = 'customer_id'",
        column: "payments",
    },
    Case {
        name: "two-runs",
        tables: ["accounts", "customers"],
        declaration: ACCOUNTS,
        column: "total",
    },
    Case {
        name: "union-output-differencing",
        tables: ["spend", "audience"],
        declaration: "privacy_unit = 'id'",
        column: "people",
    },
];

impl Case {
    /// The case's job without the protected row at `removed_index`.
    fn prepare_job(&self, epsilon: &str, removed_index: Option<usize>) -> Option<PreparedJob> {
        let directory = find_shared_dataset("../cases/privacy")?.join(self.name);
        let [protected, recipient_table] = self.tables;
        let rewrite_line = |line: &str| match line {
            _ if line.starts_with("release = ") => format!("release = {{ epsilon = {epsilon} }}\n"),
            _ if line == format!("[tables.{protected}]") => {
                format!("{line}\n{}\n", self.declaration)
            }
            _ if line.starts_with("max_runs") => String::new(),
            _ => format!("{line}\n"),
        };
        let contract = read_to_string(directory.join("contract.toml")).unwrap();
        let mut job = TestJob::new(contract.lines().map(rewrite_line).collect::<String>());
        job.parameters.extend(contract.contains("$day").then(|| "day=2027-01-02".into()));
        let csv = read_to_string(directory.join(format!("{protected}.csv"))).unwrap();
        let mut lines: Vec<&str> = csv.lines().collect();
        removed_index.map(|index| lines.remove(1 + index));
        let job = job
            .with_csv(protected, lines.join("\n"))
            .with_file(recipient_table, &directory.join(format!("{recipient_table}.csv")));
        Some(PreparedJob::new(&job))
    }

    fn observe(&self, job: &PreparedJob, seed: u64) -> f64 {
        job.run(seed)
            .table
            .get_column(self.column)
            .iter()
            .map(|cell| cell.parse().unwrap_or(0.0))
            .sum()
    }

    /// The accuracy of a guess at whether the target is present. The recipient knows every other
    /// row, and fits its cutoff on as many runs as it is tested on.
    fn measure_accuracy(&self, epsilon: &str, target: usize, run_count: u64) -> Option<f64> {
        let jobs = [self.prepare_job(epsilon, None)?, self.prepare_job(epsilon, Some(target))?];
        let [training, test] = [0, 1].map(|round| {
            let seeds = 2 * run_count * round..2 * run_count * (round + 1);
            Vec::from_iter(
                seeds.map(|seed| (self.observe(&jobs[seed as usize % 2], seed), seed % 2 == 0)),
            )
        });
        let score = |samples: &[(f64, bool)], (cutoff, is_present_above): (f64, bool)| {
            samples
                .iter()
                .filter(|&&(value, is_present)| {
                    ((value > cutoff) == is_present_above) == is_present
                })
                .count()
        };
        let rules = training.iter().flat_map(|&(cutoff, _)| [(cutoff, true), (cutoff, false)]);
        let best = rules.max_by_key(|&rule| score(&training, rule))?;
        Some(score(&test, best) as f64 / test.len() as f64)
    }
}

#[test]
fn no_differencing_case_guesses_membership_better_than_epsilon_allows() {
    let mut detected_count = 0;
    for (case_index, case) in CASES.iter().enumerate() {
        let Some(exact) = case.prepare_job("1e10", None) else { return };
        let changes_result = |&index: &usize| {
            let without = case.prepare_job("1e10", Some(index)).unwrap();
            (case.observe(&exact, 0) - case.observe(&without, 0)).abs() >= 1.0
        };
        let target = (0..10).find(changes_result).unwrap_or(0);
        let control = case.measure_accuracy("1e10", target, 20).unwrap();
        detected_count += usize::from(control > 0.9);
        if !is_sampled(case_index, 0) {
            continue;
        }
        let accuracy = case.measure_accuracy("1", target, RUN_COUNT).unwrap();
        println!(
            "{}: accuracy {accuracy} with epsilon = 1, and {control} with no noise",
            case.name
        );
        assert!(accuracy <= MAX_ACCURACY, "{}: {accuracy}", case.name);
    }
    // Without noise the guess works, unless the threshold or the group limit alone defeats it.
    assert!(detected_count >= 6, "{detected_count}");
}
