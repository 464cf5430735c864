//! The environment's user. It is written directly, since an image need not have `useradd`.

use std::collections::HashMap;
use std::io;
use std::path::Path;

use envc_error::{Context, Error, Result};
use envc_sandbox::Owner;

use crate::disk::Disk;
use crate::entry::{Entry, Kind, inside_root};
use crate::{Account, Blueprint, User};

/// Adds the user unless the image has them already, and creates their working folder.
pub(crate) fn create(disk: &Disk, blueprint: &Blueprint) -> Result<Account> {
    let account = match existing(disk, &blueprint.user)? {
        Some(account) => account,
        None => add(disk, &blueprint.user).could_not("add the user")?,
    };
    let make_working_folder = || {
        let path = inside_root(blueprint.working_folder.as_bytes())?;
        if disk.leads_to_folder(&path) {
            return Ok(());
        }
        if disk.type_of(&path).is_some() {
            return Err(io::ErrorKind::NotADirectory.into());
        }
        let owner = Owner { uid: account.uid, gid: account.gid };
        disk.place_empty(&Entry { owner, ..Entry::new(path, Kind::Folder) })
    };
    make_working_folder()
        .could_not(format_args!("make {} in the image", blueprint.working_folder))?;
    Ok(account)
}

/// The ids in a file like `/etc/passwd` or `/etc/group`.
pub(crate) fn ids_by_name(disk: &Disk, file: &str) -> io::Result<HashMap<String, u32>> {
    let text = disk.text(file)?;
    Ok(rows(&text).filter_map(|row| Some((row[0].to_owned(), row.get(2)?.parse().ok()?))).collect())
}

fn rows(text: &str) -> impl Iterator<Item = Vec<&str>> {
    text.lines().map(|line| line.split(':').collect())
}

/// An account that the image has.
pub(crate) fn named(disk: &Disk, name: &str) -> Option<Account> {
    let text = disk.text("etc/passwd").ok()?;
    let row = rows(&text).find(|row| row[0] == name && row.len() == 7)?;
    Some(Account { uid: row[2].parse().ok()?, gid: row[3].parse().ok()?, home: row[5].into() })
}

/// Sharing an id or a group with a system account would hand the agent its rights.
fn existing(disk: &Disk, User { name, uid }: &User) -> Result<Option<Account>> {
    for (file, noun) in [("etc/passwd", "user"), ("etc/group", "group")] {
        let text = disk.text(file).could_not("read the image's accounts")?;
        for row in rows(&text).filter(|row| row.len() > 3) {
            let (same_name, same_id) = (row[0] == name, row[2].parse() == Ok(*uid));
            if let (true, true, [_, _, _, gid, _, home, _]) = (same_name, same_id, &row[..]) {
                let (gid, home) = (gid.parse().unwrap_or(*uid), (*home).into());
                return Ok(Some(Account { uid: *uid, gid, home }));
            }
            if same_name || same_id {
                let (taken, id) = (row[0], row[2]);
                let mut help = "give `user` another name or `uid`".to_owned();
                if noun == "user" {
                    help = format!("write `user {taken} uid={id}` to be that user, or {help}");
                }
                let message = format!("the image already has the {noun} `{taken}` with id {id}");
                return Err(Error::input(message).help(help).about(name));
            }
        }
    }
    Ok(None)
}

fn add(disk: &Disk, User { name, uid }: &User) -> io::Result<Account> {
    let shell = if disk.type_of("bin/bash").is_some() { "/bin/bash" } else { "/bin/sh" };
    let home = if *uid == 0 { "root".to_owned() } else { format!("home/{name}") };
    // A base may lack the last line's end.
    for file in ["etc/passwd", "etc/group", "etc/shadow", "etc/gshadow"] {
        if disk.text(file)?.bytes().last().is_some_and(|last| last != b'\n') {
            disk.append(file, b"\n")?;
        }
    }
    let is_shadowed = disk.type_of("etc/shadow").is_some();
    let password = if is_shadowed { "x" } else { "*" };
    let row = format!("{name}:{password}:{uid}:{uid}::/{home}:{shell}\n");
    disk.append("etc/passwd", row.as_bytes())?;
    disk.append("etc/group", format!("{name}:{password}:{uid}:\n").as_bytes())?;
    if is_shadowed {
        disk.append("etc/shadow", format!("{name}:*:::::::\n").as_bytes())?;
    }
    if disk.type_of("etc/gshadow").is_some() {
        disk.append("etc/gshadow", format!("{name}:*::\n").as_bytes())?;
    }

    let owner = Owner { uid: *uid, gid: *uid };
    disk.place_empty(&Entry { owner, ..Entry::new(&home, Kind::Folder) })?;
    let skeleton = Path::new("etc/skel");
    for entry in disk.scan(skeleton)?.into_iter().map(|found| found.entry) {
        let path = Path::new(&home).join(entry.path.strip_prefix(skeleton).unwrap_or(&entry.path));
        let copy = Entry { path, owner, ..entry.clone() };
        match entry.kind {
            Kind::File { .. } => disk.place(&copy, &mut disk.file(&entry.path)?)?,
            _ => disk.place_empty(&copy)?,
        }
    }
    Ok(Account { uid: *uid, gid: *uid, home: format!("/{home}") })
}
