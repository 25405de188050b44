//! The longest-prefix table: an entry for every /24, and a group of 256 more under each /24 that
//! holds a longer prefix (DIR-24-8). Its first level takes 32 MiB.

use super::frame::{ETHERNET_HEADER, TYPE_IP4};

pub(super) const INTERFACES: usize = 4;
const NEXT_HOPS: u16 = 256;

/// Set in an entry that numbers a group rather than a next hop.
const GROUP: u16 = 0x8000;

#[derive(Clone, Copy, Debug)]
pub(super) struct Route {
    pub prefix: u32,
    pub length: u32,
    pub next_hop: u16,
}

/// How to reach a next hop.
pub(super) struct Neighbour {
    pub ethernet_header: [u8; ETHERNET_HEADER],
    pub interface: u8,
}

pub(super) struct Routes {
    by_24_bits: Vec<u16>,
    groups: Vec<[u16; 256]>,
    neighbours: Vec<Neighbour>,
}

impl Routes {
    /// Of two routes for one prefix, the later wins.
    pub fn new(mut routes: Vec<Route>) -> Self {
        let mut by_24_bits = vec![0; 1 << 24];
        let mut groups = Vec::new();
        // Longer prefixes then overwrite shorter ones.
        routes.sort_by_key(|route| route.length);
        for route in routes {
            let first = (route.prefix >> 8) as usize;
            if route.length <= 24 {
                by_24_bits[first..][..1 << (24 - route.length)].fill(route.next_hop);
                continue;
            }
            let entry = &mut by_24_bits[first];
            if *entry & GROUP == 0 {
                assert!(groups.len() < GROUP.into(), "too many prefixes beyond /24");
                groups.push([*entry; 256]);
                *entry = GROUP | (groups.len() - 1) as u16;
            }
            let group = &mut groups[usize::from(*entry & !GROUP)];
            group[route.prefix as usize & 0xff..][..1 << (32 - route.length)].fill(route.next_hop);
        }
        Self {
            by_24_bits,
            groups,
            neighbours: (0..NEXT_HOPS).map(neighbour).collect(),
        }
    }

    #[inline]
    pub fn next_hop(&self, address: u32) -> u16 {
        match self.by_24_bits[address as usize >> 8] {
            next_hop @ ..GROUP => next_hop,
            group => self.groups[usize::from(group & !GROUP)][address as usize & 0xff],
        }
    }

    #[inline]
    pub fn neighbour(&self, next_hop: u16) -> &Neighbour {
        &self.neighbours[usize::from(next_hop)]
    }
}

/// Next hop N is 02:00:00:01:NN:NN, and is reached from 02:00:00:00:00:II on interface I.
fn neighbour(next_hop: u16) -> Neighbour {
    let interface = (usize::from(next_hop) % INTERFACES) as u8;
    let mut ethernet_header = [2, 0, 0, 1, 0, 0, 2, 0, 0, 0, 0, interface, 0, 0];
    ethernet_header[4..6].copy_from_slice(&next_hop.to_be_bytes());
    ethernet_header[12..].copy_from_slice(&TYPE_IP4.to_be_bytes());
    Neighbour {
        ethernet_header,
        interface,
    }
}

/// A default route and 100,000 others, most of them /24, the same in every run.
pub(super) fn generated() -> Vec<Route> {
    let mut random = fastrand::Rng::with_seed(1);
    let default = Route {
        prefix: 0,
        length: 0,
        next_hop: 0,
    };
    let others = (0..100_000).map(|_| {
        let length = match random.u32(..100) {
            0..2 => random.u32(25..=32),
            2..60 => 24,
            _ => random.u32(14..24),
        };
        Route {
            prefix: random.u32(..) & (u32::MAX << (32 - length)),
            length,
            next_hop: random.u16(1..NEXT_HOPS),
        }
    });
    [default].into_iter().chain(others).collect()
}
