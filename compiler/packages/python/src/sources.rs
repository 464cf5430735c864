//! The indexes that pip and uv are set to use.

use envc_error::{Error, Result};
use envc_fetch::{Address, FetchSettings};
use envc_packages::{
    GuestAccess, HostEnvironment, addresses, ask_client, find_sources, invalid_source,
    parse_source, public_address, read_toml,
};
use envc_schema::model::Registry;
use url::Url;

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
}

impl Indexes {
    pub(crate) fn find(host: &HostEnvironment, settings: &FetchSettings) -> Result<Self> {
        let (mut written, mut extra) = (Vec::new(), Vec::<Url>::new());
        let default = find_sources(Registry::Python, settings, || {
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
        Ok(Self { default, extra })
    }

    /// The default one is the last.
    pub(crate) fn in_order(&self) -> Vec<Address> {
        let extra = addresses(&self.extra).into_iter().map(Address::private);
        extra.chain(addresses(&self.default[..1])).collect()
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
            sources.extend(crate::index::download_folder(index, settings));
        }
        Ok(GuestAccess { sources, variables, ..GuestAccess::default() })
    }
}

fn of_clients(host: &HostEnvironment) -> Result<ClientSettings> {
    let ask = |program| {
        let list = ask_client(host, program, &["config", "list"]).transpose()?;
        Some(list.map(|list| (program, list)))
    };
    let pip = ["pip3", "pip"].into_iter().find_map(ask).transpose()?;
    let list = pip.as_ref().map_or("", |(_, list)| list);
    let variable = |name| host.variable(name).map(String::from);
    let uv = uv_file(host)?;

    let named = [variable("PIP_INDEX_URL"), pip_setting(list, "index-url")].into_iter();
    let named = named.chain(["UV_DEFAULT_INDEX", "UV_INDEX_URL"].map(variable)).chain([uv.default]);
    let mut default = named.flatten().next().map(|index| without_name(&index).into());
    if let (None, Some((program, _))) = (&default, &pip) {
        default = ask_client(host, program, &["install", "--help"])?.and_then(default_in_help);
    }
    let extra = ["UV_INDEX", "UV_EXTRA_INDEX_URL", "PIP_EXTRA_INDEX_URL"].map(variable).into_iter();
    let extra = Vec::from_iter(extra.chain([pip_setting(list, "extra-index-url")]).flatten());
    let extra = extra.iter().chain(&uv.extra).flat_map(|list| list.split_whitespace());
    Ok(ClientSettings { default, extra: extra.map(|index| without_name(index).into()).collect() })
}

/// No other command of pip's shows its built-in index, and `python3` may be another interpreter.
fn default_in_help(help: String) -> Option<String> {
    let (_, option) = help.split_once("--index-url <url>")?;
    let address = option.split_whitespace().find(|word| word.contains("://"))?;
    Some(address.trim_end_matches(['.', ')']).into())
}

/// uv takes `NAME=ADDRESS` too.
fn without_name(index: &str) -> &str {
    let named = index.split_once('=').filter(|(name, _)| !name.contains(':'));
    named.map_or(index, |(_, address)| address)
}

/// The user's uv.toml. An `explicit` index is only for the packages that a project sends there.
fn uv_file(host: &HostEnvironment) -> Result<ClientSettings> {
    let path = host.variable("UV_CONFIG_FILE").map(Into::into);
    let path = path.or_else(|| Some(host.settings_folder()?.join("uv/uv.toml")));
    let mut settings = ClientSettings::default();
    let Some(top) = path.map(|path| read_toml(&path)).transpose()?.flatten() else {
        return Ok(settings);
    };
    for table in [Some(&top), top.get("pip").and_then(toml::Value::as_table)].into_iter().flatten()
    {
        let all = |key| table.get(key).and_then(toml::Value::as_array).into_iter().flatten();
        let text = |value: Option<&toml::Value>| Some(value?.as_str()?.to_owned());
        for index in all("index") {
            let is = |flag| index.get(flag).and_then(toml::Value::as_bool) == Some(true);
            if is("default") {
                settings.default = settings.default.or(text(index.get("url")));
            } else if !is("explicit") {
                settings.extra.extend(text(index.get("url")));
            }
        }
        settings.default = settings.default.or(text(table.get("index-url")));
        settings.extra.extend(all("extra-index-url").filter_map(|url| text(Some(url))));
    }
    Ok(settings)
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
