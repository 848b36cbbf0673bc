"""The text of a continuation, up to the first stop string."""

import re
from collections.abc import Sequence

from pathmlm.text.layout import Layout
from pathmlm.text.tokenizer import Ids
from pathmlm.text.wordpiece import CHINESE

LITERAL_NEWLINE = re.compile(r" ?\\ ?n\b ?")
"""What a tokenizer without a newline is given in its place."""
SPLITS_WORDS = re.compile(f"[\\W_{CHINESE}]")


class Stops:
    """Finds stop strings as they are written, and as the tokenizer writes them: `q :` for `Q:` under uncased BERT."""

    def __init__(self, layout: Layout, stops: Sequence[str], skip_blank: bool = False) -> None:
        """With `skip_blank`, they count only from the first word on."""
        self.layout, self.skip_blank = layout, skip_blank
        forms = [form for stop in stops for form in (re.escape(stop), re.sub(r"\s+|\S+( \S+)*", self._pattern, stop))]
        self.pattern = re.compile("|".join(forms)) if forms else None
        # To a model that learnt its text as written, a backslash and an n are just that, unless a newline is awaited.
        self.reads_newlines = not layout.has_newline and (not layout.exact or any("\n" in stop for stop in stops))

    def text(self, source: Ids, tokens: Sequence[int]) -> tuple[str, bool]:
        """What the tokens write after `source` and before the first stop string, and whether they have reached one."""
        layout = self.layout
        if layout.version == 1:
            text = layout.detokenize(tokens, skip_special_tokens=True)
        else:
            text = layout.text_after(source, tokens)
        if self.reads_newlines:
            text = LITERAL_NEWLINE.sub("\n", text)
        if self.skip_blank:
            text = text.lstrip()
        found = self.pattern.search(text) if self.pattern else None
        if found:
            text = text[: found.start()]
            text = text if found[0].startswith("\n") else text.removesuffix(" ")  # the stop word's own space
        return layout.trim(text, source), found is not None

    def _pattern(self, part: re.Match[str]) -> str:
        """For words with single spaces between them, or for other blank space."""
        layout, ids = self.layout, self.layout.encode([part[0]])[0]
        written = layout.text_after((), ids).strip()
        if not written or layout.tokenizer.unk_token_id in ids:
            return re.escape(part[0])
        if not layout.guesses_spaces:
            return re.escape(written)
        pattern = re.escape(written[0])
        for left, space, right in re.findall(r"(?=(\S)( ?)(\S))", written):
            pattern += (" ?" if SPLITS_WORDS.search(left + right) else space) + re.escape(right)
        return pattern
