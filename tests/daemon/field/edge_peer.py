"""A Sparkplug edge node made of pysparkplug. Each line on standard input is a value for `level`, or "quit"."""

import sys
import time

import pysparkplug as sp


def metric(name, kind, value):
    return sp.Metric(timestamp=sp.get_current_timestamp(), name=name, datatype=kind, value=value)


kinds = sp.DataType
numbers = {"i8": (kinds.INT8, -5), "i16": (kinds.INT16, -300), "i32": (kinds.INT32, -70_000), "i64": (kinds.INT64, -9)}
numbers |= {"u32": (kinds.UINT32, 2**32 - 1), "on": (kinds.BOOLEAN, True), "text": (kinds.STRING, "high")}
node = sp.EdgeNode("water", "edge", [metric(name, *each) for name, each in numbers.items()])
node.register(sp.Device("tank", [metric("level", kinds.FLOAT, 1.5)]))
node.connect("127.0.0.1", port=int(sys.argv[1]))
for line in sys.stdin:
    if line.strip() == "quit":
        node.disconnect()
        time.sleep(60)
    node.update_device("tank", [metric("level", kinds.FLOAT, float(line))])
