//! `estimate` and its interval.

use super::{CONTRACT, DataOwner, assert_rate, is_every_third, make_survey_csv, run_job};
use crate::assert_fails;
use std::fmt::Write;
use strongroom_party::{Contract, compile, explain_plan};
use strongroom_tests::TestJob;

const VISITS: &str =
    "[tables.visits]\nfrom = ['office']\ncolumns = { who = 'bigint', kind = 'int' }\n";

fn format_estimate_columns(column: &str, filter: &str) -> String {
    ["estimate_low", "estimate", "estimate_high"]
        .map(|f| format!("{f}({column}) {filter}"))
        .join(", ")
}

/// Returns the lower bound, the estimate and the upper bound. The bounds are the extreme
/// proportions that the score test accepts, found by bisection.
fn compute_interval(yes: usize, total_count: usize, truth: f64) -> [f64; 3] {
    let observed_rate = yes as f64 / total_count as f64;
    let point = ((observed_rate + truth - 1.0) / (2.0 * truth - 1.0)).clamp(0.0, 1.0);
    let is_accepted = |share: f64| {
        let sent = share * truth + (1.0 - share) * (1.0 - truth);
        // The 95th percentile of chi-squared with one degree of freedom.
        total_count as f64 * (observed_rate - sent).powi(2)
            <= 3.841458820694124 * sent * (1.0 - sent)
    };
    let end = |mut outside: f64| {
        let mut inside = point;
        for _ in 0..60 {
            let middle = (inside + outside) / 2.0;
            *(if is_accepted(middle) { &mut inside } else { &mut outside }) = middle;
        }
        inside
    };
    [end(0.0), point, end(1.0)]
}

fn compute_interval_from_responses(sent: impl IntoIterator<Item = bool>, truth: f64) -> [f64; 3] {
    let sent = Vec::from_iter(sent);
    compute_interval(sent.iter().filter(|&&yes| yes).count(), sent.len(), truth)
}

fn parse_numbers(row: &[Option<String>]) -> Vec<f64> {
    row.iter().map(|cell| cell.as_ref().unwrap().parse().unwrap()).collect()
}

#[track_caller]
fn assert_near(row: &[Option<String>], expected: &[f64]) {
    let actual = parse_numbers(row);
    let is_near = actual.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-9);
    assert!(is_near && actual.len() == expected.len(), "{actual:?}, for {expected:?}");
}

#[test]
fn interval_inverts_score_test() {
    // Groups of 1, 3, 5 and so on, in which the true share is 0, a third or 1.
    let smokes = |id: usize| [false, is_every_third(id), true][id.isqrt() % 3];
    let csv = make_survey_csv(0..1600, smokes);
    for (truth, epsilon) in [(0.75, 3f64.ln()), (0.2, 4f64.ln()), (0.999, 999f64.ln())] {
        let owner = DataOwner::with_seed(1);
        let contract = CONTRACT.replace("0.75", &truth.to_string());
        let sent = owner.run_responses(&contract, &csv).unwrap();
        let sql = format!(
            "SELECT floor(sqrt(id)), epsilon(smokes), {} FROM survey GROUP BY 1 ORDER BY 1",
            format_estimate_columns("smokes", "")
        );
        for unique in ["", "unique = 'id'"] {
            let job =
                owner.make_job(&format!("{contract}{unique}"), "", &sql).with_csv("survey", &csv);
            let rows = run_job(job).unwrap().rows;
            assert_eq!(rows.len(), 40);
            for (index, row) in rows.iter().enumerate() {
                let [low, point, high] = compute_interval_from_responses(
                    sent[index * index..(index + 1).pow(2)].to_vec(),
                    truth,
                );
                assert_near(row, &[index as f64, epsilon, low, point, high]);
            }
        }
    }
}

/// Returns the distribution of the number of true responses, for independent `probabilities`.
fn compute_count_distribution(probabilities: impl Iterator<Item = f64>) -> Vec<f64> {
    probabilities.fold(vec![1.0], |before, yes| {
        let padded = [&[0.0], &before[..], &[0.0]].concat();
        padded.windows(2).map(|pair| pair[0] * yes + pair[1] * (1.0 - yes)).collect()
    })
}

/// Each trial samples its subjects from a population with a known proportion. Run with
/// `--nocapture` to print the coverage table.
#[test]
fn interval_coverage_is_about_95_percent() {
    const TRIALS: usize = 1000;
    const SIZES: [usize; 3] = [10, 50, 250];
    // The last proportion is not sampled: every trial has exactly that proportion.
    const SHARES: [f64; 5] = [0.0, 0.02, 0.3, 0.95, 0.5];
    let cases = [0.6, 0.75, 0.9].map(|truth| SHARES.map(|share| (truth, share))).concat();
    let mut contract = CONTRACT.split("columns").next().unwrap().to_string();
    contract +=
        "unique = 'id'\nmax_groups = 3000\ncolumns.id = 'int not null'\ncolumns.trial = 'int'\n";
    let mut csv = String::from("id,trial");
    let mut sql = String::from("SELECT trial");
    for (index, (truth, _)) in cases.iter().enumerate() {
        contract += &format!("columns.q{index} = 'boolean not null'\n");
        contract += &format!("disguise.q{index} = {{ subject = 'id', truth = {truth} }}\n");
        csv += &format!(",q{index}");
        sql += &format!(", estimate_low(q{index}), estimate_high(q{index})");
    }
    let mut random = fastrand::Rng::with_seed(1);
    let trials = (0..SIZES.len() * TRIALS).flat_map(|trial| vec![trial; SIZES[trial / TRIALS]]);
    for (id, trial) in trials.enumerate() {
        write!(csv, "\n{id},{trial}").unwrap();
        for &(_, share) in &cases {
            let yes = if share == 0.5 { id % 2 == 0 } else { random.f64() < share };
            csv += if yes { ",1" } else { ",0" };
        }
    }
    let owner = DataOwner::with_seed(1);
    let job = owner.make_job(&contract, "", &(sql + " FROM survey GROUP BY 1 ORDER BY 1"));
    let rows = Vec::from_iter(
        run_job(job.with_csv("survey", csv)).unwrap().rows.iter().map(|r| parse_numbers(r)),
    );

    let mut rates = Vec::new();
    for (index, &(truth, share)) in cases.iter().enumerate() {
        print!("truth {truth}, share {share}:");
        for (size, trials) in SIZES.into_iter().zip(rows.chunks(TRIALS)) {
            let covers =
                trials.iter().map(|row| (row[2 * index + 1]..=row[2 * index + 2]).contains(&share));
            // Counts are discrete, so the exact coverage oscillates around 95%.
            let true_probability = |id: usize| if share == 0.5 { (id % 2) as f64 } else { share };
            let sent = (0..size).map(|id| {
                true_probability(id) * truth + (1.0 - true_probability(id)) * (1.0 - truth)
            });
            let covering =
                compute_count_distribution(sent).into_iter().enumerate().filter(|&(yes, _)| {
                    let [low, _, high] = compute_interval(yes, size, truth);
                    low - 1e-12 <= share && share <= high + 1e-12
                });
            let exact: f64 = covering.map(|(_, probability)| probability).sum();
            assert!(exact > 0.9, "{exact}");
            let rate = assert_rate(covers, exact);
            print!(" {:.1}", 100.0 * rate);
            rates.extend((share != 0.5).then_some(rate));
        }
        println!();
    }
    let mean = rates.iter().sum::<f64>() / rates.len() as f64;
    println!("mean {mean}");
    assert!((0.94..0.97).contains(&mean));
}

#[test]
fn estimate_counts_each_subject_once() {
    let owner = DataOwner::with_seed(1);
    let once = make_survey_csv(0..300, is_every_third);
    let sent = owner.run_responses(CONTRACT, &once).unwrap();
    let repeated = make_survey_csv((0..300).flat_map(|id| vec![id; 1 + id % 5]), is_every_third);
    let visits = (0..200).flat_map(|who| (0..=who % 3).map(move |kind| format!("{who},{kind}\n")));
    let visits = format!("who,kind\n{}", String::from_iter(visits));
    let by_two =
        CONTRACT.replace("\"int\"", "\"int not null\"").replace("= \"id\"", "= ['id', 'town']");
    let plain = format_estimate_columns("smokes", "");
    let filtered = format_estimate_columns("smokes", "FILTER (WHERE kind > 0)");
    type Chosen = fn(&usize) -> bool;
    let cases: [(String, Chosen); 5] = [
        (format!("{plain} FROM survey"), |_| true),
        (format!("{plain} FROM survey JOIN visits ON who = id"), |&id| id < 200),
        (format!("{plain} FROM visits LEFT JOIN survey ON who = id + 50"), |&id| id < 150),
        (format!("{filtered} FROM survey LEFT JOIN visits ON who = id"), |id| {
            *id < 200 && id % 3 > 0
        }),
        (
            format!(
                "{} FROM (SELECT DISTINCT id, town, smokes AS s FROM survey) v",
                format_estimate_columns("s", "")
            ),
            |_| true,
        ),
    ];
    let other = DataOwner::with_seed(1);
    let sent_by_two = other.run_responses(&by_two, &once).unwrap();
    for (sql, is_selected) in cases {
        for (owner, contract, csv, sent) in [
            (&owner, CONTRACT.to_string(), &repeated, &sent),
            (&owner, format!("{CONTRACT}unique = 'id'\n"), &once, &sent),
            (&other, by_two.clone(), &repeated, &sent_by_two),
        ] {
            let job = owner.make_job(&(contract + VISITS), "", &format!("SELECT {sql}"));
            let rows =
                run_job(job.with_csv("survey", csv).with_csv("visits", &visits)).unwrap().rows;
            assert_near(
                &rows[0],
                &compute_interval_from_responses(
                    (0..300).filter(is_selected).map(|id| sent[id]),
                    0.75,
                ),
            );
        }
    }
}

#[test]
fn pooled_table_owners_randomize_independently() {
    let owners = [1, 2].map(DataOwner::with_seed);
    let csv = make_survey_csv(0..300, is_every_third);
    let sent = owners.each_ref().map(|owner| owner.run_responses(CONTRACT, &csv).unwrap()).concat();
    let pooled = CONTRACT.replace("[\"clinic\"]", "[\"clinic\", \"office\"]");
    let second = format!("[tables.'survey@office']\n{}", owners[1].format_secret_setting());
    for unique in ["", "unique = ['id', '_party']"] {
        let sql = format!("SELECT {} FROM survey", format_estimate_columns("smokes", ""));
        let job = owners[0].make_job(&format!("{pooled}{unique}"), &second, &sql);
        let table =
            run_job(job.with_csv("survey@clinic", &csv).with_csv("survey@office", &csv)).unwrap();
        assert_near(&table.rows[0], &compute_interval_from_responses(sent.clone(), 0.75));
    }
}

#[test]
fn unique_key_avoids_distinct_subject_count() {
    for (unique, from, is_plain) in [
        ("", "survey", true),
        ("", "survey WHERE id IN (SELECT who FROM visits)", true),
        ("", "survey JOIN visits ON who = id", false),
        ("", "survey JOIN (SELECT who FROM visits GROUP BY 1) v ON who = id", true),
        ("unique = 'who'", "survey JOIN visits ON who = id", true),
        ("unique = 'who'", "survey LEFT JOIN visits ON who = town", true),
        ("unique = 'who'", "visits LEFT JOIN survey ON who = id", true),
        ("unique = 'who'", "survey JOIN visits ON kind = id", false),
        ("unique = 'who'", "survey JOIN visits ON who IS NOT DISTINCT FROM town", false),
        ("unique = ['who', 'kind']", "survey JOIN visits ON who = id", false),
        ("unique = ['who', 'kind']", "survey JOIN visits ON who = id WHERE kind = 1", true),
    ] {
        let job = TestJob::new(format!("{CONTRACT}unique = 'id'\n{VISITS}{unique}"));
        let job = job.with_output("o", "office", &format!("SELECT estimate(smokes) FROM {from}"));
        let contract = Contract::parse(&job.contract).unwrap();
        let explanation = explain_plan(&contract, &compile(&contract).unwrap());
        assert_eq!(!explanation.contains("id ELSE NULL"), is_plain, "{from}: {explanation}");
    }
}

#[test]
fn estimate_is_null_below_min_subject_count() {
    let owner = DataOwner::with_seed(1);
    let csv = make_survey_csv(0..400, is_every_third);
    let sent = owner.run_responses(CONTRACT, &csv).unwrap();
    let none = format!("SELECT {} FROM survey WHERE id < 0", format_estimate_columns("smokes", ""));
    let table = run_job(owner.make_job(CONTRACT, "", &none).with_csv("survey", &csv)).unwrap();
    assert_eq!(table.to_lines(), ["-,-,-"]);

    // Groups of 4, 8 and 388. Eight cannot have five of each answer.
    let sql = format!(
        "SELECT (id >= 4)::int + (id >= 12)::int, {}, epsilon(smokes) FROM survey GROUP BY 1",
        format_estimate_columns("smokes", "")
    );
    assert!(sent[4..12].contains(&true) && sent[4..12].contains(&false));
    for unique in ["", "unique = 'id'"] {
        let mut job =
            owner.make_job(&format!("{CONTRACT}{unique}"), "", &sql).with_csv("survey", &csv);
        job.contract = job.contract.replace("\"rows\"", "{ min_group = 5, of = 'survey.id' }");
        let table = run_job(job).unwrap();
        assert!(
            table.rows.len() == 2 && table.to_lines()[0].starts_with("1,-,-,-,1.09"),
            "{table:?}"
        );
        assert_near(
            &table.rows[1][1..4],
            &compute_interval_from_responses(sent[12..].to_vec(), 0.75),
        );
    }
}

#[test]
fn biased_or_invalid_estimates_are_rejected() {
    let biased = "would bias it";
    let plain = "needs a column that its table lists under `disguise`";
    for (sql, cause) in [
        ("estimate(town = 1) FROM survey", plain),
        ("epsilon(id) FROM survey", plain),
        ("estimate(NOT smokes) FROM survey", plain),
        ("estimate(s) FROM (SELECT smokes OR id = 1 AS s FROM survey) v", plain),
        ("estimate(smokes) FROM (SELECT * FROM survey UNION ALL SELECT 1, true, 1) v", plain),
        ("estimate(smokes, 0.75) FROM survey", "takes one argument"),
        ("estimate(smokes) OVER () FROM survey", "OVER in an estimate"),
        ("estimate(DISTINCT smokes) FROM survey", "DISTINCT or OVER"),
        (
            "estimate(smokes) FROM (SELECT DISTINCT town, smokes FROM survey) v",
            "lost their subject",
        ),
        ("estimate(smokes) FROM survey WHERE smokes", biased),
        ("estimate(smokes) FILTER (WHERE smokes OR town = 1) FROM survey", biased),
        ("estimate(smokes) FROM survey GROUP BY smokes", biased),
        ("estimate(smokes) FROM (SELECT *, smokes::int AS n FROM survey) v WHERE n > 0", biased),
        ("estimate(smokes) FROM survey WHERE id IN (SELECT id FROM survey WHERE smokes)", biased),
    ] {
        let job = TestJob::new(CONTRACT).with_output("o", "office", &format!("SELECT {sql}"));
        assert_fails(job.run_native(), cause);
        assert_fails(job.run_native(), "line 13, column");
    }
}
