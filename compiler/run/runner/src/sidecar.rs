//! envc's part of a task that another runtime starts, in containers beside the agent's.
//!
//! Paths start at the working folder: `work` is the agent's clone, `shared` is what the agent may
//! read besides, and `state` is out of its sight.

mod pods;
mod workspace;

use std::fs;
use std::io::Write;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use envc_error::{Context, Result};
use envc_gateway::{Event, EventKind, Gateway};
use envc_schema::model::{Environment, Registry};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

pub use pods::{Broker, Kept, Ports, relay, wait_for_relay};
pub use workspace::Workspace;

use crate::git::Git;
use crate::guest::on_host;
use crate::host_plan::HostPlan;
use crate::log::Entry;
use crate::workspace::{Origin, USUAL_IDENTITY};

pub type Registries = Vec<(Registry, Vec<url::Url>)>;

/// Where a workspace is in git, on the machine that emits.
#[derive(Default)]
pub struct Located {
    pub folder: PathBuf,
    /// What all the worktrees share.
    pub git_folder: PathBuf,
    /// The name that `git_folder` has for this worktree's HEAD.
    pub head: String,
    /// From the repository's root.
    pub prefix: String,
    /// What all clones of the repository have in common. Empty if there is none yet.
    pub first_commit: String,
}

/// A folder that is in no repository yet is taken to become one.
pub fn locate(environment: &Environment, repository: &Path) -> Result<Located> {
    let folder = on_host(&environment.workspace.source, repository)?;
    let Some(Origin { common, prefix, .. }) = Origin::find_if_any(&folder)? else {
        let (git_folder, head) = (folder.join(".git"), "HEAD".into());
        return Ok(Located { folder, git_folder, head, ..Located::default() });
    };
    let own = PathBuf::from(Git::user(&folder).line(&["rev-parse", "--absolute-git-dir"])?);
    let head =
        own.strip_prefix(&common).unwrap_or(Path::new("")).join("HEAD").display().to_string();
    let first_commit =
        Git::user(&folder).line(&["rev-list", "--first-parent", "--max-parents=0", "HEAD"])?;
    Ok(Located { folder, git_folder: common, head, prefix, first_commit })
}

/// Who the agent's commits are from. Emitted files are shared, so it is not the user.
pub fn identity() -> Vec<(String, String)> {
    let identity = USUAL_IDENTITY.map(String::from);
    Origin::variables_of(&identity).map(|(name, value)| (name.into(), value.into())).into()
}

/// Serves at `address` until it is told to stop.
pub fn gateway(
    environment: &Environment,
    registries: Registries,
    branch: Option<&str>,
    address: &str,
) -> Result<()> {
    let mut stop = stop_signals()?;
    let gateway = serve(environment, registries, branch, address)?;
    announce(gateway.authority_pem().unwrap_or_default())?;
    stop.forever().next();
    Ok(())
}

/// Its log is standard output, which the runtime keeps.
fn serve(
    environment: &Environment,
    registries: Registries,
    branch: Option<&str>,
    address: &str,
) -> Result<Gateway> {
    let plan = HostPlan::of(environment);
    let mut gateway = Gateway::new(plan.gateway(registries, Path::new(".")))?;
    branch.inspect(|branch| gateway.set_branch(branch));
    let record = move |event: Event| {
        let is_wanted = plan.records_connections || event.kind == EventKind::Credential;
        let line = serde_json::to_string(&Entry::from(event)).unwrap_or_default();
        !is_wanted || writeln!(std::io::stdout(), "{line}").is_ok()
    };
    gateway.serve(listen(address)?, Vec::new(), Arc::new(record))?;
    Ok(gateway)
}

fn listen(address: &str) -> Result<TcpListener> {
    TcpListener::bind(address).could_not(format_args!("listen on {address}"))
}

/// Process 1 gets no signal that it does not catch.
fn stop_signals() -> Result<Signals> {
    Signals::new([SIGINT, SIGTERM]).could_not("catch signals")
}

/// Puts `files` in the volume that the agent has at each one's folder. Call it before serving.
pub fn share(files: &[(String, String)]) -> Result<()> {
    let write = |(path, text): &(String, String)| {
        fs::create_dir_all("shared")?;
        fs::write(Path::new("shared").join(path.rsplit('/').next().unwrap_or(path)), text)
    };
    files.iter().try_for_each(write).could_not("write the settings of the package clients")
}

/// Writes what the agent needs, and then the file that the runtime waits for.
fn announce(authority: &str) -> Result<()> {
    let write = || {
        fs::create_dir_all("shared")?;
        fs::write("shared/authority.pem", authority)?;
        fs::write(std::env::temp_dir().join("ready"), "")
    };
    write().could_not("write the gateway's certificate")
}
