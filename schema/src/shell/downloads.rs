//! Follows a download from the command that saves it to one that runs it.

use std::collections::BTreeSet;

use super::{Command, is_option, program};
use crate::matches_glob;

const HASHERS: &[&str] =
    &["sha1sum", "sha224sum", "sha256sum", "sha384sum", "sha512sum", "shasum", "b2sum", "b3sum"];
const SIGNATURE_CHECKERS: &[&str] =
    &["gpg", "gpg2", "cosign", "gh", "openssl", "slsa-verifier", "ssh-keygen", "dpkg-sig"];
/// They run the scripts in a package that they are given as a file.
const INSTALLERS: &[&str] =
    &["dpkg", "gdebi", "apt", "apt-get", "rpm", "dnf", "yum", "zypper", "pip", "pip3", "npm"];
const UNPACKERS: &[&str] = &["tar", "bsdtar", "unzip"];
/// Each command is compared with every name, so there is a limit.
const MAX_NAMES: usize = 256;

/// The files that were fetched, and that nothing has checked since. They are known by their last
/// part alone, since a script changes its folder as it goes.
#[derive(Clone, Default)]
pub struct Downloads {
    names: BTreeSet<String>,
}

impl Downloads {
    /// Takes in a script, and gives its first command that runs or installs an unchecked download.
    pub fn first_use<'a>(&mut self, commands: &'a [Command]) -> Option<&'a Command> {
        let (mut first, mut has_unpacked, mut follows_stream) = (None, false, false);
        for (at, command) in commands.iter().enumerate() {
            if is_check(command, &commands[at + 1..]) {
                self.names.clear();
                has_unpacked = false;
            }
            let is_given = follows_stream || self.is_named_in(command);
            let unpacks = is_given && UNPACKERS.contains(&command.program());
            let is_piped_in = |it: &Command| it.program() == "cat" && self.is_named_in(it);
            let sources = commands.get(command.runs_output_of.clone()).unwrap_or_default();
            if self.is_run_by(command)
                || sources.iter().rev().take(MAX_NAMES).any(is_piped_in)
                || (unpacks && command.words[1..].iter().any(|word| is_program_folder(word)))
                || (has_unpacked && runs_what_is_here(command))
            {
                first = first.or(Some(command));
            }
            has_unpacked |= unpacks;
            let saved = match command.program() {
                "mv" | "cp" | "ln" if self.is_named_in(command) => {
                    Vec::from_iter(command.words.last().map(String::as_str))
                }
                "tee" if follows_stream => command.words[1..].iter().map(String::as_str).collect(),
                _ => saved_by(command).unwrap_or_default(),
            };
            follows_stream = saved.is_empty() && saved_by(command).is_some();
            let room = MAX_NAMES.saturating_sub(self.names.len());
            let names = saved.into_iter().map(program).filter(|name| !["", "."].contains(name));
            self.names.extend(names.take(room).map(String::from));
        }
        first
    }

    fn has(&self, path: &str) -> bool {
        let name = program(path);
        self.names.contains(name)
            || (name.len() > 1 && self.names.iter().any(|saved| matches_glob(name, saved)))
    }

    fn is_named_in(&self, command: &Command) -> bool {
        command.words.iter().skip(1).chain(&command.reads).any(|word| self.has(word))
    }

    fn is_run_by(&self, command: &Command) -> bool {
        let has_word = |wanted: fn(&str) -> bool| command.words.iter().any(|word| wanted(word));
        let uses_operand = match command.program() {
            "chmod" => command.words[1..].iter().any(|word| is_executable_mode(word)),
            "install" | "mv" | "cp" => command.words.last().is_some_and(|to| is_program_folder(to)),
            "java" => has_word(|word| word == "-jar"),
            "gdebi" => true,
            name => {
                INSTALLERS.contains(&name)
                    && has_word(|word| {
                        ["install", "localinstall", "--install", "i"].contains(&word)
                            || is_option(word, 'i')
                            || is_option(word, 'U')
                    })
            }
        };
        // To an installer, a bare word is the name of a package, and a list is no code.
        let is_operand = |word: &&String| {
            !INSTALLERS.contains(&command.program())
                || (word.contains(['.', '/', '$']) && !word.ends_with(".txt"))
        };
        let is_input = command.is_interpreter() && command.script().is_none();
        // A bare name is looked up in `PATH`, as `gpg` is after a key of that name was saved.
        let script = command.script().filter(|file| command.is_interpreter() || file.contains('/'));
        script.is_some_and(|file| self.names.contains(program(file)))
            || (is_input && command.reads.iter().any(|file| self.has(file)))
            || (uses_operand && command.words[1..].iter().filter(is_operand).any(|it| self.has(it)))
    }
}

/// The files that a download is saved in. `None` if the command downloads nothing.
fn saved_by(command: &Command) -> Option<Vec<&str>> {
    let is_downloader = |word: &String| ["curl", "wget"].contains(&program(word));
    let start = command.words.iter().position(is_downloader).filter(|_| !command.prints())?;
    // Only a function such as `retry` stands before it. Elsewhere it is a package's name.
    if start > 0 && !command.is_function && command.program() != "retry" {
        return None;
    }
    let is_curl = program(&command.words[start]) == "curl";
    let (letter, long) = if is_curl { ('o', "--output") } else { ('O', "--output-document") };
    let (mut files, mut addresses, mut keeps_name) = (Vec::new(), Vec::new(), !is_curl);
    let mut words = command.words[start + 1..].iter().map(String::as_str);
    while let Some(word) = words.next() {
        if word == long || (is_option(word, letter) && word.ends_with(letter)) {
            files.extend(words.next());
        } else if let Some(file) = word.strip_prefix(long).and_then(|it| it.strip_prefix('=')) {
            files.push(file);
        } else if let Some((_, file)) = word.split_once(letter).filter(|_| is_option(word, letter))
        {
            files.push(file);
        } else if word == "--remote-name" || is_option(word, 'O') {
            keeps_name = true;
        } else if word.contains("://") || word.starts_with('$') {
            addresses.extend(word.split('?').next());
        }
    }
    if files.is_empty() && keeps_name {
        files = addresses;
    }
    files.extend(command.writes.iter().map(String::as_str));
    files.retain(|file| *file != "-" && !file.starts_with("/dev/"));
    Some(files)
}

/// Whether it compares a checksum or a signature, and the script heeds the answer.
fn is_check(command: &Command, later: &[Command]) -> bool {
    let has_word = |wanted: fn(&str) -> bool| command.words.iter().any(|word| wanted(word));
    let is_hasher = command.uses(HASHERS) || has_word(|word| word == "dgst");
    let compares = |it: &Command| it.uses(&["[", "test", "grep", "diff", "cmp"]);
    let is_heeded = !command.is_failure_ignored;
    (is_hasher && is_heeded && has_word(|word| word == "--check" || is_option(word, 'c')))
        || (is_hasher && later.iter().take(8).any(compares))
        || (is_heeded && command.uses(&["gpgv", "minisign", "signify"]))
        || (is_heeded && command.uses(SIGNATURE_CHECKERS) && has_word(|it| it.contains("verify")))
}

fn is_executable_mode(mode: &str) -> bool {
    match mode.as_bytes() {
        [owner @ b'0'..=b'7', b'0'..=b'7', b'0'..=b'7'] | [b'0', owner @ b'0'..=b'7', _, _] => {
            owner % 2 == 1
        }
        _ => mode.split_once(['+', '=']).is_some_and(|(_, rights)| rights.contains('x')),
    }
}

fn is_program_folder(path: &str) -> bool {
    !path.contains("://")
        && (path.trim_end_matches('/') == "/usr/local"
            || path.split('/').skip(1).any(|part| part == "bin" || part == "sbin"))
}

/// Whether it builds or installs what an archive has just left in the folder.
fn runs_what_is_here(command: &Command) -> bool {
    let is_installer = |file: &str| {
        file.contains('/')
            && ["install", "configure"].iter().any(|it| program(file).starts_with(it))
    };
    command.script().is_some_and(is_installer)
        || (["install", "mv", "cp"].contains(&command.program())
            && command.words.last().is_some_and(|to| is_program_folder(to)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::shell::Script;

    #[test]
    fn a_saved_download_is_followed_to_its_use() {
        for (line, expected) in [
            ("curl -sSLo /tmp/i URL/i; cd /tmp; bash i", Some("bash")),
            ("curl URL/i > a && mv a b && python3 b", Some("python3")),
            ("curl -LO URL/t.deb?v=1 && sudo apt-get install ./t.deb", Some("apt-get")),
            ("wget -q URL/t.deb && dpkg -i *.deb", Some("dpkg")),
            ("wget -qO/opt/t URL/x && chmod 0755 /opt/t", Some("chmod")),
            ("wget URL/i && cat i | sh", Some("sh")),
            ("wget URL/i && sha256sum i && sh i", Some("sh")),
            ("wget URL/i; sha256sum -c sums || true; sh i", Some("sh")),
            ("wget URL/i && sh i && sha256sum -c sums", Some("sh")),
            ("wget -qO- URL/t.tgz | tar xz -C /usr/local/bin", Some("tar")),
            ("curl URL/t.zip -o t.zip && unzip t.zip && ./t/install", Some("install")),
            ("wget URL/i && gpg --verify i.asc i && sh i", None),
            ("wget URL/i && [ \"$(sha256sum < i)\" = \"$SUM\" ] && sh i", None),
            ("curl -o key.gpg URL/k && chmod a+r key.gpg", None),
            ("curl -o data.json URL/d && python3 read.py data.json", None),
            ("curl URL/d.tgz | tar xz -C /srv/data", None),
            ("apt-get install wget $MORE && apt-get install $MORE", None),
        ] {
            let script = Script::parse(&line.replace("URL", "https://dl.example"));
            let found = Downloads::default().first_use(&script.commands);
            assert_eq!(found.map(Command::program), expected, "{line}");
        }
    }
}
