//! Many connections over one serial line. Each has a window of its own, so one that stalls holds
//! up no other, and the far end cannot make this one keep more than a bounded amount.

use std::collections::HashMap;
use std::io::{self, BufReader, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpStream};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::mpsc::{Receiver, SyncSender, TrySendError, sync_channel};
use std::sync::{Arc, Mutex};

use crate::frame::{CHUNK, Frame, pump};
use crate::{detach, locked};

/// The port that stands for the far end itself.
pub(crate) const PEER: u16 = 0;
/// In chunks.
const WINDOW: usize = 8;
const MOST_CONNECTIONS: usize = 1024;

const OPEN: u8 = 0;
const DATA: u8 = 1;
/// The sender has no more to send.
const END: u8 = 2;
/// The sender has passed on half a window.
const CREDIT: u8 = 3;
/// The sender takes no more.
const REFUSE: u8 = 4;
/// The sender is still there.
const PULSE: u8 = 5;

pub(crate) struct Tunnel {
    outgoing: SyncSender<Frame>,
    connections: Mutex<HashMap<u32, Connection>>,
    /// One end counts in even numbers, and the other in odd.
    next: AtomicU32,
}

struct Connection {
    incoming: Option<SyncSender<Vec<u8>>>,
    credit: Option<SyncSender<()>>,
}

type Queues = (Receiver<Vec<u8>>, Receiver<()>);

impl Tunnel {
    pub(crate) fn new(mut line: impl Write + Send + 'static, is_host: bool) -> Arc<Self> {
        let (outgoing, frames) = sync_channel::<Frame>(64);
        detach(move || frames.into_iter().try_for_each(|frame| frame.write(&mut line)));
        Arc::new(Self { outgoing, connections: Mutex::default(), next: u32::from(is_host).into() })
    }

    /// Lets the far end tell a line that is quiet from one that has broken.
    pub(crate) fn keep_alive(&self) {
        let outgoing = self.outgoing.clone();
        detach(move || {
            while outgoing.send(Frame::new(PULSE, 0, &[])).is_ok() {
                std::thread::sleep(std::time::Duration::from_secs(5));
            }
        });
    }

    /// Joins `socket` to what the far end has at `port`.
    pub(crate) fn open(self: &Arc<Self>, port: u16, socket: impl Into<OwnedFd>) {
        let (number, socket) = (self.next.fetch_add(2, Ordering::Relaxed), socket.into());
        let Some(queues) = self.register(number) else { return };
        self.send(OPEN, number, &port.to_le_bytes());
        let tunnel = self.clone();
        detach(move || tunnel.carry(number, Ok(socket), queues));
    }

    /// Joins each connection to a port of this loopback to the same port at the far end.
    pub(crate) fn forward(self: &Arc<Self>, port: u16) -> io::Result<()> {
        let (listener, tunnel) = (envc_sandbox::network::listen(port)?, self.clone());
        detach(move || {
            for socket in listener.incoming().flatten() {
                _ = socket.set_nodelay(true);
                tunnel.open(port, socket);
            }
        });
        Ok(())
    }

    /// Reads the line until it fails. The far end reaches `peer`, and `ports` of this loopback.
    pub(crate) fn serve(
        self: &Arc<Self>,
        line: impl Read,
        ports: Vec<u16>,
        peer: impl Fn() -> io::Result<UnixStream> + Send + Sync + 'static,
    ) -> io::Error {
        let connect = Arc::new(move |port| match port {
            Some(PEER) => peer().map(OwnedFd::from),
            Some(port) if ports.contains(&port) => {
                let socket = TcpStream::connect((Ipv4Addr::LOCALHOST, port))
                    .or_else(|_| TcpStream::connect(("::1", port)))?;
                socket.set_nodelay(true).map(|()| socket.into())
            }
            _ => Err(io::ErrorKind::ConnectionRefused.into()),
        });
        let mut line = BufReader::with_capacity(2 * CHUNK, line);
        // Nothing here waits but for the line, or two full lines would wait for each other.
        let mut take = || {
            let Frame { kind, number, payload } = Frame::read(&mut line, CHUNK)?;
            if kind != OPEN {
                return self.deliver(kind, number, payload);
            }
            let Some(queues) = self.register(number) else {
                _ = [END, REFUSE].map(|kind| self.outgoing.try_send(Frame::new(kind, number, &[])));
                return Ok(());
            };
            let (tunnel, connect) = (self.clone(), connect.clone());
            let port = payload.try_into().ok().map(u16::from_le_bytes);
            detach(move || tunnel.carry(number, connect(port), queues));
            Ok(())
        };
        let error = loop {
            if let Err(error) = take() {
                break error;
            }
        };
        locked(&self.connections).clear();
        error
    }

    fn deliver(&self, kind: u8, number: u32, payload: Vec<u8>) -> io::Result<()> {
        let mut connections = locked(&self.connections);
        let Some(Connection { incoming, credit }) = connections.get_mut(&number) else {
            return Ok(());
        };
        match kind {
            DATA => {
                if let Some(Err(TrySendError::Full(_))) =
                    incoming.as_ref().map(|to| to.try_send(payload))
                {
                    return Err(io::Error::other("it sent more than its window"));
                }
            }
            PULSE => {}
            END => *incoming = None,
            CREDIT => {
                credit.iter().for_each(|to| (0..WINDOW / 2).for_each(|_| _ = to.try_send(())))
            }
            _ => *credit = None,
        }
        Ok(())
    }

    /// `None` if there are too many, or the number is taken.
    fn register(&self, number: u32) -> Option<Queues> {
        let mut connections = locked(&self.connections);
        if connections.len() >= MOST_CONNECTIONS || connections.contains_key(&number) {
            return None;
        }
        let ((incoming, chunks), (credit, turns)) = (sync_channel(WINDOW), sync_channel(WINDOW));
        (0..WINDOW).for_each(|_| _ = credit.try_send(()));
        connections.insert(number, Connection { incoming: Some(incoming), credit: Some(credit) });
        Some((chunks, turns))
    }

    fn carry(&self, number: u32, socket: io::Result<OwnedFd>, (chunks, turns): Queues) {
        // Reading, writing and shutting down are the same calls for every kind of socket.
        match socket.map(UnixStream::from) {
            Ok(socket) => std::thread::scope(|threads| {
                let socket = &socket;
                let inward = move || self.carry_in(number, socket, chunks);
                if std::thread::Builder::new().spawn_scoped(threads, inward).is_ok() {
                    self.carry_out(number, socket, &turns);
                }
                self.send(END, number, &[]);
            }),
            Err(_) => [END, REFUSE].into_iter().for_each(|kind| self.send(kind, number, &[])),
        }
        locked(&self.connections).remove(&number);
    }

    fn carry_out(&self, number: u32, socket: &UnixStream, turns: &Receiver<()>) {
        _ = pump(socket, |chunk| {
            turns.recv().map(|()| self.send(DATA, number, chunk)).map_err(io::Error::other)
        });
    }

    fn carry_in(&self, number: u32, mut socket: &UnixStream, chunks: Receiver<Vec<u8>>) {
        for (count, chunk) in (1..).zip(chunks) {
            if socket.write_all(&chunk).is_err() {
                return self.send(REFUSE, number, &[]);
            }
            if count % (WINDOW / 2) == 0 {
                self.send(CREDIT, number, &[]);
            }
        }
        _ = socket.shutdown(Shutdown::Write);
    }

    fn send(&self, kind: u8, number: u32, payload: &[u8]) {
        // This fails only once the line has.
        _ = self.outgoing.send(Frame::new(kind, number, payload));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The near end of a tunnel whose far end echoes.
    fn echoing() -> Arc<Tunnel> {
        let echo = || {
            let (ours, theirs) = UnixStream::pair()?;
            detach(move || io::copy(&mut &ours, &mut &ours));
            Ok(theirs)
        };
        let lines = <[UnixStream; 2]>::from(UnixStream::pair().unwrap());
        let mut ends = lines.into_iter().zip([false, true]).map(|(line, is_host)| {
            let tunnel = Tunnel::new(line.try_clone().unwrap(), is_host);
            let served = tunnel.clone();
            detach(move || served.serve(line, Vec::new(), echo));
            tunnel
        });
        ends.next().and(ends.next()).unwrap()
    }

    fn connect(tunnel: &Arc<Tunnel>, port: u16) -> UnixStream {
        let (ours, theirs) = UnixStream::pair().unwrap();
        tunnel.open(port, theirs);
        ours
    }

    #[test]
    fn a_stalled_connection_holds_up_no_other() {
        let (tunnel, text) = (echoing(), "0123456789".repeat(400_000));
        let [_stalled, live] = [(); 2].map(|()| {
            let socket = connect(&tunnel, PEER);
            let (mut writer, text) = (socket.try_clone().unwrap(), text.clone());
            detach(move || writer.write_all(text.as_bytes()).and(writer.shutdown(Shutdown::Write)));
            socket
        });
        assert!(io::read_to_string(live).unwrap() == text);
    }

    #[test]
    fn a_port_that_was_not_offered_is_not_reached() {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let socket = connect(&echoing(), listener.local_addr().unwrap().port());
        assert_eq!(io::read_to_string(socket).unwrap(), "");
        listener.set_nonblocking(true).unwrap();
        assert_eq!(listener.accept().unwrap_err().kind(), io::ErrorKind::WouldBlock);
    }

    #[test]
    fn a_far_end_that_ignores_the_limits_is_cut_off() {
        let served = |frames: Vec<Frame>| {
            let mut line = Vec::new();
            frames.iter().for_each(|frame| frame.write(&mut line).unwrap());
            let (never_read, socket) = UnixStream::pair().unwrap();
            let error = Tunnel::new(io::sink(), true)
                .serve(&line[..], Vec::new(), move || socket.try_clone());
            drop(never_read);
            error.to_string()
        };
        let flood = (0..200).map(|_| Frame::new(DATA, 0, &[0; CHUNK]));
        let flood = [Frame::new(OPEN, 0, &PEER.to_le_bytes())].into_iter().chain(flood);
        assert_eq!(served(flood.collect()), "it sent more than its window");
        assert_eq!(served(vec![Frame::new(DATA, 0, &[0; CHUNK + 1])]), "a message is too large");
    }
}
