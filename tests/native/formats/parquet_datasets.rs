//! Directories and glob patterns of Parquet part files.

use super::read_lines;
use crate::assert_fails;
use crate::schema_inference::try_infer_template;
use std::fs;
use strongroom_tests::TestJob;
use strongroom_tests::duckdb::DuckDb;

#[test]
fn hive_partitions_match_duckdb() {
    let Some(duckdb) = DuckDb::find() else { return };
    let directory = tempfile::tempdir().unwrap();
    let root = directory.path().join("sales");
    let table = "SELECT i AS id, DATE '2024-02-28' + (i % 3)::int AS day, \
        ['a/b c+é', NULL, '100%=', '007'][i % 4 + 1] AS shop FROM range(24) AS numbers(i)";
    let copy = format!(
        "COPY ({table}) TO '{}' (FORMAT parquet, PARTITION_BY (day, shop));",
        root.display()
    );
    let queries = [table.into(), format!("FROM ({table}) WHERE day = '2024-02-29'")];
    let expected = duckdb.run_queries(&copy, &queries);
    fs::create_dir(root.join("_temporary")).unwrap();
    for name in [
        "_SUCCESS",
        ".data_0.parquet.crc",
        "_temporary/data_0.parquet",
        "day=2024-02-29/._0.parquet",
    ] {
        fs::write(root.join(name), "not Parquet").unwrap();
    }
    let columns = "id = 'int', day = 'date', shop = 'varchar(9)'";
    for (pattern, index) in [
        ("", 0),
        ("**/*.parquet", 0),
        ("*", 0),
        ("**/*", 0),
        ("day=2024-02-29", 1),
        ("*-29/*/*.parquet", 1),
    ] {
        assert_eq!(
            read_lines(columns, &root.join(pattern)),
            Ok(expected[index].to_lines()),
            "{pattern}"
        );
    }
    let template = try_infer_template(TestJob::default().with_file("t", &root), "").unwrap();
    let declared = "id = \"smallint not null\"\nday = \"date not null\"\nshop = \"varchar(16)\"\n";
    assert!(template.render().unwrap().contains(declared));

    assert_fails(read_lines(columns, &root.join("*.pq")), "it has no Parquet part files");
    assert_fails(read_lines(columns, &root.join("*.csv")), "only Parquet files");
    let link = root.join("latest");
    std::os::unix::fs::symlink("day=2024-02-29", &link).unwrap();
    assert_fails(read_lines(columns, &root), "would be read twice");
    fs::remove_file(link).unwrap();
    fs::write(root.join("truncated.parquet"), "").unwrap();
    assert_fails(read_lines(columns, &root), "truncated.parquet: it cannot be read as Parquet");
    fs::write(root.join("more.csv"), "id\n1\n").unwrap();
    assert_fails(read_lines(columns, &root), "more.csv is not Parquet");
    fs::create_dir(root.join("_delta_log")).unwrap();
    assert_fails(read_lines(columns, &root.join("day=*/*/*.parquet")), "a Delta Lake table");
}

#[test]
fn part_files_may_differ_in_schema() {
    let Some(duckdb) = DuckDb::find() else { return };
    let directory = tempfile::tempdir().unwrap();
    let root = directory.path();
    let parts = [
        ("000001_0", "2::bigint AS ID, 'b' AS note, [1] AS tags, TIME '10:00' AS opens"),
        ("000000_0", "TIME '09:00' AS opens, [1] AS tags, 1::smallint AS id"),
        ("000002_0", "3.0::double AS id, [1] AS tags, TIME '11:00' AS opens"),
    ];
    let copies = parts.map(|(name, columns)| {
        format!("COPY (SELECT {columns}) TO '{}' (FORMAT parquet);", root.join(name).display())
    });
    duckdb.run_queries(&copies.concat(), &[]);
    assert_eq!(read_lines("id = 'int'", root).unwrap(), ["1", "2", "3"]);
    // Files are read in the order of their names.
    assert_fails(read_lines("note = 'varchar(1)'", root), "000000_0: it has no column `note`");
    let template = try_infer_template(TestJob::default().with_file("t", root), "").unwrap();
    assert!(template.render().unwrap().contains("columns]\nid = \"double not null\"\n\n"));
    let notes = template.warnings.join("\n");
    for expected in [
        "`opens` is left out, since it holds times of day",
        "`tags` is left out, since it is a list, map or struct",
        "`note` is left out, since it is in only 1 of the 3 part files",
    ] {
        assert!(notes.contains(expected), "{notes}");
    }
}
