//! The file server: a vhost-user back end for virtio-fs.
//!
//! Its root is the launcher's tree of mounts, and it has only the rights of a container's guest.
//! So the host's kernel holds what is read-only, hidden or protected, whoever is root in the VM.

use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::UnixListener;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use envc_sandbox::{GUEST_ROOT, jail};
use fuse_backend_rs::api::server::Server;
use fuse_backend_rs::passthrough::{Config, PassthroughFs};
use fuse_backend_rs::transport::{Reader, VirtioFsWriter};
use vhost::vhost_user::message::{VhostUserProtocolFeatures, VhostUserVirtioFeatures};
use vhost_user_backend::{VhostUserBackend, VhostUserDaemon, VringMutex, VringT};
use virtio_queue::QueueT;
use vm_memory::{Address, Bytes, GuestAddressSpace, GuestMemoryAtomic, GuestMemoryMmap};
use vmm_sys_util::epoll::EventSet;

use super::reads::Reads;
use crate::guest_init::audit::{self, Observer};
use crate::{FAILED, MonitorPlan, locked};

pub(crate) const NAME: &str = "envc-files";
pub(crate) const QUEUE_SIZE: usize = 1024;
const VERSION_1: u64 = 1 << 32;
const INDIRECT_DESCRIPTORS: u64 = 1 << 28;
/// How long the guest may miss a change that the host makes.
const CACHE_TIME: Duration = Duration::from_secs(1);
const LONGEST_FORGETTING: Duration = Duration::from_secs(3);
/// Where a request's header has the caller's uid and gid.
const CALLER: std::ops::Range<u32> = 24..32;

type Memory = GuestMemoryAtomic<GuestMemoryMmap>;

struct Files {
    server: Server<Arc<PassthroughFs>>,
    reads: Reads,
    memory: Mutex<Memory>,
    most_descriptors: u64,
}

/// Standard input is the socket that QEMU connects to. Each byte of standard output asks for the
/// guest to forget some files.
pub(crate) fn main() -> i32 {
    let Err(error) = serve() else { return 0 };
    _ = writeln!(io::stderr(), "the file server failed: {error}");
    FAILED
}

fn serve() -> io::Result<()> {
    let MonitorPlan { vm, guest, .. } = crate::monitor::read_plan()?;
    let has_own_ids = vm.is_some_and(|vm| vm.has_own_ids);
    let listener = UnixListener::from(io::stdin().as_fd().try_clone_to_owned()?);
    let most_descriptors = envc_sandbox::raise_descriptor_limit();
    let log = audit::connect(Observer::Host)?;
    if !has_own_ids {
        envc_sandbox::appear_as(guest.ids)?;
    }
    jail::separate()?;
    // The server keeps a folder of `/proc` open. A mount that is made here comes loose from the
    // host's tree with the rest, so `..` from that folder leads nowhere.
    for path in ["/proc", GUEST_ROOT] {
        rustix::mount::mount_bind_recursive(path, path)?;
    }
    let config =
        Config { attr_timeout: CACHE_TIME, entry_timeout: CACHE_TIME, ..Config::default() };
    let served = Arc::new(PassthroughFs::new(config)?);
    let (server, reads) = (Server::new(served.clone()), Reads::new(served, guest.watched, log));
    std::env::set_current_dir(GUEST_ROOT)?;
    jail::leave_host()?;
    jail::restrict(has_own_ids.then_some(guest.ids))?;

    let memory = Memory::new(GuestMemoryMmap::new());
    let files = Files { server, reads, memory: memory.clone().into(), most_descriptors };
    let failed = |error: vhost_user_backend::Error| io::Error::other(error.to_string());
    let mut daemon = VhostUserDaemon::new(NAME.into(), Arc::new(files), memory).map_err(failed)?;
    daemon.start(&mut listener.into()).map_err(failed)?;
    // It ends when QEMU does, and its other threads would be waited for.
    _ = daemon.wait();
    std::process::exit(0)
}

impl Files {
    /// False if there was no request.
    fn answer_next(&self, ring: &VringMutex) -> io::Result<bool> {
        let memory = locked(&self.memory).memory();
        let next = ring.get_mut().get_queue_mut().pop_descriptor_chain(memory.clone());
        let Some(request) = next else { return Ok(false) };
        // For any caller but root the library would switch ids, and this process has only one.
        let header = request.clone().next().filter(|first| first.len() >= CALLER.end);
        if let Some(caller) = header.and_then(|first| first.addr().checked_add(CALLER.start.into()))
        {
            _ = memory.write_obj(0_u64, caller);
        }
        let answer = || {
            let reader = Reader::from_descriptor_chain(&*memory, request.clone()).ok()?;
            let writer = VirtioFsWriter::new(&*memory, request.clone()).ok()?;
            self.server.handle_message(reader, writer.into(), None, Some(&self.reads)).ok()
        };
        let length = answer().unwrap_or(0) as u32;
        ring.add_used(request.head_index(), length).map_err(io::Error::other)?;
        ring.signal_used_queue()?;
        Ok(true)
    }

    /// Each file that the guest remembers holds a descriptor here. Running out would cut a listing
    /// short with no error, so all else waits while the guest forgets.
    fn mind_descriptors(&self, urgent: &VringMutex) -> io::Result<()> {
        let is_short = || {
            let lowest_free = rustix::io::dup(io::stdin()).map(|free| free.as_raw_fd() as u64);
            !lowest_free.is_ok_and(|number| number < self.most_descriptors / 4 * 3)
        };
        if !is_short() {
            return Ok(());
        }
        rustix::io::write(io::stdout(), b"!")?;
        let asked = Instant::now();
        while is_short() && asked.elapsed() < LONGEST_FORGETTING {
            std::thread::sleep(Duration::from_millis(5));
            while self.answer_next(urgent)? {}
        }
        Ok(())
    }
}

impl VhostUserBackend for Files {
    type Bitmap = ();
    type Vring = VringMutex;

    /// One for urgent requests, and one for the rest.
    fn num_queues(&self) -> usize {
        2
    }

    fn max_queue_size(&self) -> usize {
        QUEUE_SIZE
    }

    fn features(&self) -> u64 {
        VERSION_1 | INDIRECT_DESCRIPTORS | VhostUserVirtioFeatures::PROTOCOL_FEATURES.bits()
    }

    fn protocol_features(&self) -> VhostUserProtocolFeatures {
        VhostUserProtocolFeatures::MQ
    }

    fn set_event_idx(&self, _: bool) {}

    fn update_memory(&self, memory: Memory) -> io::Result<()> {
        *locked(&self.memory) = memory;
        Ok(())
    }

    fn handle_event(
        &self,
        queue: u16,
        _: EventSet,
        rings: &[VringMutex],
        _: usize,
    ) -> io::Result<()> {
        let ring = rings.get(usize::from(queue)).ok_or(io::ErrorKind::InvalidInput)?;
        while self.answer_next(ring)? {
            self.mind_descriptors(&rings[0])?;
        }
        Ok(())
    }
}
