use super::{Bundle, testing};

#[test]
fn the_shipped_policy_passes_its_tests_and_each_package_has_some() {
    let bundle = Bundle::load(None, &Default::default()).unwrap();
    let results = testing::run(&bundle).unwrap();
    let failures: Vec<_> = results.iter().filter_map(|it| Some((&it.name, it.failure.as_ref()?))).collect();
    assert!(failures.is_empty(), "{failures:#?}");
    for package in bundle.packages() {
        assert!(results.iter().any(|it| it.name.starts_with(&format!("{package}_test."))), "{package} has no tests");
    }
}
