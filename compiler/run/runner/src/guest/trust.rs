//! Makes Java and Chromium trust the task's authority. Other clients read [`CERTIFICATES`].

use std::collections::BTreeMap;

use envc_error::{Error, Result};
use envc_image::keystore;

use super::{CERTIFICATES, nss};

pub(crate) const JAVA_STORE: &str = "/run/envc/java-cacerts";
const NSS_FOLDER: &str = "/run/envc/nssdb";
/// Of Chromium, Chrome, and Chrome for Testing. A headless shell reads no policy.
const POLICY_FOLDERS: [&str; 3] =
    ["/etc/chromium", "/etc/opt/chrome", "/etc/opt/chrome_for_testing"];

/// Every JVM reads this variable, wherever it came from. Of two such options, the last counts.
pub(super) fn add_java_option(variables: &mut BTreeMap<String, String>) {
    let options = variables.entry("JAVA_TOOL_OPTIONS".into()).or_default();
    *options = format!("{options} -Djavax.net.ssl.trustStore={JAVA_STORE}").trim_start().into();
}

/// Each file's path in the guest, and its bytes. `roots` are the image's. A path `is_free` if it
/// is in no mount, since envc must leave nothing in a folder of the user's.
pub(super) fn files(
    authority: &str,
    roots: &str,
    home: &str,
    is_free: impl Fn(&str) -> bool,
) -> Result<Vec<(String, Vec<u8>)>> {
    let unreadable = || Error::outside("could not read the task's own certificate");
    let bundle = format!("{authority}\n{roots}");
    let store = keystore::trusting(&bundle);
    // Under an engine, the guest init makes the second from the first.
    let mut all =
        vec![(CERTIFICATES.to_owned(), bundle.into_bytes()), (JAVA_STORE.to_owned(), store)];

    // Newer versions of Chromium also use this older folder, if it exists.
    let modules = format!("{home}/.pki/nssdb/pkcs11.txt");
    if is_free(&modules) {
        let database = keystore::certificates(authority).next().and_then(|it| nss::database(&it));
        all.push((format!("{NSS_FOLDER}/{}", nss::DATABASE), database.ok_or_else(unreadable)?));
        all.push((modules, nss::module_list(NSS_FOLDER).into_bytes()));
    } else {
        let encoded = String::from_iter(authority.lines().filter(|line| !line.starts_with('-')));
        let policy = serde_json::json!({ "CACertificates": [encoded] }).to_string();
        let paths = POLICY_FOLDERS.map(|folder| format!("{folder}/policies/managed/envc.json"));
        all.extend(
            paths.into_iter().filter(|at| is_free(at)).map(|at| (at, policy.clone().into_bytes())),
        );
    }
    Ok(all)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_images_own_java_options_stay() {
        let mut variables = BTreeMap::from([("JAVA_TOOL_OPTIONS".into(), "-Xss2m".into())]);
        add_java_option(&mut variables);
        let expected = format!("-Xss2m -Djavax.net.ssl.trustStore={JAVA_STORE}");
        assert_eq!(variables["JAVA_TOOL_OPTIONS"], expected);
    }

    #[test]
    fn a_mounted_home_gets_no_file_and_chromium_gets_a_policy() {
        let authority = envc_fixtures::Authority::generate().pem;
        let all = files(&authority, "", "/home/a", |at| !at.starts_with("/home/a")).unwrap();
        assert!(all.iter().all(|(at, _)| !at.starts_with("/home")));
        let (_, policy) = all.iter().find(|(at, _)| at.starts_with("/etc/chromium")).unwrap();
        let policy: serde_json::Value = serde_json::from_slice(policy).unwrap();
        let encoded = policy["CACertificates"][0].as_str().unwrap();
        let pem = format!("-----BEGIN CERTIFICATE-----\n{encoded}\n-----END CERTIFICATE-----\n");
        let read = |text: &str| keystore::certificates(text).next().unwrap();
        assert_eq!(read(&pem), read(&authority));
    }
}
