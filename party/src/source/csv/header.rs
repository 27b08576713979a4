//! Finds a CSV file's dialect and header: the first record that names every column, or else the most
//! header-like record.

use super::dialect::{CsvDialect, make_reader};
use super::header_evidence::is_evident_header;
use super::records::FieldCounts;
use crate::source::names::{NameIndex, find_columns, parse_position};
use crate::source::value_shape::{is_data_value, is_null_placeholder};
use std::cmp::Reverse;

/// The header, or the first row of a file with none, must end within this many bytes of the start.
pub(super) const HEADER_BYTES: usize = 256 << 10;

const HEADER_LIMIT_MESSAGE: &str =
    "its header, or the first row of a file with none, must end within the limit of 256 KB";

const SEPARATORS: [u8; 4] = [b',', b';', b'\t', b'|'];

/// The maximum number of records before the header, such as a title.
const MAX_PREAMBLE_RECORDS: usize = 20;

/// The `separator`, `escape` and `header` settings.
#[derive(Clone, Copy)]
pub(super) struct HeaderSettings {
    pub separator: Option<u8>,
    pub escape: Option<u8>,
    pub has_header: Option<bool>,
}

pub(super) struct CsvHeader {
    pub dialect: CsvDialect,
    /// The number of records before the first data row.
    pub skipped_record_count: usize,
    /// `column_1` and so on, if the file has no header.
    pub names: Vec<String>,
    /// The field index of each requested name.
    pub field_indices: Vec<usize>,
    pub field_counts: FieldCounts,
    /// Whether no requested name, no setting and no evidence shows that `names` are not data.
    pub may_be_data: bool,
}

/// The separator that a first line such as `sep=;` declares to Excel.
fn find_declared_separator(start: &[u8]) -> Option<u8> {
    match start.strip_prefix(b"\"").unwrap_or(start).strip_prefix(b"sep=")? {
        [separator, b'\r' | b'\n' | b'"', ..] if !b"\"\r\n".contains(separator) => {
            Some(*separator).filter(u8::is_ascii)
        }
        _ => None,
    }
}

/// Returns the number of `cells` up to the last that is not blank.
fn count_used_fields(cells: &[String]) -> usize {
    cells.iter().rposition(|cell| !cell.trim().is_empty()).map_or(0, |index| index + 1)
}

/// A file's first records, as one separator splits them.
struct RecordSample {
    separator: u8,
    records: Vec<Vec<String>>,
}

/// How well a separator fits a file. A greater value is better; fields compare in order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct SeparatorScore {
    splits_records: bool,
    /// The number of records with the most common field count, or 0 unless `splits_records`.
    consistent_record_count: usize,
    /// A comma often occurs inside values, so it loses ties, except in a single-column file.
    wins_tie: bool,
}

impl RecordSample {
    fn read(start: &[u8], dialect: CsvDialect, skipped_record_count: usize) -> RecordSample {
        let separator = dialect.separator;
        let records = make_reader(dialect.normalise(start), separator).into_byte_records();
        let records =
            records.map_while(Result::ok).skip(skipped_record_count).take(3 * MAX_PREAMBLE_RECORDS);
        let records = records
            .map(|record| record.iter().map(|cell| String::from_utf8_lossy(cell).into()).collect());
        RecordSample { separator, records: records.collect() }
    }

    fn has_evident_header(&self, index: usize) -> bool {
        is_evident_header(&self.records[..index], &self.records[index], &self.records[index + 1..])
    }

    /// Returns the index of the first record that uses as many fields as that at `index`.
    fn skip_titles(&self, index: usize) -> usize {
        let width = count_used_fields(&self.records[index]);
        self.records.iter().position(|cells| count_used_fields(cells) >= width).unwrap_or(index)
    }

    /// Returns the separator's score, and the index of the most header-like record.
    fn guess_header(&self) -> Option<(SeparatorScore, usize)> {
        let iter_with_width =
            |width: usize| self.records.iter().filter(move |cells| cells.len() == width);
        let width =
            self.records.iter().map(Vec::len).max_by_key(|&w| (iter_with_width(w).count(), w))?;
        let used_width = iter_with_width(width).map(|cells| count_used_fields(cells)).max()?;
        let score = |&(index, cells): &(usize, &Vec<String>)| {
            let is_word = |cell: &&String| {
                cell.contains(char::is_alphabetic)
                    && !is_data_value(cell)
                    && !is_null_placeholder(cell.trim())
            };
            let word_count = cells.iter().filter(is_word).count();
            let filled_count = cells.iter().filter(|cell| !cell.trim().is_empty()).count();
            // Some programs leave a first column of row labels without a name.
            let unnamed = usize::from(word_count > 0 && cells[0].is_empty());
            // Either the header or the rows may have trailing separators.
            let fits = cells.len() == width || count_used_fields(cells) == used_width;
            (
                (word_count + unnamed).min(width),
                fits,
                (filled_count + unnamed).min(width),
                Reverse(index),
            )
        };
        let (index, cells) =
            self.records.iter().enumerate().take(MAX_PREAMBLE_RECORDS + 1).max_by_key(score)?;
        let splits_records = cells.len() > 1 && width > 1;
        let separator_score = SeparatorScore {
            splits_records,
            consistent_record_count: if splits_records {
                iter_with_width(width).count()
            } else {
                0
            },
            wins_tie: splits_records != (self.separator == b','),
        };
        Some((separator_score, index))
    }
}

/// Returns the earliest record that has the most of `names`, with the number that it lacks, or
/// `None` if no record has any.
fn find_named_record<'a>(
    samples: &'a [RecordSample],
    names: &[&str],
) -> Option<(&'a RecordSample, usize, usize)> {
    let names: Vec<_> = names.iter().filter(|name| parse_position(name).is_none()).collect();
    let mut best = None;
    let mut fewest_missing = names.len();
    for index in 0..=MAX_PREAMBLE_RECORDS {
        let mut candidates: Vec<_> =
            samples.iter().filter(|sample| index < sample.records.len()).collect();
        candidates.sort_by_key(|sample| Reverse(sample.records[index].len()));
        for sample in candidates {
            if fewest_missing == 0 {
                return best;
            }
            let name_index = NameIndex::new(&sample.records[index]);
            let missing_count = names.iter().filter(|name| !name_index.contains(name)).count();
            if missing_count < fewest_missing {
                fewest_missing = missing_count;
                best = Some((sample, index, missing_count));
            }
        }
    }
    best
}

/// Searches `start`, the file's first `HEADER_BYTES`. Without a `separator` setting, chooses the one
/// that matches the most `names`. If no name matches, chooses the record with the most words, under
/// the separator that gives the most consistent field count.
pub(super) fn find_header(
    start: &[u8],
    settings: HeaderSettings,
    names: &[&str],
) -> Result<CsvHeader, String> {
    let is_truncated = start.len() == HEADER_BYTES;
    let start = match memchr::memrchr2(b'\n', b'\r', start) {
        _ if !is_truncated => start,
        Some(last_line_end) => &start[..=last_line_end],
        None => return Err(HEADER_LIMIT_MESSAGE.into()),
    };
    let declared_separator = find_declared_separator(start);
    let declaration_count = usize::from(declared_separator.is_some());
    let separators =
        settings.separator.or(declared_separator).map_or(SEPARATORS.to_vec(), |only| vec![only]);
    let make_dialect =
        |separator, has_padding| CsvDialect { separator, has_padding, escape: settings.escape };
    let read_sample =
        |separator| RecordSample::read(start, make_dialect(separator, false), declaration_count);
    let samples: Vec<_> = separators.into_iter().map(read_sample).collect();
    let has_header = settings.has_header != Some(false);
    let named_record = find_named_record(&samples, names);
    let (sample, index) = match named_record {
        Some((sample, index, _)) if has_header => (sample, index),
        Some((_, 0, 0)) => {
            return Err(
                "its first line has the names of the contract's columns, but `header = false`"
                    .into(),
            );
        }
        _ => {
            let guesses =
                samples.iter().filter_map(|sample| Some((sample, sample.guess_header()?)));
            let guess = guesses.max_by_key(|(_, (score, _))| *score);
            let (sample, (_, index)) = guess.ok_or(match (is_truncated, has_header) {
                (true, _) => HEADER_LIMIT_MESSAGE,
                (false, true) => "it is empty, and needs at least a header line",
                (false, false) => {
                    "it is empty; for a table with no rows, give a file with only a header"
                }
            })?;
            match settings.has_header {
                Some(false) => (sample, 0),
                // The header may have fewer words than a row, as `,2020,2021` does.
                Some(true) if !sample.has_evident_header(index) => {
                    (sample, sample.skip_titles(index))
                }
                _ => (sample, index),
            }
        }
    };
    let records = &sample.records;
    let cells = &records[index];
    let padded_cells = &cells[1..count_used_fields(cells).max(1)];
    let has_padding =
        !padded_cells.is_empty() && padded_cells.iter().all(|cell| cell.starts_with(' '));
    let dialect = make_dialect(sample.separator, has_padding);
    // Trailing separators add no columns.
    let column_count = records[index..].iter().map(|record| count_used_fields(record)).max();
    let column_count = column_count.unwrap_or(0).clamp(1, cells.len());
    if !has_header {
        let field_indices = locate_without_header(names, column_count, cells.len())?;
        return Ok(CsvHeader {
            dialect,
            skipped_record_count: declaration_count,
            names: (1..=cells.len()).map(|position| format!("column_{position}")).collect(),
            field_indices,
            field_counts: FieldCounts {
                min: cells.len(),
                max: cells.len(),
                origin: "the first row",
            },
            may_be_data: false,
        });
    }
    let may_be_data = named_record.is_none()
        && settings.has_header.is_none()
        && !sample.has_evident_header(index);
    let field_indices = find_columns("the header", cells, names).map_err(|message| {
        if named_record.is_none() && is_truncated && records.len() == index + 1 {
            HEADER_LIMIT_MESSAGE.into()
        } else if may_be_data {
            // `message` would quote the record.
            format!(
                "the header has no column `{}`, and {MAY_BE_DATA_MESSAGE}",
                names[0].trim_start()
            )
        } else {
            message
        }
    })?;
    // Columns that are all selected by position do not confirm the header, and a row would be lost.
    if may_be_data && !names.is_empty() {
        return Err(format!("the header {MAY_BE_DATA_MESSAGE}"));
    }
    let selected_count = field_indices.iter().max().map_or(1, |index| index + 1);
    Ok(CsvHeader {
        dialect,
        skipped_record_count: declaration_count + index + 1,
        names: cells[..column_count].into(),
        field_indices,
        field_counts: FieldCounts {
            min: count_used_fields(cells).max(selected_count),
            max: cells.len(),
            origin: "the header",
        },
        may_be_data,
    })
}

pub(super) const MAY_BE_DATA_MESSAGE: &str = "may be a row of data. In the sources file (`--sources`), set \
    `header = false` if the file has no header, or `header = true` if it has one";

/// Returns the field index of each of `names`: its configured position, or else its own index. The
/// first row has `field_count` fields, and the sampled rows have values in `used_field_count`.
fn locate_without_header(
    names: &[&str],
    used_field_count: usize,
    field_count: usize,
) -> Result<Vec<usize>, String> {
    let locate = |(index, name): (usize, &&str)| parse_position(name).unwrap_or(index);
    let indices: Vec<usize> = names.iter().enumerate().map(locate).collect();
    if names.iter().any(|name| parse_position(name).is_none()) {
        let is_in_order = indices.iter().copied().eq(0..names.len());
        if !is_in_order {
            return Err(
                "with `header = false`, a column that has a position under `columns` is out of \
                        the contract's order, so give every column's position"
                    .into(),
            );
        } else if !(used_field_count..=field_count).contains(&names.len()) {
            return Err(format!(
                "its first row has {field_count} fields, and the contract has {} columns; with `header = false`, \
                 give every column's position under `columns` in the sources file",
                names.len()
            ));
        }
    }
    match indices.iter().find(|&&index| index >= field_count) {
        Some(index) => Err(format!(
            "its first row has {field_count} fields, so it has no column {}",
            index + 1
        )),
        None => Ok(indices),
    }
}
