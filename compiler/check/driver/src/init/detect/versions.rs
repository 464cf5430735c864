//! The files of version managers.

/// In mise's own order of precedence.
const MISE: [&str; 6] = [
    "mise.toml",
    ".mise.toml",
    "mise/config.toml",
    ".mise/config.toml",
    ".config/mise.toml",
    ".config/mise/config.toml",
];
const NODE_NAMES: [(&str, &str); 7] = [
    ("lts/erbium", "12"),
    ("lts/fermium", "14"),
    ("lts/gallium", "16"),
    ("lts/hydrogen", "18"),
    ("lts/iron", "20"),
    ("lts/jod", "22"),
    ("lts/krypton", "24"),
];

/// What one folder's files say of `tool`. `text` reads one of them.
pub(super) fn written(tool: &str, text: &dyn Fn(&str) -> String) -> Option<String> {
    let alias = match tool {
        "node" => "nodejs",
        "go" => "golang",
        _ => tool,
    };
    let in_toml = |file: &str, table: &str, keys: &[&str]| {
        let document = text(file).parse::<toml::Table>().ok()?;
        let table = document.get(table)?;
        keys.iter().find_map(|key| version_in(table.get(*key)?))
    };
    let after_name = |file: &str| {
        lines(&text(file)).find_map(|line| {
            let (name, rest) = line.split_once([' ', '\t', '='])?;
            let version = rest.split([' ', '\t', '=']).find(|word| !word.is_empty())?;
            (name == tool || name == alias).then(|| version.to_owned())
        })
    };
    let whole = |file: &str| lines(&text(file)).next().map(String::from);
    let own = || match tool {
        "node" => whole(".nvmrc").or_else(|| whole(".node-version")),
        "java" => whole(".java-version").or_else(|| after_name(".sdkmanrc")),
        "rust" => in_toml("rust-toolchain.toml", "toolchain", &["channel"])
            .or_else(|| in_toml("rust-toolchain", "toolchain", &["channel"]))
            .or_else(|| whole("rust-toolchain")),
        _ => whole(&format!(".{tool}-version")),
    };
    let mise = MISE.into_iter().find_map(|file| in_toml(file, "tools", &[tool, alias]));
    mise.or_else(|| after_name(".tool-versions")).or_else(own)
}

fn lines(text: &str) -> impl Iterator<Item = &str> {
    let code = text.lines().map(|line| line.split('#').next().unwrap_or(line).trim());
    code.filter(|line| !line.is_empty())
}

/// Of several versions, the first is the one in use.
fn version_in(value: &toml::Value) -> Option<String> {
    match value {
        toml::Value::String(text) => Some(text.clone()),
        toml::Value::Integer(number) => Some(number.to_string()),
        toml::Value::Array(items) => version_in(items.first()?),
        toml::Value::Table(table) => version_in(table.get("version")?),
        _ => None,
    }
}

/// `None` for a channel such as `nightly`, and for another implementation such as `jruby-9`.
pub(super) fn numbers(tool: &str, written: &str) -> Option<String> {
    let written = written.to_lowercase();
    if let Some((_, major)) = NODE_NAMES.into_iter().find(|(name, _)| *name == written) {
        return Some(major.into());
    }
    let is_digit = |c: char| c.is_ascii_digit();
    let text = match tool {
        // A vendor may come before the version or after it.
        "java" => written.split('-').find(|part| part.starts_with(is_digit))?,
        _ => written.trim_start_matches("prefix:").trim_start_matches(tool),
    };
    let text = text.trim_start_matches(['-', 'v']);
    let text = text.split(|c: char| !is_digit(c) && c != '.').next()?;
    let parts = Vec::from_iter(text.split('.').take_while(|part| !part.is_empty()));
    (!parts.is_empty()).then(|| parts.join("."))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_manager_s_file_is_read() {
        for (tool, file, text, expected) in [
            ("node", "mise.toml", "[env]\nnode = '1'\n[tools]\nnode = '22.3'", Some("22.3")),
            ("go", ".config/mise.toml", "tools.golang = { version = 'prefix:1.24' }", Some("1.24")),
            ("python", ".mise.toml", "[tools]\npython = ['3.12', '3.11']", Some("3.12")),
            ("node", "mise.toml", "[tools", None),
            ("node", ".tool-versions", "# nodejs 1\nruby 3\nnodejs  20.1.0 18", Some("20.1.0")),
            ("java", ".tool-versions", "java temurin-21.0.2+13", Some("21.0.2")),
            ("java", ".sdkmanrc", "maven=3.9\njava=17.0.9-tem", Some("17.0.9")),
            ("node", ".nvmrc", "v24.x\n", Some("24")),
            ("node", ".nvmrc", "lts/Iron", Some("20")),
            ("node", ".node-version", "lts/*", None),
            ("ruby", ".ruby-version", "ruby-3.3.1", Some("3.3.1")),
            ("ruby", ".ruby-version", "jruby-9.4", None),
            ("python", ".python-version", "pypy3.10", None),
            ("bun", ".bun-version", "1.2.0 # pinned", Some("1.2.0")),
            ("rust", "rust-toolchain", "1.90.0", Some("1.90.0")),
            ("rust", "rust-toolchain", "[toolchain]\nchannel = '1.85'", Some("1.85")),
            ("rust", "rust-toolchain.toml", "[toolchain]\nchannel = 'nightly-2025-01-01'", None),
        ] {
            let read = |name: &str| String::from(if name == file { text } else { "" });
            let found = written(tool, &read).and_then(|version| numbers(tool, &version));
            assert_eq!(found.as_deref(), expected, "{file}: {text}");
        }
    }
}
