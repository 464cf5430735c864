//! From an error's subject to the line of the definition that it is about.

use envc_driver::Failure;
use envc_error::Error;
use envc_schema::Span;
use envc_schema::model::Environment;

/// Points at the line of `environment` that the error is about, if there is one.
pub fn placed(error: Error, environment: &Environment) -> Failure {
    let span = error.subject.as_deref().and_then(|subject| place_of(subject, environment));
    Failure::at(error, span)
}

/// The line that an error's subject comes from.
pub(crate) fn place_of(subject: &str, environment: &Environment) -> Option<Span> {
    let image = &environment.image;
    let package = image
        .apt
        .iter()
        .find(|package| package.name == subject || envc_apt::requirement(package) == subject);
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
