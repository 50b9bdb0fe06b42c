"""Private network namespaces, and an emulated link between two of them with delay and packet loss."""

import fcntl
import functools
import os
import random
import select
import struct
import subprocess
import sys
import threading
import time
from collections import deque

import pytest
from pyroute2 import IPRoute

NETNS_VARIABLE = "SONIC_TEST_NETNS"  # set inside a private network namespace
UNSHARE_COMMAND = ["unshare", "--net", "--mount", *(["--map-root-user"] if os.geteuid() != 0 else [])]
LOCAL_INTERFACE = "tun_local"
REMOTE_INTERFACE = "tun_remote"
_TUNSETIFF = 0x400454CA
_IFF_TUN_NO_PI = 0x1001  # IFF_TUN | IFF_NO_PI: IP packets without a header
_IFF_UP_MULTICAST = 0x1001  # IFF_UP | IFF_MULTICAST


def enable_interface(name, address=None):
    """Set the interface `name` up, assign `address`/24 if given, and route multicast through it."""
    with IPRoute() as ip:
        (index,) = ip.link_lookup(ifname=name)
        if address:
            ip.addr("add", index=index, address=address, prefixlen=24)
        ip.link("set", index=index, flags=_IFF_UP_MULTICAST, mask=_IFF_UP_MULTICAST)
        ip.route("replace", dst="224.0.0.0/4", oif=index)


def remove_dds_variables(variables):
    """Return a copy of `variables` without DDS settings. Start DDS with it only in a private network namespace."""
    prefixes = (
        "FASTDDS_",
        "FASTRTPS_",
        "CYCLONEDDS_",
        "RMW_",
        "SKIP_DEFAULT_XML",
        "ROS_AUTOMATIC_",
        "ROS_LOCALHOST_",
    )
    return {name: value for name, value in variables.items() if not name.startswith(prefixes)}


def run_in_network_namespace(test_function):
    """Decorate a test to run in a pytest subprocess, in a network namespace that has only a loopback interface."""
    if os.environ.get(NETNS_VARIABLE):
        return test_function

    @functools.wraps(test_function)
    def run_subprocess(*_, **__):
        if subprocess.run([*UNSHARE_COMMAND, "true"], capture_output=True).returncode:
            pytest.skip("creating a network namespace is not permitted on this machine")
        node_id = os.environ["PYTEST_CURRENT_TEST"].rpartition(" ")[0]
        pytest_command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider"]
        result = subprocess.run(
            [*UNSHARE_COMMAND, *pytest_command, node_id],
            env=os.environ | {NETNS_VARIABLE: "1"},
            capture_output=True,
            text=True,
        )
        assert result.returncode == 0, result.stdout[-8000:] + result.stderr[-2000:]
        if "1 skipped" in result.stdout:
            pytest.skip(result.stdout.rpartition("SKIPPED")[2].splitlines()[0])
        assert "1 passed" in result.stdout

    return run_subprocess


class EmulatedLink:
    """A packet relay from `LOCAL_INTERFACE` in this network namespace to `REMOTE_INTERFACE` in a new one.

    Attributes:
        delay: The one-way delay in s.
        loss_fraction: The fraction of packets that is dropped.
        remote_command_prefix: A wrapper that runs a command in the new namespace.
    """

    def __init__(self):
        assert os.environ.get(NETNS_VARIABLE), "EmulatedLink requires @run_in_network_namespace"
        self.delay = 0.0
        self.loss_fraction = 0.0
        self._namespace_process = subprocess.Popen(
            ["unshare", "--net", "sh", "-c", "echo; exec cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        self._namespace_process.stdout.readline()
        namespace_pid = self._namespace_process.pid
        self.remote_command_prefix = ["nsenter", "--net", "--target", str(namespace_pid)]
        self._tun_fds = [os.open("/dev/net/tun", os.O_RDWR) for _ in range(2)]
        for fd, name in zip(self._tun_fds, (LOCAL_INTERFACE, REMOTE_INTERFACE), strict=True):
            fcntl.ioctl(fd, _TUNSETIFF, struct.pack("16sH22x", name.encode(), _IFF_TUN_NO_PI))
        with IPRoute() as ip:
            ip.link("set", index=ip.link_lookup(ifname=REMOTE_INTERFACE)[0], net_ns_pid=namespace_pid)
        enable_interface(LOCAL_INTERFACE, "10.77.0.1")
        subprocess.run(
            [*self.remote_command_prefix, sys.executable, __file__, REMOTE_INTERFACE, "10.77.0.2"], check=True
        )
        threading.Thread(target=self._relay_packets, daemon=True).start()

    def _relay_packets(self):
        rng = random.Random(0)
        peer_fds = dict(zip(self._tun_fds, reversed(self._tun_fds), strict=True))
        pending_packets = deque()  # (delivery time, destination fd, packet)
        while True:
            timeout = max(0.0, pending_packets[0][0] - time.monotonic()) if pending_packets else None
            readable_fds, _, _ = select.select(self._tun_fds, [], [], timeout)
            for fd in readable_fds:
                packet = os.read(fd, 65536)
                if rng.random() >= self.loss_fraction:
                    pending_packets.append((time.monotonic() + self.delay, peer_fds[fd], packet))
            while pending_packets and pending_packets[0][0] <= time.monotonic():
                _, destination_fd, packet = pending_packets.popleft()
                os.write(destination_fd, packet)


if __name__ == "__main__":
    enable_interface("lo")
    enable_interface(*sys.argv[1:])
