"""Isolate demos and simulations from real robots, and locate the installed data files."""

import os
import secrets
import socket
import sys
from pathlib import Path

from cbsp_ros.errors import CbspError

_PRIVATE_DOMAIN_IDS = range(215, 233)  # rarely used, and their ports are outside Linux's ephemeral range
_FIRST_PARTICIPANT_PORT = 7410  # RTPS: the discovery unicast port of participant 0 in domain 0
_PORTS_PER_DOMAIN = 250


def create_private_environment() -> dict[str, str]:
    """Return environment variables that confine processes to this host, an unused ROS domain and a Gazebo partition.

    Raises:
        CbspError: Every private domain is in use.
    """
    current_domain_id = os.environ.get("ROS_DOMAIN_ID")
    unused_domain_ids = [
        domain_id
        for domain_id in _PRIVATE_DOMAIN_IDS
        if str(domain_id) != current_domain_id and _is_domain_unused(domain_id)
    ]
    if not unused_domain_ids:
        raise CbspError(
            f"every private ROS domain, {_PRIVATE_DOMAIN_IDS[0]} to {_PRIVATE_DOMAIN_IDS[-1]}, is in use on this host"
        )
    return {
        "ROS_DOMAIN_ID": str(secrets.choice(unused_domain_ids)),
        "ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST",
        "ROS_STATIC_PEERS": "",
        "ROS_DISCOVERY_SERVER": "",
        "GZ_PARTITION": f"cbsp_{secrets.token_hex(4)}",
        "GZ_IP": "127.0.0.1",
    }


def find_share_directory() -> Path:
    """Return the directory that contains `config` and `launch`: in the checkout, a colcon prefix or `sys.prefix`."""
    prefixes = [*filter(None, os.environ.get("AMENT_PREFIX_PATH", "").split(os.pathsep)), sys.prefix]
    checkout = Path(__file__).resolve().parents[3]
    directories = [checkout, *(Path(prefix, "share", "cbsp_ros") for prefix in prefixes)]
    return next((directory for directory in directories if (directory / "package.xml").is_file()), directories[-1])


def _is_domain_unused(domain_id: int) -> bool:
    """Return whether the port of the domain's first DDS participant can be bound."""
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        try:
            probe.bind(("127.0.0.1", _FIRST_PARTICIPANT_PORT + _PORTS_PER_DOMAIN * domain_id))
        except OSError:
            return False
    return True
