//! Reads and writes records of contiguous, fixed-size fields.

/// Fills the start of `record` with `fields`, which must fit.
pub fn write_fields(mut record: &mut [u8], fields: &[&[u8]]) {
    for field in fields {
        let (destination, rest) = record.split_at_mut(field.len());
        destination.copy_from_slice(field);
        record = rest;
    }
}

/// Reads the next `N` bytes, and advances `record` past them.
pub fn read_field<const N: usize>(record: &mut &[u8]) -> Option<[u8; N]> {
    record.split_off(..N)?.try_into().ok()
}
