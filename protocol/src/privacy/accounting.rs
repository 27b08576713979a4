//! The privacy loss of a noisy output, from its limits and its noise.
//!
//! The bounds are those of Canonne, Kamath and Steinke, "The Discrete Gaussian for Differential
//! Privacy". The planner inverts the same functions to calibrate the noise.

use super::{
    Adjacency, ContributionLimits, GroupSelection, MULTIPLIER_FRACTION_BITS, Mechanism,
    NoisyAggregate, NoisyRelease, QUANTILE_TREE_LEVELS, Statistic, ValueBounds,
};

/// The relative amount by which a loss is raised, far above any rounding error in computing it.
pub const ROUNDING_SLACK: f64 = 1e-9;

/// How far one subject can move a vector of statistics, in units of what one row adds.
#[derive(Clone, Copy, Debug)]
pub struct Sensitivity {
    pub l1: f64,
    pub l2_squared: f64,
}

impl Sensitivity {
    /// For a subject that adds at most `amount` to each of `cell_count` cells.
    ///
    /// Contributions are non-negative vectors a and b, so a replacement has
    /// ‖a − b‖₁ ≤ ‖a‖₁ + ‖b‖₁ and ‖a − b‖₂² ≤ ‖a‖₂² + ‖b‖₂².
    fn new(cell_count: f64, amount: f64, adjacency: Adjacency) -> Sensitivity {
        let l1 = adjacency.factor() * cell_count * amount;
        Sensitivity { l1, l2_squared: l1 * amount }
    }

    pub fn for_statistic(
        statistic: &Statistic,
        has_key: bool,
        limits: ContributionLimits,
        adjacency: Adjacency,
    ) -> Sensitivity {
        let group_count = if has_key { f64::from(limits.max_groups) } else { 1.0 };
        let row_count = f64::from(limits.max_rows_per_group);
        // Two values of one count differ by no more than the larger of them.
        let count_adjacency = if has_key { adjacency } else { Adjacency::Removal };
        match statistic {
            Statistic::SubjectCount => Sensitivity::new(group_count, 1.0, count_adjacency),
            Statistic::RowCount => Sensitivity::new(group_count, row_count, count_adjacency),
            Statistic::Moments { .. } => Sensitivity::new(group_count, row_count, adjacency),
            Statistic::Quantiles { .. } => {
                let cell_count = group_count * f64::from(QUANTILE_TREE_LEVELS);
                Sensitivity::new(cell_count, row_count, adjacency)
            }
        }
    }

    pub fn for_bounds_histogram(adjacency: Adjacency) -> Sensitivity {
        Sensitivity::new(1.0, 1.0, adjacency)
    }
}

pub fn multiplier_to_f64(multiplier: u64) -> f64 {
    multiplier as f64 / f64::from(1u32 << MULTIPLIER_FRACTION_BITS)
}

impl Mechanism {
    /// The ε of Laplace noise, or the ρ of Gaussian noise. Either adds up over measures.
    pub fn compute_cost(self, sensitivity: Sensitivity, multiplier: u64) -> f64 {
        let scale = multiplier_to_f64(multiplier);
        match self {
            Mechanism::Laplace => sensitivity.l1 / scale,
            Mechanism::Gaussian { .. } => sensitivity.l2_squared / (2.0 * scale * scale),
        }
    }

    /// An upper bound on the probability that the noise on a count is at least `distance`.
    pub fn bound_tail(self, multiplier: u64, distance: f64) -> f64 {
        let scale = multiplier_to_f64(multiplier);
        match self {
            _ if distance < 1.0 => 1.0,
            Mechanism::Laplace => libm::exp(-distance / scale) / (1.0 + libm::exp(-1.0 / scale)),
            Mechanism::Gaussian { .. } => libm::exp(-distance * distance / (2.0 * scale * scale)),
        }
    }

    /// The ε at which a total `cost` has this `delta`.
    pub fn convert_to_epsilon(self, cost: f64, delta: f64) -> f64 {
        let Mechanism::Gaussian { renyi_order } = self else { return cost };
        if renyi_order <= 1000 || delta <= 0.0 {
            return f64::INFINITY;
        }
        let order = renyi_order as f64 / 1000.0;
        order * cost + libm::log1p(-1.0 / order) - libm::log(delta * order) / (order - 1.0)
    }
}

/// The δ of a threshold: the probability that a group is released which only one subject is in.
pub fn compute_threshold_delta(
    mechanism: Mechanism,
    limits: ContributionLimits,
    adjacency: Adjacency,
    multiplier: u64,
    min_count: i64,
) -> f64 {
    let group_count = adjacency.factor() * f64::from(limits.max_groups);
    group_count * mechanism.bound_tail(multiplier, min_count as f64 - 1.0)
}

impl NoisyRelease {
    /// Whether the noise achieves the declared loss. `adjacencies` has one element for each
    /// aggregate.
    pub(super) fn has_enough_noise(&self, adjacencies: &[Adjacency]) -> bool {
        let mut cost = 0.0;
        let mut threshold_delta = 0.0;
        for (aggregate, &adjacency) in self.aggregates.iter().zip(adjacencies) {
            cost += self.compute_aggregate_cost(aggregate, adjacency);
            if let GroupSelection::Threshold { min_count } = aggregate.groups {
                threshold_delta += compute_threshold_delta(
                    self.mechanism,
                    self.limits,
                    adjacency,
                    aggregate.measures[0].noise_multiplier,
                    min_count,
                );
            }
        }
        let slack = 1.0 + ROUNDING_SLACK;
        let remaining_delta = self.loss.delta_f64() - threshold_delta * slack;
        let epsilon = self.mechanism.convert_to_epsilon(cost * slack, remaining_delta);
        remaining_delta >= 0.0 && epsilon <= self.loss.epsilon_f64()
    }

    fn compute_aggregate_cost(&self, aggregate: &NoisyAggregate, adjacency: Adjacency) -> f64 {
        let has_key = aggregate.key_count > 0;
        let mut cost = 0.0;
        for measure in &aggregate.measures {
            let sensitivity =
                Sensitivity::for_statistic(&measure.statistic, has_key, self.limits, adjacency);
            cost += self.mechanism.compute_cost(sensitivity, measure.noise_multiplier);
            if let Some(ValueBounds::Estimated { noise_multiplier }) = measure.statistic.bounds() {
                let sensitivity = Sensitivity::for_bounds_histogram(adjacency);
                cost += self.mechanism.compute_cost(sensitivity, noise_multiplier);
            }
        }
        cost
    }
}
