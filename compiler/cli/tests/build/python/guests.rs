//! The real Python, pip, uv and aider, under `envc run`.

use super::*;

const WITH_PIP: &str = "debian trixie; apt git ca-certificates libstdc++6 python3-pip";

fn committed(project: &Project, body: &str) {
    project.define(body);
    project.envc("lock").succeeds();
    project.commit();
}

#[test]
#[ignore = "needs root, runc, uv and the package sources"]
fn uv_agrees_that_nothing_is_missing() {
    let project = Project::on_system(WITH_PIP);
    project.write("src/demo/__init__.py", "import markupsafe._speedups\n");
    project.write("test_demo.py", "def test_import():\n    import demo, idna\n");
    project.write(
        "pyproject.toml",
        r#"
        project = { name = "demo", version = "1", requires-python = ">=3.11", dependencies = ["markupsafe"], optional-dependencies.names = ["idna"] }
        dependency-groups.dev = ["pytest", "hatchling", "editables"]
        build-system = { requires = ["hatchling"], build-backend = "hatchling.build" }
        "#,
    );
    // As if a colleague had made it behind another mirror.
    let elsewhere = r#"sed -i 's,= "https\?://[^/]*,= "https://mirror.example,' uv.lock"#;
    project.output(&format!("uv lock --no-python-downloads && {elsewhere}"));
    let image = r#"tool python=uv; dependencies python="uv.lock""#;
    committed(&project, &format!("image {{ {WITH_PIP}; {image} }}"));
    let script = "test $(id -u) != 0
        PYTHONPATH=src python -m pytest
        uv run pytest
        for flag in '' --frozen --locked; do
            uv pip uninstall demo; uv cache clean
            uv sync $flag; uv run $flag python -c 'import demo'
        done
        if python -c 'import idna'; then exit 1; fi
        git diff --exit-code";
    project.task(script).succeeds();
}

#[test]
#[ignore = "needs root, runc and the package sources"]
fn an_unlocked_project_is_resolved_built_from_source_and_installed_with_no_network() {
    let project = Project::on_system(WITH_PIP);
    project.write("src/demo/__init__.py", "import docopt, idna\n");
    project.write("tests/test_demo.py", "def test_import():\n    import demo\n");
    // docopt has no wheel, and nothing names pytest.
    project.write(
        "pyproject.toml",
        r#"
        project = { name = "demo", version = "1", dependencies = ["docopt==0.6.2"] }
        tool.poetry.group.checks.dependencies.idna = "^3.4"
        build-system = { requires = ["hatchling"], build-backend = "hatchling.build" }
        "#,
    );
    project.write("requirements.txt", "-c limits.txt\n");
    project.write("limits.txt", "idna<3.8\n");
    let image = r#"tool python=uv; dependencies python="pyproject.toml"; dependencies python="requirements.txt""#;
    committed(&project, &format!("image {{ {WITH_PIP}; {image} }}\nsetup envc-install-project"));
    for line in ["idna-3.7-", "docopt-0.6.2.tar.gz", "builds docopt", "editables-"] {
        assert!(project.lock().contains(line), "{line}: {}", project.lock());
    }
    let script = "pytest; uv run pytest; test ! -e uv.lock
        ls /opt/envc/python/lib/*/site-packages/idna/__pycache__/codec.*.pyc
        uv pip uninstall idna; if python -c 'import idna'; then exit 1; fi
        git diff --exit-code";
    project.task(script).succeeds();
    assert_eq!(project.build("").digest, project.build("--offline --no-cache").digest);
}

#[test]
#[ignore = "needs root, runc and the Debian archive"]
fn a_tool_is_apart_from_the_project_and_pip_needs_no_index() {
    let library = |version| Wheel::new("lib", version).file("lib.py", &format!("print({version})"));
    let wheels = [
        library("1").script("unwanted = lib:main"),
        library("2"),
        Wheel::new("tool", "1")
            .needs("lib<2")
            .file("tool.py", "def main(): import lib")
            .script("greet = tool:main"),
    ];
    let mut project = Project::on_system(WITH_PIP);
    serve(&mut project, "json", &wheels);
    project.write("requirements.txt", wheels[1].pin());
    let image = r#"tool python=tool; dependencies python="requirements.txt""#;
    committed(&project, &format!("image {{ {WITH_PIP}; {image} }}"));
    let script = "greet; python -c 'import lib'; command -v unwanted || echo hidden
        pip -q install -r requirements.txt
        pip -q uninstall -y lib; pip -q install --no-index -r requirements.txt; python -m lib";
    assert_eq!(project.task(script).succeeds().stdout, "1\n2\nhidden\n2\n");
}

#[test]
#[ignore = "needs time, root, runc and the package sources"]
fn aider_reaches_a_stand_in_with_the_real_key() {
    const HOST: &str = "api.anthropic.com";
    const KEY: &str = "not-a-real-key-5d1e";
    let authority = Authority::generate();
    let site = Site::https(&authority, &[HOST]);
    let body = r#"{"id":"m","type":"message","role":"assistant","model":"m","stop_reason":"end_turn",
        "content":[{"type":"text","text":"Hello from the stand-in"}],"usage":{"input_tokens":1,"output_tokens":1}}"#;
    site.answer("/v1/messages", move |_| answer(200, "Content-Type: application/json", body));

    let mut project = Project::on_system(WITH_PIP);
    // The real port is denied, and the other one leads only to loopback.
    let port = site.port;
    let body = format!(
        "use \"envc:aider\"\nimage {{ {WITH_PIP} }}
            network {{ deny {HOST:?} port=443; allow {HOST:?} port={port} address=\"127.0.0.1\" }}
            env ANTHROPIC_API_BASE=\"https://{HOST}:{port}\""
    );
    committed(&project, &body);
    project.build("");
    project.trust(&authority);
    project.set("ANTHROPIC_API_KEY", KEY);
    let script =
        "aider --version; command -v python3; env; aider --yes-always --no-stream --message hi";
    let ran = project.task(script).succeeds().prints(&["Hello from the stand-in"]);
    assert!(ran.stdout.starts_with("aider 0.86.2\n/usr/bin/python3\n"), "{}", ran.stdout);
    assert_eq!(site.requests()[0].header("x-api-key").as_deref(), Some(KEY));
    let log = project.envc("log --format json").succeeds().stdout;
    assert!([&ran.stdout, &ran.stderr, &log].iter().all(|text| !text.contains(KEY)));
    // It tries no analytics, update or download.
    assert_eq!(Vec::from_iter(log.lines().filter(|line| line.contains("\"denied\""))), [""; 0]);
}
