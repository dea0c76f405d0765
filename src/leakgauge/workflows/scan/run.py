"""A scan from the table to the report's data."""

import os
from pathlib import Path

from pydantic import JsonValue

from leakgauge.core.files import sha256_of
from leakgauge.core.findings import ReportData
from leakgauge.core.progress import Step
from leakgauge.core.provenance import environment
from leakgauge.data.tables import ReadOptions
from leakgauge.workflows.scan import cleaning, fields, written
from leakgauge.workflows.scan.anonymity import anonymity
from leakgauge.workflows.scan.settings import Settings
from leakgauge.workflows.scan.source import load
from leakgauge.workflows.scan.survey import survey


def run_scan(source: object, options: ReadOptions, settings: Settings) -> ReportData:
    table = load(source, options)
    found = survey(table, options, settings)
    settings.progress(Step("Counting groups"))
    findings = {
        "fields": fields.fields(found, settings, sheet_named=options.sheet is not None),
        "anonymity": anonymity(found, settings),
    }
    warnings = list(fields.cautions(found))
    provenance: dict[str, JsonValue] = {
        **environment(["pyarrow"]),
        "settings": {
            "quasi": list(found.quasi),
            "sensitive": list(found.sensitive),
            "allow": list(found.allow),
            "drop": list(found.drop),
            "person": found.person,
            "k": settings.k,
        },
        "data": {
            "source": table.name,
            "encoding": table.encoding.name if table.encoding else None,
            "records": len(table),
            "people": None if found.people is None else int(found.people.max()) + 1,
            "columns": len(table.columns),
            "sha256": sha256_of(Path(source)) if isinstance(source, str | os.PathLike) else None,
        },
    }
    if (path := settings.write) is not None:
        settings.progress(Step("Generalising"))
        copy = cleaning.clean(found, settings)
        findings["written"] = written.written(found, copy, path, settings.k)
        warnings += written.cautions(found, copy)
        provenance["written"] = {
            "file": path.name,
            "sha256": cleaning.save(copy, table, path),
            "key_kept": settings.key is not None if copy.hashed else None,
        }
    return ReportData.of(
        f"Scan of {table.name}", findings, warnings=warnings, provenance=provenance
    )
