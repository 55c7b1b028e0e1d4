//! SIGINT, SIGTERM, SIGHUP and SIGBREAK. They terminate the process immediately, unless it is training, in which case
//! it saves a checkpoint first.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag::{register_conditional_default, register_conditional_shutdown, register_usize};

/// `timeout` sends its signal twice, so a second signal terminates the process only after this interval.
const DEBOUNCE_INTERVAL: Duration = Duration::from_millis(500);

static RECEIVED_SIGNAL: LazyLock<Arc<AtomicUsize>> = LazyLock::new(Arc::default);
static IS_FATAL: LazyLock<Arc<AtomicBool>> = LazyLock::new(|| Arc::new(true.into()));
static DEFERRAL_COUNT: Mutex<usize> = Mutex::new(0);

/// Installs handlers so that the first SIGINT, SIGTERM, SIGHUP or SIGBREAK stops any training with a checkpoint and an
/// error. `on_signal` is then called.
pub fn save_on_signals(on_signal: impl FnOnce() + Send + 'static) {
    let mut signals = vec![SIGINT, SIGTERM];
    // `nohup` ignores SIGHUP so that the process outlives its terminal.
    #[cfg(unix)]
    signals.extend(Some(signal_hook::consts::SIGHUP).filter(|&signal| !is_ignored(signal)));
    #[cfg(windows)]
    signals.extend([signal_hook::consts::SIGBREAK]);
    for signal in signals {
        // signal-hook cannot emulate the default action of SIGBREAK.
        register_conditional_default(signal, IS_FATAL.clone())
            .or_else(|_| register_conditional_shutdown(signal, 1, IS_FATAL.clone()))
            .and_then(|_| register_usize(signal, RECEIVED_SIGNAL.clone(), signal as usize))
            .expect("these signals can be caught");
    }
    std::thread::spawn(|| {
        while !is_interrupted() {
            std::thread::sleep(DEBOUNCE_INTERVAL / 5);
        }
        on_signal();
        std::thread::sleep(DEBOUNCE_INTERVAL);
        IS_FATAL.store(true, SeqCst);
    });
}

#[cfg(unix)]
#[expect(unsafe_code, reason = "only sigaction reports a signal's disposition")]
fn is_ignored(signal: i32) -> bool {
    // SAFETY: a zeroed `sigaction` is valid, and with a null new action the call only writes to it.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}

pub(crate) fn is_interrupted() -> bool {
    RECEIVED_SIGNAL.load(SeqCst) != 0
}

/// Terminates the process with the deferred signal, if any, so that a calling script stops too.
pub(crate) fn raise_deferred_signal() {
    if is_interrupted() {
        _ = signal_hook::low_level::emulate_default_handler(RECEIVED_SIGNAL.load(SeqCst) as i32);
    }
}

/// Defers these signals until dropped.
pub(super) struct SignalDeferral(());

impl SignalDeferral {
    pub fn new() -> Self {
        Self::update_count(|count| count + 1);
        Self(())
    }

    fn update_count(update: fn(usize) -> usize) {
        let mut count = DEFERRAL_COUNT.lock().expect("counting cannot panic");
        *count = update(*count);
        if !is_interrupted() {
            IS_FATAL.store(*count == 0, SeqCst);
        }
    }
}

impl Drop for SignalDeferral {
    fn drop(&mut self) {
        Self::update_count(|count| count - 1);
    }
}
