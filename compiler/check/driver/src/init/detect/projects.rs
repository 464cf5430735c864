//! Finds the projects in a folder and below it.

use std::collections::VecDeque;
use std::path::PathBuf;

use envc_schema::FileKind;
use envc_schema::model::{ProjectFiles, Registry};
use envc_schema::projects::ProjectFolder;

use super::folder::Folder;

const DEEPEST: usize = 3;
const MOST_PROJECTS: usize = 8;
/// A folder with one of these words in its name holds nothing that the usual tests need installed.
const ASIDE: &str = "archive bench benches benchmark benchmarks build ci contrib demo demos \
    deprecated deps dist doc docs documentation e2e example examples external fixture fixtures \
    fuzz fuzzer fuzzing hack node_modules playground sample samples script scripts target \
    template templates test testdata testing tests third thirdparty tools tutorial tutorials \
    vendor vendored venv website";
/// Inside a project, only these are taken for further parts of the same product.
const PARTS: [&str; 9] =
    ["api", "app", "backend", "client", "frontend", "server", "ui", "web", "webapp"];

pub(super) struct Project<'a> {
    pub folder: Folder<'a>,
    pub files: ProjectFiles,
    registry: Registry,
}

/// A folder to look at, and what the folders above it hold.
struct Visit<'a> {
    folder: Folder<'a>,
    depth: usize,
    is_in_project: bool,
    workspaces: Vec<Registry>,
}

/// The projects, nearest first, and the folders of those that one image has no room for.
pub(super) fn find<'a>(top: &Folder<'a>) -> (Vec<Project<'a>>, Vec<String>) {
    let (mut projects, mut others) = (Vec::<Project<'a>>::new(), Vec::new());
    let first = Visit { folder: top.clone(), depth: 0, is_in_project: false, workspaces: vec![] };
    let mut pending = VecDeque::from([first]);
    while let Some(Visit { folder, depth, mut is_in_project, mut workspaces }) = pending.pop_front()
    {
        for registry in Registry::all() {
            let Some(files) = registry.row().projects else { continue };
            let Some(sign) = files.signs.iter().find(|sign| folder.has(sign)) else { continue };
            is_in_project = true;
            if workspaces.contains(&registry) || (depth > 0 && is_ignored(&folder, sign)) {
                continue;
            }
            if (files.is_workspace)(&folder) {
                workspaces.push(registry);
            }
            // Python's projects would share one environment, and have to agree on every version.
            let is_taken =
                registry == Registry::Python && projects.iter().any(|it| it.registry == registry);
            if is_taken || projects.len() == MOST_PROJECTS {
                others.push(folder.name.clone());
            } else {
                projects.push(Project { folder: folder.clone(), files, registry });
            }
        }
        if depth == DEEPEST {
            continue;
        }
        for name in folder.list("") {
            let is_wanted = if is_in_project { PARTS.contains(&&*name) } else { is_plain(&name) };
            let below = folder.below(&name);
            let is_folder = || folder.checkout.kind(&below.place) == Some(FileKind::Directory);
            if is_wanted && is_folder() && !below.has(".git") {
                let (depth, workspaces) = (depth + 1, workspaces.clone());
                pending.push_back(Visit { folder: below, depth, is_in_project, workspaces });
            }
        }
    }
    others.dedup();
    (projects, others)
}

fn is_plain(name: &str) -> bool {
    let name = name.to_lowercase();
    let is_aside = |word: &str| ASIDE.split(' ').any(|aside| aside == word);
    name.starts_with(char::is_alphanumeric)
        && name.chars().all(|c| c.is_alphanumeric() || "._- ".contains(c))
        && !is_aside(&name)
        && !name.split(['.', '_', '-', ' ']).any(is_aside)
}

fn is_ignored(folder: &Folder, name: &str) -> bool {
    let root = PathBuf::from(folder.checkout.root().to_string());
    envc_facts::is_ignored(&root, &PathBuf::from(folder.place.join(name).to_string()))
}
