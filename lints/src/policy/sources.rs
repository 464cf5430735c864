//! Where an image's content comes from, and a policy's bound on that.

use envc_schema::Span;
use envc_schema::grants::Ability;
use envc_schema::model::*;

use super::unseen;
use crate::context::Context;
use crate::covers::covers;
use crate::finding::Hit;

pub(super) enum Origin {
    /// `None` if the address cannot be read.
    Address(Option<HostAccess>),
    /// An image's registry.
    Image(Option<HostAccess>),
    /// The machine's source for an ecosystem.
    Registry(Registry),
    /// What a build step may connect to.
    Step(Allow),
    /// A Dockerfile's `RUN`, which has an open network.
    Anywhere,
}

pub(super) fn origins(cx: &Context) -> Vec<(Span, Origin)> {
    let image = &cx.environment.image;
    let address = |url: &str| Origin::Address(HostAccess::of_url(url));
    let mut all = Vec::new();
    all.extend(image.repositories.iter().map(|it| (it.span, address(&format!("{}/*", it.url)))));
    all.extend(image.downloads.iter().map(|it| (it.span, address(&it.url))));
    all.extend(image.conda.first().map(|it| (it.span, Origin::Registry(Registry::Conda))));
    all.extend(image.tools.iter().map(|it| (it.span, Origin::Registry(it.registry))));
    all.extend(image.dependencies.iter().map(|it| (it.span, Origin::Registry(it.ecosystem))));
    let allowed = image.steps.iter().flat_map(|step| &step.value.allow);
    all.extend(allowed.map(|it| (it.span, Origin::Step(it.value.clone()))));
    let pulled = |reference: &str| Origin::Image(registry_of(reference));
    all.extend(image.cache.iter().map(|it| (it.span, pulled(&it.reference))));
    let Some(Container { build, features, remote_includes, .. }) = cx.container() else {
        all.extend(image.base.iter().filter_map(|base| match &base.value {
            Base::From(reference) => Some((base.span, pulled(reference))),
            Base::Distribution { .. } => None,
        }));
        return all;
    };
    all.extend(build.images.iter().map(|it| (it.span, pulled(&it.value))));
    all.extend(build.downloads.iter().map(|it| (it.span, address(&it.value.0))));
    all.extend(remote_includes.iter().map(|it| (it.span, address(&it.value))));
    for feature in features.iter().filter(|it| !it.reference.starts_with('.')) {
        let origin = match feature.reference.contains("://") {
            true => address(&feature.reference),
            false => Origin::Address(registry_of(&feature.reference)),
        };
        all.push((feature.span, origin));
    }
    let scripts = build.commands.iter().map(|it| it.span).chain(features.iter().map(|it| it.span));
    all.extend(scripts.take(1).map(|span| (span, Origin::Anywhere)));
    all
}

fn registry_of(reference: &str) -> Option<HostAccess> {
    let is_host = |first: &str| first.contains(['.', ':', '$']) || first == "localhost";
    let named = reference.split_once('/').filter(|(first, _)| is_host(first));
    let (host, name) = named.unwrap_or(("docker.io", reference));
    HostAccess::of_url(&format!("https://{host}/v2/{}/*", name.split([':', '@']).next()?))
}

/// `limit` is the policy's `sources`, or else its `egress`.
pub(super) fn outside(
    cx: &Context,
    policy: &Policy,
    limit: &[envc_schema::Spanned<Allow>],
) -> Vec<Hit> {
    let is_own_list = policy.sources.is_some();
    let list = if is_own_list { "sources" } else { "egress" };
    let mut hits = Vec::new();
    for (span, origin) in origins(cx) {
        let wanted = match origin {
            Origin::Image(_) if !policy.images.is_empty() => continue,
            // The machine chooses its registries, and `egress` judges a step as it does the agent.
            Origin::Registry(_) | Origin::Step(_) if !is_own_list => continue,
            Origin::Registry(kind) => Allow::Registry(kind),
            Origin::Step(allow) => allow,
            Origin::Address(Some(access)) | Origin::Image(Some(access)) => Allow::Host(access),
            Origin::Address(None) | Origin::Image(None) => {
                let message = format!("this address cannot be compared with the policy's `{list}`");
                hits.push(Hit::new(span, message).help("Write it out as a plain `https://` URL."));
                continue;
            }
            Origin::Anywhere => {
                let message = format!(
                    "this build has an open network, which the policy's `{list}` cannot bound"
                );
                hits.push(unseen(span, message));
                continue;
            }
        };
        let (subject, name) = match &wanted {
            Allow::Host(access) => (access.host.to_string(), format!("`{}`", access.host)),
            Allow::Registry(kind) => (kind.to_string(), format!("the {kind} registry")),
        };
        let wanted = Ability::Connect(wanted);
        if !limit.iter().any(|most| covers(&Ability::Connect(most.value.clone()), &wanted)) {
            let message = format!("the policy's `{list}` does not permit this content from {name}");
            hits.push(Hit::new(span, message).on(subject));
        }
    }
    hits
}
