//! Explains a row by the features that contribute most. The text contains no data values.

use crate::forest::write_reasons;
use alloc::string::String;
use alloc::vec;
use alloc::vec::Vec;
use core::cmp::Reverse;
use strongroom_protocol::types::Field;

/// A reason needs at least 1 / `MAX_ATTRIBUTION_RATIO` of the largest attribution.
const MAX_ATTRIBUTION_RATIO: i64 = 4;

#[derive(Clone, Copy)]
pub enum DeviationKind {
    Low,
    High,
    Missing,
    Unusual,
    Typical,
}

const DEVIATION_TEXTS: [&str; 5] =
    [" is low", " is high", " is missing", " is unusual", " is typical"];

/// One row's attributions, by feature and [`DeviationKind`].
pub struct DeviationExplainer(Vec<[i64; DEVIATION_TEXTS.len()]>);

impl DeviationExplainer {
    pub fn new(feature_count: usize) -> DeviationExplainer {
        DeviationExplainer(vec![[0; _]; feature_count])
    }

    #[inline]
    pub fn add_attribution(&mut self, feature: usize, deviation: DeviationKind, amount: i64) {
        self.0[feature][deviation as usize] += amount;
    }

    /// Appends the largest attributions that fit, and resets the state for the next row.
    pub fn write_explanation(&mut self, features: &[Field], out: &mut String) {
        let mut min_total = 1;
        write_reasons(out, |out| {
            let totals =
                self.0.iter().map(|attributions| attributions.iter().sum::<i64>()).enumerate();
            let strongest = totals
                .filter(|&(_, total)| total >= min_total)
                .min_by_key(|&(_, total)| Reverse(total));
            let (index, total) = strongest?;
            min_total = min_total.max(total / MAX_ATTRIBUTION_RATIO);
            let attributions = core::mem::take(&mut self.0[index]);
            let text = DEVIATION_TEXTS
                .into_iter()
                .zip(attributions)
                .min_by_key(|&(_, attribution)| Reverse(attribution));
            out.extend([&features[index].name[..], text?.0]);
            Some(())
        });
        self.0.fill([0; _]);
    }
}
