"""Every command, one a line, in the order of `leakgauge --help`.

The shell, the package's public functions and `check` all read this list, and so do type checkers.
"""

# isort: skip_file
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from leakgauge.api.init import init as init
    from leakgauge.api.check import check as check
    from leakgauge.api.compare import compare as compare
    from leakgauge.api.audit import audit as audit
    from leakgauge.api.scan import scan as scan
    from leakgauge.api.text_plant import text_plant as text_plant
    from leakgauge.api.text_train import text_train as text_train
    from leakgauge.api.text_audit import text_audit as text_audit
    from leakgauge.api.reconstruct import reconstruct as reconstruct
    from leakgauge.api.infer import infer as infer
    from leakgauge.api.export import export as export
    from leakgauge.api.tradeoff import tradeoff as tradeoff
    from leakgauge.api.train import train as train
    from leakgauge.api.epsilon import epsilon as epsilon
    from leakgauge.api.verify_dp import verify_dp as verify_dp
    from leakgauge.api.federate import federate as federate
    from leakgauge.api.deploy import deploy as deploy
    from leakgauge.api.keygen import keygen as keygen
    from leakgauge.api.vertical import vertical as vertical
    from leakgauge.api.vertical_party import vertical_party as vertical_party
    from leakgauge.api.vertical_predict import vertical_predict as vertical_predict
    from leakgauge.api.transfer import transfer as transfer
    from leakgauge.api.poisoning import poisoning as poisoning
    from leakgauge.api.robustness import robustness as robustness
    from leakgauge.api.serve import serve as serve
    from leakgauge.api.seal import seal as seal
    from leakgauge.api.keys import add_key as add_key
    from leakgauge.api.keys import list_keys as list_keys
    from leakgauge.api.keys import revoke_key as revoke_key
    from leakgauge.api.load import load as load
