//! Gathers what the files for Compose, a devcontainer and Kubernetes are made from.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufRead, Read};
use std::path::{Path, PathBuf};

use envc_driver::{load, slug};
use envc_emit::{CERTIFICATES, Compose, EmittedTask, Kubernetes, PROXY_PORT};
use envc_error::{Context, Error, Result};
use envc_pipeline::{Builder, GuestSources};
use envc_runner::sidecar::{self, Located};
use envc_schema::Disk;
use envc_schema::model::{Environment, Platform, Registry};
use envc_store::check_replaceable;
use envc_targets::Image;

use super::{EmitOptions, Emitter, images};
use crate::{Failure, Machine, Project};

const LONGEST_LABEL: usize = 48;
const HEADING: &str = "Written by `envc emit`.";

pub(super) fn emit(
    project: &Project,
    options: &EmitOptions,
    builder: &Builder,
    folder: &Path,
) -> Result<Vec<PathBuf>, Failure> {
    let Builder { selection, store, reporter, .. } = *builder;
    let (environment, repository) = (selection.only_environment()?, selection.repository());
    let names: &[_] = match options.runtime {
        Emitter::Kubernetes => &["task.yaml"],
        Emitter::Devcontainer => &["compose.yaml", "devcontainer.json"],
        _ => &["compose.yaml"],
    };
    let paths = Vec::from_iter(names.iter().map(|name| folder.join(name)));
    paths.iter().try_for_each(|path| check_replaceable(path, has_heading))?;
    check_replaceable(&folder.join(images::LOCK), images::is_sidecar_lock)?;
    let written = [&paths[..], &[folder.join(images::LOCK)]].concat();
    if options.runtime == Emitter::Devcontainer && environment.workspace.at.contains("${") {
        let error =
            Error::input("devcontainer.json cannot hold `${` as text").help("choose another `at=`");
        return Err(Failure::at(error, Some(environment.workspace.at.span)));
    }
    let located = sidecar::locate(environment, &repository)?;
    if located.first_commit.is_empty() {
        reporter.warn("no task can start until the workspace is a git repository with a commit");
    }

    let (locked, image) = builder.native()?;
    let GuestSources { registries, variables: pointers, files } =
        locked.guest_sources(&environment.network.allow)?;
    let sources = public(registries, reporter);
    let ids = (image.rootfs.account.uid, image.rootfs.account.gid);
    let sidecar = images::sidecar(project, ids, options.build, folder, store)?;
    let reference = |image: &Image| match (options.push, options.runtime) {
        (Some(repository), _) => images::pushed(image, repository, builder),
        (None, Emitter::Kubernetes) => images::unpushed(image, store, reporter),
        (None, _) => images::in_docker(image, store, reporter),
    };
    let inputs = selection.inputs(environment).into_iter().collect::<BTreeSet<_>>();
    let inputs = inputs.iter().filter_map(|path| path.strip_prefix(&located.folder).ok());
    let (out, name) = (load::real_path(folder), &project_name(&repository, environment, &located));
    let command =
        if options.command.is_empty() { image.process().1 } else { options.command.into() };
    let task = EmittedTask {
        environment,
        project: name,
        name: options.task.unwrap_or(name),
        out: out.strip_prefix(&located.folder).ok().and_then(Path::to_str),
        image: &reference(&image)?,
        sidecar: &reference(&sidecar)?,
        ids,
        command: &command,
        preamble: &(write_client_settings() + &envc_runner::preamble(environment)),
        variables: &variables(environment, options.runtime, pointers),
        sources: &sources,
        source_files: &files,
        prefix: &located.prefix,
        inputs: &Vec::from_iter(inputs.map(|path| path.to_string_lossy().into_owned())),
    };
    let write = |path: &Path, text: String| {
        envc_store::replace(path, text.as_bytes())
            .could_not(format_args!("write {}", path.display()))
    };
    if options.runtime == Emitter::Kubernetes {
        let (architecture, runtime_class) = (Platform::HOST.architecture(), options.runtime_class);
        write(&paths[0], Kubernetes { task: &task, architecture, runtime_class }.text())?;
        return Ok(written);
    }
    let from_out = |path: &Path| relative(&out, path, &repository);
    let compose = Compose {
        task: &task,
        repository: &from_out(&repository),
        git_folder: &from_out(&located.git_folder),
        head: &located.head,
        findings: &[],
        is_for_editor: options.runtime == Emitter::Devcontainer,
    };
    write(&paths[0], compose.text())?;
    paths[1..].iter().try_for_each(|path| write(path, compose.devcontainer()))?;
    let findings = &findings_in(&paths[paths.len() - 1], project.machine);
    write(&paths[0], Compose { findings, ..compose }.text())?;
    Ok(written)
}

fn has_heading(file: File) -> io::Result<bool> {
    let first = io::BufReader::new(file.take(200)).split(b'\n').next().transpose()?;
    Ok(first.is_some_and(|line| String::from_utf8_lossy(&line).contains(HEADING)))
}

/// Shell lines for the agent's start.
fn write_client_settings() -> String {
    let line = |it: envc_gateway::ClientSettings| {
        format!("echo {} >{}\n", envc_schema::shell_quoted(it.text.trim_end()), it.path)
    };
    envc_gateway::client_settings(CERTIFICATES).map(line).concat()
}

/// As under `envc run`, the definition's own `env` wins over all but the placeholders.
fn variables(
    environment: &Environment,
    runtime: Emitter,
    pointers: Vec<(String, String)>,
) -> Vec<(String, String)> {
    let host = if runtime == Emitter::Kubernetes { "127.0.0.1" } else { "gateway" };
    let clients =
        envc_gateway::client_variables(&format!("{host}:{PROXY_PORT}"), Some(CERTIFICATES));
    let settings = envc_gateway::client_settings(CERTIFICATES).map(|it| (it.variable, it.path));
    let usual = [sidecar::identity(), pointers, clients, settings.into()].concat().into_iter();
    let usual = usual.filter(|(name, _)| environment.env.iter().all(|own| own.name != *name));
    let placeholders =
        environment.run_credentials().flat_map(|each| envc_gateway::placeholders(each));
    usual.chain(placeholders).collect::<std::collections::BTreeMap<_, _>>().into_iter().collect()
}

/// The sources without their logins, which no emitted file may hold.
fn public(
    registries: sidecar::Registries,
    reporter: &dyn envc_reporter::Reporter,
) -> Vec<(Registry, Vec<String>)> {
    let source = |(kind, mut addresses): (Registry, Vec<url::Url>)| {
        if addresses.iter().any(envc_fetch::has_login) {
            reporter.warn(&format!(
                "the login of this machine's {kind} source is left out of the emitted files; if the \
                 source needs it, `inject` it as a credential"
            ));
        }
        addresses.iter_mut().for_each(|url| envc_fetch::set_login(url, "", ""));
        (kind, addresses.into_iter().map(String::from).collect())
    };
    registries.into_iter().map(source).collect()
}

/// Each as its service and its rule.
fn findings_in(emitted: &Path, machine: &Machine) -> Vec<(String, &'static str)> {
    let checked =
        load::check(&Disk, emitted, &machine.check_options(), &mut load::sources()).judgement;
    let mut all = Vec::new();
    for finding in &checked.findings {
        for rule in finding.with_related().map(|each| each.rule.id) {
            all.extend(finding.environments.iter().map(|service| (service.clone(), rule)));
        }
    }
    all
}

/// Within the repository, so that the file works in every checkout.
fn relative(from: &Path, to: &Path, repository: &Path) -> String {
    let (Ok(from), Ok(to)) = (from.strip_prefix(repository), to.strip_prefix(repository)) else {
        return to.to_string_lossy().into();
    };
    let up =
        if from == Path::new("") { "./".into() } else { "../".repeat(from.components().count()) };
    format!("{up}{}", to.display()).trim_end_matches('/').into()
}

/// Two repositories with one folder name must not share volumes or a Secret.
fn project_name(repository: &Path, environment: &Environment, located: &Located) -> String {
    let folder = repository.file_name().unwrap_or_default().to_string_lossy();
    let name = slug(&format!("{folder}-{}-{:.6}", environment.name.value, located.first_commit));
    name[name.len().saturating_sub(LONGEST_LABEL)..].trim_start_matches('-').into()
}

/// What Compose, Kubernetes and git all take as a name.
pub fn label(text: &str) -> Result<String, String> {
    let is_word = |word: &str| {
        !word.is_empty() && word.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9'))
    };
    match text.len() <= LONGEST_LABEL && text.split('-').all(is_word) {
        true => Ok(text.into()),
        false => Err(format!(
            "use up to {LONGEST_LABEL} lower-case letters and digits, with `-` between words"
        )),
    }
}
