import importlib.util
import re
from pathlib import Path


def declared_kernels():
    folder = Path(importlib.util.find_spec("xpcluster_cupy").origin).parent / "kernels"
    source = "".join(path.read_text() for path in folder.glob("*.py"))
    return set(re.findall(r"^@kernel\(.*\)\ndef (\w+)", source, re.MULTILINE))
