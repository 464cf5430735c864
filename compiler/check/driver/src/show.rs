//! `envc show`: reads one definition, and judges nothing.

use std::path::{Path, PathBuf};

use envc_facts::Checkout;
use envc_schema::model::Definition;
use envc_schema::{Disk, Problem, Repository, Sources};

use crate::check::search::Search;
use crate::{Failure, FailureKind, load};

const MAX_LISTED: usize = 10;

/// The definition at `path`, or in that folder, with its templates applied.
pub fn resolve(path: &Path) -> Result<(Definition, Sources), Failure> {
    let path = if path.is_dir() { in_folder(path)? } else { path.into() };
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

/// The folder's envc.kdl, or else the only file that `check` finds there.
fn in_folder(folder: &Path) -> Result<PathBuf, Failure> {
    let own = folder.join("envc.kdl");
    if own.symlink_metadata().is_ok() {
        return Ok(own);
    }
    let start = load::locate(folder);
    let repository = Repository::around(&Disk, &start);
    let mut search = Search::default();
    search.add(&start, &Checkout::new(&repository), &repository, &load::Options::default());
    let found = Vec::from_iter(search.files);
    let problem = match &found[..] {
        [only] => return Ok(only.clone()),
        [] => Problem::new(format!("there is no definition in {}", folder.display()))
            .help("name a file that `envc check` reads, or write an envc.kdl with `envc init`"),
        all => {
            let names = all.iter().take(MAX_LISTED).map(|path| {
                let path = folder.join(path.strip_prefix(&start).unwrap_or(path));
                format!("`{}`", path.strip_prefix(".").unwrap_or(&path).display())
            });
            let mut names = Vec::from_iter(names).join(", ");
            if all.len() > MAX_LISTED {
                names += &format!(" and {} more", all.len() - MAX_LISTED);
            }
            let message =
                format!("there is no envc.kdl, but {} other files can be shown", all.len());
            Problem::new(message).help(format!("name one of them: {names}"))
        }
    };
    Err(problem.into())
}
