"""A private network namespace, for a rival that cannot be told to listen on loopback alone."""

import shutil
import subprocess

import psutil

ISOLATED = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


def is_isolated():
    return [name for name, link in psutil.net_if_stats().items() if link.isup] == ["lo"]


def can_isolate():
    return bool(shutil.which("unshare")) and subprocess.run([*ISOLATED, "true"]).returncode == 0
