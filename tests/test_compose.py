"""The Compose files as Compose resolves them, with each service run as a local process. No Docker engine is used."""

import json
import os
import re
import shutil
import subprocess
from fnmatch import fnmatch

import httpx
import pytest

from tests.serving import free_port, wait_for
from tests.support import BIN, ROOT, lacking

GPU, CPU = ["docker-compose.yml"], ["docker-compose.yml", "docker-compose.cpu.yml"]


def resolve(files, env_file=os.devnull):
    program = ["docker-compose"] if shutil.which("docker-compose") else ["docker", "compose"]
    if not shutil.which(program[0]) or subprocess.run([*program, "version"], capture_output=True).returncode:
        lacking("Docker Compose")
    command = [*program, "--env-file", env_file, *(f"--file={file}" for file in files), "--profile", "*"]
    command += ["config", "--format", "json"]
    environment = {name: os.environ[name] for name in ("PATH", "HOME")}
    return json.loads(subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, check=True).stdout)[
        "services"
    ]


@pytest.mark.parametrize("files", [GPU, CPU])
def test_the_builds_name_files_that_exist_and_the_services_are_confined(files):
    services = resolve(files)
    allowed = re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.MULTILINE)
    for service in services.values():
        dockerfile = (ROOT / service["build"]["context"] / service["build"]["dockerfile"]).read_text()
        copied = [
            source for line in re.findall(r"^COPY (.*)", dockerfile, re.MULTILINE) for source in line.split()[:-1]
        ]
        assert copied and all(
            (ROOT / source).exists() and any(fnmatch(source, one) for one in allowed) for source in copied
        )
        image = service["build"].get("args", {}).get("BASE_IMAGE") or re.search(r"BASE_IMAGE=(\S+)", dockerfile)[1]
        assert re.search(r":v?\d+\.\d+\.\d+", image)
        assert re.findall(r"^USER (.*)", dockerfile, re.MULTILINE)[-1] != "root"
        owned = re.search(r"--owner stillhouse (.*)", dockerfile)[1].split()
        assert all(volume["target"] in owned for volume in service["volumes"] if volume["type"] == "volume")
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", []))
        assert bool(service.get("deploy")) == (files == GPU)
    assert [name for name, service in services.items() if not service.get("profiles")] == ["trainer"]


def test_the_example_settings_are_all_used():
    names = re.findall(r"^#?([A-Z_]+)=", (ROOT / ".env.example").read_text(), re.MULTILINE)
    assert {*names, "PRECOMPUTE_OPTIONS", "TRAIN_OPTIONS"} == set(
        re.findall(r"\$\{([A-Z_]+)", (ROOT / "docker-compose.yml").read_text())
    )
    assert resolve(GPU, ".env.example")["teacher"]["environment"]["TEACHER"].startswith("meta-llama/")


class LocalService:
    """Volumes become folders, and the service's address a loopback port."""

    def __init__(self, service, volumes, port):
        self.service = service
        self._changes = {"0.0.0.0": "127.0.0.1", "8000": str(port), "$$": "$"}
        for volume in service["volumes"]:
            folder = volumes / volume["source"]  # a bind's source is absolute already
            folder.mkdir(exist_ok=True)
            self._changes[volume["target"]] = str(folder)

    def _local(self, text):
        return re.sub("|".join(map(re.escape, self._changes)), lambda found: self._changes[found[0]], text)

    def start(self, command, **options):
        own = {name: self._local(value) for name, value in self.service["environment"].items()}
        environment = os.environ | own | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
        return subprocess.Popen(list(map(self._local, command)), env=environment, text=True, **options)


def local_service(name, volumes, settings, port=None):
    (volumes / "env").write_text(settings)
    return LocalService(resolve(CPU, volumes / "env")[name], volumes, port)


def test_the_trainers_own_command_ends_with_a_scored_and_exported_model(teacher, tmp_path):
    options = "--synthetic 2 --set adapt.max_pairs=16 --set train.max_updates=5 --set train.beam=2"
    trainer = local_service("trainer", tmp_path, f"TEACHER={teacher}\nRUN_OPTIONS={options}\n")
    printed, _ = trainer.start(trainer.service["command"], stdout=subprocess.PIPE).communicate()
    assert "BLEU" in printed and "with beam 2" in (tmp_path / "runs" / "sample-export" / "README.md").read_text()


def test_the_options_of_an_earlier_release_are_not_ignored(teacher, tmp_path):
    trainer = local_service("trainer", tmp_path, f"TEACHER={teacher}\nTRAIN_OPTIONS=epochs=2\n")
    started = trainer.start(trainer.service["command"], stderr=subprocess.PIPE)
    assert "to RUN_OPTIONS" in started.communicate()[1] and started.returncode == 1


def test_the_teachers_own_command_becomes_healthy_and_asks_for_its_token(teacher, tmp_path):
    local = local_service("teacher", tmp_path, f"TEACHER={teacher}\n", port := free_port())
    kind, *check = local.service["healthcheck"]["test"]

    def is_healthy():
        assert serving.poll() is None
        return local.start(check, stderr=subprocess.DEVNULL).wait() == 0

    serving = local.start(local.service["command"])
    try:
        assert kind == "CMD" and wait_for(is_healthy)
        token, url = (tmp_path / "secrets" / "token").read_text().strip(), f"http://127.0.0.1:{port}/v1/jobs"
        assert (
            httpx.get(url).status_code == 401
            and httpx.get(url, headers={"Authorization": f"Bearer {token}"}).is_success
        )
    finally:
        serving.terminate()
        serving.wait(60)
