//! Holds the task's credentials, adds them to requests, and ends or renews them at their `ttl`.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use envc_error::Result;
use envc_schema::model::{Credential, CredentialSource, Exposure, Header, Host, Injection};
use hyper::HeaderMap;
use hyper::header::{AUTHORIZATION, HeaderName, HeaderValue};
use tokio::sync::Mutex;

use crate::destination::Destination;
use crate::event::{Log, Stop};
use crate::lifetime::Lifetime;
use crate::machine::Machine;
use crate::secret::{Secret, SecretReader, unusable};
use crate::{Masker, headers};

/// So that the guest cannot make the host run a failing command without pause.
const RETRY_DELAY: Duration = Duration::from_secs(30);
/// A credential is renewed in the last tenth of its `ttl`, so that few requests are cut off.
const RENEWED_IN_LAST: u32 = 10;
/// These frame or route a request.
const RESERVED_HEADERS: [&str; 5] =
    ["connection", "content-length", "host", "transfer-encoding", "upgrade"];

pub(crate) struct Credentials {
    pub variables: Vec<(String, String)>,
    pub files: Vec<(String, Vec<u8>)>,
    pub exposed: Vec<Vec<u8>>,
    held: Vec<HeldCredential>,
    reader: Arc<SecretReader>,
}

struct HeldCredential {
    credential: Credential,
    /// One for each `inject`.
    names: Vec<HeaderName>,
    lease: Mutex<Lease>,
}

struct Lease {
    /// One for each `inject`; empty once the `ttl` has ended them.
    values: Vec<HeaderValue>,
    /// Absent with no `ttl`.
    lifetime: Option<Lifetime>,
    failed_at: Option<Instant>,
}

impl Credentials {
    pub(crate) fn read(
        credentials: Vec<Credential>,
        folder: PathBuf,
        machine: Arc<Machine>,
        masker: &Masker,
    ) -> Result<Self> {
        let reader =
            SecretReader { machine, folder, masker: masker.clone(), is_cancelled: false.into() };
        let (variables, files, exposed, held) = Default::default();
        let mut all = Self { variables, files, exposed, held, reader: reader.into() };
        credentials.into_iter().try_for_each(|credential| all.add(credential))?;
        Ok(all)
    }

    fn add(&mut self, credential: Credential) -> Result<()> {
        let names = credential.inject.iter().map(|injection| header_name(injection));
        let names = names.collect::<Option<_>>();
        let names =
            names.ok_or_else(|| unusable(&credential, "it cannot be injected into that header"))?;
        let secret = self.reader.read(&credential)?;
        for variable in placeholders(&credential) {
            if !self.variables.contains(&variable) {
                self.variables.push(variable);
            }
        }
        for exposure in &credential.expose {
            match &exposure.value {
                Exposure::Env(name) => {
                    let text =
                        secret.text().ok_or_else(|| unusable(&credential, "it is not text"))?;
                    self.exposed.push(text.clone().into());
                    self.variables.push((name.clone(), text));
                }
                Exposure::File(path) => {
                    self.exposed.push(secret.bytes.clone());
                    self.files.push((path.clone(), secret.bytes.clone()));
                }
            }
        }
        let lease = Lease::new(&credential, &secret, &self.reader)?.into();
        self.held.push(HeldCredential { credential, names, lease });
        Ok(())
    }

    pub(crate) fn injects_at(&self, host: &Host) -> bool {
        let mut injections = self.held.iter().flat_map(|held| &held.credential.inject);
        injections.any(|injection| injection.host.overlaps(host))
    }

    /// Sets each header that is meant for a destination. Call it only for a verified TLS
    /// connection, and close that connection when any of the returned lifetimes ends.
    pub(crate) async fn inject(
        &self,
        destination: &Destination,
        headers: &mut HeaderMap,
        log: &Log,
    ) -> Result<Vec<Lifetime>, Stop> {
        let (mut taken, mut lifetimes) = (Vec::new(), Vec::new());
        for held in &self.held {
            for (index, injection) in held.credential.inject.iter().enumerate() {
                let header = &held.names[index];
                if !injection.host.covers(&destination.host) || taken.contains(&header) {
                    continue;
                }
                taken.push(header);
                // Also after the `ttl`, or the guest could then use an account of its own choice.
                headers::drop_named(headers, header);
                let name = &held.credential.name;
                if let Some((value, lifetime)) = self.current(held, index, log).await? {
                    log.credential(name, true, &format!("sent to {destination} in {header}"))?;
                    headers.insert(header, value);
                    lifetimes.extend(lifetime);
                } else {
                    let detail = format!("its ttl has ended; not sent to {destination}");
                    log.credential(name, false, &detail)?;
                }
            }
        }
        Ok(lifetimes)
    }

    pub(crate) fn cancel_commands(&self) {
        self.reader.is_cancelled.store(true, Ordering::Relaxed);
    }

    async fn current(
        &self,
        held: &HeldCredential,
        index: usize,
        log: &Log,
    ) -> Result<Option<(HeaderValue, Option<Lifetime>)>, Stop> {
        let (credential, mut lease) = (&held.credential, held.lease.lock().await);
        let machine = &self.reader.machine;
        let is_ending =
            |lifetime: &Lifetime| lifetime.left(machine) <= lifetime.ttl / RENEWED_IN_LAST;
        let may_renew = matches!(credential.from.value, CredentialSource::Command(_))
            && lease.failed_at.is_none_or(|time| time.elapsed() >= RETRY_DELAY);
        if may_renew && (lease.values.is_empty() || lease.lifetime.as_ref().is_some_and(is_ending))
        {
            log.credential(&credential.name, true, "its ttl is ending; running its command again")?;
            match self.renew(credential.clone()).await {
                Ok(renewed) => *lease = renewed,
                Err(error) => {
                    lease.failed_at = Some(Instant::now());
                    log.credential(&credential.name, false, &error)?;
                }
            }
        }
        if lease.lifetime.as_ref().is_some_and(|lifetime| lifetime.left(machine).is_zero()) {
            lease.values.clear();
        }
        Ok(lease.values.get(index).map(|value| (value.clone(), lease.lifetime.clone())))
    }

    async fn renew(&self, credential: Credential) -> Result<Lease, String> {
        let reader = self.reader.clone();
        let renew = move || Lease::new(&credential, &reader.read(&credential)?, &reader);
        let renewed = tokio::task::spawn_blocking(renew).await;
        renewed.map_err(|_| "its command was interrupted")?.map_err(|error| error.message)
    }
}

impl Lease {
    fn new(credential: &Credential, secret: &Secret, reader: &SecretReader) -> Result<Self> {
        let SecretReader { masker, machine, .. } = reader;
        let values = credential.inject.iter().map(|injection| {
            let text = secret.text().filter(|text| !text.contains(char::is_control))?;
            let value = match &injection.header {
                Header::Named(_) => text.clone(),
                Header::Bearer => format!("Bearer {text}"),
                Header::Basic { user } => masker.basic(user, &text),
            };
            masker.withheld.add(&text, &value);
            headers::sensitive(&value)
        });
        let values = values.collect::<Option<_>>().ok_or_else(|| {
            unusable(credential, "a header takes one line of text")
                .help("give the token alone, or pick it from a JSON file with `json=`")
        })?;
        let ttl = credential.ttl.as_ref().map(|ttl| Duration::from_secs(ttl.0));
        let lifetime = ttl.map(|ttl| Lifetime::start(&credential.name, ttl, machine));
        Ok(Self { values, lifetime, failed_at: None })
    }
}

/// The guest's variables that stand in for an injected secret.
pub fn placeholders(credential: &Credential) -> impl Iterator<Item = (String, String)> {
    let names = credential.inject.iter().filter_map(|injection| injection.placeholder.clone());
    names.map(|name| (name, format!("envc-placeholder-{}", credential.name)))
}

fn header_name(injection: &Injection) -> Option<HeaderName> {
    let Header::Named(name) = &injection.header else { return Some(AUTHORIZATION) };
    HeaderName::try_from(name).ok().filter(|name| !RESERVED_HEADERS.contains(&name.as_str()))
}
