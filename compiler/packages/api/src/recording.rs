//! Dependencies that envc learns by running the ecosystem's own client while it locks.

use envc_schema::model::HostAccess;
use envc_store::Digest;
use url::Url;

/// Names a file outside the workspace, in which a [`Recipe`] can leave a result.
pub const OUTPUT_VARIABLE: &str = "ENVC_OUTPUT";

/// Commands that download what a project needs. They run in the build's sandbox, on the image up to
/// its `dependencies`, with `allow registry=` for their ecosystem. What they change is thrown away.
#[derive(Default)]
pub struct Recipe {
    /// The files that decide the result, from the repository's root. The lock is stale when one
    /// changes, appears or goes, and also when `run`, the base or `conda` changes.
    pub inputs: Vec<String>,
    /// Whether the commands also need the repository's other files, which never make it stale. They
    /// are then in a git repository of one commit, which has the checkout's nearest tag.
    pub needs_all_files: bool,
    /// Where they start, from the repository's root.
    pub folder: String,
    /// These come before `run`, and only get its programs ready. They never make the lock stale.
    pub equip: Vec<String>,
    /// Each runs in its own `sh -e`, as root.
    pub run: Vec<String>,
    /// Other hosts that the project's files name, such as that of a git dependency.
    pub allow: Vec<HostAccess>,
}

/// What a [`Recipe`] did.
#[derive(Default)]
pub struct Recording {
    /// Each GET that was answered with 200, once, in the order of the addresses. One that asked
    /// for a range is not among them.
    pub downloads: Vec<RecordedDownload>,
    /// The content of the file that [`OUTPUT_VARIABLE`] names, if it was written.
    pub output: Vec<u8>,
}

/// Its body is in the store, with no content encoding.
pub struct RecordedDownload {
    /// What the client first asked for, before any redirect. It has no login.
    pub address: Url,
    /// If it is below one of `GuestAccess::sources`: that one's index, and the decoded rest of the
    /// path, with no `/` in front.
    pub within_source: Option<(usize, String)>,
    pub sha256: Digest,
    pub size: u64,
}
