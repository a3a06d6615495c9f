"""Build the records that sidecars would send."""

from itertools import count

from meshsleuth.contracts.records import CALLER_VIEW, PAIRED, Call

_numbers = count(1)


def tree(service, *children, phase=None, operation="GET /", flags=0):
    return service, operation, phase, flags, children


def records_of(root_node, at_s=1000.0):
    """Return both views of each call, the entry call last."""
    trace, root = f"{next(_numbers):032x}", f"{next(_numbers):016x}"
    records = []

    def visit(node, call_id, parent, caller):
        service, operation, phase, flags, children = node
        for child in children:
            visit(child, f"{next(_numbers):016x}", call_id, service)
        views = (
            [(PAIRED, len(children)), (PAIRED | CALLER_VIEW, 0)] if parent else [(0, len(children))]
        )
        for view, made in views:
            link = "header" if parent else "entry"
            identity = (trace, root, call_id, parent, link, view | flags)
            records.append(
                Call(*identity, service, operation, caller, at_s, 1.0, 200, phase, None, made)
            )

    visit(root_node, root, None, None)
    return records
