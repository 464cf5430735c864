use envc_schema::lock::LockedArchive;

use super::*;
use crate::Suite;
use crate::archive::OpenArchive;

/// Each line is `name version[; Field: value]…`.
fn archive(name: &str, lines: &[&str]) -> OpenArchive {
    let paragraph = |line: &&str| {
        let (name, rest) = line.split_once(' ').unwrap();
        format!("Package: {name}\nArchitecture: all\nVersion: {}\n\n", rest.replace("; ", "\n"))
    };
    OpenArchive {
        locked: LockedArchive { name: name.into(), date: jiff::Timestamp::UNIX_EPOCH },
        indexes: vec![lines.iter().map(paragraph).collect()],
        is_distribution: name != "extra",
        is_last_resort: name == "backports",
        warning: None,
    }
}

fn solve_in(archives: &[OpenArchive], wanted: &str, keep: &[LockedPackage]) -> Result<String> {
    let request = AptRequest {
        base: None,
        suite: Suite::named("trixie").unwrap(),
        key: None,
        repositories: Vec::new(),
        packages: wanted.split_whitespace().map(Into::into).collect(),
        architecture: "amd64",
    };
    let index = Index::new(archives, "amd64");
    let mut chosen: Vec<_> =
        solve(&index, &request, keep)?.iter().map(ToString::to_string).collect();
    chosen.sort();
    Ok(chosen.join(", "))
}

fn solved(lines: &[&str], wanted: &str) -> String {
    solve_in(&[archive("main", lines)], wanted, &[]).unwrap()
}

fn refused(lines: &[&str], wanted: &str) -> String {
    let error = solve_in(&[archive("main", lines)], wanted, &[]).unwrap_err();
    [vec![error.message], error.details, Vec::from_iter(error.help)].concat().join("\n")
}

#[test]
fn takes_essential_packages_and_dependencies_but_no_recommends() {
    let lines = [
        "base 1; Essential: yes; Pre-Depends: c:any",
        "a 1; Depends: b; Recommends: r",
        "b 1",
        "c 1",
        "r 1",
    ];
    assert_eq!(solved(&lines, "a"), "a 1, b 1, base 1, c 1");
}

#[test]
fn an_extra_repository_cannot_make_itself_essential() {
    let archives = [archive("main", &["a 1"]), archive("extra", &["spy 1; Essential: yes"])];
    assert_eq!(solve_in(&archives, "a", &[]).unwrap(), "a 1");
}

#[test]
fn a_real_package_beats_one_that_provides_its_name() {
    let lines = ["foo-plus 9; Provides: foo; Priority: required", "foo 1", "user 1; Depends: foo"];
    assert_eq!(solved(&lines, "foo"), "foo 1");
    assert_eq!(solved(&lines, "user"), "foo 1, user 1");
}

#[test]
fn a_security_update_replaces_the_old_version_whatever_it_provides() {
    let main = archive("main", &["lib 1; Provides: x, y (= 1)", "a 1; Depends: x, y (>= 1), lib"]);
    let security = archive("security", &["lib 2; Provides: x, y (= 2)"]);
    assert_eq!(solve_in(&[main, security], "a", &[]).unwrap(), "a 1, lib 2");
}

#[test]
fn a_versioned_dependency_needs_a_versioned_provider() {
    let lines = [
        "a 1; Depends: v (>= 2)",
        "bare 5; Provides: v",
        "old 5; Provides: v (= 1)",
        "right 1; Provides: v (= 2)",
    ];
    assert_eq!(solved(&lines, "a"), "a 1, right 1");
}

#[test]
fn providers_are_tried_by_priority() {
    let lines =
        ["a 1; Depends: awk", "gawk 1; Provides: awk", "mawk 1; Provides: awk; Priority: required"];
    assert_eq!(solved(&lines, "a"), "a 1, mawk 1");
}

#[test]
fn an_alternative_that_is_there_anyway_is_enough() {
    let lines = [
        "a 1; Depends: x | y, deep",
        "deep 1; Depends: m | n",
        "m 1; Depends: y",
        "n 1",
        "x 1",
        "y 1",
    ];
    assert_eq!(solved(&lines, "a y"), "a 1, deep 1, m 1, y 1");
    assert_eq!(solved(&["a 1; Depends: x | y", "x 1", "y 1"], "a"), "a 1, x 1");
}

#[test]
fn conflicts_and_breaks_steer_the_choice() {
    let lines = ["a 1; Depends: x | y", "b 1; Conflicts: x", "x 1", "y 1"];
    assert_eq!(solved(&lines, "a b"), "a 1, b 1, y 1");
    assert_eq!(solved(&["a 1; Breaks: b (>= 2)", "b 1", "b 2"], "a b"), "a 1, b 1");
}

#[test]
fn backports_are_a_last_resort_and_locked_versions_are_kept() {
    let archives = [
        archive("main", &["a 1", "a 2", "new 1; Depends: a (>= 3)"]),
        archive("backports", &["a 3"]),
    ];
    assert_eq!(solve_in(&archives, "a", &[]).unwrap(), "a 2");
    assert_eq!(solve_in(&archives, "new", &[]).unwrap(), "a 3, new 1");
    assert_eq!(solve_in(&archives, "a=1", &[]).unwrap(), "a 1");
    let [archive, path, sha256] = Default::default();
    let locked =
        LockedPackage { name: "a".into(), version: "1".into(), archive, path, size: 0, sha256 };
    assert_eq!(solve_in(&archives, "a", &[locked]).unwrap(), "a 1");
}

#[test]
fn explains_a_conflict_through_a_virtual_package() {
    let lines =
        ["a 1; Depends: exim", "exim 1; Provides: mta; Conflicts: mta", "postfix 3; Provides: mta"];
    assert_eq!(solved(&lines, "a"), "a 1, exim 1");
    assert_eq!(
        refused(&lines, "a postfix"),
        "`a` and `postfix` cannot be installed together\n\
         a 1 needs `exim`\n\
         exim 1 conflicts with postfix 3\n\
         remove one of them from `apt`"
    );
}

#[test]
fn explains_a_dependency_that_nothing_meets() {
    let text = refused(&["a 1; Depends: b", "b 1; Depends: c (>= 2)", "c 1"], "a");
    let chain =
        "`a` cannot be installed\na 1 needs `b`\nb 1 needs `c (>= 2)`, but there is only c 1\n";
    assert!(text.starts_with(chain), "{text}");
}

#[test]
fn names_every_unknown_request_with_a_way_forward() {
    let lines = ["curl 1", "gawk 1; Provides: awk", "mawk 1; Provides: awk", "z 1; Provides: sole"];
    assert_eq!(solved(&lines, "sole"), "z 1");
    assert_eq!(
        refused(&lines, "awk crul curl=2"),
        "3 of the packages in `apt` cannot be had\n\
         `awk` is a virtual package: name one that provides it: gawk, mawk\n\
         there is no package `crul`: did you mean `curl`?\n\
         `curl` has no version 2: the archive has 1"
    );
    let lookalikes = ["bti 1", "git 1", "jython 1", "python3 1"];
    assert!(refused(&lookalikes, "gti").ends_with("did you mean `git` or `bti`?"));
    assert!(refused(&lookalikes, "python").ends_with("did you mean `python3` or `jython`?"));
}
