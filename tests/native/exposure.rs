//! What `contract check` tells each owner about the exposure of its columns.

mod noise;

use serde_json::{Value, json};
use strongroom_party::{
    Contract, compile, explain, explain_exposure, explain_plan, explain_without_card,
    summarize_contract,
};
use strongroom_protocol::plan::Plan;

/// A gym and a hospital supply the data. The ministry supplies none.
const TABLES: &str = "
name = 'study'
parties = ['gym', 'hospital', 'ministry']

[tables.members]
from = ['gym']
columns = { id = 'int not null', club = 'int not null', budget = 'int', quit = 'boolean' }

[tables.stays]
from = ['hospital']
columns = { patient = 'int not null', ward = 'int not null', cost = 'decimal(7,2)', nights = 'int', notes = 'varchar(9)' }
";

const POOLED_TABLE: &str = "
name = 'pool'
parties = ['east', 'west']
tables.sales = { from = ['east', 'west'], columns = { store = 'int not null', revenue = 'int not null' } }
";

const JOINED: &str = "members JOIN stays ON patient = id";
const ROWS: &str = "release = 'rows'";
const EXACT_VALUE: &str =
    "can learn one person's exact value, and whether that person is in the table";

struct ExplainedContract {
    contract: Contract,
    plan: Plan,
    text: String,
}

fn format_output(name: &str, recipients: &str, settings: &str, sql: &str) -> String {
    let recipients: Vec<&str> = recipients.split(' ').collect();
    format!("\n[outputs.{name}]\nto = {recipients:?}\n{settings}\nsql = '''{sql}\n'''\n")
}

#[track_caller]
fn check_contract(source: &str) -> ExplainedContract {
    let contract = Contract::parse(source).unwrap();
    let plan = compile(&contract).unwrap();
    let text = explain(&contract, &plan);
    ExplainedContract { contract, plan, text }
}

/// Checks a contract that has `declarations` and one output, `o`.
#[track_caller]
fn check_output(
    declarations: &str,
    recipients: &str,
    settings: &str,
    sql: &str,
) -> ExplainedContract {
    check_contract(&format!("{declarations}{}", format_output("o", recipients, settings, sql)))
}

impl ExplainedContract {
    /// The lines beneath the entry of `owner`'s exposure whose title has `name`.
    #[track_caller]
    fn get_entry(&self, owner: &str, name: &str) -> String {
        let title = format!("Exposure of {owner}:");
        let section = self.text.split("\n\n").find(|section| section.starts_with(&title)).unwrap();
        let is_title = |line: &str| {
            let names = line.strip_prefix("  ").and_then(|line| line.strip_suffix(':'));
            names.is_some_and(|names| names.split(", ").any(|entry| entry == name))
        };
        let lines = section.lines().skip_while(|line| !is_title(line)).skip(1);
        let lines: Vec<&str> =
            lines.take_while(|line| line.starts_with("    ")).map(str::trim).collect();
        assert!(!lines.is_empty(), "no entry {name} in:\n{section}");
        lines.join("\n")
    }

    fn get_column_json(&self, owner: usize, column: usize) -> Value {
        let summary = summarize_contract(&self.contract, &self.plan);
        json!(summary.exposure)[owner]["tables"][0]["columns"][column].clone()
    }
}

#[track_caller]
fn assert_contains(text: &str, expected: &[&str]) {
    for phrase in expected {
        assert!(text.contains(phrase), "expected {phrase:?} in:\n{text}");
    }
}

#[track_caller]
fn assert_omits(text: &str, phrase: &str) {
    assert!(!text.contains(phrase), "did not expect {phrase:?} in:\n{text}");
}

#[test]
fn exposure_follows_the_verdict_and_the_operator_tree_is_separate() {
    let views = format!("{TABLES}[views]\nlinked = 'SELECT * FROM {JOINED}'");
    let checked = check_output(&views, "gym", ROWS, "SELECT club\n  FROM linked");
    let lines: Vec<&str> = checked.text.lines().collect();
    assert_eq!(lines[0], "Contract `study` is valid. Its parties are gym, hospital, ministry.");
    assert!(lines[2].starts_with("Exposure of gym"), "{}", checked.text);
    assert_contains(
        &checked.text,
        &[
            "ministry supplies no data.",
            "view linked:\n    | SELECT * FROM members JOIN stays ON patient = id\n",
            "output o: to gym\n    | SELECT club\n    |   FROM linked\n",
        ],
    );
    let plan_text = explain_plan(&checked.contract, &checked.plan);
    for detail in ["join on stays.patient = members.id", "input 2: stays (patient)"] {
        assert_contains(&plan_text, &[detail]);
        assert_omits(&checked.text, detail);
    }
}

#[test]
fn an_aggregate_over_the_recipients_groups_reveals_one_person_despite_having() {
    let sql = format!(
        "SELECT club, SUM(cost) AS total FROM {JOINED} WHERE nights > 2 GROUP BY club HAVING COUNT(*) >= 50"
    );
    let checked = check_output(TABLES, "gym", ROWS, &sql);
    assert_contains(
        &checked.get_entry("hospital", "stays.cost"),
        &[
            "gym gets exact statistics for groups, in output o (total).",
            "gym chooses the groups, through members.club.",
            "gym can make a group of one person.",
            EXACT_VALUE,
        ],
    );
    assert_contains(&checked.get_entry("hospital", "stays.nights"), &["Only filters rows."]);
    assert_omits(&checked.get_entry("hospital", "stays.nights"), "testing guesses");
    assert_contains(
        &checked.get_entry("hospital", "stays.patient"),
        &["Only joins rows.", "testing guesses"],
    );
    assert_eq!(checked.get_entry("hospital", "stays.notes"), "Never read.");
    assert_contains(
        &checked.get_entry("hospital", "Whether a person is in stays"),
        &["it can learn whether one particular person is in the table"],
    );
    assert_contains(&checked.get_entry("gym", "members.club"), &["no other party's output"]);
    let expected = json!([{
        "recipients": ["gym"],
        "output": "o",
        "output_columns": ["total"],
        "form": "statistic",
        "protection": "exact",
        "model": null,
        "conditions": [],
        "groups": { "keys": ["members.club"], "chosen_by": ["gym"], "is_per_person": false },
        "recipient_supplies_input": true,
        "recipient_supplies_operand": false,
        "only_rows_of": [],
    }]);
    assert_eq!(checked.get_column_json(1, 2)["disclosures"], expected);
}

#[test]
fn only_a_supplying_recipient_is_reported_to_choose_rows() {
    let sql = format!("SELECT ward, SUM(cost) FROM {JOINED} GROUP BY ward");
    let entry =
        check_output(TABLES, "gym ministry", ROWS, &sql).get_entry("hospital", "stays.cost");
    let (to_gym, to_ministry) = entry.split_once("ministry gets").unwrap();
    assert_contains(
        to_gym,
        &["hospital chooses the groups", "gym chooses some of the rows", EXACT_VALUE],
    );
    assert_omits(to_gym, "can make a group");
    assert_contains(to_ministry, &["no minimum group size"]);
    assert_omits(to_ministry, "chooses some of the rows");
}

#[test]
fn each_kind_of_expression_has_its_own_description() {
    for (select, suffix, expected) in [
        ("cost", "", "gets the exact value, for one person at a time"),
        ("cost > 100", "", "gets an exact value computed from it, for one person at a time"),
        ("MAX(cost)", "", "A minimum or maximum is one person's exact value."),
        ("AVG(cost)", "", "gets exact statistics for all selected rows together"),
        ("DISTINCT cost", "", "as the names of groups"),
        ("COUNT(*)", "GROUP BY cost", "Only groups rows."),
        ("ward", "ORDER BY cost LIMIT 3", "Only sorts rows."),
        ("lag(cost) OVER (ORDER BY ward)", "", "exact results of a window function"),
        ("id", "WHERE cost < budget", "By testing guesses it can learn one person's exact value"),
        (
            "id",
            "WHERE NOT EXISTS (SELECT 1 FROM stays s WHERE s.cost = budget)",
            "By testing guesses",
        ),
    ] {
        let sql = format!("SELECT * FROM (SELECT {select} FROM {JOINED} {suffix}) AS q");
        let checked = check_output(TABLES, "gym", ROWS, &sql);
        assert_contains(&checked.get_entry("hospital", "stays.cost"), &[expected]);
    }
}

#[test]
fn outputs_share_a_sentence_only_if_they_disclose_a_column_in_the_same_way() {
    let outputs = [("a", "SUM(cost) AS total"), ("b", "cost"), ("c", "AVG(cost) AS mean")];
    let outputs = outputs.map(|(name, select)| {
        format_output(name, "gym", ROWS, &format!("SELECT {select} FROM stays"))
    });
    assert_contains(
        &check_contract(&format!("{TABLES}{}", outputs.concat()))
            .get_entry("hospital", "stays.cost"),
        &["together, in output a (total) and output c (mean).", "at a time, in output b (cost)."],
    );
}

#[test]
fn a_join_key_is_exposed_when_its_equal_is_released() {
    let checked = check_output(TABLES, "ministry", ROWS, &format!("SELECT id FROM {JOINED}"));
    assert_contains(
        &checked.get_entry("hospital", "stays.patient"),
        &["ministry gets the exact value"],
    );
    assert_contains(
        &checked.text,
        &["exactly, including values from single rows of gym, hospital"],
    );
    let totals =
        check_output(TABLES, "ministry", ROWS, &format!("SELECT COUNT(*) AS id FROM {JOINED}"));
    assert_omits(&totals.text, "single rows");
}

#[test]
fn columns_that_an_owner_filters_and_aggregates_itself_are_traced() {
    let sql = "SELECT nights > 2 AS long, SUM(cost) FROM stays WHERE ward = 3 GROUP BY 1";
    let checked = check_output(TABLES, "ministry", ROWS, sql);
    assert!(checked.plan.inputs[0].grouping.is_some());
    assert_contains(
        &checked.get_entry("hospital", "stays.cost"),
        &["exact statistics", "through stays.nights"],
    );
    assert_contains(&checked.get_entry("hospital", "stays.ward"), &["Only filters rows."]);
    assert_eq!(checked.get_entry("gym", "members.id"), "Never read.");
}

#[test]
fn score_and_reasons_are_reported_to_reveal_row_values() {
    let declare_model = |settings: &str| {
        format!(
            "{TABLES}[views]\nv = 'SELECT id, ward, cost, quit FROM {JOINED}'\n\
             [models.m]\ntrain = 'SELECT * FROM v'\nignore = ['id', 'ward']\n{settings}"
        )
    };
    let classifier = declare_model("kind = 'svm'\nlabel = 'quit'");
    let warnings = [
        ("score", "`score` can reveal a person's own values"),
        ("reasons", "`reasons` reveals a person's own values: it quotes"),
        ("prediction", "`prediction` is computed from a person's own values"),
    ];
    for source in ["predict(m, v)", "cross_validate(m, 3)"] {
        for (column, _) in warnings {
            let checked = check_output(
                &classifier,
                "gym",
                ROWS,
                &format!("SELECT id, {column} FROM {source}"),
            );
            let entry = checked.get_entry("hospital", "stays.cost");
            for (other, warning) in warnings {
                assert_eq!(entry.contains(warning), other == column, "{source}, {column}: {entry}");
            }
            assert_contains(&entry, &["results of model m, which is trained on it"]);
            assert_omits(&checked.get_entry("hospital", "stays.ward"), "model m");
        }
    }
    let sql = "SELECT prediction, COUNT(*) FROM predict(m, v) GROUP BY 1";
    let entry = check_output(&classifier, "gym", ROWS, sql).get_entry("hospital", "stays.cost");
    assert_contains(&entry, &["as the names of groups"]);
    assert_omits(&entry, "one person at a time");
    let outliers = check_output(
        &declare_model("kind = 'outliers'"),
        "gym",
        ROWS,
        "SELECT reasons FROM predict(m, v)",
    );
    assert_contains(
        &outliers.get_entry("hospital", "stays.cost"),
        &["high, low, unusual or missing"],
    );
}

#[test]
fn patterns_mined_from_pooled_rows_can_reveal_one_person() {
    let model = "[models.m]\nkind = 'apriori'\nmin_support = 0.2\n\
                 train = 'SELECT store AS basket, revenue AS item FROM sales'";
    let checked =
        check_output(&format!("{POOLED_TABLE}{model}"), "east", ROWS, "SELECT * FROM itemsets(m)");
    assert_contains(
        &checked.get_entry("west", "sales.revenue"),
        &["east gets the rules or patterns of model m", "With invented rows it", EXACT_VALUE],
    );
}

#[test]
fn a_stored_model_is_an_exposure_without_any_output() {
    let model = "[models.m]\nkind = 'kmeans'\nk = 2\nkeep = true\ntrain = 'SELECT cost FROM stays'";
    let checked = check_contract(&format!("{TABLES}{model}"));
    assert_contains(
        &checked.get_entry("hospital", "stays.cost"),
        &["model m, which the card stores"],
    );
}

#[test]
fn only_rows_of_confines_a_column_unless_an_operator_reads_across_owners() {
    const ACROSS: &str = "The window reads other parties' rows too";
    const CONFINED: &str = "no other party's output and no check depends on it";
    let settings = format!("{ROWS}\nonly_rows_of = 'owner'");
    for (sql, expected) in [
        ("SELECT _party AS owner, revenue FROM sales", CONFINED),
        ("SELECT _party AS owner, SUM(revenue) FROM sales GROUP BY 1", CONFINED),
        ("SELECT _party AS owner, rank() OVER (ORDER BY revenue) FROM sales", CONFINED),
        ("SELECT _party AS owner, SUM(revenue) OVER (PARTITION BY _party) FROM sales", CONFINED),
        ("SELECT _party AS owner, SUM(revenue) OVER (PARTITION BY store) FROM sales", ACROSS),
        (
            "SELECT owner FROM (SELECT _party AS owner, MAX(revenue) OVER () AS top FROM sales) AS q WHERE top > 9",
            ACROSS,
        ),
        (
            "SELECT MIN(_party) AS owner, COUNT(*) FROM sales GROUP BY revenue",
            "By testing guesses it can learn one person's exact value",
        ),
        (
            "SELECT a._party AS owner, b.revenue FROM sales a JOIN sales b ON a.store = b.store",
            "east gets the exact value, for one person at a time, in output o (revenue), in the rows where owner is its own name.",
        ),
        (
            "SELECT 'east' AS owner, revenue FROM sales WHERE _party = 'west' UNION ALL SELECT 'west', 0",
            "east gets the exact value",
        ),
    ] {
        let entry = check_output(POOLED_TABLE, "east west", &settings, sql)
            .get_entry("west", "sales.revenue");
        assert!(entry.contains(expected), "{sql}: {entry}");
    }
    // With two routing columns a row can reach a party other than its owner, but a ranking sees
    // only the rows that the recipient gets.
    let settings = format!("{ROWS}\nonly_rows_of = ['owner', 'peer']");
    let sql = "SELECT _party AS owner, CASE WHEN store = 1 THEN 'east' END AS peer, rank() OVER (ORDER BY revenue) FROM sales";
    let entry =
        check_output(POOLED_TABLE, "east west", &settings, sql).get_entry("west", "sales.revenue");
    assert_contains(&entry, &["east gets exact results of a window function"]);
    assert_omits(&entry, ACROSS);
}

#[test]
fn min_group_is_a_threshold_and_no_guarantee() {
    let release = "release = { min_group = 20, of = 'stays.patient' }";
    let checked = check_output(
        TABLES,
        "ministry",
        release,
        "SELECT ward, SUM(cost) FROM stays GROUP BY ward",
    );
    assert_contains(
        &checked.get_entry("hospital", "stays.cost"),
        &[
            "exact statistics for groups",
            "fewer than 20 people is withheld. That is a threshold and no guarantee",
        ],
    );
}

#[test]
fn a_check_is_one_bit_to_every_party_outside_the_epsilon_guarantee() {
    let declarations = format!(
        "{TABLES}privacy_unit = 'patient'\n[checks]\nsane = 'SELECT MAX(nights) < 400 FROM stays'"
    );
    let checked =
        check_output(&declarations, "gym", ROWS, "SELECT patient, SUM(cost) FROM stays GROUP BY 1");
    assert_eq!(
        checked.get_entry("hospital", "stays.nights"),
        "Each of gym and ministry gets one exact bit that depends on it: whether check sane passes."
    );
    assert_contains(
        &checked.get_entry("hospital", "stays.cost"),
        &["exact statistics for each person"],
    );
    assert_contains(
        &checked.text,
        &[
            "stays has a privacy unit, but also feeds output o and check sane without noise. The ε guarantee does not cover that.",
            "check sane: one bit, to every party\n    | SELECT MAX(nights) < 400 FROM stays",
            "reaches only that output's recipients",
            "A failed check reaches every party",
        ],
    );
}

#[test]
fn explain_exposure_covers_only_the_given_owner() {
    let checked =
        check_output(TABLES, "ministry", ROWS, &format!("SELECT club, cost FROM {JOINED}"));
    let text = explain_exposure(&checked.contract, &checked.plan, 1);
    assert!(text.starts_with("Exposure of hospital"), "{text}");
    assert_contains(&text, &["stays.cost"]);
    assert_omits(&text, "members.club");
}

#[test]
fn with_no_card_the_exposure_comes_first_and_states_its_limit() {
    let checked =
        check_output(&format!("card = 'none'{TABLES}"), "gym", ROWS, "SELECT SUM(cost) FROM stays");
    let text = explain_without_card(&checked.contract, &checked.plan, Vec::new());
    assert!(text.lines().nth(2).unwrap().starts_with("Exposure of gym"), "{text}");
    assert_contains(
        &text,
        &["gym gets exact statistics", "learn things from the computation itself"],
    );
    assert_omits(&text, "reaches only that output's recipients");
}

#[test]
fn contract_text_cannot_forge_or_erase_lines() {
    let sql =
        r#"SELECT cost AS \"a\nNever read.\u001b[2K\" /*\nExposure of nobody\r\u202e*/ FROM stays"#;
    let checked =
        check_contract(&format!("{TABLES}[outputs.o]\nto = ['gym']\n{ROWS}\nsql = \"{sql}\""));
    assert_contains(
        &checked.text,
        &[r"(a\nNever read.\u{1b}[2K)", r"| Exposure of nobody\r\u{202e}*/"],
    );
    let text = checked.text + &explain_plan(&checked.contract, &checked.plan);
    assert!(!text.contains(['\u{1b}', '\r', '\u{202e}']), "{text}");
}

#[test]
fn every_example_is_explained_with_an_entry_for_each_column() {
    let directories =
        std::fs::read_dir(strongroom_tests::get_repository_root().join("examples")).unwrap();
    let paths = directories.map(|entry| entry.unwrap().path().join("contract.toml"));
    let paths: Vec<_> = paths.filter(|path| path.exists()).collect();
    assert!(paths.len() > 3, "{paths:?}");
    for path in paths {
        let contract = Contract::load(&path).unwrap();
        let plan = compile(&contract).unwrap();
        let checked = ExplainedContract { text: explain(&contract, &plan), contract, plan };
        for table in &checked.plan.tables {
            let owner = &checked.plan.parties[usize::from(table.owners[0])];
            for field in &table.fields {
                checked.get_entry(owner, &format!("{}.{}", table.name, field.name));
            }
        }
    }
}
