//! Takes over the terminal, and gives it back however the program ends.

use std::io::{self, Stdout};
use std::mem::ManuallyDrop;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;
use std::{panic, thread};

use ratatui::backend::CrosstermBackend;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyEvent, KeyModifiers};
use ratatui::crossterm::{cursor, execute, terminal};
use ratatui::{Frame, Terminal};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::iterator::Signals;
use signal_hook::low_level::{emulate_default_handler, raise};

pub const CTRL_C: KeyEvent = KeyEvent::new(KeyCode::Char('c'), KeyModifiers::CONTROL);

pub struct Screen {
    /// Its own drop would panic once the terminal has hung up.
    terminal: ManuallyDrop<Terminal<CrosstermBackend<Stdout>>>,
    /// Keys and changes of size.
    pub events: Receiver<io::Result<Event>>,
}

impl Screen {
    pub fn open() -> io::Result<Self> {
        // On a thread of its own, so that a signal works while the host keeps us waiting.
        let mut signals = Signals::new([SIGHUP, SIGINT, SIGQUIT, SIGTERM])?;
        thread::Builder::new().spawn(move || {
            for signal in &mut signals {
                let _no_more_drawing = io::stdout().lock();
                restore();
                let _ = emulate_default_handler(signal);
            }
        })?;
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            restore();
            report(panic);
        }));

        let (sender, events) = mpsc::channel();
        let screen = Self {
            terminal: ManuallyDrop::new(Terminal::new(CrosstermBackend::new(io::stdout()))?),
            events,
        };
        let mut output = io::stdout().lock();
        terminal::enable_raw_mode()?;
        let clear = terminal::Clear(terminal::ClearType::All);
        execute!(output, terminal::EnterAlternateScreen, clear)?;
        thread::Builder::new().spawn(move || read_events(&sender))?;
        Ok(screen)
    }

    pub fn draw(&mut self, render: impl FnOnce(&mut Frame)) -> io::Result<()> {
        self.terminal.draw(render).map(drop)
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        restore();
    }
}

/// On a thread of its own, since a read never returns from a terminal that has hung up.
fn read_events(sender: &Sender<io::Result<Event>>) {
    loop {
        let event = event::read();
        let is_interrupt = matches!(event, Ok(Event::Key(key)) if key == CTRL_C);
        if sender.send(event).is_err() {
            return;
        }
        if is_interrupt {
            // If the program is still here after this, it is waiting for a host that hangs.
            thread::sleep(Duration::from_secs(3));
            let _ = raise(SIGINT);
        }
    }
}

/// Does it only once: leaving the screen again would move the cursor back over a panic's message.
fn restore() {
    if terminal::is_raw_mode_enabled().unwrap_or(true) {
        let _ = terminal::disable_raw_mode();
        let _ = execute!(io::stdout(), terminal::LeaveAlternateScreen, cursor::Show);
    }
}
