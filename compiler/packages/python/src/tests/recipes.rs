use envc_schema::model::{GitAccess, Host};
use envc_store::Blob;
use serde_json::json;

use super::*;
use crate::recipe::lines::Origin;
use crate::recipe::{self, pin};

#[test]
fn only_what_is_not_pinned_to_wheels_needs_a_recipe() {
    let (bench, pinned) = (Bench::empty(), Wheel::new("a", "1").pin());
    let uv = |marker: &str| {
        format!(
            "version = 1\npackage = [
                {{ name = 'app', source = {{ virtual = '.' }}, dependencies = [{{ name = 'a', marker = \"{marker}\" }}] }},
                {{ name = 'a', version = '1', source = {{ registry = 'https://index.example' }} }},
            ]"
        )
    };
    for (name, text, is_pinned) in [
        ("requirements.txt", pinned.clone(), true),
        ("requirements.txt", "# nothing".into(), true),
        ("requirements.txt", format!("{pinned}\nb==1"), false),
        ("requirements.txt", format!("{pinned}\n-e ."), false),
        ("requirements.txt", format!("{pinned}\n--no-binary a"), false),
        ("requirements.txt", "b @ git+https://git.example/b".into(), false),
        ("uv.lock", uv("os_name == 'posix'"), false),
        ("uv.lock", uv("os_name == 'nt'"), true),
        ("uv.lock", uv("python_version < '3.10'"), true),
        ("pylock.test.toml", String::new(), false),
        ("app/Pipfile", String::new(), false),
    ] {
        let stage = recipe::pinned(&[&bench.write(name, &text)], "amd64").unwrap();
        assert_eq!(stage.is_some(), is_pinned, "{name}: {text}");
    }
}

#[test]
fn a_recipe_has_the_files_that_decide_it_and_the_hosts_that_they_name() {
    let bench = Bench::empty();
    let manifest = "project.urls.home = 'https://home.example/a.zip'
        project.dependencies = ['a @ https://files.example/a.whl', 'b @ git+ssh://git@ssh.example/b']
        tool.uv.workspace.members = ['parts/*']
        tool.uv.sources.out = { path = '../../outside' }";
    let lock = "[[package]]
        wheels = [{ url = 'https://index.example/c.whl' }]
        source = { type = 'git', url = 'https://me:hunter2@git.example:8443/c' }";
    bench.write("app/poetry.lock", lock);
    bench.write("app/parts/one/pyproject.toml", "");
    bench
        .write("requirements/base.txt", "-r dev.txt\n# https://comment.example/d.zip\n-e ./lib[x]");
    let files = [
        bench.write("app/pyproject.toml", manifest),
        bench.write("requirements/dev.txt", "-c base.txt\n-i https://index.example/simple"),
    ];
    let recipe = recipe::of(&[&files[0], &files[1]]).unwrap();
    for name in
        ["app/uv.lock", "app/parts/one/pyproject.toml", "requirements/base.txt", "lib/setup.py"]
    {
        assert!(recipe.inputs.contains(&name.to_owned()), "{name}");
    }
    assert!(!recipe.inputs.iter().any(|name| name.contains("outside")));
    let hosts = recipe.allow.iter().map(|it| (it.host.clone(), it.git == Some(GitAccess::Fetch)));
    let expected = [("files.example", false), ("git.example", true), ("ssh.example", true)];
    assert_eq!(Vec::from_iter(hosts), expected.map(|(host, git)| (Host::Name(host.into()), git)));
}

#[test]
fn a_report_becomes_lines_with_the_best_wheel_and_no_login() {
    let pure = Wheel::new("a", "1");
    let wheels = [pure.clone(), pure.tag("cp312-abi3-linux_x86_64"), Wheel::new("maker", "2")];
    let bench = Bench::new(&wheels);
    let file = |wheel: &Wheel| json!({ "name": wheel.file_name(), "sha256": wheel.digest().hex() });
    let archive = bench.store.put(b"source").unwrap();
    let report = json!({
        "python": "3.12.4", "abi_flags": "", "glibc": 36, "backend": [], "uv_agrees": false,
        "projects": [["app", "."]],
        "packages": [
            { "name": "a", "version": "1", "files": [file(&wheels[0]), file(&wheels[1])] },
            {
                "name": "b", "version": "3", "subdirectory": "python",
                "url": "https://me:hunter2@files.example/b.zip",
                "files": [{ "name": "b.zip", "sha256": archive.digest.hex() }],
                "built_with": [{ "name": "maker", "version": "2", "files": [file(&wheels[2])] }],
            },
        ],
    });
    let fetcher = Fetcher::new(&bench.store, &Default::default());
    let pin = |output: &str, recorded: &[Blob]| {
        bench.with_index(|index| pin::lines(output.as_bytes(), recorded, "amd64", index, &fetcher))
    };
    let lines = pin(&report.to_string(), &[archive]).unwrap();
    assert_eq!(
        Vec::from_iter(lines.iter().map(|line| format!("{}: {}", line.archive, line.path))),
        [
            "environment: a-1-cp312-abi3-linux_x86_64.whl",
            "environment: https://files.example/b.zip#subdirectory=python",
            "builds b: maker-2-py3-none-any.whl",
            "project: .",
        ]
    );
    assert!(matches!(Origin::of(&lines[1]), Ok((Origin::Url(_), "python"))));
    assert_fails(pin(&report.to_string(), &[]), "does not have the hash");
    assert_fails(pin("", &[]), "cannot be read");
}
