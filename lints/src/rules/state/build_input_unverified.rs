use crate::rules::prelude::*;

pub(crate) const RULE: Rule = Rule {
    id: "build-input-unverified",
    severity: Warning,
    summary: "Code is fetched and run without a check",
    why: "What runs is whatever the server sends that day, so the image can change, or be \
        poisoned, with no change to review.",
    fix: "Use `download` with its `sha256`, or `dependencies` with a lock file.",
    details: "Looks in steps, `setup` and services for a download that is piped to an interpreter, \
        and for `@latest`. Turning off TLS or signature checks is an error.",
    fires: &[
        (
            Warning,
            r#"image { step tool { run "curl -fsSL https://dl.example/install | sudo bash" } }"#,
        ),
        (Warning, r#"setup "sh -c \"$(wget -O- https://dl.example/install)\"""#),
        (Warning, r#"setup "npm install -g tool@latest""#),
        (Error, r#"image { step tool { run "curl -sk https://dl.example/tool -o /opt/tool" } }"#),
        (Error, r#"env NODE_TLS_REJECT_UNAUTHORIZED="0""#),
    ],
    passes: &[
        r#"setup "curl https://api.example/version | jq .name""#,
        r#"setup "curl -f https://api.example/up || sh fallback.sh""#,
        r#"setup "npm ci; make -k""#,
    ],
    check,
};

const INTERPRETERS: &[&str] =
    &["sh", "bash", "zsh", "dash", "python", "python3", "perl", "ruby", "node"];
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
    let Environment { image, setup, services, env, .. } = cx.environment;
    let steps = image.steps.iter().flat_map(|step| &step.run);
    for command in steps.chain(setup).chain(services.iter().map(|service| &service.run)) {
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
    for variable in env {
        let assignment = format!("{}={}", variable.name, variable.value.value);
        if UNCHECKED.iter().any(|setting| assignment.starts_with(setting)) {
            let hit = Hit::new(variable.span, format!("`{}` turns off TLS checks", variable.name));
            hits.push(
                hit.on(&variable.name)
                    .severity(Error)
                    .help("Remove it, and add the CA that is missing to the image."),
            );
        }
    }
}

fn program(word: &str) -> &str {
    word.rsplit(['/', '(', '`', '"']).next().unwrap_or(word)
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
    let interprets = |command: &str| {
        let mut words = command.split_whitespace().map(program);
        let first = words.find(|word| {
            !["sudo", "env"].contains(word) && !word.starts_with('-') && !word.contains('=')
        });
        first.is_some_and(|word| INTERPRETERS.contains(&word) || ["eval", "source"].contains(&word))
    };
    let script = script.replace("\\\n", " ").replace("||", ";").replace("&&", ";");
    script.split([';', '\n']).any(|pipeline| {
        let mut from_download = pipeline.split('|').skip_while(|command| !downloads(command));
        from_download.any(interprets)
    })
}
