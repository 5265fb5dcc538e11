import gc
from importlib import import_module

GRID = {
    "datasets": ["ucm"],
    "corpora": ["news"],
    "encoders": ["resnet50"],
    "models": {"plain": ["nic"], "guided": ["sdrsic"]},
    "seeds": [0, 1],
}
ODD_NAME = "95 <b>&é.png"
HOSTILE = """</script><!--<script>document.title='broken'</script><img src=x onerror="alert(1)">&amp;{{7*7}}"""


def stage(name, *arguments):
    """Run a stage in this process."""
    module = import_module(f"stages.{name}")
    gc.enable()  # importing `stages` turns it off
    module.main(*arguments)
