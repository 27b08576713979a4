//! The messages that parties receive, and the leakage that `contract check` reports.

use super::{make_tables, make_two_table_job};
use strongroom_party::{Contract, compile_without_card, explain_without_card};
use strongroom_protocol::agreement::Alignment;
use strongroom_tests::TestJob;

const SQL: &str = "SELECT l.s, sum(l.n) FROM l JOIN r USING (k) WHERE r.n > 0 GROUP BY 1";

fn make_job(right: &str) -> TestJob {
    let left = "k,n,s\n1,5,first secret\n2,-6,second secret\n3,,third secret\n4,7,fourth secret\n";
    make_two_table_job("n = 'int', s = 'varchar(20)'", left, right).with_output("o", "c", SQL)
}

#[test]
fn traffic_is_independent_of_filter_and_has_no_plaintext() {
    let traffic = |right| {
        let observations = make_job(right).run_mpc_parties(Alignment::Intersection).unwrap();
        let groups = observations[2].collector.outputs[0].1.rows.len();
        let messages = observations.iter().flat_map(|party| &party.messages);
        assert!(
            !messages.clone().any(|(_, payload)| payload.windows(6).any(|word| word == b"secret"))
        );
        (groups, Vec::from_iter(messages.map(|(from, bytes)| (*from, bytes.len()))))
    };
    let all = traffic("k,n,s\n1,1,\n2,1,\n3,1,\n");
    let none = traffic("k,n,s\n1,0,\n2,0,\n3,0,\n");
    assert_eq!((all.0, none.0), (3, 0));
    assert_eq!(all.1, none.1);
}

#[track_caller]
fn assert_explanation_contains(job: &TestJob, alignment: Alignment, phrases: &[&str]) {
    let sections = job.compile_mpc_plan(alignment).unwrap().explain().into_iter();
    let text = Vec::from_iter(sections.flat_map(|(_, lines)| lines)).join("\n");
    phrases.iter().for_each(|phrase| assert!(text.contains(phrase), "{phrase}, in:\n{text}"));
}

#[test]
fn explanation_describes_alignment_leakage() {
    let keys = "a and b find their common keys for l.k = r.k by private intersection";
    assert_explanation_contains(
        &make_job(""),
        Alignment::Intersection,
        &[keys, "whether or not they pass a filter"],
    );
    assert_explanation_contains(
        &make_job(""),
        Alignment::SharedList,
        &["a and b check that they have the same list"],
    );
}

#[test]
fn explanation_lists_leakage_beyond_outputs() {
    let sql = "SELECT avg(x) FROM pool GROUP BY s HAVING count(*) > 2";
    let mut job =
        make_tables(0).0.with_output("o", "d", sql).with_output("rows", "d", "SELECT n FROM pool");
    job.contract += "[checks]\nsum = 'SELECT sum(n) > 1 FROM pool'\n\
        count = 'SELECT count(k) = 3 FROM pool'\n";
    let phrases = [
        "go to d, whatever the query then computes from them: pool.s, sum(pool.x), count(pool.x)",
        "Any two of a, b and c learn which values of pool.s they share",
        "Every party learns the numbers of the groups in which count(*) > 2",
        "go from a, b and c to d, who can tell whose each is",
        "Every party learns whether sum(pool.n) > 1, and not by how much",
        "go to a, whatever the query then computes from them: count(pool.k).",
    ];
    assert_explanation_contains(&job, Alignment::Intersection, &phrases);
}

#[test]
fn explanation_states_parameter_values() {
    let mut job =
        make_tables(0).0.with_output("o", "d", "SELECT sum(x) FROM pool WHERE _party = $who");
    job.contract += "[params]\nwho = { type = 'varchar(1)', among = ['b'] }\n";
    let contract = Contract::parse(&job.contract).unwrap();
    let text = explain_without_card(&contract, &compile_without_card(&contract).unwrap(), vec![]);
    assert!(text.contains("They are for $who = 'b'."), "{text}");
}
