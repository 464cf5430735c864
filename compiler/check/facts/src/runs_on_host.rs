//! Files of a repository that a tool acts on with no further step, once they are checked out.

use std::path::Path;

use envc_schema::matches_glob;

/// The files and folders that configure coding agents, in a project or a home.
pub const AGENT_SETTINGS: &[&str] =
    &[".claude", ".mcp.json", ".codex", ".gemini", ".cursor", ".amazonq"];

/// Each kind, and patterns in lower case for the end of a file's path or of a folder's above it.
const KINDS: [(&str, &str); 9] = [
    (
        "git hooks",
        ".husky .githooks .git-hooks .lefthook .lefthook-local lefthook*.* .lefthook*.* \
         .pre-commit-config.y*ml .overcommit.yml .huskyrc* .simple-git-hooks.* .lintstagedrc* \
         lint-staged.config.*",
    ),
    ("git settings", ".gitattributes .gitmodules .lfsconfig"),
    ("editor settings", ".vscode .idea .zed *.code-workspace .dir-locals.el .nvim.lua .exrc"),
    ("shell setup", ".envrc mise.toml .mise.toml mise.*.toml .mise.*.toml .mise .config/mise"),
    (
        "install scripts",
        "setup.py build.rs binding.gyp extconf.rb .pnpmfile.cjs .npmrc .yarnrc .yarnrc.yml \
         .yarn/plugins .yarn/releases .cargo/config .cargo/config.toml",
    ),
    (
        "CI workflows",
        ".github/workflows .github/actions .gitlab-ci.yml .circleci .buildkite jenkinsfile \
         azure-pipelines.yml bitbucket-pipelines.yml",
    ),
    ("agent settings", "opencode.json opencode.jsonc .opencode .github/hooks .aider.conf.yml"),
    ("agent instructions", "claude.md agents.md gemini.md .cursorrules copilot-instructions.md"),
    ("dev containers", ".devcontainer .devcontainer.json"),
];

/// What kind of such file `path` is. Case is ignored, as some hosts ignore it.
pub fn runs_on_host(path: &Path) -> Option<&'static str> {
    let path = path.to_string_lossy().to_lowercase();
    let names = Vec::from_iter(path.split('/'));
    let has = |pattern: &str| {
        let parts = Vec::from_iter(pattern.split('/'));
        let fits = |run: &[&str]| parts.iter().zip(run).all(|(part, it)| matches_glob(part, it));
        names.windows(parts.len()).any(fits)
    };
    if AGENT_SETTINGS.iter().any(|name| has(name)) {
        return Some("agent settings");
    }
    KINDS.iter().find(|(_, list)| list.split_whitespace().any(has)).map(|(kind, _)| *kind)
}

#[cfg(test)]
#[test]
fn such_files_are_known_at_any_depth_and_in_any_case() {
    for (path, kind) in [
        ("web/.VSCode/tasks.json", Some("editor settings")),
        (".config/lefthook-local.yml", Some("git hooks")),
        (".github/workflows/test.yml", Some("CI workflows")),
        (".mcp.json", Some("agent settings")),
        ("docs/workflows/test.yml", None),
        (".envrc.example", None),
    ] {
        assert_eq!(runs_on_host(Path::new(path)), kind, "{path}");
    }
}
