//! How the columns of a CSV file are located: with no header, by repeated name, and by position.

use super::read_with_columns;
use crate::assert_fails;

#[test]
fn file_without_header_is_read_in_contract_order() {
    let read = |csv, sources: &str| {
        read_with_columns(
            "email = 'varchar(20)', amount = 'decimal(4,1)'",
            csv,
            &format!("header = false\n{sources}"),
        )
    };
    let expected = ["ann@example.com,1.5", "bo@example.com,3.0"];
    for csv in [
        "ann@example.com,1.5\nbo@example.com,3\n",
        "\u{feff}ann@example.com;1,5\r\nbo@example.com;3",
        "sep=~\nann@example.com~1.5\nbo@example.com~3\n",
        "ann@example.com, 1.5,\nbo@example.com, 3,\n",
    ] {
        assert_eq!(read(csv, "").expect(csv), expected);
    }
    assert_eq!(read("x,1\nx,1\n", "").unwrap(), ["x,1.0", "x,1.0"]);
    let wide = "7,1.5,ann@example.com\n8,3,bo@example.com\n";
    assert_fails(read(wide, ""), "its first row has 3 fields, and the contract has 2 columns");
    assert_eq!(
        read(wide, "tables.t.columns = { email = 3, amount = { name = 2 } }").unwrap(),
        expected
    );
    assert_fails(read(wide, "tables.t.columns = { email = 3 }"), "give every column's position");
    assert_fails(read(wide, "tables.t.columns = { email = 4, amount = 2 }"), "it has no column 4");
    assert_fails(read("x,1\ny\nz,2\n", ""), "line 2: it has 1 fields, and the first row has 2");
    assert_fails(read("Email,Amount\nx,1\n", ""), "but `header = false`");
    assert_fails(read("", ""), "it is empty");
}

#[test]
fn missing_header_error_names_setting_and_quotes_no_data() {
    let csv = "ann@example.com,10\nbo@example.com,30\n";
    for sources in ["", "tables.t.columns.email = 1"] {
        let error = read_with_columns("email = 'varchar(20)'", csv, sources).unwrap_err();
        assert!(error.contains("`header = false`") && !error.contains("example"), "{error}");
    }
}

#[test]
fn repeated_name_is_selected_by_suffix_or_position() {
    let csv = "Account,Bank,Account,Account\n1,2,3,4\n";
    for (columns, sources, expected) in [
        ("account = 'int', account_2 = 'int', account_3 = 'int'", "", "1,3,4"),
        ("account_2 = 'int'", "", "3"),
        ("bank = 'int'", "", "2"),
        (
            "payer = 'int', payee = 'int'",
            "tables.t.columns = { payer = 1, payee = 'Account_2' }",
            "1,3",
        ),
    ] {
        assert_eq!(read_with_columns(columns, csv, sources).unwrap(), [expected]);
    }
    for (columns, sources, cause) in [
        ("account = 'int'", "", "several columns called `account`, at positions [1, 3, 4]"),
        ("account_1 = 'int'", "", "no column `account_1`"),
        ("account_4 = 'int'", "", "no column `account_4`"),
        ("'#2' = 'int'", "", "no column `#2`"),
        ("bank = 'int', copy = 'int'", "tables.t.columns.copy = 2", "both select column 2"),
        ("bank = 'int'", "tables.t.columns.bank = 0", "position (from 1)"),
    ] {
        assert_fails(read_with_columns(columns, csv, sources), cause);
    }
}

#[test]
fn header_may_have_trailing_separators() {
    let read = |csv| read_with_columns("a = 'int', b = 'int'", csv, "");
    for csv in
        ["a,b,\n1,2\n3,4\n", "a;b;;\n1;2\n3;4\n", "a, b, \n1, 2\n3, 4\n", "a,b,\n1,2,x\n3,4,\n"]
    {
        assert_eq!(read(csv).expect(csv), ["1,2", "3,4"]);
    }
    assert_fails(read("a,b,\n1,2\n3,4,5\n"), "line 3: it has 3 fields, and the first row has 2");
    assert_fails(read("a,b,\n1\n3,4\n"), "line 2: it has 1 fields, and the header has 2");
}

#[test]
fn overlong_header_names_limit() {
    let padding = "x".repeat(300_000);
    for csv in [
        format!("{padding},a\n1,2\n"),
        format!("a,{padding}\n1,2\n"),
        format!("Title\n{padding},a\n1,2\n"),
    ] {
        assert_fails(read_with_columns("a = 'int'", csv, ""), "the limit of 256 KB");
    }
    assert_eq!(read_with_columns("a = 'int'", format!("a,b\n1,{padding}\n"), "").unwrap(), ["1"]);
}

#[test]
fn disguised_table_without_header_needs_positions() {
    let directory = tempfile::tempdir().unwrap();
    let contract = "name = 'n'\nparties = ['a', 'b']\n[tables.t]\nfrom = ['a']\n\
        columns = { id = 'int not null', smokes = 'boolean not null' }\n\
        disguise = { smokes = { truth = 0.75, subject = 'id' } }";
    let job = strongroom_tests::TestJob::new(contract)
        .with_output("o", "b", "SELECT * FROM t")
        .with_csv("t", "1,true\n2,false\n");
    let run = |name: &str, columns: &str| {
        let secret = directory.path().join(name);
        strongroom_party::create_disguise_secret(Some(&secret)).unwrap();
        job.clone()
            .with_sources(&format!("header = false\ndisguise_secret = {secret:?}\n{columns}"))
            .run_native()
    };
    assert_fails(run("first", ""), "give every column's position");
    assert_eq!(
        run("second", "tables.t.columns = { id = 1, smokes = 2 }")
            .unwrap()
            .get_table("o")
            .rows
            .len(),
        2
    );
}
