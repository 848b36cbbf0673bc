"""A teacher: a model that writes candidate targets for the student's sources."""

import json
from collections.abc import Iterator, Sequence
from copy import deepcopy
from typing import Any

import torch

from pathmlm.data.cache.store import Store
from pathmlm.decoding.methods.autoregressive import Autoregressive
from pathmlm.decoding.methods.base import DecodingMethod, Job
from pathmlm.decoding.methods.parallel import Parallel
from pathmlm.decoding.methods.registry import method_for
from pathmlm.decoding.search.trace import DecodingPath
from pathmlm.errors import check_number
from pathmlm.inference.batching import job_batches
from pathmlm.inference.devices import Executor
from pathmlm.inference.generator import Generator
from pathmlm.model.architectures import overflows_in_fp16
from pathmlm.model.autoregressive import AutoregressiveNetwork
from pathmlm.model.io.folder import fingerprint
from pathmlm.model.network import Network
from pathmlm.plugins import code_hash
from pathmlm.text.layout import Layout
from pathmlm.text.tokenizer import Ids
from pathmlm.training.config.path import TeacherConfig


def teaching_method(network: Network, config: TeacherConfig) -> DecodingMethod:
    """The teacher's decoding method. Refuses settings that do not suit it."""
    is_autoregressive = isinstance(network, AutoregressiveNetwork)
    return method_for(network, config.autoregressive_decoding() if is_autoregressive else config.decoding())


class Teacher:
    """The student's starting model, which reads and writes the student's own tokens."""

    def __init__(self, network: Network, config: TeacherConfig, precision: str, student: Layout, data: Store) -> None:
        self.student, self.data, self.fingerprint = student, data, fingerprint(network)
        if precision == "16-mixed" and overflows_in_fp16(network.backbone.config):
            precision = "32-true"
        self.method = teaching_method(_fast_copy(network, precision), config)
        self.precision, settings = precision, self.method.settings
        self.settings = json.dumps(
            [precision, settings.order, config.steps, config.paths, config.lengths, settings.choice]
        ) + code_hash(settings.order, settings.choice)

    def address(self, sources: Sequence[Ids]) -> tuple[Any, ...]:
        """All that decides the candidates of these sources, beside the fingerprint."""
        return self.settings, *sources

    def candidates(self, sources: Sequence[Ids]) -> Iterator[list[Ids]]:
        """Each source's candidate targets, with the teacher's choice first."""
        found, layout = self._search([Job(source, None) for source in sources]), self.method.layout
        return ([layout.without_blanks(path.tokens) for path in own] for own in found)

    def _search(self, jobs: list[Job]) -> Iterator[list[DecodingPath]]:
        assert isinstance(self.method, Parallel)
        for batch in job_batches(self.method, jobs, self.method.network.device):
            yield from ([found.best, *found.candidates] for found in self.method.search(batch))


class OtherTeacher(Teacher):
    """Any other model. It is given the sources as they were written, and its texts become the student's tokens."""

    def __init__(self, network: Network, config: TeacherConfig, precision: str, student: Layout, data: Store) -> None:
        super().__init__(network, config, precision, student, data)
        self.generator = Generator(Executor(self.method.network), self.method.settings)
        self.settings += f" {config.beams} {student.fingerprint()}"

    def address(self, sources: Sequence[Ids]) -> tuple[Any, ...]:
        return *super().address(sources), *map(self.data.prompt, sources)  # a span is a place in the source, as cut

    def candidates(self, sources: Sequence[Ids]) -> Iterator[list[Ids]]:
        jobs = list(self.generator.jobs(self.generator.encode(map(self.data.prompt, sources))))
        if isinstance(self.method, Parallel):
            texts = ([path.text(self.method.layout.codec) for path in own] for own in self._search(jobs))
        else:
            # A batch runs until its longest text ends, so sources of one length go together.
            order = sorted(range(len(jobs)), key=lambda index: len(jobs[index].source))
            results = dict(zip(order, self._whole_texts([jobs[index] for index in order]), strict=True))
            texts = (results[index] for index in range(len(jobs)))
        return (self.student.codec.encode(own, [source] * len(own)) for own, source in zip(texts, sources, strict=True))

    def _whole_texts(self, jobs: list[Job]) -> Iterator[list[str]]:
        """Each job's text, or none if it did not end or holds an unknown token, which decoding would leave out."""
        method, layout = self.method, self.method.layout
        assert isinstance(method, Autoregressive)
        unknown = {layout.tokenizer.unk_token_id} - {layout.sep_id}
        for batch in job_batches(method, jobs, method.network.device):
            for job, (tokens, score) in zip(batch, method.write(batch), strict=True):
                check_number(score)
                is_whole = tokens[-1] == layout.sep_id and unknown.isdisjoint(tokens)
                yield [layout.codec.decode(tokens, job.source)] * is_whole


def _fast_copy(teacher: Network, precision: str) -> Network:
    if precision == "32-true":
        return deepcopy(teacher).optimized()
    if precision == "bf16-mixed":  # cast once, where autocast would cast at every pass
        teacher = deepcopy(teacher)
        for layer in teacher.backbone.modules():
            if isinstance(layer, torch.nn.Linear):
                layer.to(torch.bfloat16)
    return teacher
