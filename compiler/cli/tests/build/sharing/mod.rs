//! `push`, `pull`, `verify` and `cache`.

mod cache;
mod imports;
pub(crate) mod mock;
pub(crate) mod programs;
mod resuming;
mod transfers;
mod verify;

use p256::pkcs8::{EncodePrivateKey, EncodePublicKey, LineEnding};

use crate::*;

const IMAGE: &str = "debian trixie key=\"key.asc\"; apt tool";

pub(crate) fn project() -> Project {
    prepared(Project::tool())
}

/// With the keys `ours` and `theirs`, and none of the machine's logins.
fn prepared(mut project: Project) -> Project {
    project.point("REGISTRY_AUTH_FILE", "../auth.json");
    let [ours, theirs] = [1, 2].map(|seed| p256::SecretKey::from_slice(&[seed; 32]).unwrap());
    project.write("ours.key", ours.to_pkcs8_pem(LineEnding::LF).unwrap());
    project.write("theirs.key", theirs.to_sec1_pem(LineEnding::CRLF).unwrap());
    for (name, key) in [("ours", ours), ("theirs", theirs)] {
        let public = key.public_key().to_public_key_pem(LineEnding::CRLF).unwrap();
        project.write(&format!("{name}.pub"), format!("\u{FEFF}# {name}\r\n{public}"));
    }
    project
}

impl Project {
    /// The digest, of a push that must succeed.
    pub(crate) fn push(&self, arguments: &str) -> String {
        let printed = self.envc(&format!("push --format json {arguments}")).succeeds().json();
        printed["artifacts"][0]["digest"].as_str().unwrap().into()
    }

    pub(crate) fn pull(&self, arguments: &str) -> String {
        self.envc(&format!("pull --format json {arguments}")).artifacts().remove(0).digest
    }

    fn log_in(&self, registry: &str, login: Value) {
        self.write("../auth.json", serde_json::json!({ "auths": { registry: login } }).to_string());
    }
}
