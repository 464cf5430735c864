//! Validates names, paths and addresses. Each error says how to fix the value.

use crate::model::{AptPackage, Host, Registry, Tool, ToolSyntax};

type Checked<T = String> = Result<T, String>;

fn require(text: &str, is_valid: bool, help: &str) -> Checked {
    if is_valid { Ok(text.into()) } else { Err(help.into()) }
}

fn made_of(text: &str, punctuation: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}

fn starts_plainly(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric())
}

pub(super) fn text(text: &str) -> Checked {
    require(text, !text.trim().is_empty(), "it cannot be empty")
}

pub(super) fn line(text: &str) -> Checked {
    let is_valid =
        !text.trim().is_empty() && text.len() <= 4096 && !text.contains(char::is_control);
    require(text, is_valid, "write one line of 1 to 4,096 bytes, with no control characters")
}

pub(super) fn identifier(text: &str) -> Checked {
    // An environment's name becomes a tag, and OCI allows no more than this in one.
    let is_valid =
        made_of(text, "._-") && text.split(['.', '_', '-']).all(starts_plainly) && text.len() <= 64;
    let help = "use up to 64 letters and digits, with a single `.`, `_` or `-` between words";
    require(text, is_valid, help)
}

pub(super) fn user(text: &str) -> Checked {
    let is_valid = text.starts_with(|c: char| c.is_ascii_lowercase() || c == '_')
        && made_of(text, "_-")
        && text == text.to_lowercase()
        && text.len() <= 32;
    let help = "use up to 32 lower-case letters, digits, `_` and `-`, and start with a letter";
    require(text, is_valid, help)
}

pub(super) fn variable(text: &str) -> Checked {
    let is_valid = made_of(text, "_") && !text.starts_with(|c: char| c.is_ascii_digit());
    require(text, is_valid, "use letters, digits and `_`, and do not start with a digit")
}

pub(super) fn relative_path(text: &str) -> Checked {
    line(text)?;
    let is_valid = !text.starts_with(['/', '~', '$']) && !text.contains('\\');
    require(text, is_valid, "write a relative path, with `/` between its parts")
}

/// A relative path that cannot leave the folder that it starts from.
pub(super) fn inner_path(text: &str) -> Checked {
    fold(&relative_path(text)?).map(|path| path.trim_start_matches('/').into())
}

pub(super) fn absolute_path(text: &str) -> Checked {
    require(&line(text)?, text.starts_with('/'), "write an absolute path, such as \"/opt/tool\"")?;
    fold(text)
}

pub(super) fn file_path(text: &str) -> Checked {
    require(text, !text.ends_with('/'), "end it with the file's name")?;
    absolute_path(text)
}

pub(super) fn literal_path(text: &str) -> Checked {
    require(text, !text.contains(['*', '?']), "name one path; for a pattern, use `rm` in `run`")?;
    absolute_path(text)
}

/// An absolute path in the guest, or one under the user's home.
pub(super) fn guest_path(text: &str) -> Checked {
    match text.strip_prefix('~') {
        Some("" | "/") => Ok("~".into()),
        Some(rest) => Ok(format!("~{}", absolute_path(rest)?)),
        None => absolute_path(text),
    }
}

fn fold(path: &str) -> Checked {
    let parts: Vec<_> = path.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
    let is_valid = !parts.is_empty() && !parts.contains(&"..");
    let folded = format!("/{}", parts.join("/"));
    require(&folded, is_valid, "name something below the root, with no `..`")
}

/// A gitignore pattern that can match something.
pub(super) fn pattern(text: &str) -> Checked {
    line(text)?;
    let body = text.strip_prefix('!').unwrap_or(text);
    let body = body.strip_prefix('/').unwrap_or(body);
    let mut parts = body.strip_suffix('/').unwrap_or(body).split('/');
    let help = if text.starts_with('#') {
        "gitignore reads a leading `#` as a comment; write `[#]`"
    } else if text != text.trim() || text.contains('\\') {
        "separate folders with `/`, and put no spaces around the pattern"
    } else if body.starts_with("~/") || parts.any(|part| matches!(part, "" | "." | "..")) {
        "a pattern starts at the workspace's root, and `.`, `..` and `~` match nothing in it"
    } else if text.contains('{') {
        "gitignore has no `{a,b}`; list each pattern"
    } else if ignore::gitignore::GitignoreBuilder::new("")
        .allow_unclosed_class(false)
        .add_line(None, text)
        .is_err()
    {
        "close each `[`, and write ranges in ascending order"
    } else {
        return Ok(text.into());
    };
    Err(help.into())
}

pub(super) fn url(text: &str) -> Checked {
    let rest = text.strip_prefix("https://").or_else(|| text.strip_prefix("http://"));
    let rest = rest.ok_or("start it with `https://` or `http://`")?;
    let authority = rest.split(['/', '?', '#']).next().unwrap_or_default();
    let help = "a definition is shared, so its URLs cannot contain a login";
    require(text, !authority.contains('@'), help)?;
    let is_host =
        endpoint(authority).is_ok() || Host::parse(authority).is_ok_and(|host| host.is_exact());
    let is_valid = is_host && text.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\');
    require(text, is_valid, "give one host, and percent-encode spaces and other special characters")
}

pub(super) fn archive_url(text: &str) -> Checked {
    let url = url(text)?;
    require(url.trim_end_matches('/'), !url.contains(['?', '#']), "leave out `?` and `#` parts")
}

pub(super) fn endpoint(text: &str) -> Checked<(Host, u16)> {
    let parsed = text.rsplit_once(':').and_then(|(host, port)| {
        let is_clear = !host.contains(':') || host.starts_with('[');
        let host = Host::parse(host).ok().filter(|host| is_clear && host.is_exact())?;
        Some((host, port.parse().ok().filter(|port| *port > 0)?))
    });
    parsed.ok_or_else(|| "write one host and a port, such as \"127.0.0.1:7700\"".into())
}

pub(super) fn address(text: &str) -> Checked<Host> {
    let range = Host::parse(text).ok().filter(|host| matches!(host, Host::Range(_)));
    range.ok_or_else(|| "write an IP address or a range, such as \"10.1.2.3\"".into())
}

pub(super) fn methods(text: &str) -> Checked<Vec<String>> {
    const KNOWN: [&str; 7] = ["GET", "HEAD", "OPTIONS", "POST", "PUT", "PATCH", "DELETE"];
    let methods: Vec<_> = text.split_whitespace().map(str::to_uppercase).collect();
    if methods.is_empty() || !methods.iter().all(|method| KNOWN.contains(&method.as_str())) {
        return Err(format!("list some of {}, with spaces between", KNOWN.join(" ")));
    }
    Ok(methods)
}

pub(super) fn branches(text: &str) -> Checked<Vec<String>> {
    let help = "list branch names with spaces between, such as \"fix/* docs\"";
    require(text, !text.trim().is_empty(), help)?;
    let pattern = |name: &str| {
        require(name, !name.starts_with("refs/"), "name a branch, with no `refs/` before it")?;
        require(name, !name.contains("{task}"), "the task's own branch needs no `branches=`")?;
        require(name, !name.starts_with('!'), "`!` is not supported in `branches=`")?;
        require(name, !name.contains(',') && branch(&name.replace('*', "x")).is_ok(), help)
    };
    text.split_whitespace().map(pattern).collect()
}

pub(super) fn request_path(text: &str) -> Checked {
    let decoded = text.to_lowercase().replace("%2e", ".");
    let is_valid = text.starts_with('/')
        && text.bytes().all(|byte| byte.is_ascii_graphic() && !b"?#\\".contains(&byte))
        && !decoded.split('/').any(|part| part == ".." || part == ".");
    require(text, is_valid, "start it with `/`, and leave out `.`, `..`, spaces and queries")
}

pub(super) fn header(text: &str) -> Checked {
    require(&text.to_lowercase(), made_of(text, "-_"), "use letters, digits and `-`")
}

pub(super) fn json_pointer(text: &str) -> Checked {
    require(text, text.starts_with('/'), "write a JSON pointer, such as \"/auth/token\"")
}

pub(super) fn suite(text: &str) -> Checked {
    let is_valid = made_of(text, "._+-/~") && !text.split('/').any(|part| part == "..");
    let help = "write a name such as `stable`, or a folder such as \"./\" for a flat repository";
    require(text, is_valid, help)
}

pub(super) fn components(text: &str) -> Checked<Vec<String>> {
    let is_valid = |name: &str| starts_plainly(name) && suite(name).is_ok();
    let help = "list names with spaces between, such as \"main contrib\"";
    require(text, !text.trim().is_empty(), help)?;
    text.split_whitespace().map(|name| require(name, is_valid(name), help)).collect()
}

pub(super) fn apt_package(text: &str) -> Checked<AptPackage> {
    let (name, version) =
        text.split_once('=').map_or((text, None), |(name, version)| (name, Some(version)));
    let is_name = name.len() > 1
        && starts_plainly(name)
        && made_of(name, "+-.")
        && name == name.to_lowercase();
    let help = "a name has lower-case letters, digits, `+`, `-` and `.`; list several with \
        spaces between and no quotes around the list";
    let version = version.map(|version| {
        let is_valid =
            version.starts_with(|c: char| c.is_ascii_digit()) && made_of(version, ".+-~:");
        require(version, is_valid, "give one exact version, such as \"git=1:2.47.3-0\"")
    });
    Ok(AptPackage { name: require(name, is_name, help)?, version: version.transpose()? })
}

pub(super) fn conda_package(text: &str) -> Checked {
    let is_valid =
        (starts_plainly(text) || text.starts_with('_')) && made_of(text, "._-+=<>!~*,| ");
    require(text, is_valid, "write a name and optionally a version, such as \"nodejs=22\"")
}

pub(super) fn tool(registry: Registry, syntax: &ToolSyntax, text: &str) -> Checked<Tool> {
    let (name, version) = match text.rsplit_once(syntax.before_version) {
        Some((name, version)) if !name.is_empty() => (name, Some(version)),
        _ => (text, None),
    };
    let parts = match name.strip_prefix('@').and_then(|scoped| scoped.split_once('/')) {
        Some((scope, name)) if syntax.has_scopes => vec![scope, name],
        _ => vec![name],
    };
    let is_valid = parts.iter().all(|part| starts_plainly(part) && made_of(part, "._-"));
    let help = format!("write a name and optionally a version, such as \"{}\"", syntax.example);
    require(text, is_valid, &help)?;
    let name =
        if syntax.folds_names { name.to_lowercase().replace(['.', '_'], "-") } else { name.into() };
    let exact = |text: &str| {
        let is_valid = text.starts_with(|c: char| c.is_ascii_digit()) && made_of(text, ".-+!");
        require(text, is_valid, "give one exact version, or none for the newest")
    };
    Ok(Tool { registry, name, version: version.map(exact).transpose()? })
}

pub(super) fn sha256(text: &str) -> Checked {
    let is_valid = text.len() == 64 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    require(&text.to_lowercase(), is_valid, "write the 64 hex digits that `sha256sum` prints")
}

pub(super) fn image_reference(text: &str) -> Checked {
    let (name, digest) =
        text.split_once("@sha256:").map_or((text, None), |(name, digest)| (name, Some(digest)));
    let is_valid = name.split('/').all(|part| starts_plainly(part) && made_of(part, "._-:"))
        && !name.contains(":/")
        && digest.is_none_or(|digest| sha256(digest).is_ok());
    let help = "write it as \"registry.example/name:tag\", optionally with `@sha256:…`";
    require(text, is_valid, help)
}

pub(super) fn branch(text: &str) -> Checked {
    let name = text.replace("{task}", "task");
    let is_part = |part: &str| {
        made_of(part, "._-+")
            && !part.starts_with(['.', '-'])
            && !part.ends_with(".lock")
            && !part.ends_with('.')
    };
    let is_valid = name.split('/').all(is_part) && !name.contains("..");
    require(text, is_valid, "write a git branch name; `{task}` is the only placeholder")
}

pub(super) fn device(text: &str) -> Checked {
    let path = absolute_path(text)?;
    require(&path, path.starts_with("/dev/"), "name one device under `/dev`")
}

pub(crate) const CAPABILITIES: &str = "ALL AUDIT_CONTROL AUDIT_READ AUDIT_WRITE BLOCK_SUSPEND BPF \
    CHECKPOINT_RESTORE CHOWN DAC_OVERRIDE DAC_READ_SEARCH FOWNER FSETID IPC_LOCK IPC_OWNER KILL \
    LEASE LINUX_IMMUTABLE MAC_ADMIN MAC_OVERRIDE MKNOD NET_ADMIN NET_BIND_SERVICE NET_BROADCAST \
    NET_RAW PERFMON SETFCAP SETGID SETPCAP SETUID SYSLOG SYS_ADMIN SYS_BOOT SYS_CHROOT SYS_MODULE \
    SYS_NICE SYS_PACCT SYS_PTRACE SYS_RAWIO SYS_RESOURCE SYS_TIME SYS_TTY_CONFIG WAKE_ALARM";
