"""The signals that stop a launcher or a node process."""

import signal


def get_stop_signals() -> list[signal.Signals]:
    """Return the signals that request a shutdown. SIGHUP is not among them if `nohup` has set it to be ignored."""
    stop_signals = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        stop_signals.append(signal.SIGHUP)
    return stop_signals
