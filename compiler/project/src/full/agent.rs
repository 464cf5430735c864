//! `envc run AGENT`: finds or assumes an environment that has the agent.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use envc_driver::{assumed, init, load};
use envc_error::{Error, Result};
use envc_runner::{Scope, Tasks, logins};
use envc_schema::agents::Agent;
use envc_schema::model::{Allow, CredentialSource, Environment};

use super::task::some_of;
use crate::{Failure, Machine, Project, Reporter};

const FILE: &str = "envc.kdl";
/// Ends the label of an assumed definition that has a login.
const WITH_LOGIN: &str = "-login";

#[derive(Clone, Copy)]
pub struct AgentChoice {
    pub agent: &'static Agent,
    /// Sign in with a subscription, even if there is an API key.
    pub login: bool,
}

impl AgentChoice {
    /// That of the named task or the latest here, if its definition was assumed.
    pub fn of_task(name: Option<&str>, machine: &Machine) -> Result<Option<Self>> {
        let (tasks, here) = (Tasks::open(&machine.state_folder()?)?, load::working_repository());
        // What is wrong with the task is told when it is resumed.
        let task = match name {
            Some(name) => tasks.find(name, &here.root, Scope::Anywhere).ok(),
            None => tasks.latest(&here.root, |_| true)?,
        };
        let choice = |label: &str| {
            let name = label.strip_suffix(WITH_LOGIN);
            Some(Self { agent: Agent::named(name.unwrap_or(label))?, login: name.is_some() })
        };
        Ok(task.as_ref().and_then(|task| task.assumed_label()).and_then(choice))
    }
}

/// The path that the definition at `path` is read as, if it is an assumed one.
pub(crate) fn assumed_place(path: &Path, machine: &Machine) -> Result<Option<PathBuf>> {
    let path = load::locate(&if path.is_dir() { path.join(FILE) } else { path.into() });
    if !envc_runner::assumed::may_be(&path) {
        return Ok(None);
    }
    Ok(Tasks::open(&machine.state_folder()?)?.assumed_place(&path))
}

impl<'a> Project<'a> {
    /// The environment of the nearest envc.kdl that has the agent. Failing that, its environment
    /// with the agent added, or what `init` would write. Those are saved in the state folder.
    pub fn for_agent(
        AgentChoice { agent, login }: AgentChoice,
        environment: Option<&str>,
        machine: &'a Machine,
        reporter: &'a dyn Reporter,
    ) -> Result<Self, Failure> {
        init::check_login(agent, login)?;
        let (here, repository) = (load::working_folder(), load::working_repository());
        let folders = here.ancestors().take_while(|folder| folder.starts_with(&repository.root));
        let found = folders.map(|it| it.join(FILE)).find(|path| path.symlink_metadata().is_ok());
        if found.is_none() && !repository.root.join(".git").exists() {
            let error = Error::input("an agent works on a clone, and this is no git repository");
            return Err(error.help("go to one, or run `git init` and make a commit").into());
        }
        let tasks = Tasks::open(&machine.state_folder()?)?;
        let is_kept = logins::is_kept(&tasks, agent.name);
        let lacks_key = machine.variable(agent.key).is_none();
        let may_fall_back = lacks_key && is_kept && agent.how_to_sign_in().is_some();
        let open = |place: &Path, name: &str, text: &str, login: bool| -> Result<Self, Failure> {
            let label = format!("{}{}", agent.name, if login { WITH_LOGIN } else { "" });
            let file = envc_runner::assumed::save(&tasks, place, name, &label, text)?;
            Self::open(&file, environment.or(Some(name)), machine, reporter)
        };

        let project = match found {
            None => {
                let login = login || may_fall_back;
                let text = init::for_agent(&repository, agent, login, reporter);
                let project = open(&repository.root.join(FILE), "agent", &text, login)?;
                let what = summary(project.selection.only_environment()?, agent);
                reporter.status("Assumed", &format!("{what}, since there is no {FILE}"));
                reporter.status("", &format!("it is in {}", project.selection.path.display()));
                let flag = if login { " --login" } else { "" };
                let keep = format!("`envc init --agent {}{flag}` writes it here", agent.name);
                reporter.status("", &format!("{keep}, to keep or change"));
                project
            }
            Some(place) => {
                let mut own = Self::open(&place, environment, machine, reporter)?;
                own.prefer(agent);
                let (chosen, sources) = (own.selection.only_environment()?, own.sources());
                let is_used = agent.is_used_by(chosen, sources);
                let has_login = chosen.logins.iter().any(|it| it.name == agent.name);
                // Where the definition names another key, no login stands in for it.
                let takes_usual_key =
                    !is_used || own.missing_keys(chosen).iter().any(|(_, key)| *key == agent.key);
                let login = !has_login && (login || (may_fall_back && takes_usual_key));
                if is_used && !login {
                    own
                } else {
                    let text = assumed::with_agent(chosen, sources, agent, login);
                    let (name, line) = (chosen.name.as_str(), agent.use_line(login));
                    let file = sources.name(&place);
                    reporter.status("Assumed", &format!("`{name}` of {file}, with `{line}`"));
                    reporter.status("", &"put that line in the environment to keep it");
                    open(&place, name, &text, login)?
                }
            }
        };
        let signs_in = project.selection.only_environment()?.logins.iter();
        let signs_in = signs_in.map(|it| it.name.as_str()).any(|name| name == agent.name);
        match agent.how_to_sign_in().filter(|_| signs_in) {
            Some(_) if is_kept => {
                let text = format!("your kept login; `envc logout {}` forgets it", agent.name);
                reporter.status("Using", &text);
            }
            Some(how) => reporter.status("Sign in", &format!("when {} starts: {how}", agent.name)),
            None => {}
        }
        Ok(project)
    }

    /// Chooses the environment that has `agent`, if only one does.
    fn prefer(&mut self, agent: &Agent) {
        let mut users = self.selection.chosen();
        users.retain(|each| agent.is_used_by(each, self.sources()));
        let only = users.first().filter(|_| users.len() == 1).map(|it| it.name.value.clone());
        if only.is_some() {
            self.selection.environment = only;
        }
    }

    /// The variables that shipped templates take their keys from, and that are not set.
    fn missing_keys<'e>(&self, environment: &'e Environment) -> Vec<(&'static Agent, &'e str)> {
        let mut missing = Vec::new();
        for credential in &environment.credentials {
            if let CredentialSource::Env(name) = &credential.from.value
                && let Some(agent) = Agent::at(credential.span, self.sources())
                && self.machine.variable(name).is_none()
            {
                missing.push((agent, name.as_str()));
            }
        }
        missing
    }

    /// Fails if an agent's API key is not set. A task finds that out only after its build.
    pub fn check_keys(&self) -> Result<(), Failure> {
        // No key would help with these.
        self.with_sources(|| self.selection.check_findings())?;
        let missing = self.missing_keys(self.selection.only_environment()?);
        let Some(&(agent, key)) = missing.first() else { return Ok(()) };
        let mut help = format!("set {key}; the agent never sees it");
        if agent.how_to_sign_in().is_some() && key == agent.key {
            help += &format!("\nor sign in with a subscription: `envc run {} --login`", agent.name);
        }
        let message = format!("{} needs an API key, and {key} is not set", agent.name);
        Err(Error::input(message).help(help).into())
    }

    /// What a task runs for the words after `--`. If they start with `-`, they are options for
    /// `agent`, or with none for the definition's `command`. Empty for that command as it is.
    pub fn command(&self, agent: Option<&Agent>, words: &[String]) -> Result<Vec<String>> {
        let are_options = words.first().is_some_and(|word| word.starts_with('-'));
        if !are_options && (!words.is_empty() || agent.is_none()) {
            return Ok(words.into());
        }
        let own = self.selection.only_environment()?.command.as_ref();
        let own = own.map_or(&[][..], |command| command.value.as_slice());
        let program = match agent {
            Some(agent) if !own.first().is_some_and(|it| Path::new(it).ends_with(agent.name)) => {
                vec![agent.name.to_owned()]
            }
            // A shell would take the options for its script's name, and drop them.
            None if own.is_empty() || own.get(1).is_some_and(|word| word == "-c") => {
                let error = Error::input("the environment has no program to give these options to");
                return Err(error.help("name the program first, as in: envc run -- ls -l"));
            }
            _ => own.to_vec(),
        };
        Ok([program.as_slice(), words].concat())
    }
}

fn summary(environment: &Environment, agent: &Agent) -> String {
    let locks = environment.image.dependencies.iter().map(|each| each.lock_file.path.as_str());
    let services = environment.services.iter().map(|service| service.name.as_str());
    let hosts = environment.network.allow.iter().filter_map(|allow| match &allow.value {
        Allow::Host(access) => Some(access.host.to_string()),
        Allow::Registry(_) => None,
    });
    let mut parts = vec![format!("Debian with {}", agent.name)];
    parts.extend(some_of(locks).map(|names| format!("the dependencies in {names}")));
    parts.extend(some_of(services));
    parts.extend(some_of(BTreeSet::from_iter(hosts)).map(|names| format!("access to {names}")));
    parts.join("; ")
}
