//! The machine's own apt settings, read as files: apt itself is never run.

use std::path::{Path, PathBuf};
use std::{fs, io};

use envc_deb::paragraphs;
use envc_fetch::Address;
use envc_host::HostEnvironment;

use super::options::AptOptions;
use super::proxy::AptProxies;
use crate::distribution::Distribution;

pub(super) struct AptSettings {
    entries: Vec<Entry>,
    options: AptOptions,
    proxies: AptProxies,
    logins: Vec<Login>,
    /// A list of sources that could not be read, and why.
    pub(super) unread: Option<String>,
}

const MIRROR_LIST: &str = "mirror+file:";

struct Entry {
    uri: String,
    suite: String,
    components: String,
    signed_by: Option<String>,
    check_valid_until: Option<String>,
}

#[derive(Default)]
struct Login {
    machine: String,
    user: String,
    password: String,
}

impl AptSettings {
    /// As in apt, options and logins that only root may read are passed over.
    pub(super) fn read(folder: &Path, host: HostEnvironment) -> Self {
        let (lists, unread) = files(folder, "sources.list", &["list", "sources"]);
        let mut options = AptOptions::default();
        if let Some(path) = host.variable("APT_CONFIG") {
            options.read(&read_text(Path::new(path)).unwrap_or_default());
        }
        let (entries, logins, proxies) = (Vec::new(), Vec::new(), AptProxies::new(host));
        let mut settings = Self { entries, options, proxies, logins, unread };
        for (path, text) in lists {
            match path.extension().is_some_and(|extension| extension == "sources") {
                true => settings.read_paragraphs(&text),
                false => settings.entries.extend(text.lines().filter_map(read_line)),
            }
        }
        let mirror_lists =
            settings.entries.iter().filter_map(|it| it.uri.strip_prefix(MIRROR_LIST));
        let mut failures = mirror_lists
            .filter_map(|path| Some(format!("{path}: {}", read_text(path.as_ref()).err()?)));
        settings.unread = failures.next().or(settings.unread);
        // `apt.conf` is read after its folder.
        let mut configs = files(folder, "apt.conf", &["conf", ""]).0;
        configs.sort_by_key(|(path, _)| path.parent() == Some(folder));
        configs.iter().for_each(|(_, text)| settings.options.read(text));
        let (logins, _) = files(folder, "auth.conf", &["conf"]);
        logins.iter().for_each(|(_, text)| settings.read_logins(text));
        settings
    }

    fn entries_of(&self, distribution: &Distribution) -> Vec<&Entry> {
        let is_own = |entry: &&Entry| {
            let codename = entry.suite.trim_end_matches("-updates").trim_end_matches("-security");
            let keyring = format!("{}-archive-keyring", distribution.name);
            distribution.known_as.contains(&codename)
                && entry.components.split_whitespace().any(|name| name.ends_with("main"))
                && entry.signed_by.as_ref().is_none_or(|path| path.contains(&keyring))
        };
        let mut entries: Vec<_> = self.entries.iter().filter(is_own).collect();
        // Vendors also call their suites `stable` or `trixie`, but have no `-updates`.
        let pockets: Vec<_> =
            entries.iter().filter(|e| e.suite.contains('-')).map(|e| &e.uri).collect();
        entries.sort_by_key(|entry| !pockets.contains(&&entry.uri));
        entries.retain(|entry| {
            !entry.suite.contains("stable") || entry.uri.contains(distribution.name)
        });
        entries
    }

    /// The distribution's mirrors, and those of its security archive.
    pub(super) fn mirrors(&self, distribution: &Distribution) -> (Vec<Address>, Vec<Address>) {
        let (mut main, mut security) = (Vec::new(), Vec::new());
        for entry in self.entries_of(distribution) {
            let list = if entry.suite.ends_with("-security") { &mut security } else { &mut main };
            for address in expand(&entry.uri) {
                if !list.contains(&address) {
                    list.push(address);
                }
            }
        }
        (main, security)
    }

    /// Only if it is so for each of the distribution's entries, whose own option comes first.
    pub(super) fn allows_expired(&self, distribution: &Distribution) -> bool {
        let general = self.options.get("acquire::check-valid-until");
        let entries = self.entries_of(distribution);
        entries
            .iter()
            .all(|entry| entry.check_valid_until.as_deref().or(general).is_some_and(is_off))
    }

    pub(super) fn reach(&self, mut address: Address) -> Address {
        let text = address.to_string();
        let covers = |login: &&Login| {
            // As in apt, a login is sent in the clear only if its entry says `http://`.
            let scheme = if login.machine.contains("://") { "" } else { "https://" };
            let rest =
                text.strip_prefix(&format!("{scheme}{}", login.machine.trim_end_matches('/')));
            // A bare host stands for all its ports.
            let is_host = login.machine.rsplit("://").next() == Some(address.host());
            rest.is_some_and(|rest| {
                rest.is_empty() || rest.starts_with('/') || is_host && rest.starts_with(':')
            })
        };
        if let Some(login) = self.logins.iter().find(covers) {
            address = address.with_login(&login.user, &login.password);
        }
        let mut listed = self.entries.iter().flat_map(|entry| expand(&entry.uri));
        let is_listed = listed.any(|mirror| mirror.host() == address.host());
        self.proxies.route(address, &self.options, is_listed)
    }

    fn read_paragraphs(&mut self, text: &str) {
        // A comment may stand between the lines of one field.
        let text: String =
            text.split_inclusive('\n').filter(|line| !line.starts_with('#')).collect();
        for paragraph in paragraphs(&text) {
            let words = |field| paragraph.get(field).unwrap_or_default().split_whitespace();
            if words("Enabled").any(is_off) || !words("Types").any(|word| word == "deb") {
                continue;
            }
            for uri in words("URIs") {
                self.entries.extend(words("Suites").map(|suite| Entry {
                    uri: uri.into(),
                    suite: suite.into(),
                    components: paragraph.get("Components").unwrap_or_default().into(),
                    signed_by: paragraph.get("Signed-By").map(Into::into),
                    check_valid_until: paragraph.get("Check-Valid-Until").map(Into::into),
                }));
            }
        }
    }

    fn read_logins(&mut self, text: &str) {
        let lines = text.lines().filter(|line| !line.trim_start().starts_with('#'));
        let mut words = lines.flat_map(str::split_whitespace);
        let is_key = |word: &&str| ["machine", "login", "password"].contains(word);
        while let (Some(key), Some(value)) = (words.find(is_key), words.next()) {
            match (key, self.logins.last_mut()) {
                ("machine", _) => {
                    self.logins.push(Login { machine: value.into(), ..Login::default() })
                }
                ("login", Some(login)) => login.user = value.into(),
                ("password", Some(login)) => login.password = value.into(),
                _ => {}
            }
        }
    }
}

fn is_off(value: &str) -> bool {
    ["no", "false", "off", "0", "disable", "without"].contains(&value.to_lowercase().as_str())
}

/// `name`, then the files of `name.d` with one of the extensions; and the last that failed.
fn files(
    folder: &Path,
    name: &str,
    extensions: &[&str],
) -> (Vec<(PathBuf, String)>, Option<String>) {
    let (parts, mut unread) = (folder.join(format!("{name}.d")), None);
    let mut note = |path: &Path, error: io::Error| {
        if error.kind() != io::ErrorKind::NotFound {
            unread = Some(format!("{}: {error}", path.display()));
        }
    };
    let listed = fs::read_dir(&parts).and_then(|all| all.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<PathBuf> = listed.map_err(|error| note(&parts, error)).unwrap_or_default();
    paths.retain(|path| extensions.iter().any(|e| path.extension().unwrap_or_default() == *e));
    paths.sort();
    paths.insert(0, folder.join(name));
    let read = |path: PathBuf| {
        let text = read_text(&path).map_err(|error| note(&path, error)).ok()?;
        Some((path, text))
    };
    let texts = paths.into_iter().filter_map(read).collect();
    (texts, unread)
}

/// Anything but a plain file says nothing.
pub(super) fn read_text(path: &Path) -> io::Result<String> {
    let bytes = if path.metadata()?.is_file() { fs::read(path)? } else { Vec::new() };
    Ok(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').to_owned())
}

/// `deb [options] URI SUITE COMPONENT…`
fn read_line(line: &str) -> Option<Entry> {
    let rest =
        line.split('#').next()?.trim().strip_prefix("deb")?.strip_prefix([' ', '\t'])?.trim();
    let (options, rest) =
        rest.strip_prefix('[').and_then(|r| r.split_once(']')).unwrap_or(("", rest));
    let option = |name: &str| {
        options.split_whitespace().find_map(|option| option.strip_prefix(name)).map(str::to_owned)
    };
    let mut words = rest.split_whitespace();
    Some(Entry {
        uri: words.next()?.into(),
        suite: words.next()?.into(),
        components: words.collect::<Vec<_>>().join(" "),
        signed_by: option("signed-by="),
        check_valid_until: option("check-valid-until="),
    })
}

/// Cloud images and CI runners list their mirrors in a file.
fn expand(uri: &str) -> Vec<Address> {
    let Some(path) = uri.strip_prefix(MIRROR_LIST) else {
        return Vec::from_iter(Address::parse(uri));
    };
    // One that cannot be read has been noted.
    let list = read_text(Path::new(path)).unwrap_or_default();
    list.lines().filter_map(|line| Address::parse(line.split_whitespace().next()?)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::distribution::{DEBIAN, UBUNTU};

    fn settings(files: &[(&str, &str)]) -> AptSettings {
        let folder = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let path = folder.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        AptSettings::read(folder.path(), HostEnvironment { variables: Default::default() })
    }

    #[test]
    fn finds_the_distribution_among_other_sources() {
        let apt = settings(&[
            (
                "sources.list",
                "deb [arch=amd64 signed-by=/k/vendor.gpg] https://vendor.example trixie main\n\
                 deb https://browser.example stable main\n\
                 # deb http://old.example/debian trixie main\n\
                 deb-src http://source.example/debian trixie main\n\
                 deb http://u.example/ubuntu noble main universe\n",
            ),
            (
                "sources.list.d/debian.sources",
                "Types: deb\r\nURIs: http://m.example/debian\r\nSuites: trixie trixie-updates\r\nComponents: main\r\n\r\n\
                 Types: deb\nURIs: http://s.example/sec\nSuites: trixie-security\nComponents: main\n\n\
                 Enabled: no\nTypes: deb\nURIs: http://off.example\nSuites: trixie\nComponents: main\n",
            ),
            ("sources.list.d/x.list.disabled", "deb http://off.example trixie main"),
        ]);
        let found = |distribution| format!("{:?}", apt.mirrors(distribution));
        assert_eq!(found(&DEBIAN), "([http://m.example/debian], [http://s.example/sec])");
        assert_eq!(found(&UBUNTU), "([http://u.example/ubuntu], [])");
    }

    #[test]
    fn applies_proxies_and_logins() {
        let apt = settings(&[
            (
                "apt.conf.d/01a",
                "// Acquire::Check-Valid-Until \"false\";\nAcquire { http { Proxy \"http://p.example:3142\"; }; };",
            ),
            ("apt.conf.d/02b", "/* é */ Acquire::http::Proxy::near.example \"DIRECT\";"),
            ("auth.conf.d/a.conf", "machine m.example/debian login me password p%w"),
        ]);
        let at = |text| Address::parse(text).unwrap();
        let reach = |text| apt.reach(at(text));
        let plain = "http://m.example/debian/x";
        assert!(reach(plain) == at(plain).through("http://p.example:3142"));
        let proxied = |text| at(text).through("http://p.example:3142");
        assert!(
            reach("https://m.example/debian/x") == proxied("https://me:p%25w@m.example/debian/x")
        );
        assert!(reach("https://m.example/debian2") == proxied("https://m.example/debian2"));
        assert!(reach("http://near.example/x") == at("http://near.example/x").without_proxy());
    }

    #[test]
    fn the_variables_that_apt_ignores_count_only_for_a_host_that_it_does_not_use() {
        let apt = settings(&[("sources.list", "deb http://m.example/debian trixie main")]);
        let at = |text| Address::parse(text).unwrap();
        assert!(apt.reach(at("http://m.example/x")) == at("http://m.example/x").without_proxy());
        assert!(apt.reach(at("http://other.example/x")) == at("http://other.example/x"));
    }

    #[test]
    fn a_source_has_the_last_word_on_expiry() {
        let allows = |options: &str, config: &str| {
            let line = format!("deb {options} http://m.example/debian trixie main");
            settings(&[("sources.list", line.as_str()), ("apt.conf", config)])
                .allows_expired(&DEBIAN)
        };
        let off = "Acquire::Check-Valid-Until \"false\";";
        assert!(allows("", off) && allows("[check-valid-until=no]", ""));
        assert!(!allows("", &format!("// {off}")) && !allows("[check-valid-until=yes]", off));
    }

    #[test]
    fn reads_past_a_comment_in_a_field_and_knows_each_way_to_say_no() {
        let rest = "Types: deb\nSuites: trixie\nComponents: main\n";
        let text = format!(
            "{rest}URIs:\n# http://old.example/d\n http://new.example/d\n\n\
             {rest}URIs: http://off.example/d\nEnabled: False\n"
        );
        let apt = settings(&[("sources.list.d/a.sources", text.as_str())]);
        assert_eq!(format!("{:?}", apt.mirrors(&DEBIAN)), "([http://new.example/d], [])");
    }

    #[test]
    fn a_login_covers_each_port_of_its_host_and_unknown_words_are_skipped() {
        let apt = settings(&[("auth.conf", "stray machine m.example login me password pw")]);
        let at = |text| Address::parse(text).unwrap();
        assert!(apt.reach(at("https://m.example:8443/x")) == at("https://me:pw@m.example:8443/x"));
        assert!(apt.reach(at("https://m.example.org/x")) == at("https://m.example.org/x"));
    }

    #[test]
    fn a_list_of_mirrors_that_cannot_be_read_is_noted() {
        let read = settings(&[("sources.list", "deb mirror+file:/nowhere/list trixie main\n")]);
        assert!(read.unread.unwrap().starts_with("/nowhere/list: "));
    }
}
