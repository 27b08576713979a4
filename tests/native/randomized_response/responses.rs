//! The randomized responses that a data owner sends.

use super::{
    CONTRACT, DataOwner, assert_rate, is_every_third, make_survey_csv, parse_booleans, run_job,
};
use crate::assert_fails;
use strongroom_party::{Contract, compile, explain};
use strongroom_tests::TestJob;

const SUBJECT_COUNT: usize = 20_000;

fn compare_responses<'a>(a: &'a [bool], b: &'a [bool]) -> impl Iterator<Item = bool> {
    a.iter().zip(b).map(|(a, b)| a == b)
}

fn run_with_probability(truth: f64, csv: &str) -> Vec<bool> {
    DataOwner::with_seed(1)
        .run_responses(&CONTRACT.replace("0.75", &truth.to_string()), csv)
        .unwrap()
}

/// Responses must not change between software versions, or old and new ones could be averaged.
#[test]
fn responses_match_golden_vector() {
    // From a separate implementation in Python, with exact fractions.
    let expected = "1001000011001001001100001101101011001101011011100001000001101011";
    let answers = run_with_probability(0.75, &make_survey_csv(0..64, is_every_third));
    assert_eq!(String::from_iter(answers.iter().map(|&yes| if yes { '1' } else { '0' })), expected);
}

#[test]
fn responses_are_truthful_with_configured_probability() {
    let csv = make_survey_csv(0..SUBJECT_COUNT, is_every_third);
    for truth in [0.1, 0.52, 0.75, 0.99] {
        let sent = run_with_probability(truth, &csv);
        for answer in [false, true] {
            let subjects = (0..SUBJECT_COUNT).filter(|&id| is_every_third(id) == answer);
            assert_rate(subjects.map(|id| sent[id] == answer), truth);
        }
    }
}

#[test]
fn response_is_stable_across_contract_and_data_changes() {
    let owner = DataOwner::new();
    let csv = make_survey_csv(0..5000, is_every_third);
    let first = owner.run_responses(CONTRACT, &csv).unwrap();
    assert_eq!(owner.run_responses(CONTRACT, &csv).unwrap(), first);
    let fewer = make_survey_csv((0..5000).rev().filter(|id| id % 2 == 1), is_every_third);
    let odd: Vec<bool> = first.iter().copied().skip(1).step_by(2).collect();
    assert_eq!(owner.run_responses(CONTRACT, &fewer).unwrap(), odd);
    for (old, new) in [
        ("health", "wealth"),
        ("clinic", "hospital"),
        ("\"int not", "\"bigint not"),
        ("\"int not", "\"decimal(20,2) not"),
        ("{ id =", "{ \"Town_\" = \"int\", id ="),
    ] {
        assert_eq!(owner.run_responses(&CONTRACT.replace(old, new), &csv).unwrap(), first, "{new}");
    }

    let sent = |contract: &str, sources, table, column| {
        let job = owner.make_job(contract, sources, &format!("SELECT * FROM {table} ORDER BY 1"));
        parse_booleans(&run_job(job.with_csv(table, &csv)).unwrap(), column)
    };
    assert_eq!(sent(&CONTRACT.replace("smokes", "s_mokes"), "", "survey", "s_mokes"), first);
    let renamed = CONTRACT.replace("smokes", "puffs").replace("id", "who");
    let columns = "tables.survey.columns = { puffs = 'smokes', who = 'id' }";
    assert_eq!(sent(&renamed, columns, "survey", "puffs"), first);
    let named = "tables.poll.questions.smokes = 'survey.smokes'";
    assert_eq!(sent(&CONTRACT.replace("survey", "poll"), named, "poll", "smokes"), first);
}

#[test]
fn subject_hash_uses_normalised_values_and_ignores_column_order() {
    let sent = |subject: &str, format_name: fn(usize) -> String| {
        let contract = CONTRACT
            .replace("town = \"int\"", "name = \"varchar(20) not null\"")
            .replace("subject = \"id\"", subject)
            + "normalise = { name = [\"case\", \"trim\"] }";
        let rows: String = (0..200).map(|id| format!("{id},true,{}\n", format_name(id))).collect();
        DataOwner::with_seed(1).run_responses(&contract, &format!("id,smokes,name\n{rows}"))
    };
    let first = sent("subject = ['id', 'name']", |id| format!("ada {id}")).unwrap();
    assert_eq!(sent("subject = ['name', 'id']", |id| format!(" ADA  {id}")).unwrap(), first);
    assert_ne!(sent("subject = ['id', 'name']", |id| format!("bea {id}")).unwrap(), first);
    let as_text = CONTRACT.replace("\"int not", "\"varchar(9) not");
    let blank = DataOwner::new().run_responses(&as_text, "id,smokes,town\n,true,1\n");
    assert_fails(blank, "a row has a blank `id`");
}

#[test]
fn randomness_is_independent_across_columns_owners_and_true_values() {
    // The probability that two independent responses to the same true value are equal.
    let agreement_probability = 0.75 * 0.75 + 0.25 * 0.25;
    let csv = make_survey_csv(0..SUBJECT_COUNT, is_every_third);
    let first = run_with_probability(0.75, &csv);
    assert_rate(
        compare_responses(&first, &DataOwner::with_seed(2).run_responses(CONTRACT, &csv).unwrap()),
        agreement_probability,
    );
    let changed =
        run_with_probability(0.75, &make_survey_csv(0..SUBJECT_COUNT, |id| !is_every_third(id)));
    assert_rate(compare_responses(&first, &changed), 1.0 - agreement_probability);

    let contract = CONTRACT
        .replace("town = \"int\"", "drinks = \"boolean not null\"")
        .replace("0.75 }", "0.75 }, drinks = { subject = \"id\", truth = 0.75 }");
    let rows: String =
        (0..SUBJECT_COUNT).map(|id| format!("{id},{0},{0}\n", is_every_third(id))).collect();
    let owner = DataOwner::with_seed(1);
    let job = owner.make_job(&contract, "", "SELECT * FROM survey ORDER BY id");
    let both = run_job(job.with_csv("survey", format!("id,smokes,drinks\n{rows}"))).unwrap();
    assert_eq!(parse_booleans(&both, "smokes"), first);
    assert_rate(compare_responses(&first, &parse_booleans(&both, "drinks")), agreement_probability);
}

#[test]
fn noisier_response_leaks_nothing_beyond_less_noisy_one() {
    let csv = make_survey_csv(0..SUBJECT_COUNT, is_every_third);
    let [noisy, clear, lying] = [0.6, 0.8, 0.2].map(|truth| run_with_probability(truth, &csv));
    assert!(compare_responses(&clear, &lying).all(|same| !same));
    // The less noisy response is true with probability 0.8, whether or not the two agree.
    for agree in [false, true] {
        let ids = (0..SUBJECT_COUNT).filter(|&id| (noisy[id] == clear[id]) == agree);
        assert_rate(ids.map(|id| clear[id] == is_every_third(id)), 0.8);
    }
}

#[test]
fn filters_samples_and_groups_read_only_randomized_values() {
    let owner = DataOwner::with_seed(1);
    let csv = make_survey_csv(0..1000, is_every_third);
    let sent = owner.run_responses(CONTRACT, &csv).unwrap();
    let run_query = |contract_suffix: &str, sources, sql| {
        run_job(
            owner
                .make_job(&format!("{CONTRACT}{contract_suffix}"), sources, sql)
                .with_csv("survey", &csv),
        )
    };
    let ids = |contract_suffix, sources, sql| -> Vec<usize> {
        let table = run_query(contract_suffix, sources, sql).unwrap();
        table.get_column("id").iter().map(|id| id.parse().unwrap()).collect()
    };
    let all = "SELECT id FROM survey";
    let smokers = "SELECT id FROM survey WHERE smokes";
    let owner_filter = "tables.survey.filter = 'town = 1'";
    for (contract_suffix, sources) in
        [("", ""), ("sample = { key = 'id', fraction = 0.5 }\n", ""), ("", owner_filter)]
    {
        let chosen = ids(contract_suffix, sources, smokers);
        assert!(chosen.iter().all(|&id| sent[id]) && chosen.iter().any(|&id| !is_every_third(id)));
    }
    assert_eq!(ids("", "", smokers), Vec::from_iter((0..1000).filter(|&id| sent[id])));
    let yes = sent.iter().filter(|&&yes| yes).count();
    let groups = run_query("", "", "SELECT smokes, count(*) FROM survey GROUP BY 1").unwrap();
    assert_eq!(groups.to_lines(), [format!("false,{}", 1000 - yes), format!("true,{yes}")]);
    assert_fails(
        run_query("", "tables.survey.filter = 'NOT smokes'", all),
        "`filter` reads `smokes`",
    );
}

#[test]
fn invalid_config_reports_error_location() {
    let sample = "§key = \"smokes\", fraction = 0.5 }\ndisguise";
    for (old, new, cause) in [
        ("truth = 0.75", "§truth = 0.5", "carry no information"),
        ("truth = 0.75", "§truth = 0", "not hidden at all"),
        ("truth = 0.75", "§truth = 1.0", "not hidden at all"),
        ("truth = 0.75", "§truth = 75", "between 0 and 1"),
        ("truth = 0.75", "§truth = -0.2", "between 0 and 1"),
        ("truth = 0.75", "§truth = nan", "between 0 and 1"),
        ("truth = 0.75", "§truth = 0.5000001", "at most six places"),
        ("{ subject = \"id\", truth = 0.75 }", "§{ subject = \"id\" }", "as in truth = 0.75"),
        ("{ subject = \"id\", ", "§{ ", "say whose answer it is"),
        ("{ smokes = {", "{ §smoke = {", "did you mean `smokes`?"),
        ("{ smokes = {", "{ §town = {", "only a boolean is disguised"),
        ("subject = \"id\"", "§subject = \"ids\"", "did you mean `id`?"),
        ("subject = \"id\"", "subject = [\"id\", §\"smokes\"]", "cannot identify a subject"),
        ("subject = \"id\"", "§subject = \"town\"", "would share one coin"),
        ("disguise", &format!("sample = {{ {sample}"), "cannot be a sample's key"),
    ] {
        let marked = CONTRACT.replace(old, new);
        let column = marked.lines().nth(6).unwrap().find('§').unwrap() + 1;
        let job = TestJob::new(marked.replace('§', "")).with_output("o", "office", "SELECT 1");
        assert_fails(Contract::parse(&job.contract), cause);
        assert_fails(Contract::parse(&job.contract), &format!("line 7, column {column}:"));
    }
    for (old, new, cause) in [
        ("boolean not null", "boolean", "a missing answer cannot be disguised"),
        ("int not null", "double not null", "`id` is a double, which cannot identify"),
    ] {
        assert_fails(DataOwner::new().run_responses(&CONTRACT.replace(old, new), ""), cause);
    }
    assert_fails(DataOwner::new().run_responses(CONTRACT, "id,smokes,town\n1,,2\n"), "line 2");
}

#[test]
fn contract_check_states_epsilon() {
    for (truth, epsilon) in [("0.75", "1.0987"), ("0.1", "2.1973")] {
        let job =
            TestJob::new(CONTRACT.replace("0.75", truth)).with_output("o", "office", "SELECT 1");
        let contract = Contract::parse(&job.contract).unwrap();
        let explanation = explain(&contract, &compile(&contract).unwrap());
        let line = format!(
            "survey.smokes is disguised for each id: an answer is true with probability {truth}, so epsilon is {epsilon}\n"
        );
        assert!(explanation.contains(&line), "{explanation}");
    }
}
