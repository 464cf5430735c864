//! What envc knows of each distribution.

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Distribution {
    pub(crate) name: &'static str,
    pub(crate) components: &'static [&'static str],
    /// The package that carries the archive's keys. It is trusted for nothing: only keys with a
    /// pinned fingerprint are taken from it.
    pub(crate) keyring_package: &'static str,
    pub(crate) fingerprints: &'static [&'static str],
    pub(crate) snapshot: &'static str,
    /// What ends the name of the security archive, where that is a tree of its own.
    pub(crate) security_suffix: Option<&'static str>,
    /// How a machine's own apt settings may call a release of this distribution.
    pub(crate) known_as: &'static [&'static str],
}

pub(crate) static DEBIAN: Distribution = Distribution {
    name: "debian",
    components: &["main"],
    keyring_package: "debian-archive-keyring",
    // The archive, security and stable-release keys of Debian 12, then of Debian 13.
    fingerprints: &[
        "B8B80B5B623EAB6AD8775C45B7C5D7D6350947F8",
        "05AB90340C0C5E797F44A8C8254CF3B5AEC0A8F0",
        "4D64FEC119C2029067D6E791F8D2585B8783D481",
        "04B54C3CDCA79751B16BC6B5225629DF75B188BD",
        "5E04A1E3223A19A20706E20F9904613D4CCE68C6",
        "41587F7DB8C774BCCF131416762F67A0B2C39DE4",
    ],
    snapshot: "https://snapshot.debian.org/archive/debian",
    security_suffix: Some("-security"),
    known_as: &[
        "bullseye",
        "bookworm",
        "trixie",
        "forky",
        "duke",
        "sid",
        "oldstable",
        "stable",
        "testing",
        "unstable",
    ],
};

pub(crate) static UBUNTU: Distribution = Distribution {
    name: "ubuntu",
    components: &["main", "universe"],
    keyring_package: "ubuntu-keyring",
    // The archive key of 2018.
    fingerprints: &["F6ECB3762474EDA9D21B7022871920D1991BC93C"],
    snapshot: "https://snapshot.ubuntu.com/ubuntu",
    security_suffix: None,
    known_as: &["focal", "jammy", "noble", "oracular", "plucky", "questing", "resolute"],
};

/// One release of a distribution.
#[derive(Debug, PartialEq, Eq)]
pub struct Suite {
    pub(crate) distribution: &'static Distribution,
    pub(crate) codename: &'static str,
    /// As advisories name it.
    number: &'static str,
    /// Installed beside the Essential packages, if the archive has them.
    pub(crate) also_essential: &'static [&'static str],
}

static SUITES: [Suite; 5] = [
    // `/usr` is merged from the start, so `usrmerge` and the Perl that it needs are not wanted.
    Suite {
        distribution: &DEBIAN,
        codename: "bookworm",
        number: "12",
        also_essential: &["usr-is-merged"],
    },
    Suite { distribution: &DEBIAN, codename: "trixie", number: "13", also_essential: &[] },
    Suite { distribution: &UBUNTU, codename: "jammy", number: "22.04", also_essential: &[] },
    Suite { distribution: &UBUNTU, codename: "noble", number: "24.04", also_essential: &[] },
    Suite { distribution: &UBUNTU, codename: "resolute", number: "26.04", also_essential: &[] },
];

impl Suite {
    /// Stands in until a base image has been read.
    pub const UNKNOWN: &'static Self =
        &Self { distribution: &DEBIAN, codename: "", number: "", also_essential: &[] };

    /// Where a VM's kernel comes from.
    pub(crate) const BOOT: &'static Self = &SUITES[1];

    /// The distribution's name and its own number, if they are known.
    pub fn release(&self) -> Option<(&'static str, &'static str)> {
        (!self.codename.is_empty()).then_some((self.distribution.name, self.number))
    }

    pub fn codename(&self) -> &'static str {
        self.codename
    }

    pub(crate) fn codenames() -> impl Iterator<Item = &'static str> {
        SUITES.iter().map(Self::codename)
    }

    pub fn named(codename: &str) -> Option<&'static Self> {
        SUITES.iter().find(|suite| suite.codename == codename)
    }
}

/// The three parts of a release.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Pocket {
    Main,
    Updates,
    Security,
}

impl Pocket {
    pub(crate) const ALL: [Self; 3] = [Self::Main, Self::Updates, Self::Security];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Main => "main",
            Self::Updates => "updates",
            Self::Security => "security",
        }
    }

    pub(crate) fn of(self, suite: &Suite) -> String {
        match self {
            Self::Main => suite.codename.to_owned(),
            _ => format!("{}-{}", suite.codename, self.name()),
        }
    }
}
