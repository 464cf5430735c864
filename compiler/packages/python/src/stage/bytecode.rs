//! Compiles an environment's modules, so that a task's first import is fast.

use envc_error::{Context, Error, Result};
use envc_image::{Command, Kind};

use super::venv::Venv;
use crate::syntax;

pub(super) const SCRIPT: &str = include_str!("../../scripts/bytecode.py");

/// Python writes elsewhere, so that each file gets its package's layer and the environment's owner.
pub(super) fn compile(venv: &Venv) -> Result<()> {
    let work = format!("{}/bytecode", venv.tree.temporary_folder().display());
    venv.tree.write(format!("{work}/compile.py"), SCRIPT)?;
    let (script, output) = (format!("/{work}/compile.py"), format!("/{work}/output"));
    let site = format!("/{}/{}", venv.folder, venv.site());
    let arguments: &[&str] = &[&venv.interpreter.program, "-S", &script, &site, &output];
    let outcome = venv.tree.run(Command { arguments, ..Command::default() })?;
    if outcome.code != 0 {
        return Err(Error::outside("the image's Python could not compile the packages")
            .details(outcome.output)
            .help(
                "give the image all of Python 3.8 or later, with `apt python3` or `conda python`",
            ));
    }
    for about in venv.tree.names(&output[1..])? {
        let about = about.to_string_lossy();
        let stem = about.trim_end_matches(".dist-info").rsplit_once('-').unwrap_or_default().0;
        let package = syntax::normalized(stem).unwrap_or_default();
        copy(venv, &package, &format!("{work}/output/{about}"), &venv.site())?;
    }
    venv.tree.remove(work)
}

fn copy(venv: &Venv, package: &str, from: &str, to: &str) -> Result<()> {
    for name in venv.tree.names(from)? {
        let name = name.to_string_lossy();
        let (from, to) = (format!("{from}/{name}"), format!("{to}/{name}"));
        if let Some(file) = venv.tree.file(&from) {
            let size = file.metadata().could_not("read the built tree")?.len();
            venv.place(package, &to, Kind::File { size }, false, file)?;
            continue;
        }
        if name == "__pycache__" && venv.tree.names(format!("{}/{to}", venv.folder))?.is_empty() {
            venv.place("", &to, Kind::Folder, false, std::io::empty())?;
        }
        copy(venv, package, &from, &to)?;
    }
    Ok(())
}
