//! The host's callbacks, which learn of the first start, the last stop, and each change between.

use std::cell::Cell;

use crate::error::{Code, Error};
use crate::text::printable;

/// Gets true for a start, which it may refuse with a reason.
pub(super) type Callback = Box<dyn FnMut(bool) -> Result<(), String> + Send>;

/// The right to change what runs.
#[derive(Default)]
pub(super) struct Turn {
    pub callback: Option<Callback>,
    pub on_change: Option<Box<dyn FnMut() + Send>>,
    /// What the callback was last told.
    is_measuring: bool,
}

thread_local! {
    static IS_IN_CALLBACK: Cell<bool> = const { Cell::new(false) };
}

pub(crate) fn refuse_within_callback() -> Result<(), Error> {
    let message = "the start and stop callback cannot give a command, since one is under way";
    match IS_IN_CALLBACK.get() {
        true => Err(Error::new(Code::State, message)),
        false => Ok(()),
    }
}

fn within_callback<T>(call: impl FnOnce() -> T) -> T {
    struct Leave;
    impl Drop for Leave {
        fn drop(&mut self) {
            IS_IN_CALLBACK.set(false);
        }
    }
    IS_IN_CALLBACK.set(true);
    let _leave = Leave;
    call()
}

/// Call these without the state's lock, since the host may register nodes as it wraps them.
impl Turn {
    /// Tells the host, if that is news.
    pub fn tell_host(&mut self, is_measuring: bool) -> Result<(), Error> {
        if self.is_measuring != is_measuring
            && let Some(callback) = &mut self.callback
            && let Err(reason) = within_callback(|| callback(is_measuring))
            && is_measuring
        {
            return Err(Error::new(Code::Busy, printable(&reason)));
        }
        self.is_measuring = is_measuring;
        Ok(())
    }

    pub fn tell_of_change(&mut self) {
        if let Some(callback) = &mut self.on_change {
            within_callback(callback);
        }
    }
}
