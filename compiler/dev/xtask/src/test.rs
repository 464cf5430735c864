//! Runs every test that this machine can, and names the others.
//!
//! A test that takes more than the toolchain says so itself, as in
//! `#[ignore = "needs root, runc and the Debian archive"]`. [`NEEDS`] says what each name means.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use crate::programs::{self, OPENSSL, PODMAN, Program, RUNC, Tool};
use crate::{Result, cargo, succeed, workspace};

#[derive(Clone, Copy)]
enum Need {
    Root,
    Debian(&'static [Program]),
    Tool(&'static Tool),
    /// On failure, it says what is lacking.
    Built(fn() -> std::result::Result<(), String>),
    /// Only the test itself can tell, and it fails if this is missing.
    Assumed,
}

/// The name of each ignored test, and its needs.
type Tests = BTreeMap<String, Vec<&'static str>>;

/// Leaves a test to `cargo xtask machines`. Every test of the `machines` target has this need.
const SLOW: &str = "time";

const GIT: Program = ("git", "git");
const USER_EMULATOR: Program = ("qemu-aarch64-static", "qemu-user-static");
const NETWORK: &[Program] = &[("ip", "iproute2"), ("iptables", "iptables")];

/// A name may have several rows.
const NEEDS: &[(&str, Need)] = &[
    (SLOW, Need::Assumed),
    ("root", Need::Root),
    ("root or user namespaces", Need::Assumed),
    ("the Debian archive", Need::Assumed),
    ("the package sources", Need::Assumed),
    ("a C compiler", Need::Assumed),
    ("runtimes", Need::Debian(&[GIT, RUNC, PODMAN, ("crun", "crun"), programs::QEMU])),
    ("runtimes", Need::Debian(NETWORK)),
    ("runtimes", Need::Tool(&programs::DOCKER)),
    ("runc", Need::Debian(&[GIT, RUNC])),
    ("Podman", Need::Debian(&[GIT, PODMAN])),
    ("Docker", Need::Debian(NETWORK)),
    ("Docker", Need::Tool(&programs::DOCKER)),
    ("Kubernetes", Need::Debian(NETWORK)),
    ("Kubernetes", Need::Debian(&[OPENSSL, ("python3", "python3")])),
    ("Kubernetes", Need::Tool(&programs::KUBERNETES)),
    ("a Kubernetes node", Need::Debian(NETWORK)),
    (
        "a Kubernetes node",
        Need::Debian(&[GIT, OPENSSL, RUNC, ("curl", "curl"), ("umoci", "umoci")]),
    ),
    ("a Kubernetes node", Need::Debian(&[("docker-registry", "docker-registry")])),
    ("a Kubernetes node", Need::Debian(&[("/usr/lib/cni/ptp", "containernetworking-plugins")])),
    ("a Kubernetes node", Need::Debian(&[("nft", "nftables")])),
    ("a Kubernetes node", Need::Tool(&programs::KUBERNETES)),
    ("a Kubernetes node", Need::Tool(&Tool::conda("coredns", &["coredns"]))),
    // For its containerd.
    ("a Kubernetes node", Need::Tool(&programs::DOCKER)),
    ("QEMU", Need::Debian(&[programs::QEMU, ("qemu-img", "qemu-utils")])),
    ("QEMU's user emulator", Need::Debian(&[USER_EMULATOR])),
    ("QEMU for arm64", Need::Debian(&[USER_EMULATOR, ("qemu-img", "qemu-utils")])),
    ("QEMU for arm64", Need::Debian(&[("qemu-system-aarch64", "qemu-system-arm")])),
    ("envc for arm64", Need::Debian(crate::portable::ARM64_COMPILER)),
    ("envc for arm64", Need::Built(crate::portable::build_for_arm64)),
    (
        "Maven's plugins",
        Need::Debian(&[
            ("/usr/share/doc/junit4/copyright", "junit4"),
            (
                "/usr/share/doc/libmaven-compiler-plugin-java/copyright",
                "libmaven-compiler-plugin-java",
            ),
            (
                "/usr/share/doc/libmaven-resources-plugin-java/copyright",
                "libmaven-resources-plugin-java",
            ),
            ("/usr/share/doc/libsurefire-java/copyright", "libsurefire-java"),
        ]),
    ),
    ("Ruby", Need::Tool(&Tool::conda("ruby", &["ruby"]))),
    ("OVMF", Need::Debian(&[("/usr/share/OVMF/OVMF_CODE_4M.fd", "ovmf")])),
    ("file system tools", Need::Debian(&[("e2fsck", "e2fsprogs"), ("fsck.vfat", "dosfstools")])),
    ("file system tools", Need::Debian(&[("sgdisk", "gdisk")])),
    ("actionlint", Need::Tool(&Tool::conda("actionlint", &["actionlint", "shellcheck"]))),
    ("certutil", Need::Debian(&[("certutil", "libnss3-tools")])),
    ("Chromium", Need::Debian(&[("chromium", "chromium")])),
    ("cosign", Need::Tool(&Tool::conda("cosign", &["cosign=3"]))),
    ("curl", Need::Debian(&[("curl", "curl")])),
    ("the devcontainer CLI", Need::Tool(&programs::DEVCONTAINER)),
    ("docker-compose", Need::Tool(&Tool::conda("docker-compose", &["docker-compose"]))),
    ("docker-registry", Need::Debian(&[("docker-registry", "docker-registry")])),
    ("dpkg", Need::Debian(&[("dpkg", "dpkg")])),
    ("getcap", Need::Debian(&[("getcap", "libcap2-bin")])),
    ("git", Need::Debian(&[GIT])),
    ("gpg", Need::Debian(&[("gpg", "gpg"), ("gpg-agent", "gpg-agent")])),
    ("gVisor", Need::Debian(&[("runsc", "runsc")])),
    ("grype", Need::Tool(&Tool::conda("grype", &["grype"]))),
    ("htpasswd", Need::Debian(&[("htpasswd", "apache2-utils")])),
    ("jq", Need::Debian(&[("jq", "jq")])),
    ("man", Need::Debian(&[("man", "man-db")])),
    ("mdbook", Need::Tool(&Tool::conda("mdbook", &["mdbook"]))),
    ("mmdebstrap", Need::Debian(&[("mmdebstrap", "mmdebstrap")])),
    ("newuidmap", Need::Debian(&[("newuidmap", "uidmap")])),
    ("perl", Need::Debian(&[("perl", "perl-base")])),
    ("pip", Need::Debian(&[("pip3", "python3-pip")])),
    ("pre-commit", Need::Debian(&[GIT, ("pre-commit", "pre-commit")])),
    ("skopeo", Need::Debian(&[("skopeo", "skopeo")])),
    ("sqlite3", Need::Debian(&[("sqlite3", "sqlite3")])),
    ("ssh", Need::Debian(&[("ssh", "openssh-client")])),
    ("strace", Need::Debian(&[("strace", "strace")])),
    ("syft", Need::Tool(&Tool::conda("syft", &["syft"]))),
    ("tmux", Need::Debian(&[("tmux", "tmux")])),
    ("trivy", Need::Tool(&Tool::conda("trivy", &["trivy"]))),
    ("umoci", Need::Debian(&[("umoci", "umoci")])),
    ("uv", Need::Tool(&Tool::conda("uv", &["uv"]))),
    ("zizmor", Need::Tool(&Tool::conda("zizmor", &["zizmor"]))),
];

/// Every test but the slow ones.
pub(crate) fn run() -> Result {
    let (slow, tests): (Tests, Tests) =
        ignored_tests()?.into_iter().partition(|(_, needs)| needs.contains(&SLOW));
    let mut options = Vec::from_iter(slow.keys().map(|test| format!("--skip={test}")));
    // Many tests wait for a disk, a daemon, a download or each other.
    options.push(format!("--test-threads={}", std::thread::available_parallelism()?.get() + 2));
    run_tests(&tests, &options)
}

/// The slow tests and `portable`, or the tests whose module or name has one of `words`.
pub(crate) fn machines(words: &[&str]) -> Result {
    let mut tests = ignored_tests()?;
    tests.retain(|test, needs| {
        needs.contains(&SLOW) && (words.is_empty() || words.iter().any(|it| test.contains(it)))
    });
    if tests.is_empty() {
        return Err(format!("no slow test has one of {words:?} in its name").into());
    }
    let mut options = Vec::from_iter(tests.keys().cloned());
    // A VM or a cluster takes all of a small machine.
    options.push("--test-threads=1".into());
    let outcome = run_tests(&tests, &options);
    if words.is_empty() { outcome.and(crate::portable::run()) } else { outcome }
}

/// Installs what `tests` need, and runs what `options` select, but for those whose needs are not met.
fn run_tests(tests: &Tests, options: &[String]) -> Result {
    // Installing mostly waits for the network, so the tests are compiled meanwhile.
    let mut compiling = cargo("test --locked --workspace --no-run").spawn()?;
    let lacking = install(&tests.values().flatten().copied().collect());
    if !compiling.wait()?.success() {
        return Err("the tests did not compile".into());
    }

    let mut command = cargo("test --locked --workspace --no-fail-fast -- --include-ignored");
    command.args(options);
    let mut not_run = Vec::new();
    for (test, needs) in tests {
        if let Some(lack) = needs.iter().find_map(|name| lacking.get(name)) {
            command.args(["--skip", test]);
            not_run.push(format!("not run: `{test}`, which needs {lack}"));
        }
    }
    let outcome = succeed(command.env("PATH", path()?));
    not_run.iter().for_each(|line| eprintln!("{line}"));
    if !not_run.is_empty() && std::env::var_os("CI").is_some() {
        return Err("in CI every test must run".into());
    }
    outcome
}

/// Installs what it can. Returns, for each of `names` that is not met, what is missing.
fn install(names: &BTreeSet<&str>) -> BTreeMap<&'static str, String> {
    let needs = || NEEDS.iter().filter(|(name, _)| names.contains(name));
    let packaged = needs().flat_map(|(_, need)| match need {
        Need::Debian(programs) => *programs,
        _ => &[],
    });
    let missing = programs::install(&Vec::from_iter(packaged.copied()));
    let lack = |need| match need {
        Need::Root => (!programs::is_root()).then(|| "root".into()),
        Need::Debian(all) => all.iter().find(|it| missing.contains(&it.0)).map(|it| it.0.into()),
        Need::Tool(tool) => tool.install().err(),
        Need::Built(build) => build().err(),
        Need::Assumed => None,
    };
    needs().filter_map(|&(name, need)| Some((name, lack(need)?))).collect()
}

/// `PATH` with the tools that the tests use.
pub(crate) fn path() -> Result<std::ffi::OsString> {
    programs::path_with(NEEDS.iter().filter_map(|(_, need)| match need {
        Need::Tool(tool) => Some(*tool),
        _ => None,
    }))
}

fn ignored_tests() -> Result<Tests> {
    let mut tests = Tests::new();
    for folder in ["compiler", "lints", "schema"] {
        for path in sources(&workspace().join(folder))? {
            let source = fs::read_to_string(&path)?;
            let is_of_machines = path.starts_with(workspace().join("compiler/cli/tests/machines"));
            let mut lines = source.lines().map(str::trim);
            while let Some(reason) = lines.find_map(|line| line.strip_prefix("#[ignore")) {
                let test = lines.find_map(|line| line.strip_prefix("fn ")?.split('(').next());
                let mut test = test.ok_or("`#[ignore]` is not on a function")?.to_owned();
                let mut needs = needs_in(reason).map_err(|fault| format!("`{test}` {fault}"))?;
                if is_of_machines {
                    test = format!("{}::{test}", module_of(&path));
                    needs.push(SLOW);
                }
                tests.entry(test).or_default().extend(needs);
            }
        }
    }
    Ok(tests)
}

/// The last part of the name of the module in `file`.
fn module_of(file: &Path) -> String {
    let named = if file.ends_with("mod.rs") { file.parent() } else { Some(file) };
    named.and_then(Path::file_stem).unwrap_or_default().display().to_string()
}

/// `reason` is the rest of the attribute's line.
fn needs_in(reason: &str) -> Result<Vec<&'static str>> {
    let list = reason.strip_prefix(" = \"needs ").and_then(|rest| rest.strip_suffix("\"]"));
    let list = list.ok_or("must say why it is ignored: `#[ignore = \"needs …\"]`")?;
    let known = |word| match NEEDS.iter().find(|(name, _)| *name == word) {
        Some((name, _)) => Ok(*name),
        None => Err(format!("needs `{word}`, which is not in NEEDS in {}", file!()).into()),
    };
    list.split(", ").flat_map(|part| part.split(" and ")).map(known).collect()
}

/// Each Rust file below `folder`.
fn sources(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.is_dir() {
            found.extend(sources(&path)?);
        } else if path.extension().is_some_and(|it| it == "rs") {
            found.push(path);
        }
    }
    Ok(found)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_ignored_test_names_needs_that_are_known() {
        assert_eq!(ignored_tests().unwrap()["dpkg_agrees"], ["dpkg"]);
        assert_eq!(needs_in(r#" = "needs root, jq and uv"]"#).unwrap(), ["root", "jq", "uv"]);
        assert!(needs_in(r#" = "needs root and luck"]"#).is_err() && needs_in("]").is_err());
    }

    #[test]
    fn no_cell_of_the_table_of_targets_rests_on_a_slow_test() {
        let mut slow = 0;
        for path in sources(&workspace().join("compiler/cli/tests/build")).unwrap() {
            for rest in fs::read_to_string(&path).unwrap().split("\n#[ignore").skip(1) {
                let (reason, rest) = rest.split_once('\n').unwrap();
                if needs_in(reason).unwrap().contains(&SLOW) {
                    let (test, _) = rest.split_once("\n}\n").unwrap();
                    assert!(!test.contains(" tried("), "{test}");
                    slow += 1;
                }
            }
        }
        assert!(slow > 0);
    }
}
