"""Bad bundles, files, disks and signals get a message, and leave nothing half done."""

import hashlib
import io
import json
import resource
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import waterworks
from helpers import TANKS, eventually, refusal, stillwell
from live import STILLWELL
from shifts import Daemon
from stillwell.core.lies import DESCRIPTION
from stillwell.errors import BadInput
from stillwell.service.watch import Settings
from stillwell.storage.bundle import read_bundle
from stillwell.storage.detectors import load_detector
from stillwell.storage.register_map import RegisterMap
from stillwell_sim.attacks.kinds import Generator
from stillwell_training.commands.bundling import check_target


def with_file(bundle, folder, name, content):
    """A copy whose manifest vouches for the new file."""
    shutil.copytree(bundle, folder)
    (folder / name).write_bytes(content)
    manifest = json.loads((folder / "manifest.json").read_text())
    manifest["sha256"][name] = hashlib.sha256(content).hexdigest()
    (folder / "manifest.json").write_text(json.dumps(manifest))
    return folder


def network(outputs=6, fill=1.0, outside=None):
    weights = numpy_helper.from_array(np.full((DESCRIPTION, outputs), fill, np.float32), "weights")
    if outside:
        outside.write_bytes(weights.raw_data)
        onnx.external_data_helper.set_external_data(weights, outside.name)
        weights.ClearField("raw_data")
    given, found = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["k", None]) for name in "xy")
    graph = helper.make_graph([helper.make_node("MatMul", ["x", "weights"], ["y"])], "n", [given], [found], [weights])
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]).SerializeToString()


def test_every_network_is_tried_when_it_is_loaded_and_reads_no_other_file(tmp_path, town_bundle, monkeypatch):
    monkeypatch.chdir(tmp_path)
    load_detector(read_bundle(with_file(TANKS, tmp_path / "sound", "diagnoser.onnx", network())))
    cases = [
        ("diagnoser.onnx", network(outputs=2), "must give"),
        ("diagnoser.onnx", network(fill=np.nan), "finite numbers"),
        ("diagnoser.onnx", network(outside=tmp_path / "secret"), "in another file"),
        ("localizer.onnx", network(), "cannot be run"),
        ("localizer.onnx", b"rubbish", "cannot be run"),
    ]
    for number, (name, content, cause) in enumerate(cases):
        for bundle in (TANKS, town_bundle.folder):
            with pytest.raises(BadInput, match=f"{name} .*{cause}"):
                load_detector(read_bundle(with_file(bundle, tmp_path / f"{bundle.name}{number}", name, content)))
    with pytest.raises(ValueError, match=r"generator\.onnx cannot be run"):
        Generator.checked(read_bundle(TANKS).generator(), 7)


def test_a_malformed_history_is_a_message(tmp_path, town_bundle):
    np.savez(wrong := io.BytesIO(), tags=["a"], times=[1, 2], values=[[1]], resolution=[0], changes=[], seconds=1)
    np.savez(lacking := io.BytesIO(), tags=["a"])
    for number, content in enumerate((b"rubbish", wrong.getvalue(), lacking.getvalue())):
        folder = with_file(town_bundle.folder, tmp_path / str(number), "history.npz", content)
        assert "history.npz: " in refusal("compare", town_bundle.folder, folder)


@pytest.mark.parametrize(
    "arguments",
    [
        ("run", "/dev/zero"),
        ("learn", "/dev/zero", "--out", "bundle"),
        ("replay", TANKS, "/dev/zero", "--out", "result"),
        ("sim", "/dev/zero"),
        ("sim", "--network", "/dev/zero"),
    ],
)
def test_a_device_is_not_read(arguments, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "not a file" in refusal(*arguments)


def test_a_folder_in_place_of_an_outputs_name_is_a_message(tmp_path, town_bundle, monkeypatch):
    with Daemon(tmp_path, town_bundle.folder) as daemon:
        daemon.live(waterworks.town(20), 20)
    monkeypatch.chdir(tmp_path)
    for command in (
        ["archive", "site.toml", "--out"],
        ["health", "site.toml", "--out"],
        ["sim", "--seconds", 1, "--record"],
    ):
        for folder in (".", "..", "state"):
            assert "folder" in refusal(*command, folder)


@pytest.mark.parametrize("text", ["a = " + "[" * 5000, "a" + ".a" * 30_000 + " = 1", "a = " + "{a=" * 5000])
def test_a_site_file_that_is_nested_too_deeply_is_refused(tmp_path, text):
    (tmp_path / "site.toml").write_text(text)
    assert "nested too deeply" in refusal("run", tmp_path / "site.toml")


def test_more_sensors_than_registers_are_refused(town_bundle):
    names = tuple(f"s{k}" for k in range(3700))
    with pytest.raises(BadInput, match=r"publish\.modbus: 3,700 sensors do not fit"):
        RegisterMap().covering(replace(town_bundle.model, sensors=names, states=names))


def test_a_reload_that_fails_at_its_last_step_changes_nothing(tmp_path, town_bundle):
    values, street = waterworks.town(60), waterworks.TOWN.index("street")
    values[40:, street] += 1
    with Daemon(tmp_path, town_bundle.folder) as daemon:
        daemon.live(values, 50)
        daemon.edit(out_of_service=["street"])
        with pytest.raises(ZeroDivisionError):
            daemon.watch.reload(Settings(daemon.file), lambda: 1 / 0)
        assert (daemon.live(values, 51)[0].suspects, daemon.board.site.out_of_service) == (("street",), ())


def test_a_full_disk_is_a_message_and_leaves_nothing(tmp_path):
    assert stillwell("sim", "--seconds", 3, "--record", tmp_path / "run.csv").exit_code == 0
    before = set(tmp_path.iterdir())
    done = subprocess.run(
        [*STILLWELL, "replay", TANKS, tmp_path / "run.csv", "--out", tmp_path / "out"], text=True, capture_output=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000)),
    )  # fmt: skip
    assert "nothing was written: File too large" in done.stderr
    assert ("Traceback" in done.stderr, set(tmp_path.iterdir())) == (False, before)


def test_learning_that_is_stopped_or_killed_leaves_the_way_free(tmp_path):
    path, out = waterworks.export(tmp_path / "town.csv", waterworks.town(2000), waterworks.TOWN, 900), tmp_path / "out"
    out.mkdir()
    with subprocess.Popen([*STILLWELL, "learn", path, "--out", out], stdout=subprocess.DEVNULL) as learning:
        (scratch,) = eventually(lambda: list(out.iterdir()))
        learning.terminate()
    assert (learning.returncode, list(out.iterdir())) == (143, [])
    scratch.mkdir()  # as kill -9 leaves it
    check_target(out)


def test_the_daemon_its_pages_and_its_upkeep_need_no_polars(tmp_path, town_bundle):
    with Daemon(tmp_path, town_bundle.folder) as daemon:
        daemon.live(waterworks.town(2), 2)
    program = """if True:
        import sys
        sys.modules["polars"] = None
        import stillwell.service.daemon, stillwell.field.sparkplug, stillwell.commands.probe.command
        from stillwell.cli import main
        for arguments in (["maintenance", sys.argv[1], "street", "--for", "1h"], ["alarms", sys.argv[1]]):
            main(arguments, standalone_mode=False)
    """
    assert "maintenance" in subprocess.check_output([sys.executable, "-c", program, daemon.file], text=True)
