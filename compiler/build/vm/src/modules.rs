//! A kernel's modules, and the order in which they load.

use std::collections::BTreeMap;
use std::io::Read;

use envc_error::{Context, Result};
use rayon::prelude::*;

use crate::number;
use crate::packages::lacking;

pub(crate) struct Modules<'a> {
    /// By their path below `folder`.
    files: BTreeMap<&'a str, &'a [u8]>,
    paths_by_name: BTreeMap<String, &'a str>,
    folder: String,
}

impl<'a> Modules<'a> {
    pub(crate) fn new(files: BTreeMap<&'a str, &'a [u8]>, folder: String) -> Self {
        let paths_by_name = files.keys().filter_map(|path| Some((name_of(path)?, *path))).collect();
        Self { files, paths_by_name, folder }
    }

    /// Whether the kernel has it, as a module or built in.
    pub(crate) fn has(&self, name: &str) -> bool {
        let built_in =
            String::from_utf8_lossy(self.files.get("modules.builtin").unwrap_or(&&[][..]));
        self.paths_by_name.contains_key(name)
            || built_in.lines().any(|path| name_of(path).as_deref() == Some(name))
    }

    /// Appends the module to `order`, after those that it needs. A built-in one needs no loading.
    pub(crate) fn load(&self, name: &str, order: &mut Vec<(String, Vec<u8>)>) -> Result<()> {
        if !self.paths_by_name.contains_key(name) || order.iter().any(|(known, _)| known == name) {
            return Ok(());
        }
        // In the list from the start, so that a cycle ends.
        let (at, code) = (order.len(), self.code(name)?);
        let needs = needs(&code);
        order.push((name.into(), code));
        needs.iter().try_for_each(|other| self.load(other, order))?;
        order[at..].rotate_left(1);
        Ok(())
    }

    pub(crate) fn with_tables(&self) -> Result<Vec<(String, Vec<u8>)>> {
        let read = |name: &'_ String| {
            let code = self.code(name)?;
            let aliases = facts(&code, "alias=").map(|alias| format!("alias {alias} {name}\n"));
            Ok((name.clone(), (needs(&code), aliases.collect::<String>())))
        };
        let names = Vec::from_iter(self.paths_by_name.keys());
        let all: BTreeMap<_, _> = names.into_par_iter().map(read).collect::<Result<_>>()?;
        let mut dependencies = String::new();
        for (name, path) in &self.paths_by_name {
            // `modprobe` loads from the end, so each stands before all that it needs.
            let (mut order, mut pending) = (Vec::new(), all[name].0.clone());
            for _ in 0..all.len() {
                let Some(next) = pending.pop() else { break };
                pending.extend(all.get(&next).into_iter().flat_map(|(needs, _)| needs.clone()));
                order.retain(|known| *known != next);
                order.push(next);
            }
            let paths = order.iter().filter_map(|name| self.paths_by_name.get(name));
            dependencies +=
                &format!("{path}:{}\n", String::from_iter(paths.flat_map(|p| [" ", p])));
        }
        let aliases = String::from_iter(all.values().map(|(_, lines)| &**lines));
        let tables =
            [("modules.dep", dependencies.as_bytes()), ("modules.alias", aliases.as_bytes())];
        let files = self.files.iter().map(|(path, bytes)| (*path, *bytes)).chain(tables);
        Ok(files.map(|(path, bytes)| (format!("{}{path}", self.folder), bytes.into())).collect())
    }

    fn code(&self, name: &str) -> Result<Vec<u8>> {
        let path = self.paths_by_name.get(name).ok_or_else(|| lacking(name))?;
        let kind = if path.ends_with(".ko") { "plain" } else { path };
        let mut code = Vec::new();
        let read = envc_deb::decompress(kind, self.files[path])
            .and_then(|mut it| it.read_to_end(&mut code));
        read.could_not(format_args!("read the module {name}")).map(|_| code)
    }
}

/// The kernel takes `-` and `_` for the same.
fn name_of(path: &str) -> Option<String> {
    Some(path.rsplit('/').next()?.split_once(".ko")?.0.replace('-', "_"))
}

fn needs(code: &[u8]) -> Vec<String> {
    let names = facts(code, "depends=").flat_map(|list| list.split(','));
    names.filter(|name| !name.is_empty()).map(|name| name.replace('-', "_")).collect()
}

fn facts<'a>(code: &'a [u8], key: &'a str) -> impl Iterator<Item = &'a str> {
    let entries = information(code).unwrap_or_default().split(|byte| *byte == 0);
    entries.filter_map(move |entry| str::from_utf8(entry).ok()?.strip_prefix(key))
}

/// The section `.modinfo` of a 64-bit, little-endian ELF file.
fn information(code: &[u8]) -> Option<&[u8]> {
    let (table, size) = (number(code, 0x28, 8)?, number(code, 0x3a, 2)?);
    let header = |index: usize| code.get(table..)?.get(index * size..);
    let section = |header| code.get(number(header, 0x18, 8)?..)?.get(..number(header, 0x20, 8)?);
    let names = section(header(number(code, 0x3e, 2)?)?)?;
    let is_wanted = |header: &&[u8]| {
        let name = number(header, 0, 4).and_then(|at| names.get(at..));
        name.is_some_and(|name| name.starts_with(b".modinfo\0"))
    };
    section((0..number(code, 0x3c, 2)?).filter_map(header).find(is_wanted)?)
}
