//! Logins, which are kept in a source's URL so that they go wherever it goes and nowhere else.

use percent_encoding::percent_decode_str;
use url::Url;

/// Says that the password is a whole `Authorization` header. No real user's name has a colon.
const HEADER_USER: &str = "authorization:";

pub fn has_login(url: &Url) -> bool {
    !url.username().is_empty() || url.password().is_some()
}

pub fn set_login(url: &mut Url, user: &str, password: &str) {
    // Both fail only for `file:`, which needs no login.
    let _ = url.set_username(&user.replace('%', "%25"));
    let _ = url.set_password(Some(&password.replace('%', "%25")));
}

/// For a login that is not a user and a password, such as `Bearer TOKEN`.
pub fn set_authorization(url: &mut Url, header: &str) {
    set_login(url, HEADER_USER, header);
}

/// What [`set_authorization`] was given.
pub fn authorization(url: &Url) -> Option<String> {
    let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    url.password().filter(|_| decode(url.username()) == HEADER_USER).map(decode)
}
