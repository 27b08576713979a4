//! The card's engine without sessions or encryption, for tests that run one job thousands of times.

use crate::job::CARD_MEMORY;
use crate::table::OutputCollector;
use crate::{TestJob, TextTable};
use std::io::Read;
use strongroom_party::{Inputs, Receiver, compile, parse_parameter_values};
use strongroom_protocol::block::BlockLayout;
use strongroom_protocol::column::Batch;
use strongroom_protocol::digest::digest;
use strongroom_protocol::message::Page;
use strongroom_protocol::plan::Plan;
use strongroom_protocol::privacy::PrivacyCheckedPlan;
use strongroom_protocol::types::{Value, key_to_double};
use strongroom_query::InMemoryPageStore;

/// A compiled job with its owners' pages.
#[derive(Clone)]
pub struct PreparedJob {
    pub plan: PrivacyCheckedPlan,
    /// The engine's memory budget, in bytes.
    pub memory: usize,
    inputs: Vec<Vec<u8>>,
}

/// The first output of a run.
pub struct EngineResult {
    pub table: TextTable,
    /// For each row, the 95% margins of the columns that have one.
    pub margins: Vec<Vec<Option<f64>>>,
}

impl PreparedJob {
    pub fn new(job: &TestJob) -> PreparedJob {
        let plan =
            compile(&job.parse_contract().unwrap()).unwrap_or_else(|error| panic!("{error}"));
        let (_, files) = job.open_inputs(&plan).unwrap();
        let parameters = parse_parameter_values(&plan, &job.parameters).unwrap();
        let prepare = |party| {
            Inputs::prepare(&plan, &parameters, party, |table| &files[&(party, table)]).unwrap()
        };
        let mut parties: Vec<Inputs> = (0..plan.parties.len() as u16).map(prepare).collect();
        let mut inputs = Vec::new();
        for (input, index) in plan.inputs.iter().zip(0..) {
            let (reader, page_count) =
                parties[usize::from(input.party)].open(index).unwrap().unwrap();
            let byte_count = u64::from(page_count) * size_of::<Page>() as u64;
            reader.take(byte_count).read_to_end(inputs.push_mut(Vec::new())).unwrap();
        }
        let plan = plan.with_values(&parameters).unwrap().validate().unwrap();
        let memory = CARD_MEMORY - strongroom_card::RESERVED_BYTES;
        PreparedJob { plan: plan.check_privacy().unwrap(), memory, inputs }
    }

    /// The job after `mutate`, with no privacy check.
    pub fn mutate_plan(&self, mutate: impl FnOnce(&mut Plan)) -> PreparedJob {
        let mut plan = Plan::clone(&self.plan);
        mutate(&mut plan);
        let plan = PrivacyCheckedPlan::new_unchecked(plan.validate().unwrap());
        PreparedJob { plan, ..self.clone() }
    }

    /// `seed` replaces the card's random source.
    pub fn run(&self, seed: u64) -> EngineResult {
        let page_counts = self.inputs.iter().map(|bytes| (bytes.len() / size_of::<Page>()) as u32);
        let job = strongroom_query::QueryJob {
            plan: &self.plan,
            input_pages: &Vec::from_iter(page_counts),
            memory_bytes: self.memory,
            model_seeds: &vec![seed; self.plan.models.len()],
            card_count: 1,
            secret: digest("test secret", &seed),
        };
        let mut store = InMemoryPageStore::default();
        for (bytes, &page_count) in self.inputs.iter().zip(job.input_pages) {
            store.add_input(bytes, page_count);
        }
        let outcome = strongroom_query::run_job(&job, &mut store).unwrap();
        let output = &self.plan.outputs[0];
        let stored = &outcome.outputs[0];
        let bytes = store.read_output(stored);
        let layout = BlockLayout::new(&output.get_released_attributes(), stored.size.text_capacity);
        let mut collector = OutputCollector::default();
        let mut margins = Vec::new();
        collector.begin(output).unwrap();
        for block in bytes.chunks_exact(layout.get_block_bytes()) {
            let Batch { rows, mut columns } = layout.decode(block).unwrap();
            let margin_columns = columns.split_off(output.query.fields.len());
            collector.rows(&Batch { rows, columns }).unwrap();
            margins.extend((0..rows).map(|row| {
                Vec::from_iter(margin_columns.iter().map(|column| match column.value(row) {
                    Value::Int(key) => Some(key_to_double(key as i64)),
                    _ => None,
                }))
            }));
        }
        EngineResult { table: collector.outputs.remove(0).1, margins }
    }
}
