"""Setting torch up, and its networks as ONNX files that are checked against it."""

import logging
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
import torch

from stillwell.storage.networks import open_session


def prepare_torch(seed: int) -> None:
    torch.manual_seed(seed)
    torch.set_flush_denormal(True)  # decayed weights would otherwise halve the speed
    torch.set_num_threads(1)  # the networks are too small to gain from more, and other processes need the cores


def export(network: torch.nn.Module, example: dict[str, torch.Tensor], free: Mapping[str, tuple[int, ...]]) -> bytes:
    """`example` names the inputs, and `free` their axes of one common, free length.

    Raises if onnxruntime and torch disagree on the example.
    """
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    arguments = tuple(example.values())
    batch = torch.export.Dim("batch")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the exporter's notes on its own internals
        program = torch.onnx.export(
            network.eval(),
            arguments,
            input_names=list(example),
            dynamic_shapes=[dict.fromkeys(free[name], batch) for name in example],
            external_data=False,
            optimize=False,  # keeps the weights' names, for `import_weights`; onnxruntime optimizes on loading
            verbose=False,
        )
    assert program is not None
    proto = program.model_proto
    _strip(proto)
    content: bytes = proto.SerializeToString()
    (exported,) = open_session(content).run(None, {name: x.numpy() for name, x in example.items()})
    with torch.no_grad():
        expected = network(*arguments).numpy()
    if not np.allclose(exported, expected, rtol=1e-3, atol=1e-4 * np.abs(expected).max()):
        raise RuntimeError("the exported network disagrees with torch")
    return content


def import_weights(network: torch.nn.Module, content: bytes) -> None:
    stored = onnx.load_from_string(content).graph.initializer
    weights = {each.name: torch.tensor(onnx.numpy_helper.to_array(each)) for each in stored}
    network.load_state_dict({name: weights[name] for name in network.state_dict()})


def _strip(proto: Any) -> None:
    """The exporter records the source paths of the machine that trained."""
    graph = proto.graph
    for part in (proto, graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer):
        part.ClearField("metadata_props")
        part.ClearField("doc_string")
