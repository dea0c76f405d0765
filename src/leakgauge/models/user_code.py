"""Import the Python that the user names as "file.py:name", and read its functions' signatures."""

import importlib.util
import inspect
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from leakgauge.errors import InputError, first_line, quote, suggestion

_MODULE = "leakgauge_user_code"
WEIGHT_KEYWORD = "sample_weight"
ALWAYS_PRESENT = {"leakgauge", "numpy", "scipy", "pandas", "sklearn", *sys.stdlib_module_names}
_STANDARD_LIBRARY = str(Path(inspect.__file__).parent)


class UserCode(NamedTuple):
    """The model and the training function that the user's files define."""

    name: str
    model: Any
    fit: Any


def is_code_reference(source: object) -> bool:
    """Say whether `source` is "file.py:name", or a Python file that lacks the name."""
    return isinstance(source, str) and (".py:" in source or source.endswith(".py"))


def import_model(reference: str, fit: Any) -> UserCode:
    """Run the file of a `--model` reference, and find the model and its training function.

    Without `fit`, a network or a function is trained by `fit` or `train` in the same file.
    """
    path, name = _split(reference, "--model")
    names = import_file(path)
    model = _pick(names, name, path)
    if fit is None and callable(model):
        fit = next((key for key in ("fit", "train") if callable(names.get(key))), None)
    if isinstance(fit, str) and (":" not in fit or _split(fit, "--fit")[0] == path):
        fit = _pick(names, fit.rpartition(":")[2], path)
    return UserCode(name, model, import_fit(fit))


def import_fit(fit: Any) -> Callable[..., Any] | None:
    """Return the training function that `--fit` names, or that was given itself."""
    if isinstance(fit, str):
        path, name = _split(fit, "--fit")
        fit = _pick(import_file(path), name, path)
    if fit is not None and not callable(fit):
        raise InputError(f"--fit must be a function or file.py:name, not a {type(fit).__name__}.")
    return fit  # type: ignore[no-any-return]


def import_file(path: Path) -> dict[str, Any]:
    """The names that a Python file defines. It runs as an import would, next to its neighbours."""
    spec = importlib.util.spec_from_file_location(_MODULE, path)
    if not path.is_file() or spec is None or spec.loader is None:
        raise InputError(f"{path} is not a Python file. Check the path.")
    allow_imports_from(path.resolve().parent)
    # Listed only while it runs: what cannot be imported by name is sent to workers as code.
    module = sys.modules[_MODULE] = importlib.util.module_from_spec(spec)
    try:
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        raise InputError(
            f"{path.name} fails when imported ({first_line(error)}). Put any script under "
            "if __name__ == '__main__'."
        ) from error
    finally:
        del sys.modules[_MODULE]
    return vars(module)


def allow_imports_from(folder: Path) -> None:
    """Make the modules in `folder` importable. They come last, so none hides an installed one."""
    if str(folder) not in sys.path:
        sys.path.append(str(folder))


def is_installed(module: str, file: str | None = None) -> bool:
    """Say whether a module belongs to Python or a package, whose version then describes it.

    `file` is needed for one that has not been imported.
    """
    package = module.partition(".")[0]
    file = file or getattr(sys.modules.get(package), "__file__", None)
    if package == "leakgauge" or not isinstance(file, str):
        return package in ALWAYS_PRESENT
    is_packaged = "site-packages" in file or "dist-packages" in file
    return package != "__main__" and (is_packaged or file.startswith(_STANDARD_LIBRARY))


def own_module_files() -> dict[str, Path]:
    """The Python files of the user's own modules that this process has imported, by name."""
    files = {
        name: getattr(module, "__dict__", {}).get("__file__")
        for name, module in list(sys.modules.items())
        if not name.startswith("__") and not is_installed(name)
    }
    return {name: Path(str(file)) for name, file in files.items() if str(file).endswith(".py")}


def _pick(names: Mapping[str, Any], name: str, path: Path) -> Any:
    found = names.get(name)
    if not (callable(found) or hasattr(found, "predict") or hasattr(found, "predict_proba")):
        own = [key for key, value in names.items() if getattr(value, "__module__", "") == _MODULE]
        raise InputError(f"{path.name} defines no {quote(name)}. {suggestion(name, own)}")
    return found


def _split(reference: str, flag: str) -> tuple[Path, str]:
    file, _, name = reference.rpartition(":")
    if not file.endswith(".py") or not name:
        raise InputError(f"{flag} {quote(reference)} must read file.py:name.")
    return Path(file), name


def name_of(function: Any) -> str:
    """What to call a function in a report: its own name, or that of the one that it wraps."""
    inner = getattr(function, "func", function)
    return str(getattr(inner, "__name__", type(inner).__name__))


def required_arguments(function: Callable[..., Any]) -> int | None:
    """Count the positional arguments that `function` needs, other than sample weights.

    Returns None if its signature does not tell, as with `*args`.
    """
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return None
    count = sum(
        each.default is each.empty and each.name != WEIGHT_KEYWORD
        for each in parameters
        if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)
    )
    is_open = any(each.kind is each.VAR_POSITIONAL for each in parameters)
    return None if is_open and not count else count


def check_fit_signature(fit: Callable[..., Any], *arguments: str, weighted: bool) -> None:
    """Refuse a training function that cannot be called with `arguments`, and any weights."""
    try:
        signature = inspect.signature(fit)
    except (TypeError, ValueError):
        return
    keywords = {WEIGHT_KEYWORD: None} if weighted else {}
    try:
        signature.bind(*arguments, **keywords)
    except TypeError as error:
        call = ", ".join([*arguments, *(f"{name}=…" for name in keywords)])
        remedy = "Give it those parameters"
        if not weighted and WEIGHT_KEYWORD in signature.parameters:
            remedy += ", or give the weights with --sample-weight"
        raise InputError(
            f"--fit is called as {name_of(fit)}({call}), which it does not accept "
            f"({first_line(error)}). {remedy}."
        ) from None
