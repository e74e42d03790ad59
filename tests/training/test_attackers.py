import numpy as np
import pytest
import torch

from helpers import columns, judge, tanks_run
from stillwell.core.model import HORIZON
from stillwell.core.values import AlarmKind, Lie
from stillwell.detectors.given.features import SIGNED
from stillwell_sim.attacks.kinds import Generator
from stillwell_training.experiments.attackers import Arsenal, Attacker
from stillwell_training.lessons.physics import Discriminator, WindowObserver
from stillwell_training.lessons.sources import Run
from stillwell_training.networks.codings import (
    CLASSES,
    LEAST_DISTANCE,
    Recipe,
    assign,
    design_codebook,
    distances,
    fibonacci_centres,
    perturb,
    train_classifier,
)
from stillwell_training.networks.diagnoser import KINDS, forge
from stillwell_training.networks.generator import measure_generator


def test_definition_1_is_what_an_attack_does_to_the_observer(bundle):
    model, rng = bundle.model, np.random.default_rng(0)
    physics, attack = Discriminator.of(model), 0.01 * rng.standard_normal((HORIZON, 40))
    error, residual = WindowObserver(model).estimate(attack, np.zeros((HORIZON, 10)), np.ones(40, bool))
    assert physics.harm(attack) == pytest.approx(abs((model.B @ model.gain @ error).sum()), rel=0.05)
    assert physics.residual(attack) * physics.unit.mean() == pytest.approx(residual, rel=0.02)


def test_the_shipped_generator_is_stealthy_harmful_and_varied(bundle):
    figures = measure_generator(
        Generator(bundle.generator()), Discriminator.of(bundle.model), 100, np.random.default_rng(5)
    )
    assert figures["successful_sliding"] > 0.9
    assert figures["variety"] > 0.3


@pytest.fixture(scope="module")
def armed(bundle):
    arsenal = Arsenal(bundle.model, bundle.networks, 100, 400)
    return (
        arsenal,
        arsenal.effects(np.array(columns(bundle.model, "L1 L2 L3 P1_2 P3_5 P2_6"))),
        Run(tanks_run(400)[1], np.zeros(50)),
    )


def test_the_surrogate_follows_the_real_detector(armed, detector):
    arsenal, effects, run = armed
    z = arsenal.plan(Attacker.PLAIN, effects, 0.005, run, np.random.default_rng(0))
    attacked = arsenal.apply(effects, z, run)
    seen = [2 * arsenal._seen(each)[0][..., :SIGNED].sinh().numpy() for each in (run, attacked)]
    assert seen[1] - seen[0] == pytest.approx(np.tensordot(z, effects.signed, 1), abs=0.5)
    levels = []
    for each in (run, attacked):
        detector.restart()
        levels.append(np.mean([verdict.unprotected.sum() for verdict in judge(detector, each.values)[-75:]]))
    assert levels[1] - levels[0] == pytest.approx(0.005, rel=0.05)


@pytest.mark.slow
def test_knowing_the_model_lowers_the_evidence_and_masking_lowers_the_suspicion(armed):
    arsenal, effects, run = armed
    plans = {attacker: arsenal.plan(attacker, effects, 0.02, run, np.random.default_rng(0)) for attacker in Attacker}
    evidence = {attacker: z @ effects.evidence @ z for attacker, z in plans.items()}
    trust = {
        attacker: arsenal._network(*arsenal._seen(arsenal.apply(effects, z, run))).min()
        for attacker, z in plans.items()
    }
    assert [effects.harm_of(z) for z in plans.values()] == pytest.approx([0.02] * 4)
    assert evidence[Attacker.MODEL_AWARE] < evidence[Attacker.PLAIN] / 2
    assert trust[Attacker.MASKED_PLAIN] > trust[Attacker.PLAIN]


def test_lies_too_small_to_pin_on_any_sensor_still_add_up(detector):
    _, values = tanks_run(900, 1)
    values[200:, :40] += 0.0015 * np.random.default_rng(1).choice([-1, 1], 40)
    assert [alarm.kind for alarm in judge(detector, values)[-1].alarms] == [AlarmKind.PROCESS_MISMATCH]


@pytest.mark.parametrize("lie", KINDS)
def test_the_alarm_says_what_kind_of_lie(detector, lie):
    _, values = tanks_run(900, 2)
    rng = np.random.default_rng(3)
    while np.std((forged := forge(lie, values[:, 3], 400, 0.03, rng)) - values[:, 3]) < 0.02:
        pass
    values[:, 3] = forged
    assert [alarm.lies for verdict in judge(detector, values) for alarm in verdict.alarms][-1] == (Lie(lie),)


@pytest.mark.parametrize("seed", range(4))
def test_a_codebook_keeps_the_talks_rules_and_parts_the_confused_classes(seed):
    codebook, confusion = design_codebook(np.random.default_rng(seed)), np.zeros((CLASSES, CLASSES))
    apart = distances(codebook)[np.triu_indices(CLASSES, 1)]
    assert LEAST_DISTANCE <= apart.min() < apart.max()
    assert np.ptp(codebook, axis=0).all()
    confusion[1, 4] = 1
    assert distances(assign(codebook, confusion))[1, 4] > apart.min()


def test_class_centres_are_spread_over_the_sphere():
    centres = fibonacci_centres(CLASSES)
    assert np.linalg.norm(centres, axis=1) == pytest.approx(1)
    assert (centres @ centres.T - np.eye(CLASSES)).max() < 0.5


@pytest.mark.parametrize("recipe", [Recipe(), Recipe(eecoc=True, nnec=True, adversarial=True)], ids=str)
def test_each_coding_learns_and_an_attack_keeps_to_its_reach(recipe):
    torch.manual_seed(0)
    classes = torch.arange(600) % CLASSES
    x = torch.eye(28)[classes] + 0.15 * torch.randn(600, 28)
    network = train_classifier(recipe, x, classes, 80, np.random.default_rng(0))
    moved = perturb(network, x, classes, 5, margin=True)
    right = [float((network(each).argmax(dim=1) == classes).float().mean()) for each in (x, moved)]
    assert right[0] > 0.95
    assert right[1] < right[0]
    assert (moved - x).abs().max() == pytest.approx(0.1, abs=1e-5)
