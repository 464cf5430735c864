//! The files that decide a resolution, and the hosts that they name. It refuses nothing that it
//! cannot understand, since uv says better what is wrong with a file.

use std::collections::BTreeSet;

use envc_error::Result;
use envc_schema::model::{GitAccess, Host, HostAccess, Port, RepositoryFile};
use serde_json::Value;
use url::Url;

use crate::project::RepositoryRoot;
use crate::project::requirements::{logical_lines, option};

/// The manifests come first.
pub(super) const PROJECT_FILES: [&str; 9] = [
    "pyproject.toml",
    "setup.py",
    "setup.cfg",
    "Pipfile",
    "Pipfile.lock",
    "pdm.lock",
    "poetry.lock",
    "pylock.toml",
    "uv.lock",
];
const MANIFESTS: usize = 3;
/// A project's files that are read for hints, or often by its backend.
const HINTS: [&str; 6] =
    ["noxfile.py", "pytest.ini", "requirements.txt", "tox.ini", "tox.toml", "uv.toml"];
const ARCHIVES: [&str; 6] = [".whl", ".zip", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz"];
/// Where github.com sends a download.
const BEHIND_GITHUB: [&str; 4] = [
    "codeload.github.com",
    "objects.githubusercontent.com",
    "raw.githubusercontent.com",
    "release-assets.githubusercontent.com",
];

#[derive(Default)]
pub(super) struct Survey {
    pub(super) inputs: BTreeSet<String>,
    /// Each with its port, and whether it is for git.
    hosts: BTreeSet<(String, u16, bool)>,
    unread: Vec<String>,
}

impl Survey {
    pub(super) fn of(files: &[&RepositoryFile]) -> Result<Self> {
        let mut survey = Self::default();
        for file in files {
            let repository = RepositoryRoot::of(file);
            repository.read_named(file)?;
            survey.add("", &file.path);
            if PROJECT_FILES.contains(&base_name(&file.path)) {
                let folder = parent(&file.path);
                PROJECT_FILES.iter().for_each(|name| survey.add(folder, name));
                survey.inputs.extend(HINTS.iter().filter_map(|name| joined(folder, name)));
            }
            while let Some(path) = survey.unread.pop() {
                if let Ok((name, text)) = repository.read(path.as_ref()) {
                    survey.scan(&repository, &name, &text);
                }
            }
        }
        Ok(survey)
    }

    pub(super) fn access(&self) -> Vec<HostAccess> {
        let rules = self.hosts.iter().filter_map(|(host, port, is_git)| {
            let host = Host::parse(host).ok().filter(|_| !host.contains('*'))?;
            let plain = HostAccess::plain(host, Port::Number(*port));
            Some(match is_git {
                true => HostAccess { git: Some(GitAccess::Fetch), ..plain },
                false => HostAccess { methods: vec!["GET".into(), "HEAD".into()], ..plain },
            })
        });
        rules.collect()
    }

    fn add(&mut self, folder: &str, name: &str) {
        if let Some(path) = joined(folder, name)
            && self.inputs.insert(path.clone())
        {
            self.unread.push(path);
        }
    }

    /// A path dependency, which may end in extras.
    fn add_project(&mut self, folder: &str, path: &str) {
        let path = path.split(['[', ';']).next().unwrap_or_default().trim();
        for name in &PROJECT_FILES[..MANIFESTS] {
            self.add(folder, &format!("{path}/{name}"));
        }
    }

    fn scan(&mut self, repository: &RepositoryRoot, name: &str, text: &str) {
        let (folder, base) = (parent(name), base_name(name));
        let table = match base {
            "setup.py" | "setup.cfg" => return self.find_addresses(text),
            "Pipfile.lock" => serde_json::from_str::<Value>(text).ok(),
            _ if PROJECT_FILES.contains(&base) || base.ends_with(".toml") => {
                toml::from_str::<Value>(text).ok()
            }
            _ => return self.scan_requirements(folder, text),
        };
        self.walk(repository, folder, "", &table.unwrap_or_default());
    }

    fn scan_requirements(&mut self, folder: &str, text: &str) {
        for (_, line) in logical_lines(text) {
            match option(&line).unwrap_or(("-e", line.as_str())) {
                ("-r" | "--requirement" | "-c" | "--constraint", other) => self.add(folder, other),
                ("-e" | "--editable", place) if place.starts_with('.') => {
                    // A file in `requirements` or `tests` is used from the folder above.
                    self.add_project(folder, place);
                    self.add_project(parent(folder), place);
                }
                ("-e" | "--editable", place) => self.find_addresses(&format!("@ {place}")),
                _ => {}
            }
        }
    }

    fn walk(&mut self, repository: &RepositoryRoot, folder: &str, key: &str, value: &Value) {
        match (key, value) {
            // These are of an index, which the machine chooses.
            ("wheels" | "sdist" | "files" | "urls", _) => {}
            (_, Value::Array(all)) => {
                all.iter().for_each(|one| self.walk(repository, folder, key, one));
            }
            (_, Value::Object(table)) => {
                let is_git = value["type"] == "git";
                for (key, inner) in table {
                    let key = if is_git && key == "url" { "git" } else { key.as_str() };
                    self.walk(repository, folder, key, inner);
                }
            }
            ("git", Value::String(url)) => self.add_host(url, true),
            ("url" | "file", Value::String(url)) => {
                let path = url.split(['#', '?']).next().unwrap_or_default();
                if ARCHIVES.iter().any(|ending| path.ends_with(ending)) {
                    self.add_host(url, false);
                }
            }
            ("members", Value::String(pattern)) if pattern.ends_with("/*") => {
                let Some(above) = joined(folder, pattern.trim_end_matches('*')) else { return };
                for name in repository.projects_in(&above) {
                    self.add_project(&above, &name);
                }
            }
            ("path" | "editable" | "directory" | "virtual" | "members", Value::String(path)) => {
                self.add_project(folder, path);
            }
            (_, Value::String(text)) => self.find_addresses(text),
            _ => {}
        }
    }

    /// Those of `NAME @ URL` and `git+URL`.
    fn find_addresses(&mut self, text: &str) {
        for (sign, is_git) in [("git+", true), ("@", false)] {
            for (at, _) in text.match_indices(sign) {
                let rest = text[at + sign.len()..].trim_start_matches(' ');
                if rest.starts_with("http") || is_git {
                    let mut words = rest.split(|c: char| c.is_whitespace() || "\"';".contains(c));
                    self.add_host(words.next().unwrap_or_default(), is_git);
                }
            }
        }
    }

    fn add_host(&mut self, address: &str, is_git: bool) {
        let address = address.trim_start_matches("git+");
        let address = match address.strip_prefix("git@") {
            Some(rest) => format!("ssh://{}", rest.replacen(':', "/", 1)),
            None => address.into(),
        };
        let Ok(url) = Url::parse(&address) else { return };
        let port = match url.scheme() {
            "http" | "https" => url.port_or_known_default(),
            // The sandbox has no key, so its git asks over HTTPS.
            "ssh" => Some(443),
            _ => None,
        };
        let Some((host, port)) = url.host_str().zip(port) else { return };
        self.hosts.insert((host.into(), port, is_git));
        if host == "github.com" && !is_git {
            self.hosts.extend(BEHIND_GITHUB.map(|host| (host.to_owned(), 443, false)));
        }
    }
}

pub(super) fn base_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or_default()
}

fn parent(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(folder, _)| folder)
}

/// `None` if it leaves the repository.
fn joined(folder: &str, relative: &str) -> Option<String> {
    let mut parts = Vec::new();
    for part in folder.split('/').chain(relative.split('/')) {
        match part {
            "" | "." => {}
            ".." => _ = parts.pop()?,
            _ => parts.push(part),
        }
    }
    (!relative.starts_with('/') && !relative.contains('\0')).then(|| parts.join("/"))
}
