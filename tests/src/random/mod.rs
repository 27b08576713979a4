//! Seeded random tables and queries, in the SQL on which PostgreSQL and SQLite agree.
//!
//! Every fraction is a multiple of a quarter, so SQLite's floating point is exact, and every order
//! that a result depends on is total.

mod data;
mod expr;
mod query;
mod window;

use crate::batch::{self, JobRunner};
use crate::{TestJob, TextTable};
use std::collections::{BTreeMap, BTreeSet};

#[derive(Clone, Copy, PartialEq)]
enum ValueKind {
    Integer,
    Fraction,
    Text,
}

#[derive(Clone)]
struct ScopeColumn {
    sql: String,
    kind: ValueKind,
}

/// What an expression may use.
#[derive(Clone, Default)]
struct Scope {
    local: Vec<ScopeColumn>,
    outer: Vec<ScopeColumn>,
    /// The number of enclosing queries.
    depth: usize,
    /// The clause being generated, or `None` if it cannot contain a subquery.
    clause: Option<&'static str>,
}

struct QueryGenerator {
    rng: fastrand::Rng,
    alias_count: usize,
    /// How many tables the query has read so far, with each use of WITH counted in full.
    scan_count: usize,
    /// The common table expression in scope, and the number of tables that it scans.
    cte: Option<(String, usize)>,
    /// The constructs in the query so far.
    used_constructs: BTreeSet<String>,
}

impl QueryGenerator {
    fn pick<T: Clone>(&mut self, candidates: &[T]) -> T {
        candidates[self.rng.usize(..candidates.len())].clone()
    }

    /// Picks one of `candidates` and records it for coverage.
    fn pick_construct(&mut self, candidates: &[&'static str]) -> &'static str {
        let choice = self.pick(candidates);
        self.record_construct(choice);
        choice
    }

    fn record_construct(&mut self, construct: &str) {
        self.used_constructs.insert(construct.into());
    }

    /// Returns true with probability 1 / `odds`, and then records `construct` for coverage.
    fn should_use(&mut self, odds: u8, construct: &str) -> bool {
        let chosen = self.rng.u8(..odds) == 0;
        if chosen {
            self.record_construct(construct);
        }
        chosen
    }

    fn next_alias(&mut self) -> String {
        self.alias_count += 1;
        format!("t{}", self.alias_count)
    }
}

pub struct RandomQuery {
    pub sql: String,
    /// SQLite's result.
    pub expected: TextTable,
    pub constructs: BTreeSet<String>,
}

/// Tables, and queries of them.
pub struct RandomQueryBatch {
    seed: u64,
    tables: TestJob,
    pub queries: Vec<RandomQuery>,
}

impl RandomQueryBatch {
    /// No query reads more than `max_scans` tables.
    pub fn new(seed: u64, query_count: usize, max_scans: usize) -> RandomQueryBatch {
        let rng = fastrand::Rng::with_seed(seed);
        let mut generator = QueryGenerator {
            rng,
            alias_count: 0,
            scan_count: 0,
            cte: None,
            used_constructs: BTreeSet::new(),
        };
        let (tables, sqlite) = generator.generate_tables();
        let generate_query = |_| loop {
            let sql = generator.generate_statement();
            let constructs = std::mem::take(&mut generator.used_constructs);
            if generator.scan_count > max_scans {
                continue;
            }
            let expected = sqlite.query(&sql.replace("strpos(", "instr("));

            // An empty result tests little, so five in six are discarded.
            if !expected.rows.is_empty() || generator.rng.u8(..6) == 0 {
                break RandomQuery { sql, expected, constructs };
            }
        };
        RandomQueryBatch { seed, tables, queries: (0..query_count).map(generate_query).collect() }
    }

    /// Runs the queries, and returns a report for each result that differs from SQLite's.
    pub fn collect_failures(&self, run: JobRunner) -> Vec<String> {
        let sql: Vec<&str> = self.queries.iter().map(|query| &query.sql[..]).collect();
        let describe_failure = |(query, result): (&RandomQuery, Result<TextTable, String>)| {
            let message = match result {
                Ok(actual) if query.constructs.contains("ordered") => {
                    actual.find_difference(&query.expected)
                }
                Ok(actual) => {
                    actual.into_sorted().find_difference(&query.expected.clone().into_sorted())
                }
                Err(error) => Some(error),
            };
            Some(format!("seed {}: {}\n{}", self.seed, query.sql, message?))
        };
        self.queries
            .iter()
            .zip(batch::run_queries(&self.tables, &sql, run))
            .filter_map(describe_failure)
            .collect()
    }
}

/// Returns the seeds `0..round_count`. `SQL_SEED` overrides the first and `SQL_ROUNDS` the count.
pub fn get_seed_range(round_count: u64) -> std::ops::Range<u64> {
    let read_setting =
        |name, default| std::env::var(name).map_or(default, |value| value.parse().unwrap());
    let first = read_setting("SQL_SEED", 0);
    first..first + read_setting("SQL_ROUNDS", round_count)
}

/// Counts, for each construct, the queries with a non-empty result that use it.
pub fn count_construct_coverage<'a>(
    queries: impl Iterator<Item = &'a RandomQuery>,
) -> BTreeMap<&'a str, usize> {
    let mut counts = BTreeMap::new();
    for construct in queries.filter(|q| !q.expected.rows.is_empty()).flat_map(|q| &q.constructs) {
        *counts.entry(&construct[..]).or_default() += 1;
    }
    counts
}
