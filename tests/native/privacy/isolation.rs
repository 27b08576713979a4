//! One subject's rows cause no error, and change nothing that the host sees.

use super::{Dataset, create_job};
use strongroom_tests::job::{CARD_MEMORY, NO_MEMORY, memory_for_budget_kb};

#[test]
fn an_error_in_a_subjects_row_gives_null() {
    let people = "1,north,0,5,2000000000\n2,12,50,5,1\n3,7,25,5,1\n";
    let data = Dataset { people: people.into(), ..Dataset::default() };
    for (select, expected) in [
        ("count(100 / age)", "2"),
        ("count(CAST(income * 5 AS int))", "2"),
        ("count(CAST(region AS int))", "2"),
        ("count(*) FILTER (WHERE 100 / age > 3)", "1"),
        ("count(*) / count(*) FILTER (WHERE age > 99)", "-"),
    ] {
        let job = create_job("epsilon = 1e10", &format!("SELECT {select} AS n FROM people"));
        let outcome =
            data.attach_to(job).run_native().unwrap_or_else(|error| panic!("{select}: {error}"));
        assert_eq!(outcome.get_table("result").to_lines(), [expected], "{select}");
    }
}

#[test]
fn a_scalar_subquery_with_several_rows_for_a_subject_causes_no_error() {
    let sql = "SELECT count(*) AS n FROM people WHERE (SELECT amount FROM purchases WHERE purchases.id = people.id) > 0";
    let data = Dataset {
        people: "1,north,1,1,1\n2,north,1,1,1\n".into(),
        bank_purchases: "1,1,tea,0\n1,2,tea,0\n2,1,tea,5\n".into(),
        ..Dataset::default()
    };
    let outcome = data.attach_to(create_job("epsilon = 1e10", sql)).run_native().unwrap();
    assert_eq!(outcome.get_table("result").to_lines(), ["1"]);
}

/// The card's requests for input pages and all spill traffic, in order.
fn filter_trace(trace: &str) -> Vec<&str> {
    trace.lines().filter(|line| line.starts_with("spill") || line.contains(" ask ")).collect()
}

#[test]
fn a_subject_with_a_large_fan_out_changes_no_page_traffic() {
    let mut base = Dataset::generate(200, 5);
    base.visits += &"999,1,1\n".repeat(300);
    // The same number of rows, which belong to the recipient's target or to another subject.
    let inputs = [999, 998].map(|id| {
        let mut data = base.clone();
        data.bank_purchases += &format!("{id},1,tea,5\n").repeat(300);
        data
    });
    for sql in [
        "SELECT campaign, sum(amount) AS total FROM visits JOIN purchases USING (id) GROUP BY campaign",
        "SELECT product, count(*) AS n FROM visits JOIN purchases USING (id) GROUP BY product",
        "SELECT count(*) AS n FROM (SELECT row_number() OVER (PARTITION BY id ORDER BY amount) AS position \
         FROM visits JOIN purchases USING (id)) t WHERE position > 1",
    ] {
        for memory in [CARD_MEMORY, memory_for_budget_kb(256), NO_MEMORY] {
            let [member, absent] = inputs.each_ref().map(|data| {
                data.attach_to(create_job("epsilon = 1", sql))
                    .run_native_with_memory(memory)
                    .unwrap()
                    .trace
            });
            assert!(filter_trace(&member).len() > 3);
            assert!(filter_trace(&member) == filter_trace(&absent), "{sql} in {memory} bytes");
        }
    }
}

#[test]
fn an_input_with_no_rows_causes_no_error() {
    let people = Dataset { people: "1,north,1,1,1\n".into(), ..Dataset::default() };
    let sql = "SELECT count(*) AS n FROM people LEFT JOIN purchases USING (id)";
    for (data, expected) in [(Dataset::default(), "0"), (people, "1")] {
        for memory in [CARD_MEMORY, NO_MEMORY] {
            let outcome =
                data.attach_to(create_job("epsilon = 1e10", sql)).run_native_with_memory(memory);
            assert_eq!(outcome.unwrap().get_table("result").to_lines(), [expected]);
        }
    }
}

#[test]
fn a_spilled_join_with_an_unprotected_table_has_one_trace_for_any_skew() {
    let visits: String =
        (0..150_000).map(|row| format!("{row},{},{}\n", row % 3, row / 2)).collect();
    let sql = "SELECT count(*) AS n FROM people JOIN visits ON visits.day = income WHERE visits.id <> age + campaign";
    let [skewed, uniform] = [0, 1].map(|step| {
        let people = (0..2000).map(|id| format!("{id},north,-9,1,{}\n", id * step)).collect();
        let data = Dataset { people, visits: visits.clone(), ..Dataset::default() };
        let job = data.attach_to(create_job("epsilon = 1e10, max_rows_contributed = 2", sql));
        let outcome = job.run_native_with_memory(memory_for_budget_kb(1024)).unwrap();
        assert_eq!(outcome.get_table("result").to_lines(), ["4000"]);
        outcome.trace
    });
    assert!(filter_trace(&skewed).len() > 300);
    assert!(filter_trace(&skewed) == filter_trace(&uniform));
}
