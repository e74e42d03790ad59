"""Real programs judge the Kubernetes and compose files. conda-forge has them all; docs/deploy.md names the packages."""

import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest
import yaml

from helpers import eventually, program
from stillwell.config.site import read_site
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


@pytest.fixture
def kubectl(tmp_path):
    """For an API server of its own, with no nodes."""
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
def test_docker_compose_takes_its_file():
    done = run("docker-compose", "--file", DEPLOY / "compose.yaml", "config", "--services")
    assert (done.returncode, done.stderr, len(done.stdout.split())) == (0, "", 6)
