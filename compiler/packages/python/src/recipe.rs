//! Files that leave something to resolve or to build. uv resolves them while envc locks, under the
//! scripts of this crate, and the result becomes lines of envc.lock.

pub(crate) mod lines;
pub(crate) mod pin;
mod survey;

use envc_error::Result;
use envc_packages::Recipe;
use envc_schema::model::RepositoryFile;
use envc_schema::shell_quoted;

use crate::stage::PythonDependencies;
use survey::{PROJECT_FILES, Survey, base_name};

pub(crate) const BACKEND: &str = include_str!("../scripts/backend.py");
const FOLDER: &str = "/envc-build/python";
/// They are part of the recipe, so a change to one makes users' locks stale.
const SCRIPTS: [(&str, &str); 6] = [
    ("backend", BACKEND),
    ("common", include_str!("../scripts/common.py")),
    ("guesses", include_str!("../scripts/guesses.py")),
    ("lock", include_str!("../scripts/lock.py")),
    ("locks", include_str!("../scripts/locks.py")),
    ("manifests", include_str!("../scripts/manifests.py")),
];
const MUSL_UV: &str = include_str!("../scripts/musl_uv.py");
const LACKS_UV_ON_MUSL: &str =
    "{ ! command -v uv && command -v python3 && ls /lib/ld-musl-*.so.1; } >/dev/null 2>&1";
const FIND_PYTHON: &str = "command -v python3 >/dev/null || { echo 'the image has no `python3` on \
    its PATH; add `apt python3 python3-venv` or `conda python`'; exit 1; }";

/// The stage for files that pin only wheels of the index, by hash. They need no recipe.
pub(crate) fn pinned(
    files: &[&RepositoryFile],
    architecture: &str,
) -> Result<Option<PythonDependencies>> {
    let is_for_uv = |name: &str| {
        let is_pylock = name.starts_with("pylock.") && name.ends_with(".toml");
        name != "uv.lock" && (is_pylock || PROJECT_FILES.contains(&name))
    };
    if files.iter().any(|file| is_for_uv(base_name(&file.path))) {
        return Ok(None);
    }
    let stage = PythonDependencies::read(files.iter().copied())?;
    Ok(stage.is_complete(architecture).then_some(stage))
}

/// One for all of an image's lines, since they share an environment.
pub(crate) fn of(files: &[&RepositoryFile]) -> Result<Recipe> {
    let survey = Survey::of(files)?;
    let mut run = vec![FIND_PYTHON.to_owned(), format!("mkdir -p {FOLDER}")];
    run.extend(SCRIPTS.map(|(name, text)| format!("cat >{FOLDER}/{name}.py <<'END'\n{text}END")));
    let paths = Vec::from_iter(files.iter().map(|file| shell_quoted(&file.path)));
    run.push(format!("python3 {FOLDER}/lock.py {}", paths.join(" ")));
    let equip = vec![format!("if {LACKS_UV_ON_MUSL}; then python3 - <<'END'\n{MUSL_UV}END\nfi")];
    let (allow, inputs) = (survey.access(), Vec::from_iter(survey.inputs));
    Ok(Recipe { inputs, needs_all_files: true, folder: String::new(), equip, run, allow })
}
