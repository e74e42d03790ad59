"""A pure-Python MQTT broker for the demo, run as its own process. Not for production."""

import asyncio
import sys

from amqtt.broker import Broker


async def serve(address: str) -> None:
    anonymous = {"amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}}
    await Broker({"listeners": {"default": {"type": "tcp", "bind": address}}, "plugins": anonymous}).start()
    await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(serve(sys.argv[1]))
