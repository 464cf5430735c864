//! From locked inputs to one file tree, kept as layers in the store.
//!
//! The *system* comes first: a distribution's packages, or a base image with more on top. Each
//! [`Stage`] then changes the [`Tree`] on disk, and what it changed becomes the next layers.
//!
//! All of this runs in the sandbox crate's worker.

mod account;
mod archive;
mod base;
mod blueprint;
mod disk;
mod download;
mod dpkg;
mod entry;
mod files;
pub mod keystore;
mod layer;
mod metered;
mod missing;
mod package;
mod plan;
pub mod progress;
mod rehearsal;
mod rootfs;
mod shortcuts;
mod step;
mod system;
mod tidy;
mod tree;

pub use archive::{read_archive, read_tar};
pub use blueprint::{Base, Blueprint, Inspector, PackageFile, User};
pub use entry::{Entry, Kind};
pub use envc_deb::Compression;
pub use envc_sandbox::{Outcome, Owner};
pub use files::{Content, Copy, Download, Input};
pub use layer::apply::{check_layers, extract};
pub use layer::listing::Listing;
pub use missing::advice_on_missing;
pub use plan::{Cache, Plan, Stage};
pub use rehearsal::{REHEARSAL_OUTPUT, Rehearsal};
pub use rootfs::{Account, Component, Layer, Rootfs};
pub use step::{Access, STEP_CERTIFICATES, STEP_INPUTS, Step};
pub use system::probe;
pub use tree::{Command, Tree, unpack_shared};
