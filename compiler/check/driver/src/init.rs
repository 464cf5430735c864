//! `envc init`.

mod apt;
mod convert;
mod databases;
mod detect;
mod draft;

use std::io::Write;
use std::path::Path;

use envc_error::{Context, Error};
use envc_facts::Checkout;
use envc_reporter::{Reporter, plural};
use envc_schema::agents::Agent;
use envc_schema::model::Severity;
use envc_schema::{Disk, Problem, Repository};

use crate::load::{self, Options};
use crate::{Failure, FailureKind};

const FILE: &str = "envc.kdl";
const DEVCONTAINERS: [&str; 2] = [".devcontainer/devcontainer.json", ".devcontainer.json"];

/// Writes a definition in the working folder, for what that holds or `from` a file of another format.
/// A conversion that `is_safe` gives up the old file's hazards. With a `chosen` agent, and whether
/// it signs in, the definition has that agent.
pub fn init(
    from: Option<&Path>,
    is_safe: bool,
    chosen: Option<(&Agent, bool)>,
    options: &Options,
    reporter: &dyn Reporter,
) -> Result<(), Failure> {
    if let Some((agent, has_login)) = chosen {
        check_login(agent, has_login)?;
    }
    if Path::new(FILE).symlink_metadata().is_ok() {
        let error = Error::input(format!("there is an {FILE} here already"));
        let help = match chosen {
            Some((agent, has_login)) => format!("add `{}` to it", agent.use_line(has_login)),
            None => "edit it, or move it away first".into(),
        };
        return Err(error.help(help).into());
    }
    let (here, repository) = (load::working_folder(), load::working_repository());
    let (text, agent) = match from {
        None => detect::definition(&here, &repository, chosen, reporter),
        Some(path) => (converted(path, is_safe, &here, &repository)?, None),
    };
    let written = envc_store::draft_of(FILE.as_ref()).and_then(|draft| {
        draft.as_file().write_all(text.as_bytes())?;
        Ok(draft.persist_noclobber(FILE).map(drop)?)
    });
    written.could_not(format_args!("write {FILE}"))?;
    reporter.status("Wrote", &FILE);
    let findings =
        load::check(&Disk, FILE.as_ref(), options, &mut load::sources()).judgement.findings;
    let next = match findings.iter().filter(|it| it.severity == Severity::Error).count() {
        0 => "read it, commit it, and start a task with `envc run`".into(),
        count => format!("`envc check` shows {} to fix", plural(count, "error")),
    };
    reporter.status("Next", &next);
    if let Some(name) = agent {
        let way = format!("uncomment `use \"envc:{name}\"` to add it; tasks then need its API key");
        reporter.status("Agent", &way);
    }
    if let Some(path) = from.filter(|_| !is_safe) {
        let command = format!("envc init --from {} --safe", path.display());
        let gain = "a clone, listed hosts and injected keys";
        reporter.status("Or", &format!("delete it, and run `{command}` for {gain}"));
    }
    let existing = DEVCONTAINERS.into_iter().find(|path| Path::new(path).is_file());
    if let Some(path) = existing.filter(|_| from.is_none()) {
        reporter.status("Or", &format!("delete it, and convert with `envc init --from {path}`"));
    }
    Ok(())
}

/// What `envc init --agent` would write at the root of `repository`.
pub fn for_agent(
    repository: &Repository,
    agent: &Agent,
    has_login: bool,
    reporter: &dyn Reporter,
) -> String {
    detect::definition(&repository.root, repository, Some((agent, has_login)), reporter).0
}

/// Fails if a login is wanted of an agent that takes only a key.
pub fn check_login(agent: &Agent, is_wanted: bool) -> Result<(), Error> {
    if is_wanted && agent.how_to_sign_in().is_none() {
        return Err(Error::input(format!("envc has no login for {}", agent.name))
            .help(format!("leave out --login, and set {}", agent.key)));
    }
    Ok(())
}

fn converted(
    path: &Path,
    is_safe: bool,
    here: &Path,
    repository: &Repository,
) -> Result<String, Failure> {
    let path = &if path.is_dir() { path.join("devcontainer.json") } else { path.into() };
    let (mut sources, located) = (load::sources(), load::locate(path));
    let loaded = match load::definition(repository, &located, &mut sources) {
        Ok(loaded) => loaded,
        Err(problems) => {
            let findings = load::invalid(problems, &located, &mut sources);
            return Err(Failure::of_findings(FailureKind::Input, findings).within(sources));
        }
    };
    let name = repository.relative(&located).unwrap_or_else(|| path.display().to_string());
    let depth = here.strip_prefix(&repository.root).map_or(0, |inside| inside.iter().count());
    let checkout = Checkout::new(repository);
    let request = convert::Request { depth, is_safe, sources: &sources, checkout: &checkout };
    convert::definition(&loaded, &name, &request).ok_or_else(|| {
        let problem = Problem::new(format!("{} describes no container", path.display()));
        problem.help("name a devcontainer.json, a Compose file or a Dockerfile").into()
    })
}
