//! One edge of the lineage graph, and how successive operations compose along it.

use crate::lineage::PredictionColumn;
use std::collections::BTreeSet;
use strongroom_protocol::expr::ColumnId;

pub(crate) type Dependencies = BTreeSet<Dependency>;

/// An index into [`PlanLineage::grouping_keys`](super::PlanLineage::grouping_keys).
pub(crate) type GroupingIndex = usize;

/// Identifies one column of party names, such as `_party` in one scan of a pooled table.
pub(crate) type PartyLabel = usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Dependency {
    pub origin: DataOrigin,
    pub usage: Usage,
    /// Whether the path goes through a noisy aggregate. Later operations leave `usage` unchanged.
    pub is_noisy: bool,
    /// If set, `origin` affects only rows in which the labelled column names `origin.party`.
    pub owner_label: Option<PartyLabel>,
}

/// Something that one party supplies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct DataOrigin {
    pub party: u16,
    pub item: SourceItem,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum SourceItem {
    /// Which rows a table has.
    Rows {
        table: u16,
    },
    Column {
        table: u16,
        column: ColumnId,
    },
    /// An index into the plan's legacy keys.
    LegacyKey(u16),
    /// The training data of a model from an earlier run, by the model's index.
    StoredModel(u16),
}

/// How an origin reaches a result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Usage {
    /// The usage of every [`Item::Rows`].
    Presence,
    /// The value itself, for one row.
    Copy,
    /// A scalar function of the value, for one row.
    Expression,
    GroupKey {
        grouping: GroupingIndex,
        is_computed: bool,
    },
    /// The minimum or maximum of the values themselves.
    Extremum(GroupingIndex),
    Aggregate(GroupingIndex),
    Window,
    /// A feature of the row that `model` scores.
    Prediction {
        model: u16,
        column: PredictionColumn,
    },
    /// Training data of the model with this index, which scores rows.
    Training(u16),
    /// Training data of the model with this index, whose rules or patterns are listed.
    Listing(u16),
    /// It selects or arranges rows. `operand_parties` supply values that it is compared with.
    Condition {
        kind: ConditionKind,
        operand_parties: PartySet,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ConditionKind {
    Filter,
    Join,
    Group,
    Sort,
}

/// A bit mask of party indices.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct PartySet(u64);

const _: () = assert!(strongroom_protocol::validate::MAX_PARTIES <= u64::BITS as usize);

impl PartySet {
    pub fn from_dependencies<'a>(dependencies: impl IntoIterator<Item = &'a Dependency>) -> Self {
        PartySet(dependencies.into_iter().fold(0, |mask, edge| mask | 1 << edge.origin.party))
    }

    pub fn union(self, other: PartySet) -> PartySet {
        PartySet(self.0 | other.0)
    }

    pub fn contains(self, party: u16) -> bool {
        self.0 >> party & 1 == 1
    }

    pub fn iter(self) -> impl Iterator<Item = u16> {
        (0..u64::BITS as u16).filter(move |&party| self.contains(party))
    }
}

impl Dependency {
    pub(super) fn new(party: u16, item: SourceItem, usage: Usage) -> Dependency {
        Dependency { origin: DataOrigin { party, item }, usage, is_noisy: false, owner_label: None }
    }

    /// Extends the path by an operation that uses its operand as `next`.
    pub(super) fn extend_path(self, next: Usage) -> Dependency {
        if self.is_noisy { self } else { Dependency { usage: self.usage.compose(next), ..self } }
    }

    /// For an operation that combines rows within partitions, whose keys have `partition_labels`.
    pub(super) fn combine_rows(self, partition_labels: &BTreeSet<PartyLabel>) -> Dependency {
        let owner_label = self.owner_label.filter(|label| partition_labels.contains(label));
        Dependency { owner_label, ..self }
    }
}

impl Usage {
    /// A condition that compares the value with no other party's.
    pub(super) fn from_condition(kind: ConditionKind) -> Usage {
        Usage::Condition { kind, operand_parties: PartySet::default() }
    }

    /// Whether the origin's values flow into the result, and do not merely select rows.
    pub fn is_value(self) -> bool {
        !matches!(self, Usage::Presence | Usage::Condition { .. })
    }

    /// Whether the result is one of the origin's values, unchanged.
    pub fn is_verbatim(self) -> bool {
        matches!(
            self,
            Usage::Copy | Usage::Extremum(_) | Usage::GroupKey { is_computed: false, .. }
        )
    }

    pub fn get_grouping(self) -> Option<GroupingIndex> {
        match self {
            Usage::GroupKey { grouping, .. }
            | Usage::Extremum(grouping)
            | Usage::Aggregate(grouping) => Some(grouping),
            _ => None,
        }
    }

    fn compose(self, next: Usage) -> Usage {
        use Usage::*;
        match (self, next) {
            (Presence | Condition { .. } | Training(_) | Listing(_), _) | (_, Copy) => self,
            (Copy, Expression) => Expression,
            (GroupKey { grouping, .. }, Expression) => GroupKey { grouping, is_computed: true },
            // A score or its reasons can identify one row even as a key, so they keep their usage.
            (
                Copy
                | Expression
                | GroupKey { .. }
                | Prediction { column: PredictionColumn::Prediction, .. },
                GroupKey { grouping, .. },
            ) => GroupKey { grouping, is_computed: !self.is_verbatim() },
            (_, Expression | GroupKey { .. }) => self,
            (_, Extremum(grouping)) if !self.is_verbatim() => Aggregate(grouping),
            _ => next,
        }
    }
}
