//! The logins in the user's `.netrc`.

use std::io::ErrorKind::{NotADirectory, NotFound, PermissionDenied};
use std::path::PathBuf;

use envc_error::{Error, Result};
use envc_fetch::{has_login, set_login};
use envc_host::HostEnvironment;
use url::Url;

const HELP: &str = "fix it, or set NETRC to another file or to /dev/null";

/// Gives `url` the login of its host, unless it has one. A `default` entry is never used, since it
/// would go to every server.
pub fn add_login(url: &mut Url, host: &HostEnvironment) -> Result<()> {
    let Some(machine) = url.host_str().filter(|_| !has_login(url)) else { return Ok(()) };
    let named = host.variable("NETRC").map(PathBuf::from);
    let Some(path) = named.or_else(|| Some(host.home()?.join(".netrc"))) else { return Ok(()) };
    let refuse = |why: String| Error::input(format!("{} {why}", path.display())).help(HELP);
    let bytes = match std::fs::read(&path) {
        // One that belongs to another user has no login for this one.
        Err(error) if [NotFound, NotADirectory, PermissionDenied].contains(&error.kind()) => {
            return Ok(());
        }
        bytes => bytes.map_err(|error| refuse(format!("cannot be read: {error}")))?,
    };
    let text = String::from_utf8_lossy(&bytes);
    let found = find(text.trim_start_matches('\u{feff}'), machine.trim_matches(['[', ']']));
    match found {
        Some(Login { user, password: Some(password) }) => set_login(url, &user, &password),
        // A user with no password is a token.
        Some(Login { user, .. }) if !user.is_empty() => set_login(url, &user, ""),
        Some(_) => return Err(refuse(format!("has no login in its entry for {machine}"))),
        None => {}
    }
    Ok(())
}

#[derive(Default)]
struct Login {
    user: String,
    password: Option<String>,
}

/// The first entry for `machine`. Words that other programs add, such as `port`, are passed over.
fn find(mut text: &str, machine: &str) -> Option<Login> {
    let mut found: Option<Login> = None;
    loop {
        text = text.trim_start();
        if text.starts_with('#') {
            text = text.split_once('\n').map_or("", |(_, rest)| rest);
            continue;
        }
        let Some(key) = word(&mut text) else { return found };
        match key.as_str() {
            "machine" | "default" | "macdef" if found.is_some() => return found,
            "machine" => {
                let name = word(&mut text)?;
                found = name.eq_ignore_ascii_case(machine).then(Login::default);
            }
            "macdef" => {
                let lines = text.split_inclusive('\n').take_while(|line| !line.trim().is_empty());
                text = &text[lines.map(str::len).sum::<usize>()..];
            }
            "login" | "user" | "account" | "password" => {
                match (key.as_str(), word(&mut text), &mut found) {
                    ("password", value, Some(login)) => login.password = value,
                    ("login" | "user", Some(value), Some(login)) => login.user = value,
                    _ => {}
                }
            }
            _ => {}
        }
    }
}

/// Takes the next word, which may be in double quotes. A backslash keeps the character after it.
fn word(text: &mut &str) -> Option<String> {
    let start = text.trim_start();
    let is_quoted = start.starts_with('"');
    let (mut characters, mut word) = (start[usize::from(is_quoted)..].chars(), String::new());
    while let Some(character) = characters.next() {
        match character {
            '\\' => word.extend(characters.next()),
            '"' if is_quoted => break,
            space if space.is_ascii_whitespace() && !is_quoted => break,
            other => word.push(other),
        }
    }
    *text = characters.as_str();
    (!start.is_empty()).then_some(word)
}

#[cfg(test)]
mod tests {
    use envc_fixtures::FakeHost;

    use super::*;

    fn with_login(host: &FakeHost, address: &str) -> Result<String> {
        let mut url = Url::parse(address).unwrap();
        add_login(&mut url, &HostEnvironment { variables: host.variables() })?;
        Ok(url.into())
    }

    #[test]
    fn a_host_gets_its_own_login_and_no_other() {
        let mut host = FakeHost::default();
        assert_eq!(with_login(&host, "https://a.example/").unwrap(), "https://a.example/");
        host.write(
            ".netrc",
            "\n# machine a.example login old password old\r\n\
             machine other.example login machine password a.example\n\
             macdef init\nmachine a.example login macro password macro\n\n\
             machine A.example port 443\r\n  login me # mine\r\n  password \"#a \\\"%/\"\n\
             machine a.example login second password second\n\
             machine token.example login abc\nmachine empty.example\n\
             default login anyone password hunter2",
        );
        for (address, expected) in [
            ("https://a.example:8443/x", "https://me:%23a%20%22%25%2F@a.example:8443/x"),
            ("https://token.example/", "https://abc@token.example/"),
            ("https://you:own@a.example/", "https://you:own@a.example/"),
            ("https://sub.a.example/", "https://sub.a.example/"),
        ] {
            assert_eq!(with_login(&host, address).unwrap(), expected);
        }
        let error = with_login(&host, "https://empty.example/").unwrap_err();
        assert!(error.message.contains("no login") && !format!("{error:?}").contains("hunter2"));
        host.variables.push(("NETRC", "/dev/null".into()));
        assert_eq!(with_login(&host, "https://a.example/").unwrap(), "https://a.example/");
    }
}
