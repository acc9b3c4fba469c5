from tiletune import ImportOptions, import_bytes


def read(text, name="file", **options):
    return import_bytes(text.encode(), name, ImportOptions(**options))


def listed(workload):
    """Each entry in a line: its sizes and type, then whatever is not a default."""
    lines = []
    for entry in workload.entries:
        problem = entry.problem
        fields = problem.model_dump(mode="json", exclude_defaults=True, exclude={"m", "n", "k", "dtype", "out_dtype"})
        words = [f"{entry.m_values}x{problem.n}x{problem.k}", f"{problem.dtype}>{problem.out_dtype}"]
        words += [name if value is True else f"{name}={value}" for name, value in sorted(fields.items())]
        lines.append(" ".join(words + [f"*{entry.count}"] * (entry.count > 1)))
    return lines


def only(text, name="file", **options):
    """The one problem of the text, or the reason that it was skipped."""
    workload = read(text, name, **options)
    (outcome,) = listed(workload) + [skipped.reason for skipped in workload.skipped]
    return outcome
