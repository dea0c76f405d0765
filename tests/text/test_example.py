import runpy
from pathlib import Path

import pytest
from text import tiny

EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "text_defences.py"))


@pytest.mark.slow
def test_removing_duplicates_lowers_the_exposure_of_a_repeated_secret(base, tmp_path):
    options = {"per_count": 2, "controls": 2, "format": "###", "context": "{name} code is {secret}"}
    planted = tiny.planted(tiny.notes(30, 1), repeats="32", out=tmp_path, **options)
    table = EXAMPLE["compare"](
        planted, tiny.notes(30, 2), tmp_path, base, epochs=8, learning_rate=0.01, jobs=1
    )
    assert table.exposure["plain"] == pytest.approx(9.97, abs=0.01)
    assert table.exposure["deduplicated"] < 9
    assert '"guarantee"' in (tmp_path / "private/report.json").read_text()
