//! Ports that stay a test's own while nothing listens on them.

use std::hash::{BuildHasher, RandomState};
use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::ops::Range;

/// Below the ephemeral range, so no outgoing connection takes a port while its server restarts.
/// Every port has five digits, which lets the proxy rewrite addresses in place.
const PORTS: Range<u16> = 11_000..19_000;

/// A cluster node's bus listens this far above its client port.
const BUS_OFFSET: u16 = 10_000;

/// A TCP port, reserved among all test processes by holding the UDP port of the same number.
pub(crate) struct Port {
    pub(crate) number: u16,
    _reservation: UdpSocket,
}

impl Port {
    pub(crate) fn reserve() -> Self {
        let unused = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok();
        let random = RandomState::new();
        (0..1000)
            .find_map(|attempt| {
                let number = PORTS.start + (random.hash_one(attempt) % PORTS.len() as u64) as u16;
                let _reservation = UdpSocket::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
                (unused(number) && unused(number + BUS_OFFSET)).then_some(Self {
                    number,
                    _reservation,
                })
            })
            .expect("no free port on loopback")
    }
}

/// A loopback port on which nothing listens, and which no other test gets until this process ends.
pub fn free_port() -> u16 {
    let port = Port::reserve();
    let number = port.number;
    std::mem::forget(port);
    number
}
