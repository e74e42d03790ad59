"""Real programs judge the Kubernetes and compose files. conda-forge has them all; docs/deploy.md names the packages."""

import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest
import yaml

from helpers import TANKS, eventually, program
from stillwell.config.site import read_site
from stillwell.storage.bundle import read_bundle
from stillwell.storage.detectors import load_detector
from stillwell_sim.bench.children import free_address

DEPLOY = Path(__file__).parents[2] / "deploy"
SITE = DEPLOY / "kubernetes/north-works"


def run(name, *arguments, **more):
    return subprocess.run([program(name), *map(str, arguments)], capture_output=True, text=True, **more)


def test_the_sites_policy_allows_just_its_sources():
    site, (patch,) = read_site(SITE / "site.toml"), yaml.safe_load((SITE / "kustomization.yaml").read_text())["patches"]
    rules = [each["value"] for each in yaml.safe_load(patch["patch"])]
    allowed = {(rule["to"][0]["ipBlock"]["cidr"], rule["ports"][0]["port"]) for rule in rules}
    assert allowed == {(f"{peer.host}/32", peer.port) for peer in (*site.modbus.values(), site.mqtt.address)}


def test_a_sites_image_has_all_that_the_daemon_needs_and_no_reading(tmp_path, town_bundle):
    *patterns, _ = (SITE / "Dockerfile").read_text().rpartition("COPY --chown=10001")[2].split()
    for bundle in (TANKS, town_bundle.folder):
        (image := tmp_path / bundle.name).mkdir()
        for path in (path for pattern in patterns for path in bundle.glob(pattern.removeprefix("bundle/"))):
            shutil.copy(path, image)
        assert not {"history.npz", "report.html"} & {path.name for path in image.iterdir()}
        assert load_detector(read_bundle(image)).model.tags


@pytest.fixture
def kubectl(tmp_path):
    """For an API server of its own, with no nodes, so that no pod is ever ready."""
    client, peer, server = free_address(), free_address(), free_address()
    run("openssl", "genrsa", "-out", key := tmp_path / "accounts.key", "2048")
    (tmp_path / "tokens.csv").write_text("token,admin,1,system:masters")
    commands = {
        "etcd": f"data-dir={tmp_path}/etcd listen-client-urls=http://{client} advertise-client-urls=http://{client} "
        f"listen-peer-urls=http://{peer}",
        "kube-apiserver": f"etcd-servers=http://{client} cert-dir={tmp_path} token-auth-file={tmp_path}/tokens.csv "
        f"bind-address={server.host} secure-port={server.port} advertise-address=192.0.2.1 "
        "endpoint-reconciler-type=none service-cluster-ip-range=10.0.0.0/24 service-account-issuer=test "
        f"service-account-key-file={key} service-account-signing-key-file={key}",
    }
    options = f"--server=https://{server}", "--token=token", f"--certificate-authority={tmp_path}/apiserver.crt"

    def ask(*arguments, **more):
        return run("kubectl", *options, f"--cache-dir={tmp_path}/cache", "--kubeconfig=/dev/null", *arguments, **more)

    with ExitStack() as stack:
        for name, flags in commands.items():
            command = [program(name), *(f"--{flag}" for flag in flags.split())]
            stack.callback(stack.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL)).kill)
        eventually(lambda: ask("get", "--raw=/readyz").stdout == "ok", 90)
        cluster = {"server": f"https://{server}", "certificate-authority": f"{tmp_path}/apiserver.crt"}
        parts = {"cluster": cluster, "user": {"token": "token"}, "context": {"cluster": "it", "user": "it"}}
        config = {f"{kind}s": [{"name": "it", kind: part}] for kind, part in parts.items()} | {"current-context": "it"}
        (tmp_path / "kubeconfig").write_text(yaml.safe_dump(config))
        flags = "--secure-port=0", "--leader-elect=false", "--controllers=statefulset,serviceaccount"
        command = [program("kube-controller-manager"), f"--kubeconfig={tmp_path}/kubeconfig", *flags]
        stack.callback(stack.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL)).kill)
        yield ask


@pytest.mark.slow
def test_an_api_server_takes_a_site_under_the_restricted_policy(kubectl):
    assert not kubectl("create", "namespace", "stillwell").returncode
    assert not kubectl("label", "namespace", "stillwell", "pod-security.kubernetes.io/warn=restricted").returncode
    text, apply = run("kustomize", "build", SITE).stdout, ("apply", "--validate=strict", "--warnings-as-errors", "-f-")
    done = kubectl(*apply, input=text)
    assert (done.returncode, done.stdout.count("created")) == (0, 4), done.stderr
    kinds = {each["kind"]: each for each in yaml.safe_load_all(text)}
    pod = kinds["StatefulSet"]["spec"]["template"]
    assert kinds["NetworkPolicy"]["spec"]["podSelector"]["matchLabels"] == pod["metadata"]["labels"]
    assert kinds["Service"]["spec"]["selector"] == pod["metadata"]["labels"]
    assert pod["spec"]["volumes"][0]["configMap"]["name"] == kinds["ConfigMap"]["metadata"]["name"]
    for right, wrong in (("livenessProbe", "livelinessProbe"), ("runAsNonRoot: true", "runAsNonRoot: false")):
        assert kubectl(*apply, input=text.replace(right, wrong)).returncode


@pytest.mark.slow
def test_mending_a_site_file_replaces_a_pod_that_never_became_ready(kubectl, tmp_path):
    site = shutil.copytree(SITE.parent, tmp_path / "kubernetes") / SITE.name
    assert not kubectl("create", "namespace", "stillwell").returncode

    def mounted():
        return kubectl("get", "pods", "-n", "stillwell", "-o", "jsonpath={..configMap.name}").stdout.split()[:1]

    def applied():
        text = run("kustomize", "build", site).stdout
        assert not kubectl("apply", "-f-", input=text).returncode
        return [each["metadata"]["name"] for each in yaml.safe_load_all(text) if each["kind"] == "ConfigMap"]

    sound = (site / "site.toml").read_text()
    for text in (sound + "not TOML", sound):
        (site / "site.toml").write_text(text)
        eventually(lambda wanted=applied(): mounted() == wanted, 60)  # noqa: B008


@pytest.mark.slow
def test_docker_compose_takes_its_file():
    done = run("docker-compose", "--file", DEPLOY / "compose.yaml", "config", "--services")
    assert (done.returncode, done.stderr, len(done.stdout.split())) == (0, "", 6)
