//! Source pushdown: moves filters, projections and partial aggregation to the table owners.

use super::scan_pipeline::{ScanPipeline, find_scan_pipelines};
use crate::contract::TableLimits;
use crate::sql::grouping::merge_partials;
use crate::sql::plan_builder::{self, ColumnIdAllocator};
use strongroom_protocol::block::{TextCapacity, get_value_bytes};
use strongroom_protocol::expr::{ColumnId, ColumnSet, Expr};
use strongroom_protocol::logical_plan::{
    Aggregate, AggregateFunction, Attribute, LogicalPlan, Operator, ScanSource,
};
use strongroom_protocol::plan::{Input, InputGrouping};
use strongroom_protocol::types::Type;

/// The operators of a query that an owner may evaluate.
///
/// A modified client can send any values for an expression, including inconsistent ones, such as
/// distinct `id::bigint` with equal `id`. Invariant: where a release rule or check reads the rows,
/// an owner sends each table column at most once and unchanged, and the card evaluates every
/// expression. Filters are always safe to push, since an owner chooses its rows anyway.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum PushdownLevel {
    Filters,
    /// Also a grouping whose keys and arguments are distinct table columns.
    FiltersAndGrouping,
    /// Also any expression.
    All,
}

pub(super) struct SourcePushdown<'a> {
    /// The unfiltered inputs, which scans reference before this pass.
    full_inputs: Vec<Input>,
    table_limits: &'a [TableLimits],
    ids: &'a mut ColumnIdAllocator,
    /// The inputs that scans reference after this pass.
    pub inputs: Vec<Input>,
}

/// Returns the encoded size in bytes of one row of `columns`.
fn compute_row_bytes(columns: &[(ColumnId, Expr)]) -> usize {
    columns.iter().map(|(_, expr)| get_value_bytes(expr.ty(), TextCapacity::Pooled)).sum()
}

impl<'a> SourcePushdown<'a> {
    pub fn new(
        full_inputs: Vec<Input>,
        table_limits: &'a [TableLimits],
        ids: &'a mut ColumnIdAllocator,
    ) -> SourcePushdown<'a> {
        SourcePushdown { full_inputs, table_limits, ids, inputs: Vec::new() }
    }

    pub fn push_to_sources(
        &mut self,
        mut rel: LogicalPlan,
        pushdown: PushdownLevel,
    ) -> LogicalPlan {
        let may_group = |pipeline: &ScanPipeline| match pushdown {
            PushdownLevel::Filters => false,
            PushdownLevel::FiltersAndGrouping => {
                pipeline.are_table_columns(&rel.operator.get_referenced_columns())
            }
            PushdownLevel::All => true,
        };
        if let Operator::Aggregate { keys, aggregates } = &rel.operator
            && let Some(pipelines) = find_scan_pipelines(&rel.inputs[0])
            && pipelines.iter().all(may_group)
            && let Some(grouped) = self.push_aggregate(&pipelines, keys, aggregates)
        {
            return grouped;
        }
        match find_scan_pipelines(&rel).as_deref() {
            Some([pipeline]) => self.push_pipeline(pipeline, pushdown),
            _ => {
                rel.inputs = rel
                    .inputs
                    .into_iter()
                    .map(|input| self.push_to_sources(input, pushdown))
                    .collect();
                rel
            }
        }
    }

    /// Creates an input with `pipeline`'s filter and the given `columns`.
    fn create_input<'e>(
        &self,
        pipeline: &ScanPipeline,
        columns: impl Iterator<Item = &'e Expr>,
    ) -> Input {
        let filter =
            pipeline.filter.iter().map(|condition| pipeline.to_positional(condition)).collect();
        Input {
            filter,
            columns: columns.map(|expr| pipeline.to_positional(expr)).collect(),
            ..self.full_inputs[pipeline.input_index].clone()
        }
    }

    fn create_scan(&mut self, input: Input, columns: Vec<Attribute>) -> LogicalPlan {
        let index =
            self.inputs.iter().position(|existing| *existing == input).unwrap_or_else(|| {
                self.inputs.push(input);
                self.inputs.len() - 1
            });
        Operator::Scan { source: ScanSource::Input(index as u16), columns }.with_inputs([])
    }

    /// Pushes `pipeline` to its owner, which sends the computed columns, or the table columns that
    /// they read if those are smaller or `pushdown` requires it. The card always computes constant
    /// columns, including `_party`.
    fn push_pipeline(&mut self, pipeline: &ScanPipeline, pushdown: PushdownLevel) -> LogicalPlan {
        let (constants, computed): (Vec<_>, Vec<_>) =
            pipeline.columns.iter().cloned().partition(|(id, _)| pipeline.is_constant(*id));
        let referenced: ColumnSet =
            computed.iter().flat_map(|(_, expr)| expr.collect_columns()).collect();
        let mut raw = plan_builder::identity_projection(&pipeline.table_attributes);
        raw.retain(|(id, _)| referenced.contains(id));
        let send_raw = pushdown != PushdownLevel::All
            || compute_row_bytes(&raw) < compute_row_bytes(&computed);
        let sent = if send_raw { raw } else { computed };
        let attrs = sent
            .iter()
            .map(|(id, expr)| Attribute::from_expr(*id, expr, &pipeline.table_attributes))
            .collect();
        let scan =
            self.create_scan(self.create_input(pipeline, sent.iter().map(|(_, expr)| expr)), attrs);
        if send_raw {
            Operator::Project(pipeline.columns.clone()).with_inputs([scan])
        } else {
            plan_builder::add_columns(scan, constants)
        }
    }

    /// Returns the row count to which an owner pads its partial aggregates. The true group count
    /// must not reach the host, so the bound must be public: 3 values per boolean key (with NULL),
    /// or the table's `max_groups`. `None` prevents the pushdown.
    fn get_max_groups(&self, pipeline: &ScanPipeline, keys: &[ColumnId]) -> Option<u64> {
        let mut sent = keys
            .iter()
            .filter(|&&id| !pipeline.is_constant(id))
            .map(|&id| pipeline.get_column(id).ty());
        let by_type = sent.try_fold(1u64, |groups, ty| {
            (ty == Type::Boolean && groups < 1000).then_some(3 * groups)
        });
        by_type
            .or(self.table_limits[usize::from(self.full_inputs[pipeline.input_index].table)]
                .max_groups)
    }

    /// Splits an aggregate into a partial aggregate at each owner and a merge on the card.
    fn push_aggregate(
        &mut self,
        pipelines: &[ScanPipeline],
        keys: &[ColumnId],
        aggregates: &[Aggregate],
    ) -> Option<LogicalPlan> {
        let is_mergeable = |aggregate: &Aggregate| {
            aggregate.function != AggregateFunction::Spread
                && pipelines
                    .iter()
                    .all(|pipeline| aggregate.arg.is_none_or(|arg| !pipeline.is_constant(arg)))
        };
        let limits: Vec<u64> = pipelines
            .iter()
            .map(|pipeline| self.get_max_groups(pipeline, keys))
            .collect::<Option<_>>()?;
        if !aggregates.iter().all(is_mergeable) {
            return None;
        }

        let partial: Vec<_> = aggregates
            .iter()
            .map(|aggregate| Aggregate { id: self.ids.allocate(), ..*aggregate })
            .collect();
        let output_ids = keys.iter().copied().chain(partial.iter().map(|aggregate| aggregate.id));
        let mut sources: Vec<(ColumnId, Vec<ColumnId>)> =
            output_ids.map(|id| (id, Vec::new())).collect();
        let mut branches = Vec::new();
        for (pipeline, limit) in pipelines.iter().zip(limits) {
            let branch_ids: Vec<ColumnId> = sources.iter().map(|_| self.ids.allocate()).collect();
            sources
                .iter_mut()
                .zip(&branch_ids)
                .for_each(|((_, source_ids), &id)| source_ids.push(id));
            let keys = branch_ids
                .iter()
                .zip(keys)
                .map(|(&id, &key)| (id, pipeline.get_column(key).clone()));
            let (constants, sent): (Vec<_>, Vec<_>) =
                keys.partition(|(_, expr)| expr.collect_columns().is_empty());
            let args =
                plan_builder::deduplicate(aggregates.iter().filter_map(|aggregate| aggregate.arg));

            let to_positional_id = |arg| {
                ColumnId(
                    (sent.len() + args.iter().position(|&id| id == arg).unwrap_or_default()) as u32,
                )
            };
            let to_positional = |(aggregate, index): (&Aggregate, usize)| Aggregate {
                id: ColumnId(index as u32),
                function: aggregate.function,
                arg: aggregate.arg.map(to_positional_id),
            };
            let grouping = InputGrouping {
                key_count: sent.len() as u16,
                aggregates: aggregates.iter().zip(sent.len()..).map(to_positional).collect(),
            };
            let columns = || {
                sent.iter()
                    .map(|(_, expr)| expr)
                    .chain(args.iter().map(|&arg| pipeline.get_column(arg)))
            };
            let rows: Vec<_> = columns()
                .zip(0..)
                .map(|(expr, index)| {
                    Attribute::from_expr(ColumnId(index), expr, &pipeline.table_attributes)
                })
                .collect();
            let key_attrs =
                sent.iter().zip(&rows).map(|((id, _), attr)| Some(Attribute { id: *id, ..*attr }));
            let results =
                grouping.aggregates.iter().zip(&branch_ids[branch_ids.len() - aggregates.len()..]);
            let attrs = key_attrs
                .chain(results.map(|(aggregate, &id)| {
                    Aggregate { id, ..*aggregate }.get_attribute(&rows, true)
                }))
                .collect::<Option<_>>()?;

            let input = Input {
                grouping: Some(grouping),
                max_rows: Some(limit),
                ..self.create_input(pipeline, columns())
            };
            branches.push(plan_builder::add_columns(self.create_scan(input, attrs), constants));
        }
        let rel = Operator::Union(sources).with_inputs(branches);
        Some(merge_partials(self.ids, rel, keys.to_vec(), aggregates, &partial, Vec::new()))
    }
}
