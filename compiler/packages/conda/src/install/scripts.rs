//! Post-link and activation scripts, which run in the build's sandbox.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::Path;

use envc_error::{Context, Error, Result};
use envc_image::{Command, Tree};

use super::{CondaPackage, PREFIX};

const LARGEST_FILE: u64 = 1 << 20;
/// Set by the shell or for the scripts, and not by them.
const PASSING: [&str; 4] = ["_", "PWD", "OLDPWD", "SHLVL"];

/// Like conda, it heeds no script's status, which is only that of the last test in it.
const ACTIVATE: &str = r#"for envc_script in "$CONDA_PREFIX"/etc/conda/activate.d/*.sh; do
    if [ -f "$envc_script" ]; then . "$envc_script"; fi
done"#;

pub(super) fn post_link(package: &CondaPackage, tree: &Tree) -> Result<()> {
    let CondaPackage { locked, index, files, .. } = package;
    let script = format!("bin/.{}-post-link.sh", locked.name);
    if !files.contains_key(Path::new(&script)) {
        return Ok(());
    }
    let variables = [
        ("PREFIX", PREFIX),
        ("PKG_NAME", &locked.name),
        ("PKG_VERSION", &locked.version),
        ("PKG_BUILDNUM", &index.build_number.to_string()),
    ];
    let what = format!("the post-link script of `{}`", locked.name);
    shell(&what, &format!("{ACTIVATE}\n. {PREFIX}/{script}"), &variables, tree)?;
    // Notes for whoever installs.
    tree.remove(format!("{PREFIX}/.messages.txt"))
}

/// Makes what activating would set the image's own variables, so that no shell is needed for them.
pub(super) fn activate(tree: &mut Tree) -> Result<()> {
    let folder = Path::new(PREFIX).join("etc/conda/env_vars.d");
    for path in tree.names(&folder)?.iter().map(|name| folder.join(name)) {
        let Some(text) = read(&path, tree)? else { continue };
        let all: BTreeMap<String, String> = serde_json::from_str(&text).map_err(|why| {
            Error::outside(format!("{} is not a table of variables: {why}", path.display()))
                .help("ask for another version of the conda package that has it")
        })?;
        all.iter().for_each(|(name, value)| set(name, value, tree));
    }
    if tree.names(format!("{PREFIX}/etc/conda/activate.d"))?.is_empty() {
        return Ok(());
    }

    let at = format!("/{}/variables", tree.temporary_folder().display());
    tree.write(&at, "")?;
    let script = format!("/usr/bin/env -0 >{at}-before\n{ACTIVATE}\n/usr/bin/env -0 >{at}-after");
    // They are the user's variables, so any that derives from the home folder must name theirs.
    let home = tree.account().home.clone();
    shell("an activation script", &script, &[("HOME", &home)], tree)?;
    let before = read(format!("{at}-before"), tree)?.unwrap_or_default();
    let after = read(format!("{at}-after"), tree)?.ok_or_else(|| {
        Error::outside("a conda activation script ended its shell")
            .help("ask for another version of the package that has it")
    })?;
    let changed = after.split('\0').filter(|line| !before.split('\0').any(|old| old == *line));
    for (name, value) in changed.filter_map(|line| line.split_once('=')) {
        set(name, value, tree);
    }
    Ok(())
}

/// Leaves out exported functions, and the old values that only deactivating needs.
fn set(name: &str, value: &str, tree: &mut Tree) {
    let is_name = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    let is_passing = PASSING.contains(&name) || name.contains("CONDA_BACKUP");
    if is_name && !is_passing && !value.contains('\0') {
        tree.set_variable(name, value);
    }
}

fn read(path: impl AsRef<Path>, tree: &Tree) -> Result<Option<String>> {
    let text = tree.file(&path).map(|file| io::read_to_string(file.take(LARGEST_FILE)));
    text.transpose().could_not(format_args!("read {}", path.as_ref().display()))
}

fn shell(what: &str, script: &str, variables: &[(&str, &str)], tree: &Tree) -> Result<()> {
    let shell = ["/bin/bash", "/bin/sh"].into_iter().find(|path| tree.file(path).is_some());
    let shell = shell.ok_or_else(|| {
        Error::input(format!("{what} needs a shell, and the image has none"))
            .help("choose a base that has bash")
    })?;
    let outcome =
        tree.run(Command { arguments: &[shell, "-c", script], variables, folder: PREFIX })?;
    if outcome.code != 0 {
        let error = Error::outside(format!("{what} failed with code {}", outcome.code));
        let help = "it runs with no network; if it lacks a program, add that with `apt` or `conda`";
        return Err(error.details(outcome.output).help(help));
    }
    Ok(())
}
