//! Divides memory and fixes the pass count. Both depend on public values only, so the scans that
//! the host observes are independent of the data.

use super::ClassifierTask;
use crate::ensemble::{EnsembleLimits, MemoryRequirements};
use crate::{c45, keys, table};
use strongroom_protocol::model::{ClassifierAlgorithm, MAX_CLASSES, TrainingError};
use strongroom_protocol::types::{Field, Repr, Type};

/// The maximum number of resident samples of a table that exceeds memory. Each costs one pass.
pub const MAX_RESIDENT_SAMPLES: u16 = 3;

/// Training fails with `TooLarge` if a table that exceeds memory leaves space for fewer rows.
const MIN_RESIDENT_ROWS: u64 = 48;

/// Working memory that does not grow with the rows.
const FIXED_BYTES: u64 = 5120;
const FEATURE_BYTES: u64 = 320;
const FIELD_BYTES: u64 = 8;
const FOLD_BYTES: u64 = 4 * (MAX_CLASSES as u64 + 1) + 64;

/// Bytes per resident row: its class, `ResidentRow`, `EligibleRow` and index in a round's sample.
const RESIDENT_ROW_BYTES: u64 = 1 + 16 + 8 + 2;

/// Bytes for a value's rank, which is stored in addition to its key.
const RANK_BYTES: u64 = 2;

/// Model bytes besides the classifiers and the names of the features and classes.
const MODEL_BYTES: u64 = 1024;
const MODEL_FEATURE_BYTES: u64 = 40;

pub struct TrainingBudget {
    pub fold_count: u8,
    /// Bytes for the class names.
    pub class_bytes: usize,
    /// Bytes for each fold's forest or ensemble.
    pub fold_bytes: usize,
    pub limits: EnsembleLimits,
    /// The maximum number of rows in a resident sample.
    pub max_resident_rows: usize,
    /// Working bytes per resident row.
    pub row_bytes: usize,
    pub resident_sample_count: u16,
    /// Whether `max_rows` rows fit in one resident sample.
    pub fits_in_memory: bool,
    /// Whether training ends with a `ThresholdPass`.
    pub has_threshold_pass: bool,
    /// Whether the source is scanned once, and all passes read an in-memory copy.
    pub copies_rows: bool,
    pub pass_count: u16,
}

impl TrainingBudget {
    pub fn new(task: &ClassifierTask, fold_count: u8) -> Result<TrainingBudget, TrainingError> {
        let ClassifierTask { learner, fields, max_rows, .. } = *task;
        let features = || learner.iter_feature_fields(fields);
        let sum = |bytes: &dyn Fn(&Field) -> u64| features().map(bytes).sum::<u64>();
        let subtract =
            |bytes: u64, used: u64| bytes.checked_sub(used).ok_or(TrainingError::TooLarge);

        let model_bytes = task.model_memory.min(task.memory / 3) as u64;
        let class_bytes = (MAX_CLASSES as u64 * get_max_text_bytes(task.get_label_field().ty))
            .min(model_bytes / 16);
        let name_bytes = sum(&|feature| MODEL_FEATURE_BYTES + 2 * feature.name.len() as u64);
        let classifier_bytes = subtract(model_bytes, MODEL_BYTES + name_bytes + 2 * class_bytes)?;

        let fixed_bytes = FIXED_BYTES
            + sum(&|_| FEATURE_BYTES)
            + FIELD_BYTES * fields.len() as u64
            + FOLD_BYTES * u64::from(fold_count);
        let working_bytes = subtract(task.memory as u64 - model_bytes, fixed_bytes)?;
        let fold_bytes = classifier_bytes / u64::from(fold_count);
        let requirements = match learner.get_estimator_algorithm() {
            ClassifierAlgorithm::Tree => None,
            _ => Some(
                MemoryRequirements::new(
                    learner,
                    task.get_label_field().ty,
                    working_bytes,
                    fold_bytes,
                )
                .ok_or(TrainingError::TooLarge)?,
            ),
        };
        let learner_bytes =
            requirements.as_ref().map_or(0, |requirements| requirements.fixed_bytes);
        let row_bytes = RESIDENT_ROW_BYTES
            + requirements
                .as_ref()
                .map_or(c45::ROW_BYTES as u64, |requirements| requirements.row_bytes)
            + sum(&|feature| get_value_bytes(keys::get_repr(feature.ty)) + RANK_BYTES);
        let max_resident_rows = (subtract(working_bytes, learner_bytes)? / row_bytes)
            .min(table::MAX_ROWS as u64)
            .min(max_rows);
        if max_resident_rows < MIN_RESIDENT_ROWS.min(max_rows) {
            return Err(TrainingError::TooLarge);
        }

        let fits_in_memory = max_resident_rows == max_rows;
        // An ensemble has one feature encoding, and therefore one resident sample.
        let resident_sample_count = match fits_in_memory || requirements.is_some() {
            true => 1,
            false => max_rows
                .div_ceil(max_resident_rows)
                .min(MAX_RESIDENT_SAMPLES.min(learner.get_sample_count()).into())
                as u16,
        };
        // The threshold pass reuses the resident sample's memory, and needs 1.5 times the
        // classifiers' bytes.
        let threshold_pass_bytes =
            if fits_in_memory { 0 } else { classifier_bytes + classifier_bytes / 2 };
        let mut spare_bytes = subtract(
            working_bytes,
            threshold_pass_bytes.max(learner_bytes + max_resident_rows * row_bytes),
        )?;
        let limits = requirements
            .as_ref()
            .map(|requirements| requirements.allocate_limits(max_resident_rows, &mut spare_bytes));
        let copied_row_bytes: u64 = task
            .iter_used_columns(fits_in_memory)
            .map(|index| {
                get_value_bytes(fields[index].ty.repr()) + get_max_text_bytes(fields[index].ty) + 1
            })
            .sum();
        let has_threshold_pass = !fits_in_memory
            || requirements.is_none() && features().any(|feature| feature.ty.is_text());
        Ok(TrainingBudget {
            fold_count,
            class_bytes: class_bytes as usize,
            fold_bytes: fold_bytes as usize,
            limits: limits.unwrap_or_default(),
            max_resident_rows: max_resident_rows as usize,
            row_bytes: row_bytes as usize,
            resident_sample_count,
            fits_in_memory,
            has_threshold_pass,
            copies_rows: max_rows <= spare_bytes / copied_row_bytes,
            pass_count: 1
                + u16::from(learner.cost.is_some())
                + resident_sample_count
                + u16::from(has_threshold_pass),
        })
    }
}

/// Bytes per value in a column, excluding text contents.
fn get_value_bytes(repr: Repr) -> u64 {
    match repr {
        Repr::I32 | Repr::Text => 4,
        Repr::I64 => 8,
        Repr::I128 => 16,
    }
}

/// The maximum bytes of text in one value of `ty`.
pub fn get_max_text_bytes(ty: Type) -> u64 {
    if ty.is_text() { 4 * u64::from(ty.chars()) } else { 0 }
}
