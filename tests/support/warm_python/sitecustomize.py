"""Python runs this at start-up. A Pulumi program or dynamic provider ends here, as a proxy for a warm fork.

It imports only C modules: `socket` and `signal` would double its cost.
"""

import _signal
import _socket
import marshal
import os
import sys


def hand_over(path):
    server = _socket.socket(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
    server.connect(path)
    lifeline, _held_until_death = os.pipe()
    files = b"".join(number.to_bytes(4, sys.byteorder) for number in (0, 1, 2, lifeline))
    passed_on = {_signal.SIGINT, _signal.SIGTERM, _signal.SIGHUP}
    _signal.pthread_sigmask(_signal.SIG_BLOCK, passed_on)
    request = marshal.dumps((os.getpid(), sys.argv, sys.orig_argv))
    server.sendmsg([request], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, files)])
    fork = int(server.recv(32))

    def pass_on(number, _frame):
        try:  # noqa: SIM105
            os.kill(fork, number)
        except ProcessLookupError:
            pass

    for number in passed_on:
        _signal.signal(number, pass_on)
    _signal.pthread_sigmask(_signal.SIG_UNBLOCK, passed_on)
    code = int(server.recv(32))
    if code < 0:
        if code != -_signal.SIGKILL:
            _signal.signal(-code, _signal.SIG_DFL)
        os.kill(os.getpid(), -code)
    os._exit(code)


prefix, _, path = os.environ.get("WARM_PYTHON", "").partition("\n")
is_provider = sys.orig_argv[1:4] == ["-u", "-m", "pulumi.dynamic"]
if prefix == sys.prefix and (is_provider or sys.argv[0].endswith("/pulumi-language-python-exec")):
    hand_over(path)
