//! Random queries against SQLite. `SQL_ROUNDS` and `SQL_SEED` give the number of rounds and the
//! first one's seed.

use strongroom_tests::batch::assert_no_failures;
use strongroom_tests::get_sample_size;
use strongroom_tests::job::{CARD_MEMORY, NO_MEMORY, memory_for_budget_kb};
use strongroom_tests::random::{RandomQueryBatch, count_construct_coverage, get_seed_range};

const QUERIES_PER_ROUND: usize = 20;

/// The round count, and the maximum number of scans in a query. Each join that spills pads the next
/// join's input by a large factor, so spilling is tested on smaller queries.
const IN_MEMORY: (u64, usize) = (50, 20);
const SPILLING: (u64, usize) = (10, 5);

fn generate_rounds((count, max_scans): (u64, usize)) -> impl Iterator<Item = RandomQueryBatch> {
    get_seed_range(count).map(move |seed| RandomQueryBatch::new(seed, QUERIES_PER_ROUND, max_scans))
}

/// Up to 0.5% of the queries may be rejected for exceeding the plan's operator limit.
fn assert_match_sqlite((round_count, max_scans): (u64, usize), memory: usize) {
    let sampled_round_count = get_sample_size(round_count as usize) as u64;
    let mut queries = 0;
    let mut failures = Vec::new();
    for round in generate_rounds((sampled_round_count, max_scans)) {
        queries += round.queries.len();
        failures.extend(round.collect_failures(&|job| job.run_native_with_memory(memory)));
    }
    let rejected_count =
        failures.extract_if(.., |reason| reason.contains("the plan has more than")).count();
    assert_no_failures(failures);
    assert!(rejected_count <= queries / 200, "{rejected_count} of {queries} have too many steps");
}

#[test]
fn random_queries_match_sqlite_in_memory() {
    assert_match_sqlite(IN_MEMORY, CARD_MEMORY);
}

#[test]
fn random_queries_match_sqlite_when_spilling() {
    assert_match_sqlite(SPILLING, memory_for_budget_kb(300));
}

#[test]
fn random_queries_match_sqlite_with_minimum_memory() {
    assert_match_sqlite(SPILLING, NO_MEMORY);
}

#[test]
fn random_queries_cover_every_construct_and_mostly_return_rows() {
    let queries: Vec<_> = generate_rounds(IN_MEMORY).flat_map(|round| round.queries).collect();
    let empty = queries.iter().filter(|query| query.expected.rows.is_empty()).count();
    assert!((1..queries.len() / 5).contains(&empty), "{empty} of {} are empty", queries.len());
    let used: Vec<_> = count_construct_coverage(queries.iter()).into_keys().collect();
    let mut constructs: Vec<_> = CONSTRUCTS.split(',').map(str::trim).collect();
    constructs.sort();
    assert_eq!(used, constructs);
}

#[test]
fn spilling_queries_cover_every_operator() {
    let queries: Vec<_> = generate_rounds(SPILLING).flat_map(|round| round.queries).collect();
    let used = count_construct_coverage(queries.iter());
    let operators = "JOIN, LEFT JOIN, RIGHT JOIN, FULL JOIN, heavy key, band, subquery in WHERE, GROUP BY, \
        DISTINCT aggregate, LIMIT, window aggregate";
    operators.split(", ").for_each(|operator| assert!(used.contains_key(operator), "{operator}"));
}

const CONSTRUCTS: &str = "
    JOIN, LEFT JOIN, RIGHT JOIN, FULL JOIN, CROSS JOIN, multi-way join, self join, more in ON,
    whole key, text key, mixed key, composite key, computed key, NULL-safe key, either key,
    heavy key, inequality, band, key and band, empty table, _party, mixed types, WHERE,
    correlated scalar, correlated average, correlated EXISTS, correlated NOT EXISTS, correlated IN,
    correlated NOT IN, uncorrelated scalar, uncorrelated average, uncorrelated EXISTS,
    uncorrelated NOT EXISTS, uncorrelated IN, uncorrelated NOT IN, row IN, first row, two deep,
    subquery in FROM, subquery in WHERE, subquery in SELECT, subquery in HAVING, subquery in ON,
    WITH, use of WITH, UNION, UNION ALL, INTERSECT, EXCEPT, DISTINCT,
    GROUP BY, computed group, HAVING, FILTER, DISTINCT aggregate, count(*), count, sum, min, max,
    ordered, ASC, DESC, NULLS FIRST, NULLS LAST, LIMIT, OFFSET, LIMIT in a subquery,
    PARTITION BY, window aggregate, row_number, rank, dense_rank, ntile, lag, lead, first_value,
    last_value, nth_value, no order, no frame, ROWS, RANGE, GROUPS, from UNBOUNDED PRECEDING,
    from n PRECEDING, from CURRENT ROW, from n FOLLOWING, to n PRECEDING, to CURRENT ROW,
    to n FOLLOWING, to UNBOUNDED FOLLOWING,
    +, -, *, /, %, abs, length, strpos, truth, ||, substr, replace, ltrim, rtrim, number as text,
    CASE, CASE of, coalesce, nullif, AND, OR, NOT, IS NOT TRUE, compare, IS NULL, IN list,
    NULL in a list, BETWEEN, LIKE, IS DISTINCT";
