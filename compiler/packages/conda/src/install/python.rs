//! `noarch: python` packages, which are fitted to the environment's Python as they are installed.

use std::path::{Path, PathBuf};

use envc_error::{Error, Result};
use envc_image::{Command, Tree};
use rattler_conda_types::package::EntryPoint;

use super::package::stays_below;
use super::{CondaPackage, PREFIX, link};

pub(super) fn move_noarch_files(packages: &mut [CondaPackage]) -> Result<()> {
    let site = python(packages).and_then(|(python, (major, minor))| {
        let usual = format!("lib/python{major}.{minor}/site-packages");
        let folder = PathBuf::from(python.index.python_site_packages_path.clone().unwrap_or(usual));
        stays_below(&folder).then_some(folder)
    });
    for package in packages.iter_mut().filter(|package| package.index.noarch.is_python()) {
        let site = site.as_ref().ok_or_else(|| {
            Error::input(format!("the conda package `{}` needs Python", package.locked.name))
                .help("add `conda python`")
        })?;
        for (path, listed) in &mut package.files {
            if let Ok(rest) = path.strip_prefix("site-packages") {
                listed.target = site.join(rest);
            } else if let Ok(rest) = path.strip_prefix("python-scripts") {
                listed.target = Path::new("bin").join(rest);
            }
        }
    }
    Ok(())
}

/// The parser has checked that a command is one name, and the rest dotted identifiers.
pub(super) fn write_entry_points(package: &CondaPackage, tree: &Tree) -> Result<()> {
    package.entry_points.iter().try_for_each(|EntryPoint { command, module, function }| {
        let first = function.split('.').next().unwrap_or_default();
        let script = format!(
            "#!{PREFIX}/bin/python\nimport sys\n\nfrom {module} import {first}\n\n\
             if __name__ == \"__main__\":\n    sys.exit({function}())\n"
        );
        link::write(package, &format!("bin/{command}"), 0o755, &script, tree)
    })
}

/// The guest cannot write to the prefix, so on every start it would compile each module whose
/// bytecode is missing or stale. That of other packages, Python's own included, often is stale.
pub(super) fn compile(packages: &[CondaPackage], tree: &Tree) -> Result<()> {
    // Before 3.7, bytecode had to hold a time.
    if python(packages).is_none_or(|(_, version)| version < (3, 7)) {
        return Ok(());
    }
    let mut list = String::new();
    for package in packages {
        let targets = package.files.values().map(|listed| &listed.target);
        let modules = targets.filter(|path| {
            path.to_str().is_some_and(|it| it.starts_with("lib/python") && it.ends_with(".py"))
        });
        for module in modules.map(|path| Path::new(PREFIX).join(path)) {
            list += &format!("{}\n", module.display());
            tree.assign(&package.locked.name, &module.with_file_name("__pycache__"));
        }
    }
    if list.is_empty() {
        return Ok(());
    }
    let path = format!("/{}/modules", tree.temporary_folder().display());
    tree.write(&path, list)?;
    let python = format!("{PREFIX}/bin/python");
    let arguments =
        &[&python, "-S", "-m", "compileall", "-q", "--invalidation-mode=checked-hash", "-i", &path];
    let outcome = tree.run(Command { arguments, ..Command::default() })?;
    // With 1 it met a file that is not valid Python, as packages ship among their tests' data.
    if outcome.code > 1 {
        return Err(Error::outside(format!("conda's Python failed with code {}", outcome.code))
            .details(outcome.output)
            .help("check that the base is one that conda's packages run on"));
    }
    Ok(())
}

fn python(packages: &[CondaPackage]) -> Option<(&CondaPackage, (u64, u64))> {
    let python = packages.iter().find(|package| package.locked.name == "python")?;
    Some((python, python.index.version.as_major_minor()?))
}
