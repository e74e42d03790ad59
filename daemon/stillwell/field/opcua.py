"""Follows OPC UA servers: a session with each, which is made again when it fails."""

import asyncio
from collections import defaultdict
from collections.abc import Callable

from stillwell.config.tags import OpcTag
from stillwell.errors import printable
from stillwell.field.opcua_credentials import Credentials
from stillwell.field.opcua_session import session
from stillwell.field.opcua_subscription import LIFETIME_S, Subscription
from stillwell.field.source import Intake, Source

RETRY_S = 0.5, 2.0  # the first pause, and the longest
DENIED_RETRY_S = 120.0, 1800.0  # the same after a wrong password, as a server may lock the account
DENIALS = ("BadUserAccessDenied", "BadIdentityTokenRejected", "BadIdentityTokenInvalid", "BadUserSignatureInvalid")


class OpcSource(Source):
    def __init__(self, intake: Intake) -> None:
        site, self._intake = intake.site, intake
        self._tags = defaultdict[str, dict[str, OpcTag]](dict)
        for name, tag in site.read(OpcTag).items():
            self._tags[tag.device][name] = tag
        self._credentials = {server: Credentials(site.opcua[server], site.state_dir) for server in self._tags}
        self.subscriptions: dict[str, Subscription] = {}  # the latest to each server

    async def run(self, wake: Callable[[], None]) -> None:
        async with asyncio.TaskGroup() as tasks:
            for server in self._tags:
                tasks.create_task(self._follow(server, wake))

    def drain(self) -> None:
        for server, credentials in self._credentials.items():
            self._intake.expiries |= credentials.expiries
            self._intake.complain(f"{server}'s certificates", credentials.warning())

    async def _follow(self, server: str, wake: Callable[[], None]) -> None:
        intake, tags, credentials, pause_s = self._intake, self._tags[server], self._credentials[server], 0.0
        while True:
            began, first_s, longest_s = intake.timeline.now(), *RETRY_S
            try:
                async with session(credentials) as client:
                    self.subscriptions[server] = Subscription(intake, server, tags, wake)
                    await self.subscriptions[server].keep(client)
            except Exception as error:  # asyncua raises whatever a server's bytes lead to
                fault = f"{credentials.server.url}: {printable(credentials.explain(error), 1000)}"
                if type(error).__name__ in DENIALS and credentials.server.username:
                    first_s, longest_s = DENIED_RETRY_S
                    fault += "; so as not to lock the account, it is tried again only after minutes, or at a reload"
                intake.complain(server, fault)
                intake.dropped["no_answer"] += 1
            lasted = (intake.timeline.now() - began) * intake.timeline.period_s > LIFETIME_S
            pause_s = first_s if lasted else min(max(2 * pause_s, first_s), longest_s)
            await asyncio.sleep(pause_s)
