//! Tells from a tunnel's first bytes what the guest speaks, and which TLS name it asks for.

const HANDSHAKE_RECORD: u8 = 22;
const CLIENT_HELLO: u8 = 1;
const SERVER_NAME: usize = 0;
const APPLICATION_PROTOCOLS: usize = 16;
/// No client offers more, and the gateway may repeat them in a hello of its own.
const MOST_PROTOCOLS: usize = 32;
/// Encrypted Client Hello, and the draft before it.
const ENCRYPTED_NAMES: [usize; 2] = [0xfe0d, 0xffce];

#[derive(Debug, PartialEq)]
pub(crate) enum Protocol {
    Tls(Hello),
    /// It starts as TLS does, and is not a ClientHello with at most one name.
    BrokenTls,
    Http {
        is_http2: bool,
    },
    Other,
}

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Hello {
    pub name: Option<String>,
    pub may_hide_name: bool,
    /// What it offers by ALPN.
    pub protocols: Vec<Vec<u8>>,
}

/// `None` asks for more bytes.
pub(crate) fn protocol(bytes: &[u8]) -> Option<Protocol> {
    match bytes {
        [] | [20..=24] => None,
        // Some servers skip other records before the hello, so those are not "another protocol".
        [HANDSHAKE_RECORD, ..=3, ..] | [20..=24, 3, ..] => tls(bytes),
        _ => text(bytes),
    }
}

/// Takes for HTTP whatever a lenient server might, so that hyper has the last word on it.
pub(crate) fn text(bytes: &[u8]) -> Option<Protocol> {
    let bytes = bytes.trim_ascii_start();
    // No method starts as XML or JSON does, and their first message may have no line end.
    if b"<{[".contains(bytes.first()?) {
        return Some(Protocol::Other);
    }
    let after_word = bytes.iter().find(|byte| !byte.is_ascii_graphic())?;
    if !b" \t".contains(after_word) {
        return Some(Protocol::Other);
    }
    let line = &bytes[..bytes.iter().position(|byte| *byte == b'\n')?];
    let is_http = line.windows(5).any(|window| window.eq_ignore_ascii_case(b"HTTP/"));
    let is_http2 = line == b"PRI * HTTP/2.0\r";
    Some(if is_http { Protocol::Http { is_http2 } } else { Protocol::Other })
}

/// A hello may be spread over any number of records.
fn tls(bytes: &[u8]) -> Option<Protocol> {
    let (mut records, mut message) = (Cursor(bytes), Vec::new());
    loop {
        if records.take(3)?[0] != HANDSHAKE_RECORD {
            return Some(Protocol::BrokenTls);
        }
        message.extend(records.sized(2)?.0);
        let mut handshake = Cursor(&message);
        if let Some(kind) = handshake.take(1)
            && let Some(body) = handshake.sized(3)
        {
            let hello = hello(body).filter(|_| kind == [CLIENT_HELLO] && handshake.0.is_empty());
            return Some(hello.map_or(Protocol::BrokenTls, Protocol::Tls));
        }
    }
}

fn hello(mut body: Cursor) -> Option<Hello> {
    // The version and random bytes; then the session, cipher suites and compression methods.
    body.take(34)?;
    [1, 2, 1].into_iter().try_for_each(|width| body.sized(width).map(drop))?;
    let mut hello = Hello::default();
    let mut extensions = if body.0.is_empty() { Cursor(&[]) } else { body.sized(2)? };
    while !extensions.0.is_empty() {
        let (kind, mut data) = (extensions.number(2)?, extensions.sized(2)?);
        hello.may_hide_name |= ENCRYPTED_NAMES.contains(&kind);
        if kind == SERVER_NAME {
            let mut names = data.sized(2)?;
            let (name_kind, name) = (names.number(1)?, names.sized(2)?);
            if name_kind != 0 || hello.name.is_some() || !names.0.is_empty() || !data.0.is_empty() {
                return None;
            }
            hello.name = Some(String::from_utf8_lossy(name.0).into());
        } else if kind == APPLICATION_PROTOCOLS {
            let mut names = data.sized(2)?;
            while !names.0.is_empty() {
                let name = names.sized(1)?.0;
                if name.is_empty() || hello.protocols.len() == MOST_PROTOCOLS {
                    return None;
                }
                hello.protocols.push(name.into());
            }
        }
    }
    body.0.is_empty().then_some(hello)
}

struct Cursor<'a>(&'a [u8]);

impl<'a> Cursor<'a> {
    fn take(&mut self, length: usize) -> Option<&'a [u8]> {
        self.0.split_off(..length)
    }

    fn number(&mut self, width: usize) -> Option<usize> {
        Some(self.take(width)?.iter().fold(0, |number, byte| number << 8 | usize::from(*byte)))
    }

    /// A field that starts with its length.
    fn sized(&mut self, width: usize) -> Option<Self> {
        let length = self.number(width)?;
        self.take(length).map(Self)
    }
}
