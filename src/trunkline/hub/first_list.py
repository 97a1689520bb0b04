"""How long a client's first list waits for servers that are starting."""

from collections.abc import Sequence
from typing import NamedTuple

from trunkline.hub.servers.server import Server
from trunkline.interfaces.hub import ClientProfile
from trunkline.wire.limits import Limits
from trunkline.wire.posix.environment import seconds_since_launch

_MOMENT_SEC = 0.4
# Of a host's wait. The rest is for the host to start us and to read the list.
_SHARE_WITH_MEMORY = 0.5
_SHARE_WITHOUT = 0.75


class Patience(NamedTuple):
    """Each is in seconds from the hub's opening."""

    remembered: float
    """For a server whose last offer can stand in."""
    beside_others: float
    """For any other, once there are tools to list."""
    longest: float

    def for_these(self, servers: Sequence[Server]) -> float:
        starting = [it for it in servers if not it.started.is_set()]
        if all(it.is_remembered for it in starting):
            return self.remembered if starting else 0
        return self.beside_others if any(it.listing.tools for it in servers) else self.longest


def patience_of(profile: ClientProfile, limits: Limits) -> Patience:
    """A wait that the user has set holds for every server."""
    longest = limits.start_wait_sec
    if limits.server_wait_sec is not None:
        return Patience(longest, longest, longest)
    if profile.program is None:
        return Patience(_MOMENT_SEC, longest, longest)
    from trunkline.config.hosts.known import host_calling_itself
    from trunkline.config.hosts.waits import seconds_for_first_list

    host = host_calling_itself(profile.program)
    if host is None or (seconds := host.first_list.seconds) is None:
        return Patience(_MOMENT_SEC, longest, longest)
    spent = 0.0
    if not profile.is_on_http:
        seconds, spent = seconds_for_first_list(host, profile.project) or seconds, seconds_since_launch()
    moment = min(_MOMENT_SEC, seconds * _SHARE_WITH_MEMORY - spent)
    # For a host that lists only once, an early list would lose the slow server for good.
    hurried = min(longest, max(_MOMENT_SEC, seconds * _SHARE_WITHOUT - spent))
    return Patience(moment, hurried if host.lists_again else longest, longest)
