//! A Dockerfile's instructions as packages, copies and steps.

use std::collections::{BTreeMap, BTreeSet};

use envc_facts::secrets::is_secret_name;
use envc_schema::model::{ContextCopy, RecipeAction as Action};
use envc_schema::shell::{Command, Script};
use envc_schema::syntax::{block, quoted};
use envc_schema::{FileKind, Span, matches_glob, shell_quoted};

use super::Converter;
use super::commands::{Installs, Reach, expand, is_in, origin};
use crate::init::draft::has_secret;

/// With more stages, none is replayed for a `COPY --from`, which recurses.
const MOST_STAGES: usize = 64;
const UNKNOWN_RELEASES: [&str; 7] =
    ["alpine", "bionic", "bullseye", "buster", "focal", "18.04", "20.04"];
const OWN_APT_SOURCES: [&str; 4] = ["add-apt-repository", "keyrings", "nodesource", "sources.list"];
const ACCOUNT_MAKERS: &str = "addgroup adduser groupadd useradd";
/// `COPY file /tmp` puts the file inside, since the folder is there.
const USUAL_FOLDERS: &str = "/bin /etc /opt /root /tmp /usr/bin /usr/local/bin /usr/local/sbin";
const ARCHITECTURE: &str = "$(uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/')";

/// What the instructions so far mean for the rest of the definition.
#[derive(Default)]
pub(super) struct ImageState {
    /// The `apt` node cannot stand in for this image's own apt.
    pub has_other_apt: bool,
    /// A `tool` is installed before the steps, and so before this Node.js.
    pub has_node_from_step: bool,
    pub tools: Vec<String>,
    pub variables: Vec<(String, String, Span)>,
    pub folder: String,
    replayed: BTreeSet<usize>,
}

/// What a `RUN` starts with.
#[derive(Default)]
struct Settings {
    folder: String,
    is_folder_new: bool,
    /// `None` is root.
    user: Option<String>,
    shell: Vec<String>,
    /// The variables that `env` will not set.
    exports: BTreeMap<String, Option<String>>,
}

pub(super) fn is_unknown_release(image: &str) -> bool {
    UNKNOWN_RELEASES.iter().any(|name| image.contains(*name))
}

impl Converter<'_> {
    pub(super) fn dockerfile(&mut self) {
        if let Some(target) = self.container.build.stages.len().checked_sub(1) {
            self.image.folder = self.replay(target, true).folder;
        }
    }

    /// A stage and those that it starts from. No instruction takes effect twice.
    fn replay(&mut self, last: usize, is_shipped: bool) -> Settings {
        let container = self.container;
        let stages = &container.build.stages;
        let chain = Vec::from_iter(std::iter::successors(Some(last), |at| stages[*at].parent));
        let mut settings = Settings::default();
        for at in chain.into_iter().rev() {
            let is_new = self.image.replayed.insert(at);
            for action in &stages[at].actions {
                let span = action.span;
                match &action.value {
                    Action::Argument(name, value) => {
                        settings.exports.insert(name.clone(), value.clone());
                    }
                    Action::Variable(name, value) if is_shipped => {
                        settings.exports.remove(name);
                        self.image.variables.push((name.clone(), value.clone(), span));
                    }
                    Action::Variable(name, value) => {
                        settings.exports.insert(name.clone(), Some(value.clone()));
                    }
                    Action::Folder(folder) => {
                        (settings.folder, settings.is_folder_new) = (folder.clone(), true);
                    }
                    Action::User(user) => settings.user = self.account(user),
                    Action::Shell(words) => settings.shell.clone_from(words),
                    _ if !is_new => {}
                    Action::Run(line) => self.run(line, &mut settings, span),
                    Action::Copy { copy, mode } => {
                        self.copy(copy, mode.as_deref(), &settings, span)
                    }
                    Action::CopyFrom { from, sources, to } => {
                        self.copy_from(at, from, sources, to, span);
                    }
                    Action::Download { url, checksum, to } => {
                        self.download(url, checksum.as_deref(), to, span);
                    }
                    Action::Other => self.unconverted(span, "has no equivalent"),
                }
            }
        }
        settings
    }

    fn account(&self, written: &str) -> Option<String> {
        match written.split(':').next()? {
            "root" | "0" => None,
            name if name == self.user.uid.to_string() => Some(self.user.name.clone()),
            name => Some(name.into()),
        }
    }

    fn run(&mut self, line: &str, settings: &mut Settings, span: Span) {
        let (line, interpreter) = script_of(line);
        let shell = interpreter.unwrap_or_else(|| settings.shell.clone());
        if shell.iter().any(|word| word.contains("python") || word.contains("pwsh")) {
            return self.unconverted(span, "is not shell");
        }
        let mut known = BTreeMap::from_iter(
            self.image.variables.iter().map(|(name, value, _)| (name.clone(), Some(value.clone()))),
        );
        known.extend(settings.exports.clone());
        let lookup = |name: &str| known.get(name).cloned().flatten();
        let script = Script::parse(line);
        if let Some(installs) = Installs::of(&script, &self.image, &lookup) {
            return self.install(&installs);
        }
        if settings.user.is_some() && script.commands.iter().any(|it| it.uses(&["sudo"])) {
            return self.unconverted(span, "uses sudo, so its parts need steps of their own");
        }
        let Some(mut start) = exports(&settings.exports, line).filter(|_| !has_secret(line)) else {
            return self.unconverted(span, "needs a secret or a variable of the host");
        };
        // envc makes the environment's user before the first step.
        let is_own = |command: &Command| {
            let mut words = command.words.iter().map(|word| expand(word, &lookup));
            words.any(|word| word == self.user.name || word == self.user.uid.to_string())
        };
        let makers =
            Vec::from_iter(script.commands.iter().filter(|it| is_in(ACCOUNT_MAKERS, it.program())));
        let mut skipped = String::new();
        if self.user.uid != 0 && !makers.is_empty() && makers.iter().all(|it| is_own(it)) {
            if makers.len() == script.commands.len() {
                return;
            }
            let programs = BTreeSet::from_iter(makers.iter().map(|it| it.program()));
            skipped.extend(programs.into_iter().map(|program| format!("{program}() {{ :; }}; ")));
        }
        if !settings.folder.is_empty() {
            let folder = shell_quoted(&settings.folder);
            if std::mem::take(&mut settings.is_folder_new) {
                let owner =
                    settings.user.as_deref().map(|user| format!(" -o {}", shell_quoted(user)));
                let make =
                    format!("test -d {folder} || install -d{} {folder}", owner.unwrap_or_default());
                self.step(span, &make, None, &Reach::default());
            }
            start += &format!("cd {folder}; ");
        }
        let mut words = Vec::from_iter(shell.iter().map(|word| shell_quoted(word)));
        let body = skipped + line;
        words.push(if shell.is_empty() { body } else { shell_quoted(&body) });

        let mut reach = Reach::of(&script, &lookup);
        let adds_source = OWN_APT_SOURCES.iter().any(|word| line.contains(*word));
        self.image.has_other_apt |= adds_source;
        self.image.has_node_from_step |= line.contains("nvm") || line.contains("nodejs");
        reach.is_unknown |= reach.uses_apt && self.image.has_other_apt;
        self.step(span, &(start + &words.join(" ")), settings.user.as_deref(), &reach);
    }

    fn step(&mut self, span: Span, command: &str, user: Option<&str>, reach: &Reach) {
        let (name, mut lines) = (self.place(span), vec![format!("run {}", quoted(command))]);
        lines.extend(user.map(|user| format!("user {}", quoted(user))));
        if reach.is_unknown && !self.request.is_safe {
            lines.push(r#"allow "*" port="*""#.into());
        } else {
            lines.extend_from_slice(&reach.allow);
            if reach.is_unknown {
                self.draft
                    .note(format!("The step {name} may need more hosts. A build names them."));
            }
        }
        self.draft
            .add(format!("image {{ {} }}", block(&format!("step {}", quoted(&name)), &lines)));
    }

    fn copy(&mut self, copy: &ContextCopy, mode: Option<&str>, settings: &Settings, span: Span) {
        let checkout = self.request.checkout;
        let ContextCopy { source, to, owner, .. } = copy;
        let mut sources = vec![source.clone()];
        if source.name().contains('*') {
            let folder = source.join("..");
            sources = (checkout.list(&folder).iter())
                .filter(|(name, _)| matches_glob(source.name(), name))
                .map(|(name, _)| folder.join(name))
                .collect();
            sources.sort();
        }
        self.image.has_other_apt |= to.starts_with("/etc/apt/");
        let is_into = to.ends_with('/') || *to == settings.folder || is_in(USUAL_FOLDERS, to);
        for source in sources {
            let target = match checkout.kind(&source).filter(|_| !to.contains('$')) {
                None => {
                    return self.unconverted(span, "names a file or a variable that is missing");
                }
                Some(FileKind::Directory) => to.clone(),
                Some(_) if is_into => format!("{}/{}", to.trim_end_matches('/'), source.name()),
                Some(_) => to.clone(),
            };
            self.draft.add(format!(
                "image {{ copy {} to={} }}",
                self.path(&source),
                quoted(&target)
            ));
            let changes = [("chown", owner.as_deref()), ("chmod", mode)].into_iter();
            let changes = Vec::from_iter(changes.filter_map(|(program, value)| {
                Some(format!("{program} -R {} {}", shell_quoted(value?), shell_quoted(&target)))
            }));
            if !changes.is_empty() {
                self.step(span, &changes.join("; "), None, &Reach::default());
            }
        }
    }

    /// A stage on the same base runs in the image itself, which then keeps all that it made.
    fn copy_from(&mut self, at: usize, from: &str, sources: &[String], to: &str, span: Span) {
        let container = self.container;
        let stages = &container.build.stages;
        let named = stages[..at].iter().rposition(|stage| stage.name == from.to_lowercase());
        let stage = named.or(from.parse::<usize>().ok().filter(|number| *number < at));
        let image = stage.map_or(Some(from), |stage| stages[stage].base.as_deref());
        if image.is_some_and(|image| image.contains("/astral-sh/uv")) {
            return self.draft.list("conda", &["uv".to_owned()]);
        }
        let is_plain = sources.iter().all(|it| !it.contains(['*', '?', '$'])) && !to.contains('$');
        let is_alike = |stage: &usize| stages[*stage].base == stages[at].base;
        let Some(stage) =
            stage.filter(is_alike).filter(|_| is_plain && stages.len() <= MOST_STAGES)
        else {
            return self.unconverted(span, "copies from another image, or by a pattern");
        };
        self.replay(stage, false);
        let name = &stages[stage].name;
        self.draft.note(format!("The image keeps all that the stage `{name}` made."));
        for source in sources {
            let source = format!("/{}", source.trim_matches('/'));
            let (parent, _) = to.rsplit_once('/').unwrap_or_default();
            let (own_parent, _) = source.rsplit_once('/').unwrap_or_default();
            if source == to.trim_end_matches('/') {
                continue;
            }
            let is_in_place = to.ends_with('/') && own_parent == parent;
            let [source, to, parent] = [source.as_str(), to, parent].map(shell_quoted);
            let file = match is_in_place {
                true => String::new(),
                false => format!("else mkdir -p {parent}/; cp -a {source} {to}; "),
            };
            let command =
                format!("if test -d {source}; then mkdir -p {to}; cp -a {source}/. {to}; {file}fi");
            self.step(span, &command, None, &Reach::default());
        }
    }

    fn download(&mut self, url: &str, checksum: Option<&str>, to: &str, span: Span) {
        let is_plain = origin(url).is_some() && !url.contains('$') && !has_secret(url);
        let Some(hash) = checksum.and_then(|it| it.strip_prefix("sha256:")).filter(|_| is_plain)
        else {
            return self.unconverted(span, "needs a plain URL and a hash to be a `download`");
        };
        let name = url.split(['?', '#']).next().and_then(|path| path.rsplit('/').next());
        let to = format!("{to}{}", name.filter(|_| to.ends_with('/')).unwrap_or_default());
        let [url, hash, to] = [url, hash, to.as_str()].map(quoted);
        self.draft.add(format!("image {{ download {url} sha256={hash} to={to} }}"));
    }

    fn unconverted(&mut self, span: Span, why: &str) {
        self.draft.todo(format!("The instruction at {} {why}: rewrite it", self.place(span)));
    }
}

/// The script of a `RUN` that is only a here-document, with the interpreter that it names.
fn script_of(line: &str) -> (&str, Option<Vec<String>>) {
    let document = line
        .split_once('\n')
        .filter(|(first, _)| first.starts_with("<<") && first.split_whitespace().count() == 1);
    let Some((_, rest)) = document else { return (line, None) };
    let body = rest.rsplit_once('\n').map_or("", |(body, _)| body);
    let interpreter = body.strip_prefix("#!").and_then(|rest| rest.lines().next());
    let words = |line: &str| line.split_whitespace().chain(["-c"]).map(String::from).collect();
    (body, interpreter.map(words))
}

/// The start of a step's command. `None` if `line` reads a value that cannot be written down.
fn exports(all: &BTreeMap<String, Option<String>>, line: &str) -> Option<String> {
    let mut words = Vec::new();
    for (name, value) in all {
        let is_read = line.contains(&format!("${name}")) || line.contains(&format!("${{{name}"));
        let is_name = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        let value = match value.as_deref().map(|value| value.replace("${PATH}", "$PATH")) {
            None if name == "TARGETARCH" => Some(format!("\"{ARCHITECTURE}\"")),
            None if name == "TARGETOS" => Some("linux".into()),
            None if !is_secret_name(name) => continue,
            None => None,
            Some(value) if value.contains("${") || has_secret(&format!("{name}={value}")) => None,
            Some(value) => Some(shell_quoted(&value).replace("$PATH", "'\"$PATH\"'")),
        };
        match value.filter(|_| is_name) {
            Some(value) => words.push(format!("{name}={value}")),
            None if is_read => return None,
            None => {}
        }
    }
    Some(if words.is_empty() { String::new() } else { format!("export {}; ", words.join(" ")) })
}
