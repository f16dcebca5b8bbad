//! The network between a node and its PostgreSQL, which fails when told to.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;

use parking_lot::Mutex;
use url::Url;

#[derive(Clone, Copy, PartialEq)]
pub enum Break {
    /// The commit reaches the server, its answer is lost, and the server is then out of reach.
    AfterCommit,
    /// The commit and all that follows vanish, and no socket is closed.
    SilentBeforeCommit,
}

#[derive(Default)]
struct Plan {
    /// Breaks the transaction that sends this text.
    armed: Option<(&'static str, Break)>,
    broken: Option<Break>,
}

pub struct Cable {
    /// The database's URL, through this cable.
    pub url: String,
    plan: Arc<Mutex<Plan>>,
}

impl Cable {
    /// It runs on threads, because starting a gateway blocks the test's runtime.
    pub fn to(url: &str) -> Self {
        let (mut url, listener) = (
            Url::parse(url).unwrap(),
            TcpListener::bind("127.0.0.1:0").unwrap(),
        );
        let address = url.socket_addrs(|| None).unwrap()[0];
        url.set_port(Some(listener.local_addr().unwrap().port()))
            .unwrap();
        let plan = Arc::<Mutex<Plan>>::default();
        let shared = plan.clone();
        thread::spawn(move || {
            for node in listener
                .incoming()
                .flatten()
                .filter(|_| shared.lock().broken != Some(Break::AfterCommit))
            {
                let (Ok(server), plan) = (TcpStream::connect(address), shared.clone()) else {
                    continue;
                };
                [&node, &server]
                    .iter()
                    .for_each(|stream| stream.set_nodelay(true).unwrap());
                let (answers, to_node, same) = (
                    server.try_clone().unwrap(),
                    node.try_clone().unwrap(),
                    plan.clone(),
                );
                thread::spawn(move || carry_answers(answers, to_node, &same));
                thread::spawn(move || carry_requests(node, server, &plan));
            }
        });
        Self {
            url: url.into(),
            plan,
        }
    }

    pub fn break_at(&self, text: &'static str, how: Break) {
        self.plan.lock().armed = Some((text, how));
    }

    pub fn is_broken(&self) -> bool {
        self.plan.lock().broken.is_some()
    }

    pub fn mend(&self) {
        self.plan.lock().broken = None;
    }
}

fn holds(bytes: &[u8], text: &str) -> bool {
    bytes
        .windows(text.len())
        .any(|window| window == text.as_bytes())
}

fn carry_requests(mut node: TcpStream, mut server: TcpStream, plan: &Mutex<Plan>) {
    let (mut buffer, mut is_marked) = (vec![0; 1 << 16], false);
    while let Ok(count @ 1..) = node.read(&mut buffer) {
        let (bytes, mut plan) = (&buffer[..count], plan.lock());
        is_marked |= plan.armed.is_some_and(|(text, _)| holds(bytes, text));
        if is_marked && holds(bytes, "COMMIT\0") {
            plan.broken = plan.armed.take().map(|(_, how)| how);
        }
        if plan.broken != Some(Break::SilentBeforeCommit) && server.write_all(bytes).is_err() {
            return;
        }
    }
    if plan.lock().broken.is_none() {
        let _ = server.shutdown(Shutdown::Write);
    }
}

fn carry_answers(mut server: TcpStream, mut node: TcpStream, plan: &Mutex<Plan>) {
    let mut buffer = vec![0; 1 << 16];
    while let Ok(count @ 1..) = server.read(&mut buffer) {
        let broken = plan.lock().broken;
        match broken {
            None => drop(node.write_all(&buffer[..count])),
            Some(Break::AfterCommit) if holds(&buffer[..count], "COMMIT\0") => break,
            Some(_) => {}
        }
    }
    if plan.lock().broken != Some(Break::SilentBeforeCommit) {
        let _ = node.shutdown(Shutdown::Both);
    }
}
