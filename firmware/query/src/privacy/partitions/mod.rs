//! Brings each subject's rows together, from all the inputs of a noisy aggregate.
//!
//! A subject's rows of one input end up in a uniformly random order, cut off at
//! `max_rows_per_subject`. So neither their order nor their selection depends on other subjects.

mod memory;
mod spilled;

use crate::context::{ExecutionContext, Result};
use crate::pipeline::{OutputRate, Pipeline};
use crate::row;
use alloc::vec::Vec;
use memory::MemoryPartitions;
use spilled::SpilledPartitions;
use strongroom_noise::SecureRng;
use strongroom_protocol::column::Batch;
use strongroom_protocol::logical_plan::Attribute;
use strongroom_protocol::size_class::round_row_count;

/// Takes a number of subjects, and their rows of each input. In place of the subject, the last
/// column has its number, which counts from 0 in each call.
pub(super) type SubjectBatchSink<'a> =
    dyn FnMut(&mut ExecutionContext, u32, &[Batch]) -> Result + 'a;

/// A pipeline whose last column is the subject, which is never NULL.
pub(super) struct SubjectInput {
    pub pipeline: Pipeline,
    pub max_row_count: u64,
}

impl SubjectInput {
    pub fn new(context: &mut ExecutionContext, pipeline: Pipeline) -> Result<SubjectInput> {
        let max_row_count = match pipeline.output_rate {
            OutputRate::Bounded(slot_count) => slot_count.min(pipeline.max_rows),
            OutputRate::Padded => pipeline.max_rows,
            // Only unprotected rows come from an unpadded join, so they can be counted.
            OutputRate::Unbounded => round_row_count(
                pipeline.get_statistics(context)?.row_count,
                row::get_row_bytes(&pipeline.attrs),
            ),
        };
        Ok(SubjectInput { pipeline, max_row_count })
    }

    fn get_subject(&self) -> Attribute {
        *self.pipeline.attrs.last().expect("the subject is a column")
    }
}

pub(super) enum SubjectPartitions {
    Memory(MemoryPartitions),
    Spilled(SpilledPartitions),
}

impl SubjectPartitions {
    pub fn new(
        context: &mut ExecutionContext,
        inputs: Vec<SubjectInput>,
        max_rows_per_subject: usize,
        rng: &mut SecureRng,
    ) -> Result<SubjectPartitions> {
        match MemoryPartitions::reserve(context, &inputs) {
            Some(mut partitions) => {
                partitions.load(context, &inputs)?;
                partitions.number_subjects(max_rows_per_subject, rng);
                Ok(SubjectPartitions::Memory(partitions))
            }
            None => SpilledPartitions::sort(context, inputs, max_rows_per_subject, rng)
                .map(SubjectPartitions::Spilled),
        }
    }

    pub fn scan(&self, context: &mut ExecutionContext, visit: &mut SubjectBatchSink) -> Result {
        match self {
            SubjectPartitions::Memory(partitions) => partitions.scan(context, visit),
            SubjectPartitions::Spilled(partitions) => partitions.scan(context, visit),
        }
    }
}

/// Moves a uniformly random selection of `count` items, in random order, to the front.
pub(super) fn shuffle_prefix<T>(items: &mut [T], count: usize, rng: &mut SecureRng) {
    for index in 0..count.min(items.len().saturating_sub(1)) {
        let offset = rng.sample_below((items.len() - index) as u32);
        items.swap(index, index + offset as usize);
    }
}
