use super::{Bundle, testing};

#[test]
fn the_shipped_policy_passes_its_tests_and_they_reach_every_line() {
    let report = testing::run(&Bundle::load(None, &Default::default()).unwrap()).unwrap();
    let failures: Vec<_> = report.tests.iter().filter_map(|it| Some((&it.name, it.failure.as_ref()?))).collect();
    assert!(failures.is_empty(), "{failures:#?}");
    for file in report.coverage {
        assert!(file.lines > 0 && file.uncovered_lines.is_empty(), "{}: {:?}", file.file, file.uncovered_lines);
    }
}
