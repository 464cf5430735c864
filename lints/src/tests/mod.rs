//! Runs every rule's cases, and tests what holds for all rules.

mod containers;
mod verdicts;

use std::cell::Cell;
use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{fs, io};

use envc_facts::Checkout;
use envc_schema::model::{Definition, Severity, parse_date};
use envc_schema::{
    FileKind, Files, Loader, MemoryFiles, Problem, Repository, Sources, resolve_links,
};

use crate::context::Context;
use crate::reach::Reach;
use crate::services::Services;
use crate::{Case, Finding, Inputs, Policies, rule_ids, rules};

pub(crate) const ROOT: &str = "/home/sam/src/shop";
const MACHINE_POLICY: &str = "/etc/envc/policy.kdl";

/// The repository that a case describes; see [`Case`].
pub(crate) fn files(case: &str) -> MemoryFiles {
    let (mut files, root) = (MemoryFiles::default(), Path::new(ROOT));
    let Case { path, text, others, .. } = Case::parse(case);
    files.write(root.join(path), text);
    for (name, content) in others {
        match name.split_once(" -> ") {
            Some((link, target)) => files.link(root.join(link), target),
            None => files
                .write(resolve_links(&MemoryFiles::default(), &root.join(name)).unwrap(), content),
        }
    }
    if files.kind(&root.join(".git")) != Some(FileKind::File) {
        files.write(root.join(".git/HEAD"), "");
    }
    files
}

fn inspect<T>(
    files: &dyn Files,
    entry: &str,
    look: impl Fn(&Definition, &Inputs) -> T,
) -> Result<T, Vec<Problem>> {
    let (repository, mut sources) =
        (Repository::around(files, Path::new(ROOT)), Sources::new(ROOT));
    let loader = Loader { repository: &repository, rules: &rule_ids() };
    let [machine, project] = [MACHINE_POLICY, "envc.policy.kdl"].map(|name| {
        let path = Path::new(ROOT).join(name);
        files.kind(&path).map(|_| loader.policy(&path, &mut sources).unwrap())
    });
    let policies = &Policies { machine, project, ..Policies::default() };
    let definition = loader.definition(&Path::new(ROOT).join(entry), &mut sources)?;
    let (checkout, today) = (&Checkout::new(&repository), parse_date("2030-06-15").unwrap());
    Ok(look(&definition, &Inputs { sources: &sources, checkout, policies, today, target: None }))
}

fn check_files(files: &dyn Files, entry: &str) -> Vec<Finding> {
    let found =
        inspect(files, entry, |definition, inputs| crate::check(definition, inputs).findings);
    let invalid = |problem: Problem| Finding::invalid_input(problem.clone(), problem.span.unwrap());
    found.unwrap_or_else(|problems| problems.into_iter().map(invalid).collect())
}

pub(crate) fn check(case: &str) -> Vec<Finding> {
    check_files(&files(case), Case::parse(case).path)
}

/// Every rule that a case triggers, related findings included.
fn triggered(case: &str) -> Vec<(&'static str, Severity)> {
    let findings = check(case);
    let all = findings.iter().flat_map(Finding::with_related);
    all.map(|finding| (finding.rule.id, finding.severity)).collect()
}

#[test]
fn every_rule_does_what_its_cases_say() {
    let mut failures = Vec::new();
    for rule in rules::all() {
        let cases = rule.cases();
        let [fired, passed] = [true, false].map(|fires| {
            let some = cases.iter().filter(|(severity, _)| severity.is_some() == fires);
            BTreeSet::from_iter(some.map(|(_, case)| Case::parse(case).path))
        });
        // No devcontainer or Compose file can ask for an audit log.
        if fired.is_empty() || !(fired.is_subset(&passed) || rule.id == "audit-missing") {
            failures.push(format!("{} fires in {fired:?} but passes in {passed:?}", rule.id));
        }
        for (expected, case) in cases {
            let found = triggered(&case);
            let worst =
                found.iter().filter(|(id, _)| *id == rule.id).map(|(_, severity)| *severity).max();
            let is_broken =
                rule.id != "invalid-input" && found.iter().any(|(id, _)| *id == "invalid-input");
            if worst != expected || is_broken {
                failures
                    .push(format!("{}: expected {expected:?}, found {found:?}\n{case}", rule.id));
            }
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n\n"));
}

#[test]
fn each_rule_file_is_registered_under_its_own_name() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/rules");
    let families = fs::read_dir(folder).unwrap().flat_map(|it| fs::read_dir(it.unwrap().path()));
    let files = families.flatten().map(|file| file.unwrap().file_name().into_string().unwrap());
    let mut expected = Vec::from_iter(files.filter(|name| name != "mod.rs"));
    let mut found = Vec::from_iter(rule_ids().iter().map(|id| id.replace('-', "_") + ".rs"));
    expected.sort();
    found.sort();
    assert_eq!(found, expected);
}

/// Counts the directories that are listed.
struct Counting(MemoryFiles, Cell<usize>);

impl Files for Counting {
    fn read(&self, path: &Path, limit: usize) -> io::Result<Vec<u8>> {
        self.0.read(path, limit)
    }

    fn kind(&self, path: &Path) -> Option<FileKind> {
        self.0.kind(path)
    }

    fn link_target(&self, path: &Path) -> Option<PathBuf> {
        self.0.link_target(path)
    }

    fn list(&self, directory: &Path) -> io::Result<Vec<(OsString, FileKind)>> {
        self.1.set(self.1.get() + usize::from(directory.ends_with("deep")));
        self.0.list(directory)
    }
}

#[test]
fn only_a_bind_of_the_repository_walks_it() {
    let walks = |body: &str| {
        let counting = Counting(files(&format!("{body}\n--- deep/file")), Cell::new(0));
        check_files(&counting, "envc.kdl");
        counting.1.get()
    };
    assert_eq!(walks("workspace { hide \"**/.env\"; protect \"docs\" }"), 0);
    assert_eq!(walks("mount \"~/data\" at=\"/data\" writable=#true\nmount docs at=\"/docs\""), 0);
    assert_eq!(walks("workspace mode=bind"), 1);
}

const CAREFUL: &str = r#"image { debian trixie; apt git }
        workspace { hide "**/.env"; protect ".github" }
        mount "~/datasets" at="/data"
        keep "~/.claude"
        network { allow "api.example"; allow "github.com" git=fetch; allow registry=cargo }
        credential model { from env=KEY; inject "api.example" bearer=#true; scope "inference"; ttl "4h" }"#;

#[test]
fn what_no_rule_reports_is_in_the_graph() {
    assert_eq!(triggered(CAREFUL), []);
    let ends = inspect(&files(CAREFUL), "envc.kdl", |definition, inputs| {
        let services = Services::new(definition, inputs.sources, inputs.checkout);
        let Reach { folders, connections, .. } =
            Context::new(definition, &services, 0, inputs).reach;
        let folders = folders.iter().map(|it| it.end());
        Vec::from_iter(folders.chain(connections.iter().map(|it| it.end())))
    });
    assert_eq!(ends.unwrap(), ["~/datasets on the host", "api.example", "github.com"]);
}
