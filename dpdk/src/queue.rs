//! Which queue a burst is for, and what users call it.

use crate::bindings::Pool;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Family {
    Port,
    Event,
    Crypto,
    Vhost,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Device {
    pub family: Family,
    pub number: u16,
}

impl Device {
    pub fn new(family: Family, number: u16) -> Self {
        Self { family, number }
    }

    /// As a stub's binding has it.
    pub fn key(self) -> u32 {
        (self.family as u32) << 16 | u32::from(self.number)
    }

    pub fn from_key(key: u32) -> Self {
        let families = [Family::Port, Family::Event, Family::Crypto, Family::Vhost];
        Self::new(families[(key >> 16) as usize % families.len()], key as u16)
    }
}

/// One direction of a device's queue, or of an event device's port.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Queue {
    pub device: Device,
    pub pool: Pool,
    pub number: u16,
}

impl Queue {
    /// Whether it brings packets that are new to the program.
    pub fn is_input(self) -> bool {
        self.pool == Pool::Rx && self.is_of_a_port()
    }

    /// Whether its packets come from outside the program, or leave it.
    pub fn is_of_a_port(self) -> bool {
        matches!(self.device.family, Family::Port | Family::Vhost)
    }

    /// Never 0.
    pub fn key(self) -> u64 {
        1 << 63
            | u64::from(self.device.key()) << 17
            | u64::from(self.pool == Pool::Tx) << 16
            | u64::from(self.number)
    }

    pub fn from_key(key: u64) -> Self {
        Self {
            device: Device::from_key((key >> 17) as u32),
            pool: if key & 1 << 16 == 0 {
                Pool::Rx
            } else {
                Pool::Tx
            },
            number: key as u16,
        }
    }

    pub fn node_name(self) -> String {
        let (device, number, is_send) = (self.device.number, self.number, self.pool == Pool::Tx);
        let transfer = if is_send { "tx" } else { "rx" };
        let operation = if is_send { "enqueue" } else { "dequeue" };
        match self.device.family {
            Family::Port => format!("{transfer}-p{device}q{number}"),
            Family::Vhost => format!("{transfer}-vhost{device}q{number}"),
            Family::Event => format!("{operation}-event{device}p{number}"),
            Family::Crypto => format!("{operation}-crypto{device}q{number}"),
        }
    }
}
