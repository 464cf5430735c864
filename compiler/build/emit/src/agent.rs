//! The agent's container, whatever starts it.

use envc_schema::model::Exposure;
use envc_schema::shell_quoted;

use crate::EmittedTask;

/// Where the agent has the sidecar's `shared` folder.
const SHARED: &str = "/run/envc";
/// The image's roots with the gateway's.
pub const CERTIFICATES: &str = "/tmp/envc-certificates.crt";

impl EmittedTask<'_> {
    /// All of its first process but the start of the command.
    pub(crate) fn start_up(&self) -> String {
        let mut script = format!(
            "cat {SHARED}/authority.pem /etc/ssl/certs/ca-certificates.crt >{CERTIFICATES} 2>/dev/null\n"
        );
        for (name, _, path) in self.exposed() {
            let Some(path) = path else { continue };
            let folder = shell_quoted(&format!("{}/", path.rsplit_once('/').map_or("", |it| it.0)));
            let write = format!("printf %s \"${name}\" >{}", shell_quoted(&path));
            script +=
                &format!("(umask 077 && mkdir -p {folder} && {write}) || exit 125\nunset {name}\n");
        }
        script + self.preamble
    }

    /// For each `expose`: the agent's variable, the one that it comes from, and the file that it
    /// is only on its way to.
    pub(crate) fn exposed(&self) -> Vec<(String, String, Option<String>)> {
        let mut all = Vec::new();
        for (credential, from) in self.credentials() {
            for exposure in &credential.expose {
                all.push(match &exposure.value {
                    Exposure::Env(name) => (name.clone(), from.clone(), None),
                    Exposure::File(path) => {
                        let name = format!("ENVC_FILE_{}", all.len() + 1);
                        (name, from.clone(), Some(self.environment.user.expand(path)))
                    }
                });
            }
        }
        all
    }

    /// The variables that tell the hand-off what is exposed, each with the one that it is set from.
    pub(crate) fn kept_off_branch(&self) -> impl Iterator<Item = (String, String)> {
        (1..)
            .zip(self.exposed())
            .map(|(number, (_, from, _))| (format!("ENVC_EXPOSED_{number}"), from))
    }

    /// The sidecar writes the files for package clients in the shared volume.
    pub(crate) fn shared_places(&self) -> impl Iterator<Item = &str> {
        let folders = self.source_files.iter().filter_map(|(path, _)| path.rsplit_once('/'));
        [SHARED].into_iter().chain(folders.map(|(folder, _)| folder))
    }

    pub(crate) fn workspace_folder(&self) -> String {
        self.environment.user.expand(&self.environment.workspace.at)
    }
}
