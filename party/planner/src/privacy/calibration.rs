//! Divides an output's ε and δ among its measures, and chooses the mechanism with less noise.

use super::{PlannedAggregate, Result};
use strongroom_protocol::privacy::accounting::{
    ROUNDING_SLACK, Sensitivity, compute_threshold_delta, multiplier_to_f64,
};
use strongroom_protocol::privacy::{
    Adjacency, ContributionLimits, GroupSelection, MAX_MULTIPLIER, MULTIPLIER_FRACTION_BITS,
    Mechanism, PrivacyLoss, Statistic, SubjectChecker, ValueBounds,
};

/// The part of a measure's share that pays for estimating its bounds.
const BOUNDS_SHARE: f64 = 0.25;

/// A quantile's rank error, in standard deviations of one count's noise. On each of the three levels
/// of the tree it is at most √(16 / 4), and √12 is below this.
pub(super) const RANK_ERROR_FACTOR: f64 = 3.5;

/// The standard deviation of the noise on a statistic to which one row adds 1.
pub(super) fn compute_standard_deviation(mechanism: Mechanism, multiplier: u64) -> f64 {
    let factor = if mechanism == Mechanism::Laplace { std::f64::consts::SQRT_2 } else { 1.0 };
    factor * multiplier_to_f64(multiplier)
}

/// Standard deviations that hold 95% of the noise. A sum of Laplace variables needs fewer than one.
pub(super) fn get_coverage_factor(mechanism: Mechanism) -> f64 {
    if mechanism == Mechanism::Laplace { 2.119 } else { 1.96 }
}

/// A mechanism, with the cost that all measures together may have.
#[derive(Clone, Copy)]
struct MechanismBudget {
    mechanism: Mechanism,
    cost: f64,
    threshold_delta: f64,
}

impl MechanismBudget {
    fn for_laplace(loss: PrivacyLoss) -> MechanismBudget {
        MechanismBudget {
            mechanism: Mechanism::Laplace,
            cost: loss.epsilon_f64(),
            threshold_delta: loss.delta_f64(),
        }
    }

    /// Searches for the Rényi order that allows the largest ρ. `None` if δ is 0.
    fn for_gaussian(loss: PrivacyLoss, has_threshold: bool) -> Option<MechanismBudget> {
        let threshold_delta = if has_threshold { loss.delta_f64() / 2.0 } else { 0.0 };
        let orders = std::iter::successors(Some(1u64), |excess| Some(excess + excess / 100 + 1));
        let evaluate = |excess: u64| {
            let renyi_order = 1000 + excess;
            let mechanism = Mechanism::Gaussian { renyi_order };
            let offset = mechanism.convert_to_epsilon(0.0, loss.delta_f64() - threshold_delta);
            let cost = (loss.epsilon_f64() - offset) * 1000.0 / renyi_order as f64;
            MechanismBudget { mechanism, cost, threshold_delta }
        };
        let budgets = orders.take_while(|&excess| excess < 1 << 40).map(evaluate);
        budgets.filter(|budget| budget.cost > 0.0).max_by(|a, b| a.cost.total_cmp(&b.cost))
    }

    /// The smallest multiplier at which `sensitivity` takes no more than `share` of the allowance.
    fn compute_multiplier(self, sensitivity: Sensitivity, share: f64) -> u64 {
        let cost = self.cost * share * (1.0 - 100.0 * ROUNDING_SLACK);
        let scale = match self.mechanism {
            Mechanism::Laplace => sensitivity.l1 / cost,
            Mechanism::Gaussian { .. } => (sensitivity.l2_squared / (2.0 * cost)).sqrt(),
        };
        ((scale * f64::from(1u32 << MULTIPLIER_FRACTION_BITS)).ceil() as u64).max(1)
    }
}

/// Sets every multiplier and threshold. Each measure gets an equal share of the budget.
pub(super) fn calibrate(
    checker: &SubjectChecker,
    planned: &mut [PlannedAggregate],
    limits: ContributionLimits,
    loss: PrivacyLoss,
) -> Result<Mechanism> {
    let mut adjacencies = Vec::new();
    let mut sensitivities = Vec::new();
    for PlannedAggregate { aggregate, .. } in &*planned {
        let adjacency =
            checker.check_rows(&aggregate.rows.root).map_err(|error| error.to_string())?;
        adjacencies.push(adjacency);
        let has_key = aggregate.key_count > 0;
        let measures = aggregate.measures.iter();
        sensitivities.extend(
            measures.map(|m| Sensitivity::for_statistic(&m.statistic, has_key, limits, adjacency)),
        );
    }
    let is_thresholded =
        |p: &&PlannedAggregate| matches!(p.aggregate.groups, GroupSelection::Threshold { .. });
    let threshold_count = planned.iter().filter(is_thresholded).count();
    if threshold_count > 0 && loss.delta == 0 {
        return Err("a group key from protected rows needs a `delta` above 0; take the key from a public table, \
            or raise `delta` under [privacy]"
            .into());
    }
    let share = 1.0 / sensitivities.len() as f64;
    let score = |budget: &MechanismBudget| -> f64 {
        let multipliers =
            sensitivities.iter().map(|&sensitivity| budget.compute_multiplier(sensitivity, share));
        multipliers
            .map(|multiplier| libm::log(compute_standard_deviation(budget.mechanism, multiplier)))
            .sum()
    };
    let laplace = MechanismBudget::for_laplace(loss);
    let gaussian = MechanismBudget::for_gaussian(loss, threshold_count > 0);
    let budget = gaussian.filter(|gaussian| score(gaussian) < score(&laplace)).unwrap_or(laplace);

    let mut sensitivities = sensitivities.iter();
    for (PlannedAggregate { aggregate, .. }, adjacency) in planned.iter_mut().zip(adjacencies) {
        for (measure, &sensitivity) in aggregate.measures.iter_mut().zip(&mut sensitivities) {
            let mut share = share;
            if let Statistic::Moments { bounds, .. } | Statistic::Quantiles { bounds, .. } =
                &mut measure.statistic
                && let ValueBounds::Estimated { noise_multiplier } = bounds
            {
                let histogram = Sensitivity::for_bounds_histogram(adjacency);
                *noise_multiplier =
                    check_multiplier(budget.compute_multiplier(histogram, share * BOUNDS_SHARE))?;
                share *= 1.0 - BOUNDS_SHARE;
            }
            measure.noise_multiplier =
                check_multiplier(budget.compute_multiplier(sensitivity, share))?;
            if let Statistic::Quantiles { rank_margin, .. } = &mut measure.statistic {
                let deviation =
                    compute_standard_deviation(budget.mechanism, measure.noise_multiplier);
                *rank_margin =
                    (get_coverage_factor(budget.mechanism) * RANK_ERROR_FACTOR * deviation).ceil()
                        as u64;
            }
        }
        if let GroupSelection::Threshold { min_count } = &mut aggregate.groups {
            let delta =
                budget.threshold_delta / threshold_count as f64 * (1.0 - 1e3 * ROUNDING_SLACK);
            *min_count = find_threshold(
                budget.mechanism,
                limits,
                adjacency,
                aggregate.measures[0].noise_multiplier,
                delta,
            );
        }
    }
    Ok(budget.mechanism)
}

fn check_multiplier(multiplier: u64) -> Result<u64> {
    if multiplier > MAX_MULTIPLIER {
        return Err(format!(
            "the noise would exceed {} times one row's contribution; raise `epsilon`, or lower \
             `max_groups_contributed` or `max_rows_contributed`",
            MAX_MULTIPLIER >> MULTIPLIER_FRACTION_BITS
        ));
    }
    Ok(multiplier)
}

/// The smallest threshold whose δ is at most `delta`, by bisection.
fn find_threshold(
    mechanism: Mechanism,
    limits: ContributionLimits,
    adjacency: Adjacency,
    multiplier: u64,
    delta: f64,
) -> i64 {
    let mut insufficient = 1;
    let mut sufficient = 1 << 40;
    while sufficient - insufficient > 1 {
        let middle = i64::midpoint(insufficient, sufficient);
        if compute_threshold_delta(mechanism, limits, adjacency, multiplier, middle) <= delta {
            sufficient = middle;
        } else {
            insufficient = middle;
        }
    }
    sufficient
}
