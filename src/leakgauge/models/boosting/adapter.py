"""The loader's adapter for leakgauge's own boosted trees."""

import sys
from typing import TYPE_CHECKING, Any

from leakgauge.models.adapter import FileAdapter
from leakgauge.models.files import ModelFile
from leakgauge.models.target import LoadOptions, TargetModel

if TYPE_CHECKING:
    from leakgauge.models.boosting.model import BoostedTrees


class BoostedTreesAdapter(FileAdapter):
    """A .trees file, which holds no code, or such a model in memory, as `report.model` is."""

    suffixes = (".trees",)

    def accepts(self, source: object) -> bool:
        # The model's module loads the accountant, which is slow. None exists before that.
        module = sys.modules.get("leakgauge.models.boosting.model")
        in_memory = module is not None and isinstance(source, module.BoostedTrees)
        return in_memory or super().accepts(source)

    def load(self, source: Any, options: LoadOptions) -> TargetModel:
        trees = self.load_predictor(source, options) if isinstance(source, ModelFile) else source
        return trees.as_target()

    def load_predictor(self, file: ModelFile, options: LoadOptions) -> "BoostedTrees":
        from leakgauge.models.boosting.model import BoostedTrees

        return BoostedTrees.read(file)
