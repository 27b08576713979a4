//! Data in gzip, Parquet and JSON Lines, mostly as DuckDB writes them.

mod floats;
mod parquet_datasets;
mod parquet_pages;

use crate::assert_fails;
use crate::sources::{make_echo_job, read_with_columns};
use flate2::{Compression, write::GzEncoder};
use parquet::data_type::{ByteArray, ByteArrayType, Int96, Int96Type};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;
use std::fs;
use std::io::Write;
use std::path::Path;
use strongroom_party::source::{Settings, Supply};
use strongroom_tests::duckdb::DuckDb;

pub const COLUMNS: &str = "id = 'int not null', yes = 'boolean', small = 'smallint', big = 'bigint', \
    d4 = 'decimal(4,2)', d18 = 'decimal(18,3)', d38 = 'decimal(38,10)', x = 'double', \
    day = 'date', moment = 'timestamp', note = 'varchar(12)'";

/// Returns SQL that creates table `t`, with every type, both signs, and NULLs in different rows.
pub fn make_table_sql(rows: u32) -> String {
    format!(
        r#"CREATE TABLE t AS SELECT i::int AS id, if(i % 5 > 0, i % 2 = 0, NULL) AS yes,
            if(i % 7 > 0, i % 32000 * s, NULL)::smallint AS small, (9223372036854775807 - i) * s AS big,
            if(i % 3 > 0, i % 9999 * s * 0.01, NULL)::decimal(4,2) AS d4,
            (s * (999999999999999 - i) || '.997')::decimal(18,3) AS d18,
            if(i % 11 > 0, s * i || '9999999999999999999999.0000000001', NULL)::decimal(38,10) AS d38,
            if(i % 13 > 0, s * i / 7 * 10 ** (i % 40 - 20), NULL) AS x,
            if(i % 4 > 0, DATE '1970-01-01' + (s * i)::int, NULL) AS day,
            if(i % 6 > 0, make_timestamp(s * i * 98765432101), NULL) AS moment,
            ['007', '=1+1', 'Ž"ofie,😀', NULL, 'a\' || chr(10) || i][i % 5 + 1] AS note
        FROM (SELECT i, 1 - i % 2 * 2 AS s FROM range({rows}) AS numbers(i));"#
    )
}

fn read_lines(columns: &str, path: &Path) -> Result<Vec<String>, String> {
    Ok(make_echo_job(columns).with_file("t", path).run_native()?.get_table("o").to_lines())
}

#[test]
fn all_formats_match_csv() {
    let Some(duckdb) = DuckDb::find() else { return };
    let directory = tempfile::tempdir().unwrap();
    let files = [
        ("t.csv", ""),
        ("t.csv.gz", ""),
        ("t.tsv.gz", "(DELIMITER '\t')"),
        ("t.jsonl", ""),
        ("T.NDJSON.gz", "(FORMAT json)"),
        ("snappy.parquet", "(ROW_GROUP_SIZE 2048)"),
        ("gzip.parquet", "(COMPRESSION gzip)"),
        ("zstd.parquet", "(COMPRESSION zstd, PARQUET_VERSION v2)"),
        ("lz4.parquet", "(COMPRESSION lz4)"),
        ("brotli.parquet", "(COMPRESSION brotli)"),
    ]
    .map(|(name, options)| (directory.path().join(name), options));
    let copies =
        files.iter().map(|(path, options)| format!("COPY t TO '{}' {options};", path.display()));
    duckdb.run_queries(&(make_table_sql(4500) + &copies.collect::<String>()), &[]);
    let expected = read_lines(COLUMNS, &files[0].0).unwrap();
    assert_eq!(expected.len(), 4500);
    for (path, _) in &files {
        let actual = read_lines(COLUMNS, path).unwrap();
        assert_eq!(actual.len(), expected.len(), "{path:?}");
        assert_eq!(actual.iter().zip(&expected).find(|(a, b)| a != b), None, "{path:?}");
        let names = Supply::file(path.clone(), Settings::default()).source.names().unwrap();
        assert_eq!(names.join(" "), "id yes small big d4 d18 d38 x day moment note");
    }
}

#[test]
fn parquet_conversion_is_exact_or_fails() {
    let Some(duckdb) = DuckDb::find() else { return };
    let directory = tempfile::tempdir().unwrap();
    let uuid = "00112233-4455-6677-8899-aabbccddeeff";
    let cases = [
        ("4294967295::uinteger", "bigint", Ok("4294967295")),
        ("18446744073709551615::ubigint", "decimal(20,0)", Ok("18446744073709551615")),
        ("255::utinyint", "decimal(5,2)", Ok("255.00")),
        ("-1.50::decimal(30,2)", "decimal(2,1)", Ok("-1.5")),
        ("0.1::float", "decimal(2,1)", Ok("0.1")),
        ("7", "varchar(1)", Ok("7")),
        ("'12.5'", "decimal(4,2)", Ok("12.50")),
        ("19970301", "date", Ok("1997-03-01")),
        ("TIMESTAMP_MS '1969-12-31 23:59:59.5'", "timestamp", Ok("1969-12-31 23:59:59.5")),
        (
            "TIMESTAMP_NS '1997-03-01 00:00:00.000001'",
            "timestamp",
            Ok("1997-03-01 00:00:00.000001"),
        ),
        ("TIMESTAMPTZ '1997-03-01 01:00:00+01'", "date", Ok("1997-03-01")),
        (&format!("'{uuid}'::uuid"), "varchar(36)", Ok(uuid)),
        ("'a'::enum('b', 'a')", "varchar(1)", Ok("a")),
        ("4294967295::uinteger", "int", Err("row 1: column `v`: \"4294967295\" is too large")),
        ("1.25", "decimal(2,1)", Err("would have to be rounded")),
        (
            "TIMESTAMP_NS '1997-03-01 00:00:00.000000001'",
            "timestamp",
            Err("would have to be rounded"),
        ),
        ("'infinity'::date", "date", Err("outside the years 1 to 9999")),
        ("'infinity'::date", "varchar(64)", Err("outside the years 1 to 9999")),
        ("TIMESTAMP '12000-01-01'", "varchar(64)", Err("outside the years 1 to 9999")),
        ("NULL::int", "int not null", Err("has no value")),
        ("[1]", "int", Err("column `v` is a list, map or struct")),
        ("{a: 1}", "int", Err("column `v` is a list, map or struct")),
        ("TIME '10:00'", "bigint", Err("column `v` holds times of day")),
    ];
    let path = |index: usize| directory.path().join(format!("{index}.parquet"));
    // The nested column before `v` is not projected, and has two leaves.
    let copies = cases.iter().enumerate().map(|(index, (value, ..))| {
        format!("COPY (SELECT {{a: [1], b: 2}} AS n, {value} AS V) TO '{}';", path(index).display())
    });
    duckdb.run_queries(&copies.collect::<String>(), &[]);
    for (index, (value, ty, expected)) in cases.into_iter().enumerate() {
        let actual = read_lines(&format!("v = '{ty}'"), &path(index));
        match expected {
            Ok(expected) => assert_eq!(actual, Ok(vec![expected.into()]), "{value}"),
            Err(cause) => assert_fails(actual, cause),
        }
    }
    assert_fails(read_lines("w = 'int'", &path(0)), "it has no column `w`");
    let bytes = fs::read(path(0)).unwrap();
    assert_fails(read_with_columns("v = 'bigint'", &bytes, ""), "set `format = \"parquet\"`");
    assert_eq!(
        read_with_columns("v = 'bigint'", &bytes, "format = 'parquet'").unwrap(),
        ["4294967295"]
    );
    let truncated = &bytes[..bytes.len() - 1];
    assert_fails(
        read_with_columns("v = 'bigint'", truncated, "format = 'parquet'"),
        "cannot be read as Parquet",
    );
}

#[test]
fn parquet_int96_and_binary_decimal_match_duckdb() {
    let Some(duckdb) = DuckDb::find() else { return };
    let file = tempfile::Builder::new().suffix(".parquet").tempfile().unwrap();
    let schema = "message m { required int96 t; required binary d (DECIMAL(30,2)); }";
    let schema = parse_message_type(schema).unwrap().into();
    let mut writer = SerializedFileWriter::new(file.as_file(), schema, Default::default()).unwrap();
    let mut group = writer.next_row_group().unwrap();
    let times = [[0, 0, 2_000_000], [3_000_000_000, 1000, 2_450_509], [0, 0, 5_373_484]];
    let mut column = group.next_column().unwrap().unwrap();
    let times = times.map(|words| Int96::from(words.to_vec()));
    column.typed::<Int96Type>().write_batch(&times, None, None).unwrap();
    column.close().unwrap();
    let decimals = [&[0xff][..], &[0, 0x80], &[0x80, 0, 0, 0, 0, 0, 0, 0, 1]].map(ByteArray::from);
    let mut column = group.next_column().unwrap().unwrap();
    column.typed::<ByteArrayType>().write_batch(&decimals, None, None).unwrap();
    column.close().unwrap();
    group.close().unwrap();
    writer.close().unwrap();
    let expected = &duckdb.run_queries("", &[format!("FROM '{}'", file.path().display())])[0];
    assert_eq!(
        read_lines("t = 'timestamp', d = 'decimal(30,2)'", file.path()).unwrap(),
        expected.to_lines()
    );
}

#[test]
fn gzip_reads_all_members_and_detects_truncation() {
    let member = |text: &str| {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        encoder.write_all(text.as_bytes()).unwrap();
        encoder.finish().unwrap()
    };
    let padded = |row: &str| format!("{}{row}", " \n".repeat(150_000));
    for (first, second, sources) in [
        ("a,b\n1,2\n", "3,4\n".into(), ""),
        ("a,b\n1,2\n", padded("3,4\n"), ""),
        ("{\"a\":1,\"b\":2}\n", "{\"a\":3,\"b\":4}\n".into(), "format = 'jsonl'"),
    ] {
        let read = |bytes: &[u8]| read_with_columns("a = 'int', b = 'int'", bytes, sources);
        let complete = [member(first), member(&second)].concat();
        assert_eq!(read(&complete).unwrap(), ["1,2", "3,4"]);
        for missing_bytes in [1, 8, 12] {
            assert_fails(
                read(&complete[..complete.len() - missing_bytes]),
                "the gzip data is cut off",
            );
        }
    }
}

#[test]
fn json_lines_parsing_is_exact_or_fails() {
    let columns = "id = 'bigint not null', sum = 'decimal(22,2)', note = 'varchar(3)'";
    let read = |text: &str| read_with_columns(columns, text, "format = 'jsonl'");
    let text = "\u{feff}{\"id\": 9007199254740993, \"sum\": 12345678901234567890.12, \"note\": \"\"}\r\n\n\
        {\"x\": [{\"id\": 1}], \"Note\": \"\\u017d\\\"\", \"id\": \"2\"}\n{\"id\": 0, \"sum\": 1e2, \"note\": null}";
    let expected = ["0,100.00,-", "2,-,Ž\"", "9007199254740993,12345678901234567890.12,"];
    assert_eq!(read(text).unwrap(), expected);
    assert_fails(read(""), "it is empty");
    for (line, cause) in [
        (r#"{"id": 2, "sum": 0.125}"#, "line 2: column `sum`: \"0.125\" would have to be rounded"),
        (r#"{"id": 2, "id": 3}"#, "line 2: it has the key \"id\" twice"),
        (r#"{"id": 2, "ID": 3}"#, "line 2: it has several keys called `id`"),
        (r#"{"sum": 2}"#, "The line has no key `id`"),
        (r#"{"id": 2, "sum": [1]}"#, "column `sum` is an object or a list"),
        (r#"{"id": 2, "note": "\ud800"}"#, "column `note` has half of a surrogate pair"),
        (r#"{"id": 2} {"id": 3}"#, "line 2: each line must be one whole JSON object"),
        (r#"[{"id": 2}]"#, "one whole JSON object"),
        (r#"{"id": 2"#, "one whole JSON object"),
        (&format!("{{\"{}\":0}}", "k".repeat(1 << 20)), "the limit of 1 MB"),
        (&" ".repeat(17 << 20), "line 2: it is longer than the limit of 16 MB"),
    ] {
        assert_fails(read(&format!("{{\"id\": 1, \"sum\": 1, \"note\": 1}}\n{line}")), cause);
    }
    assert_fails(read(r#"{"id": 1, "total": 1, "note": 1}"#), "the file has no column `sum`");
}
