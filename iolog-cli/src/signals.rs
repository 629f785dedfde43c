//! What signals do. The first Ctrl-C asks for an orderly stop, and a later one ends the process.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use iolog::Result;
#[cfg(target_os = "linux")]
use signal_hook::consts::{SIGHUP, SIGQUIT};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

/// A closing terminal and `timeout` each signal twice at once, and mean it once.
const REPEAT: Duration = Duration::from_secs(1);

/// The signals that ask for a stop.
fn stop_signals() -> Vec<i32> {
    #[cfg(target_os = "linux")]
    return [SIGINT, SIGTERM, SIGQUIT]
        .into_iter()
        .chain((!is_ignored(SIGHUP)).then_some(SIGHUP))
        .collect();
    #[cfg(not(target_os = "linux"))]
    return vec![SIGINT, SIGTERM];
}

/// Remembers which signal came.
pub(crate) struct Interrupt(Arc<AtomicUsize>);

impl Interrupt {
    /// From now on, the signals that ask for a stop set `stop`.
    pub(crate) fn sets(stop: &Arc<AtomicBool>) -> Result<Self> {
        let (number, is_overdue) = (Arc::<AtomicUsize>::default(), Arc::<AtomicBool>::default());
        for signal in stop_signals() {
            flag::register_conditional_default(signal, Arc::clone(&is_overdue))?;
            flag::register_usize(signal, Arc::clone(&number), signal as usize)?;
            flag::register(signal, Arc::clone(stop))?;
        }
        let seen = Arc::clone(&number);
        std::thread::Builder::new().name("iolog-signals".into()).spawn(move || {
            while seen.load(Ordering::SeqCst) == 0 {
                std::thread::sleep(REPEAT / 4);
            }
            std::thread::sleep(REPEAT * 3 / 4);
            is_overdue.store(true, Ordering::SeqCst);
        })?;
        Ok(Self(number))
    }

    /// The status that a shell gives for the signal, if one came.
    pub(crate) fn exit_code(&self) -> Option<u8> {
        Some(self.0.load(Ordering::SeqCst) as u8)
            .filter(|&signal| signal > 0)
            .map(|signal| 128 + signal)
    }
}

/// From now on, signals become orders to a recorder.
///
/// With a command, they are passed on and the recorder outlives it. SIGUSR1 is the recorder's own.
#[cfg(target_os = "linux")]
pub(crate) fn give_orders(
    orders: std::sync::mpsc::Sender<iolog_capture::Order>,
    has_command: bool,
    is_traced: bool,
) -> Result<()> {
    use std::time::Instant;

    use iolog_capture::Order;
    use signal_hook::consts::{SIGCHLD, SIGTSTP, SIGUSR1, SIGUSR2, SIGXFSZ};
    use signal_hook::iterator::SignalsInfo;
    use signal_hook::iterator::exfiltrator::WithRawSiginfo;

    // SIGXFSZ is caught so that a log that passes a size limit is an error and not our death.
    let wanted = [SIGUSR1, SIGUSR2, SIGXFSZ];
    // A tracer would get a SIGCHLD at every stop, and its tracees cannot run while it is stopped.
    let wanted = wanted.into_iter().chain([if is_traced { SIGTSTP } else { SIGCHLD }]);
    let mut signals = SignalsInfo::<WithRawSiginfo>::new(wanted.chain(stop_signals()))?;
    std::thread::Builder::new().name("iolog-signals".into()).spawn(move || {
        let mut first_stop = None;
        for signal in &mut signals {
            // A terminal's keys have reached the whole process group already.
            let is_from_keys = matches!(signal.si_signo, SIGINT | SIGQUIT) && signal.si_code > 0;
            let order = match signal.si_signo {
                SIGUSR1 => Order::Commit,
                SIGTSTP => Order::Suspend,
                SIGCHLD | SIGXFSZ => Order::Look,
                _ if has_command && is_from_keys => Order::Stop,
                number if has_command => Order::Signal(number),
                SIGUSR2 => Order::Look,
                number
                    if first_stop.get_or_insert_with(Instant::now).elapsed() > REPEAT
                        && number != SIGHUP =>
                {
                    signal_hook::low_level::exit(128 + number)
                }
                _ => Order::Stop,
            };
            // Once the recorder has ended, there is nothing left to order.
            let _ = orders.send(order);
        }
    })?;
    Ok(())
}

/// Whether we were started with it ignored, as by `nohup`.
#[cfg(target_os = "linux")]
fn is_ignored(signal: i32) -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status
        .lines()
        .find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    mask.is_some_and(|mask| mask >> (signal - 1) & 1 == 1)
}
