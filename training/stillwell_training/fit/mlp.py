"""The localizer of a learned plant: one small MLP, trained with no torch, and written as an ONNX graph."""

import warnings
from collections.abc import Sequence

import numpy as np
import onnx
from onnx import helper, numpy_helper
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier

from stillwell.detectors.learned.features import FEATURES
from stillwell.detectors.learned.memory import Singles
from stillwell_sim.plants.plant import Random
from stillwell_training.lessons.examples import GRAIN, Examples

HIDDEN = (96, 32)
BATCH, ROUND = 512, 100_000  # examples in a step, and between changes of the learning rate
JITTER = 0.1  # the sd of the noise on each feature, so that it cannot learn a history by heart
DECAY = 0.02  # of the weights, as scikit-learn's alpha
Layers = list[Singles]  # each layer's weights, and then each one's biases


def train(
    start: Layers | None, sets: Sequence[tuple[Examples, float]], count: float, rate: float, rng: Random
) -> Layers:
    """On so many examples, drawn from each set in its share. The learning rate falls from `rate` to nothing."""
    features, *hidden = [len(each) for each in start[: len(start) // 2]] if start else (FEATURES, *HIDDEN)
    network = MLPClassifier(hidden, alpha=DECAY, batch_size=BATCH, max_iter=1, shuffle=False, warm_start=True)
    network.set_params(random_state=int(rng.integers(2**32)), n_iter_no_change=10**6)
    noise = JITTER * rng.standard_normal(1_000_003, np.float32)
    rounds = max(round(count / ROUND), 4)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # each call is one pass
        network.fit(np.zeros((BATCH, features), np.float32), np.arange(BATCH) % 2 == 0)
        if start:
            network.coefs_ = [each.copy() for each in start[: len(hidden) + 1]]
            network.intercepts_ = [each.copy() for each in start[len(hidden) + 1 :]]
        for done in range(rounds):
            drawn = Examples.joined(
                [
                    each.taken(rng.integers(len(each.lying), size=int(share * count / rounds) + 1))
                    for each, share in sets
                ]
            )
            drawn = drawn.taken(rng.permutation(len(drawn.lying)))
            network.set_params(learning_rate_init=rate * (1 - done / rounds))
            network.fit(
                drawn.features * GRAIN + np.resize(np.roll(noise, done), drawn.features.shape),
                drawn.lying,
                drawn.weights,
            )
    return [np.where(np.abs(each) < 1e-12, 0, each) for each in (*network.coefs_, *network.intercepts_)]


def graph_of(layers: Layers) -> bytes:
    """It takes (samples, features, tags), and gives the log-odds of a lie as (samples, 1, tags)."""
    depth, nodes, tensors, last = len(layers) // 2, [], [], "features"
    for k, (weights, biases) in enumerate(zip(layers[:depth], layers[depth:], strict=True)):
        tensors += [
            numpy_helper.from_array(weights.T, f"weights{k}"),
            numpy_helper.from_array(biases[:, None], f"biases{k}"),
        ]
        nodes.append(helper.make_node("MatMul", [f"weights{k}", last], [f"product{k}"]))
        nodes.append(helper.make_node("Add", [f"product{k}", f"biases{k}"], [last := f"sum{k}"]))
        if k < depth - 1:
            nodes.append(helper.make_node("Relu", [last], [last := f"hidden{k}"]))
    given = helper.make_tensor_value_info("features", onnx.TensorProto.FLOAT, ["samples", len(layers[0]), "tags"])
    found = helper.make_tensor_value_info(last, onnx.TensorProto.FLOAT, ["samples", 1, "tags"])
    graph = helper.make_graph(nodes, "localizer", [given], [found], tensors)
    content: bytes = helper.make_model(
        graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]
    ).SerializeToString()
    return content


def layers_of(content: bytes) -> Layers:
    stored = [numpy_helper.to_array(each) for each in onnx.load_from_string(content).graph.initializer]
    return [np.ascontiguousarray(each.T) for each in stored[::2]] + [each[:, 0] for each in stored[1::2]]


def log_odds(layers: Layers, examples: Examples) -> Singles:
    values, depth = examples.features * GRAIN, len(layers) // 2
    for k in range(depth):
        values = (np.maximum(values, 0) if k else values) @ layers[k] + layers[depth + k]
    return values[:, 0]
