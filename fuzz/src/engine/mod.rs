//! Targets for the query engine, on any plan that passes the card's validation.

mod host;
mod plan_generator;
pub mod privacy;
pub mod rows;

use crate::input::{UnstructuredExt, generate_random_seeds};
use crate::messages::{read_plan, write_plan};
use crate::{CARD_HEAP_BYTES, FuzzTarget, run_with_heap_limit};
use arbitrary::Unstructured;
use host::LimitedPageStore;
use strongroom_card::RESERVED_BYTES;
use strongroom_protocol::block::BlockLayout;
use strongroom_protocol::link::{JobError, PAGE_BYTES};
use strongroom_protocol::plan::{Input, Output, Plan};
use strongroom_protocol::privacy::PrivacyCheckedPlan;
use strongroom_protocol::size_class::{MAX_PAGES, round_to_size_class};
use strongroom_query::{QueryJob, StoredOutput};

/// A job's configuration, apart from its plan.
struct JobSettings {
    memory_bytes: usize,
    /// Whether inputs may contain values outside their types' ranges.
    allows_out_of_range: bool,
    /// The first input's maximum row count. The others are small, because they may be cross joined.
    max_rows: usize,
    /// The first input's minimum declared page count.
    min_pages: u32,
    rng: fastrand::Rng,
}

impl JobSettings {
    const BYTES: usize = 8;

    fn new(input: &mut Unstructured) -> JobSettings {
        JobSettings {
            memory_bytes: input.read_choice(&[
                CARD_HEAP_BYTES - RESERVED_BYTES,
                0,
                256 << 10,
                2 << 20,
            ]),
            allows_out_of_range: input.read_index(4) == 3,
            max_rows: input.read_choice(&[6, 6, 6, 6, 6, 0, 40, 300]),
            min_pages: [64, MAX_PAGES]
                .get(input.read_index(32).wrapping_sub(1))
                .copied()
                .unwrap_or(0),
            rng: input.read_rng(),
        }
    }

    /// Returns an input's encoded rows and its declared page count.
    fn generate_input(&mut self, plan: &Plan, input: &Input) -> (Vec<u8>, u32) {
        let rows = self.rng.usize(self.max_rows / 2..=self.max_rows);
        let batch = rows::generate_batch(
            &plan.get_input_attributes(input),
            rows,
            self.allows_out_of_range,
            &mut self.rng,
        );
        let bytes = rows::encode_blocks(&plan.get_input_layout(input), &batch);
        let pages =
            (round_to_size_class((bytes.len() / PAGE_BYTES) as u64) as u32).max(self.min_pages);
        (self.max_rows, self.min_pages) = (6, 0);
        (bytes, pages)
    }
}

/// Returns whether the job completed.
fn run_job(plan: &PrivacyCheckedPlan, mut settings: JobSettings) -> bool {
    let inputs: Vec<_> =
        plan.inputs.iter().map(|input| settings.generate_input(plan, input)).collect();
    let input_pages = &inputs.iter().map(|(_, pages)| *pages).collect::<Vec<_>>();
    let model_seeds = &vec![settings.rng.u64(..); plan.models.len()];
    let job = QueryJob {
        plan,
        input_pages,
        memory_bytes: settings.memory_bytes,
        model_seeds,
        card_count: 1,
        secret: [0; 32],
    };
    let mut host = LimitedPageStore::default();
    for (bytes, page_count) in &inputs {
        host.store.add_input(bytes, *page_count);
    }
    let outcome =
        match run_with_heap_limit(CARD_HEAP_BYTES, || strongroom_query::run_job(&job, &mut host)) {
            Ok(outcome) => outcome,
            Err(JobError::Link | JobError::Limit) => return false,
            Err(JobError::Protocol) if settings.allows_out_of_range => return false,
            Err(error) => panic!("a valid job was refused: {error}"),
        };
    let count_shares = |output: &Output| if output.routing.is_some() { output.to.len() } else { 1 };
    let outputs = plan.outputs.iter().flat_map(|output| vec![output; count_shares(output)]);
    assert_eq!(outputs.clone().count(), outcome.outputs.len());
    for (output, stored) in outputs.zip(&outcome.outputs) {
        check_output(output, stored, &host);
    }
    true
}

/// Decodes an output as its recipient would, and checks its size and recipients.
fn check_output(output: &Output, stored: &StoredOutput, host: &LimitedPageStore) {
    let StoredOutput { recipients, size, .. } = stored;
    assert!(recipients.iter().all(|party| output.to.contains(party)));
    assert_eq!(round_to_size_class(size.pages.into()), size.pages.into());
    let bytes = host.store.read_output(stored);
    let attrs = output.get_released_attributes();
    let mut rows = 0;
    let layout = BlockLayout::new(&attrs, size.text_capacity);
    for block in bytes.chunks_exact(layout.get_block_bytes()) {
        let batch = layout.decode(block).expect("an output's values belong to their types");
        rows += batch.rows as u64;
    }
    assert!(output.max_rows.is_none_or(|max_rows| rows <= max_rows));
}

/// The input is a `JobSettings`, then an encoded plan.
pub const COMPILED: FuzzTarget = FuzzTarget {
    name: "compiled",
    run: |input| {
        let input = &mut Unstructured::new(input);
        let settings = JobSettings::new(input);
        read_plan(input).is_some_and(|plan| run_job(&plan, settings))
    },
    seeds: |plans| {
        let random_settings =
            generate_random_seeds(plans.len() as u64, JobSettings::BYTES).into_iter();
        random_settings
            .zip(plans)
            .map(|(settings, plan)| [settings, write_plan(plan)].concat())
            .collect()
    },
};

/// The input is a `JobSettings`, then the plan generator's choices.
pub const ASSEMBLED: FuzzTarget = FuzzTarget {
    name: "assembled",
    run: |input| {
        let input = &mut Unstructured::new(input);
        let settings = JobSettings::new(input);
        let plan = write_plan(&plan_generator::generate_plan(input));
        read_plan(&mut Unstructured::new(&plan)).is_some_and(|plan| run_job(&plan, settings))
    },
    seeds: |_| generate_random_seeds(200, 300),
};
