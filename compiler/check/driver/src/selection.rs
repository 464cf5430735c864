//! A definition that has been read and checked, and the environments of it that a command is about.

mod locked;
pub(crate) mod widening;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use envc_error::Error;
use envc_lints::{Finding, Policies, Shortfall, Target};
use envc_reporter::Reporter;
use envc_schema::imports::Import;
use envc_schema::model::{Base, Definition, Environment, Severity};
use envc_schema::{Disk, FileId, Files, Problem, Repository, Sources, Spanned};

use crate::assumed::Placed;
use crate::load::{self, Options};
use crate::{Failure, FailureKind, identity, policies};

pub struct Selection {
    pub path: PathBuf,
    /// Where the file is read as being, if it is an assumed one.
    place: Option<PathBuf>,
    /// With none, every environment is chosen.
    pub environment: Option<String>,
    pub findings: Vec<Finding>,
    pub sources: Arc<Sources>,
    /// Those in force.
    pub policies: Policies,
    /// The file and its imports.
    files: Vec<FileId>,
    imports: Vec<Spanned<Import>>,
    environments: Vec<Environment>,
}

impl Selection {
    /// `file` is a definition, or a folder that has an envc.kdl.
    pub fn open(
        file: &Path,
        environment: Option<&str>,
        options: &Options,
    ) -> Result<Self, Failure> {
        Self::open_as(file, None, environment, options)
    }

    /// With a `place`, the file is read as if it were there, under that repository's policy.
    pub fn open_as(
        file: &Path,
        place: Option<PathBuf>,
        environment: Option<&str>,
        options: &Options,
    ) -> Result<Self, Failure> {
        let path = if file.is_dir() { file.join("envc.kdl") } else { file.into() };
        if !path.exists() || path.extension().is_some_and(|extension| extension == "lock") {
            let problem = Problem::new(format!("there is no definition at {}", path.display()));
            return Err(problem.help(how_to_name_a_definition(file)).into());
        }
        let mut sources = load::sources();
        let real = load::locate(&path);
        let placed = place.as_deref().map(|place| Placed { file: &real, place });
        let disk: &dyn Files = match &placed {
            Some(placed) => placed,
            None => &Disk,
        };
        let checked = load::check(disk, place.as_deref().unwrap_or(&path), options, &mut sources);
        let findings = checked.judgement.findings;
        if findings.iter().any(Finding::is_invalid_input) {
            return Err(Failure::of_findings(FailureKind::Input, findings).within(sources));
        }
        let Definition { environments, files, imports, .. } =
            checked.definition.unwrap_or_default();
        if environments.iter().any(|each| each.container.is_some() || each.agent.is_some()) {
            let problem = Problem::new("only a KDL definition can be locked or built");
            return Err(problem.help("`envc check` and `envc diff` take this file").into());
        }
        let located = place.clone().unwrap_or(real);
        let repository = Repository::around(&Disk, located.parent().unwrap_or(&located));
        let read = policies::read(&policies::find(&repository, options), &repository, &mut sources);
        let policies =
            read.map_err(|all| Failure::new(FailureKind::Input, all).within(sources.clone()))?;
        let policies = identity::named(policies, &repository, options);
        let (environment, sources) = (environment.map(Into::into), sources.into());
        let selection = Self {
            path,
            place,
            environment,
            findings,
            sources,
            policies,
            files,
            imports,
            environments,
        };
        if selection.chosen().is_empty() {
            return Err(selection.nothing_chosen(file).into());
        }
        Ok(selection)
    }

    /// Those of all the file's environments, chosen or not.
    pub fn names(&self) -> Vec<&str> {
        self.environments.iter().map(|each| each.name.as_str()).collect()
    }

    /// Never empty.
    pub fn chosen(&self) -> Vec<&Environment> {
        let is_chosen =
            |each: &&Environment| self.environment.as_ref().is_none_or(|name| *each.name == *name);
        self.environments.iter().filter(is_chosen).collect()
    }

    /// For a command that takes one environment.
    pub fn only_environment(&self) -> Result<&Environment, Error> {
        let [environment] = self.chosen()[..] else {
            return Err(Error::input("the file has several environments")
                .help(format!("pick one with --environment: {}", self.names().join(", "))));
        };
        Ok(environment)
    }

    /// Fails if a chosen environment has a finding that stops a build.
    pub fn check_findings(&self) -> Result<(), Failure> {
        let chosen = self.chosen();
        let stops = |finding: &&Finding| chosen.iter().any(|each| finding.stops_build(&each.name));
        let stopping = Vec::from_iter(self.findings.iter().filter(stops).cloned());
        if !stopping.is_empty() {
            return Err(Failure::of_findings(FailureKind::Refused, stopping));
        }
        Ok(())
    }

    /// The same, and it says so if there are warnings.
    pub fn check(&self, reporter: &dyn Reporter) -> Result<(), Failure> {
        self.check_findings()?;
        // `envc check` knows no target, so it would not show those.
        let mut others = self.findings.iter().filter(|it| it.rule.id != "target-cannot-enforce");
        if others.any(|finding| finding.severity >= Severity::Warning) {
            reporter.status("Checked", &"with warnings; `envc check` shows them");
        }
        Ok(())
    }

    /// Fails if a chosen environment asks `target` for what no waiver can excuse it from.
    pub fn check_target(&self, target: Target) -> Result<(), Failure> {
        let problem = |Shortfall { span, message, topic, .. }| {
            Problem::at(span, format!("target-cannot-enforce: {message}")).help(topic.help)
        };
        let refusals = self.chosen().into_iter().flat_map(|each| target.refusals(each));
        let problems = Vec::from_iter(refusals.map(problem));
        if problems.is_empty() { Ok(()) } else { Err(Failure::new(FailureKind::Refused, problems)) }
    }

    /// The files that were read to check and build `environment`.
    pub fn inputs(&self, environment: &Environment) -> Vec<PathBuf> {
        let image = &environment.image;
        let base_key = image.base.iter().filter_map(|base| {
            if let Base::Distribution { key, .. } = &base.value { key.as_ref() } else { None }
        });
        let keys = base_key.chain(image.repositories.iter().map(|repository| &repository.key));
        let keys = keys.chain(image.cache.iter().map(|cache| &cache.signer));
        let texts = self.files.iter().map(|file| self.sources.get(*file).path.as_path());
        let imports = self.policies.project.iter().flat_map(|policy| &policy.imports);
        texts
            .chain(imports.flat_map(|import| &import.inputs).map(PathBuf::as_path))
            .chain(keys.map(|key| key.absolute.as_path()))
            .flat_map(|path| [Path::to_owned(path), load::real_path(path)])
            .collect()
    }

    /// The definition's absolute path.
    pub fn definition(&self) -> PathBuf {
        load::locate(&self.path)
    }

    /// The absolute path that the definition's own paths start from.
    pub fn place(&self) -> PathBuf {
        self.place.clone().unwrap_or_else(|| self.definition())
    }

    /// The root of the definition's repository.
    pub fn repository(&self) -> PathBuf {
        let definition = self.place();
        Repository::around(&Disk, definition.parent().unwrap_or(&definition)).root
    }

    /// The definition as it was read, with only these environments.
    fn with_only(&self, environments: Vec<Environment>) -> Definition {
        let (files, imports) = (self.files.clone(), self.imports.clone());
        Definition { environments, files, imports, ..Definition::default() }
    }

    fn nothing_chosen(&self, file: &Path) -> Error {
        let (path, names) = (file.display(), self.names());
        match self.environment.as_ref().filter(|_| !names.is_empty()) {
            Some(name) => Error::input(format!("{path} has no environment `{name}`"))
                .help(format!("it has: {}", names.join(", "))),
            None => {
                Error::input(format!("{path} has no environment")).help("name a file that has one")
            }
        }
    }
}

fn how_to_name_a_definition(file: &Path) -> String {
    if file != Path::new("envc.kdl") {
        return "name the definition, or the folder that has its envc.kdl\n--environment picks an environment in it, and a command to run goes after `--`".into();
    }
    let (here, root) = (load::working_folder(), load::working_repository().root);
    let mut above = here.ancestors().take_while(|folder| folder.starts_with(&root));
    match above.position(|folder| folder.join(file).exists()) {
        Some(depth) => format!("name the one above this folder: {}envc.kdl", "../".repeat(depth)),
        None => "`envc init` writes one; or name a definition that is elsewhere\nan agent needs none, as in: envc run claude".into(),
    }
}
