"""The harness sends each option as a request of its own. This puts a question together again."""

import re
from collections.abc import Sequence
from os.path import commonprefix

from lm_eval.api.instance import Instance


def options_together(requests: Sequence[Instance]) -> list[list[Instance]]:
    """By task and row. For `acc_mutual_info` the harness asks each option again with no context: those stand apart."""
    groups: dict[object, list[Instance]] = {}
    for request in requests:
        row = request.args[0] if request.doc_id is None else (request.task_name, request.doc_id, not request.args[0])
        groups.setdefault(row, []).append(request)
    return list(groups.values())


def as_question(pairs: Sequence[tuple[str, str]]) -> tuple[str, list[str]]:
    """The prompt and the options. Where the contexts differ, as in WinoGrande, the options begin at that word."""
    prompt = commonprefix([context for context, _ in pairs])  # noqa: RUF071 (these are no paths)
    if any(context != prompt for context, _ in pairs):
        prompt = re.sub(r"\S*\Z", "", prompt)
    return prompt, [context[len(prompt) :] + continuation for context, continuation in pairs]
