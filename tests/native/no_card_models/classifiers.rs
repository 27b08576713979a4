//! Trees and naive Bayes.

use super::{assert_matches_card, assert_matches_card_with_alignment, with_model};
use crate::assert_fails;
use crate::patterns::load_public_lists;
use crate::unsupervised::split_by_columns;
use std::ops::Range;
use strongroom_protocol::agreement::Alignment;
use strongroom_tests::{JobOutcome, TestJob};

const COLUMNS: [(&str, &str); 8] = [
    ("id", "int"),
    ("age", "int"),
    ("town", "varchar(12)"),
    ("joint", "boolean"),
    ("owed", "decimal(6,2)"),
    ("since", "date"),
    ("ratio", "double"),
    ("grade", "varchar(6)"),
];

pub const TOWNS: [&str; 4] = ["Aberystwyth", "Bridlington", "Cirencester", "Dunfermline"];

type Row = Vec<String>;

/// Generates rows whose `grade` depends mostly on `age`, `town` and `owed`. Any cell except `id`
/// may be NULL.
pub fn generate_people(seed: u64, ids: Range<usize>) -> Vec<Row> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let person = |id: usize| {
        let age = rng.u8(..12);
        let town = rng.usize(..4);
        let owed = rng.u8(..8);
        let grade = match (rng.u8(..12), age < 5, owed < 4, town) {
            (0, ..) => rng.usize(..3),
            (_, true, true, _) => 0,
            (_, false, _, 0 | 1) => 1,
            _ => 2,
        };
        let cells = [
            (20 + 3 * age).to_string(),
            TOWNS[town].into(),
            rng.bool().to_string(),
            format!("{owed}.25"),
            format!("2020-0{}-15", rng.u8(1..6)),
            format!("{}e-3", rng.i8(-2..3)),
            ["good", "fair", "poor"][grade].into(),
        ];
        let cells = cells.map(|cell| if rng.u8(..25) == 0 { String::new() } else { cell });
        [id.to_string()].into_iter().chain(cells).collect()
    };
    ids.map(person).collect()
}

/// Adds table `name` with `id` and `columns`. `shares` holds each owner's rows.
fn add_table(
    mut job: TestJob,
    name: &str,
    columns: Range<usize>,
    shares: &[(&str, &[Row])],
) -> TestJob {
    let column_indices = Vec::from_iter([0].into_iter().chain(columns));
    let line = |cell: &dyn Fn(usize) -> String| {
        Vec::from_iter(column_indices.iter().map(|&index| cell(index))).join(",")
    };
    job.contract += &format!(
        "\ntables.{name} = {{ from = {:?}, columns = {{ {} }} }}",
        Vec::from_iter(shares.iter().map(|share| share.0)),
        line(&|index| format!("{} = '{}'", COLUMNS[index].0, COLUMNS[index].1))
    );
    shares.iter().fold(job, |job, (party, rows)| {
        let rows: String =
            rows.iter().map(|row| line(&|index| row[index].clone()) + "\n").collect();
        job.with_csv(
            &format!("{name}@{party}"),
            line(&|index| COLUMNS[index].0.into()) + "\n" + &rows,
        )
    })
}

/// The training view is `rows`. Party `d` owns complete rows to score, and no training data.
fn make_training_job(rows: &str) -> TestJob {
    let job = format!("name = 'm'\nparties = ['a', 'b', 'c', 'd']\nviews.rows = \"{rows}\"");
    add_table(TestJob::new(job), "fresh", 1..8, &[("d", &generate_people(99, 0..60))])
}

pub fn make_vertical_job(rows: &str, left: &[Row], right: &[Row]) -> TestJob {
    add_table(
        add_table(make_training_job(rows), "l", 1..4, &[("a", left)]),
        "r",
        4..8,
        &[("b", right)],
    )
}

pub fn make_horizontal_job(shares: &[(&str, &[Row])]) -> TestJob {
    let rows = format!("SELECT {} FROM t", COLUMNS.map(|column| column.0).join(", "));
    add_table(make_training_job(&rows), "t", 1..8, shares)
}

pub const JOIN_SQL: &str = "SELECT * FROM l JOIN r USING (id)";

pub fn make_model_settings(kind: &str) -> String {
    format!("kind = '{kind}'\ntrain = 'SELECT * FROM rows'\nlabel = 'grade'\nignore = ['id']")
}

/// Adds a tree and a naive Bayes model, with outputs for the tree's rules and both models'
/// predictions.
pub fn add_both_models(job: TestJob) -> TestJob {
    with_model(
        with_model(job, "tree", &make_model_settings("tree")),
        "bayes",
        &make_model_settings("naive_bayes"),
    )
    .with_output("rules", "d", "SELECT * FROM rules(tree)")
    .with_output("by_tree", "d", "SELECT * FROM predict(tree, fresh)")
    .with_output("by_bayes", "d", "SELECT * FROM predict(bayes, fresh)")
}

/// Asserts that the models are non-trivial, so that a comparison cannot pass on empty results.
#[track_caller]
fn assert_learned(outcome: &JobOutcome) {
    assert!(outcome.get_table("rules").rows.len() > 3);
    for table in ["by_tree", "by_bayes"].map(|name| outcome.get_table(name)) {
        let pairs = table.get_column("grade").into_iter().zip(table.get_column("prediction"));
        assert!(pairs.filter(|(grade, predicted)| grade == predicted).count() > 30);
    }
}

#[test]
fn horizontal_partitioning_matches_card() {
    for seed in 0..4 {
        let records = generate_people(seed, 0..300);
        let shares = [("a", &records[..10]), ("b", &records[10..200]), ("c", &records[200..])];
        assert_learned(&assert_matches_card(&add_both_models(make_horizontal_job(
            &shares[seed as usize % 2..],
        ))));
    }
}

#[test]
fn vertical_partitioning_with_partial_overlap_matches_card() {
    for seed in 0..2 {
        let records = generate_people(seed, 0..240);
        assert_learned(&assert_matches_card(&add_both_models(make_vertical_job(
            JOIN_SQL,
            &records[..220],
            &records[30..],
        ))));
    }
}

#[test]
fn three_party_shared_list_matches_card() {
    let records = generate_people(2, 0..150);
    let mut job = make_training_job(&format!("{JOIN_SQL} JOIN m USING (id)"));
    for (name, columns, party) in [("l", 1..3, "a"), ("m", 3..6, "b"), ("r", 6..8, "c")] {
        job = add_table(job, name, columns, &[(party, &records)]);
    }
    assert_learned(&assert_matches_card_with_alignment(
        &add_both_models(job),
        Alignment::SharedList,
    ));
}

/// A value that only the other party's filter removes must not move a threshold.
#[test]
fn filters_and_duplicate_keys_match_card() {
    let mut left = generate_people(3, 0..200);
    let right = [&left[..], &left[..40]].concat();
    for (row, _) in left.iter_mut().zip(&right).filter(|(_, right)| right[5] == "2020-01-15") {
        row[1] = "33".into();
    }
    let rows = format!("{JOIN_SQL} WHERE since > DATE '2020-02-01' AND town <> '{}'", TOWNS[3]);
    assert_learned(&assert_matches_card(&add_both_models(make_vertical_job(&rows, &left, &right))));
}

#[test]
fn outer_join_yields_null_features() {
    let records = generate_people(4, 0..160);
    let rows = "SELECT * FROM r LEFT JOIN l USING (id)";
    assert_learned(&assert_matches_card(&add_both_models(make_vertical_job(
        rows,
        &records[8..],
        &records[..150],
    ))));
}

#[test]
fn pooled_table_joins_third_party_table() {
    let records = generate_people(5, 0..160);
    let rows = "SELECT r.*, age, town, joint FROM l JOIN r USING (id)";
    let job = add_table(
        make_training_job(rows),
        "l",
        1..4,
        &[("a", &records[..70]), ("b", &records[70..])],
    );
    assert_learned(&assert_matches_card(&add_both_models(add_table(
        job,
        "r",
        4..8,
        &[("c", &records)],
    ))));
}

#[test]
fn single_owner_trains_for_other_recipient() {
    assert_learned(&assert_matches_card(&add_both_models(make_horizontal_job(&[(
        "b",
        &generate_people(6, 0..200),
    )]))));
}

#[test]
fn second_model_trains_on_predictions_of_first() {
    let records = generate_people(9, 0..200);
    let job = make_horizontal_job(&[("a", &records[..80]), ("b", &records[80..])]);
    let second = "kind = 'tree'\nlabel = 'grade'\n\
        train = 'SELECT prediction AS guess, town, grade FROM predict(first, rows)'";
    let job =
        with_model(with_model(job, "first", &make_model_settings("naive_bayes")), "second", second);
    let hits = "SELECT COUNT(*) AS n FROM predict(first, rows) WHERE prediction = grade";
    let job =
        job.with_output("hits", "c", hits).with_output("rules", "c", "SELECT * FROM rules(second)");
    let outcome = assert_matches_card(&job);
    assert!(outcome.get_table("hits").get_number("n") > 100.0);
    assert!(outcome.get_table("rules").rows.len() > 2);
}

/// In each record, the first item is the label (edible or not), and each other item is one feature.
#[test]
#[ignore = "slow"]
fn mushroom_is_classified_with_either_partitioning() {
    let Some(lists) = load_public_lists("baskets", "mushroom.dat.gz") else { return };
    let cells =
        Vec::from_iter(lists.iter().map(|list| Vec::from_iter(list.iter().map(u32::to_string))));
    let rows =
        Vec::from_iter(cells.iter().map(|row| Vec::from_iter(row.iter().map(|cell| &cell[..]))));
    let names = Vec::from_iter((0..rows[0].len()).map(|index| format!("f{index}")));
    let header = Vec::from_iter(names.iter().map(|name| (&name[..], "varchar(3)")));
    let declared = Vec::from_iter(header.iter().map(|(name, ty)| format!("{name} = '{ty}'")));
    let csv = |rows: &[Vec<&str>]| {
        names.join(",") + &String::from_iter(rows.iter().map(|row| format!("\n{}", row.join(","))))
    };
    let declare_table = |name, from| {
        format!("\ntables.{name} = {{ from = {from}, columns = {{ {} }} }}", declared.join(", "))
    };
    let pooled = format!(
        "name = 'm'\nparties = ['a', 'b']\nviews.rows = 'SELECT 0 AS id, {} FROM t'{}",
        names.join(", "),
        declare_table("t", "['a', 'b']")
    );
    let pooled = TestJob::new(pooled)
        .with_csv("t@a", csv(&rows[..4000]))
        .with_csv("t@b", csv(&rows[4000..]));
    for mut job in [pooled, split_by_columns(&header, &rows)] {
        job.contract += &declare_table("fresh", "['b']");
        for kind in ["tree", "naive_bayes"] {
            let sql = format!("SELECT f0, prediction, score FROM predict({kind}, fresh)");
            job = with_model(job, kind, &make_model_settings(kind).replace("grade", "f0"));
            job = job.with_output(kind, "b", &sql);
        }
        let job = job.with_csv("fresh", csv(&rows)).with_output(
            "rules",
            "a",
            "SELECT * FROM rules(tree)",
        );
        let outcome = assert_matches_card(&job);
        let tree = outcome.get_table("tree");
        assert_eq!(tree.rows.len(), 8124);
        assert_eq!(tree.get_column("prediction"), tree.get_column("f0"));
    }
}

fn make_job_with_column(rows: usize, column: usize, cell: impl Fn(usize) -> String) -> TestJob {
    let mut records = generate_people(7, 0..rows);
    records.iter_mut().enumerate().for_each(|(index, row)| row[column] = cell(index));
    add_both_models(make_horizontal_job(&[
        ("a", &records[..rows / 2]),
        ("b", &records[rows / 2..]),
    ]))
}

#[test]
fn invalid_labels_fail_as_on_card() {
    for (job, cause) in [
        (make_job_with_column(0, 7, |_| "good".into()), "no training row has a label"),
        (make_job_with_column(20, 7, |_| String::new()), "no training row has a label"),
        (make_job_with_column(65, 7, |index| index.to_string()), "more than 64 distinct values"),
    ] {
        assert_fails(job.run_native(), cause);
        assert_fails(job.run_without_card(), cause);
    }
}

#[test]
fn feature_cardinality_limit_is_255() {
    assert_matches_card(&make_job_with_column(40, 1, |_| String::new()));
    assert_matches_card(&make_job_with_column(255, 1, |index| index.to_string()));
    let job = make_job_with_column(256, 1, |index| index.to_string());
    assert_fails(job.run_without_card(), "`age` has more than 255 distinct values");
}

#[test]
fn training_row_limit_is_enforced() {
    let records = generate_people(8, 0..65_536);
    for shares in [&[("a", &records[..])][..], &[("a", &records[..9]), ("b", &records[9..])]] {
        assert_fails(
            add_both_models(make_horizontal_job(shares)).run_without_card(),
            "more than 65535 training rows",
        );
    }
}
