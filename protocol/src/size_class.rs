//! Size classes. Data-dependent sizes are rounded to a class before the host can observe them.

use crate::link::PAGE_BYTES;

/// Pages in the smallest class, 64 KB.
pub const MIN_PAGES: u32 = (64 * 1024 / PAGE_BYTES) as u32;

/// Pages in the largest input or output, 1 TB.
pub const MAX_PAGES: u32 = 1 << 27;

/// Rounds `page_count` up to a size class. There are eight classes per doubling, so above
/// [`MIN_PAGES`] padding adds at most 12.5%.
pub fn round_to_size_class(page_count: u64) -> u64 {
    let page_count = page_count.max(MIN_PAGES.into());
    page_count.next_multiple_of(get_class_step(page_count))
}

/// Rounds `row_count` up to the capacity of its size class, at `row_width` bytes per row.
pub fn round_row_count(row_count: u64, row_width: usize) -> u64 {
    let row_width = row_width.max(1) as u64;
    let page_bytes = PAGE_BYTES as u64;
    round_to_size_class((row_count * row_width).div_ceil(page_bytes)) * page_bytes / row_width
}

/// Rounds `row_count` down to the capacity of a size class, at `row_width` bytes per row. Returns 0
/// below the smallest class.
pub fn round_row_count_down(row_count: u64, row_width: usize) -> u64 {
    let row_width = row_width.max(1) as u64;
    let page_bytes = PAGE_BYTES as u64;
    let page_count = row_count * row_width / page_bytes;
    if page_count < MIN_PAGES.into() {
        0
    } else {
        (page_count - page_count % get_class_step(page_count)) * page_bytes / row_width
    }
}

/// Returns the spacing in pages of the size classes around `page_count`.
fn get_class_step(page_count: u64) -> u64 {
    1 << (page_count.ilog2() - 3)
}
