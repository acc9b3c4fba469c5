"""A folder of build products, named by what they were built from and safe for many processes at once."""

import hashlib
import json
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path


def cached(folder: Path, inputs: Sequence[str], suffix: str, build: Callable[[Path], object]) -> Path:
    """The file built from `inputs`. `build` writes it to the path it is given, unless it exists already."""
    path = folder / (hashlib.sha256(json.dumps(inputs).encode()).hexdigest() + suffix)
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            draft = Path(scratch, path.name)
            build(draft)
            draft.replace(path)
    return path
