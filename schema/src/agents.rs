//! The agents that envc ships a template for.

use crate::model::Environment;
use crate::syntax::quoted;
use crate::{Sources, Span};

pub struct Agent {
    /// Its program, its name in `envc run`, and the name of its login.
    pub name: &'static str,
    pub template: &'static str,
    /// The host's variable that holds its API key.
    pub key: &'static str,
    /// A file with one `template` of its name, less the prefix.
    pub(crate) text: &'static str,
    /// Where a user keeps their own instructions and skills for it.
    instructions: &'static [&'static str],
    pub(crate) api: Api,
    pub(crate) login: Option<SignIn>,
}

/// How `api=` points an agent at another server.
pub(crate) struct Api {
    pub(crate) address: Address,
    /// What the program adds to the address, which must therefore not end in it.
    pub(crate) adds: &'static str,
    /// `None` for a bearer token.
    pub(crate) header: Option<&'static str>,
    /// The variables that the program reads a key from: for `header`, and for a bearer token.
    pub(crate) placeholders: [&'static str; 2],
    pub(crate) nodes: &'static str,
}

pub(crate) enum Address {
    Variable(&'static str),
    /// The template holds this one.
    Written(&'static str),
}

/// What `login=#true` puts in the place of a template's network and credential.
pub(crate) struct SignIn {
    pub(crate) nodes: &'static str,
    /// A setting in the template that chooses the key, and the one that chooses the login.
    pub(crate) setting: Option<[&'static str; 2]>,
    /// What the user does in the guest, once.
    how: &'static str,
}

const ANTHROPIC: Api = Api {
    address: Address::Variable("ANTHROPIC_BASE_URL"),
    adds: "/v1",
    header: Some("x-api-key"),
    placeholders: ["ANTHROPIC_API_KEY"; 2],
    nodes: "",
};

pub const AGENTS: &[Agent] = &[
    Agent {
        name: "aider",
        template: "envc:aider",
        key: "ANTHROPIC_API_KEY",
        text: include_str!("../templates/aider.kdl"),
        instructions: &[],
        api: Api { address: Address::Variable("ANTHROPIC_API_BASE"), ..ANTHROPIC },
        login: None,
    },
    Agent {
        name: "claude",
        template: "envc:claude-code",
        key: "ANTHROPIC_API_KEY",
        text: include_str!("../templates/claude-code.kdl"),
        instructions: &["~/.claude/CLAUDE.md", "~/.claude/skills", "~/.claude/commands"],
        api: Api { placeholders: ["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"], ..ANTHROPIC },
        login: Some(SignIn {
            nodes: r#"
    network { allow "api.anthropic.com" "platform.claude.com" }
    login claude {
        keep "~/.claude/.credentials.json"
        host "api.anthropic.com" "platform.claude.com"
    }"#,
            setting: None,
            how: "type /login, open its link in your browser, and paste the code",
        }),
    },
    Agent {
        name: "codex",
        template: "envc:codex",
        key: "OPENAI_API_KEY",
        text: include_str!("../templates/codex.kdl"),
        instructions: &["~/.codex/AGENTS.md", "~/.agents/skills"],
        api: Api {
            address: Address::Written("https://api.openai.com/v1"),
            adds: "",
            header: None,
            placeholders: ["OPENAI_API_KEY"; 2],
            nodes: "",
        },
        login: Some(SignIn {
            nodes: r#"
    network { allow "auth.openai.com" "chatgpt.com" }
    login codex {
        keep "~/.codex/auth.json"
        host "auth.openai.com" "chatgpt.com"
    }"#,
            setting: Some([r#"model_provider = "envc""#, r#"model_provider = "openai""#]),
            how: "choose to sign in with a device code, and open its link in your browser",
        }),
    },
    Agent {
        name: "copilot",
        template: "envc:copilot",
        key: "COPILOT_GITHUB_TOKEN",
        text: include_str!("../templates/copilot.kdl"),
        instructions: &["~/.copilot/copilot-instructions.md", "~/.copilot/skills"],
        api: Api {
            address: Address::Variable("COPILOT_PROVIDER_BASE_URL"),
            adds: "",
            header: None,
            placeholders: ["COPILOT_PROVIDER_API_KEY"; 2],
            nodes: r#"env COPILOT_OFFLINE="true""#,
        },
        login: None,
    },
    Agent {
        name: "gemini",
        template: "envc:gemini",
        key: "GEMINI_API_KEY",
        text: include_str!("../templates/gemini.kdl"),
        instructions: &["~/.gemini/GEMINI.md", "~/.gemini/skills", "~/.gemini/commands"],
        api: Api {
            address: Address::Variable("GOOGLE_GEMINI_BASE_URL"),
            adds: "/v1beta",
            header: Some("x-goog-api-key"),
            placeholders: ["GEMINI_API_KEY"; 2],
            nodes: "",
        },
        login: Some(SignIn {
            nodes: r#"
    env NO_BROWSER="true"
    network {
        allow "oauth2.googleapis.com" "cloudcode-pa.googleapis.com"
        allow "www.googleapis.com" methods="GET" path="/oauth2/v2/userinfo"
    }
    login gemini {
        keep "~/.gemini/oauth_creds.json"
        host "oauth2.googleapis.com" "cloudcode-pa.googleapis.com" "www.googleapis.com"
    }"#,
            setting: Some(["gemini-api-key", "oauth-personal"]),
            how: "open its link in your browser, and paste the code",
        }),
    },
    Agent {
        name: "goose",
        template: "envc:goose",
        key: "ANTHROPIC_API_KEY",
        text: include_str!("../templates/goose.kdl"),
        instructions: &["~/.config/goose/.goosehints", "~/.agents/skills"],
        api: Api { address: Address::Written("https://api.anthropic.com"), ..ANTHROPIC },
        login: None,
    },
    Agent {
        name: "opencode",
        template: "envc:opencode",
        key: "ANTHROPIC_API_KEY",
        text: include_str!("../templates/opencode.kdl"),
        instructions: &["~/.config/opencode/AGENTS.md", "~/.config/opencode/skills"],
        api: Api { address: Address::Written("https://api.anthropic.com"), ..ANTHROPIC },
        login: None,
    },
];

impl Agent {
    pub fn named(name: &str) -> Option<&'static Self> {
        AGENTS.iter().find(|agent| agent.name == name)
    }

    /// The one whose template `span` is in.
    pub fn at(span: Span, sources: &Sources) -> Option<&'static Self> {
        AGENTS.iter().find(|agent| sources.get(span.file).path.as_os_str() == agent.template)
    }

    pub fn is_used_by(&self, environment: &Environment, sources: &Sources) -> bool {
        let mut agents = environment.written.iter().filter_map(|it| Self::at(it.span, sources));
        agents.any(|agent| agent.name == self.name)
    }

    /// What the user does in the guest to sign in. `None` if it takes only a key.
    pub fn how_to_sign_in(&self) -> Option<&'static str> {
        self.login.as_ref().map(|login| login.how)
    }

    pub fn use_line(&self, has_login: bool) -> String {
        format!("use {}{}", quoted(self.template), if has_login { " login=#true" } else { "" })
    }

    pub fn instructions_line(&self) -> Option<String> {
        let paths = Vec::from_iter(self.instructions.iter().map(|path| quoted(path)));
        (!paths.is_empty()).then(|| format!("instructions {}", paths.join(" ")))
    }
}
