//! The registries and logins in npm's settings.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind::{NotADirectory, NotFound};
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use envc_error::{Error, Result};
use envc_fetch::{Address, has_login, set_authorization, set_login};
use envc_packages::{HostEnvironment, ask_client_once, parse_source, public_address};
use envc_schema::{Disk, Files};
use url::Url;

const LARGEST_FILE: usize = 1 << 20;
const SUFFIX: &str = ":registry";
/// What decides where npm's global file is, and its registry when no file that envc reads names one.
pub(crate) const NPM_FILES: &[&str] = &[
    "/.npmrc",
    "~/.npmrc",
    "$NPM_CONFIG_USERCONFIG",
    "$NPM_CONFIG_GLOBALCONFIG",
    "PREFIX/npmrc",
    "PREFIX/etc/npmrc",
    "PREFIX/package.json",
];

pub(crate) struct NpmScopes {
    /// The strongest first.
    layers: Vec<Layer>,
}

/// One file's settings, or the variables'.
struct Layer {
    name: String,
    /// Whether npm reads it wherever it runs, unlike a project's file or pnpm's.
    is_npms_own: bool,
    /// An error names a variable that the value needs and cannot have.
    values: BTreeMap<String, Result<String>>,
}

impl NpmScopes {
    /// `folders` are the project's, the nearest first.
    pub(crate) fn read(host: &HostEnvironment, folders: &[PathBuf]) -> Result<Self> {
        Self::of_files(host, folders, || {
            ask_client_once(host, "npm", &["config", "get", "globalconfig"], NPM_FILES, Ok)
        })
    }

    /// The same without running npm, and so without its global file unless a variable names that.
    pub(crate) fn read_without_npm(host: &HostEnvironment, folders: &[PathBuf]) -> Result<Self> {
        Self::of_files(host, folders, || Ok(None))
    }

    fn of_files(
        host: &HostEnvironment,
        folders: &[PathBuf],
        global_file: impl FnOnce() -> Result<Option<String>>,
    ) -> Result<Self> {
        let variables = Layer::of_variables(host);
        let named = |key: &str| Some(PathBuf::from(variables.values.get(key)?.as_ref().ok()?));
        let user = named("userconfig").or_else(|| Some(host.home()?.join(".npmrc")));
        let settings = host.settings_folder();
        let pnpm = ["pnpm/auth.ini", "pnpm/rc"].map(|name| Some(settings.as_ref()?.join(name)));
        let global = match named("globalconfig") {
            None => global_file()?.map(|it| it.trim().into()),
            path => path,
        };
        let mut layers = vec![variables];
        for path in folders.iter().map(|folder| folder.join(".npmrc")) {
            layers.push(Layer::of_file(&path, (Some(&path) == user.as_ref()).then_some(host))?);
        }
        let pnpm = pnpm.map(|path| (path, false));
        for (path, is_npms_own) in [(user, true)].into_iter().chain(pnpm).chain([(global, true)]) {
            let Some(path) = path else { continue };
            layers.push(Layer { is_npms_own, ..Layer::of_file(&path, Some(host))? });
        }
        Ok(Self { layers })
    }

    /// The registry of a package's scope, with its login. `None` if it has none of its own.
    pub(crate) fn registry_of(&self, package: &str) -> Result<Option<Address>> {
        let Some((scope, _)) = package.split_once('/') else { return Ok(None) };
        let Some(mut url) = self.url_of(&scope.to_lowercase())? else { return Ok(None) };
        self.add_login(&mut url)?;
        Ok(Address::parse(url.as_str()))
    }

    /// The `registry` that npm uses outside a project, if its settings name one.
    pub(crate) fn default_registry(&self) -> Result<Option<String>> {
        let mut own = self.layers.iter().filter(|layer| layer.is_npms_own);
        own.find_map(|layer| layer.values.get("registry")).cloned().transpose()
    }

    /// The scopes that `default` must not be asked for.
    pub(crate) fn away_from(&self, default: &Url) -> BTreeSet<String> {
        let keys = self.layers.iter().flat_map(|layer| layer.values.keys());
        let scopes =
            keys.filter_map(|key| key.strip_suffix(SUFFIX)).filter(|it| it.starts_with('@'));
        let is_default = |scope: &str| matches!(self.url_of(scope), Ok(Some(url)) if public_address(&url) == public_address(default));
        scopes.filter(|scope| !is_default(scope)).map(Into::into).collect()
    }

    /// Where `scope` goes, with the login from the `user`'s own settings, if those name that
    /// registry or have a login for it. It may be a private address, so a project's word is not enough.
    pub(crate) fn vouched_for(&self, scope: &str, user: &Self) -> Option<Url> {
        let address = public_address(&self.url_of(scope).ok()??);
        let own = user.url_of(scope).ok().flatten().filter(|it| public_address(it) == address);
        let is_named = own.is_some();
        let mut url = own.or_else(|| parse_source(&address))?;
        user.add_login(&mut url).ok()?;
        (is_named || has_login(&url)).then_some(url)
    }

    fn url_of(&self, scope: &str) -> Result<Option<Url>> {
        let Some((layer, value)) = self.get(&format!("{scope}{SUFFIX}"))? else { return Ok(None) };
        // The value is not quoted: it may hold a password.
        parse_source(value).map(Some).ok_or_else(|| {
            Error::input(format!("{layer} sends `{scope}` to something that is not an address"))
                .help(format!("write `{scope}{SUFFIX}=https://npm.example/`"))
        })
    }

    /// As in npm, a login is for an address, less its scheme, and for all below it.
    pub(crate) fn add_login(&self, url: &mut Url) -> Result<()> {
        let whole = url[url::Position::BeforeHost..url::Position::AfterPath].to_owned();
        let whole = whole.trim_end_matches('/');
        let places = std::iter::successors(Some(whole), |place| Some(place.rsplit_once('/')?.0));
        for place in places.flat_map(|place| [format!("//{place}/"), format!("//{place}")]) {
            let get = |name: &str| -> Result<Option<&str>> {
                Ok(self.get(&format!("{place}:{name}"))?.map(|found| found.1))
            };
            let decoded = |name: &str| {
                let decode = |text| String::from_utf8(BASE64_STANDARD.decode(text).ok()?).ok();
                let damaged = || {
                    Error::input(format!("npm's `{place}:{name}` is not in base64"))
                        .help("run `npm login` for that registry")
                };
                get(name)?.map(|text| decode(text).ok_or_else(damaged)).transpose()
            };
            if let Some(token) = get("_authToken")?.filter(|token| !token.is_empty()) {
                set_authorization(url, &format!("Bearer {token}"));
                return Ok(());
            }
            if let Some((user, password)) =
                decoded("_auth")?.as_ref().and_then(|it| it.split_once(':'))
            {
                set_login(url, user, password);
                return Ok(());
            }
            if let Some((user, password)) = get("username")?.zip(decoded("_password")?) {
                set_login(url, user, &password);
                return Ok(());
            }
        }
        Ok(())
    }

    /// Forgets each login that needs a variable which is not set.
    pub(crate) fn without_unset_logins(mut self) -> Self {
        for layer in &mut self.layers {
            layer.values.retain(|key, value| value.is_ok() || !key.starts_with("//"));
        }
        self
    }

    /// The strongest value, and where it is set.
    fn get(&self, key: &str) -> Result<Option<(&str, &str)>> {
        let found = self.layers.iter().find_map(|layer| Some((layer, layer.values.get(key)?)));
        found
            .map(|(layer, value)| Ok((&*layer.name, value.as_deref().map_err(Error::clone)?)))
            .transpose()
    }
}

impl Layer {
    fn of_variables(host: &HostEnvironment) -> Self {
        let mut values = BTreeMap::new();
        for name in host.variables.keys().filter_map(|name| name.to_str()) {
            let Some(at) = name.to_ascii_lowercase().find("_config_") else { continue };
            let (program, key) = (&name[..at], &name[at + 8..]);
            let is_npm = ["npm", "pnpm"].iter().any(|known| program.eq_ignore_ascii_case(known));
            let Some(value) = host.variable(name).filter(|_| is_npm) else { continue };
            // npm reads `_` as `-`, but the name may be meant as it is written.
            for key in [key.into(), key.replace('_', "-")] {
                values.insert(normalized(key), Ok(value.trim().into()));
            }
        }
        Self { name: "an npm_config_ variable".into(), is_npms_own: true, values }
    }

    /// Only with a `host` are variables filled in. A project's file that could use them could
    /// send any of them to any address.
    fn of_file(path: &Path, host: Option<&HostEnvironment>) -> Result<Self> {
        let name = path.display().to_string();
        let unreadable = |why: String| {
            Error::input(format!("{name} cannot be read: {why}"))
                .help("it may send a scope to a private registry, so fix it or remove it")
        };
        let bytes = match Disk.read_whole(path, LARGEST_FILE) {
            Err(error) if [NotFound, NotADirectory].contains(&error.kind()) => Vec::new(),
            // npm's way to turn a file off.
            _ if path == Path::new("/dev/null") => Vec::new(),
            bytes => bytes.map_err(|error| unreadable(error.to_string()))?,
        };
        let text = envc_schema::decode(&bytes).map_err(|_| unreadable("it is not text".into()))?;
        let mut values = BTreeMap::new();
        for (key, value) in text.split(['\r', '\n']).filter_map(|line| line.split_once('=')) {
            let (key, value) = (unquoted(key), filled(unquoted(value), &name, host));
            match filled(key, &name, host) {
                Err(error) if key.ends_with(SUFFIX) => return Err(error),
                // The user's own file may have the login that the project's leaves to a variable.
                Ok(key) if value.is_ok() || host.is_some() || key.ends_with(SUFFIX) => {
                    values.insert(normalized(key), value);
                }
                _ => {}
            }
        }
        Ok(Self { name, is_npms_own: false, values })
    }
}

/// Whether the text of a project's file has a token or a password written out.
pub(crate) fn holds_login(text: &str) -> bool {
    text.split(['\r', '\n']).filter_map(|line| line.split_once('=')).any(|(key, value)| {
        let (key, value) = (key.trim().trim_matches(['"', '\'']), unquoted(value));
        let is_secret = ["_authToken", "_auth", "_password"].iter().any(|end| key.ends_with(end));
        (is_secret && !value.is_empty() && !value.starts_with("${"))
            || Url::parse(value).is_ok_and(|url| has_login(&url))
    })
}

/// Only the names of logins keep their case.
fn normalized(key: String) -> String {
    if key.starts_with("//") { key } else { key.to_lowercase() }
}

/// Without its quotes, or else without its comment.
fn unquoted(text: &str) -> &str {
    let text = text.trim();
    let quoted = ['"', '\''].iter().find_map(|mark| text.strip_prefix(*mark)?.strip_suffix(*mark));
    quoted.unwrap_or_else(|| text.split([';', '#']).next().unwrap_or_default().trim())
}

/// With each `${NAME}` replaced. `${NAME?}` may be unset.
fn filled(mut text: &str, file: &str, host: Option<&HostEnvironment>) -> Result<String> {
    let mut done = String::new();
    while let Some((before, rest)) = text.split_once("${")
        && let Some((name, after)) = rest.split_once('}')
    {
        let host = host.ok_or_else(|| {
            Error::input(format!("{file} names a registry through `{name}`"))
                .help("envc gives a project's .npmrc no variables; write the address itself")
        })?;
        let optional = name.strip_suffix('?');
        let value = host.variable(optional.unwrap_or(name)).or(optional.map(|_| ""));
        done += before;
        done += value.ok_or_else(|| {
            Error::input(format!("{file} needs the variable `{name}`, which is not set"))
                .help("set it")
        })?;
        text = after;
    }
    Ok(done + text)
}
