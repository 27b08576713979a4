//! The instruction count of an `epsilon` output must barely depend on one subject's rows.

use crate::run_job;
use strongroom_tests::TestJob;

fn create_job(release: &str, customers: &str, payments: &str) -> TestJob {
    let job = TestJob::new(format!(
        "name = 'cost'\nparties = ['shop', 'bank']\n\
         [tables.customers]\nfrom = ['shop']\ncolumns = {{ id = 'int not null', segment = 'int not null' }}\n\
         [tables.payments]\nfrom = ['bank']\nprivacy_unit = 'customer_id'\n\
         columns = {{ customer_id = 'int not null', amount = 'int not null' }}\n\
         [outputs.result]\nto = ['shop']\nrelease = {release}\n\
         sql = 'SELECT segment, sum(amount) AS total FROM customers JOIN payments ON customer_id = id GROUP BY segment'\n"
    ));
    job.with_csv("customers", format!("id,segment\n{customers}"))
        .with_csv("payments", format!("customer_id,amount\n{payments}"))
}

#[test]
fn a_repeated_subject_changes_the_instructions_by_under_one_percent() {
    let payments: String =
        (0..20_000).map(|row| format!("{},{}\n", row % 200, row % 977)).collect();
    let [member, absent] = [77, 999].map(|id| {
        let job = create_job("{ epsilon = 1 }", &format!("{id},1\n").repeat(20_000), &payments);
        run_job(&job, &["--count-instructions"]).get_statistic("card_instructions")
    });
    assert!(member.abs_diff(absent) < absent / 100, "{member} and {absent}");
}
