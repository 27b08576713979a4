//! The location, underlined span and help text of common contract errors.

use strongroom_party::{Contract, compile};

const CONTRACT: &str = r#"name = "c"
parties = ["shop", "bank"]

[params]
day = { type = "date", min = 2027-01-01, max = 2027-12-31 }

[tables.customers]
from = ["shop"]
columns = { id = "int not null", email = "varchar(40)", "město" = "varchar(9)" }
normalise = { email = "email" }
unique = "id"

[tables.payments]
from = ["bank"]

[tables.payments.columns]
customer = "int"
amount = "decimal(9,2)"
late = "boolean"

[views]
paid = """SELECT \"m\u011bsto\", \
    amount, late FROM customers JOIN payments ON customer = id"""

[models.m]
kind = "tree"
train = 'SELECT * FROM paid'
label = "late"

[outputs.totals]
to = ["shop"]
release = "rows"
sql = '''
SELECT město, SUM(amount) AS total
FROM paid
GROUP BY město
'''
"#;

/// The text to replace, its replacement with `§` at the expected error location, and the expected
/// help.
const ERROR_CASES: &[(&str, &str, &str)] = &[
    ("name = \"c\"", "name = §c", "must be quoted"),
    ("name = \"c\"", "name = §“c”", "curly quotes"),
    ("name = \"c\"\n", "§", "start the file with"),
    ("parties =", "§partys =", "did you mean `parties`?"),
    ("\"bank\"]\n\n[params]", "\"bank\", §\"Bank\"]\n[params]", "used twice"),
    ("\n\n[params]", "\n§expires = \"soon\"\n[params]", "such as 2027-12-31"),
    ("unique = \"id\"", "§expires = 2027-12-31", "belongs above the first [section]"),
    ("[tables.customers]", "[§table.customers]", "did you mean `tables`?"),
    ("from = [\"shop\"]", "from = §\"shop\"", "write a list"),
    ("from = [\"shop\"]", "from = [§\"shops\"]", "did you mean `shop`?"),
    ("[tables.customers]\nfrom = [\"shop\"]", "§[tables.customers]", "say who supplies it"),
    ("id = \"int not null\"", "§id = \"number\"", "use boolean, smallint, int"),
    ("id = \"int not null\"", "§id = \"int primary key\"", "unique = \"id\""),
    ("email = \"varchar(40)\"", "§email = \"text\"", "as in varchar(40)"),
    ("amount = \"decimal(9,2)\"", "§amount = \"decimal\"", "as in decimal(12,2)"),
    ("late = \"boolean\"", "§late = \"datetime\"", "use timestamp"),
    ("late = \"boolean\"", "§amount = \"boolean\"", "a name of its own"),
    ("{ email = \"email\" }", "{ §emial = \"email\" }", "did you mean `email`?"),
    ("{ email = \"email\" }", "{ email = [\"trim\", §\"lower\"] }", "choose from `unicode`"),
    ("{ email = \"email\" }", "{ §id = \"trim\" }", "declare it as varchar(n)"),
    ("{ email = \"email\" }", "{ email = { §phone = \"UK\" } }", "FR, GB"),
    ("{ email = \"email\" }", "{ email = [§\"email\", \"phone\"] }", "give one of them alone"),
    ("normalise", "§normalize", "did you mean `normalise`?"),
    ("unique = \"id\"", "§unique = \"idd\"", "did you mean `id`?"),
    ("unique = \"id\"", "max_rows = §0", "a whole number from 1 up"),
    ("unique = \"id\"", "sample = { key = \"id\", §fraction = 10 }", "at most 1"),
    ("day = { type = \"date\"", "day = { §type = \"day\"", "is not a type"),
    ("kind = \"tree\"", "§kind = \"trees\"", "did you mean `tree`?"),
    ("label = \"late\"", "§label = \"lat\"", "did you mean `late`?"),
    ("label = \"late\"", "label = \"late\"\n§round = 3", "did you mean `rounds`?"),
    ("* FROM paid'", "* FROM §payed'", "did you mean `paid`?"),
    (
        "[outputs.totals]\nto = [\"shop\"]\nrelease = \"rows\"",
        "§[outputs.totals]\nto = [\"shop\"]",
        "add release = { epsilon = 1 }",
    ),
    ("[outputs.totals]\nto = [", "[§outputs]\nto = [", "a section of its own"),
    ("to = [\"shop\"]", "to = [\"shop\", §\"regulator\"]", "choose from `shop`, `bank`"),
    ("release = \"rows\"", "release = { min_group = 5, §of = \"customer.id\" }", "`customers.id`?"),
    ("release = \"rows\"", "release = \"rows\"\n§only_rows_of = \"bank\"", "the output lacks"),
    ("sql = '''", "sql = \"§", "put ''' around"),
    ("amount, late FROM", "amount, §lates FROM", "did you mean `late`?"),
    ("customer = id", "§customer = email", "cast one to the other"),
    ("SUM(amount)", "SUM(§amout)", "did you mean `amount`?"),
    ("SUM(amount)", "§SUMM(amount)", "did you mean `sum`?"),
    ("SELECT město, SUM", "SELECT město, §late, SUM", "must be in GROUP BY"),
    ("FROM paid\n", "FROM paid WHERE město = §\"Brno\"\n", "text goes in single quotes"),
    ("FROM paid\n", "FROM paid WHERE §SUM(amount) > 1\n", "HAVING"),
    ("FROM paid\n", "FROM paid WHERE §$dya > '2027-01-01'\n", "did you mean `day`?"),
    ("total\nFROM paid", "total§,\nFROM paid", "comma"),
    ("total\nFROM paid", "total\n§FORM paid", "does not parse"),
    ("GROUP BY město", "GROUP BY město ORDER BY §MAX(amount)", "select it too"),
];

#[test]
fn errors_report_location_span_and_help() {
    compile(&Contract::parse(CONTRACT).unwrap()).unwrap();
    let check_case = |(from, to, help): &(&str, &str, &str)| {
        let text = CONTRACT.replacen(from, to, 1);
        let before = text.split_once('§').expect(from).0;
        let line = before.split('\n').count();
        let line_prefix = before.rsplit('\n').next().unwrap();
        let location = format!("line {line}, column {}: ", line_prefix.chars().count() + 1);
        let compiled = Contract::parse(&text.replace('§', ""))
            .and_then(|contract| compile(&contract).map_err(|error| error.to_string()));
        let error = compiled.err().unwrap_or("accepted".into());
        let is_expected =
            error.starts_with(&location) && error.contains(help) && error.ends_with('^');
        (!is_expected).then(|| format!("expected {location}{help}\n{error}"))
    };
    strongroom_tests::batch::assert_no_failures(
        ERROR_CASES.iter().filter_map(check_case).collect(),
    );
}

#[test]
fn error_names_the_file_and_crlf_does_not_shift_the_location() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("c.toml");
    std::fs::write(&path, CONTRACT.replace("SUM(amount)", "SUM(amout)").replace('\n', "\r\n"))
        .unwrap();
    let error = compile(&Contract::load(&path).unwrap()).unwrap_err().to_string();
    assert!(
        error.starts_with(&format!("{}: line 34, column 19: output", path.display())),
        "{error}"
    );
}

#[test]
fn snippet_truncates_long_lines_and_omits_control_characters() {
    let padding = "é".repeat(2000);
    let sql = format!("/* {padding} */ SUM(amout) /* \u{9b}\t{padding} */");
    let contract = Contract::parse(&CONTRACT.replace("SUM(amount)", &sql)).unwrap();
    let error = compile(&contract).unwrap_err().to_string();
    let [.., source, underline] = error.lines().collect::<Vec<_>>()[..] else {
        panic!("expected a snippet: {error}");
    };
    assert!(source.chars().count() < 200 && !source.contains(char::is_control), "{error}");
    let pairs = source.chars().zip(underline.chars());
    let underlined: String = pairs.filter(|&(_, mark)| mark == '^').map(|(char, _)| char).collect();
    assert_eq!(underlined, "amout", "{error}");
}
