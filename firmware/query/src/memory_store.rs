//! An unencrypted [`PageStore`] in memory, for running the engine outside a card.

use crate::StoredOutput;
use crate::context::{PageStore, Result};
use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::ops::Range;
use strongroom_protocol::link::{PAGE_BYTES, SpillId};
use strongroom_protocol::message::Page;

/// Serves inputs from borrowed bytes, and keeps spills in a map.
///
/// Its methods panic if the engine violates the contract of [`PageStore`].
#[derive(Default)]
pub struct InMemoryPageStore<'a> {
    inputs: Vec<InputPages<'a>>,
    /// By spill id.
    spills: BTreeMap<u32, SpillPages>,
    request: Option<PageRequest>,
    /// Every read and write of a spill page, in order.
    #[cfg(test)]
    pub(crate) accesses: Vec<PageAccess>,
}

struct InputPages<'a> {
    pages: &'a [Page],
    declared_count: u32,
}

#[derive(Default)]
struct SpillPages {
    /// By page index.
    pages: BTreeMap<u32, Box<Page>>,
    is_discarded: bool,
}

struct PageRequest {
    source: PageSource,
    unread_indexes: Range<u32>,
}

#[derive(Clone, Copy)]
enum PageSource {
    Input(usize),
    Spill(u32),
}

#[cfg(test)]
#[derive(Clone, PartialEq)]
pub(crate) enum PageAccess {
    Read { spill: u32, page_index: u32 },
    Write { spill: u32, page_index: u32 },
}

impl<'a> InMemoryPageStore<'a> {
    /// Adds the plan's next input, with `page_count` pages. Pages beyond `bytes` read as zeros.
    pub fn add_input(&mut self, bytes: &'a [u8], page_count: u32) {
        self.inputs.push(InputPages { pages: bytes.as_chunks().0, declared_count: page_count });
    }

    /// Returns all pages of `output`, concatenated.
    pub fn read_output(&self, output: &StoredOutput) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(output.size.pages as usize * PAGE_BYTES);
        for page_index in 0..output.size.pages {
            bytes.extend_from_slice(self.get_spill_page(output.spill.0, page_index));
        }
        bytes
    }

    fn get_spill_page(&self, spill: u32, page_index: u32) -> &Page {
        let page = self.spills.get(&spill).and_then(|stored| stored.pages.get(&page_index));
        page.unwrap_or_else(|| panic!("page {page_index} of spill {spill} is not stored"))
    }

    fn start_request(&mut self, source: PageSource, indexes: Range<u32>) {
        let previous = self.request.replace(PageRequest { source, unread_indexes: indexes });
        assert!(
            previous.is_none_or(|request| request.unread_indexes.is_empty()),
            "the previous request has unread pages"
        );
    }
}

impl PageStore for InMemoryPageStore<'_> {
    fn request_input(&mut self, input: u16) -> Result {
        let index = usize::from(input);
        self.start_request(PageSource::Input(index), 0..self.inputs[index].declared_count);
        Ok(())
    }

    fn request_spill(&mut self, spill: SpillId, first_page: u32, page_count: u32) -> Result {
        self.start_request(PageSource::Spill(spill.0), first_page..first_page + page_count);
        Ok(())
    }

    fn read_page(&mut self) -> Result<&Page> {
        let request = self.request.as_mut().expect("a request precedes every read");
        let page_index = request.unread_indexes.next().expect("the request has an unread page");
        Ok(match request.source {
            PageSource::Input(index) => {
                self.inputs[index].pages.get(page_index as usize).unwrap_or(&[0; PAGE_BYTES])
            }
            PageSource::Spill(spill) => {
                #[cfg(test)]
                self.accesses.push(PageAccess::Read { spill, page_index });
                self.get_spill_page(spill, page_index)
            }
        })
    }

    fn write_page(&mut self, SpillId(spill): SpillId, page_index: u32, page: &Page) -> Result {
        #[cfg(test)]
        self.accesses.push(PageAccess::Write { spill, page_index });
        let stored = self.spills.entry(spill).or_default();
        assert!(!stored.is_discarded, "spill {spill} is written after it was discarded");
        let previous = stored.pages.insert(page_index, Box::new(*page));
        assert!(previous.is_none(), "nonce reuse: page {page_index} of spill {spill} is rewritten");
        Ok(())
    }

    fn discard_spill(&mut self, spill: SpillId) -> Result {
        self.spills.insert(spill.0, SpillPages { pages: BTreeMap::new(), is_discarded: true });
        Ok(())
    }
}
