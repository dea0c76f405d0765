"""leakgauge with its defaults, apart from the number of references.

peers.py runs this in a folder that holds the inputs.
"""

import json
import pickle
import sys
from pathlib import Path

from leakgauge import audit

if __name__ == "__main__":
    pipeline, train, holdout = pickle.loads(Path("raw.pkl").read_bytes())
    report = audit(pipeline, train, holdout, references=int(sys.argv[1]), quiet=True)
    report.save("report")
    metrics = report.to_dict()["findings"]["membership"]["metrics"]
    Path("metrics.json").write_text(json.dumps(metrics))
