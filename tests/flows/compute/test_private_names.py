"""We lean on names that Ray, DeepSpeed and DVC do not promise to keep. Most would fail silently if they went."""

import ast
import inspect
import re
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import pytest

from support.commands import ROOT

OWNERS = {"RAY": "ray", "DS": "deepspeed", "DVC": "dvc"}


def folder_of(package):
    return Path(find_spec(package).origin).parent


def source_of(module):
    """Read, since DeepSpeed takes seconds to import."""
    package, *inside = module.split(".")
    path = folder_of(package).joinpath(*inside)
    return (path / "__init__.py" if path.is_dir() else path.with_suffix(".py")).read_text()


@cache
def words_in(package):
    files = [*folder_of(package).rglob("*.py")]
    pattern = re.compile(rb"\b(?:RAY|DS|DVC)_\w+")
    return {word.decode() for file in files for word in pattern.findall(file.read_bytes())}


def test_every_environment_variable_that_we_set_is_still_read():
    from ray._raylet import __file__ as core

    from turncue_flows.serving.launch import _haproxy_environment

    ours = [file for top in ("flows", "k8s", "infra/images") for file in (ROOT / top).rglob("*") if file.is_file()]
    text = "".join(file.read_text(errors="ignore") for file in ours if file.suffix != ".pyc")
    # Those of HAProxy are put together from parts.
    names = set(re.findall(r"\b(?:RAY|DS|DVC)_\w+(?<!_)\b", text))
    names |= {name for name in _haproxy_environment("folder", 1) if name.startswith("RAY_")}
    assert {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "RAY_SERVE_HAPROXY_SOCKET_PATH", "DS_ACCELERATOR"} <= names
    compiled = Path(core).read_bytes()

    def is_read(name):
        prefix, _, setting = name.partition("_")
        # Ray's C++ settings are in lower case, and get their prefix when they are looked up.
        return setting.encode() in compiled if setting.islower() else name in words_in(OWNERS[prefix])

    assert [name for name in sorted(names) if not is_read(name)] == []


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_what_we_patch_in_ray_serve_is_still_there_and_still_used():
    """Found from our own source, so a new patch is covered too."""
    (file,) = (ROOT / "flows").rglob("ray_patches.py")
    checked = set()
    for patch in (node for node in ast.parse(file.read_text()).body if isinstance(node, ast.FunctionDef)):
        imported, nodes = {}, list(ast.walk(patch))
        for node in nodes:
            if isinstance(node, ast.ImportFrom) and node.module.startswith("ray"):
                exec(ast.unparse(node), imported)
        for node in nodes:
            if isinstance(node, ast.Attribute) and (owner := imported.get(getattr(node.value, "id", ""))):
                assert hasattr(owner, node.attr), f"{patch.name}: {node.attr} is gone"
                if isinstance(node.ctx, ast.Store):
                    uses = re.findall(rf"\b{node.attr}\b", inspect.getsource(inspect.getmodule(owner)))
                    assert len(uses) > 1, f"{patch.name}: nothing uses {node.attr} any more"
                checked.add(node.attr)
    assert {"add_port_to_grpc_server", "_stop_accepting_direct_ingress", "set_socket_reuse_port"} <= checked


@pytest.mark.parametrize(
    ("module", "text"),
    [
        # The embedded head. Without the first, it asks cloud metadata addresses where it is.
        ("ray.dashboard.modules.usage_stats.usage_stats_head", '"~/ray_bootstrap_config.yaml"'),
        ("ray._common.utils", '"ray_current_cluster"'),
        ("ray.scripts.scripts", '__name__ == "__main__"'),
        # Serving.
        ("ray._private.auto_init_hook", "if enable_auto_connect and"),
        ("ray.serve._private.replica", '"__serve_build_asgi_app__"'),
        ("ray.serve._private.replica", "self._direct_ingress_http_server ="),
        ("ray.serve._private.http_util", "enable_so_reuseport: bool"),
        ("ray.serve._private.haproxy", "def frontend_host(self)"),
        ("ray._private.ray_constants", "__RAY_WORKER_PROCESS_SETUP_HOOK_ENV_VAR"),
        # Shards.
        ("ray.data.context", "print_on_execution_start: bool"),
        ("ray.data.context", "enable_progress_bars: bool"),
        # Training.
        ("ray.train.torch.config", "def backend_cls(self)"),
        ("ray.train.torch.config", "def on_start(self, worker_group: BaseWorkerGroup, backend_config: TorchConfig)"),
        ("ray.train._internal.base_worker_group", "def execute(self"),
        ("ray.train.v2.api.exceptions", "self.worker_failures ="),
        ("deepspeed.comm.torch", "deepspeed.ops.__compatible_ops__.get(builder.NAME"),
        ("deepspeed.ops.op_builder.cpu.comm", 'NAME = "deepspeed_shm_comm"'),
        ("deepspeed.utils", "safe_get_full_fp32_param"),
        # Versioning, since DVC's only public API is for reading.
        ("dvc.repo", "from dvc.repo.add import add"),
        ("dvc.repo", "from dvc.repo.push import push"),
        ("dvc.repo", "from dvc.repo.pull import pull"),
        ("dvc.repo.add", "no_commit: bool"),
        ("dvc.config", "def edit(self"),
        ("dvc.config_schema", '"site_cache_dir"'),
        ("dvc.output", "self.hash_info ="),
        ("dvc.exceptions", "class DvcException"),
    ],
)
def test_a_private_name_is_still_there(module, text):
    assert text in source_of(module)
