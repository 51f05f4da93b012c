"""Starts a cluster whose one node runs pods. Call it only after `isolation.isolate`."""

import json
import os
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from sandbox import tools
from sandbox.cluster import NODE, POD_RANGE, SERVICE_RANGE, ControlPlane
from sandbox.processes import Scope, Server
from sandbox.real import archive, images
from sandbox.real.archive import Image

ADDRESS = str(POD_RANGE[1])
_BRIDGE = "pods"
_SOCKET = Path("/run/containerd/containerd.sock")


def start(scope: Scope) -> ControlPlane:
    runtime = tools.path("busybox").parent.parent
    env = _runtime_variables(scope, runtime)
    _create_network(scope, env)
    containerd = _start_containerd(scope, runtime, env)
    containerd.wait_until(_SOCKET.exists, "containerd to start")
    with loading(scope, images.standard(scope)):
        cluster = ControlPlane(scope, ADDRESS)
    kubelet = _start_kubelet(scope, cluster, env)
    proxy = _start_proxy(scope, cluster, env)
    dns = scope.start("dns", [sys.executable, "-m", "sandbox.real.dns", ADDRESS, cluster.kubeconfig])
    cluster.wait_for_controllers()
    ready = '--output=jsonpath={.items[*].status.conditions[?(@.type=="Ready")].status}'
    kubelet.wait_until(lambda: cluster.kubectl("get", "nodes", ready) == "True", "the node to be ready")
    proxy.wait_until(lambda: str(SERVICE_RANGE[1]) in scope.run(["iptables-save"], env=env), "Service addresses")
    dns.wait_until(lambda: "listening" in dns.log.read_text(), "cluster DNS")
    return cluster


@contextmanager
def loading(scope: Scope, new: Sequence[Image]) -> Iterator[None]:
    """The node has the images once the block ends."""
    path, ctr = scope.directory / "images.tar", tools.path("busybox").parent.parent / "usr/bin/ctr"
    archive.write(path, new)
    load = scope.start("ctr", [ctr, f"--address={_SOCKET}", "--namespace=k8s.io", "images", "import", path])
    yield
    load.wait_for_success()
    path.unlink()


def _runtime_variables(scope: Scope, runtime: Path) -> dict[str, str]:
    """Runs Debian's programs from where they were unpacked."""
    links = scope.folder("iptables")
    for name in ("iptables", "iptables-save", "iptables-restore"):
        (links / name).symlink_to(runtime / "usr/sbin/xtables-nft-multi")
    programs = [links, *(runtime / folder for folder in ("usr/bin", "usr/sbin", "bin"))]
    libraries = runtime / "usr/lib" / sysconfig.get_config_var("MULTIARCH")
    return {
        "PATH": os.pathsep.join([*map(str, programs), os.environ["PATH"]]),
        "LD_LIBRARY_PATH": str(libraries),
        "XTABLES_LIBDIR": str(libraries / "xtables"),
    }


def _create_network(scope: Scope, env: dict[str, str]) -> None:
    """One bridge and no way out."""
    for command in (
        "link set lo up",
        # Without an address of its own, a bridge takes on that of a pod, and changes it when the pod goes.
        f"link add {_BRIDGE} address 02:00:00:00:00:01 type bridge",
        f"address add {ADDRESS}/{POD_RANGE.prefixlen} dev {_BRIDGE}",
        f"link set {_BRIDGE} up",
        f"route add {SERVICE_RANGE} dev {_BRIDGE}",
    ):
        scope.run(["ip", *command.split()], env=env)
    Path("/proc/sys/net/ipv4/ip_forward").write_text("1")


def _start_containerd(scope: Scope, runtime: Path, env: dict[str, str]) -> Server:
    folder, networks = scope.folder("containerd"), scope.folder("cni")
    addresses = {"type": "host-local", "subnet": str(POD_RANGE), "routes": [{"dst": "0.0.0.0/0"}]}
    bridge = {"type": "bridge", "bridge": _BRIDGE, "isGateway": True, "hairpinMode": True, "ipam": addresses}
    (networks / "pods.conflist").write_text(json.dumps({"cniVersion": "1.0.0", "name": "pods", "plugins": [bridge]}))
    config = folder / "config.toml"
    config.write_text(f"""
        version = 2
        root = {json.dumps(str(folder / "root"))}
        disabled_plugins = ["io.containerd.internal.v1.opt"]
        [plugins."io.containerd.grpc.v1.cri"]
        sandbox_image = "{images.PAUSE}"
        restrict_oom_score_adj = true
        disable_apparmor = true
        disable_hugetlb_controller = true
        cni.bin_dir = {json.dumps(str(runtime / "usr/lib/cni"))}
        cni.conf_dir = {json.dumps(str(networks))}
    """)
    return scope.start("containerd", ["containerd", "--config", config], env)


def _start_kubelet(scope: Scope, cluster: ControlPlane, env: dict[str, str]) -> Server:
    folder = scope.folder("kubelet")
    settings = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "containerRuntimeEndpoint": f"unix://{_SOCKET}",
        "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
        "authorization": {"mode": "AlwaysAllow"},
        "clusterDNS": [ADDRESS],
        "clusterDomain": "cluster.local",
        "resolvConf": "",
        "cgroupsPerQOS": False,
        "enforceNodeAllocatable": [],
        "failSwapOn": False,
        "evictionHard": {"memory.available": "0%", "nodefs.available": "0%", "imagefs.available": "0%"},
        "imageGCHighThresholdPercent": 100,  # a collected image could not be pulled again
        "localStorageCapacityIsolation": False,
        "oomScoreAdj": 0,
        "volumePluginDir": str(folder / "volume-plugins"),
    }
    (folder / "config.json").write_text(json.dumps(settings))
    flags = [f"--config={folder / 'config.json'}", f"--root-dir={folder}", f"--cert-dir={folder / 'pki'}"]
    flags += [f"--kubeconfig={cluster.kubeconfig}", f"--hostname-override={NODE}", f"--node-ip={ADDRESS}"]
    return scope.start("kubelet", [tools.path("kubelet"), *flags], env)


def _start_proxy(scope: Scope, cluster: ControlPlane, env: dict[str, str]) -> Server:
    flags = [f"--kubeconfig={cluster.kubeconfig}", f"--hostname-override={NODE}", f"--bind-address={ADDRESS}"]
    # Masquerading sends replies back through the node, so no bridge setting of the kernel is needed.
    flags += ["--masquerade-all", "--conntrack-max-per-core=0", "--oom-score-adj=0", "--iptables-min-sync-period=0"]
    return scope.start("kube-proxy", [tools.path("kube-proxy"), *flags], env)
