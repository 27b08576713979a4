//! Turns logical operators into pipelines, and executes the blocking ones.

use crate::context::{ExecutionContext, Result};
use crate::distributed::SharedTable;
use crate::join::{self, JoinInput};
use crate::models::ModelRegistry;
use crate::pipeline::Pipeline;
use crate::sort::{self, SortedRows};
use crate::{aggregate, row, window};
use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use strongroom_protocol::block::BlockLayout;
use strongroom_protocol::column::Batch;
use strongroom_protocol::expr::{ColumnId, ColumnSet};
use strongroom_protocol::logical_plan::{
    Attribute, JoinType, LogicalPlan, Operator, ScanSource, SortKey,
};
use strongroom_protocol::plan::Plan;

/// The tables and models that scans resolve to.
#[derive(Clone, Copy)]
pub(crate) struct PhysicalPlanner<'a> {
    pub plan: &'a Plan,
    /// The declared size of each input, in pages.
    pub input_pages: &'a [u32],
    pub models: &'a ModelRegistry,
    /// Tables that other cards or owners wrote, by scan index. This card reads their partition
    /// `partition`.
    pub shared_tables: &'a BTreeMap<u16, SharedTable>,
    pub partition: u16,
    /// The residual plan that replaces a model's training query after its distributed stages.
    pub training_plans: &'a BTreeMap<u16, LogicalPlan>,
    /// The results of the current output's noisy aggregates, as far as they have been computed.
    pub noisy_results: &'a [Pipeline],
}

impl PhysicalPlanner<'_> {
    /// Returns the rows of `rel` with `columns`, which keep their declared attributes, followed by
    /// `extra_columns`.
    pub fn plan_rows(
        self,
        context: &mut ExecutionContext,
        rel: &LogicalPlan,
        columns: &[Attribute],
        extra_columns: &[ColumnId],
    ) -> Result<Pipeline> {
        let ids = columns.iter().map(|attr| attr.id).chain(extra_columns.iter().copied());
        let mut pipeline = self.plan_operator(context, rel, &ids.clone().collect())?.select(ids);
        pipeline.attrs[..columns.len()].copy_from_slice(columns);
        Ok(pipeline)
    }

    /// Returns the training rows of `model`, sorted by value, with `extra_columns` appended.
    pub fn sort_training_rows(
        self,
        context: &mut ExecutionContext,
        model: u16,
        extra_columns: &[ColumnId],
    ) -> Result<SortedRows> {
        let query = &self.plan.models[usize::from(model)].training;
        let pipeline = self.plan_rows(
            context,
            self.training_plans.get(&model).unwrap_or(&query.root),
            &query.get_attributes(),
            extra_columns,
        )?;
        SortedRows::new(
            context,
            pipeline,
            &SortKey::make_total_order(&[], query.columns.iter().copied()),
        )
    }

    /// Returns the rows of `rel`, with those of its columns that are in `needed`.
    pub fn plan_operator(
        self,
        context: &mut ExecutionContext,
        rel: &LogicalPlan,
        needed: &ColumnSet,
    ) -> Result<Pipeline> {
        let sides: Vec<_> =
            rel.inputs.iter().map(|rel| LazyJoinInput { planner: self, rel }).collect();
        let mut read_columns = rel.operator.get_referenced_columns();
        read_columns.extend(needed);
        let pipeline = match &rel.operator {
            Operator::Scan { source, columns } => self.plan_scan(context, *source, columns)?,
            Operator::Filter(conditions) => {
                sides[0].open(context, &read_columns)?.filter(conditions)
            }
            Operator::Project(columns) => {
                sides[0].open(context, &rel.operator.get_referenced_columns())?.project(columns)
            }
            Operator::Join(conditions) => join::build_inner_join(
                context,
                sides.iter().map(|side| side as _).collect(),
                conditions,
                needed,
            )?,
            Operator::BinaryJoin(kind, conditions) => {
                join::build_binary_join(context, *kind, [&sides[0], &sides[1]], conditions, needed)?
            }
            Operator::Aggregate { keys, aggregates } => {
                let input = sides[0].open(context, &rel.operator.get_referenced_columns())?;
                aggregate::build_aggregate(context, input, keys, aggregates)?
            }
            Operator::Union(columns) => {
                let plan_input = |(index, side): (usize, &LazyJoinInput)| {
                    Ok(side
                        .open(context, &read_columns)?
                        .select(columns.iter().map(|(_, from)| from[index])))
                };
                Pipeline::concat(
                    rel.get_attributes(),
                    sides.iter().enumerate().map(plan_input).collect::<Result<_>>()?,
                )
            }
            Operator::SortLimit { order, offset, limit } => {
                let end = limit.map_or(u64::MAX, |limit| offset.saturating_add(limit));
                let input = sides[0].open(context, &read_columns)?;
                sort::build_top_n(
                    context,
                    input,
                    &SortKey::make_total_order(order, []),
                    *offset..end,
                )?
            }
            Operator::Window(functions) => {
                let input = sides[0].open(context, &read_columns)?;
                window::build_window(context, input, functions, needed)?
            }
            Operator::Predict { model, features, columns, reasons, staged } => {
                let rows = sides[0].open(context, &read_columns)?;
                self.models.predict(*model, rows, features, columns, *reasons, *staged)
            }
            Operator::PartitionBySubject(_) => {
                unreachable!("`privacy` evaluates partitioned operators")
            }
        };
        Ok(pipeline.retain_columns(needed))
    }

    pub fn get_input_layout(self, index: u16) -> (BlockLayout, u32) {
        let index = usize::from(index);
        (self.plan.get_input_layout(&self.plan.inputs[index]), self.input_pages[index])
    }

    fn plan_scan(
        self,
        context: &mut ExecutionContext,
        source: ScanSource,
        attrs: &[Attribute],
    ) -> Result<Pipeline> {
        Ok(match source {
            ScanSource::Unit => Pipeline::from_row(Vec::new(), Batch::new(1, [])),
            ScanSource::Input(index) if let Some(shared) = self.shared_tables.get(&index) => {
                shared.scan(context, attrs, self.partition)?
            }
            ScanSource::Input(index) => {
                let (layout, pages) = self.get_input_layout(index);
                Pipeline::from_blocks(attrs, layout, pages, move |context| {
                    context.request_input(index)
                })
            }
            ScanSource::NoisyAggregate(index) => {
                let mut pipeline = self.noisy_results[usize::from(index)].clone();
                pipeline.attrs = attrs.to_vec();
                pipeline
            }
            ScanSource::ModelTable {
                model,
                function: table_function,
                min_group_index: constraint,
            } => self.models.scan_table_function(model, table_function, constraint, attrs),
            ScanSource::CrossValidate { model, folds, reasons, staged } => {
                let rows = self.sort_training_rows(context, model, &[])?.into_pipeline(0..u64::MAX);
                self.models.predict_out_of_fold((model, folds), rows, attrs, reasons, staged)
            }
        })
    }

    /// The estimated row count of `rel`. It affects page accesses, so it uses only declared and
    /// rounded sizes.
    pub fn estimate_rows(self, rel: &LogicalPlan) -> u64 {
        let mut inputs = rel.inputs.iter().map(|input| self.estimate_rows(input));
        match &rel.operator {
            Operator::Scan { source: ScanSource::Input(index), .. }
                if let Some(shared) = self.shared_tables.get(index) =>
            {
                shared.max_rows
            }
            Operator::Scan { source: ScanSource::Input(index), .. } => {
                let (layout, pages) = self.get_input_layout(*index);
                layout.get_max_rows(pages)
            }
            Operator::Scan { source: ScanSource::CrossValidate { model, .. }, .. } => {
                self.estimate_rows(&self.plan.models[usize::from(*model)].training.root)
            }
            Operator::Scan { .. } => 1,
            Operator::Aggregate { keys, .. } if keys.is_empty() => 1,
            Operator::Aggregate { .. } => inputs.sum::<u64>() / 4,
            Operator::SortLimit { limit: Some(limit), .. } => inputs.sum::<u64>().min(*limit),
            Operator::Union(_) | Operator::BinaryJoin(JoinType::Full, _) => {
                inputs.fold(0, u64::saturating_add)
            }
            Operator::BinaryJoin(JoinType::Semi | JoinType::Anti | JoinType::Mark(_), _) => {
                inputs.next().unwrap_or(0)
            }
            _ => inputs.max().unwrap_or(0),
        }
    }
}

struct LazyJoinInput<'a> {
    planner: PhysicalPlanner<'a>,
    rel: &'a LogicalPlan,
}

impl JoinInput for LazyJoinInput<'_> {
    fn estimate_bytes(&self, needed: &ColumnSet) -> u64 {
        let mut attrs = self.rel.get_attributes();
        attrs.retain(|attr| needed.contains(&attr.id));
        // 8 bytes for the row's entry in a hash index.
        self.planner.estimate_rows(self.rel).saturating_mul(row::get_row_bytes(&attrs) as u64 + 8)
    }

    fn open(&self, context: &mut ExecutionContext, needed: &ColumnSet) -> Result<Pipeline> {
        self.planner.plan_operator(context, self.rel, needed)
    }
}
