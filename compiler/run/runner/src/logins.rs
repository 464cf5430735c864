//! Logins that tasks share. envc moves their files as bytes, and never parses or sends them.
//!
//! ```text
//! v1/logins/NAME/KEY/N          the Nth file of a login; KEY is a hash of its files and hosts
//! v1/tasks/ID/login/PATH        the task's own folder around such a file, which the guest has at PATH
//! v1/tasks/ID/fingerprints      of each token that its latest guest had
//! ```
//!
//! Only the named files pass between tasks, so the settings and transcripts beside them do not.

mod file;
#[cfg(test)]
mod tests;
mod tokens;

use std::fs;
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::thread::JoinHandle;
use std::time::Duration;

use envc_error::{Context, Error, Result};
use envc_sandbox::{Mount, Mounted};
use envc_schema::model::{Environment, Host, Login, User};
use envc_store::Digest;

use crate::workspace::live::LiveFolder;
use crate::{Task, Tasks, disk};
pub(crate) use file::LoginFile;
pub(crate) use tokens::{Tokens, recorded_secrets, update_secrets};

const STORE: &str = "logins";
const OWN: &str = "login";
const INTERVAL: Duration = Duration::from_millis(250);

/// Whether someone has signed in under this name, and not logged out.
pub fn is_kept(tasks: &Tasks, name: &str) -> bool {
    let folder = tasks.root().join(STORE).join(name);
    let is_filled = |key: PathBuf| disk::names(&key).is_ok_and(|names| !names.is_empty());
    disk::names(&folder).is_ok_and(|keys| keys.iter().any(|key| is_filled(folder.join(key))))
}

/// Deletes a login. Running tasks then lose their copies.
pub fn forget(tasks: &Tasks, name: &str) -> Result<()> {
    let store = tasks.root().join(STORE);
    let names = disk::names(&store).could_not(format_args!("read {}", store.display()))?;
    let mut names = Vec::from_iter(names.into_iter().filter_map(|it| it.into_string().ok()));
    names.sort();
    if !names.iter().any(|kept| kept == name) {
        let help = match names.is_empty() {
            true => "no login is kept, so there is nothing to do".to_owned(),
            false => format!("choose one of {}", names.join(", ")),
        };
        return Err(Error::input(format!("there is no login `{name}`")).help(help));
    }
    disk::remove(&store.join(name)).could_not(format_args!("delete the login `{name}`"))
}

/// Fails if a task of `environment` holds a login that is not for `host`.
pub fn check_host(environment: &Environment, host: &Host) -> Result<()> {
    let other = environment.logins.iter().find(|login| !login.admits(host));
    other.map_or(Ok(()), |login| Err(beyond(login, host)))
}

/// `check` reports the same, but a policy can lower a finding's level.
pub(crate) fn check_routes(environment: &Environment) -> Result<()> {
    environment.logins.iter().try_for_each(|login| {
        environment.routes_beyond(login).first().map_or(Ok(()), |host| Err(beyond(login, host)))
    })
}

fn beyond(login: &Login, host: &Host) -> Error {
    Error::input(format!("the agent could send the login `{}` to `{host}`", login.name)).help(
        format!(
            "a task with that login may reach only {}; for other hosts, use an API key",
            login.host_list()
        ),
    )
}

/// A clone that was kept may hold the token, so its task must keep that login, and
/// with it the limit on hosts.
pub(crate) fn check_resume(environment: &Environment, task: &Task) -> Result<()> {
    let now = files_of(environment.logins.iter().map(|it| &it.value), &environment.user);
    let (plan, has) =
        (&task.record.plan, |had: &PathBuf| now.iter().any(|file| file.stored == *had));
    if plan.clone.is_none() || plan.had_logins.iter().all(has) {
        return Ok(());
    }
    Err(Error::input(format!("the task `{}` had a login that it now lacks", task.record.name))
        .help("its kept work may hold the token; resume it with the same login"))
}

fn from_root(user: &User, path: &str) -> PathBuf {
    user.expand(path).trim_start_matches('/').into()
}

fn files_of<'a>(logins: impl IntoIterator<Item = &'a Login>, user: &User) -> Vec<LoginFile> {
    let mut files = Vec::new();
    for login in logins {
        let key = Digest::of(format!("{}\n{}", login.file_list(), login.host_list())).hex();
        for (number, path) in login.files.iter().enumerate() {
            let stored = Path::new(STORE).join(&login.name).join(&key).join(number.to_string());
            files.push(LoginFile::new(from_root(user, path), stored));
        }
    }
    files
}

/// Gives the task its copy of each login, and returns the mounts of the folders around them.
pub(crate) fn prepare(logins: &[Login], user: &User, task: &mut Task) -> Result<Vec<Mount>> {
    let (mut files, folders) = (files_of(logins, user), logins.iter().flat_map(Login::folders));
    let mut folders = Vec::from_iter(folders.map(|folder| from_root(user, folder)));
    folders.sort();
    folders.dedup_by(|inner, outer| inner.starts_with(outer));

    task.record.plan.had_logins = files.iter().map(|file| file.stored.clone()).collect();
    let own = task.folder.join(OWN);
    let give = || {
        // The task's record has had these since its last run ended.
        disk::remove(&task.folder.join(tokens::FINGERPRINTS))?;
        folders.iter().try_for_each(|folder| inherit(&task.folder, folder))?;
        for file in &mut files {
            make_folder(&own, file.path.parent().unwrap_or(Path::new("")))?;
            file.start(&task.folder)?;
        }
        io::Result::Ok(files)
    };
    task.record.plan.logins = give().could_not("give the task its login")?;
    let mount = |folder: PathBuf| Mount {
        at: Path::new("/").join(&folder),
        what: Mounted::Given(own.join(folder)),
        writable: true,
    };
    Ok(folders.into_iter().map(mount).collect())
}

/// Starts a login's folder with what a run without the login kept there, which the mount would
/// hide. Nothing goes the other way, since that run may reach other hosts than the provider's.
fn inherit(task: &Path, folder: &Path) -> io::Result<()> {
    let own = task.join(OWN);
    let kept = disk::unlinked(&task.join("upper"), folder).filter(|(_, found)| found.is_dir());
    let (Some((kept, _)), None) = (kept, disk::unlinked(&own, folder)) else { return Ok(()) };
    // It gets its name only once it is whole.
    let draft = own.join(".envc-draft");
    disk::remove(&draft)?;
    fs::DirBuilder::new().recursive(true).mode(0o700).create(&draft)?;
    let from = LiveFolder::open(&kept)?;
    disk::walk(&kept, |path, _| {
        let path = path.strip_prefix(&kept).unwrap_or(path);
        from.pin(path)?.map_or(Ok(()), |it| it.copy_to(&draft.join(path))).map(|()| true)
    })?;
    make_folder(&own, folder)?;
    fs::rename(draft, own.join(folder))
}

/// Replaces whatever else an earlier guest left on the way, such as a link.
fn make_folder(root: &Path, relative: &Path) -> io::Result<()> {
    let mut folder = root.to_owned();
    fs::create_dir_all(root)?;
    for name in relative {
        folder.push(name);
        match disk::present(fs::symlink_metadata(&folder))?.filter(|found| found.is_dir()) {
            Some(found) => disk::unlock(&folder, &found)?,
            None => {
                disk::remove(&folder)?;
                fs::DirBuilder::new().mode(0o700).create(&folder)?;
            }
        }
    }
    Ok(())
}

/// Until it is dropped, a token that one task refreshes reaches the others.
pub(crate) struct Sharing {
    pub tokens: Arc<Tokens>,
    worker: Option<(Sender<()>, JoinHandle<()>)>,
}

impl Sharing {
    pub(crate) fn start(task: &Task) -> Result<Self> {
        let tokens = Arc::new(Tokens::of(task));
        let (mut files, folder) = (task.record.plan.logins.clone(), task.folder.clone());
        if files.is_empty() {
            return Ok(Self { tokens, worker: None });
        }
        tokens.learn().could_not("record the fingerprints of the login")?;
        let ((stop, stopped), learner) = (channel::<()>(), tokens.clone());
        let work = move || {
            while stopped.recv_timeout(INTERVAL) == Err(RecvTimeoutError::Timeout) {
                // Each is tried again, and `put_away` reports a failure that lasts.
                let learned = learner.learn();
                let shared = files.iter_mut().map(|file| file.share(&folder));
                for cause in shared.chain([learned]).filter_map(io::Result::err) {
                    tracing::debug!("could not share a login: {cause}");
                }
            }
        };
        let worker = std::thread::Builder::new().spawn(work).could_not("share the login")?;
        Ok(Self { tokens, worker: Some((stop, worker)) })
    }
}

impl Drop for Sharing {
    fn drop(&mut self) {
        if let Some((stop, worker)) = self.worker.take() {
            drop(stop);
            _ = worker.join();
            // For a token of the last moment, which the task's last screen may show.
            _ = self.tokens.learn();
        }
    }
}

/// Once the guest is gone: saves each login, and leaves the task only what `keep` names.
pub(crate) fn put_away(task: &mut Task) -> io::Result<()> {
    let mut saved = Ok(());
    for file in std::mem::take(&mut task.record.plan.logins) {
        saved = saved.and(file.end(&task.folder));
    }
    saved.and(disk::prune(&task.folder.join(OWN), &task.record.plan.keep))
}
