//! SIGINT for a task's command, as a terminal would send it. Each service has a session of its
//! own, and so does not get it.

use std::fs;

/// Sends SIGINT to each process of the session that `leader` started. A process group would not
/// do, since programs such as `timeout` make their own.
pub fn interrupt_session(leader: i32) {
    for pid in processes() {
        // SAFETY: both take only numbers.
        unsafe {
            if libc::getsid(pid) == leader {
                libc::kill(pid, libc::SIGINT);
            }
        }
    }
}

/// Process 1 of the PID namespace below this one, once a runtime has made it.
pub(crate) fn first_process_of_guest() -> Option<i32> {
    processes().find(|pid| {
        let line = format!("\nNSpid:\t{pid}\t1\n");
        fs::read(format!("/proc/{pid}/status"))
            .is_ok_and(|status| String::from_utf8_lossy(&status).contains(&line))
    })
}

fn processes() -> impl Iterator<Item = i32> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}
