"""A call that runs as Python, in which each loop that it reaches may run on the device.

Finding those loops means passing each call through `HostCall.callee`. So only some calls explore,
and the others take a twin of just the functions that have led to a loop on the device.
"""

import contextlib
import functools
import sys
import traceback
import types
from collections.abc import Callable, Iterator
from typing import Any

import torch

from ..._capture import scopes
from ..._user_code import is_library
from ..._warnings import warn
from ..frontend import source
from ..refusal import here
from ..regions import hosted
from ..regions.hosted import Twin
from ..regions.outline import Region
from ..reports import Launches
from ..state.batches import MAPPED, remapped
from . import joining, record, routes
from .lanes import PLAIN
from .recording import Options
from .recording_cache import MOST_RECORDINGS, Refusal
from .sites import Site
from .transformed import UnderTransforms

_RELAYS = (
    "torch._functorch.functional_call",
    "torch.distributions.",
    "torch.nn.modules.",
    "torch.nn.utils.stateless",
    "torch.optim.",
    "torch.amp.",
    "torch.utils._contextlib",
    "contextlib",
)
"""Library code through which a call reaches the user's, or that has loops of its own."""
_READING = {"item", "tolist", "numpy", "equal", "allclose"}
_CONVERSIONS = (float, int, bool)
_UNWATCHED = contextlib.nullcontext()


class Host:
    """What a function's calls have learnt about its loops."""

    def __init__(self, options: Options) -> None:
        self.options = options._replace(is_region=True)
        self.sites: dict[Region, Site] = {}
        self.lanes: dict[object, UnderTransforms] = {}
        """By its code, the programs of each function that is mapped, but not decorated."""
        self.leading: dict[int, types.CodeType] = {}
        """By its id, the code of each twin that has led to a launch."""
        self._calls, self.is_on_gpu = 0, False
        self.has_adopted = False
        """Whether it has run lanes, or called another decorated function, whose launches count."""

    @property
    def count(self) -> int:
        return sum(site.recordings.count for site in [*self.sites.values()])

    @property
    def is_idle(self) -> bool:
        """Whether several calls in a row have looked for loops, and none has led to the device."""
        return self._calls >= 4 and not self.leading

    def forget_routes_if_useless(self) -> None:
        """Twins cost time, which only a launch repays."""
        sites = [site for site in [*self.sites.values()] if site.recordings.count]
        if not self.has_adopted and all(site.is_brief for site in sites):
            self.leading.clear()

    def begin(self, refusal: Refusal) -> "HostCall":
        """It explores after each new refusal, and then in the 4th call, the 16th, and so on."""
        self.is_on_gpu |= refusal.is_on_gpu
        self._calls = 1 if refusal.is_new else self._calls + 1
        is_power_of_four = self._calls.bit_count() == 1 and self._calls.bit_length() % 2 == 1
        return HostCall(self, refusal, is_exploring=is_power_of_four)


class HostCall:
    def __init__(self, host: Host, refusal: Refusal, *, is_exploring: bool) -> None:
        self.refusal = refusal
        self._host, self._is_exploring = host, is_exploring
        self._tries: dict[Site, int] = {}
        self._launched = self.reads = 0
        """How often the host has waited for a tensor's value."""

    @functools.cached_property
    def launches(self) -> Launches:
        return Launches()

    @property
    def sites(self) -> list[Site]:
        """The loops that ran in Python when they were last reached."""
        return [site for site in [*self._host.sites.values()] if site.is_worth_explaining]

    def run(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self._is_exploring or self._host.leading:
            function = self.callee(function)
        result = function(*args, **kwargs)
        for site, entries in [*self._tries.items()]:
            if self._is_exploring:
                site.review(entries, self.launches)
            if site.is_brief:
                continue
            if site.is_controlled and site.refusal and site.refusal.cause and not site.has_warned:
                site.has_warned, (line, cause, remedy, *_) = True, site.refusal
                cause = f"a tensor controls this loop, which stays on the host: at {line}, {cause}"
                warn(cause, remedy, site.region.line)
        if self._is_exploring and self._tries:
            self._host.forget_routes_if_useless()
        return result

    def callee(self, function: Any) -> Any:
        kind = type(function)
        if function is locals:
            return hosted.own_variables
        if routes.is_apply(function):
            return routes.applying(function, self.callee, self._later)
        if kind is types.BuiltinFunctionType or (kind is type and function in _CONVERSIONS):
            return self._watched(function) if self._is_exploring else function
        if kind is types.FunctionType:
            is_mapped = function.__code__ is MAPPED
            return remapped(function, self._by_lanes) if is_mapped else self._twin(function)
        if kind is types.MethodType and function.__func__ is torch.Tensor.register_hook:
            return lambda hook: function(self._later(hook))
        if kind is types.MethodType:
            twin = self.callee(function.__func__)
            return (
                function if twin is function.__func__ else types.MethodType(twin, function.__self__)
            )
        if kind is functools.partial:
            return functools.partial(
                self.callee(function.func), *function.args, **function.keywords
            )
        if hasattr(kind, "_latest"):
            return self._adopting(function)
        if isinstance(function, type):
            return self._constructing(function)
        call = routes.special(kind, "__call__")
        if call is None or (twin := self._twin(call)) is call:
            return function
        return types.MethodType(twin, function)

    def factor(self, value: Any) -> Any:
        method = routes.special(type(value), "__matmul__")
        if method is None or (twin := self._twin(method)) is method:
            return value
        return routes.Factor(value, twin)

    def _constructing(self, kind: type) -> Any:
        """The twin of `__init__` returns the object, so that no frame of ours stands between."""
        start = routes.constructor(kind)
        if start is None or self._twin(start) is start:
            return kind
        made: Any = object.__new__(kind)
        return types.MethodType(self._twin(start, made), made)

    def _later(self, function: Any) -> Any:
        """For a function that autograd will call, whose loops count as this call's."""
        route = _stack() if self._is_exploring else {}

        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            launched = self._launched
            result = self.run(function, args, kwargs)
            if self._launched > launched:
                self._host.leading.update(route)
            return result

        return call

    def _twin(self, function: types.FunctionType, made: Any = None) -> Any:
        if "_torchdynamo_disable" in vars(function) and (inner := routes.under_disable(function)):
            twin = self.callee(inner)
            return function if twin is inner else twin
        if self._is_exploring:
            module = str(function.__globals__.get("__name__"))
            is_wanted = module.startswith(_RELAYS) or not is_library(function.__code__.co_filename)
            twin = hosted.twin_of(function) if is_wanted else None
        else:
            twin = hosted.twins.get(id(function.__code__))
            twin = twin if twin and id(twin.code) in self._host.leading else None
        if twin is None:
            return function
        return source.function_of(
            twin.code, function, types.CellType(Frame(self, twin, function, made))
        )

    def _adopting(self, decorated: Any) -> Any:
        """Another decorated function, whose loops are this call's too."""

        def call(*args: Any, **kwargs: Any) -> Any:
            result = decorated(*args, **kwargs)
            if latest := decorated._latest:
                self._host.has_adopted = True
                self._lead()
                is_hosted = isinstance(latest, HostCall)
                self.launches.extend(latest.launches) if is_hosted else self.launches.add(latest)
            return result

        return call

    def _by_lanes(self, function: Any) -> Any:
        """A function under `torch.vmap`, as if it were decorated."""
        if hasattr(type(function), "_latest"):
            return self._adopting(function)
        host, code = self._host, getattr(function, "__code__", type(function))
        if code not in host.lanes:
            host.lanes[code] = UnderTransforms(here(), host.options, MOST_RECORDINGS)

        def call_one(args: Any, kwargs: Any) -> Any:
            return self.callee(function)(*args, **kwargs)

        def call(*args: Any, **kwargs: Any) -> Any:
            result = None
            try:
                result, launched = host.lanes[code].run((function, args, kwargs), call_one)
            finally:
                if result is not PLAIN:
                    # Without the twins that lead here, PyTorch would refuse the next call.
                    host.has_adopted = True
                    self._lead()
            if result is PLAIN:
                is_refused = host.lanes[code].is_refused
                return (self.callee(function) if is_refused else function)(*args, **kwargs)
            if launched:
                self.launches.add(launched)
            return result

        return call

    def _watched(self, function: Any) -> Any:
        if type(function) is not type:
            self.reads += function.__name__ in _READING
            return function
        return lambda *args, **kwargs: function(*map(self.note, args), **kwargs)

    def note(self, value: Any) -> Any:
        self.reads += isinstance(value, torch.Tensor)
        return value

    def _lead(self) -> None:
        self._launched += 1
        self._host.leading.update(_stack())

    def site_for(self, region: Region) -> Site | None:
        """The loop's, if it is worth a try."""
        site = self._host.sites.get(region)
        if site is None and self._is_exploring:
            site = self._host.sites.setdefault(
                region, Site(region, self._host.options, self._host.is_on_gpu)
            )
        if site is None or site.recordings.count:
            return None if site and site.is_brief and not self._is_exploring else site
        return site if self._is_exploring and self._tries.get(site, 0) < Site.TRIES else None

    def enter(self, site: Site, function: Any, variables: Any) -> dict[str, Any] | None:
        if scopes.is_recording() or joining.is_on_gpu() or record.is_tracing():
            return None
        self._tries[site] = self._tries.get(site, 0) + 1
        results = site.run(function, variables, self.launches)
        if results and self._is_exploring:
            self.reads += 1
            self._lead()
        return results

    def on_host(self, region: Region) -> Any:
        site = self._host.sites.get(region)
        return (
            self._watching(site)
            if site and site in self._tries and not region.yields
            else _UNWATCHED
        )

    @contextlib.contextmanager
    def _watching(self, site: Site) -> Iterator[None]:
        reads = self.reads
        yield
        site.is_controlled |= site.region.ends_by_data and self.reads > reads

    def decides(self, region: Region) -> None:
        if site := self._host.sites.get(region):
            site.is_controlled = True


class Frame:
    """What one twin knows as `_gl`. It names its loops by number."""

    __slots__ = ("_call", "_function", "_made", "_twin", "callee", "factor")

    def __init__(self, call: HostCall, twin: Twin, function: types.FunctionType, made: Any) -> None:
        self._call, self._twin, self._function, self._made = call, twin, function, made
        self.callee, self.factor = call.callee, call.factor

    def constructed(self, returned: Any) -> Any:
        """What an `__init__` returns."""
        if self._made is not None and returned is not None:
            raise TypeError(f"__init__() should return None, not '{type(returned).__name__}'")
        return returned if self._made is None else self._made

    def test(self, value: Any, deciding: tuple[int, ...]) -> Any:
        if type(value) is not bool and isinstance(value, torch.Tensor):
            self._call.reads += 1
            for number in deciding:
                self._call.decides(self._twin.regions[number])
        return value

    def enter(self, number: int, shared: Callable[[], Any] | None) -> dict[str, Any] | None:
        """Runs a loop on the device, and gives its results, or leaves it to Python."""
        region = self._twin.regions[number]
        if not (site := self._call.site_for(region)):
            return None
        function = hosted.region_function(self._twin, region, self._function, shared)
        variables = sys._getframe(1).f_locals
        given = {name: variables[name] for name in region.inputs if name in variables}
        if type(variables) is dict:
            # It is a copy, which would keep its values alive.
            variables.clear()
        return self._call.enter(site, function, given)

    def on_host(self, number: int) -> Any:
        return self._call.on_host(self._twin.regions[number])


def _stack() -> dict[int, types.CodeType]:
    return {id(frame.f_code): frame.f_code for frame, _ in traceback.walk_stack(sys._getframe())}
