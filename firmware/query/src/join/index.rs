//! A hash index over a table's key.

use crate::keys::{self, with_comparator};
use alloc::rc::Rc;
use alloc::vec;
use alloc::vec::Vec;
use core::cmp::Ordering;
use core::ops::Range;
use strongroom_protocol::column::Column;

/// Bytes of an index for each row.
pub(super) const BYTES_PER_ROW: usize = 8;

/// Longer buckets use a binary search.
const MAX_LINEAR_BUCKET: usize = 8;

/// A range of positions in an order of rows.
pub(super) type Span = Range<u32>;

pub(super) struct HashIndex {
    key: Vec<Rc<Column>>,
    /// Where each bucket starts in `order`, and where the last one ends.
    bucket_starts: Vec<u32>,
    /// Row indexes, sorted by bucket and then by key, so that each key's rows are contiguous.
    pub order: Vec<u32>,
    /// The row count minus the number of distinct keys.
    pub duplicate_count: usize,
}

impl HashIndex {
    pub fn new(key: Vec<Rc<Column>>, rows: usize) -> HashIndex {
        let bucket_count = rows.max(1);
        let mut starts = vec![0u32; bucket_count + 2];
        keys::iter_hashes(&key, rows)
            .for_each(|hash| starts[keys::get_bucket(hash, bucket_count) + 2] += 1);
        starts.iter_mut().fold(0, |before, count| {
            *count += before;
            *count
        });
        let mut order = vec![0; rows];
        keys::iter_hashes(&key, rows).enumerate().for_each(|(row, hash)| {
            let next = &mut starts[keys::get_bucket(hash, bucket_count) + 1];
            order[*next as usize] = row as u32;
            *next += 1;
        });
        starts.pop();
        let mut duplicate_count = 0;
        with_comparator!(&key, &key, |compare| {
            let compare = |a: &u32, b: &u32| compare(*a as usize, *b as usize);
            for bucket in starts.windows(2).filter(|bucket| bucket[1] - bucket[0] > 1) {
                let rows = &mut order[bucket[0] as usize..bucket[1] as usize];
                rows.sort_unstable_by(|a, b| compare(a, b).then(a.cmp(b)));
                duplicate_count +=
                    rows.windows(2).filter(|pair| compare(&pair[0], &pair[1]).is_eq()).count();
            }
        });
        HashIndex { key, bucket_starts: starts, order, duplicate_count }
    }

    /// Returns the span of each key that has more than `length_threshold` rows.
    pub fn find_long_spans(&self, length_threshold: usize) -> Vec<Span> {
        let is_equal = |a: &u32, b: &u32| {
            keys::compare_rows(&self.key, *a as usize, &self.key, *b as usize).is_eq()
        };
        let spans = self.order.chunk_by(is_equal).scan(0, |end, rows| {
            *end += rows.len() as u32;
            Some(*end - rows.len() as u32..*end)
        });
        spans.filter(|span| span.len() > length_threshold).collect()
    }

    /// For each of the first `rows` rows of `key`, returns the span of the build rows with that
    /// key.
    pub fn find_spans(&self, key: &[Rc<Column>], rows: usize) -> Vec<Span> {
        let hashes = keys::hash_rows(key, 0..rows);
        let order = &self.order[..];
        let starts = &self.bucket_starts[..];
        with_comparator!(&self.key, key, |compare| {
            let span = |(row, &hash): (usize, &u32)| {
                let bucket = keys::get_bucket(hash, starts.len() - 1);
                let start = starts[bucket];
                let end = starts[bucket + 1];
                let bucket = &order[start as usize..end as usize];
                let matched = find_equal_range(bucket, |build| compare(build as usize, row));
                start + matched.start as u32..start + matched.end as u32
            };
            hashes.iter().enumerate().map(span).collect()
        })
    }

    /// Like [`Self::find_spans`], for an index without duplicates. Returns the matching build rows
    /// and probe rows.
    pub fn find_unique_matches(&self, key: &[Rc<Column>], rows: usize) -> [Vec<u32>; 2] {
        // Matches overwrite the hashes in place: the write index never exceeds the read index.
        let mut build = keys::hash_rows(key, 0..rows);
        let mut probe = vec![0; rows];
        let count = with_comparator!(&self.key, key, |compare| {
            self.collect_first_matches(&mut build, &mut probe, compare)
        });
        build.truncate(count);
        probe.truncate(count);
        [build, probe]
    }

    #[inline(never)]
    fn collect_first_matches(
        &self,
        build: &mut [u32],
        probe: &mut [u32],
        compare: impl Fn(usize, usize) -> Ordering,
    ) -> usize {
        let order = &self.order[..];
        let bounds = &self.bucket_starts[..];
        let starts = &bounds[..bounds.len() - 1];
        let ends = &bounds[1..];
        let probe = &mut probe[..build.len()];
        let mut count = 0;
        for row in 0..build.len() {
            let bucket = keys::get_bucket(build[row], starts.len());
            let mut bucket = &order[starts[bucket] as usize..ends[bucket] as usize];
            if bucket.len() > MAX_LINEAR_BUCKET {
                bucket = &bucket[find_equal_range(bucket, |build| compare(build as usize, row))];
            }
            if let Some(&matched) =
                bucket.iter().find(|&&build| compare(build as usize, row).is_eq())
            {
                build[count] = matched;
                probe[count] = row as u32;
                count += 1;
            }
        }
        count
    }
}

#[inline]
fn find_equal_range(rows: &[u32], compare: impl Fn(u32) -> Ordering) -> Range<usize> {
    if rows.len() > MAX_LINEAR_BUCKET {
        let start = rows.partition_point(|&row| compare(row).is_lt());
        return start..start + rows[start..].partition_point(|&row| compare(row).is_eq());
    }
    let Some(start) = rows.iter().position(|&row| compare(row).is_eq()) else { return 0..0 };
    start..start + 1 + rows[start + 1..].iter().take_while(|&&row| compare(row).is_eq()).count()
}
