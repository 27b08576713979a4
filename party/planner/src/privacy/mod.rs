//! The planner's pass for an output with `release = { epsilon = … }`.
//!
//! The binder leaves an [`AggregateRequest`] for each grouping that combines subjects, and a scan of
//! its results in the query. This pass turns the requests into noisy aggregates, and the scans into
//! estimates. Nothing here is trusted: the card checks the result.

mod calibration;
mod estimators;
mod key_values;
mod lenient;
mod margins;
mod measures;
mod partition;
mod public_keys;
mod real;
mod value_ranges;

pub(crate) use partition::is_grouped_by_subject;

use crate::contract::{Contract, NoiseSpec};
use crate::optimizer::{prune_columns, push_filters};
use crate::sql::expr_builder;
use crate::sql::plan_builder::{self, ColumnIdAllocator};
use lenient::{make_expr_lenient, make_lenient};
use measures::MeasureLayout;
use std::collections::{BTreeMap, BTreeSet};
use strongroom_protocol::expr::{ColumnId, ColumnSet, Expr, Op};
use strongroom_protocol::logical_plan::{
    Attribute, JoinType, LogicalPlan, Operator, ScanSource, collect_ids, find_attribute,
};
use strongroom_protocol::plan::{Output, Plan, Query};
use strongroom_protocol::privacy::workspace::SubjectWorkspace;
use strongroom_protocol::privacy::{
    ContributionLimits, GroupSelection, MAX_CONTRIBUTION_LIMIT, MAX_LIST_LENGTH, NoisyAggregate,
    NoisyRelease, ReleaseRule, SubjectChecker,
};
use strongroom_protocol::types::{Field, Type};

/// `max_rows_per_subject`, unless the contract sets it or its other limits need more.
const DEFAULT_ROWS_PER_SUBJECT: u32 = 1000;

/// The workspace up to which the other limits raise that default.
const DEFAULT_WORKSPACE_BYTES: u64 = 8 << 20;

/// An error is a message. The caller adds the output's location.
type Result<T> = std::result::Result<T, String>;

/// One grouping set of a SELECT over protected rows. A scan of it returns the keys, and then the
/// result of each call.
pub(crate) struct AggregateRequest {
    pub rows: LogicalPlan,
    pub keys: Vec<Expr>,
    pub calls: Vec<StatisticCall>,
}

#[derive(Clone, PartialEq)]
pub(crate) struct StatisticCall {
    pub function: StatisticFunction,
    /// `None` for `count(*)`. A FILTER has made it NULL in the rows that it excludes.
    pub argument: Option<Expr>,
    pub result_type: Type,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum StatisticFunction {
    Count,
    CountDistinct,
    Sum,
    Average,
    Variance {
        is_sample: bool,
    },
    StandardDeviation {
        is_sample: bool,
    },
    /// With the fraction in millionths.
    Quantile(u32),
}

/// The state shared by the steps of the pass.
pub(crate) struct PrivacyPlanner<'a> {
    contract: &'a Contract,
    /// The tables, the models so far, and an input for each owner's whole share of a table.
    plan: &'a Plan,
    checker: SubjectChecker<'a>,
    ids: &'a mut ColumnIdAllocator,
}

/// A noisy aggregate, and how its measures answer the calls of its request.
struct PlannedAggregate {
    aggregate: NoisyAggregate,
    layout: MeasureLayout,
}

impl<'a> PrivacyPlanner<'a> {
    pub fn new(
        contract: &'a Contract,
        plan: &'a Plan,
        recipients: &'a [u16],
        ids: &'a mut ColumnIdAllocator,
    ) -> PrivacyPlanner<'a> {
        PrivacyPlanner { contract, plan, checker: SubjectChecker::new(plan, recipients), ids }
    }

    /// Rewrites `output`, which the binder has bound as if it released rows.
    pub fn rewrite(
        &mut self,
        mut output: Output,
        requests: &[AggregateRequest],
        noise: NoiseSpec,
    ) -> Result<Output> {
        if !self.checker.is_unprotected(&output.query.root) {
            return Err(self
                .describe_protected_model(&output.query.root)
                .unwrap_or(UNAGGREGATED.into()));
        }
        let result_ids = collect_ids(&output.query.root.get_attributes());
        let query_rel = prune_columns(output.query.root, &result_ids);
        let used_calls = find_used_calls(&query_rel, requests);
        if used_calls.len() > MAX_LIST_LENGTH {
            return Err(format!(
                "`epsilon` allows at most {MAX_LIST_LENGTH} groupings in one output"
            ));
        }
        let mut planned = Vec::new();
        for (&request, used) in &used_calls {
            planned.push(self.plan_aggregate(&requests[usize::from(request)], used, noise)?);
        }
        let limits = choose_limits(noise, &planned);
        let mechanism = calibration::calibrate(&self.checker, &mut planned, limits, noise.loss)?;

        let request_indexes: Vec<u16> = used_calls.into_keys().collect();
        let mut expander = margins::Expander {
            planned: &planned,
            request_indexes: &request_indexes,
            mechanism,
            ids: self.ids,
        };
        let mut aggregates = Vec::new();
        for PlannedAggregate { aggregate, .. } in &planned {
            let mut aggregate = aggregate.clone();
            for query in aggregate.queries_mut() {
                let (rel, _) = expander.expand(query.root.clone());
                *query = create_query(rel, &query.columns);
            }
            aggregates.push(aggregate);
        }
        let (rel, column_noise) = expander.expand(query_rel);
        let (rel, columns) =
            expander.project_result(rel, &result_ids, &output.query.columns, &column_noise);
        output.query.root = make_lenient(rel);
        let attrs = output.query.root.get_attributes();
        for (field, &id) in output.query.fields.iter_mut().zip(&output.query.columns) {
            field.nullable = find_attribute(&attrs, id).is_none_or(|attr| attr.nullable);
        }
        output.sort_columns.iter_mut().for_each(|(_, expr)| *expr = make_expr_lenient(expr));
        let release = NoisyRelease { loss: noise.loss, mechanism, limits, aggregates, columns };
        output.release = ReleaseRule::Noisy(Box::new(release));
        Ok(output)
    }

    /// Plans everything but the noise. `used_calls` has the indexes of the calls to answer.
    fn plan_aggregate(
        &mut self,
        request: &AggregateRequest,
        used_calls: &BTreeSet<usize>,
        noise: NoiseSpec,
    ) -> Result<PlannedAggregate> {
        let keys: Vec<Expr> = request.keys.iter().map(make_expr_lenient).collect();
        let calls = request.calls.iter().enumerate();
        let calls: Vec<_> =
            calls.map(|(index, call)| used_calls.contains(&index).then_some(call)).collect();
        let condition = reject_unmatched_rows(&request.rows, &calls);
        // The condition must not change the groups, or the subjects that count towards a threshold.
        let (partitioned, groups) = match self.select_groups(&request.rows, None, &keys) {
            Ok((_, groups @ (GroupSelection::Single | GroupSelection::Public(_))))
                if condition.is_some() =>
            {
                (self.select_groups(&request.rows, condition, &keys)?.0, groups)
            }
            Err(_) if condition.is_some() => self.select_groups(&request.rows, condition, &keys)?,
            selected => selected?,
        };
        let ranges = self.infer_ranges(&partitioned.rel);
        let has_threshold = matches!(groups, GroupSelection::Threshold { .. });
        let layout =
            MeasureLayout::new(&partitioned, &ranges, &calls, keys.len(), has_threshold, noise)?;
        let columns = keys.into_iter().chain(layout.values.iter().cloned());
        let mut columns: Vec<_> = columns.map(|expr| (self.ids.allocate(), expr)).collect();
        let key_count = request.keys.len() as u16;
        // A query has at least one column.
        columns.extend(columns.is_empty().then(|| (self.ids.allocate(), Expr::boolean(true))));
        let column_ids: Vec<ColumnId> = columns.iter().map(|(id, _)| *id).collect();
        let rows =
            create_query(Operator::Project(columns).with_inputs([partitioned.rel]), &column_ids);
        let aggregate =
            NoisyAggregate { rows, key_count, groups, measures: layout.measures.clone() };
        Ok(PlannedAggregate { aggregate, layout })
    }

    /// Partitions the `rows` that pass `condition`, and decides which groups of `keys` are released.
    fn select_groups(
        &mut self,
        rows: &LogicalPlan,
        condition: Option<Expr>,
        keys: &[Expr],
    ) -> Result<(partition::Partitioned, GroupSelection)> {
        let rows = make_lenient(push_filters(rows.clone(), Vec::from_iter(condition)));
        let partitioned = self.partition(rows)?;
        if keys.is_empty() {
            return Ok((partitioned, GroupSelection::Single));
        }
        let groups = self
            .find_public_keys(&partitioned.rel, keys)
            .map_or(GroupSelection::Threshold { min_count: 0 }, GroupSelection::Public);
        Ok((partitioned, groups))
    }

    /// The error for a model in `rel` that may have learned from protected rows, if there is one.
    fn describe_protected_model(&self, rel: &LogicalPlan) -> Option<String> {
        let mut protected = None;
        rel.walk(&mut |rel| match rel.operator {
            Operator::Predict { model, .. }
            | Operator::Scan {
                source:
                    ScanSource::ModelTable { model, .. } | ScanSource::CrossValidate { model, .. },
                ..
            } if !self.checker.is_unprotected_model(model) => {
                protected = Some(model);
            }
            _ => {}
        });
        Some(format!(
            "`epsilon` cannot protect model `{}`, since one subject's training rows can change all that it \
             returns; train it in this contract on public tables or the recipient's own, or sign the output \
             as release = \"rows\"",
            self.plan.models[usize::from(protected?)].name
        ))
    }
}

const UNAGGREGATED: &str = "`epsilon` releases only aggregates over many subjects, and this query returns \
    rows or groups of single subjects; select COUNT, SUM, AVG, a variance or a percentile, with a GROUP BY \
    that does not have the privacy unit";

/// A query of these columns of `rel`, without the work that they do not need.
fn create_query(rel: LogicalPlan, columns: &[ColumnId]) -> Query {
    let rel = prune_columns(rel, &columns.iter().copied().collect());
    let available = rel.get_attributes();
    let attrs: Vec<Attribute> =
        columns.iter().filter_map(|&id| find_attribute(&available, id)).collect();
    let create_field =
        |attr: &Attribute| Field { name: String::new(), ty: attr.ty, nullable: attr.nullable };
    let fields = attrs.iter().map(create_field).collect();
    let rel = if available == attrs {
        rel
    } else {
        Operator::Project(plan_builder::identity_projection(&attrs)).with_inputs([rel])
    };
    Query { root: rel, columns: columns.to_vec(), fields }
}

/// For each request that `query` depends on, the indexes of the calls whose results it reads. The
/// others cost no budget.
fn find_used_calls(
    query: &LogicalPlan,
    requests: &[AggregateRequest],
) -> BTreeMap<u16, BTreeSet<usize>> {
    let mut used = BTreeMap::<u16, BTreeSet<usize>>::new();
    let add_scans =
        |rel: &LogicalPlan, read: Option<&ColumnSet>, used: &mut BTreeMap<u16, BTreeSet<usize>>| {
            rel.walk(&mut |rel| {
                if let Operator::Scan { source: ScanSource::NoisyAggregate(request), columns } =
                    &rel.operator
                {
                    let results =
                        columns[requests[usize::from(*request)].keys.len()..].iter().enumerate();
                    let results =
                        results.filter(|(_, attr)| read.is_none_or(|read| read.contains(&attr.id)));
                    used.entry(*request).or_default().extend(results.map(|(index, _)| index));
                }
            });
        };
    let mut read = collect_ids(&query.get_attributes());
    query.walk(&mut |rel| read.extend(rel.operator.get_referenced_columns()));
    add_scans(query, Some(&read), &mut used);
    // A request can scan only earlier ones.
    for (index, request) in requests.iter().enumerate().rev() {
        if used.contains_key(&(index as u16)) {
            add_scans(&request.rows, None, &mut used);
        }
    }
    used
}

/// A condition that drops the rows in which every call's argument is NULL. It changes no statistic,
/// and makes `groups LEFT JOIN protected` an inner join, whose public groups are released anyway.
fn reject_unmatched_rows(rows: &LogicalPlan, calls: &[Option<&StatisticCall>]) -> Option<Expr> {
    let mut outer_columns = ColumnSet::new();
    let mut top = rows;
    while let Operator::Project(_) | Operator::Filter(_) = top.operator {
        top = &top.inputs[0];
    }
    if let Operator::BinaryJoin(JoinType::Left, _) = top.operator {
        outer_columns = collect_ids(&top.inputs[1].get_attributes());
    }
    let test_argument = |call: &&StatisticCall| {
        let argument = call.argument.clone().filter(|argument| {
            argument.as_lossless_column().is_some_and(|id| outer_columns.contains(&id))
        })?;
        expr_builder::not(expr_builder::is_null(argument).ok()?).ok()
    };
    let tests: Vec<Expr> = calls.iter().flatten().map(test_argument).collect::<Option<_>>()?;
    expr_builder::combine_conditions(Op::Or, tests).ok()
}

fn choose_limits(noise: NoiseSpec, planned: &[PlannedAggregate]) -> ContributionLimits {
    let contributed = noise.max_groups.saturating_mul(noise.max_rows_per_group);
    let mut limits = ContributionLimits {
        max_groups: noise.max_groups,
        max_rows_per_group: noise.max_rows_per_group,
        max_rows_per_subject: noise
            .max_rows_per_subject
            .unwrap_or(contributed.clamp(DEFAULT_ROWS_PER_SUBJECT, MAX_CONTRIBUTION_LIMIT)),
    };
    let is_too_large = |limits| {
        planned.iter().any(|p| {
            SubjectWorkspace::measure(&p.aggregate.rows.root, limits).bytes
                > DEFAULT_WORKSPACE_BYTES
        })
    };
    while noise.max_rows_per_subject.is_none()
        && limits.max_rows_per_subject > DEFAULT_ROWS_PER_SUBJECT
        && is_too_large(limits)
    {
        limits.max_rows_per_subject =
            (limits.max_rows_per_subject / 2).max(DEFAULT_ROWS_PER_SUBJECT);
    }
    limits
}
