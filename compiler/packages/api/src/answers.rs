//! Keeps what clients and indexes have said about a source, since asking takes longer than a task's
//! whole start. An answer that may hold a login is never kept.

mod installation;

use std::fs::{self, DirBuilder};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use envc_error::Result;
use envc_host::HostEnvironment;
use envc_store::Digest;
use url::Url;

use crate::{ask_client, public_address};
use installation::Installation;

const CLIENT_LIFE: Duration = Duration::from_secs(24 * 60 * 60);
/// Nothing on this machine shows that an index has moved its files.
const INDEX_LIFE: Duration = Duration::from_secs(60 * 60);
/// A client runs in `/`, and these differ from one command to the next.
const INCIDENTAL: [&str; 4] = ["PWD", "OLDPWD", "SHLVL", "_"];

/// As [`ask_client`], but runs nothing while the variables, the program and its `settings` are as
/// they were. `keep` picks what is needed from the output.
///
/// Each of `settings` is a file, or a folder of files. It starts with `/`, `~`, `$VARIABLE`, or
/// `PREFIX` for the folder that the client is installed in.
pub fn ask_client_once(
    host: &HostEnvironment,
    program: &str,
    arguments: &[&str],
    settings: &[&str],
    keep: impl FnOnce(String) -> Result<String>,
) -> Result<Option<String>> {
    if !host.has_program(program) {
        return Ok(None);
    }
    // The key is taken first, so that a change while the client runs makes its answer unused.
    let key = Installation::of(host, program).map(|Installation { mut files, prefixes }| {
        files.extend(settings.iter().flat_map(|place| expand(place, host, &prefixes)));
        let mut variables = host.variables.clone();
        variables.retain(|name, _| {
            !name.to_str().is_some_and(|it| INCIDENTAL.contains(&it) || it.starts_with("ENVC_"))
        });
        let stamps = Vec::from_iter(files.iter().flat_map(|file| with_entries(file)).map(stamp));
        format!("{program} {arguments:?} {variables:?} {stamps:?}")
    });
    let file = key.and_then(|key| file_for(host, &key));
    recall(file, CLIENT_LIFE, || ask_client(host, program, arguments)?.map(keep).transpose())
}

/// What `ask` learnt from `index` within the last hour, or else what it learns now.
pub fn ask_index_once(
    host: &HostEnvironment,
    index: &Url,
    question: &str,
    ask: impl FnOnce() -> Result<Option<String>>,
) -> Result<Option<String>> {
    let key = format!("{question} {} {}", public_address(index), envc_fetch::has_login(index));
    recall(file_for(host, &key), INDEX_LIFE, ask)
}

fn recall(
    file: Option<PathBuf>,
    life: Duration,
    ask: impl FnOnce() -> Result<Option<String>>,
) -> Result<Option<String>> {
    let Some(file) = file else { return ask() };
    if is_younger(&file, life)
        && let Ok(answer) = fs::read_to_string(&file)
    {
        return Ok(Some(answer));
    }
    let answer = ask()?;
    // A login stands before an `@`, in a query, or for conda after `/t/`.
    if let Some(text) = answer.as_ref().filter(|it| !it.contains(['@', '?']) && !it.contains("/t/"))
        && let Err(cause) = save(&file, text)
    {
        tracing::debug!("not keeping an answer about a source: {cause}");
    }
    Ok(answer)
}

/// An answer decides what a gateway opens, so it is kept with the tasks, and not in the store,
/// which may be shared. There is no place for it until a task has made that folder.
fn file_for(host: &HostEnvironment, key: &str) -> Option<PathBuf> {
    let named = |name: &str| host.variable(name).map(PathBuf::from);
    let base = named("XDG_STATE_HOME").filter(|folder| folder.is_absolute());
    let base = base.or_else(|| Some(named("HOME")?.join(".local/state")));
    let state = named("ENVC_STATE").or_else(|| Some(base?.join("envc")))?.join("v1");
    let is_own = fs::metadata(&state).ok()?.uid() == rustix::process::geteuid().as_raw();
    let name = Digest::of(format!("{} {key}", env!("CARGO_PKG_VERSION"))).hex();
    is_own.then(|| state.join("answers").join(name))
}

fn is_younger(file: &Path, life: Duration) -> bool {
    let written = fs::metadata(file).and_then(|it| it.modified());
    written.is_ok_and(|time| time.elapsed().is_ok_and(|age| age < life))
}

fn save(file: &Path, text: &str) -> io::Result<()> {
    let folder = file.parent().unwrap_or(file);
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let all = fs::read_dir(folder)?.flatten().map(|entry| entry.path());
    all.filter(|old| !is_younger(old, CLIENT_LIFE)).for_each(|old| _ = fs::remove_file(old));
    let mut draft = tempfile::NamedTempFile::new_in(folder)?;
    draft.write_all(text.as_bytes())?;
    // After a crash, an empty file would say that there is no private source.
    draft.as_file().sync_data()?;
    draft.persist(file).map(drop).map_err(|failure| failure.error)
}

fn expand(place: &str, host: &HostEnvironment, prefixes: &[PathBuf]) -> Vec<PathBuf> {
    let (start, rest) = place.split_once('/').unwrap_or((place, ""));
    let starts = match start {
        "" => vec![PathBuf::from("/")],
        "~" => Vec::from_iter(host.home()),
        "PREFIX" => prefixes.to_vec(),
        name => {
            let name = name.trim_start_matches('$');
            // npm reads its variables in either case.
            let values = host.variables.iter().filter(|(it, _)| it.eq_ignore_ascii_case(name));
            values.flat_map(|(_, value)| std::env::split_paths(value)).collect()
        }
    };
    let whole = |start: PathBuf| {
        let in_home = start.strip_prefix("~").ok().zip(host.home()).map(|(it, home)| home.join(it));
        let mut path = Path::new("/").join(in_home.unwrap_or(start));
        path.extend(Path::new(rest));
        path
    };
    starts.into_iter().map(whole).collect()
}

fn with_entries(path: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(path).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut all = Vec::from_iter(entries.chain([path.to_owned()]));
    all.sort();
    all
}

/// No program can set a file's change time back.
fn stamp(path: PathBuf) -> String {
    let found = fs::metadata(&path).ok();
    let facts = found.map(|it| (it.dev(), it.ino(), it.len(), it.ctime(), it.ctime_nsec()));
    format!("{path:?} {facts:?}")
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use envc_fixtures::FakeHost;

    use super::*;

    /// It prints its settings, and passes for a Python script.
    fn with_client(folder: &str) -> FakeHost {
        let host = FakeHost::default();
        host.write(".local/state/envc/v1/other", "");
        let python = host.home().join("bin/python3");
        fs::create_dir(host.home().join("bin")).unwrap();
        std::os::unix::fs::symlink("/bin/sh", &python).unwrap();
        let script = r#"read -r line < "$HOME/client.conf"; echo "$line$MORE""#;
        host.write("source", format!("#!{}\n{script}\n", python.display()));
        let mut copy = std::process::Command::new("install");
        copy.args(["-D", "source", &format!("{folder}/client")]).current_dir(host.home());
        assert!(copy.status().unwrap().success());
        host.write("client.conf", "one\n");
        host
    }

    /// The answer, and whether the client ran.
    fn ask(host: &FakeHost) -> (String, bool) {
        let (host, ran) = (HostEnvironment { variables: host.variables() }, Cell::new(false));
        let keep = |text: String| {
            ran.set(true);
            Ok(text.trim().to_owned())
        };
        let settings = ["~/client.conf", "PREFIX/site.d"];
        (ask_client_once(&host, "client", &[], &settings, keep).unwrap().unwrap(), ran.get())
    }

    #[test]
    fn a_client_runs_again_after_any_change_and_a_login_is_never_kept() {
        let mut host = with_client("bin");
        assert_eq!([ask(&host), ask(&host)], [("one".into(), true), ("one".into(), false)]);
        host.variables.push(("OLDPWD", "/elsewhere".into()));
        assert!(!ask(&host).1);
        host.write("client.conf", "three\n");
        assert_eq!(ask(&host), ("three".into(), true));
        host.variables.push(("MORE", "!".into()));
        assert_eq!(ask(&host), ("three!".into(), true));
        for text in ["a", "ab"] {
            host.write("site.d/new", text);
            assert!(ask(&host).1 && !ask(&host).1);
        }
        host.write("client.conf", "https://me:hunter2@a.example\n");
        assert!(ask(&host).1 && ask(&host).1);
        for file in fs::read_dir(host.home().join(".local/state/envc/v1/answers")).unwrap() {
            assert!(!fs::read_to_string(file.unwrap().path()).unwrap().contains("hunter2"));
        }
    }

    #[test]
    fn a_wrapper_that_may_read_anything_is_always_asked() {
        let host = with_client("bin");
        host.install("client", "echo wrapped");
        assert!(ask(&host).1 && ask(&host).1);
    }

    #[test]
    fn a_version_managers_choice_is_part_of_the_key() {
        let mut host = with_client("pyenv/versions/3/bin");
        let shims = host.home().join("pyenv/shims");
        host.install("shim", "exec \"$HOME/pyenv/versions/3/bin/client\" # libexec/pyenv");
        fs::create_dir(&shims).unwrap();
        fs::rename(host.home().join("bin/shim"), shims.join("client")).unwrap();
        host.variables.push(("PATH", shims.display().to_string()));
        assert!(ask(&host).1);
        for changed in ["pyenv/version", "pyenv/versions/3/site.d"] {
            assert!(!ask(&host).1);
            host.write(changed, "3");
            assert!(ask(&host).1, "{changed}");
        }
    }
}
