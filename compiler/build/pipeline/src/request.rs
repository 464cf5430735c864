//! From the model to what the resolver takes.

use envc_apt::{Keyring, Repository, Request, Suite};
use envc_driver::Failure;
use envc_error::Error;
use envc_fetch::Address;
use envc_schema::model::{AptPackage, Base, Environment, Platform, RepositoryFile};
use envc_schema::{Disk, Files, Problem, Span, Spanned};

const LARGEST_KEY_FILE: usize = 4 << 20;

pub(crate) fn platforms(environment: &Environment) -> Vec<Platform> {
    let written: Vec<_> =
        environment.image.platforms.iter().map(|platform| platform.value).collect();
    if written.is_empty() { vec![Platform::HOST] } else { written }
}

pub(crate) fn request(
    environment: &Environment,
    platform: Platform,
) -> Result<Request, Vec<Problem>> {
    let image = &environment.image;
    let mut problems = Vec::new();
    let (suite, key) = match image.base.as_deref() {
        Some(Base::Distribution { suite, key, .. }) => (Suite::named(suite), key.as_ref()),
        Some(Base::From(_)) => (Some(Suite::UNKNOWN), None),
        None => {
            let problem =
                Problem::at(environment.name.span, "this environment has no base to build on");
            problems.push(problem.help("add `image { debian trixie }`"));
            (None, None)
        }
    };
    let mut read_key = |file| keyring(file).map_err(|problem| problems.push(problem)).ok();
    let key = key.and_then(&mut read_key);
    let repositories = image.repositories.iter().filter_map(|repository| {
        Some(Repository {
            key: read_key(&repository.key)?,
            address: Address::parse(&repository.url)?,
            suite: repository.suite.clone(),
            components: repository.components.iter().cloned().collect(),
        })
    });
    let repositories: Vec<_> = repositories.collect();
    if problems.is_empty() && repositories.len() < image.repositories.len() {
        let bad = image
            .repositories
            .iter()
            .filter(|repository| Address::parse(&repository.url).is_none());
        problems.extend(bad.map(|bad| {
            Problem::at(bad.span, "this address is not a URL").help("check its spelling")
        }));
    }
    let packages = image.apt.iter().map(|package| requirement(package)).collect();
    let base = if let Some(Base::From(image)) = image.base.as_deref() {
        Some(image.clone())
    } else {
        None
    };
    let suite = suite.filter(|_| problems.is_empty()).ok_or(problems)?;
    Ok(Request { suite, key, repositories, packages, architecture: platform.architecture(), base })
}

/// Points at the line of `environment` that the error is about, if there is one.
pub fn placed(error: Error, environment: &Environment) -> Failure {
    let span = error.subject.as_deref().and_then(|subject| place_of(subject, environment));
    Failure::at(error, span)
}

/// The line that an error's subject comes from.
pub(crate) fn place_of(subject: &str, environment: &Environment) -> Option<Span> {
    let image = &environment.image;
    let package =
        image.apt.iter().find(|package| package.name == subject || requirement(package) == subject);
    let repository = image
        .repositories
        .iter()
        .find(|repository| repository.url == subject.trim_end_matches('/'));
    let conda = image.conda.iter().find(|spec| spec.value == subject);
    let tool = image.tools.iter().find(|tool| tool.name == subject);
    let node =
        || environment.written.iter().find(|node| node.value == subject).map(|node| node.span);
    let user = (environment.user.name == subject).then_some(environment.user.span);
    package
        .map(|package| package.span)
        .or(repository.map(|repository| repository.span))
        .or(conda.map(|spec| spec.span))
        .or(tool.map(|tool| tool.span))
        .or(user)
        .or_else(node)
}

fn requirement(AptPackage { name, version }: &AptPackage) -> String {
    version.as_ref().map_or_else(|| name.clone(), |version| format!("{name}={version}"))
}

fn keyring(file: &Spanned<RepositoryFile>) -> Result<Keyring, Problem> {
    let refuse = |why: String| {
        Problem::at(file.span, format!("`{}` {why}", file.path))
            .help("save the repository's public key there, as from `gpg --export --armor`")
    };
    let bytes = Disk
        .read_whole(&file.absolute, LARGEST_KEY_FILE)
        .map_err(|error| refuse(format!("cannot be read: {error}")))?;
    let as_text = || Keyring::parse(envc_schema::decode(&bytes).ok()?.as_bytes());
    Keyring::parse(&bytes)
        .or_else(as_text)
        .ok_or_else(|| refuse("holds no OpenPGP public key".into()))
}
