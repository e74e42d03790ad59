import subprocess
import sys
import zipfile
from pathlib import Path

import waterworks
from helpers import stillwell

ROOT = Path(__file__).parents[2]
WITHOUT_TORCH = """
import sys
sys.path.insert(0, sys.argv.pop(1))
from importlib.machinery import PathFinder
find = PathFinder.find_spec
PathFinder.find_spec = lambda name, *rest: None if name in ("torch", "onnxscript") else find(name, *rest)
import stillwell.cli
assert stillwell.cli.__file__.startswith(sys.path[0])
stillwell.cli.main()
"""


def test_the_wheel_holds_all_that_learn_replay_and_the_page_need_and_works_without_torch(tmp_path):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(site := tmp_path / "site")
    assert {path.name for path in site.iterdir() if "dist-info" not in path.name} == {
        "stillwell",
        "stillwell_sim",
        "stillwell_training",
    }
    assert (site / "stillwell/outputs/page/page.js").exists()

    def run(*arguments):
        return subprocess.run(
            [sys.executable, "-c", WITHOUT_TORCH, site, *arguments], cwd=tmp_path, capture_output=True, text=True
        )

    stillwell("sim", "--seconds", 1, "--record", tmp_path / "run.csv")
    assert (
        "100 samples"
        in run("replay", site / "stillwell_sim/bundles/tanks", "run.csv", "--out", "out", "--report").stderr
    )
    waterworks.export(tmp_path / "history.csv", waterworks.history(500))
    assert "sensors are checked" in run("learn", "history.csv", "--out", "learned").stdout
    assert "its `train` extra" in run("train", "--plant", "tanks", "--out", "bundle").stderr
