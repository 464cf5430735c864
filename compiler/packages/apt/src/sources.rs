//! Where packages come from. That is a setting of the machine, and never reaches a lock.

mod apt;
mod options;
mod proxy;

use std::path::Path;

use envc_error::{Error, Result};
use envc_fetch::{Address, FetchSettings, NamedSource};
use envc_host::HostEnvironment;
use envc_schema::lock::LockedPackage;
use envc_schema::settings::APT_SNAPSHOT;
use jiff::{SignedDuration, Timestamp};

use crate::distribution::{Distribution, Pocket};
use crate::{AptRequest, Suite};
use apt::AptSettings;

/// A snapshot is taken some hours after an index is dated, and a replaced package stays in the
/// pool for a day or two.
const SNAPSHOT_DELAYS: [SignedDuration; 2] =
    [SignedDuration::from_hours(12), SignedDuration::from_hours(48)];

pub struct AptSources {
    distribution: &'static Distribution,
    mirrors: Vec<Address>,
    security_mirrors: Vec<Address>,
    snapshot: Option<Address>,
    pub(crate) allows_expired: bool,
    apt: AptSettings,
}

impl AptSources {
    pub fn find(suite: &Suite, settings: &FetchSettings) -> Result<Self> {
        let distribution = suite.distribution;
        let apt = AptSettings::read(Path::new("/etc/apt"), HostEnvironment::current());
        let named = settings.source("apt")?;
        let (mirrors, mut security_mirrors) = match named {
            Some(NamedSource { setting, addresses }) => {
                let list = addresses.split_whitespace().map(|text| address(setting, text));
                (list.collect::<Result<_>>()?, Vec::new())
            }
            None => apt.mirrors(distribution),
        };
        // The public snapshot archive must not stand in for a mirror that this machine names.
        if let Some(why) = apt.unread.as_ref().filter(|_| mirrors.is_empty()) {
            return Err(Error::input(format!("apt's sources cannot be read: {why}"))
                .help("make that readable, or set ENVC_SOURCE_APT to a mirror"));
        }
        for mirror in &mirrors {
            let sibling = distribution.security_suffix.map(|suffix| mirror.with_suffix(suffix));
            for candidate in sibling.into_iter().chain([mirror.clone()]) {
                if !security_mirrors.contains(&candidate) {
                    security_mirrors.push(candidate);
                }
            }
        }
        let snapshot = match settings.source(APT_SNAPSHOT)? {
            Some(named) if named.addresses == "none" => None,
            Some(named) => Some(address(&named.setting, &named.addresses)?),
            None => Address::parse(distribution.snapshot),
        };
        // apt's word about expiry covers only apt's own mirrors.
        let allows_expired =
            named.is_none() && !mirrors.is_empty() && apt.allows_expired(distribution);
        Ok(Self { distribution, mirrors, security_mirrors, snapshot, allows_expired, apt })
    }

    /// Where a locked package may be: the mirrors, then the snapshot archive at the lock's `date`.
    pub fn addresses(
        &self,
        request: &AptRequest,
        date: Timestamp,
        package: &LockedPackage,
    ) -> Vec<Address> {
        let bases: Vec<_> = match Pocket::ALL.into_iter().find(|p| p.name() == package.archive) {
            Some(pocket) => {
                let times = SNAPSHOT_DELAYS.iter().filter_map(|d| date.checked_add(*d).ok());
                let snapshots = times.filter_map(|time| self.snapshot_at(pocket, time));
                self.mirrors_of(pocket).iter().cloned().chain(snapshots).collect()
            }
            None => (request.named_repositories())
                .filter(|(name, _)| *name == package.archive)
                .map(|(_, repository)| repository.address.clone())
                .collect(),
        };
        bases.iter().map(|base| self.reach(&base.join_escaped(&package.path))).collect()
    }

    /// The mirrors that are on a network, with their logins.
    pub(crate) fn mirror_urls(&self) -> Vec<url::Url> {
        let all = self.mirrors.iter().chain(&self.security_mirrors);
        all.filter(|each| each.scheme() != "file").map(|each| self.reach(each).into_url()).collect()
    }

    /// Where today's index is: the mirrors, or the snapshot archive on a machine that has none.
    pub(crate) fn live(&self, pocket: Pocket, now: Timestamp) -> Vec<Address> {
        let snapshot = self.snapshot_at(pocket, now).filter(|_| self.mirrors.is_empty());
        self.mirrors_of(pocket).iter().chain(&snapshot).map(|base| self.reach(base)).collect()
    }

    /// Adds the proxy and login that apt would use.
    pub(crate) fn reach(&self, address: &Address) -> Address {
        self.apt.reach(address.clone())
    }

    fn mirrors_of(&self, pocket: Pocket) -> &[Address] {
        if pocket == Pocket::Security { &self.security_mirrors } else { &self.mirrors }
    }

    fn snapshot_at(&self, pocket: Pocket, time: Timestamp) -> Option<Address> {
        let suffix = self.distribution.security_suffix.filter(|_| pocket == Pocket::Security);
        let archive = self.snapshot.as_ref()?.with_suffix(suffix.unwrap_or_default());
        Some(archive.join(&time.strftime("%Y%m%dT%H%M%SZ").to_string()))
    }
}

fn address(setting: &str, text: &str) -> Result<Address> {
    // The value is not quoted: it may hold a password.
    Address::parse(text).ok_or_else(|| {
        Error::input(format!("{setting} holds something that is not an address"))
            .help("write an http, https or file URL, such as https://mirror.example/debian")
    })
}
