use envc_schema::lock::{LockedEnvironment, LockedPackage, LockedSource};
use envc_schema::model::{Platform, Registry, Tool};

use super::*;
use crate::PythonRequest;
use crate::resolve::resolve;

fn tool(version: Option<&str>) -> Tool {
    Tool { registry: Registry::Python, name: "tool".into(), version: version.map(Into::into) }
}

fn lock(bench: &Bench, version: Option<&str>, old: &[LockedPackage]) -> Result<Vec<LockedPackage>> {
    bench.with_index(|index| resolve(index, &target(), &tool(version), old))
}

fn versions(lines: &[LockedPackage]) -> String {
    Vec::from_iter(lines.iter().map(|line| format!("{} {}", line.name, line.version))).join(", ")
}

#[test]
fn the_newest_versions_that_fit_are_chosen() {
    let wheels = [
        Wheel::new("tool", "1").needs("a").needs("b[more]").needs("win; sys_platform == 'win32'"),
        Wheel::new("tool", "2").yanked(),
        Wheel::new("c", "11").field("Requires-Python", ">=3.13"),
        Wheel::new("c", "12").tag("cp313-cp313-manylinux1_x86_64"),
        Wheel::new("tool", "5rc1"),
        Wheel::new("a", "1").needs("tool"),
        Wheel::new("a", "2").needs("dropped"),
        Wheel::new("b", "1")
            .needs("c; extra == 'more'")
            .needs("d @ https://d.example ; extra == 'dev'"),
        Wheel::new("c", "9"),
        Wheel::new("c", "10").needs("A (<2)"),
        Wheel::new("dropped", "1"),
    ];
    for format in ["json", "html"] {
        let bench = Bench { format, ..Bench::new(&wheels) };
        let lines = lock(&bench, None, &[]).unwrap();
        assert_eq!(versions(&lines), "a 1, b 1, c 10, tool 1");
        assert_eq!(
            (&lines[3].path, &lines[3].sha256),
            (&wheels[0].file_name(), &wheels[0].digest().hex())
        );
        assert_eq!(versions(&lock(&bench, Some("2"), &[]).unwrap()), "tool 2");
    }
}

#[test]
fn locked_versions_stay_while_they_fit() {
    let old =
        [Wheel::new("tool", "1").needs("a").needs("b"), Wheel::new("a", "1"), Wheel::new("b", "1")];
    let new = [
        Wheel::new("tool", "2").needs("a").needs("b>1"),
        Wheel::new("a", "2"),
        Wheel::new("b", "2"),
    ];
    let locked = lock(&Bench::new(&old), None, &[]).unwrap();
    let bench = Bench::new(&[old, new].concat());
    assert_eq!(lock(&bench, None, &locked).unwrap(), locked);
    assert_eq!(versions(&lock(&bench, Some("2"), &locked).unwrap()), "a 1, b 2, tool 2");
    assert_eq!(versions(&lock(&bench, None, &[]).unwrap()), "a 2, b 2, tool 2");
}

#[test]
fn what_cannot_be_solved_says_who_asks_for_what() {
    let bench = Bench::new(&[
        Wheel::new("tool", "1").needs("a==1").needs("b"),
        Wheel::new("tool", "2").needs("absent"),
        Wheel::new("tool", "3").needs("a @ https://me:hunter2@a.example"),
        Wheel::new("tool", "4").tag("py3-none-win_amd64"),
        Wheel::new("a", "1"),
        Wheel::new("a", "2"),
        Wheel::new("b", "1").needs("a>=2"),
    ]);
    for (version, words) in [
        ("1", "\"tool 1 asks for a==1\", \"b 1 asks for a>=2\""),
        ("2", "has no package `absent`"),
        ("3", "`a` comes from git, a URL"),
        ("4", "for Python 3.12.4 on x86_64: no wheel of `tool` 4 fits"),
        ("9", "the definition asks for tool==9"),
        ("1.x", "is not a Python package"),
    ] {
        assert_fails(lock(&bench, Some(version), &[]), words);
    }
    assert_fails(lock(&bench, None, &[]), "no wheel of `tool` 4 fits");
}

#[test]
fn the_python_is_condas_or_else_debians() {
    let line = |name: &str, version: &str| {
        let (archive, path, size, sha256) = Default::default();
        LockedPackage { name: name.into(), version: version.into(), archive, path, size, sha256 }
    };
    let fingerprint = |deb: Option<&str>, conda: Option<&str>| {
        let mut entry = LockedEnvironment::default();
        entry.packages.extend(deb.map(|version| line("python3", version)));
        let packages = Vec::from_iter(conda.map(|version| line("python", version)));
        entry.sources.insert("conda".into(), LockedSource { packages, ..Default::default() });
        PythonRequest::new(vec![tool(None)], Platform::Amd64, &entry)
            .map(|request| request.unwrap().fingerprint())
    };
    let of_conda = fingerprint(Some("3.13.5-1"), Some("3.12.4")).unwrap();
    assert_eq!(of_conda, fingerprint(Some("3.12.4-1+b1"), None).unwrap());
    assert_ne!(of_conda, fingerprint(Some("3.13.5-1"), None).unwrap());
    assert_fails(fingerprint(None, None), "needs a Python");
}
