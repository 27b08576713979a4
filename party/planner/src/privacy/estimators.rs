//! Computes each call's result and its 95% margin from a measure's noisy results.
//!
//! All of it is post-processing. Margins of averages and variances are first-order approximations.
//! No margin includes the bias from clamping or from the contribution limits.

use super::StatisticFunction;
use super::calibration::{RANK_ERROR_FACTOR, compute_standard_deviation, get_coverage_factor};
use super::measures::CallSource;
use super::real::Real;
use strongroom_protocol::privacy::{
    ErrorUnit, ExpectedError, Measure, Mechanism, Statistic, ValueBounds,
};
use strongroom_protocol::types::{double_to_key, pow10};

pub(super) struct Estimate {
    pub value: Real,
    pub margin: Real,
    pub expected_error: ExpectedError,
}

pub(super) struct Estimator<'a> {
    measure: &'a Measure,
    /// The columns that [`Statistic`] describes.
    results: &'a [Real],
    /// What a value is multiplied by in the integer that represents it.
    scale: f64,
    /// Of the noise on each result, in rows.
    standard_deviation: f64,
    coverage_factor: f64,
}

/// The sums of [`Statistic::Moments`], for the rows that have a value.
struct Moments<'a> {
    min: Real,
    width: Real,
    sums: &'a [Real],
    /// For each sum, its weight in the sum of u.
    linear_weights: &'static [f64],
}

impl Moments<'_> {
    fn count(&self) -> Real {
        Real::sum(self.sums.iter().cloned())
    }

    fn sum_of_u(&self) -> Real {
        let terms = self.sums.iter().zip(self.linear_weights).skip(1);
        Real::sum(terms.map(|(sum, &weight)| sum.clone() * weight))
    }

    fn mean_of_u(&self) -> Real {
        (self.sum_of_u() / self.count()).max(0.0).min(1.0)
    }
}

impl<'a> Estimator<'a> {
    pub fn new(
        measure: &'a Measure,
        results: &'a [Real],
        digits: u8,
        mechanism: Mechanism,
    ) -> Estimator<'a> {
        Estimator {
            measure,
            results,
            scale: pow10(digits) as f64,
            standard_deviation: compute_standard_deviation(mechanism, measure.noise_multiplier),
            coverage_factor: get_coverage_factor(mechanism),
        }
    }

    pub fn estimate(&self, source: CallSource) -> Estimate {
        match source.function {
            StatisticFunction::Count | StatisticFunction::CountDistinct => {
                self.estimate_count(source.includes_nulls)
            }
            StatisticFunction::Sum => self.estimate_sum(),
            StatisticFunction::Average => self.estimate_average(),
            StatisticFunction::Variance { is_sample } => self.estimate_variance(is_sample),
            StatisticFunction::StandardDeviation { is_sample } => {
                let Estimate { value, margin, .. } = self.estimate_variance(is_sample);
                let margin = compute_root_margin(value.clone(), margin);
                Estimate { value: value.sqrt(), margin, expected_error: ExpectedError::Derived }
            }
            StatisticFunction::Quantile(fraction) => self.estimate_quantile(fraction),
        }
    }

    fn get_moments(&self) -> Moments<'a> {
        let has_squares =
            matches!(self.measure.statistic, Statistic::Moments { has_squares: true, .. });
        let linear_weights: &[f64] = if has_squares { &[0.0, 0.5, 1.0] } else { &[0.0, 1.0] };
        Moments {
            min: self.results[0].clone() / self.scale,
            width: self.results[1].clone() / self.scale,
            sums: &self.results[2..][..linear_weights.len()],
            linear_weights,
        }
    }

    /// The minimum and the width, or else those of bounds from 0 to 1 and the exponent 1.
    fn get_declared_bounds(&self) -> (f64, f64, u8) {
        match self.measure.statistic.bounds() {
            Some(ValueBounds::Declared { min, max }) => {
                (min as f64 / self.scale, max.abs_diff(min) as f64 / self.scale, 0)
            }
            _ => (0.0, 1.0, 1),
        }
    }

    fn describe_error(&self, factor: f64, unit: ErrorUnit, bounds_exponent: u8) -> ExpectedError {
        let standard_deviation = double_to_key(factor * self.standard_deviation);
        ExpectedError::Known { standard_deviation, unit, bounds_exponent }
    }

    /// The margin of a sum of independent noisy results with these weights.
    fn compute_margin(&self, weights: impl IntoIterator<Item = Real>) -> Real {
        Real::norm(weights) * (self.coverage_factor * self.standard_deviation)
    }

    /// The smallest count within the margin, so that a margin divided by it errs on the large side.
    fn compute_low_count(&self, moments: &Moments) -> Real {
        (moments.count() - self.compute_margin(moments.sums.iter().map(|_| 1.0.into()))).max(1e-9)
    }

    fn estimate_count(&self, includes_nulls: bool) -> Estimate {
        let terms = match self.measure.statistic {
            Statistic::Moments { .. } if includes_nulls => &self.results[2..],
            Statistic::Moments { .. } => self.get_moments().sums,
            _ => self.results,
        };
        Estimate {
            value: Real::sum(terms.iter().cloned()),
            margin: (self.compute_margin(terms.iter().map(|_| 1.0.into())) + 0.5).floor(),
            expected_error: self.describe_error((terms.len() as f64).sqrt(), ErrorUnit::Value, 0),
        }
    }

    fn estimate_sum(&self) -> Estimate {
        let moments = self.get_moments();
        let weights = moments
            .linear_weights
            .iter()
            .map(|&weight| moments.width.clone() * weight + &moments.min);
        let (min, width, exponent) = self.get_declared_bounds();
        let squares = moments
            .linear_weights
            .iter()
            .map(|weight| (min + width * weight) * (min + width * weight));
        Estimate {
            value: moments.count() * &moments.min + moments.sum_of_u() * &moments.width,
            margin: self.compute_margin(weights) + 0.5 / self.scale,
            expected_error: self.describe_error(
                squares.sum::<f64>().sqrt(),
                ErrorUnit::Value,
                exponent,
            ),
        }
    }

    fn estimate_average(&self) -> Estimate {
        let moments = self.get_moments();
        let weights = moments.linear_weights.iter().map(|&weight| moments.mean_of_u() - weight);
        let margin = (self.compute_margin(weights) / self.compute_low_count(&moments)).min(1.0);
        let (_, width, exponent) = self.get_declared_bounds();
        // The error is largest when the average is at a bound.
        let factor =
            moments.linear_weights.iter().map(|weight| weight * weight).sum::<f64>().sqrt();
        Estimate {
            value: (moments.mean_of_u() * &moments.width + &moments.min)
                .require_at_least(moments.count(), 0.5),
            margin: margin * &moments.width,
            expected_error: self.describe_error(
                factor * width,
                ErrorUnit::ValuePerRowCount,
                exponent,
            ),
        }
    }

    fn estimate_variance(&self, is_sample: bool) -> Estimate {
        let moments = self.get_moments();
        let mean = moments.mean_of_u();
        let mean_square = moments.sums[2].clone() / moments.count();
        // A variable in [0, 1] has a variance of at most 1/4.
        let variance = (mean_square.clone() - mean.clone() * &mean).max(0.0).min(0.25);
        let weights =
            moments.linear_weights.iter().zip([0.0, 0.0, 1.0]).map(|(&linear, square)| {
                (mean.clone() - linear) * &mean * 2.0 - &mean_square + square
            });
        let margin = (self.compute_margin(weights) / self.compute_low_count(&moments)).min(0.25);
        let mut factor = moments.width.clone() * &moments.width;
        if is_sample {
            factor = factor * moments.count() / (moments.count() - 1.0);
        }
        let min_count = if is_sample { 1.5 } else { 0.5 };
        let (_, width, exponent) = self.get_declared_bounds();
        Estimate {
            // The minimum is NULL if the bounds could not be estimated.
            value: (variance * &factor)
                .require_at_least(moments.count() + moments.min.clone() * 0.0, min_count),
            margin: margin * factor,
            expected_error: self.describe_error(
                width * width,
                ErrorUnit::ValuePerRowCount,
                2 * exponent,
            ),
        }
    }

    fn estimate_quantile(&self, fraction: u32) -> Estimate {
        let Statistic::Quantiles { fractions, .. } = &self.measure.statistic else {
            unreachable!("a quantile has a measure of quantiles");
        };
        let index = fractions
            .iter()
            .position(|&other| other == fraction)
            .expect("the measure has the fraction");
        let [low, value, high] =
            [0, 1, 2].map(|offset| self.results[3 * index + offset].clone() / self.scale);
        Estimate {
            margin: (low - &value).abs().max((high - &value).abs()),
            value,
            expected_error: self.describe_error(RANK_ERROR_FACTOR, ErrorUnit::Rank, 0),
        }
    }
}

/// The margin of the square root of a `value` that has this `margin`.
pub(super) fn compute_root_margin(value: Real, margin: Real) -> Real {
    let root = value.clone().sqrt();
    let upward = (value.clone() + &margin).sqrt() - &root;
    upward.max(root - (value - margin).max(0.0).sqrt())
}
