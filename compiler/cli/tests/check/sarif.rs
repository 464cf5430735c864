//! SARIF, held to its schema and to what code scanning relies on.

use super::formats::varied_project;
use super::*;

fn log(project: &Project) -> Value {
    project.envc("check --format sarif").json()
}

fn results(project: &Project) -> Vec<Value> {
    log(project)["runs"][0]["results"].as_array().unwrap().clone()
}

/// The standard's schema, as the serde-sarif package ships it.
fn schema() -> Value {
    let metadata = layers::cargo("metadata --format-version=1 --filter-platform=host-tuple").json();
    let mut packages = metadata["packages"].as_array().unwrap().iter();
    let package = packages.find(|package| package["name"] == "serde-sarif").unwrap();
    let manifest = Path::new(package["manifest_path"].as_str().unwrap());
    serde_json::from_slice(&fs::read(manifest.with_file_name("src/schema.json")).unwrap()).unwrap()
}

#[test]
fn logs_are_valid_against_the_schema() {
    let (mut schemas, mut compiler) = (boon::Schemas::new(), boon::Compiler::new());
    compiler.enable_format_assertions();
    compiler.add_resource("urn:sarif", schema()).unwrap();
    let sarif = compiler.compile("urn:sarif", &mut schemas).unwrap();

    let project = varied_project();
    project.write("a b/é#%.envc.kdl", definition("workspace mode=bind"));
    project.write("empty.envc.kdl", "");
    let outside = Project::new("");
    outside.write("../machine.kdl", "polcy");
    let nothing = Project::with_files(&[]);
    let mut logs = [&project, &outside, &nothing, &Project::new("")].map(log);
    for log in &logs {
        schemas.validate(log, sarif).unwrap_or_else(|error| panic!("{error:#}"));
        let rules = &log["runs"][0]["tool"]["driver"]["rules"];
        for result in log["runs"][0]["results"].as_array().unwrap() {
            let index = result["ruleIndex"].as_u64().unwrap() as usize;
            assert_eq!(rules[index]["id"], result["ruleId"]);
        }
        // GitHub's limit.
        let is_short = |rule: &Value| rule["fullDescription"].to_string().len() < 1024;
        assert!(rules.as_array().unwrap().iter().all(is_short));
    }
    assert!(logs[0].to_string().contains(r#""uri":"a%20b/%C3%A9%23%25.envc.kdl""#));
    assert!(logs[1].to_string().contains(r#""uri":"file:///"#));
    let succeeded = |log: &Value| log["runs"][0]["invocations"][0]["executionSuccessful"].clone();
    assert_eq!(logs.each_ref().map(succeeded), [false, false, false, true]);
    logs[0]["runs"][0]["results"][0]["level"] = "fatal".into();
    assert!(schemas.validate(&logs[0], sarif).is_err());
}

#[test]
fn results_have_flows_related_places_and_fixes() {
    let mut results = results(&varied_project());
    // It moves whenever a rule is added.
    results.iter_mut().for_each(|result| _ = result.as_object_mut().unwrap().remove("ruleIndex"));
    assert_snapshot("format-sarif", &format!("{:#}", Value::from(&results[..2])));
}

#[test]
fn fingerprints_are_distinct_and_survive_moving_and_reformatting() {
    let fingerprints = |lines: &[&str]| {
        let results = results(&Project::new(&lines.join("\n")));
        let hash =
            |result: &Value| result["partialFingerprints"]["primaryLocationLineHash"].to_string();
        let hashes: BTreeSet<_> = results.iter().map(hash).collect();
        assert_eq!(hashes.len(), results.len());
        hashes
    };
    let [aws, ssh] = [r#"mount "~/.aws" at="/a""#, r#"mount "~/.ssh" at="/b""#];
    let before = fingerprints(&[aws, ssh, "user root"]);
    assert_eq!(before.len(), 3);
    let respelt = "mount   #\"~/.aws\"# \\\n at = \"/a\" // moved";
    assert_eq!(fingerprints(&["", "user \"root\"", ssh, respelt]), before);
    assert!(fingerprints(&[ssh]).is_subset(&before));
    assert_eq!(fingerprints(&["netwrok", "netwrok"]).len(), 2);
}

#[test]
fn users_text_is_no_link_or_placeholder_and_columns_count_characters() {
    let result = &results(&Project::new(r#"/* 😀 */ "\\[a](1){0}""#))[0];
    let text = result["message"]["text"].as_str().unwrap();
    assert!(text.starts_with(r"unknown node `\\\[a\](1){{0}}`"), "{text}");
    assert_eq!(result["locations"][0]["physicalLocation"]["region"]["startColumn"], 13);
}
