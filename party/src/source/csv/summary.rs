//! Recognises totals and footers among the last rows of a CSV file.

use crate::source::currency::strip_affix;
use crate::source::numbers::{self, DecimalSeparator};
use crate::source::value_shape::{is_listed, split_words};
use csv::ByteRecord;

const MAX_FOOTER_ROWS: usize = 30;

/// The number of rows before a possible footer that show what data looks like.
const REFERENCE_ROWS: usize = 50;

/// The number of trailing rows that [`find_footer_start`] examines.
pub(super) const WINDOW_ROWS: usize = MAX_FOOTER_ROWS + REFERENCE_ROWS;

/// A smaller number too often equals a column's sum by chance to mark a row with no known label.
const MIN_UNLABELLED_TOTAL: f64 = 100.0;

/// A longer field is not a label.
const MAX_LABEL_BYTES: usize = 200;

const TOTAL_WORDS: &str = "total totals subtotal subtotals grandtotal sum balance summary average \
    summe gesamt gesamtsumme zwischensumme saldo endsaldo kontostand totaal totale totaux totalt \
    solde suma summa soma celkem razem итого всего 合計 合计 总计 總計 합계";

/// Words that occur with one of `TOTAL_WORDS` in a label, and make it no less of one.
const QUALIFIER_WORDS: &str = "grand sub net gross overall running closing opening ending beginning \
    starting final new previous current available ledger account statement carried brought forward \
    inflow inflows outflow outflows credit credits debit debits deposits withdrawals payments money \
    in out income expenses sales revenue amount amounts value due paid transactions items result \
    general général for of as at on the all period month year report";

/// Words of a line such as `END OF EXPORT` or `(3 rows)`.
const MARKER_WORDS: &str = "end eof trailer row rows record records count";
const MARKER_QUALIFIER_WORDS: &str =
    "s file export data list affected selected exported returned number";

/// One of the last non-blank records of a file.
pub(super) struct TrailingRow {
    pub record: ByteRecord,
    pub line: u64,
    pub follows_blank_line: bool,
}

impl TrailingRow {
    /// Returns the trimmed field at `index`, which is empty if the record is shorter.
    fn get_field(&self, index: usize) -> &[u8] {
        self.record.get(index).unwrap_or_default().trim_ascii()
    }

    /// Returns the non-empty fields with their indices.
    fn iter_values(&self) -> impl Iterator<Item = (usize, &[u8])> {
        self.record
            .iter()
            .map(<[u8]>::trim_ascii)
            .enumerate()
            .filter(|(_, field)| !field.is_empty())
    }

    /// Whether the first non-empty field is a label such as `Total` or `Closing balance`.
    pub fn is_labelled_total(&self) -> bool {
        self.record.len() > 1
            && self.iter_values().next().is_some_and(|(_, field)| is_total_label(field))
    }
}

fn split_label(field: &[u8]) -> Vec<String> {
    if field.len() > MAX_LABEL_BYTES {
        Vec::new()
    } else {
        split_words(&String::from_utf8_lossy(field))
    }
}

fn has_total_word(words: &[String]) -> bool {
    words.iter().any(|word| is_listed(TOTAL_WORDS, word))
}

fn are_all_listed(words: &[String], lists: &[&str]) -> bool {
    words.iter().all(|word| lists.iter().any(|list| is_listed(list, word)))
}

fn is_total_label(field: &[u8]) -> bool {
    let words = split_label(field);
    has_total_word(&words) && are_all_listed(&words, &[TOTAL_WORDS, QUALIFIER_WORDS, MARKER_WORDS])
}

/// Whether `field`, alone on its line, ends a file: `EOF`, `(3 rows)` or `Total: 3`.
fn is_end_marker(field: &[u8]) -> bool {
    let words = split_label(field);
    let has_marker_word = words.iter().any(|word| is_listed(MARKER_WORDS, word));
    let is_phrase = words.len() > 1 || has_digit(field) || words == ["eof"] || field == b"END";
    ((has_marker_word && is_phrase) || (has_total_word(&words) && has_digit(field)))
        && are_all_listed(
            &words,
            &[TOTAL_WORDS, QUALIFIER_WORDS, MARKER_WORDS, MARKER_QUALIFIER_WORDS],
        )
}

fn has_digit(field: &[u8]) -> bool {
    field.iter().any(u8::is_ascii_digit)
}

fn parse_amount(field: &[u8]) -> Option<f64> {
    let number = strip_affix(field);
    let mut standard = String::new();
    [DecimalSeparator::Point, DecimalSeparator::Comma].into_iter().find_map(|separator| {
        numbers::standardise(&number, separator, &mut standard)?;
        standard.parse().ok()
    })
}

/// The rows before a possible footer.
struct ReferenceRows<'a> {
    rows: &'a [TrailingRow],
    /// Whether the file has no earlier rows.
    is_complete: bool,
    min_field_count: usize,
}

impl ReferenceRows<'_> {
    fn holds_for_all(&self, predicate: impl Fn(&TrailingRow) -> bool) -> bool {
        !self.rows.is_empty() && self.rows.iter().all(predicate)
    }

    /// Whether field `index` of `row` lacks a value or a digit that every reference row has.
    fn is_irregular_field(&self, row: &TrailingRow, index: usize) -> bool {
        let field = row.get_field(index);
        (field.is_empty() && self.holds_for_all(|other| !other.get_field(index).is_empty()))
            || (!has_digit(field) && self.holds_for_all(|other| has_digit(other.get_field(index))))
    }

    fn is_irregular(&self, row: &TrailingRow) -> bool {
        (0..self.min_field_count).any(|index| self.is_irregular_field(row, index))
    }

    fn follows_gap(&self, row: &TrailingRow) -> bool {
        row.follows_blank_line && self.holds_for_all(|other| !other.follows_blank_line)
    }

    /// Whether a number in `row`, of at least `min_magnitude`, can be the sum of its column.
    fn has_column_sum(&self, row: &TrailingRow, min_magnitude: f64) -> bool {
        row.iter_values().any(|(index, field)| {
            let Some(total) = parse_amount(field).filter(|total| total.abs() >= min_magnitude)
            else {
                return false;
            };
            let amounts = self.rows.iter().filter_map(|other| parse_amount(other.get_field(index)));
            let amounts: Vec<f64> = amounts.filter(|&amount| amount != 0.0).collect();
            // The row number 3 is the sum of 1 and 2.
            if amounts.len() < 2 || amounts.last() == Some(&(total - 1.0)) {
                false
            } else if self.is_complete {
                (total - amounts.iter().sum::<f64>()).abs() <= 1e-9 * total.abs()
            } else {
                2 * amounts.len() > self.rows.len()
                    && total.abs() > amounts.iter().map(|amount| amount.abs()).sum()
            }
        })
    }

    fn is_total(&self, row: &TrailingRow) -> bool {
        // A label that the data also has is a category, such as the rating `Average`.
        let is_new_label = |(index, field): (usize, &[u8])| {
            is_total_label(field) && self.rows.iter().all(|other| other.get_field(index) != field)
        };
        // A name such as `Total Energies` needs a second sign.
        let is_labelled = row.is_labelled_total()
            || row.iter_values().any(is_new_label)
            || (row.iter_values().any(|(_, field)| has_total_word(&split_label(field)))
                && (self.is_irregular(row)
                    || self.follows_gap(row)
                    || self.has_column_sum(row, 0.0)));
        (is_labelled && row.iter_values().any(|(_, field)| parse_amount(field).is_some()))
            || ((self.is_irregular_field(row, 0) || self.follows_gap(row))
                && self.has_column_sum(row, MIN_UNLABELLED_TOTAL))
    }

    /// Whether `row` is a line of text and not a record, such as `Exported on 1 March`.
    fn is_note(&self, row: &TrailingRow) -> bool {
        let is_short = |row: &TrailingRow| row.record.len() < self.min_field_count;
        if is_short(row) {
            return self.holds_for_all(|other| !is_short(other));
        }
        let mut values = row.iter_values();
        let (Some((index, field)), None) = (values.next(), values.next()) else { return false };
        let is_new_marker = is_end_marker(field)
            && !self.rows.iter().any(|other| is_end_marker(other.get_field(index)));
        let is_numeric_column = self.holds_for_all(|other| {
            let value = other.get_field(index);
            has_digit(value) && split_label(value).len() <= 1
        });
        let is_phrase = split_label(field).len() > 1;
        is_new_marker
            || (is_phrase && self.is_irregular(row) && (is_numeric_column || self.follows_gap(row)))
    }

    /// Whether `rows`, which are not empty and end the file, are its footer.
    fn is_footer(&self, rows: &[TrailingRow]) -> bool {
        let is_summary = |row| self.is_total(row) || self.is_note(row);
        let follows_gap = self.follows_gap(&rows[0]);
        if follows_gap && self.is_total(&rows[0]) {
            return true;
        }
        (is_summary(&rows[0]) || (follows_gap && rows.iter().any(is_summary)))
            && rows.iter().all(|row| self.is_irregular(row) || is_summary(row))
    }
}

/// Returns the index in `rows`, the last rows of a file, at which a footer appears to start.
pub(super) fn find_footer_start(
    rows: &[TrailingRow],
    is_whole_file: bool,
    min_field_count: usize,
) -> Option<usize> {
    (rows.len().saturating_sub(MAX_FOOTER_ROWS)..rows.len()).find(|&start| {
        let first = start.saturating_sub(REFERENCE_ROWS);
        let reference = ReferenceRows {
            rows: &rows[first..start],
            is_complete: is_whole_file && first == 0,
            min_field_count,
        };
        reference.is_footer(&rows[start..])
    })
}
