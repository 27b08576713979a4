//! One party's state during a run: its MPC session, its inputs and its first error.

use crate::JointError;
use crate::align::KeyIntersection;
use crate::exprs::{SyntheticColumnKind, make_column_id};
use crate::join_term::JoinTerm;
use crate::local_query::{LocalQuery, to_fields};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::fmt::Display;
use std::rc::Rc;
use strongroom_paillier::Circle;
use strongroom_party::Inputs;
use strongroom_protocol::agreement::Alignment;
use strongroom_protocol::column::{Batch, Column};
use strongroom_protocol::expr::Expr;
use strongroom_protocol::logical_plan::{
    Attribute, LogicalPlan, Operator, ScanSource, find_attribute,
};
use strongroom_protocol::message::DataError;
use strongroom_protocol::model_spec::ModelTableFunction;
use strongroom_protocol::plan::{Output, Plan, Query};

/// The trained models that this party's local queries can use.
pub(crate) trait ModelProvider {
    /// Returns the rows of a model table function, with the columns of
    /// `Model::get_table_function_fields`.
    fn list_model(&self, model: u16, function: ModelTableFunction) -> Batch;

    /// Returns the columns that SQL's `predict` appends to rows with `features`.
    fn predict(&self, model: u16, features: &Batch, reasons: bool, staged: bool) -> Vec<Column>;
}

pub(crate) struct RunContext<'a, 'lines> {
    pub session: &'a mut Circle<'lines>,
    pub plan: &'a Plan,
    pub alignment: Alignment,
    /// The location for error messages, such as "output `totals`".
    pub location: String,
    pub models: Option<Box<dyn ModelProvider + 'a>>,
    /// The subplans whose rows this party has received, and therefore does not evaluate.
    pub revealed: Vec<(LogicalPlan, Batch)>,
    /// A cache of the key intersections computed so far.
    pub intersections: Vec<Rc<KeyIntersection>>,
    inputs: &'a mut Inputs,
    /// The location and message of this party's first error.
    failure: Option<(String, String)>,
}

impl<'a, 'lines> RunContext<'a, 'lines> {
    pub fn new(
        session: &'a mut Circle<'lines>,
        plan: &'a Plan,
        alignment: Alignment,
        inputs: &'a mut Inputs,
    ) -> Self {
        RunContext {
            session,
            plan,
            alignment,
            location: String::new(),
            models: None,
            revealed: Vec::new(),
            intersections: Vec::new(),
            inputs,
            failure: None,
        }
    }

    pub fn party(&self) -> u16 {
        self.session.party()
    }

    /// Records a local error for [`RunContext::synchronize_errors`]. The party continues the
    /// protocol until then, so that all parties stay in step.
    pub fn record_error(&mut self, message: Option<impl Display>) {
        if let (Some(message), None) = (message, &self.failure) {
            self.failure = Some((self.location.clone(), message.to_string()));
        }
    }

    /// Returns the error for a failure that all parties detect at the same step.
    pub fn make_error(&self, message: impl Display) -> JointError {
        JointError::Failed { location: self.location.clone(), message: message.to_string() }
    }

    /// Fails at every party if any party has recorded an error.
    pub fn synchronize_errors(&mut self) -> Result<(), JointError> {
        let mut first_error = None;
        for from in 0..self.session.parties() {
            first_error = first_error.or(self.broadcast(from, self.failure.clone())?);
        }
        match first_error {
            Some((location, message)) => Err(JointError::Failed { location, message }),
            None => Ok(()),
        }
    }

    /// Sends the `value` of party `from` to all parties. Other parties' `value` arguments are
    /// ignored.
    pub fn broadcast<T: Serialize + DeserializeOwned>(
        &mut self,
        from: u16,
        value: T,
    ) -> Result<T, JointError> {
        let all_parties: Vec<u16> = (0..self.session.parties()).collect();
        Ok(self.multicast(from, &all_parties, value)?.expect("every party is a recipient"))
    }

    /// Like [`RunContext::broadcast`], but only to the parties in `to`. Returns `None` at parties
    /// other than those and `from`.
    pub fn multicast<T: Serialize + DeserializeOwned>(
        &mut self,
        from: u16,
        to: &[u16],
        value: T,
    ) -> Result<Option<T>, JointError> {
        let to: Vec<u16> = to.iter().copied().filter(|&party| party != from).collect();
        let value = (from == self.party()).then_some(value);
        Ok(self.session.send_value(from, &to, value)?)
    }

    /// Evaluates `columns` over `operator` on this party's data, and returns the rows sorted by
    /// value.
    pub fn evaluate(
        &mut self,
        operator: &LogicalPlan,
        columns: &[Expr],
    ) -> Result<Batch, JointError> {
        let (rows, data_error) = self.evaluate_with_error(operator, columns)?;
        self.record_error(data_error);
        Ok(rows)
    }

    /// Returns the `attributes` of this party's rows. Each of `join_terms` must have a single
    /// operand.
    pub fn evaluate_local_terms(
        &mut self,
        join_terms: &[JoinTerm],
        attributes: &[Attribute],
    ) -> Result<Batch, JointError> {
        let local_party = self.party();
        let mut rows = Batch::empty(attributes.iter().map(|attribute| attribute.ty));
        for join_term in
            join_terms.iter().filter(|join_term| join_term.operands[0].party == local_party)
        {
            let columns =
                attributes.iter().map(|attribute| join_term.get_column(attribute.id).clone());
            rows.append(&self.evaluate(&join_term.operands[0].operator, &Vec::from_iter(columns))?);
        }
        Ok(rows)
    }

    /// Like [`RunContext::evaluate`], but returns a data error instead of recording it.
    pub fn evaluate_with_error(
        &mut self,
        operator: &LogicalPlan,
        columns: &[Expr],
    ) -> Result<(Batch, Option<DataError>), JointError> {
        // The engine requires at least one output column.
        let placeholder = columns.is_empty().then(|| Expr::boolean(true));
        let projections = columns.iter().cloned().chain(placeholder).enumerate();
        let projections = projections
            .map(|(index, expr)| (make_column_id(SyntheticColumnKind::Result, index), expr));
        let operator = Operator::Project(projections.collect()).with_inputs([operator.clone()]);
        let attributes = operator.get_attributes();
        let ids = attributes.iter().map(|attribute| attribute.id).collect();
        let (mut rows, data_error) = self.execute_locally(Output {
            name: String::new(),
            to: vec![0],
            routing: None,
            release: Default::default(),
            query: Query { root: operator, columns: ids, fields: to_fields(&attributes) },
            sort_columns: Vec::new(),
            order: Vec::new(),
            max_rows: None,
        })?;
        rows.columns.truncate(columns.len());
        Ok((rows, data_error))
    }

    /// Evaluates `output` from this party's data and `self.revealed`.
    pub fn evaluate_output(&mut self, output: &Output) -> Result<Batch, JointError> {
        let (rows, data_error) =
            self.execute_locally(Output { max_rows: None, ..output.clone() })?;
        let exceeds_max_rows = output.max_rows.is_some_and(|max_rows| rows.rows as u64 > max_rows);
        self.record_error(data_error.or(exceeds_max_rows.then_some(DataError::TooManyRows)));
        Ok(rows)
    }

    fn execute_locally(
        &mut self,
        mut output: Output,
    ) -> Result<(Batch, Option<DataError>), JointError> {
        let mut local = LocalQuery::new(self.plan);
        self.substitute_scans(&mut output.query.root, &mut local)?;
        local.run(output, self.inputs).map_err(JointError::Local)
    }

    /// Replaces revealed subplans and model operators by scans of their materialised rows.
    fn substitute_scans(
        &mut self,
        operator: &mut LogicalPlan,
        local: &mut LocalQuery,
    ) -> Result<(), JointError> {
        let revealed = self.revealed.iter().find(|(revealed, _)| revealed == operator);
        let rows = match (revealed, &operator.operator) {
            (Some((_, rows)), _) => rows.clone(),
            (_, Operator::Scan { source: ScanSource::ModelTable { model, function, .. }, .. }) => {
                self.get_models().list_model(*model, *function)
            }
            (_, Operator::Predict { model, features, reasons, staged, .. }) => {
                let attributes = operator.inputs[0].get_attributes();
                let feature_attributes =
                    features.iter().filter_map(|&id| find_attribute(&attributes, id));
                let columns: Vec<Expr> = attributes
                    .iter()
                    .copied()
                    .chain(feature_attributes)
                    .map(|attribute| Attribute::to_expr(&attribute))
                    .collect();
                let mut rows = self.evaluate(&operator.inputs[0], &columns)?;
                let features =
                    Batch { rows: rows.rows, columns: rows.columns.split_off(attributes.len()) };
                let predictions = self.get_models().predict(*model, &features, *reasons, *staged);
                rows.columns.extend(predictions.into_iter().map(Rc::new));
                rows
            }
            _ => {
                return operator
                    .inputs
                    .iter_mut()
                    .try_for_each(|input| self.substitute_scans(input, local));
            }
        };
        *operator = local.register_batch(operator.get_attributes(), &rows);
        Ok(())
    }

    fn get_models(&self) -> &dyn ModelProvider {
        self.models.as_deref().expect("models are trained before they are used")
    }
}
