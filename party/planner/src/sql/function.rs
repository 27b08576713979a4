//! Binds function calls, and registers aggregates.

use super::aggregate::{self, AggregateCall};
use super::error::{LocateError, Result, reject_unsupported, unsupported};
use super::expr::ExpressionBinder;
use super::expr_builder::{self, BuildResult};
use super::interval::{self, BoundTerm};
use super::noisy::find_statistic_function;
use super::scalar::{self, bind_scalar, get_text_literal};
use super::scope::get_unqualified_name;
use super::{estimate, percentile, window};
use crate::diagnostics::suggest_name;
use sqlparser::ast::{self, FunctionArg, FunctionArgExpr, FunctionArguments};
use strongroom_protocol::expr::Expr;
use strongroom_protocol::logical_plan::AggregateFunction;
use strongroom_protocol::types::Type;

/// The maximum argument count of `grouping`, whose result has one bit per argument.
const MAX_GROUPING_ARGS: usize = 31;

pub(super) fn get_positional_args(args: &[FunctionArg]) -> Result<Vec<&ast::Expr>> {
    let get_expr = |arg| match arg {
        &FunctionArg::Unnamed(FunctionArgExpr::Expr(ref sql)) => Ok(sql),
        other => unsupported("this kind of argument").located_at(other),
    };
    args.iter().map(get_expr).collect()
}

impl ExpressionBinder<'_, '_> {
    pub(super) fn bind_function(&mut self, call: &ast::Function) -> Result<BoundTerm> {
        let name = get_unqualified_name(&call.name)?.value.to_lowercase();
        if ["now", "random"].contains(&&name[..])
            || name.starts_with("current_")
            || name.starts_with("local")
        {
            return Err(format!(
                "`{name}` would make the result depend on more than the contract and the data"
            )
            .into());
        }
        if ["string_agg", "array_agg", "group_concat", "listagg"].contains(&&name[..]) {
            return Err(format!("`{name}` is not supported, since its result has no fixed size; give the values as rows")).located_at(&call.name);
        }
        let FunctionArguments::List(list) = &call.args else {
            return unsupported("this kind of call");
        };
        let is_distinct = list.duplicate_treatment == Some(ast::DuplicateTreatment::Distinct);
        let is_percentile = percentile::FUNCTION_NAMES.contains(&&name[..]);
        let is_grouping = name == "grouping";
        let is_estimate = estimate::FUNCTION_NAMES.contains(&&name[..]);
        let is_aggregate =
            is_percentile || is_estimate || aggregate::FUNCTION_NAMES.contains(&&name[..]);
        let is_window = window::FUNCTION_NAMES.contains(&&name[..]);
        let function_names = scalar::FUNCTION_NAMES
            .split(' ')
            .chain(aggregate::FUNCTION_NAMES)
            .chain(estimate::FUNCTION_NAMES)
            .chain(percentile::FUNCTION_NAMES)
            .chain(window::FUNCTION_NAMES)
            .chain(["grouping"]);
        if !function_names.clone().any(|candidate| candidate == name) {
            return Err(format!(
                "there is no function `{name}`{}",
                suggest_name(&name, function_names)
            ))
            .located_at(&call.name);
        }
        reject_unsupported([
            (!list.clauses.is_empty(), "a clause among the arguments"),
            (!is_percentile && !call.within_group.is_empty(), "WITHIN GROUP here"),
            (
                is_percentile && (is_distinct || call.over.is_some()),
                "DISTINCT or OVER in a percentile",
            ),
            (call.parameters != FunctionArguments::None, "a second list of arguments"),
            (call.null_treatment.is_some(), "IGNORE NULLS or RESPECT NULLS"),
            (is_distinct && call.over.is_some(), "DISTINCT in a window function"),
            (
                !is_aggregate && (is_distinct || call.filter.is_some()),
                "DISTINCT or FILTER outside an aggregate",
            ),
            (
                !is_aggregate && is_window != call.over.is_some(),
                if is_window { "this without OVER" } else { "OVER here" },
            ),
        ])?;
        let args = match &list.args[..] {
            [FunctionArg::Unnamed(FunctionArgExpr::Wildcard)]
                if name == "count" && !is_distinct =>
            {
                Vec::new()
            }
            [] if name == "count" => return Err("write count(*)".into()),
            args => get_positional_args(args)?,
        };
        if let ("date_part", [field, from]) = (&name[..], &args[..]) {
            let field = self.bind_expr(field)?;
            let value = interval::extract(get_text_literal(&field)?, self.bind_term(from, false)?)?;
            return Ok(expr_builder::cast(value, Type::Double)?.into());
        }
        if name == "age" {
            return Ok(interval::build_age(self.bind_exprs(args)?)?);
        }
        if let ("round", &[sql]) = (&name[..], &args[..]) {
            let x = self.bind_unfolded_term(sql, false)?.into_scalar().located_at(sql)?;
            return Ok(bind_scalar(&name, vec![x])?.into());
        }
        if !is_aggregate && !is_window && !is_grouping {
            return Ok(bind_scalar(&name, self.bind_exprs(args)?)?.into());
        }

        let allows_aggregates = self.allows_aggregates;
        let allows_windows = self.allows_windows;
        let clause_name = self.clause_name;
        let is_allowed = if call.over.is_some() { allows_windows } else { allows_aggregates };
        if !is_allowed {
            let call_kind = if call.over.is_some() { "a window function" } else { "an aggregate" };
            let help = match (self.clause_name, &call.over) {
                ("WHERE", None) => "; test it in HAVING, after GROUP BY",
                _ => "; compute it in a view or a subquery first",
            };
            return Err(format!("{call_kind} cannot be used in {}{help}", self.clause_name).into());
        }
        // Only a window function may have aggregates in its arguments.
        self.allows_aggregates = call.over.is_some();
        self.allows_windows = false;
        self.clause_name = "the argument of another";
        let select_aliases = std::mem::take(&mut self.select_aliases);
        let bound = if is_percentile {
            self.bind_percentile(&name, call, &args)
        } else if is_estimate {
            self.bind_estimate(&name, call, &args, is_distinct)
        } else if is_grouping {
            self.bind_grouping_call(&args)
        } else {
            self.bind_aggregate_or_window(&name, call, &args, is_distinct)
        };
        self.allows_aggregates = allows_aggregates;
        self.allows_windows = allows_windows;
        self.clause_name = clause_name;
        self.select_aliases = select_aliases;
        Ok(bound?.into())
    }

    /// Binds a call of an ordinary aggregate, or any call with OVER.
    fn bind_aggregate_or_window(
        &mut self,
        name: &str,
        call: &ast::Function,
        args: &[&ast::Expr],
        is_distinct: bool,
    ) -> Result<Expr> {
        let mut args = self.bind_exprs(args.iter().copied())?;
        if call.filter.is_some() && args.is_empty() && name == "count" {
            args.push(Expr::boolean(true));
        }
        self.apply_filter_clause(call, &mut args)?;
        if let Some(over) = &call.over {
            return self.bind_window_function(name, &args, over);
        }
        reject_unsupported([(
            is_distinct && !["count", "sum", "avg", "min", "max"].contains(&name),
            "DISTINCT in this aggregate",
        )])?;
        let exact = aggregate::lower_aggregate(name, &args, &mut |function, arg| {
            self.register_aggregate(function, arg, is_distinct)
        })?;
        let argument = match args.into_iter().next() {
            Some(argument) if name != "count" => expr_builder::coerce_to_number(argument).ok(),
            argument => argument,
        };
        Ok(self.defer_call(call, find_statistic_function(name, is_distinct), argument, exact))
    }

    /// Implements FILTER by making each of `args` NULL in the excluded rows.
    pub(super) fn apply_filter_clause(
        &mut self,
        call: &ast::Function,
        args: &mut [Expr],
    ) -> Result<()> {
        let Some(filter) = &call.filter else { return Ok(()) };
        let filter = self.bind_condition(filter)?;
        for arg in args {
            *arg = expr_builder::case([(filter.clone(), arg.clone())], expr_builder::null())?;
        }
        Ok(())
    }

    /// Registers a primitive aggregate, unless an equal call exists, and returns its result column.
    pub(super) fn register_aggregate(
        &mut self,
        function: AggregateFunction,
        mut arg: Option<Expr>,
        is_distinct: bool,
    ) -> BuildResult {
        let ty = function
            .get_result_type(arg.as_ref().map_or(Type::Int, Expr::ty))
            .ok_or("this cannot be aggregated")?;
        if arg.as_ref().is_some_and(|arg| self.scope.reads_only_outer_columns(arg)) {
            return Err(
                "an aggregate of an outer query's columns is not supported in a subquery".into()
            );
        }
        let is_distinct =
            is_distinct && !matches!(function, AggregateFunction::Min | AggregateFunction::Max);
        arg.take_if(|arg| {
            function == AggregateFunction::Count
                && !is_distinct
                // In a noisy output, an error makes any computed column NULL.
                && self.binder.noisy.is_none()
                && arg.as_column().is_some()
                && !self.scope.is_nullable(arg)
        });
        let calls = &mut self.extracted.aggregates;
        let existing = calls.iter().find(|call| {
            (call.function, &call.arg, call.is_distinct) == (function, &arg, is_distinct)
        });
        let id = existing.map(|call| call.id).unwrap_or_else(|| {
            let id = self.binder.ids.allocate();
            self.binder.normalization.record_selected_value(&Expr::column(id, ty), arg.as_ref());
            calls.push(AggregateCall { id, function, arg, is_distinct });
            id
        });
        Ok(Expr::column(id, ty))
    }

    fn bind_grouping_call(&mut self, args: &[&ast::Expr]) -> Result<Expr> {
        if !(1..=MAX_GROUPING_ARGS).contains(&args.len()) {
            return Err(format!("`grouping` takes from 1 to {MAX_GROUPING_ARGS} keys").into());
        }
        let keys = self.bind_exprs(args.iter().copied())?;
        if let Some((id, _)) = self.extracted.groupings.iter().find(|(_, other)| *other == keys) {
            return Ok(Expr::column(*id, Type::Int));
        }
        let id = self.binder.ids.allocate();
        self.extracted.groupings.push((id, keys));
        Ok(Expr::column(id, Type::Int))
    }
}
