//! Recognises secrets in text, both to report them and to keep them out of reports.

use std::collections::BTreeSet;
use std::ops::Range;

pub use crate::assignments::{Assignment, assignments};
pub use crate::passwords::in_commands;

/// Prefixes, the least number of characters after one, and what such a token is.
const FORMATS: &[(&[&str], usize, &str)] = &[
    (&["ghp_", "gho_", "ghs_", "ghu_", "ghr_", "github_pat_"], 30, "a GitHub token"),
    (&["glpat-"], 20, "a GitLab token"),
    (&["AKIA", "ASIA"], 16, "an AWS access key"),
    (&["AIza"], 35, "a Google API key"),
    (&["sk-"], 32, "a model API key"),
    (&["sk_live_"], 20, "a Stripe key"),
    (&["xoxb-", "xoxp-"], 20, "a Slack token"),
    (&["npm_"], 36, "an npm token"),
    (&["pypi-"], 50, "a package upload token"),
    (&["hf_"], 34, "a model hub token"),
];

/// Every token is longer than this.
const SHORTEST_KEY: &str = "BEGIN PRIVATE KEY";

/// A secret that its form gives away.
pub struct WrittenSecret {
    pub range: Range<usize>,
    pub what: &'static str,
}

/// Tokens of known formats, private keys, and passwords in URLs.
pub fn find(text: &str) -> Vec<WrittenSecret> {
    // Reports ask about each word, and only a password before an `@` can be this short.
    if text.len() < SHORTEST_KEY.len() && !text.contains('@') {
        return Vec::new();
    }
    let mut found: Vec<_> = words(text).filter_map(|range| token(text, range)).collect();
    found.extend(url_passwords(text).chain(dsn_passwords(text)));
    let mut from = 0;
    while let Some(at) = text[from..].find("PRIVATE KEY") {
        // The body runs to the closing line or, if that is missing, to the end of the string.
        let start = from + at + "PRIVATE KEY".len();
        let line = &text[text.floor_char_boundary(start.saturating_sub(40))..start];
        from = start;
        if line.rsplit("-----").next().is_some_and(|label| label.starts_with("BEGIN ")) {
            let body = text[start..].split('"').next().unwrap_or_default();
            from += body.find("-----END").unwrap_or(body.len());
            found.push(WrittenSecret { range: start..from, what: "a private key" });
        }
    }
    found.sort_by_key(|secret| secret.range.start);
    found
}

/// All that a report should not show: what [`find`] finds, values with secret-like names, and
/// such values where they are repeated under no name.
pub fn to_mask(text: &str) -> Vec<Range<usize>> {
    const MAX_REPEATED: usize = 64;
    let mut masks: Vec<_> = find(text).into_iter().map(|secret| secret.range).collect();
    masks.extend(assignments(text).map(|assignment| assignment.value));
    masks.extend(in_commands(text).chain(webhook_paths(text)));
    // A plain word, such as `postgres`, stands for other things too.
    let is_distinct = |value: &&str| {
        value.len() >= 6 && !is_placeholder(value) && !value.bytes().all(|c| c.is_ascii_lowercase())
    };
    let values: BTreeSet<_> =
        masks.iter().map(|mask| &text[mask.clone()]).filter(is_distinct).collect();
    let known: BTreeSet<_> = masks.iter().map(|mask| mask.start).collect();
    let repeats = values.into_iter().take(MAX_REPEATED).flat_map(|value| text.match_indices(value));
    masks.extend(
        repeats.filter(|(at, _)| !known.contains(at)).map(|(at, value)| at..at + value.len()),
    );
    masks
}

/// Whether a file of settings holds more than stand-ins and made-up passwords.
pub(crate) fn holds_real_secret(text: &str) -> bool {
    let is_real = |value: &str| !is_placeholder(value) && !is_throwaway(value);
    find(text).into_iter().any(|secret| !is_throwaway(&text[secret.range]))
        || assignments(text).any(|found| is_secret_name(found.name) && is_real(&text[found.value]))
}

/// Whether nobody would choose this password for something of value.
pub fn is_throwaway(password: &str) -> bool {
    const THROWAWAY: &str = "password secret postgres mysql mariadb root admin test testing dev \
        pass guest user minioadmin passw0rd p@ssw0rd changeme changeit ollama lm-studio empty";
    let stem = password.trim_end_matches(|c: char| !c.is_ascii_alphabetic()).to_lowercase();
    is_in(THROWAWAY, &stem)
}

/// Whether a variable of this name usually holds a secret.
pub fn is_secret_name(name: &str) -> bool {
    const SWITCHES: &str = "USE ENABLE DISABLE ALLOW REQUIRE SKIP NO WITH ASK";
    const SETTINGS: &str = "ENABLED DISABLED REQUIRED EXPIRY EXPIRES EXPIRATION LIFETIME TIMEOUT \
        SECONDS MINUTES HOURS DAYS LENGTH SIZE COUNT BUDGET TYPE MODE METHOD HEADER ENDPOINT URI \
        HOST PORT USER USERNAME STORE PROVIDER BACKEND HELPER SOCKET SOCK ARN ALGORITHM ISSUER \
        AUTHENTICATION ENCRYPTION COMMAND FINGERPRINT HASHER SCHEME POLICY FORMAT PREFIX SOURCE \
        STRATEGY ROUNDS AUDIENCE SCOPE SCOPES REGION INTERVAL FIELD";
    const OTHER_KEYS: &str = "CACHE SORT PARTITION PRIMARY ROUTING SITE GPG APT HOT PREFIX";
    // The first word, of `useToken` as of `USE_TOKEN`.
    let is_camel = name.starts_with(char::is_lowercase);
    let mut parts = name.split(|c: char| "_-.".contains(c) || (is_camel && c.is_uppercase()));
    let first = parts.find(|part| !part.is_empty()).unwrap_or_default();
    let upper = name.to_uppercase();
    let words = name_words(&upper);
    let is_no_secret = match words[..] {
        _ if is_in(SWITCHES, &first.to_uppercase()) => true,
        [.., kind, "KEY"] => is_in(OTHER_KEYS, kind),
        [.., "APPLICATION", "CREDENTIALS"] => true,
        [.., last] => is_in(SETTINGS, last),
        [] => true,
    };
    mentions_secret(name) && !is_no_secret
}

/// Whether a variable of this name often holds a secret among other things, or half of one.
pub fn may_hold_secret(name: &str) -> bool {
    const STORES: &str = "DATABASE DB POSTGRES POSTGRESQL MYSQL MONGO MONGODB REDIS AMQP WEBHOOK";
    match name_words(&name.to_uppercase())[..] {
        [.., kind, "URL" | "URI"] => is_in(STORES, kind),
        [.., "DSN" | "WEBHOOK"] | [.., "CONNECTION", "STRING"] | [.., "ACCESS", "KEY", "ID"] => {
            true
        }
        _ => false,
    }
}

/// Wider than [`is_secret_name`], since a value that is masked in vain costs little.
pub(crate) fn mentions_secret(name: &str) -> bool {
    const SECRET: &[&str] = &[
        "TOKEN",
        "SECRET",
        "PASSWORD",
        "PASSWD",
        "PASSPHRASE",
        "APIKEY",
        "ACCESSKEY",
        "SECRETKEY",
        "PRIVATEKEY",
        "AUTHKEY",
        "MASTERKEY",
        "REQUIREPASS",
        "CREDENTIALS",
        "CREDENTIAL",
        "CREDS",
        "MNEMONIC",
    ];
    const ABOUT_ONE: &str = "FILE PATH DIR VERSION ID URL NAME LIMIT TTL STDIN";
    let name = name.to_uppercase();
    let words = name_words(&name);
    let Some(last) = words.last() else { return false };
    let is_secret = words.iter().any(|word| SECRET.iter().any(|secret| word.ends_with(secret)))
        || (words.len() > 1 && is_in("KEY PASS PAT PWD PW AUTH", last))
        || words.windows(2).any(|pair| matches!(pair, ["API" | "PRIVATE", "KEY" | "KEYS"]))
        || matches!(
            words[..],
            ["BW" | "OP", "SESSION", ..] | ["DOCKER", "AUTH", "CONFIG"] | [.., "SESSION", "COOKIE"]
        );
    is_secret
        && !is_in(ABOUT_ONE, last)
        && !words.iter().any(|word| is_in("PUBLIC PUBLISHABLE", word))
}

fn name_words(name: &str) -> Vec<&str> {
    name.split(['_', '-', '.']).filter(|word| !word.is_empty()).collect()
}

fn is_in(list: &str, word: &str) -> bool {
    // The search is much quicker than the split, and nearly always fails.
    list.contains(word) && list.split(' ').any(|entry| entry == word)
}

/// Whether a value is plainly a stand-in, a switch or a reference.
pub fn is_placeholder(value: &str) -> bool {
    const SWITCHES: &str = "true false yes off none null unused required optional enabled disabled \
        auto default basic bearer oauth jwt ldap";
    // Base64 can start with a slash too, but hardly without a capital after it.
    let is_path = ["./", "../", "~/", "op://", "file://", "/Users/"]
        .iter()
        .any(|start| value.starts_with(start))
        || (value.starts_with('/') && !value.contains(char::is_uppercase));
    let value = value.trim().to_lowercase();
    let stand_ins = "placeholder example changeme change-me change_me dummy your- your_ xxxx **** ... \
        not-needed not_needed not-set not_set replace-me replace_me -here _here";
    value.len() < 3
        || value.starts_with(['$', '<', '{'])
        || is_in(SWITCHES, &value)
        || is_path
        || stand_ins.split(' ').any(|word| value.contains(word))
}

pub(crate) fn words(text: &str) -> impl Iterator<Item = Range<usize>> {
    let is_word = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
    let mut end = 0;
    std::iter::from_fn(move || {
        let start = end + text[end..].find(is_word)?;
        end = text[start..].find(|c| !is_word(c)).map_or(text.len(), |length| start + length);
        Some(start..end)
    })
}

fn token(text: &str, range: Range<usize>) -> Option<WrittenSecret> {
    // `${X:-token}` leaves a dash in front.
    let word = text[range.clone()].trim_start_matches('-');
    let (body, least, what) = FORMATS.iter().find_map(|&(prefixes, least, what)| {
        Some((prefixes.iter().find_map(|prefix| word.strip_prefix(*prefix))?, least, what))
    })?;
    // Random text has an unbroken run; `npm_config_…` and the like have only short words.
    let is_random = body.split(['_', '-']).any(|run| run.len() >= 14)
        || (body.contains(|c: char| c.is_ascii_digit())
            && body.contains(|c: char| c.is_ascii_uppercase()));
    let is_stand_in = body.ends_with("EXAMPLE") || body.to_lowercase().contains("xxxxxx");
    (body.len() >= least && is_random && !is_stand_in).then_some(WrittenSecret { range, what })
}

fn url_passwords(text: &str) -> impl Iterator<Item = WrittenSecret> {
    text.match_indices("://").filter_map(|(at, _)| {
        let start = at + 3;
        let authority =
            text[start..].split(|c: char| c.is_whitespace() || "/\"'".contains(c)).next()?;
        let (login, _) = authority.rsplit_once('@')?;
        let (user, password) = login.split_once(':')?;
        let range = start + user.len() + 1..start + login.len();
        (!is_placeholder(password)).then_some(WrittenSecret { range, what: "a password in a URL" })
    })
}

/// Whoever knows a webhook's path can post to it.
fn webhook_paths(text: &str) -> impl Iterator<Item = Range<usize>> {
    let starts = ["hooks.slack.com/services/", "/api/webhooks/", "/webhookb2/"];
    starts.into_iter().flat_map(|start| text.match_indices(start)).map(|(at, start)| {
        let from = at + start.len();
        let path = text[from..].bytes().take(256);
        from..from + path.take_while(|c| c.is_ascii_alphanumeric() || b"/-_@".contains(c)).count()
    })
}

/// `user:password@tcp(host)`, as Go's database drivers take it.
fn dsn_passwords(text: &str) -> impl Iterator<Item = WrittenSecret> {
    text.match_indices("@tcp(").filter_map(|(end, _)| {
        let login =
            text[..end].rsplit(|c: char| c.is_whitespace() || "=/()\"'".contains(c)).next()?;
        let (_, password) = login.split_once(':')?;
        let is_in_url = text[..end - login.len()].ends_with("://");
        (!is_in_url && !is_placeholder(password)).then(|| WrittenSecret {
            range: end - password.len()..end,
            what: "a password in a URL",
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn masked(text: &str) -> Vec<&str> {
        to_mask(text).into_iter().map(|range| &text[range]).collect()
    }

    #[test]
    fn no_secret_is_too_short_to_be_found() {
        for (prefixes, least, _) in FORMATS {
            assert!(prefixes.iter().all(|prefix| prefix.len() + least >= SHORTEST_KEY.len()));
        }
        for text in [SHORTEST_KEY, "a://u:k9Zq@h", "u:k9Zq@tcp("] {
            assert_eq!(find(text).len(), 1, "{text}");
        }
    }

    #[test]
    fn names() {
        for name in ["GH_TOKEN", "PGPASSWORD", "AWS_SECRET_ACCESS_KEY", "_authToken", "DB_PASS"] {
            assert!(is_secret_name(name), "{name}");
        }
        let others = "key useToken TOKEN_TYPE PASSWORD_HASHER TERM MAX_TOKENS PUBLIC_KEY TOKEN_FILE \
            TOKENIZERS_PARALLELISM";
        for name in others.split(' ') {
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
    fn values_are_masked_in_every_format() {
        for text in [
            "  DB_PASSWORD: fake one\n  B: c",
            "  'DB_PASSWORD': 'fake one'",
            "  - DB_PASSWORD=fake one\n  - B=c",
            "  - \"DB_PASSWORD=fake one\"",
            r#"{"apiKey": "fake one", "B": "c"}"#,
            r#"["--password", "fake one"]"#,
            "  - --requirepass\n  - fake one",
            "export A_TOKEN=fake one\nB=c",
            "ENV A_TOKEN fake one\nENV B c",
            "B: ${localEnv:A_TOKEN:fake one}",
        ] {
            assert_eq!(masked(text), ["fake one"], "{text}");
        }
        assert_eq!(masked("A_KEY: |\n  fake\n  b: c\nD: e"), ["|\n  fake\n  b: c"]);
        assert_eq!(masked("A_KEY: 'it''s fake' # c"), ["it''s fake"]);
        assert_eq!(masked("A_KEY: ${A:-fake}"), ["${A:-fake}"]);
        assert_eq!(masked("A_KEY: fake-one\nrun: login fake-one"), ["fake-one", "fake-one"]);
        assert!(masked("A_KEY: ${A_KEY:-}\n\"B_KEY\": \"${localEnv:B_KEY}\"").is_empty());
    }

    #[test]
    fn passwords_in_commands_are_masked() {
        for text in [
            "mysql -uroot -pfake1 shop",
            "curl -s -u bob:fake1 https://a.example",
            "curl --user 'bob:fake1' https://a.example",
            r#"curl -H "Accept: a; q=1" -u bob:fake1 https://a.example"#,
            r#""postStartCommand": "curl -H \"Accept: a; q=1\" -u bob:fake1 a.example","#,
            "docker login -u bob -p fake1",
            r#"["CMD", "redis-cli", "-a", "fake1", "ping"]"#,
            "/opt/tools/sqlcmd -U sa \\\n  -P 'fake1'",
            "sshpass -p fake1 ssh -p 22 a.example",
            r#"RUN echo "root:fake1" | sudo chpasswd"#,
            "HOOK: https://hooks.slack.com/services/fake1",
        ] {
            assert_eq!(masked(text), ["fake1"], "{text}");
        }
        for text in ["mysql -p'fake; one' shop", "echo 'root:fake; one' | chpasswd"] {
            assert_eq!(masked(text), ["fake; one"], "{text}");
        }
        for text in [
            "docker login && mkdir -p out",
            "image: mysql\ncommand: mkdir -p out",
            "docker run -u 1000:1000 -p 80:80 app",
            "mysql -p$PASS; mysql -p shop",
        ] {
            assert!(masked(text).is_empty(), "{text}");
        }
    }

    #[test]
    fn formats() {
        let token = format!("ghp_{}", "a1".repeat(18));
        assert_eq!(masked(&format!("x=${{X:-{token}}}")), [format!("-{token}")]);
        let key = format!("-----BEGIN {0}-----\nabc\n-----END {0}-----", "PRIVATE KEY");
        assert_eq!(masked(&key), ["-----\nabc\n"]);
        let plain = "npm_config_a_rather_long_setting_that_is_no_secret_at_all ssh://git@a.example";
        assert!(find(plain).is_empty());
    }
}
