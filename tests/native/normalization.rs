//! Normalisation of join keys.

use crate::assert_fails;
use strongroom_party::{Contract, compile, explain, normalise};
use strongroom_protocol::plan::NormalizationStep::{
    self, Accents, Case, Email, Phone, Trim, Unicode,
};
use strongroom_tests::sqlite::SqliteOracle;
use strongroom_tests::{TestJob, get_repository_root};

fn make_phone_steps(region: &str) -> [NormalizationStep; 1] {
    [Phone(Some(region.into()))]
}

#[test]
fn text_variants_normalise_equally() {
    let all = [Unicode, Accents, Case, Trim];
    for (steps, raw, normalised) in [
        (&[Trim][..], "\u{a0} Ada \t Ash\n", "Ada Ash"),
        (&[Trim], "e\u{301}", "é"),
        (&[Case], "Straße ΟΔΟΣ", "strasse οδοσ"),
        (&[Unicode], "Ａﬁ\u{200b}ｶﾞ", "Afiガ"),
        (&[Accents], "Łódź Nguyễn Søren Ελένη", "Lodz Nguyen Soren Ελενη"),
        (&all, " İSTANBUL  Iğdır ㎒", "istanbul igdir mhz"),
        (&[Email], " Ada Ash <Ada.Ash+x@Example.COM>", "ada.ash+x@example.com"),
        (&[Email], "MAILTO:žofie＠example.com", "žofie@example.com"),
    ] {
        assert_eq!(normalise(steps, raw).as_deref(), Ok(normalised));
    }
    for unchanged in
        ["हिन्दी कुमार", "தமிழ்", "น้อง ผู้ใหญ่", "がっこう パン", "한국", "андрей", "می\u{200c}رود"]
    {
        assert_eq!(normalise(&all, unchanged).as_deref(), Ok(unchanged));
    }
    for invalid in ["none", "@", "a@b", "a@b..c", "a b@c.de", "a@b.cd; e@f.gh", "a@b.cd <e@f.gh>"] {
        assert_fails(normalise(&[Email], invalid), "is no email address");
    }
}

#[test]
fn phone_variants_normalise_equally() {
    for (region, normalised, spellings) in [
        (
            "GB",
            "+442079460018",
            "020 7946 0018|+44 (0)20 7946 0018|0044 20 7946 0018|(+44) 020-7946-0018",
        ),
        (
            "GB",
            "+442079460018",
            "2079460018|442079460018|442079460018.0|'+442079460018|tel:＋４４2079460018",
        ),
        ("US", "+442079460018", "011 44 20 7946 0018|\u{202a}+44 20 7946 0018\u{202c}"),
        ("US", "+12025550143", "(202) 555-0143|1-202-555-0143|202.555.0143|+1 202 555 0143"),
        ("AU", "+61491570156", "0491 570 156|491570156|0011 61 491 570 156"),
        ("IT", "+390212345678", "02 1234 5678|+39 02 1234 5678|+39 (0)2 1234 5678|390212345678"),
        ("HU", "+36201234567", "06 20 123 4567|+36 20 123 4567"),
        ("IN", "+919123456789", "91234 56789|091234 56789|919123456789"),
        ("GB", "+38268123456", "+382 (0)68 123 456|00382 68 123456"),
    ] {
        for raw in spellings.split('|') {
            assert_eq!(
                normalise(&make_phone_steps(region), raw).as_deref(),
                Ok(normalised),
                "{raw}"
            );
        }
    }
    for (region, raw, cause) in [
        ("GB", "4.42079E+11", "a spreadsheet has rounded it"),
        ("GB", "020 7946 0018 x12", "extension"),
        ("GB", "020 7946", "length"),
        ("GB", "07777 777777", "placeholder"),
        ("GB", "00000000000", "starts with 0"),
        ("GB", "12025550143", "needs its plus"),
        ("GB", "-", "is no phone number"),
        ("DE", "15123456789", "could be national, or international"),
        ("IT", "212345678", "is no phone number"),
    ] {
        assert_fails(normalise(&make_phone_steps(region), raw), cause);
    }
    assert_fails(normalise(&[Phone(None)], "020 7946 0018"), "names no region");
}

#[test]
fn normalisation_is_idempotent() {
    let mut rng = fastrand::Rng::with_seed(1);
    let marks: Vec<char> =
        " \u{a0}\u{200b}\u{301}\u{345}\u{34f}\u{307}\u{338}\u{94d}\u{3099}¨aIİıßẞǾΐᾼ㎒か"
            .chars()
            .collect();
    let mut valid_counts = [0; 3];
    let mut check = |kind: usize, steps: &[NormalizationStep], raw: &str| {
        if let Ok(normalised) = normalise(steps, raw) {
            assert_eq!(
                normalise(steps, &normalised).as_ref(),
                Ok(&normalised),
                "{steps:?} {raw:?}"
            );
            valid_counts[kind] += 1;
        }
    };
    for _ in 0..100_000 {
        let steps: Vec<_> =
            [Unicode, Accents, Case, Trim].into_iter().filter(|_| rng.bool()).collect();
        let letter =
            |_| if rng.bool() { marks[rng.usize(..marks.len())] } else { rng.char(..'\u{3400}') };
        let text: String = (0..4).map(letter).collect();
        check(0, &steps, &text);
        check(
            1,
            &[Email],
            &format!("{}{text}@example.com", ["", "mailto:", "mailto:mailto:"][rng.usize(..3)]),
        );
        let prefix = ["", "0", "+", "00", "+44 (0)", "+4(0)", "+39", "1"][rng.usize(..8)];
        let digits: String = (0..rng.usize(6..13)).map(|_| rng.digit(10)).collect();
        check(
            2,
            &make_phone_steps(["GB", "US", "IT", "HU", "DE", "AU"][rng.usize(..6)]),
            &format!("{prefix}{digits}"),
        );
    }
    assert!(valid_counts.iter().all(|&valid_counts| valid_counts > 10_000), "{valid_counts:?}");
}

const CONTRACT: &str = r#"
name = "n"
parties = ["a", "b"]
[tables.t]
from = ["a"]
columns = { email = "varchar(13)", name = "varchar(4)", tel = "varchar(13)", raw = "varchar(13)" }
normalise = { email = "email", name = ["trim", "case"], tel = { phone = "GB" } }
[tables.u]
from = ["b"]
columns = { email = "varchar(20)", name = "varchar(9)", tel = "varchar(16)" }
normalise = { email = ["trim", "email"], name = "case", tel = { phone = "us" } }
[views]
v = "SELECT coalesce(email, 'none') AS address FROM t"
"#;

const T_CSV: &str = "email,name,tel,raw\n  A@Example.com , ADA  ,020 7946 0018,x\n , ,,y\n";
const U_CSV: &str = "email,name,tel\na@EXAMPLE.com,,011 44 20 7946 0018\n ,,\n";

fn make_job(sql: &str) -> TestJob {
    TestJob::new(CONTRACT).with_output("o", "a", sql).with_csv("t", T_CSV).with_csv("u", U_CSV)
}

fn run_lines(job: TestJob) -> Result<Vec<String>, String> {
    Ok(job.run_native()?.get_table("o").to_lines())
}

#[test]
fn normalisation_precedes_length_check_and_blanks_become_null() {
    assert_eq!(
        run_lines(make_job("SELECT * FROM t")).unwrap(),
        ["a@example.com,ada,+442079460018,x", "-,-,-,y"]
    );
    for condition in [
        "email IN (SELECT email FROM u)",
        "EXISTS (SELECT 1 FROM u WHERE u.tel = t.tel)",
        "email = 'A@EXAMPLE.COM'",
        "tel IN ('+44 (0)20 7946 0018', '07700 900123')",
        "(name, 1) = (' Ada', 1)",
        "CASE name WHEN 'ADA' THEN true END",
        "name = ANY (ARRAY['ADA'])",
        "'ADA' IS NOT DISTINCT FROM name",
        "coalesce(email, 'none') <> 'none'",
        "email ILIKE '%@EXAMPLE.com'",
        "name <> lower(raw)",
    ] {
        assert_eq!(
            run_lines(make_job(&format!("SELECT raw FROM t WHERE {condition}"))),
            Ok(vec!["x".into()]),
            "{condition}"
        );
    }
    let with_owner_filter =
        make_job("SELECT raw FROM t").with_sources("tables.t.filter = \"tel = '02079460018'\"");
    assert_eq!(run_lines(with_owner_filter).unwrap(), ["x"]);
}

#[test]
fn invalid_value_is_error_or_null() {
    let invalid = || {
        let job = make_job("SELECT count(*) FROM t JOIN u USING (email)");
        job.with_csv("t", format!("{T_CSV}None ,,,z\n")).with_csv("u", format!("{U_CSV}None ,,\n"))
    };
    assert_fails(
        run_lines(invalid()),
        "line 4: column `email`: \"None \" is no email address: it has no @",
    );
    assert_fails(run_lines(invalid()), "`null_if_invalid = true`");
    assert_eq!(run_lines(invalid().with_sources("null_if_invalid = true")).unwrap(), ["1"]);
    assert_eq!(
        run_lines(invalid().with_sources("null = ['None', 'a@example.com']")).unwrap(),
        ["0"]
    );
    let mut required = make_job("SELECT name FROM t");
    required.contract = required.contract.replace("varchar(4)", "varchar(4) not null");
    assert_fails(run_lines(required), "line 3: column `name`: \" \" stands for no value");
}

#[test]
fn comparison_of_mismatched_normal_forms_is_rejected() {
    let mismatch_error = "give both the same `normalise`";
    for (sql, cause) in [
        (
            "SELECT 1 FROM t JOIN u USING (name)",
            "`t.name` is normalised by case, trim and `u.name` is",
        ),
        ("SELECT 1 FROM t JOIN u ON raw = u.email", "`t.raw` is not normalised"),
        ("SELECT 1 FROM t, v WHERE address = raw", mismatch_error),
        ("SELECT 1 FROM t WHERE raw NOT IN (SELECT email FROM u)", mismatch_error),
        ("SELECT 1 FROM t WHERE raw = (SELECT max(email) FROM u)", mismatch_error),
        (
            "WITH w AS (SELECT email::varchar(30) AS e FROM u) SELECT 1 FROM t, w WHERE e = raw",
            mismatch_error,
        ),
        ("SELECT raw FROM t INTERSECT SELECT email FROM u", mismatch_error),
        ("SELECT 1 FROM t HAVING min(email) = min(raw)", mismatch_error),
        ("SELECT lag(email) OVER (ORDER BY raw) = raw FROM t", mismatch_error),
        ("SELECT name FROM t UNION SELECT name FROM u", mismatch_error),
        ("SELECT 1 FROM t WHERE email = 'nobody'", "'nobody' is no email address"),
        ("SELECT 1 FROM t WHERE email <> ''", "use IS NULL"),
        ("SELECT 1 FROM t JOIN (VALUES ('bo'), ('Ada')) w (name) USING (name)", "write 'ada'"),
        ("SELECT 1 FROM t WHERE email LIKE '%@Example.com'", "'%@example.com'"),
        ("SELECT 1 FROM t WHERE name = $listed", "write 'bo'"),
        ("SELECT 1 FROM t WHERE name = $open", "list its values under `among`"),
    ] {
        let mut job = make_job(sql);
        job.contract += "[params]\nlisted = { type = 'varchar(3)', among = ['Bo'] }\n\
            open = { type = 'varchar(3)', min = 'a', max = 'z' }";
        assert_fails(run_lines(job), cause);
    }
}

#[test]
fn step_order_does_not_change_plan_and_steps_are_explained() {
    let text = make_job("SELECT name FROM t").contract.clone();
    let [one, other] = [text.replace(r#"["trim", "case"]"#, r#"["case", "trim", "case"]"#), text]
        .map(|text| Contract::parse(&text).unwrap());
    let plan = compile(&one).unwrap();
    assert_eq!(plan, compile(&other).unwrap());
    assert!(explain(&one, &plan).contains("u.tel is normalised as a phone number, of US if"));
}

#[test]
fn overlap_example_matches_sqlite() {
    let path = |file| get_repository_root().join("examples/overlap").join(file);
    let read = |file| std::fs::read_to_string(path(file)).unwrap();
    let job = TestJob::new(read("contract.toml").replace("epsilon = 1", "epsilon = 1e10"))
        .with_sources(&read("sources.toml"));
    let job =
        job.with_file("customers", &path("shop.csv")).with_file("members", &path("airline.csv"));

    // Every address has a mailbox at example.com or .org, and every number ends in 900 and three digits.
    let sqlite = SqliteOracle::default();
    sqlite.load_table("c", "id, segment, email, phone", read("shop.csv").as_bytes(), b',');
    sqlite.load_table("m", "id, email, phone", read("airline.csv").as_bytes(), b',');
    let keys = "CASE WHEN email LIKE '%@%' THEN
            lower(trim(replace(substr(email, instr(email, '<') + 1), 'mailto:', ''), ' >')) END AS e,
        CASE WHEN phone LIKE '%7700%' THEN substr(phone, -3) END AS p";
    let expected = sqlite.query(&format!(
        "SELECT segment, count(DISTINCT c.id) AS n FROM (SELECT *, {keys} FROM c) c
        JOIN (SELECT {keys} FROM m) m ON c.e = m.e OR c.p = m.p GROUP BY 1 ORDER BY 1"
    ));
    assert_eq!(job.run_native().unwrap().get_table("overlap").rows, expected.rows);
    assert_eq!(expected.rows.len(), 4);
}
