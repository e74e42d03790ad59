"""Spoilt inputs for each parser that we wrote. Each must give a result or a clear error."""

import gzip
import json
import re
from contextlib import suppress
from pathlib import Path

import numpy as np
from pydantic import ValidationError

import waterworks
from fieldwork import Bench
from helpers import TANKS, run
from stillwell.commands.replay import replay
from stillwell.config.site import read_site
from stillwell.config.tag_list import read_field_tags, read_meanings
from stillwell.config.tags import ModbusTag
from stillwell.errors import BadInput
from stillwell.exports.options import Options
from stillwell.field.modbus import gateways
from stillwell.field.mqtt import MqttSource
from stillwell.field.sparkplug import KINDS, SparkplugSource
from stillwell.storage.bundle import read_bundle
from stillwell.storage.detectors import load_detector
from stillwell.storage.recording import Recording, parse_recording, recording_json
from stillwell.storage.register_map import RegisterMap, read_register_map
from stillwell.wire.registers import width
from stillwell.wire.sparkplug import COMPRESSED, Payload

ROOT = Path(__file__).parents[1]
NUMBERS = (
    "0",
    "-1",
    "1",
    "0.5",
    "255",
    "65536",
    "1e308",
    "-1e308",
    "1e999",
    "5e-324",
    "nan",
    "inf",
    "9" * 20,
    "9" * 5000,
)
TOKENS = [
    *(
        each.encode()
        for each in (*NUMBERS, "NaN", "null", "true", "[]", "{}", '""', "²", "٣", "\u00a0", "\ufeff", "..")
    ),
    *(bytes([each]) for each in b"\0\xff\n\r\t\"',;|=#.[]{}\\/ "),
    *(each * 3000 for each in (b"[", b'{"a":', b"a.", b",", b"\n", b'"')),
    *(b"\\u0000", b"\\ud800", b'"/dev/zero"', b"1979-05-27T07:32:00Z", b'"0001-01-01T00:00:00+23:59"'),
]
WORD = re.compile(rb'"[^"\n]{0,40}"|[-\w.+]{1,40}')


def spoilt(content, rng):
    """With a few bytes, words or lines changed, moved, repeated or dropped."""
    for _ in range(rng.choice((1, 1, 1, 2, 4))):
        start = rng.randrange(len(content) + 1)
        end, word = start + rng.choice((0, 1, 1, 8, 200)), WORD.search(content, start)
        start, end = word.span() if word and rng.random() < 0.6 else (start, end)
        other = WORD.search(content, rng.randrange(len(content) + 1))
        choices = rng.choice(TOKENS), other[0] if other else b"", rng.randbytes(1), b"", content[start:end] * 2
        content = content[:start] + rng.choices(choices, (5, 3, 1, 1, 1))[0] + content[end:]
    return content


def _is_sound(bench):
    assert all(isinstance(each, str) or np.isfinite(each) for each in bench.sample())


def _metric(rng, depth=0):
    choices = {
        "name": [b"a", b"b", b"T", b"bdSeq", b"Node Control/Rebirth", b"\xff", b"x" * 5000],
        "alias": [0, 1, 2, 2**64 - 1],
        "timestamp": [0, 1, 1_800_000_000_000, 2**64 - 1], "datatype": [0, 1, 4, 10, 19, 2**32 - 1],
        "is_null": [True], "is_historical": [True], "long_value": [0, 1, 2**64 - 1], "string_value": TOKENS,
        "double_value": [1.5, np.nan, np.inf, 1e308], "properties": [{"keys": [b"Quality"], "values": [{}]}],
    }  # fmt: skip
    metric = {
        key: rng.choice(values) for key, values in choices.items() if rng.random() < (0.7 if key == "name" else 0.3)
    }
    if depth < 20 and rng.random() < 0.3:
        metric["template_value"] = {"metrics": [_metric(rng, depth + 1) for _ in range(rng.randrange(4))]}
    return metric


def sparkplug(folder):
    places = {"a": ("g/n", "a"), "b": ("g/n/d", "b"), "member": ("g/n", "T/a")}
    bench = Bench(SparkplugSource, {tag: {"sparkplug": at, "metric": name} for tag, (at, name) in places.items()})

    def trial(rng):
        for _ in range(8):
            fields = {
                "seq": rng.choice((0, 1, 2, 3, 255, 2**64 - 1)),
                "timestamp": rng.choice((0, int(1000 * bench.wall))),
            }
            content = Payload(metrics=[_metric(rng) for _ in range(rng.randrange(4))], **fields).SerializeToString()
            if rng.random() < 0.1:
                content = Payload(uuid=COMPRESSED, body=gzip.compress(content)).SerializeToString()
            kind = rng.choice([*KINDS, "STATE"])
            topic = "spBv1.0/STATE/host" if kind == "STATE" else f"spBv1.0/g/{kind}/n" + "/d" * (kind[0] == "D")
            bench.hear(topic, spoilt(content, rng) if rng.random() < 0.4 else content)
        _is_sound(bench)

    return trial


def payloads(folder):
    stamped = {"topic": "t", "field": "v", "time_field": "time", "quality_field": "q"}
    picked = {"topic": "t", "field": "all.v", "where": {"id": 7}, "on_change": True, "time_field": "all.at"}
    bench = Bench(MqttSource, {"a": stamped, "b": picked, "c": {"topic": "t", "field": "all.0.v"}, "d": {"topic": "u"}})

    def trial(rng):
        every = [{"id": 7, "v": "2.5", "at": "2027-01-15T08:00:00Z"}, {"id": 8, "v": True}]
        document = {"id": rng.choice(["1", "2", "٣"]), "v": 1.5, "time": bench.wall, "q": 192, "all": every}
        bench.hear("t", spoilt(json.dumps(document).encode(), rng), rng.random() < 0.1)
        bench.hear("u", spoilt(b"21.5", rng))
        _is_sound(bench)

    return trial


def registers(folder):
    """A tag's place and coding, any words for it, and the stored map of the daemon's own."""
    stored = RegisterMap().covering(model := read_bundle(TANKS).model).model_dump_json().encode()
    tags = (
        b'{"device": "d", "modicon": "40001", "type": "float32", "order": "CDAB", "sentinels": [-9, 0.5], "scale": 2}',
        b'{"device": "d", "table": "input", "address": 9, "type": "int64", "sentinels": [65535], "max": 5}',
        b'{"device": "d", "table": "holding", "address": 9, "bit": 3, "sentinels": [1]}',
    )

    def trial(rng):
        with suppress(ValidationError):
            tag = ModbusTag.model_validate_json(spoilt(rng.choice(tags), rng))
            value, status = tag.read(
                [rng.choice((0, 0x7FF8, 0xFFFF, rng.randrange(65536))) for _ in range(width(tag.type))]
            )
            assert np.isfinite(value) == (not status)
        (folder / "registers.json").write_bytes(spoilt(stored, rng))
        with suppress(BadInput):
            read_register_map(folder).covering(model)

    return trial


def recordings(folder):
    """They are replayed too. The arrays' data is left as it is, or nearly every change would land in that."""
    cases, path = [], folder / "incident.json"
    for name, values in (("tanks", None), ("town", waterworks.town(30))):
        bundle = read_bundle(ROOT / "tests/released/second" / name)
        detector = load_detector(bundle)
        if values is None:
            content = gzip.decompress((ROOT / "tests/released/second/tanks-incident.json.gz").read_bytes())
        else:
            samples = [
                each.sample for each in run(detector, values[:, [waterworks.TOWN.index(x) for x in bundle.model.tags]])
            ]
            content = recording_json(
                Recording(bundle.sha256, detector.rule, bundle.model.tags, detector.snapshot(), samples[:3])
            )
        data = re.findall(rb'"[\w+/=]{60,}"', content := _shortened(content))
        path.write_bytes(content)  # once as it is, so that no trial waits for the kernels to compile
        replay(bundle, None, [path], folder / "out", Options(), False, None, lambda _: None)
        cases.append((bundle, re.sub(rb'"[\w+/=]{60,}"', b"@", content), data))

    def trial(rng):
        bundle, outline, data = rng.choice(cases)
        rest = iter(data)
        path.write_bytes(re.sub(b"@", lambda _: next(rest, b"0"), spoilt(outline, rng)))
        with suppress(BadInput):
            replay(bundle, None, [path], folder / "out", Options(), False, None, lambda _: None)

    return trial


def _shortened(content):
    """To its first three samples."""
    recording = parse_recording(content)
    return recording_json(recording._replace(samples=recording.samples[:3]))


def tag_list(folder):
    lists = (
        (ROOT / "deploy/compose/tags.csv").read_bytes()[:600],
        b"Tag;Role;Unit;Min;Max;Critical;Topic;Field;Where;Sentinels;Every_s\nL1;sensor;m;0;5,5;x;t;v;id=7;-1 9999;2\n",
        b'Title\n\nname,device,modicon,type,scale,bit,totalizer\n"F,1",rtu,40001,float32,"1,000.5",,yes\nS,rtu,40003,,,3,\n',
    )

    def trial(rng):
        (path := folder / "tags.csv").write_bytes(spoilt(rng.choice(lists), rng))
        for read in (read_meanings, read_field_tags):
            with suppress(BadInput):
                read(path)

    return trial


def site_file(folder):
    sites = [path.read_bytes() for path in sorted((ROOT / "deploy").rglob("site.toml"))]
    sites = [re.sub(rb"(?m)^ *#.*\n|  +#.*", b"", each) for each in sites]
    (folder / "tags.csv").write_bytes((ROOT / "deploy/compose/tags.csv").read_bytes())

    def trial(rng):
        (path := folder / "site.toml").write_bytes(spoilt(rng.choice(sites), rng))
        with suppress(BadInput):
            gateways(read_site(path))

    return trial


TARGETS = {each.__name__: each for each in (sparkplug, payloads, registers, recordings, tag_list, site_file)}
