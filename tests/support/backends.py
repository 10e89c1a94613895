"""Real SeaweedFS, PostgreSQL and MLflow servers, each of which can be stopped and started again."""

import json
import os
import shutil
import socket
import subprocess
import threading
from contextlib import ExitStack, closing, contextmanager, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import boto3
import httpx
import psutil
import pytest

from support.commands import BIN, ROOT, environment, wait_for
from turncue_flows.compute.cluster import free_port

KEYS = {"AWS_ACCESS_KEY_ID": "turncue", "AWS_SECRET_ACCESS_KEY": "for-tests", "AWS_DEFAULT_REGION": "us-east-1"}


def program(name):
    found = shutil.which(name, path=os.pathsep.join([str(ROOT / ".tools/bin"), str(BIN), os.environ["PATH"]]))
    return found or pytest.skip(f"{name} is not installed; `make tools` needs micromamba, and promtool is Debian's")


def listens(host, port):
    with suppress(OSError), socket.create_connection((host, port), 1):
        return True
    return False


class Server:
    def __init__(self, command, log, is_up, **options):
        self._command, self.log, self._is_up, self._options = list(map(str, command)), log, is_up, options
        self._process = None

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()

    def start(self):
        with self.log.open("a") as log:
            self._process = subprocess.Popen(self._command, stdout=log, stderr=log, **self._options)
        try:
            wait_for(lambda: self._process.poll() is not None or self._is_up(), 180)
            assert self._process.poll() is None, self.log.read_text()[-3000:]
        except BaseException:
            self.kill()
            raise
        return self

    def kill(self):
        if self._process.poll() is None:
            parent = psutil.Process(self._process.pid)
            for process in (family := [parent, *parent.children(recursive=True)]):
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            self._process.wait()
            psutil.wait_procs(family, 2)


def s3_server(folder, host):
    """With one bucket, `turncue`. Its `env` reaches it, and so does its `client`."""
    folder.mkdir()
    keys = {"accessKey": KEYS["AWS_ACCESS_KEY_ID"], "secretKey": KEYS["AWS_SECRET_ACCESS_KEY"]}
    users = {"identities": [{"name": "tests", "credentials": [keys], "actions": ["Admin", "Read", "Write", "List"]}]}
    (folder / "users.json").write_text(json.dumps(users))
    ports = {
        f"{part}.port{kind}": free_port() for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")
    }
    command = [program("weed"), "server", "-s3", f"-dir={folder}", f"-ip={host}", f"-s3.config={folder}/users.json"]
    command += [f"-{name}={port}" for name, port in ports.items()]
    command += ["-s3.port.iceberg=0", "-master.telemetry=false", "-master.volumeSizeLimitMB=1024", "-volume.max=50"]
    url = f"http://{host}:{ports['s3.port']}"
    client = boto3.client("s3", "us-east-1", endpoint_url=url, **{name.lower(): KEYS[name] for name in list(KEYS)[:2]})

    def takes_files():
        with suppress(client.exceptions.ClientError):
            if listens(host, ports["s3.port"]):
                if not client.list_buckets()["Buckets"]:
                    client.create_bucket(Bucket="turncue")
                return client.put_object(Bucket="turncue", Key="up", Body=b"up")

    server = Server(command, folder / "log", takes_files, cwd=folder)
    server.env, server.client = KEYS | {"AWS_ENDPOINT_URL": url}, client
    return server


@contextmanager
def refusing_proxy(url, refuses):
    """Yields a URL that leads to `url`, except for the requests that `refuses(method, path)`."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if refuses(self.command, self.path):
                return self.send_error(403)
            with closing(HTTPConnection(url.removeprefix("http://"))) as upstream:
                upstream.request(self.command, self.path, body, dict(self.headers))
                reply = upstream.getresponse()
                content, headers = reply.read(), dict(reply.getheaders())
            headers.pop("Transfer-Encoding", None)
            self.send_response_only(reply.status)
            for name, value in ({"Content-Length": len(content)} | headers).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content)

        do_HEAD = do_PUT = do_POST = do_DELETE = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def _postgres(folder):
    # It refuses to run as root, and in a user namespace root can be anyone.
    as_user = ["unshare", "--map-user=1000", "--map-group=1000"] * (os.geteuid() == 0)
    subprocess.run([*as_user, program("initdb"), "-D", folder, "-U", "mlflow", "-N"], check=True, capture_output=True)
    port = free_port()
    command = [*as_user, program("postgres"), "-D", folder, "-h", "127.0.0.1", "-p", port, "-k", "", "-F"]
    is_ready = [program("pg_isready"), "-q", "-h", "127.0.0.1", "-p", str(port)]
    server = Server(command, folder / "log", lambda: not subprocess.run(is_ready).returncode)
    server.uri = f"postgresql://mlflow@127.0.0.1:{port}/postgres"
    return server


@contextmanager
def mlflow_server(folder, host, s3):
    """On PostgreSQL, with its artifacts in `s3`."""
    url = f"http://{host}:{(port := free_port())}"

    def is_up():
        with suppress(httpx.HTTPError):
            return httpx.get(f"{url}/health", trust_env=False).is_success

    with ExitStack() as stack:
        database = stack.enter_context(_postgres(folder / "postgres"))
        command = [BIN / "mlflow", "server", f"--host={host}", f"--port={port}", "--workers=1"]
        command += ["--artifacts-destination=s3://turncue/mlflow", f"--allowed-hosts={host}:{port}"]
        settings = {"MLFLOW_BACKEND_STORE_URI": database.uri, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
        env = environment(**s3.env, **settings, AWS_MAX_ATTEMPTS="1")
        server = stack.enter_context(Server(command, folder / "mlflow.log", is_up, env=env, cwd=folder))
        server.env = {"MLFLOW_TRACKING_URI": url}
        yield server


def without_proxies(env):
    return {name: value for name, value in env.items() if not name.lower().endswith("_proxy")}
