//! Where a wheel's files go in a virtual environment.

use std::collections::BTreeMap;
use std::io::Read;

use envc_error::Result;

use super::{LARGEST_TEXT, Wheel, damaged};

const LARGEST_WHEEL: u64 = 32 << 30;

/// By path from the environment's root.
pub(crate) type Layout = BTreeMap<String, Item>;

pub(crate) struct Item {
    pub(crate) is_program: bool,
    content: Content,
}

enum Content {
    /// A position in the archive, and the size that it gives.
    Packed(usize, u64),
    Made(Vec<u8>),
}

impl Item {
    pub(crate) fn size(&self) -> u64 {
        match &self.content {
            Content::Packed(_, size) => *size,
            Content::Made(bytes) => bytes.len() as u64,
        }
    }

    fn made(is_program: bool, bytes: impl Into<Vec<u8>>) -> Self {
        Self { is_program, content: Content::Made(bytes.into()) }
    }
}

impl Wheel {
    /// `site` is the path of site-packages in the environment, and `python` runs its scripts.
    pub(crate) fn layout(&mut self, site: &str, python: &str) -> Result<Layout> {
        let mut layout = Layout::new();
        for at in 0..self.archive.len() {
            layout.extend(self.item(at, site, python)?);
        }
        if layout.values().map(Item::size).fold(0, u64::saturating_add) > LARGEST_WHEEL {
            return Err(damaged(&self.file, "it unpacks to more than 32 GiB"));
        }
        for (name, object) in entry_points(&self.text("entry_points.txt")?) {
            let script =
                launcher(python, object).filter(|_| is_inside(name) && !name.contains('/'));
            let invalid = || damaged(&self.file, format!("its script `{name}` is not valid"));
            layout.insert(format!("bin/{name}"), Item::made(true, script.ok_or_else(invalid)?));
        }
        let info = format!("{site}/{}.dist-info", self.stem);
        layout.insert(format!("{info}/INSTALLER"), Item::made(false, "envc\n"));
        let record = format!("{info}/RECORD");
        layout.remove(&record);
        // pip and uv remove a package by this list, whose hashes are optional.
        let lines = layout.keys().chain([&record]).map(|path| {
            let within = path.strip_prefix(site).and_then(|rest| rest.strip_prefix('/'));
            let path = within.map_or_else(|| format!("../../../{path}"), String::from);
            match path.contains([',', '"']) {
                true => format!("\"{}\",,\n", path.replace('"', "\"\"")),
                false => path + ",,\n",
            }
        });
        let lines: String = lines.collect();
        layout.insert(record, Item::made(false, lines));
        Ok(layout)
    }

    /// Hands the content of `item` to `take`, and never much more than the archive promised.
    pub(crate) fn unpack(
        &mut self,
        item: &Item,
        take: impl FnOnce(&mut dyn Read) -> Result<()>,
    ) -> Result<()> {
        let mut content = self.content(item)?.take(item.size() + 1);
        take(&mut content)?;
        let is_whole = content.limit() == 1;
        drop(content);
        if is_whole { Ok(()) } else { Err(damaged(&self.file, "a file has the wrong size")) }
    }

    fn content<'a>(&'a mut self, item: &'a Item) -> Result<Box<dyn Read + 'a>> {
        Ok(match &item.content {
            Content::Packed(at, _) => {
                Box::new(self.archive.by_index(*at).map_err(|error| damaged(&self.file, error))?)
            }
            Content::Made(bytes) => Box::new(bytes.as_slice()),
        })
    }

    /// `None` for a folder. As with pip, a link becomes a plain file.
    fn item(&mut self, at: usize, site: &str, python: &str) -> Result<Option<(String, Item)>> {
        let entry = self.archive.by_index_raw(at).map_err(|error| damaged(&self.file, error))?;
        let name = entry.name().to_owned();
        let is_program = entry.unix_mode().is_some_and(|mode| mode & 0o111 != 0);
        let mut item = Item { is_program, content: Content::Packed(at, entry.size()) };
        drop(entry);
        if !is_inside(name.trim_end_matches('/')) {
            let cause = format!("the entry `{}` leaves its folder", name.escape_debug());
            return Err(damaged(&self.file, cause));
        }
        if name.ends_with('/') {
            return Ok(None);
        }
        let data = name.split_once('/').filter(|(top, _)| top.ends_with(".data"));
        let path = match data.map(|(_, rest)| rest.split_once('/').unwrap_or_default()) {
            None => format!("{site}/{name}"),
            Some(("purelib" | "platlib", rest)) => format!("{site}/{rest}"),
            Some(("data", rest)) => rest.into(),
            Some(("headers", rest)) => {
                let version = site.split('/').nth(1).unwrap_or_default();
                format!("include/site/{version}/{}/{rest}", self.package)
            }
            Some(("scripts", rest)) => {
                item = self.script(at, item, python)?;
                format!("bin/{rest}")
            }
            Some(_) => return Err(damaged(&self.file, format!("`{name}` belongs nowhere"))),
        };
        Ok(Some((path, item)))
    }

    /// A first line of `#!python` stands for the environment's own.
    fn script(&mut self, at: usize, item: Item, python: &str) -> Result<Item> {
        let mut start = [0; 8];
        if self.content(&item)?.read_exact(&mut start).is_err() || start != *b"#!python" {
            return Ok(Item { is_program: true, ..item });
        }
        let bytes = self.bytes(at, LARGEST_TEXT)?;
        let body = bytes.splitn(2, |byte| *byte == b'\n').nth(1).unwrap_or_default();
        Ok(Item::made(true, [format!("#!{python}\n").as_bytes(), body].concat()))
    }
}

fn is_inside(path: &str) -> bool {
    !path.contains(char::is_control) && path.split('/').all(|part| !matches!(part, "" | "." | ".."))
}

/// Each script's name, and the object that it calls.
fn entry_points(text: &str) -> impl Iterator<Item = (&str, &str)> {
    let mut section = "";
    text.lines().map(str::trim).filter(|line| !line.starts_with(['#', ';'])).filter_map(
        move |line| {
            section = if line.starts_with('[') { line } else { section };
            let (name, object) = line.split_once('=')?;
            matches!(section, "[console_scripts]" | "[gui_scripts]")
                .then_some((name.trim(), object))
        },
    )
}

/// `None` unless `object` is `module:function`, since it becomes code.
pub(crate) fn launcher(python: &str, object: &str) -> Option<String> {
    let (module, function) = object.split('[').next()?.split_once(':')?;
    let (module, function) = (module.trim(), function.trim());
    let is_name =
        |part: &str| !part.is_empty() && part.chars().all(|c| c.is_alphanumeric() || c == '_');
    let first = function.split('.').next()?;
    module.split('.').chain(function.split('.')).all(is_name).then(|| {
        format!(
            "#!{python}\nimport sys\nfrom {module} import {first}\n\
             if __name__ == \"__main__\":\n    sys.exit({function}())\n"
        )
    })
}
