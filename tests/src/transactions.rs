//! Itemset and sequence mining jobs, and a brute-force support count to validate them.

use crate::{TestJob, TextTable};
use std::collections::{HashMap, HashSet};
use std::fmt::Write;

/// The number of result patterns whose support is recounted.
const VERIFIED_PATTERN_COUNT: usize = 50;

pub struct TransactionDataset {
    pub transactions: Vec<Vec<u32>>,
    /// True for sequences, false for baskets.
    pub is_ordered: bool,
    /// The minimum support, in thousandths.
    pub min_support_permille: usize,
}

impl TransactionDataset {
    /// Generates `count` transactions of ten items out of 1,000, skewed towards low item ids.
    pub fn generate(count: usize, is_ordered: bool, seed: u64) -> TransactionDataset {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut sample_item = || {
            let a = rng.u32(..1000);
            let b = rng.u32(..1000);
            let c = rng.u32(..1000);
            a * b * c / 1_000_000
        };
        let transactions = (0..count).map(|_| (0..10).map(|_| sample_item()).collect()).collect();
        TransactionDataset { transactions, is_ordered, min_support_permille: 5 }.subsample(1)
    }

    /// Keeps every `step`th transaction. Raises the minimum support to at least 20 transactions,
    /// which bounds the number of patterns.
    pub fn subsample(self, step: usize) -> TransactionDataset {
        let transactions = Vec::from_iter(self.transactions.into_iter().step_by(step));
        let support =
            self.min_support_permille.max(20_000_usize.div_ceil(transactions.len())).min(1000);
        TransactionDataset { transactions, min_support_permille: support, ..self }
    }

    /// Returns the number of transactions that a frequent pattern must occur in.
    pub fn get_min_support_count(&self) -> usize {
        (self.min_support_permille * self.transactions.len()).div_ceil(1000)
    }

    /// Party `a` supplies the table `lists`. Party `b` receives the output `found`: every frequent
    /// pattern with its support.
    pub fn build_job(&self) -> TestJob {
        let mut file = String::from("list,at,item\n");
        for (transaction, items) in self.transactions.iter().enumerate() {
            (0..)
                .zip(items)
                .for_each(|(index, item)| writeln!(file, "{transaction},{index},{item}").unwrap());
        }
        let (kind, columns, table_function) = match self.is_ordered {
            true => ("sequences", "list AS sequence, at AS time", "patterns"),
            false => ("apriori", "list AS basket", "itemsets"),
        };
        let contract = format!(
            "name = 'lists'\nparties = ['a', 'b']\n[tables.lists]\nfrom = ['a']\n\
             columns = {{ list = 'int not null', at = 'int not null', item = 'int not null' }}\n\
             [models.m]\nkind = '{kind}'\ntrain = 'SELECT {columns}, item FROM lists'\n\
             min_support = {:.3}\n",
            self.min_support_permille as f64 / 1000.0
        );
        let sql = format!("SELECT * FROM {table_function}(m)");
        TestJob::new(contract).with_csv("lists", file).with_output("found", "b", &sql)
    }

    fn count_support(&self, pattern: &[u32]) -> usize {
        let contains_pattern = |transaction: &&Vec<u32>| match self.is_ordered {
            true => {
                let mut rest = transaction.iter();
                pattern.iter().all(|item| rest.any(|candidate| candidate == item))
            }
            false => pattern.iter().all(|item| transaction.contains(item)),
        };
        self.transactions.iter().filter(contains_pattern).count()
    }

    /// Panics unless `actual` has every frequent item, a sample of its supports is correct, and it
    /// equals `baseline_result`.
    pub fn validate_patterns(
        &self,
        actual: &TextTable,
        baseline_result: Option<&TextTable>,
    ) -> String {
        let patterns = parse_patterns(actual);
        let mut counts = HashMap::<u32, usize>::new();
        for item in self.transactions.iter().flat_map(HashSet::<&u32>::from_iter) {
            *counts.entry(*item).or_default() += 1;
        }
        let frequent_item_count =
            counts.values().filter(|&&count| count >= self.get_min_support_count()).count();
        let single_item_count = patterns.iter().filter(|(pattern, _)| pattern.len() == 1).count();
        assert_eq!(single_item_count, frequent_item_count, "the number of frequent items is wrong");
        for (pattern, support) in
            patterns.iter().step_by(patterns.len() / VERIFIED_PATTERN_COUNT + 1)
        {
            assert!(*support >= self.get_min_support_count(), "{pattern:?} is not frequent");
            assert_eq!(
                *support,
                self.count_support(pattern),
                "the support of {pattern:?} is wrong"
            );
        }
        if let Some(baseline_result) = baseline_result.map(parse_patterns) {
            let actual_count = patterns.len();
            let baseline_count = baseline_result.len();
            assert!(
                patterns == baseline_result,
                "the {actual_count} patterns differ from the baseline's {baseline_count}"
            );
        }
        format!("{} patterns", patterns.len())
    }
}

/// Returns each pattern's items and support, sorted.
fn parse_patterns(result: &TextTable) -> Vec<(Vec<u32>, usize)> {
    let parse_items =
        |text: &str| text.split([',', ' ']).filter_map(|item| item.parse().ok()).collect();
    let rows = result.get_column(&result.header[0]).into_iter().zip(result.get_column("support"));
    let mut patterns = Vec::from_iter(rows.map(|row| (parse_items(row.0), row.1.parse().unwrap())));
    patterns.sort();
    patterns
}
