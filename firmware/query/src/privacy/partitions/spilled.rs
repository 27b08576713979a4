//! Subject partitions in the host's storage.

use super::{SubjectBatchSink, SubjectInput};
use crate::context::{ExecutionContext, Result};
use crate::memory::MemoryReservation;
use crate::oblivious_spill::SortInput;
use crate::sort::slot::{BLANK, RowFormat};
use crate::sort::sorted::{SlotCursor, SortedSlots};
use crate::{keys, sort};
use alloc::borrow::ToOwned;
use alloc::rc::Rc;
use alloc::vec;
use alloc::vec::Vec;
use strongroom_noise::SecureRng;
use strongroom_protocol::column::{Batch, ColumnData};
use strongroom_protocol::logical_plan::{Attribute, SortKey};
use strongroom_protocol::privacy::workspace::BATCH_ROWS;
use strongroom_protocol::types::Type;
use strongroom_protocol::typing::find_common_type;

/// All inputs in one external sort, by the subject's hash, the subject, and a random number. A
/// slot's tag is the index of its input.
pub(in crate::privacy) struct SpilledPartitions {
    sorted: Rc<SortedSlots>,
    formats: Vec<RowFormat>,
    slot_bytes: usize,
    max_rows_per_subject: usize,
    _reservation: MemoryReservation,
}

/// Bytes of the random number, which ends the sort key. It is too long for ties to matter.
const RANDOM_BYTES: usize = 8;

impl SpilledPartitions {
    pub fn sort(
        context: &mut ExecutionContext,
        inputs: Vec<SubjectInput>,
        max_rows_per_subject: usize,
        rng: &mut SecureRng,
    ) -> Result<SpilledPartitions> {
        let subject_type = find_common_type(inputs.iter().map(|input| input.get_subject().ty));
        let subject_type = subject_type.expect("a checked plan has one type of subject");
        let hash = Attribute { id: context.allocate_column_id(), ty: Type::Int, nullable: false };
        let random =
            Attribute { id: context.allocate_column_id(), ty: Type::BigInt, nullable: false };
        let create_format = |input: &SubjectInput| {
            let subject = Attribute { ty: subject_type, nullable: false, ..input.get_subject() };
            let keys = [hash, subject, random].map(|attr| (SortKey::ascending(attr.id), attr));
            RowFormat::with_keys(
                &[&input.pipeline.attrs[..], &[hash, random]].concat(),
                keys.into_iter(),
            )
        };
        let formats: Vec<RowFormat> = inputs.iter().map(create_format).collect();
        let slot_bytes = formats.iter().map(|format| format.slot_bytes).max().unwrap_or(0);
        let tag_offset = formats[0].tag_offset;
        let sort_inputs =
            inputs.into_iter().map(|input| SortInput::new(context, input.pipeline, slot_bytes));
        let sort_inputs: Vec<SortInput> = sort_inputs.collect::<Result<_>>()?;
        let slot_count = sort_inputs.iter().map(|sort_input| sort_input.slot_count).sum();
        let (mut sorter, sort_reservation) =
            sort::create_sorter(context, slot_bytes, tag_offset, slot_count)?;
        let mut sample_random = |_| i64::from(rng.next_u32()) << 32 | i64::from(rng.next_u32());
        for (tag, (sort_input, format)) in sort_inputs.into_iter().zip(&formats).enumerate() {
            (sorter, _) =
                sort_input.write_to_sorter(context, sorter, &mut |batch, rows, slots| {
                    let mut batch = batch.slice(rows);
                    let hashes =
                        keys::hash_rows(&batch.columns[batch.columns.len() - 1..], 0..batch.rows);
                    let hashes =
                        ColumnData::I32(hashes.into_iter().map(|hash| hash as i32).collect());
                    let randoms =
                        ColumnData::I64((0..batch.rows).map(&mut sample_random).collect());
                    batch.columns.extend([hashes, randoms].map(|data| Rc::new(data.into())));
                    format.encode(&batch, 0..batch.rows, slots, slot_bytes);
                    slots
                        .chunks_exact_mut(slot_bytes)
                        .for_each(|slot| slot[tag_offset] = tag as u8);
                })?;
        }
        let sorted = sorter.finish(context, None)?;
        drop(sort_reservation);
        let pending_slots = BATCH_ROWS + formats.len() * max_rows_per_subject;
        Ok(SpilledPartitions {
            sorted: Rc::new(sorted.spill_to_host(context)?),
            formats,
            slot_bytes,
            max_rows_per_subject,
            _reservation: context.memory.reserve_fixed(pending_slots * slot_bytes),
        })
    }

    pub fn scan(&self, context: &mut ExecutionContext, visit: &mut SubjectBatchSink) -> Result {
        let tag_offset = self.formats[0].tag_offset;
        let mut cursor = SlotCursor::new(self.sorted.clone());
        let mut pending = PendingSlots::new(self.formats.len());
        let mut subject_key = Vec::new();
        while let Some(slots) = cursor.read_slots(context, BATCH_ROWS)? {
            for entry in slots.order {
                let slot = &slots.bytes[entry.row as usize..][..self.slot_bytes];
                if slot[tag_offset] == BLANK {
                    break;
                }
                let key = &slot[..tag_offset - RANDOM_BYTES];
                if key != subject_key {
                    if pending.row_count >= BATCH_ROWS {
                        pending.flush(context, &self.formats, visit)?;
                    }
                    key.clone_into(&mut subject_key);
                    pending.start_subject();
                }
                let input = usize::from(slot[tag_offset]);
                pending.push(
                    input,
                    &slot[..self.formats[input].slot_bytes],
                    self.max_rows_per_subject,
                );
            }
        }
        pending.flush(context, &self.formats, visit)
    }
}

/// The slots of the subjects in the next batch.
struct PendingSlots {
    inputs: Vec<PendingInput>,
    subject_count: u32,
    row_count: usize,
}

#[derive(Clone, Default)]
struct PendingInput {
    bytes: Vec<u8>,
    subject_numbers: Vec<i32>,
    /// Rows of the last subject.
    subject_row_count: usize,
}

impl PendingSlots {
    fn new(input_count: usize) -> PendingSlots {
        PendingSlots {
            inputs: vec![PendingInput::default(); input_count],
            subject_count: 0,
            row_count: 0,
        }
    }

    fn start_subject(&mut self) {
        self.subject_count += 1;
        self.inputs.iter_mut().for_each(|input| input.subject_row_count = 0);
    }

    fn push(&mut self, input: usize, slot: &[u8], max_rows_per_subject: usize) {
        let input = &mut self.inputs[input];
        if input.subject_row_count < max_rows_per_subject {
            input.bytes.extend_from_slice(slot);
            input.subject_numbers.push(self.subject_count as i32 - 1);
            input.subject_row_count += 1;
            self.row_count += 1;
        }
    }

    fn flush(
        &mut self,
        context: &mut ExecutionContext,
        formats: &[RowFormat],
        visit: &mut SubjectBatchSink,
    ) -> Result {
        let full = core::mem::replace(self, PendingSlots::new(formats.len()));
        let decode = |(input, format): (PendingInput, &RowFormat)| {
            let offsets: Vec<u32> =
                (0..input.bytes.len() as u32).step_by(format.slot_bytes).collect();
            let mut batch = format.decode(&input.bytes, &offsets);
            // The subject, its hash and the random number.
            batch.columns.truncate(batch.columns.len() - 3);
            batch.columns.push(Rc::new(ColumnData::I32(input.subject_numbers).into()));
            batch
        };
        let batches: Vec<Batch> = full.inputs.into_iter().zip(formats).map(decode).collect();
        visit(context, full.subject_count, &batches)
    }
}
