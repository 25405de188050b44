//! Several hosts on one machine. A namespace of processes keeps the machine's other hosts out of it.

use std::process::Command;

use perfmon_tests::product::{self, assert_has, run};

/// The exporter has the capabilities of the systemd unit, and one host is another user's.
const SCRIPT: &str = r#"
mount -t tmpfs none /run
cp "$(command -v perfmon)" /run/other
ip link set lo up
has() { for _ in {1..600}; do "${@:2}" >/run/out 2>&1 || true; grep -q "$1" /run/out && return; sleep 0.1; done; cat /run/out; exit 1; }
page() { exec 3<>/dev/tcp/127.0.0.1/9793 && printf 'GET /metrics HTTP/1.0\r\n\r\n' >&3 && sed '1,/^\r$/d' <&3; }
metrics() (page)
other() { setpriv --reuid 65534 --regid 65534 --clear-groups /run/other demo --socket /run/nobody/socket >/dev/null & }
install -d -o 65534 /run/nobody

other
has 'can be asked' perfmon hosts
echo "== the only host"; perfmon show version
setpriv --bounding-set -all,+dac_override,+sys_ptrace perfmon export --all --bundle runtime >/dev/null &
has 'node_packets_total{host="other"' metrics

perfmon demo --socket /run/second >/dev/null &
has 'node_packets_total{host="perfmon"' metrics
promtool check metrics </run/out
echo "== two hosts"; grep -E '^perfmon_(up|host_info)' /run/out
perfmon show statistics 2>&1 && exit 1

kill %1
has 'perfmon_up{host="other"} 0' metrics
other
has 'perfmon_up{host="other"} 1' metrics
echo "== restarted: $(grep -c '^perfmon_up' /run/out) hosts"
"#;

#[test]
fn the_exporter_follows_every_host_as_they_come_and_go() {
    let unshare = || {
        let mut unshare = Command::new("unshare");
        unshare.args(["-mnpf", "--kill-child", "--mount-proc"]);
        unshare
    };
    if !product::is_root() || !unshare().arg("true").status().unwrap().success() {
        return product::skip("export --all", "it needs root, and namespaces");
    }
    let path = format!(
        "{}:{}",
        product::release().display(),
        std::env::var("PATH").unwrap()
    );
    let output = run(unshare()
        .env("PATH", path)
        .env_remove("PERFMON_SOCKET")
        .args(["bash", "-ec", SCRIPT]));
    assert_has(
        &output,
        &[
            "perfmon_up{host=\"other\"} 1",
            "perfmon_up{host=\"perfmon\"} 1",
            "With --pid PID you can ask other (",
            "restarted: 2 hosts",
        ],
    );
}
