"""What can be tuned: the suite's own kernels, and a manifest with a [tune] table."""

import abc
from collections.abc import Iterator, Sequence

from suite.adapters.interface import Problem
from suite.adapters.manifest.reading import load_manifest
from suite.adapters.opencl import KernelImplementation
from suite.adapters.spec import Spec
from suite.adapters.tuned import Tuned
from suite.adapters.tunings import TunedManifest, class_of, values_to_try
from suite.backend.interface import Backend
from suite.backend.launch import Constant, Launch, Value
from suite.digests import digest_of
from suite.impl.catalog import DESIGNS
from suite.impl.runtime.design import Design
from suite.impl.settings import legal_settings
from suite.impl.tuning import forced_shape, target_for
from suite.impl.tuning.entries import SHAPE, Entry, WorkClass, settings_for
from suite.impl.tuning.parameters import WORK_SHAPES
from suite.tuner.search import Grid, Point


class Tunable(abc.ABC):
    def __init__(self, spec: Spec, context: Backend) -> None:
        self._spec, self._context = spec, context

    @abc.abstractmethod
    def grids(self, work: WorkClass) -> list[Grid]:
        """The settings to search, by shape of work. The first grid holds the untuned point."""

    @abc.abstractmethod
    def point_of(self, work: WorkClass, tuning: Sequence[Entry]) -> Point:
        """The settings that this class of work gets from a tuning."""

    @abc.abstractmethod
    def at(self, point: Point) -> KernelImplementation:
        """The implementation, with these settings for every case."""

    @abc.abstractmethod
    def _launches(self, problem: Problem, point: Point) -> list[Launch]:
        """Plans the case without building any kernel."""

    def untuned(self) -> KernelImplementation:
        return self.at(self.point_of(WorkClass(), ()))

    def plan_digest(self, problem: Problem, point: Point) -> str:
        """A digest of the launches, which tells whether a setting changes anything for the case."""
        launches = self._launches(problem, point)
        return digest_of(part for launch in launches for part in _parts(launch))


class OwnKernels(Tunable):
    """The kernels of `tuned`."""

    _designed: tuple[Problem, Design] | None = None  # the latest, since checking a case takes time

    def grids(self, work: WorkClass) -> list[Grid]:
        default = str(self.point_of(work, ())[SHAPE])
        # One work-item's long run would keep a GPU busy until its watchdog resets it.
        shapes: Sequence[str] = (
            WORK_SHAPES if self._context.info.kind == "cpu" else ("gpu", "lanes")
        )
        if forced_shape(self._spec.options):
            shapes = ()
        grids = []
        for shape in dict.fromkeys([default, *shapes]):
            point = self.point_of(work, [Entry(settings={SHAPE: shape})])
            grids.append(Grid({SHAPE: (shape,), **legal_settings(shape)}, point))
        return grids

    def point_of(self, work: WorkClass, tuning: Sequence[Entry]) -> Point:
        target = target_for(self._context.info, self._spec.options, tuning).for_work(work)
        firsts = {name: legal[0] for name, legal in legal_settings(target.work_shape).items()}
        return {SHAPE: target.work_shape, **firsts, **target.settings}

    def at(self, point: Point) -> Tuned:
        return Tuned(self._context, self._spec.options, [Entry(settings=point)])

    def _launches(self, problem: Problem, point: Point) -> list[Launch]:
        if not self._designed or self._designed[0] is not problem:
            arguments = {**problem.call.inputs, **problem.call.parameters}
            self._designed = problem, DESIGNS[problem.layer.name](**arguments)
        _, design = self._designed
        target = self.at(point).target.for_work(class_of(problem))
        return [*design.plan_preparation(target), *design.plan(target)]


class ManifestLets(Tunable):
    """A manifest, whose [tune] table lists other values for its names under [let]."""

    def __init__(self, spec: Spec, context: Backend) -> None:
        super().__init__(spec, context)
        self._values = values_to_try(load_manifest(spec.manifests[0]).table)
        self._kernels = TunedManifest(spec.manifests, context, ())

    def grids(self, work: WorkClass) -> list[Grid]:
        return [Grid(self._values, self.point_of(work, ()))]

    def point_of(self, work: WorkClass, tuning: Sequence[Entry]) -> Point:
        firsts = {name: legal[0] for name, legal in self._values.items()}
        return {**firsts, **settings_for(tuning, work)}

    def at(self, point: Point) -> TunedManifest:
        self._kernels.tuning = [Entry(settings=point)]
        return self._kernels

    def _launches(self, problem: Problem, point: Point) -> list[Launch]:
        return self.at(point).plan(problem).all_launches


def _parts(launch: Launch) -> Iterator[str | bytes]:
    yield launch.source
    yield repr((launch.entry, launch.options, launch.global_size, launch.local_size))
    for argument in launch.arguments:
        yield argument.data.tobytes() if isinstance(argument, Constant | Value) else repr(argument)
