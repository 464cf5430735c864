//! `envc show`: reads one definition, and judges nothing.

use std::path::Path;

use envc_schema::model::Definition;
use envc_schema::{Disk, Problem, Repository, Sources};

use crate::{Failure, FailureKind, load};

/// The definition at `path`, or the envc.kdl in that folder, with its templates applied.
pub fn resolve(path: &Path) -> Result<(Definition, Sources), Failure> {
    let path = if path.is_dir() { path.join("envc.kdl") } else { path.into() };
    if !path.exists() || envc_facts::is_policy(&path) {
        let problem = Problem::new(format!("there is no definition at {}", path.display()));
        let help = "name an envc.kdl, or another file that `envc check` lists as read";
        return Err(problem.help(help).into());
    }
    let (path, mut sources) = (load::locate(&path), load::sources());
    let repository = Repository::around(&Disk, path.parent().unwrap_or(&path));
    match load::definition(&repository, &path, &mut sources) {
        Ok(definition) => Ok((definition, sources)),
        Err(problems) => Err(Failure::new(FailureKind::Input, problems).within(sources)),
    }
}
