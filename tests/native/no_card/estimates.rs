//! Randomized response with no card.

use super::assert_matches_card;
use strongroom_party::{Contract, compile_without_card, explain_without_card};
use strongroom_tests::TestJob;

fn make_contract(owners: &[&str], unique: &str) -> String {
    format!(
        "name = 'health'\nparties = ['a', 'b', 'c']\n\
        [tables.survey]\nfrom = {owners:?}\n{unique}\n\
        columns = {{ id = 'int not null', smokes = 'boolean not null' }}\n\
        disguise = {{ smokes = {{ subject = 'id', truth = 0.75 }} }}\n\
        [tables.homes]\nfrom = ['a']\n{unique}\ncolumns = {{ id = 'bigint', town = 'int' }}\n"
    )
}

#[test]
fn estimates_match_card_with_and_without_duplicate_subjects() {
    let directory = tempfile::tempdir().unwrap();
    let secret = directory.path().join("secret.toml");
    let text = format!("version = 1\nsecret = '{}'\n[questions]", hex::encode([7; 32]));
    std::fs::write(&secret, text).unwrap();
    let items = "estimate(smokes), estimate_low(smokes), estimate_high(smokes), epsilon(smokes)";
    let queries = [
        format!("SELECT {items}, count(*) FILTER (WHERE smokes) AS sent FROM survey"),
        format!("SELECT town, {items} FROM survey JOIN homes USING (id) GROUP BY town"),
        "SELECT estimate(smokes) FILTER (WHERE town = 1) FROM homes JOIN survey USING (id)".into(),
    ];
    for owners in [&["b"][..], &["b", "c"]] {
        for (unique, rows) in [("unique = 'id'", 60), ("", 90)] {
            let csv = |header: &str, first: usize, cell: fn(usize) -> usize| {
                let row = |csv, index| format!("{csv}{},{}\n", first + index % 60, cell(index));
                (0..rows).fold(format!("id,{header}\n"), row)
            };
            let job = TestJob::new(make_contract(owners, unique))
                .with_csv("homes", csv("town", 20, |index| index % 7 % 3));
            let job = job.with_sources(&format!("disguise_secret = {secret:?}\n"));
            // Owners share half of their subjects, unless those are declared unique.
            let share = |job: TestJob, (index, owner): (usize, _)| {
                let first = index * if unique.is_empty() { 30 } else { 60 };
                job.with_csv(&format!("survey@{owner}"), csv("smokes", first, |_| 0))
            };
            let job = owners.iter().enumerate().fold(job, share);
            let results = assert_matches_card(&job, &queries.each_ref().map(String::as_str));
            // Every true value is false, so each `true` response was flipped.
            assert!(results[0].get_number("sent") > 0.0);
        }
    }
}

#[test]
fn explanation_lists_randomized_columns() {
    let job = TestJob::new(make_contract(&["b"], "")).with_output(
        "o",
        "a",
        "SELECT estimate(smokes) FROM survey",
    );
    let contract = Contract::parse(&job.contract).unwrap();
    let text = explain_without_card(&contract, &compile_without_card(&contract).unwrap(), vec![]);
    assert!(text.contains("survey.smokes is disguised for each id"), "{text}");
    assert!(text.contains("epsilon is 1.0987"), "{text}");
}
