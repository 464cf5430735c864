//! The project's virtual environment, however its wheels were chosen.

use envc_error::Result;
use envc_image::{Owner, Tree};
use serde_json::json;

use super::interpreter::Interpreter;
use super::venv::Venv;
use crate::platform::WheelName;
use crate::wheel::Wheel;
use crate::wheel::layout::launcher;

pub(super) const FOLDER: &str = "opt/envc/python";
const UV_SETTINGS: &str = "etc/uv/uv.toml";

pub(super) fn owner(tree: &Tree) -> Owner {
    Owner { uid: tree.account().uid, gid: tree.account().gid }
}

pub(super) fn create(
    tree: &mut Tree,
    interpreter: &Interpreter,
    mut wheels: Vec<Wheel>,
) -> Result<()> {
    let venv = Venv { tree, interpreter, folder: FOLDER, owner: owner(tree) };
    if !wheels.iter().any(|wheel| wheel.package == "pip") {
        wheels.extend(bundled_pip(tree, interpreter)?);
    }
    let has_pip = venv.create(wheels)?.contains_key("pip");
    if let Some(pip) = interpreter.pip.as_ref().filter(|_| !has_pip) {
        // The system's `pip` command would install outside the environment. The link is not
        // in site-packages, where an uninstall can take it along.
        venv.link("system-pip/pip", pip)?;
        let path = format!("/{FOLDER}/system-pip\n");
        venv.write(&format!("{}/system-pip.pth", venv.site()), false, &path)?;
        let script = launcher(&venv.python(), "pip._internal.cli.main:main").unwrap_or_default();
        ["bin/pip", "bin/pip3"].iter().try_for_each(|path| venv.write(path, true, &script))?;
    }

    tree.prepend_path(&format!("/{FOLDER}/bin"));
    tree.set_variable("VIRTUAL_ENV", format!("/{FOLDER}"));
    tree.set_variable("PIP_DISABLE_PIP_VERSION_CHECK", "1");
    Ok(())
}

/// uv builds the project's own packages in an empty environment, which it fills from the index.
/// For those in `buildable`, it is told to use this one. (`UV_FIND_LINKS` would serve too, but
/// makes uv discard a lock that came from a mirror.)
pub(super) fn configure_uv(tree: &mut Tree, buildable: &[&String]) -> Result<()> {
    tree.set_variable("UV_PROJECT_ENVIRONMENT", format!("/{FOLDER}"));
    if buildable.is_empty() {
        return Ok(());
    }
    let setting = format!("no-build-isolation-package = {}\n", json!(buildable));
    if tree.file(UV_SETTINGS).is_some() {
        tree.warn(format!("/{UV_SETTINGS} is left as it is; it needs `{}`", setting.trim()));
        return Ok(());
    }
    tree.write(UV_SETTINGS, setting)
}

/// The wheel that `python -m venv` would install. Debian keeps it outside the standard library.
fn bundled_pip(tree: &Tree, interpreter: &Interpreter) -> Result<Option<Wheel>> {
    let own = format!("{}/ensurepip/_bundled", interpreter.library.trim_start_matches('/'));
    for folder in [&own, "usr/share/python-wheels"] {
        for name in tree.names(folder)?.iter().filter_map(|name| name.to_str()) {
            if WheelName::parse(name).is_some_and(|wheel| wheel.package == "pip")
                && let Some(content) = tree.file(format!("{folder}/{name}"))
            {
                return Wheel::open("pip", name, content).map(Some);
            }
        }
    }
    Ok(None)
}
