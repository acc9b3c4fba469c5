"""Shapes as people type them."""

import re

from tiletune.client.importers.collector import as_tf32
from tiletune.client.importers.options import ImportOptions
from tiletune.client.workload import Entry
from tiletune.kernels.errors import Refusal


def import_shape(shape: str, options: ImportOptions) -> Entry:
    """MxNxK, or NxK where the options give M. The type defaults to f16."""
    sizes = re.split("[x*\N{MULTIPLICATION SIGN}]", shape.lower())
    if len(sizes) == 1:
        sizes = shape.split(",")
    if len(sizes) != len("mnk") and not (options.m and len(sizes) == len("nk")):
        raise Refusal("shapes", f"{shape[:40]!r} is not MxNxK, such as 4096x4096x4096, or NxK with M given apart")
    fields = dict(zip("knm", reversed(sizes), strict=False))
    entry = Entry.from_flat({"dtype": "f16"} | fields | options.problem_fields)
    return as_tf32(entry) if options.tf32 else entry
