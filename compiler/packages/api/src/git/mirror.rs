//! Shallow repositories in the image, and the settings that send the image's git to them.

use std::collections::BTreeSet;
use std::io;
use std::path::Path;

use envc_error::{Context, Result};
use envc_image::{Entry, Kind, Tree};

use super::remote::Remote;
use super::snapshot::Snapshot;
use super::{GitSource, checkout};

const MIRRORS: &str = "/opt/git";
const GIT_SETTINGS: &str = "/etc/gitconfig";
const REPOSITORY_SETTINGS: &str =
    "[core]\n\tbare = true\n[uploadpack]\n\tallowAnySHA1InWant = true\n\tallowFilter = true\n";

/// Lets any client that runs git get these commits and their submodules with no network.
///
/// A repository has only the commits that were asked for, in this call or an earlier one, with no
/// history and no tag. Each is on a branch `envc-COMMIT`, and `HEAD` is the first.
pub fn mirror(sources: &[GitSource], tree: &mut Tree) -> Result<()> {
    let mut settings = text(tree, GIT_SETTINGS)?;
    for source in BTreeSet::from_iter(sources) {
        for checkout in checkout::with_submodules(source, tree.fetcher())? {
            let remote = &checkout.snapshot.remote;
            let stem = format!("{MIRRORS}/{}/{}", remote.host, remote.name().replace('%', "+"));
            add_commit(&checkout.snapshot, &format!("{stem}.git"), tree)?;
            for section in redirection(remote, &stem) {
                if !settings.contains(&section) {
                    let is_ended = settings.is_empty() || settings.ends_with('\n');
                    settings += if is_ended { "" } else { "\n" };
                    settings += &section;
                }
            }
        }
    }
    if sources.is_empty() { Ok(()) } else { tree.write(GIT_SETTINGS, settings) }
}

fn add_commit(snapshot: &Snapshot, folder: &str, tree: &Tree) -> Result<()> {
    let write = |name: &str, bytes: &[u8]| {
        let kind = Kind::File { size: bytes.len() as u64 };
        tree.place(folder, &Entry::new(Path::new(folder).join(name), kind), bytes)
    };
    for (id, object) in &snapshot.objects {
        let name = format!("objects/{}/{}", &id[..2], &id[2..]);
        if tree.file(Path::new(folder).join(&name)).is_none() {
            write(&name, &loose_object(&object.kind, &snapshot.read(id)?))?;
        }
    }
    let commit = &snapshot.commit;
    write(&format!("refs/heads/envc-{commit}"), format!("{commit}\n").as_bytes())?;
    let shallow = text(tree, &format!("{folder}/shallow"))?;
    if shallow.is_empty() {
        write("HEAD", format!("ref: refs/heads/envc-{commit}\n").as_bytes())?;
        write("config", REPOSITORY_SETTINGS.as_bytes())?;
    }
    if shallow.contains(commit) {
        return Ok(());
    }
    write("shallow", format!("{shallow}{commit}\n").as_bytes())
}

/// git adds `.git` to a path that lacks it, so one rule serves an address with and without it.
fn redirection(remote: &Remote, stem: &str) -> Vec<String> {
    let mut sections = vec![format!("[safe]\n\tdirectory = {stem}.git\n")];
    for spelling in remote.spellings() {
        // A rule matches the start of an address, and must leave `NAME-other` where it is.
        let others = ['-', '_'].map(|next| format!("{spelling}{next}"));
        let others = others.map(|start| format!("[url \"{start}\"]\n\tinsteadOf = {start}\n"));
        sections.push(format!("[url \"file://{stem}\"]\n\tinsteadOf = {spelling}\n"));
        sections.extend(others);
    }
    sections
}

/// A zlib stream of uncompressed blocks. A compressor's output would change with its version, and
/// the layer is compressed anyway.
pub(super) fn loose_object(kind: &str, content: &[u8]) -> Vec<u8> {
    let plain = [format!("{kind} {}\0", content.len()).as_bytes(), content].concat();
    let (mut stream, mut blocks) = (vec![0x78, 0x01], plain.chunks(0xffff).peekable());
    while let Some(block) = blocks.next() {
        let size = block.len() as u16;
        stream.push(u8::from(blocks.peek().is_none()));
        stream.extend([size, !size].map(u16::to_le_bytes).concat());
        stream.extend(block);
    }
    let (low, high) = plain.iter().fold((1_u32, 0_u32), |(low, high), byte| {
        let low = (low + u32::from(*byte)) % 65521;
        (low, (high + low) % 65521)
    });
    stream.extend(((high << 16) | low).to_be_bytes());
    stream
}

/// Empty if the image has no such file.
fn text(tree: &Tree, path: &str) -> Result<String> {
    let text = tree.file(path).map(io::read_to_string).transpose();
    Ok(text.could_not(format_args!("read {path} in the image"))?.unwrap_or_default())
}
