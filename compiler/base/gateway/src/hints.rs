//! Logs why TLS through the gateway failed, with the `tls=opaque` line where that might help.

use std::collections::HashSet;
use std::io;
use std::sync::Mutex;

use envc_sandbox::locked;
use envc_schema::model::{HostAccess, TlsMode};
use hyper::StatusCode;
use rustls::CertificateError;

use crate::destination::Destination;
use crate::event::{Refusal, Stop};
use crate::policy::{access_to, line};
use crate::server::Session;
use crate::upstream::{TlsFailure, tls_error, unreached};

const MOST_REMEMBERED: usize = 4096;
/// With these a server turns away a client that has no certificate. The last two are nginx's.
const TURNED_AWAY: [u16; 5] = [400, 401, 403, 495, 496];
const WANTS_CERTIFICATE: &str =
    "the server asked for a client certificate, which the gateway cannot pass on";

/// What has happened at each destination, so that a weak sign is logged only once.
#[derive(Default)]
pub(crate) struct Signs(Mutex<HashSet<(Sign, String)>>);

#[derive(PartialEq, Eq, Hash)]
enum Sign {
    Accepted,
    HungUp,
    TurnedAway,
}

impl Signs {
    /// Whether it is new.
    fn add(&self, sign: Sign, destination: &Destination) -> bool {
        let mut seen = locked(&self.0);
        if seen.len() >= MOST_REMEMBERED {
            seen.clear();
        }
        seen.insert((sign, destination.to_string()))
    }

    fn has(&self, sign: Sign, destination: &Destination) -> bool {
        locked(&self.0).contains(&(sign, destination.to_string()))
    }
}

/// A client of the guest has trusted the gateway's certificate.
pub(crate) fn accepted(session: &Session, destination: &Destination) {
    session.shared.signs.add(Sign::Accepted, destination);
}

pub(crate) fn guest_failed(session: &Session, destination: &Destination, cause: &io::Error) {
    let reason = match tls_error(cause) {
        None => return hung_up(session, destination),
        Some(rustls::Error::AlertReceived(_)) => format!(
            "the guest's client rejected the gateway's certificate ({cause}); it must trust the \
             task's certificate authority"
        ),
        Some(_) => format!("TLS with the guest's client failed ({cause})"),
    };
    report(session, destination, &reason);
}

/// Some clients reject a certificate this way, but a browser also drops connections it never needed.
pub(crate) fn hung_up(session: &Session, destination: &Destination) {
    let (signs, reason) =
        (&session.shared.signs, "the guest's client hung up at the TLS handshake");
    if !signs.add(Sign::HungUp, destination) {
        return;
    }
    if signs.has(Sign::Accepted, destination) {
        // Nothing was refused: any program that exits with a request under way does this.
        let reason = format!("{reason}, though an earlier one trusted the gateway's certificate");
        session.log.failed(destination, reason);
    } else {
        let reason = format!("{reason}, perhaps because it does not trust the task's authority");
        report(session, destination, &reason);
    }
}

pub(crate) fn server_failed(
    session: &Session,
    destination: &Destination,
    TlsFailure { cause, wants_certificate }: &TlsFailure,
) -> Stop {
    let reason = match tls_error(cause) {
        Some(rustls::Error::InvalidCertificate(fault)) if no_client_accepts(fault) => {
            let reason = format!("the server's certificate is not valid ({cause})");
            return session.log.failed(destination, reason);
        }
        Some(rustls::Error::InvalidCertificate(_)) => {
            format!("the host does not trust the server's certificate ({cause})")
        }
        _ if *wants_certificate => WANTS_CERTIFICATE.into(),
        Some(_) => format!("TLS with the server failed ({cause})"),
        None => return unreached(&session.log, destination, cause),
    };
    report(session, destination, &reason)
}

/// The guest's own client would find the same fault, so `tls=opaque` would not help.
fn no_client_accepts(fault: &CertificateError) -> bool {
    matches!(
        fault,
        CertificateError::NotValidForName
            | CertificateError::NotValidForNameContext { .. }
            | CertificateError::Expired
            | CertificateError::ExpiredContext { .. }
            | CertificateError::NotValidYet
            | CertificateError::NotValidYetContext { .. }
    )
}

pub(crate) fn wants_certificate(session: &Session, destination: &Destination) -> Stop {
    report(session, destination, WANTS_CERTIFICATE)
}

/// Many servers ask for a certificate and also serve a client that has none.
pub(crate) fn answered_without_certificate(
    session: &Session,
    destination: &Destination,
    status: StatusCode,
) {
    let status = status.as_u16();
    if TURNED_AWAY.contains(&status) && session.shared.signs.add(Sign::TurnedAway, destination) {
        report(session, destination, &format!("{WANTS_CERTIFICATE}, and answered {status}"));
    }
}

/// Logs `reason`, and returns what the guest is told.
pub(crate) fn report(session: &Session, destination: &Destination, reason: &str) -> Stop {
    let policy = session.shared.policy();
    let rules = policy.rules_for(destination).unwrap_or_default();
    let with_address = rules.iter().find(|it| it.access().is_some_and(|it| it.address.is_some()));
    let access = access_to(destination, with_address.copied());
    let hint = line(HostAccess { tls: Some(TlsMode::Opaque), ..access })
        .filter(|_| !session.shared.must_read(&policy, destination));
    let reason = match hint {
        Some(_) => format!("{reason}. The host may need `tls=opaque`"),
        None => reason.into(),
    };
    session.log.refused(destination, Refusal::new(&reason).suggest(hint));
    Stop::Failed(reason)
}
