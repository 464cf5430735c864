//! What the tokens of a GitHub job may write, and which secrets its agent is handed.

use super::launch::replace_expressions;
use super::{has_any, text_of};
use crate::formats::agents::SettingsBuilder;
use crate::formats::tree::Node;
use crate::model::{JobToken, Setting, TokenWrites};

const CODE_SCOPES: &[&str] =
    &["contents", "actions", "packages", "deployments", "pages", "workflows", "administration"];
/// `write` on these changes nothing in the repository.
const OTHER_SCOPES: &[&str] = &["id-token", "copilot-requests", "models"];
/// The variables and inputs through which a GitHub token is handed over.
const TOKEN_NAMES: &[&str] = &["gh_token", "github_token", "github_personal_access_token", "token"];

/// The job's own token.
pub(super) fn of_permissions(permissions: Option<&Node>) -> Option<JobToken> {
    let Some(permissions) = permissions else {
        let name = "a token with the repository's default permissions".into();
        return Some(JobToken { name, writes: TokenWrites::Unknown });
    };
    if text_of(permissions) == "write-all" {
        return Some(JobToken {
            name: "a token with `write-all`".into(),
            writes: TokenWrites::Code,
        });
    }
    of_scopes(permissions, "")
}

fn of_scopes(map: &Node, prefix: &str) -> Option<JobToken> {
    let written = map.entries().into_iter().filter(|(_, _, level)| text_of(level) == "write");
    let scopes = written.filter_map(|(key, ..)| key.strip_prefix(prefix));
    let mut scopes = Vec::from_iter(scopes.filter(|scope| !OTHER_SCOPES.contains(scope)));
    scopes.sort_unstable();
    let is_code = scopes.iter().any(|scope| CODE_SCOPES.contains(scope));
    let writes = if is_code { TokenWrites::Code } else { TokenWrites::Conversation };
    let name = format!("a token that writes `{}`", scopes.join("`, `"));
    (!scopes.is_empty()).then_some(JobToken { name, writes })
}

/// The personal or app tokens in a map of variables or inputs.
pub(super) fn handed(map: &Node, steps: &[Node]) -> Vec<JobToken> {
    let mut tokens = Vec::new();
    for (name, _, value) in map.entries() {
        if !TOKEN_NAMES.contains(&name.to_ascii_lowercase().as_str()) {
            continue;
        }
        let (value, writes) = (text_of(value), TokenWrites::Unknown);
        for secret in references(&value, "secrets.") {
            if !secret.eq_ignore_ascii_case("GITHUB_TOKEN") {
                tokens.push(JobToken { name: format!("the token `{secret}`"), writes });
            }
        }
        for id in references(&value, "steps.") {
            let step = steps.iter().find(|step| step.string("id").as_deref() == Some(id));
            let is_limited =
                |with: &&Node| with.entries().iter().any(|it| it.0.starts_with("permission-"));
            tokens.extend(match step.and_then(|it| it.get("with")).filter(is_limited) {
                Some(with) => of_scopes(with, "permission-"),
                None => Some(JobToken { name: format!("the token of the step `{id}`"), writes }),
            });
        }
    }
    tokens
}

/// Records one variable or input that the agent `to` is given.
pub(super) fn pass(name: &str, node: &Node, to: &str, builder: &mut SettingsBuilder) {
    let value = text_of(node);
    let secret = references(&value, "secrets.").next();
    let says_secret = has_any(name, &["key", "token", "secret", "password"]);
    if secret.is_some() || has_any(&value, &["github.token", ".outputs.token"]) {
        let name = secret.filter(|_| !says_secret).unwrap_or(name).to_ascii_uppercase();
        builder.add(node.span, Setting::Passes { name, to: to.into() });
    } else if replace_expressions(&value, |_| String::new()) == value && !value.starts_with('$') {
        builder.add(node.span, Setting::Literal { name: name.into(), value });
    }
}

/// The names that follow `context`, such as `secrets.`, in the expressions of `text`.
pub(super) fn references<'a>(text: &'a str, context: &'a str) -> impl Iterator<Item = &'a str> {
    let expressions = text.split("${{").skip(1).filter_map(|rest| rest.split("}}").next());
    let is_name = |next: char| next.is_ascii_alphanumeric() || "_-".contains(next);
    let starts = expressions.flat_map(move |expression| expression.split(context).skip(1));
    starts.filter_map(move |rest| rest.split(|next| !is_name(next)).next())
}
