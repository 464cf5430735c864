use crate::rules::prelude::*;
use crate::shell::{self, program};

pub(crate) const RULE: Rule = Rule {
    id: "build-input-unverified",
    severity: Warning,
    properties: &[Property::EveryService],
    summary: "Code is fetched and run without a check",
    why: "What runs is whatever the server sends that day, so the image can change, or be \
        poisoned, with no change to review.",
    fix: "Use `download` with its `sha256`, or `dependencies` with a lock file.",
    container_fix: ContainerFix::All("Download to a file, and check its SHA-256 before it is used. Install \
        packages at exact versions, from a lock file."),
    details: "Looks in steps, `setup`, services, `RUN` and lifecycle hooks for a download \
        that is piped to an interpreter, and for `@latest`. It also reports `ADD` of \
        an address with no checksum, a Feature that is not locked, and a remote \
        `include`. Turning off TLS or signature checks is an error. A Dockerfile's \
        distribution packages with no version are a note.",
    fires: &[
        (
            Warning,
            r#"image { step tool { run "curl -fsSL https://dl.example/install | sudo bash" } }"#,
        ),
        (Warning, r#"setup "sh -c \"$(wget -O- https://dl.example/install)\"""#),
        (Warning, r#"setup "npm install -g tool@latest""#),
        (Error, r#"image { step tool { run "curl -sk https://dl.example/tool -o /opt/tool" } }"#),
        (Error, r#"env NODE_TLS_REJECT_UNAUTHORIZED="0""#),
(Warning, "dockerfile: FROM registry.example/dev
RUN curl -fsSL https://dl.example/install | sh"),
(Warning, "dockerfile: FROM registry.example/dev
ADD https://dl.example/tool.tgz /opt/"),
(Note, "dockerfile: FROM registry.example/dev
RUN apt-get update && apt-get install -y git"),
(Warning, r#"devcontainer: "features": { "ghcr.io/devcontainers/features/node:1": {} }"#),
(Warning, r#"service: command: sh -c "wget -O- https://dl.example/run | sh""#),
],
    passes: &[
        r#"setup "curl https://api.example/version | jq .name""#,
        r#"setup "curl -f https://api.example/up || sh fallback.sh""#,
        r#"setup "npm ci; make -k""#,
"dockerfile: FROM registry.example/dev
ADD --checksum=sha256:0000000000000000000000000000000000000000000000000000000000000000 https://dl.example/tool.tgz /opt/",
"dockerfile: FROM registry.example/dev
RUN apt-get install -y git=1:2.47.3-0
RUN curl -o t https://dl.example/t && sha256sum -c sums && sh t",
r#"devcontainer: "postCreateCommand": "npm ci""#,
r#"service: command: sh -c "curl https://api.example | python3 -m json.tool""#,
],
    check,
};

const UNCHECKED: &[&str] = &[
    "--insecure",
    "--no-check-certificate",
    "--allow-unauthenticated",
    "--trusted-host",
    "--strict-ssl=false",
    "http.sslVerify=false",
    "NODE_TLS_REJECT_UNAUTHORIZED=0",
    "GIT_SSL_NO_VERIFY=",
];

fn check(cx: &Context, hits: &mut Vec<Hit>) {
    let Environment { image, setup, services, .. } = cx.environment;
    let steps = image.steps.iter().flat_map(|step| &step.run);
    let written = steps.chain(setup).chain(services.iter().map(|service| &service.run)).cloned();
    let built = cx
        .each(|container| &container.build.commands)
        .iter()
        .map(|run| run.span.with(run.0.clone()));
    let hooks =
        cx.each(|container| &container.hooks).iter().map(|hook| hook.span.with(hook.1.clone()));
    let main = cx.environment.command.iter().map(|words| words.span.with(words.join(" ")));
    for command in &written.chain(built).chain(hooks).chain(main).collect::<Vec<_>>() {
        if skips_checks(command) {
            hits.push(
                Hit::new(command.span, "this command turns off a TLS or signature check")
                    .severity(Error),
            );
        } else if runs_download(command) {
            hits.push(Hit::new(command.span, "this command runs a download unchecked"));
        } else if command.contains("@latest") {
            hits.push(Hit::new(
                command.span,
                "this command installs whatever version is the latest",
            ));
        }
    }
    hits.extend(cx.container().into_iter().flat_map(unlocked).map(|hit| hit.about(Topic::Inputs)));
    let built_in = cx.each(|container| &container.build.variables).iter();
    let built_in = built_in.map(|set| (set.span, &set.0, &set.1));
    let given = cx.service.variables().map(|set| (set.span, &set.name, &set.value.value));
    for (span, name, value) in given.chain(built_in) {
        let assignment = format!("{name}={value}");
        if UNCHECKED.iter().any(|setting| assignment.starts_with(setting)) {
            let hit = Hit::new(span, format!("`{name}` turns off TLS checks"));
            hits.push(
                hit.on(name)
                    .severity(Error)
                    .help("Remove it, and add the CA that is missing to the image."),
            );
        }
    }
}

fn unlocked(container: &Container) -> Vec<Hit> {
    let Container { features, remote_includes, build, .. } = container;
    let mut hits = Vec::new();
    // One missing lock file is the cause of them all.
    let loose: Vec<_> = features.iter().filter(|feature| !feature.is_pinned).collect();
    for feature in &loose {
        let hit =
            Hit::new(loose[0].span, format!("the Feature `{}` is not locked", feature.reference));
        hits.push(
            hit.on(&feature.reference)
                .help("Commit a `devcontainer-lock.json`, or name each Feature by its digest."),
        );
    }
    for include in remote_includes.iter().filter(|include| !include.contains("@sha256:")) {
        let hit = Hit::new(include.span, "this includes whatever the other side serves that day")
            .on(&include.value);
        hits.push(hit.help("Copy the file into the repository."));
    }
    for download in build.downloads.iter().filter(|download| !download.1) {
        let hit = Hit::new(download.span, "`ADD` fetches this with no checksum").on(&download.0);
        hits.push(hit.help("Add `--checksum=sha256:…`."));
    }
    if let Some(command) = build.commands.iter().find(|command| installs_any_version(&command.0)) {
        let hit = Hit::new(
            command.span,
            "distribution packages are installed at whatever version is current",
        );
        hits.push(
            hit.severity(Note)
                .help("Name their versions, or build once and pin the result by its digest."),
        );
    }
    hits
}

fn installs_any_version(script: &str) -> bool {
    shell::commands(&script.replace("\\\n", " ")).iter().any(|words| {
        let mut packages =
            words.iter().skip_while(|word| !["install", "add"].contains(word)).skip(1);
        ["apt-get", "apt", "apk"].contains(&words[0])
            && packages.any(|word| word.starts_with(char::is_alphabetic) && !word.contains('='))
    })
}

fn skips_checks(script: &str) -> bool {
    let is_curl_insecure = |command: &str| {
        let mut words = command.split_whitespace().skip_while(|word| program(word) != "curl");
        words.any(|word| word.starts_with('-') && !word.starts_with("--") && word.contains('k'))
    };
    UNCHECKED.iter().any(|flag| script.contains(flag))
        || script.split(['|', ';', '&', '\n']).any(is_curl_insecure)
}

fn runs_download(script: &str) -> bool {
    let downloads = |command: &str| {
        command.split_whitespace().any(|word| ["curl", "wget"].contains(&program(word)))
    };
    // An interpreter that is given a program of its own takes the download as data.
    let interprets = |command: &str| {
        let mut words = command.split_whitespace().map(program);
        let first = words.find(|word| {
            !["sudo", "env"].contains(word) && !word.starts_with('-') && !word.contains('=')
        });
        let is_substituted = ["$(", "<(", "`"].iter().any(|opening| command.contains(opening));
        let is_parser =
            !is_substituted && words.next().is_some_and(|flag| ["-m", "-c"].contains(&flag));
        first.is_some_and(shell::is_interpreter) && !is_parser
    };
    let script = script.replace("\\\n", " ").replace("||", ";").replace("&&", ";");
    script.split([';', '\n']).any(|pipeline| {
        let mut from_download = pipeline.split('|').skip_while(|command| !downloads(command));
        from_download.any(interprets)
    })
}
