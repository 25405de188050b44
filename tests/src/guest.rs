//! Emulated arm64 and POWER10 machines, with a real kernel and its real PMU driver.
//!
//! Only cycles and instructions count in them; other events open and stay at 0. A guest's clock
//! is its instruction count, so its figures do not depend on the load of this machine.
//! `tests/setup` installs what they need.
//!
//! ```no_run
//! use perfmon_tests::guest::Guest;
//!
//! let outputs = Guest::arm64().with_perfmon().run(&["perfmon show bundle"]);
//! assert!(outputs[0].status.success());
//! ```

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::time::Duration;

use tempfile::TempDir;

use crate::product::{C_FLAGS, root, run};

/// The instructions in one lap of the work in `tests/guest/work.h`.
pub const LAP: u64 = 100;

/// What a command did in a guest.
#[derive(Debug)]
pub struct Output {
    /// How it ended.
    pub status: ExitStatus,
    /// Its standard output.
    pub stdout: String,
    /// Its standard error.
    pub stderr: String,
}

impl Output {
    /// The standard output of a command that must have succeeded.
    #[track_caller]
    pub fn text(&self) -> &str {
        let Self {
            status,
            stdout,
            stderr,
        } = self;
        assert!(status.success(), "ended with {status}\n{stdout}\n{stderr}");
        stdout
    }

    /// The JSON values printed by a command that must have succeeded.
    #[track_caller]
    pub fn json(&self) -> Vec<serde_json::Value> {
        serde_json::Deserializer::from_str(self.text())
            .into_iter()
            .collect::<Result<_, _>>()
            .unwrap_or_else(|error| panic!("{error} in\n{}", self.stdout))
    }
}

struct Machine {
    /// As Rust and GCC name it.
    arch: &'static str,
    qemu: &'static str,
    board: &'static str,
    memory: &'static str,
    console: &'static str,
}

const ARM64: Machine = Machine {
    arch: "aarch64",
    qemu: "qemu-system-aarch64",
    board: "virt",
    memory: "512M",
    console: "ttyAMA0",
};

const POWER10: Machine = Machine {
    arch: "powerpc64le",
    qemu: "qemu-system-ppc64",
    board: "pseries,x-vof=on,cap-cfpc=broken,cap-sbbc=broken,cap-ibs=broken,cap-ccf-assist=off",
    memory: "1G",
    console: "hvc0",
};

/// A machine with one CPU, to be given programs and then booted.
///
/// Commands run without privilege, at `perf_event_paranoid` 2 unless [`Guest::sysctl`] changes it.
pub struct Guest {
    machine: Machine,
    cpu: String,
    icount_shift: u8,
    has_tickless_cpu: bool,
    sysctls: Vec<String>,
    timeout: Duration,
    folder: TempDir,
}

impl Guest {
    /// A Neoverse N1 whose counters user space may read. Only its cycle counter has 64 bits.
    pub fn arm64() -> Self {
        Self::new(ARM64, "neoverse-n1").sysctl("kernel.perf_user_access", 1)
    }

    /// A POWER10. Its emulated counters include the kernel, whatever was asked for.
    pub fn power10() -> Self {
        Self::new(POWER10, "power10")
    }

    fn new(machine: Machine, cpu: &str) -> Self {
        let guest = Self {
            machine,
            cpu: cpu.into(),
            icount_shift: 0,
            has_tickless_cpu: false,
            sysctls: Vec::new(),
            timeout: Duration::from_secs(300),
            folder: TempDir::new().expect("a temporary folder"),
        };
        for path in ["bin", "jobs"] {
            fs::create_dir_all(guest.files().join(path)).expect("a folder in the guest");
        }
        run(&mut guest.c_compiler("tests/guest/init.c"));
        guest.sysctl("kernel.perf_event_paranoid", 2)
    }

    /// Chooses QEMU's `-cpu`.
    pub fn cpu(mut self, model: &str) -> Self {
        self.cpu = model.into();
        self
    }

    /// Makes an instruction take 2^`shift` nanoseconds, instead of one.
    pub fn icount_shift(mut self, shift: u8) -> Self {
        self.icount_shift = shift;
        self
    }

    /// Adds CPU 1, under `nohz_full`. The guest then has this machine's clock, and counts no instructions.
    pub fn with_tickless_cpu(mut self) -> Self {
        self.has_tickless_cpu = true;
        self
    }

    /// Sets a sysctl at boot. The last value given holds.
    pub fn sysctl(mut self, name: &str, value: i32) -> Self {
        self.sysctls.push(format!("sysctl.{name}={value}"));
        self
    }

    /// Limits the time from boot to power-off, on this machine's clock.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// Copies a static program, or any other file, into `/bin`.
    pub fn with_file(self, path: &Path) -> Self {
        let name = path.file_name().expect("a file's path");
        fs::copy(path, self.files().join("bin").join(name))
            .unwrap_or_else(|error| panic!("cannot copy {}: {error}", path.display()));
        self
    }

    /// Adds a C program that needs only libc. `source` is a path from the root of the checkout,
    /// and its stem names the program.
    pub fn with_c_program(self, source: &str) -> Self {
        run(&mut self.c_compiler(source));
        self
    }

    /// Adds a C program linked with `libperfmon.a`, named as in [`Guest::with_c_program`].
    pub fn with_c_host(self, source: &str) -> Self {
        self.with_c_host_built(source, &["-s"])
    }

    /// The same with its symbols, and these flags.
    pub fn with_c_host_built(self, source: &str, flags: &[&str]) -> Self {
        let built = self.build();
        run(self
            .c_compiler(source)
            .args(flags)
            .arg("-I")
            .arg(root().join("ffi/include"))
            .arg(built.join("libperfmon.a"))
            .args(["-pthread", "-lm", "-Wl,--gc-sections"]));
        self
    }

    /// Adds the `perfmon` program, which is built for arm64 only.
    pub fn with_perfmon(self) -> Self {
        let built = self.build();
        self.with_file(&built.join("perfmon"))
    }

    /// Builds the product for this guest, and gives the folder with the results.
    fn build(&self) -> PathBuf {
        let folder = run(Command::new(root().join("tests/guest/build")).arg(self.machine.arch));
        folder.trim_end().into()
    }

    /// Boots, runs the commands in turn and powers off. A command is split into words at spaces,
    /// except between single quotes.
    ///
    /// # Panics
    ///
    /// If the guest crashes or runs out of time.
    pub fn run(self, commands: &[impl AsRef<str>]) -> Vec<Output> {
        for (number, command) in commands.iter().enumerate() {
            fs::write(
                self.files().join(format!("jobs/{number}")),
                job(command.as_ref()),
            )
            .expect("a job file");
        }
        let ended = self.qemu().output().expect("`timeout` runs");
        let outputs = reports(&ended.stdout);
        assert!(
            ended.status.success() && outputs.len() == commands.len(),
            "the {} guest {} after {} of {} commands\n{}\n{}",
            self.machine.arch,
            match ended.status.code() {
                Some(124) => format!("ran out of its {:?}", self.timeout),
                _ => format!("stopped ({})", ended.status),
            },
            outputs.len(),
            commands.len(),
            String::from_utf8_lossy(&ended.stdout),
            String::from_utf8_lossy(&ended.stderr),
        );
        outputs
    }

    fn files(&self) -> PathBuf {
        self.folder.path().join("files")
    }

    fn c_compiler(&self, source: &str) -> Command {
        let source = root().join(source);
        let name = source.file_stem().expect("a file's path");
        let mut cc = Command::new(format!("{}-linux-gnu-gcc", self.machine.arch));
        cc.args(C_FLAGS)
            .args(["-static", "-Wl,--strip-debug", "-o"])
            .arg(self.files().join("bin").join(name))
            .arg(&source);
        cc
    }

    fn kernel(&self) -> PathBuf {
        let cache = match std::env::var_os("XDG_CACHE_HOME") {
            Some(folder) if !folder.is_empty() => folder.into(),
            _ => std::env::home_dir().expect("a home folder").join(".cache"),
        };
        let kernel = cache.join(format!("perfmon/kernel-{}", self.machine.arch));
        assert!(kernel.exists(), "no {}: run tests/setup", kernel.display());
        kernel
    }

    fn initramfs(&self) -> PathBuf {
        let names = run(Command::new("find").arg(".").current_dir(self.files()));
        // Whatever the umask, the guest's user must be able to run the programs.
        for name in names.lines() {
            fs::set_permissions(self.files().join(name), fs::Permissions::from_mode(0o755))
                .expect("a file of our own");
        }
        let [list, archive] = ["list", "initramfs"].map(|name| self.folder.path().join(name));
        fs::write(&list, names).expect("the list of files");
        run(Command::new("cpio")
            .args(["--create", "--format=newc", "--owner=0:0", "-O"])
            .arg(&archive)
            .stdin(File::open(list).expect("the list of files"))
            .current_dir(self.files()));
        archive
    }

    fn qemu(&self) -> Command {
        let machine = &self.machine;
        // With a second CPU, instruction counts are no longer exact.
        let (cpus, isolation) = match self.has_tickless_cpu {
            true => ("-smp 2".into(), "nohz_full=1"),
            false => (
                format!("-smp 1 -icount shift={},sleep=off", self.icount_shift),
                "",
            ),
        };
        let kernel_arguments = format!(
            "console={} rdinit=/bin/init panic=-1 loglevel=1 cryptomgr.notests {isolation} {}",
            machine.console,
            self.sysctls.join(" ")
        );
        let mut qemu = Command::new("timeout");
        qemu.args(["--foreground", "--kill-after=5"])
            .arg(self.timeout.as_secs_f64().to_string())
            .args([machine.qemu, "-M", machine.board, "-m", machine.memory])
            .args(["-cpu", &self.cpu, "-accel", "tcg"])
            .args(cpus.split(' '))
            .args(["-nodefaults", "-nic", "none", "-display", "none"])
            .args(["-serial", "stdio", "-no-reboot", "-kernel"])
            .arg(self.kernel())
            .arg("-initrd")
            .arg(self.initramfs())
            .args(["-append", &kernel_arguments])
            .stdin(Stdio::null());
        qemu
    }
}

/// A command in the form that `tests/guest/init.c` reads.
fn job(command: &str) -> String {
    let mut words = Vec::new();
    for (position, piece) in command.split('\'').enumerate() {
        match position % 2 {
            0 => words.extend(piece.split_whitespace()),
            _ => words.push(piece),
        }
    }
    words.join("\0") + "\0"
}

/// The complete reports that `tests/guest/init.c` wrote to the console.
fn reports(mut console: &[u8]) -> Vec<Output> {
    const MARK: &[u8] = b"@@job ";
    std::iter::from_fn(|| {
        let start = console.windows(MARK.len()).position(|at| at == MARK)? + MARK.len();
        let end = start + console[start..].iter().position(|&byte| byte == b'\n')?;
        let mut numbers = str::from_utf8(&console[start..end]).ok()?.split(' ');
        let status = ExitStatus::from_raw(numbers.next()?.parse().ok()?);
        console = &console[end + 1..];
        let mut stream = || {
            let bytes = console.split_off(..numbers.next()?.parse().ok()?)?;
            Some(String::from_utf8_lossy(bytes).into_owned())
        };
        Some(Output {
            status,
            stdout: stream()?,
            stderr: stream()?,
        })
    })
    .collect()
}
