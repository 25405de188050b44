//! Holds the packets, the busy share and the bottleneck that perfmon gives to those of programs that
//! others wrote. Arguments: the names of programs or `all`, and options of `start`.

use std::process::ExitCode;
use std::time::Duration;

use perfmon_tests::preloaded::total;
use perfmon_tests::scenarios::{Example, Forwarder, Load, Ovs, Router, Scenario, observe};
use perfmon_tests::vpp;

const TIME: Duration = Duration::from_secs(3);
const MOST_POINTS: f64 = 5.0;
const MOST_PACKETS_OFF: f64 = 0.001;

/// Prints a line for each load, and returns whether all are within their bounds.
fn measure(name: &str, mut scenario: impl Scenario, options: &str) -> bool {
    let mut holds = true;
    for load in Load::ALL {
        let seen = observe(&mut scenario, load, options, TIME);
        let packets = total(&seen.whole, scenario.input(), "packets");
        let thread = seen.thread_of(scenario.input());
        let busy = thread["busy_percent"].as_f64();
        let show =
            |percent: Option<f64>| percent.map_or("-".into(), |percent| format!("{percent:.1}"));
        let found = seen.diagnosis.split_once(" is the bottleneck");
        let likeliest = seen.diagnosis.split_once("likeliest bottleneck is ");
        let bottleneck = (found.and_then(|(before, _)| before.rsplit(' ').next()))
            .or(likeliest.and_then(|(_, after)| after.split(',').next()));
        println!(
            "| {name} | {load:?} | {:.2} | {:.0} | {packets} | {} | {} | {} | {} | {} |",
            thread["packets_per_second"].as_f64().unwrap_or(0.0) / 1e6,
            seen.refused_percent,
            seen.own_packets,
            seen.drops["lost"]
                .as_u64()
                .map_or("-".into(), |lost| lost.to_string()),
            show(busy),
            match seen.own_busy {
                Some([least, most]) if least < most => format!("{least:.1} to {most:.1}"),
                own => show(own.map(|[least, _]| least)),
            },
            bottleneck.unwrap_or("none"),
        );
        holds &= packets.abs_diff(seen.own_packets) as f64 <= MOST_PACKETS_OFF * packets as f64;
        holds &= busy.zip(seen.own_busy).is_none_or(|(ours, [least, most])| {
            (least - MOST_POINTS..=most + MOST_POINTS).contains(&ours)
        });
    }
    holds
}

fn main() -> ExitCode {
    let mut arguments = std::env::args().skip(1);
    let wanted = arguments.next().unwrap_or("all".into());
    let options = Vec::from_iter(arguments).join(" ");
    let is_wanted = |name: &str| wanted == "all" || wanted.split(',').any(|word| word == name);
    println!(
        "| Program | Load | Mpps | % refused | Packets | Its own | Lost | % busy | Its own | Bottleneck |"
    );
    println!("|---|---|---|---|---|---|---|---|---|---|");
    let names = "ovs-ports ovs-vhost testpmd l2fwd l3fwd-power distributor eventdev_pipeline \
                 vpp-polling vpp-interrupt";
    let mut holds = true;
    for name in names.split(' ').filter(|name| is_wanted(name)) {
        holds &= match name {
            "ovs-ports" => measure(name, Ovs::with_ports(), &options),
            "ovs-vhost" => measure(name, Ovs::with_vhost(), &options),
            "testpmd" => measure(name, Forwarder::start(), &options),
            "l2fwd" => measure(name, Example::l2fwd(), &options),
            "l3fwd-power" => measure(name, Example::l3fwd_power(), &options),
            "distributor" => measure(name, Example::distributor(), &options),
            "eventdev_pipeline" => measure(name, Example::eventdev_pipeline(), &options),
            _ if vpp::prefix().is_none() => {
                println!("| {name} | Skipped: VPP_PREFIX is not set |");
                true
            }
            _ => measure(name, Router::start(&name["vpp-".len()..]), &options),
        };
    }
    ExitCode::from(u8::from(!holds))
}
