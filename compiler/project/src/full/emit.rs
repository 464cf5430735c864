//! Writes the files that another runtime starts an environment from.

mod containers;
mod images;

use std::path::{Path, PathBuf};

pub use containers::label;
use envc_driver::Selection;
use envc_error::Error;
use envc_lints::{Finding, Target};
use envc_pipeline::{Builder, output_folder, placed};
use envc_schema::Problem;
use envc_targets::Form;

use crate::{ArtifactKind, BuildOptions, Failure, Project};

#[derive(Clone, Copy, PartialEq)]
pub enum Emitter {
    Compose,
    Devcontainer,
    Kubernetes,
    Firecracker,
}

pub struct EmitOptions<'a> {
    pub runtime: Emitter,
    pub out: &'a Path,
    /// The repository to push the images to.
    pub push: Option<&'a str>,
    /// The task's name. Like `runtime_class`, it must be a [`label`].
    pub task: Option<&'a str>,
    pub runtime_class: Option<&'a str>,
    /// The definition's, if empty.
    pub command: &'a [String],
    pub build: BuildOptions<'a>,
}

impl Project<'_> {
    /// Gives the paths that it wrote.
    pub fn emit(&self, options: &EmitOptions) -> Result<Vec<PathBuf>, Failure> {
        let target = match options.runtime {
            Emitter::Compose => Target::COMPOSE,
            Emitter::Devcontainer => Target::DEVCONTAINER,
            Emitter::Kubernetes => Target::KUBERNETES,
            Emitter::Firecracker => Target::FIRECRACKER,
        };
        options.check()?;
        // The rules run again, since they now know the target.
        let (Selection { path, environment, .. }, mut for_target) =
            (&self.selection, self.machine.check_options());
        for_target.target = Some(target);
        let selection = Selection::open(path, environment.as_deref(), &for_target)?;
        let project = Project { selection, ..*self };
        let name = &project.selection.only_environment()?.name;
        project.with_sources(|| project.selection.check_target(target))?;
        let paths = project.with_builder(options.build, |builder| {
            let folder = output_folder(options.out)?;
            match options.runtime {
                Emitter::Firecracker => Ok(vec![firecracker(&builder, &folder)?]),
                _ => containers::emit(&project, options, &builder, &folder),
            }
        })?;
        project.warn_of_what_is_left_out(name);
        Ok(paths)
    }

    fn warn_of_what_is_left_out(&self, environment: &String) {
        let own = self.findings().iter().filter(|it| it.environments.contains(environment));
        let all = own.flat_map(Finding::with_related);
        for finding in all.filter(|finding| finding.rule.id == "target-cannot-enforce") {
            let problem = Problem::at(finding.span, &finding.message);
            self.reporter
                .warning(&Problem { help: finding.help.clone(), ..problem }, self.sources());
        }
    }
}

impl EmitOptions<'_> {
    fn check(&self) -> Result<(), Error> {
        for name in self.task.iter().chain(&self.runtime_class) {
            label(name)
                .map_err(|help| Error::input(format!("`{name}` is not a name")).help(help))?;
        }
        let is_vm = self.runtime == Emitter::Firecracker;
        let is_cluster = self.runtime == Emitter::Kubernetes;
        let takes_no_command = is_vm || self.runtime == Emitter::Devcontainer;
        let unused = [
            ("--push", self.push.is_some() && is_vm),
            ("--task", self.task.is_some() && is_vm),
            ("--runtime-class", self.runtime_class.is_some() && !is_cluster),
            ("a command", !self.command.is_empty() && takes_no_command),
        ];
        let Some((name, _)) = unused.iter().find(|(_, is_unused)| *is_unused) else {
            return Ok(());
        };
        Err(Error::input(format!("this runtime has no use for {name}")).help("leave it out"))
    }
}

fn firecracker(builder: &Builder, folder: &Path) -> Result<PathBuf, Failure> {
    let built = builder.build(&[ArtifactKind::Machine(Form::Vm)])?;
    let (vm, environment) = (&built[0].machine(Form::Vm).0, built[0].environment);
    envc_targets::emit_firecracker(vm, environment, folder, builder.store)
        .map_err(|error| placed(error, environment))
}
