//! Keeps the book true.

use std::collections::BTreeMap;

use pulldown_cmark::{Event, Options, Parser, Tag};

use super::*;

#[test]
fn rule_pages_are_current() {
    let rules = envc_lints::all_rules();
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
fn the_generated_pages_are_current() {
    assert_current("targets.md", &envc_report::target_page());
    assert_current("nodes.md", &envc_schema::assist::reference());
    assert_current("commands.md", &command_page());
}

#[track_caller]
fn assert_current(name: &str, page: &str) {
    let path = in_workspace("book/src").join(name);
    if std::env::var_os("ENVC_BLESS").is_some() {
        fs::write(&path, page).unwrap();
    }
    assert!(fs::read_to_string(path).unwrap() == page, "stale: run the tests with ENVC_BLESS=1");
}

fn command_page() -> String {
    let project = Project::new("");
    let help = |command: &str| {
        let mut asking = project.command(&[command, "--help"]);
        let text = Ran::from(asking.env("COLUMNS", "100").output().unwrap()).stdout;
        String::from_iter(text.lines().map(|line| format!("{}\n", line.trim_end())))
    };
    let overview = help("--help");
    let listed = overview.lines().skip_while(|line| *line != "Commands:").skip(1);
    let names =
        listed.take_while(|line| !line.is_empty()).filter_map(|line| line[2..].split(' ').next());
    let section = |name| format!("\n## {name}\n\n```text\n{}```\n", help(name));
    let sections = names.filter(|name| !["", "help"].contains(name)).map(section);
    format!("# Commands\n\n```text\n{overview}```\n{}", String::from_iter(sections))
}

#[test]
fn the_contents_list_every_page() {
    let stored = fs::read_to_string(in_workspace("book/src/SUMMARY.md")).unwrap();
    let rules = envc_lints::all_rules();
    let rules: String = rules.map(|rule| format!("  - [{0}](rules/{0}.md)\n", rule.id)).collect();
    let others = stored.split_inclusive('\n').filter(|line| !line.starts_with("  - "));
    let heading = "(rules/index.md)\n";
    let wanted = others.collect::<String>().replace(heading, &format!("{heading}{rules}"));
    assert_current("SUMMARY.md", &wanted);
    for entry in fs::read_dir(in_workspace("book/src")).unwrap() {
        let name = entry.unwrap().file_name().into_string().unwrap();
        assert!(name == "SUMMARY.md" || wanted.contains(&format!("({name}")), "{name}");
    }
}

/// The book's and the root's, with their text. The rules' pages are made from cases that are tests.
fn pages() -> Vec<(PathBuf, String)> {
    let files =
        ["", "book/src"].into_iter().flat_map(|folder| in_workspace(folder).read_dir().unwrap());
    let paths = files.map(|file| file.unwrap().path());
    let paths = paths.filter(|path| path.extension().is_some_and(|end| end == "md"));
    paths.map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

#[test]
fn every_kdl_sample_is_valid() {
    let mut count = 0;
    for (path, text) in pages() {
        for sample in text.split("```kdl\n").skip(1).filter_map(|rest| rest.split("```").next()) {
            count += 1;
            let sample = sample.replace('…', &"0".repeat(64));
            if sample.starts_with("format ") {
                let read = envc_schema::lock::Lock::parse(&sample);
                assert_eq!(read.err().map(|error| error.message), None, "{}", path.display());
                continue;
            }
            let whole = match &sample {
                _ if sample.starts_with("envc 1") => sample.clone(),
                _ => format!("envc 1\nenvironment agent {{\n{sample}}}"),
            };
            let name = if whole.contains("policy {") { "envc.policy.kdl" } else { "envc.kdl" };
            let project = Project::new("");
            project.write(name, whole);
            let run = project.run(&["check"]);
            assert_ne!(run.code, 2, "{}: {}", path.display(), run.stdout);
        }
    }
    assert!(count > 15);
}

#[test]
#[ignore = "needs mdbook"]
fn mdbook_agrees_and_every_link_leads_somewhere() {
    let built = tempfile::tempdir().unwrap();
    let mut mdbook = Command::new("mdbook");
    let run = Ran::from(
        mdbook.arg("build").arg(in_workspace("book")).arg("-d").arg(built.path()).output().unwrap(),
    );
    assert!(run.code == 0 && !run.stderr.contains("WARN"), "{}", run.stderr);

    let sources = in_workspace("book/src");
    let index = sources.join("rules/index.md");
    for (path, text) in
        pages().into_iter().chain([(index.clone(), fs::read_to_string(index).unwrap())])
    {
        for event in Parser::new_ext(&text, Options::ENABLE_TABLES) {
            let Event::Start(Tag::Link { dest_url: link, .. }) = event else { continue };
            if link.starts_with("https://") {
                continue;
            }
            let (file, anchor) = link.split_once('#').unwrap_or((&link, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            let is_there = match target.strip_prefix(&sources) {
                Ok(page) => fs::read_to_string(built.path().join(page).with_extension("html"))
                    .is_ok_and(|html| {
                        anchor.is_empty() || html.contains(&format!("id=\"{anchor}\""))
                    }),
                Err(_) => target.exists(),
            };
            assert!(is_there, "{}: {link}", path.display());
        }
    }
}

#[test]
fn the_paths_that_contributors_are_sent_to_exist() {
    let text = fs::read_to_string(in_workspace("book/src/extending.md")).unwrap();
    let paths =
        Vec::from_iter(text.split('`').skip(1).step_by(2).filter(|code| code.contains('/')));
    assert!(!paths.is_empty());
    paths.iter().for_each(|path| assert!(in_workspace(path).exists(), "{path}"));
}
