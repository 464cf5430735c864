//! Where an index keeps its files, which may be another server.

use envc_fetch::Address;
use url::Url;

/// Enough of a project's page to hold its first link.
const PAGE_START: u64 = 16 << 10;

/// The top folder of a Python index's files, as the page of pip itself shows it.
pub(crate) fn wheel_folder(index: &Url) -> Option<Url> {
    let page = Url::parse(&format!("{}/pip/", index.as_str().trim_end_matches('/'))).ok()?;
    let text = envc_fetch::peek(&Address::parse(page.as_str())?, PAGE_START)?;
    let text = String::from_utf8_lossy(&text);
    let link =
        text.split(['"', '\'']).find(|text| text.contains("/pip-") && text.contains("#sha256="))?;
    let file = page.join(link).ok()?;
    let top = file.path_segments()?.next()?;
    trusted_folder(index, &format!("{}/{top}", file.origin().ascii_serialization()))
}

/// The gateway lets a source be a private address, so an index may add another host only by a name
/// that a certificate must then prove.
pub(crate) fn trusted_folder(index: &Url, text: &str) -> Option<Url> {
    let folder = beside(index, text)?;
    let is_proved = folder.scheme() == "https" && folder.domain().is_some();
    (is_proved || folder.origin() == index.origin()).then_some(folder)
}

/// The index's login goes to the index's own server only.
pub(crate) fn beside(index: &Url, text: &str) -> Option<Url> {
    let mut url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"))?;
    if url.origin() == index.origin() && url.username().is_empty() {
        url.set_username(index.username()).ok()?;
        url.set_password(index.password()).ok()?;
    }
    Some(url)
}
