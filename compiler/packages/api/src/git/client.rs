//! The host's git, with the user's own settings, in an empty repository of the store's scratch.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::net::IpAddr;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use envc_error::{Context, Error, Kind, Result};
use envc_fetch::{Address, Fetcher, Http};
use envc_host::HostEnvironment;
use envc_host::command::{self, TIME_LIMIT};
use envc_store::Blob;
use rustix::process::{Pid, Signal, kill_process_group};
use tempfile::TempDir;

use super::is_commit;
use super::remote::Remote;
use crate::public_addresses;

const LONGEST_RUN: Duration = Duration::from_secs(3600);
const LARGEST_OUTPUT: u64 = 2 << 30;
const LARGEST_LIST: u64 = 64 << 20;
const MOST_REDIRECTS: usize = 5;
const PROXY_VARIABLES: [&str; 4] = ["https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY"];
/// A hook that runs envc sets these to the repository that it belongs to.
const REPOSITORY_VARIABLES: &str = "GIT_ALTERNATE_OBJECT_DIRECTORIES GIT_COMMON_DIR GIT_CONFIG \
    GIT_GRAFT_FILE GIT_INDEX_FILE GIT_NAMESPACE GIT_OBJECT_DIRECTORY GIT_QUARANTINE_PATH \
    GIT_SHALLOW_FILE GIT_WORK_TREE";
const SETTINGS: [&str; 10] = [
    "core.hooksPath=/dev/null",
    "gc.auto=0",
    "maintenance.auto=false",
    "transfer.bundleURI=false",
    // With this, git reports progress on a small pack too.
    "fetch.unpackLimit=1",
    "fetch.fsckObjects=true",
    // Old tools wrote these, and they harm nothing.
    "fetch.fsck.zeroPaddedFilemode=ignore",
    "fetch.fsck.badTimezone=ignore",
    "fetch.fsck.missingEmail=ignore",
    "fetch.fsck.missingSpaceBeforeDate=ignore",
];

pub(super) struct Client<'a> {
    host: &'a HostEnvironment,
    fetcher: &'a Fetcher<'a>,
    folder: TempDir,
    remote: Remote,
    /// More settings for git, unless the user's own `insteadOf` has chosen the server.
    guard: Option<Vec<String>>,
}

/// What git printed, or else why it failed.
type Outcome = Result<String, Vec<String>>;

impl<'a> Client<'a> {
    pub(super) fn new(
        host: &'a HostEnvironment,
        fetcher: &'a Fetcher<'a>,
        remote: Remote,
    ) -> Result<Self> {
        if fetcher.settings().offline {
            let message = format!("{remote} is not in the store, and --offline is set");
            let error = Error::outside(message).kind(Kind::Offline);
            return Err(error.help("build once without --offline"));
        }
        if !host.has_program("git") {
            let error = Error::outside(format!("envc needs git to fetch {remote}"));
            return Err(error.help("install git on this machine"));
        }
        let make = || {
            let folder = tempfile::tempdir_in(fetcher.store().scratch())?;
            fs::create_dir(folder.path().join("objects"))?;
            fs::create_dir(folder.path().join("refs"))?;
            fs::write(folder.path().join("HEAD"), "ref: refs/heads/none\n")?;
            fs::write(folder.path().join("config"), "[core]\nbare = true\n").map(|()| folder)
        };
        let folder = make().could_not("write to the store")?;
        let mut client = Self { host, fetcher, folder, remote, guard: None };
        client.guard = client.choose_guard()?;
        Ok(client)
    }

    pub(super) fn resolve(&mut self, reference: &str) -> Result<String> {
        let missing = Error::input(format!("{} has no branch or tag `{reference}`", self.remote))
            .help("check the dependency's branch, tag or commit");
        if reference.is_empty() || reference.starts_with('-') {
            return Err(missing);
        }
        let peeled = format!("{reference}^{{}}");
        let listed = self.contact(&["ls-remote"], &[reference, &peeled])?;
        let listed = listed.map_err(|why| self.failed(why))?;
        let pairs = listed.lines().filter_map(|line| line.split_once('\t'));
        let ids = BTreeMap::from_iter(pairs.map(|(id, name)| (name, id)));
        // This is git's own order.
        let found = ["", "refs/", "refs/tags/", "refs/heads/"].iter().find_map(|start| {
            ids.get(&*format!("{start}{peeled}")).or(ids.get(&*format!("{start}{reference}")))
        });
        let id = match found {
            Some(id) => (*id).to_owned(),
            None if reference.len() >= 4 && reference.bytes().all(|it| it.is_ascii_hexdigit()) => {
                self.fetch_all()?;
                self.commit_of(reference)?
            }
            None => String::new(),
        };
        if is_commit(&id) { Ok(id) } else { Err(missing) }
    }

    /// Stores the commit and its trees and files, sorted, as `git cat-file --batch` prints them.
    pub(super) fn download(&mut self, commit: &str) -> Result<Blob> {
        // Not every server gives out a commit by its id.
        if self.contact(&["fetch", "--progress", "--no-tags", "--depth=1"], &[commit])?.is_err() {
            self.fetch_all()?;
        }
        if self.commit_of(commit)? != commit {
            return Err(Error::outside(format!("{} has no commit {commit}", self.remote))
                .help("if its history was rewritten, update the dependency and lock it again"));
        }
        let listed = self.ask(&["rev-list", "--objects", "--no-walk", commit])?;
        let listed = listed.map_err(|why| self.failed(why))?;
        let ids = BTreeSet::from_iter(listed.lines().filter_map(|line| line.get(..40)));
        let mut input = self.temporary_file()?;
        let written = writeln!(input, "{}", Vec::from_iter(ids).join("\n"));
        written.and_then(|()| input.rewind()).could_not("write to the store")?;
        let draft = self.fetcher.store().draft()?;
        let mut command = self.command(&["cat-file", "--batch"]);
        match self.run(command.stdin(input), draft.as_file(), LARGEST_OUTPUT)? {
            None => self.fetcher.store().adopt(draft),
            Some(why) => Err(self.failed(why)),
        }
    }

    fn fetch_all(&mut self) -> Result<()> {
        let all = ["+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*"];
        let fetched = self.contact(&["fetch", "--progress", "--no-tags"], &all)?;
        fetched.map(drop).map_err(|why| self.failed(why))
    }

    /// Empty if no fetched commit has that name.
    fn commit_of(&self, name: &str) -> Result<String> {
        let found = self.ask(&["rev-parse", "--verify", &format!("{name}^{{commit}}")])?;
        Ok(found.unwrap_or_default().trim().into())
    }

    /// Runs a command on the remote. envc follows redirects itself, to check where each one leads.
    fn contact(&mut self, start: &[&str], end: &[&str]) -> Result<Outcome> {
        for _ in 0..MOST_REDIRECTS {
            let url = self.remote.to_string();
            let outcome = self.ask(&[start, &["--", url.as_str()], end].concat())?;
            let is_redirect = |why: &Vec<String>| why.iter().any(|it| it.contains("error: 30"));
            let is_moved = self.guard.is_some() && outcome.as_ref().is_err_and(is_redirect);
            let Some(moved) = is_moved.then(|| self.new_address()).flatten() else {
                return Ok(outcome);
            };
            self.remote = moved;
            self.guard = self.choose_guard()?;
        }
        Err(self.failed(vec!["it redirects without end".into()]))
    }

    fn new_address(&self) -> Option<Remote> {
        const FIRST_REQUEST: &str = "/info/refs?service=git-upload-pack";
        let url = self.remote.to_string();
        let address = Address::parse(&format!("{}{FIRST_REQUEST}", url.trim_end_matches('/')))?;
        let request = Http::new(self.fetcher.settings()).request(Default::default(), &address);
        let answer = request.ok()?.send().ok()?;
        let next = answer.url().join(answer.headers().get("location")?.to_str().ok()?).ok()?;
        Remote::parse(next.as_str().strip_suffix(FIRST_REQUEST)?)
    }

    fn choose_guard(&self) -> Result<Option<Vec<String>>> {
        let limits = &self.fetcher.settings().hosts;
        self.remote.check(limits)?;
        let (url, settings) = (self.remote.to_string(), self.user_settings()?);
        let rules = settings.iter().filter_map(|(key, from)| {
            Some((from, key.strip_prefix("url.")?.strip_suffix(".insteadof")?))
        });
        let rules = rules.filter(|(from, _)| url.starts_with(from.as_str()));
        let target = match rules.rev().max_by_key(|(from, _)| from.len()) {
            Some((from, to)) if from.len() >= self.remote.server.len() || names_a_place(to) => {
                return Ok(None);
            }
            Some((from, to)) => Remote::of(&format!("{to}{}", &url[from.len()..]))?,
            None => self.remote.clone(),
        };
        let start = &url[..=self.remote.server.len()];
        let refuse = |why: &str| {
            Error::input(format!("{url} is not fetched: {why}")).help(format!(
                "if you trust that server, run `git config --global 'url.{start}.insteadOf' '{start}'`"
            ))
        };
        if !matches!(target.scheme.as_str(), "https" | "ssh" | "") {
            return Err(refuse("it uses neither https nor ssh"));
        }
        let addresses = public_addresses(&target.host)
            .ok_or_else(|| refuse("it leads to this machine or to a private network"))?;
        limits.check_addresses(&addresses, target.port_or_usual())?;
        let has_proxy = PROXY_VARIABLES.iter().any(|name| self.host.variable(name).is_some())
            || settings.iter().any(|(key, proxy)| key.starts_with("http.") && !proxy.is_empty());
        let mut guard = vec!["http.followRedirects=false".to_owned()];
        if !addresses.is_empty() {
            // The name must not lead elsewhere when git looks it up.
            let texts = addresses.iter().map(|address| match address {
                IpAddr::V4(v4) => v4.to_string(),
                IpAddr::V6(v6) => format!("[{v6}]"),
            });
            let (host, port) = (&target.host, target.port.unwrap_or(443));
            let texts = Vec::from_iter(texts).join(",");
            let is_name = !host.starts_with('[');
            guard.extend(is_name.then(|| format!("http.curloptResolve={host}:{port}:{texts}")));
        } else if !has_proxy || target.scheme != "https" {
            let error = refuse("this machine cannot look up its server's name");
            return Err(Error { blame: envc_error::Blame::Outside, ..error });
        }
        Ok(Some(guard))
    }

    /// The user's `insteadOf` and proxy settings. They come by a pipe, since they may hold a token.
    fn user_settings(&self) -> Result<Vec<(String, String)>> {
        let pattern = r"^(url\..*\.insteadof|http\.(.*\.)?proxy)$";
        let mut command = self.command(&["config", "--null", "--get-regexp", pattern]);
        let why = match command::finish(&mut command, TIME_LIMIT, || false) {
            Ok((status, printed)) if matches!(status.code(), Some(0 | 1)) => {
                let printed = String::from_utf8_lossy(&printed);
                let pairs = printed.split('\0').filter_map(|pair| pair.split_once('\n'));
                return Ok(pairs.map(|(key, value)| (key.into(), value.into())).collect());
            }
            Ok((status, _)) => format!("failed ({status})"),
            Err(why) => why,
        };
        Err(Error::input(format!("`git config` {why}")).help("`git config --list` shows why"))
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.host.command("git");
        for name in REPOSITORY_VARIABLES.split_whitespace() {
            command.env_remove(name);
        }
        command.current_dir(self.folder.path()).env("GIT_DIR", self.folder.path());
        // Nobody would see a question, so git and ssh must fail in place of asking one.
        command.env("LC_ALL", "C").env("GIT_TERMINAL_PROMPT", "0");
        command.env("SSH_ASKPASS_REQUIRE", "force");
        command.env("SSH_ASKPASS", self.host.variable("SSH_ASKPASS").unwrap_or("false"));
        if self.guard.is_some() {
            command.env("GIT_ALLOW_PROTOCOL", "https:ssh");
        }
        for setting in SETTINGS.into_iter().chain(self.guard.iter().flatten().map(String::as_str)) {
            command.args(["-c", setting]);
        }
        command.args(arguments).stdin(Stdio::null());
        command
    }

    fn ask(&self, arguments: &[&str]) -> Result<Outcome> {
        let output = self.temporary_file()?;
        match self.run(&mut self.command(arguments), &output, LARGEST_LIST)? {
            None => text_of(&output).map(Ok),
            Some(why) => Ok(Err(why)),
        }
    }

    /// Gives git's reasons if it fails.
    fn run(&self, command: &mut Command, output: &File, limit: u64) -> Result<Option<Vec<String>>> {
        let errors = self.temporary_file()?;
        let mut start = || {
            command.stdout(output.try_clone()?).stderr(errors.try_clone()?).process_group(0).spawn()
        };
        let mut child = start().could_not("start git")?;
        let ended = self.watch(&mut child, [(output, limit), (&errors, LARGEST_LIST)]);
        if ended.is_err() {
            _ = kill_process_group(Pid::from_child(&child), Signal::KILL);
            _ = child.wait();
        }
        if ended?.success() { Ok(None) } else { Ok(Some(reasons(&text_of(&errors)?))) }
    }

    /// git is making progress for as long as it writes to one of the files.
    fn watch(&self, child: &mut Child, files: [(&File, u64); 2]) -> Result<ExitStatus> {
        let (start, patience) = (Instant::now(), self.fetcher.settings().stall_timeout);
        let (mut written, mut last_change) = ([0; 2], start);
        loop {
            let status = child.try_wait().could_not("wait for git")?;
            let sizes = files.map(|(file, _)| file.metadata().map_or(0, |found| found.len()));
            if sizes.iter().zip(files).any(|(size, (_, limit))| *size > limit) {
                return Err(Error::outside(format!("{} is too large", self.remote))
                    .help("a commit may hold 2 GiB; depend on a release of it instead"));
            }
            if let Some(status) = status {
                return Ok(status);
            }
            if sizes != written {
                (written, last_change) = (sizes, Instant::now());
            }
            if last_change.elapsed() > patience || start.elapsed() > LONGEST_RUN {
                return Err(self.failed(vec!["the server took too long".into()]));
            }
            std::thread::sleep(Duration::from_millis(2));
        }
    }

    fn temporary_file(&self) -> Result<File> {
        tempfile::tempfile_in(self.folder.path()).could_not("write to the store")
    }

    fn failed(&self, reasons: Vec<String>) -> Error {
        let remote = &self.remote;
        Error::outside(format!("git could not fetch {remote}")).details(reasons).help(format!(
            "`git ls-remote {remote}` must work with no question asked; a private repository \
             needs a credential helper, or a key in your ssh agent"
        ))
    }
}

/// Whether the start of an address already fixes the server or the folder.
fn names_a_place(start: &str) -> bool {
    match start.split_once("://") {
        Some((_, rest)) => rest.contains('/'),
        None => start.starts_with('/') || (start.contains('@') && start.contains(':')),
    }
}

fn text_of(mut file: &File) -> Result<String> {
    let mut bytes = Vec::new();
    let read: io::Result<_> = file.rewind().and_then(|()| file.read_to_end(&mut bytes));
    read.could_not("read what git printed")?;
    Ok(String::from_utf8_lossy(&bytes).into())
}

/// git's and ssh's own complaints, without addresses, since `insteadOf` may have added a token.
fn reasons(printed: &str) -> Vec<String> {
    let is_reason = |line: &&str| {
        ["fatal:", "error:", "ssh:", "Host key"].iter().any(|start| line.starts_with(start))
            || line.contains("Permission denied")
    };
    let shown = |line: &str| {
        let words = line.split(' ').map(|it| if it.contains(['@', '/']) { "…" } else { it });
        let line = Vec::from_iter(words).join(" ");
        line.chars().filter(|it| !it.is_control()).take(200).collect::<String>()
    };
    printed.split(['\n', '\r']).filter(is_reason).map(shown).take(5).collect()
}
