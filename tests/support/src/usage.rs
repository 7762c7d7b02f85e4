//! What a process costs, as Linux reports it.

use std::time::Duration;

/// The processor time, user and system, that all threads of process `pid` have used.
pub fn cpu_time(pid: u32) -> Duration {
    #[cfg(target_os = "linux")]
    {
        let clock = nix::time::clock_getcpuclockid(nix::unistd::Pid::from_raw(pid as i32));
        let time = clock.and_then(nix::time::clock_gettime);
        time.expect("the process runs").into()
    }
    #[cfg(not(target_os = "linux"))]
    panic!("the processor time of process {pid} can be read only on Linux")
}

/// A number from `/proc/PID/status`, such as `VmRSS`, `VmHWM` or `Threads`. Sizes are in bytes.
pub fn process_status(pid: u32, field: &str) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status"));
    let status = status.expect("the process runs, on Linux");
    let mut lines = status.lines();
    let value = lines.find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
    let value = value.expect("the field exists").trim();
    let (number, unit) = value.strip_suffix(" kB").map_or((value, 1), |n| (n, 1024));
    number.parse::<u64>().expect("a number") * unit
}

/// The time on the monotonic clock that all processes of this machine share.
pub fn monotonic_time() -> Duration {
    let time = nix::time::clock_gettime(nix::time::ClockId::CLOCK_MONOTONIC);
    time.expect("a monotonic clock").into()
}
