//! Totals and footers at the end of a CSV file.

use super::read_with_columns;
use crate::assert_fails;

const STATEMENT: &str = "day,memo,amount\n2026-03-02,rent,-700.00\n2026-03-15,salary,2000.00\n";
const EXPECTED_ROWS: [&str; 2] = ["2026-03-02,rent,-700.00", "2026-03-15,salary,2000.00"];

/// Reads `day` as text, so that no type error rejects a footer.
fn read_statement(footer: &str, sources: &str) -> Result<Vec<String>, String> {
    let columns = "day = 'varchar(40)', memo = 'varchar(40)', amount = 'decimal(9,2)'";
    read_with_columns(columns, format!("{STATEMENT}{footer}"), sources)
}

#[test]
fn footer_is_rejected_until_skipped() {
    for (footer, row_count) in [
        ("\nTOTAL INFLOWS,,2000.00\nTOTAL OUTFLOWS,,-700.00\nNET TOTAL,,1300.00\n", 3),
        (",,\nTotal in,,2000\n,,\n\nTotal out,,-700\n,,\n", 2),
        ("Closing balance,,5300.00", 1),
        ("2026-03-31,Closing balance,5300.00\n", 1),
        (",Total for March,\"1,300.00\"\n", 1),
        ("Gesamtsumme,,1300\n", 1),
        ("Yhteensä,,1300\n", 1),
        (",,1300.00\n", 1),
        ("Subtotal,,1300\nVAT,,260\nTotal,,1560\n", 3),
        ("Total,,1300\nExported by Ann,,\n", 2),
        ("\nInterest,,5\nTotal,,1305\n", 2),
        ("***END OF EXPORT***\n", 1),
        ("***END OF EXPORT***,,\n", 1),
        ("Exported on Monday,,\n", 1),
        ("(2 rows)\n\nConfidential\n", 2),
    ] {
        let setting = format!("skip_footer = {row_count}");
        assert_fails(read_statement(footer, ""), &format!("`{setting}`"));
        assert_eq!(read_statement(footer, &setting).expect(footer), EXPECTED_ROWS, "{footer}");
    }
}

#[test]
fn skip_footer_must_match_footer() {
    let footer = "\nTotal in,,2000\nTotal out,,-700\n";
    assert_fails(
        read_statement(footer, "skip_footer = 1"),
        "line 5: the last 2 rows may be totals",
    );
    assert_fails(read_statement(footer, "total_row = true"), "`skip_footer = 2`");
    assert_fails(
        read_statement(footer, "skip_footer = 3"),
        "line 3: `skip_footer = 3` would leave out",
    );
    assert_fails(read_statement(footer, "skip_footer = 5"), "it has only 4 rows");
    assert_fails(read_statement(footer, "skip_footer = 1001"), "the limit of 1000 rows");
    assert_eq!(read_statement(footer, "skip_footer = 0").unwrap().len(), 4);
    assert_eq!(read_statement(footer, "skip_footer = 1\ntotal_row = false").unwrap().len(), 3);
    assert_eq!(read_statement(footer, "skip_footer = 1\ntotal_row = true").unwrap(), EXPECTED_ROWS);
    assert_eq!(read_statement("", "skip_footer = 1").unwrap(), EXPECTED_ROWS[..1]);
    assert!(read_statement("", "skip_footer = 2").unwrap().is_empty());
}

#[test]
fn ordinary_last_row_is_data() {
    for row in
        ["2026-03-16,Total Energies,-60.00", "2026-03-16,balance transfer,9.00", "2026-03-16,,5.00"]
    {
        for sources in ["", "total_row = true"] {
            assert_eq!(read_statement(row, sources).expect(row).len(), 3);
        }
    }
    let columns = "id = 'int', name = 'varchar(20)', rating = 'varchar(9)'";
    let csv = "id,name,rating\n1,Shell,Average\n2,BP,Good\n3,Total Energies,Average\n";
    assert_eq!(read_with_columns(columns, csv, "").unwrap().len(), 3);
}

#[test]
fn complete_row_with_total_word_is_rejected_if_it_holds_sum() {
    for row_count in [3, 200] {
        let rows = "Ann,10\n".repeat(row_count);
        let read = |amount: usize| {
            let csv = format!("name,amount\n{rows}Total Northern Region,{amount}\n");
            read_with_columns("name = 'varchar(30)', amount = 'int'", csv, "")
        };
        assert_fails(read(10 * row_count), "`skip_footer = 1`");
        assert_eq!(read(45).unwrap().len(), row_count + 1);
    }
}

#[test]
fn marker_in_single_column_is_rejected() {
    for marker in ["(2 rows)", "EOF", "Total: 2", "-- end of file --"] {
        let read = |sources| {
            read_with_columns(
                "name = 'varchar(20)'",
                format!("name\nAnn\nBo\n\n{marker}\n"),
                sources,
            )
        };
        assert_fails(read(""), "`skip_footer = 1`");
        assert_eq!(read("skip_footer = 1").unwrap(), ["Ann", "Bo"]);
    }
}
