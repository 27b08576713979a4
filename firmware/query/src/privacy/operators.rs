//! Evaluates the operators between the subject partitions and the noisy aggregate.
//!
//! Every row carries its subject in a last column, [`SUBJECT`], which is added here to the key of
//! every grouping, window and join. A batch holds all the rows of its subjects.

use super::partitions::{SubjectInput, SubjectPartitions};
use crate::context::{ExecutionContext, PageStore, Result};
use crate::join::per_subject::{
    SUBJECT, SharedSide, SubjectJoin, SubjectRangeSink, get_subject_numbers, select_subjects,
};
use crate::memory::MemoryReservation;
use crate::physical_planner::PhysicalPlanner;
use crate::pipeline::{OutputRate, Pipeline, emit_batch};
use crate::{aggregate, window};
use alloc::boxed::Box;
use alloc::rc::Rc;
use alloc::vec;
use alloc::vec::Vec;
use core::cell::Cell;
use core::ops::Range;
use strongroom_noise::SecureRng;
use strongroom_protocol::column::Batch;
use strongroom_protocol::expr::{ColumnId, ColumnSet, Expr, Op};
use strongroom_protocol::link::{JobError, SpillId};
use strongroom_protocol::logical_plan::{
    Attribute, JoinType, LogicalPlan, Operator, find_attribute,
};
use strongroom_protocol::message::Page;
use strongroom_protocol::plan::Query;
use strongroom_protocol::privacy::ContributionLimits;
use strongroom_protocol::privacy::workspace::SubjectWorkspace;
use strongroom_protocol::types::Type;

/// The nominal memory budget for one batch. The checked [`SubjectWorkspace`] bounds what it really
/// takes, so operators never need to spill.
const UNLIMITED_BYTES: usize = 1 << 30;

const SUBJECT_NUMBER: Attribute = Attribute { id: SUBJECT, ty: Type::Int, nullable: false };

/// Upper bounds that do not depend on protected rows.
#[derive(Clone, Copy)]
pub(super) struct SizeBound {
    pub subject_count: u64,
    pub row_count: u64,
}

type BatchFunction = dyn Fn(&mut ExecutionContext, Batch) -> Result<Batch>;

struct SubjectOperator {
    attrs: Vec<Attribute>,
    bound: SizeBound,
    kind: SubjectOperatorKind,
}

enum SubjectOperatorKind {
    /// The index of a [`SubjectInput`].
    Input(usize),
    Unary(Box<SubjectOperator>, Box<BatchFunction>),
    Union(Box<[SubjectOperator; 2]>),
    /// Without a right input, the join holds a table that all subjects share.
    Join(Box<SubjectOperator>, Option<Box<SubjectOperator>>, Box<SubjectJoin>),
}

/// A compiled subtree of the query.
enum CompiledInput {
    /// Rows that have needed no partitioning yet. [`SUBJECT`] holds the subject itself.
    Stream(Pipeline),
    Partitioned(SubjectOperator),
}

pub(super) struct SubjectQuery {
    root: SubjectOperator,
    inputs: Vec<SubjectInput>,
    limits: ContributionLimits,
    workspace: MemoryReservation,
}

/// The rows of a noisy aggregate, which can be scanned any number of times.
pub(super) struct SubjectRows {
    pub bound: SizeBound,
    root: SubjectOperator,
    partitions: SubjectPartitions,
    _workspace: MemoryReservation,
}

impl SubjectQuery {
    /// Computes the unprotected tables that `query` joins. It evaluates no protected row, except in
    /// a join with a table that is too large for memory, and then discards the errors.
    pub fn compile(
        context: &mut ExecutionContext,
        planner: PhysicalPlanner,
        query: &Query,
        limits: ContributionLimits,
    ) -> Result<SubjectQuery> {
        let workspace = context
            .memory
            .reserve_fixed(SubjectWorkspace::measure(&query.root, limits).bytes as usize);
        let mut compiler = SubjectQueryCompiler { planner, limits, inputs: Vec::new() };
        let stage =
            compiler.compile(context, &query.root, &query.columns.iter().copied().collect())?;
        let stage =
            stage.map_rows(|pipeline| select_with_subject(pipeline, query.columns.iter().copied()));
        let root = compiler.partition(context, stage)?;
        Ok(SubjectQuery { root, inputs: compiler.inputs, limits, workspace })
    }

    pub fn partition(
        self,
        context: &mut ExecutionContext,
        rng: &mut SecureRng,
    ) -> Result<SubjectRows> {
        let max_rows = self.limits.max_rows_per_subject as usize;
        let partitions = SubjectPartitions::new(context, self.inputs, max_rows, rng)?;
        Ok(SubjectRows {
            bound: self.root.bound,
            root: self.root,
            partitions,
            _workspace: self.workspace,
        })
    }
}

impl SubjectRows {
    /// Passes `visit` ranges of subject numbers, each with all of those subjects' rows.
    pub fn scan(&self, context: &mut ExecutionContext, visit: &mut SubjectRangeSink) -> Result {
        let mut no_pages = NullPageStore;
        let mut scratch = ExecutionContext::new(&mut no_pages, UNLIMITED_BYTES);
        self.partitions.scan(context, &mut |context, subject_count, inputs| {
            self.root.evaluate(&mut scratch, inputs, 0..subject_count, &mut |_, subjects, batch| {
                visit(context, subjects, batch)
            })
        })
    }
}

impl SubjectOperator {
    /// A join may split `subjects` into several ranges, to bound the size of its batches.
    fn evaluate(
        &self,
        context: &mut ExecutionContext,
        inputs: &[Batch],
        subjects: Range<u32>,
        visit: &mut SubjectRangeSink,
    ) -> Result {
        match &self.kind {
            SubjectOperatorKind::Input(index) => {
                let batch = select_subjects(&inputs[*index], &subjects);
                visit(context, subjects, batch)
            }
            SubjectOperatorKind::Unary(input, function) => {
                input.evaluate(context, inputs, subjects, &mut |context, subjects, batch| {
                    let batch = function(context, batch)?;
                    visit(context, subjects, batch)
                })
            }
            SubjectOperatorKind::Union(sides) => {
                sides[0].evaluate(context, inputs, subjects, &mut |context, subjects, left| {
                    sides[1].evaluate(context, inputs, subjects, &mut |context, subjects, right| {
                        let mut batch = select_subjects(&left, &subjects);
                        batch.append(&right);
                        visit(context, subjects, batch)
                    })
                })
            }
            SubjectOperatorKind::Join(left, right, join) => {
                left.evaluate(context, inputs, subjects, &mut |context, subjects, left| match right
                {
                    None => join.evaluate(context, subjects, &left, None, visit),
                    Some(right) => right.evaluate(
                        context,
                        inputs,
                        subjects,
                        &mut |context, subjects, right| {
                            let left = select_subjects(&left, &subjects);
                            join.evaluate(context, subjects, &left, Some(&right), visit)
                        },
                    ),
                })
            }
        }
    }

    /// Adds the stages that `build` adds to a pipeline. They are compiled once for all batches.
    fn map_rows(self, build: impl FnOnce(Pipeline) -> Pipeline) -> SubjectOperator {
        let next_batch = Rc::new(Cell::new(None));
        let source = next_batch.clone();
        let pipeline = build(Pipeline::new(
            self.attrs.clone(),
            0,
            OutputRate::Unbounded,
            move |context, sink| {
                emit_batch(context, sink, source.take().expect("a batch is set before each run"))
            },
        ));
        self.with_function(pipeline.attrs.clone(), move |context, batch| {
            next_batch.set(Some(batch));
            collect_batch(context, &pipeline)
        })
    }

    /// Adds an operator that needs all of a subject's rows, and returns no more rows than it takes.
    fn map_subjects(
        self,
        attrs: Vec<Attribute>,
        build: impl Fn(&mut ExecutionContext, Pipeline) -> Result<Pipeline> + 'static,
    ) -> SubjectOperator {
        let input_attrs = self.attrs.clone();
        let ids: Vec<ColumnId> = attrs.iter().map(|attr| attr.id).collect();
        self.with_function([attrs, vec![SUBJECT_NUMBER]].concat(), move |context, batch| {
            let row_count = batch.rows as u64;
            let input = Pipeline::new(
                input_attrs.clone(),
                row_count,
                OutputRate::Bounded(row_count),
                move |context, sink| emit_batch(context, sink, batch.clone()),
            );
            let pipeline = select_with_subject(build(context, input)?, ids.iter().copied());
            collect_batch(context, &pipeline)
        })
    }

    fn with_function(
        self,
        attrs: Vec<Attribute>,
        function: impl Fn(&mut ExecutionContext, Batch) -> Result<Batch> + 'static,
    ) -> SubjectOperator {
        SubjectOperator {
            attrs,
            bound: self.bound,
            kind: SubjectOperatorKind::Unary(Box::new(self), Box::new(function)),
        }
    }
}

impl CompiledInput {
    fn map_rows(self, build: impl FnOnce(Pipeline) -> Pipeline) -> CompiledInput {
        match self {
            CompiledInput::Stream(pipeline) => CompiledInput::Stream(build(pipeline)),
            CompiledInput::Partitioned(operator) => {
                CompiledInput::Partitioned(operator.map_rows(build))
            }
        }
    }
}

struct SubjectQueryCompiler<'a> {
    planner: PhysicalPlanner<'a>,
    limits: ContributionLimits,
    inputs: Vec<SubjectInput>,
}

impl SubjectQueryCompiler<'_> {
    /// The rows of `rel`, with those of its columns that are among `needed`, and then the subject.
    fn compile(
        &mut self,
        context: &mut ExecutionContext,
        rel: &LogicalPlan,
        needed: &ColumnSet,
    ) -> Result<CompiledInput> {
        let mut attrs = rel.get_attributes();
        attrs.retain(|attr| needed.contains(&attr.id));
        let ids: Vec<ColumnId> = attrs.iter().map(|attr| attr.id).collect();
        let finish = |pipeline| select_with_subject(pipeline, ids.iter().copied());
        let mut read = rel.operator.get_referenced_columns();
        if !matches!(
            rel.operator,
            Operator::Project(_) | Operator::Aggregate { .. } | Operator::Union(_)
        ) {
            read.extend(needed);
        }
        let first = &rel.inputs[0];
        Ok(match &rel.operator {
            Operator::PartitionBySubject(subject) => CompiledInput::Stream(finish(add_subject(
                self.planner.plan_operator(context, first, &read)?,
                *subject,
            ))),
            Operator::Filter(conditions) => self
                .compile(context, first, &read)?
                .map_rows(|pipeline| finish(pipeline.filter(conditions))),
            Operator::Project(columns) => {
                self.compile(context, first, &read)?.map_rows(|pipeline| {
                    let subject = find_attribute(&pipeline.attrs, SUBJECT)
                        .expect("every stage has the subject");
                    finish(
                        pipeline.project(&[&columns[..], &[(SUBJECT, subject.to_expr())]].concat()),
                    )
                })
            }
            Operator::Predict { model, features, columns, reasons, staged } => {
                let models = self.planner.models;
                self.compile(context, first, &read)?.map_rows(|pipeline| {
                    finish(models.predict(*model, pipeline, features, columns, *reasons, *staged))
                })
            }
            Operator::Aggregate { keys, aggregates } => {
                let keys = [&keys[..], &[SUBJECT]].concat();
                let aggregates = aggregates.clone();
                let input = self.compile_partitioned(context, first, &read)?;
                CompiledInput::Partitioned(input.map_subjects(attrs, move |context, pipeline| {
                    aggregate::build_aggregate(context, pipeline, &keys, &aggregates)
                }))
            }
            Operator::Window(functions) => {
                let mut functions = functions.clone();
                functions.partition.insert(0, SUBJECT);
                let needed = ids.iter().copied().chain([SUBJECT]).collect();
                let input = self.compile_partitioned(context, first, &read)?;
                CompiledInput::Partitioned(input.map_subjects(attrs, move |context, pipeline| {
                    window::build_window(context, pipeline, &functions, &needed)
                }))
            }
            Operator::Union(columns) => self.compile_union(context, rel, columns, attrs)?,
            Operator::Join(conditions) => {
                self.compile_join(context, rel, None, conditions, needed)?
            }
            Operator::BinaryJoin(kind, conditions) => {
                self.compile_join(context, rel, Some(*kind), conditions, needed)?
            }
            Operator::Scan { .. } | Operator::SortLimit { .. } => {
                unreachable!("the privacy check rejects these operators")
            }
        })
    }

    fn compile_partitioned(
        &mut self,
        context: &mut ExecutionContext,
        rel: &LogicalPlan,
        needed: &ColumnSet,
    ) -> Result<SubjectOperator> {
        let stage = self.compile(context, rel, needed)?;
        self.partition(context, stage)
    }

    fn partition(
        &mut self,
        context: &mut ExecutionContext,
        stage: CompiledInput,
    ) -> Result<SubjectOperator> {
        let pipeline = match stage {
            CompiledInput::Partitioned(operator) => return Ok(operator),
            CompiledInput::Stream(pipeline) => pipeline,
        };
        let attrs = [&pipeline.attrs[..pipeline.attrs.len() - 1], &[SUBJECT_NUMBER]].concat();
        let input = SubjectInput::new(context, pipeline)?;
        let bound =
            SizeBound { subject_count: input.max_row_count, row_count: input.max_row_count };
        self.inputs.push(input);
        Ok(SubjectOperator {
            attrs,
            bound,
            kind: SubjectOperatorKind::Input(self.inputs.len() - 1),
        })
    }

    fn compile_union(
        &mut self,
        context: &mut ExecutionContext,
        rel: &LogicalPlan,
        columns: &[(ColumnId, Vec<ColumnId>)],
        attrs: Vec<Attribute>,
    ) -> Result<CompiledInput> {
        let mut union: Option<SubjectOperator> = None;
        for (index, input) in rel.inputs.iter().enumerate() {
            let needed = columns.iter().filter(|(id, _)| find_attribute(&attrs, *id).is_some());
            let sources: Vec<ColumnId> = needed.map(|(_, sources)| sources[index]).collect();
            let mut side =
                self.compile_partitioned(context, input, &sources.iter().copied().collect())?;
            side = side.map_rows(|pipeline| select_with_subject(pipeline, sources));
            side.attrs = [&attrs[..], &[SUBJECT_NUMBER]].concat();
            union = Some(match union {
                None => side,
                Some(first) => SubjectOperator {
                    attrs: side.attrs.clone(),
                    bound: SizeBound {
                        subject_count: first
                            .bound
                            .subject_count
                            .saturating_add(side.bound.subject_count),
                        row_count: first.bound.row_count.saturating_add(side.bound.row_count),
                    },
                    kind: SubjectOperatorKind::Union(Box::new([first, side])),
                },
            });
        }
        Ok(CompiledInput::Partitioned(union.expect("a union has inputs")))
    }

    /// `kind` is `None` for an inner join.
    fn compile_join(
        &mut self,
        context: &mut ExecutionContext,
        rel: &LogicalPlan,
        kind: Option<JoinType>,
        conditions: &[Expr],
        needed: &ColumnSet,
    ) -> Result<CompiledInput> {
        let read = &rel.operator.get_referenced_columns() | needed;
        let max_rows = self.limits.max_rows_per_subject;
        let mut left = self.compile(context, &rel.inputs[0], &read)?;
        if rel.inputs[1].is_partitioned() {
            let left = self.partition(context, left)?;
            let right = self.compile_partitioned(context, &rel.inputs[1], &read)?;
            let join = SubjectJoin::from_partitioned_inputs(
                context,
                kind,
                [&left.attrs, &right.attrs],
                conditions,
                needed,
                max_rows,
            );
            let subject_count = match kind {
                None | Some(JoinType::Semi) => {
                    left.bound.subject_count.min(right.bound.subject_count)
                }
                Some(JoinType::Full) => {
                    left.bound.subject_count.saturating_add(right.bound.subject_count)
                }
                Some(_) => left.bound.subject_count,
            };
            return Ok(create_join(left, Some(right), join, subject_count));
        }
        let right = self.planner.plan_operator(context, &rel.inputs[1], &read)?;
        let mut shared = SharedSide::new(context, kind, right, conditions, needed)?;
        left = left.map_rows(|pipeline| shared.prepare_left(context, pipeline));
        if let CompiledInput::Stream(pipeline) = &left
            && let Some(joined) = shared.join_stream(context, pipeline)?
        {
            return Ok(CompiledInput::Stream(joined));
        }
        let left = self.partition(context, left)?;
        let join = shared.into_join(context, &left.attrs, max_rows);
        let subject_count = left.bound.subject_count;
        Ok(create_join(left, None, join, subject_count))
    }
}

fn create_join(
    left: SubjectOperator,
    right: Option<SubjectOperator>,
    join: SubjectJoin,
    subject_count: u64,
) -> CompiledInput {
    let row_count = join.bound_row_count(left.bound.row_count, subject_count);
    CompiledInput::Partitioned(SubjectOperator {
        attrs: [&join.attrs[..], &[SUBJECT_NUMBER]].concat(),
        bound: SizeBound { subject_count, row_count },
        kind: SubjectOperatorKind::Join(Box::new(left), right.map(Box::new), Box::new(join)),
    })
}

/// Copies the column `subject` to [`SUBJECT`], and drops the rows in which it is NULL.
fn add_subject(mut pipeline: Pipeline, subject: ColumnId) -> Pipeline {
    let subject =
        find_attribute(&pipeline.attrs, subject).expect("a validated plan names known columns");
    if subject.nullable {
        let is_null = Expr::new(Op::IsNull, vec![subject.to_expr()]);
        let is_not_null = is_null.and_then(|is_null| Expr::new(Op::Not, vec![is_null]));
        pipeline = pipeline.filter(is_not_null.as_slice());
    }
    pipeline.append_columns(&[(SUBJECT, subject.to_expr())])
}

fn select_with_subject(
    pipeline: Pipeline,
    columns: impl IntoIterator<Item = ColumnId>,
) -> Pipeline {
    pipeline.select(columns.into_iter().chain([SUBJECT]))
}

fn collect_batch(context: &mut ExecutionContext, pipeline: &Pipeline) -> Result<Batch> {
    let mut result: Option<Batch> = None;
    pipeline.run(context, &mut |_, batch| {
        match &mut result {
            Some(result) => result.append(&batch),
            None => result = Some(batch),
        }
        Ok(())
    })?;
    Ok(result.unwrap_or_else(|| Batch::empty(pipeline.attrs.iter().map(|attr| attr.ty))))
}

/// Orders the rows of `batch` by subject, stably. Returns that order, and where each subject ends.
pub(super) fn order_by_subject(batch: &Batch, subjects: &Range<u32>) -> (Vec<u32>, Vec<u32>) {
    let numbers = get_subject_numbers(batch);
    let mut ends = vec![0u32; subjects.len()];
    for &number in numbers {
        ends[(number as u32 - subjects.start) as usize] += 1;
    }
    ends.iter_mut().fold(0, |start, count| start + core::mem::replace(count, start));
    let mut order = vec![0; batch.rows];
    for (&number, row) in numbers.iter().zip(0..) {
        let end = &mut ends[(number as u32 - subjects.start) as usize];
        order[*end as usize] = row;
        *end += 1;
    }
    (order, ends)
}

/// The page store of a context that never spills.
struct NullPageStore;

impl PageStore for NullPageStore {
    fn request_input(&mut self, _: u16) -> Result {
        Err(JobError::Limit)
    }

    fn request_spill(&mut self, _: SpillId, _: u32, _: u32) -> Result {
        Err(JobError::Limit)
    }

    fn read_page(&mut self) -> Result<&Page> {
        Err(JobError::Limit)
    }

    fn write_page(&mut self, _: SpillId, _: u32, _: &Page) -> Result {
        Err(JobError::Limit)
    }

    fn discard_spill(&mut self, _: SpillId) -> Result {
        Err(JobError::Limit)
    }
}
