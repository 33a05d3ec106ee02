"""Which addresses a tool may connect to."""

from __future__ import annotations

from collections.abc import Sequence
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from flock.common.values import as_list

Allowed = bool | Sequence[str]
"""True for every private address, or the hosts that are allowed, each as `host` or `host:port`."""

_GLOBAL_UNICAST = ip_network("2000::/3")
_NAT64 = ip_network("64:ff9b::/96")
# Older versions of Python count most of the first as public. The second is Azure's host service.
_INTERNAL = (ip_network("192.0.0.0/24"), ip_network("168.63.129.16/32"))


def is_public(address: str) -> bool:
    """Whether this IP address belongs to the public internet. Anything that is no IP address does not."""
    try:
        ip = ip_address(address)
    except ValueError:
        return False
    if isinstance(ip, IPv6Address):
        if inner := ip.ipv4_mapped or ip.sixtofour or (IPv4Address(ip.packed[-4:]) if ip in _NAT64 else None):
            return is_public(str(inner))
        return ip.is_global and ip in _GLOBAL_UNICAST
    return ip.is_global and not ip.is_multicast and not any(ip in network for network in _INTERNAL)


def is_allowed(host: str, port: int | None, allowed: Allowed) -> bool:
    """Whether the user has exempted this host from the rule."""
    if isinstance(allowed, bool):
        return allowed
    names = {name.lower() for name in as_list(allowed)}
    written = f"[{host}]" if ":" in host else host
    return not names.isdisjoint({host, written, f"{written}:{port}"})
