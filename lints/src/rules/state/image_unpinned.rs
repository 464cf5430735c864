use crate::rules::prelude::*;

pub(crate) const RULE: Rule = Rule {
    id: "image-unpinned",
    severity: Warning,
    properties: &[Property::EveryService, Property::GrantsNothing],
    summary: "An image is named by a tag, which can move",
    why: "Whoever controls the tag decides what the next build runs, with no change for anyone to \
        review.",
    fix: "Add `@sha256:…` to the reference.",
    container_fix: ContainerFix::Same,
    details: "Covers `from`, `image`, `FROM` and `COPY --from`. In KDL the lock pins the image, \
        and this is a note until a lock is written. A distribution such as `debian trixie` is not \
        reported, because `build` pins its packages in the lock. A name that is filled in later, \
        such as `${IMAGE}`, is a note. So is a tag other than `latest` in a Kubernetes manifest, \
        where the tool that deploys it often sets the digest, or in a Dockerfile on its own.",
    cases: r#"
        note: image { from "registry.example/base:stable" }
        warning: image { from "registry.example/base:stable" }
            --- locked archive "main" date="2030-06-01T00:00:00Z"
        warning: devcontainer: "image": "registry.example:5000/dev"
        warning: service: image: postgres:17
        note: service: image: IMAGE_PLACEHOLDER
        warning: dockerfile: FROM scratch
            COPY --from=registry.example/tool:latest /tool /tool
        note: dockerfile: FROM registry.example/base:3.13
        passes: image { debian trixie }
        passes: image { from "registry.example/base:stable" }
            --- locked base "registry.example/base:stable" date="2030-06-01T00:00:00Z" size=1 sha256="0000000000000000000000000000000000000000000000000000000000000000"
        passes: devcontainer: "image": "registry.example/dev:1@sha256:0000000000000000000000000000000000000000000000000000000000000000"
        passes: service: image: sha256:0000000000000000000000000000000000000000000000000000000000000000
        passes: service: image: shop
            build: .
            --- Dockerfile
            FROM scratch
        passes: dockerfile: FROM scratch AS base
            FROM base
    "#,
    check,
};

fn check(cx: &Context, hits: &mut Vec<Hit>) {
    let is_locked = |reference: &String| {
        let bases = cx.locked().flat_map(|entry| &entry.base);
        let pinned = bases.filter(|base| base.reference == *reference).count();
        // One platform's digest does not pin another's.
        pinned >= cx.environment.image.platforms.len().max(1)
    };
    let base = cx.environment.image.base.iter().filter(|_| cx.container().is_none());
    let base = base.filter_map(|base| match &base.value {
        Base::From(reference) if !is_locked(reference) => Some(base.span.with(reference.clone())),
        _ => None,
    });
    let is_early = cx.container().is_none() && cx.services.lock.is_none();
    let tags_suffice = [ContainerFormat::Kubernetes, ContainerFormat::Dockerfile]
        .into_iter()
        .any(|it| cx.is_from(it));
    for image in base.chain(cx.each(|container| &container.build.images).iter().cloned()) {
        // An engine's id for an image is a digest too.
        let is_id = image.strip_prefix("sha256:").is_some_and(|hex| hex.len() == 64);
        if !image.contains("@sha256:") && !is_id {
            let hit = Hit::new(image.span, format!("the image `{}` has no digest", image.value))
                .on(&image.value);
            let is_note = is_early
                || is_stand_in(&image.value)
                || (tags_suffice && has_version(&image.value));
            hits.push(hit.about(Topic::Inputs).severity(if is_note { Note } else { Warning }));
        }
    }
}

/// A real name has no capitals before its tag.
fn is_stand_in(image: &str) -> bool {
    let name = image.split(':').next().unwrap_or(image);
    name.contains(|c: char| c == '$' || c.is_ascii_uppercase())
}

fn has_version(image: &str) -> bool {
    image.rsplit_once(':').is_some_and(|(_, tag)| tag != "latest" && !tag.contains('/'))
}
