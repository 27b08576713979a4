//! The queries of sqllogictest's `select1` to `select3`.

use strongroom_tests::batch::assert_no_failures;
use strongroom_tests::{TestJob, get_sample_size, sqllogictest};

#[test]
fn sqllogictest_queries_return_expected_results() {
    let Some(scripts) = sqllogictest::load_scripts() else { return };
    assert_eq!(scripts.each_ref().map(|script| script.queries.len()), [1000, 1000, 3320]);
    for script in scripts {
        let query_count = get_sample_size(script.queries.len());
        assert_no_failures(script.sample(query_count, 0).collect_failures(&TestJob::run_native));
    }
}
