//! Gives a captured packet an Ethernet header in place of the one that its capture has.

use anyhow::{Result, bail};
use pcap_file::DataLink;

use super::frame::{ETHERNET_HEADER, Frame, TYPE_IP4};

const TYPE_IP6: u16 = 0x86dd;

/// What a capture's packets begin with.
#[derive(Clone, Copy)]
pub(super) enum Link {
    Ethernet,
    /// A header of so many bytes, with an Ethernet type at this one, as `tcpdump -i any` writes.
    Cooked {
        header: usize,
        kind: usize,
    },
    /// An IP header, after so many bytes.
    Ip {
        header: usize,
    },
}

impl Link {
    /// `number` is one of tcpdump's link types.
    pub fn new(number: u16) -> Result<Self> {
        Ok(match number {
            1 => Self::Ethernet,
            113 => Self::Cooked {
                header: 16,
                kind: 14,
            },
            276 => Self::Cooked {
                header: 20,
                kind: 0,
            },
            // Some systems have written their own numbers, 12 and 14, for 101.
            12 | 14 | 101 | 228 | 229 => Self::Ip { header: 0 },
            0 | 108 => Self::Ip { header: 4 },
            _ => bail!(
                "its link type is {:?} ({number}), and the demo reads only Ethernet, Linux cooked, \
                 raw IP and BSD loopback; capture on such an interface",
                DataLink::from(u32::from(number))
            ),
        })
    }

    pub fn frame(self, bytes: &[u8], wire_length: u32) -> Frame {
        let (header, kind) = match self {
            Self::Ethernet => return Frame::new(bytes, wire_length),
            Self::Cooked { header, kind } => (
                header,
                bytes.get(kind..).and_then(<[u8]>::first_chunk).copied(),
            ),
            Self::Ip { header } => {
                let kind = |first: &u8| if first >> 4 == 6 { TYPE_IP6 } else { TYPE_IP4 };
                (header, bytes.get(header).map(kind).map(u16::to_be_bytes))
            }
        };
        let Some((kind, packet)) = kind.zip(bytes.get(header..)) else {
            return Frame::new(&[], 0);
        };
        let ethernet = [&[0; ETHERNET_HEADER - 2], &kind[..], packet].concat();
        let wire_length = wire_length.saturating_sub(header as u32);
        Frame::new(
            &ethernet,
            wire_length.saturating_add(ETHERNET_HEADER as u32),
        )
    }
}
