//! Secure COUNT and SUM with GROUP BY over several parties' rows.
//!
//! The groups are the cells of a grid. The parties compute additive shares of each measure in each
//! cell, and then reveal to the recipients only the measures that the output needs.

mod algebra;
mod distinct;
mod evaluate;
mod group_dictionary;
mod groups;
mod having;
mod reveal;

pub(crate) use evaluate::AggregateShares;

use crate::exprs::{CompileResult, find_or_push};
use crate::join_expansion::expand_join_terms;
use crate::join_term::JoinTerm;
use algebra::{Polynomial, multiply_polynomials};
use groups::GroupAxis;
use having::Threshold;
use strongroom_protocol::expr::{ColumnId, Expr};
use strongroom_protocol::logical_plan::{
    Aggregate, AggregateFunction, Attribute, LogicalPlan, Operator,
};
use strongroom_protocol::plan::Plan;
use strongroom_protocol::types::Type;

pub(crate) struct SecureAggregate {
    pub join_terms: Vec<JoinTerm>,
    fragments: Vec<AggregateFragment>,
    pub keys: Vec<Attribute>,
    axes: Vec<GroupAxis>,
    /// One polynomial per fragment, for each measure.
    measures: Vec<Vec<Polynomial>>,
    /// The index of the measure that counts a group's rows. `None` without GROUP BY, where the one
    /// group always exists.
    row_count_measure: Option<usize>,
    pub results: Vec<AggregateResult>,
    /// The HAVING conjuncts, for explanations. `thresholds` is their compiled form.
    pub having_conditions: Vec<Expr>,
    thresholds: Vec<Threshold>,
}

/// The rows of a join term that satisfy `condition`. Within them, each of `keys` references a
/// single operand.
struct AggregateFragment {
    join_term_index: usize,
    condition: Polynomial,
    keys: Vec<Expr>,
}

pub(crate) struct AggregateResult {
    pub attribute: Attribute,
    /// `false` if only HAVING references the result. Recipients then get 0 instead of its value.
    pub is_revealed: bool,
    measure: usize,
    /// For a sum, the index of the measure that counts non-NULL inputs. The sum is NULL where that
    /// is 0.
    non_null_measure: Option<usize>,
}

impl SecureAggregate {
    /// `operator` must be an `Operator::Aggregate`.
    pub fn new(plan: &Plan, operator: &LogicalPlan) -> CompileResult<SecureAggregate> {
        let Operator::Aggregate { keys, aggregates } = &operator.operator else {
            unreachable!("`operator` is an Aggregate")
        };
        let grouping = DistinctGrouping::match_input(operator);
        let rows =
            if grouping.is_some() { &operator.inputs[0].inputs[0] } else { &operator.inputs[0] };
        let join_terms = expand_join_terms(plan, rows)?;
        let mut attributes = operator.get_attributes();
        let results = attributes.split_off(keys.len());
        let fragments = split_fragments(&join_terms, &attributes)?;
        let mut secure_aggregate = SecureAggregate {
            axes: groups::build_axes(&join_terms, &fragments, keys.len()),
            join_terms,
            fragments,
            keys: attributes,
            measures: Vec::new(),
            row_count_measure: None,
            results: Vec::new(),
            having_conditions: Vec::new(),
            thresholds: Vec::new(),
        };
        secure_aggregate.row_count_measure =
            (!keys.is_empty()).then(|| secure_aggregate.add_count_measure(None)).transpose()?;
        for (aggregate, attribute) in aggregates.iter().zip(results) {
            let (measure, non_null_measure) = match &grouping {
                Some(grouping) => {
                    secure_aggregate.compile_over_distinct_groups(aggregate, grouping)?
                }
                None => secure_aggregate.compile_function(aggregate, attribute.ty)?,
            };
            secure_aggregate.results.push(AggregateResult {
                attribute,
                is_revealed: true,
                measure,
                non_null_measure,
            });
        }
        Ok(secure_aggregate)
    }

    /// The aggregates that the recipients get.
    pub fn list_revealed_results(&self) -> impl Iterator<Item = &AggregateResult> {
        self.results.iter().filter(|result| result.is_revealed)
    }

    /// Returns the `measure` and `non_null_measure` of `aggregate`.
    fn compile_function(
        &mut self,
        aggregate: &Aggregate,
        ty: Type,
    ) -> CompileResult<(usize, Option<usize>)> {
        match (aggregate.function, aggregate.arg) {
            (AggregateFunction::Count, arg) => Ok((self.add_count_measure(arg)?, None)),
            (AggregateFunction::Sum, Some(arg)) if ty != Type::Double => {
                let sum = self
                    .add_measure(|join_term| join_term.compile_number(join_term.get_column(arg)))?;
                Ok((sum, Some(self.add_count_measure(Some(arg))?)))
            }
            (AggregateFunction::Sum | AggregateFunction::Spread, _) => {
                Err("it sums doubles from several parties' rows, and only exact numbers can be \
                secret-shared; cast them to a decimal"
                    .into())
            }
            (AggregateFunction::Min | AggregateFunction::Max, _) => {
                Err("MIN and MAX over several parties' rows are not supported; count the rows \
                beyond a bound instead"
                    .into())
            }
        }
    }

    /// Like [`SecureAggregate::compile_function`], for an aggregate over a [`DistinctGrouping`].
    fn compile_over_distinct_groups(
        &mut self,
        outer: &Aggregate,
        grouping: &DistinctGrouping,
    ) -> CompileResult<(usize, Option<usize>)> {
        match grouping.find_partial(outer) {
            Some((partial, ty)) => match self.compile_function(partial, ty)? {
                (count, None) => Ok((count, Some(self.add_count_measure(None)?))),
                sum => Ok(sum),
            },
            None => {
                let counts =
                    distinct::compile_distinct_counts(&self.join_terms, grouping.keys, outer.arg)?;
                // The GROUP BY keys are among the distinct columns, so a counted join term has
                // exactly one fragment.
                let terms = self
                    .fragments
                    .iter()
                    .map(|fragment| counts[fragment.join_term_index].clone())
                    .collect();
                Ok((find_or_push(&mut self.measures, terms), None))
            }
        }
    }

    fn add_count_measure(&mut self, arg: Option<ColumnId>) -> CompileResult<usize> {
        self.add_measure(|join_term| {
            arg.map_or(Ok(join_term.make_constant(1)), |arg| {
                join_term.compile_not_null(join_term.get_column(arg))
            })
        })
    }

    /// Adds a measure that sums `compile_row_value` over all rows, and returns its index. Equal
    /// measures are shared.
    fn add_measure(
        &mut self,
        compile_row_value: impl Fn(&JoinTerm) -> CompileResult<Polynomial>,
    ) -> CompileResult<usize> {
        let terms = |fragment: &AggregateFragment| {
            multiply_polynomials(
                &fragment.condition,
                &compile_row_value(&self.join_terms[fragment.join_term_index])?,
            )
        };
        let terms = self.fragments.iter().map(terms).collect::<CompileResult<_>>()?;
        Ok(find_or_push(&mut self.measures, terms))
    }
}

fn split_fragments(
    join_terms: &[JoinTerm],
    keys: &[Attribute],
) -> CompileResult<Vec<AggregateFragment>> {
    let mut fragments = Vec::new();
    for (index, join_term) in join_terms.iter().enumerate() {
        let join_condition = join_term.compile_indicator(
            &Expr::conjunction(join_term.cross_party_conditions.clone()),
            true,
        )?;
        let cases = keys.iter().map(|key| join_term.split_cases(join_term.get_column(key.id)));
        for (when, keys) in join_term.combine_cases(cases)? {
            if keys.iter().any(|key| join_term.find_operand(key).is_none()) {
                return Err("it groups by a value that is computed from the columns of several \
                    parties; group by each party's own"
                    .into());
            }
            fragments.push(AggregateFragment {
                join_term_index: index,
                condition: multiply_polynomials(&join_condition, &when)?,
                keys,
            });
        }
    }
    Ok(fragments)
}

/// The inner grouping by which the planner implements DISTINCT within an aggregate.
struct DistinctGrouping<'a> {
    keys: &'a [ColumnId],
    partials: Vec<(&'a Aggregate, Type)>,
}

impl<'a> DistinctGrouping<'a> {
    /// Matches the input of `operator`, if `operator` only counts that input's groups and merges
    /// its partial aggregates.
    fn match_input(operator: &'a LogicalPlan) -> Option<DistinctGrouping<'a>> {
        let input = &operator.inputs[0];
        let (
            Operator::Aggregate { keys, aggregates },
            Operator::Aggregate { keys: grouping, aggregates: partials },
        ) = (&operator.operator, &input.operator)
        else {
            return None;
        };
        let types =
            input.get_attributes().into_iter().skip(grouping.len()).map(|attribute| attribute.ty);
        let grouping =
            DistinctGrouping { keys: grouping, partials: partials.iter().zip(types).collect() };
        let is_supported = |outer: &Aggregate| match outer.function {
            AggregateFunction::Count => outer.arg.is_none_or(|id| grouping.keys.contains(&id)),
            _ => grouping.find_partial(outer).is_some(),
        };
        let is_finer =
            !grouping.keys.is_empty() && keys.iter().all(|id| grouping.keys.contains(id));
        (is_finer && aggregates.iter().all(is_supported)).then_some(grouping)
    }

    /// Returns the partial aggregate that `outer` merges, and its type.
    fn find_partial(&self, outer: &Aggregate) -> Option<(&'a Aggregate, Type)> {
        let merges = |partial: &Aggregate| {
            let function = if partial.function == AggregateFunction::Count {
                AggregateFunction::Sum
            } else {
                partial.function
            };
            (outer.function, outer.arg) == (function, Some(partial.id))
        };
        self.partials.iter().copied().find(|(partial, _)| merges(partial))
    }
}
