//! Binds `evaluate`, `confusion` and `curve` as aggregates, with one pass over the scored rows.

use super::aggregate::AggregateCall;
use super::binder::Binder;
use super::error::{LocateError, Result};
use super::expr_builder::{self, BuildResult};
use super::plan_builder::{self, ProjectionBuilder};
use super::scope::{BoundRelation, ColumnBinding, find_column, identifier_matches};
use sqlparser::ast::{self, FunctionArg, FunctionArgExpr, Ident};
use strongroom_protocol::expr::ArithmeticOp::{Multiply, Subtract};
use strongroom_protocol::expr::{Comparison, Expr};
use strongroom_protocol::logical_plan::{AggregateFunction, LogicalPlan, Operator, SortKey};
use strongroom_protocol::model::PROBABILITY_TYPE;
use strongroom_protocol::types::{Type, Value};
use strongroom_protocol::window::{FrameAggregate, WindowFrame, WindowFunction, WindowSpec};

pub(super) fn is_evaluation_function(name: &Ident) -> bool {
    ["evaluate", "confusion", "curve"]
        .iter()
        .any(|existing| name.value.eq_ignore_ascii_case(existing))
}

/// The named arguments of an evaluation function.
#[derive(Default)]
struct EvaluationOptions<'a> {
    act: Option<&'a ast::Expr>,
    label: Option<&'a ast::Expr>,
    stake: Option<&'a ast::Expr>,
}

/// The expressions for a labelled row's actual class and its stake.
struct GroundTruth {
    actual: Expr,
    stake: Option<Expr>,
    /// The predicted class that triggers an action. `Some` only if `stake` is.
    act: Option<Expr>,
}

impl GroundTruth {
    /// Builds 1 if `predicted` equals the label, and 0 otherwise.
    fn build_is_correct(&self, predicted: &Expr) -> BuildResult {
        build_indicator(build_equality(predicted, &self.actual)?)
    }

    /// Builds 0 if `predicted` equals the label, and the stake otherwise.
    fn build_cost(&self, predicted: &Expr) -> Option<BuildResult> {
        let cost = |stake| {
            expr_builder::case(
                [(build_equality(predicted, &self.actual)?, expr_builder::int(0))],
                stake,
            )
        };
        self.stake.clone().map(cost)
    }

    /// Builds 0 unless `predicted` is `act`; then `stake` if the label is `act`, or else `-stake`.
    fn build_profit(&self, predicted: &Expr) -> Option<BuildResult> {
        let profit = |(stake, act): (Expr, &Expr)| {
            let lost = expr_builder::arithmetic(Subtract, expr_builder::int(0), stake.clone())?;
            let outcome = expr_builder::case([(build_equality(&self.actual, act)?, stake)], lost)?;
            expr_builder::case([(build_equality(predicted, act)?, outcome)], expr_builder::int(0))
        };
        self.stake.clone().zip(self.act.as_ref()).map(profit)
    }
}

fn build_equality(a: &Expr, b: &Expr) -> BuildResult {
    expr_builder::compare(Comparison::Eq, a.clone(), b.clone())
}

fn build_indicator(condition: Expr) -> BuildResult {
    expr_builder::case([(condition, expr_builder::int(1))], expr_builder::int(0))
}

fn build_proportion(numerator: Expr, denominator: Expr) -> BuildResult {
    expr_builder::cast(expr_builder::ratio(numerator, denominator)?, PROBABILITY_TYPE)
}

/// Collects the SUM calls of one aggregate operator.
#[derive(Default)]
struct SumBuilder(Vec<AggregateCall>);

impl SumBuilder {
    /// Registers `SUM(term)`, and returns its result with NULL replaced by 0.
    fn add_sum(&mut self, binder: &mut Binder, term: Expr) -> BuildResult {
        let id = binder.ids.allocate();
        let ty =
            AggregateFunction::Sum.get_result_type(term.ty()).ok_or("this cannot be summed")?;
        self.0.push(AggregateCall {
            id,
            function: AggregateFunction::Sum,
            arg: Some(term),
            is_distinct: false,
        });
        expr_builder::coalesce([Expr::column(id, ty), expr_builder::int(0)])
    }

    fn build_aggregate(
        self,
        binder: &mut Binder,
        rel: LogicalPlan,
        keys: &[&Expr],
    ) -> Result<LogicalPlan> {
        binder.build_aggregate(rel, keys.iter().filter_map(|key| key.as_column()).collect(), self.0)
    }
}

fn parse_arguments<'a>(
    name: &str,
    args: &'a [FunctionArg],
) -> Result<(&'a Ident, &'a ast::Expr, EvaluationOptions<'a>)> {
    use FunctionArgExpr::Expr as ExprArg;
    let option_names = if name == "confusion" { "label and stake" } else { "act, label and stake" };
    let usage = || {
        format!(
            "write {name}(model, folds) or {name}(model, view); it takes {option_names} by name, as in `stake => amount`"
        )
    };
    let [
        FunctionArg::Unnamed(ExprArg(ast::Expr::Identifier(model))),
        FunctionArg::Unnamed(ExprArg(rows)),
        rest @ ..,
    ] = args
    else {
        return Err(usage().into());
    };
    let mut options = EvaluationOptions::default();
    for arg in rest {
        let (FunctionArg::Named { name: key, arg: ExprArg(value), .. }
        | FunctionArg::ExprNamed {
            name: ast::Expr::Identifier(key), arg: ExprArg(value), ..
        }) = arg
        else {
            return Err(usage()).located_at(arg);
        };
        let option = if identifier_matches(key, "act") && name != "confusion" {
            &mut options.act
        } else if identifier_matches(key, "label") {
            &mut options.label
        } else if identifier_matches(key, "stake") {
            &mut options.stake
        } else {
            return Err(usage()).located_at(arg);
        };
        if option.replace(value).is_some() {
            return Err(format!("`{key}` is given twice")).located_at(arg);
        }
    }
    Ok((model, rows, options))
}

impl Binder<'_> {
    pub(super) fn bind_evaluation(
        &mut self,
        function: &Ident,
        args: &[FunctionArg],
    ) -> Result<BoundRelation> {
        let name = function.value.to_lowercase();
        let (model, rows, options) = parse_arguments(&name, args)?;
        let model = self.bind_model(model)?;
        let classifier = self.models[usize::from(model)].spec.as_classifier();
        let stages = match (&name[..], classifier) {
            ("curve", Some(classifier)) => classifier.get_stages(),
            ("curve", None) => return Err("only a model that learns a label has a `curve`".into()),
            _ => Vec::new(),
        };
        let (BoundRelation { rel, columns, .. }, first_added_index) =
            self.bind_scored_rows(model, rows, !stages.is_empty())?;
        let (input_columns, added) = columns.split_at(first_added_index);
        let prediction = added[0].to_expr();
        let score = added[1].to_expr();
        let ground_truth =
            self.bind_ground_truth(model, input_columns, &prediction, &options).located_at(rows)?;
        let rel = plan_builder::filter(
            rel,
            vec![expr_builder::not(expr_builder::is_null(ground_truth.actual.clone())?)?],
        );
        self.count_operators(8)?;
        match &name[..] {
            "evaluate" => self.bind_evaluate(rel, &ground_truth, &prediction, &score),
            "confusion" => self.bind_confusion(rel, &ground_truth, &prediction),
            _ => self.bind_curve(rel, &ground_truth, &stages, &added[added.len() - stages.len()..]),
        }
    }

    /// Resolves the label and stake in `columns`, by the names in `options` or else the model's.
    fn bind_ground_truth(
        &mut self,
        model: u16,
        columns: &[ColumnBinding],
        prediction: &Expr,
        options: &EvaluationOptions,
    ) -> Result<GroundTruth> {
        let model = &self.models[usize::from(model)];
        let name = &model.name;
        let classifier = model.spec.as_classifier();
        let column = |key: &str,
                      provided: Option<&ast::Expr>,
                      index: Option<u16>|
         -> Result<Option<Expr>> {
            let column = match (provided, index) {
                (Some(ast::Expr::Identifier(column)), _) => column.clone(),
                (Some(other), _) => {
                    return Err(format!("`{key}` must name a column")).located_at(other);
                }
                (None, Some(index)) => Ident::new(&model.training.fields[usize::from(index)].name),
                (None, None) => return Ok(None),
            };
            let missing = || {
                format!(
                    "this has no column `{column}` for the {key}; add it, or give `{key} => column`"
                )
            };
            Ok(Some(find_column(columns, None, &column)?.ok_or_else(missing)?.to_expr()))
        };
        let actual = column("label", options.label, classifier.map(|classifier| classifier.label))?;
        let actual =
            actual.ok_or(format!("model `{name}` has no label; give `label => column`"))?;
        if build_equality(prediction, &actual).is_err() {
            let actual = actual.ty();
            let predicted = prediction.ty();
            return Err(format!(
                "the label is {actual} here, and model `{name}` predicts {predicted}; cast it"
            )
            .into());
        }
        let stake =
            column("stake", options.stake, classifier.and_then(|classifier| classifier.cost))?;
        if let Some(stake) = stake.as_ref().filter(|stake| !stake.ty().is_number()) {
            return Err(format!("the stake is {}; make it a number", stake.ty()).into());
        }
        let Some(sql) = options.act else { return Ok(GroundTruth { actual, stake, act: None }) };
        if stake.is_none() {
            return Err(format!("model `{name}` has no cost, so profit needs `stake => column`"))
                .located_at(sql);
        }
        let act = self.bind_constant(sql)?;
        if act.as_literal() == Some(&Value::Null) || build_equality(prediction, &act).is_err() {
            return Err(format!("`act` must be the class that is acted on, a {}", prediction.ty()))
                .located_at(sql);
        }
        Ok(GroundTruth { actual, stake, act: Some(act) })
    }

    /// Aggregates in two levels: by score, which the ROC AUC needs, and then over all scores.
    fn bind_evaluate(
        &mut self,
        rel: LogicalPlan,
        ground_truth: &GroundTruth,
        prediction: &Expr,
        score: &Expr,
    ) -> Result<BoundRelation> {
        // Only with a boolean label does `score` refer to the same class in every row.
        let is_ranked = prediction.ty() == Type::Boolean;
        let mut by_score = SumBuilder::default();
        let mut overall = SumBuilder::default();
        let mut sum_in_two_levels = |binder: &mut Binder, term: Expr| -> Result<[Expr; 2]> {
            let partial_sum = by_score.add_sum(binder, term)?;
            Ok([partial_sum.clone(), overall.add_sum(binder, partial_sum)?])
        };
        let [tied, rows] = sum_in_two_levels(self, expr_builder::int(1))?;
        let [_, correct_count] =
            sum_in_two_levels(self, ground_truth.build_is_correct(prediction)?)?;
        let mut results = vec![
            ("rows", expr_builder::cast(rows.clone(), Type::BigInt)?),
            ("accuracy", build_proportion(correct_count, rows.clone())?),
        ];
        let mut amounts = Vec::new();
        for (name, term) in [
            ("cost", ground_truth.build_cost(prediction)),
            ("profit", ground_truth.build_profit(prediction)),
        ] {
            if let Some(term) = term {
                let [_, total] = sum_in_two_levels(self, term?)?;
                amounts.push((name, total));
            }
        }
        let positives = is_ranked
            .then(|| sum_in_two_levels(self, build_indicator(ground_truth.actual.clone())?))
            .transpose()?;
        let mut rel =
            by_score.build_aggregate(self, rel, &Vec::from_iter(is_ranked.then_some(score)))?;
        if let Some([tied_positives, positives]) = positives {
            let tied_negatives = expr_builder::cast(
                expr_builder::arithmetic(Subtract, tied, tied_positives.clone())?,
                Type::BigInt,
            )?;
            let cumulative_negatives;
            (rel, cumulative_negatives) = self.add_running_sum(rel, &tied_negatives, score)?;
            // Twice the Mann-Whitney U statistic: each positive adds 2 per negative with a lower
            // score, and 1 per negative with an equal score.
            let doubled = |expr| expr_builder::arithmetic(Multiply, expr, expr_builder::int(2));
            let points_per_positive =
                expr_builder::arithmetic(Subtract, doubled(cumulative_negatives)?, tied_negatives)?;
            let points = overall.add_sum(
                self,
                expr_builder::arithmetic(Multiply, tied_positives, points_per_positive)?,
            )?;
            let negatives = expr_builder::arithmetic(Subtract, rows, positives.clone())?;
            results.push((
                "auc",
                build_proportion(
                    points,
                    doubled(expr_builder::arithmetic(Multiply, positives, negatives)?)?,
                )?,
            ));
        }
        let rel = overall.build_aggregate(self, rel, &[])?;
        Ok(self.project_results(rel, [results, amounts].concat()))
    }

    fn add_running_sum(
        &mut self,
        rel: LogicalPlan,
        term: &Expr,
        order: &Expr,
    ) -> Result<(LogicalPlan, Expr)> {
        let mut computed = ProjectionBuilder::new(&rel);
        let [arg, order] =
            [term, order].map(|expr| computed.get_or_add_column(&mut self.ids, expr));
        let sum = WindowFunction::Framed(
            FrameAggregate::Fold(AggregateFunction::Sum),
            Some(arg),
            WindowFrame::Rows([None, Some(0)]),
        );
        let id = self.ids.allocate();
        let ty =
            AggregateFunction::Sum.get_result_type(term.ty()).ok_or("this cannot be summed")?;
        let window = WindowSpec {
            calls: vec![(id, sum)],
            ..WindowSpec::new(Vec::new(), vec![SortKey::ascending(order)])
        };
        Ok((Operator::Window(window).with_inputs([computed.add_to(rel)]), Expr::column(id, ty)))
    }

    fn bind_confusion(
        &mut self,
        rel: LogicalPlan,
        ground_truth: &GroundTruth,
        prediction: &Expr,
    ) -> Result<BoundRelation> {
        let mut sums = SumBuilder::default();
        let mut results = vec![
            ("actual", ground_truth.actual.clone()),
            ("prediction", prediction.clone()),
            ("rows", sums.add_sum(self, expr_builder::int(1))?),
        ];
        if let Some(stake) = &ground_truth.stake {
            results.push(("stake", sums.add_sum(self, stake.clone())?));
        }
        let rel = sums.build_aggregate(self, rel, &[&ground_truth.actual, prediction])?;
        Ok(self.project_results(rel, results))
    }

    /// Aggregates all stages into one row, and then unpivots it to one row per stage.
    fn bind_curve(
        &mut self,
        rel: LogicalPlan,
        ground_truth: &GroundTruth,
        stages: &[u16],
        predictions: &[ColumnBinding],
    ) -> Result<BoundRelation> {
        let numbers: Vec<_> =
            stages.iter().map(|&rounds| expr_builder::int(rounds.into())).collect();
        let (table, rounds) = self.create_literal_table(numbers.clone())?;
        let mut sums = SumBuilder::default();
        let mut correct_counts = Vec::new();
        let mut profits = Vec::new();
        let rows = sums.add_sum(self, expr_builder::int(1))?;
        for (number, predicted) in
            numbers.iter().zip(predictions.iter().map(ColumnBinding::to_expr))
        {
            let is_current_stage = build_equality(&rounds, number)?;
            correct_counts.push((
                is_current_stage.clone(),
                sums.add_sum(self, ground_truth.build_is_correct(&predicted)?)?,
            ));
            if let Some(profit) = ground_truth.build_profit(&predicted) {
                profits.push((is_current_stage, sums.add_sum(self, profit?)?));
            }
        }
        let accuracy =
            build_proportion(expr_builder::case(correct_counts, expr_builder::int(0))?, rows)?;
        let mut results = vec![("rounds", rounds), ("accuracy", accuracy)];
        if !profits.is_empty() {
            results.push(("profit", expr_builder::case(profits, expr_builder::int(0))?));
        }
        let rel =
            Operator::Join(Vec::new()).with_inputs([sums.build_aggregate(self, rel, &[])?, table]);
        Ok(self.project_results(rel, results))
    }

    fn project_results(&mut self, rel: LogicalPlan, results: Vec<(&str, Expr)>) -> BoundRelation {
        let mut computed = ProjectionBuilder::new(&rel);
        let create_binding = |(name, expr): (&str, Expr)| {
            ColumnBinding::new(name, computed.get_or_add_column(&mut self.ids, &expr), expr.ty())
        };
        let columns = results.into_iter().map(create_binding).collect();
        BoundRelation::new(computed.add_to(rel), columns)
    }
}
