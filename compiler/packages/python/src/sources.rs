//! The indexes that pip and uv are set to use.

use std::path::{Path, PathBuf};

use envc_error::{Error, Result};
use envc_fetch::{Address, FetchSettings, set_login};
use envc_packages::{
    GuestAccess, HostEnvironment, addresses, ask_client_once, ask_index_once, invalid_source,
    netrc, parse_source, public_address, read_toml, sources_as_written, trusted_folder,
};
use envc_schema::model::Registry;
use url::Url;

const PIP_FILES: &[&str] = &[
    "/etc/pip.conf",
    "/etc/xdg/pip/pip.conf",
    "$XDG_CONFIG_DIRS/pip/pip.conf",
    "~/.pip/pip.conf",
    "~/.config/pip/pip.conf",
    "$XDG_CONFIG_HOME/pip/pip.conf",
    "$PIP_CONFIG_FILE",
    "PREFIX/pip.conf",
];

pub(crate) struct Indexes {
    /// The default index, and then the folders that it serves files from.
    default: Vec<Url>,
    /// These may be private.
    extra: Vec<Url>,
}

#[derive(Default)]
struct ClientSettings {
    default: Option<String>,
    extra: Vec<String>,
    /// The names and addresses of uv's indexes, the strongest first.
    named: Vec<(String, String)>,
}

impl Indexes {
    pub(crate) fn find(host: &HostEnvironment, settings: &FetchSettings) -> Result<Self> {
        let (mut written, mut extra) = (Vec::new(), Vec::<Url>::new());
        let mut default = sources_as_written(Registry::Python, settings, || {
            let client = of_clients(host)?;
            written = client.extra;
            Ok(client.default)
        })?;
        for text in written {
            let invalid = || invalid_source(Registry::Python, "this machine's python client");
            let url = parse_source(&text).ok_or_else(invalid)?;
            let is_same = |other: &Url| {
                other.as_str().trim_end_matches('/') == url.as_str().trim_end_matches('/')
            };
            if !default.iter().chain(&extra).any(is_same) {
                extra.push(url);
            }
        }
        let logins = uv_logins(host)?;
        for url in default.iter_mut().chain(&mut extra) {
            let login = logins.iter().find(|login| login.index == public_address(url));
            if let Some(login) = login.filter(|_| url.password().is_none()) {
                set_login(url, &login.user, &login.password);
            }
            netrc::add_login(url, host)?;
        }
        Ok(Self { default, extra })
    }

    /// The default one is the last.
    pub(crate) fn in_order(&self) -> Vec<Address> {
        [addresses(&self.extra), addresses(&self.default[..1])].concat()
    }

    pub(crate) fn for_guest(self, settings: &FetchSettings) -> Result<GuestAccess> {
        if !self.extra.is_empty() {
            let message = "this machine has several Python indexes, and a guest would look up the \
                           packages of the others in the default one";
            return Err(Error::input(message).help(
                "set ENVC_SOURCE_PYTHON, or `source python` in config.kdl, to the one that guests may use",
            ));
        }
        let (index, mut sources) = (public_address(&self.default[0]) + "/", self.default);
        let mut variables = vec![("PIP_INDEX_URL", index.clone()), ("UV_DEFAULT_INDEX", index)];
        // pip ignores a plain HTTP source that is not listed here.
        let plain = sources.iter().filter(|url| url.scheme() == "http");
        let plain = plain.filter_map(|url| {
            Some(format!("{}:{}", url.host_str()?, url.port_or_known_default()?))
        });
        let plain = Vec::from_iter(plain).join(" ");
        variables.extend((!plain.is_empty()).then_some(("PIP_TRUSTED_HOST", plain)));
        if let [index] = &sources[..] {
            let host = HostEnvironment::current();
            let folder = ask_index_once(&host, index, "python", || {
                Ok(crate::index::download_folder(index, settings).as_ref().map(public_address))
            })?;
            let mut folder = folder.and_then(|folder| trusted_folder(index, &folder));
            folder.iter_mut().try_for_each(|url| netrc::add_login(url, &host))?;
            sources.extend(folder);
        }
        Ok(GuestAccess { sources, variables, ..GuestAccess::default() })
    }

    /// A recipe gets the extra indexes too. It resolves with uv, which takes a package only from
    /// the first index that has its name.
    pub(crate) fn for_recipe(mut self, settings: &FetchSettings) -> Result<GuestAccess> {
        let extra = std::mem::take(&mut self.extra);
        let mut access = self.for_guest(settings)?;
        if extra.is_empty() {
            return Ok(access);
        }
        let list = Vec::from_iter(extra.iter().map(|url| public_address(url) + "/")).join(" ");
        access.variables.extend([("UV_INDEX", list), ("PIP_NO_INDEX", "1".into())]);
        for index in extra {
            let folder = crate::index::download_folder(&index, settings);
            access.sources.extend(folder.or_else(|| folder_around(&index)));
            access.sources.push(index);
        }
        Ok(access)
    }
}

/// A private index may have no package that envc knows of. Most keep their files beside `simple`.
fn folder_around(index: &Url) -> Option<Url> {
    let mut folder = index.clone();
    folder.set_path(index.path().trim_end_matches('/').strip_suffix("/simple")?);
    Some(folder)
}

fn of_clients(host: &HostEnvironment) -> Result<ClientSettings> {
    let indexes = |list: String| -> Result<String> {
        let is_index =
            |line: &&str| line.split('=').next().is_some_and(|it| it.ends_with("index-url"));
        Ok(Vec::from_iter(list.lines().filter(is_index)).join("\n"))
    };
    let ask = |program| {
        let list =
            ask_client_once(host, program, &["config", "list"], PIP_FILES, indexes).transpose()?;
        Some(list.map(|list| (program, list)))
    };
    let pip = ["pip3", "pip"].into_iter().find_map(ask).transpose()?;
    let list = pip.as_ref().map_or("", |(_, list)| list);
    let variable = |name| host.variable(name).map(String::from);
    let uv = uv_files(host)?;

    let named = [variable("PIP_INDEX_URL"), pip_setting(list, "index-url")].into_iter();
    let named = named.chain(["UV_DEFAULT_INDEX", "UV_INDEX_URL"].map(variable)).chain([uv.default]);
    let mut default = named.flatten().next().map(|index| without_name(&index).into());
    if let (None, Some((program, _))) = (&default, &pip) {
        let keep = |help| Ok(default_in_help(help).unwrap_or_default());
        default = ask_client_once(host, program, &["install", "--help"], PIP_FILES, keep)?;
    }
    let extra = ["UV_INDEX", "UV_EXTRA_INDEX_URL", "PIP_EXTRA_INDEX_URL"].map(variable).into_iter();
    let extra = Vec::from_iter(extra.chain([pip_setting(list, "extra-index-url")]).flatten());
    let extra = extra.iter().chain(&uv.extra).flat_map(|list| list.split_whitespace());
    let extra = extra.map(|index| without_name(index).into()).collect();
    Ok(ClientSettings { default, extra, ..ClientSettings::default() })
}

/// No other command of pip's shows its built-in index, and `python3` may be another interpreter.
fn default_in_help(help: String) -> Option<String> {
    let (_, option) = help.split_once("--index-url <url>")?;
    let address = option.split_whitespace().find(|word| word.contains("://"))?;
    Some(address.trim_end_matches(['.', ')']).into())
}

fn without_name(index: &str) -> &str {
    split_name(index).map_or(index, |(_, address)| address)
}

/// uv takes `NAME=ADDRESS` too.
fn split_name(index: &str) -> Option<(&str, &str)> {
    index.split_once('=').filter(|(name, _)| !name.contains(':'))
}

struct UvLogin {
    /// As `public_address` writes it.
    index: String,
    user: String,
    password: String,
}

/// From `UV_INDEX_<NAME>_USERNAME` and `_PASSWORD`. Only the machine says which address a name has,
/// since a project could give it to any server.
fn uv_logins(host: &HostEnvironment) -> Result<Vec<UvLogin>> {
    let is_login = |name: &str| {
        name.starts_with("UV_INDEX_")
            && (name.ends_with("_USERNAME") || name.ends_with("_PASSWORD"))
    };
    if !host.variables.keys().filter_map(|name| name.to_str()).any(is_login) {
        return Ok(Vec::new());
    }
    let files = uv_files(host)?;
    let lists = ["UV_INDEX", "UV_DEFAULT_INDEX"].into_iter().filter_map(|name| host.variable(name));
    let of_variables = lists.flat_map(str::split_whitespace).filter_map(split_name);
    let of_files = files.named.iter().map(|(name, address)| (name.as_str(), address.as_str()));
    let (mut seen, mut logins) = (Vec::new(), Vec::new());
    for (name, address) in of_variables.chain(of_files) {
        let name = name.to_ascii_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        let [user, password] = ["USERNAME", "PASSWORD"].map(|part| {
            host.variable(&format!("UV_INDEX_{name}_{part}")).unwrap_or_default().to_owned()
        });
        let is_set = !(user.is_empty() && password.is_empty());
        if is_set
            && !seen.contains(&name)
            && let Some(url) = parse_source(address)
        {
            logins.push(UvLogin { index: public_address(&url), user, password });
        }
        seen.push(name);
    }
    Ok(logins)
}

/// The user's uv.toml and then the system's, or the one that a variable names.
fn uv_files(host: &HostEnvironment) -> Result<ClientSettings> {
    let paths = match host.variable("UV_CONFIG_FILE") {
        Some(path) => [Some(PathBuf::from(path)), None],
        None => {
            let folders = host.variable("XDG_CONFIG_DIRS").unwrap_or("/etc/xdg").split(':');
            let folders = folders.chain(["/etc"]).map(Path::new).filter(|it| it.is_absolute());
            let system = folders.map(|it| it.join("uv/uv.toml")).find(|path| path.is_file());
            [host.settings_folder().map(|it| it.join("uv/uv.toml")), system]
        }
    };
    let mut settings = ClientSettings::default();
    for path in paths.into_iter().flatten() {
        if let Some(top) = read_toml(&path)? {
            settings = with_uv_file(settings, &top);
        }
    }
    Ok(settings)
}

/// An `explicit` index is only for the packages that a project sends there.
fn with_uv_file(mut settings: ClientSettings, top: &toml::Table) -> ClientSettings {
    for table in [Some(top), top.get("pip").and_then(toml::Value::as_table)].into_iter().flatten() {
        let all = |key| table.get(key).and_then(toml::Value::as_array).into_iter().flatten();
        let text = |value: Option<&toml::Value>| Some(value?.as_str()?.to_owned());
        for index in all("index") {
            let is = |flag| index.get(flag).and_then(toml::Value::as_bool) == Some(true);
            settings.named.extend(text(index.get("name")).zip(text(index.get("url"))));
            if is("default") {
                settings.default = settings.default.or(text(index.get("url")));
            } else if !is("explicit") {
                settings.extra.extend(text(index.get("url")));
            }
        }
        settings.default = settings.default.or(text(table.get("index-url")));
        settings.extra.extend(all("extra-index-url").filter_map(|url| text(Some(url))));
    }
    settings
}

/// pip prints each value as Python would.
fn pip_setting(list: &str, name: &str) -> Option<String> {
    [":env:", "install", "global"].iter().find_map(|section| {
        let start = format!("{section}.{name}=");
        let value = list.lines().find_map(|line| line.strip_prefix(&start))?;
        Some(value.trim_matches(['\'', '"']).replace("\\n", " "))
    })
}

#[cfg(test)]
mod tests {
    use envc_fetch::NamedSource;
    use envc_fixtures::FakeHost;

    use super::*;

    fn offline() -> FetchSettings {
        FetchSettings { offline: true, ..FetchSettings::default() }
    }

    fn find(host: &FakeHost, settings: &FetchSettings) -> Result<Indexes> {
        Indexes::find(&HostEnvironment { variables: host.variables() }, settings)
    }

    #[test]
    fn the_index_is_pips_setting_or_its_default_and_a_broken_pip_is_an_error() {
        let host = FakeHost::default();
        host.install("pip", "exit 1");
        let error = find(&host, &offline()).err().unwrap();
        assert!(error.message.contains("`pip config list` failed"));
        let help = "-i, --index-url <url>  Base URL (default https://default.example/simple). This";
        host.install("pip", &format!("[ $1 = config ] || echo '{help}'"));
        let found = find(&host, &offline()).unwrap();
        assert_eq!(found.default[0].as_str(), "https://default.example/simple");

        host.install("pip3", "echo \"global.index-url='http://pip.example:8080/simple'\"");
        let variables = find(&host, &offline()).unwrap().for_guest(&offline()).unwrap().variables;
        assert!(variables.contains(&("PIP_INDEX_URL", "http://pip.example:8080/simple/".into())));
        assert!(variables.contains(&("PIP_TRUSTED_HOST", "pip.example:8080".into())));
    }

    #[test]
    fn an_index_has_uvs_login_for_its_name_or_else_that_of_netrc() {
        let mut host = FakeHost::default();
        let uv = "index = [{ name = 'our-own', url = 'https://a.example/simple/', default = true },
            { name = 'team', url = 'https://replaced.example/' }, { url = 'https://c.example/' }]";
        host.write(".config/uv/uv.toml", uv);
        host.write(
            ".netrc",
            "machine a.example login no password no machine c.example login c password 3",
        );
        host.variables.extend([
            ("UV_INDEX", "team=https://b.example/".into()),
            ("UV_INDEX_OUR_OWN_USERNAME", "a".into()),
            ("UV_INDEX_OUR_OWN_PASSWORD", "hunter2".into()),
            ("UV_INDEX_TEAM_PASSWORD", "2".into()),
        ]);
        let found = find(&host, &offline()).unwrap();
        assert_eq!(found.default[0].as_str(), "https://a:hunter2@a.example/simple/");
        let extra = Vec::from_iter(found.extra.iter().map(Url::as_str));
        assert_eq!(
            extra,
            ["https://:2@b.example/", "https://replaced.example/", "https://c:3@c.example/"]
        );

        let chosen =
            NamedSource { setting: String::new(), addresses: "https://a.example/simple".into() };
        let settings =
            FetchSettings { sources: Ok([("python".into(), chosen)].into()), ..offline() };
        let access = find(&host, &settings).unwrap().for_guest(&settings).unwrap();
        assert_eq!(access.sources[0].password(), Some("hunter2"));
        assert!(!format!("{:?}", access.variables).contains("hunter2"));
    }

    #[test]
    fn a_recipe_reaches_the_other_indexes_and_is_told_no_login() {
        let mut host = FakeHost::default();
        host.variables.extend([
            ("UV_DEFAULT_INDEX", "https://a.example/".into()),
            ("UV_INDEX", "https://me:hunter2@b.example/team/simple/".into()),
        ]);
        let access = find(&host, &offline()).unwrap().for_recipe(&offline()).unwrap();
        let private = "https://me:hunter2@b.example/team";
        assert_eq!(
            Vec::from_iter(access.sources.iter().map(Url::as_str)),
            ["https://a.example/", private, format!("{private}/simple/").as_str()]
        );
        assert!(access.variables.contains(&("UV_INDEX", "https://b.example/team/simple/".into())));
        assert!(!format!("{:?}", access.variables).contains("hunter2"));
    }

    #[test]
    fn other_indexes_are_found_and_stop_a_guest_until_one_is_chosen() {
        let mut host = FakeHost::default();
        let list = r"global.index-url='https://a.example/'
            global.extra-index-url='\nhttps://b.example/\nhttps://a.example'";
        host.install("pip", &format!("printf %s \"{}\"", list.replace("    ", "")));
        let uv = "index = [{ url = 'https://c.example/' }, { url = 'https://no.example/', explicit = true }]";
        host.write(".config/uv/uv.toml", uv);
        host.variables.push(("UV_INDEX", "ours=https://d.example/".into()));
        let found = find(&host, &offline()).unwrap();
        let extra = Vec::from_iter(found.extra.iter().filter_map(Url::host_str));
        assert_eq!(extra, ["d.example", "b.example", "c.example"]);
        let refused = found.for_guest(&offline()).err().unwrap();
        assert!(refused.message.contains("several Python indexes"));

        let chosen = NamedSource { setting: String::new(), addresses: "https://a.example/".into() };
        let settings =
            FetchSettings { sources: Ok([("python".into(), chosen)].into()), ..offline() };
        assert_eq!(find(&host, &settings).unwrap().extra, []);
    }
}
