//! A language server: findings as you type, their fixes, completion and hover.

mod assistance;
mod checking;
mod diagnostics;
mod documents;
mod position;

use std::error::Error;
use std::time::Duration;

use envc_driver::load::Options;
use envc_facts::is_policy;
use lsp_server::{Connection, ErrorCode, Message, Notification, Request, Response};
use serde_json::{Value, json};

use diagnostics::Published;
use documents::{Document, Documents};

/// The check waits until typing pauses for this long.
const TYPING_PAUSE: Duration = Duration::from_millis(100);

type Fallible<T = ()> = Result<T, Box<dyn Error>>;

/// Serves one editor on standard input and output. False if it left without `shutdown`.
pub fn serve(options: &dyn Fn() -> Options) -> Fallible<bool> {
    let (connection, threads) = Connection::stdio();
    let (documents, published) = (Documents::default(), Published::default());
    let served = Server { connection, options, documents, published, is_stale: false }.run();
    // After any other error the reader is still waiting for input.
    if served.as_ref().map_or_else(|error| is_disconnection(&**error), |_| true) {
        threads.join()?;
    }
    served
}

fn is_disconnection(error: &(dyn Error + 'static)) -> bool {
    error.downcast_ref().is_some_and(lsp_server::ProtocolError::channel_is_disconnected)
}

struct Server<'a> {
    connection: Connection,
    /// Asked afresh for each check, since the machine's policy can come and go.
    options: &'a dyn Fn() -> Options,
    documents: Documents,
    published: Published,
    is_stale: bool,
}

impl Server<'_> {
    fn run(mut self) -> Fallible<bool> {
        let (id, _) = self.connection.initialize_start()?;
        let capabilities = json!({
            "textDocumentSync": { "openClose": true, "change": 1, "save": true },
            "codeActionProvider": { "codeActionKinds": ["quickfix"] },
            "completionProvider": { "triggerCharacters": ["=", "\""] },
            "hoverProvider": true,
        });
        let about = json!({ "name": "envc", "version": env!("CARGO_PKG_VERSION") });
        let result = json!({ "capabilities": capabilities, "serverInfo": about });
        self.send(Response::new_ok(id, result))?;

        let mut has_shut_down = false;
        while let Some(message) = self.next()? {
            match message {
                Message::Notification(Notification { method, .. }) if method == "exit" => break,
                Message::Notification(Notification { method, params }) => {
                    self.is_stale |= self.documents.follow(&method, &params);
                }
                Message::Request(Request { id, method, params }) => {
                    let answer = match has_shut_down {
                        true => Err((ErrorCode::InvalidRequest, "the server has shut down".into())),
                        false => self.answer(&method, &params)?,
                    };
                    has_shut_down |= method == "shutdown";
                    self.send(match answer {
                        Ok(result) => Response::new_ok(id, result),
                        Err((code, why)) => Response::new_err(id, code as i32, why),
                    })?;
                }
                Message::Response(_) => {}
            }
        }
        Ok(has_shut_down)
    }

    /// Checks in the first pause after a change.
    fn next(&mut self) -> Fallible<Option<Message>> {
        if self.is_stale {
            match self.connection.receiver.recv_timeout(TYPING_PAUSE) {
                Ok(message) => return Ok(Some(message)),
                Err(_) => self.refresh()?,
            }
        }
        Ok(self.connection.receiver.recv().ok())
    }

    fn refresh(&mut self) -> Fallible {
        if !std::mem::take(&mut self.is_stale) {
            return Ok(());
        }
        let (sources, findings) =
            checking::check(&self.documents, &self.documents.paths(), &(self.options)());
        for params in self.published.replace(&findings, &sources, &self.documents) {
            self.send(Notification::new("textDocument/publishDiagnostics".into(), params))?;
        }
        Ok(())
    }

    fn answer(&mut self, method: &str, params: &Value) -> Fallible<Result<Value, Refusal>> {
        let result = match method {
            "shutdown" => {
                self.is_stale = false;
                Ok(Value::Null)
            }
            "textDocument/codeAction" => {
                // An edit for older text would land in the wrong place.
                self.refresh()?;
                self.published.fixes(params, &self.documents)
            }
            "textDocument/completion" => self.assist(params, assistance::complete),
            "textDocument/hover" => self.assist(params, assistance::hover),
            _ => {
                let why = format!("envc does not support `{method}`");
                return Ok(Err((ErrorCode::MethodNotFound, why)));
            }
        };
        Ok(result.map_err(|error| (ErrorCode::InvalidParams, error.to_string())))
    }

    fn assist(
        &self,
        params: &Value,
        answer: fn(&str, usize, bool) -> Value,
    ) -> serde_json::Result<Value> {
        let position: position::Position = serde_json::from_value(params["position"].clone())?;
        let named = self.documents.named(params);
        let Some((path, Document { text, .. })) = named else { return Ok(Value::Null) };
        let found = checking::is_our_kdl(path, text)
            .then(|| answer(text, position.offset(text), is_policy(path)));
        Ok(found.unwrap_or_default())
    }

    fn send(&self, message: impl Into<Message>) -> Fallible {
        Ok(self.connection.sender.send(message.into()).map_err(|_| "the editor stopped reading")?)
    }
}

type Refusal = (ErrorCode, String);
