//! Keeps the host's folders in step with a remote guest's copies of them.

use std::fs;
use std::io;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

use envc_error::{Context, Error, Result};
use envc_monitor::transfer::{Destination, Known, Received, Room, Tree, pause_after};
use envc_monitor::{Layout, Link, Part, Place, PlacedFile};
use envc_sandbox::{Mount, Mounted, locked};

use crate::disk;
use crate::guest::Guest;

/// Other tasks need a refreshed token soon.
const LOGIN_INTERVAL: Duration = Duration::from_secs(1);
const LAST_TRIES: usize = 3;
/// What `envc sync` writes to.
const SYNCED: [&str; 2] = [".git/objects/pack", ".git/refs/remotes/envc"];

pub struct Mirror {
    layout: Layout,
    /// The host's file or folder for each of the layout's places.
    sources: Vec<PathBuf>,
    /// The position of the clone among them.
    clone: usize,
    /// The task's.
    folder: PathBuf,
    link: OnceLock<Link>,
    /// It is held during each transfer, and while a command looks at the clone.
    state: Mutex<State>,
}

struct State {
    /// When the save of the clone began that last went well.
    saved: Instant,
    tokens: Vec<Token>,
    is_behind: bool,
}

/// A login's file, which the host too may change.
struct Token {
    place: usize,
    /// From that.
    path: PathBuf,
    /// What both ends last had.
    agreed: Option<Vec<u8>>,
}

impl Mirror {
    pub(super) fn of(guest: &Guest, mounts: Vec<Mount>, files: &[PlacedFile]) -> Result<Self> {
        let (mut places, mut sources) = (Vec::new(), Vec::new());
        for Mount { at, what, writable } in mounts {
            let source = match what {
                Mounted::Own(path) | Mounted::Given(path) => path,
                Mounted::Host(path) if !writable && (path.is_dir() || path.is_file()) => path,
                Mounted::Host(_)
                | Mounted::Itself
                | Mounted::Nothing
                | Mounted::Bytes(_)
                | Mounted::Secret(_) => {
                    let at = at.display();
                    return Err(Error::input(format!(
                        "target-cannot-enforce: `{at}` cannot be copied to another machine"
                    ))
                    .help(
                        "mount only files and folders, read-only, or run the task on this machine",
                    ));
                }
            };
            let file = source.file_name().filter(|_| !source.is_dir()).map(Into::into);
            places.push(Place { at, is_writable: writable, file });
            sources.push(source);
        }
        let (work, folder) = (guest.task.work(), guest.task.folder.clone());
        let clone = sources.iter().position(|source| *source == work);
        let clone =
            clone.ok_or_else(|| Error::input("a task on another machine needs `mode=clone`"))?;
        let user = &guest.options.environment.user;
        let tokens = guest.plan.logins.iter().flat_map(|login| &login.files).filter_map(|file| {
            let at = PathBuf::from(user.expand(file));
            let place = places.iter().rposition(|it| it.is_writable && at.starts_with(&it.at))?;
            Some(Token {
                place,
                path: at.strip_prefix(&places[place].at).ok()?.into(),
                agreed: None,
            })
        });
        let state =
            Mutex::new(State { saved: Instant::now(), tokens: tokens.collect(), is_behind: false });
        let layout = Layout {
            ids: guest.ids,
            workspace: guest.plan.workspace.clone(),
            places,
            keep: guest.plan.keep.clone(),
            files: files.iter().map(|file| file.at.clone()).collect(),
        };
        Ok(Self { layout, sources, clone, folder, link: OnceLock::new(), state })
    }

    /// Copies everything in, calls `copied`, and lets the guest init go on.
    pub(super) fn begin(
        &self,
        link: Link,
        is_over: &AtomicBool,
        copied: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let (mut state, link) = (locked(&self.state), self.link.get_or_init(|| link));
        link.lay_out(self.layout.clone()).map_err(not_started)?;
        for token in &mut state.tokens {
            token.agreed = self.read(token);
        }
        let kept = self.source(Part::Kept);
        fs::create_dir_all(&kept).could_not(format_args!("make {}", kept.display()))?;
        for part in (0..self.sources.len()).map(Part::Place).chain([Part::Kept]) {
            if is_over.load(Ordering::SeqCst) {
                return Err(Error::outside("the task was stopped before it began"));
            }
            let source = self.source(part);
            let tree = match (source.parent(), source.file_name()) {
                (Some(above), Some(name)) if !source.is_dir() => {
                    Tree::at(above).map(|tree| tree.only(vec![name.into()]))
                }
                _ => Tree::at(&source),
            };
            let action = format!("copy {} to the container", source.display());
            let notes =
                tree.and_then(|tree| link.put(part, &tree, Known::default())).could_not(&action)?;
            // Under a mount too, the guest could not read what the user cannot.
            let is_mount = matches!(part, Part::Place(it) if !self.layout.places[it].is_writable);
            if !notes.is_empty() && !is_mount {
                return Err(Error::outside(format!("could not {action}")).details(escaped(notes)));
            }
        }
        copied()?;
        state.saved = Instant::now();
        link.start().map_err(not_started)
    }

    /// A failure is not final, since each save makes up for all earlier ones.
    pub(super) fn save_until(&self, is_over: &AtomicBool) {
        let mut due = Instant::now() + pause_after(Duration::ZERO);
        loop {
            std::thread::park_timeout(LOGIN_INTERVAL);
            if is_over.load(Ordering::SeqCst) || self.link.get().is_none_or(Link::is_broken) {
                return;
            }
            let (mut state, began) = (locked(&self.state), Instant::now());
            let saved =
                if began < due { self.share_logins(&mut state) } else { self.save(&mut state) };
            if began >= due {
                due = Instant::now() + pause_after(began.elapsed());
            }
            if let Err(error) = saved {
                tracing::info!("{error}");
            }
        }
    }

    /// Fails if the guest init has.
    pub(super) fn stop_guest(&self) -> Result<()> {
        let mut tries = (0..LAST_TRIES).map(|_| self.link().and_then(Link::end));
        let first = tries.next().unwrap_or(Ok(()));
        if first.is_ok() || tries.any(|it| it.is_ok()) {
            Ok(())
        } else {
            first.map_err(not_started)
        }
    }

    /// Once the guest is stopped. The error says what the host is left with.
    pub(super) fn save_last(&self) -> Result<()> {
        let mut state = locked(&self.state);
        let mut saved = self.save(&mut state);
        for _ in 1..LAST_TRIES {
            saved = saved.or_else(|_| self.save(&mut state));
        }
        saved.map_err(|cause| {
            let what = match self.link.get().is_none_or(Link::is_broken) {
                true => "the connection to the container broke",
                false => "not all of the task's files came back",
            };
            let age = state.saved.elapsed().as_secs();
            Error::outside(format!("{what}; its work was last saved whole {age} s before the end"))
                .details([cause.message].into_iter().chain(cause.details))
                .help("what was saved has been handed off, and `envc run --resume` goes on from there")
        })
    }

    /// Runs `work` on a clone that is up to date and stays as it is. If it `syncs`, the guest gets
    /// the commits that it adds.
    pub(crate) fn with_clone<T>(&self, syncs: bool, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let (mut state, part) = (locked(&self.state), Part::Place(self.clone));
        // The work must be checked against the newest tokens.
        self.share_logins(&mut state)?;
        self.save_clone(&mut state)?;
        if !syncs {
            return work();
        }
        let tree = Tree::at(&self.source(part)).could_not("read the clone")?;
        let tree = tree.only(SYNCED.map(PathBuf::from).into());
        let known = Known::of(&tree).could_not("read the clone")?;
        // After a sync that failed, the guest may lack what the host's copy has.
        let known = if state.is_behind { known.doubted() } else { known };
        let done = work()?;
        state.is_behind = true;
        let notes = self.link().and_then(|link| link.put(part, &tree, known));
        let notes = notes.could_not("send your commits to the container")?;
        state.is_behind = !notes.is_empty();
        let partly = Error::outside("could not send all of your commits to the container");
        if notes.is_empty() { Ok(done) } else { Err(partly.details(escaped(notes))) }
    }

    /// Each part is tried, whatever became of the others.
    fn save(&self, state: &mut State) -> Result<()> {
        let (logins, clone) = (self.share_logins(state), self.save_clone(state));
        let kept = self.fetch(Part::Kept).and_then(whole);
        clone.and(logins).and(kept)
    }

    fn save_clone(&self, state: &mut State) -> Result<()> {
        let began = Instant::now();
        self.fetch(Part::Place(self.clone)).and_then(whole).map(|()| state.saved = began)
    }

    /// Sends each token that another task has refreshed, and fetches the folders around them.
    fn share_logins(&self, state: &mut State) -> Result<()> {
        for token in &mut state.tokens {
            let (now, part) = (self.read(token), Part::Place(token.place));
            if now != token.agreed {
                let send = || {
                    let tree = Tree::at(&self.source(part))?.only(vec![token.path.clone()]);
                    self.link()?.put(part, &tree, Known::doubting(token.path.clone()))
                };
                send().could_not("send a login to the container")?;
                token.agreed = now;
            }
        }
        let places = self.layout.places.iter().enumerate();
        for (number, _) in places.filter(|(number, it)| it.is_writable && *number != self.clone) {
            let received = self.fetch(Part::Place(number))?;
            for token in state.tokens.iter_mut().filter(|token| token.place == number) {
                let mut changed = received.placed.iter().map(|it| &it.0).chain(&received.removed);
                if changed.any(|path| *path == token.path) {
                    token.agreed = self.read(token);
                }
            }
            whole(received)?;
        }
        Ok(())
    }

    /// `None` for what could be no token.
    fn read(&self, token: &Token) -> Option<Vec<u8>> {
        disk::read(&self.sources[token.place], &token.path).ok().flatten()
    }

    fn fetch(&self, part: Part) -> Result<Received> {
        let drafts = self.folder.join("overlay/drafts");
        let fetch = || {
            let room = Room::on(&self.folder)?;
            Destination::with_own(&self.source(part), &drafts, room, |to| {
                self.link()?.get(part, to)
            })
        };
        let fetched =
            fetch().map_err(|cause| io::Error::other(cause.to_string().escape_debug().to_string()));
        fetched.could_not("fetch the task's files")
    }

    fn source(&self, part: Part) -> PathBuf {
        match part {
            Part::Place(number) => self.sources[number].clone(),
            Part::Kept => self.folder.join("upper"),
        }
    }

    fn link(&self) -> io::Result<&Link> {
        self.link.get().ok_or_else(|| io::Error::other("the container is still starting"))
    }
}

fn whole(received: Received) -> Result<()> {
    let error = Error::outside("some files could not be fetched, so none was removed");
    if received.notes.is_empty() { Ok(()) } else { Err(error.details(escaped(received.notes))) }
}

/// The guest chose the names in these.
fn escaped(notes: Vec<String>) -> impl Iterator<Item = String> {
    notes.into_iter().map(|note| note.escape_debug().to_string())
}

fn not_started(cause: io::Error) -> Error {
    Error::outside("the container could not run the task")
        .details([cause.to_string().replace(char::is_control, " ")])
}
