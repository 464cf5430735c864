//! Keys and signatures made by GnuPG, as real repositories have them.

use crate::*;

const PRELUDE: &str = r#"
    export GNUPGHOME="$PWD/../gnupg"; mkdir -m 700 "$GNUPGHOME"; trap 'gpgconf --kill all' EXIT
    g() { gpg --batch --yes --quiet --passphrase '' --pinentry-mode loopback "$@"; }
    then_() { g --faked-system-time 20200101T000000 "$@"; }
    later() { g --faked-system-time 20200102T000000 "$@"; }
    fingerprint() { g --list-keys --with-colons | grep -m1 ^fpr | cut -d: -f10; }
    sign() { for r in ../served/*/dists/*/Release; do later "$@" --clearsign -o "${r%Release}InRelease" "$r"; done; }
"#;

fn signed_by(script: &str) -> Project {
    let project = Project::tool();
    project.output(&format!("{PRELUDE}{script}\ng --export > key.asc"));
    project
}

#[test]
#[ignore = "needs gpg"]
fn a_subkey_may_sign_and_the_signature_may_be_detached() {
    let project = signed_by(
        r#"then_ --quick-gen-key fixtures@envc.example rsa2048 cert never
           then_ --quick-add-key "$(fingerprint)" ed25519 sign never
           sign
           cd ../served/debian/dists/trixie; rm InRelease; later --armor --detach-sign -o Release.gpg Release; cd -"#,
    );
    project.envc("lock").succeeds();
}

#[test]
#[ignore = "needs gpg"]
fn expired_revoked_and_weak_signers_are_refused() {
    let key = |life| format!("then_ --quick-gen-key fixtures@envc.example rsa2048 sign {life}\n");
    let subkey = "then_ --quick-add-key $(fingerprint) ed25519 sign 1y";
    let revoke = "sed s/^:-/-/ $GNUPGHOME/openpgp-revocs.d/*.rev | g --import";
    for (script, phrase) in [
        (key("1y") + "sign", "which has expired"),
        (key("never") + subkey + "; sign", "which has expired"),
        (key("never") + "sign --default-sig-expire 1y", "the signature has expired"),
        (key("never") + "sign --digest-algo SHA1", "a broken hash function"),
        (key("never") + "sign; " + revoke, "which is revoked"),
    ] {
        signed_by(&script).envc("lock").fails(3, &[phrase]);
    }
}
