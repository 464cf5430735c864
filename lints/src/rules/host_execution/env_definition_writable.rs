use crate::rules::prelude::*;

pub(crate) const RULE: Rule = Rule {
    id: "env-definition-writable",
    severity: Error,
    properties: &[],
    summary: "The agent can change its own environment's definition",
    why: "The next build or start reads this file, so the agent can grant itself anything, and \
        waive the finding too.",
    fix: "Use `mode=clone`, so that changes to it arrive on a branch for review.",
    container_fix: ContainerFix::All(
        "Work on a clone in a volume, or mount the folder with the definition read-only over the \
        bind.",
    ),
    details: "Covers the definition and its imports, the lock and the policy even if absent, every \
        file that the image takes from the repository, and envc's own settings and store. In other \
        formats it covers every file that the next launch reads, an absent override file or `.env` \
        included, and the firewall script.",
    cases: r#"
        error: workspace mode=bind
        error: workspace mode=bind { protect "envc.kdl" }
        error: image { copy "config/rc" to="/etc/rc" }
            mount "config" at="/config" writable=#true
        error: mount "~/.config/envc" at="/c" writable=#true
        error: devcontainer: "name": "shop"
        error: service: volumes: [".:/src"]
        passes: workspace mode=clone
        passes: workspace mode=bind { protect "envc.kdl" "envc.lock" "envc.policy.kdl" }
            --- envc.lock
            --- Dockerfile
            --- envc.policy.kdl
            envc 1; policy
        passes: devcontainer: "workspaceMount": "type=volume,source=work,target=/work",
            "workspaceFolder": "/work"
        passes: service: volumes: [".:/src:ro"]
    "#,
    check,
};

fn check(cx: &Context, hits: &mut Vec<Hit>) {
    if !cx.binds.any_writable() {
        return;
    }
    let absolute = |file: &FileId| HostPath::from_absolute(&cx.sources.get(*file).path);
    let mut inputs: Vec<_> = cx.definition.files.iter().map(absolute).collect();
    match cx.container() {
        Some(container) => inputs.extend(container.inputs.iter().cloned()),
        None => inputs.extend(inputs.first().map(|definition| definition.join("../envc.lock"))),
    }
    let scripts = cx.firewall().into_iter().flat_map(|firewall| &firewall.scripts);
    inputs.extend(scripts.map(|script| script.source.clone()));
    inputs.extend(cx.policies.files.iter().map(|file| HostPath::from_absolute(file)));
    inputs.extend(["envc.policy.kdl", "~/.config/envc", "~/.cache/envc", "/etc/envc"].map(place));
    let read = image_inputs(&cx.environment.image);
    inputs.extend(read.map(|file| cx.checkout.root().join(&file.path)));
    for input in inputs {
        hits.extend(cx.writes(&input, "which defines its own environment", "the next launch"));
    }
}

fn image_inputs(image: &Image) -> impl Iterator<Item = &RepositoryFile> {
    let base_key = image.base.iter().filter_map(|base| match &base.value {
        Base::Distribution { key, .. } => key.as_ref(),
        Base::From(_) => None,
    });
    let named = base_key
        .chain(image.repositories.iter().map(|repository| &repository.key))
        .chain(image.copies.iter().map(|copy| &copy.source))
        .chain(image.steps.iter().flat_map(|step| &step.inputs))
        .chain(image.cache.iter().map(|cache| &cache.signer));
    named.map(|file| &file.value).chain(image.dependencies.iter().map(|set| &set.lock_file))
}
