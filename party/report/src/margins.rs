//! The margins of noisy values, which are in the receipt and not in the output files.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader};
use std::path::Path;
use strongroom_party::Receiver;
use strongroom_party::receipt::{self, ReceiptBundle};
use strongroom_protocol::column::Batch;
use strongroom_protocol::plan::Output;
use strongroom_protocol::types::key_to_double;

/// By column index, the half-width of each row's 95% confidence interval, where it is known.
pub type ColumnMargins = BTreeMap<usize, Vec<Option<f64>>>;

/// Returns the margins of the first `max_rows` rows of each output, by the output's name.
///
/// Fails unless the receipt in `directory` commits to the same outputs as `verified`.
pub fn read_margins(
    directory: &Path,
    verified: &ReceiptBundle,
    max_rows: usize,
) -> Result<BTreeMap<String, ColumnMargins>, String> {
    let mut collector = MarginCollector { max_rows, outputs: Vec::new() };
    let mut outputs = verified.agreement.plan.outputs_to(verified.party);
    if outputs.any(|output| output.release.as_noisy().is_some()) {
        let error = || format!("{} changed while it was being read", receipt::FILE_NAME);
        let file = File::open(directory.join(receipt::FILE_NAME)).map_err(|_| error())?;
        let mut reader = BufReader::new(file);
        // This skips the header. `verified` has the digests that the pages must match.
        ReceiptBundle::read(&mut reader).ok_or_else(error)?;
        let read_page = |page: &mut _| receipt::read_page(&mut reader, page);
        verified.unpack(read_page, &mut collector).map_err(|_| error())?;
    }
    Ok(collector.outputs.into_iter().collect())
}

struct MarginCollector {
    max_rows: usize,
    outputs: Vec<(String, ColumnMargins)>,
}

impl Receiver for MarginCollector {
    fn begin(&mut self, output: &Output) -> io::Result<()> {
        let columns = output.release.as_noisy().into_iter().flat_map(|release| &release.columns);
        let with_margins = columns.enumerate().filter(|(_, column)| column.margin.is_some());
        let margins = with_margins.map(|(index, _)| (index, Vec::new())).collect();
        self.outputs.push((output.name.clone(), margins));
        Ok(())
    }

    fn rows(&mut self, _batch: &Batch) -> io::Result<()> {
        Ok(())
    }

    fn margins(&mut self, batch: &Batch) -> io::Result<()> {
        let (_, margins) = self.outputs.last_mut().expect("`begin` precedes `margins`");
        for (collected, column) in margins.values_mut().zip(&batch.columns) {
            let row_count = batch.rows.min(self.max_rows - collected.len());
            let read_margin =
                |row| (!column.is_null(row)).then(|| key_to_double(column.int(row) as i64));
            collected.extend((0..row_count).map(read_margin));
        }
        Ok(())
    }
}
