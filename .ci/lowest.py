"""Print pip constraints that hold the core and the named extras to their lowest versions."""

import re
import sys
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
extras = [project["optional-dependencies"][name] for name in sys.argv[1:]]
for requirements in (project["dependencies"], *extras):
    for requirement in requirements:
        found = re.match(r"([\w.-]+)(?:\[.*\])?>=([\d.]+)", requirement)
        # Each build of PyTorch is gigabytes to download.
        if found and found[1] != "torch":
            print(f"{found[1]}=={found[2]}")
