//! One proxied connection.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};

use super::{Faults, LinkState, Shared, is_named, resp};
use crate::process::lock;

/// A refused command is replaced by this unknown one, and the server's complaint by the chosen
/// error. That keeps replies in order with no need to match them to requests.
const STAND_IN: &str = "TESTKIT-REFUSED";

pub(super) async fn accept(listener: TcpListener, target: u16, shared: Arc<Shared>) {
    while let Ok((client, _)) = listener.accept().await {
        let id = {
            let mut state = lock(&shared.state);
            state.accepted += 1;
            let (id, reset) = (state.accepted, state.faults.closed);
            state.links.entry(id).or_default().reset = reset;
            id
        };
        let link = Link {
            id,
            shared: Arc::clone(&shared),
            conversation: Mutex::default(),
        };
        tokio::spawn(link.serve(client, target));
    }
}

struct Link {
    id: u64,
    shared: Arc<Shared>,
    conversation: Mutex<Conversation>,
}

#[derive(Default)]
struct Conversation {
    /// Decided by the client's first byte. Anything but RESP is passed on unread.
    is_resp: Option<bool>,
    errors: VecDeque<String>,
    cut_at_reply: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Direction {
    Requests,
    Replies,
}

impl Link {
    async fn serve(self, mut client: TcpStream, target: u16) {
        let relay = async {
            let mut server = TcpStream::connect(("127.0.0.1", target)).await.ok()?;
            server.set_nodelay(true).ok()?;
            client.set_nodelay(true).ok()?;
            let (from_client, to_client) = client.split();
            let (from_server, to_server) = server.split();
            tokio::select! {
                end = self.pump(Direction::Requests, from_client, to_server) => end,
                end = self.pump(Direction::Replies, from_server, to_client) => end,
            }
        };
        let closed_cleanly = tokio::select! {
            biased;
            () = self.until(|_, link| link.reset) => None,
            end = relay => end,
        };
        if closed_cleanly.is_none() {
            let _ = client.set_zero_linger();
        }
        lock(&self.shared.state).links.remove(&self.id);
    }

    /// Relays one direction until its end; `None` if the connection broke or is to be cut.
    async fn pump(
        &self,
        direction: Direction,
        mut from: ReadHalf<'_>,
        mut to: WriteHalf<'_>,
    ) -> Option<()> {
        let (sender, mut in_transit) = mpsc::unbounded_channel();
        let read = async move {
            let mut buffer = Vec::with_capacity(16 * 1024);
            while from.read_buf(&mut buffer).await.is_ok_and(|read| read > 0) {
                let bytes = self.translate(direction, &mut buffer)?;
                let delay = self.with(|faults, _| match direction {
                    Direction::Requests => faults.request_delay,
                    Direction::Replies => faults.reply_delay,
                });
                let due = (!delay.is_zero()).then(|| Instant::now() + delay);
                sender.send((due, bytes)).ok()?;
            }
            Some(())
        };
        let write = async {
            loop {
                let next = in_transit.recv().await;
                if let Some((Some(due), _)) = next {
                    sleep_until(due).await;
                }
                // A partition hides the end of the stream too.
                (self.until(|faults, link| !faults.blackhole && !link.blackhole)).await;
                let Some((_, bytes)) = next else {
                    return Some(());
                };
                let lost = direction == Direction::Replies
                    && self.with(|faults, link| {
                        link.lost_reply |= faults.drop_replies;
                        link.lost_reply
                    });
                if !lost {
                    to.write_all(&bytes).await.ok()?;
                }
            }
        };
        let ends = tokio::try_join!(async { read.await.ok_or(()) }, async {
            write.await.ok_or(())
        });
        ends.ok().map(drop)
    }

    /// Takes the complete frames out of `buffer`, and returns what to send in their place.
    fn translate(&self, direction: Direction, buffer: &mut Vec<u8>) -> Option<Vec<u8>> {
        let mut conversation = lock(&self.conversation);
        if !*conversation.is_resp.get_or_insert(buffer[0] == b'*') {
            return Some(buffer.split_off(0));
        }
        let (mut output, mut used) = (Vec::with_capacity(buffer.len()), 0);
        while let Some(length) = resp::frame_length(&buffer[used..]) {
            let frame = &buffer[used..used + length];
            used += length;
            let replacement = match direction {
                Direction::Requests => self.inspect_request(frame, &mut conversation),
                Direction::Replies if conversation.cut_at_reply => return None,
                Direction::Replies => inspect_reply(frame, &mut conversation),
            };
            output.extend_from_slice(replacement.as_ref().map_or(frame, String::as_bytes));
        }
        buffer.drain(..used);
        if direction == Direction::Replies && self.shared.routes.len() > 1 {
            rewrite_addresses(&mut output, &self.shared.routes);
        }
        Some(output)
    }

    fn inspect_request(&self, frame: &[u8], conversation: &mut Conversation) -> Option<String> {
        let words = resp::words(frame);
        if is_named(&words, "PSYNC") {
            // A snapshot follows, which is not RESP.
            conversation.is_resp = Some(false);
        }
        let name = words[..words.len().min(2)].join(" ");
        *lock(&self.shared.state).commands.entry(name).or_default() += 1;
        let error = self.with(|faults, link| {
            let subscribes = ["SUBSCRIBE", "SSUBSCRIBE", "PSUBSCRIBE"];
            link.subscriber |= subscribes.iter().any(|name| is_named(&words, name));
            let cut = faults.cut_after.take_if(|name| is_named(&words, name));
            conversation.cut_at_reply |= cut.is_some();
            faults.refusals.iter_mut().find_map(|rule| rule(&words))
        })?;
        conversation.errors.push_back(error);
        Some(format!("*1\r\n${}\r\n{STAND_IN}\r\n", STAND_IN.len()))
    }

    fn with<T>(&self, action: impl FnOnce(&mut Faults, &mut LinkState) -> T) -> T {
        let state = &mut *lock(&self.shared.state);
        action(&mut state.faults, state.links.entry(self.id).or_default())
    }

    async fn until(&self, condition: impl Fn(&Faults, &LinkState) -> bool) {
        let mut changed = self.shared.changed.subscribe();
        let holds = |(): &()| self.with(|faults, link| condition(faults, link));
        let _ = changed.wait_for(holds).await;
    }
}

fn inspect_reply(frame: &[u8], conversation: &mut Conversation) -> Option<String> {
    let is_stand_in = frame[0] == b'-' && String::from_utf8_lossy(frame).contains(STAND_IN);
    let error = is_stand_in.then(|| conversation.errors.pop_front())??;
    Some(format!("-{error}\r\n"))
}

/// Replaces servers' ports with the proxy's in redirections, `INFO`, `CLUSTER` and `SENTINEL`
/// replies. A number counts as a port only after a host or a field name, as a TTL may equal one.
pub(super) fn rewrite_addresses(bytes: &mut [u8], routes: &[(u16, u16)]) {
    const BEFORE_PORT: [&[u8]; 8] = [
        b"127.0.0.1:",
        b"127.0.0.1 ",
        b"127.0.0.1\r\n:",
        b"127.0.0.1\r\n$5\r\n",
        b"port\r\n:",
        b"port\r\n$5\r\n",
        b"port:",
        b"port=",
    ];
    for start in 1..bytes.len().saturating_sub(4) {
        let (before, rest) = bytes.split_at_mut(start);
        if rest[0] == b'1' && BEFORE_PORT.iter().any(|text| before.ends_with(text)) {
            let port = str::from_utf8(&rest[..5])
                .ok()
                .and_then(|text| text.parse().ok());
            if let Some((_, own)) = routes.iter().find(|&&(target, _)| Some(target) == port) {
                rest[..5].copy_from_slice(own.to_string().as_bytes());
            }
        }
    }
}
