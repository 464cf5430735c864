//! The indexes that pip and uv are set to use.

use envc_error::Result;

use crate::Machine;
use crate::client::{Answer, ask, read_toml};

pub(crate) fn indexes(machine: &Machine) -> Result<Answer> {
    let mut pip = None;
    for program in ["pip3", "pip"] {
        if let Some(list) = ask(machine, program, "config list")? {
            pip = Some((program, list));
            break;
        }
    }
    let list = pip.as_ref().map_or("", |(_, list)| list);
    let variable = |name| machine.variable(name).map(String::from);
    let uv = uv_file(machine)?;

    let named = [variable("PIP_INDEX_URL"), pip_setting(list, "index-url")].into_iter();
    let named = named.chain(["UV_DEFAULT_INDEX", "UV_INDEX_URL"].map(variable)).chain([uv.sources]);
    let mut sources = named.flatten().next().map(|index| without_name(&index).into());
    if let (None, Some((program, _))) = (&sources, &pip) {
        sources = ask(machine, program, "install --help")?.and_then(|help| pip_default(&help));
    }
    let extra = ["UV_INDEX", "UV_EXTRA_INDEX_URL", "PIP_EXTRA_INDEX_URL"].map(variable).into_iter();
    let extra = Vec::from_iter(extra.chain([pip_setting(list, "extra-index-url")]).flatten());
    let extra = extra.iter().chain(&uv.extra).flat_map(|list| list.split_whitespace());
    Ok(Answer { sources, extra: extra.map(|index| without_name(index).into()).collect() })
}

/// uv takes `NAME=ADDRESS` too.
fn without_name(index: &str) -> &str {
    index
        .split_once('=')
        .filter(|(name, _)| !name.contains(':'))
        .map_or(index, |(_, address)| address)
}

/// The user's uv.toml. An `explicit` index is only for the packages that a project sends there.
fn uv_file(machine: &Machine) -> Result<Answer> {
    let path = machine.variable("UV_CONFIG_FILE").map(Into::into);
    let path = path.or_else(|| Some(machine.settings_folder()?.join("uv/uv.toml")));
    let mut answer = Answer::default();
    let Some(top) = path.map(|path| read_toml(&path)).transpose()?.flatten() else {
        return Ok(answer);
    };
    for table in [Some(&top), top.get("pip").and_then(toml::Value::as_table)].into_iter().flatten()
    {
        let all = |key| table.get(key).and_then(toml::Value::as_array).into_iter().flatten();
        let text = |value: Option<&toml::Value>| Some(value?.as_str()?.to_owned());
        for index in all("index") {
            let is = |flag| index.get(flag).and_then(toml::Value::as_bool) == Some(true);
            if is("default") {
                answer.sources = answer.sources.or(text(index.get("url")));
            } else if !is("explicit") {
                answer.extra.extend(text(index.get("url")));
            }
        }
        answer.sources = answer.sources.or(text(table.get("index-url")));
        answer.extra.extend(all("extra-index-url").filter_map(|url| text(Some(url))));
    }
    Ok(answer)
}

/// pip prints each value as Python would.
fn pip_setting(list: &str, name: &str) -> Option<String> {
    [":env:", "install", "global"].iter().find_map(|section| {
        let start = format!("{section}.{name}=");
        let value = list.lines().find_map(|line| line.strip_prefix(&start))?;
        Some(value.trim_matches(['\'', '"']).replace("\\n", " "))
    })
}

/// pip shows its built-in index only in its help.
fn pip_default(help: &str) -> Option<String> {
    let (_, option) = help.split_once("--index-url <url>")?;
    let address = option.split_whitespace().find(|word| word.contains("://"))?;
    Some(address.trim_end_matches(['.', ')']).into())
}
