//! The engine's page store while fuzzing.

use strongroom_protocol::link::{JobError, SpillId};
use strongroom_protocol::message::Page;
use strongroom_query::{InMemoryPageStore, PageStore};

/// A valid plan may declare terabytes, so the job is aborted after this number of page transfers.
pub const MAX_PAGE_TRANSFERS: usize = 800;

/// Limits the page transfers of `store`, and excludes its pages from the card's heap usage.
#[derive(Default)]
pub struct LimitedPageStore<'a> {
    pub store: InMemoryPageStore<'a>,
    transfer_count: usize,
}

impl LimitedPageStore<'_> {
    fn count_transfer(&mut self) -> Result<(), JobError> {
        self.transfer_count += 1;
        if self.transfer_count > MAX_PAGE_TRANSFERS { Err(JobError::Link) } else { Ok(()) }
    }
}

impl PageStore for LimitedPageStore<'_> {
    fn request_input(&mut self, input: u16) -> Result<(), JobError> {
        self.store.request_input(input)
    }

    fn request_spill(&mut self, spill: SpillId, first: u32, count: u32) -> Result<(), JobError> {
        self.store.request_spill(spill, first, count)
    }

    fn read_page(&mut self) -> Result<&Page, JobError> {
        self.count_transfer()?;
        self.store.read_page()
    }

    fn write_page(&mut self, spill: SpillId, page_index: u32, page: &Page) -> Result<(), JobError> {
        self.count_transfer()?;
        let mut result = Ok(());
        allocation_counter::opt_out(|| result = self.store.write_page(spill, page_index, page));
        result
    }

    fn discard_spill(&mut self, spill: SpillId) -> Result<(), JobError> {
        let mut result = Ok(());
        allocation_counter::opt_out(|| result = self.store.discard_spill(spill));
        result
    }
}
