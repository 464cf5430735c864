use super::Example;

#[test]
#[ignore = "needs the package sources and runc"]
fn the_rust_example_passes_its_tests_with_no_network() {
    let ran = Example::build("rust").run("cargo test; git diff --exit-code Cargo.lock").succeeds();
    assert!(ran.stdout.contains("test result: ok. 3 passed"), "{}", ran.stdout);
}
