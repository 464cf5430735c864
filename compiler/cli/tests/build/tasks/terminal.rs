//! What a guest can do to the user's terminal.

use std::io::{Read, Write};

use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};

use super::*;

/// Colour, the clipboard in two writes, a title report, and a C1 control in UTF-8.
const HOSTILE: &str =
    r"printf '<\033[31mred\033]5'; sleep 0.1; printf '2;c;?\a\033[21t\302\233>\n'";
const HARMLESS: &str = "<\x1b[31mred>\r\n";

impl Host {
    /// All that `script` sends to a terminal. That tells the cursor's place at once, and its own
    /// kind as late as it may: before its status, or else once the task has finished.
    fn on_terminal(&self, script: &str, guest: &str) -> String {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let mut terminal = fs::File::from(openpt(flags).unwrap());
        unlockpt(&terminal).unwrap();
        let end = || ioctl_tiocgptpeer(&terminal, flags).unwrap();
        let mut command = self.script("exec setsid -wc sh -ec \"$SCRIPT\"");
        command.env("SCRIPT", script).env("GUEST", guest).stdin(end()).stdout(end()).stderr(end());
        let mut child = command.spawn().unwrap();
        drop(command);
        let (mut shown, mut byte, mut owed) = (Vec::new(), [0], "");
        while terminal.read_exact(&mut byte).is_ok() {
            shown.extend(byte);
            let reply = match &shown[shown.len().saturating_sub(4)..] {
                b"\x1b[6n" => "\x1b[7;9R".into(),
                b"\x1b[5n" => format!("{}\x1b[0n", std::mem::take(&mut owed)),
                b"shed" => std::mem::take(&mut owed).into(),
                b"\x1b[0c" => {
                    owed = "\x1b[?62c";
                    continue;
                }
                _ => continue,
            };
            terminal.write_all(reply.as_bytes()).unwrap();
        }
        let shown = String::from_utf8(shown).unwrap();
        assert!(child.wait().unwrap().success(), "{shown:?}");
        shown
    }
}

#[test]
#[ignore = "needs root, runtimes and the Debian archive"]
fn only_what_is_listed_reaches_the_terminal_and_nothing_is_left_for_the_shell() {
    in_containers("", |host| {
        let guest = format!(
            r#"{HOSTILE}; read -rsd R -p $'\e[6n' at; echo "at ${{at#*[}}"; printf '\e[?1003h\e[0c'"#
        );
        let script = r#"before=$(stty -g); $RUN -- bash -c "$GUEST"; test $before = $(stty -g)
            stty -icanon min 0 time 2; echo "left: $(cat)."; "#;
        let shown = host.on_terminal(script, &guest);
        for part in [HARMLESS, "at 7;9", "\x1b[?1003h", "\x1b[?1003l", "left: ."] {
            assert!(shown.contains(part), "no {part:?} in {shown:?}");
        }
    });
}

#[test]
#[ignore = "needs root, runtimes and the Debian archive"]
fn each_stream_that_is_a_terminal_is_filtered_and_no_other() {
    // crun gives the guest the very descriptors that it has itself.
    in_places("root:crun user:runc", "", |host| {
        let guest = format!(
            r"for n in 0 1 2; do test -t $n && exit 9; done; (: >/dev/tty) 2>/dev/null && exit 8
            {HOSTILE}; {{ {HOSTILE}; printf '\033[6n'; }} >&2"
        );
        let script = r#"$RUN -- sh -c "$GUEST" </dev/null; $RUN -- sh -c "$GUEST" >../out"#;
        let shown = host.on_terminal(script, &guest);
        assert_eq!(shown.matches("red").count(), 3, "{shown:?}");
        assert!(!shown.contains("52;") && !shown.contains("[21t") && !shown.contains("[6n"));
        assert_eq!(host.output("cat ../out"), "<\x1b[31mred\x1b]52;c;?\x07\x1b[21t\u{9b}>\n");

        assert_eq!(host.output("stat -c %u ../out"), format!("{}\n", host.uid));
        let copy = "$RUN -- sh -c 'cat; echo changed > /proc/self/fd/0' < src/a || true; cat src/a";
        assert_eq!(host.output(copy), "one\none\n");

        let mut task = host.start("echo ready; sleep 600");
        let script = r#"$ENVC exec t -- sh -c "$GUEST"; $ENVC exec t -- sh -c "$GUEST" </dev/null"#;
        let shown = host.on_terminal(script, HOSTILE);
        host.stop(&mut task);
        assert_eq!(shown.replace("\r\r", "\r").matches(HARMLESS).count(), 2, "{shown:?}");
    });
}

#[test]
#[ignore = "needs root, runtimes, tmux and the Debian archive"]
fn a_terminal_resizes_takes_ctrl_c_keeps_its_clipboard_and_gets_its_modes_back() {
    everywhere("", |host| {
        let script = r#"t() { tmux -S ../tmux "$@"; }; trap 't kill-server' EXIT
            see() { for _ in $(seq 900); do t capture-pane -p | grep -q "$1" && return; sleep 0.1; done; t capture-pane -p >&2; exit 1; }
            modes() { t display -p '#{alternate_on} #{mouse_any_flag} #{cursor_flag}'; }
            echo 'set -g set-clipboard on' > ../tmux.conf
            SHELL=/bin/sh t -f ../tmux.conf new-session -d -x 100 -y 30 'printf "\033]52;c;b3du\a"; $RUN; echo "ended with $?"; sleep 60'
            see 'agent@envc'
            t send-keys 'stty size' Enter; see '^30 100'
            t resize-window -x 90 -y 25
            t send-keys 'until [ "$(stty size)" = "25 90" ]; do sleep 0.1; done; echo re$((1+1))sized; sleep 600' Enter; see re2sized
            t send-keys C-c; t send-keys 'printf "\033]52;c;c3RvbGVu\a\033[?1049h\033[?1002h\033[?25lfu%s" ll; read -r _; exit 5' Enter
            see full; modes; t send-keys Enter; see 'ended with 5'; modes; t list-buffers -F '#{buffer_sample}'"#;
        assert_eq!(host.output(script), "1 1 0\n0 0 1\nown\n");
    });
}

#[test]
#[ignore = "needs root, runtimes and the Debian archive"]
fn the_guest_gets_the_hosts_terminal_entry_or_else_a_common_one() {
    in_places(&chosen_or("user:runc user:docker"), "", |host| {
        host.output(
            "mkdir -p ../.terminfo/o; cp $(find /lib/terminfo/ /usr/share/terminfo/ -name vt52 | head -n 1) ../.terminfo/o/odd",
        );
        let mut task = host.start("echo ready; sleep 600");
        let script = r#"TERM=odd $RUN -- sh -c "$GUEST"
            for kind in odd unknown; do TERM=$kind $ENVC exec t -- sh -c "$GUEST"; done"#;
        let shown = host.on_terminal(script, r#"echo "<$TERM: $(tput longname)>""#).to_lowercase();
        host.stop(&mut task);
        assert_eq!(shown.matches("<odd: dec vt52>").count(), 2, "{shown:?}");
        assert!(shown.contains("<xterm-256color: xterm with 256 colors>"), "{shown:?}");
    });
}
