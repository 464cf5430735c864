use super::*;

struct Folder<'a>(&'a [(&'a str, &'a str)]);

impl ProjectFolder for Folder<'_> {
    fn has(&self, name: &str) -> bool {
        self.0.iter().any(|(path, _)| *path == name)
    }

    fn text(&self, name: &str) -> String {
        self.0.iter().find(|(path, _)| *path == name).map_or("", |(_, text)| *text).into()
    }

    fn list(&self, folder: &str) -> Vec<String> {
        let start = if folder.is_empty() { String::new() } else { format!("{folder}/") };
        let below = self.0.iter().filter_map(|(path, _)| path.strip_prefix(start.as_str()));
        below.filter_map(|rest| rest.split('/').next()).map(String::from).collect()
    }

    fn path(&self, name: &str) -> String {
        format!("app/{name}")
    }

    fn pinned_version(&self, _: &str) -> Option<String> {
        self.has(".python-version").then(|| self.text(".python-version"))
    }
}

fn needs(files: &[(&str, &str)]) -> Needs {
    let mut needs = Needs::default();
    detect(&Folder(files), &mut needs);
    needs
}

#[test]
fn the_python_is_debians_unless_the_project_rules_that_out() {
    for (range, expected) in [
        (">=3.9", None),
        (">=2.7, !=3.0.*, <4", None),
        ("^3.8", None),
        ("~=3.9", None),
        ("*", None),
        (">=3.9,<3.13", Some("3.12")),
        (">=3.9 <3.12", Some("3.11")),
        ("~=3.10.2", Some("3.10")),
        ("~3.9 || ~3.11", Some("3.11")),
        ("==3.12.*", Some("3.12")),
        ("==3.11.4", Some("3.11.4")),
        (">=3.13.9", Some("3.13")),
        (">=3.14", Some("3.14")),
    ] {
        let found =
            needs(&[("pyproject.toml", format!("project.requires-python = '{range}'").as_str())]);
        assert_eq!(found.conda.first().map(|it| &it["python=".len()..]), expected, "{range}");
        assert_eq!(found.apt.is_empty(), expected.is_some(), "{range}");
    }
    assert_eq!(needs(&[("setup.py", "python_requires='<3.11',")]).conda[0], "python=3.10");
    assert_eq!(needs(&[("Pipfile", "requires.python_version = '3.9'")]).conda[0], "python=3.9");
    let pinned = needs(&[("setup.py", ""), (".python-version", "3.12.1")]);
    assert_eq!(pinned.variables, [("UV_PYTHON".to_owned(), "3.12".to_owned())]);
    let old = r#""a-1-cp310-cp310-linux_x86_64.whl" "a-1-cp311-cp311-linux_x86_64.whl"
        "b-1-cp39-abi3-linux_x86_64.whl" "c-1-cp39-cp39-linux_x86_64.whl" "c-1-py3-none-any.whl""#;
    assert_eq!(needs(&[("pyproject.toml", ""), ("poetry.lock", old)]).conda[0], "python=3.11");
}

#[test]
fn exact_requirements_get_a_python_that_the_project_names() {
    let setup = "'Programming Language :: Python :: 3.9', 'Programming Language :: Python :: 3.12'";
    let conda = |line: &str| needs(&[("setup.py", setup), ("requirements.txt", line)]).conda;
    assert_eq!(conda("fast==0.29.0")[0], "python=3.12");
    assert!(conda("fast>=0.29 ; python_version=='3.9'").is_empty());
}

#[test]
fn an_old_release_gets_a_python_for_which_it_has_wheels() {
    for (text, expected) in [
        ("psycopg2-binary==2.9.9", Some("python=3.12")),
        ("numpy==2.0.0\nPillow==9.5.0 # old", Some("python=3.11")),
        ("psycopg2-binary==2.9.10", None),
        ("numpy>=1.20", None),
    ] {
        let found = needs(&[("requirements.txt", text)]);
        assert_eq!(found.conda.first().map(String::as_str), expected, "{text}");
    }
}

#[test]
fn psycopg_gets_the_library_that_it_loads() {
    let found = needs(&[("requirements.txt", "psycopg==3.2.1")]);
    assert!(found.apt.iter().any(|deb| deb == "libpq5"));
}

#[test]
fn a_lock_brings_its_client_and_replaces_the_requirements_files() {
    let files = [
        ("pyproject.toml", ""),
        ("requirements.txt", ""),
        ("requirements-dev.txt", "pytest"),
        ("requirements-test.txt", "flake8"),
        ("poetry.lock", ""),
    ];
    let named = |name: &str| format!("dependencies python=\"app/{name}\"");
    let (locked, unlocked) = (needs(&files), needs(&files[..4]));
    assert_eq!(locked.image[1..], ["tool python=poetry".to_owned(), named("pyproject.toml")]);
    assert_eq!(locked.setup, ["envc-install-project"]);
    let expected = ["pyproject.toml", "requirements.txt", "requirements-dev.txt"];
    assert_eq!(unlocked.image[1..], expected.map(named));
    assert!(needs(&files[1..2]).setup.is_empty());
}

#[test]
fn a_compiler_comes_only_with_something_to_compile() {
    for (name, text, expected) in [
        ("src/fast/_speedups.c", "", true),
        ("tests/data.c", "", false),
        ("requirements.txt", "psycopg2==2.9", true),
        ("requirements.txt", "psycopg2-binary", false),
        ("requirements.txt", "greenlet==3.0.1", true),
        ("uv.lock", "\n[[package]]\nsdist = \"a.tar.gz\"\n[[package]]\n\"b.whl\"", true),
        ("uv.lock", "\n[[package]]\nsdist = \"a.tar.gz\"\n\"a.whl\"", false),
    ] {
        let found = needs(&[("pyproject.toml", ""), (name, text)]);
        assert_eq!(found.apt.iter().any(|deb| deb == "gcc"), expected, "{name}: {text}");
    }
}
