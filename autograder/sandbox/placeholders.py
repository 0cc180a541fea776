"""Modules that import without complaint, so that only using them has any effect."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from detlab.checks.rules import OffLimits


class Placeholder(ModuleType):
    """Any attribute is another placeholder. A call does nothing for Colab, and otherwise fails."""

    __all__: list[str] = []

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return Placeholder(f"{self.__name__}.{name}")

    def __call__(self, *arguments: Any, **options: Any) -> None:
        if not self.__name__.startswith("google"):
            raise OffLimits(self.__name__.partition(".")[0])


class Finder(MetaPathFinder, Loader):
    def __init__(self, packages: Sequence[str]):
        self.packages = packages

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        ours = name.partition(".")[0] in self.packages
        return ModuleSpec(name, self, is_package=True) if ours else None

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return Placeholder(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        pass


def install(off_limits: Sequence[str]) -> None:
    sys.meta_path.insert(0, Finder(["google", *off_limits]))


@contextmanager
def refusing(packages: Sequence[str]) -> Iterator[None]:
    """Importing one of these fails here, so nothing that needs one stays loaded."""
    absent = [name for name in packages if name not in sys.modules]
    sys.modules.update(dict.fromkeys(absent))  # type: ignore[arg-type]
    yield
    for name in absent:
        del sys.modules[name]
