//! Apriori.

use super::{assert_matches_card, assert_matches_card_with_alignment, with_model};
use crate::assert_fails;
use crate::patterns::{
    BASKETS, create_column_split_job, create_row_split_job, generate_lists, load_public_lists,
};
use std::collections::{BTreeMap, BTreeSet};
use strongroom_protocol::agreement::Alignment;
use strongroom_tests::workloads::load_example;
use strongroom_tests::{TestJob, get_repository_root};

type JobBuilder = fn(&str, &[Vec<u32>]) -> TestJob;

fn add_model_outputs(job: TestJob, recipient: &str) -> TestJob {
    let job = job.with_output("sets", recipient, "SELECT * FROM itemsets(m)");
    job.with_output("rules", recipient, "SELECT * FROM rules(m)")
}

/// Each `min_support`, the equivalent basket count, and the published number of itemsets.
const MUSHROOM: [(f64, u32, usize); 3] = [(0.2, 1625, 53_583), (0.3, 2438, 2735), (0.4, 3250, 565)];

/// Mines at the first, lowest support in `published`, whose result includes the itemsets of the
/// others.
fn assert_mushroom(build_job: JobBuilder, published: &[(f64, u32, usize)]) {
    let Some(lists) = load_public_lists("baskets", "mushroom.dat.gz") else { return };
    let job = build_job(&format!("{BASKETS}\nmin_support = {}", published[0].0), &lists);
    let outcome = assert_matches_card(&job.with_output("sets", "c", "SELECT * FROM itemsets(m)"));
    let supports = outcome.get_table("sets").get_column("support");
    assert_eq!(supports.len(), published[0].2);
    for &(_, min_support, count) in published {
        let frequent =
            supports.iter().filter(|support| support.parse::<u32>().unwrap() >= min_support);
        assert_eq!(frequent.count(), count);
    }
}

#[test]
fn mushroom_with_horizontal_partitioning() {
    assert_mushroom(create_row_split_job, &MUSHROOM[1..]);
}

#[test]
fn mushroom_with_vertical_partitioning() {
    assert_mushroom(create_column_split_job, &MUSHROOM[2..]);
}

#[test]
#[ignore = "a measurement"]
fn mushroom_at_a_fifth_with_rows_split() {
    assert_mushroom(create_row_split_job, &MUSHROOM);
}

#[test]
#[ignore = "a measurement"]
fn mushroom_at_a_fifth_with_columns_split() {
    assert_mushroom(create_column_split_job, &MUSHROOM);
}

#[test]
fn baskets_example_matches_card_without_sequence_model() {
    let mut job = load_example("baskets");
    let directory = get_repository_root().join("examples/baskets");
    for table in ["groceries", "remedies"] {
        job = job.with_file(table, &directory.join(format!("{table}.csv")));
    }
    assert_fails(job.run_without_card(), "model `next` cannot be computed without a card");
    let is_needed = |section: &&str| {
        !["models.next", "outputs.habits"].iter().any(|prefix| section.starts_with(prefix))
    };
    job.contract = Vec::from_iter(job.contract.split("\n[").filter(is_needed)).join("\n[");
    assert!(assert_matches_card(&job).outputs.iter().all(|outputs| !outputs[0].1.rows.is_empty()));
}

/// Returns a job with a pooled table. Each of `files` holds one party's `basket,item,kept` rows.
fn make_pooled_job(files: &[String], settings: &str) -> TestJob {
    let parties = Vec::from_iter((0..files.len()).map(|index| format!("p{index}")));
    let mut job = TestJob::new(format!(
        "name = 'm'\nparties = {parties:?}\ntables.t = {{ from = {parties:?}, \
        columns = {{ basket = 'int', item = 'varchar(8)', kept = 'boolean' }} }}"
    ));
    for (party, rows) in parties.iter().zip(files) {
        job = job.with_csv(&format!("t@{party}"), format!("basket,item,kept\n{rows}"));
    }
    let train = "SELECT basket, item FROM t WHERE kept";
    with_model(job, "m", &format!("kind = 'apriori'\ntrain = '{train}'\n{settings}"))
}

/// Any party may have any item of any basket, and several may have the same one.
#[test]
fn overlapping_baskets_match_brute_force_supports() {
    const ITEMS: [&str; 5] = ["ale", "bun", "cod", "egg", "é"];
    for seed in 0..3 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut files = vec![String::new(); 2 + seed as usize % 2];
        let mut baskets = BTreeMap::<u32, BTreeSet<usize>>::new();
        for _ in 0..700 {
            // The maximum of each range represents NULL.
            let basket = rng.u32(..=130);
            let item = rng.usize(..=ITEMS.len());
            let party = rng.usize(..files.len());
            let kept = rng.u8(..5) > 0 && !basket.is_multiple_of(9);
            let name = if basket < 130 { basket.to_string() } else { String::new() };
            files[party] += &format!("{name},{},{kept}\n", ITEMS.get(item).unwrap_or(&""));
            if kept && basket < 130 {
                baskets.entry(basket).or_default().insert(item);
            }
        }
        let mut expected = BTreeSet::new();
        for set in 1..1 << ITEMS.len() {
            let set = BTreeSet::from_iter((0..ITEMS.len()).filter(|item| set >> item & 1 == 1));
            let support = baskets.values().filter(|basket| set.is_subset(basket)).count();
            let names = Vec::from_iter(set.iter().map(|&item| ITEMS[item])).join(",");
            expected.extend((8 * support >= baskets.len()).then(|| format!("{names},{support}")));
        }
        assert!((16..31).contains(&expected.len()), "{}", expected.len());
        let job = make_pooled_job(&files, "min_support = 0.125\nmin_confidence = 0.5");
        let outcome = assert_matches_card(&add_model_outputs(job, "p1"));
        assert_eq!(BTreeSet::from_iter(outcome.get_table("sets").to_lines()), expected);
        assert!(!outcome.get_table("rules").rows.is_empty());
    }
}

#[test]
fn shared_list_requires_equal_basket_sets() {
    let mut lists = generate_lists(1, 128, 10, 5);
    lists.iter_mut().for_each(|list| list.extend([20, 21]));
    let model = format!("{BASKETS}\nmin_support = 0.1\nmax_length = 3");
    let outcome = assert_matches_card_with_alignment(
        &add_model_outputs(create_column_split_job(&model, &lists), "a"),
        Alignment::SharedList,
    );
    assert!(outcome.get_table("sets").rows.len() > 50);
    lists.push(vec![20]);
    let job = add_model_outputs(create_column_split_job(&model, &lists), "a");
    assert_fails(
        job.run_with_alignment(Alignment::SharedList),
        "a and b do not have the same list",
    );
}

#[test]
fn min_support_is_inclusive() {
    let list = |index: u32| [0, 7, 6].into_iter().filter(move |&n| n == 0 || index < n);
    let lists = Vec::from_iter((0..100).map(|index| list(index * 7 % 100).collect()));
    let job = create_row_split_job(&format!("{BASKETS}\nmin_support = 0.07"), &lists);
    let outcome = assert_matches_card(&add_model_outputs(job, "c"));
    assert_eq!(outcome.get_table("sets").to_lines(), ["0,100", "0,7,7", "7,7"]);
}

#[test]
fn parties_may_have_no_baskets() {
    for (files, sets) in [(["", ""], 0), (["", "1,ale,true\n"], 1), (["1,ale,false\n", ""], 0)] {
        let job =
            add_model_outputs(make_pooled_job(&files.map(String::from), "min_support = 0.5"), "p0");
        assert_eq!(assert_matches_card(&job).get_table("sets").rows.len(), sets);
    }
}

#[test]
fn single_owner_mines_for_other_recipient() {
    let model =
        "kind = 'apriori'\nmin_support = 0.1\ntrain = 'SELECT list AS basket, item FROM odd'";
    let job = add_model_outputs(create_column_split_job(model, &generate_lists(2, 90, 8, 6)), "c");
    assert!(assert_matches_card(&job).get_table("sets").rows.len() > 5);
}

#[test]
fn too_many_candidates_fail_the_job() {
    let job =
        create_row_split_job(&format!("{BASKETS}\nmin_support = 1"), &vec![(0..1500).collect(); 2]);
    assert_fails(
        add_model_outputs(job, "c").run_without_card(),
        "more than 2000000 counts; raise `min_support`",
    );
}

#[test]
fn too_many_parties_that_share_baskets_fail_the_job() {
    let job = make_pooled_job(&vec!["1,ale,true\n".into(); 9], "min_support = 0.5");
    assert_fails(add_model_outputs(job, "p0").run_without_card(), "more than 256 sets of parties");
}
