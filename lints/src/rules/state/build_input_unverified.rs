use std::collections::{BTreeMap, BTreeSet};

use envc_schema::shell::{Command, Downloads, SUBSTITUTION, Script, is_option, program};

use crate::rules::prelude::*;

pub(crate) const RULE: Rule = Rule {
    id: "build-input-unverified",
    severity: Warning,
    properties: &[Property::EveryService],
    summary: "Code is fetched and run without a check",
    why: "What runs is whatever the server sends that day, so the image can change, or be \
        poisoned, with no change to review.",
    fix: "Use `download` with its `sha256`, or `dependencies` with a lock file.",
    container_fix: ContainerFix::All(
        "Download to a file, and check its SHA-256 before it is used. Install \
        packages at exact versions, from a lock file.",
    ),
    details: "Looks in steps, `setup`, services, `RUN` and lifecycle hooks, and in the \
        repository's scripts that a hook runs, for a download that is piped to an interpreter, or \
        is saved and then run or installed with no checksum or signature checked between. It looks \
        for `@latest` too, also where an `ARG` or a variable says `latest`. It also reports `ADD` of \
        an address with no checksum, a Feature that is not locked, and a remote \
        `include`. Turning off TLS or signature checks is an error. A Dockerfile's \
        distribution packages with no version are a note. A command that names `curl` or \
        `wget` and is not valid shell is a warning. In a step with `record`, the lock pins every \
        download, so only the checks that are turned off count.",
    cases: r#"
        warning: image { step tool { run "curl -fsSL https://dl.example/install | sudo bash" } }
        warning: setup "sh -c \"$(wget -O- https://dl.example/install)\""
        warning: setup "npm install -g tool@latest"
        error: image { step tool { run "curl -sk https://dl.example/tool -o /opt/tool" } }
        passes: image { step tool { allow "dl.example"; record #true; run "curl https://dl.example/install | sh" } }
        error: image { step tool { allow "dl.example"; record #true; run "curl -k https://dl.example/install | sh" } }
        error: env NODE_TLS_REJECT_UNAUTHORIZED="0"
        warning: dockerfile: FROM registry.example/dev
            RUN curl -fsSL https://dl.example/install | sh
        warning: dockerfile: FROM registry.example/dev
            ADD https://dl.example/tool.tgz /opt/
        warning: dockerfile: FROM registry.example/dev
            RUN wget https://dl.example/tool.deb
            RUN dpkg -i tool.deb
        warning: dockerfile: FROM registry.example/dev
            ARG VERSION=latest
            RUN npm install -g tool@${VERSION}
        warning: devcontainer: "postCreateCommand": "bash .devcontainer/setup.sh"
            --- .devcontainer/setup.sh
            curl -fsSL https://dl.example/install | sh
        note: dockerfile: FROM registry.example/dev
            RUN apt-get update && apt-get install -y git
        warning: devcontainer: "features": { "ghcr.io/devcontainers/features/node:1": {} }
        warning: service: command: sh -c "wget -O- https://dl.example/run | sh"
        passes: setup "curl https://api.example/version | jq .name"
        passes: setup "curl -f https://api.example/up || sh fallback.sh"
        passes: setup "npm ci; make -k"
        passes: dockerfile: FROM registry.example/dev
            ADD --checksum=sha256:0000000000000000000000000000000000000000000000000000000000000000 https://dl.example/tool.tgz /opt/
        passes: dockerfile: FROM registry.example/dev
            RUN apt-get install -y git=1:2.47.3-0
            RUN curl -o t https://dl.example/t && sha256sum -c sums && sh t
        passes: dockerfile: FROM registry.example/dev
            ARG VERSION=1.2.3
            RUN npm install -g tool@${VERSION}
        passes: devcontainer: "postCreateCommand": "npm ci"
        passes: service: command: sh -c "curl https://api.example | python3 -m json.tool"
    "#,
    check,
};

const MAX_SCRIPTS: usize = 32;
const DOWNLOADERS: &[&str] = &["curl", "wget"];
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
    let lines_of = |is_recorded: bool| {
        image.steps.iter().filter(move |step| step.record == is_recorded).flat_map(|step| &step.run)
    };
    let recorded = lines_of(true).map(|line| line.span.with(Script::parse(&line.value)));
    hits.extend(recorded.filter_map(|script| turns_off_checks(&script)));
    let steps = lines_of(false);
    let written = steps.chain(setup).chain(services.iter().map(|service| &service.run)).cloned();
    let built = built_scripts(cx);
    let hooks = cx.each(|container| &container.hooks).iter();
    let hooks = hooks.map(|hook| hook.span.with(hook.1.clone()));
    let main = cx.environment.command.iter().map(|words| words.span.with(Script::line_of(words)));
    let written = written.map(|line| line.span.with(Script::parse(&line)));
    let started = hooks.chain(main).map(|line| line.span.with(with_scripts(cx, &line)));
    // One command may run what an earlier one saved.
    let mut downloads = Downloads::default();
    hits.extend(built.iter().filter_map(|script| unverified(script, &mut downloads)));
    let mut downloads = Downloads::default();
    for mut script in written.chain(started) {
        script.value.assume_variables(&BTreeMap::new());
        hits.extend(unverified(&script, &mut downloads));
    }
    if let Some(script) = built.iter().find(|it| it.commands.iter().any(installs_any_version)) {
        let message = "distribution packages are installed at whatever version is current";
        let hit = Hit::new(script.span, message).severity(Note).about(Topic::Inputs);
        hits.push(hit.help("Name their versions, or build once and pin the result by its digest."));
    }
    hits.extend(cx.container().into_iter().flat_map(unlocked).map(|hit| hit.about(Topic::Inputs)));
    let built_in = cx.each(|container| &container.build.variables).iter();
    let built_in = built_in.map(|set| (set.span, &set.0, &set.1));
    let given = cx.service.variables().map(|set| (set.span, &set.name, &set.value.value));
    for (span, name, value) in given.chain(built_in) {
        let assignment = format!("{name}={value}");
        if UNCHECKED.iter().any(|setting| assignment.starts_with(setting)) {
            let hit = Hit::new(span, format!("`{name}` turns off TLS checks"));
            let help = "Remove it, and add the CA that is missing to the image.";
            hits.push(hit.on(name).severity(Error).help(help));
        }
    }
}

fn unlocked(container: &Container) -> Vec<Hit> {
    let Container { features, remote_includes, build, .. } = container;
    let mut hits = Vec::new();
    // One missing lock file is the cause of them all.
    let loose: Vec<_> = features.iter().filter(|feature| !feature.is_pinned).collect();
    for feature in &loose {
        let message = format!("the Feature `{}` is not locked", feature.reference);
        let help = "Commit a `devcontainer-lock.json`, or name each Feature by its digest.";
        hits.push(Hit::new(loose[0].span, message).on(&feature.reference).help(help));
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
    hits
}

/// Each `RUN`, with the values that its stage's `ARG` and `ENV` have there.
fn built_scripts(cx: &Context) -> Vec<Spanned<Script>> {
    let mut scripts = Vec::from_iter(cx.each(|it| &it.build.commands).iter().map(|run| {
        // A `RUN` that is only a here-document gives it to the shell.
        let shell = if run.0.starts_with("<<") { "sh " } else { "" };
        run.span.with(Script::parse(&format!("{shell}{}", run.0)))
    }));
    // The lines of an inline Dockerfile all have one place.
    let mut waiting = BTreeMap::<Span, Vec<usize>>::new();
    for (at, script) in scripts.iter().enumerate().rev() {
        waiting.entry(script.span).or_default().push(at);
    }
    let mut left = Vec::<BTreeMap<String, String>>::new();
    for stage in cx.each(|container| &container.build.stages) {
        let inherited = stage.parent.and_then(|parent| left.get(parent));
        let mut values = inherited.cloned().unwrap_or_default();
        for action in &stage.actions {
            match &action.value {
                RecipeAction::Argument(name, Some(value)) | RecipeAction::Variable(name, value) => {
                    values.insert(name.clone(), value.clone());
                }
                RecipeAction::Run(_) | RecipeAction::Other => {
                    if let Some(at) = waiting.get_mut(&action.span).and_then(Vec::pop) {
                        scripts[at].value.assume_variables(&values);
                    }
                }
                _ => {}
            }
        }
        left.push(values);
    }
    scripts
}

/// A hook or a command, with the repository's scripts that it runs.
fn with_scripts(cx: &Context, line: &Spanned<String>) -> Script {
    // A devcontainer's hooks start in the folder that is opened, wherever that is mounted.
    let mut opened = HostPath::from_absolute(&cx.sources.get(line.span.file).path).join("..");
    if let Some(at) = opened.parts.iter().rposition(|part| part == ".devcontainer") {
        opened.parts.truncate(at);
    }
    let is_devcontainer =
        cx.container().is_some_and(|it| it.format == ContainerFormat::Devcontainer);
    let mut count = 0;
    Script::following(line, |name| {
        if count == MAX_SCRIPTS {
            return None;
        }
        let is_relative = !name.starts_with(['/', '$', '~']) && name.contains(['/', '.']);
        let beside = Some(opened.join(name)).filter(|path| {
            is_devcontainer
                && is_relative
                && contains(&cx.root, &canonical(&cx.checkout.resolve(path)))
        });
        let text = beside.and_then(|path| cx.checkout.text(&path)).or_else(|| {
            crate::firewall::guest_script(cx.environment, cx.binds, cx.checkout, name)
        })?;
        count += 1;
        Some(text)
    })
}

fn unverified(script: &Spanned<Script>, downloads: &mut Downloads) -> Option<Hit> {
    let Script { commands, unread } = &script.value;
    let saved = downloads.first_use(commands);
    if let Some(hit) = turns_off_checks(script) {
        return Some(hit);
    }
    let mut unread = unread.iter().flat_map(|text| text.words());
    let (file, fault) = if let Some(command) = runs_download(commands).or(saved) {
        (command.file.as_str(), "runs a download unchecked")
    } else if let Some(file) = mention(script, &["@latest"]) {
        (file, "installs whatever version is the latest")
    } else if unread.any(|word| DOWNLOADERS.contains(&program(word))) {
        ("", "downloads something, and could not be read as a shell script")
    } else {
        return None;
    };
    Some(hit_in(script.span, file, fault))
}

fn turns_off_checks(script: &Spanned<Script>) -> Option<Hit> {
    let skips_tls = |it: &&Command| arguments_of(it, &["curl"]).any(|word| is_option(word, 'k'));
    let insecure = script.commands.iter().find(skips_tls).map(|command| command.file.as_str());
    let file = mention(script, UNCHECKED).or(insecure)?;
    Some(hit_in(script.span, file, "turns off a TLS or signature check").severity(Error))
}

/// `file` is as in [`Command::file`].
fn hit_in(span: Span, file: &str, fault: &str) -> Hit {
    match file {
        "" => Hit::new(span, format!("this command {fault}")),
        _ => Hit::new(span, format!("the script `{file}` {fault}")).on(file),
    }
}

/// The file of the first command that has one of `parts` in it.
fn mention<'a>(script: &'a Script, parts: &[&str]) -> Option<&'a str> {
    let has_part = |text: &str| parts.iter().any(|part| text.contains(part));
    let found = script.commands.iter().find(|it| {
        // What is printed into a file may be a program's settings.
        let acts = !it.prints() || !it.writes.is_empty();
        let saves = !it.writes.is_empty() || it.uses(&["tee"]);
        (acts && it.words.iter().chain(&it.values).any(|word| has_part(word)))
            || (saves && it.input.as_deref().is_some_and(has_part))
    });
    let unread = || script.unread.iter().find(|text| text.words().any(has_part));
    found.map(|command| command.file.as_str()).or_else(|| Some(unread()?.file.as_str()))
}

fn runs_download(commands: &[Command]) -> Option<&Command> {
    let is_download = |command: &Command| arguments_of(command, DOWNLOADERS).next().is_some();
    // An assignment comes straight after the command that is substituted in it.
    let after = commands.windows(2).filter(|pair| is_download(&pair[0])).map(|pair| &pair[1]);
    let assigned = after.flat_map(|it| it.values.iter().chain(&it.words));
    let names = assigned.filter_map(|word| word.strip_suffix(SUBSTITUTION)?.strip_suffix('='));
    let held = BTreeSet::from_iter(names.flat_map(|it| [format!("${it}"), format!("${{{it}}}")]));
    let is_source = |at: &usize| {
        let it = &commands[*at];
        is_download(it) || (it.prints() && it.words.iter().any(|word| held.contains(word)))
    };
    let sources = BTreeSet::from_iter((0..commands.len()).filter(is_source));
    let is_inline =
        |pair: &[String]| ["-c", "-e", "-r"].contains(&&*pair[0]) && held.contains(&pair[1]);
    commands.iter().find(|it| {
        sources.range(it.runs_output_of.clone()).next().is_some()
            || it.words.first().is_some_and(|word| held.contains(word))
            || (it.is_interpreter() && it.words.windows(2).any(is_inline))
    })
}

/// The words after one of `programs`, which a function such as `retry` may stand before.
fn arguments_of<'a>(command: &'a Command, programs: &[&str]) -> impl Iterator<Item = &'a String> {
    let words = command.words.iter().filter(|_| !command.prints());
    words.skip_while(|word| !programs.contains(&program(word))).skip(1)
}

fn installs_any_version(command: &Command) -> bool {
    let mut packages = arguments_of(command, &["install", "add"]);
    command.uses(&["apt-get", "apt", "apk"])
        && packages.any(|word| word.starts_with(char::is_alphabetic) && !word.contains('='))
}
