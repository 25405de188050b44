//! A pair of virtual interfaces, in a network namespace that has nothing else.

use std::ffi::OsStr;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

/// What is sent on its end `out` arrives on `in`. Dropping it ends the namespace.
pub struct Link(Child);

impl Link {
    /// It needs root.
    pub fn make() -> Self {
        let script = "echo 1 >/proc/sys/net/ipv6/conf/default/disable_ipv6
                      ip link add name in address 02:00:00:00:00:01 type veth peer name out &&
                      ip link set in up && ip link set out up && echo up && exec cat";
        let mut command = Command::new("unshare");
        command.args(["--net", "sh", "-c", script]);
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut line = String::new();
        BufReader::new(child.stdout.take().unwrap())
            .read_line(&mut line)
            .unwrap();
        assert_eq!(line, "up\n");
        Self(child)
    }

    /// A program in its namespace.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new("nsenter");
        command
            .arg(format!("--net=/proc/{}/ns/net", self.0.id()))
            .arg(program);
        command
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
