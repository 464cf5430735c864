//! Answers a registry's challenge. No secret goes over plain HTTP, except on loopback.

use std::time::{Duration, Instant};

use docker_credential::DockerCredential::{IdentityToken, UsernamePassword};
use envc_error::Error;
use envc_fetch::{Address, Http, HttpFailure};
use reqwest::blocking::Response;
use reqwest::{Method, StatusCode};
use serde_json::Value;
use url::form_urlencoded;

use crate::credentials::Credential;
use crate::session::{body, private_address, send};

const REFUSED: HttpFailure = HttpFailure::Unauthorized(StatusCode::UNAUTHORIZED);
/// What the token specification assumes without `expires_in`.
const USUAL_LIFE_SECONDS: u64 = 60;

pub(crate) enum Challenge {
    Basic,
    Bearer { realm: String, service: Option<String> },
}

impl Challenge {
    pub(crate) fn of(response: &Response) -> Option<Self> {
        let headers = response.headers().get_all("www-authenticate").iter();
        let all = headers.flat_map(|value| value.to_str()).flat_map(http_auth::parse_challenges);
        let known = all.flatten().filter_map(|challenge| {
            let parameter = |name: &str| {
                let found = challenge.params.iter().find(|(key, _)| key.eq_ignore_ascii_case(name));
                found.map(|(_, value)| value.to_unescaped())
            };
            match &*challenge.scheme.to_ascii_lowercase() {
                "basic" => Some(Self::Basic),
                "bearer" => {
                    Some(Self::Bearer { realm: parameter("realm")?, service: parameter("service") })
                }
                _ => None,
            }
        });
        known.max_by_key(|challenge| matches!(challenge, Self::Bearer { .. }))
    }

    /// Gives `registry` with the login that it wants, and the time to renew that.
    pub(crate) fn answer(
        &self,
        http: &Http,
        registry: Address,
        credential: Option<&Credential>,
        scope: &str,
    ) -> Result<(Address, Option<Instant>), HttpFailure> {
        let secret = credential.map(|credential| &credential.secret);
        let Self::Bearer { realm, service } = self else {
            let Some(UsernamePassword(user, password)) = secret else { return Err(REFUSED) };
            return Ok((registry.with_login(user, password), None));
        };
        let Some(realm) = private_address(realm) else {
            return Err(Error::outside("the registry asks for a login at an address without TLS")
                .help("envc uses plain HTTP on loopback only")
                .into());
        };
        let mut fields = vec![("scope", scope)];
        fields.extend(service.as_deref().map(|service| ("service", service)));
        let request = match secret {
            None => http.request(Method::GET, &realm)?.query(&fields),
            Some(UsernamePassword(user, password)) => {
                http.request(Method::GET, &realm)?.query(&fields).basic_auth(user, Some(password))
            }
            Some(IdentityToken(token)) => {
                fields.extend([("grant_type", "refresh_token"), ("client_id", "envc")]);
                fields.push(("refresh_token", token));
                let form =
                    form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
                // A stream cannot be sent twice, so no redirect takes the token elsewhere.
                let length = form.len() as u64;
                let once = reqwest::blocking::Body::sized(std::io::Cursor::new(form), length);
                http.request(Method::POST, &realm)?
                    .header("content-type", "application/x-www-form-urlencoded")
                    .body(once)
            }
        };
        let asked = Instant::now();
        let response = send(request)?;
        match response.status().as_u16() {
            200 => {}
            // The reason is not shown, since it may repeat the secret.
            300..=428 => return Err(REFUSED),
            _ => return Err(HttpFailure::of_response(response, |_| " to the login".into())),
        }
        let answer: Value = serde_json::from_slice(&body(response)?).unwrap_or_default();
        let is_usable =
            |token: &&str| !token.is_empty() && token.bytes().all(|b| b.is_ascii_graphic());
        let token =
            ["token", "access_token"].iter().find_map(|key| answer[key].as_str().filter(is_usable));
        let token = token.ok_or(HttpFailure::Rejected("its login gave no token".into()))?;
        let life = answer["expires_in"].as_u64().filter(|seconds| *seconds > 0);
        let life = Duration::from_secs(life.unwrap_or(USUAL_LIFE_SECONDS));
        Ok((registry.with_token(token), asked.checked_add(life / 4 * 3)))
    }
}
