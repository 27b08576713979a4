//! Checks every output of a valid plan against its release rule. The card runs this check itself,
//! so the planner is not trusted for it.

use super::workspace::{MAX_PARTITIONED_OPERATORS, MAX_WORKSPACE_BYTES, SubjectWorkspace};
use super::{
    FRACTION_UNIT, GroupSelection, MAX_CONTRIBUTION_LIMIT, MAX_LIST_LENGTH, MAX_MULTIPLIER,
    Measure, NoisyAggregate, NoisyRelease, PrivacyLoss, ReleaseRule, Statistic, SubjectChecker,
    ValueBounds,
};
use crate::logical_plan::{LogicalPlan, Operator};
use crate::plan::{Output, Plan};
use crate::typing::find_common_type;
use crate::validate::ValidPlan;
use alloc::vec::Vec;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PrivacyError {
    #[error("a recipient of a `min_group` output supplies a row, key or model that it reads")]
    RecipientInput,
    #[error("an `epsilon` output reads protected rows outside a noisy aggregate")]
    UnaggregatedRows,
    #[error("an operator below a noisy aggregate can combine the rows of several subjects")]
    MixedSubjects,
    #[error("protected rows are partitioned by something other than their privacy unit")]
    WrongSubject,
    #[error("a noisy aggregate is malformed")]
    Malformed,
    #[error(
        "one subject's rows could need more than {} MB or {MAX_PARTITIONED_OPERATORS} operators; \
         lower `max_rows_per_subject`, declare narrower text, or simplify the query",
        MAX_WORKSPACE_BYTES >> 20
    )]
    WorkspaceTooLarge,
    #[error("the noise or the threshold is too small for the output's epsilon and delta")]
    InsufficientNoise,
    #[error("one run costs more than the privacy budget")]
    BudgetExceeded,
}

/// A plan that [`ValidPlan::check_privacy`] has passed.
#[derive(Clone, Debug)]
pub struct PrivacyCheckedPlan {
    plan: ValidPlan,
    run_loss: PrivacyLoss,
}

impl core::ops::Deref for PrivacyCheckedPlan {
    type Target = Plan;

    fn deref(&self) -> &Plan {
        &self.plan
    }
}

impl PrivacyCheckedPlan {
    /// Returns the privacy loss of one run, which is zero if no output is noisy.
    pub fn run_loss(&self) -> PrivacyLoss {
        self.run_loss
    }

    /// Lets tests show that a plan which the checker rejects does violate privacy. The card's
    /// images are built without this feature.
    #[cfg(feature = "unchecked-plans")]
    pub fn new_unchecked(plan: ValidPlan) -> PrivacyCheckedPlan {
        PrivacyCheckedPlan { plan, run_loss: PrivacyLoss::default() }
    }
}

fn require(condition: bool, error: PrivacyError) -> Result<(), PrivacyError> {
    if condition { Ok(()) } else { Err(error) }
}

impl ValidPlan {
    pub fn check_privacy(self) -> Result<PrivacyCheckedPlan, PrivacyError> {
        let mut run_loss = PrivacyLoss::default();
        for output in &self.outputs {
            match &output.release {
                ReleaseRule::Rows => {}
                ReleaseRule::MinGroup(_) => {
                    let suppliers = self.find_suppliers(&output.query.root);
                    let is_disjoint = output.to.iter().all(|party| !suppliers.contains(party));
                    require(is_disjoint, PrivacyError::RecipientInput)?;
                }
                ReleaseRule::Noisy(release) => {
                    check_noisy_output(&self, output, release)?;
                    run_loss =
                        run_loss.checked_add(release.loss).ok_or(PrivacyError::BudgetExceeded)?;
                }
            }
        }
        let budget = self.privacy.as_ref().map(|policy| policy.budget).unwrap_or_default();
        require(run_loss.is_within(budget), PrivacyError::BudgetExceeded)?;
        Ok(PrivacyCheckedPlan { plan: self, run_loss })
    }
}

fn check_noisy_output(
    plan: &Plan,
    output: &Output,
    release: &NoisyRelease,
) -> Result<(), PrivacyError> {
    let checker = SubjectChecker::new(plan, &output.to);
    require(checker.is_unprotected(&output.query.root), PrivacyError::UnaggregatedRows)?;
    let limits = release.limits;
    let are_limits_valid =
        [limits.max_groups, limits.max_rows_per_group, limits.max_rows_per_subject]
            .iter()
            .all(|limit| (1..=MAX_CONTRIBUTION_LIMIT).contains(limit));
    require(are_limits_valid, PrivacyError::Malformed)?;
    require(release.aggregates.len() <= MAX_LIST_LENGTH, PrivacyError::Malformed)?;

    let mut adjacencies = Vec::new();
    for aggregate in &release.aggregates {
        require(is_well_formed(aggregate), PrivacyError::Malformed)?;
        adjacencies.push(checker.check_rows(&aggregate.rows.root)?);
        require(has_one_subject_type(&aggregate.rows.root), PrivacyError::WrongSubject)?;
        if let GroupSelection::Public(keys) = &aggregate.groups {
            require(checker.is_unprotected(&keys.root), PrivacyError::UnaggregatedRows)?;
        }
        let workspace = SubjectWorkspace::measure(&aggregate.rows.root, limits);
        let fits = workspace.bytes <= MAX_WORKSPACE_BYTES
            && workspace.operator_count <= MAX_PARTITIONED_OPERATORS;
        require(fits, PrivacyError::WorkspaceTooLarge)?;
    }
    require(release.has_enough_noise(&adjacencies), PrivacyError::InsufficientNoise)
}

/// Whether equal subjects have equal representations in all partitions of `rows`.
fn has_one_subject_type(rows: &LogicalPlan) -> bool {
    let mut types = Vec::new();
    rows.walk(&mut |node| {
        if let Operator::PartitionBySubject(subject) = node.operator {
            types.extend(
                node.get_attributes()
                    .iter()
                    .filter(|attribute| attribute.id == subject)
                    .map(|attribute| attribute.ty),
            );
        }
    });
    find_common_type(types).is_some()
}

fn is_well_formed(aggregate: &NoisyAggregate) -> bool {
    let Some(keys) = aggregate.rows.fields.get(..aggregate.key_count.into()) else { return false };
    let are_groups_valid = match &aggregate.groups {
        GroupSelection::Single => keys.is_empty(),
        GroupSelection::Public(domain) => {
            domain.fields.iter().map(|field| field.ty).eq(keys.iter().map(|field| field.ty))
        }
        GroupSelection::Threshold { .. } => {
            let first = aggregate.measures.first();
            !keys.is_empty()
                && first.is_some_and(|measure| measure.statistic == Statistic::SubjectCount)
        }
    };
    are_groups_valid
        && aggregate.measures.len() <= MAX_LIST_LENGTH
        && aggregate.measures.iter().all(|measure| is_valid_measure(aggregate, measure))
}

fn is_valid_measure(aggregate: &NoisyAggregate, measure: &Measure) -> bool {
    let is_multiplier = |multiplier| (1..=MAX_MULTIPLIER).contains(&multiplier);
    let field = measure.value.and_then(|index| aggregate.rows.fields.get(usize::from(index)));
    let is_exact_number = field.is_some_and(|field| field.ty.get_precision_and_scale().is_some());
    let is_value_valid = match measure.statistic.bounds() {
        None => field.is_some() || measure.value.is_none(),
        Some(ValueBounds::Declared { min, max }) => is_exact_number && min <= max,
        Some(ValueBounds::Estimated { noise_multiplier }) => {
            is_exact_number && is_multiplier(noise_multiplier)
        }
    };
    let are_fractions_valid = match &measure.statistic {
        Statistic::Quantiles { fractions, .. } => {
            fractions.len() <= MAX_LIST_LENGTH
                && fractions.iter().all(|&fraction| fraction <= FRACTION_UNIT)
        }
        _ => true,
    };
    is_value_valid && are_fractions_valid && is_multiplier(measure.noise_multiplier)
}
