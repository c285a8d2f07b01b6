"""`sudo -u USER -i COMMAND...`, as the worker agent runs jobs, but with no change of user ID.

As with the real one, the command starts in a login shell in the home folder, with none of the
caller's variables, and this process stays as its parent and passes signals on to it alone.

Usage: sudo.py HOST_FOLDER -u USER -i COMMAND...
"""

import os
import shlex
import signal
import sys
import time

RELAYED = {signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM}
# The agent looks for sudo's child every 50 ms, and stalls for a second if it has missed it.
LEAST_SECONDS = 0.1


def log_in(host, user, command):
    home = f"{host}/home"
    os.chdir(home)
    env = {
        "HOME": home,
        "USER": user,
        "LOGNAME": user,
        "SHELL": "/bin/bash",
        "SUDO_COMMAND": " ".join(command),
        "BASH_ENV": f"{host}/profile",  # in place of this machine's /etc/profile
        "REHEARSAL_HOST": host,  # by which its processes are found when it powers off
    }
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # which Python ignores
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    os.execve("/bin/bash", ["bash", "--noprofile", "--login", "-c", shlex.join(command)], env)


def relay_signals_until_exit(child):
    while not (ended := os.waitid(os.P_PID, child, os.WEXITED | os.WNOHANG | os.WNOWAIT)):
        if (number := signal.sigwait({*RELAYED, signal.SIGCHLD})) in RELAYED:
            os.kill(child, number)
    return ended


def main(host, arguments):
    match arguments:
        case ["-u", user, "-i", *command] if command and user != "root":  # never a host script
            pass
        case _:
            sys.exit(f"The rehearsal's sudo only starts jobs, and refuses: {shlex.join(arguments)}")
    signal.pthread_sigmask(signal.SIG_BLOCK, {*RELAYED, signal.SIGCHLD})
    if (child := os.fork()) == 0:
        log_in(host, user, command)
    started = time.monotonic()
    ended = relay_signals_until_exit(child)
    time.sleep(max(0, started + LEAST_SECONDS - time.monotonic()))
    os.waitpid(child, 0)
    if ended.si_code != os.CLD_EXITED:  # sudo dies of the signal that ended its command
        if ended.si_status != signal.SIGKILL:
            signal.signal(ended.si_status, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        signal.raise_signal(ended.si_status)
    return ended.si_status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], sys.argv[2:]))
