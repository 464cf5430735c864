//! `envc init`.

mod convert;
mod detect;
mod draft;

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use envc_error::{Context, Error};
use envc_schema::model::Severity;
use envc_schema::{Disk, Problem, Repository};

use crate::terminal::{self, Exit, plural, status};
use crate::{load, pipeline};

const FILE: &str = "envc.kdl";
const DEVCONTAINERS: [&str; 2] = [".devcontainer/devcontainer.json", ".devcontainer.json"];

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Convert this devcontainer.json or Compose file
    #[arg(long, value_name = "FILE")]
    from: Option<PathBuf>,
}

pub(crate) fn run(arguments: &Arguments) -> Exit {
    if Path::new(FILE).symlink_metadata().is_ok() {
        let error = Error::input(format!("there is an {FILE} here already"));
        return pipeline::report(error.help("edit it, or move it away first"));
    }
    let here = load::real_path(Path::new("."));
    let repository = Repository::around(&Disk, &here);
    let text = match &arguments.from {
        None => detect::definition(&here, &repository),
        Some(path) => match converted(path, &here, &repository) {
            Ok(text) => text,
            Err(exit) => return exit,
        },
    };
    let written = envc_store::draft_of(FILE.as_ref()).and_then(|draft| {
        draft.as_file().write_all(text.as_bytes())?;
        Ok(draft.persist_noclobber(FILE).map(drop)?)
    });
    if let Err(error) = written.could_not(format_args!("write {FILE}")) {
        return pipeline::report(error);
    }
    status("Wrote", FILE);
    let checked = load::check_file(FILE.as_ref(), &load::Options::default(), &mut load::sources());
    match checked.findings.iter().filter(|finding| finding.severity == Severity::Error).count() {
        0 => status("Next", "read it, commit it, and start a task with `envc run`"),
        count => {
            status("Next", format_args!("`envc check` shows {} to settle", plural(count, "error")))
        }
    }
    let existing = DEVCONTAINERS.into_iter().find(|path| Path::new(path).is_file());
    if let Some(path) = existing.filter(|_| arguments.from.is_none()) {
        status("Or", format_args!("delete it, and convert with `envc init --from {path}`"));
    }
    Exit::Success
}

fn converted(path: &Path, here: &Path, repository: &Repository) -> Result<String, Exit> {
    let path = &if path.is_dir() { path.join("devcontainer.json") } else { path.into() };
    let (mut sources, located) = (load::sources(), load::locate(path));
    let loaded = load::definition(repository, &located, &mut sources).map_err(|problems| {
        let findings = load::invalid(problems, &located, &mut sources);
        terminal::tell(&terminal::human(&io::stderr(), &sources).findings(&findings));
        Exit::Invalid
    })?;
    let name = repository.relative(&located).unwrap_or_else(|| path.display().to_string());
    let depth = here.strip_prefix(&repository.root).map_or(0, |inside| inside.iter().count());
    convert::definition(&loaded, &name, depth, &sources).ok_or_else(|| {
        let problem = Problem::new(format!("{} describes no container", path.display()));
        terminal::fail(
            &problem.help("name a devcontainer.json or a Compose file"),
            &sources,
            Exit::Invalid,
        )
    })
}
