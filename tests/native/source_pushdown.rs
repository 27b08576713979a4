//! Operators pushed down to table owners, and declared size limits.

use crate::assert_fails;
use strongroom_party::{Contract, compile, explain, explain_plan};
use strongroom_tests::TestJob;
use strongroom_tests::job::{CARD_MEMORY, memory_for_budget_kb};
use strongroom_tests::sqlite::SqliteOracle;

fn generate_csv(count: usize, seed: u64) -> String {
    let mut rng = fastrand::Rng::with_seed(seed);
    let row = |id| {
        format!(
            "{id},{},{}\n",
            ["x", "y", "é", ""][rng.usize(..4)],
            ["", "1.25", "-7.50", "300"][rng.usize(..4)]
        )
    };
    format!("id,kind,amount\n{}", (0..count).map(row).collect::<String>())
}

/// Creates a job over a table `t` that two parties pool, with additional `table_settings`.
fn create_pooled_job(table_settings: &str, sql: &str) -> TestJob {
    let columns = "columns = { id = 'int not null', kind = 'varchar(1)', amount = 'decimal(7,2)' }";
    TestJob::new(format!(
        "name = 'n'\nparties = ['a', 'b']\n[tables.t]\nfrom = ['a', 'b']\n{columns}\n{table_settings}\n"
    ))
    .with_output("o", "a", sql)
}

fn count_input_pages(trace: &str) -> usize {
    trace.lines().filter(|line| line.starts_with("party") && line.contains(" in ")).count()
}

#[test]
fn aggregates_are_pushed_down_only_with_a_public_group_bound() {
    let a = generate_csv(40_000, 1);
    let b = generate_csv(30_000, 2);
    let sqlite = SqliteOracle::default();
    for (party, csv) in [("a", &a), ("b", &b)] {
        sqlite.load_table(party, "id int, kind text, amount real", csv.as_bytes(), b',');
    }
    sqlite
        .0
        .execute_batch(
            "CREATE VIEW t AS SELECT *, 'a' AS _party FROM a UNION ALL SELECT *, 'b' FROM b",
        )
        .unwrap();
    let aggregates = "COUNT(*), COUNT(amount), SUM(amount), AVG(id), MIN(kind), MAX(amount)";
    for (table_settings, sql, is_pushed_down) in [
        ("", format!("SELECT {aggregates} FROM t"), true),
        ("", format!("SELECT {aggregates} FROM t WHERE id < 0"), true),
        ("", format!("SELECT _party, id > 9, {aggregates} FROM t GROUP BY 1, 2"), true),
        ("", format!("SELECT kind, {aggregates} FROM t GROUP BY kind"), false),
        (
            "max_groups = 4",
            format!("SELECT kind, _party, {aggregates} FROM t GROUP BY kind, _party"),
            true,
        ),
        ("max_groups = 4", "SELECT DISTINCT kind FROM t".into(), true),
        ("max_groups = 4", "SELECT kind || _party, SUM(id) FROM t GROUP BY 1".into(), false),
    ] {
        let outcome = create_pooled_job(table_settings, &sql)
            .with_csv("t@a", &a)
            .with_csv("t@b", &b)
            .run_native()
            .unwrap();
        assert_eq!(
            outcome
                .get_table("o")
                .clone()
                .into_sorted()
                .find_difference(&sqlite.query(&sql).into_sorted()),
            None,
            "{sql}"
        );
        assert_eq!(count_input_pages(&outcome.trace) < 30, is_pushed_down, "{sql}");
    }
    let job = create_pooled_job("max_groups = 3", "SELECT DISTINCT kind FROM t")
        .with_csv("t@a", &a)
        .with_csv("t@b", &b);
    assert_fails(
        job.run_native(),
        "more groups than the 3 that the contract declares in `max_groups`",
    );
}

#[test]
fn card_reapplies_party_filters_that_an_owner_skips() {
    for condition in ["_party = 'a'", "(_party = 'a' AND id >= 0) OR (_party = 'c' AND id < 9)"] {
        let job = create_pooled_job("", &format!("SELECT COUNT(*) AS n FROM t WHERE {condition}"));
        let mut job =
            job.with_csv("t@a", generate_csv(10, 1)).with_csv("t@b", generate_csv(500, 2));
        job.owners_ignore_filters = true;
        assert_eq!(job.run_native().unwrap().get_table("o").get_number("n"), 10.0, "{condition}");
    }
}

#[test]
fn max_rows_makes_the_trace_independent_of_row_count() {
    let run = |table_settings: &str, output_settings: &str, count: usize, memory: usize| {
        let mut job = create_pooled_job(table_settings, "SELECT * FROM t")
            .with_csv("t@a", generate_csv(count, 1))
            .with_csv("t@b", generate_csv(0, 1));
        job.contract += output_settings;
        job.run_native_with_memory(memory)
    };
    for memory in [CARD_MEMORY, memory_for_budget_kb(600)] {
        let [few, many] = [3, 50_000]
            .map(|count| run("max_rows = 50000", "max_rows = 50000", count, memory).unwrap());
        assert_eq!((few.get_table("o").rows.len(), many.get_table("o").rows.len()), (3, 50_000));
        assert!(few.trace == many.trace);
        let [few, many] =
            [3, 50_000].map(|count| run("max_rows = 50000", "", count, memory).unwrap());
        assert!(few.trace != many.trace);
        assert_fails(
            run("", "max_rows = 49999", 50_000, memory),
            "output `o`: it has more rows than its `max_rows`",
        );
        assert_fails(
            run("max_rows = 2", "", 3, memory),
            "more rows than the 2 that the contract declares",
        );
    }
}

#[test]
fn sampling_selects_the_same_keys_across_numeric_types() {
    let keys = |seed: &str, fraction: f64| {
        let table = |name, ty| {
            format!(
                "tables.{name} = {{ from = ['{name}'], columns.k = '{ty}', sample = {{ key = 'k', fraction = {fraction} }} }}\n"
            )
        };
        let contract = format!(
            "name = 'n'\nsample_seed = '{seed}'\nparties = ['a', 'b']\n{}{}",
            table("a", "int"),
            table("b", "decimal(12,2)")
        );
        let csv = format!("k\n{}", (0..20_000).map(|k| format!("{k}\n")).collect::<String>());
        let job = TestJob::new(contract).with_csv("a", &csv).with_csv("b", &csv).with_output(
            "o",
            "a",
            "SELECT a.k, b.k AS other FROM a FULL JOIN b ON a.k = b.k",
        );
        let outcome = job.run_native().unwrap();
        assert!(outcome.get_table("o").rows.iter().flatten().all(Option::is_some));
        outcome.get_table("o").to_lines()
    };
    let tenth = keys("s", 0.1);
    // Five standard deviations.
    assert!(tenth.len().abs_diff(2000) < 212, "{}", tenth.len());
    assert!(keys("s", 0.01).iter().all(|key| tenth.contains(key)));
    assert_ne!(keys("t", 0.1), tenth);
    assert_eq!(keys("s", 1.0).len(), 20_000);
}

#[test]
fn explain_lists_inputs_and_disclosed_sizes() {
    let mut text = strongroom_tests::workloads::build_join_job(0, 0, 0)
        .contract
        .replace("GROUP BY", "WHERE amount > 100 GROUP BY");
    text += "max_rows = 50\n";
    let contract = Contract::parse(&text).unwrap();
    let plan = compile(&contract).unwrap();
    let explained = explain(&contract, &plan) + &explain_plan(&contract, &plan);
    for line in [
        "input 2: payments (customer_id, amount) where amount > 100",
        "join on payments.customer_id = customers.id",
        "      segment\n      payments, from the data of bank\n",
        "bank: no output",
        "of input 2 (payments): its size, rounded up after its filter",
        "of output segments: nothing, since it is always padded to 50 rows",
    ] {
        assert!(explained.contains(line), "{line}\n{explained}");
    }
}
