//! Gives the guest a `TERM` that it has an entry for. The guest's shell does the work, because
//! only it can see every runtime's image, and `envc exec` can mount nothing.

use std::fs;
use std::path::PathBuf;

use envc_schema::shell_quoted;

const SYSTEM_FOLDERS: &str = "/etc/terminfo /lib/terminfo /usr/share/terminfo";
const CARRIED: &str = "/tmp/envc-terminfo";
/// Four times that of any real terminal. Spelled for `printf`, it still fits in one argument.
const LARGEST_ENTRY: u64 = 16 << 10;
/// For numbers of 16 and of 32 bits.
const MAGIC: [[u8; 2]; 2] = [[0x1a, 1], [0x1e, 2]];

/// Shell lines that prefer the image's entry for `TERM`, then the host's, then a common terminal.
/// There are none if the guest gets no terminal.
pub(crate) fn shell_lines() -> String {
    if !super::is_interactive() {
        return String::new();
    }
    let name = std::env::var("TERM").unwrap_or_default();
    let carry = entry(&name, host_folders()).map(|(folder, bytes)| {
        let spell = |byte: &u8| match byte.is_ascii_alphanumeric() {
            true => char::from(*byte).to_string(),
            false => format!("\\{byte:03o}"),
        };
        let (folder, text) = (format!("{CARRIED}/{folder}"), String::from_iter(bytes.iter().map(spell)));
        format!(
            "[ \"$TERM\" != {name} ] || has_entry {name} ||\n\
             {{ mkdir -p {folder} && printf '{text}' >{folder}/{name} && export TERMINFO={CARRIED}; }} 2>/dev/null\n"
        )
    });
    format!(
        "has_entry() {{ for envc_at in \"$TERMINFO\" {SYSTEM_FOLDERS}; do [ ! -f \"$envc_at/${{1%\"${{1#?}}\"}}/$1\" ] || return 0; done; return 1; }}\n\
         {}for envc_term in \"$TERM\" xterm-256color xterm vt100; do has_entry \"$envc_term\" && export TERM=\"$envc_term\" && break; done\n",
        carry.unwrap_or_default()
    )
}

/// What `envc exec` runs for `command`. Its terminal may not be the one that started the task.
pub(crate) fn for_exec(command: &[String]) -> Vec<String> {
    if !super::is_interactive() {
        return command.into();
    }
    let export = |name: &str| {
        let value = std::env::var(name).ok()?;
        Some(format!("export {name}={}\n", shell_quoted(&value)))
    };
    let exports = String::from_iter(["TERM", "COLORTERM"].into_iter().filter_map(export));
    let script = format!("{exports}{}exec \"$@\"", shell_lines());
    [&["/bin/sh".into(), "-c".into(), script, "sh".into()], command].concat()
}

/// In the order of ncurses.
fn host_folders() -> Vec<PathBuf> {
    let mut all = Vec::from_iter(std::env::var_os("TERMINFO").map(PathBuf::from));
    all.extend(std::env::home_dir().map(|home| home.join(".terminfo")));
    all.extend(std::env::var_os("TERMINFO_DIRS").iter().flat_map(std::env::split_paths));
    all.extend(SYSTEM_FOLDERS.split(' ').map(PathBuf::from));
    all.retain(|folder| folder.is_absolute());
    all
}

/// The subfolder and the bytes of a compiled entry. Its name is then safe in a path and a script.
fn entry(name: &str, folders: Vec<PathBuf>) -> Option<(char, Vec<u8>)> {
    let is_plain = name.chars().all(|it| it.is_ascii_alphanumeric() || "+-._".contains(it));
    let first = name.chars().next().filter(|first| is_plain && first.is_ascii_alphanumeric())?;
    folders.into_iter().find_map(|folder| {
        let path = folder.join(first.to_string()).join(name);
        fs::metadata(&path).ok().filter(|it| it.is_file() && it.len() <= LARGEST_ENTRY)?;
        let bytes = fs::read(path).ok()?;
        MAGIC.iter().any(|magic| bytes.starts_with(magic)).then_some((first, bytes))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_compiled_entry_with_a_plain_name_leaves_the_host() {
        let folder = tempfile::tempdir().unwrap();
        fs::create_dir_all(folder.path().join("x/x")).unwrap();
        let found = |name: &str, text: &str| {
            fs::write(folder.path().join("x").join(name), text).unwrap();
            entry(name, vec![folder.path().into()]).is_some()
        };
        assert!(found("xterm-new", "\x1a\x01rest"));
        assert!(!found("xterm-notes", "private"));
        assert!(!found("x/../xterm-new", "\x1a\x01rest") && !found("x;id", "\x1a\x01rest"));
    }
}
