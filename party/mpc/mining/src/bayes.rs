//! Naive Bayes from each feature's counts.

use crate::ContingencyTable;
use std::iter::zip;
use strongroom_mining::internals::{
    CodeClassCounts, Ensemble, FeatureBins, MAX_KEYS, NaiveBayes, RankedFeature,
};

/// Fits naive Bayes. `tables` holds the unconditional counts of each of `features`.
pub fn fit_bayes(features: &[RankedFeature], tables: &[ContingencyTable]) -> Option<Ensemble> {
    let totals: Vec<u32> = tables[0].iter().map(|class| class.iter().sum()).collect();
    let (bins, counts): (Vec<_>, Vec<_>) = zip(features, tables).map(bin_counts).unzip();
    let get_counts = |feature_index: u16| counts[usize::from(feature_index)].clone();
    let mut remaining_bytes = usize::MAX;
    let bayes = NaiveBayes::from_counts(&bins, &totals, get_counts, &mut remaining_bytes)?;
    Some(Ensemble::from_bayes(bins, totals.len(), bayes))
}

/// Chooses the bins of `feature`, and converts `table` from counts by rank to counts by code.
fn bin_counts(
    (feature, table): (&RankedFeature, &ContingencyTable),
) -> (FeatureBins, CodeClassCounts) {
    let count_at_rank = |rank: usize| table.iter().map(|class| class[rank] as u16).sum();
    let mut codes: Vec<u16> = (0..=feature.null_rank.into()).map(count_at_rank).collect();
    let mut bins = FeatureBins::new(feature, &mut codes, MAX_KEYS);
    bins.choose_thresholds(feature.ty, |value| feature.contains_value(value));
    let class_count = table.len();
    let mut counts = vec![0; bins.get_code_count() * class_count];
    for (class, ranks) in table.iter().enumerate() {
        for (&code, &count) in zip(&codes, ranks) {
            counts[usize::from(code) * class_count + class] += count as u16;
        }
    }
    (bins, CodeClassCounts { counts, class_count })
}
