//! Trains a contract's models from securely computed row counts.

mod baskets;
mod classifier;
mod contingency_table;
mod explain;
mod inverted_index;
mod itemsets;
mod ownership_partitions;
mod products;
mod single_owner;

use crate::exprs::CompileResult;
use crate::join_expansion::expand_join_terms;
use crate::join_term::JoinTerm;
use crate::origin::KeyOrigin;
use crate::run::{ModelProvider, RunContext};
use crate::{JointError, NeedsCard};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use strongroom_mining::TrainedModel;
use strongroom_protocol::column::{Batch, Column};
use strongroom_protocol::logical_plan::{LogicalPlan, Operator, ScanSource};
use strongroom_protocol::model::{ClassifierAlgorithm, ClassifierConfig};
use strongroom_protocol::model_spec::{ModelSpec, ModelTableFunction};
use strongroom_protocol::patterns::{PatternKind, PatternMiningConfig};
use strongroom_protocol::plan::{Model, Plan, Query};
use strongroom_protocol::types::Field;

/// The models that any party uses, in training order.
pub(crate) struct JointModels(Vec<SharedModel>);

/// A model, and each party's role in training and using it.
struct SharedModel {
    model_index: u16,
    query: Query,
    join_terms: Vec<JoinTerm>,
    /// The parties that have any of its training rows.
    holders: Vec<u16>,
    /// The parties that list the model or predict with it, and therefore receive it.
    users: Vec<u16>,
    strategy: TrainingStrategy,
}

enum TrainingStrategy {
    /// One party has all the rows.
    SingleOwner,
    /// Apriori, with the origins of each join term's basket keys.
    Itemsets(PatternMiningConfig, Vec<Vec<KeyOrigin>>),
    /// A classifier, with the column owners indexed by join term, then by column.
    Classifier(ClassifierConfig, Vec<Vec<u16>>),
}

fn format_model_location(model: &Model) -> String {
    crate::format_location("model", &model.name)
}

/// Returns the index of the model that `node` references directly.
fn get_used_model(node: &Operator) -> Option<u16> {
    match *node {
        Operator::Predict { model, .. }
        | Operator::Scan { source: ScanSource::ModelTable { model, .. }, .. } => Some(model),
        _ => None,
    }
}

impl JointModels {
    /// Rejects the models that need a card however their rows are distributed.
    pub fn check_supported(plan: &Plan) -> Result<(), NeedsCard> {
        let mut cross_validated = BTreeSet::new();
        for query in plan.queries() {
            query.root.walk(&mut |operator| {
                if let Operator::Scan { source: ScanSource::CrossValidate { model, .. }, .. } =
                    operator.operator
                {
                    cross_validated.insert(model);
                }
            });
        }
        plan.models.iter().zip(0..).try_for_each(|(model, model_index)| {
            let reason = find_unsupported_reason(model, cross_validated.contains(&model_index));
            reason.map_or(Ok(()), |reason| {
                Err(NeedsCard { location: format_model_location(model), reason: reason.into() })
            })
        })
    }

    /// `local_operators` holds each (party, subplan) that the checks and outputs evaluate locally.
    /// It determines who uses each model.
    pub fn compile<'a>(
        plan: &Plan,
        local_operators: impl IntoIterator<Item = (u16, &'a LogicalPlan)>,
    ) -> Result<JointModels, NeedsCard> {
        let mut users = BTreeMap::<u16, BTreeSet<u16>>::new();
        let record_users = |users: &mut BTreeMap<_, BTreeSet<_>>, party, operator: &LogicalPlan| {
            operator.walk(&mut |operator| {
                if let Some(model) = get_used_model(&operator.operator) {
                    users.entry(model).or_default().insert(party);
                }
            })
        };
        local_operators
            .into_iter()
            .for_each(|(party, operator)| record_users(&mut users, party, operator));
        let mut models = Vec::new();
        // A training query references only earlier models, so descending order finds every user.
        while let Some((model_index, model_users)) = users.pop_last() {
            let model = &plan.models[usize::from(model_index)];
            let shared_model = SharedModel::new(plan, model_index, Vec::from_iter(model_users))
                .map_err(|reason| NeedsCard { location: format_model_location(model), reason })?;
            for operand in shared_model.join_terms.iter().flat_map(|join_term| &join_term.operands)
            {
                record_users(&mut users, operand.party, &operand.operator);
            }
            models.insert(0, shared_model);
        }
        Ok(JointModels(models))
    }

    /// Trains all models, and stores in `run.models` those that this party uses.
    pub fn train_all(&self, run: &mut RunContext) -> Result<(), JointError> {
        let mut local = LocalModels(BTreeMap::new());
        for shared_model in &self.0 {
            let model = &run.plan.models[usize::from(shared_model.model_index)];
            run.location = format_model_location(model);
            let trained = match &shared_model.strategy {
                TrainingStrategy::SingleOwner => shared_model.train_locally(run, &model.spec)?,
                TrainingStrategy::Itemsets(config, sources) => {
                    shared_model.mine_itemsets(run, config, sources)?
                }
                TrainingStrategy::Classifier(config, owners) => {
                    shared_model.train_classifier(run, config, owners)?
                }
            };
            run.record_error(trained.as_ref().and_then(TrainedModel::get_error));
            run.synchronize_errors()?;
            local.0.extend(
                trained
                    .map(|trained| (shared_model.model_index, Rc::new((model.clone(), trained)))),
            );
            run.models = Some(Box::new(local.clone()));
        }
        Ok(())
    }
}

fn find_unsupported_reason(model: &Model, is_cross_validated: bool) -> Option<&'static str> {
    let algorithm_reason = match &model.spec {
        ModelSpec::Classifier(config) => match config.algorithm {
            ClassifierAlgorithm::Tree | ClassifierAlgorithm::NaiveBayes => None,
            ClassifierAlgorithm::Knn => Some("`knn` needs the distances between rows, and counts do not give them; use `tree` or `naive_bayes`"),
            ClassifierAlgorithm::Svm => Some("`svm` needs the rows themselves at every step, and counts do not give them; use `tree` or `naive_bayes`"),
            ClassifierAlgorithm::Boosting => Some("`boosting` needs each row's error after every round, which would reveal its label; use `tree` or `naive_bayes`"),
            ClassifierAlgorithm::Bagging | ClassifierAlgorithm::Costing => Some("`bagging` and `costing` count many samples that overlap, and the differences would reveal individual rows; use `tree` or `naive_bayes`"),
        },
        ModelSpec::Unsupervised(_) => Some("`kmeans` and `outliers` need complete rows, and counts do not give them"),
        ModelSpec::Patterns(config) => (config.kind == PatternKind::Sequences).then_some(
            "`sequences` needs the order of several parties' times, and counts do not give it; use `apriori`",
        ),
    };
    let usage_reasons = [
        (
            model.persistence.is_persisted(),
            "a kept model is sealed under a card's key; train it in each job",
        ),
        (
            !model.min_group_constraints.is_empty(),
            "`min_group` withholds rules from those who would have the whole model here; use `release = \"rows\"`",
        ),
        (
            is_cross_validated,
            "`cross_validate` counts every fold, and the differences would reveal individual rows; use `predict` on rows that `train` leaves out",
        ),
    ];
    algorithm_reason
        .or(usage_reasons.into_iter().find_map(|(applies, reason)| applies.then_some(reason)))
}

impl SharedModel {
    fn new(plan: &Plan, model_index: u16, users: Vec<u16>) -> CompileResult<SharedModel> {
        let Model { training: query, spec, .. } = &plan.models[usize::from(model_index)];
        let join_terms = expand_join_terms(plan, &query.root)?;
        let holders =
            Vec::from_iter(BTreeSet::from_iter(join_terms.iter().flat_map(JoinTerm::list_parties)));
        let strategy = match (spec, &holders[..]) {
            (_, []) => return Err("no row can meet the conditions of `train`".into()),
            (_, [_]) if join_terms.iter().all(|join_term| !join_term.is_negative) => {
                TrainingStrategy::SingleOwner
            }
            (ModelSpec::Patterns(config), _) => TrainingStrategy::Itemsets(
                *config,
                itemsets::find_basket_origins(query, &join_terms)?,
            ),
            (ModelSpec::Classifier(config), _) => {
                let columns = classifier::list_training_columns(config);
                let owners = join_terms.iter().map(|join_term| {
                    contingency_table::find_column_owners(query, &columns, join_term)
                });
                TrainingStrategy::Classifier(config.clone(), owners.collect::<CompileResult<_>>()?)
            }
            (ModelSpec::Unsupervised(_), _) => {
                unreachable!("`check_supported` rejects unsupervised models")
            }
        };
        Ok(SharedModel { model_index, query: query.clone(), join_terms, holders, users, strategy })
    }

    /// Returns this party's training rows. Every join term must have a single operand.
    fn evaluate_local_rows(&self, run: &mut RunContext) -> Result<Batch, JointError> {
        run.evaluate_local_terms(&self.join_terms, &self.query.get_attributes())
    }
}

fn make_empty_batch(fields: &[Field]) -> Batch {
    Batch::empty(fields.iter().map(|field| field.ty))
}

/// The models that one party has.
#[derive(Clone)]
struct LocalModels(BTreeMap<u16, Rc<(Model, TrainedModel)>>);

impl ModelProvider for LocalModels {
    fn list_model(&self, model: u16, function: ModelTableFunction) -> Batch {
        let (model, trained) = &*self.0[&model];
        let mut rows =
            make_empty_batch(&model.get_table_function_fields(function).unwrap_or_default());
        trained.list_rows(function, None, &mut |batch| rows.append(&batch));
        rows
    }

    fn predict(&self, model: u16, features: &Batch, reasons: bool, staged: bool) -> Vec<Column> {
        let (_, trained) = &*self.0[&model];
        let mut columns = trained.predict(features, reasons);
        if let (TrainedModel::Classifier(model), true) = (trained, staged) {
            columns.extend(model.predict_stages(features));
        }
        columns
    }
}
