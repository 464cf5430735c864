//! From an ecosystem's recipe to what the sandbox runs, and to the hash that says when it is stale.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind::{NotADirectory, NotFound};
use std::path::{Component, Path, PathBuf};

use envc_error::{Context, Error, Result};
use envc_facts::Head;
use envc_image::{REHEARSAL_OUTPUT, Rehearsal, STEP_INPUTS};
use envc_packages::{OUTPUT_VARIABLE, Recipe};
use envc_schema::model::{
    Allow, Anchor, Base, Dependencies, Environment, HostAccess, RepositoryFile, Step,
};
use envc_schema::{Patterns, Span, Spanned, shell_quoted};
use envc_store::{Digest, Store};
use serde_json::json;

use crate::{Locked, inputs};

/// A client chooses files for the toolchain that runs it, so the base and `conda` count too.
pub(crate) fn fingerprint(recipe: &Recipe, locked: &Locked, store: &Store) -> Result<Digest> {
    let Recipe { inputs: _, needs_all_files: _, equip: _, folder, run, allow } = recipe;
    let mut contents = Vec::new();
    for file in existing_inputs(recipe, &root(locked)?)? {
        contents.extend(inputs::read(&file, &file.path, store)?);
    }
    contents.retain(|file| !inputs::is_lock(file));
    let image = &locked.environment.image;
    let base = image.base.as_deref().map(|base| match base {
        Base::Distribution { suite: name, .. } | Base::From(name) => name,
    });
    let conda = BTreeSet::from_iter(image.conda.iter().map(|spec| &spec.value));
    Ok(Digest::of(json!([contents, folder, run, allow, base, conda]).to_string()))
}

/// A host that the project names has the private `address=` that `network` gives it, if any.
pub(crate) fn rules(
    line: &Spanned<Dependencies>,
    recipe: &Recipe,
    environment: &Environment,
) -> Vec<Spanned<Allow>> {
    let host = |access: &HostAccess| {
        let written = environment.network.allow.iter().find_map(|allow| match &allow.value {
            Allow::Host(own) if own.host.covers(&access.host) && own.port.covers(access.port) => {
                own.address.clone()
            }
            _ => None,
        });
        Allow::Host(HostAccess { address: written.or(access.address.clone()), ..access.clone() })
    };
    let all = [Allow::Registry(line.ecosystem)].into_iter().chain(recipe.allow.iter().map(host));
    all.map(|allow| line.span.with(allow)).collect()
}

/// An environment whose build has just these rules, for the approval that a step would need.
pub(crate) fn as_only_step(
    allow: &[Spanned<Allow>],
    span: Span,
    environment: &Environment,
) -> Environment {
    let mut asking = Environment { credentials: Vec::new(), ..environment.clone() };
    asking.image.steps = vec![span.with(Step { allow: allow.to_vec(), ..Step::default() })];
    asking
}

pub(crate) fn rehearsal(
    line: &Spanned<Dependencies>,
    recipe: &Recipe,
    locked: &Locked,
) -> Result<Rehearsal> {
    let (root, mut files, mut lines) = (root(locked)?, BTreeMap::new(), Vec::new());
    if recipe.needs_all_files {
        files.extend(unhidden_files(&root, locked.environment)?);
        lines.push(make_repository(&root)?);
    }
    for file in existing_inputs(recipe, &root)? {
        // With all files, one that is reached through a link is there already, or at its target.
        let name = match recipe.needs_all_files {
            true => file.absolute.strip_prefix(&root).unwrap_or(Path::new(&file.path)),
            false => Path::new(&file.path),
        };
        for path in inputs::paths(&file.absolute)? {
            let below = path.strip_prefix(&file.absolute).unwrap_or(&path);
            let name: PathBuf = name.join(below).components().collect();
            files.insert(name.to_string_lossy().into_owned(), path);
        }
    }
    lines.extend(recipe.equip.iter().chain(&recipe.run).cloned());
    let mut variables = crate::building::variables(locked.environment);
    variables.insert(OUTPUT_VARIABLE.into(), REHEARSAL_OUTPUT.into());
    let title = format!("the resolution of `{}`", line.lock_file.path);
    let folder = within_repository(&recipe.folder)?;
    let step = envc_image::Step { folder, lines, variables, ..Default::default() };
    Ok(Rehearsal { title, step, files: files.into_iter().collect() })
}

fn root(locked: &Locked) -> Result<PathBuf> {
    let root = locked.selection.repository();
    root.canonicalize().could_not(format_args!("read {}", root.display()))
}

/// Sorted, each with its links resolved. A project's files name them, so none may lead outside.
fn existing_inputs(recipe: &Recipe, root: &Path) -> Result<Vec<RepositoryFile>> {
    let names = recipe.inputs.iter().map(|name| within_repository(name));
    let mut all = Vec::new();
    for path in names.collect::<Result<BTreeSet<_>>>()? {
        let absolute = match root.join(&path).canonicalize() {
            Err(error) if [NotFound, NotADirectory].contains(&error.kind()) => continue,
            found => found.could_not(format_args!("read `{path}`"))?,
        };
        let inside = absolute.strip_prefix(root).map_err(|_| outside(&path))?;
        if inside.components().any(|part| part.as_os_str() == ".git") {
            return Err(outside(&path));
        }
        all.push(RepositoryFile { path, absolute });
    }
    Ok(all)
}

/// With no `.` or `..`.
fn within_repository(path: &str) -> Result<String> {
    let mut plain = PathBuf::new();
    for part in Path::new(path).components() {
        let is_inside = match part {
            Component::Normal(name) => {
                plain.push(name);
                true
            }
            Component::CurDir => true,
            Component::ParentDir => plain.pop(),
            Component::RootDir | Component::Prefix(_) => false,
        };
        if !is_inside {
            return Err(outside(path));
        }
    }
    Ok(plain.to_string_lossy().into_owned())
}

fn outside(path: &str) -> Error {
    Error::input(format!("the project needs `{path}`, which is not among the repository's files"))
        .help("move it into the repository")
}

/// What the agent may not see, the code of the project's dependencies may not either.
fn unhidden_files(root: &Path, environment: &Environment) -> Result<Vec<(String, PathBuf)>> {
    let workspace = &environment.workspace;
    let hidden = Patterns::of(&workspace.hide).map_err(Error::input)?;
    let start = match workspace.source.anchor {
        Anchor::Repository => root.join(workspace.source.parts.join("/")),
        _ => root.to_owned(),
    };
    let is_hidden =
        |path: &Path| path.strip_prefix(&start).is_ok_and(|it| hidden.covers(it, false));
    let paths = inputs::paths(root)?.into_iter().filter(|path| path != root && !is_hidden(path));
    let named = |path: PathBuf| Some((path.strip_prefix(root).ok()?.to_str()?.to_owned(), path));
    Ok(paths.filter_map(named).collect())
}

/// A shell line that commits the files under the checkout's nearest tag, for the build backends that
/// take their version from git. The real history and remotes stay outside.
fn make_repository(root: &Path) -> Result<String> {
    let head = Head::of(root).map_err(inputs::git_error)?;
    let tag = head.map(|head| head.nearest_tag()).transpose().map_err(inputs::git_error)?.flatten();
    let tag = tag.map(|tag| format!("; git tag -m tag -- {}", shell_quoted(&tag)));
    Ok(format!(
        "command -v git > /dev/null || exit 0; cd {STEP_INPUTS}; git init -q; \
         git config user.name envc; git config user.email envc@envc.example; \
         git config gc.auto 0; git config core.compression 0; git add -Af; \
         git commit -q --no-verify --allow-empty -m files{}",
        tag.unwrap_or_default()
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_input_may_be_missing_and_may_not_lead_outside() {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap().join("shop");
        std::fs::create_dir_all(root.join(".git")).unwrap();
        for name in ["list", "../beside", ".git/config"] {
            std::fs::write(root.join(name), "").unwrap();
        }
        std::os::unix::fs::symlink("../beside", root.join("link")).unwrap();
        let find = |names: &[&str]| {
            let inputs = names.iter().map(ToString::to_string).collect();
            let found = existing_inputs(&Recipe { inputs, ..Recipe::default() }, &root);
            found.ok().map(|all| Vec::from_iter(all.into_iter().map(|file| file.path)))
        };
        assert_eq!(find(&["./a/../list", "list", "absent"]).unwrap(), ["list"]);
        for name in ["../beside", "link", ".git/config", root.join("list").to_str().unwrap()] {
            assert_eq!(find(&[name]), None, "{name}");
        }
    }
}
