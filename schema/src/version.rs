//! Version order by Debian Policy 5.6.12. The `debversion` crate ranks a missing number below
//! zero (`1.0+b` against `1.0+b0~1`), where dpkg treats them as equal.

use std::cmp::Ordering;

pub fn compare_versions(a: &str, b: &str) -> Ordering {
    let (a, b) = (split(a), split(b));
    (0..3).map(|part| compare_part(a[part], b[part])).find(|o| o.is_ne()).unwrap_or(Ordering::Equal)
}

/// Epoch, upstream version and revision.
fn split(version: &str) -> [&[u8]; 3] {
    let (epoch, rest) = version.split_once(':').unwrap_or(("", version));
    let (upstream, revision) = rest.rsplit_once('-').unwrap_or((rest, ""));
    [epoch, upstream, revision].map(str::as_bytes)
}

fn compare_part(mut a: &[u8], mut b: &[u8]) -> Ordering {
    while !a.is_empty() || !b.is_empty() {
        let is_text = |c: &u8| !c.is_ascii_digit();
        let (text_a, text_b) = (take(&mut a, is_text), take(&mut b, is_text));
        let text = (0..text_a.len().max(text_b.len()))
            .map(|i| weight(text_a.get(i)).cmp(&weight(text_b.get(i))))
            .find(|order| order.is_ne());
        let order = text.unwrap_or_else(|| take_number(&mut a).cmp(&take_number(&mut b)));
        if order.is_ne() {
            return order;
        }
    }
    Ordering::Equal
}

fn weight(byte: Option<&u8>) -> i32 {
    match byte {
        Some(b'~') => -1,
        None => 0,
        Some(letter) if letter.is_ascii_alphabetic() => i32::from(*letter),
        Some(other) => i32::from(*other) + 256,
    }
}

/// A key that orders numbers of any length.
fn take_number<'a>(text: &mut &'a [u8]) -> (usize, &'a [u8]) {
    take(text, |c| *c == b'0');
    let digits = take(text, u8::is_ascii_digit);
    (digits.len(), digits)
}

fn take<'a>(text: &mut &'a [u8], wanted: impl Fn(&u8) -> bool) -> &'a [u8] {
    let (head, rest) = text.split_at(text.iter().take_while(|c| wanted(c)).count());
    *text = rest;
    head
}

#[cfg(test)]
mod tests {
    use super::*;

    const ASCENDING: [&str; 14] = [
        "1.0~~",
        "1.0~rc1",
        "1.0",
        "1.0-1~bpo1",
        "1.0-1",
        "1.0-1+deb13u1",
        "1.0-10",
        "1.0a",
        "1.0+b0~1",
        "1.0+b",
        "1.0.1",
        "1.10",
        "1.100000000000000000000000",
        "1:0.1",
    ];

    #[test]
    fn orders_as_policy_says() {
        for (i, a) in ASCENDING.iter().enumerate() {
            for (j, b) in ASCENDING.iter().enumerate() {
                assert_eq!(compare_versions(a, b), i.cmp(&j), "{a} against {b}");
            }
        }
        assert!(compare_versions("0:1.01-0", "1.1").is_eq());
    }

    #[test]
    #[ignore = "needs dpkg"]
    fn dpkg_agrees() {
        for pair in ASCENDING.windows(2) {
            let mut dpkg = std::process::Command::new("dpkg");
            let status = dpkg.args(["--compare-versions", pair[0], "lt", pair[1]]).status();
            assert!(status.unwrap().success(), "{pair:?}");
        }
    }
}
