//! Binds an output with an `epsilon`. Each grouping that combines subjects becomes a request for the
//! privacy pass, and a scan of its results.

use super::binder::Binder;
use super::error::{Result, SqlError};
use super::expr::ExpressionBinder;
use super::expr_builder;
use super::grouping_sets::GroupByClause;
use super::plan_builder::{self, find_free_columns};
use super::select::PostAggregation;
use crate::contract::{NoiseSpec, OutputSpec, ReleaseSpec};
use crate::privacy::{
    AggregateRequest, PrivacyPlanner, StatisticCall, StatisticFunction, is_grouped_by_subject,
};
use sqlparser::ast::{self, Spanned};
use sqlparser::tokenizer::Span;
use strongroom_protocol::expr::{ColumnId, ColumnSet, Expr};
use strongroom_protocol::logical_plan::{
    Attribute, LogicalPlan, Operator, ScanSource, collect_ids,
};
use strongroom_protocol::plan::{Output, Plan};
use strongroom_protocol::privacy::{SubjectChecker, TableProtection};
use strongroom_protocol::types::{Type, Value};

/// The binder's state within such an output.
pub(super) struct NoisyScope {
    recipients: Vec<u16>,
    requests: Vec<AggregateRequest>,
    /// The contract item, SELECT span and grouping set index of each request. A view that is
    /// referenced twice has one request, so it gets the same noise and consumes budget once.
    locations: Vec<(String, Span, usize)>,
}

/// An aggregate call, represented by column `id` until its grouping is known to need noise or not.
pub(super) struct DeferredCall {
    pub id: ColumnId,
    /// `Err` has the function's name if it has no noisy form.
    noisy: std::result::Result<StatisticCall, String>,
    /// Its result in a grouping by subject, or of unprotected rows.
    pub exact: Expr,
    span: Span,
}

/// The groups, and the column of each key with its expression.
type NoisyGroups = (LogicalPlan, Vec<(ColumnId, Expr)>);

impl ExpressionBinder<'_, '_> {
    /// Within a noisy output, returns a column for a call whose `exact` result has been bound.
    /// `function` is `None` if it has no noisy form.
    pub(super) fn defer_call(
        &mut self,
        call: &ast::Function,
        function: Option<StatisticFunction>,
        argument: Option<Expr>,
        exact: Expr,
    ) -> Expr {
        if self.binder.noisy.is_none() {
            return exact;
        }
        let result_type = exact.ty();
        let noisy = function.map(|function| StatisticCall { function, argument, result_type });
        let noisy = noisy.ok_or_else(|| call.name.to_string());
        let calls = &mut self.extracted.deferred_calls;
        let existing = calls
            .iter()
            .find(|other| other.noisy == noisy && (noisy.is_ok() || other.exact == exact));
        let id = existing.map(|other| other.id).unwrap_or_else(|| {
            let id = self.binder.ids.allocate();
            self.binder
                .normalization
                .record_selected_value(&Expr::column(id, result_type), Some(&exact));
            calls.push_mut(DeferredCall { id, noisy, exact, span: call.span() }).id
        });
        Expr::column(id, result_type)
    }
}

pub(super) fn find_statistic_function(name: &str, is_distinct: bool) -> Option<StatisticFunction> {
    let is_sample = !name.ends_with("_pop");
    Some(match (name, is_distinct) {
        ("count", true) => StatisticFunction::CountDistinct,
        ("count", false) => StatisticFunction::Count,
        ("sum", false) => StatisticFunction::Sum,
        ("avg", false) => StatisticFunction::Average,
        ("variance" | "var_samp" | "var_pop", _) => StatisticFunction::Variance { is_sample },
        ("stddev" | "stddev_samp" | "stddev_pop", _) => {
            StatisticFunction::StandardDeviation { is_sample }
        }
        _ => return None,
    })
}

impl Binder<'_> {
    pub(super) fn bind_noisy_output(
        &mut self,
        spec: &OutputSpec,
        noise: NoiseSpec,
    ) -> Result<Output> {
        self.noisy = Some(NoisyScope {
            recipients: spec.to.clone(),
            requests: Vec::new(),
            locations: Vec::new(),
        });
        let output = self.bind_output(&OutputSpec { release: ReleaseSpec::Rows, ..spec.clone() });
        let scope = self.noisy.take().expect("the scope was set above");
        let plan = self.create_partial_plan();
        let mut planner = PrivacyPlanner::new(self.contract, &plan, &spec.to, &mut self.ids);
        planner
            .rewrite(output?, &scope.requests, noise)
            .map_err(|message| SqlError::from(message).render_in_output(self.contract, spec))
    }

    /// What the privacy checker reads of the plan so far.
    fn create_partial_plan(&self) -> Plan {
        Plan {
            tables: self.contract.tables.clone(),
            inputs: self.inputs.clone(),
            models: self.models.clone(),
            privacy: self.contract.privacy.clone(),
            ..Plan::default()
        }
    }

    /// In a noisy output, rejects a table that is neither public nor has a privacy unit.
    pub(super) fn check_protection(&self, table: u16) -> Result<()> {
        let Some(scope) = &self.noisy else { return Ok(()) };
        let plan = self.create_partial_plan();
        if SubjectChecker::new(&plan, &scope.recipients).get_protection(table)
            != TableProtection::Undeclared
        {
            return Ok(());
        }
        let name = &plan.tables[usize::from(table)].name;
        Err(format!(
            "an `epsilon` output reads table `{name}`, so under [tables.{name}] add privacy_unit = \"COLUMN\" for the \
             column that identifies a person, or public = true if the recipients may see all of it"
        )
        .into())
    }

    /// Returns `None` unless this grouping combines the protected rows of several subjects.
    pub(super) fn group_with_noise(
        &mut self,
        rows: &LogicalPlan,
        grouping: &GroupByClause,
        post_aggregation: &mut PostAggregation,
        exact_results: &ColumnSet,
        select: &ast::Select,
    ) -> Result<Option<NoisyGroups>> {
        let key_sets: Vec<Vec<Expr>> = grouping.get_key_sets();
        if !self.needs_noise(rows, &key_sets, &post_aggregation.extracted.deferred_calls) {
            return Ok(None);
        }
        if post_aggregation
            .exprs_mut()
            .any(|expr| !expr.collect_columns().is_disjoint(exact_results))
        {
            return Err(
                "`epsilon` cannot be combined with an estimate of a disguised column".into()
            );
        }
        let deferred_calls = std::mem::take(&mut post_aggregation.extracted.deferred_calls);
        let calls: Vec<StatisticCall> =
            deferred_calls.iter().map(get_noisy_call).collect::<Result<_>>()?;
        let keys: Vec<(ColumnId, Expr)> =
            grouping.keys.iter().map(|key| (self.ids.allocate(), key.clone())).collect();
        keys.iter().for_each(|(id, key)| {
            self.normalization.record_selected_value(&Expr::column(*id, key.ty()), Some(key))
        });

        // Each grouping set is a separate request, so a total includes the subjects of suppressed
        // groups.
        let result_ids =
            keys.iter().map(|(id, _)| *id).chain(deferred_calls.iter().map(|call| call.id));
        let result_ids =
            result_ids.chain(post_aggregation.extracted.groupings.iter().map(|(id, _)| *id));
        let mut union: Vec<(ColumnId, Vec<ColumnId>)> =
            result_ids.map(|id| (id, Vec::new())).collect();
        let mut branches = Vec::new();
        for (set_index, set_keys) in key_sets.into_iter().enumerate() {
            self.count_operators(2)?;
            let types =
                set_keys.iter().map(Expr::ty).chain(calls.iter().map(|call| call.result_type));
            let attrs: Vec<Attribute> =
                types.map(|ty| Attribute { id: self.ids.allocate(), ty, nullable: true }).collect();
            let select_key = |key: &Expr| match set_keys.iter().position(|other| other == key) {
                Some(index) => attrs[index].to_expr(),
                None => expr_builder::literal(Value::Null, key.ty()),
            };
            let mut exprs: Vec<Expr> = grouping.keys.iter().map(select_key).collect();
            exprs.extend(attrs[set_keys.len()..].iter().map(Attribute::to_expr));
            for (_, arguments) in &post_aggregation.extracted.groupings {
                let bits =
                    grouping.compute_bits(&expr_builder::int(set_index as i32), arguments)?;
                exprs.push(expr_builder::cast(bits, Type::Int)?);
            }
            let columns = union
                .iter_mut()
                .zip(exprs)
                .map(|((_, sources), expr)| (*sources.push_mut(self.ids.allocate()), expr));
            let projection = Operator::Project(columns.collect());
            let request =
                AggregateRequest { rows: rows.clone(), keys: set_keys, calls: calls.clone() };
            let source = ScanSource::NoisyAggregate(self.add_request(request, select, set_index));
            branches.push(
                projection.with_inputs([Operator::Scan { source, columns: attrs }.with_inputs([])]),
            );
        }
        Ok(Some((Operator::Union(union).with_inputs(branches), keys)))
    }

    /// Whether a grouping combines the protected rows of several subjects. A correlated subquery
    /// needs no noise: after decorrelation it is either grouped by subject or rejected.
    fn needs_noise(
        &mut self,
        rows: &LogicalPlan,
        key_sets: &[Vec<Expr>],
        calls: &[DeferredCall],
    ) -> bool {
        let Some(scope) = &self.noisy else { return false };
        let available = collect_ids(&rows.get_attributes());
        let arguments = calls.iter().filter_map(|call| call.noisy.as_ref().ok()?.argument.as_ref());
        let is_correlated = !find_free_columns(rows).is_empty()
            || key_sets
                .iter()
                .flatten()
                .chain(arguments)
                .any(|expr| !expr.collect_columns().is_subset(&available));
        let plan = self.create_partial_plan();
        if is_correlated || SubjectChecker::new(&plan, &scope.recipients).is_unprotected(rows) {
            return false;
        }
        let planner =
            &mut PrivacyPlanner::new(self.contract, &plan, &scope.recipients, &mut self.ids);
        !is_grouped_by_subject(planner, rows, key_sets)
    }

    /// Returns the request's index.
    fn add_request(
        &mut self,
        request: AggregateRequest,
        select: &ast::Select,
        set_index: usize,
    ) -> u16 {
        let location = (self.get_current_item(), select.select_token.0.span, set_index);
        let scope = self.noisy.as_mut().expect("the output is noisy");
        let index =
            scope.locations.iter().position(|other| *other == location).unwrap_or_else(|| {
                scope.locations.push(location);
                scope.requests.push(request);
                scope.requests.len() - 1
            });
        index as u16
    }
}

fn get_noisy_call(call: &DeferredCall) -> Result<StatisticCall> {
    let message = match &call.noisy {
        Ok(StatisticCall {
            function: StatisticFunction::Quantile(_),
            argument: Some(value),
            ..
        }) if !value.ty().is_number() => {
            format!("under `epsilon`, a percentile takes a number, and this is {}", value.ty())
        }
        Ok(noisy) => return Ok(noisy.clone()),
        Err(name) => format!(
            "`epsilon` cannot add noise to this call of `{name}` over several subjects; use COUNT, COUNT(DISTINCT \
             the privacy unit), SUM, AVG, a variance, a standard deviation or a percentile"
        ),
    };
    Err(SqlError::from(message).with_span(|| call.span))
}

/// Adds the exact results of `calls` to `groups`.
pub(super) fn add_exact_results(groups: LogicalPlan, calls: Vec<DeferredCall>) -> LogicalPlan {
    plan_builder::add_columns(groups, calls.into_iter().map(|call| (call.id, call.exact)).collect())
}
