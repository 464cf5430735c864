use crate::rules::prelude::*;

pub(crate) const RULE: Rule = Rule {
    id: "secret-in-image",
    severity: Error,
    summary: "A file with a secret is copied into the image",
    why: "Everyone who can pull the image gets the file, and deleting it in a later step does \
        not take it out of its layer.",
    fix: "Copy only what is needed. For a step that needs the secret, declare a `credential` \
        with `during build`.",
    details: "Reported when `copy` takes a file, or a folder with a file, that \
        `workspace-secret-visible` would report.",
    fires: &[(
        Error,
        r#"image { copy "deploy" to="/opt/deploy" }
--- deploy/.env
DEPLOY_TOKEN=fake-but-plausible"#,
    )],
    passes: &[r#"image { copy "deploy" to="/opt/deploy" }
--- deploy/id_ed25519.pub
--- .env
DEPLOY_TOKEN=fake-but-plausible"#],
    check,
};

fn check(cx: &Context, hits: &mut Vec<Hit>) {
    for copy in &cx.environment.image.copies {
        let source = cx.checkout.root().join(&copy.source.path);
        let survey = cx.checkout.survey(&source);
        let files = survey.secrets.iter().map(|(file, what)| (file, *what));
        let git = copy.source.path.is_empty().then(|| &cx.checkout.git().configs_with_secrets);
        let configs = git.into_iter().flatten().filter(|config| contains(&source, config));
        for (file, what) in files.chain(configs.map(|config| (config, "a token"))) {
            let name = cx.name(file);
            let guest = place(&copy.to).join(&file.parts[source.parts.len()..].join("/"));
            let hit = Hit::new(copy.span, format!("the image gets {what} from `{name}`")).on(name);
            let hit = hit.then(Edge::Reads, Node::Path(guest.to_string()));
            hits.push(hit.then(Edge::Holds, Node::Credential(what.into())));
        }
    }
}
