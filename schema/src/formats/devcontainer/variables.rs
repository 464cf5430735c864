//! The `${…}` variables of devcontainer.json.

use std::rc::Rc;

use crate::formats::mounts::guest_path;
use crate::formats::reader::{File, FileReader};
use crate::formats::text::Text;
use crate::formats::tree::Node;
use crate::model::HostPath;

/// The folder that is opened, as the host and the guest see it.
pub(super) struct Folders {
    pub local: Rc<HostPath>,
    /// Where the repository is bound unless `workspaceMount` says otherwise.
    pub repository_in_guest: String,
    name: String,
    in_guest: String,
}

/// Where a string is used, which decides how the opened folder is spelled in it.
#[derive(Clone, Copy)]
pub(super) enum Use {
    Setting,
    /// It runs in that folder.
    HostCommand,
}

impl Folders {
    pub(super) fn new(file: &File, root: &Node, reader: &FileReader) -> Self {
        let mut local = file.folder();
        if let Some(at) = local.parts.iter().rposition(|part| part == ".devcontainer") {
            local.parts.truncate(at);
        }
        let repository =
            reader.loader.repository.root.file_name().unwrap_or_default().to_string_lossy();
        let repository_in_guest = guest_path(&format!("workspaces/{repository}"));
        let in_guest = if super::uses_compose(root) {
            "/".into()
        } else {
            guest_path(&format!("{repository_in_guest}/{}", local.parts.join("/")))
        };
        let name = local.parts.last().cloned().unwrap_or_else(|| repository.into());
        let mut folders = Self { local: Rc::new(local), repository_in_guest, name, in_guest };
        // No path is longer, and it is repeated wherever a variable names it.
        if let Some(written) = root.string("workspaceFolder").filter(|path| path.len() <= 4096) {
            folders.in_guest = folders.text(&written, Use::Setting).symbolic();
        }
        folders
    }

    pub(super) fn substitute(
        &self,
        node: &Node,
        place: Use,
        reader: &mut FileReader,
    ) -> Option<Node> {
        node.map_text(&mut |written, span| {
            reader.spend(written.matches("${").count() * self.in_guest.len(), span)?;
            Some(self.text(written, place))
        })
    }

    fn text(&self, mut rest: &str, place: Use) -> Text {
        let (mut text, mut follows_home) = (Text::default(), false);
        text.base = Some(self.local.clone());
        while let Some((before, after)) = rest.split_once("${")
            && let Some((reference, next)) = after.split_once('}')
        {
            text.push_str(before);
            rest = next;
            let mut parts = reference.split(':');
            let (kind, name) = (parts.next().unwrap_or_default(), parts.next());
            let is_home =
                matches!((kind, name), ("localEnv" | "env", Some("HOME" | "USERPROFILE")));
            // Each host sets one of the two, so side by side they are one home.
            let is_repeat = std::mem::replace(&mut follows_home, is_home) && before.is_empty();
            match (kind, name, place) {
                _ if is_home && is_repeat => {}
                _ if is_home => text.push_str("${HOME}"),
                ("localEnv" | "env", Some("PWD"), _) => text.push_str("${PWD}"),
                // The reference CLI ends a default at its first colon.
                ("localEnv" | "env", Some(name), _) => match parts.next() {
                    Some(default) => {
                        text.push_str(default);
                        text.reads.push(name.into());
                    }
                    None => text.push(Text::unset(name)),
                },
                ("localWorkspaceFolder", _, Use::HostCommand) => text.push_str("."),
                ("localWorkspaceFolder", ..) => {
                    text.push_str("${PWD}");
                    self.local.parts.iter().for_each(|part| text.push_str(&format!("/{part}")));
                }
                ("localWorkspaceFolderBasename", ..) => text.push_str(&self.name),
                ("containerWorkspaceFolder", ..) => text.push_str(&self.in_guest),
                ("containerWorkspaceFolderBasename", ..) => {
                    let name = self.in_guest.rsplit('/').find(|part| !part.is_empty());
                    text.push_str(name.unwrap_or_default());
                }
                _ => text.push_str(&format!("${{{reference}}}")),
            }
            text.is_per_project |= kind == "devcontainerId" || kind.ends_with("FolderBasename");
        }
        text.push_str(rest);
        text
    }
}
