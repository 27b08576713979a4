//! `min_group` on a model's rules.

use crate::assert_fails;
use strongroom_party::{Contract, compile, explain_plan};
use strongroom_tests::job::{CARD_MEMORY, NO_MEMORY, memory_for_budget_kb};
use strongroom_tests::sqlite::SqliteOracle;
use strongroom_tests::workloads::build_loan_risk_job;
use strongroom_tests::{TestJob, TextTable, find_shared_dataset};

const HEADER: &str = "id,x,y,kind,bad,cost\n";
const ALL_RULES: &str = "SELECT * FROM rules(m)";
const TRAIN: &str = "SELECT x, y, kind, bad FROM t";
const TREE: &str = "kind = 'tree'";

/// Output `o` is protected. Party `all` gets every rule of the same model.
fn create_job(model: &str, train: &str, min_group: usize, sql: &str) -> TestJob {
    let job = TestJob::new(format!(
        r#"
        name = "rules"
        parties = ["a", "b", "c", "all"]
        tables.t.from = ["a", "b"]
        tables.t.columns = {{ id = "varchar(6)", x = "int", y = "int", kind = "varchar(4)", bad = "boolean", cost = "int" }}
        [models.m]
        {model}
        train = "{train}"
        label = "bad"
        seed = 1
        [outputs.o]
        to = ["c"]
        release = {{ min_group = {min_group}, of = "t.id" }}
        sql = "{sql}"
        "#
    ));
    job.with_output("all", "all", ALL_RULES).with_csv("t@a", HEADER).with_csv("t@b", HEADER)
}

/// About one subject in eight has dozens of similar rows.
fn generate_rows(rng: &mut fastrand::Rng, subjects: usize) -> String {
    let mut csv = String::from(HEADER);
    for _ in 0..subjects {
        let id = if rng.u8(..20) == 0 {
            String::new()
        } else {
            format!("s{}", rng.usize(..2 * subjects))
        };
        let x = rng.u8(..100);
        let y = rng.u8(..100);
        let kind = rng.u8(..4).max(rng.u8(..24).saturating_sub(16));
        let bad = (x > 60 || kind == 2) != (rng.u8(..6) == 0);
        for _ in 0..if rng.u8(..8) == 0 { rng.u8(10..40) } else { rng.u8(1..3) } {
            let x = x + rng.u8(..3);
            let cost = rng.u8(..4);
            let flip = rng.u8(..30) == 0;
            let cells = [
                x.to_string(),
                y.to_string(),
                format!("k{kind}"),
                u8::from(bad != flip).to_string(),
            ];
            let cells = cells.map(|cell| if rng.u8(..25) == 0 { String::new() } else { cell });
            csv += &format!("{id},{},{cost}\n", cells.join(","));
        }
    }
    csv
}

/// The opposite of each threshold in a rule.
fn negate_thresholds(rule: &str) -> impl Iterator<Item = String> {
    let opposite = |threshold: &str| match (threshold.contains(" < "), threshold.contains(" >= ")) {
        (true, _) => Some(threshold.replace(" < ", " >= ")),
        (_, true) => Some(threshold.replace(" >= ", " < ")),
        _ => None,
    };
    rule.split(" AND ").filter_map(opposite)
}

/// Checks which of `all` rules were `released` against SQLite's `count_subjects`. Returns
/// the numbers of rules that were released, were withheld, and lost their confidence.
fn compare_rules(
    all: &TextTable,
    released: &TextTable,
    min_group: usize,
    count_subjects: impl Fn(&str) -> usize,
) -> [usize; 3] {
    let reaches_threshold = |condition: &str| count_subjects(condition) >= min_group;
    let mut released_count = 0;
    let mut null_confidence_count = 0;
    for row in &all.rows {
        let [tree, rule, prediction, support, confidence] =
            [0, 1, 2, 3, 4].map(|index| row[index].as_deref().unwrap());
        let is_supported = reaches_threshold(&format!("{rule} AND bad = {prediction}"))
            && support.parse::<usize>().unwrap() >= min_group;
        let Some(actual) = released.rows.iter().find(|actual| actual[..2] == row[..2]) else {
            // For each threshold, some leaf on its other side has the negated condition in its
            // rule.
            let tree = all.rows.iter().filter(|other| other[0].as_deref() == Some(tree));
            let rules: Vec<&str> = tree.map(|other| other[1].as_deref().unwrap()).collect();
            let is_small = |threshold: String| {
                rules.iter().any(|rule| {
                    rule.split(" AND ").any(|condition| condition == threshold)
                        && !reaches_threshold(rule)
                })
            };
            assert!(!is_supported || negate_thresholds(rule).any(is_small), "{row:?} is missing");
            continue;
        };
        assert!(
            is_supported && negate_thresholds(rule).all(|threshold| reaches_threshold(&threshold)),
            "{row:?} is released"
        );
        let has_confidence = confidence == "1.000000"
            || reaches_threshold(&format!("{rule} AND bad <> {prediction}"));
        assert_eq!(
            actual[2..],
            [row[2].clone(), row[3].clone(), row[4].clone().filter(|_| has_confidence)]
        );
        released_count += 1;
        null_confidence_count += usize::from(!has_confidence);
    }
    assert_eq!(released_count, released.rows.len());
    [released_count, all.rows.len() - released_count, null_confidence_count]
}

#[test]
fn random_rule_suppression_matches_sqlite() {
    let models = [
        (TREE, TRAIN, "true"),
        (
            "kind = 'bagging'\nrounds = 4\nignore = ['id']",
            "SELECT id, x, y, kind, bad FROM t",
            "true",
        ),
        (
            "kind = 'costing'\nrounds = 4\ncost = 'cost'",
            "SELECT x, y, kind, bad, cost FROM t",
            "cost > 0",
        ),
    ];
    let mut totals = [0; 3];
    for seed in 0..36 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (model, train, training_filter) = models[seed as usize % 3];
        let min_group = rng.usize(2..9);
        let mut job = create_job(model, train, min_group, ALL_RULES);
        let sqlite = SqliteOracle::default();
        for party in ["a", "b"] {
            let csv = generate_rows(&mut rng, 120);
            sqlite.load_table(
                party,
                "id text, x int, y int, kind text, bad int, cost int",
                csv.as_bytes(),
                b',',
            );
            job = job.with_csv(&format!("t@{party}"), csv);
        }
        let outcome =
            job.run_native_with_memory(if seed < 24 { CARD_MEMORY } else { NO_MEMORY }).unwrap();
        let count_subjects = |condition: &str| {
            let sql = format!(
                "SELECT COUNT(DISTINCT id) AS n FROM (SELECT * FROM a UNION ALL SELECT * FROM b) \
                 WHERE bad IS NOT NULL AND {training_filter} AND {condition}"
            );
            sqlite.query(&sql).get_number("n") as usize
        };
        let counts = compare_rules(
            outcome.get_table("all"),
            outcome.get_table("o"),
            min_group,
            count_subjects,
        );
        totals.iter_mut().zip(counts).for_each(|(total, count)| *total += count);
    }
    assert!(totals.iter().all(|&total| total > 50), "{totals:?}");
}

/// Each of `groups` is a subject count, the row count of each subject, and the values of those rows.
fn format_subjects(groups: &[(usize, usize, &str)]) -> String {
    let mut csv = String::from(HEADER);
    for (index, &(subjects, row_count, values)) in groups.iter().enumerate() {
        csv.extend((0..subjects).map(|id| format!("{index}-{id},{values},1\n").repeat(row_count)));
    }
    csv
}

/// Returns the result of `sql` for party `c`, and the number of rules before suppression.
fn query_rules(sql: &str, groups: &[(usize, usize, &str)]) -> (Vec<String>, usize) {
    let outcome = create_job(TREE, TRAIN, 5, sql)
        .with_csv("t@a", format_subjects(groups))
        .run_native()
        .unwrap();
    (outcome.outputs[2][0].1.to_lines(), outcome.get_table("all").rows.len())
}

const KINDS: [(usize, usize, &str); 5] = [
    (5, 2, "1,1,good,0"),
    (6, 1, "1,1,poor,1"),
    (4, 50, "1,1,rare,1"),
    (9, 1, "1,1,most,0"),
    (1, 2, "1,1,most,1"),
];

#[test]
fn a_rare_category_and_the_count_of_one_exception_are_suppressed() {
    let expected = [
        "1,kind = 'good',false,10,1.000000",
        "1,kind = 'most',false,11,-",
        "1,kind = 'poor',true,6,1.000000",
    ];
    assert_eq!(query_rules(ALL_RULES, &KINDS), (expected.map(String::from).into(), 4));
}

#[test]
fn one_subject_with_many_rows_does_not_decide_a_prediction() {
    assert_eq!(query_rules(ALL_RULES, &[(20, 1, "1,1,k,0"), (1, 90, "1,1,k,1")]), (vec![], 1));
}

#[test]
fn a_threshold_that_sets_few_subjects_apart_is_not_shown_from_either_side() {
    let sql = "SELECT rule FROM rules(m)";
    let with_outliers = |count| {
        query_rules(sql, &[(30, 1, "10,1,k,0"), (30, 1, "20,1,k,1"), (count, 8, "9000,1,k,0")])
    };
    assert_eq!(with_outliers(4), (vec!["x < 15".into()], 3));
    assert_eq!(with_outliers(5).0, ["x < 15", "x >= 15 AND x < 5000", "x >= 5000"]);
}

#[test]
fn a_query_sees_only_the_released_rules() {
    for (sql, expected) in [
        ("SELECT rule FROM rules(m) ORDER BY rule DESC LIMIT 1", "kind = 'poor'"),
        ("SELECT support FROM rules(m) WHERE prediction", "6"),
        (
            "SELECT COUNT(*), MAX(support), SUM(support), COUNT(confidence) FROM rules(m)",
            "3,11,27,2",
        ),
        ("SELECT prediction, COUNT(*) FROM rules(m) GROUP BY 1 HAVING SUM(support) < 20", "true,1"),
        ("SELECT MAX(n) FROM (SELECT SUM(support) OVER () AS n FROM rules(m)) r", "27"),
        (
            "SELECT COUNT(*) FROM rules(m) r WHERE support < (SELECT MAX(support) FROM rules(m) s WHERE s.tree = r.tree)",
            "2",
        ),
        ("WITH r AS (SELECT * FROM rules(m)) SELECT tree FROM r UNION SELECT tree FROM r", "1"),
        ("SELECT EXISTS (SELECT * FROM rules(m) WHERE rule LIKE '%rare%')", "false"),
    ] {
        assert_eq!(query_rules(sql, &KINDS).0, [expected], "{sql}");
    }
}

#[test]
fn the_subject_is_traced_through_the_training_query() {
    for train in [
        "WITH u AS (SELECT kind, bad FROM t) SELECT * FROM u",
        "SELECT MAX(kind) AS kind, bool_or(bad) AS bad FROM t GROUP BY id",
        "SELECT kind, bad FROM (SELECT * FROM t WHERE bad UNION ALL SELECT * FROM t WHERE NOT bad) u",
        "SELECT kind, bad FROM (SELECT DISTINCT id AS who, kind, bad FROM t) u",
    ] {
        let job = create_job(TREE, train, 5, "SELECT rule FROM rules(m)")
            .with_csv("t@a", format_subjects(&KINDS[..3]));
        let released = job.run_native().unwrap().outputs[2][0].1.to_lines();
        assert_eq!(released, ["kind = 'good'", "kind = 'poor'"], "{train}");
    }
}

#[test]
fn unsupported_rule_queries_are_rejected() {
    for (train, sql, cause) in [
        (
            "SELECT x, bad FROM t GROUP BY x, bad",
            ALL_RULES,
            "output `o`: `min_group` cannot protect model `m`'s training rows that no longer have the `of` column, as after a GROUP BY, DISTINCT or UNION without `t.id`",
        ),
        ("SELECT DISTINCT x, bad FROM t", ALL_RULES, "no longer have the `of` column"),
        ("SELECT 1 AS x, true AS bad", ALL_RULES, "do not come from the table of `t.id`"),
        (
            "SELECT MAX(id) OVER (PARTITION BY kind) AS who, bad FROM t",
            ALL_RULES,
            "other subjects' rows",
        ),
        (TRAIN, "SELECT rule, id FROM rules(m), t", "a model's rules together with a table's rows"),
        (TRAIN, "SELECT rule, COUNT(*) FROM rules(m), t GROUP BY rule", "other subjects' rows"),
        (
            TRAIN,
            "SELECT COUNT(*), (SELECT MAX(x) FROM t) FROM rules(m)",
            "together with a table's rows",
        ),
        (TRAIN, "SELECT * FROM rules(m) UNION SELECT * FROM rules(n)", "several models"),
        (TRAIN, "SELECT reasons, COUNT(*) FROM predict(m, t) GROUP BY 1", "other subjects' rows"),
        (TRAIN, "SELECT COUNT(*) FROM cross_validate(m, 3)", "the rows of `cross_validate`"),
    ] {
        let mut job = create_job(TREE, train, 5, sql);
        job.contract += &format!("[models.n]\n{TREE}\nlabel = 'bad'\ntrain = '{TRAIN}'");
        assert_fails(job.run_native(), cause);
    }
}

#[test]
fn a_party_that_pools_training_rows_cannot_receive_the_rules() {
    let mut job = create_job(TREE, TRAIN, 5, ALL_RULES);
    job.contract = job.contract.replace(r#"to = ["c"]"#, r#"to = ["c", "b"]"#);
    assert_fails(job.run_native(), "recipient `b` supplies rows or a legacy key that model `m`");
}

#[test]
fn the_explanation_states_the_threshold_for_rules() {
    let contract = Contract::parse(&create_job(TREE, TRAIN, 5, ALL_RULES).contract).unwrap();
    let explained = explain_plan(&contract, &compile(&contract).unwrap());
    assert!(
        explained.contains("rules of model m with at least 5 distinct subjects"),
        "{explained}"
    );
}

#[test]
fn both_ends_of_a_self_join_need_enough_subjects() {
    // Each `good` and `poor` subject is paired with the four `rare` ones, or with the nine `most`.
    for (other, rules) in [("q.kind = 'rare'", 0), ("q.kind = 'most' AND NOT q.bad", 2)] {
        let train = format!(
            "SELECT p.kind, p.bad FROM t p JOIN t q ON {other} AND p.kind IN ('good', 'poor')"
        );
        let outcome = create_job(TREE, &train, 5, ALL_RULES)
            .with_csv("t@a", format_subjects(&KINDS))
            .run_native()
            .unwrap();
        assert_eq!(
            (outcome.outputs[2][0].1.rows.len(), outcome.get_table("all").rows.len()),
            (rules, 2)
        );
    }
}

#[test]
fn predictions_can_be_counted_by_group() {
    let sql = "SELECT kind, prediction, COUNT(*) FROM predict(m, t) GROUP BY 1, 2";
    assert_eq!(query_rules(sql, &KINDS).0, ["good,false,10", "most,false,11", "poor,true,6"]);
}

#[test]
fn the_subject_count_of_a_rule_changes_no_traffic() {
    // The table is far larger than the smaller memory.
    for memory in [CARD_MEMORY, memory_for_budget_kb(600)] {
        let [one, few, all] = [1, 4, 60_000].map(|subjects| {
            let row = |index: usize| {
                format!("{:05},{},1,k,{},1\n", index * 7919 % subjects, index % 50, index % 50 > 20)
            };
            let csv = HEADER.to_string() + &(0..60_000).map(row).collect::<String>();
            create_job(TREE, TRAIN, 5, ALL_RULES)
                .with_csv("t@a", csv)
                .run_native_with_memory(memory)
                .unwrap()
        });
        assert!(one.trace == all.trace && few.trace == all.trace);
        assert_eq!([one, few, all].map(|outcome| outcome.outputs[2][0].1.rows.len()), [0, 0, 2]);
    }
}

#[test]
fn the_loan_example_releases_rules_under_min_group_only_to_a_third_party() {
    let Some(data_directory) = find_shared_dataset("berka") else { return };
    let mut job = build_loan_risk_job(&data_directory);
    let unprotected = "[outputs.rules]\nto = [\"loans\"]\nrelease = \"rows\"";
    let protected =
        "[outputs.rules]\nto = ['loans']\nrelease = { min_group = 5, of = 'loan.account_id' }";
    job.contract = job.contract.replace(unprotected, protected);
    assert_fails(job.run_native(), "recipient `loans` supplies");
    job.contract = (job.contract)
        .replace("to = ['loans']", "to = ['regulator']")
        .replace(r#"parties = ["loans", "bank"]"#, "parties = ['loans', 'bank', 'regulator']");
    job.seed = Some(1);
    let outcome = job.run_native().unwrap();
    let rules = outcome.get_table("rules");
    assert_eq!(rules.rows.len(), 20);
    assert!(rules.get_column("support").iter().all(|support| support.parse::<u32>().unwrap() >= 5));
    assert!(rules.get_column("decision").contains(&"refuse"));
}
