//! A trained forest does not depend on the number of cards.

use super::{count_input_bytes, count_stages};
use strongroom_tests::TestJob;
use strongroom_tests::job::{CARD_MEMORY, memory_for_budget_kb};

/// A third of the rows are duplicates of one row, and 10% of the other labels are flipped.
fn build_training_job(rows: usize, model: &str, train: &str) -> TestJob {
    let mut rng = fastrand::Rng::with_seed(7);
    let mut row = |id: usize| {
        let x = rng.u32(..1000);
        let y = rng.u32(..1000);
        let shop = ["north", "south", "öst", ""][rng.usize(..4)];
        let bad = (x > 600 && y < 700 || shop == "öst") != (rng.u8(..10) == 0);
        let cost = rng.u32(1..100);
        if id.is_multiple_of(3) {
            format!("{id},5,5,north,false,40\n")
        } else {
            format!("{id},{x},{y},{shop},{bad},{cost}\n")
        }
    };
    let mut csv = |ids: std::ops::Range<usize>| {
        format!("id,x,y,shop,bad,cost\n{}", ids.map(&mut row).collect::<String>())
    };
    let contract = format!(
        "name = 'n'\nparties = ['a', 'b']\n\
         tables.t = {{ from = ['a', 'b'], columns = {{ id = 'int', x = 'int', y = 'int', shop = 'varchar(5)', bad = 'boolean', cost = 'int' }} }}\n\
         models.m = {{ {model}, label = 'bad', seed = 1, train = 'SELECT x, y, shop, bad, cost FROM {train}' }}\n"
    );
    TestJob::new(contract).with_csv("t@a", csv(0..rows / 4)).with_csv("t@b", csv(rows / 4..rows))
}

const COSTING: &str = "kind = 'costing', cost = 'cost', rounds = 10";

/// The traffic of a job on 3 cards.
struct ClusterTraffic {
    /// Each card's input bytes, as a fraction of those of a single card.
    input_fractions: Vec<f64>,
    stage_count: usize,
}

/// Asserts equal outputs on 1, 2, 3 and 8 cards.
fn assert_independent_of_card_count(job: TestJob, memory: usize) -> ClusterTraffic {
    let job = job.with_output("rules", "a", "SELECT * FROM rules(m)").with_output(
        "scores",
        "a",
        "SELECT SUM(score), AVG((prediction = bad)::int) AS agreed FROM predict(m, t)",
    );
    let single_card = job.run_native_with_memory(memory).unwrap();
    assert!(
        single_card.get_table("rules").rows.len() > 3
            && single_card.get_table("scores").get_number("agreed") > 0.9
    );
    let [_, three_card_trace, _] = [2, 3, 8].map(|card_count| {
        let outcome =
            job.clone().with_card_count(card_count).run_native_with_memory(memory).unwrap();
        assert!(outcome.outputs == single_card.outputs, "{card_count} cards");
        outcome.trace
    });
    let total_bytes = count_input_bytes(&single_card.trace)[0] as f64;
    let input_bytes = count_input_bytes(&three_card_trace).into_iter();
    ClusterTraffic {
        input_fractions: input_bytes.map(|bytes| bytes as f64 / total_bytes).collect(),
        stage_count: count_stages(&three_card_trace),
    }
}

#[test]
fn rounds_on_a_small_table_are_distributed() {
    let folds = build_training_job(3000, COSTING, "t").with_output(
        "folds",
        "a",
        "SELECT x, y, score, fold FROM cross_validate(m, 3)",
    );
    assert!(assert_independent_of_card_count(folds, CARD_MEMORY).stage_count >= 2);
    assert!(
        assert_independent_of_card_count(
            build_training_job(3000, "kind = 'bagging', rounds = 5, ignore = ['cost']", "t"),
            CARD_MEMORY
        )
        .stage_count
            >= 1
    );
}

#[test]
fn passes_over_a_large_table_are_distributed() {
    let ClusterTraffic { input_fractions: fractions, .. } = assert_independent_of_card_count(
        build_training_job(150_000, COSTING, "t"),
        memory_for_budget_kb(2000),
    );
    assert!(fractions.iter().all(|&fraction| fraction < 0.5), "{fractions:?}");
}

#[test]
fn large_training_table_may_be_a_join() {
    let train = "t WHERE id IN (SELECT id FROM t WHERE id % 10 > 0)";
    assert!(
        assert_independent_of_card_count(
            build_training_job(60_000, COSTING, train),
            memory_for_budget_kb(2000)
        )
        .stage_count
            >= 6
    );
    assert_independent_of_card_count(
        build_training_job(60_000, "kind = 'tree', ignore = ['cost']", "t"),
        memory_for_budget_kb(2000),
    );
}
