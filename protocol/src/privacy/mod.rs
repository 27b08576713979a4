//! Release rules, and the plan of a differentially private output.
//!
//! The argument for (ε, δ)-differential privacy has three parts:
//!
//! 1. `subjects` proves that a protected row reaches an output only through a
//!    [`PartitionBySubject`](crate::logical_plan::Operator::PartitionBySubject) on its privacy
//!    unit, and then through a [`NoisyAggregate`].
//! 2. The engine evaluates the operators between those two separately for each subject, and applies
//!    the [`ContributionLimits`] and the [`ValueBounds`] itself.
//! 3. `accounting` proves that the noise suffices for those limits.
//!
//! [`PrivacyCheckedPlan`] is the proof of 1 and 3, and the engine runs nothing else.

pub mod accounting;
mod budget;
mod check;
mod subjects;
pub mod workspace;

pub use budget::{BudgetPeriod, BudgetUsage, DELTA_UNIT, EPSILON_UNIT, PrivacyLoss};
pub use check::{PrivacyCheckedPlan, PrivacyError};
pub use subjects::{Adjacency, SubjectChecker};

use crate::expr::ColumnId;
use crate::plan::Query;
use crate::types::{Field, Type};
use alloc::boxed::Box;
use alloc::string::String;
use alloc::vec::Vec;
use serde::{Deserialize, Serialize};

/// Fraction bits of a noise multiplier.
pub const MULTIPLIER_FRACTION_BITS: u32 = 16;

/// The largest noise multiplier, 2^24 in fixed point.
pub const MAX_MULTIPLIER: u64 = 1 << 40;

/// The largest value of each of the [`ContributionLimits`].
pub const MAX_CONTRIBUTION_LIMIT: u32 = 10_000_000;

/// The maximum number of aggregates in an output, measures in an aggregate, or fractions in a
/// measure.
pub const MAX_LIST_LENGTH: usize = 64;

/// Levels of the tree of counts behind [`Statistic::Quantiles`]. A row adds 1 on each level.
pub const QUANTILE_TREE_LEVELS: u32 = 3;

/// The denominator of a quantile's fraction.
pub const FRACTION_UNIT: u32 = 1_000_000;

/// The contract's differential privacy settings, which apply to all its queries.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PrivacyPolicy {
    /// The limit on the total loss of all runs in one `period`.
    pub budget: PrivacyLoss,
    pub period: BudgetPeriod,
    /// One for each of the plan's tables.
    pub tables: Vec<TableProtection>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum TableProtection {
    /// A noisy output can read the table only if the output's only recipient is its only owner.
    #[default]
    Undeclared,
    Public,
    /// The column that identifies a subject. Equal values in different tables are one subject.
    PrivacyUnit(ColumnId),
}

/// The first two variants have the encoding of format version 1's `Option<u32>`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum ReleaseRule {
    /// The query's exact result.
    #[default]
    Rows,
    /// The query suppresses results that derive from fewer distinct subjects than this.
    MinGroup(u32),
    Noisy(Box<NoisyRelease>),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NoisyRelease {
    /// The privacy loss of one run of the output.
    pub loss: PrivacyLoss,
    pub mechanism: Mechanism,
    pub limits: ContributionLimits,
    /// Each is computed once. The output's query and later aggregates can scan it.
    pub aggregates: Vec<NoisyAggregate>,
    /// One for each column of the output's query.
    pub columns: Vec<ColumnNoise>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mechanism {
    /// Discrete Laplace noise, under basic composition. A multiplier gives the scale.
    Laplace,
    /// Discrete Gaussian noise, under zero-concentrated differential privacy (zCDP). A multiplier
    /// gives the standard deviation.
    Gaussian {
        /// The Rényi order at which zCDP converts to (ε, δ), in thousandths. Any order above 1 is
        /// sound, so the planner searches for the best and the card only evaluates it.
        renyi_order: u64,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ContributionLimits {
    /// The maximum number of groups of one aggregate that a subject contributes to.
    pub max_groups: u32,
    /// The maximum number of rows that a subject contributes to one group.
    pub max_rows_per_group: u32,
    /// The maximum number of rows of one subject that any table or join emits. It bounds the work.
    pub max_rows_per_subject: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NoisyAggregate {
    /// The rows to aggregate. The first `key_count` columns are the group key.
    pub rows: Query,
    pub key_count: u16,
    pub groups: GroupSelection,
    pub measures: Vec<Measure>,
}

/// Which groups are released.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum GroupSelection {
    /// There is no key, and the one group is always released.
    Single,
    /// Every key that this query of unprotected rows returns, and no other.
    Public(Query),
    /// Those in which the first measure, a [`Statistic::SubjectCount`], reaches `min_count` after
    /// its noise.
    Threshold { min_count: i64 },
}

/// One statistic of each group, with its own noise.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Measure {
    pub statistic: Statistic,
    /// The index of a column of [`NoisyAggregate::rows`]. Rows in which it is NULL do not count.
    /// Counts need none.
    pub value: Option<u16>,
    /// The noise scale, as a multiple of one row's maximum contribution to the statistic.
    pub noise_multiplier: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Statistic {
    /// Result: the number of subjects that have a value.
    SubjectCount,
    /// Result: the number of rows that have a value.
    RowCount,
    /// With each value mapped to u in [0, 1], the sums of (1 − u, u), or with `has_squares` of
    /// ((1 − u)², 2u(1 − u), u²). The terms of one row add up to 1, so the count, the sum and the
    /// sum of squares all come from one share of the budget.
    ///
    /// Results: the value at u = 0 (NULL if the bounds could not be estimated), the distance to
    /// u = 1, those sums, and with `counts_nulls` the number of rows with no value.
    Moments { bounds: ValueBounds, has_squares: bool, counts_nulls: bool },
    /// Results, for each of `fractions`: the values `rank_margin` rows below it, at it, and
    /// `rank_margin` rows above it.
    Quantiles { bounds: ValueBounds, fractions: Vec<u32>, rank_margin: u64 },
}

/// The range that values are clamped to, in the integers that represent them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ValueBounds {
    Declared {
        min: i64,
        max: i64,
    },
    /// From a noisy histogram of magnitudes, to which each subject adds 1.
    Estimated {
        noise_multiplier: u64,
    },
}

/// The description of one column's noise for the recipient. It has no effect on privacy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ColumnNoise {
    pub expected_error: ExpectedError,
    /// A further column of the query, released after the declared ones: the half-width of the
    /// value's 95% confidence interval, as a double.
    pub margin: Option<ColumnId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ExpectedError {
    /// The column has no noise.
    Exact,
    /// The column is computed from noisy values, and its error depends on them.
    Derived,
    Known {
        /// As [`double_to_key`](crate::types::double_to_key) returns it.
        standard_deviation: i64,
        unit: ErrorUnit,
        /// The standard deviation is to be multiplied by this power of the width of the bounds,
        /// which is not 0 only if they are estimated.
        bounds_exponent: u8,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ErrorUnit {
    /// The column's own unit.
    Value,
    /// The column's unit, after division by the group's row count.
    ValuePerRowCount,
    /// Positions among the group's sorted values.
    Rank,
}

impl ReleaseRule {
    pub fn min_group(&self) -> Option<u32> {
        if let ReleaseRule::MinGroup(subject_count) = self { Some(*subject_count) } else { None }
    }

    pub fn as_noisy(&self) -> Option<&NoisyRelease> {
        if let ReleaseRule::Noisy(release) = self { Some(release) } else { None }
    }

    pub fn aggregates(&self) -> &[NoisyAggregate] {
        self.as_noisy().map_or(&[], |release| &release.aggregates)
    }
}

impl NoisyAggregate {
    /// The query of its rows, and then that of its public keys.
    pub fn queries(&self) -> impl Iterator<Item = &Query> {
        let keys = if let GroupSelection::Public(keys) = &self.groups { Some(keys) } else { None };
        [&self.rows].into_iter().chain(keys)
    }

    pub fn queries_mut(&mut self) -> impl Iterator<Item = &mut Query> {
        let keys =
            if let GroupSelection::Public(keys) = &mut self.groups { Some(keys) } else { None };
        [&mut self.rows].into_iter().chain(keys)
    }

    /// The columns that a scan of it returns: the key, and then each measure's results. All are
    /// nullable.
    pub fn result_fields(&self) -> Vec<Field> {
        let keys = self.rows.fields.iter().take(self.key_count.into()).map(|field| field.ty);
        let result_count =
            self.measures.iter().map(|measure| measure.statistic.result_count()).sum();
        let types = keys.chain(core::iter::repeat_n(Type::Double, result_count));
        types.map(|ty| Field { name: String::new(), ty, nullable: true }).collect()
    }
}

impl Statistic {
    pub fn bounds(&self) -> Option<ValueBounds> {
        match self {
            Statistic::SubjectCount | Statistic::RowCount => None,
            Statistic::Moments { bounds, .. } | Statistic::Quantiles { bounds, .. } => {
                Some(*bounds)
            }
        }
    }

    pub fn result_count(&self) -> usize {
        match self {
            Statistic::SubjectCount | Statistic::RowCount => 1,
            Statistic::Moments { has_squares, counts_nulls, .. } => {
                4 + usize::from(*has_squares) + usize::from(*counts_nulls)
            }
            Statistic::Quantiles { fractions, .. } => 3 * fractions.len(),
        }
    }
}
