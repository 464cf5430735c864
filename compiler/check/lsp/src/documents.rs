//! The editor's open files, in front of the disk's.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use envc_driver::load::locate;
use envc_schema::{Disk, FileKind, Files, resolve_links};
use serde_json::Value;
use url::Url;

pub(crate) struct Document {
    /// As the editor spells it.
    pub uri: String,
    pub version: Value,
    pub text: String,
}

#[derive(Default)]
pub(crate) struct Documents {
    open: BTreeMap<PathBuf, Document>,
}

impl Documents {
    /// Applies a notification. True if a verdict may have changed.
    pub(crate) fn follow(&mut self, method: &str, params: &Value) -> bool {
        let (named, path) = (&params["textDocument"], self.path_in(params));
        let text = match method {
            "textDocument/didOpen" => &named["text"],
            "textDocument/didChange" => {
                let last = params["contentChanges"].as_array().and_then(|changes| changes.last());
                last.map_or(&Value::Null, |change| &change["text"])
            }
            "textDocument/didClose" => {
                return path.and_then(|path| self.open.remove(&path)).is_some();
            }
            "textDocument/didSave" | "workspace/didChangeWatchedFiles" => return true,
            _ => return false,
        };
        let (Some(path), Some(uri), Some(text)) = (path, named["uri"].as_str(), text.as_str())
        else {
            return false;
        };
        let version = named["version"].clone();
        self.open.insert(path, Document { uri: uri.into(), version, text: text.into() });
        true
    }

    pub(crate) fn paths(&self) -> Vec<&Path> {
        self.open.keys().map(PathBuf::as_path).collect()
    }

    /// The one that a request is about.
    pub(crate) fn named(&self, params: &Value) -> Option<(&PathBuf, &Document)> {
        self.open.get_key_value(&self.path_in(params)?)
    }

    pub(crate) fn get(&self, path: &Path) -> Option<&Document> {
        self.open.get(path)
    }

    /// `None` for what is no file, such as a template that comes with envc.
    pub(crate) fn uri(&self, path: &Path) -> Option<String> {
        let own = self.get(path).map(|document| document.uri.clone());
        own.or_else(|| Url::from_file_path(path).ok().map(String::from))
    }

    fn path_in(&self, params: &Value) -> Option<PathBuf> {
        let url = Url::parse(params["textDocument"]["uri"].as_str()?).ok();
        // Other schemes, such as `git:`, name other versions of a file.
        Some(locate(&url.filter(|url| url.scheme() == "file")?.to_file_path().ok()?))
    }
}

impl Files for Documents {
    fn read(&self, path: &Path, limit: usize) -> io::Result<Vec<u8>> {
        match self.get(path).or_else(|| self.get(&resolve_links(&Disk, path)?)) {
            Some(document) => Ok(document.text.bytes().take(limit).collect()),
            None => Disk.read(path, limit),
        }
    }

    fn kind(&self, path: &Path) -> Option<FileKind> {
        Disk.kind(path).or_else(|| self.get(path).map(|_| FileKind::File))
    }

    fn link_target(&self, path: &Path) -> Option<PathBuf> {
        Disk.link_target(path)
    }

    fn list(&self, directory: &Path) -> io::Result<Vec<(OsString, FileKind)>> {
        Disk.list(directory)
    }
}
