//! Tasks that outlive their terminal.

use super::*;

/// It asks for the cursor's place and writes more than any buffer holds, while nobody is attached.
const GUEST: &str = r#"stty -echo; read -rsd R -p $'\e[6n' at; seq 60000; echo saved > src/a
    printf '\e]2;fixing it\a\e]52;c;c3RvbGVu\a\e[?1049h\e[?1002h\e[?25lasked %s\n' "${at#*[}"
    (: </dev/tcp/docs.example/443) 2>/dev/null
    while read -r line; do echo "got $line"; test $line = quit && exit 5; done"#;

const USER_AT_TERMINALS: &str = r#"t() { tmux -S ../tmux "$@"; }; trap 't kill-server; $ENVC stop t; $ENVC stop u' EXIT
    soon() { for _ in $(seq 600); do eval "$1" && return; sleep 0.1; done; echo "never: $1" >&2; exit 1; }
    see() { soon "t capture-pane -p -t $1: | grep -q '$2'"; }
    listed() { soon "$ENVC ls | grep -q '$1'"; }
    modes() { t display -p -t $1: '#{alternate_on} #{mouse_any_flag} #{cursor_flag}'; }
    open() { SHELL=/bin/sh t -f ../tmux.conf new-session -d -s $1 -x 100 -y 30 "$2; echo left with \$?; sleep 600"; }
    echo 'set -g set-clipboard on' > ../tmux.conf

    $RUN --detach --task t -- bash -c "$GUEST" </dev/null
    $ENVC log --follow t > ../followed & following=$!
    listed '^t  *detached .* 1 .*fixing it'
    open one '$ENVC attach'; see one 'asked [0-9]*;1'; soon 'test "$(modes one)" = "1 1 0"'
    listed '^t  *attached'
    t send-keys -t one: first Enter; see one 'got first'
    open two '$ENVC attach t'; see two 'got first'; see one 'left with 125'; modes one
    t send-keys -t two: -l "$(printf '\033[92;5u')"; see two 'left with 0'; modes two
    open three '$ENVC attach t'; see three 'got first'; t kill-session -t three; listed '^t  *detached'
    open four '$ENVC attach t'; see four 'got first'; t send-keys -t four: quit Enter; see four 'left with 5'
    wait $following; grep -c 'denied  *connect  *docs.example' ../followed | sed 's/^[1-9].*/followed/'
    git show agent/t:src/a; t list-buffers

    open five '$RUN --task u -- sh -c "echo b > src/b; echo last words; sleep 600"'; see five 'last words'; see five 'detaches'
    t kill-session -t five; listed '^u  *detached'
    $ENVC stop 2>&1 | grep -o 'Finished the task u\|git merge agent/u'
    { $ENVC attach u || echo "exit $?"; } | grep -o 'last words\|Finished\|^exit 143'"#;

#[test]
#[ignore = "needs root, runtimes, tmux and the Debian archive"]
fn a_task_goes_on_without_a_terminal_and_any_terminal_can_take_it_up() {
    in_one_place("", |host| {
        let ran = run(host.script(USER_AT_TERMINALS).env("GUEST", GUEST)).succeeds();
        let attached = "t\n0 0 1\n0 0 1\nfollowed\nsaved\n";
        let stopped = "Finished the task u\ngit merge agent/u\nlast words\nFinished\nexit 143\n";
        assert_eq!(ran.stdout, format!("{attached}{stopped}"));

        let listed = host.envc("ls --format json").succeeds().stdout;
        let listed: Value = serde_json::from_str(&listed).unwrap();
        assert!(listed[0]["exit"] == 5 && listed[0]["title"] == "fixing it", "{listed}");
        assert_eq!(listed[0]["refused_hosts"][0], "docs.example");
        host.envc("run --detach --task t -- true").fails(125, &["there is a task `t` already"]);
    });
}
