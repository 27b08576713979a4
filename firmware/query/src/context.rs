//! State that all operators share: the page store, the memory pool and the first data error.

use crate::distributed::ClusterClient;
use crate::memory::MemoryPool;
use crate::oblivious_spill::SpillScheduler;
use alloc::boxed::Box;
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::cell::RefCell;
use strongroom_protocol::digest::Hash;
use strongroom_protocol::expr::ColumnId;
use strongroom_protocol::link::{JobError, PAGE_BYTES, SpillId};
use strongroom_protocol::message::{DataError, Page};

/// The host observes an `Err`, which aborts the job. Invariant: none depends on row values. An
/// error that does is recorded in [`ExecutionContext::data_error`], and execution continues.
pub type Result<T = ()> = core::result::Result<T, JobError>;

/// Authenticated plaintext pages, from parties and from the host's storage.
///
/// The host observes every call and its arguments, except for page contents. That sequence of calls
/// is what the crate's obliviousness invariant constrains.
pub trait PageStore {
    /// Requests all pages of `input`.
    fn request_input(&mut self, input: u16) -> Result;

    fn request_spill(&mut self, spill: SpillId, first_page: u32, page_count: u32) -> Result;

    /// Returns the next requested page. All pages of a request are read before the next request.
    fn read_page(&mut self) -> Result<&Page>;

    /// Stores a page. `(spill, page_index)` is the encryption nonce, so each is written at most
    /// once.
    fn write_page(&mut self, spill: SpillId, page_index: u32, page: &Page) -> Result;

    fn discard_spill(&mut self, spill: SpillId) -> Result;

    /// Returns the encoding of a model that an earlier run trained, possibly zero-padded.
    fn load_stored_model(&mut self, _model: u16) -> Result<Vec<u8>> {
        Err(JobError::ModelNotFound)
    }

    /// Marks a new spill as an output. Its pages are written in order, and before those of the next
    /// output.
    fn retain_spill(&mut self, _spill: SpillId) -> Result {
        Ok(())
    }

    /// Returns the client for the job's other cards.
    fn get_cluster(&mut self) -> Result<&mut dyn ClusterClient> {
        Err(JobError::Protocol)
    }
}

/// A sequence of pages in the host's storage. After a drop, the next `create_spill` discards it.
pub(crate) struct Spill {
    pub id: SpillId,
    dropped_spills: Rc<RefCell<Vec<SpillId>>>,
}

impl Drop for Spill {
    fn drop(&mut self) {
        self.dropped_spills.borrow_mut().push(self.id);
    }
}

pub(crate) struct ExecutionContext<'a> {
    pub pages: &'a mut dyn PageStore,
    pub memory: MemoryPool,
    pub data_error: Option<DataError>,
    /// Set while a pipeline is being written to an oblivious sort.
    pub scheduler: Option<Box<SpillScheduler>>,
    /// Set once the running pipeline's rows are no longer needed. Its pages are still read, so the
    /// host cannot observe when that happened.
    pub discard_output: bool,
    pub pages_read: u64,
    /// The number of pipeline stages that the current batch has passed through.
    pub depth: usize,
    spill_count: u32,
    dropped_spills: Rc<RefCell<Vec<SpillId>>>,
    last_column: ColumnId,
}

impl<'a> ExecutionContext<'a> {
    pub fn new(pages: &'a mut dyn PageStore, memory_bytes: usize) -> ExecutionContext<'a> {
        ExecutionContext {
            pages,
            memory: MemoryPool::new(memory_bytes),
            data_error: None,
            scheduler: None,
            discard_output: false,
            pages_read: 0,
            depth: 0,
            spill_count: 0,
            dropped_spills: Rc::default(),
            last_column: ColumnId::RESERVED,
        }
    }

    pub fn allocate_column_id(&mut self) -> ColumnId {
        self.last_column.0 += 1;
        self.last_column
    }

    /// Discards all dropped spills, and allocates a new one.
    pub fn create_spill(&mut self) -> Result<Spill> {
        self.dropped_spills
            .take()
            .into_iter()
            .try_for_each(|spill| self.pages.discard_spill(spill))?;
        self.spill_count = self.spill_count.checked_add(1).ok_or(JobError::Limit)?;
        Ok(Spill { id: SpillId(self.spill_count), dropped_spills: self.dropped_spills.clone() })
    }

    /// Returns a spill that is bound to the stream with `key`, which all the job's cards can read.
    pub fn bind_stream(&mut self, key: &Hash, is_new: bool) -> Result<Spill> {
        let spill = self.create_spill()?;
        self.pages.get_cluster()?.bind_stream(spill.id, key, is_new).map(|()| spill)
    }

    /// Writes `bytes`, a whole number of pages, starting at `first_page`.
    pub fn write_pages(&mut self, spill: &Spill, first_page: u64, bytes: &[u8]) -> Result {
        let mut pages = bytes.as_chunks().0.iter().zip(first_page..);
        pages.try_for_each(|(page, page_index)| {
            self.pages.write_page(spill.id, to_page_number(page_index)?, page)
        })
    }

    pub fn request_input(&mut self, input: u16) -> Result {
        if self.is_replaying() { Ok(()) } else { self.pages.request_input(input) }
    }

    pub fn request_spill(&mut self, spill: &Spill, first_page: u64, page_count: u64) -> Result {
        if self.is_replaying() {
            return Ok(());
        }
        self.pages.request_spill(spill.id, to_page_number(first_page)?, to_page_number(page_count)?)
    }

    fn is_replaying(&self) -> bool {
        self.scheduler.as_ref().is_some_and(|scheduler| scheduler.is_replaying())
    }

    /// Passes the next `page_count` pages to `read` as one slice, copying to `buffer` only if
    /// necessary.
    pub fn read_pages<T>(
        &mut self,
        page_count: usize,
        buffer: &mut Vec<u8>,
        read: impl FnOnce(&[u8]) -> T,
    ) -> Result<T> {
        self.pages_read += page_count as u64;
        let uses_replay_log =
            self.scheduler.as_ref().is_some_and(|scheduler| scheduler.uses_replay_log());
        if page_count == 1 && !uses_replay_log {
            return Ok(read(self.pages.read_page()?));
        }
        buffer.resize(page_count * PAGE_BYTES, 0);
        for page in buffer.as_chunks_mut().0 {
            if uses_replay_log {
                self.with_scheduler(|context, scheduler| scheduler.read_page(context, page))?;
            } else {
                page.copy_from_slice(self.pages.read_page()?);
            }
        }
        Ok(read(buffer))
    }

    /// Called by a source when it has emitted all rows of its next `slot_count` slots.
    pub fn advance_slots(&mut self, slot_count: u64) -> Result {
        self.with_scheduler(|context, scheduler| scheduler.advance_slots(context, slot_count))
    }

    /// Calls `operation` with the scheduler, if there is one. The scheduler is detached during the
    /// call, so its own page I/O goes directly to the host.
    pub fn with_scheduler(
        &mut self,
        operation: impl FnOnce(&mut Self, &mut SpillScheduler) -> Result,
    ) -> Result {
        let Some(mut scheduler) = self.scheduler.take() else { return Ok(()) };
        let result = operation(self, &mut scheduler);
        self.scheduler = Some(scheduler);
        result
    }
}

pub(crate) fn to_page_number(page_index: u64) -> Result<u32> {
    page_index.try_into().map_err(|_| JobError::Limit)
}
