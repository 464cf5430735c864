//! What a pattern of approved commands lets through.

use envc_schema::model::Severity;
use envc_schema::shell::program;

/// Whatever follows one of these is code, or names it. Commas part them.
const RUNNERS: &str = "sh,bash,zsh,dash,fish,pwsh,powershell,cmd,eval,exec,source,.,env,sudo,xargs,\
    timeout,time,nohup,nice,watch,command,ssh,node,deno,bun,tsx,ts-node,python,ruby,perl,php,lua,\
    Rscript,osascript,npx,bunx,pnpx,uvx,npm,pnpm,yarn,uv,pipx,poetry,pdm,pipenv,conda,pixi,mise,\
    git,docker,podman,npm exec,npm x,pnpm exec,pnpm dlx,yarn dlx,yarn exec,bun x,bun run,deno run,\
    deno eval,uv run,uv tool,uv tool run,pipx run,poetry run,pdm run,pipenv run,hatch run,conda run,\
    pixi run,mise exec,mise x,bundle exec,direnv exec,devbox run,nix run,nix shell,nix develop,\
    nix-shell,docker run,docker exec,podman run,git -c,git -C,git config,pnpm --filter,pnpm -F,\
    pnpm -w,pnpm -C,pnpm --dir,npm --prefix,yarn workspace,yarn --cwd,uv --directory";
/// These run code through an option, a package or a file that the agent can write.
const INDIRECT: &str = "find,awk,sed,tar,rsync,make,just,gh,go,go run,cargo,cargo run,cargo install,\
    pip,pip install,npm install,npm run,pnpm run,pnpm add,yarn add,uv add,bundle,dotnet,mvn,gradle,\
    java,kubectl,kubectl exec,docker compose,docker-compose,git rebase,git bisect,git submodule";
/// The options after which code still follows.
const CODE_OPTIONS: &[&str] = &["-c", "-e", "-m", "-p", "-r", "-y", "-lc", "--yes", "--eval", "--"];

/// How plainly the pattern runs any code, if it does.
pub(crate) fn runs_anything(pattern: &str) -> Option<Severity> {
    let mut words = fixed_words(pattern)?;
    let is_in = |list: &str, words: &[&str]| list.split(',').any(|it| it == words.join(" "));
    while words.len() > 1 && words.last().is_some_and(|last| CODE_OPTIONS.contains(last)) {
        words.pop();
    }
    // `uv run python *` is as open as `python *`.
    let is_runner = |start: usize| {
        is_in(RUNNERS, &words[start..]) && (start == 0 || is_in(RUNNERS, &words[..start]))
    };
    if words.is_empty() || (0..words.len().min(4)).any(is_runner) {
        Some(Severity::Warning)
    } else {
        is_in(INDIRECT, &words).then_some(Severity::Note)
    }
}

pub(crate) fn reaches_any_host(pattern: &str) -> bool {
    let clients = ["curl", "wget", "nc", "ncat", "http", "Invoke-WebRequest", "Invoke-RestMethod"];
    let is_open = |word: &&str| {
        word.starts_with('-') || ["GET", "POST", "PUT", "http://", "https://"].contains(word)
    };
    // Text after the wildcard, such as `curl * localhost*`, at least tries to name a host.
    pattern.trim_end_matches(['*', ' ']).split('*').count() == 1
        && fixed_words(pattern).is_some_and(|words| {
            words.first().is_some_and(|first| clients.contains(first))
                && words[1..].iter().all(is_open)
        })
}

/// The words before the first wildcard, with the program by its plain name. `None` with no wildcard.
fn fixed_words(pattern: &str) -> Option<Vec<&str>> {
    let (fixed, _) = pattern.split_once('*')?;
    let words = fixed.split_whitespace().map(|word| word.trim_matches(['"', '\'']));
    let words = words.filter(|word| !word.is_empty()).skip_while(|word| word.contains('='));
    let mut words = Vec::from_iter(words);
    if let Some(first) = words.first_mut().filter(|first| !first.ends_with('/')) {
        *first = program(first);
    }
    for word in &mut words {
        let plain = word.trim_end_matches(|last: char| last.is_ascii_digit() || last == '.');
        if ["python", "pip"].contains(&plain) {
            *word = plain;
        }
    }
    Some(words)
}
