use crate::rules::prelude::*;

pub(crate) const RULE: Rule = Rule {
    id: "shared-writable-cache",
    severity: Warning,
    properties: &[],
    summary: "A package or build cache is shared and writable",
    why: "Tools trust their cache. One task can plant a package there that a later task, or your \
        own build, then runs.",
    fix: "Put dependencies in the image with `dependencies`, or mount the cache read-only.",
    container_fix: ContainerFix::All(
        "Install dependencies when the image is built, or mount the cache read-only.",
    ),
    details: "Reported for a writable mount at the place of a cache in the guest's home. It is an \
        error when the source is the host's own cache, which a folder such as `~/.cache/agent` is \
        not. A named volume counts as such a mount.",
    cases: r#"
        error: mount "~/.cargo/registry" at="/cache" writable=#true
        warning: mount "/srv/agent-cache" at="~/.npm" writable=#true
        warning: devcontainer: "mounts": ["type=volume,source=crates,target=/usr/local/cargo/registry"]
        error: service: volumes: ["~/.npm:/root/.npm"]
        passes: mount "~/.cargo/registry" at="/cache"
        warning: service: volumes: ["~/.cache/agent-box/npm:/root/.npm"]
        error: service: volumes: ["~/.cache/pip:/root/.cache/pip"]
        passes: keep "~/.npm"
        passes: devcontainer: "mounts": ["type=tmpfs,target=/home/dev/.cache"]
        passes: service: volumes: ["/root/.npm"]
    "#,
    check,
};

const CACHES: &str = "~/.cache ~/.npm ~/.yarn ~/.pnpm-store ~/.local/share/pnpm ~/.bun \
    ~/.cargo/registry \
    ~/.cargo/git ~/.m2 ~/.gradle ~/.nuget ~/.gem ~/.conda ~/.ccache ~/go/pkg ~/Library/Caches \
    /var/cache /usr/local/cargo/registry /go/pkg /usr/local/bundle";

fn check(cx: &Context, hits: &mut Vec<Hit>) {
    for cache in CACHES.split_whitespace() {
        let is_guests_only = cache.starts_with("/usr") || cache.starts_with("/go");
        let found = cx.writes(&place(cache), "a cache that the host's builds trust", "your builds");
        let found = found.into_iter().filter(|hit| !is_guests_only && !is_set_aside(cx, hit.span));
        hits.extend(found.map(|hit| hit.severity(Error)));
        hits.extend(super::outliving(cx, cache, "a cache"));
    }
}

/// Whether what is bound at `cause` is a folder of `~/.cache` that was made for the sandbox.
fn is_set_aside(cx: &Context, cause: Span) -> bool {
    let is_own =
        |name: &str| ["agent", "sandbox", "devcontainer"].iter().any(|it| name.contains(it));
    let mut binds = cx.binds.all.iter().filter(|bind| bind.cause == cause);
    binds.all(|bind| bind.source.parts.windows(2).any(|it| it[0] == ".cache" && is_own(&it[1])))
}
