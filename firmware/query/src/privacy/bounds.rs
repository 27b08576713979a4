//! The range that each measure's values are clamped to: as declared, or estimated with noise.

use super::create_sampler;
use super::operators::SubjectRows;
use crate::context::{ExecutionContext, Result};
use crate::join::per_subject::get_subject_numbers;
use alloc::vec;
use alloc::vec::Vec;
use core::ops::Range;
use strongroom_noise::SecureRng;
use strongroom_protocol::column::{Batch, Column, ColumnData};
use strongroom_protocol::privacy::accounting::multiplier_to_f64;
use strongroom_protocol::privacy::{Measure, Mechanism, ValueBounds};

/// A magnitude below 2^63 has a bit length from 1 to 63. Zeros are not counted.
const BIN_COUNT: usize = 63;

/// The probability that an empty bin exceeds the threshold: at the first attempt, and at the
/// second, which is made if no bin exceeds the first threshold.
const FALSE_POSITIVE_RATES: [f64; 2] = [1e-6, 2e-4];

/// The false positive rate for the bin after an occupied one, where an error only doubles the
/// bound.
const EXTENSION_RATE: f64 = 0.04;

#[derive(Clone, Copy)]
pub(super) struct ValueRange {
    pub min: i64,
    pub max: i64,
}

/// Calls `visit` with each row's value, saturated to 64 bits. A NULL reads as 0.
#[inline]
pub(super) fn for_each_value(column: &Column, mut visit: impl FnMut(usize, i64)) {
    match column.data() {
        ColumnData::I32(values) => {
            values.iter().enumerate().for_each(|(row, &value)| visit(row, value.into()))
        }
        ColumnData::I64(values) => {
            values.iter().enumerate().for_each(|(row, &value)| visit(row, value))
        }
        ColumnData::I128(values) => {
            for (row, &value) in values.iter().enumerate() {
                visit(row, value.clamp(i64::MIN.into(), i64::MAX.into()) as i64);
            }
        }
        ColumnData::Text(_) => unreachable!("a checked measure has an exact number"),
    }
}

/// Returns a range for each measure. It is `None` for a count, and where too few subjects have a
/// value other than 0 for an estimate.
pub(super) fn resolve_bounds(
    context: &mut ExecutionContext,
    rows: &SubjectRows,
    measures: &[Measure],
    mechanism: Mechanism,
    rng: &mut SecureRng,
) -> Result<Vec<Option<ValueRange>>> {
    let create_histogram = |measure: &Measure| match (measure.statistic.bounds(), measure.value) {
        (Some(ValueBounds::Estimated { noise_multiplier }), Some(value)) => {
            Some(MagnitudeHistogram {
                value_index: value.into(),
                noise_multiplier,
                counts: [[0; BIN_COUNT]; 2],
            })
        }
        _ => None,
    };
    let mut histograms: Vec<_> = measures.iter().map(create_histogram).collect();
    if histograms.iter().any(Option::is_some) {
        rows.scan(context, &mut |_, subjects, batch| {
            histograms
                .iter_mut()
                .flatten()
                .for_each(|histogram| histogram.add(&subjects, &batch, rng));
            Ok(())
        })?;
    }
    let resolve = |(measure, histogram): (&Measure, Option<MagnitudeHistogram>)| match measure
        .statistic
        .bounds()?
    {
        ValueBounds::Declared { min, max } => Some(ValueRange { min, max }),
        ValueBounds::Estimated { .. } => histogram?.estimate(mechanism, rng),
    };
    Ok(measures.iter().zip(histograms).map(resolve).collect())
}

/// Counts subjects by the bit length of their largest magnitude. Invariant: each subject adds at
/// most 1 to one bin, so the sensitivity is 1.
struct MagnitudeHistogram {
    value_index: usize,
    noise_multiplier: u64,
    /// For positive values, and for negative ones.
    counts: [[i128; BIN_COUNT]; 2],
}

impl MagnitudeHistogram {
    fn add(&mut self, subjects: &Range<u32>, batch: &Batch, rng: &mut SecureRng) {
        let numbers = get_subject_numbers(batch);
        // The OR of some magnitudes has the bit length of the largest.
        let mut magnitudes = vec![[0u64; 2]; subjects.len()];
        for_each_value(&batch.columns[self.value_index], |row, value| {
            let subject = (numbers[row] as u32 - subjects.start) as usize;
            magnitudes[subject][usize::from(value < 0)] |= value.unsigned_abs();
        });
        for magnitude in magnitudes {
            let sign = match magnitude {
                [0, 0] => continue,
                [_, 0] => 0,
                [0, _] => 1,
                _ => rng.sample_below(2) as usize,
            };
            self.counts[sign][(magnitude[sign].ilog2() as usize).min(BIN_COUNT - 1)] += 1;
        }
    }

    /// Everything after the noise is post-processing.
    fn estimate(mut self, mechanism: Mechanism, rng: &mut SecureRng) -> Option<ValueRange> {
        let sampler = create_sampler(mechanism, self.noise_multiplier, 1);
        self.counts.as_flattened_mut().iter_mut().for_each(|count| *count += sampler.sample(rng));
        let scale = multiplier_to_f64(self.noise_multiplier);
        let compute_threshold = |rate: f64| {
            let exponent = -libm::log(2.0 * rate);
            let factor =
                if mechanism == Mechanism::Laplace { exponent } else { libm::sqrt(2.0 * exponent) };
            (scale * factor) as i128 + 1
        };
        let extension_threshold = compute_threshold(EXTENSION_RATE);
        FALSE_POSITIVE_RATES.into_iter().find_map(|rate| {
            let threshold = compute_threshold(rate);
            let [positive, negative] = self.counts.each_ref().map(|counts| {
                let last_full = counts.iter().rposition(|&count| count >= threshold)?;
                let extension = counts[last_full + 1..]
                    .iter()
                    .take_while(|&&count| count >= extension_threshold);
                Some(i64::MAX >> (BIN_COUNT - 1 - last_full - extension.count()))
            });
            positive.or(negative)?;
            Some(ValueRange { min: -negative.unwrap_or(0), max: positive.unwrap_or(0) })
        })
    }
}
