//! End-to-end jobs for frequent itemsets, association rules and sequences.

use crate::assert_fails;
use std::fmt::Write;
use strongroom_host_driver::Options;
use strongroom_tests::get_sample_size;
use strongroom_tests::job::{CARD_MEMORY, NO_MEMORY, memory_for_budget_kb, with_native_card};
use strongroom_tests::sqlite::SqliteOracle;
use strongroom_tests::workloads::load_example;
use strongroom_tests::{TestJob, find_shared_dataset, get_repository_root};

const HEADER: &str = "list,at,item\n";
pub const BASKETS: &str = "kind = 'apriori'\ntrain = 'SELECT item, at, list AS basket FROM t'";
const SEQUENCES: &str =
    "kind = 'sequences'\ntrain = 'SELECT item, at AS time, list AS sequence FROM t'";

/// Parties `a` and `b` pool table `t`.
fn create_pooled_job(model: &str) -> TestJob {
    TestJob::new(format!(
        r#"
        name = "patterns"
        parties = ["a", "b", "c"]
        tables.t = {{ from = ["a", "b"], columns = {{ list = "int", at = "int", item = "int" }} }}
        [models.m]
        {model}
        "#
    ))
    .with_csv("t@a", HEADER)
    .with_csv("t@b", HEADER)
}

/// Partitions the rows of `lists` into two CSV files by `get_party(list, item)`.
fn partition_csv(lists: &[Vec<u32>], get_party: impl Fn(usize, u32) -> usize) -> [String; 2] {
    let mut files = [HEADER, HEADER].map(String::from);
    for (list, items) in lists.iter().enumerate() {
        for (index, &item) in items.iter().enumerate() {
            writeln!(files[get_party(list, item)], "{list},{index},{item}").unwrap();
        }
    }
    files
}

/// Each party has half of the lists.
pub fn create_row_split_job(model: &str, lists: &[Vec<u32>]) -> TestJob {
    let [a, b] = partition_csv(lists, |list, _| 2 * list / lists.len());
    create_pooled_job(model).with_csv("t@a", a).with_csv("t@b", b)
}

/// Each party has a table of its own, with half of the items.
pub fn create_column_split_job(model: &str, lists: &[Vec<u32>]) -> TestJob {
    let [a, b] = partition_csv(lists, |_, item| item as usize % 2);
    TestJob::new(format!(
        r#"
        name = "patterns"
        parties = ["a", "b", "c"]
        tables.even = {{ from = ["a"], columns = {{ list = "int", at = "int", item = "int" }} }}
        tables.odd = {{ from = ["b"], columns = {{ list = "int", at = "int", item = "int" }} }}
        views.t = "SELECT * FROM even UNION ALL SELECT * FROM odd"
        [models.m]
        {model}
        "#
    ))
    .with_csv("even", a)
    .with_csv("odd", b)
}

pub fn load_public_lists(directory: &str, file: &str) -> Option<Vec<Vec<u32>>> {
    Some(strongroom_tests::datasets::load_transactions(&find_shared_dataset(directory)?.join(file)))
}

/// Checks the pattern count at three supports, with both splits. The second support is mined again
/// with `memory` bytes, which the rows exceed.
fn assert_counts(model: &str, lists: &[Vec<u32>], counts: [(f64, u32); 3], memory: usize) {
    let listing = if model == BASKETS { "itemsets" } else { "patterns" };
    let check = |split: fn(&str, &[Vec<u32>]) -> TestJob, (support, count): (f64, u32), memory| {
        let job = split(&format!("{model}\nmin_support = {support}"), lists);
        let job = job.with_output("o", "c", &format!("SELECT COUNT(*) AS n FROM {listing}(m)"));
        assert_eq!(
            job.run_native_with_memory(memory).unwrap().get_table("o").get_number("n"),
            f64::from(count),
            "{support}"
        );
    };
    // The sample starts at the lowest support, which has the most patterns.
    for count in counts.into_iter().rev().take(get_sample_size(counts.len())) {
        check(create_row_split_job, count, CARD_MEMORY);
        check(create_column_split_job, count, CARD_MEMORY);
    }
    check(create_row_split_job, counts[1], memory);
}

#[test]
fn mushroom_has_the_published_itemsets() {
    let Some(lists) = load_public_lists("baskets", "mushroom.dat.gz") else { return };
    assert_counts(
        BASKETS,
        &lists,
        [(0.4, 565), (0.3, 2735), (0.2, 53_583)],
        memory_for_budget_kb(2000),
    );
}

#[test]
fn retail_has_the_published_itemsets() {
    let Some(lists) = load_public_lists("baskets", "retail.dat.gz") else { return };
    assert_counts(
        BASKETS,
        &lists,
        [(0.01, 159), (0.005, 580), (0.002, 2691)],
        memory_for_budget_kb(4000),
    );
}

#[test]
fn sign_has_the_published_sequences() {
    let Some(lists) = load_public_lists("sequences", "SIGN.txt.gz") else { return };
    assert_counts(
        SEQUENCES,
        &lists,
        [(0.6, 64), (0.5, 173), (0.4, 518)],
        memory_for_budget_kb(600),
    );
}

#[test]
fn bms1_has_the_published_sequences() {
    let Some(lists) = load_public_lists("sequences", "BMS1.txt.gz") else { return };
    assert_counts(
        SEQUENCES,
        &lists,
        [(0.01, 77), (0.005, 201), (0.002, 798)],
        memory_for_budget_kb(1500),
    );
}

/// The figures are from pyfim 6.28: `arules(supp=-177, conf=50, zmin=2, report="acl", mode="o")`.
#[test]
fn retail_rules_match_pyfim() {
    let Some(lists) = load_public_lists("baskets", "retail.dat.gz") else { return };
    let job = create_row_split_job(
        &format!("{BASKETS}\nmin_support = 0.002\nmin_confidence = 0.5"),
        &lists,
    );
    let sql = "SELECT COUNT(*) AS n, SUM(support) AS s, SUM(confidence) AS c, SUM(lift) AS l FROM rules(m)";
    let outcome = job.with_output("o", "c", sql).run_native().unwrap();
    for (name, expected) in
        [("n", 1886.0), ("s", 851_193.0), ("c", 1283.382347), ("l", 4809.324884)]
    {
        let actual = outcome.get_table("o").get_number(name);
        assert!((actual - expected).abs() < 1e-4, "{name}: {actual}");
    }
}

pub fn generate_lists(seed: u64, lists: usize, items: u32, length: usize) -> Vec<Vec<u32>> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut item = || rng.u32(..items).min(rng.u32(..items));
    (0..lists).map(|_| (0..length).map(|_| item()).collect()).collect()
}

#[test]
fn two_item_rules_match_sqlite() {
    let lists = generate_lists(1, 730, 14, 5);
    let sqlite = SqliteOracle::default();
    sqlite.load_table(
        "t",
        "list int, at int, item int",
        partition_csv(&lists, |_, _| 0)[0].as_bytes(),
        b',',
    );
    let expected = sqlite.query(
        "WITH d AS (SELECT DISTINCT list, item FROM t), n AS (SELECT item, COUNT(*) AS n FROM d GROUP BY 1)
        SELECT x.item, y.item, COUNT(*), round(1.0 * COUNT(*) / nx.n, 6), round(730.0 * COUNT(*) / nx.n / ny.n, 6)
        FROM d x JOIN d y ON x.list = y.list AND x.item <> y.item JOIN n nx ON nx.item = x.item JOIN n ny ON ny.item = y.item
        GROUP BY 1, 2 HAVING COUNT(*) >= 73 AND 10 * COUNT(*) >= 3 * nx.n",
    );
    assert!(expected.rows.len() > 30);
    let model = format!("{BASKETS}\nmin_support = 0.1\nmin_confidence = 0.3\nmax_length = 2");
    let job =
        create_column_split_job(&model, &lists).with_output("o", "c", "SELECT * FROM rules(m)");
    for memory in [CARD_MEMORY, NO_MEMORY] {
        let rules = job.run_native_with_memory(memory).unwrap().get_table("o").clone();
        assert_eq!(rules.header, ["antecedent", "consequent", "support", "confidence", "lift"]);
        assert_eq!(rules.into_sorted().find_difference(&expected.clone().into_sorted()), None);
    }
}

#[test]
fn min_support_is_exact() {
    // As doubles, 0.07 × 100 is above 7, and the shortest decimal for 5/7 is above five sevenths.
    for (support, lists, min_count) in
        [(0.1, 730, 73), (0.07, 100, 7), (5.0 / 7.0, 7, 5), (1.0, 9, 9)]
    {
        let list = |index| {
            [0, min_count, min_count - 1].into_iter().filter(|&n| n == 0 || index < n).collect()
        };
        let lists = Vec::from_iter((0..lists).map(list));
        let job = create_row_split_job(
            &format!("{BASKETS}\nmin_support = {support}\nmax_length = 1"),
            &lists,
        );
        let outcome = job.with_output("o", "c", "SELECT * FROM itemsets(m)").run_native().unwrap();
        let expected = [format!("0,{}", lists.len()), format!("{min_count},{min_count}")];
        assert_eq!(outcome.get_table("o").to_lines(), expected);
    }
}

#[test]
fn host_trace_does_not_depend_on_data() {
    const LISTS: usize = 2000;
    let mut sorted = generate_lists(2, LISTS, 60, 20);
    sorted[..LISTS / 20].fill((0..20).collect());
    let datasets = [
        (generate_lists(1, LISTS, 100, 20), None),
        (sorted, None),
        (generate_lists(3, LISTS, 1 << 30, 20), None),
        (vec![vec![7; 20]; LISTS], None),
        (vec![(0..20).collect(); LISTS], Some("raise `min_support`, or set `max_length`")),
    ];
    let releases = ["'rows'", "{ min_group = 5, of = 't.list' }"];
    for (model, listing) in [(BASKETS, "rules"), (SEQUENCES, "patterns")] {
        for (memory, release) in
            [CARD_MEMORY, memory_for_budget_kb(400)].map(|m| releases.map(|r| (m, r))).concat()
        {
            let model = format!(
                "{model}\nmin_support = 0.25\n[outputs.o]\nto = ['c']\nrelease = {release}\n\
                 sql = 'SELECT * FROM {listing}(m) ORDER BY support DESC LIMIT 20'"
            );
            let traces = datasets.each_ref().map(|(lists, expected_error)| {
                let job = create_row_split_job(&model, lists);
                let (outcome, result) = with_native_card(memory, |card| {
                    job.try_run_on(&card, Options::default(), |_| ())
                });
                match expected_error {
                    Some(cause) => assert_fails(result, cause),
                    None => result.unwrap(),
                }
                outcome.trace
            });
            assert!(traces.iter().all(|trace| *trace == traces[0]), "{model} in {memory}");
        }
    }
}

/// Returns the result of `sql` for party `c`, with at least five customers for each pattern.
fn query_with_min_group(train: &str, sql: &str, [a, b]: [&str; 2]) -> Result<Vec<String>, String> {
    let model = format!(
        "kind = 'apriori'\ntrain = '{train}'\nmin_support = 0.01\n\
         [outputs.o]\nto = ['c']\nrelease = {{ min_group = 5, of = 't.at' }}\nsql = '{sql}'"
    );
    let job = create_pooled_job(&model)
        .with_csv("t@a", [HEADER, a].concat())
        .with_csv("t@b", [HEADER, b].concat());
    let [outcome, spilled] = [job.run_native()?, job.run_native_with_memory(NO_MEMORY)?];
    assert_eq!(outcome.outputs, spilled.outputs);
    Ok(outcome.get_table("o").to_lines())
}

#[test]
fn min_group_counts_distinct_customers_per_pattern() {
    // Column `at` is the customer here.
    let baskets = |lists: std::ops::Range<u32>, customers: u32, items: &[u32]| -> String {
        let first = lists.start;
        let row =
            |list: u32, item| format!("{list},{},{item}\n", first + (list - first) % customers);
        lists.flat_map(|list| items.iter().map(move |item| row(list, item))).collect()
    };
    let b = [
        baskets(0..10, 100, &[1, 2]),
        baskets(10..11, 100, &[1]),
        baskets(20..60, 4, &[3, 4]),
        baskets(60..64, 100, &[5]),
    ];
    let rows = [&baskets(64..70, 100, &[5])[..], &b.concat()];
    let train = "SELECT list AS basket, item FROM t";
    // Four customers buy 3 and 4, and ten of two owners buy 5. One buys 1 without 2.
    let c = query_with_min_group(train, "SELECT * FROM itemsets(m)", rows).unwrap();
    assert_eq!(c, ["1,11", "1,2,-", "2,10", "5,10"]);
    let c = query_with_min_group(train, "SELECT * FROM rules(m)", rows).unwrap();
    assert_eq!(c, ["1,2,-,-,-", "2,1,-,-,-"]);

    let list_itemsets = |train| query_with_min_group(train, "SELECT * FROM itemsets(m)", rows);
    assert_fails(
        list_itemsets("SELECT DISTINCT list AS basket, item FROM t"),
        "no longer have the `of`",
    );
    let others = "SELECT list AS basket, MAX(item) OVER () AS item FROM t";
    assert_fails(list_itemsets(others), "derives from other subjects' rows");
    let tagged = "tables.tags = { from = ['c'], columns = { at = 'int', tag = 'int' } }";
    let mut steered = create_pooled_job(
        "kind = 'apriori'\nmin_support = 0.1\n\
         train = 'SELECT list AS basket, item * 100 + tag AS item FROM t JOIN tags USING (at)'\n\
         [outputs.o]\nto = ['c']\nrelease = { min_group = 5, of = 't.at' }\nsql = 'SELECT * FROM itemsets(m)'",
    );
    steered.contract = format!("{tagged}\n{}", steered.contract);
    assert_fails(
        steered.run_native(),
        "recipient `c` supplies rows or a legacy key that model `m`",
    );
    // However often a subject is an item, it is one subject.
    assert_eq!(list_itemsets("SELECT list AS basket, at AS item FROM t").unwrap(), [""; 0]);
}

#[test]
fn invalid_settings_are_rejected_by_name() {
    let run = |model: &str, sql| {
        create_pooled_job(model).with_output("o", "c", sql).run_native().map(drop)
    };
    let settings = [
        ("", "missing field `min_support`"),
        ("min_support = 0", "`min_support` must be a fraction"),
        ("min_support = 5", "`min_support` must be a fraction"),
        ("min_support = -0.1", "`min_support` must be a fraction"),
        ("min_support = nan", "`min_support` must be a fraction"),
        ("min_support = 0.1\nmin_confidence = 80", "`min_confidence` must be a fraction"),
        ("min_support = 0.1\nmax_length = 0", "`max_length` is 0"),
        ("min_support = 0.1\nlabel = 'item'", "unknown field `label`"),
    ];
    for (settings, cause) in settings {
        assert_fails(run(&format!("{BASKETS}\n{settings}"), "SELECT * FROM rules(m)"), cause);
    }
    let [baskets, sequences] =
        [BASKETS, SEQUENCES].map(|kind| format!("{kind}\nmin_support = 0.1"));
    let itemsets = "SELECT * FROM itemsets(m)";
    let patterns = "SELECT * FROM patterns(m)";
    assert_eq!([run(&baskets, itemsets), run(&sequences, patterns)], [Ok(()), Ok(())]);
    assert_fails(run(&baskets, patterns), "has no `patterns`");
    assert_fails(run(&sequences, "SELECT * FROM rules(m)"), "has no `rules`");
    assert_fails(run(&baskets, "SELECT * FROM predict(m, t)"), "has no `predict`");
    assert_fails(run(&format!("{sequences}\nmin_confidence = 1"), patterns), "no `min_confidence`");
    assert_fails(run(&baskets.replace(" AS basket", ""), itemsets), "gives no column `basket`");
    assert_fails(
        run(&baskets.replace("item,", "item > 0 AS item,"), itemsets),
        "an integer or text",
    );
}

#[test]
fn example_finds_cross_party_patterns() {
    let file = |name| get_repository_root().join(format!("examples/baskets/{name}.csv"));
    let add = |job: TestJob, table| job.with_file(table, &file(table));
    let outcome = ["groceries", "remedies"]
        .into_iter()
        .fold(load_example("baskets"), add)
        .run_native()
        .unwrap();
    // Of 13 baskets, 4 have lemons, and 3 of those have all the cough syrup.
    let rule = "lemons,cough syrup,3,0.750000,3.250000".to_string();
    assert!(outcome.get_table("rules").to_lines().contains(&rule), "{outcome:?}");
    let expected_sequences =
        ["cough syrup -> tissues,3", "cough syrup,lemons -> tissues,3", "lemons -> tissues,3"];
    assert_eq!(outcome.get_table("habits").to_lines(), expected_sequences);
}
