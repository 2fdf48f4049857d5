from torch import Tensor

from ..call import Call


def refusal(call: Call) -> str | None:
    return "it is not built"


def attend(call: Call) -> Tensor:
    raise NotImplementedError
