//! Answers a registry's challenge. `oci-client` could, but it knows no identity tokens, and would
//! send a password over plain HTTP to whatever host the challenge names.

use docker_credential::DockerCredential::{IdentityToken, UsernamePassword};
use envc_error::Error;
use oci_client::secrets::RegistryAuth;
use reqwest::blocking::{Client, Response};
use serde_json::Value;
use url::{Url, form_urlencoded};

use crate::credentials::Credential;
use crate::failure::Failure;
use crate::redirect::follow;
use crate::reference::is_private;
use crate::session::body;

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

    pub(crate) fn answer(
        &self,
        http: &Client,
        credential: Option<&Credential>,
        scope: &str,
    ) -> Result<RegistryAuth, Failure> {
        let secret = credential.map(|credential| &credential.secret);
        let Self::Bearer { realm, service } = self else {
            let Some(UsernamePassword(user, password)) = secret else {
                return Err(Failure::Refused);
            };
            return Ok(RegistryAuth::Basic(user.clone(), password.clone()));
        };
        let Some(realm) = Url::parse(realm).ok().filter(is_private) else {
            return Err(Error::outside("the registry asks for a login at an address without TLS")
                .help("envc uses plain HTTP on loopback only")
                .into());
        };
        let mut fields = vec![("scope", scope)];
        fields.extend(service.as_deref().map(|service| ("service", service)));
        let request = match secret {
            None => http.get(realm).query(&fields),
            Some(UsernamePassword(user, password)) => {
                http.get(realm).query(&fields).basic_auth(user, Some(password))
            }
            Some(IdentityToken(token)) => {
                fields.extend([("grant_type", "refresh_token"), ("client_id", "envc")]);
                fields.push(("refresh_token", token));
                let form =
                    form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
                // A stream cannot be sent twice, so no redirect takes the token elsewhere.
                let length = form.len() as u64;
                let once = reqwest::blocking::Body::sized(std::io::Cursor::new(form), length);
                http.post(realm)
                    .header("content-type", "application/x-www-form-urlencoded")
                    .body(once)
            }
        };
        let response = follow(request)?;
        match response.status().as_u16() {
            200 => {}
            // The reason is not shown, since it may repeat the secret.
            300..=428 => return Err(Failure::Refused),
            _ => return Err(Failure::passing(format!("its login answered {}", response.status()))),
        }
        let answer: Value = serde_json::from_slice(&body(response)?).unwrap_or_default();
        let is_fit =
            |token: &&str| !token.is_empty() && token.bytes().all(|b| b.is_ascii_graphic());
        let token =
            ["token", "access_token"].iter().find_map(|key| answer[key].as_str().filter(is_fit));
        let token = token.ok_or(Failure::Rejected("its login gave no token".into()))?;
        Ok(RegistryAuth::Bearer(token.into()))
    }
}
