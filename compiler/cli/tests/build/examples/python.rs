use super::Example;

#[test]
#[ignore = "needs the package sources and runc"]
fn the_python_example_passes_its_tests_against_postgresql_with_no_network() {
    let script = "pip install -r requirements.txt; python -m pytest";
    let ran = Example::build("python").run(script).succeeds();
    assert!(ran.stdout.contains(" 3 passed"), "{}", ran.stdout);
}
