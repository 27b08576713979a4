//! Trains a plan's models, and applies them in pipelines.

use crate::context::{ExecutionContext, Result};
use crate::memory::MemoryReservation;
use crate::pipeline::{OutputRate, Pipeline, emit_batch};
use crate::row;
use crate::sort::SortedRows;
use alloc::collections::{BTreeMap, BTreeSet};
use alloc::rc::Rc;
use alloc::vec::Vec;
use strongroom_mining::{
    ClassifierModel, CrossValidationModels, SubjectCounter, SupportedRuleMask, TrainedModel,
    TrainingConfig, TrainingRowSource, cross_validate,
};
use strongroom_protocol::column::Batch;
use strongroom_protocol::expr::ColumnId;
use strongroom_protocol::link::JobError;
use strongroom_protocol::logical_plan::{Attribute, Operator, ScanSource, SortKey};
use strongroom_protocol::message::{self, DataError};
use strongroom_protocol::model_persistence::PERSISTED_MODEL_BYTES;
use strongroom_protocol::model_spec::{ModelSpec, ModelTableFunction};
use strongroom_protocol::plan::{Model, Plan};

/// Memory units that training reserves from the pool. It also borrows `BORROWED_UNITS` from the
/// spill reserve, of which only the reader of the training rows is in use.
const POOL_UNITS: usize = 4;
const BORROWED_UNITS: usize = 3;

/// Memory units for all of a job's trained models. One model gets at most `MODEL_UNITS`.
const ALL_MODELS_UNITS: usize = 4;
const MODEL_UNITS: usize = 2;

/// The minimum memory for a learner and for its model, whatever the job's budget.
const MIN_TRAINING_BYTES: usize = 256 << 10;

pub(crate) struct ModelRegistry {
    /// Each use of a model: its index, and the cross-validation fold count, or `None` for the full
    /// model.
    uses: BTreeSet<(u16, Option<u16>)>,
    full_models: BTreeMap<u16, Rc<TrainedModel>>,
    fold_models: BTreeMap<(u16, u16), Rc<CrossValidationModels>>,
    /// By model index and `min_group` constraint index.
    rule_masks: BTreeMap<(u16, u16), Rc<SupportedRuleMask>>,
    model_memory: usize,
    /// The bytes reserved for all models.
    pub budget_bytes: usize,
    _reservation: MemoryReservation,
}

impl ModelRegistry {
    pub fn new(context: &ExecutionContext, plan: &Plan) -> ModelRegistry {
        let mut uses = BTreeSet::new();
        for query in plan.queries() {
            query.root.walk(&mut |rel| match rel.operator {
                Operator::Predict { model, .. }
                | Operator::Scan { source: ScanSource::ModelTable { model, .. }, .. } => {
                    uses.insert((model, None));
                }
                Operator::Scan {
                    source: ScanSource::CrossValidate { model, folds, .. }, ..
                } => {
                    uses.insert((model, Some(folds)));
                }
                _ => {}
            });
        }
        let stored =
            plan.models.iter().zip(0..).filter(|(model, _)| model.persistence.is_persisted());
        uses.extend(stored.clone().map(|(_, model_index)| (model_index, None)));
        let stored_bytes = stored.clone().count() * PERSISTED_MODEL_BYTES;
        let constraint_count: usize =
            plan.models.iter().map(|model| model.min_group_constraints.len()).sum();
        let model_count = uses.len() - stored.count()
            + constraint_count.div_ceil(SupportedRuleMask::MASKS_PER_MODEL_BUDGET);
        let budget_bytes =
            (ALL_MODELS_UNITS * context.memory.unit_bytes).saturating_sub(stored_bytes);
        let bytes_per_model =
            (budget_bytes / model_count.max(1)).min(MODEL_UNITS * context.memory.unit_bytes);
        let budget_bytes = stored_bytes + bytes_per_model * model_count;
        let model_memory = bytes_per_model.max(MIN_TRAINING_BYTES);
        let (full_models, fold_models, rule_masks) = Default::default();
        ModelRegistry {
            uses,
            full_models,
            fold_models,
            rule_masks,
            model_memory,
            budget_bytes,
            _reservation: context.memory.reserve_fixed(budget_bytes),
        }
    }

    /// A worker's copies of some of the coordinator's models. It reserves the same `budget_bytes`
    /// as the coordinator.
    pub fn from_coordinator(
        context: &ExecutionContext,
        full_models: BTreeMap<u16, Rc<TrainedModel>>,
        budget_bytes: usize,
    ) -> ModelRegistry {
        let (uses, fold_models, rule_masks) = Default::default();
        ModelRegistry {
            uses,
            full_models,
            fold_models,
            rule_masks,
            model_memory: 0,
            budget_bytes,
            _reservation: context.memory.reserve_fixed(budget_bytes),
        }
    }

    pub fn get_model(&self, model_index: u16) -> &TrainedModel {
        &self.full_models[&model_index]
    }

    /// Returns the fold count (`None` for the full model) of each use of `model_index` that is not
    /// trained yet.
    pub fn list_untrained_uses(&self, model_index: u16) -> Vec<Option<u16>> {
        let uses =
            self.uses.iter().filter(|(used, _)| *used == model_index).map(|&(_, folds)| folds);
        let is_trained = |folds: &Option<u16>| match *folds {
            Some(folds) => self.fold_models.contains_key(&(model_index, folds)),
            None => self.full_models.contains_key(&model_index),
        };
        uses.filter(|folds| !is_trained(folds)).collect()
    }

    /// The maximum size of `model`, or of its cross-validation models if `folds` is set.
    pub fn get_max_model_bytes(&self, model: &Model, folds: Option<u16>) -> usize {
        if folds.is_none() && model.persistence.is_persisted() {
            PERSISTED_MODEL_BYTES
        } else {
            self.model_memory
        }
    }

    /// The working memory of a learner, in bytes.
    pub fn get_training_bytes(context: &ExecutionContext) -> usize {
        ((POOL_UNITS + BORROWED_UNITS) * context.memory.unit_bytes).max(MIN_TRAINING_BYTES)
    }

    pub fn add_classifier(
        &mut self,
        context: &mut ExecutionContext,
        model_index: u16,
        folds: Option<u16>,
        model: ClassifierModel,
    ) {
        context.data_error = context.data_error.or(model.get_error().map(DataError::Model));
        match folds {
            Some(folds) => {
                self.fold_models
                    .insert((model_index, folds), Rc::new(CrossValidationModels(model)));
            }
            None => {
                self.full_models.insert(model_index, Rc::new(TrainedModel::Classifier(model)));
            }
        }
    }

    pub fn is_used(&self, model: u16) -> bool {
        self.uses.iter().any(|&(used, _)| used == model)
    }

    pub fn load(&mut self, context: &mut ExecutionContext, model_index: u16) -> Result {
        let model = message::decode_padded(&context.pages.load_stored_model(model_index)?);
        self.full_models.insert(model_index, Rc::new(model.ok_or(JobError::ModelMismatch)?));
        Ok(())
    }

    pub fn encode_for_sealing(&self, plan: &Plan) -> Vec<Vec<u8>> {
        let sealed =
            plan.models.iter().zip(0..).filter(|(model, _)| model.persistence.seal_for.is_some());
        sealed.map(|(_, model_index)| message::encode(&*self.full_models[&model_index])).collect()
    }

    /// Reserves the learner's memory, so that the training rows are collected in the remainder.
    pub fn reserve_workspace(context: &ExecutionContext) -> MemoryReservation {
        context.memory.reserve_fixed(POOL_UNITS * context.memory.unit_bytes)
    }

    /// Trains model `model_index` for all its remaining uses. `rows` are sorted by value, so the
    /// model does not depend on their arrival order.
    pub fn train(
        &mut self,
        context: &mut ExecutionContext,
        plan: &Plan,
        model_index: u16,
        rows: SortedRows,
        seed: u64,
    ) -> Result {
        let model = &plan.models[usize::from(model_index)];
        let config = TrainingConfig {
            fields: &model.training.fields,
            seed: model.spec.seed().unwrap_or(seed),
            max_rows: rows.row_count_bound(),
            memory: ModelRegistry::get_training_bytes(context),
            model_memory: self.model_memory,
        };
        let all_rows = rows.into_pipeline(0..u64::MAX);
        let mut rows = TrainingRows {
            pipeline: all_rows.clone().select(model.training.columns.clone()),
            context,
        };
        for folds in self.list_untrained_uses(model_index) {
            let config =
                TrainingConfig { model_memory: self.get_max_model_bytes(model, folds), ..config };
            if let Some((count, learner)) = folds.zip(model.spec.as_classifier()) {
                let trained =
                    cross_validate(&config.to_classifier_task(learner), count, &mut rows)?;
                self.add_classifier(rows.context, model_index, folds, trained.0);
            } else {
                let trained = TrainedModel::train(&model.spec, config, &mut rows)?;
                rows.context.data_error =
                    rows.context.data_error.or(trained.get_error().map(DataError::Model));
                self.full_models.insert(model_index, Rc::new(trained));
            }
        }
        self.count_subjects(context, model_index, model, &all_rows)
    }

    /// Computes which rules satisfy each `min_group` constraint, with one sort for each subject
    /// column and one pass for each constraint. The counters use the training workspace.
    fn count_subjects(
        &mut self,
        context: &mut ExecutionContext,
        model_index: u16,
        Model { spec, training, min_group_constraints: constraints, .. }: &Model,
        rows: &Pipeline,
    ) -> Result {
        let Some(model) = self.full_models.get(&model_index) else { return Ok(()) };
        let mut rule_masks = BTreeMap::<u16, SupportedRuleMask>::new();
        for &column in
            BTreeSet::from_iter(constraints.iter().flat_map(|constraint| &constraint.subjects))
        {
            // Patterns are read from each subject's rows in the order of training.
            let secondary_keys =
                training.columns.iter().filter(|_| matches!(spec, ModelSpec::Patterns(_)));
            let keys =
                SortKey::make_total_order(&[SortKey::ascending(column)], secondary_keys.copied());
            let sorted = SortedRows::new(context, rows.clone(), &keys)?;
            let sorted = sorted.into_pipeline(0..u64::MAX);
            for (constraint, constraint_index) in constraints.iter().zip(0..) {
                if constraint.subjects.contains(&column) {
                    let mask = find_supported_rules(
                        context,
                        model,
                        &sorted,
                        column,
                        constraint.min_subject_count,
                    )?;
                    rule_masks
                        .entry(constraint_index)
                        .and_modify(|existing| existing.intersect(&mask))
                        .or_insert(mask);
                }
            }
        }
        self.rule_masks.extend(
            rule_masks
                .into_iter()
                .map(|(constraint_index, b)| ((model_index, constraint_index), Rc::new(b))),
        );
        Ok(())
    }

    pub fn predict(
        &self,
        model_index: u16,
        pipeline: Pipeline,
        features: &[ColumnId],
        added: &[Attribute],
        reasons: bool,
        staged: bool,
    ) -> Pipeline {
        let model = self.full_models[&model_index].clone();
        let features = row::find_column_indexes(&pipeline.attrs, features.iter().copied());
        let attrs = [&pipeline.attrs[..], added].concat();
        pipeline.map(attrs, row::get_batch_rows(added), move |_, mut batch| {
            let features = batch.select(&features);
            batch.columns.extend(model.predict(&features, reasons).into_iter().map(Rc::new));
            if let (TrainedModel::Classifier(model), true) = (&*model, staged) {
                batch.columns.extend(model.predict_stages(&features).into_iter().map(Rc::new));
            }
            batch
        })
    }

    /// Scores the training `rows`, which must be in the same order as during training.
    pub fn predict_out_of_fold(
        &self,
        (model_index, folds): (u16, u16),
        rows: Pipeline,
        attrs: &[Attribute],
        reasons: bool,
        staged: bool,
    ) -> Pipeline {
        let folds = self.fold_models[&(model_index, folds)].clone();
        let batch_rows = row::get_batch_rows(attrs);
        Pipeline::new(attrs.to_vec(), rows.max_rows, rows.output_rate, move |context, sink| {
            let mut scorer = folds.create_scorer();
            rows.run(context, &mut |context, batch| {
                batch.chunks(batch_rows).try_for_each(|mut batch| {
                    let added = match staged {
                        true => scorer.predict_staged(&batch, reasons),
                        false => scorer.predict(&batch, reasons),
                    };
                    batch.columns.extend(added.into_iter().map(Rc::new));
                    emit_batch(context, sink, batch)
                })
            })
        })
    }

    pub fn scan_table_function(
        &self,
        model_index: u16,
        table_function: ModelTableFunction,
        constraint: Option<u16>,
        attrs: &[Attribute],
    ) -> Pipeline {
        let model = self.full_models[&model_index].clone();
        let rule_mask =
            constraint.map(|constraint| self.rule_masks[&(model_index, constraint)].clone());
        // A row takes at least a byte of the model.
        Pipeline::new(
            attrs.to_vec(),
            self.model_memory.max(PERSISTED_MODEL_BYTES) as u64,
            OutputRate::Unbounded,
            move |context, sink| {
                let mut result = Ok(());
                model.list_rows(table_function, rule_mask.as_deref(), &mut |batch| {
                    result = result.and_then(|()| emit_batch(context, sink, batch))
                });
                result
            },
        )
    }
}

/// Returns the rules of `model` that have at least `min_subject_count` distinct values of
/// `subject`. `rows` must be sorted by `subject`.
fn find_supported_rules(
    context: &mut ExecutionContext,
    model: &TrainedModel,
    rows: &Pipeline,
    subject: ColumnId,
    min_subject_count: u32,
) -> Result<SupportedRuleMask> {
    let subject_index = row::find_column_index(&rows.attrs, subject);
    let mut counter = SubjectCounter::new(model);
    rows.run(context, &mut |_, batch| {
        let is_null: Vec<bool> =
            (0..batch.rows).map(|row| batch.columns[subject_index].is_null(row)).collect();
        let batch = batch.gather(&row::find_rows_with_flag(&is_null, false));
        counter.add_batch(&batch, &batch.columns[subject_index]);
        Ok(())
    })?;
    Ok(counter.finish(min_subject_count))
}

pub(crate) struct TrainingRows<'a, 'b> {
    pub context: &'a mut ExecutionContext<'b>,
    pub pipeline: Pipeline,
}

impl TrainingRowSource for TrainingRows<'_, '_> {
    type Error = JobError;

    fn scan(&mut self, visit: &mut dyn FnMut(&Batch)) -> Result {
        self.pipeline.run(self.context, &mut |_, batch| {
            visit(&batch);
            Ok(())
        })
    }
}
