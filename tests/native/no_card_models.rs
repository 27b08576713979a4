//! Models trained with no card, compared with the card's models for the same contracts.

mod classifiers;
mod disclosure;
mod itemsets;
mod unsupported;

use strongroom_protocol::agreement::Alignment;
use strongroom_tests::{JobOutcome, TestJob};

/// Asserts that every party gets exactly the rows that it gets from the card, in the same order.
#[track_caller]
fn assert_matches_card_with_alignment(job: &TestJob, alignment: Alignment) -> JobOutcome {
    let joint = job.run_with_alignment(alignment).unwrap();
    let card = job.run_native().unwrap();
    for (name, table) in card.outputs.iter().flatten() {
        assert_eq!(
            joint.get_table(name).find_difference(table),
            None,
            "{name} of {}",
            job.contract
        );
    }
    assert_eq!(joint.outputs, card.outputs);
    joint
}

#[track_caller]
fn assert_matches_card(job: &TestJob) -> JobOutcome {
    assert_matches_card_with_alignment(job, Alignment::Intersection)
}

fn with_model(mut job: TestJob, name: &str, settings: &str) -> TestJob {
    job.contract += &format!("\n[models.{name}]\n{settings}\n");
    job
}
