//! What `lock` and `build` do with a definition once it has been read.

#[cfg(target_os = "linux")]
pub(crate) mod approval;
mod base;
#[cfg(target_os = "linux")]
pub(crate) mod building;
#[cfg(target_os = "linux")]
pub(crate) mod cache;
#[cfg(target_os = "linux")]
pub(crate) mod flags;
#[cfg(target_os = "linux")]
pub(crate) mod gateways;
#[cfg(target_os = "linux")]
mod inputs;
mod lock_file;
pub(crate) mod locking;
pub(crate) mod machine;
mod moves;
#[cfg(target_os = "linux")]
mod origin;
mod python;
pub(crate) mod request;
mod sources;
#[cfg(target_os = "linux")]
mod stages;
#[cfg(target_os = "linux")]
pub(crate) mod worker;

use std::io;
use std::path::{Path, PathBuf};

use envc_error::{Blame, Error};
use envc_lints::{Finding, Shortfall, Target};
use envc_schema::model::{Ecosystem, Environment, Severity};
use envc_schema::{Disk, FileId, Problem, Repository, Sources, Span};

use crate::load::{self, Checked};
use crate::terminal::{self, Exit};

/// Which environments a command is about.
#[derive(clap::Args)]
pub(crate) struct Selection {
    /// The definition, or a folder that has an envc.kdl
    #[arg(default_value = "envc.kdl")]
    file: PathBuf,
    /// Take only this environment of the file's
    #[arg(long, value_name = "NAME")]
    environment: Option<String>,
}

/// A definition that has been read and checked, and the chosen environments of it.
pub(crate) struct Subject<'a> {
    pub(crate) path: &'a Path,
    /// The file and its imports.
    pub(crate) files: &'a [FileId],
    names: Vec<&'a str>,
    pub(crate) chosen: Vec<&'a Environment>,
    pub(crate) findings: &'a [Finding],
    pub(crate) sources: &'a Sources,
}

impl<'a> Subject<'a> {
    /// For a command that takes one environment.
    #[cfg_attr(not(target_os = "linux"), expect(dead_code))]
    pub(crate) fn only_environment(&self) -> Result<&'a Environment, Error> {
        let [environment] = self.chosen[..] else {
            let names = Vec::from_iter(self.chosen.iter().map(|each| each.name.as_str()));
            return Err(Error::input("the file has several environments")
                .help(format!("pick one with --environment: {}", names.join(", "))));
        };
        Ok(environment)
    }

    /// The files that were read to check and build `environment`.
    #[cfg(target_os = "linux")]
    pub(crate) fn inputs(&self, environment: &Environment) -> Vec<PathBuf> {
        use envc_schema::model::Base;
        let image = &environment.image;
        let base_key = image.base.iter().filter_map(|base| {
            if let Base::Distribution { key, .. } = &base.value { key.as_ref() } else { None }
        });
        let keys = base_key.chain(image.repositories.iter().map(|repository| &repository.key));
        let keys = keys.chain(image.cache.iter().map(|cache| &cache.signer));
        let texts = self.files.iter().map(|file| self.sources.get(*file).path.as_path());
        texts
            .chain(keys.map(|key| key.absolute.as_path()))
            .flat_map(|path| [Path::to_owned(path), load::real_path(path)])
            .collect()
    }

    /// The definition's folder, those above it in the repository, and those of its npm lock files.
    fn project_folders(&self, environment: &Environment) -> Vec<PathBuf> {
        let all = environment.image.dependencies.iter();
        let locks = all.filter(|each| each.ecosystem == Ecosystem::Npm);
        let locks = locks.flat_map(|each| self.folders_above(&each.lock_file.absolute));
        self.folders_above(&load::locate(self.path)).into_iter().chain(locks).collect()
    }

    /// Within the repository, the nearest first.
    fn folders_above(&self, file: &Path) -> Vec<PathBuf> {
        let root = self.repository();
        let above = file.ancestors().skip(1).take_while(|folder| folder.starts_with(&root));
        above.map(Path::to_owned).collect()
    }

    /// The root of the definition's repository.
    pub(crate) fn repository(&self) -> PathBuf {
        let definition = load::locate(self.path);
        Repository::around(&Disk, definition.parent().unwrap_or(&definition)).root
    }
}

pub(crate) struct Failure {
    exit: Exit,
    problems: Vec<Problem>,
    details: Vec<String>,
}

impl Selection {
    /// For a definition that envc has written itself.
    #[cfg(target_os = "linux")]
    pub(crate) fn of(file: PathBuf) -> Self {
        Self { file, environment: None }
    }

    #[cfg(target_os = "linux")]
    pub(crate) fn is_usual_and_absent(&self) -> bool {
        self.file == Path::new("envc.kdl") && self.environment.is_none() && !self.file.exists()
    }

    /// Reads the definition, runs `command` on it, and reports what fails.
    pub(crate) fn run(&self, command: impl FnOnce(&Subject) -> Result<Exit, Failure>) -> Exit {
        self.run_for(None, command)
    }

    /// The findings then include what `target` does not enforce.
    pub(crate) fn run_for(
        &self,
        target: Option<Target>,
        command: impl FnOnce(&Subject) -> Result<Exit, Failure>,
    ) -> Exit {
        let mut sources = load::sources();
        let path = if self.file.is_dir() { self.file.join("envc.kdl") } else { self.file.clone() };
        if !path.exists() || path.extension().is_some_and(|extension| extension == "lock") {
            let problem = Problem::new(format!("there is no definition at {}", path.display()))
                .help(self.way_to_a_definition());
            return terminal::fail(&problem, &sources, Exit::Invalid);
        }
        let Checked { definition, findings } =
            load::check_file(&path, &load::Options::for_target(target), &mut sources);
        let human = terminal::human(&io::stderr(), &sources);
        if findings.iter().any(Finding::is_invalid_input) {
            terminal::tell(&human.findings(&findings));
            return Exit::Invalid;
        }
        let (environments, files) =
            definition.map(|each| (each.environments, each.files)).unwrap_or_default();
        if environments.iter().any(|each| each.container.is_some()) {
            let problem = Problem::new("only a KDL definition can be locked or built")
                .help("`envc check` and `envc diff` take this file");
            return terminal::fail(&problem, &sources, Exit::Invalid);
        }
        let names: Vec<_> = environments.iter().map(|each| each.name.as_str()).collect();
        let is_chosen =
            |each: &&Environment| self.environment.as_ref().is_none_or(|name| *each.name == *name);
        let chosen: Vec<_> = environments.iter().filter(is_chosen).collect();
        let outcome = match chosen.is_empty() {
            true => Err(self.nothing_chosen(&names).into()),
            false => command(&Subject {
                path: &path,
                files: &files,
                names,
                chosen,
                findings: &findings,
                sources: &sources,
            }),
        };
        outcome.unwrap_or_else(|failure| failure.report(&sources))
    }

    fn way_to_a_definition(&self) -> String {
        if self.file != Path::new("envc.kdl") {
            return "name the definition, or the folder that has its envc.kdl\n--environment picks an environment in it, and a command to run goes after `--`".into();
        }
        let here = load::real_path(Path::new("."));
        let root = Repository::around(&Disk, &here).root;
        let mut above = here.ancestors().take_while(|folder| folder.starts_with(&root));
        match above.position(|folder| folder.join(&self.file).exists()) {
            Some(depth) => {
                format!("name the one above this folder: {}envc.kdl", "../".repeat(depth))
            }
            None => "`envc init` writes one; or name a definition that is elsewhere".into(),
        }
    }

    fn nothing_chosen(&self, names: &[&str]) -> Error {
        let path = self.file.display();
        match self.environment.as_ref().filter(|_| !names.is_empty()) {
            Some(name) => Error::input(format!("{path} has no environment `{name}`"))
                .help(format!("it has: {}", names.join(", "))),
            None => {
                Error::input(format!("{path} has no environment")).help("name a file that has one")
            }
        }
    }
}

impl Failure {
    fn report(self, sources: &Sources) -> Exit {
        let human = terminal::human(&io::stderr(), sources);
        let reports = self
            .problems
            .iter()
            .map(|problem| human.problem(Severity::Error, problem, &self.details));
        terminal::tell(&reports.collect::<Vec<_>>().join("\n"));
        self.exit
    }

    pub(crate) fn mistakes(problems: Vec<Problem>) -> Self {
        Self { exit: Exit::Invalid, problems, details: Vec::new() }
    }

    pub(crate) fn with_exit(self, exit: Exit) -> Self {
        Self { exit, ..self }
    }

    /// For what no waiver can accept.
    #[cfg_attr(not(target_os = "linux"), expect(dead_code))]
    pub(crate) fn unless_taken_by(target: Target, environment: &Environment) -> Result<(), Self> {
        let problem = |Shortfall { span, message, help }| {
            Problem::at(span, format!("target-cannot-enforce: {message}")).help(help)
        };
        let problems = Vec::from_iter(target.refusals(environment).into_iter().map(problem));
        if problems.is_empty() {
            return Ok(());
        }
        Err(Self::mistakes(problems).with_exit(Exit::Findings))
    }

    /// Points at the line of `environment` that the error is about, if there is one.
    pub(crate) fn in_environment(error: Error, environment: &Environment) -> Self {
        let span =
            error.subject.as_deref().and_then(|subject| request::place_of(subject, environment));
        Self::at(error, span)
    }

    pub(crate) fn at(
        Error { blame, message, details, help, .. }: Error,
        span: Option<Span>,
    ) -> Self {
        let exit = if blame == Blame::Input { Exit::Invalid } else { Exit::Outside };
        Self { exit, problems: vec![Problem { span, help, ..Problem::new(message) }], details }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::at(error, None)
    }
}

pub(crate) fn report(error: Error) -> Exit {
    Failure::from(error).report(&Sources::default())
}

pub(crate) fn warn(text: &String) {
    terminal::warn(&Problem::new(text), &Sources::default());
}
