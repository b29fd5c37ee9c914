"""A cheaper output layer: a product of low rank previews all logits, and the best are made exact.

The idea is that of Shim et al. (2017). preview_fit.py makes its weights.
"""

from collections.abc import Mapping

from beamcli.kernels import structs
from beamcli.kernels.arrays import Array, Scratch, address_of
from beamcli.kernels.library import Library, Linear
from beamcli.models.stepping import Numbers

RANK, _EXACT = 128, 768  # the latter in tokens


def would_pay(vocabulary: int, width: int) -> bool:
    """The exact logits cost the same for any vocabulary. C keeps a byte for each on its stack."""
    return 30_000 <= vocabulary <= 300_000 and width >= 4 * RANK and width % 32 == 0


class Preview:
    """Its logits are those of the weights less their mean row, which does not change a softmax."""

    def __init__(self, library: Library, blocks: Mapping[str, memoryview], end_id: int) -> None:
        self._library, self.blocks = library, blocks
        self._down, self._up = Linear(library, blocks["down"]), Linear(library, blocks["up"])
        sizes = self._up.layer.columns, self._down.layer.depth, _EXACT, end_id
        self._fields = *sizes, *(address_of(blocks[name]) for name in ("weights", "scales", "bias"))

    def __call__(self, states: Numbers, into: Scratch | None = None) -> Array:
        """[rows,width] -> logits [rows,vocabulary]"""
        logits = self._up.apply(self._down.apply(states), into)
        task = structs.Preview(*self._fields, states.data_ptr(), logits.data_ptr())
        self._library.refine(task, len(states))
        return logits
