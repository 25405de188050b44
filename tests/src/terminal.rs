//! Runs a program in a pseudo-terminal, and reads its screen as an emulator shows it.

use std::fs::File;
use std::io::{self, Read, Write};
use std::num::NonZero;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus};
use std::thread;
use std::time::{Duration, Instant};

use crate::demo::wait_for;

/// A program and its terminal. Dropping it kills the program.
pub struct Terminal {
    child: Child,
    /// None once it has hung up.
    master: Option<File>,
    slave: File,
    emulator: vt100::Parser,
    /// Every byte that the program has written.
    pub written: Vec<u8>,
}

#[track_caller]
fn check(result: libc::c_int) -> libc::c_int {
    assert!(result >= 0, "{}", io::Error::last_os_error());
    result
}

fn cells(count: u16) -> NonZero<u16> {
    NonZero::new(count).expect("a window has a size")
}

fn set_size(master: &File, rows: u16, columns: u16) {
    let size = libc::winsize {
        ws_row: rows,
        ws_col: columns,
        ws_xpixel: 0,
        ws_ypixel: 0,
    };
    // SAFETY: this request reads one `winsize`.
    check(unsafe { libc::ioctl(master.as_raw_fd(), libc::TIOCSWINSZ, &size) });
}

impl Terminal {
    /// Starts `command` as the leader of a session with a terminal of this size.
    pub fn run(command: &mut Command, rows: u16, columns: u16) -> Self {
        let mut options = File::options();
        options.read(true).write(true);
        options.custom_flags(libc::O_NOCTTY | libc::O_NONBLOCK);
        let master = options.open("/dev/ptmx").unwrap();
        let flags = libc::O_RDWR | libc::O_NOCTTY | libc::O_CLOEXEC;
        // SAFETY: neither call takes a pointer, and the second returns a descriptor that nobody owns.
        let slave = unsafe {
            check(libc::unlockpt(master.as_raw_fd()));
            File::from_raw_fd(check(libc::ioctl(
                master.as_raw_fd(),
                libc::TIOCGPTPEER,
                flags,
            )))
        };
        set_size(&master, rows, columns);
        let end = || slave.try_clone().unwrap();
        command.stdin(end()).stdout(end()).stderr(end());
        // SAFETY: the closure makes two system calls, which take no pointer.
        unsafe {
            command.pre_exec(
                || match libc::setsid().min(libc::ioctl(0, libc::TIOCSCTTY, 0)) {
                    0.. => Ok(()),
                    _ => Err(io::Error::last_os_error()),
                },
            )
        };
        Self {
            child: command.env("TERM", "xterm").spawn().unwrap(),
            master: Some(master),
            slave,
            emulator: vt100::Parser::new(cells(rows), cells(columns), 0),
            written: Vec::new(),
        }
    }

    /// The program's process id.
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// What the screen shows now.
    pub fn screen(&mut self) -> String {
        let seen = self.written.len();
        if let Some(master) = &mut self.master {
            // It ends with an error, once there is no more to read for now.
            let _ = master.read_to_end(&mut self.written);
        }
        self.emulator.process(&self.written[seen..]);
        self.emulator.screen().contents()
    }

    /// Waits for a screen that passes `test`, and returns it.
    #[track_caller]
    pub fn wait_for(&mut self, test: impl Fn(&str) -> bool) -> String {
        let deadline = Instant::now() + Duration::from_secs(60);
        loop {
            let screen = self.screen();
            if test(&screen) {
                return screen;
            }
            assert!(Instant::now() < deadline, "gave up at:\n{screen}");
            thread::sleep(Duration::from_millis(10));
        }
    }

    /// Types these keys.
    pub fn press(&mut self, keys: &str) {
        let master = self.master.as_mut().unwrap();
        master.write_all(keys.as_bytes()).unwrap();
    }

    /// Changes the window's size.
    pub fn resize(&mut self, rows: u16, columns: u16) {
        self.screen();
        self.emulator
            .screen_mut()
            .set_size(cells(rows), cells(columns));
        set_size(self.master.as_ref().unwrap(), rows, columns);
    }

    /// Closes the window.
    pub fn hang_up(&mut self) {
        self.master = None;
    }

    /// Sends the program a signal, such as `libc::SIGTERM`.
    pub fn signal(&mut self, signal: i32) {
        assert_eq!(self.child.try_wait().unwrap(), None, "it ended by itself");
        // SAFETY: `kill` takes no pointer, and the id is still our child's, which is not reaped.
        check(unsafe { libc::kill(self.pid() as i32, signal) });
    }

    /// Waits for the program to end.
    pub fn status(&mut self) -> ExitStatus {
        wait_for("the program's end", || {
            self.screen();
            self.child.try_wait().unwrap()
        })
    }

    /// Whether lines are edited and echoed, and whether the usual screen shows, with its cursor.
    pub fn is_normal(&mut self) -> [bool; 3] {
        self.screen();
        // SAFETY: zeros are a valid `termios`, which is all that the call writes.
        let modes = unsafe {
            let mut modes: libc::termios = std::mem::zeroed();
            check(libc::tcgetattr(self.slave.as_raw_fd(), &mut modes));
            modes.c_lflag
        };
        let (screen, cooked) = (self.emulator.screen(), libc::ICANON | libc::ECHO);
        [
            modes & cooked == cooked,
            !screen.alternate_screen(),
            !screen.hide_cursor(),
        ]
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
