//! Writes to the log what the gateway and the seccomp listeners see.

use std::collections::HashSet;
use std::io;
use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::mpsc::Sender;
use std::sync::{Arc, Mutex};

use envc_error::{Error, Result};
use envc_gateway::{ConnectCheck, EventKind, Gateway, Masker, Observer};
use envc_sandbox::limits::{Reached, Watch};
use envc_sandbox::{Seen, UNSEEN, Watched, locked};

use super::{Event, Supervisor};
use crate::host_plan::HostPlan;
use crate::log::{Entry, Kind, Log};
use crate::logins::Tokens;

pub(crate) struct Auditor {
    log: Arc<Log>,
    masker: Masker,
    login_tokens: Arc<Tokens>,
    records_commands: bool,
    records_connections: bool,
    connect_check: ConnectCheck,
    watched: Watched,
    read: Mutex<HashSet<PathBuf>>,
    has_started: AtomicBool,
    is_blind: AtomicBool,
    refused: AtomicUsize,
    alarm: Sender<Event>,
    watch: Arc<Watch>,
}

impl Supervisor {
    pub(crate) fn auditor(
        &self,
        log: &Arc<Log>,
        gateway: &Gateway,
        plan: &HostPlan,
        watched: &[PathBuf],
        watch: &Arc<Watch>,
        login_tokens: Arc<Tokens>,
    ) -> Arc<Auditor> {
        let (read, has_started, is_blind, refused) = Default::default();
        let gateway_port = crate::guest::own_ports(plan).1.connections;
        Arc::new(Auditor {
            log: log.clone(),
            masker: gateway.masker(),
            login_tokens,
            connect_check: gateway.connect_check(),
            records_commands: plan.records_commands,
            records_connections: plan.records_connections,
            watched: Watched { folders: watched.into(), gateway_port, is_confined: true },
            read,
            has_started,
            is_blind,
            refused,
            alarm: self.sender.clone(),
            watch: watch.clone(),
        })
    }
}

impl Auditor {
    pub(crate) fn has_started(&self) -> bool {
        self.has_started.load(Ordering::SeqCst)
    }

    /// Fails if the task was kept from starting, because its log would have named nothing.
    pub(crate) fn check_sight(&self) -> Result<()> {
        if !self.is_blind.load(Ordering::SeqCst) {
            return Ok(());
        }
        Err(Error::outside("target-cannot-enforce: this machine does not let envc read the guest's calls, so it cannot log them")
            .help("AppArmor, SELinux or `kernel.yama.ptrace_scope` forbids ptrace; look for a denial in the kernel's log, or use another runtime"))
    }

    pub(crate) fn refused_connections(&self) -> usize {
        self.refused.load(Ordering::SeqCst)
    }

    /// The runtime connects once for the guest and once for each `envc exec`.
    pub(crate) fn listen(self: &Arc<Self>, socket: UnixListener, is_monitored: bool) {
        let auditor = self.clone();
        std::thread::spawn(move || {
            for connection in socket.incoming().map_while(io::Result::ok) {
                let auditor = auditor.clone();
                std::thread::spawn(move || {
                    if is_monitored {
                        // A guest that stops reporting can start nothing more.
                        _ = envc_monitor::hear(&connection, &|seen, by| auditor.saw(seen, by));
                    } else if let Err(cause) =
                        envc_sandbox::watch(&connection, &auditor.watched, &|seen| {
                            auditor.saw(seen, "host")
                        })
                    {
                        _ = auditor.alarm.send(Event::LogFailed(cause));
                    }
                });
            }
        });
    }

    fn saw(self: &Arc<Self>, seen: Seen, observer: &str) -> bool {
        let entry = |kind, path: &PathBuf| {
            let mut entry = Entry::new(kind, path.display().to_string(), true);
            entry.observer = observer.into();
            entry
        };
        match seen {
            Seen::Exec { program, arguments } => {
                // The first program is envc's own choice, so only the machine can hide it.
                let is_hidden =
                    !self.has_started() && program.to_string_lossy().starts_with(UNSEEN);
                self.is_blind.fetch_or(is_hidden, Ordering::SeqCst);
                if self.is_blind.load(Ordering::SeqCst) {
                    return false;
                }
                if !self.has_started.swap(true, Ordering::SeqCst) {
                    _ = self.alarm.send(Event::Started);
                }
                // An engine's processes take too long to find.
                if observer == "host" {
                    self.raise(self.watch.count_processes());
                }
                let mut entry = entry(Kind::Exec, &program);
                entry.arguments = arguments;
                !self.records_commands || self.record(entry)
            }
            Seen::Connect(address) => self.connect_check.admits(address, self.observer()),
            Seen::Refused(resource) => {
                self.raise(self.watch.note_refusal(resource));
                true
            }
            Seen::Read(path) => {
                let is_first = locked(&self.read).insert(path.clone());
                !is_first || self.record(entry(Kind::Read, &path))
            }
        }
    }

    fn raise(&self, reached: Option<Reached>) {
        reached.into_iter().for_each(|it| _ = self.alarm.send(Event::Reached(it)));
    }

    pub(crate) fn observer(self: &Arc<Self>) -> Observer {
        let auditor = self.clone();
        Arc::new(move |event| auditor.passed(event))
    }

    fn passed(&self, event: envc_gateway::Event) -> bool {
        let is_connection = matches!(event.kind, EventKind::Connect | EventKind::Failure);
        self.refused.fetch_add(usize::from(is_connection && !event.allowed), Ordering::SeqCst);
        (is_connection && !self.records_connections) || self.record(event.into())
    }

    fn record(&self, mut entry: Entry) -> bool {
        let texts = [&mut entry.target, &mut entry.detail]
            .into_iter()
            .chain(&mut entry.arguments)
            .chain(&mut entry.suggestion);
        texts.for_each(|text| *text = self.masked(text));
        self.log.record(entry).map_err(|cause| self.alarm.send(Event::LogFailed(cause))).is_ok()
    }

    /// The task's own credentials, and whatever else has the form of a token.
    pub(crate) fn masked(&self, text: &str) -> String {
        let mut text = self.masker.mask(&self.login_tokens.mask(text));
        let mut found: Vec<_> =
            envc_facts::secrets::find(&text).into_iter().map(|secret| secret.range).collect();
        found.sort_by_key(|range| std::cmp::Reverse(range.start));
        let mut limit = text.len();
        for range in found {
            text.replace_range(range.start..range.end.min(limit), "********");
            limit = range.start;
        }
        text
    }
}
