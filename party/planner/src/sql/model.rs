//! A contract's models, and the table functions that use them.

use super::binder::{Binder, create_bindings};
use super::error::{ItemKind, LocateError, Result, SqlError};
use super::scope::{BoundRelation, find_column, identifier_matches};
use super::{classifier, expr_builder, patterns, plan_builder, unsupervised};
use crate::contract::ModelDeclaration;
use crate::diagnostics::suggest_name;
use sqlparser::ast::{self, Ident};
use strongroom_protocol::expr::ColumnId;
use strongroom_protocol::logical_plan::{LogicalPlan, Operator, ScanSource};
use strongroom_protocol::model::check_folds;
use strongroom_protocol::model_spec::{ModelSpec, ModelTableFunction};
use strongroom_protocol::plan::Model;
use strongroom_protocol::types::Field;

impl Binder<'_> {
    /// Binds each model that a run seals, whether or not a query uses it.
    pub fn bind_sealed_models(&mut self) -> Result<()> {
        let mut sealed =
            self.contract.models.iter().filter(|(_, declaration)| declaration.is_sealed());
        sealed.try_for_each(|(name, _)| self.bind_model(&Ident::with_quote('"', name)).map(drop))
    }

    pub(super) fn bind_model(&mut self, name: &Ident) -> Result<u16> {
        let models = &self.contract.models;
        let Some((name, declaration)) =
            models.iter().find(|(model, _)| identifier_matches(name, model))
        else {
            let hint = suggest_name(&name.value, models.keys().map(String::as_str));
            return Err(SqlError::from(format!("there is no model `{}`{hint}", name.value))
                .with_span(|| name.span));
        };
        if let Some(existing) = self.models.iter().position(|model| model.name == *name) {
            return Ok(existing as u16);
        }
        let outer_references = std::mem::take(&mut self.table_references);
        let contract = self.contract;
        let item = ItemKind::Model.with_name(name);
        let locate_error = |error: SqlError| error.render_in_item(contract, item, "");
        let mut model = match &declaration.kept_by {
            Some(file) => self.bind_stored_model(name, file).map_err(locate_error)?,
            None => self.bind_item(item, &declaration.train, |binder, relation| {
                let query = binder.finish_query(relation)?;
                let input = TrainingInput { declaration, fields: &query.fields };
                let spec = input.parse_spec()?;
                let training = match &spec {
                    ModelSpec::Patterns(config) => {
                        patterns::project_training_columns(&input, config, &query)?
                    }
                    _ => query,
                };
                Ok(Model {
                    name: name.clone(),
                    spec,
                    training,
                    min_group_constraints: Vec::new(),
                    persistence: Default::default(),
                })
            })?,
        };
        model.persistence.seal_for = self.get_sealing_target(declaration).map_err(locate_error)?;
        self.training_references
            .push(std::mem::replace(&mut self.table_references, outer_references));
        self.models.push(model);
        Ok(self.models.len() as u16 - 1)
    }

    /// Binds `predict(model, view)`, `cross_validate(model, folds)`, or a model table function such
    /// as `rules(model)`.
    pub(super) fn bind_model_function(
        &mut self,
        function: &Ident,
        args: &[&ast::Expr],
    ) -> Result<BoundRelation> {
        use ast::Expr::{Identifier, Subquery, Value};
        let name = function.value.to_lowercase();
        let table_function = ModelTableFunction::ALL
            .into_iter()
            .find(|table_function| table_function.name() == name);
        if let (Some(table_function), [Identifier(model)]) = (table_function, args) {
            let model = self.bind_model(model)?;
            let fields = self.get_function_fields(model, &name, |model| {
                model.get_table_function_fields(table_function)
            })?;
            return Ok(self.create_scan(
                ScanSource::ModelTable { model, function: table_function, min_group_index: None },
                &fields,
            ));
        }
        match (&name[..], args) {
            ("cross_validate", [Identifier(model), rows @ Value(_)])
            | ("predict", [Identifier(model), rows @ (Identifier(_) | Subquery(_))]) => {
                let model = self.bind_model(model)?;
                Ok(self.bind_scored_rows(model, rows, false)?.0)
            }
            _ => Err("the table functions are predict(model, view), cross_validate(model, folds), evaluate, confusion and curve(model, folds or view), rules(model), itemsets(model) and patterns(model)".into()),
        }
    }

    /// Binds `rows`, a fold count or a view, with the model's prediction columns appended. Also
    /// returns the index of the first appended column. If `staged`, per-stage predictions replace
    /// `reasons`.
    pub(super) fn bind_scored_rows(
        &mut self,
        model: u16,
        rows: &ast::Expr,
        staged: bool,
    ) -> Result<(BoundRelation, usize)> {
        let view = match rows {
            ast::Expr::Value(folds) => {
                let count = folds
                    .to_string()
                    .parse()
                    .map_err(|_| "the folds must be a small whole number")
                    .located_at(folds)?;
                check_folds(count).map_err(|error| error.to_string()).located_at(folds)?;
                let source =
                    ScanSource::CrossValidate { model, folds: count, reasons: !staged, staged };
                let fields = self.get_function_fields(model, "cross_validate", |m| {
                    m.get_staged_fields(Model::get_cross_validation_fields, staged)
                })?;
                return Ok((
                    self.create_scan(source, &fields),
                    self.models[usize::from(model)].training.fields.len(),
                ));
            }
            ast::Expr::Subquery(query) => self.bind_query(query, None)?,
            ast::Expr::Identifier(view) => self.bind_relation_name(view)?,
            _ => {
                return Err("this must be a number of folds, a view or a subquery")
                    .located_at(rows);
            }
        };
        let first_added_index = view.columns.len();
        Ok((self.bind_predict(model, view, staged).located_at(rows)?, first_added_index))
    }

    /// Returns the result columns of `function`, or an error if the model does not support it.
    fn get_function_fields(
        &self,
        model_index: u16,
        function: &str,
        get_fields: impl Fn(&Model) -> Option<Vec<Field>>,
    ) -> Result<Vec<Field>> {
        let model = &self.models[usize::from(model_index)];
        let name = &model.name;
        let kind = &self.contract.models[&model.name].kind;
        let description = if kind.is_empty() {
            "from an earlier run, and".into()
        } else {
            format!("of the kind `{kind}`, which")
        };
        Ok(get_fields(model)
            .ok_or(format!("model `{name}` is {description} has no `{function}`"))?)
    }

    fn bind_predict(
        &mut self,
        model_index: u16,
        rows: BoundRelation,
        staged: bool,
    ) -> Result<BoundRelation> {
        let fields = self.get_function_fields(model_index, "predict", |m| {
            m.get_staged_fields(Model::get_prediction_fields, staged)
        })?;
        let model = self.models[usize::from(model_index)].clone();
        let mut computed = plan_builder::ProjectionBuilder::new(&rows.rel);
        let feature = |field: &Field| -> Result<ColumnId> {
            let name = &field.name;
            let model = &model.name;
            let column = find_column(&rows.columns, None, &Ident::new(name))?;
            let column = column.ok_or_else(|| {
                format!("this has no column `{name}`, which model `{model}` learns from")
            })?;
            let from = column.ty;
            let to = field.ty;
            let is_lossless =
                from.get_precision_and_scale().and(to.get_precision_and_scale()).is_some()
                    && from.scale() <= to.scale();
            let expr = if from.is_text() && to.is_text() {
                Ok(column.to_expr())
            } else if is_lossless {
                expr_builder::cast(column.to_expr(), to)
            } else {
                expr_builder::coerce(column.to_expr(), to)
            };
            let expr = expr.map_err(|_| {
                format!("`{name}` is {from} here, and {to} in model `{model}`; cast it")
            })?;
            Ok(computed.get_or_add_column(&mut self.ids, &expr))
        };
        let features = model.features().map(feature).collect::<Result<_>>()?;
        let attrs = self.allocate_attributes(&fields);
        let columns = [rows.columns, create_bindings(&fields, &attrs)].concat();
        let node = Operator::Predict {
            model: model_index,
            features,
            columns: attrs,
            reasons: !staged,
            staged,
        };
        let rel: LogicalPlan = node.with_inputs([computed.add_to(rows.rel)]);
        Ok(BoundRelation::new(rel, columns))
    }
}

/// A model's declaration, and the columns of its `train` query.
pub(super) struct TrainingInput<'a> {
    pub declaration: &'a ModelDeclaration,
    pub fields: &'a [Field],
}

impl TrainingInput<'_> {
    fn parse_spec(&self) -> Result<ModelSpec> {
        if let Some(field) =
            self.fields.iter().find(|field| self.find_column_indices(&field.name).count() > 1)
        {
            let name = &field.name;
            return Err(
                format!("`train` gives two columns called `{name}`; rename or drop one").into()
            );
        }
        match &self.declaration.kind[..] {
            kind if classifier::KINDS.contains(&kind) => {
                classifier::parse_config(self).map(ModelSpec::Classifier)
            }
            kind if unsupervised::KINDS.contains(&kind) => {
                unsupervised::parse_config(self).map(ModelSpec::Unsupervised)
            }
            kind if patterns::KINDS.contains(&kind) => {
                patterns::parse_config(self).map(ModelSpec::Patterns)
            }
            kind => {
                let hint = suggest_name(
                    kind,
                    [classifier::KINDS, unsupervised::KINDS, patterns::KINDS].concat(),
                );
                Err(format!("there is no kind of model called `{kind}`{hint}").into())
            }
        }
    }

    fn find_column_indices(&self, name: &str) -> impl Iterator<Item = u16> {
        let name = Ident::new(name);
        let indices = self.fields.iter().zip(0..);
        indices
            .filter(move |(field, _)| identifier_matches(&name, &field.name))
            .map(|(_, index)| index)
    }

    /// Returns the index of column `name`. `key` is the setting to mention in an error.
    pub fn find_column_index(&self, key: &str, name: &str) -> Result<u16> {
        let hint = || suggest_name(name, self.fields.iter().map(|field| &field.name[..]));
        let missing = || format!("`{key}` names `{name}`, which `train` does not give{}", hint());
        Ok(self.find_column_indices(name).next().ok_or_else(missing)?)
    }

    /// Returns the indices of all columns that are neither in `ignore` nor in `other_uses`.
    pub fn list_features(&self, other_uses: impl IntoIterator<Item = u16>) -> Result<Vec<u16>> {
        let ignored =
            self.declaration.ignore.iter().map(|name| self.find_column_index("ignore", name));
        let others: Vec<u16> =
            ignored.chain(other_uses.into_iter().map(Ok)).collect::<Result<_>>()?;
        Ok((0..self.fields.len() as u16).filter(|index| !others.contains(index)).collect())
    }
}
