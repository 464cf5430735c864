//! `dependencies npm=` and `tool npm=`, against a registry on loopback.

mod agents;
mod assumed;
mod dependencies;
mod like_npm;
mod scopes;
mod tools;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use sha2::{Digest as _, Sha512};

use crate::*;

pub(crate) struct Registry {
    pub(crate) site: Site,
    files: Arc<Mutex<BTreeMap<String, Vec<u8>>>>,
}

impl Registry {
    pub(crate) fn start() -> Self {
        let registry = Self { site: Site::http(), files: Arc::default() };
        let files = registry.files.clone();
        registry.site.answer("/", move |seen| {
            let found = files.lock().unwrap().get(&seen.path[1..].replace("%2f", "/")).cloned();
            found.map_or(answer(404, "", ""), |body| answer(200, "", body))
        });
        registry
    }

    /// Publishes `name@version` as the latest, and gives its integrity. `more` is the rest of its
    /// package.json, and the files' paths go into the tarball unchecked.
    pub(crate) fn publish(&self, package: &str, more: Value, files: &[(&str, &str)]) -> String {
        let ((name, version), mut manifest) = (package.rsplit_once('@').unwrap(), more);
        (manifest["name"], manifest["version"]) = (name.into(), version.into());
        let mut tar = tar::Builder::new(flate2::write::GzEncoder::new(vec![], Default::default()));
        for (path, text) in [&[("package.json", &*manifest.to_string())], files].concat() {
            let (mut header, path) = (tar::Header::new_ustar(), format!("package/{path}"));
            header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
            header.set_size(text.len() as u64);
            header.set_mode(0o600);
            header.set_uid(501);
            header.set_gid(20);
            header.set_mtime(1);
            header.set_cksum();
            tar.append(&header, text.as_bytes()).unwrap();
        }
        let tarball = tar.into_inner().unwrap().finish().unwrap();
        let integrity = format!("sha512-{}", BASE64_STANDARD.encode(Sha512::digest(&tarball)));
        let path = format!("{name}/-/{}-{version}.tgz", name.rsplit('/').next().unwrap());
        let address = format!("{}/{path}", self.site.url());
        manifest["dist"] = json!({ "integrity": integrity, "tarball": address });

        let mut files = self.files.lock().unwrap();
        let earlier = files.get(name).map(|bytes| serde_json::from_slice(bytes).unwrap());
        let mut document: Value = earlier.unwrap_or(json!({ "name": name }));
        document["versions"][version] = manifest;
        document["dist-tags"]["latest"] = version.into();
        files.extend([(path, tarball), (name.into(), document.to_string().into())]);
        integrity
    }

    fn replace(&self, path: &str, bytes: &[u8]) {
        assert!(self.files.lock().unwrap().insert(path.into(), bytes.into()).is_some());
    }

    /// A project on a stand-in for Debian, with `nodes` in its image.
    fn project(&self, nodes: &str) -> Project {
        let mut project = Project::tool();
        project.set("ENVC_SOURCE_NPM", self.site.url());
        project.ask_for_more("tool", nodes);
        project
    }
}
