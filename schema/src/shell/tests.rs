use super::*;

/// Each command on a line: `?` marks a conditional one, and `??` one that nothing in sight runs.
fn listing(script: &Script) -> String {
    let line = |command: &Command| match command.certainty {
        Certainty::Always => command.words.join(" "),
        Certainty::Conditional => format!("?{}", command.words.join(" ")),
        _ => format!("??{}", command.words.join(" ")),
    };
    let commands = script.commands.iter().filter(|command| !command.words.is_empty());
    let unread = script.unread.iter().map(|_| "UNREAD".to_owned());
    Vec::from_iter(commands.map(line).chain(unread)).join(", ")
}

const CASES: &[(&str, &str)] = &[
    (r#"a "b; c" 'd | e' f\&g # h; i"#, "a b; c d | e f&g"),
    ("a \\\n  b#c\r\nd \\\r\n e\r\n", "a b#c, d e"),
    ("cat <<EOF\nit's a | b\n$(c)\nEOF\nd", "c, cat, d"),
    ("cat <<'EOF'\n$(c)\nEOF", "cat"),
    (": <<EOF\na\nEOF\n<<EOF\nb\nEOF", ":"),
    ("sudo bash <<-EOF\n\ta\n\tEOF", "bash, a"),
    ("cat <<EOF | sh -s -- x\na\nEOF", "cat, sh -s -- x, a"),
    ("echo 'a; b' | sh; bash <<< c", "echo a; b, sh, a, b, bash, c"),
    ("python3 <<EOF\na\nEOF", "python3"),
    ("x=\"$(cat <<EOF\nit's\nEOF\n)\"; a", "cat, a"),
    (r#"a "$(b ")" $(c))" `d` <(e) '$(f)' \$\(g\)"#, "c, b ) $(), d, e, a $() $() $() $(f) $(g)"),
    ("a ${x:-$(b)} $((1 << (2 + $(c))))", "b, c, test 1<<(2 + $()), a ${x:-$()} $()"),
    ("( (a) ); { b; }; ((c) )", "a, b, c"),
    ("bash -o pipefail -ec 'a; sh -c \"b\"'", "bash -o pipefail -ec a; sh -c \"b\", a, sh -c b, b"),
    (r"eval $'a\nb'", "eval a\nb, a, b"),
    ("eval a '&& b'; su dev -c c", "eval a && b, a, b, su dev -c c, c"),
    ("sudo -u root env A=1 timeout 5 a -b; command -v c", "a -b, command -v c"),
    ("f() { a; }; g() { b; }; f", "f, a, ??b"),
    ("f() { f; a; return; b; }; f; c", "f, f, a, return, ??b, c"),
    ("trap 'a' EXIT; docker exec x sh -c b", "trap a EXIT, ??a, docker exec x sh -c b, ??b"),
    ("if false; then a; elif true; then b; else c; fi", "false, true, b"),
    ("if a; then b; else c; fi; case $x in y) d;; esac", "a, ?b, ?c, ?d"),
    ("false && a; true || b; c && d || e; [ x ] && f", "false, true, c, d, ?e, [ x ], ?f"),
    ("on() { [[ $X ]]; }; on && a", "on, test -n $X, ?a"),
    ("while false; do a; done; until b; do c; done", "false, b, ?c"),
    ("for x in 1; do a; break; b; done; for x in $y; do c; done; d", "a, break, ??b, ?c, d"),
    ("a || exit 1; b; c && exit 0; d", "a, ?exit 1, b, c, exit 0, ?d"),
    ("sudo -n true || a", "true, ?a"),
    ("(exit); a; exec b; c", "exit, a, b, ??c"),
    ("cat > a.sh <<EOF\nb\nEOF\nsh ./a.sh", "cat, sh ./a.sh, b"),
    ("echo a > b.sh; echo c > d.txt", "echo a, echo c, ??a"),
    ("echo 10000000000 > a", "echo 10000000000"),
    ("a; if b; then c", "UNREAD"),
    ("a; sh -c 'b \"'", "a, sh -c b \", UNREAD"),
];

#[test]
fn lists_what_a_script_runs() {
    for (text, expected) in CASES {
        assert_eq!(listing(&Script::parse(text)), *expected, "{text}");
    }
}

#[test]
fn follows_the_scripts_that_are_run() {
    let script = Script::following(". lib.sh; ./tool; sh main.sh || true; f", |name| {
        let text = match name {
            "lib.sh" => "f() { a; }",
            "main.sh" => "sh main.sh; exit; b",
            "./tool" => "#!/usr/bin/env python3\nc",
            _ => return None,
        };
        Some(text.into())
    });
    assert_eq!(
        listing(&script),
        ". lib.sh, ./tool, sh main.sh, sh main.sh, exit, ??b, ?true, f, a"
    );
    assert!(script.commands.iter().all(|command| command.input.is_none()));
    let ignored = script.commands.iter().filter(|command| command.is_failure_ignored);
    assert_eq!(Vec::from_iter(ignored.map(|it| &it.file)), ["", "main.sh", "main.sh", "main.sh"]);
}

/// Not through [`Script::parse`], which would hide a panic.
fn walked(text: String) -> Option<Script> {
    let thread = std::thread::Builder::new().stack_size(syntax::STACK_BYTES);
    let shown = text.chars().take(400).collect::<String>();
    let walk = thread.spawn(move || walk::script(&text, BTreeMap::new())).unwrap();
    walk.join().unwrap_or_else(|_| panic!("{shown:?}"))
}

#[test]
fn deep_or_repeating_text_is_unread() {
    let nestings = [
        ("$(", ")"),
        ("\"$(", ")\""),
        ("(", ";"),
        ("( ", " )"),
        ("{ ", "; }"),
        ("a 1< <(", ""),
        ("if a; then ", "; fi"),
        ("if a; then fi() ", ""),
        ("case a in b) ", "\nesac"),
        ("case a in\nesac) ", ""),
        ("case a in b) [[ a &&\nesac\n]]; ", "\nesac"),
        ("eval ", ""),
    ];
    for ((open, close), count) in nestings.iter().flat_map(|it| [70, 2000].map(|n| (it, n))) {
        let script = walked(format!("{}a{}", open.repeat(count), close.repeat(count)));
        assert!(script.is_none_or(|script| !script.unread.is_empty()), "{open} {count}");
    }
    assert_eq!(walked("${a:-".repeat(10_000)).unwrap().unread.len(), 1);
    assert_eq!(walked("case a in b) c\nesac\n".repeat(50)).unwrap().commands.len(), 50);
    let doubling = (0..40).map(|n| format!("f{n}() {{ f{0}; f{0}; }}\n", n + 1));
    assert!(walked(String::from_iter(doubling) + "f0").is_none());
    for text in [
        "99999999999>a".into(),
        "<<'' <<'' $(( ) $( ${ ".into(),
        "cat <<''".into(),
        format!("[[ {}a", "! ".repeat(2000)),
    ] {
        assert!(walked(text).is_some());
    }
}

#[test]
fn mutated_scripts_cause_no_panic() {
    let pieces = "<<E <<'' <<-E \nE\n $( ${ $(( ( ) } { ' \" ` \\ \n # ; ;; | & é 9999999999> eval";
    let pieces = Vec::from_iter(pieces.split(' ').chain([" "]));
    let mut random = crate::tests::Random(1);
    let mut understood = 0;
    for _ in 0..2000 {
        let mut text = CASES[random.below(CASES.len())].0.to_owned();
        for _ in 0..=random.below(4) {
            let at = text.floor_char_boundary(random.below(text.len() + 1));
            text.insert_str(at, pieces[random.below(pieces.len())]);
        }
        understood += usize::from(walked(text).is_some_and(|script| script.unread.is_empty()));
    }
    assert!((200..1800).contains(&understood), "{understood}");
}
