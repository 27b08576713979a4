//! Runs a subplan on one party's machine, using the card's query engine.

use std::collections::BTreeMap;
use std::io::{self, Read};
use strongroom_party::Inputs;
use strongroom_protocol::block::{BlockLayout, BlockWriter};
use strongroom_protocol::column::Batch;
use strongroom_protocol::link::PAGE_BYTES;
use strongroom_protocol::logical_plan::{Attribute, LogicalPlan, Operator, ScanSource};
use strongroom_protocol::message::DataError;
use strongroom_protocol::plan::{Input, Output, Plan, Table};
use strongroom_protocol::types::Field;
use strongroom_query::{InMemoryPageStore, QueryJob};

/// The engine's memory limit, above which it spills. It allocates only what it uses.
const MEMORY_BYTES: usize = 1 << 30;

pub(crate) fn to_fields(attributes: &[Attribute]) -> Vec<Field> {
    let field = |attribute: &Attribute| Field {
        name: String::new(),
        ty: attribute.ty,
        nullable: attribute.nullable,
    };
    attributes.iter().map(field).collect()
}

pub(crate) fn encode_blocks(layout: BlockLayout, batch: &Batch) -> Vec<u8> {
    let mut writer = BlockWriter::new(layout);
    let mut bytes = Vec::new();
    let Ok(()) = writer.push(batch, &mut |block| {
        bytes.extend_from_slice(block);
        Ok::<_, std::convert::Infallible>(())
    });
    if !writer.is_empty() {
        bytes.extend_from_slice(writer.flush());
    }
    bytes
}

/// `None` if the blocks are malformed.
pub(crate) fn decode_blocks(
    attributes: &[Attribute],
    layout: &BlockLayout,
    bytes: &[u8],
) -> Option<Batch> {
    let mut rows = Batch::empty(attributes.iter().map(|attribute| attribute.ty));
    for block in bytes.chunks_exact(layout.get_block_bytes()) {
        rows.append(&layout.decode(block).ok()?);
    }
    Some(rows)
}

/// A single-output plan and its input pages.
pub(crate) struct LocalQuery {
    plan: Plan,
    /// The encoded blocks of each input that has been loaded, by input index.
    input_bytes: BTreeMap<u16, Vec<u8>>,
}

impl LocalQuery {
    pub fn new(plan: &Plan) -> LocalQuery {
        let Plan { parties, tables, inputs, .. } = plan;
        let parties = parties.clone();
        let tables = tables.clone();
        let inputs = inputs.clone();
        LocalQuery {
            plan: Plan { parties, tables, inputs, ..Plan::default() },
            input_bytes: BTreeMap::new(),
        }
    }

    /// Registers `batch` as an input, and returns a scan of it.
    pub fn register_batch(&mut self, columns: Vec<Attribute>, batch: &Batch) -> LogicalPlan {
        let table = Table {
            name: String::new(),
            owners: vec![0],
            fields: to_fields(&columns),
            sample: None,
            normal_forms: Vec::new(),
            key_limits: Vec::new(),
            randomized_responses: Vec::new(),
        };
        let input = Input {
            party: 0,
            table: self.plan.tables.len() as u16,
            filter: Vec::new(),
            columns: table.get_attributes().iter().map(Attribute::to_expr).collect(),
            grouping: None,
            max_rows: None,
        };
        self.plan.tables.push(table);
        let index = self.plan.inputs.len() as u16;
        self.input_bytes.insert(index, encode_blocks(self.plan.get_input_layout(&input), batch));
        self.plan.inputs.push(input);
        Operator::Scan { source: ScanSource::Input(index), columns }.with_inputs([])
    }

    /// Returns the sorted rows of `output`, and the first data error.
    pub fn run(
        self,
        output: Output,
        inputs: &mut Inputs,
    ) -> io::Result<(Batch, Option<DataError>)> {
        let LocalQuery { mut plan, mut input_bytes } = self;
        let attributes = output.query.get_attributes();
        let mut input_pages = vec![0; plan.inputs.len()];
        let mut scanned = Vec::new();
        output.query.root.walk(&mut |operator| {
            if let Operator::Scan { source: ScanSource::Input(input), .. } = operator.operator {
                scanned.push(input);
            }
        });
        for input in scanned {
            let bytes = input_bytes.entry(input).or_default();
            if let Some(opened) = inputs.open(input).filter(|_| bytes.is_empty()) {
                let (rows, page_count) = opened?;
                rows.take(u64::from(page_count) * PAGE_BYTES as u64).read_to_end(bytes)?;
            }
            input_pages[usize::from(input)] = (bytes.len() / PAGE_BYTES) as u32;
        }
        let mut store = InMemoryPageStore::default();
        for (&page_count, input) in input_pages.iter().zip(0..) {
            store.add_input(input_bytes.get(&input).map_or(&[], Vec::as_slice), page_count);
        }
        plan.outputs.push(output);
        let job = QueryJob {
            plan: &plan
                .validate()
                .map_err(io::Error::other)?
                .check_privacy()
                .map_err(io::Error::other)?,
            input_pages: &input_pages,
            memory_bytes: MEMORY_BYTES,
            model_seeds: &[],
            card_count: 1,
            secret: [0; 32],
        };
        let outcome = strongroom_query::run_job(&job, &mut store).map_err(io::Error::other)?;
        let stored = &outcome.outputs[0];
        let bytes = store.read_output(stored);
        let rows = decode_blocks(
            &attributes,
            &BlockLayout::new(&attributes, stored.size.text_capacity),
            &bytes,
        );
        let rows = rows.expect("the engine writes whole blocks");
        Ok((rows, outcome.failures.first().map(|failure| failure.error)))
    }
}
