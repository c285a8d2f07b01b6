"""Keeps track of which tensors are on the simulated card, and applies CUDA's rules to them."""

import weakref
from collections import Counter
from contextlib import contextmanager

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

CUDA = torch.device("cuda", 0)
# The CPU needs their result, or its size.
WAITING = ("_local_scalar_dense", "nonzero", "masked_select", "equal", "bincount", "_unique2")
INDEXING = ("index", "index_put", "index_put_", "_index_put_impl_")


def tensors_in(content):
    return [each for each in tree_leaves(content) if isinstance(each, Tensor)]


class Card:
    def __init__(self):
        self.waits = Counter()
        self.recording = None  # the graph that is being captured
        self.is_in_backward = self.is_unchecked = False
        self._memory = weakref.WeakSet()

    def holds(self, tensor):
        return _memory_of(tensor) in self._memory

    def adopt(self, content):
        self._memory.update(map(_memory_of, tensors_in(content)))
        return content

    def wait(self, what):
        if self.recording:
            raise RuntimeError(f"operation not permitted when stream is capturing: {what}")
        self.waits[what] += not self.is_unchecked

    def moved(self, tensor, *, to_card, blocking=True):
        if self.holds(tensor) == to_card:
            return tensor
        if blocking or not to_card or self.recording:
            self.wait("upload" if to_card else "download")
        copy = tensor.clone()
        (self._memory.add if to_card else self._memory.discard)(_memory_of(copy))
        return copy

    @contextmanager
    def within(self, flag):
        before = getattr(self, flag)
        setattr(self, flag, True)
        try:
            yield
        finally:
            setattr(self, flag, before)

    def as_a_kernel(self, function):
        """For the CPU's stand-in for a kernel, whose own steps are neither checked nor counted."""

        def kernel(*arguments, **options):
            given = tensors_in((arguments, options))
            if not all(map(self.holds, given)):
                raise RuntimeError(f"{function.__name__}: every tensor must be a CUDA tensor")
            with self.within("is_unchecked"):
                return function(*arguments, **options)

        return kernel


class Functions(TorchFunctionMode):
    """What Python sees: devices, and moves between them."""

    def __init__(self, card):
        super().__init__()
        self._card = card

    def __torch_function__(self, function, types, arguments=(), options=None):
        card, options = self._card, dict(options or {})
        if card.is_unchecked or function is torch._C._nn._parse_to:
            return function(*arguments, **options)
        if function is Tensor.backward and card.holds(arguments[0]):
            with card.within("is_in_backward"):
                return function(*arguments, **options)
        if arguments and isinstance(arguments[0], Tensor) and card.holds(arguments[0]):
            for name, value in (("device", CUDA), ("is_cuda", True), ("is_cpu", False)):
                if function == getattr(Tensor, name).__get__:
                    return value
            if function in (Tensor.numpy, Tensor.__array__):
                raise TypeError("can't convert cuda:0 device type tensor to numpy")
            if function is Tensor.tolist:
                return card.moved(arguments[0], to_card=False).tolist()
        if function in (Tensor.cuda, Tensor.cpu):
            return card.moved(arguments[0], to_card=function is Tensor.cuda)
        named = [options.get("device"), *(arguments[1:2] if function is Tensor.to else ())]
        if not (places := [str(each) for each in named if isinstance(each, str | torch.device)]):
            return function(*arguments, **options)
        if options.get("device") is None:
            arguments = (arguments[0], "cpu", *arguments[2:])
        else:
            options["device"] = "cpu"
        result, to_card = function(*arguments, **options), "cuda" in places[0]
        if function in (Tensor.to, torch.as_tensor, torch.tensor) or not to_card:
            return card.moved(result, to_card=to_card, blocking=not options.get("non_blocking"))
        return card.adopt(result)


class Operators(TorchDispatchMode):
    """What the kernels see."""

    def __init__(self, card):
        super().__init__()
        self._card = card

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        card, name, options = self._card, operator.overloadpacket.__name__, options or {}
        given = tensors_in((arguments, options))
        # Autograd makes its own tensors on the device of the loss.
        is_free = card.is_unchecked or card.is_in_backward
        is_on_card = any(map(card.holds, given))
        if is_on_card and not is_free:
            self._check(name, given, is_blocking=not any(each is True for each in arguments))
        run = card.recording.record if card.recording else lambda f, a, o: f(*a, **o)
        result = run(operator, arguments, options)
        is_made_there = (is_on_card or is_free) and not operator._schema.is_mutable
        return card.adopt(result) if is_made_there else result

    def _check(self, name, given, *, is_blocking):
        card = self._card
        on_host = [each for each in given if each.ndim and not card.holds(each)]
        if name == "copy_":
            if not all(map(card.holds, given)) and (is_blocking or card.recording):
                card.wait("copy")
            return
        if name in INDEXING and card.holds(given[0]):
            if on_host or any(each.dtype is torch.bool for each in given[1:]):
                card.wait("index")
            on_host = [each for each in on_host if each.is_floating_point()]
        if on_host:
            raise RuntimeError(f"Expected all tensors to be on the same device, in {name}")
        if name in WAITING:
            card.wait(name)


def _memory_of(tensor):
    with torch._C.DisableTorchFunction():
        return tensor.untyped_storage()
