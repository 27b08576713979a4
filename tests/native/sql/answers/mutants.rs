//! Mutation tests: recorded queries with one or two tokens replaced. `SQL_ROUNDS` sets the number
//! of mutants per query.

use super::{RECORDED, compile_query, parse_cases};
use strongroom_tests::batch::assert_no_failures;
use strongroom_tests::get_sample_size;

/// Returns the byte ranges of the identifiers, keywords and numbers in `sql`.
fn find_word_ranges(sql: &str) -> Vec<std::ops::Range<usize>> {
    let words =
        sql.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty());
    let start = |word: &str| word.as_ptr().addr() - sql.as_ptr().addr();
    words.map(|word| start(word)..start(word) + word.len()).collect()
}

const REPLACEMENTS: [&str; 16] = [
    "NULL",
    "''",
    "'1'",
    "0",
    "1.5",
    "1e37",
    "true",
    "count(*)",
    "rank() OVER ()",
    "(SELECT 1)",
    "(SELECT max(size) FROM shops)",
    "(SELECT size FROM shops WHERE size > id)",
    "(id IN (SELECT n FROM words))",
    "interval '1 day'",
    "median(id)",
    "grouping(id)",
];

#[test]
fn mutated_queries_compile_or_fail_with_a_span() {
    let rounds =
        std::env::var("SQL_ROUNDS").map_or(get_sample_size(20), |rounds| rounds.parse().unwrap());
    let mut rng = fastrand::Rng::with_seed(1);
    let mut failures = Vec::new();
    let mut accepted_count = 0;
    let mut total_count = 0;
    for case in RECORDED.iter().flat_map(|text| parse_cases(text)) {
        for _ in 0..rounds {
            let mut sql = case.sql.to_string();
            for _ in 0..rng.u8(1..3) {
                let word_ranges = find_word_ranges(&sql);
                let [from, to] = [(); 2].map(|()| rng.choice(&word_ranges).unwrap().clone());
                let word = if rng.bool() { &sql[from] } else { rng.choice(REPLACEMENTS).unwrap() }
                    .to_string();
                sql.replace_range(to, &word);
            }
            total_count += 1;
            match std::panic::catch_unwind(|| compile_query(&sql)).unwrap_or(Err("a panic".into()))
            {
                Ok(()) => accepted_count += 1,
                // An error for a plan-wide limit has no span.
                Err(error) if error.ends_with('^') || error.contains("it has more than") => {}
                Err(error) => failures.push(format!("{sql}\n{error}")),
            }
        }
    }
    assert_no_failures(failures);
    assert!(accepted_count > total_count / 20, "only {accepted_count} of {total_count} compile");
}
