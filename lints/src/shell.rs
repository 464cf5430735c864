//! A rough reading of shell text: enough to tell which programs it runs, and on what.

const INTERPRETERS: &[&str] = &[
    "sh",
    "bash",
    "zsh",
    "dash",
    "ash",
    "python",
    "python3",
    "perl",
    "ruby",
    "node",
    "pwsh",
    "powershell",
    "eval",
    "source",
    ".",
];
/// Words that stand before a command's program.
const PREFIXES: &[&str] =
    &["sudo", "env", "exec", "nohup", "time", "if", "then", "else", "do", "!", "{", "--"];

/// The lines that hold code, with continued ones joined and comments removed.
pub(crate) fn lines(script: &str) -> Vec<String> {
    let joined = script.replace("\\\n", " ");
    let code = joined.lines().filter_map(|line| line.split(" #").next()).map(str::trim);
    code.filter(|line| !line.is_empty() && !line.starts_with('#')).map(str::to_owned).collect()
}

/// The words of each command in a line, from its program on and without quotes. The text that
/// `sh -c` is given counts as a command too.
pub(crate) fn commands(line: &str) -> Vec<Vec<&str>> {
    let parts = line.split([';', '|', '&', '(', ')', '`', '\n']);
    parts.map(command).filter(|words| !words.is_empty()).collect()
}

fn command(text: &str) -> Vec<&str> {
    let words: Vec<_> =
        text.split_whitespace().map(|word| word.trim_matches(['"', '\''])).collect();
    let mut rest = &words[..];
    loop {
        rest = match rest {
            [shell, flag, rest @ ..]
                if is_interpreter(shell) && ["-c", "-lc", "-ec", "-ic"].contains(flag) =>
            {
                rest
            }
            [word, rest @ ..]
                if PREFIXES.contains(&program(word))
                    || word.is_empty()
                    || word.starts_with('-')
                    || word.contains('=') =>
            {
                rest
            }
            _ => return rest.to_vec(),
        };
    }
}

/// A program's name without its folder.
pub(crate) fn program(word: &str) -> &str {
    word.rsplit(['/', '(', '`', '"', '\'']).next().unwrap_or(word)
}

pub(crate) fn is_interpreter(word: &str) -> bool {
    INTERPRETERS.contains(&program(word))
}

/// The file that a command runs: an interpreter's script, or else the program itself.
pub(crate) fn script<'a>(command: &[&'a str]) -> Option<&'a str> {
    let (first, arguments) = command.split_first()?;
    if is_interpreter(first) {
        arguments.iter().find(|word| !word.starts_with('-')).copied()
    } else {
        Some(first)
    }
}
