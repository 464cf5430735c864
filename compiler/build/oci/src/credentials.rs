//! The logins that Docker and Podman have saved.

use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::Duration;

use docker_credential::{CredentialRetrievalError as CredentialError, DockerCredential};
use envc_error::{Context, Error, Result};
use serde_json::Value;

use crate::reference::DOCKER_HUB;
use crate::{Reference, quoted};

/// Long enough to unlock a keyring.
const HELPER_LIMIT: Duration = Duration::from_secs(120);

pub(crate) struct Credential {
    pub secret: DockerCredential,
    pub file: PathBuf,
}

/// In the order in which they are asked.
fn files() -> Vec<PathBuf> {
    let variable = |name| std::env::var_os(name).filter(|v| !v.is_empty()).map(PathBuf::from);
    if let Some(only) = variable("REGISTRY_AUTH_FILE") {
        return vec![only];
    }
    let at_home = |path| std::env::home_dir().map(|home| home.join(path));
    let podman = [variable("XDG_RUNTIME_DIR"), variable("XDG_CONFIG_HOME").or(at_home(".config"))];
    let docker = variable("DOCKER_CONFIG").or(at_home(".docker"));
    let podman = podman.into_iter().flatten().map(|folder| folder.join("containers/auth.json"));
    podman.chain(docker.map(|folder| folder.join("config.json"))).collect()
}

pub(crate) fn find(reference: &Reference) -> Result<Option<Credential>> {
    for file in files().iter().filter(|file| file.is_file()) {
        let settings = read(file)?;
        for key in keys(&settings, reference) {
            if let Some(secret) = ask(&settings, key, file)? {
                return Ok(Some(Credential { secret, file: file.clone() }));
            }
        }
    }
    Ok(None)
}

fn read(file: &Path) -> Result<Value> {
    let bytes = std::fs::read(file).could_not(format_args!("read {}", file.display()))?;
    let text = envc_schema::decode(&bytes).map_err(|_| damaged(file, "it is not text"))?;
    let mut settings: Value =
        serde_json::from_str(if text.trim().is_empty() { "{}" } else { &text })
            .map_err(|error| damaged(file, &format!("line {} is not JSON", error.line())))?;
    drop_empty_strings(&mut settings);
    Ok(settings)
}

/// To Docker, an empty `auth` or `credsStore` is none.
fn drop_empty_strings(value: &mut Value) {
    if let Some(object) = value.as_object_mut() {
        object.retain(|_, value| value != "");
        object.values_mut().for_each(drop_empty_strings);
    }
}

/// The names that a login may be saved under. Podman's may cover only a part of a registry.
fn keys(settings: &Value, reference: &Reference) -> Vec<String> {
    let whole = reference.repository();
    let scopes = std::iter::successors(Some(&*whole), |key| Some(key.rsplit_once('/')?.0));
    let saved = scopes.filter(|key| key.contains('/') && settings["auths"].get(key).is_some());
    let hub = (reference.registry == DOCKER_HUB).then(|| format!("https://index.{DOCKER_HUB}/v1/"));
    saved.map(Into::into).chain(hub).chain([reference.registry.clone()]).collect()
}

fn ask(settings: &Value, key: String, file: &Path) -> Result<Option<DockerCredential>> {
    let helper = settings["credHelpers"][&key].as_str().or(settings["credsStore"].as_str());
    let helper = format!("docker-credential-{}", quoted(helper.unwrap_or_default()));
    tracing::debug!("waiting for the login of {key} from {}", file.display());
    let (text, (sender, answer)) = (settings.to_string(), mpsc::channel());
    std::thread::spawn(move || {
        let _ = sender.send(docker_credential::get_credential_from_reader(text.as_bytes(), &key));
    });
    // What a helper printed is never shown: it may be the secret.
    let fault = match answer.recv_timeout(HELPER_LIMIT) {
        Ok(Ok(DockerCredential::UsernamePassword(_, secret))) if secret.is_empty() => {
            return Ok(None);
        }
        Ok(Ok(secret)) => return Ok(Some(secret)),
        Ok(Err(CredentialError::NoCredentialConfigured)) => return Ok(None),
        Ok(Err(CredentialError::HelperFailure { stdout, stderr, .. })) => {
            if (stdout + &stderr).contains("credentials not found") {
                return Ok(None);
            }
            "failed"
        }
        Ok(Err(CredentialError::HelperCommunicationError)) => "could not be run",
        Ok(Err(CredentialError::MalformedHelperResponse)) => "gave an answer that is no login",
        Ok(Err(_)) => return Err(damaged(file, "a login in it is malformed")),
        Err(_) => "did not answer",
    };
    Err(Error::outside(format!("the credential helper {helper} {fault}"))
        .help(format!("see that it is on PATH and works, or take it out of {}", file.display())))
}

fn damaged(file: &Path, fault: &str) -> Error {
    Error::input(format!("could not read the logins in {}: {fault}", file.display()))
        .help("fix or remove the file, and log in again")
}
