//! How another envc command reaches a task while it runs. The socket is in the task's folder, which
//! only the user can enter and no guest has.

pub mod allow;
pub mod work;

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::AsRawFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use envc_error::{Context, Error, Result};
use envc_gateway::Gateway;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::log::Log;
use crate::runtime::remote::Mirror;
use crate::supervise::Supervisor;
use crate::{Task, TaskOptions, disk};

const SOCKET: &str = "control";
/// Requests are answered in turn, so a client that says nothing must not keep its place.
const CLIENT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Serialize, Deserialize)]
pub enum Request {
    Allow(allow::Request),
    Work(work::Request),
    /// Ends the task as SIGTERM does.
    Stop,
}

/// A task whose guest is running, as a request finds it.
pub(crate) struct Live<'a> {
    pub task: &'a mut Task,
    pub options: &'a TaskOptions<'a>,
    pub gateway: &'a Gateway,
    pub log: &'a Log,
    /// If the guest has a copy of the clone.
    pub mirror: Option<Arc<Mirror>>,
}

/// Sends `request` to the envc that runs `task`, and waits for the answer.
pub fn ask<T: DeserializeOwned>(task: &Task, request: &Request) -> Result<T> {
    let name = &task.record.name;
    let Ok(mut stream) = at_socket(&task.folder, SOCKET, UnixStream::connect) else {
        return Err(not_running(name));
    };
    let mut exchange = || {
        stream.write_all(&serde_json::to_vec(request)?)?;
        stream.shutdown(Shutdown::Write)?;
        let mut answer = Vec::new();
        stream.read_to_end(&mut answer)?;
        io::Result::Ok(serde_json::from_slice(&answer)?)
    };
    exchange().map_err(|cause| {
        Error::outside(format!("the task `{name}` did not answer: {cause}"))
            .help("it may have just ended; `envc ls` shows its state")
    })?
}

pub(crate) fn not_running(name: &str) -> Error {
    Error::input(format!("the task `{name}` is not running"))
        .help(format!("`envc run --resume --task {name}` starts it again"))
}

/// Binds or connects by way of the open folder, since a socket's path can have only 107 bytes.
pub(crate) fn at_socket<T>(
    folder: &Path,
    name: &str,
    open: impl FnOnce(PathBuf) -> io::Result<T>,
) -> io::Result<T> {
    let folder = File::open(folder)?;
    open(format!("/proc/self/fd/{}/{name}", folder.as_raw_fd()).into())
}

/// The socket of one run of a task. Requests wait in it until they are served.
pub(crate) struct Control {
    listener: UnixListener,
    path: PathBuf,
}

impl Control {
    pub(crate) fn open(folder: &Path) -> Result<Self> {
        let path = folder.join(SOCKET);
        let listener =
            disk::remove(&path).and_then(|()| at_socket(folder, SOCKET, UnixListener::bind));
        Ok(Self { listener: listener.could_not("listen for commands to the task")?, path })
    }

    /// Answers requests until `wait` returns, and finishes the one that is under way.
    pub(crate) fn serve_while<T>(
        self,
        mut live: Live,
        supervisor: &Supervisor,
        wait: impl FnOnce() -> T,
    ) -> T {
        let (stop, listener) = (supervisor.stopper(), &self.listener);
        std::thread::scope(|scope| {
            scope.spawn(move || {
                for client in listener.incoming().map_while(io::Result::ok) {
                    // A client that has gone needs no answer.
                    _ = answer(&client, &mut live, &stop);
                }
            });
            let result = wait();
            // This wakes `accept`, and cannot fail on a listening socket.
            _ = rustix::net::shutdown(listener, rustix::net::Shutdown::Both);
            result
        })
    }
}

impl Drop for Control {
    fn drop(&mut self) {
        _ = disk::remove(&self.path);
    }
}

fn answer(mut client: &UnixStream, live: &mut Live, stop: &dyn Fn()) -> io::Result<()> {
    client.set_read_timeout(Some(CLIENT_TIMEOUT))?;
    client.set_write_timeout(Some(CLIENT_TIMEOUT))?;
    let answer = match serde_json::from_reader(io::BufReader::new(client))? {
        Request::Allow(request) => serde_json::to_vec(&allow::answer(request, live)),
        Request::Work(request) => serde_json::to_vec(&work::answer(request, live)),
        Request::Stop => {
            stop();
            serde_json::to_vec(&Ok::<(), Error>(()))
        }
    };
    client.write_all(&answer?)
}
