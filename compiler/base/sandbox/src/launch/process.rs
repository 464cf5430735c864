//! The launcher's own process, and the one that joins it for `envc exec`.

use std::fs::{self, File};
use std::io::{self, BufReader, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::os::fd::{AsFd, FromRawFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::Command;

use envc_error::{Context, Error, Result};
use rustix::io::FdFlags;
use rustix::process::Pid;
use rustix::thread::{UnshareFlags, sched_getaffinity};

use super::{AUDIT_SOCKET, Launch, RUN_FOLDER, Root, STOP_NOW, helper, mounts};
use crate::diagnose::{During, SetupStep};
use crate::init::{close_inherited_descriptors, wait_for};
use crate::interrupt::{first_process_of_guest, interrupt_session};
use crate::limits::cgroup::OwnSteps;
use crate::limits::{limit_processes, processors};
use crate::network::{self, QueryRelay};
use crate::{FAILED, IdMap, channel, checked, unshare};

/// This file is in the run folder of a task that must keep to the launcher's processors.
const FIXED_PROCESSORS: &str = "fixed-processors";

pub(crate) fn main() -> ! {
    let passed: Vec<i32> = std::env::args().skip(1).filter_map(|text| text.parse().ok()).collect();
    if close_inherited_descriptors(&passed).is_err() {
        std::process::exit(FAILED);
    }
    // SAFETY: envc passed exactly these descriptors, and nothing else here owns them.
    let mut passed = passed.into_iter().map(|number| unsafe { OwnedFd::from_raw_fd(number) });
    let (Some(control), Some(lock)) = (passed.next(), passed.next()) else {
        std::process::exit(FAILED)
    };
    let _ = [&control, &lock].map(|each| rustix::io::fcntl_setfd(each, FdFlags::CLOEXEC));
    let control = UnixStream::from(control);
    let Some((launch, limits)) =
        channel::receive_line::<(Launch, _)>(&mut BufReader::new(&control))
    else {
        std::process::exit(FAILED)
    };

    let prepared = prepare(&launch, &limits);
    let sockets = prepared.as_ref().map(|it| it.for_envc.iter().map(AsFd::as_fd).collect());
    let reported = channel::send_outcome(&control, sockets);
    let (Ok(Prepared { for_envc, published, queries }), Ok(())) = (prepared, reported) else {
        std::process::exit(FAILED)
    };
    drop(for_envc);
    std::thread::spawn(move || queries.serve());
    for (listener, port) in published.into_iter().zip(launch.published) {
        std::thread::spawn(move || publish(&listener, port));
    }
    let is_vm = matches!(launch.root, Root::Shared);
    std::process::exit(run(&launch.command, |runtime| {
        std::thread::spawn(move || relay_signals(control, is_vm.then_some(runtime)));
    }))
}

/// The sockets that the launcher has made.
struct Prepared {
    for_envc: Vec<OwnedFd>,
    published: Vec<TcpListener>,
    queries: QueryRelay,
}

/// Returns only in process 1 of the new namespaces.
fn prepare(launch: &Launch, limits: &OwnSteps) -> Result<Prepared> {
    limits.enter_cgroups().could_not("enter the task's cgroups")?;
    let most_processes = limits.most_processes;
    let bind = |port: &u16| TcpListener::bind((Ipv4Addr::LOCALHOST, *port));
    let on_host = |port| {
        let taken = |error: Error| error.help("stop what uses that port, or `publish` another");
        bind(port).could_not(format_args!("publish port {port}")).map_err(taken)
    };
    let published = launch.published.iter().map(on_host).collect::<Result<_>>()?;
    if launch.owner.is_none() {
        let map = IdMap::single();
        unshare(UnshareFlags::NEWUSER).during(SetupStep::UserNamespace)?;
        map.apply(std::process::id()).during(SetupStep::IdMap)?;
    }
    // Before the user namespace, it would count all of the user's processes.
    most_processes.map_or(Ok(()), limit_processes).could_not("limit the guest's processes")?;
    // The process that waits below holds these until the task ends.
    let claims = limits.processors.map(processors::take).transpose();
    let claims = claims.could_not("limit the guest's processors")?;
    unshare(UnshareFlags::NEWNS | UnshareFlags::NEWNET | UnshareFlags::NEWCGROUP)
        .during(SetupStep::Namespaces)?;
    mounts::mount_guest(launch)?;
    if claims.is_some() {
        fs::write(FIXED_PROCESSORS, "").could_not("limit the guest's processors")?;
    }
    unshare(UnshareFlags::NEWPID).during(SetupStep::Namespaces)?;
    // SAFETY: this process has one thread, so the child may run any code.
    let child = checked(unsafe { libc::fork() }).during(SetupStep::Namespaces)?;
    if child != 0 {
        ignore_terminal_signals();
        std::process::exit(wait_for(child));
    }
    mounts::mount_for_runtime()?;

    let queries = network::raise_loopback()
        .and_then(|()| network::add_guest_address())
        .and_then(|()| QueryRelay::bind(launch.direct))
        .could_not("set up the guest's loopback")?;
    // The guest has no capability, and its network is its own.
    let _ = fs::write("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0");
    fs::write("config.json", &launch.config).could_not("write the runtime's bundle")?;
    let mut sockets =
        vec![UnixListener::bind(AUDIT_SOCKET).could_not("listen for the runtime")?.into()];
    for port in &launch.served {
        let listener = network::listen(*port);
        sockets.push(listener.could_not(format_args!("listen on the guest's port {port}"))?.into());
    }
    Ok(Prepared { for_envc: sockets, published, queries })
}

fn ignore_terminal_signals() {
    for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT] {
        // SAFETY: ignoring a signal installs no handler.
        unsafe { libc::signal(signal, libc::SIG_IGN) };
    }
}

/// `listener` is on the host's loopback, and connections from here reach the guest's.
fn publish(listener: &TcpListener, port: u16) {
    for outer in listener.incoming().flatten() {
        let Ok(inner) = TcpStream::connect((Ipv4Addr::LOCALHOST, port))
            .or_else(|_| TcpStream::connect(("::1", port)))
        else {
            continue;
        };
        let (Ok(outer_again), Ok(inner_again)) = (outer.try_clone(), inner.try_clone()) else {
            continue;
        };
        for (mut from, mut to) in [(outer, inner_again), (inner, outer_again)] {
            let _ = std::thread::Builder::new().spawn(move || {
                let _ = io::copy(&mut from, &mut to);
                let _ = to.shutdown(Shutdown::Write);
            });
        }
    }
}

/// QEMU would end at any signal, so in a VM's namespace only its `monitor` gets them.
fn relay_signals(mut control: UnixStream, monitor: Option<i32>) {
    let (mut byte, mut may_save) = ([0], monitor.is_some());
    while control.read_exact(&mut byte).is_ok() {
        let signal = match byte[0].into() {
            libc::SIGKILL if std::mem::take(&mut may_save) => STOP_NOW,
            libc::SIGKILL => break,
            signal => signal,
        };
        if signal == libc::SIGINT
            && monitor.is_none()
            && let Some(leader) = first_process_of_guest()
        {
            interrupt_session(leader);
            continue;
        }
        // SAFETY: from process 1, this reaches the other processes of its own namespace only.
        unsafe { libc::kill(monitor.unwrap_or(-1), signal) };
    }
    std::process::exit(128 + libc::SIGKILL);
}

fn run(command: &[String], started: impl FnOnce(i32)) -> i32 {
    let Some((program, arguments)) = command.split_first() else { return 0 };
    let with_arguments = |mut command: Command| {
        command.args(arguments);
        Ok(command)
    };
    let command = match &**program {
        crate::watch::runtime::NAME => crate::watch::runtime::command(arguments),
        _ if program.starts_with("envc-") => with_arguments(helper(program)),
        _ => with_arguments(Command::new(program)),
    };
    match command.and_then(|mut it| it.env_remove("NOTIFY_SOCKET").env_remove("LISTEN_FDS").spawn())
    {
        Ok(child) => {
            started(child.id().cast_signed());
            wait_for(child.id().cast_signed())
        }
        Err(error) => {
            let _ = writeln!(io::stderr(), "cannot run {program}: {error}");
            FAILED
        }
    }
}

/// `None` if it is unlimited.
fn process_limit_of(pid: &str) -> io::Result<Option<u64>> {
    let table = fs::read_to_string(format!("/proc/{pid}/limits"))?;
    let line = table.lines().find_map(|line| line.strip_prefix("Max processes"));
    let soft = line.and_then(|line| line.split_whitespace().next());
    Ok(soft.ok_or(io::ErrorKind::InvalidData)?.parse().ok())
}

pub(crate) fn join() -> ! {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let enter = || {
        close_inherited_descriptors(&[])?;
        let pid = arguments.first().ok_or(io::ErrorKind::InvalidInput)?;
        let most_processes = process_limit_of(pid)?;
        let is_shared = |name: &&str| {
            let [own, theirs] =
                ["self", pid].map(|who| fs::read_link(format!("/proc/{who}/ns/{name}")).ok());
            own == theirs
        };
        let names = ["user", "net", "cgroup", "pid_for_children", "mnt"].into_iter();
        let open = |name| File::open(format!("/proc/{pid}/ns/{name}"));
        let namespaces = names.filter(|name| !is_shared(name)).map(open);
        for namespace in namespaces.collect::<io::Result<Vec<_>>>()? {
            rustix::thread::move_into_link_name_space(namespace.as_fd(), None)?;
        }
        most_processes.map_or(Ok(()), limit_processes)?;
        std::env::set_current_dir(RUN_FOLDER)?;
        if fs::exists(FIXED_PROCESSORS)? {
            let launcher = pid.parse().ok().and_then(Pid::from_raw);
            let launcher = launcher.ok_or(io::ErrorKind::InvalidInput)?;
            processors::keep_to(&sched_getaffinity(Some(launcher))?)?;
        }
        io::Result::Ok(())
    };
    if let Err(error) = enter() {
        let _ = writeln!(io::stderr(), "cannot enter the task: {error}");
        std::process::exit(FAILED);
    }
    std::process::exit(run(&arguments[1..], |_| ignore_terminal_signals()))
}
