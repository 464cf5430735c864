//! The shape of the workspace, as the book's architecture page gives it.

use std::collections::BTreeSet;

use super::*;

/// A crate may import only its own layer and those before it. The longest folder that fits decides.
const LAYERS: [&[&str]; 9] = [
    &["schema"],
    &["compiler/base"],
    &["lints", "compiler/check"],
    &["compiler/build/image"],
    &["compiler/packages"],
    &["compiler/build"],
    &["compiler/run"],
    &["compiler/project"],
    &["", "compiler/dev"],
];

/// Code that is the whole of a helper process, or that passes on a guest's streams.
const HAS_STREAMS: [&str; 5] = [
    "compiler/base/sandbox",
    "compiler/run/monitor",
    "compiler/run/runner/src/console.rs",
    "compiler/run/runner/src/session",
    "compiler/run/runner/src/sidecar.rs",
];

pub(crate) fn cargo(arguments: &str) -> Ran {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(arguments.split(' ')).arg("--locked").current_dir(in_workspace(""));
    run(cargo.env_remove("CARGO_RESOLVER_FEATURE_UNIFICATION")).succeeds()
}

fn relative(path: &Value) -> PathBuf {
    Path::new(path.as_str().unwrap()).strip_prefix(in_workspace("")).unwrap().into()
}

/// Each crate's folder, and what it depends on outside its tests.
fn crates() -> Vec<(PathBuf, Vec<Value>)> {
    let read = |package: &Value| {
        let mut dependencies = package["dependencies"].as_array().unwrap().clone();
        dependencies.retain(|it| it["kind"] != "dev");
        (relative(&package["manifest_path"]).parent().unwrap().into(), dependencies)
    };
    let metadata = cargo("metadata --format-version=1 --no-deps").json();
    metadata["packages"].as_array().unwrap().iter().map(read).collect()
}

fn is_library(folder: &Path) -> bool {
    folder != Path::new("") && !folder.starts_with("compiler/dev")
}

fn layer(folder: &Path) -> usize {
    let find =
        |start: &Path| LAYERS.iter().position(|all| all.iter().any(|it| start == Path::new(it)));
    let found = folder.ancestors().find_map(find).unwrap();
    assert!(found < LAYERS.len() - 1 || !is_library(folder), "{folder:?} is in no layer");
    found
}

#[test]
fn imports_go_one_way_and_only_the_cli_has_a_terminal() {
    let is_ecosystem = |it: &Path| it.starts_with("compiler/packages") && !it.ends_with("api");
    for (folder, dependencies) in crates() {
        for dependency in dependencies {
            let name = dependency["name"].as_str().unwrap();
            let is_for_terminal = name.starts_with("clap") || name == "indicatif";
            assert!(!is_for_terminal || folder == Path::new(""), "{folder:?} has {name}");
            let Some(other) = dependency.get("path").map(relative) else { continue };
            assert!(layer(&other) <= layer(&folder), "{folder:?} imports {other:?}");
            assert!(!(is_ecosystem(&folder) && is_ecosystem(&other)), "{folder:?} imports {name}");
        }
    }
}

#[test]
fn the_small_build_compiles_no_c() {
    let tree =
        cargo("tree -p envc --no-default-features --edges normal,build --prefix none").stdout;
    let names = BTreeSet::from_iter(tree.lines().filter_map(|line| line.split(' ').next()));
    assert!(names.contains("envc-lints"), "{tree}");
    for builder in ["cc", "cmake", "pkg-config", "bindgen"] {
        assert!(
            !names.contains(builder),
            "`cargo tree --no-default-features -i {builder}` says why"
        );
    }
}

#[test]
fn no_library_prints_or_reads_a_setting_of_envcs() {
    let folders = crates().into_iter().map(|(folder, _)| folder).filter(|it| is_library(it));
    let mut find = Command::new("find");
    find.current_dir(in_workspace("")).args(folders.map(|it| it.join("src")));
    let files = run(find.args(["-name", "*.rs", "!", "-path", "*/tests*"])).succeeds().stdout;
    let mut faults = Vec::new();
    for file in files.lines() {
        let text = fs::read_to_string(in_workspace(file)).unwrap();
        let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
        let has = |words: &[&str]| words.iter().any(|word| code.contains(word));
        if has(&["env::var"]) && has(&["\"ENVC_"]) && !file.contains("project/src/machine") {
            faults.push(format!("{file} reads a setting; take it from `Machine`"));
        }
        if has(&["println!", "print!", "stdout()", "stderr()"])
            && !HAS_STREAMS.iter().any(|place| file.starts_with(place))
        {
            faults.push(format!("{file} prints; tell a `Reporter`"));
        }
    }
    assert!(files.contains("lints/src/lib.rs") && faults.is_empty(), "{faults:#?}");
}
