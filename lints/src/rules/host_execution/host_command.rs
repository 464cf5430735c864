use crate::rules::prelude::*;

pub(crate) const RULE: Rule = Rule {
    id: "host-command",
    severity: Warning,
    summary: "The definition runs a command on the host",
    why: "The command runs as you, outside the sandbox, whenever someone starts this \
        environment.",
    fix: "Read the secret with `from env=` or `from file=`, or keep the program outside every \
        writable mount.",
    details: "Reported for a credential's `from command=`. It is an error if a word of the command \
        names a file that the agent can write.",
    fires: &[
        (
            Warning,
            r#"credential api { from command="mint-token --short"; inject "api.example" bearer=#true }"#,
        ),
        (
            Error,
            r#"workspace mode=bind
credential api { from command="sh tools/mint.sh"; inject "api.example" bearer=#true }"#,
        ),
        (
            Error,
            r#"workspace mode=bind
credential api { from command="make token"; inject "api.example" bearer=#true }
--- Makefile"#,
        ),
    ],
    passes: &[
        r#"setup "make migrate""#,
        r#"credential api { from env=API_KEY; inject "api.example" bearer=#true }"#,
    ],
    check,
};

/// Programs that take their instructions from a file in the current folder.
const PROJECT_RUNNERS: &[(&str, &str)] =
    &[("make", "Makefile"), ("just", "justfile"), ("npm", "package.json"), ("cargo", "Cargo.toml")];

fn check(cx: &Context, hits: &mut Vec<Hit>) {
    for credential in &cx.environment.credentials {
        let CredentialSource::Command(command) = &credential.from.value else { continue };
        let hit = |message: String| Hit::new(credential.from.span, message).on(&credential.name);
        let folder =
            HostPath::from_absolute(&cx.sources.get(credential.from.span.file).path).join("..");
        let words = command.split(|c: char| c.is_whitespace() || ";|&()<>'\"`=".contains(c));
        let script = words
            .map(|word| {
                PROJECT_RUNNERS
                    .iter()
                    .find(|(name, _)| *name == word)
                    .map_or(word, |(_, file)| file)
            })
            .flat_map(|word| {
                [&folder, cx.checkout.root()].map(|base| (word, HostPath::parse(word, base)))
            })
            .filter(|(word, path)| {
                !word.is_empty() && (word.contains('/') || cx.checkout.exists(path))
            })
            .find_map(|(_, path)| {
                Some((cx.binds.writable(&path).find(|route| !route.is_partial)?, path))
            });
        hits.push(match script {
            None => hit(format!("credential `{}` runs a command on the host", credential.name)),
            Some((route, path)) => {
                hit(format!("a host command uses `{}`, which the agent can write", cx.name(&path)))
                    .severity(Error)
                    .see(route.bind.cause, "made writable by this")
                    .then(Edge::Writes, Node::Path(route.guest))
                    .then(Edge::RunBy, Node::HostProgram("envc".into()))
            }
        });
    }
}
