//! Trains a C4.5 tree or naive Bayes from count queries, without access to the rows.

use crate::{bayes, c45, create_unbounded_config};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::iter::{repeat_n, zip};
use strongroom_mining::ClassifierModel;
use strongroom_mining::internals::{
    ClassLabels, FeatureBuilder, FittedClassifier, FittedClassifiers, Forest, LabelCounter,
    RankedTable, TreeBudget, encode_row,
};
use strongroom_protocol::column::Column;
use strongroom_protocol::model::{ClassifierAlgorithm, ClassifierConfig, TrainingError};
use strongroom_protocol::types::{Field, Type};

/// A column's distinct non-NULL values, sorted by key. A value's rank is its index, and NULL's rank
/// is [`ValueDictionary::len`].
#[derive(Clone, Serialize, Deserialize)]
pub struct ValueDictionary {
    ty: Type,
    column: Column,
}

impl ValueDictionary {
    pub fn new(ty: Type, column: &Column) -> ValueDictionary {
        let rows = (0..column.len()).filter(|&row| !column.is_null(row));
        let mut by_key = BTreeMap::new();
        by_key.extend(rows.map(|row| (encode_row(ty, column, row), row as u32)));
        ValueDictionary { ty, column: column.gather(&Vec::from_iter(by_key.into_values())) }
    }

    pub fn merge(&mut self, other: &ValueDictionary) {
        self.column.extend(&other.column, 0..other.len());
        *self = ValueDictionary::new(self.ty, &self.column);
    }

    pub fn len(&self) -> usize {
        self.column.len()
    }

    pub fn is_empty(&self) -> bool {
        self.column.is_empty()
    }

    /// Retains the values for which `is_retained[rank]` is true.
    pub fn retain(&mut self, is_retained: &[bool]) {
        let retained =
            zip(0.., is_retained).filter(|(_, is_retained)| **is_retained).map(|(rank, _)| rank);
        self.column = self.column.gather(&Vec::from_iter(retained));
    }

    /// Returns the rank of each row of `column`, or `None` for a value that is not in the
    /// dictionary. The dictionary must have fewer than 2^16 values.
    pub fn get_ranks(&self, column: &Column) -> Vec<Option<u16>> {
        let keys: Vec<i128> = self.iter_keys().collect();
        let rank = |row| match column.is_null(row) {
            true => Some(keys.len()),
            false => keys.binary_search(&encode_row(self.ty, column, row)).ok(),
        };
        (0..column.len()).map(|row| rank(row).map(|rank| rank as u16)).collect()
    }

    fn iter_keys(&self) -> impl Iterator<Item = i128> {
        (0..self.len()).map(|rank| encode_row(self.ty, &self.column, rank))
    }

    /// Returns a feature whose row `i` has rank `i`, including a last row for NULL.
    fn to_feature_builder(&self) -> FeatureBuilder {
        let mut column = self.column.clone();
        let rows = Vec::from_iter(0..=self.len());
        column.push_null();
        let mut feature = FeatureBuilder::new(self.ty, rows.len());
        feature.extend_rows(&column, &rows);
        feature
    }
}

/// A conjunction of predicates: an inclusive range of ranks for some feature indices.
pub type RankRanges = BTreeMap<u16, [u16; 2]>;

/// Requests the [`ContingencyTable`] of the label and `feature`, over the rows that satisfy
/// `rank_ranges`.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct CountQuery {
    pub rank_ranges: RankRanges,
    pub feature: u16,
}

impl CountQuery {
    pub(crate) fn unconditional(feature: u16) -> CountQuery {
        CountQuery { rank_ranges: RankRanges::new(), feature }
    }

    /// Returns the inclusive range of ranks of `feature` that a matching row can have.
    pub fn get_rank_range(&self, null_rank: u16) -> [u16; 2] {
        self.rank_ranges.get(&self.feature).copied().unwrap_or([0, null_rank])
    }
}

/// Row counts, indexed by label rank (excluding NULL) and then by feature rank (including NULL).
pub type ContingencyTable = Vec<Vec<u32>>;

/// Returns one table per query, in order.
pub type CountQueryCallback<'a, E> =
    &'a mut dyn FnMut(&[CountQuery]) -> Result<Vec<ContingencyTable>, E>;

/// Returns the model that the card trains when all the rows fit in its memory.
///
/// `learner` must be a tree or naive Bayes, and there must be at most [`MAX_ROWS`](crate::MAX_ROWS)
/// rows. `label` and `features` must hold the values of all the rows, including unlabelled ones, so
/// that no threshold equals a data value.
pub fn train_from_counts<E>(
    learner: &ClassifierConfig,
    fields: &[Field],
    label: &ValueDictionary,
    features: &[ValueDictionary],
    oracle: CountQueryCallback<E>,
) -> Result<ClassifierModel, E> {
    let config = create_unbounded_config(fields);
    let model = |fitted| Ok(ClassifierModel::new(&config.to_classifier_task(learner), fitted));
    let mut labels = match collect_classes(label) {
        Ok(labels) => labels,
        Err(error) => return model(Err(error)),
    };
    // Classes are sorted by value, but ranks by key, and the two orders differ for text.
    let ranks = Vec::from_iter(label.get_ranks(&labels.values).into_iter().flatten());
    let mut oracle = |queries: &[CountQuery]| -> Result<Vec<ContingencyTable>, E> {
        let order_by_class = |counts: ContingencyTable| {
            ranks.iter().map(|&rank| counts[usize::from(rank)].clone()).collect()
        };
        Ok(oracle(queries)?.into_iter().map(order_by_class).collect())
    };
    let root_tables =
        oracle(&Vec::from_iter((0..features.len() as u16).map(CountQuery::unconditional)))?;
    zip(&mut labels.counts, &root_tables[0]).for_each(|(count, class)| *count = class.iter().sum());
    let rows = zip(0.., labels.counts).flat_map(|(class, rows)| repeat_n(class, rows as usize));
    let table = RankedTable::new(
        features.iter().map(ValueDictionary::to_feature_builder).collect(),
        rows.collect(),
    );
    let classifier = match learner.algorithm {
        ClassifierAlgorithm::Tree => {
            build_forest(&table, learner, features, root_tables, &mut oracle)?
                .map(FittedClassifier::Forest)
        }
        _ => bayes::fit_bayes(&table.features, &root_tables).map(FittedClassifier::Ensemble),
    };
    let Some(classifier) = classifier else { return model(Err(TrainingError::TooLarge)) };
    model(Ok(FittedClassifiers { labels, classifiers: vec![classifier] }))
}

/// Returns the classes of `label`. The caller overwrites their row counts.
fn collect_classes(label: &ValueDictionary) -> Result<ClassLabels, TrainingError> {
    let mut label_counter = LabelCounter::new(label.ty, label.column.text_bytes(0..label.len()));
    label_counter.add_column(&label.column);
    if label.is_empty() { Err(TrainingError::NoLabels) } else { label_counter.finish() }
}

/// Returns a forest of one tree, with its category names and thresholds.
fn build_forest<E>(
    table: &RankedTable,
    learner: &ClassifierConfig,
    features: &[ValueDictionary],
    root_tables: Vec<ContingencyTable>,
    oracle: CountQueryCallback<E>,
) -> Result<Option<Forest>, E> {
    let Some(tree_budget) = TreeBudget::new(usize::MAX, [1, 1], table, false) else {
        return Ok(None);
    };
    let mut budget = tree_budget.to_remaining_budget();
    let tree = c45::build_tree(table, learner.min_leaf, root_tables, &mut budget, oracle)?;
    for values in features.iter().filter(|values| values.ty.is_text()) {
        for (key, text) in zip(values.iter_keys(), values.column.data().as_strings().iter()) {
            budget.names.entry(key as i64).and_modify(|name| *name = Some(text.into()));
        }
    }
    Ok(tree.map(|mut tree| {
        let types: Vec<Type> = features.iter().map(|values| values.ty).collect();
        tree.choose_thresholds(&types, |index, value| table.features[index].contains_value(value));
        Forest { trees: vec![tree], names: budget.names }
    }))
}
