//! Answers the guest's DNS queries from the rules alone. No query is ever passed on.

use std::io;
use std::net::Ipv4Addr;

use envc_sandbox::locked;
use envc_schema::model::{Host, Port};
use simple_dns::rdata::RData;
use simple_dns::{CLASS, Packet, PacketFlag, QTYPE, RCODE, ResourceRecord, TYPE};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::destination::{Destination, exact_host};
use crate::event::{Log, Refusal};
use crate::own_names::is_own;
use crate::policy::{access_to, line};
use crate::upstream::Stream;
use crate::{Shared, desk};

const TTL_SECONDS: u32 = 600;
/// A lookup names no port, so the suggested line has the default one.
const USUAL_PORT: u16 = 443;

struct Resolver<'a> {
    shared: &'a Shared,
    log: &'a Log,
    /// A client asks for both kinds of address, which the log should show as one refusal.
    last_refused: Option<(String, QTYPE)>,
}

/// Serves DNS over a stream, on which each message starts with its length.
pub(crate) async fn serve(shared: &Shared, log: &Log, mut guest: impl Stream) -> io::Result<()> {
    let mut resolver = Resolver { shared, log, last_refused: None };
    loop {
        let mut query = vec![0; guest.read_u16().await?.into()];
        guest.read_exact(&mut query).await?;
        let reply = resolver.reply(&query).unwrap_or_default();
        let length = u16::try_from(reply.len()).map_err(io::Error::other)?;
        guest.write_all(&[&length.to_be_bytes(), &reply[..]].concat()).await?;
    }
}

impl Resolver<'_> {
    /// `None` for what is not a query with one question.
    fn reply(&mut self, query: &[u8]) -> Option<Vec<u8>> {
        let query = Packet::parse(query).ok()?;
        let [question] = &query.questions[..] else { return None };
        let mut reply = Packet::new_reply(query.id());
        reply.set_flags(PacketFlag::RECURSION_DESIRED | PacketFlag::RECURSION_AVAILABLE);
        reply.questions.push(question.clone());
        match self.look_up(&question.qname.to_string().to_lowercase(), question.qtype) {
            Ok(address) => reply.answers.extend(address.map(|address| {
                let data = RData::A(address.into());
                ResourceRecord::new(question.qname.clone(), CLASS::IN, TTL_SECONDS, data)
            })),
            // With no SOA record beside it, a cache may not keep this (RFC 2308, section 5), so a
            // name resolves as soon as the user allows it.
            Err(code) => *reply.rcode_mut() = code,
        }
        reply.build_bytes_vec_compressed().ok()
    }

    /// An allowed name has an IPv4 address, and no record of any other kind.
    fn look_up(&mut self, asked: &str, kind: QTYPE) -> Result<Option<Ipv4Addr>, RCODE> {
        let wants_address = kind == TYPE::A.into();
        // Servers look up their clients' addresses, which asks for no access.
        if kind == TYPE::PTR.into() && asked.ends_with(".arpa") {
            return Err(RCODE::NameError);
        }
        let name = if wants_address { asked } else { without_service(asked) };
        let policy = &self.shared.policy();
        let Some(host @ Host::Name(_)) = exact_host(name) else {
            return Err(self.refuse(asked, kind, Refusal::new("that is not a valid host name")));
        };
        if is_own(name, policy) {
            return Ok(wants_address.then_some(Ipv4Addr::LOCALHOST));
        }
        let is_denied = |port| policy.denies(&host, port);
        let is_desk = name == desk::NAME && self.shared.desk.get().is_some();
        let mut rules = policy.rules.iter();
        if !is_desk && !rules.any(|rule| rule.host.covers(&host) && !is_denied(rule.port)) {
            let refusal = if is_denied(Port::Number(USUAL_PORT)) {
                Refusal::new(format!("a `deny` covers {name}, so it does not resolve"))
            } else {
                let access = access_to(&Destination { host, port: USUAL_PORT }, None);
                Refusal::new(format!("no rule allows {name}, so it does not resolve"))
                    .suggest(line(access))
            };
            return Err(self.refuse(name, kind, refusal));
        }
        let address = || locked(&self.shared.names).address_of(name).ok_or(RCODE::ServerFailure);
        wants_address.then(address).transpose()
    }

    fn refuse(&mut self, name: &str, kind: QTYPE, refusal: Refusal) -> RCODE {
        let last = self.last_refused.as_ref();
        if last.is_none_or(|(last_name, last_kind)| last_name != name || *last_kind == kind) {
            self.log.refused(name, refusal);
            self.last_refused = Some((name.into(), kind));
        }
        RCODE::NameError
    }
}

/// The host that a name such as `_grpclb._tcp.api.example` asks about.
fn without_service(mut name: &str) -> &str {
    while let Some((_, rest)) = name.split_once('.').filter(|_| name.starts_with('_')) {
        name = rest;
    }
    name
}
