"""Every case, and the modules under `attacks` that need none."""

from contract import (
    attribute,
    evasion,
    extraction,
    inference,
    inversion,
    membership,
    model_file,
    poisoning,
    reconstruction,
    text,
    transfer,
    vertical,
)

FAMILIES = (
    *(membership, model_file, attribute, inversion, extraction, text),
    *(inference, reconstruction, vertical, transfer, poisoning, evasion),
)
CASES = {
    f"{family.__name__.removeprefix('contract.')}: {case.name}": case
    for family in FAMILIES
    for case in family.CASES
}

# By package. They serve the attacks, and make none of their own.
HELPERS = {
    "": "asking",
    "membership": "custom joined pooling suite training view",
    "inference": "lesson reading suite",
    "reconstruction": "blind cells descent kinks layers matcher peeling pixels simulation suite "
    "view weighing",
    "evasion": "toolbox view",
    "text": "pattern trie",
}
