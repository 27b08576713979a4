//! Reads the pages of a column chunk, including those that the `parquet` crate cannot read alone.

use brotli_decompressor::Decompressor;
use parquet::basic::Compression;
use parquet::column::page::{Page, PageMetadata, PageReader};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::serialized_reader::SerializedPageReader;
use std::fs::File;
use std::io::Read;
use std::sync::Arc;

const BROTLI_BUFFER_BYTES: usize = 32 << 10;

/// Skips empty data pages, which the crate's column reader takes for the end of the column. It also
/// decompresses Brotli, because the crate's feature for that would build the far larger compressor.
pub(super) struct DataPageReader {
    pages: SerializedPageReader<File>,
    /// If the pages are compressed with Brotli, a bound on the size of each when decompressed.
    max_brotli_page_bytes: Option<u64>,
}

impl DataPageReader {
    pub fn new(
        file: &Arc<File>,
        chunk: &ColumnChunkMetaData,
        row_count: usize,
    ) -> Result<DataPageReader> {
        // Some writers give offset 0, where the file's magic number is, for "no dictionary page".
        let dictionary_offset = chunk.dictionary_page_offset().filter(|&offset| offset > 0);
        let mut builder =
            chunk.clone().into_builder().set_dictionary_page_offset(dictionary_offset);
        let mut max_brotli_page_bytes = None;
        if let Compression::BROTLI(_) = chunk.compression() {
            builder = builder.set_compression(Compression::UNCOMPRESSED);
            max_brotli_page_bytes =
                Some(chunk.uncompressed_size().min(i32::MAX.into()).try_into()?);
        }
        let pages = SerializedPageReader::new(file.clone(), &builder.build()?, row_count, None)?;
        Ok(DataPageReader { pages, max_brotli_page_bytes })
    }
}

fn decompress_brotli(page: &mut Page, max_bytes: u64) -> Result<()> {
    // A version 2 page starts with its levels, which are never compressed.
    let (buffer, level_bytes) = match page {
        Page::DataPageV2 { is_compressed: false, .. } => return Ok(()),
        Page::DataPageV2 { buf, def_levels_byte_len, rep_levels_byte_len, .. } => {
            (buf, *def_levels_byte_len as usize + *rep_levels_byte_len as usize)
        }
        Page::DataPage { buf, .. } | Page::DictionaryPage { buf, .. } => (buf, 0),
    };
    let size_error = || ParquetError::General("a page has an invalid size".into());
    let (levels, compressed) = buffer.split_at_checked(level_bytes).ok_or_else(size_error)?;
    let mut decompressed = levels.to_vec();
    if !compressed.is_empty() {
        Decompressor::new(compressed, BROTLI_BUFFER_BYTES)
            .take(max_bytes + 1)
            .read_to_end(&mut decompressed)?;
    }
    if decompressed.len() as u64 > max_bytes {
        return Err(size_error());
    }
    *buffer = decompressed.into();
    Ok(())
}

impl PageReader for DataPageReader {
    fn get_next_page(&mut self) -> Result<Option<Page>> {
        while let Some(mut page) = self.pages.get_next_page()? {
            if page.is_data_page() && page.num_values() == 0 {
                continue;
            }
            if let Some(max_bytes) = self.max_brotli_page_bytes {
                decompress_brotli(&mut page, max_bytes)?;
            }
            return Ok(Some(page));
        }
        Ok(None)
    }

    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>> {
        self.pages.peek_next_page()
    }

    fn skip_next_page(&mut self) -> Result<()> {
        self.pages.skip_next_page()
    }
}

impl Iterator for DataPageReader {
    type Item = Result<Page>;

    fn next(&mut self) -> Option<Result<Page>> {
        self.get_next_page().transpose()
    }
}
