//! Any text as a YAML scalar. Compose and Kubernetes both expand `$`, and both read `$$` as one.

/// In double quotes, which JSON reads too.
pub(crate) fn quoted(text: &str) -> String {
    let escape = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        '\n' => "\\n".into(),
        '\0'..' '
        | '\x7f'..='\u{9f}'
        | '\u{2028}'..='\u{202e}'
        | '\u{feff}'
        | '\u{fffe}'
        | '\u{ffff}' => {
            format!("\\u{:04x}", u32::from(c))
        }
        c => c.into(),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}

/// For a place where `$` is expanded.
pub(crate) fn literal(text: &str) -> String {
    quoted(&text.replace('$', "$$"))
}

pub(crate) fn list(words: &[String]) -> String {
    format!("[{}]", Vec::from_iter(words.iter().map(|word| literal(word))).join(", "))
}

/// The same as [`literal`], but as lines that a reviewer can read, wherever that is certain to
/// give the same text.
pub(crate) fn lines(text: &str, depth: usize) -> String {
    let is_plain = |line: &str| {
        line.ends_with(|c: char| c.is_ascii_graphic())
            && line.chars().all(|c| (' '..='~').contains(&c))
    };
    match text.strip_suffix('\n') {
        Some(body) if !body.starts_with(' ') && body.split('\n').all(is_plain) => {
            format!("|\n{}", indented(&body.replace('$', "$$"), depth).trim_end())
        }
        _ => literal(text),
    }
}

pub(crate) fn indented(text: &str, depth: usize) -> String {
    text.lines().map(|line| format!("{:depth$}{line}\n", "")).collect()
}
