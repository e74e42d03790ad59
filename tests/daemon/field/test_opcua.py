"""OPC UA, against asyncua's server with security on."""

import asyncio
import csv
import math
import time
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from asyncua import ua
from asyncua.server.internal_session import InternalSession
from cryptography import x509
from hypothesis import given
from hypothesis import strategies as st

from fieldwork import acquiring, site_and_model
from helpers import TANKS, stillwell
from plc import Plc
from stillwell.commands.probe.command import probe
from stillwell.commands.probe.lines import Offer
from stillwell.commands.probe.matching import match
from stillwell.config.peers import OpcServer
from stillwell.config.site import read_site
from stillwell.config.tags import OpcTag
from stillwell.core.values import Status
from stillwell.field import acquisition, opcua_credentials, opcua_subscription
from stillwell.field.opcua_credentials import Credentials
from stillwell.field.opcua_session import in_batches, node_id, node_text
from stillwell.field.opcua_subscription import NO_NUMBER, UNTIMELY, reading
from stillwell_sim.plants.tanks import tanks_model

OK, MISSING, FAULT, LOST, UNCERTAIN = Status


async def test_a_secure_subscription_through_qualities_an_expiry_a_restart_and_an_impostor(tmp_path, caplog):
    nodes = {"a": "ns=2;s=a", "b": "nsu=urn:plant;s=b", "gone": "ns=2;s=gone"}
    tags = {name: {"device": "plc", "node": node, "scale": 2} for name, node in nodes.items()}
    async with Plc(tmp_path) as plc, acquiring(tags, opcua={"plc": plc.keys}, state_dir=tmp_path) as samples:
        await samples.statuses(OK, OK, FAULT)
        assert any(sample.values[0] == 2 for sample in (await samples.more(20))[10:])  # held, by keep-alives alone
        for value, code, age_s, status in (
            (2, "UncertainLastUsableValue", 0, UNCERTAIN), (2, "BadSensorFailure", 0, FAULT),
            (3, "GoodLocalOverride", 0, OK), (4, "Good", 86_400, LOST), (2, "BadSensorFailure", 0, FAULT),
            (4, "Good", 86_400, LOST), (5, "Good", 0, OK),
        ):  # fmt: skip
            await plc.set("a", value, code, age_s, age_s)
            await samples.statuses(status, OK, FAULT)

        await plc.set("a", 4, age_s=3600)  # one old change is a backlog's, and no wrong clock
        await samples.statuses(LOST, OK, FAULT)
        await plc.set("a", 5)
        await samples.statuses(OK, OK, FAULT)
        await plc.server.bserver.clients[0].processor.session.close_session(True)
        await plc.set("a", 6)
        await samples.statuses(MISSING, MISSING, MISSING)
        await samples.until(lambda sample: sample.values[0] == 12)
        await plc.server.stop()
        (tmp_path / "plc.pem").unlink()
        async with plc:
            await samples.until(lambda _: "is not the pinned one" in caplog.text)
            assert samples[-1].status[0] != OK
            next((tmp_path / "opcua").glob("server-*")).unlink()
            await samples.statuses(OK, OK, FAULT)
    assert "gone: BadNodeIdUnknown" in caplog.text
    assert "s3cret" not in caplog.text
    assert (tmp_path / "opcua/stillwell.key").stat().st_mode & 0o077 == 0


async def test_probe_the_log_and_the_page_agree_on_what_is_live_and_why(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(opcua_subscription, "NODE_RETRY_S", 0.2)
    monkeypatch.setattr("stillwell.field.assembler.LEAST_SILENCE_S", 0.2)
    tags = {name: {"device": "plc", "node": f"ns=2;s={name}"} for name in "abcd"}
    async with Plc(tmp_path, "abcd") as plc:
        settings = {"opcua": {"plc": plc.keys}, "state_dir": tmp_path}

        async def agree(*causes):
            lines = []
            await probe(site_and_model(tags, **settings)[0], 1.5, lines.append)
            await samples.until(lambda _: all(each in str(samples.acquisition.faults()) for each in causes))
            assert all(each in "".join(lines) and each in caplog.text for each in causes), lines

        async def keep_changing():
            for value in range(2, 10**6):
                await plc.set("a", value, age_s=86_400)  # only its device's clock is wrong
                await plc.set("b", value, age_s=86_400, server_age_s=86_400)
                await asyncio.sleep(0.05)

        async with acquiring(tags, **settings) as samples:
            await samples.statuses(OK, OK, OK, OK)
            changing = asyncio.create_task(keep_changing())
            await plc.server.delete_nodes([plc.nodes["c"]])
            await plc.server.write_attribute_value(plc.nodes["d"].nodeid, ua.DataValue(ua.Variant([1.0, 2.0])))
            await samples.statuses(OK, LOST, FAULT, FAULT)
            await agree("the clock of a is over max_skew_s off", UNTIMELY, "BadNodeIdUnknown", NO_NUMBER)
            changing.cancel()
            await plc.area.add_variable("ns=2;s=c", "2:c", 1.0)
            for name in "abd":
                await plc.set(name, 1)
            for node, bad, good, cause in (
                (ua.ObjectIds.Server_ServerStatus_State, ua.Variant(3, ua.VariantType.Int32), 0, "is Suspended"),
                (ua.ObjectIds.Server_ServiceLevel, ua.Variant(1, ua.VariantType.Byte), 255, "ServiceLevel is 1"),
            ):
                await samples.statuses(OK, OK, OK, OK)
                await plc.tell(node, bad)
                await samples.statuses(LOST, LOST, LOST, LOST)
                await agree(cause)
                await plc.tell(node, ua.Variant(good, bad.VariantType))
            assert len(samples.acquisition.expiries()) == 2


async def test_a_slow_server_gets_its_time_and_its_sampling_is_told_and_a_wrong_password_rests(tmp_path, monkeypatch):
    tags, create = {"a": {"device": "plc", "node": "ns=2;s=a"}}, InternalSession.create_monitored_items

    async def slowly(*given):
        await asyncio.sleep(0.7)
        return [replace(each, RevisedSamplingInterval=5000) for each in await create(*given)]

    monkeypatch.setattr(InternalSession, "create_monitored_items", slowly)
    async with Plc(tmp_path) as plc:
        for keys, fault in (
            ({"timeout_s": 20}, "it samples a only every 5 s, which is slower than the period"),
            ({"timeout_s": 0.3}, "no answer"),
            ({"username": "guest"}, "so as not to lock the account"),
        ):
            async with acquiring(tags, opcua={"plc": plc.keys | keys}, state_dir=tmp_path) as samples:
                await samples.until(lambda _, fault=fault: fault in samples.acquisition.faults().get("plc", ""))
                logins = plc.logins
                await samples.more(25 * ("username" in keys))
        assert plc.logins == logins


def test_our_certificate_is_an_applications_that_starts_a_day_ago_and_announces_its_end(tmp_path, monkeypatch):
    server = OpcServer(url="opc.tcp://127.0.0.1")
    certificate = x509.load_der_x509_certificate((credentials := Credentials(server, tmp_path)).own()[1])
    assert not certificate.extensions.get_extension_for_class(x509.BasicConstraints).value.ca
    assert certificate.not_valid_before_utc < datetime.now(UTC) - timedelta(hours=23)
    assert credentials.warning() == ""
    monkeypatch.setattr(
        time, "time", lambda: certificate.not_valid_after_utc.timestamp() - opcua_credentials.WARNING_S + 1
    )
    assert "stillwell.der is valid only until 20" in credentials.warning()


async def test_probe_writes_a_tag_list_that_works_and_never_lowers_the_security(tmp_path):
    names = [f"Area1.{tag.lower()}.PV" for tag in tanks_model().tags]
    async with Plc(tmp_path, [*names, "Area2.L3"]) as plc:
        (site := tmp_path / "site.toml").write_text(
            f'name = "n"\nbundle = "{TANKS}"\ntag_list = "tags.csv"\n'
            f'opcua.plc = {{ url = "{plc.url}", username = "watcher", password_file = "password" }}'
        )
        path, lines = tmp_path / "tags.csv", []
        assert not await probe(read_site(site, path), 1, lines.append, path)
        assert "49 of 50 tags are matched" in lines[-1]
        assert [row[0] for row in csv.reader(path.read_text().splitlines()) if row[0][0] == "#"] == ["#L3", "#L3"]
        path.write_text(path.read_text().replace("#L3", "L3", 1))
        assert await probe(read_site(site), 1, lines.append)
        assert read_site(site).tags["P1_2"].node == "nsu=urn:plant;s=Area1.p1_2.PV"

        tags = {"a": {"device": "plc", "node": "ns=2;s=Area2.L3"}}
        for keys, cause in (({"security": "sign"}, "does not offer Sign "), ({"username": "guest"}, "AccessDenied")):
            wrong = site_and_model(tags, opcua={"plc": plc.keys | keys}, state_dir=tmp_path)[0]
            assert not await probe(wrong, 1, lines.append)
            assert cause in lines[-2]


def test_a_site_that_needs_the_extra_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setattr(acquisition, "find_spec", lambda _: None)
    (tmp_path / "site.toml").write_text(
        'name = "n"\nbundle = "b"\nopcua.p.url = "opc.tcp://127.0.0.1"\ntags.a = { device = "p", node = "i=1" }'
    )
    assert "pip install '.[opcua]'" in stillwell("probe", tmp_path / "site.toml").stderr


def test_a_name_matches_only_a_whole_ending():
    paths = ("Site/Tank11/Level", "Site/Tank1_1/Level", "Site/Tank1/Level", "Site/XL1", "PLC.L_1.Value")
    found = match(["Tank1_Level", "tank 1-1 level (m)", "L1", "Level"], [Offer((path,), {}) for path in paths])
    assert [[paths.index(offer.paths[0]) for offer in offers] for offers in found.values()] == [
        [2],
        [1],
        [4],
        [0, 1, 2],
    ]


async def test_calls_shrink_to_the_servers_limit():
    async def call(batch):
        if len(batch) > 70:
            raise ua.uaerrors.BadTooManyOperations
        return batch

    assert await in_batches(call, list(range(1200))) == list(range(1200))


@given(
    st.integers(0, 2**32 - 1) | st.text("ab;=. é", min_size=1) | st.uuids() | st.binary(min_size=1), st.integers(0, 2)
)
def test_a_node_is_found_again_when_its_namespace_has_moved(identifier, index):
    namespaces = ["urn:a", "urn:b;c", "urn:d%20e"]
    text = OpcTag(device="d", node=node_text(ua.NodeId(identifier, index), namespaces)).node
    assert node_id(text, namespaces[::-1]) == ua.NodeId(identifier, 2 - index)


@given(
    st.integers(0, 2**32 - 1), st.floats() | st.integers(-(2**63), 2**63 - 1) | st.text() | st.none() | st.just([1.0])
)
def test_only_a_good_status_with_a_number_gives_a_value(code, value):
    got, status, _ = reading(OpcTag(device="d", node="i=1"), ua.DataValue(ua.Variant(value), ua.StatusCode(code)))
    assert math.isfinite(got) == (status is OK)
    assert status is not OK or code < 2**30
    assert (status is UNCERTAIN) == (2**30 <= code < 2**31)
