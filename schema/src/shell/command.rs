//! One command, and what envc knows of the programs that run other programs.

use std::ops::Range;

const SHELLS: &[&str] =
    &["sh", "bash", "zsh", "dash", "ash", "ksh", "$SHELL", "${SHELL}", "source", "."];
const OTHER_INTERPRETERS: &[&str] =
    &["python", "perl", "php", "ruby", "node", "pwsh", "powershell"];
/// They give the argument of `-c` to a shell, and without one they start a shell.
const SHELL_STARTERS: &[&str] = &["su", "runuser", "flock", "sg", "sudo"];
/// A program that runs the command after it, its options that take a value, and how many operands
/// come before the command.
const WRAPPERS: &[(&str, &[&str], usize)] = &[
    ("busybox", &[], 0),
    ("command", &[], 0),
    ("doas", &["-u"], 0),
    ("dumb-init", &[], 0),
    ("env", &["-u", "-C", "--unset", "--chdir"], 0),
    ("exec", &["-a"], 0),
    ("gosu", &[], 1),
    ("nice", &["-n"], 0),
    ("nohup", &[], 0),
    ("setsid", &[], 0),
    ("su-exec", &[], 1),
    ("sudo", &["-u", "-g", "-p", "-C", "-D", "-Eu", "-Hu", "-iu", "--user", "--group"], 0),
    ("time", &[], 0),
    ("timeout", &["-s", "-k"], 1),
    ("tini", &[], 0),
];

/// How sure it is that a command runs when its script does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Certainty {
    /// Such a command is left out of a script's commands.
    Never,
    /// Nothing in sight runs it, as in a function that is not called, or after `exit`.
    /// Count it as a danger, and never as a protection.
    Unknown,
    /// Under a condition.
    Conditional,
    #[default]
    Always,
}

/// A simple command. Words have no quotes, and variables stay as they are written.
#[derive(Clone, Debug, Default)]
pub struct Command {
    /// The program and its arguments. There are none in a bare assignment or redirection.
    pub words: Vec<String>,
    /// The programs that it is run through, such as `sudo`.
    pub wrappers: Vec<String>,
    /// Its assignments as `NAME=value`, or the list of a `for`.
    pub values: Vec<String>,
    /// The variable of a `for`.
    pub loop_variable: Option<String>,
    /// The text that it reads, if the script spells that out.
    pub input: Option<String>,
    /// The files that its input is redirected from.
    pub reads: Vec<String>,
    /// The files that its output is redirected to.
    pub writes: Vec<String>,
    /// It calls one of the script's functions, and no program.
    pub is_function: bool,
    pub certainty: Certainty,
    /// It runs in the background, or before a `||` that does not exit.
    pub is_failure_ignored: bool,
    /// The commands of the script whose output it runs as code.
    pub runs_output_of: Range<usize>,
    /// The commands of the script that it runs in turn, from a file, a function or `-c`.
    pub runs: Range<usize>,
    /// The script that it is written in, by the name that ran it. Empty in the text itself.
    pub file: String,
}

/// Where a command's code comes from. The numbers are those of its words.
pub(super) enum Code {
    Words(Range<usize>),
    File(usize),
    Input,
    None,
}

impl Command {
    /// The program's name without its folder. Empty if it runs no program.
    pub fn program(&self) -> &str {
        self.words.first().filter(|_| !self.is_function).map_or("", |word| program(word))
    }

    /// Whether it is one of `programs`, or is run through one.
    pub fn uses(&self, programs: &[&str]) -> bool {
        programs.iter().any(|it| *it == self.program() || self.wrappers.iter().any(|by| by == it))
    }

    /// Whether its arguments are only text to print.
    pub fn prints(&self) -> bool {
        ["echo", "printf", ":"].contains(&self.program())
    }

    /// The file that it runs: an interpreter's script, or else the program itself.
    pub fn script(&self) -> Option<&str> {
        if let Code::File(at) = self.code() { Some(&self.words[at]) } else { None }
    }

    pub fn is_interpreter(&self) -> bool {
        is_shell(self.program()) || self.is_other_language()
    }

    pub(super) fn is_other_language(&self) -> bool {
        let name = self.program().trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
        OTHER_INTERPRETERS.contains(&name)
    }

    /// Moves the leading wrappers out of the words, and returns how many words went.
    pub(super) fn unwrap_program(&mut self) -> usize {
        let mut start = 0;
        while let Some(first) = self.words.get(start)
            && let Some((name, options, operands)) =
                WRAPPERS.iter().find(|(name, ..)| *name == wrapper_name(first))
        {
            let mut at = start + 1;
            while let Some(word) =
                self.words.get(at).filter(|word| word.starts_with('-') || word.contains('='))
            {
                self.values.extend((!word.starts_with('-')).then(|| word.clone()));
                at += 1 + usize::from(options.contains(&word.as_str()));
            }
            let is_lookup = |word: &String| ["-v", "-V", "-l"].contains(&word.as_str());
            if at + operands >= self.words.len() || self.words[start..at].iter().any(is_lookup) {
                break;
            }
            self.wrappers.push((*name).into());
            start = at + operands;
        }
        self.words.drain(..start).count()
    }

    pub(super) fn code(&self) -> Code {
        let (name, mut words) = (self.program(), self.words.iter().enumerate().skip(1));
        if name == "eval" {
            return Code::Words(1..self.words.len());
        } else if SHELL_STARTERS.contains(&name) {
            words.find(|(_, word)| is_option(word, 'c') || *word == "--command");
            return words.next().map_or(Code::Input, |(at, _)| Code::Words(at..at + 1));
        } else if !self.is_interpreter() {
            return if name.is_empty() { Code::None } else { Code::File(0) };
        }
        let mut is_inline = false;
        while let Some((at, word)) = words.next() {
            match (word.as_str(), is_shell(name)) {
                ("-" | "/dev/stdin", _) => return Code::Input,
                (_, true) if is_option(word, 's') => return Code::Input,
                ("-n", true) | ("-m", false) => return Code::None,
                (_, true) if is_option(word, 'o') => _ = words.next(),
                (_, true) if is_option(word, 'c') => is_inline = true,
                ("-c" | "-e" | "-p" | "-pe" | "-ne" | "-Command", false) => is_inline = true,
                ("-r", false) if name.starts_with("php") => is_inline = true,
                _ if word.starts_with('-') => {}
                _ => return if is_inline { Code::Words(at..at + 1) } else { Code::File(at) },
            }
        }
        Code::Input
    }

    /// What it prints, if the script spells that out.
    pub(super) fn output(&self) -> Option<String> {
        let words = self.words.iter().skip(1).map(String::as_str);
        let words = Vec::from_iter(words.skip_while(|word| word.starts_with(['-', '%'])));
        match self.program() {
            "echo" => Some(words.join(" ").replace("\\n", "\n") + "\n"),
            "printf" => Some(words.join("\n").replace("\\n", "\n") + "\n"),
            "cat" | "tee" => self.input.clone(),
            _ => None,
        }
    }
}

/// A program's name without its folder.
pub fn program(word: &str) -> &str {
    word.rsplit('/').next().unwrap_or(word)
}

/// Scripts that may run as root keep `sudo`, or nothing, in a variable such as `$SUDO`.
fn wrapper_name(word: &str) -> &str {
    let is_sudo =
        word.starts_with('$') && word.to_lowercase().contains("sudo") && !word.contains('/');
    if is_sudo { "sudo" } else { program(word) }
}

pub(super) fn is_shell(word: &str) -> bool {
    SHELLS.contains(&program(word))
}

/// Whether `word` is a group of short options that has `letter`.
pub fn is_option(word: &str, letter: char) -> bool {
    word.starts_with('-') && !word.starts_with("--") && word.contains(letter)
}
