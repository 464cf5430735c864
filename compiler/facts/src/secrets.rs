//! Recognises secrets in text, both to report them and to keep them out of reports.

use std::ops::Range;

/// A prefix, the least number of characters after it, and what such a token is.
const FORMATS: &[(&str, usize, &str)] = &[
    ("ghp_", 30, "a GitHub token"),
    ("gho_", 30, "a GitHub token"),
    ("ghs_", 30, "a GitHub token"),
    ("ghu_", 30, "a GitHub token"),
    ("ghr_", 30, "a GitHub token"),
    ("github_pat_", 30, "a GitHub token"),
    ("glpat-", 20, "a GitLab token"),
    ("AKIA", 16, "an AWS access key"),
    ("ASIA", 16, "an AWS access key"),
    ("AIza", 35, "a Google API key"),
    ("sk-", 32, "a model API key"),
    ("sk_live_", 20, "a Stripe key"),
    ("xoxb-", 20, "a Slack token"),
    ("xoxp-", 20, "a Slack token"),
    ("npm_", 36, "an npm token"),
    ("pypi-", 50, "a package upload token"),
    ("hf_", 34, "a model hub token"),
];

/// A secret that its form gives away.
pub struct Found {
    pub range: Range<usize>,
    pub what: &'static str,
}

/// Tokens of known formats, private keys, and passwords in URLs.
pub fn find(text: &str) -> Vec<Found> {
    let mut found: Vec<_> = words(text).filter_map(|range| token(text, range)).collect();
    found.extend(url_passwords(text));
    let mut from = 0;
    while let Some(at) = text[from..].find("PRIVATE KEY") {
        // The body runs to the closing line or, if that is missing, to the end of the string.
        let start = from + at + "PRIVATE KEY".len();
        let line = &text[text.floor_char_boundary(start.saturating_sub(40))..start];
        from = start;
        if line.rsplit("-----").next().is_some_and(|label| label.starts_with("BEGIN ")) {
            let body = text[start..].split('"').next().unwrap_or_default();
            from += body.find("-----END").unwrap_or(body.len());
            found.push(Found { range: start..from, what: "a private key" });
        }
    }
    found.sort_by_key(|secret| secret.range.start);
    found
}

/// All that a report should not show: what [`find`] finds, and values with secret-like names.
pub fn to_mask(text: &str) -> Vec<Range<usize>> {
    find(text).into_iter().map(|secret| secret.range).chain(assignments(text)).collect()
}

pub(crate) fn has_assignment(text: &str) -> bool {
    assignments(text).any(|value| !is_placeholder(&text[value]))
}

/// Whether a variable of this name usually holds a secret.
pub fn is_secret_name(name: &str) -> bool {
    const SECRET: &[&str] =
        &["TOKEN", "SECRET", "PASSWORD", "PASSWD", "PASSPHRASE", "APIKEY", "CREDENTIALS"];
    const ABOUT_ONE: &[&str] =
        &["FILE", "PATH", "DIR", "VERSION", "ID", "URL", "NAME", "LIMIT", "TTL"];
    let name = name.to_uppercase();
    let words: Vec<_> = name.split(['_', '-']).filter(|word| !word.is_empty()).collect();
    let Some(last) = words.last() else { return false };
    let is_secret = words.iter().any(|word| SECRET.iter().any(|secret| word.ends_with(secret)))
        || (words.len() > 1 && ["KEY", "PASS", "PAT", "PWD"].contains(last));
    is_secret && !ABOUT_ONE.contains(last) && !words.contains(&"PUBLIC")
}

/// Whether a value is plainly a stand-in, a switch or a reference.
pub fn is_placeholder(value: &str) -> bool {
    let value = value.trim().to_lowercase();
    let stand_ins =
        ["placeholder", "example", "changeme", "dummy", "your-", "your_", "xxxx", "****"];
    value.len() < 3
        || value.starts_with(['$', '<', '{'])
        || ["true", "false", "yes", "off", "none", "unused"].contains(&value.as_str())
        || stand_ins.iter().any(|word| value.contains(word))
}

fn words(text: &str) -> impl Iterator<Item = Range<usize>> {
    let is_word = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
    let mut end = 0;
    std::iter::from_fn(move || {
        let start = end + text[end..].find(is_word)?;
        end = text[start..].find(|c| !is_word(c)).map_or(text.len(), |length| start + length);
        Some(start..end)
    })
}

fn token(text: &str, range: Range<usize>) -> Option<Found> {
    // `${X:-token}` leaves a dash in front.
    let word = text[range.clone()].trim_start_matches('-');
    let (prefix, least, what) = FORMATS.iter().find(|(prefix, ..)| word.starts_with(prefix))?;
    let body = &word[prefix.len()..];
    // Random text has an unbroken run; `npm_config_…` and the like have only short words.
    let is_random = body.split(['_', '-']).any(|run| run.len() >= 14)
        || (body.contains(|c: char| c.is_ascii_digit())
            && body.contains(|c: char| c.is_ascii_uppercase()));
    let is_stand_in = body.ends_with("EXAMPLE") || body.to_lowercase().contains("xxxxxx");
    (body.len() >= *least && is_random && !is_stand_in).then_some(Found { range, what })
}

fn url_passwords(text: &str) -> impl Iterator<Item = Found> {
    text.match_indices("://").filter_map(|(at, _)| {
        let start = at + 3;
        let authority =
            text[start..].split(|c: char| c.is_whitespace() || "/\"'".contains(c)).next()?;
        let (login, _) = authority.rsplit_once('@')?;
        let (user, password) = login.split_once(':')?;
        let range = start + user.len() + 1..start + login.len();
        (!is_placeholder(password)).then_some(Found { range, what: "a password in a URL" })
    })
}

/// The values in `NAME=value`, `NAME "value"` and `Bearer value`.
fn assignments(text: &str) -> impl Iterator<Item = Range<usize>> {
    let mut done = 0;
    words(text).filter_map(move |word| {
        let name = &text[word.clone()];
        // Escapes would hide a token's format, but not its value from a reader.
        let is_escaped = || {
            text[word.end..].strip_prefix("=\"").is_some_and(|value| {
                value
                    .split(['"', '\n'])
                    .next()
                    .is_some_and(|line| line.contains("\\u{") || line.ends_with('\\'))
            })
        };
        let is_variable = || name == name.to_uppercase();
        if word.start < done
            || !(name == "Bearer" || is_secret_name(name) || (is_escaped() && is_variable()))
        {
            return None;
        }
        let after = text[word.end..].strip_prefix('"').unwrap_or(&text[word.end..]);
        let spaced = after.trim_start_matches([' ', '\t']);
        let is_loose = name == "Bearer"
            || name.starts_with("--")
            || (spaced.starts_with('"') && is_variable());
        let value = match spaced.strip_prefix(['=', ':']) {
            Some(value) => value.trim_start_matches([' ', '\t']),
            None if is_loose && text[word.end..].starts_with(' ') => spaced,
            None => return None,
        };
        let range = value_range(value);
        let start = text.len() - value.len();
        done = start + range.end;
        (!range.is_empty()).then(|| start + range.start..done)
    })
}

/// Where the value at the start of `text` lies, without its quotes.
fn value_range(text: &str) -> Range<usize> {
    let unprefixed = text.strip_prefix('r').unwrap_or(text).trim_start_matches(['#', '\\']);
    let Some(quote) = ["\"\"\"", "\"", "'"].into_iter().find(|quote| unprefixed.starts_with(quote))
    else {
        return 0..text.find(|c: char| c.is_whitespace() || c == '"').unwrap_or(text.len());
    };
    let start = text.len() - unprefixed.len() + quote.len();
    let closing = format!("{quote}{}", "#".repeat(text[..start].matches('#').count()));
    let body = &text[start..];
    let is_end = |at: &usize| {
        (quote.len() == 1 && body[*at..].starts_with('\n'))
            || (body[*at..].starts_with(&closing) && !body[..*at].ends_with('\\'))
    };
    start..start + body.char_indices().map(|(at, _)| at).find(is_end).unwrap_or(body.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn masked(text: &str) -> Vec<&str> {
        to_mask(text).into_iter().map(|range| &text[range]).collect()
    }

    #[test]
    fn names() {
        for name in ["GH_TOKEN", "PGPASSWORD", "AWS_SECRET_ACCESS_KEY", "_authToken", "DB_PASS"] {
            assert!(is_secret_name(name), "{name}");
        }
        for name in
            ["key", "TERM", "MAX_TOKENS", "PUBLIC_KEY", "TOKEN_FILE", "TOKENIZERS_PARALLELISM"]
        {
            assert!(!is_secret_name(name), "{name}");
        }
    }

    #[test]
    fn values_are_masked_however_they_are_quoted() {
        assert_eq!(masked(r#"env A_TOKEN="a\" b" B=c"#), [r#"a\" b"#]);
        assert_eq!(masked(r##"env "A_TOKEN" = #"a" b"#"##), [r#"a" b"#]);
        assert_eq!(masked("env A_TOKEN \"ab\"\nA_KEY=c/d\nB_KEY=\"open\nx"), ["ab", "c/d", "open"]);
        assert_eq!(masked("A_KEY=\"\"\"\na\nb\n\"\"\" x"), ["\na\nb\n"]);
        assert_eq!(
            masked("run \"curl -H 'A: Bearer abc' https://u:p@ss@a.example\""),
            ["p@ss", "abc'"]
        );
        assert_eq!(masked(r#"env A="x\u{5f}y" B="z""#), [r"x\u{5f}y"]);
        assert!(masked("from env=A_TOKEN\nexpose env=A_TOKEN }\nrepository key=\"k\"").is_empty());
    }

    #[test]
    fn formats() {
        let token = format!("ghp_{}", "a1".repeat(18));
        assert_eq!(masked(&format!("x=${{X:-{token}}}")), [format!("-{token}")]);
        let key = format!("-----BEGIN {0}-----\nabc\n-----END {0}-----", "PRIVATE KEY");
        assert_eq!(masked(&key), ["-----\nabc\n"]);
        assert!(
            find("npm_config_a_rather_long_setting_that_is_no_secret_at_all ssh://git@a.example")
                .is_empty()
        );
    }
}
