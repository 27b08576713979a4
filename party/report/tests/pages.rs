//! Reports from output files without a receipt. `tests/native/report.rs` covers receipts.

use std::fs;
use strongroom_report::{ReportPage, find_party_directories};

fn render_with_row_limit(csv: impl AsRef<[u8]>, max_rows: usize) -> String {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("output.csv"), csv).unwrap();
    let page = ReportPage::from_directory(directory.path(), max_rows.try_into().unwrap()).unwrap();
    assert_eq!(page.warnings, ["receipt.bin is missing"]);
    page.html.split_once("<body>").unwrap().1.into()
}

fn render_page(csv: &str) -> String {
    render_with_row_limit(csv, 500)
}

/// Returns the page's visible text, with whitespace collapsed.
fn extract_text(html: &str) -> String {
    let texts = html.split('<').filter_map(|fragment| Some(fragment.split_once('>')?.1));
    texts.flat_map(str::split_whitespace).collect::<Vec<_>>().join(" ")
}

#[track_caller]
fn assert_text_contains(html: &str, text: &str) {
    assert!(extract_text(html).contains(text), "expected {text:?} in:\n{}", extract_text(html));
}

#[test]
fn every_view_escapes_html() {
    let text = "<i x=\"\"y\"\">&amp;";
    for (csv, view) in [
        ("\"T\",b\n\"T\",2\n", "<table"),
        ("\"T\"\n1\n", "figures"),
        ("\"T\",score,reasons\n\"T\",0.5,\"T\"\n", "alerts"),
        ("rule,\"T\"\n\"k = 'T'\",\"T\"\n", "tree"),
        ("tree,rule\n\"T\",true\n", "tree"),
        ("actual,prediction,rows\n\"T\",\"T\",1\n", "confusion"),
    ] {
        let html = render_page(&csv.replace('T', text));
        assert!(
            html.contains(view) && html.contains("&lt;i x=&quot;y&quot;&gt;&amp;amp;"),
            "{html}"
        );
        assert!(!html.contains("<i "), "{html}");
    }
}

#[test]
fn long_output_is_truncated_with_a_note() {
    let csv_rows: String = (1..=12_345).map(|row| format!("r{row},\"two\nlines\"\n")).collect();
    let html = render_with_row_limit(format!("id,note\n{csv_rows}"), 3);
    assert_text_contains(&html, "The first 3 of 12,345 rows");
    assert!(html.contains(">r3<") && !html.contains(">r4<"));
}

#[test]
fn tree_marks_uncovered_branches() {
    let html =
        render_page("tree,rule,prediction,support\n7,x >= 5 AND y < 2,bad,9\n7,x < 5,good,30\n");
    assert_text_contains(
        &html,
        "Tree 7 from 2 rules all rows x &lt; 5 good support 30 x ≥ 5 y &lt; 2 bad support 9 y ≥ 2 no rule",
    );
    let many: String = (1..=9).map(|tree| format!("{tree},true\n")).collect();
    assert_text_contains(&render_page(&format!("tree,rule\n{many}")), "draws 3 of the 9 trees");
}

#[test]
fn confusion_matrix_has_actual_rows_and_predicted_columns() {
    let html = render_page("actual,prediction,rows\nno,no,3000\nno,yes,1000\nyes,maybe,7\n");
    assert_text_contains(&html, "predicted no predicted yes predicted maybe");
    assert_text_contains(
        &html,
        "actual no 3,000 75.0% of the row 1,000 25.0% of the row – actual yes – – 7 100.0%",
    );
}

#[test]
fn curve_plots_each_point_at_its_coordinates() {
    let html = render_page("rounds,accuracy,profit\n100,,2000000\n1,,-1000000\n10,,3000000\n");
    assert_text_contains(
        &html,
        "profit is 2,000,000 at 100 rounds, and at most 3,000,000 at 10 -1 M 0 M 1 M 2 M 3 M",
    );
    for (x, y) in [(0, 100), (50, 0), (100, 25)] {
        assert!(html.contains(&format!("cx=\"{x}.00%\" cy=\"{y}.00%\"")), "{html}");
    }
    assert_eq!(html.matches("<svg").count(), 1);
    for values in
        [["0", "0"], ["0.9", "0.9"], ["-1e308", "1e308"], ["0", "1e-320"], ["1e30", "1e30"]]
    {
        let html = render_page(&format!("rounds,profit\n1,{}\n2,{}\n", values[0], values[1]));
        assert!(!html.contains("NaN") && !html.contains("inf%"), "{html}");
    }
}

#[test]
fn ambiguous_data_falls_back_to_a_table() {
    for csv in [
        "rule,trees\nx < 5,3\nx < 7,2\n",
        "model,actual,prediction,rows\na,no,no,1\nb,no,no,2\n",
        "model,rounds,profit\na,1,5\nb,1,6\na,2,7\n",
    ] {
        let html = render_page(csv);
        assert!(html.contains("<table") && !html.contains("<details"), "{html}");
    }
    assert!(
        !render_with_row_limit("actual,prediction,rows\na,a,1\na,b,2\n", 1).contains("confusion")
    );
}

#[test]
fn malformed_file_shows_its_error() {
    assert_text_contains(
        &render_page("a,b\n1,2\n3\n"),
        "It cannot be shown: CSV error: record 2 (line: 3",
    );
    assert_text_contains(&render_with_row_limit(b"a\n\xff\n", 5), "invalid utf-8");
    assert_text_contains(&render_page(""), "No rows");
}

#[test]
fn party_directories_are_found_at_either_level() {
    let output_directory = tempfile::tempdir().unwrap();
    let path = |name: &str| output_directory.path().join(name);
    assert!(find_party_directories(output_directory.path()).unwrap().is_empty());
    for file in ["a/receipt.bin", "b/alerts.csv", "c/notes.txt", "data.csv"] {
        fs::create_dir_all(path(file).parent().unwrap()).unwrap();
        fs::write(path(file), "").unwrap();
    }
    assert_eq!(find_party_directories(output_directory.path()).unwrap(), [path("a"), path("b")]);
    assert_eq!(find_party_directories(&path("b")).unwrap(), [path("b")]);
}
