"""Multiple-choice questions as examples whose target is all their options, each behind a mask."""

from collections.abc import Iterable
from itertools import chain

from more_itertools import batched

from pathmlm.data.cache.store import Example, Store
from pathmlm.data.cache.tokenizing import ROWS_AT_ONCE, Tokenizing
from pathmlm.data.schema.roles import Row
from pathmlm.errors import InputError, RowCount
from pathmlm.text.questions import encode_questions, fitted


class QuestionTokenizing(Tokenizing):
    def _fill(self, store: Store, rows: Iterable[Row], name: str) -> list[str]:
        long = RowCount()
        for chunk in batched(rows, ROWS_AT_ONCE):
            questions = encode_questions(self.layout, [(row.source or "", row.targets) for row in chunk])
            for row, question in zip(chunk, questions, strict=True):
                long.see(row.number, question.length > self.max_length)
                source, options = fitted(self.layout, question, self.max_length)
                store.add(Example(source, tuple(chain.from_iterable(options))))
        found = f"{name}: {long} are over {self.max_length} tokens, with their longest option."
        if long and not self.truncate:
            raise InputError(f"{found} Set --data.truncate true to cut the start of their contexts.")
        return [f"{found} Cutting their contexts' start, and options that take over half."] if long else []
