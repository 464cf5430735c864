//! Tells the containers of coding agents from all the others that a repository describes.

use std::path::Path;

use super::compose::Compose;
use super::dockerfile::DockerfileFormat;
use super::kubernetes::{self, Kubernetes};
use super::{Format, NameMatch, ends_in, launcher};
use crate::shell::program;

/// Packages, installers, flags and settings that only an agent has.
const SIGNS: &[&str] = &[
    "@anthropic-ai/claude-code",
    "@github/copilot",
    "@google/gemini-cli",
    "@openai/codex",
    "@qwen-code/qwen-code",
    "@sourcegraph/amp",
    "aider-chat",
    "aider-install",
    "block/goose/releases",
    "claude.ai/install",
    "cursor.com/install",
    "docker/sandbox-templates",
    "openai/codex/releases",
    "opencode-ai",
    "opencode.ai/install",
    "pi-coding-agent",
    "--dangerously-bypass-approvals",
    "--dangerously-skip-permissions",
    "CLAUDE_CODE_OAUTH_TOKEN",
    "CLAUDE_CONFIG_DIR",
    "CODEX_HOME",
];
const PROGRAMS: &[&str] = &["aider", "claude", "codex", "cursor-agent", "gemini", "opencode"];
const HOME_FOLDERS: &[&str] = &[".claude", ".claude.json", ".codex", ".gemini"];
const NAMES: &[&str] = &["aider", "claude", "claudebox", "codex", "opencode", "openhands"];
/// With one of these, a name is that of something beside an agent.
const BESIDE: &str = "api bot dashboard db docs exporter gateway mcp monitor postgres proxy redis \
    relay router service ui web";

/// Whether a file of this name is worth reading for [`starts_an_agent`].
pub fn may_start_an_agent(path: &Path) -> bool {
    (is_yaml(path) && !ends_in(path, &["-lock.yaml"]))
        || is_dockerfile(path)
        || launcher::may_be_launcher(path)
}

/// Whether this is a Compose file, Dockerfile, manifest, script or Makefile that installs or starts
/// a coding agent in a container.
pub fn starts_an_agent(path: &Path, text: &str) -> bool {
    let text = text.trim_start_matches('\u{FEFF}');
    if is_dockerfile(path) || Compose.matches(path) == Some(NameMatch::Usual) {
        text.lines().any(is_about_agent)
    } else if is_yaml(path) {
        Kubernetes.matches_text(text) && kubernetes::starts_an_agent(text)
    } else {
        launcher::may_be_launcher(path) && launcher::starts_an_agent(path, text)
    }
}

fn is_yaml(path: &Path) -> bool {
    ends_in(path, &[".yaml", ".yml"])
}

fn is_dockerfile(path: &Path) -> bool {
    // Both `dockerfile` and `containerfile` have this, and looking for it is quick.
    let mut parts = path.as_os_str().as_encoded_bytes().windows(6);
    parts.any(|part| part.eq_ignore_ascii_case(b"erfile"))
        && DockerfileFormat.matches(path) == Some(NameMatch::Usual)
}

/// Judges one line of a Dockerfile or of YAML.
pub(super) fn is_about_agent(line: &str) -> bool {
    let line = line.trim();
    if line.starts_with('#') {
        return false;
    }
    let item = line.strip_prefix("- ").unwrap_or(line);
    let (key, rest) = item.split_once(' ').unwrap_or((item, ""));
    has_sign(line)
        || match key {
            "image:" | "container_name:" | "dockerfile:" => is_agent_name(rest),
            "FROM" => {
                rest.split(' ').find(|word| !word.starts_with('-')).is_some_and(is_agent_name)
            }
            "command:" | "entrypoint:" | "args:" | "CMD" | "ENTRYPOINT" => runs_agent(rest),
            "mountPath:" | "target:" => is_agent_home(rest),
            _ => item != line && rest.is_empty() && key.contains(":/") && is_agent_home(key),
        }
}

pub(super) fn has_sign(text: &str) -> bool {
    SIGNS.iter().any(|sign| text.contains(sign))
}

/// Whether an image or a container is named after an agent.
pub(super) fn is_agent_name(name: &str) -> bool {
    let name = program(name.split(" #").next().unwrap_or(name)).to_lowercase();
    let parts = || name.split(|next: char| !next.is_ascii_alphanumeric());
    (parts().any(|part| NAMES.contains(&part)) || name.contains("gemini-cli"))
        && !parts().any(|part| BESIDE.split(' ').any(|other| other == part))
}

/// Whether a path, or either side of a mount, is where an agent keeps its login.
pub(super) fn is_agent_home(path: &str) -> bool {
    path.split(['/', ':', ',', '"', '\'']).any(|part| HOME_FOLDERS.contains(&part))
}

/// Whether a command starts an agent, and does not only name one as in `--model claude`.
pub(super) fn runs_agent(command: &str) -> bool {
    let words = command.split(|next: char| next.is_whitespace() || "[],\"'".contains(next));
    let mut is_program = true;
    words.filter(|word| !word.is_empty()).any(|word| {
        let starts =
            ["-c", "-lc", "-ic", "--", "&&", "exec"].contains(&word) || word.ends_with(';');
        std::mem::replace(&mut is_program, starts) && PROGRAMS.contains(&program(word))
    })
}
