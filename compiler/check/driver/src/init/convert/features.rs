//! Devcontainer Features as packages.

use envc_schema::model::{Feature, Registry};

use super::Converter;
use super::commands::{Installs, is_in};

const OFFICIAL: &str = "ghcr.io/devcontainers/features/";
/// Several publishers have a Feature of each of these names, to the same effect.
const SHARED: &str = "apt-get-packages apt-packages claude-code codex gemini-cli ruby uv";
const COMMON: &str =
    "ca-certificates curl git gnupg jq less openssh-client procps unzip wget zip zsh";

impl Converter<'_> {
    pub(super) fn features(&mut self) {
        let container = self.container;
        for feature in &container.features {
            match installs(&feature.value) {
                Some(installs) => self.install(&installs),
                None => {
                    let way = "install what it adds with `apt`, `conda` or a `step`";
                    self.draft.todo(format!("The Feature {}: {way}", feature.reference));
                }
            }
        }
    }
}

fn installs(feature: &Feature) -> Option<Installs> {
    let reference = feature.reference.to_lowercase();
    let name = reference.rsplit('/').next()?.split([':', '@']).next()?;
    let is_official = reference.starts_with(OFFICIAL) || !reference.contains('/');
    if reference.starts_with('.') || !(is_official || is_in(SHARED, name)) {
        return None;
    }
    let option = |key: &str| {
        feature.options.iter().find(|it| it.0 == key).map_or("", |(_, value)| value.as_str())
    };
    // conda-forge need not have every patch release.
    let pinned = |package: &str, parts: usize| {
        let numbers = option("version").split('.').take_while(|it| it.parse::<u32>().is_ok());
        match Vec::from_iter(numbers.take(parts)).join(".") {
            version if version.is_empty() => package.to_owned(),
            version => format!("{package}={version}"),
        }
    };
    let (apt, conda, tool) = match name {
        _ if option("version") == "none" => ("", String::new(), ""),
        "common" | "common-utils" => (COMMON, String::new(), ""),
        "apt-get-packages" | "apt-packages" => (option("packages"), String::new(), ""),
        "git" => ("git ca-certificates", String::new(), ""),
        "git-lfs" => ("git git-lfs", String::new(), ""),
        "github-cli" => ("git", "gh".into(), ""),
        "aws-cli" => ("", "awscli".into(), ""),
        "hugo" | "terraform" | "uv" => ("", pinned(name, 2), ""),
        "node" => ("gcc g++ libc6-dev make", pinned("nodejs", 1), ""),
        "python" if ["", "os-provided", "system"].contains(&option("version")) => {
            ("python3 python3-pip python3-venv", String::new(), "")
        }
        "python" => ("", pinned("python", 2) + " pip", ""),
        "go" | "golang" => ("", pinned("go-nocgo", 2), ""),
        "ruby" | "rust" => ("gcc g++ libc6-dev make", pinned(name, 2), ""),
        "java" => {
            let wanted = [("installMaven", " maven"), ("installGradle", " gradle")].into_iter();
            let wanted = wanted.filter(|(key, _)| option(key) == "true").map(|(_, tool)| tool);
            ("", pinned("openjdk", 1) + &String::from_iter(wanted), "")
        }
        // Node.js runs the package's install script.
        "claude-code" => ("nodejs ripgrep", String::new(), "@anthropic-ai/claude-code"),
        "codex" => ("nodejs ripgrep", String::new(), "@openai/codex"),
        "gemini-cli" => ("", "nodejs".into(), "@google/gemini-cli"),
        _ => return None,
    };
    let words = |text: &str| -> Vec<String> {
        text.split([' ', ',']).filter(|word| !word.is_empty()).map(String::from).collect()
    };
    let tools = words(tool).into_iter().map(|name| (Registry::Npm, name)).collect();
    Some(Installs { apt: words(apt), conda: words(&conda), tools })
}
