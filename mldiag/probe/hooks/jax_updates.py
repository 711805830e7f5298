"""Detects steps in a JAX loop without annotations, from the calls that update weights.

No jitted function is wrapped. JAX's own hook for finding NaNs reports each call of its fast dispatch, and the
slow dispatch, which a function's first call takes, shows its program.
"""

from __future__ import annotations

import functools
import sys
import weakref
from typing import Any, Callable, Sequence

from mldiag.probe.devices import activity
from mldiag.probe.hooks import jax_gradients
from mldiag.probe.hooks.jax_calls import JittedFunction, Role, awaited_output, leaves_of, role_of, with_path
from mldiag.probe.hooks.library import LibraryPatcher, calling_frame
from mldiag.probe.hooks.update_steps import update_begins, update_done
from mldiag.probe.recording.detection import Detection

LIBRARY = LibraryPatcher("JAX")
_SUMS = ("add", "subtract")  # of jax.numpy

# By the id of the Python function: JAX shares its fast dispatch among all that jit the same one.
_functions: dict[int, JittedFunction] = {}
_sums: set[int] = set()
_trains: set[int] = set()  # those that are worth a look when they are called
_roles: weakref.WeakKeyDictionary[Any, Role | None] = weakref.WeakKeyDictionary()  # by jaxpr or executable
_ALL_DYNAMIC = JittedFunction((), ())
_thread, _followed = jax_gradients.thread, jax_gradients.followed


def _after_fast_call(jitted: Any, arguments: Any, keywords: Any, result: Any) -> None:
    """Runs after each call of any jitted function, which includes every operation outside one."""
    python = getattr(jitted, "_fun", None)
    key = id(getattr(jitted, "__wrapped__", None) if python is None else python)  # the old pmap has only that
    if activity.sampled_call:
        activity.jitted_call_returned(sys._getframe().f_back, python)
    if key in _trains:
        LIBRARY.call(_function_called, key, arguments, keywords, result)
        return
    if key in _sums and jax_gradients.awaited and arguments:
        watched = _thread.watched
        if id(arguments[0]) in watched or id(arguments[-1]) in watched or _thread.latest:
            LIBRARY.call(jax_gradients.summed, arguments, result)
    if _followed and not _followed.isdisjoint(map(id, arguments)):
        LIBRARY.call(jax_gradients.processed, arguments, result)


def _function_called(detection: Detection, key: int, arguments: Any, keywords: Any, result: Any) -> None:
    function = _functions[key]
    if detection.counts_updates and (role := function.role(arguments, keywords)):
        _called(detection, function, role, arguments, keywords, result)


def _called(
    detection: Detection, function: JittedFunction, role: Role, arguments: Any, keywords: Any, result: Any
) -> None:
    if role.update is None:
        inputs = leaves_of(function.dynamic(arguments, keywords))
        if len(inputs) > role.weights[-1]:
            jax_gradients.taken(detection, role.model, role.name, list(map(inputs.__getitem__, role.weights)))
    elif not role.needs_gradient or jax_gradients.applied():
        arrays = functools.partial(_weight_of, function, role, arguments, keywords, result)
        wait = jax_gradients.wait_for(awaited_output(role, result))
        update_done(detection, "jax", role.update, arrays, wait)


def _weight_of(
    function: JittedFunction, role: Role, arguments: Any, keywords: Any, result: Any
) -> tuple[list[Any], Any]:
    """Returns one weight of an update, as ``Arrays`` does."""
    inputs, outputs = leaves_of(function.dynamic(arguments, keywords)), leaves_of(result)
    if role.weight_after >= len(outputs):
        return [], None
    before = [inputs[at] for at in role.weight_before if at < len(inputs)]
    return before, jax_gradients.follow(outputs[role.weight_after])


def _role_of_program(jaxpr: Any, name: str, donated: Sequence[bool], inputs: Sequence[Any]) -> Role | None:
    weights = jax_gradients.positions_among(inputs)
    # An update is only recognized while a gradient waits for it, which it may not have done the last time.
    if jaxpr not in _roles or (weights and _roles[jaxpr] is None):
        _roles[jaxpr] = role_of(name, jaxpr, donated, weights)
    return _roles[jaxpr]


def _slow_call_begins(detection: Detection, *inputs: Any, jaxpr: Any, **settings: Any) -> None:
    caller = calling_frame()
    function = caller.f_locals.get("fun")
    if function is None:  # a transformation runs a part of some program
        return
    name = _name_of(function, caller)
    if name in _SUMS and _is_of_jax(function):
        _sums.add(id(function))
        return
    role = _role_of_program(getattr(jaxpr, "jaxpr", jaxpr), name, settings["donated_invars"], inputs)
    if role and role.update and not role.needs_gradient:
        update_begins(detection, "jax", role.update)


def _slow_call_ends(detection: Detection, executable: Any, *_: Any, **__: Any) -> None:
    call = calling_frame().f_locals if executable is not None else {}
    if "jit_info" not in call:
        return
    python, arguments, keywords, result = call["fun"], call["args"], call["kwargs"], call["outs"]
    key, role = id(python), _roles.get(getattr(call["jaxpr"], "jaxpr", call["jaxpr"]))
    if key in _sums:
        jax_gradients.summed(detection, arguments, result)
    if role is None:
        jax_gradients.processed(detection, arguments, result)
    if key in _sums:
        return
    statics = call["jit_info"].static_argnums, call["jit_info"].static_argnames
    learn_from_call(detection, python, statics, role, (arguments, keywords, result))


def learn_from_call(
    detection: Detection, python: Any, statics: tuple[Any, Any], role: Role | None, call: tuple[Any, Any, Any]
) -> None:
    """Counts a slow call of the function ``python``, and remembers its role for the fast calls to come.

    ``statics`` are the positions and names of its static arguments. ``call`` is as in ``_after_fast_call``.
    """
    key, (arguments, keywords, result) = id(python), call
    if key not in _functions:
        _functions[key] = JittedFunction(*statics)
        weakref.finalize(python, _forget, key).atexit = False
    role = role and with_path(role, result)
    _functions[key].learn(role, arguments, keywords)
    if role:
        _trains.add(key)
        if detection.counts_updates:
            _called(detection, _functions[key], role, arguments, keywords, result)


def _forget(key: int) -> None:
    _trains.discard(key)
    _functions.pop(key, None)


def _is_of_jax(function: Any) -> bool:
    return str(getattr(function, "__module__", "")).partition(".")[0] == "jax"


def _name_of(function: Any, caller: Any) -> str:
    """Returns the name that the script knows a function by. JAX's pmap jits a function of its own."""
    while (
        _is_of_jax(function)
        and caller
        and caller.f_globals.get("__name__", "").startswith(("jax.", "mldiag."))
    ):
        if caller.f_globals["__name__"] == "jax._src.pmap" and "infer_params" in caller.f_code.co_freevars:
            cells = caller.f_locals["infer_params"]
            mapped = dict(zip(cells.__code__.co_freevars, cells.__closure__)).get("wrapped_fun")
            function = getattr(mapped.cell_contents, "f", function) if mapped else function
            break
        caller = caller.f_back
    while not hasattr(function, "__name__") and hasattr(function, "func"):  # functools.partial
        function = function.func
    return str(getattr(function, "__name__", type(function).__name__))


def _loss_computed(detection: Detection, _loss: Any) -> None:
    """Notes a call of ``jax.grad``. One that is being traced is found in its program later."""
    if detection.counts_updates and sys.modules["jax._src.core"].trace_state_clean():
        call = calling_frame().f_locals
        weights, function = leaves_of(call["dyn_args"]), getattr(call.get("fun"), "__name__", "")
        model = hash(tuple([getattr(each, "shape", ()) for each in weights]))
        jax_gradients.taken(detection, model, function, weights)


def _lowered(_detection: Detection, lowered: Any, traced: Any, *_: Any, **__: Any) -> None:
    donated = [each.donated for each in leaves_of(lowered.args_info)]
    jaxpr = getattr(traced.jaxpr, "jaxpr", traced.jaxpr)
    if role := _role_of_program(jaxpr, traced.fun_name, donated, ()):
        _roles[lowered._lowering] = role


def _compiled(_detection: Detection, compiled: Any, lowered: Any, *_: Any, **__: Any) -> None:
    if role := _roles.get(lowered._lowering):
        _roles[compiled._executable] = role


def _compiled_called(
    detection: Detection, result: Any, compiled: Any, /, *arguments: Any, **keywords: Any
) -> None:
    if detection.counts_updates and (role := _roles.get(compiled._executable)):
        if role.awaited is not None and not role.path:
            role = _roles[compiled._executable] = with_path(role, result)
        _called(detection, _ALL_DYNAMIC, role, arguments, keywords, result)


class _SharedHook:
    """Stands in for the place where JAX puts its hook for finding NaNs, so that both hooks run."""

    def __init__(self, real: Any) -> None:
        self._real = real
        self.set_global(real.get_global())

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)

    def set_global(self, theirs: Callable[..., None] | None) -> None:
        self._real.set_global(_followed_by_ours(theirs))

    def set_local(self, theirs: Callable[..., None] | None) -> None:
        self._real.set_local(_followed_by_ours(theirs))


def _followed_by_ours(theirs: Callable[..., None] | None) -> Callable[..., None]:
    def both(*call: Any) -> None:
        theirs(*call)  # type: ignore[misc]
        _after_fast_call(*call)

    return both if theirs else _after_fast_call


def _patch(jax: Any) -> None:
    api, pjit, stages = jax._src.api, jax._src.pjit, jax._src.stages
    if hasattr(api, "_post_hook_state"):
        api._post_hook_state = _SharedHook(api._post_hook_state)
    else:
        _share_old_hook(api)
    LIBRARY.before(pjit, "_pjit_call_impl_python", _slow_call_begins)
    LIBRARY.before(pjit, "_get_fastpath_data", _slow_call_ends)
    LIBRARY.before(api, "_check_scalar", _loss_computed)
    LIBRARY.returned(stages.Traced, "lower", _lowered)
    LIBRARY.returned(stages.Lowered, "compile", _compiled)
    LIBRARY.returned(stages.Compiled, "__call__", _compiled_called)


def _share_old_hook(api: Any) -> None:
    """Does what ``_SharedHook`` does, for older releases, which assign the hook when an option is set."""
    state = api.jax_jit.global_state()

    def changed(value: Any) -> None:
        api._update_debug_special_global(value)
        state.post_hook = _followed_by_ours(state.post_hook)

    for option in (api.config.debug_nans, api.config.debug_infs):
        option._add_hooks(changed, api._update_debug_special_thread_local)


PATCHES = {"jax": _patch}
