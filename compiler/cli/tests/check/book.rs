//! Keeps the book true.

use std::collections::BTreeMap;

use super::*;

#[test]
fn rule_pages_are_current() {
    let rules = envc_lints::FAMILIES.iter().flat_map(|family| family.rules);
    let mut pages: BTreeMap<_, _> =
        rules.map(|rule| (format!("{}.md", rule.id), envc_report::rule_page(rule))).collect();
    pages.insert("index.md".into(), envc_report::rule_index());
    let folder = in_workspace("book/src/rules");
    if std::env::var_os("ENVC_BLESS").is_some() {
        _ = fs::remove_dir_all(&folder);
        fs::create_dir_all(&folder).unwrap();
        pages.iter().for_each(|(name, page)| fs::write(folder.join(name), page).unwrap());
    }
    let stored = fs::read_dir(folder).unwrap().map(|entry| {
        let entry = entry.unwrap();
        (entry.file_name().into_string().unwrap(), fs::read_to_string(entry.path()).unwrap())
    });
    assert!(stored.collect::<BTreeMap<_, _>>() == pages, "stale: run the tests with ENVC_BLESS=1");
}

#[test]
fn the_table_of_targets_is_current() {
    let (path, page) = (in_workspace("book/src/targets.md"), envc_report::target_page());
    if std::env::var_os("ENVC_BLESS").is_some() {
        fs::write(&path, &page).unwrap();
    }
    assert!(fs::read_to_string(path).unwrap() == page, "stale: run the tests with ENVC_BLESS=1");
}

#[test]
fn the_contents_list_every_page() {
    let path = in_workspace("book/src/SUMMARY.md");
    let stored = fs::read_to_string(&path).unwrap();
    let rules = envc_lints::FAMILIES.iter().flat_map(|family| family.rules);
    let rules: String = rules.map(|rule| format!("  - [{0}](rules/{0}.md)\n", rule.id)).collect();
    let others = stored.split_inclusive('\n').filter(|line| !line.starts_with("  - "));
    let heading = "(rules/index.md)\n";
    let wanted = others.collect::<String>().replace(heading, &format!("{heading}{rules}"));
    if std::env::var_os("ENVC_BLESS").is_some() {
        fs::write(&path, &wanted).unwrap();
    } else {
        assert_eq!(stored, wanted, "stale: run the tests with ENVC_BLESS=1");
    }
    for entry in fs::read_dir(in_workspace("book/src")).unwrap() {
        let name = entry.unwrap().file_name().into_string().unwrap();
        assert!(name == "SUMMARY.md" || wanted.contains(&format!("({name}")), "{name}");
    }
}

#[test]
fn every_example_is_valid() {
    for page in ["language.md", "checking.md"] {
        let text = fs::read_to_string(in_workspace("book/src").join(page)).unwrap();
        let examples: Vec<_> =
            text.split("```kdl\n").skip(1).filter_map(|rest| rest.split("```").next()).collect();
        assert!(!examples.is_empty());
        for example in examples {
            let project = Project::new(example);
            if example.starts_with("envc 1") {
                let is_policy = example.contains("policy {");
                project.write("envc.kdl", definition(""));
                project.write(if is_policy { "envc.policy.kdl" } else { "envc.kdl" }, example);
            }
            let run = project.run(&["check"]);
            assert_ne!(run.code, 2, "{page}: {}", run.stdout);
        }
    }
}
