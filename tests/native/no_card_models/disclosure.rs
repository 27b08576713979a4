//! The plaintext that each party receives, compared with what `contract check` reports.

use super::classifiers::{
    JOIN_SQL, TOWNS, generate_people, make_horizontal_job, make_model_settings, make_vertical_job,
};
use super::with_model;
use strongroom_protocol::agreement::Alignment;
use strongroom_tests::TestJob;

/// Returns, for each of `texts`, the parties that received it, such as "bd".
fn find_recipients<const N: usize>(job: &TestJob, texts: [&str; N]) -> [String; N] {
    let observations = job.run_mpc_parties(Alignment::Intersection).unwrap();
    assert!(observations.iter().all(|party| party.result.is_ok()));
    texts.map(|text| {
        let contains_text =
            |bytes: &[u8]| bytes.windows(text.len()).any(|item| item == text.as_bytes());
        let recipients = observations
            .iter()
            .zip('a'..)
            .filter(|(item, _)| item.messages.iter().any(|message| contains_text(&message.1)));
        recipients.map(|(_, party)| party).collect()
    })
}

#[track_caller]
fn assert_explanation_contains(job: &TestJob, claims: &[&str]) {
    let sections = job.compile_mpc_plan(Alignment::Intersection).unwrap().explain();
    let (_, lines) = sections.iter().find(|(heading, _)| heading.contains("odel `m`")).unwrap();
    let text = lines.join(" ");
    for claim in claims {
        assert!(text.contains(claim), "expected {claim:?} in:\n{text}");
    }
}

fn add_bayes_model(job: TestJob) -> TestJob {
    let sql = "SELECT id, score FROM predict(m, fresh)";
    with_model(job, "m", &make_model_settings("naive_bayes")).with_output("o", "d", sql)
}

#[test]
fn vertical_partitioning_reveals_only_training_values_to_leader() {
    let mut records = generate_people(1, 0..50);
    (records[0][2], records[1][2]) = ("Unmatched".into(), "Filtered".into());
    let job = add_bayes_model(make_vertical_job(
        &format!("{JOIN_SQL} WHERE r.id + 0 * owed > 1"),
        &records,
        &records[1..],
    ));
    // Party `a` owns the towns, and receives them back in the merged dictionary.
    assert_eq!(find_recipients(&job, [TOWNS[0], "Unmatched", "Filtered"]), ["ab", "", ""]);
    assert_explanation_contains(
        &job,
        &[
            "a and b learn which keys they have in common",
            "b learns each party's distinct values",
            "b learns those counts, and so the model",
            "The whole model goes to d,",
        ],
    );
}

#[test]
fn horizontal_partitioning_reveals_values_to_all_owners() {
    let mut records = generate_people(2, 0..50);
    records[49][2] = "Solitary".into();
    let job = add_bayes_model(make_horizontal_job(&[
        ("a", &records[..20]),
        ("b", &records[20..40]),
        ("c", &records[40..]),
    ]));
    assert_eq!(find_recipients(&job, ["Solitary"]), ["abc"]);
    assert_explanation_contains(
        &job,
        &["a, b and c all learn the distinct values of `age`, `town`"],
    );
}

#[test]
fn candidate_items_reach_owners_and_frequent_items_reach_recipient() {
    // With 40 baskets the minimum support is 10, so a candidate needs 5 at one of the two owners.
    let mut records = generate_people(3, 0..40);
    for (index, row) in records.iter_mut().enumerate() {
        row[2] = match index {
            ..25 => "Frequently",
            25..30 => "Borderline",
            30..34 => "Hardly ever",
            _ => "",
        }
        .into();
    }
    let model = "kind = 'apriori'\nmin_support = 0.25\n\
        train = 'SELECT id AS basket, town AS item FROM rows'";
    let job = with_model(
        make_horizontal_job(&[("a", &records[..20]), ("b", &records[20..])]),
        "m",
        model,
    );
    let job = job.with_output("o", "d", "SELECT * FROM itemsets(m)");
    assert_eq!(
        find_recipients(&job, ["Frequently", "Borderline", "Hardly ever"]),
        ["abd", "ab", ""]
    );
    assert_explanation_contains(
        &job,
        &["each item that has 1/2 of the minimum support", "model goes to d,"],
    );
}
