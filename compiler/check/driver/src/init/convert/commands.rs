//! What a shell line installs, and what it needs of the network.

use envc_schema::model::{Host, Registry};
use envc_schema::shell::{Certainty, Command, Script};
use envc_schema::syntax::quoted;

use super::dockerfile::ImageState;
use crate::init::apt;
use crate::init::draft::push_new;

/// A variable's value, if that is known.
pub(super) type Lookup<'a> = &'a dyn Fn(&str) -> Option<String>;

/// What pip installs is usually a library, which a `tool` would hide. These are programs.
const PYTHON_PROGRAMS: &str = "aider-chat awscli black hatch nox pdm pipenv pipx poetry pre-commit \
    ruff tox uv";
const HARMLESS_OPTIONS: &str = "-g --global -U --upgrade --no-cache-dir --break-system-packages -q \
    --quiet --no-fund --no-audit";
const CLIENTS: [(&str, Registry); 8] = [
    ("apt apt-get", Registry::Apt),
    ("cargo", Registry::Cargo),
    ("conda mamba micromamba", Registry::Conda),
    ("bundle gem", Registry::Gem),
    ("go", Registry::Go),
    ("gradle mvn", Registry::Maven),
    ("bun corepack npm npx pnpm yarn", Registry::Npm),
    ("pdm pip pip3 pipenv pipx poetry uv uvx", Registry::Python),
];
/// Programs whose hosts the line does not show.
const OTHER_CLIENTS: &str = "add-apt-repository apk apt-key asdf brew composer dnf dotnet gradlew \
    microdnf mise mvnw npx nvm pacman playwright pre-commit pyenv rustup sdk yum zypper";

#[derive(Default)]
pub(super) struct Installs {
    pub apt: Vec<String>,
    pub conda: Vec<String>,
    pub tools: Vec<(Registry, String)>,
}

impl Installs {
    /// `None` unless nodes can do all that the script does.
    pub(super) fn of(script: &Script, image: &ImageState, lookup: Lookup) -> Option<Self> {
        let mut installs = Self::default();
        for command in &script.commands {
            if command.certainty != Certainty::Always
                || command.writes.iter().any(|file| file != "/dev/null")
                || command.values.iter().any(|value| !value.starts_with("DEBIAN_FRONTEND="))
            {
                return None;
            }
            installs.add(command, image, lookup)?;
        }
        let is_empty = installs.apt.is_empty() && installs.tools.is_empty();
        let only_updates = script.commands.iter().any(|it| apt::call(it).is_some());
        (script.unread.is_empty() && (!is_empty || only_updates)).then_some(installs)
    }

    fn add(&mut self, command: &Command, image: &ImageState, lookup: Lookup) -> Option<()> {
        if let Some((verb, names)) = apt::call(command).filter(|_| !image.has_other_apt) {
            if verb != "install" {
                return is_in("autoclean autoremove clean update", verb).then_some(());
            }
            for word in expand(&names.join(" "), lookup).split_whitespace() {
                let (name, version) = word.split_once('=').unwrap_or((word, ""));
                if !apt::is_name(name) || version.contains(['$', '*']) {
                    return None;
                }
                push_new(&mut self.apt, word.into());
                // These only recommend it, and envc installs no recommendations.
                if is_in("curl git wget", name) {
                    push_new(&mut self.apt, "ca-certificates".into());
                }
            }
            return Some(());
        }
        let words = Vec::from_iter(command.words.iter().map(|word| expand(word, lookup)));
        let mut words = Vec::from_iter(words.iter().map(String::as_str));
        let is_global = words.contains(&"-g") || words.contains(&"--global");
        words.retain(|word| !is_in(HARMLESS_OPTIONS, word));
        let is_cache = |path: &&str| {
            ["-", "/var/lib/apt/", "/var/cache/apt/"].iter().any(|start| path.starts_with(*start))
        };
        match words.as_slice() {
            [] | ["set", ..] | ["npm", "cache", "clean", ..] => Some(()),
            ["export", "DEBIAN_FRONTEND=noninteractive"] => Some(()),
            ["rm", paths @ ..] => paths.iter().all(is_cache).then_some(()),
            ["npm", "install" | "i", names @ ..] if is_global && !image.has_node_from_step => {
                self.add_tools(Registry::Npm, names)
            }
            ["pipx", "install", names @ ..] | ["uv", "tool", "install", names @ ..] => {
                self.add_tools(Registry::Python, names)
            }
            ["pip" | "pip3", "install", names @ ..]
            | ["python" | "python3", "-m", "pip", "install", names @ ..] => {
                let is_program = |name: &&str| {
                    is_in(PYTHON_PROGRAMS, name.split_once("==").map_or(*name, |it| it.0))
                };
                names.iter().all(is_program).then(|| self.add_tools(Registry::Python, names))?
            }
            _ => None,
        }
    }

    fn add_tools(&mut self, registry: Registry, names: &[&str]) -> Option<()> {
        let separator = registry.row().tools?.before_version;
        for written in names {
            let tool = written.trim_end_matches("@latest");
            let pinned = tool.rsplit_once(separator).filter(|(name, _)| !name.is_empty());
            let (name, version) = pinned.unwrap_or((tool, "0.0.0"));
            let is_plain = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
            let bare = name.strip_prefix('@').map_or(name.to_owned(), |it| it.replacen('/', "", 1));
            // To npm, `1` and `1.2` are ranges.
            let is_exact = version.starts_with(|c: char| c.is_ascii_digit())
                && (registry != Registry::Npm || version.split('.').count() >= 3);
            if !is_exact
                || !bare.starts_with(|c: char| c.is_ascii_alphanumeric())
                || !bare.chars().chain(version.chars()).all(is_plain)
            {
                return None;
            }
            self.tools.push((registry, tool.into()));
        }
        if registry == Registry::Python {
            push_new(&mut self.apt, "python3".into());
        }
        Some(())
    }
}

#[derive(Default)]
pub(super) struct Reach {
    /// Whole `allow` lines.
    pub allow: Vec<String>,
    /// It may need more than these.
    pub is_unknown: bool,
    pub uses_apt: bool,
}

impl Reach {
    pub(super) fn of(script: &Script, lookup: Lookup) -> Self {
        let mut reach = Self { is_unknown: !script.unread.is_empty(), ..Self::default() };
        for command in &script.commands {
            let program = match command.words.as_slice() {
                [_, option, module, ..] if command.is_interpreter() && option == "-m" => {
                    module.as_str()
                }
                _ => command.program(),
            };
            for (_, registry) in CLIENTS.into_iter().filter(|(names, _)| is_in(names, program)) {
                reach.uses_apt |= registry == Registry::Apt;
                push_new(&mut reach.allow, format!("allow registry={registry}"));
            }
            let is_script = |file: &str| file.starts_with("./") || file.ends_with(".sh");
            reach.is_unknown |= is_in(OTHER_CLIENTS, program)
                || !command.runs_output_of.is_empty()
                || command.script().is_some_and(is_script);
            let clones = program == "git" && command.words.iter().any(|word| word == "clone");
            if clones || is_in("curl wget", program) {
                let words = command.words.iter().map(|word| expand(word, lookup));
                let origins = Vec::from_iter(words.filter_map(|word| origin(&word)));
                reach.is_unknown |= origins.is_empty();
                origins.iter().for_each(|origin| reach.download(origin, clones));
            }
        }
        reach
    }

    fn download(&mut self, (host, port): &(String, u16), is_git: bool) {
        let limit = if is_git { "git=fetch" } else { r#"methods="GET HEAD""# };
        let port = if *port == 443 { String::new() } else { format!(" port={port}") };
        push_new(&mut self.allow, format!("allow {}{port} {limit}", quoted(host)));
        if host == "github.com" && !is_git {
            // It redirects downloads there.
            push_new(&mut self.allow, format!(r#"allow "*.githubusercontent.com" {limit}"#));
        }
    }
}

/// The host and the port of a URL.
pub(super) fn origin(url: &str) -> Option<(String, u16)> {
    let (scheme, rest) = url.split_once("://")?;
    let usual = [("https", 443), ("http", 80)].into_iter().find(|it| it.0 == scheme)?.1;
    let authority = rest.split(['/', '?', '#']).next()?.rsplit('@').next()?;
    let (host, port) = match authority.split_once(':') {
        Some((host, port)) => (host, port.parse().ok()?),
        None => (authority, usual),
    };
    match Host::parse(host) {
        Ok(Host::Name(name)) if name.contains('.') => Some((name, port)),
        _ => None,
    }
}

/// Replaces each `$NAME` and `${NAME}` whose value is known.
pub(super) fn expand(text: &str, lookup: Lookup) -> String {
    let mut pieces = text.split('$');
    let mut done = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let end = piece.find(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        let braced = piece.strip_prefix('{').and_then(|inner| inner.split_once('}'));
        let (name, rest) = braced.unwrap_or(piece.split_at(end.unwrap_or(piece.len())));
        match lookup(name) {
            Some(value) => done.extend([value.as_str(), rest]),
            None => done.extend(["$", piece]),
        }
    }
    done
}

pub(super) fn is_in(list: &str, word: &str) -> bool {
    list.split(' ').any(|known| known == word)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_that_does_more_than_install_is_no_node() {
        for line in [
            "apt-get install -y jq && locale-gen",
            "apt-get install -y $UNKNOWN",
            "apt-get install -y ./tool.deb",
            "apt-get purge -y jq",
            "if [ -n \"$A\" ]; then apt-get install -y jq; fi",
            "npm install prettier",
            "npm install -g prettier@3",
            "npm install -g ./tool",
            "npm install -g --registry https://npm.example tool",
            "pip install requests",
            "rm -rf /opt/tool",
        ] {
            let installs = Installs::of(&Script::parse(line), &ImageState::default(), &|_| None);
            assert!(installs.is_none(), "{line}");
        }
    }

    #[test]
    fn a_line_gets_the_hosts_that_it_names() {
        let reach = |line: &str| {
            let lookup = |name: &str| (name == "HOST").then(|| "dl.example".to_owned());
            let reach = Reach::of(&Script::parse(line), &lookup);
            (reach.allow.join("; "), reach.is_unknown)
        };
        let download = r#"allow "dl.example" methods="GET HEAD""#;
        for (line, allow, is_unknown) in [
            ("echo https://docs.example", "", false),
            ("python3 -m pip install a", "allow registry=python", false),
            ("curl -O https://${HOST}/a", download, false),
            ("curl https://dl.example/a | sh", download, true),
            ("wget https://$OTHER/a", "", true),
            ("git clone http://git.example/a", r#"allow "git.example" port=80 git=fetch"#, false),
        ] {
            assert_eq!(reach(line), (allow.to_owned(), is_unknown), "{line}");
        }
    }
}
