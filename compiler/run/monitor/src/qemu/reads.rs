//! Reports each file whose content the file server is about to give a VM. So not even root in
//! the VM can read one unrecorded.

use std::collections::HashSet;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use envc_sandbox::Seen;
use fuse_backend_rs::abi::fuse_abi::{InHeader, Opcode, OutHeader};
use fuse_backend_rs::api::server::MetricsHook;
use fuse_backend_rs::passthrough::PassthroughFs;

use crate::guest_init::audit;
use crate::{FAILED, locked};

pub(super) struct Reads {
    files: Arc<PassthroughFs>,
    watched: Vec<PathBuf>,
    log: UnixStream,
    reported: Mutex<HashSet<PathBuf>>,
}

impl Reads {
    /// `log` is from [`audit::connect`].
    pub(super) fn new(files: Arc<PassthroughFs>, watched: Vec<PathBuf>, log: UnixStream) -> Self {
        Self { files, watched, log, reported: Mutex::default() }
    }

    fn name(&self, number: u64) -> Option<PathBuf> {
        match self.files.readlinkat_proc_file(number) {
            Ok(name) => self.watched.iter().any(|it| name.starts_with(it)).then_some(name),
            Err(_) => Some("(unseen: a path, by the VM)".into()),
        }
    }
}

/// It gets the server's own copy of each header, which the guest can no longer change.
impl MetricsHook for Reads {
    fn collect(&self, header: &InHeader) {
        if header.opcode != Opcode::Read as u32 || self.watched.is_empty() {
            return;
        }
        let Some(name) = self.name(header.nodeid) else { return };
        let mut reported = locked(&self.reported);
        if reported.insert(name.clone()) && !audit::report(&self.log, Seen::Read(name)) {
            // There is no way to refuse this one request. The monitor then ends the VM.
            std::process::exit(FAILED);
        }
    }

    fn release(&self, _: Option<&OutHeader>) {}
}
