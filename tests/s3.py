"""A real S3 server on loopback: SeaweedFS."""

import os
import shutil
import socket
import subprocess

import s3fs

from tests.serving import free_port, wait_for

S3_SECRET = "a-secret-for-tests"


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class S3Server:
    def __init__(self, folder):
        self._folder = folder
        self._ports = {
            f"{part}.port{kind}": free_port() for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")
        }
        self.environment = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self._ports['s3.port']}",
            "AWS_ACCESS_KEY_ID": "tests",
            "AWS_SECRET_ACCESS_KEY": S3_SECRET,
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        self.files = s3fs.S3FileSystem(
            key="tests", secret=S3_SECRET, endpoint_url=self.environment["AWS_ENDPOINT_URL"], use_listings_cache=False
        )

    def start(self):
        command = [shutil.which("weed"), "server", "-s3", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", f"-dir={self._folder}"]
        command += [f"-{name}={port}" for name, port in self._ports.items()]
        command += ["-volume.max=64", "-master.volumeSizeLimitMB=64", "-master.telemetry=false", "-s3.port.iceberg=0"]
        with (self._folder / "weed.log").open("a") as log:
            self._process = subprocess.Popen(
                command, cwd=self._folder, env=os.environ | self.environment, stdout=log, stderr=log
            )
        wait_for(lambda: self._process.poll() or is_listening(self._ports["s3.port"]))
        assert self._process.poll() is None, (self._folder / "weed.log").read_text()[-2000:]
        return self

    def kill(self):
        self._process.kill()
        self._process.wait()

    def tree(self, url):
        root = url.removeprefix("s3://")
        return {name.removeprefix(f"{root}/"): data for name, data in self.files.cat(self.files.find(root)).items()}
