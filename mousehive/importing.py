"""Imports a user's own code, from the very file that they name. No text from a stored file may come here."""

import hashlib
import pkgutil
import re
import sys
from functools import cache
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any, TypeGuard

from mousehive_core.errors import UserError, one_line
from mousehive_core.files import local_path

_folders: list[str] = []  # those that were added to the import path, newest first


def _prefer(folder: Path) -> None:
    """Lets `import helper` find this folder's: after what is installed, but before any earlier folder's."""
    earlier = [other for other in _folders if other != str(folder)]
    shadowed = {module.name for module in pkgutil.iter_modules([str(folder)])}
    for name, module in list(sys.modules.items()):
        package = name.partition(".")[0]
        if package in shadowed:
            file = getattr(module, "__file__", None) or ""
            if any(Path(file).with_suffix("").is_relative_to(Path(other, package)) for other in earlier):
                del sys.modules[name]
    installed = [entry for entry in sys.path if entry not in _folders]
    _folders[:] = earlier if str(folder) in installed else [str(folder), *earlier]
    sys.path[:] = installed + _folders


def import_source(source: str) -> ModuleType:
    """`folder/file.py`, or a module's name; a file of that name in the working folder comes first."""
    file = local_path(source.removesuffix(".py") + ".py").resolve()
    if not (source.endswith(".py") or file.is_file()):
        _prefer(Path.cwd())
        return import_module(source)
    _prefer(file.parent)
    return _run(file, file.read_bytes())


@cache
def _run(file: Path, content: bytes) -> ModuleType:
    """Once for each content, so that a game and a policy from one file share its classes."""
    # Named after its whole path, since its own name may be another module's.
    spec = spec_from_file_location(f"{file.stem}_{hashlib.sha256(bytes(file)).hexdigest()[:16]}", file)
    assert spec
    module = sys.modules[spec.name] = module_from_spec(spec)
    exec(compile(content, file, "exec"), vars(module))
    return module


def names_code(name: Any) -> TypeGuard[str]:
    """Whether this is written as `file.py:name` or `module:name`."""
    return isinstance(name, str) and re.fullmatch(r".+:\w+", name) is not None and not local_path(name).exists()


def import_object(name: str, what: str) -> tuple[Any, ModuleType]:
    """The thing that `file.py:name` names, and its module."""
    source, _, attribute = name.rpartition(":")
    try:
        module = import_source(source)
    except (ImportError, AttributeError, SyntaxError, ValueError, TypeError, OSError) as error:
        raise UserError(f"cannot load the {what} '{name}': {one_line(error)}") from error
    if not hasattr(module, attribute):
        raise UserError(f"cannot load the {what} '{name}': {source} has no attribute '{attribute}'")
    return getattr(module, attribute), module
