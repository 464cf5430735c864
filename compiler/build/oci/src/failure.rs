//! Why a request failed, and whether to make it again.

use std::time::Duration;

use envc_error::Error;
use oci_client::errors::{OciDistributionError, OciEnvelope};
use reqwest::StatusCode;
use reqwest::blocking::Response;

use crate::quoted;

pub(crate) enum Failure {
    Absent,
    /// The login is missing, wrong or has run out.
    Refused,
    /// Worth another attempt, after at least this pause.
    Passing(String, Duration),
    /// The registry understood, and will not.
    Rejected(String),
    Lasting(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Lasting(error)
    }
}

impl From<reqwest::Error> for Failure {
    fn from(error: reqwest::Error) -> Self {
        match error.status() {
            Some(status) => Self::of_status(status, b""),
            None if error.is_redirect() => Self::Rejected(innermost(&error.without_url())),
            None => Self::interrupted(&error.without_url()),
        }
    }
}

/// The library's own messages hold whole URLs, whose queries may be signed.
impl From<OciDistributionError> for Failure {
    fn from(error: OciDistributionError) -> Self {
        use OciDistributionError as Oci;
        match error {
            Oci::RequestError(error) => error.into(),
            Oci::UnauthorizedError { .. } | Oci::AuthenticationFailure(_) => Self::Refused,
            Oci::ServerError { code, message, .. } => {
                Self::of_status(StatusCode::from_u16(code).unwrap_or_default(), message.as_bytes())
            }
            other => Self::Rejected(quoted(&other.to_string())),
        }
    }
}

impl Failure {
    pub(crate) fn passing(cause: impl Into<String>) -> Self {
        Self::Passing(cause.into(), Duration::ZERO)
    }

    pub(crate) fn interrupted(error: &dyn std::error::Error) -> Self {
        Self::passing(innermost(error))
    }

    pub(crate) fn of_response(response: Response) -> Self {
        let (status, pause) = (response.status(), envc_fetch::asked_pause(&response));
        match Self::of_status(status, &crate::session::body(response).unwrap_or_default()) {
            Self::Passing(cause, _) => Self::Passing(cause, pause),
            other => other,
        }
    }

    fn of_status(status: StatusCode, body: &[u8]) -> Self {
        let reason = serde_json::from_slice(body).map(|found| reason(&found)).unwrap_or_default();
        let cause = format!("it answered {status}{reason}");
        match status.as_u16() {
            404 => Self::Absent,
            401 | 403 => Self::Refused,
            408 | 429 | 500.. => Self::passing(cause),
            _ => Self::Rejected(cause),
        }
    }
}

fn reason(envelope: &OciEnvelope) -> String {
    envelope.errors.first().map(|e| format!(" ({})", quoted(&e.message))).unwrap_or_default()
}

fn innermost(mut error: &dyn std::error::Error) -> String {
    while let Some(inner) = error.source() {
        error = inner;
    }
    error.to_string()
}
