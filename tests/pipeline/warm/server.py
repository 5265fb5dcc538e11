"""Runs commands in forks of a process that has imported the heavy libraries, which is most of a tiny stage's time.

sitecustomize.py is the client. DVC is patched only to spend less time on parsing, and the tests of signals and of
installing run without this server. A workspace that has its own copy of the project's code imports that anew.
"""

import gc
import json
import os
import pickle
import runpy
import socket
import socketserver
import sys
import traceback
from collections import OrderedDict
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from pathlib import Path
from pkgutil import walk_packages

import dvc.utils.strictyaml
from ruamel.yaml import YAML

PACKAGE = Path(__file__).resolve().parents[3] / "sdrsic"
PARSED = {}
LIBRARIES = "torch", "torch._dynamo", "torchvision", "spacy", "gensim", "pandas", "scipy.sparse", "h5py"
LIBRARIES += "matplotlib.figure", "transformers.models.dinov2.modeling_dinov2", "transformers.models.auto.modeling_auto"
LIBRARIES += "dvc.cli.parser", "dvc.repo.reproduce", "dvc.repo.index", "dvc.parsing", "dvc.fs", "dvc_data.index"
LIBRARIES += "dvc_data.hashfile.state", "scmrepo.git.backend.dulwich", "dulwich.porcelain", "pygit2", "networkx"
LIBRARIES += "typer", "pydantic.main", "rich.progress", "rich.table", "rasterio", "pyarrow.parquet", "jinja2", "dvclive"
LIBRARIES += "torch.distributed.run", "dvc.repo.experiments", "dvc.repo.status"


def parse_yaml(text, path, typ="safe", parse=dvc.utils.strictyaml.parse_yaml):
    """DVC parses params.yaml and its lock again for every stage. This parses each text once, and hands out copies."""
    if typ != "safe":
        return parse(text, path, typ)
    if text not in PARSED:
        PARSED[text] = pickle.dumps(parse(text, path))
    return pickle.loads(PARSED[text])


def quicken_dvc():
    """Patch DVC, and parse the pipeline and its expressions once for all the commands."""
    import_module("dvc.dvcfile").modify_yaml = modify_lock
    import_module("dvc.utils.serialize._yaml").parse_yaml = dvc.utils.strictyaml.parse_yaml = parse_yaml
    interpolate, pipeline = import_module("dvc.parsing.interpolate"), (PACKAGE.parent / "dvc.yaml").read_text()
    interpolate.parse_expr = cache(interpolate.parse_expr)
    parse_yaml(pipeline, "dvc.yaml")
    for match in interpolate.get_matches(pipeline):
        interpolate.get_expression(match)


@contextmanager
def modify_lock(path, fs=None):
    """After each stage DVC rewrites its lock with a parser that keeps comments, which takes half of its time."""
    yaml, file = YAML(typ="safe"), Path(path)
    yaml.default_flow_style, yaml.sort_base_mapping_type_on_output = False, False
    yaml.representer.ignore_aliases = lambda _: True
    yaml.representer.add_multi_representer(dict, lambda writer, value: writer.represent_dict(dict(value)))
    yaml.representer.add_representer(OrderedDict, lambda writer, value: writer.represent_dict(dict(value)))
    content = parse_yaml(file.read_text(), path) if file.exists() else {}
    yield content
    yaml.dump(content, file)
    file.write_bytes(file.read_bytes().replace(b": null\n", b":\n"))  # as DVC writes it


def run(module, arguments, cwd, env, path):
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    sys.argv[1:], sys.path[:] = arguments, [cwd, *path]
    is_copy = Path("sdrsic").exists() and Path("sdrsic").resolve() != PACKAGE
    for name in [name for name in sys.modules if name.partition(".")[0] == "sdrsic"]:
        if is_copy or name == module != "sdrsic":  # runpy warns of a module that is imported already
            del sys.modules[name]
    try:
        runpy.run_module(module, run_name="__main__", alter_sys=True)
    except SystemExit as stop:
        if isinstance(stop.code, str):
            print(stop.code, file=sys.stderr)
        return 1 if isinstance(stop.code, str) else stop.code or 0
    except Exception:
        traceback.print_exc()
        return 1
    return 0


class Handler(socketserver.StreamRequestHandler):
    def handle(self):
        for number, stream in enumerate(socket.recv_fds(self.request, 1, 3)[1]):
            os.dup2(stream, number)
        status = run(**json.loads(self.rfile.readline()))
        sys.stdout.flush()
        sys.stderr.flush()
        self.wfile.write(bytes([status]))


class Server(socketserver.ForkingMixIn, socketserver.UnixStreamServer):
    pass


if __name__ == "__main__":
    gc.disable()
    for name in LIBRARIES:
        import_module(name)
    for module in walk_packages([str(PACKAGE)], "sdrsic."):
        if not module.name.endswith("__main__"):
            import_module(module.name)
    quicken_dvc()
    gc.freeze()
    with Server(sys.argv[1], Handler) as server:
        print("ready", flush=True)
        server.serve_forever()
