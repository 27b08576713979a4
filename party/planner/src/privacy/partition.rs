//! Inserts the subject partitions into the input of a noisy aggregate, and orders its joins around
//! them.
//!
//! The card evaluates everything above a partition for each subject separately. That preserves the
//! SQL's semantics only where an operator has the subject among its keys, so any other plan is
//! rejected.

use super::{PrivacyPlanner, Result};
use crate::optimizer::push_filters;
use crate::sql::expr_builder;
use crate::sql::plan_builder::{self, ProjectionBuilder};
use strongroom_protocol::expr::{ColumnId, ColumnSet, Comparison, Expr, Op};
use strongroom_protocol::logical_plan::{
    JoinType, LogicalPlan, Operator, ScanSource, collect_ids, find_attribute,
};
use strongroom_protocol::privacy::TableProtection;
use strongroom_protocol::types::{Type, Value};

/// How an expression relates to its row's subject.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum SubjectMatch {
    /// It is the subject or NULL.
    Nullable,
    Exact,
}

/// The columns that hold a row's subject.
#[derive(Clone, Default)]
pub(super) struct SubjectColumns {
    exact: ColumnSet,
    nullable: ColumnSet,
    /// The exact columns of the two sides of each full join. One side's are not NULL.
    full_join_sides: Vec<[ColumnSet; 2]>,
}

impl SubjectColumns {
    pub fn classify(&self, expr: &Expr) -> Option<SubjectMatch> {
        match (expr.op(), expr.args()) {
            (Op::Column(id, _), _) if self.exact.contains(id) => Some(SubjectMatch::Exact),
            (Op::Column(id, _), _) if self.nullable.contains(id) => Some(SubjectMatch::Nullable),
            (Op::Cast(to), [from]) if from.ty().fits_within(*to) => self.classify(from),
            (Op::Coalesce, args) => {
                let matches: Vec<_> =
                    args.iter().map(|arg| self.classify(arg)).collect::<Option<_>>()?;
                let columns: ColumnSet = args.iter().filter_map(Expr::as_lossless_column).collect();
                let covers =
                    |sides: &[ColumnSet; 2]| sides.iter().all(|side| !side.is_disjoint(&columns));
                let covers_join = self.full_join_sides.iter().any(covers);
                if covers_join { Some(SubjectMatch::Exact) } else { matches.into_iter().max() }
            }
            (Op::Case, [_, value, otherwise]) if otherwise.as_literal() == Some(&Value::Null) => {
                self.classify(value).map(|_| SubjectMatch::Nullable)
            }
            _ => None,
        }
    }

    fn insert(&mut self, id: ColumnId, subject_match: Option<SubjectMatch>) {
        match subject_match {
            Some(SubjectMatch::Exact) => self.exact.insert(id),
            Some(SubjectMatch::Nullable) => self.nullable.insert(id),
            None => false,
        };
    }

    fn extend(&mut self, other: SubjectColumns) {
        self.exact.extend(other.exact);
        self.nullable.extend(other.nullable);
        self.full_join_sides.extend(other.full_join_sides);
    }

    /// For a side of an outer join that can be missing.
    fn into_nullable(self) -> SubjectColumns {
        SubjectColumns { nullable: &self.exact | &self.nullable, ..SubjectColumns::default() }
    }

    fn has_exact(&self, columns: &[ColumnId]) -> bool {
        columns.iter().any(|id| self.exact.contains(id))
    }

    /// The expression that `condition` equates with the subject, if it is true only in that case.
    fn find_equated<'e>(
        &self,
        condition: &'e Expr,
        is_usable: impl Fn(&Expr) -> bool,
    ) -> Option<&'e Expr> {
        let required = match condition.op() {
            Op::Compare(Comparison::Eq) => SubjectMatch::Nullable,
            Op::NotDistinct => SubjectMatch::Exact,
            _ => return None,
        };
        let [a, b] = condition.args() else { return None };
        let is_link = |(subject, other): &(&Expr, &Expr)| {
            self.classify(subject) >= Some(required) && is_usable(other)
        };
        [(a, b), (b, a)].into_iter().find(is_link).map(|(_, other)| other)
    }

    /// Adds the columns that `conditions` equate with the subject.
    fn add_equated(&mut self, conditions: &[Expr]) {
        for condition in conditions {
            let equated = self
                .find_equated(condition, |other| self.classify(other) != Some(SubjectMatch::Exact));
            let column = equated.and_then(Expr::as_lossless_column);
            self.exact.extend(column);
        }
    }
}

pub(super) struct Partitioned {
    pub rel: LogicalPlan,
    pub subjects: SubjectColumns,
}

impl Partitioned {
    /// Adds the partition, unless `rel` has one. Until then, every exact column is the privacy unit.
    fn ensure_partitioned(mut self) -> Partitioned {
        if !self.rel.is_partitioned() {
            let subject = *self.subjects.exact.first().expect("an open input has its privacy unit");
            self.rel = Operator::PartitionBySubject(subject).with_inputs([self.rel]);
        }
        self
    }
}

const NOT_ON_UNIT: &str = "`epsilon` can join two protected tables only by an equality of their privacy \
    units, since any other join combines the rows of several subjects";

const NOT_PRESERVABLE: &str = "`epsilon` can keep or test unprotected rows against a protected table only by an \
    equality with its privacy unit, since the result would otherwise depend on several subjects; use an inner \
    JOIN, which also returns every group of the unprotected side, or NOT EXISTS in place of NOT IN";

/// Whether each group of `rows` has one subject, under every one of `key_sets`.
pub(crate) fn is_grouped_by_subject(
    planner: &mut PrivacyPlanner,
    rows: &LogicalPlan,
    key_sets: &[Vec<Expr>],
) -> bool {
    planner.partition(push_filters(rows.clone(), Vec::new())).is_ok_and(
        |Partitioned { subjects, .. }| {
            key_sets.iter().all(|keys| {
                keys.iter().any(|key| subjects.classify(key) == Some(SubjectMatch::Exact))
            })
        },
    )
}

impl PrivacyPlanner<'_> {
    /// `rows` reads a protected table, and has had its filters pushed down.
    pub(super) fn partition(&mut self, rows: LogicalPlan) -> Result<Partitioned> {
        if let Some(message) = self.describe_protected_model(&rows) {
            return Err(message);
        }
        let mut partitioned = self.partition_operator(rows)?.ensure_partitioned();
        let mut subjects = Vec::new();
        partitioned.rel.walk(&mut |rel| {
            if let Operator::PartitionBySubject(id) = rel.operator {
                subjects
                    .extend(find_attribute(&rel.get_attributes(), id).map(|attr| attr.to_expr()));
            }
        });
        let types: Vec<Type> = subjects.iter().map(Expr::ty).collect();
        if !types.iter().all(|ty| ty.is_text()) {
            let common = expr_builder::unify_types(subjects).ok().map(|subjects| subjects[0].ty());
            let common = common.filter(|&common| types.iter().all(|ty| ty.fits_within(common)));
            let common = common.ok_or(
                "the privacy units of these tables have types that cannot be compared exactly",
            )?;
            self.cast_subjects(&mut partitioned.rel, common)?;
        }
        Ok(partitioned)
    }

    fn cast_subjects(&mut self, rel: &mut LogicalPlan, ty: Type) -> Result<()> {
        let Operator::PartitionBySubject(subject) = &mut rel.operator else {
            return rel.inputs.iter_mut().try_for_each(|input| self.cast_subjects(input, ty));
        };
        let input = rel.inputs.remove(0);
        let attr =
            find_attribute(&input.get_attributes(), *subject).expect("the subject is a column");
        let mut computed = ProjectionBuilder::new(&input);
        *subject = computed.get_or_add_column(self.ids, &expr_builder::cast(attr.to_expr(), ty)?);
        rel.inputs.push(computed.add_to(input));
        Ok(())
    }

    /// The result has no partition yet if it is row-wise and still has the privacy unit.
    fn partition_operator(&mut self, rel: LogicalPlan) -> Result<Partitioned> {
        let LogicalPlan { operator: node, mut inputs } = rel;
        match node {
            Operator::Scan { source: ScanSource::Input(input), ref columns } => {
                let table = self.plan.inputs[usize::from(input)].table;
                let TableProtection::PrivacyUnit(unit) = self.checker.get_protection(table) else {
                    unreachable!("the binder refuses a table that declares no protection");
                };
                let exact = [columns[unit.0 as usize].id].into();
                return Ok(Partitioned {
                    rel: node.with_inputs([]),
                    subjects: SubjectColumns { exact, ..Default::default() },
                });
            }
            Operator::Join(conditions) => return self.partition_inner_join(inputs, conditions),
            Operator::BinaryJoin(kind, conditions) => {
                return self.partition_binary_join(kind, inputs, conditions);
            }
            Operator::Union(columns) => return self.partition_union(inputs, columns),
            _ => {}
        }
        let mut input = self.partition_operator(inputs.remove(0))?;
        let is_open = !input.rel.is_partitioned();
        match &node {
            Operator::Filter(_) if is_open => {}
            Operator::Filter(conditions) => input.subjects.add_equated(conditions),
            Operator::Project(columns) => return Ok(partition_projection(input, columns.clone())),
            Operator::Aggregate { keys, .. } if !input.subjects.has_exact(keys) => {
                return Err(
                    "below the aggregate that `epsilon` adds noise to, a DISTINCT, a UNION or a \
                    correlated subquery must have the privacy unit among its keys"
                        .into(),
                );
            }
            Operator::Window(window) if !input.subjects.has_exact(&window.partition) => {
                return Err("below the aggregate that `epsilon` adds noise to, a window function must have the \
                    privacy unit in its PARTITION BY"
                    .into());
            }
            Operator::SortLimit { .. } => {
                return Err("below the aggregate that `epsilon` adds noise to, LIMIT and OFFSET would let one \
                    subject's rows displace another's; use row_number() OVER (PARTITION BY the privacy unit …)"
                    .into());
            }
            _ => input = input.ensure_partitioned(),
        }
        Ok(Partitioned { rel: node.with_inputs([input.rel]), subjects: input.subjects })
    }

    fn partition_union(
        &mut self,
        inputs: Vec<LogicalPlan>,
        columns: Vec<(ColumnId, Vec<ColumnId>)>,
    ) -> Result<Partitioned> {
        let mut branches = Vec::new();
        for input in inputs {
            branches.push(match self.checker.is_unprotected(&input) {
                true => (input, None),
                false => self
                    .partition_operator(input)
                    .map(|branch| (branch.rel, Some(branch.subjects)))?,
            });
        }
        let classify = |sources: &[ColumnId]| {
            let protected = branches
                .iter()
                .zip(sources)
                .filter_map(|((_, subjects), id)| Some((subjects.as_ref()?, id)));
            protected
                .map(|(subjects, &id)| subjects.classify(&Expr::column(id, Type::Int)))
                .min()
                .flatten()
        };
        let matches: Vec<_> = columns.iter().map(|(_, sources)| classify(sources)).collect();
        let unit_index =
            matches.iter().position(|&subject_match| subject_match == Some(SubjectMatch::Exact));
        let has_unprotected = branches.iter().any(|(_, subjects)| subjects.is_none());
        let stays_open = unit_index.is_some()
            && !has_unprotected
            && branches.iter().all(|(rel, _)| !rel.is_partitioned());
        let mut subjects = SubjectColumns::default();
        for (index, ((id, _), subject_match)) in columns.iter().zip(matches).enumerate() {
            subjects.insert(
                *id,
                subject_match.filter(|_| !has_unprotected || Some(index) == unit_index),
            );
        }
        let mut inputs = Vec::new();
        for (index, (rel, subjects)) in branches.into_iter().enumerate() {
            inputs.push(match subjects {
                Some(_) if stays_open => rel,
                Some(subjects) => Partitioned { rel, subjects }.ensure_partitioned().rel,
                None => {
                    let unit_index = unit_index.ok_or(
                        "under `epsilon`, a UNION of protected and unprotected rows must select the privacy unit",
                    )?;
                    Operator::PartitionBySubject(columns[unit_index].1[index]).with_inputs([rel])
                }
            });
        }
        Ok(Partitioned { rel: Operator::Union(columns).with_inputs(inputs), subjects })
    }

    /// Partitions unprotected `rows` by an expression that `conditions` equate with the subject of the
    /// `other` side. Returns them unchanged if there is none.
    fn partition_alongside(
        &mut self,
        rows: LogicalPlan,
        other: &SubjectColumns,
        conditions: &[Expr],
    ) -> Partitioned {
        let available = collect_ids(&rows.get_attributes());
        let is_key = |expr: &Expr| {
            !expr.collect_columns().is_empty() && expr.collect_columns().is_subset(&available)
        };
        let Some(key) =
            conditions.iter().find_map(|condition| other.find_equated(condition, is_key))
        else {
            return Partitioned { rel: rows, subjects: SubjectColumns::default() };
        };
        let mut computed = ProjectionBuilder::new(&rows);
        let subject =
            key.as_lossless_column().unwrap_or_else(|| computed.get_or_add_column(self.ids, key));
        Partitioned {
            rel: Operator::PartitionBySubject(subject).with_inputs([computed.add_to(rows)]),
            subjects: SubjectColumns { exact: [subject].into(), ..Default::default() },
        }
    }

    fn partition_binary_join(
        &mut self,
        kind: JoinType,
        mut inputs: Vec<LogicalPlan>,
        conditions: Vec<Expr>,
    ) -> Result<Partitioned> {
        let right = inputs.remove(1);
        let left = inputs.remove(0);
        let [left, right] = if self.checker.is_unprotected(&left) {
            let right = self.partition_operator(right)?.ensure_partitioned();
            [self.partition_alongside(left, &right.subjects, &conditions), right]
        } else {
            let left = self.partition_operator(left)?.ensure_partitioned();
            let right = if self.checker.is_unprotected(&right) {
                self.partition_alongside(right, &left.subjects, &conditions)
            } else {
                let right = self.partition_operator(right)?.ensure_partitioned();
                if !are_linked(&left, &right, &conditions) {
                    return Err(NOT_ON_UNIT.into());
                }
                right
            };
            [left, right]
        };
        if !left.rel.is_partitioned() || (kind == JoinType::Full && !right.rel.is_partitioned()) {
            return Err(NOT_PRESERVABLE.into());
        }
        Ok(create_join(Some(kind), left, right, conditions))
    }

    /// Joins the inputs one at a time, starting from a protected one.
    fn partition_inner_join(
        &mut self,
        inputs: Vec<LogicalPlan>,
        mut conditions: Vec<Expr>,
    ) -> Result<Partitioned> {
        let (unprotected, protected): (Vec<_>, Vec<_>) =
            inputs.into_iter().partition(|input| self.checker.is_unprotected(input));
        let mut unprotected = join_connected(unprotected, &mut conditions);
        let protected = protected
            .into_iter()
            .map(|input| Ok(self.partition_operator(input)?.ensure_partitioned()));
        let mut protected: Vec<Partitioned> = protected.collect::<Result<_>>()?;
        let mut joined = protected.remove(0);
        while !protected.is_empty() || !unprotected.is_empty() {
            let right = if let Some(index) =
                protected.iter().position(|input| are_linked(&joined, input, &conditions))
            {
                protected.remove(index)
            } else if unprotected.is_empty() {
                return Err(NOT_ON_UNIT.into());
            } else {
                let joined_columns = collect_ids(&joined.rel.get_attributes());
                let is_keyed = |input: &LogicalPlan| {
                    has_equality(
                        &joined_columns,
                        &collect_ids(&input.get_attributes()),
                        &conditions,
                    )
                };
                let input = unprotected.remove(unprotected.iter().position(is_keyed).unwrap_or(0));
                self.partition_alongside(input, &joined.subjects, &conditions)
            };
            let visible = &collect_ids(&joined.rel.get_attributes())
                | &collect_ids(&right.rel.get_attributes());
            let applicable = conditions
                .extract_if(.., |condition| condition.collect_columns().is_subset(&visible));
            joined = create_join(None, joined, right, applicable.collect());
        }
        Ok(joined)
    }
}

fn partition_projection(mut input: Partitioned, columns: Vec<(ColumnId, Expr)>) -> Partitioned {
    let is_unit = |expr: &Expr| {
        expr.as_lossless_column().is_some_and(|id| input.subjects.exact.contains(&id))
    };
    let units: ColumnSet =
        columns.iter().filter(|(_, expr)| is_unit(expr)).map(|(id, _)| *id).collect();
    let matches = columns.iter().map(|(id, expr)| (*id, input.subjects.classify(expr)));
    let mut subjects = SubjectColumns::default();
    matches.for_each(|(id, subject_match)| subjects.insert(id, subject_match));
    if units.is_empty() || units != subjects.exact {
        input = input.ensure_partitioned();
    }
    let is_unchanged = |id: &ColumnId| {
        columns.iter().any(|(defined_id, expr)| defined_id == id && expr.as_column() == Some(*id))
    };
    let retain_unchanged = |side: &ColumnSet| side.iter().copied().filter(is_unchanged).collect();
    let sides = input.subjects.full_join_sides.iter();
    subjects.full_join_sides = sides.map(|sides| sides.each_ref().map(retain_unchanged)).collect();
    Partitioned { rel: Operator::Project(columns).with_inputs([input.rel]), subjects }
}

/// Whether `conditions` hold only for rows of one subject.
fn are_linked(left: &Partitioned, right: &Partitioned, conditions: &[Expr]) -> bool {
    let is_right_subject = |expr: &Expr| right.subjects.classify(expr).is_some();
    conditions
        .iter()
        .any(|condition| left.subjects.find_equated(condition, is_right_subject).is_some())
}

fn has_equality(left: &ColumnSet, right: &ColumnSet, conditions: &[Expr]) -> bool {
    conditions.iter().any(|condition| {
        let columns = condition.collect_columns();
        matches!(condition.op(), Op::Compare(Comparison::Eq) | Op::NotDistinct)
            && !columns.is_disjoint(left)
            && !columns.is_disjoint(right)
            && columns.iter().all(|id| left.contains(id) || right.contains(id))
    })
}

/// Joins the `inputs` that equalities connect, and removes the conditions that it applies.
fn join_connected(mut inputs: Vec<LogicalPlan>, conditions: &mut Vec<Expr>) -> Vec<LogicalPlan> {
    let mut components = Vec::new();
    while !inputs.is_empty() {
        let mut component = vec![inputs.remove(0)];
        let mut columns = collect_ids(&component[0].get_attributes());
        while let Some(index) = inputs.iter().position(|input| {
            has_equality(&columns, &collect_ids(&input.get_attributes()), conditions)
        }) {
            columns.extend(collect_ids(&inputs[index].get_attributes()));
            component.push(inputs.remove(index));
        }
        let local_conditions = conditions
            .extract_if(.., |condition| condition.collect_columns().is_subset(&columns))
            .collect();
        components.push(match component.len() {
            1 => plan_builder::filter(component.remove(0), local_conditions),
            _ => Operator::Join(local_conditions).with_inputs(component),
        });
    }
    components
}

/// `kind` is `None` for an inner join. The card compares the subjects itself, so a condition that
/// does only that is dropped.
fn create_join(
    kind: Option<JoinType>,
    left: Partitioned,
    right: Partitioned,
    mut conditions: Vec<Expr>,
) -> Partitioned {
    let is_exact = |subjects: &SubjectColumns, expr: &Expr| {
        subjects.classify(expr) == Some(SubjectMatch::Exact)
    };
    conditions.retain(|condition| {
        let equated =
            left.subjects.find_equated(condition, |other| is_exact(&right.subjects, other));
        equated.is_none() || !condition.args().iter().any(|arg| is_exact(&left.subjects, arg))
    });
    let mut subjects = left.subjects;
    match kind {
        None => {
            subjects.extend(right.subjects);
            subjects.add_equated(&conditions);
        }
        Some(JoinType::Left) => subjects.extend(right.subjects.into_nullable()),
        Some(JoinType::Full) => {
            let sides = [subjects.exact.clone(), right.subjects.exact.clone()];
            subjects.extend(right.subjects);
            subjects = SubjectColumns { full_join_sides: vec![sides], ..subjects.into_nullable() };
        }
        Some(JoinType::Semi | JoinType::Anti | JoinType::Mark(_)) => {}
    }
    let node = match kind {
        None => Operator::Join(conditions),
        Some(kind) => Operator::BinaryJoin(kind, conditions),
    };
    Partitioned { rel: node.with_inputs([left.rel, right.rel]), subjects }
}
