//! From the syntax tree to a list of commands, with functions, `-c` and scripts spelled out.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::rc::Rc;

use brush_parser::ast::{
    self, AndOr, CommandPrefixOrSuffixItem as Item, CompoundCommand, CompoundList,
    IoFileRedirectKind, IoFileRedirectTarget, IoRedirect, SeparatorOperator,
};

use super::Certainty::{self, Always, Conditional, Never, Unknown};
use super::command::{Code, is_option, is_shell};
use super::words::{HERE_DOCUMENT, unquote};
use super::{Command, SUBSTITUTION, Script, UnreadText, syntax};

/// Bytes and tokens, counted again wherever a call repeats them.
const BUDGET: usize = 1 << 20;
const MAX_DEPTH: usize = 64;
const MAX_FUNCTIONS: usize = 512;
/// Commands whose failure is an answer, and no fault.
const TESTS: &[&str] = &["[", "test", "command", "which", "type", "grep"];

/// `None` past a limit.
pub(super) fn script(text: &str, files: BTreeMap<String, String>) -> Option<Script> {
    let mut walker = Walker { files, budget: BUDGET, ..Walker::default() };
    walker.text(text, &Context::default());
    walker.unused();
    (walker.budget > 0).then_some(walker.script)
}

#[derive(Default)]
struct Walker {
    script: Script,
    /// The texts of the scripts that were opened, and of the files that commands have written.
    files: BTreeMap<String, String>,
    /// Files that were written, and have not been run.
    written: BTreeSet<String>,
    functions: Vec<Function>,
    /// The functions and scripts that are being read, so that one which calls itself is read once.
    calls: Vec<String>,
    /// For each [`Scope`], how sure it is that no earlier command has left it.
    stays: [Certainty; 3],
    depth: usize,
    budget: usize,
}

#[derive(Clone)]
struct Function {
    definition: Rc<ast::FunctionDefinition>,
    context: Context,
    is_called: bool,
}

/// What a command inherits from those around it.
#[derive(Clone, Default)]
struct Context {
    certainty: Certainty,
    /// It is after the `&&` of a program, so it is certain only as long as nothing fails.
    follows_success: bool,
    input: Option<Rc<str>>,
    /// The commands whose output is its input.
    piped: Range<usize>,
    file: Rc<str>,
}

/// What `break`, `return` and `exit` leave.
#[derive(Clone, Copy)]
enum Scope {
    Loop,
    Function,
    Shell,
}

#[derive(Clone, Copy, PartialEq)]
enum Status {
    Is(bool),
    /// It depends on a test.
    Tested,
    /// That of a program, which is expected to succeed.
    Expected,
}

impl Context {
    fn at_most(&self, certainty: Certainty) -> Self {
        Self { certainty: self.certainty.min(certainty), ..self.clone() }
    }

    /// For what runs only if `status` is `wanted`.
    fn when(&self, status: Status, wanted: bool) -> Self {
        self.at_most(match status {
            Status::Is(known) if known == wanted => Always,
            Status::Is(_) => Never,
            _ => Conditional,
        })
    }
}

impl Walker {
    fn text(&mut self, text: &str, cx: &Context) {
        match syntax::parse(&text.replace("\r\n", "\n"), &mut self.budget) {
            Some(program) => self.program(&program, cx),
            None => self.give_up(text, cx),
        }
    }

    fn program(&mut self, program: &ast::Program, cx: &Context) {
        for list in &program.complete_commands {
            self.list(list, cx);
        }
    }

    fn give_up(&mut self, text: &str, cx: &Context) {
        self.script.unread.push(UnreadText { file: cx.file.to_string(), text: text.into() });
    }

    /// Functions and written scripts that nothing has run. Something out of sight may.
    fn unused(&mut self) {
        self.stays = Default::default();
        while let Some(name) = self.written.pop_first() {
            let is_script = [".sh", "rc", "profile"].iter().any(|ending| name.ends_with(ending));
            if is_script || self.files[&name].starts_with("#!") {
                self.run_file(&name, Scope::Shell, &Context::default().at_most(Unknown));
            }
        }
        for index in 0..self.functions.len() {
            if !self.functions[index].is_called {
                self.call(index, &Context::default().at_most(Unknown));
            }
        }
    }

    fn list(&mut self, list: &CompoundList, cx: &Context) -> Status {
        let mut status = Status::Expected;
        for ast::CompoundListItem(chain, separator) in &list.0 {
            let (start, stays) = (self.next(), self.stays);
            status = self.pipeline(&chain.first, cx);
            for link in &chain.additional {
                let (AndOr::And(pipeline) | AndOr::Or(pipeline)) = link;
                let (is_and, middle) = (matches!(link, AndOr::And(_)), self.next());
                let next = match is_and && status == Status::Expected {
                    true => Context { follows_success: true, ..cx.clone() },
                    false => cx.when(status, is_and),
                };
                let after = self.pipeline(pipeline, &next);
                status = match status {
                    Status::Is(known) if known == is_and => after,
                    Status::Expected if is_and && after != Status::Is(true) => after,
                    Status::Tested if !is_and && after == Status::Is(true) => after,
                    _ => status,
                };
                let fails = |it: &Command| it.uses(&["exit", "return", "false"]);
                if !is_and && !self.script.commands[middle..].iter().any(fails) {
                    self.ignore_failure(start..middle);
                }
            }
            if matches!(separator, SeparatorOperator::Async) {
                self.stays = stays;
                self.ignore_failure(start..self.next());
            }
        }
        status
    }

    fn ignore_failure(&mut self, commands: Range<usize>) {
        self.spend(commands.len());
        self.script.commands[commands].iter_mut().for_each(|it| it.is_failure_ignored = true);
    }

    fn pipeline(&mut self, pipeline: &ast::Pipeline, cx: &Context) -> Status {
        let first = if cx.piped.is_empty() { self.next() } else { cx.piped.start };
        let (mut cx, mut status) = (cx.clone(), Status::Expected);
        for command in &pipeline.seq {
            let (start, stays) = (self.next(), self.stays);
            status = self.command(command, &cx);
            if pipeline.seq.len() > 1 {
                self.stays = stays;
                (cx.input, cx.piped) = (self.output(start..self.next()), first..self.next());
            }
        }
        match status {
            Status::Is(known) if pipeline.seq.len() == 1 => Status::Is(known != pipeline.bang),
            Status::Is(_) => Status::Tested,
            _ if pipeline.bang => Status::Tested,
            _ => status,
        }
    }

    fn command(&mut self, command: &ast::Command, cx: &Context) -> Status {
        self.spend(if self.depth == MAX_DEPTH { BUDGET } else { 16 });
        if self.budget == 0 || cx.certainty == Never {
            return Status::Expected;
        }
        self.depth += 1;
        let status = match command {
            ast::Command::Simple(simple) => self.simple(simple, cx),
            ast::Command::Compound(inner, redirects) => self.redirected(inner, redirects, cx),
            ast::Command::ExtendedTest(test) => self.test(&test.expr.to_string(), cx),
            ast::Command::Function(definition) => {
                self.spend(BUDGET / MAX_FUNCTIONS);
                let (definition, context) = (Rc::new(definition.clone()), cx.clone());
                self.functions.push(Function { definition, context, is_called: false });
                Status::Expected
            }
        };
        self.depth -= 1;
        status
    }

    fn test(&mut self, expression: &str, cx: &Context) -> Status {
        let words = vec!["test".into(), self.word(expression, None, cx)];
        self.push(Command { words, ..Command::default() }, cx);
        Status::Tested
    }

    fn redirected(
        &mut self,
        compound: &CompoundCommand,
        redirects: &Option<ast::RedirectList>,
        cx: &Context,
    ) -> Status {
        let (mut command, mut cx) = (Command::default(), cx.clone());
        for redirect in redirects.iter().flat_map(|list| &list.0) {
            self.redirect(redirect, &mut command, &mut cx);
        }
        let start = self.next();
        let status = self.compound(compound, &cx);
        if redirects.is_some() {
            let output = self.output(start..self.next());
            self.write(&command.writes, output.as_deref());
            self.push(command, &cx);
        }
        status
    }

    fn compound(&mut self, compound: &CompoundCommand, cx: &Context) -> Status {
        match compound {
            CompoundCommand::Arithmetic(sum) => return self.test(&sum.expr.value, cx),
            CompoundCommand::BraceGroup(group) => return self.list(&group.list, cx),
            CompoundCommand::Subshell(shell) => {
                return self.within(Scope::Shell, |walker| walker.list(&shell.list, cx));
            }
            CompoundCommand::IfClause(clause) => {
                let others = clause.elses.iter().flatten().map(|it| (&it.condition, &it.body));
                let others = others.map(|(condition, body)| (condition.as_ref(), body));
                let mut rest = cx.clone();
                for (condition, body) in
                    [(Some(&clause.condition), &clause.then)].into_iter().chain(others)
                {
                    let status = condition.map_or(Status::Is(true), |it| self.list(it, &rest));
                    self.list(body, &rest.when(status, true));
                    rest = rest.when(status, false);
                }
            }
            CompoundCommand::CaseClause(clause) => {
                self.word(&clause.value.value, None, cx);
                for body in clause.cases.iter().filter_map(|case| case.cmd.as_ref()) {
                    self.list(body, &cx.at_most(Conditional));
                }
            }
            CompoundCommand::WhileClause(clause) | CompoundCommand::UntilClause(clause) => {
                let is_while = matches!(compound, CompoundCommand::WhileClause(_));
                let status = self.list(&clause.0, cx);
                self.repeat(&clause.1.list, &cx.when(status, is_while));
            }
            CompoundCommand::ForClause(clause) => {
                let words = clause.values.iter().flatten();
                let values = Vec::from_iter(words.map(|word| self.word(&word.value, None, cx)));
                let has_item = values.iter().any(|value| !value.contains('$'));
                let loop_variable = Some(clause.variable_name.clone());
                self.push(Command { values, loop_variable, ..Command::default() }, cx);
                let certainty = if has_item { Always } else { Conditional };
                self.repeat(&clause.body.list, &cx.at_most(certainty));
            }
            CompoundCommand::ArithmeticForClause(clause) => {
                self.repeat(&clause.body.list, &cx.at_most(Conditional));
            }
        }
        Status::Expected
    }

    fn repeat(&mut self, body: &CompoundList, cx: &Context) {
        self.within(Scope::Loop, |walker| walker.list(body, cx));
    }

    fn simple(&mut self, simple: &ast::SimpleCommand, outer: &Context) -> Status {
        let (mut command, mut cx) = (Command::default(), outer.clone());
        let name = simple.word_or_name.clone().map(Item::Word);
        let items = simple.prefix.iter().flat_map(|prefix| &prefix.0).chain(&name);
        // For each word, the commands that are substituted in it.
        let mut substituted = Vec::new();
        for item in items.chain(simple.suffix.iter().flat_map(|suffix| &suffix.0)) {
            let start = self.next();
            match item {
                Item::IoRedirect(redirect) => self.redirect(redirect, &mut command, &mut cx),
                Item::AssignmentWord(_, word) if command.words.is_empty() => {
                    command.values.push(self.word(&word.value, None, outer));
                }
                Item::AssignmentWord(_, word) | Item::Word(word) => {
                    command.words.push(self.word(&word.value, None, outer));
                }
                Item::ProcessSubstitution(_, shell) => {
                    self.within(Scope::Shell, |walker| walker.list(&shell.list, outer));
                    command.words.push(SUBSTITUTION.into());
                }
            }
            substituted.resize(command.words.len(), start..self.next());
        }
        self.spend(self.functions.len());
        let is_named = |it: &Function| command.words.first() == Some(&it.definition.fname.value);
        let function = self.functions.iter().rposition(is_named);
        command.is_function = function.is_some();
        if !command.is_function {
            substituted.drain(..command.unwrap_program());
        }
        let arguments = command.words.iter().filter(|_| command.uses(&["cat", "nft"]));
        let mut arguments = arguments.chain(&command.reads);
        let file = arguments.find_map(|name| self.files.get(name)).map(String::as_str);
        command.input = cx.input.as_deref().or(file).map(String::from);
        if command.program() == "tee" {
            self.write(&command.words[1..], command.input.as_deref());
        }
        self.write(&command.writes, command.output().as_deref());

        let index = self.next();
        self.push(command.clone(), &cx);
        match function {
            Some(function) => self.call(function, &cx),
            None => {
                self.script.commands[index].runs_output_of = self.run(&command, &substituted, &cx)
            }
        }
        self.script.commands[index].runs = index + 1..self.next();
        let ends_with_test = self.script.commands.last().is_some_and(|last| last.uses(TESTS));
        if command.is_function && ends_with_test {
            Status::Tested
        } else {
            self.status(&command, &cx)
        }
    }

    /// Reads the code that `command` runs, and returns the commands whose output that is.
    fn run(
        &mut self,
        command: &Command,
        substituted: &[Range<usize>],
        cx: &Context,
    ) -> Range<usize> {
        let (words, program) = (&command.words, command.program());
        let scope = match program {
            "eval" => None,
            "source" | "." => Some(Scope::Function),
            _ => Some(Scope::Shell),
        };
        let (text, source, cx) = match command.code() {
            Code::Words(at) if !at.is_empty() => {
                let source = substituted[at.start].start..substituted[at.end - 1].end;
                let text = words[at].join(" ");
                let printed = self.output(source.clone()).filter(|_| text == SUBSTITUTION);
                (printed.or(Some(text.into())), source, cx.clone())
            }
            Code::Input => {
                let text = command.input.as_deref().map(Rc::from);
                (text, cx.piped.clone(), Context { input: None, ..cx.clone() })
            }
            Code::File(0) => {
                self.run_file(&words[0], Scope::Shell, cx);
                // A trap runs later, and a program that is not known may run a shell anywhere.
                let shell = words.windows(3).find(|it| is_shell(&it[0]) && is_option(&it[1], 'c'));
                let text = if program == "trap" { words.get(1) } else { shell.map(|it| &it[2]) };
                let text = text.filter(|_| !command.prints()).map(|text| text.as_str().into());
                let is_output = words[0] == SUBSTITUTION;
                (text, if is_output { substituted[0].clone() } else { 0..0 }, cx.at_most(Unknown))
            }
            Code::File(at) if words[at] == SUBSTITUTION => {
                (self.output(substituted[at].clone()), substituted[at].clone(), cx.clone())
            }
            Code::File(at) => {
                if !command.is_other_language() {
                    self.run_file(&words[at], scope.unwrap_or(Scope::Shell), cx);
                }
                // What is no path may be a variable that holds options, or an option's value.
                return if words[at].contains(['.', '/']) { 0..0 } else { cx.piped.clone() };
            }
            Code::Words(_) | Code::None => return 0..0,
        };
        match (text.filter(|_| !command.is_other_language()), scope) {
            (Some(text), Some(scope)) => self.within(scope, |walker| walker.text(&text, &cx)),
            (Some(text), None) => self.text(&text, &cx),
            (None, _) => {}
        }
        source
    }

    fn run_file(&mut self, name: &str, scope: Scope, cx: &Context) {
        // A script may be written under one spelling of its path, and run under another.
        let name = [name, name.trim_start_matches("./")].map(|it| self.files.get_key_value(it));
        let Some((name, text)) = name[0].or(name[1]) else { return };
        let (name, text) = (name.clone(), text.clone());
        self.written.remove(&name);
        self.spend(text.len());
        let interpreter = text.strip_prefix("#!").and_then(|rest| rest.lines().next());
        if interpreter.is_none_or(|line| line.split_whitespace().any(is_shell)) {
            let cx = Context { file: name.as_str().into(), ..cx.clone() };
            self.once(name, scope, |walker| walker.text(&text, &cx));
        }
    }

    fn call(&mut self, function: usize, cx: &Context) {
        self.functions[function].is_called = true;
        let Function { definition, context, .. } = self.functions[function].clone();
        let cx = Context { file: context.file, ..cx.at_most(context.certainty) };
        self.once(format!("{function}()"), Scope::Function, |walker| {
            walker.redirected(&definition.body.0, &definition.body.1, &cx);
        });
    }

    fn once(&mut self, name: String, scope: Scope, walk: impl FnOnce(&mut Self)) {
        if !self.calls.contains(&name) {
            self.calls.push(name);
            self.within(scope, walk);
            self.calls.pop();
        }
    }

    /// Leaving `scope` inside `walk` ends nothing after it.
    fn within<T>(&mut self, scope: Scope, walk: impl FnOnce(&mut Self) -> T) -> T {
        let (before, result) = (self.stays, walk(self));
        self.stays[..=scope as usize].copy_from_slice(&before[..=scope as usize]);
        result
    }

    /// Also notes what the command leaves.
    fn status(&mut self, command: &Command, cx: &Context) -> Status {
        let is_bare = command.wrappers.is_empty() && command.writes.is_empty();
        let (scope, code) = match command.program() {
            name @ ("true" | ":" | "false") if is_bare => return Status::Is(name != "false"),
            "true" => return Status::Tested,
            "break" | "continue" => (Scope::Loop, None),
            "return" => (Scope::Function, command.words.get(1)),
            "exit" => (Scope::Shell, command.words.get(1)),
            _ if command.wrappers.first().is_some_and(|it| it == "exec") => (Scope::Shell, None),
            name if TESTS.contains(&name) => return Status::Tested,
            _ => return Status::Expected,
        };
        let (inner, stays) = self.stays.split_at_mut(scope as usize);
        // A script that fails stops the start, but one that leaves early lets it go on.
        let is_failure = code.is_some_and(|code| code != "0");
        if cx.certainty == Always && !cx.follows_success && inner.iter().all(|it| *it == Always) {
            stays[0] = Unknown;
        } else if !is_failure && cx.certainty > Unknown {
            stays[0] = stays[0].min(Conditional);
        }
        Status::Expected
    }

    fn redirect(&mut self, redirect: &IoRedirect, command: &mut Command, cx: &mut Context) {
        let start = self.next();
        let input = match redirect {
            IoRedirect::HereDocument(_, document) if document.requires_expansion => {
                Some(self.word(&document.doc.value, HERE_DOCUMENT, cx).into())
            }
            IoRedirect::HereDocument(_, document) => Some(document.doc.value.as_str().into()),
            IoRedirect::HereString(_, word) => Some(self.word(&word.value, None, cx).into()),
            IoRedirect::File(_, kind, IoFileRedirectTarget::ProcessSubstitution(_, shell)) => {
                self.within(Scope::Shell, |walker| walker.list(&shell.list, cx));
                let IoFileRedirectKind::Read = kind else { return };
                self.output(start..self.next())
            }
            IoRedirect::File(_, IoFileRedirectKind::Read, IoFileRedirectTarget::Filename(name)) => {
                command.reads.push(self.word(&name.value, None, cx));
                None
            }
            IoRedirect::File(_, _, IoFileRedirectTarget::Filename(name))
            | IoRedirect::OutputAndError(name, _) => {
                let name = self.word(&name.value, None, cx);
                if !matches!(redirect, IoRedirect::File(_, IoFileRedirectKind::Append, _)) {
                    self.files.entry(name.clone()).and_modify(String::clear);
                }
                return command.writes.push(name);
            }
            IoRedirect::File(..) => return,
        };
        (cx.input, cx.piped) = (input, start..self.next());
    }

    /// A word without its quotes. The commands that are substituted in it are read.
    fn word(&mut self, word: &str, quote: Option<char>, cx: &Context) -> String {
        self.spend(word.len());
        let escaped = word.strip_prefix("$'").map(|text| format!("'{}", text.replace("\\n", "\n")));
        unquote(escaped.as_deref().unwrap_or(word), quote, '\\', "$", &mut |rest| {
            if let Some(inner) = rest.strip_prefix('`') {
                let is_end = |at: &usize| !inner[..*at].ends_with('\\');
                let end = inner.match_indices('`').map(|(at, _)| at).find(is_end)?;
                let text = inner[..end].replace("\\`", "`");
                self.within(Scope::Shell, |walker| walker.text(&text, cx));
                return Some(&inner[end + 1..]);
            }
            let rest = rest.strip_prefix('$').filter(|rest| rest.starts_with('('))?;
            rest.strip_prefix("()").or_else(|| Some(self.substitution(rest, cx)))
        })
    }

    /// Reads the `(…)` that `text` starts with, and returns what follows. It ends at the first
    /// bracket up to which it parses.
    fn substitution<'a>(&mut self, text: &'a str, cx: &Context) -> &'a str {
        for (end, _) in text.match_indices(')') {
            if let Some(program) = syntax::parse(&text[..=end], &mut self.budget) {
                self.program(&program, cx);
                return &text[end + 1..];
            }
        }
        self.give_up(text, cx);
        ""
    }

    /// What the commands print, as far as the script spells it out.
    fn output(&mut self, commands: Range<usize>) -> Option<Rc<str>> {
        let prints = |it: &&Command| it.certainty > Unknown && it.writes.iter().all(is_device);
        let printing = self.script.commands[commands.clone()].iter().filter(prints);
        let text = String::from_iter(printing.filter_map(Command::output));
        self.spend(commands.len() + text.len());
        (!text.is_empty()).then(|| text.into())
    }

    fn write(&mut self, files: &[String], text: Option<&str>) {
        let Some(text) = text else { return };
        for name in files.iter().filter(|name| !is_device(name)) {
            self.spend(text.len());
            if self.budget > 0 {
                self.files.entry(name.clone()).or_default().push_str(text);
                self.written.insert(name.clone());
            }
        }
    }

    fn push(&mut self, command: Command, cx: &Context) {
        self.spend(cx.file.len() + command.input.as_ref().map_or(0, String::len));
        let (certainty, file) = (self.certainty(cx), cx.file.to_string());
        self.script.commands.push(Command { certainty, file, ..command });
    }

    fn certainty(&self, cx: &Context) -> Certainty {
        self.stays.into_iter().fold(cx.certainty, Certainty::min)
    }

    /// The number that the next command will have.
    fn next(&self) -> usize {
        self.script.commands.len()
    }

    fn spend(&mut self, cost: usize) {
        self.budget = self.budget.saturating_sub(cost);
    }
}

fn is_device(path: impl AsRef<str>) -> bool {
    path.as_ref().starts_with("/dev/")
}
