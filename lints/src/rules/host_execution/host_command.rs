use envc_schema::shell::{Command, Script, UnreadText};

use crate::rules::prelude::*;

pub(crate) const RULE: Rule = Rule {
    id: "host-command",
    severity: Warning,
    properties: &[Property::EveryService],
    summary: "The definition runs a command on the host",
    why: "The command runs as you, outside the sandbox, whenever someone starts this \
        environment.",
    fix: "Read the secret with `from env=` or `from file=`, or keep the program outside every \
        writable mount.",
    container_fix: ContainerFix::Each {
        devcontainer: "Move it to `onCreateCommand` or `postCreateCommand`, which run in the guest, \
        or keep the program outside every writable mount.",
        compose: "Run it as a container, or keep the program outside every writable mount.",
    },
    details: "Reported for a credential's `from command=`, for `initializeCommand`, and \
        for a Compose `provider`. It is an error if the command runs a file that the \
        agent can write, and a note if it only makes folders or empty files. A credential's \
        command finds every such path empty, so it then fails when the task starts.",
    cases: r#"
        warning: credential api { from command="mint-token --short"; inject "api.example" bearer=#true }
        error: workspace mode=bind
            credential api { from command="sh tools/mint.sh"; inject "api.example" bearer=#true }
        error: workspace mode=bind
            credential api { from command="make token"; inject "api.example" bearer=#true }
            --- Makefile
        warning: devcontainer: "initializeCommand": "docker network create dev"
        error: devcontainer: "initializeCommand": "cd .devcontainer && bash prepare"
        error: devcontainer: "initializeCommand": [".devcontainer/prepare.sh"]
        note: devcontainer: "initializeCommand": ["sh", "-c", "mkdir 'a; b'"]
        note: devcontainer: "initializeCommand": "mkdir -p .cache/tools && touch .env"
        warning: compose: model:
              provider: { type: runner }
        passes: setup "make migrate"
        passes: credential api { from env=API_KEY; inject "api.example" bearer=#true }
        passes: devcontainer: "postCreateCommand": "sh .devcontainer/prepare.sh"
        passes: service: command: sh prepare.sh
    "#,
    check,
};

const INERT: &[&str] = &["mkdir", "touch", "true", ":", "test", "[", "cd", "echo"];

/// Programs that take their instructions from a file in the current folder.
const PROJECT_RUNNERS: &[(&str, &str)] =
    &[("make", "Makefile"), ("just", "justfile"), ("npm", "package.json"), ("cargo", "Cargo.toml")];

fn check(cx: &Context, hits: &mut Vec<Hit>) {
    for credential in &cx.environment.credentials {
        let CredentialSource::Command(command) = &credential.from.value else { continue };
        let span = credential.from.span;
        let folder = HostPath::from_absolute(&cx.sources.get(span.file).path).join("..");
        let Script { commands, unread } = Script::parse(command);
        let words =
            commands.iter().flat_map(|it| it.words.iter().chain(&it.values).chain(&it.reads));
        let words =
            words.flat_map(|word| word.split('=')).chain(unread.iter().flat_map(UnreadText::words));
        let files = words
            .flat_map(|word| [&folder, cx.checkout.root()].map(|base| named_file(cx, word, base)));
        let message = format!("credential `{}` runs a command on the host", credential.name);
        let hit = through_file(cx, span, files.flatten(), "envc");
        hits.push(hit.unwrap_or_else(|| Hit::new(span, message)).on(&credential.name));
    }
    for line in cx.each(|container| &container.host_commands) {
        let mut script = Script::parse(line);
        // A shell that is given its code is only as harmful as that code.
        script
            .commands
            .retain(|it| it.runs.is_empty() || !it.is_interpreter() || !it.writes.is_empty());
        let is_inert = |it: &Command| {
            it.writes.is_empty() && (it.words.is_empty() || INERT.contains(&it.program()))
        };
        let is_inert = script.unread.is_empty() && script.commands.iter().all(is_inert);
        let files = files_run(cx, &script).into_iter();
        let hit = match through_file(cx, line.span, files, "the next launch") {
            Some(hit) => hit,
            None if is_inert => {
                let message = "this makes folders or files on the host at each start";
                let help = "Check that these paths are meant to be made.";
                Hit::new(line.span, message).severity(Note).help(help)
            }
            None => Hit::new(line.span, "this runs on the host at each start"),
        };
        hits.push(script.commands.iter().filter_map(|it| it.words.first()).fold(hit, Hit::on));
    }
}

/// The scripts and programs of a line's commands, which start in the workspace's folder.
fn files_run(cx: &Context, script: &Script) -> Vec<HostPath> {
    let (mut folder, mut files) =
        (cx.checkout.absolute(&cx.environment.workspace.source), Vec::new());
    for command in &script.commands {
        match (command.program(), &command.words[..], command.script()) {
            ("cd", [_, to, ..], _) => folder = HostPath::parse(to, &folder),
            (.., file) if command.is_interpreter() => {
                let file = file.or(command.reads.first().map(String::as_str));
                files.extend(file.map(|file| HostPath::parse(file, &folder)));
            }
            (.., program) => files.extend(program.and_then(|word| named_file(cx, word, &folder))),
        }
    }
    let unread = script.unread.iter().flat_map(UnreadText::words);
    files.extend(unread.filter_map(|word| named_file(cx, word, &folder)));
    files
}

fn named_file(cx: &Context, word: &str, folder: &HostPath) -> Option<HostPath> {
    let runner = PROJECT_RUNNERS.iter().find(|(name, _)| *name == word);
    let path = HostPath::parse(runner.map_or(word, |(_, file)| file), folder);
    (!word.is_empty() && (word.contains('/') || cx.checkout.exists(&path))).then_some(path)
}

/// A hit on the first of a command's files that the agent can write.
fn through_file(
    cx: &Context,
    span: Span,
    mut files: impl Iterator<Item = HostPath>,
    program: &str,
) -> Option<Hit> {
    let (route, path) = files
        .find_map(|path| Some((cx.binds.writable(&path).find(|route| !route.is_partial)?, path)))?;
    let message = format!("a host command uses `{}`, which the agent can write", cx.name(&path));
    let hit = Hit::new(span, message).severity(Error).run_on_host(&route.guest, program);
    Some(hit.see(route.bind.cause, "made writable by this"))
}
