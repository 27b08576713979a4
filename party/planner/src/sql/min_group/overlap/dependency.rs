//! Enforces the functional dependency from a row of one table, the source, to the group keys.
//!
//! A column is *determined* if all rows that derive from one source row have one value in it. The
//! determined columns are inferred bottom-up. If they include the keys, nothing is added to the plan.
//!
//! Otherwise the card partitions the rows by determined columns, and raises a data error if a
//! partition has two values of the keys. All rows that derive from one source row are in one
//! partition, so without an error they are in one group. That holds for any set of determined
//! columns; a larger set only avoids errors between different source rows.

use crate::contract::Contract;
use crate::lineage::{get_row_inputs, is_null_extended, iter_equalities, strip_injective_casts};
use crate::sql::error::Result;
use crate::sql::expr_builder;
use crate::sql::min_group::{TableReference, reject_construct};
use crate::sql::plan_builder::{self, ColumnIdAllocator, ProjectionBuilder};
use strongroom_protocol::expr::{ColumnId, ColumnSet, Comparison, Expr, Op};
use strongroom_protocol::logical_plan::{JoinType, LogicalPlan, Operator, ScanSource, collect_ids};
use strongroom_protocol::types::Type;
use strongroom_protocol::window::{FrameAggregate, WindowFrame, WindowFunction, WindowSpec};

/// How the rows of an operator depend on the source's rows.
#[derive(Default)]
pub(super) struct FunctionalDependencies {
    determined: ColumnSet,
    /// Whether one source row can have several rows here. If not, every column is determined.
    is_repeated: bool,
    /// The determined columns that influence the other columns. The check partitions by these.
    determinants: ColumnSet,
    /// A column that is NULL in exactly the rows to which an outer join matched no source row.
    match_marker: Option<ColumnId>,
}

impl FunctionalDependencies {
    /// Records an operation on `columns`, and returns whether its result is determined.
    fn record_read(&mut self, columns: &ColumnSet) -> bool {
        let is_determined = columns.is_subset(&self.determined);
        if !is_determined {
            self.determinants.extend(columns & &self.determined);
        }
        is_determined
    }

    /// Adds the columns that `conditions` equate with a determined value.
    fn apply_equalities(&mut self, conditions: &[Expr]) {
        for [value, column] in iter_equalities(conditions) {
            if value.collect_columns().is_subset(&self.determined) {
                self.determined.extend(strip_injective_casts(column));
            }
        }
    }
}

pub(super) struct DependencyEnforcer<'a> {
    pub contract: &'a Contract,
    pub references: &'a [TableReference],
    pub source: &'a TableReference,
    pub subject_columns: &'a ColumnSet,
    pub ids: &'a mut ColumnIdAllocator,
    /// Whether the traversal is below an aggregation in a view or subquery.
    pub is_nested: bool,
    pub has_added_check: bool,
}

impl DependencyEnforcer<'_> {
    /// Makes `keys` determined in `rows`, by adding a check if they are not already.
    pub fn enforce_dependency(
        &mut self,
        rows: &mut LogicalPlan,
        keys: &[Expr],
    ) -> Result<FunctionalDependencies> {
        let key_columns = keys.iter().flat_map(Expr::collect_columns).collect();
        let dependencies = self.infer_dependencies(rows, &key_columns)?;
        let varying_keys: Vec<&Expr> = keys
            .iter()
            .filter(|key| !key.collect_columns().is_subset(&dependencies.determined))
            .collect();
        if varying_keys.is_empty() {
            return Ok(dependencies);
        }
        let mut partition = &(&dependencies.determinants | &key_columns) & &dependencies.determined;
        partition.extend(dependencies.match_marker);
        let mut window = WindowSpec::new(partition.into_iter().collect(), Vec::new());
        let mut computed = ProjectionBuilder::new(rows);
        let mut comparisons = Vec::new();
        for key in varying_keys {
            let key_id = computed.get_or_add_column(self.ids, key);
            let first_id = self.ids.allocate();
            let frame = WindowFrame::Rows([None, Some(0)]);
            window.calls.push((
                first_id,
                WindowFunction::Framed(FrameAggregate::First, Some(key_id), frame),
            ));
            let [current, first] = [key_id, first_id].map(|id| Expr::column(id, key.ty()));
            comparisons.push(expr_builder::not_distinct(current, first)?);
        }
        let mut is_valid = Expr::conjunction(comparisons);
        if let Some(marker) = dependencies.match_marker {
            let is_unmatched = expr_builder::is_null(Expr::column(marker, Type::Boolean))?;
            is_valid = expr_builder::combine_conditions(Op::Or, [is_unmatched, is_valid])?;
        }
        let group_count =
            expr_builder::case([(is_valid, expr_builder::int(1))], expr_builder::int(2))?;
        let group_count = expr_builder::cast(group_count, Type::BigInt)?;
        let check = expr_builder::call(Op::Once, [Expr::boolean(true), group_count])?;
        let input = computed.add_to(std::mem::replace(rows, plan_builder::unit()));
        *rows = plan_builder::filter(Operator::Window(window).with_inputs([input]), vec![check]);
        self.has_added_check = true;
        Ok(dependencies)
    }

    /// `key_columns` are the columns of `rel` that the group keys are computed from.
    fn infer_dependencies(
        &mut self,
        rel: &mut LogicalPlan,
        key_columns: &ColumnSet,
    ) -> Result<FunctionalDependencies> {
        let mut dependencies = if self.source.is_produced_by(rel) {
            FunctionalDependencies {
                determinants: self.subject_columns.clone(),
                ..FunctionalDependencies::default()
            }
        } else {
            // A decorrelated subquery can hold a copy of the source, but only in a later input.
            let input_index = rel.inputs.iter().position(|input| self.source.is_read_by(input));
            match (&rel.operator, input_index) {
                (Operator::Union(_), _) | (_, None) => {
                    return reject_construct("a UNION of the subjects' rows with other rows");
                }
                (Operator::Aggregate { keys, .. }, _) => {
                    let keys = keys.iter().copied().collect();
                    self.infer_aggregate(&mut rel.inputs[0], &keys, key_columns)?
                }
                (Operator::Project(_), _) => self.infer_projection(rel, key_columns)?,
                (
                    Operator::Join(_) | Operator::BinaryJoin(JoinType::Left | JoinType::Full, _),
                    Some(index),
                )
                | (Operator::BinaryJoin(..), Some(index @ 1)) => {
                    self.infer_join(rel, index, key_columns)?
                }
                _ => self.infer_row_preserving(rel, key_columns)?,
            }
        };
        let columns = collect_ids(&rel.get_attributes());
        dependencies.determinants.retain(|id| columns.contains(id));
        dependencies.determined =
            if dependencies.is_repeated { &dependencies.determined & &columns } else { columns };
        Ok(dependencies)
    }

    /// An aggregation discards the columns that distinguish source rows, so the dependency is
    /// enforced on its `input`, for those of its `keys` that `key_columns` depend on.
    fn infer_aggregate(
        &mut self,
        input: &mut LogicalPlan,
        keys: &ColumnSet,
        key_columns: &ColumnSet,
    ) -> Result<FunctionalDependencies> {
        let enforced = if key_columns.is_subset(keys) { key_columns } else { keys };
        let attrs = input.get_attributes().into_iter().filter(|attr| enforced.contains(&attr.id));
        let enforced_keys: Vec<Expr> = attrs.map(|attr| attr.to_expr()).collect();
        let was_nested = std::mem::replace(&mut self.is_nested, true);
        let input_dependencies = self.enforce_dependency(input, &enforced_keys)?;
        self.is_nested = was_nested;
        let determined = &(keys & &input_dependencies.determined) | enforced;
        Ok(FunctionalDependencies {
            is_repeated: determined != *keys,
            determinants: determined.clone(),
            determined,
            match_marker: None,
        })
    }

    fn infer_projection(
        &mut self,
        rel: &mut LogicalPlan,
        key_columns: &ColumnSet,
    ) -> Result<FunctionalDependencies> {
        let Operator::Project(columns) = &mut rel.operator else {
            unreachable!("`rel` is a projection")
        };
        let key_definitions = columns.iter().filter(|(id, _)| key_columns.contains(id));
        let input_key_columns =
            key_definitions.flat_map(|(_, expr)| expr.collect_columns()).collect();
        let mut dependencies = self.infer_dependencies(&mut rel.inputs[0], &input_key_columns)?;
        if let Some(marker) = dependencies.match_marker {
            columns.push((marker, Expr::column(marker, Type::Boolean)));
        }
        let determined_columns =
            columns.iter().filter(|(_, expr)| dependencies.record_read(&expr.collect_columns()));
        dependencies.determined = determined_columns.map(|(id, _)| *id).collect();
        Ok(dependencies)
    }

    /// For an operator that outputs each row of its first input at most once, with added columns.
    fn infer_row_preserving(
        &mut self,
        rel: &mut LogicalPlan,
        key_columns: &ColumnSet,
    ) -> Result<FunctionalDependencies> {
        let input_columns = collect_ids(&rel.inputs[0].get_attributes());
        let added_columns = &collect_ids(&rel.get_attributes()) - &input_columns;
        let read_columns = &rel.operator.get_referenced_columns() & &input_columns;
        let mut input_key_columns = key_columns & &input_columns;
        if !key_columns.is_disjoint(&added_columns) {
            input_key_columns.extend(&read_columns);
        }
        let mut dependencies = self.infer_dependencies(&mut rel.inputs[0], &input_key_columns)?;
        match &rel.operator {
            Operator::Filter(conditions) => {
                for condition in conditions {
                    dependencies.record_read(&condition.collect_columns());
                }
            }
            // A window function can differ between rows that are equal in every column.
            Operator::Window(_) => dependencies.determinants.extend(read_columns),
            _ => {
                if dependencies.record_read(&read_columns) {
                    dependencies.determined.extend(added_columns);
                }
            }
        }
        Ok(dependencies)
    }

    /// For a join that reads the source in input `source_index`.
    fn infer_join(
        &mut self,
        rel: &mut LogicalPlan,
        source_index: usize,
        key_columns: &ColumnSet,
    ) -> Result<FunctionalDependencies> {
        let conditions: Vec<Expr> = rel.operator.exprs().into_iter().cloned().collect();
        let condition_columns = rel.operator.get_referenced_columns();
        let source_columns = collect_ids(&rel.inputs[source_index].get_attributes());
        let mut input_key_columns = key_columns & &source_columns;
        if !key_columns.is_subset(&source_columns) {
            input_key_columns.extend(&condition_columns & &source_columns);
        }
        let source_input = &mut rel.inputs[source_index];
        let mut dependencies = self.infer_dependencies(source_input, &input_key_columns)?;
        if is_null_extended(&rel.operator, source_index) && dependencies.match_marker.is_none() {
            let marker = self.ids.allocate();
            let input = std::mem::replace(source_input, plan_builder::unit());
            *source_input = plan_builder::add_columns(input, vec![(marker, Expr::boolean(true))]);
            dependencies.match_marker = Some(marker);
        }
        for condition in &conditions {
            dependencies.record_read(&condition.collect_columns());
        }

        // An input is determined if a determined key selects at most one of its rows. In an outer
        // join, whether that row matches must be determined too.
        let is_inner =
            matches!(rel.operator, Operator::Join(_) | Operator::BinaryJoin(JoinType::Semi, _));
        let has_determined_match =
            is_inner || (&condition_columns & &source_columns).is_subset(&dependencies.determined);
        let mut repeating_inputs: Vec<&LogicalPlan> = rel.inputs.iter().collect();
        repeating_inputs.remove(source_index);
        for _ in 0..repeating_inputs.len() {
            if is_inner {
                dependencies.apply_equalities(&conditions);
            }
            repeating_inputs.retain(|input| {
                let key = find_lookup_key(&conditions, &dependencies.determined);
                let is_determined = has_determined_match && self.is_unique(input, &key);
                if is_determined {
                    dependencies.determined.extend(collect_ids(&input.get_attributes()));
                }
                !is_determined
            });
        }
        dependencies.is_repeated |= !repeating_inputs.is_empty();
        if get_row_inputs(rel).len() <= source_index {
            // A semi join drops the source's columns, and only their equals remain.
            dependencies.determinants = &condition_columns & &dependencies.determined;
            dependencies.match_marker = None;
        }
        for input in repeating_inputs {
            self.reject_constant_cross_join(input, &conditions, key_columns)?;
        }
        Ok(dependencies)
    }

    /// Rejects `input` if it has only constant rows, and `conditions` have no equality with it.
    fn reject_constant_cross_join(
        &self,
        input: &LogicalPlan,
        conditions: &[Expr],
        key_columns: &ColumnSet,
    ) -> Result<()> {
        let mut is_constant = true;
        input.walk(&mut |operator| {
            is_constant &=
                !matches!(operator.operator, Operator::Scan { source, .. } if source != ScanSource::Unit);
        });
        let columns = collect_ids(&input.get_attributes());
        let has_equality = iter_equalities(conditions).any(|[column, value]| {
            strip_injective_casts(column).is_some_and(|id| columns.contains(&id))
                && value.collect_columns().is_disjoint(&columns)
        });
        // A nested aggregation merges the copies again unless the keys distinguish them. The binder
        // itself makes such copies for several DISTINCT aggregates.
        let is_merged = self.is_nested && key_columns.is_disjoint(&columns);
        if is_constant && !has_equality && !is_merged {
            return reject_construct(
                "a cross join with constants, or grouping sets in a subquery, since a row could \
                 count in two groups; compute the group with CASE",
            );
        }
        Ok(())
    }

    /// Whether no two rows of `rel` have the same non-NULL values in the columns of `key`.
    fn is_unique(&self, rel: &LogicalPlan, key: &ColumnSet) -> bool {
        if let Some(reference) =
            self.references.iter().find(|reference| reference.is_produced_by(rel))
        {
            let unique = &self.contract.table_limits[usize::from(reference.table)].unique;
            return unique.as_ref().is_some_and(|indexes| {
                indexes.iter().all(|&index| key.contains(&reference.columns[index]))
            });
        }
        match (&rel.operator, get_row_inputs(rel)) {
            (Operator::Aggregate { keys, .. }, _) => keys.iter().all(|id| key.contains(id)),
            (
                Operator::Scan { source: ScanSource::Unit, .. }
                | Operator::SortLimit { limit: Some(..=1), .. },
                _,
            ) => true,
            (Operator::Project(columns), [input]) => {
                let definitions = columns.iter().filter(|(id, _)| key.contains(id));
                self.is_unique(input, &definitions.filter_map(|(_, e)| e.as_column()).collect())
            }
            // VALUES with one row is a union of one input.
            (Operator::Union(_), [input]) => self.is_unique(input, &ColumnSet::new()),
            (_, [input]) => self.is_unique(input, key),
            _ => false,
        }
    }
}

/// Returns the columns that `conditions` compare by `=` with an expression over `determined`.
/// `IS NOT DISTINCT FROM` does not qualify, since a `unique` column can have several NULLs.
fn find_lookup_key(conditions: &[Expr], determined: &ColumnSet) -> ColumnSet {
    conditions
        .iter()
        .filter(|condition| *condition.op() == Op::Compare(Comparison::Eq))
        .flat_map(|condition| iter_equalities(std::slice::from_ref(condition)))
        .filter(|[value, _]| value.collect_columns().is_subset(determined))
        .filter_map(|[_, column]| strip_injective_casts(column))
        .collect()
}
