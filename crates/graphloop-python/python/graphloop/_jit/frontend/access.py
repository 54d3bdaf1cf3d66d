"""What rewritten code calls to read a variable, an attribute or an item, or to use an operator."""

import operator
import types
from collections.abc import Callable
from typing import Any

import torch

from ..refusal import refuse
from ..state import opaque
from ..tracing import branches, choice, indexing, lists, number, text
from ..tracing.choice import UNSET, DeviceChoice
from ..tracing.number import DeviceNumber
from ..tracing.symbolic import ARITHMETIC, BITWISE, Lost, Symbolic
from ..tracing.tails import GROWING, DeviceTail, tail_of
from ..tracing.trace import Trace, current
from . import convert, finalizers, progress

CONTAINERS: Any = (*GROWING, dict, type({}.values()), type({}.items()))
_UNBOUND = "cannot access local variable '{}' where it is not associated with a value"


def loaded(value: Any, name: str) -> Any:
    """The value of a variable."""
    if not isinstance(value, Symbolic):
        return value

    def fail() -> None:
        raise UnboundLocalError(_UNBOUND.format(name))

    return present(value, fail)


def present(value: Any, missing: Callable[[], Any]) -> Any:
    """A value that has been looked up. On the paths that lack it, `missing` looks again."""
    if isinstance(value, Lost | DeviceTail):
        value.refuse()
    if not choice.may_be_unset(value):
        return value
    rest = choice.among([each for each in value.options if each.value is not UNSET])

    def look_again() -> Any:
        try:
            return missing()
        except (LookupError, AttributeError, NameError) as error:
            current().raised = error
            raise

    current().split += [is_taken.tensor for is_taken, _ in value.options]
    return branches.choose(is_unset(value), look_again, lambda: rest)


def is_unset(value: Any) -> Any:
    return value.where([option is UNSET for _, option in value.options])


def method(owner: Any, name: str) -> Any:
    """A special method, rewritten, if it is written in Python and may test a tensor."""
    if isinstance(owner, torch.Tensor | Symbolic):
        return None
    found = in_class(type(owner), name)
    if Trace.active and name != "__getattribute__" and found is not vars(object).get(name):
        opaque.check_use(Trace.active.heap, [owner])
    twin = _twin(found)
    return twin and types.MethodType(twin, owner)


def in_class(kind: type, name: str) -> Any:
    for base in kind.__mro__:
        if name in (names := base.__dict__):
            return names[name]
    return None


def _twin(function: Any) -> Any:
    if type(function) is not types.FunctionType or Trace.active is None:
        return None
    twin = convert.traceable(function)
    return twin if convert.is_rewritten(twin) else None


def attribute(owner: Any, name: str) -> Any:
    if isinstance(owner, DeviceChoice):
        if any(callable(in_class(type(option), name)) for _, option in owner.options):
            return _Method(owner, name)
        return branches.for_each_option(owner, lambda option: attribute(option, name))
    if Trace.active and Trace.active.bars:
        progress.check_read(owner, name)
    found = in_class(type(owner), name)
    is_plain = type(found) is property and not method(owner, "__getattribute__")
    if is_plain and (getter := _twin(found.fget)):
        current().heap.read(owner, name)
        try:
            return getter(owner)
        except AttributeError:
            if not (fallback := in_class(type(owner), "__getattr__")):
                raise
            return fallback(owner, name)
    return looked_up(owner, name)


def looked_up(owner: Any, name: str, *default: Any) -> Any:
    """`getattr`, by the class's own means."""
    found = getattr(owner, name, *default)
    found = opaque.read(Trace.active.heap, owner, name, found) if Trace.active else found
    return present(found, lambda: getattr(owner, name, *default))


def assign(owner: Any, name: str, value: Any) -> None:
    """`setattr`. A library's class or module is state too, once the trace changes it."""
    if isinstance(owner, type | types.ModuleType) and Trace.active and type(name) is str:
        Trace.active.heap.add_name(owner, name)
    elif Trace.active:
        opaque.check_write(Trace.active.heap, owner, name)
    setattr(owner, name, value)


class _Method:
    """A method of whichever value the device has chosen."""

    def __init__(self, owner: DeviceChoice, name: str) -> None:
        self.owner, self.name = owner, name

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        callee = convert.RUNTIME.cell_contents.callee
        return branches.for_each_option(
            self.owner, lambda option: callee(attribute(option, self.name))(*args, **kwargs)
        )


class Fields:
    """`Fields(x).name` is `x.name`, whether it is read, set or deleted."""

    __slots__ = ("owner",)

    def __init__(self, owner: Any) -> None:
        _OWNER.__set__(self, owner)

    def __getattribute__(self, name: str) -> Any:
        return attribute(_OWNER.__get__(self), name)

    def __setattr__(self, name: str, value: Any) -> None:
        branches.split_call(lambda owner: assign(owner, name, value), [_OWNER.__get__(self)], {})

    def __delattr__(self, name: str) -> None:
        owner = _OWNER.__get__(self)
        if (
            Trace.active
            and Trace.active.has_gaps
            and choice.may_be_unset(getattr(owner, "__dict__", {}).get(name))
        ):
            attribute(owner, name)
        if Trace.active:
            opaque.check_write(Trace.active.heap, owner, name)
        delattr(owner, name)


_OWNER = vars(Fields)["owner"]


class Items:
    """`Items(x)[key]` is `x[key]`, whether it is read, set or deleted."""

    __slots__ = ("_owner",)

    def __init__(self, owner: Any) -> None:
        self._owner = owner

    def __getitem__(self, key: Any) -> Any:
        return branches.split_call(_item, (self._owner, key), {})

    def __setitem__(self, key: Any, value: Any) -> None:
        def put(owner: Any, key: Any) -> None:
            if setter := method(owner, "__setitem__"):
                setter(key, value)
            elif type(owner) is list and _is_on_device(owner, key):
                lists.put(owner, key, value)
            elif isinstance(owner, torch.Tensor):
                owner[_as_index(key)] = value
            else:
                (whole(owner) if tail_of(owner) else owner)[key] = value

        branches.split_call(put, (self._owner, key), {})

    def __delitem__(self, key: Any) -> None:
        if isinstance(self._owner, dict) and choice.may_be_unset(dict.get(self._owner, key)):
            _item(self._owner, key)
        if tail_of(self._owner) and type(self._owner) is list and type(key) is int:
            lists.call_method(self._owner, "pop", key)
            return
        del (self._owner if isinstance(self._owner, dict) else whole(self._owner))[key]


class Updating:
    """Has `Fields(x).name += y` and `Items(x)[key] += y` work as `binary` does."""

    __slots__ = ("holder",)

    def __init__(self, holder: Fields | Items) -> None:
        _HOLDER.__set__(self, holder)

    def __getattribute__(self, name: str) -> Any:
        return _Operand(getattr(_HOLDER.__get__(self), name))

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(_HOLDER.__get__(self), name, value)

    def __getitem__(self, key: Any) -> Any:
        return _Operand(_HOLDER.__get__(self)[key])

    def __setitem__(self, key: Any, value: Any) -> None:
        _HOLDER.__get__(self)[key] = value


_HOLDER = vars(Updating)["holder"]


class _Operand:
    def __init__(self, value: Any) -> None:
        self._value = value


def _update(name: str) -> Callable[[_Operand, Any], Any]:
    return lambda self, other: binary(name, self._value, other)


for _name in (*ARITHMETIC, *BITWISE, "matmul"):
    setattr(_Operand, f"__i{_name}__", _update(f"i{_name}"))


def _item(owner: Any, key: Any) -> Any:
    if getter := method(owner, "__getitem__"):
        return getter(key)
    if isinstance(owner, torch.Tensor):
        return owner[_as_index(key)]
    if isinstance(owner, GROWING) and _is_on_device(owner, key):
        return lists.get(owner, key)
    if type(owner) is dict and isinstance(key, DeviceNumber) and len(owner) <= lists.MOST_CHOSEN:
        return _entry(whole(owner), [each for each in owner if number.kind_of(each)], key)
    if lists.is_table(owner) and Trace.active and not indexing.is_plain(key):
        return lists.from_table(owner, key)
    return present(owner[key], lambda: owner[key])


def _as_index(key: Any) -> Any:
    if Trace.active is None or not Trace.active.has_gaps:
        return key
    return tuple(map(lists.as_index, key)) if type(key) is tuple else lists.as_index(key)


def _entry(entries: dict[Any, Any], keys: list[Any], key: DeviceNumber) -> Any:
    if not keys:
        current().raised = error = KeyError(key)
        raise error
    first, *rest = keys
    return branches.choose(key == first, lambda: entries[first], lambda: _entry(entries, rest, key))


def _is_on_device(items: Any, key: Any) -> bool:
    return tail_of(items) is not None or (type(key) is not int and not indexing.is_plain(key))


def has_gaps(value: Any) -> bool:
    """Whether a tensor decides which entries a container has."""
    return isinstance(value, dict) and any(map(choice.may_be_unset, dict.values(value)))


def whole(value: Any, depth: int = 0) -> Any:
    """A value that is about to be counted, copied or looped over, with what lies so deep in it."""
    if Trace.active is None or not Trace.active.has_gaps or not isinstance(value, CONTAINERS):
        return value
    if has_gaps(value):
        refuse("a tensor decides which entries this dict has", "Add them all beforehand.")
    if type(value) in GROWING and any(type(item) is DeviceTail for item in value):
        lists.spelled_out(value)
    for item in (dict.values(value) if isinstance(value, dict) else value) if depth else ():
        whole(item, depth - 1)
    return value


def iterated(items: Any, depth: int = 0) -> Any:
    return (
        finalizers.adopt(start()) if (start := method(items, "__iter__")) else whole(items, depth)
    )


def truth(value: Any) -> bool | DeviceNumber:
    """What `bool(value)` would give."""
    if isinstance(value, DeviceChoice):
        options = [option for _, option in value.options]
        if not any(map(text.is_unknown, options)):
            return value.where([truth(option) for option in options])
        return branches.for_each_option(value, truth)
    if test := method(value, "__bool__"):
        return truth(test())
    if tail_of(value):
        return len(value) > 1 or lists.length(value) > 0
    return number.truth(whole(value))


def binary(name: str, left: Any, right: Any) -> Any:
    """One of Python's operators, by its name in `operator`."""
    if name in ("mod", "imod") and text.is_text(left):
        return text.made(operator.mod, left, right)
    if name in ("add", "iadd") and tail_of(left) and type(left) is type(right) in (list, tuple):
        result = left if name == "iadd" and type(left) is list else lists.copy_of(left)
        lists.call_method(result, "extend", whole(right))
        return result if type(left) is list else tuple(result)
    is_overridden = type(left) is not type(right) and isinstance(right, type(left))
    if not is_overridden and (own := method(left, f"__{name}__")):
        result = own(right)
        if result is not NotImplemented:
            return result
    return getattr(operator, f"__{name}__")(whole(left), whole(right))


def formatted(value: Any, conversion: int, spec: Any) -> Any:
    """One field of an f-string."""
    if conversion >= 0:
        value = text.made({"s": str, "r": repr, "a": ascii}[chr(conversion)], value)
    return text.made(format, value, spec)


def joined(*parts: Any) -> Any:
    return text.made(str.join, "", parts)
