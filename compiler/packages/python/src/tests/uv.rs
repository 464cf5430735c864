use super::*;

const HEAD: &str = "version = 1\nrevision = 3\nrequires-python = \">=3.11\"\n";

fn project(body: &str) -> String {
    format!(
        "\n[[package]]\nname = \"app\"\nversion = \"0\"\nsource = {{ editable = \".\" }}\n{body}\n"
    )
}

/// The address is one that does not exist, since envc must not use it.
fn entry(wheel: &Wheel, body: &str) -> String {
    let file = wheel.file_name();
    let [name, version, ..] = file.split('-').collect::<Vec<_>>()[..] else { unreachable!() };
    format!(
        "\n[[package]]\nname = \"{name}\"\nversion = \"{version}\"\n\
         source = {{ registry = \"https://locked.example/simple\" }}\n\
         wheels = [{{ url = \"https://locked.example/{file}\", hash = \"{}\" }}]\n{body}\n",
        wheel.digest()
    )
}

#[test]
fn the_graph_is_followed_through_markers_forks_extras_and_groups() {
    let names = [("db", "1"), ("driver", "1"), ("fork", "2"), ("plot", "1"), ("tests", "1")];
    let wanted = names.map(|(name, version)| Wheel::new(name, version));
    let unwanted = ["fork", "gpu", "unused", "win"].map(|name| Wheel::new(name, "1"));
    let mut text = format!("{HEAD}conflicts = [[{{ package = \"app\", extra = \"gpu\" }}]]\n");
    text += &project(
        r#"dependencies = [
            { name = "db", extra = ["binary"] },
            { name = "fork", version = "1", marker = "python_full_version < '3.12'" },
            { name = "fork", version = "2", marker = "python_full_version >= '3.12'" },
            { name = "win", marker = "sys_platform == 'win32'" },
        ]
        optional-dependencies = { plot = [{ name = "plot" }], gpu = [{ name = "gpu" }] }
        dev-dependencies = { dev = [{ name = "tests" }, { name = "app" }] }"#,
    );
    text += &entry(
        &wanted[0],
        r#"optional-dependencies = { binary = [{ name = "driver" }], other = [{ name = "unused" }] }"#,
    );
    text.extend(wanted[1..].iter().chain(&unwanted).map(|wheel| entry(wheel, "")));

    let bench = Bench::new(&wanted);
    assert_eq!(bench.select("uv.lock", &text).unwrap(), wanted.map(|wheel| wheel.file_name()));
    bench.write("pyproject.toml", "[build-system]\nrequires = [\"Flit_Core>=3\"]");
    let read = Project::read(&bench.write("uv.lock", &text)).unwrap();
    assert_eq!(read.backends["app"], ["flit-core"]);
    assert!(!serde_json::to_string(&read).unwrap().contains("locked.example"));
}

#[test]
fn what_cannot_be_installed_is_named() {
    let wheel = Wheel::new("a", "1");
    let bench = Bench::new(std::slice::from_ref(&wheel));
    let text = HEAD.to_owned() + &project("dependencies = [{ name = \"a\" }]") + &entry(&wheel, "");
    for (from, to, words) in [
        (
            "registry = \"https://",
            "git = \"https://me:hunter2@",
            "uv.lock:11: `a` 1 comes from git",
        ),
        ("wheels = [", "other = [", "uv.lock:11: `a` 1 is pinned only as source"),
        ("sha256:", "md5:", "has a wheel with no SHA-256"),
        ("py3-none-any", "py3-none-win_amd64", "has no wheel for Python 3.12.4"),
        ("py3-none-any", "py312-none-any", "the Python index lacks a-1-py312"),
        (&wheel.digest().hex(), &"0".repeat(64), "has the wrong hash"),
        (">=3.11", ">=3.13", "needs Python >=3.13, not 3.12.4"),
        (
            "{ name = \"a\" }",
            "{ name = \"b\" }",
            "uv.lock:5: `b` is needed, and is not in the lock",
        ),
        ("\"a\" }", "\"a\", marker = \"os ==\" }", "uv.lock:5: "),
        ("revision", "<<<<<<< HEAD\nrevision", "uv.lock:2: "),
        ("version = 1\n", "version = 2\n", "has version 2"),
        ("version = 1\n", "", "neither a uv.lock nor"),
        ("editable = \".\"", "editable = \"b\"", "holds no project"),
    ] {
        assert_fails(bench.select("uv.lock", text.replace(from, to)), words);
    }
    assert_fails(bench.select("uv.lock", ""), "neither a uv.lock nor");
}
