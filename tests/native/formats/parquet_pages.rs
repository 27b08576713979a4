//! Parquet files with unusual pages, metadata or values, which DuckDB cannot write.

use crate::assert_fails;
use crate::schema_inference::try_infer_template;
use crate::sources::read_with_columns;
use parquet::data_type::{ByteArrayType, DataType, Int64Type, Int96, Int96Type};
use parquet::file::metadata::{ColumnChunkMetaDataBuilder, ParquetMetaData, ParquetMetaDataWriter};
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;
use strongroom_tests::TestJob;

const FORMAT: &str = "format = 'parquet'";

/// Returns a file with the one required `column`, which has no dictionary, and its metadata.
fn write_column<T: DataType>(column: &str, values: &[T::T]) -> (Vec<u8>, ParquetMetaData) {
    let schema = parse_message_type(&format!("message m {{ required {column}; }}")).unwrap();
    let properties = WriterProperties::builder().set_dictionary_enabled(false).build();
    let mut bytes = Vec::new();
    let mut writer =
        SerializedFileWriter::new(&mut bytes, schema.into(), properties.into()).unwrap();
    let mut group = writer.next_row_group().unwrap();
    let mut column = group.next_column().unwrap().unwrap();
    column.typed::<T>().write_batch(values, None, None).unwrap();
    column.close().unwrap();
    group.close().unwrap();
    let metadata = writer.close().unwrap();
    (bytes, metadata)
}

/// Returns a file with the values 1, 2, 3, 1, 2, 3 in two pages. `page_prefix` precedes each page,
/// and `edit` modifies the column's metadata.
fn write_pages(
    page_prefix: &[u8],
    edit: impl Fn(ColumnChunkMetaDataBuilder) -> ColumnChunkMetaDataBuilder,
) -> Vec<u8> {
    let (bytes, metadata) = write_column::<Int64Type>("int64 v", &[1, 2, 3]);
    let group = metadata.row_group(0);
    let (start, length) = group.column(0).byte_range();
    let pages = [page_prefix, &bytes[start as usize..][..length as usize]].concat().repeat(2);
    let chunk = ColumnChunkMetaDataBuilder::from(group.column(0).clone());
    let chunk = edit(chunk.set_num_values(6).set_total_compressed_size(pages.len() as i64));
    let group = group.clone().into_builder().set_num_rows(6);
    let group = group.set_column_metadata(vec![chunk.build().unwrap()]).build().unwrap();
    let metadata = ParquetMetaData::new(metadata.file_metadata().clone(), vec![group]);
    let mut file = [b"PAR1", &pages[..]].concat();
    ParquetMetaDataWriter::new(&mut file, &metadata).finish().unwrap();
    file
}

#[track_caller]
fn assert_reads_both_pages(file: &[u8]) {
    assert_eq!(
        read_with_columns("v = 'int'", file, FORMAT).unwrap(),
        ["1", "1", "2", "2", "3", "3"]
    );
}

#[test]
fn empty_data_pages_are_skipped() {
    // A Thrift `PageHeader` for a data page of 0 bytes and 0 plain values, with RLE levels.
    let empty_page = [0x15, 0, 0x15, 0, 0x15, 0, 0x2c, 0x15, 0, 0x15, 0, 0x15, 6, 0x15, 6, 0, 0];
    assert_reads_both_pages(&write_pages(&empty_page.repeat(2), |chunk| chunk));
}

#[test]
fn dictionary_offset_zero_means_no_dictionary() {
    assert_reads_both_pages(&write_pages(&[], |chunk| chunk.set_dictionary_page_offset(Some(0))));
}

#[test]
fn vendor_list_in_column_metadata_is_ignored() {
    let mut file = write_pages(&[], |chunk| chunk.set_bloom_filter_length(Some(i32::MAX)));
    // Replace field 15's varint by a list of the same length: one struct, with one integer.
    let varint = [0xfe, 0xff, 0xff, 0xff, 0x0f];
    let offset = file.windows(varint.len()).position(|bytes| bytes == varint).unwrap();
    file[offset - 1] = file[offset - 1] & 0xf0 | 9;
    file[offset..][..varint.len()].copy_from_slice(&[0x1c, 0x15, 0x80, 0x01, 0]);
    assert_reads_both_pages(&file);
}

#[test]
fn out_of_range_int96_is_never_value() {
    let times = [[0, 0, 2_440_588], [0, 0, 9_000_000], [0, 0, u32::MAX]];
    let (file, _) =
        write_column::<Int96Type>("int96 v", &times.map(|words| Int96::from(words.to_vec())));
    for ty in ["varchar(64)", "timestamp", "date", "bigint"] {
        let expected = if ty == "bigint" {
            "row 1: "
        } else {
            "row 2: column `v`: a time is outside the years"
        };
        assert_fails(read_with_columns(&format!("v = '{ty}'"), &file, FORMAT), expected);
    }
    let sources = format!("{FORMAT}\nnull_if_invalid = true");
    assert_eq!(
        read_with_columns("v = 'timestamp'", &file, &sources).unwrap(),
        ["1970-01-01 00:00:00", "-", "-"]
    );
    assert_fails(
        try_infer_template(TestJob::default().with_csv("t", &file), FORMAT).map(drop),
        "`null_if_invalid = true`",
    );
}

#[test]
fn nanosecond_timestamps_are_truncated_only_under_setting() {
    let (file, _) = write_column::<Int64Type>("int64 v (TIMESTAMP(NANOS,false))", &[-1, 1_999]);
    assert_fails(
        read_with_columns("v = 'timestamp'", &file, FORMAT),
        "`truncate_nanoseconds = true`",
    );
    assert_eq!(
        read_with_columns(
            "v = 'timestamp'",
            &file,
            &format!("{FORMAT}\ntruncate_nanoseconds = true")
        )
        .unwrap(),
        ["1969-12-31 23:59:59.999999", "1970-01-01 00:00:00.000001"]
    );
    let template = try_infer_template(TestJob::default().with_csv("t", &file), FORMAT).unwrap();
    assert!(template.warnings[0].contains("has nanosecond precision"), "{:?}", template.warnings);
}

#[test]
fn draft_says_that_only_column_is_binary() {
    let (file, _) = write_column::<ByteArrayType>("binary v", &[vec![0xff, 0].into()]);
    let error = try_infer_template(TestJob::default().with_csv("t", file), FORMAT).err().unwrap();
    assert!(error.contains("its only column") && error.contains("it is binary"), "{error}");
}
