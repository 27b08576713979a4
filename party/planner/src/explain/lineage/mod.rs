//! The lineage analysis of `explain`: which source data each result depends on, and through which
//! operations. Besides columns it tracks row sets, since selecting a row also discloses data.
//!
//! The analysis is static and over-approximates. A missing [`Dependency`] proves independence, but
//! one that is present may have no effect on a particular input.

mod dependency;
mod operators;
mod tracer;

pub(crate) use dependency::{
    ConditionKind, DataOrigin, Dependencies, Dependency, GroupingIndex, PartyLabel, PartySet,
    SourceItem, Usage,
};

use crate::lineage::ColumnMap;
use std::collections::{BTreeMap, BTreeSet};

use strongroom_protocol::plan::Plan;

/// The lineage of every query in a valid plan. The lists are parallel to the plan's.
#[derive(Default)]
pub(crate) struct PlanLineage {
    /// What each trained model depends on.
    pub models: Vec<Dependencies>,
    pub checks: Vec<RelationLineage>,
    pub outputs: Vec<OutputLineage>,
    /// What the keys of each aggregation depend on, by [`GroupingIndex`].
    pub grouping_keys: Vec<Dependencies>,
    /// For each legacy key's name, the parties that supply or select the values it is applied to.
    pub key_uses: BTreeMap<String, PartySet>,
}

pub(crate) struct OutputLineage {
    pub result: RelationLineage,
    /// The input rows of each of the output's noisy aggregates.
    pub noisy_inputs: Vec<RelationLineage>,
}

#[derive(Clone, Default)]
pub(crate) struct RelationLineage {
    pub columns: ColumnMap<ColumnLineage>,
    /// What determines which rows exist.
    pub rows: Dependencies,
    /// The window operators at or below this relation.
    pub windows: Vec<WindowLineage>,
    /// Above a partition by subject, the sources of the subject, which is a key of every join.
    subjects: Dependencies,
}

#[derive(Clone, Default)]
pub(crate) struct ColumnLineage {
    pub dependencies: Dependencies,
    /// The columns of party names that this column equals.
    pub party_labels: BTreeSet<PartyLabel>,
    /// The party whose name is this column's only non-NULL value.
    constant_party: Option<u16>,
}

#[derive(Clone)]
pub(crate) struct WindowLineage {
    /// What the window functions read, except where a partition holds one owner's rows alone.
    pub origins: BTreeSet<DataOrigin>,
    /// The columns of party names among the partition keys.
    pub partition_labels: BTreeSet<PartyLabel>,
}

impl PlanLineage {
    pub fn trace(plan: &Plan) -> PlanLineage {
        tracer::trace_plan(plan)
    }
}

/// For each legacy key's name, the parties that supply or select the values it is applied to.
pub(crate) fn find_key_uses(plan: &Plan) -> BTreeMap<String, BTreeSet<u16>> {
    if plan.legacy_keys.is_empty() {
        return BTreeMap::new();
    }
    let uses = PlanLineage::trace(plan).key_uses.into_iter();
    uses.map(|(key_name, parties)| (key_name, parties.iter().collect())).collect()
}
