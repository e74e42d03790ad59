"""What each output shows of a board."""

import asyncio
import io
import math
import threading
import time
from collections import Counter
from contextlib import closing
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from prometheus_client import generate_latest

from helpers import judge, tanks_run
from stillwell.core.advice import Advice, Advisor, Policy
from stillwell.outputs import http
from stillwell.outputs.archive import Archive
from stillwell.outputs.board import Board
from stillwell.outputs.hmi import HmiRegisters
from stillwell.outputs.journal import Journal
from stillwell.outputs.metrics import registry_for
from stillwell.outputs.view import view
from stillwell.storage.register_map import RegisterMap, read_register_map, write_csv
from stillwell.wire.registers import decode
from stillwell_sim.bench.children import free_address
from stillwell_sim.field.layout import built_in_site


@pytest.fixture
def board(bundle, detector, tmp_path):
    source = SimpleNamespace(overdue_s=lambda: 0, dropped=Counter, skews=dict, faults=dict, expiries=dict)
    addresses = RegisterMap().covering(bundle.model)
    board = Board(
        built_in_site("test", bundle.model, "modbus"),
        bundle,
        source,
        Journal(tmp_path, 1e6),
        Archive(tmp_path, 1, 20),
        addresses,
    )
    _, values = tanks_run(300)
    values[150:, 0] += 0.2
    for verdict in judge(detector, values):
        board.post(verdict, 0)
    return board


def test_a_stuck_loop_shows_no_old_value_and_keeps_its_alarms(board):
    registers = HmiRegisters(board)
    words = registers.read(0, 106)
    assert words[1:4] == [0, 1, 1]
    assert decode(words[100:102], "float32") == pytest.approx(board.latest.estimate[0])
    assert "stillwell_estimate{" in generate_latest(registry_for(board)).decode()

    board.source.overdue_s = lambda: 60
    time.sleep(0.11)  # a live heartbeat would have moved
    stuck, metrics = registers.read(0, 106), generate_latest(registry_for(board)).decode()
    assert stuck[:4] == [words[0], 2, 1, 1]
    assert math.isnan(decode(stuck[100:102], "float32"))
    assert "stillwell_estimate{" not in metrics
    assert "stillwell_healthy 0.0" in metrics
    assert 'stillwell_sensor_suspect{sensor="L1"} 1.0' in metrics
    assert not view(board, [])["healthy"]


def test_a_new_policy_advises_before_the_next_sample(board):
    assert board.advice is None
    board.advise_by(Advisor(Policy(Advice.PRIMARY, Advice.PRIMARY, 0), 1))
    assert board.advice is Advice.PRIMARY
    board.source.overdue_s = lambda: 60
    time.sleep(0.11)  # a live heartbeat would have moved
    assert board.advice is Advice.FALLBACK


def test_addresses_stay_put_when_the_model_changes(bundle, tmp_path):
    def addresses(model):
        read_register_map(tmp_path).covering(model).save(tmp_path)
        write_csv(read_register_map(tmp_path), model, text := io.StringIO())
        return {row.split(",")[2]: row.split(",")[0] for row in text.getvalue().splitlines()[1:]}

    model = bundle.model
    before = addresses(model)
    after = addresses(replace(model, states=("new", *model.states[::-1]), sensors=("extra", *model.sensors[2:])))
    assert after.items() > before.items()
    assert len(set(after.values())) == len(after)


def test_one_missed_sample_leaves_the_page_steady_and_a_set_aside_sensor_has_a_margin(board, detector):
    def trusts():
        return [(tag["name"], tag["trust"], tag["measured"] is None) for tag in view(board, [])["tags"]]

    before, first = trusts(), view(board, [])["tags"][0]
    assert (first["name"], 0 < first["margin"] < 0.1, 0.3 < first["expected"] < 0.7) == ("L1", True, True)
    (missed,) = judge(detector, np.full((1, len(board.model.tags)), np.nan), start=300)
    board.post(missed, 0)
    assert trusts() == before


async def test_pages_whose_clients_have_gone_are_not_built(board, monkeypatch):
    built, may_go_on, address = [], threading.Event(), free_address()

    def page(_board, number, _saved):
        built.append(number)
        return str(may_go_on.wait(30))

    async def ask(path):
        reader, writer = await asyncio.open_connection(*address)
        writer.write(f"GET {path} HTTP/1.0\r\n\r\n".encode())
        return reader, writer

    async def answer(path):
        reader, writer = await ask(path)
        with closing(writer):
            return await reader.read()

    monkeypatch.setattr(http, "incident_page", page)
    async with http.serve_http(address, board):
        clients = [await ask(f"/incident/{number}") for number in range(1, 30)]
        assert await answer("/healthz")  # by when they have all been heard
        for _, writer in clients:
            writer.close()
        for _ in range(3):
            assert await answer("/healthz")
        may_go_on.set()
        assert (await answer("/incident/99")).endswith(b"True")
    assert built == [1, 99]
