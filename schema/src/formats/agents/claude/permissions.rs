//! Claude Code's permission rules, each `Tool` or `Tool(specifier)`.

use crate::Span;
use crate::formats::agents::SettingsBuilder;
use crate::formats::tree::Node;
use crate::model::Setting;

const TOOLS: &[&str] = &["Bash", "Read", "Edit", "Write", "WebFetch", "WebSearch"];
/// No project has these at its root, so one slash before them is a mistake.
const SYSTEM_FOLDERS: &[&str] = &["/Users/", "/home/", "/root/", "/etc/", "/proc/"];

impl SettingsBuilder {
    /// Allow rules with commas or spaces between them.
    pub(in crate::formats) fn claude_tools(&mut self, span: Span, list: &str) {
        for rule in split(list) {
            self.claude_rule(span, rule);
        }
    }

    /// One allow rule.
    pub(in crate::formats) fn claude_rule(&mut self, span: Span, rule: &str) {
        match parts(rule) {
            ("Bash" | "PowerShell", pattern) => self.allow_command(span, &as_glob(pattern)),
            ("WebFetch", "*" | "domain:*") => {
                self.add(span, Setting::OpenNetwork("`WebFetch`".into()));
            }
            ("WebFetch", pattern) => {
                let address = pattern.strip_prefix("domain:").unwrap_or(pattern);
                self.reaches(span, address, format!("use `{rule}` without asking"));
            }
            (tool @ ("Read" | "Edit"), pattern) if outside(pattern).is_some() => {
                self.folder(span, outside(pattern).unwrap_or(pattern), tool == "Edit");
            }
            _ => self.add(span, Setting::Other(format!("use `{rule}` without asking"))),
        }
    }
}

/// The lists `allow`, `ask` and `deny`.
pub(super) fn lower(permissions: &Node, builder: &mut SettingsBuilder) {
    let [allow, ask, deny] = ["allow", "ask", "deny"].map(|key| {
        let mut rules = Vec::new();
        for node in permissions.list(key) {
            match node.text() {
                Some(text) => rules.push((node.span, text.value())),
                None => builder.misshapen(node.span, "permission rule"),
            }
        }
        rules
    });
    let limits = std::collections::BTreeSet::from_iter(deny.iter().chain(&ask).map(|(_, rule)| {
        let (tool, pattern) = parts(rule);
        (tool, as_glob(pattern))
    }));
    let is_limited = |rule: &str| {
        let (tool, pattern) = parts(rule);
        limits.contains(&(tool, "*".to_owned())) || limits.contains(&(tool, as_glob(pattern)))
    };
    // A rule that denies or asks wins over one that allows.
    for (span, rule) in allow.iter().filter(|(_, rule)| !is_limited(rule)) {
        builder.claude_rule(*span, rule);
    }
    for (verb, rules) in [("denies", &deny), ("asks before", &ask)] {
        for (span, rule) in rules {
            match mistake(rule) {
                None => builder.add(*span, Setting::Restriction(format!("{verb} `{rule}`"))),
                Some((_, Some(meant))) if is_limited(&meant) => {}
                Some((reason, meant)) => {
                    let help = match &meant {
                        Some(meant) => format!("Write `{meant}`."),
                        None => "Write it as `/permissions` in Claude Code does.".into(),
                    };
                    let message = format!("`{rule}` stops nothing, because {reason}");
                    let fix = meant.map(|meant| serde_json::Value::from(meant).to_string());
                    builder.ineffective(*span, rule, message, &help, fix);
                }
            }
        }
    }
}

/// Why a rule matches nothing, and the rule that was surely meant.
fn mistake(rule: &str) -> Option<(&'static str, Option<String>)> {
    let (tool, pattern) = parts(rule);
    let is_path = ["Read", "Edit"].contains(&tool);
    let home = ["$HOME/", "${HOME}/"].iter().find_map(|start| pattern.strip_prefix(start));
    if tool.contains('(') {
        Some(("it does not end in `)`", None))
    } else if let Some(known) =
        TOOLS.iter().find(|it| **it != tool && it.eq_ignore_ascii_case(tool))
    {
        Some(("a tool's name must match in case", Some(rule.replacen(tool, known, 1))))
    } else if pattern == "*" {
        None
    } else if ["Write", "MultiEdit", "NotebookEdit"].contains(&tool) {
        Some(("only `Edit` and `Read` rules take a path", Some(format!("Edit({pattern})"))))
    } else if is_path && SYSTEM_FOLDERS.iter().any(|folder| pattern.starts_with(folder)) {
        Some(("one `/` starts at the project, not the disk", Some(format!("{tool}(/{pattern})"))))
    } else if let Some(rest) = home.filter(|_| is_path) {
        Some(("variables are not expanded in it", Some(format!("{tool}(~/{rest})"))))
    } else if tool == "WebFetch" && (!pattern.contains(':') || pattern.contains("://")) {
        let is_host = pattern.contains('.') && !pattern.contains('/');
        let meant = is_host.then(|| format!("WebFetch(domain:{pattern})"));
        Some(("`WebFetch` takes `domain:` and a host", meant))
    } else if tool == "Bash" && pattern.contains(":* ") {
        Some(("`:*` is a wildcard only at the end", None))
    } else {
        None
    }
}

/// The tool and its specifier, which is `*` if there is none.
fn parts(rule: &str) -> (&str, &str) {
    let rule = rule.trim();
    match rule.strip_suffix(')').and_then(|rest| rest.split_once('(')) {
        Some((tool, "")) => (tool, "*"),
        Some(parts) => parts,
        None => (rule, "*"),
    }
}

fn as_glob(pattern: &str) -> String {
    pattern.strip_suffix(":*").map_or_else(|| pattern.into(), |prefix| format!("{prefix} *"))
}

/// The one file or whole folder that a pattern names, if that may be outside the project.
fn outside(pattern: &str) -> Option<&str> {
    let is_outside = ["//", "~/", "../"].iter().any(|start| pattern.starts_with(start));
    let path = pattern.strip_prefix('/').unwrap_or(pattern);
    let path = ["**/*", "**"].iter().find_map(|end| path.strip_suffix(end)).unwrap_or(path);
    (is_outside && !path.contains('*')).then_some(path)
}

/// The rules of a list, which commas or spaces part outside parentheses.
pub(super) fn split(list: &str) -> Vec<&str> {
    let (mut rules, mut start, mut depth) = (Vec::new(), 0, 0_usize);
    for (at, next) in list.char_indices() {
        match next {
            '(' => depth += 1,
            ')' => depth = depth.saturating_sub(1),
            ',' | ' ' | '\t' | '\n' if depth == 0 => {
                rules.push(&list[start..at]);
                start = at + 1;
            }
            _ => {}
        }
    }
    rules.push(&list[start..]);
    rules.retain(|rule| !rule.is_empty());
    rules
}
