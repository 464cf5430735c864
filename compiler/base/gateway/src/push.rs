//! Reads which refs a push would change, from the start of a request to `git-receive-pack`.
//!
//! This takes only the grammar of gitprotocol-pack(5), since servers differ in what more they take.

use crate::event::Refusal;

/// A command is longer, so no server can mistake a line of a signature for one.
const LONGEST_SIGNATURE_LINE: usize = 80;
const CERTIFICATE_FIELDS: [&str; 5] = ["certificate", "pusher", "pushee", "nonce", "push-option"];
const LONGEST_PACKET: usize = 65520;

/// With no updates, it is the probe that git sends ahead of a large push.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Push {
    pub updates: Vec<Update>,
    /// From `git push -o`.
    pub options: Vec<String>,
    capabilities: Vec<String>,
}

#[derive(Debug, PartialEq)]
pub(crate) struct Update {
    pub name: String,
    pub deletes: bool,
}

#[derive(Debug, PartialEq)]
pub(crate) enum ParseError {
    /// More bytes may complete it.
    Short,
    Invalid,
}

impl Push {
    /// Only a pack may follow, so that no server can find more commands there.
    pub(crate) fn parse(mut bytes: &[u8], is_whole: bool) -> Result<Self, ParseError> {
        let push = Self::take_from(&mut bytes)?;
        match bytes {
            [] if is_whole => Ok(push),
            [b'P', b'A', b'C', b'K', ..] if !push.updates.is_empty() => Ok(push),
            _ if bytes.len() < 4 => Err(ParseError::Short),
            _ => Err(ParseError::Invalid),
        }
    }

    fn take_from(bytes: &mut &[u8]) -> Result<Self, ParseError> {
        let (mut push, lines) = (Self::default(), section(bytes)?);
        let is_shallow =
            |line: &&str| chomp(line).strip_prefix("shallow ").is_some_and(is_object_id);
        let mut lines = lines.into_iter().skip_while(is_shallow);
        let Some(first) = lines.next() else { return Ok(push) };
        let (first, capabilities) = first.split_once('\0').unwrap_or((first, ""));
        push.capabilities = capabilities.split_ascii_whitespace().map(String::from).collect();
        let commands = match first {
            "push-cert" => certified(lines.collect()).ok_or(ParseError::Invalid)?,
            _ => [first].into_iter().chain(lines).collect(),
        };
        let updates = commands.into_iter().map(|line| Update::parse(chomp(line)));
        push.updates = updates.collect::<Option<_>>().ok_or(ParseError::Invalid)?;
        if capabilities.contains("push-options") {
            push.options = section(bytes)?.into_iter().map(|line| chomp(line).into()).collect();
        }
        Ok(push)
    }

    /// The answer of a server that refuses each update, if the client reads such answers.
    pub(crate) fn report(&self, reason: &str) -> Option<Vec<u8>> {
        let has = |start: &str| self.capabilities.iter().any(|each| each.starts_with(start));
        let refusals = self.updates.iter().map(|update| format!("ng {} {reason}\n", update.name));
        let lines = ["unpack ok\n".into()].into_iter().chain(refusals);
        let report = packets(lines.map(String::into_bytes))?;
        let report = match has("side-band") {
            // The smaller of the two side bands takes 1,000 bytes a packet.
            true => packets(report.chunks(995).map(|piece| [&[1], piece].concat()))?,
            false => report,
        };
        has("report-status").then_some(report)
    }
}

impl Update {
    /// The branch that it makes or moves, if that is what it does.
    pub(crate) fn branch(&self) -> Option<&str> {
        self.name.strip_prefix("refs/heads/").filter(|_| !self.deletes)
    }

    fn parse(line: &str) -> Option<Self> {
        let (old, rest) = line.split_once(' ')?;
        let (new, name) = rest.split_once(' ')?;
        let is_valid =
            is_object_id(old) && is_object_id(new) && old.len() == new.len() && is_ref_name(name);
        is_valid.then(|| Self { name: name.into(), deletes: new.bytes().all(|byte| byte == b'0') })
    }
}

impl From<ParseError> for Refusal {
    fn from(_: ParseError) -> Self {
        Self::new("envc cannot parse this push, so it cannot check its refs")
    }
}

/// The packets up to the next flush.
fn section<'a>(bytes: &mut &'a [u8]) -> Result<Vec<&'a str>, ParseError> {
    let mut lines = Vec::new();
    loop {
        let digits = bytes.split_off(..4).ok_or(ParseError::Short)?.iter();
        let mut digits = digits.map(|digit| char::from(*digit).to_digit(16));
        let length = digits.try_fold(0, |length, digit| Some(length * 16 + digit? as usize));
        let line = match length {
            Some(0) => return Ok(lines),
            Some(length @ 5..=LONGEST_PACKET) => {
                bytes.split_off(..length - 4).ok_or(ParseError::Short)?
            }
            _ => return Err(ParseError::Invalid),
        };
        lines.push(str::from_utf8(line).map_err(|_| ParseError::Invalid)?);
    }
}

fn packets(lines: impl Iterator<Item = Vec<u8>>) -> Option<Vec<u8>> {
    let mut all = Vec::new();
    for line in lines {
        let length = Some(line.len() + 4).filter(|length| *length <= LONGEST_PACKET)?;
        all.extend(format!("{length:04x}").bytes().chain(line));
    }
    all.extend(b"0000");
    Some(all)
}

/// The commands of a push certificate. git joins its packets before it looks for lines.
fn certified(lines: Vec<&str>) -> Option<Vec<&str>> {
    let lines = lines.into_iter().map(|line| line.strip_suffix('\n'));
    let lines = lines.map(|line| line.filter(|line| !line.contains(['\n', '\0'])));
    let lines = lines.collect::<Option<Vec<_>>>()?;
    let lines = lines.strip_suffix(&["push-cert-end"])?;
    let (fields, rest) = lines.split_at(lines.iter().position(|line| line.is_empty())?);
    let signed = rest.iter().position(|line| line.starts_with("-----BEGIN "))?;
    let is_field = |line: &&str| {
        line.split_once(' ').is_some_and(|(name, _)| CERTIFICATE_FIELDS.contains(&name))
    };
    let is_signature =
        |line: &&str| line.len() <= LONGEST_SIGNATURE_LINE && *line != "push-cert-end";
    (!fields.is_empty() && fields.iter().all(is_field) && rest[signed..].iter().all(is_signature))
        .then(|| rest[1..signed].into())
}

fn chomp(line: &str) -> &str {
    line.strip_suffix('\n').unwrap_or(line)
}

/// Whether it is the id of a git object, in SHA-1 or SHA-256.
pub fn is_object_id(text: &str) -> bool {
    matches!(text.len(), 40 | 64) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// As in git-check-ref-format(1). A pattern's `*` must not lead out of its folder by `..`.
fn is_ref_name(name: &str) -> bool {
    let is_part =
        |part: &str| !part.is_empty() && !part.starts_with('.') && !part.ends_with(".lock");
    name.split('/').all(is_part)
        && !name.contains(|c: char| c.is_control() || c.is_whitespace() || r"~^:?*[\".contains(c))
        && !name.contains("..")
        && !name.contains("@{")
        && !name.ends_with('.')
}
