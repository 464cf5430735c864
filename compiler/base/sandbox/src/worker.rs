//! The worker process, and its one line of JSON each way over a socket.

use std::io::{self, BufReader};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::Child;

use envc_error::{Context, Error, Result};
use rustix::fs::Mode;
use rustix::process::Signal;
use rustix::thread::UnshareFlags;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::IdMap;
use crate::channel::{receive_descriptors, receive_line, send_descriptors, send_line};
use crate::diagnose::{During, SetupStep};
use crate::limits::{Limits, cgroup};

pub(crate) const NAME: &str = "envc-worker";

/// Hands `job` to the function given to [`crate::become_helper_if_asked`], in a process that is
/// root in a new user namespace, with real ids if the machine gives any.
pub fn in_user_namespace<Done: DeserializeOwned>(job: &impl Serialize) -> Result<Done> {
    serving(job, None, &mut |_, _| {})
}

/// Like [`in_user_namespace`], and `serve` gets each socket that the job gives to [`pass_out`].
/// `limits` are those of its commands, if it runs any.
pub fn serving<Done: DeserializeOwned>(
    job: &impl Serialize,
    limits: Option<&Limits>,
    serve: &mut (dyn FnMut(usize, OwnedFd) + Send),
) -> Result<Done> {
    let (worker, map) = match IdMap::full().map(mapped) {
        Some(Ok(ready)) => ready,
        _ => mapped(IdMap::single())?,
    };
    if let Some(limits) = limits {
        cgroup::provide_for(limits, worker.child.id());
    }
    let passing = worker.passing.try_clone().could_not("start the build's worker process")?;
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while let Ok((number, mut sockets)) = receive_descriptors(&passing)
                && let (Ok(number), Some(socket)) = (serde_json::from_slice(&number), sockets.pop())
            {
                serve(number, socket);
            }
        });
        worker.run(&map, job)
    })
}

/// In a worker: hands a socket to envc, under a number that both know.
pub fn pass_out(number: usize, socket: OwnedFd) -> Result<()> {
    send_descriptors(io::stdout(), number.to_string().as_bytes(), &[socket.as_fd()])
        .could_not("reach the gateway")
}

fn mapped(map: IdMap) -> Result<(Worker, IdMap)> {
    let worker = Worker::start()?;
    map.apply(worker.child.id()).during(SetupStep::IdMap)?;
    Ok((worker, map))
}

struct Worker {
    child: Child,
    channel: BufReader<UnixStream>,
    /// The other end is its standard output.
    passing: UnixStream,
}

impl Worker {
    fn start() -> Result<Self> {
        let start = || {
            let (ours, theirs) = UnixStream::pair()?;
            let (passing, their_passing) = UnixStream::pair()?;
            let mut command = crate::helper(NAME);
            command.stdin(OwnedFd::from(theirs)).stdout(OwnedFd::from(their_passing));
            io::Result::Ok(Self { child: command.spawn()?, channel: BufReader::new(ours), passing })
        };
        let mut worker = start().could_not("start the build's worker process")?;
        worker.answer::<()>().map(|()| worker)
    }

    fn run<Done: DeserializeOwned>(mut self, map: &IdMap, job: &impl Serialize) -> Result<Done> {
        send_line(self.channel.get_ref(), &(map, job)).could_not("start the build's worker")?;
        tracing::debug!(ids = ?map.kind, "waiting for the build's worker process");
        self.answer()
    }

    fn answer<T: DeserializeOwned>(&mut self) -> Result<T> {
        receive_line::<Result<T>>(&mut self.channel).unwrap_or_else(|| {
            let status = self.child.wait().map(|status| status.to_string()).unwrap_or_default();
            Err(Error::outside(format!("the build's worker process died ({status})"))
                .help("if it ran out of memory, free some and run the command again"))
        })
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let _ = self.passing.shutdown(std::net::Shutdown::Both);
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub(crate) fn main<Job: DeserializeOwned, Done: Serialize>(
    work: fn(Job, &IdMap) -> Result<Done>,
) -> ! {
    let serve = || {
        let channel = UnixStream::from(io::stdin().as_fd().try_clone_to_owned().ok()?);
        send_line(&channel, &enter()).ok()?;
        let (map, job) = receive_line(&mut BufReader::new(&channel))?;
        send_line(&channel, &work(job, &map)).ok()
    };
    std::process::exit(i32::from(serve().is_none()))
}

fn enter() -> Result<()> {
    crate::unshare(UnshareFlags::NEWUSER).during(SetupStep::UserNamespace)?;
    // If envc died before this, reading the job fails.
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL))
        .during(SetupStep::UserNamespace)?;
    rustix::process::umask(Mode::from_raw_mode(0o022));
    // Each recorded owner holds a descriptor.
    crate::raise_descriptor_limit();
    Ok(())
}
