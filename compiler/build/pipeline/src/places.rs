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
    let mut packages = image.apt.iter();
    let package = packages.find(|it| it.name == subject || envc_apt::requirement(it) == subject);
    let repository = image.repositories.iter().find(|it| it.url == subject.trim_end_matches('/'));
    let places = [
        package.map(|package| package.span),
        repository.map(|repository| repository.span),
        image.conda.iter().find(|spec| spec.value == subject).map(|spec| spec.span),
        image.tools.iter().find(|tool| tool.name == subject).map(|tool| tool.span),
        (environment.user.name == subject).then_some(environment.user.span),
        environment.written.iter().find(|node| node.value == subject).map(|node| node.span),
    ];
    places.into_iter().flatten().next()
}
