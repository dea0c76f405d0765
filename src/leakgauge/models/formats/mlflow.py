from typing import Any

from leakgauge.models.adapter import ModelAdapter
from leakgauge.models.target import LoadOptions, TargetModel


class MLflowAdapter(ModelAdapter):
    def accepts(self, source: object) -> bool:
        return False

    def load(self, source: Any, options: LoadOptions) -> TargetModel:
        raise NotImplementedError
