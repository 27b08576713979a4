//! With a very large ε and limits that no subject reaches, a noisy output equals SQLite's answer.

use super::{Dataset, create_job};
use strongroom_tests::job::{CARD_MEMORY, memory_for_budget_kb};
use strongroom_tests::sqlite::SqliteOracle;
use strongroom_tests::{TestJob, TextTable, get_repository_root};

const NEGLIGIBLE_NOISE: &str =
    "epsilon = 1e10, max_groups_contributed = 5, max_rows_contributed = 7";

/// A memory budget that makes the subject partitions and the thresholded groups spill.
const SPILLING_MEMORY: usize = memory_for_budget_kb(512);

fn load_sqlite(data: &Dataset) -> SqliteOracle {
    let sqlite = SqliteOracle::default();
    for (share, csv) in data.list_files() {
        let table = share.split_once('@').unwrap().0;
        let columns = match table {
            "people" => "id int, region text, age int, balance real, income int",
            "purchases" => "id int, day int, product text, amount real",
            "visits" => "id int, campaign int, day int",
            _ => "region text, country text",
        };
        sqlite.load_table(table, columns, csv.as_bytes(), b',');
    }
    sqlite
}

/// Numbers may differ by `tolerance`, relative to the expected value or to 1.
#[track_caller]
fn assert_close(actual: &TextTable, expected: &TextTable, tolerance: f64, context: &str) {
    let is_close = |(actual, expected): (&Option<String>, &Option<String>)| {
        let parse = |cell: &Option<String>| cell.as_deref()?.parse::<f64>().ok();
        match parse(actual).zip(parse(expected)) {
            Some((actual, expected)) => {
                (actual - expected).abs() <= tolerance * expected.abs().max(1.0)
            }
            None => actual == expected,
        }
    };
    let mut rows = actual.rows.iter().zip(&expected.rows);
    let is_equal = actual.rows.len() == expected.rows.len()
        && rows.all(|(actual, expected)| actual.iter().zip(expected).all(is_close));
    assert!(
        is_equal,
        "{context}\nactual:   {:?}\nexpected: {:?}",
        actual.to_lines(),
        expected.to_lines()
    );
}

/// Each pair is a query, and the same in SQLite's dialect.
#[track_caller]
fn assert_equivalent(queries: &[(&str, &str)], tolerance: f64) {
    let data = Dataset::generate(300, 1);
    let sqlite = load_sqlite(&data);
    for (sql, sqlite_sql) in queries {
        let expected = sqlite.query(sqlite_sql);
        assert!(!expected.rows.is_empty(), "{sqlite_sql}");
        let job = data.attach_to(create_job(NEGLIGIBLE_NOISE, sql));
        for (memory, card_count) in [(CARD_MEMORY, 1), (SPILLING_MEMORY, 1), (CARD_MEMORY, 2)] {
            let context = format!("{sql}\nin {memory} bytes on {card_count} cards");
            let outcome = job.clone().with_card_count(card_count).run_native_with_memory(memory);
            let outcome = outcome.unwrap_or_else(|error| panic!("{context}\n{error}"));
            assert_close(outcome.get_table("result"), &expected, tolerance, &context);
        }
    }
}

#[track_caller]
fn assert_match_sqlite(queries: &[&str]) {
    assert_equivalent(&Vec::from_iter(queries.iter().map(|&sql| (sql, sql))), 1e-4);
}

#[test]
fn counts_sums_and_averages_match_sqlite() {
    assert_match_sqlite(&[
        "SELECT count(*) AS n FROM people",
        "SELECT count(*) AS n, count(age) AS known, sum(age) AS total, avg(age) AS mean FROM people",
        "SELECT region, count(*) AS n, sum(balance) AS total, avg(balance) AS mean FROM people GROUP BY region ORDER BY region",
        "SELECT product, count(DISTINCT id) AS buyers, count(*) AS n, sum(amount) AS total FROM purchases GROUP BY product ORDER BY product",
        "SELECT age / 50 AS band, region, count(*) AS n FROM people WHERE balance > 0 GROUP BY 1, 2 ORDER BY 1 NULLS FIRST, 2",
        "SELECT sum(balance * 2 + age) AS total FROM people",
        "SELECT sum((age + 1) / 50 * 50) AS total FROM people",
    ]);
}

#[test]
fn filters_cases_and_post_processing_match_sqlite() {
    assert_match_sqlite(&[
        "SELECT count(*) FILTER (WHERE age < 40) AS young, sum(balance) FILTER (WHERE region = 'north') AS north FROM people",
        "SELECT sum(CASE WHEN product = 'tea' THEN amount ELSE 0 END) AS tea, avg(CASE WHEN day < 20 THEN 1 ELSE 0 END) AS early FROM purchases",
        "SELECT product, sum(amount) / count(DISTINCT id) AS per_buyer, rank() OVER (ORDER BY sum(amount)) AS position FROM purchases GROUP BY product HAVING count(*) > 5 ORDER BY 2 DESC LIMIT 3",
        "WITH totals AS (SELECT region, sum(balance) AS total FROM people GROUP BY region) SELECT region, total / (SELECT sum(total) FROM totals) AS share FROM totals ORDER BY region",
        "SELECT 'people' AS stage, count(*) AS n FROM people UNION ALL SELECT 'purchases', count(*) FROM purchases ORDER BY 1",
        "SELECT count(*) AS n FROM people WHERE age > (SELECT avg(age) FROM people)",
    ]);
}

#[test]
fn joins_and_unions_match_sqlite() {
    assert_match_sqlite(&[
        "SELECT count(*) AS shared FROM people WHERE id IN (SELECT id FROM visits)",
        "SELECT count(*) AS n FROM people WHERE NOT EXISTS (SELECT 1 FROM purchases WHERE purchases.id = people.id AND amount > 50)",
        "SELECT campaign, count(DISTINCT people.id) AS reach, count(*) AS n FROM visits JOIN people USING (id) GROUP BY campaign ORDER BY campaign",
        "SELECT region, product, sum(amount) AS total FROM people JOIN purchases USING (id) GROUP BY 1, 2 ORDER BY 1, 2",
        "SELECT country, avg(age) AS mean FROM people JOIN regions USING (region) WHERE country <> 'ie' GROUP BY country ORDER BY country",
        "SELECT product, count(*) AS n FROM people LEFT JOIN purchases USING (id) GROUP BY product ORDER BY product NULLS FIRST",
        "SELECT region, count(*) AS n FROM visits LEFT JOIN people USING (id) GROUP BY region ORDER BY region NULLS FIRST",
        "SELECT count(*) AS n, count(region) AS with_region FROM people FULL JOIN purchases USING (id)",
        "SELECT campaign, sum(amount) AS total FROM visits v JOIN purchases p ON p.id = v.id AND p.day BETWEEN v.day AND v.day + 7 GROUP BY campaign ORDER BY campaign",
        "SELECT region, count(amount) AS n FROM people LEFT JOIN purchases p ON p.id = people.id AND region = 'east' GROUP BY region ORDER BY region",
        "SELECT campaign, count(age) AS n FROM visits LEFT JOIN people ON people.id = visits.id AND campaign = 1 GROUP BY campaign ORDER BY campaign",
        "SELECT region, count(id) AS n FROM regions LEFT JOIN people USING (region) GROUP BY region ORDER BY region",
        "SELECT count(*) AS pairs FROM purchases a JOIN purchases b ON a.id = b.id AND b.day BETWEEN a.day + 1 AND a.day + 10",
        "SELECT kind, count(DISTINCT id) AS n FROM (SELECT id, region AS kind FROM people UNION ALL SELECT id, product FROM purchases) t GROUP BY kind ORDER BY kind",
        "SELECT count(*) AS n FROM (SELECT id FROM people INTERSECT SELECT id FROM purchases) t",
        "SELECT count(*) AS n FROM (SELECT id FROM people UNION SELECT id FROM purchases) t",
    ]);
}

#[test]
fn groupings_and_windows_within_a_subject_match_sqlite() {
    assert_match_sqlite(&[
        "SELECT n AS frequency, count(*) AS subjects FROM (SELECT id, count(*) AS n FROM purchases GROUP BY id) t GROUP BY n ORDER BY n",
        "SELECT avg(largest) AS mean FROM (SELECT id, max(amount) AS largest FROM purchases GROUP BY id) t",
        "SELECT count(*) AS n FROM (SELECT DISTINCT id, product FROM purchases) t",
        "SELECT campaign, sum(amount) AS revenue FROM (SELECT campaign, amount, row_number() OVER (PARTITION BY p.id, p.day ORDER BY v.day DESC) AS position FROM purchases p JOIN visits v ON v.id = p.id AND v.day <= p.day) t WHERE position = 1 GROUP BY campaign ORDER BY campaign",
        "SELECT count(*) AS n FROM (SELECT amount - lag(amount) OVER (PARTITION BY id ORDER BY day) AS change FROM purchases) t WHERE change > 0",
        "SELECT count(*) AS n FROM people WHERE (SELECT count(*) FROM purchases WHERE purchases.id = people.id) >= 3",
    ]);
}

#[test]
fn rollup_and_variance_match_sqlite() {
    let queries = [
        (
            "SELECT region, grouping(region) AS is_total, count(*) AS n FROM people GROUP BY ROLLUP (region) ORDER BY 2, 1",
            "SELECT region, 0, count(*) FROM people GROUP BY region UNION ALL SELECT NULL, 1, count(*) FROM people ORDER BY 2, 1",
        ),
        (
            "SELECT var_pop(age) AS population, variance(age) AS sample, stddev_pop(age) * stddev_pop(age) AS squared FROM people",
            "SELECT v, v * n / (n - 1), v FROM (SELECT avg(age * age) - avg(age) * avg(age) AS v, count(age) AS n FROM people)",
        ),
    ];
    assert_equivalent(&queries, 1e-3);
}

#[test]
fn undeclared_bounds_are_estimated() {
    assert_match_sqlite(&[
        "SELECT region, sum(income) AS total, avg(income) AS mean FROM people GROUP BY region ORDER BY region",
    ]);
}

#[test]
fn percentiles_are_within_two_percent_of_sqlite() {
    let select_rank = |column: &str, table: &str, percent: u8| {
        format!(
            "(SELECT {column} FROM {table} ORDER BY 1 LIMIT 1 OFFSET (SELECT count(*) * {percent} / 100 FROM {table}))"
        )
    };
    let amounts = format!(
        "SELECT {}, {}",
        select_rank("amount", "purchases", 50),
        select_rank("amount", "purchases", 90)
    );
    let incomes = format!("SELECT {}", select_rank("income", "people", 50));
    let queries = [
        (
            "SELECT median(amount) AS middle, percentile_cont(0.9) WITHIN GROUP (ORDER BY amount) AS high FROM purchases",
            &amounts[..],
        ),
        ("SELECT median(income) AS middle FROM people", &incomes[..]),
    ];
    assert_equivalent(&queries, 0.02);
}

#[test]
fn limits_and_bounds_apply_to_each_subject() {
    let rows =
        "1,1,tea,500\n1,2,tea,500\n1,3,tea,500\n2,1,tea,-7\n3,1,tea,10\n3,2,cocoa,10\n,1,tea,10\n";
    let data = Dataset { bank_purchases: rows.into(), ..Dataset::default() };
    let run_query = |limits: &str, sql: &str| {
        let job = data.attach_to(create_job(&format!("epsilon = 1e10, {limits}"), sql));
        job.run_native().unwrap().get_table("result").clone()
    };
    let totals = run_query(
        "max_rows_contributed = 2",
        "SELECT count(*) AS n, sum(amount) AS total FROM purchases",
    );
    assert_close(
        &totals,
        &TextTable::from_csv("n,total\n5,220\n"),
        1e-3,
        "2 rows of subject 1, clamped",
    );
    let sql = "SELECT sum(n) AS n FROM (SELECT day, count(*) AS n FROM purchases WHERE day IN (1, 2, 3) GROUP BY day) t";
    assert_eq!(run_query("max_groups_contributed = 2", sql).to_lines(), ["5"]);
}

#[test]
fn the_campaign_example_matches_sqlite() {
    let directory = get_repository_root().join("examples/campaign");
    let read_file = |name: &str| std::fs::read_to_string(directory.join(name)).unwrap();
    // Scales every epsilon, and lifts the limits that the sample reaches.
    let contract = read_file("contract.toml")
        .replace("epsilon = 2", "epsilon = 1e12")
        .replace("epsilon = 0.", "epsilon = 1000000000.")
        .replace("max_rows_contributed", "max_groups_contributed = 2, max_rows_contributed");
    let mut job = TestJob::new(contract);
    let sqlite = SqliteOracle::default();
    for (table, columns) in [
        ("audience", "person int, is_control text"),
        ("impressions", "person int, day text, channel text"),
        ("customers", "person int"),
        ("purchases", "purchase int, person int, day text, amount real"),
    ] {
        let csv = read_file(&format!("{table}.csv"));
        sqlite.load_table(table, columns, csv.as_bytes(), b',');
        job = job.with_csv(table, csv);
    }
    let outcome = job.run_native().unwrap();
    let select_rate = |is_control| {
        format!(
            "(SELECT avg(person IN (SELECT person FROM purchases)) FROM audience WHERE is_control = '{is_control}')"
        )
    };
    let test = select_rate(false);
    let control = select_rate(true);
    for (output, sql) in [
        ("overlap", "SELECT count(*) FROM audience JOIN customers USING (person)"),
        ("reach", "SELECT channel, count(DISTINCT person) FROM impressions GROUP BY 1 ORDER BY 1"),
        (
            "frequency",
            "SELECT iif(n = 1, '1', iif(n < 4, '2 to 3', '4 or more')), count(*) \
             FROM (SELECT count(*) AS n FROM impressions GROUP BY person) GROUP BY 1 ORDER BY 1",
        ),
        (
            "last_touch",
            "SELECT channel, count(*), sum(amount) FROM (SELECT amount, (SELECT channel FROM impressions i \
             WHERE i.person = p.person AND i.day BETWEEN date(p.day, '-7 days') AND p.day \
             ORDER BY day DESC, channel LIMIT 1) AS channel FROM purchases p) WHERE channel NOT NULL GROUP BY 1 ORDER BY 1",
        ),
        ("lift", &format!("SELECT {test}, {control}, {test} / {control} - 1")),
    ] {
        assert_close(outcome.get_table(output), &sqlite.query(sql), 1e-3, output);
    }
}

#[test]
fn keys_that_a_query_lists_are_released_without_a_threshold() {
    let data = Dataset { people: "1,north,30,5,1\n2,east,,5,1\n".into(), ..Dataset::default() };
    for (key, source, expected) in [
        ("region", "people", &[][..]),
        ("region", "people WHERE region IN ('north', 'south')", &["north,1", "south,0"]),
        ("region", "people WHERE region = 'north'", &["north,1"]),
        (
            "region",
            "people JOIN regions USING (region)",
            &["east,1", "north,1", "south,0", "west,0"],
        ),
        ("income", "people WHERE income IN (1, 2.5, 3)", &["1,2", "3,0"]),
        ("age < 40", "people", &["false,0", "true,1", "-,1"]),
        ("CASE WHEN age < 40 THEN 'young' ELSE 'other' END", "people", &["other,1", "young,1"]),
        ("CASE WHEN age < 40 THEN 'young' ELSE region END", "people", &[]),
    ] {
        let sql = format!("SELECT {key} AS k, count(*) AS n FROM {source} GROUP BY 1");
        let outcome = data.attach_to(create_job("epsilon = 1e10", &sql)).run_native().unwrap();
        assert_eq!(outcome.get_table("result").to_lines(), expected, "{sql}");
    }
}

#[test]
fn sum_sharing_a_measure_with_variance_has_no_rounding_bias() {
    // Each value is half of the 0.02 to which 16 bits round the range of `balance`.
    let people = (0..4000).map(|id| format!("{id},north,1,0.01,1\n")).collect();
    let job = create_job(
        "epsilon = 1e10",
        "SELECT sum(balance) AS total, stddev(balance) AS spread FROM people",
    );
    let outcome = Dataset { people, ..Dataset::default() }.attach_to(job).run_native().unwrap();
    let total = outcome.get_table("result").get_number("total");
    assert!((total - 40.0).abs() < 3.0, "{total}");
}
