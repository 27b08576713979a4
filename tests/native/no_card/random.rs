//! Random queries. `SQL_ROUNDS` and `SQL_SEED` give the number of rounds and the
//! first one's seed.

use super::assert_matches_sqlite;
use fastrand::Rng;
use strongroom_tests::TestJob;
use strongroom_tests::batch::assert_no_failures;
use strongroom_tests::get_sample_size;
use strongroom_tests::random::{RandomQueryBatch, get_seed_range};

const QUERIES_PER_ROUND: usize = 12;

/// FROM clauses, each with its table aliases.
const FROM: [(&str, &[&str]); 9] = [
    ("one p JOIN two q ON p.k = q.k", &["p", "q"]),
    ("two p JOIN three q ON p.k = q.k", &["p", "q"]),
    ("one p JOIN three q ON p.s = q.s", &["p", "q"]),
    ("one p JOIN two q ON p.k = q.k JOIN three r ON q.k = r.k", &["p", "q", "r"]),
    ("one p LEFT JOIN two q ON p.k = q.k AND q.n > 0", &["p", "q"]),
    ("three p FULL JOIN one q ON p.k = q.k", &["p", "q"]),
    ("pool p", &["p"]),
    ("pool p JOIN two q ON p.k = q.k", &["p", "q"]),
    ("(SELECT * FROM one o WHERE EXISTS (SELECT 1 FROM two t WHERE t.k = o.k AND t.f)) p", &["p"]),
];

struct QueryGenerator {
    rng: Rng,
    tables: &'static [&'static str],
}

impl QueryGenerator {
    fn choose(&mut self, choices: &[&'static str]) -> &'static str {
        choices[self.rng.usize(..choices.len())]
    }

    fn generate_column(&mut self, choices: &[&'static str]) -> String {
        format!("{}.{}", self.choose(self.tables), self.choose(choices))
    }

    fn generate_condition(&mut self, depth: u8) -> String {
        let inner = depth.saturating_sub(1);
        match self.rng.u8(..if depth == 0 { 1 } else { 7 }) {
            0 | 1 => self.generate_column(&[
                "f",
                "n > 1",
                "x < 0.5",
                "s <> 'b'",
                "x IS NULL",
                "k IN (1, 2, 5)",
            ]),
            2 => format!("NOT ({})", self.generate_condition(inner)),
            3 => format!("({}) IS NULL", self.generate_condition(inner)),
            _ => {
                let a = self.generate_condition(inner);
                let b = self.generate_condition(inner);
                format!("({a}) {} ({b})", self.choose(&["AND", "OR", "OR", "<>"]))
            }
        }
    }

    fn generate_number(&mut self, depth: u8) -> String {
        if depth == 0 || self.rng.u8(..4) == 0 {
            return self.generate_column(&["n", "x", "n * 2", "x + 0.25"]);
        }
        let a = self.generate_number(depth - 1);
        let b = self.generate_number(0);
        match self.rng.u8(..6) {
            0 => format!("coalesce({a}, {b}, -1)"),
            1 => format!("CASE WHEN {} THEN {a} ELSE {b} END", self.generate_condition(1)),
            _ => format!("({a}) {} ({b})", self.choose(&["+", "-", "*"])),
        }
    }

    fn generate_aggregate(&mut self) -> String {
        match self.choose(&["count(*)", "filter", "count", "sum", "sum", "avg"]) {
            "count(*)" => "count(*)".into(),
            "filter" => format!("count(*) FILTER (WHERE {})", self.generate_condition(1)),
            name => format!("{name}({})", self.generate_number(2)),
        }
    }

    fn generate_query(&mut self) -> String {
        let from;
        (from, self.tables) = FROM[self.rng.usize(..FROM.len())];
        let count = self.rng.usize(..3);
        let key = |_| self.generate_column(&["s", "f", "n > 2", "k % 3"]);
        let keys = Vec::from_iter((0..count).map(key));
        let items = [keys.clone(), vec![self.generate_aggregate(), self.generate_aggregate()]]
            .concat()
            .join(", ");
        let mut sql = format!("SELECT {items} FROM {from}");
        if self.rng.u8(..3) > 0 {
            sql += &format!(" WHERE {}", self.generate_condition(2));
        }
        if !keys.is_empty() {
            sql += &format!(" GROUP BY {}", keys.join(", "));
            sql += self.choose(&["", "", "", " HAVING count(*) > 1"]);
        }
        sql
    }
}

#[test]
fn random_query_is_rejected_or_matches_sqlite() {
    let mut queries = 0;
    let mut failures = Vec::new();
    for round in get_seed_range(get_sample_size(8) as u64)
        .map(|seed| RandomQueryBatch::new(seed, QUERIES_PER_ROUND, 3))
    {
        queries += round.queries.len();
        failures.extend(round.collect_failures(&TestJob::run_without_card));
    }
    let rejected_count =
        failures.extract_if(.., |failure| failure.contains("without a card: ")).count();
    assert_no_failures(failures);
    assert!(
        (1..queries * 9 / 10).contains(&rejected_count),
        "{rejected_count} of {queries} are refused"
    );
}

#[test]
fn random_aggregates_match_card_and_sqlite() {
    let mut results = Vec::new();
    for seed in get_seed_range(get_sample_size(8) as u64) {
        let mut generator = QueryGenerator { rng: Rng::with_seed(seed), tables: &[] };
        let queries = Vec::from_iter((0..QUERIES_PER_ROUND).map(|_| generator.generate_query()));
        results.extend(assert_matches_sqlite(
            seed,
            &Vec::from_iter(queries.iter().map(String::as_str)),
        ));
    }
    let empty_count = results.iter().filter(|table| table.rows.is_empty()).count();
    assert!(empty_count < results.len() / 3, "{empty_count} of {} are empty", results.len());
}
