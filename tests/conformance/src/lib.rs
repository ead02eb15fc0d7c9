//! A testbed for the tests in `tests/`, which hold every engine and transport to one behaviour
//! over real links. Ranks are threads, each inside its worker's network namespace.

mod dpdk_ports;
pub mod guest;
mod raw_rank;
mod switch;
mod testbed;

use std::process::Command;

use wiresum_collective::Group;
use wiresum_lab::Host;
use wiresum_protocol::encoding::Call;
use wiresum_protocol::wire::payload_for_mtu;
use wiresum_soak::checked::start_checked;

pub use raw_rank::RawRank;
pub use switch::CheckedSwitch;
pub use testbed::Testbed;

/// The bytes in a full packet at the usual MTU.
pub const PAYLOAD: usize = payload_for_mtu(1500);
/// The same in the words that [`check_sum`] adds.
pub const PACKET_WORDS: usize = PAYLOAD / 4;

/// Runs `work` inside `host`, or with none on the calling thread.
pub fn inside<T: Send>(host: Option<&Host>, work: impl FnOnce() -> T + Send) -> T {
    match host {
        Some(host) => host.run(work).expect("the namespace is entered"),
        None => work(),
    }
}

/// Runs a shell line inside `host`, such as an `ip` command, and returns what it printed.
pub fn shell(host: &Host, line: &str) -> String {
    let line = format!("PATH=$PATH:/usr/sbin:/sbin; {line}");
    let output = inside(Some(host), || {
        Command::new("sh").args(["-ec", &line]).output()
    })
    .expect("sh runs");
    assert!(
        output.status.success(),
        "{line}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8_lossy(&output.stdout).into_owned()
}

/// Sums a vector that depends on the rank and on `salt`, and checks the result.
pub fn check_sum(
    group: &mut Group,
    len: usize,
    salt: u32,
) -> Result<(), wiresum_collective::Error> {
    let word = |rank: usize, i: usize| {
        (rank as u32 + 1)
            .wrapping_mul(0x9e37_79b9 ^ i as u32)
            .wrapping_add(salt)
    };
    let mut data: Vec<u32> = (0..len).map(|i| word(group.rank(), i)).collect();
    group.allreduce(&mut data, wiresum_collective::Op::Sum)?;
    for (i, sum) in data.into_iter().enumerate() {
        let expected =
            (0..group.world_size()).fold(0_u32, |sum, rank| sum.wrapping_add(word(rank, i)));
        assert_eq!(sum, expected, "element {i} of {len}");
    }
    Ok(())
}

/// Starts all of `calls`, on inputs that depend on `salt`, and compares their results with a plain
/// loop's, bit for bit.
#[track_caller]
pub fn assert_calls(group: &mut Group, calls: impl IntoIterator<Item = Call>, salt: u64) {
    let start = |(call, number): (Call, u64)| start_checked(group, call, salt << 48 ^ number << 24);
    let checks: Result<Vec<_>, _> = calls.into_iter().zip(0..).map(start).collect();
    let outcome = checks.and_then(|checks| checks.into_iter().try_for_each(|check| check(group)));
    if let Err(error) = outcome {
        panic!("rank {} got: {error}", group.rank());
    }
}

/// Asserts that `result` is an error whose message has every one of `parts`.
#[track_caller]
pub fn assert_error<T: std::fmt::Debug, E: std::fmt::Display>(
    result: Result<T, E>,
    parts: &[&str],
) {
    match result {
        Ok(value) => panic!("expected an error with {parts:?}, got {value:?}"),
        Err(error) => assert!(
            parts.iter().all(|part| error.to_string().contains(part)),
            "{parts:?} is not in: {error}"
        ),
    }
}
