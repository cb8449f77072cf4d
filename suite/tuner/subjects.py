"""What can be tuned, as two classes with the same methods: our own kernels, and a manifest."""

from collections.abc import Sequence

from suite.adapters.interface import Problem
from suite.adapters.manifest.reading import load_manifest
from suite.adapters.spec import Spec
from suite.adapters.tuned import Tuned
from suite.adapters.tunings import TunedManifest, class_of, values_to_try
from suite.backend.interface import Backend
from suite.backend.launch import Launch
from suite.impl.catalog import DESIGNS
from suite.impl.runtime.design import Design
from suite.impl.settings import legal_settings
from suite.impl.tuning import WORK_SHAPES, forced_shape, target_for
from suite.impl.tuning.entries import SHAPE, Entry, WorkClass, settings_for
from suite.tuner.search import Grid, Point


class OwnKernels:
    """The kernels of `tuned`."""

    def __init__(self, spec: Spec, context: Backend) -> None:
        self._options, self._context = spec.options, context
        self._designed: tuple[Problem, Design] | None = None  # the latest, as checks take time

    def grids(self, work: WorkClass) -> list[Grid]:
        """The settings to search, by shape of work. The first grid holds the untuned point."""
        default = str(self.point_of(work, ())[SHAPE])
        # One work-item's long run would keep a GPU busy until its watchdog resets it.
        others = WORK_SHAPES if self._context.info.kind == "cpu" else ("gpu", "lanes")
        shapes = [default] if forced_shape(self._options) else [default, *others]
        grids = []
        for shape in dict.fromkeys(shapes):
            point = self.point_of(work, [Entry(settings={SHAPE: shape})])
            grids.append(Grid({SHAPE: (shape,), **legal_settings(shape)}, point))
        return grids

    def point_of(self, work: WorkClass, tuning: Sequence[Entry]) -> Point:
        """The settings that this class of work gets from a tuning."""
        target = target_for(self._context.info, self._options, tuning).for_work(work)
        firsts = {name: legal[0] for name, legal in legal_settings(target.work_shape).items()}
        return {SHAPE: target.work_shape, **firsts, **target.settings}

    def at(self, point: Point) -> Tuned:
        """The implementation, with these settings for every case."""
        return Tuned(self._context, self._options, [Entry(settings=point)])

    def launches(self, problem: Problem, point: Point) -> list[Launch]:
        """Plans the case without building any kernel."""
        if not self._designed or self._designed[0] is not problem:
            arguments = {**problem.call.inputs, **problem.call.parameters}
            self._designed = problem, DESIGNS[problem.layer.name](**arguments)
        _, design = self._designed
        target = self.at(point).target.for_work(class_of(problem))
        return [*design.plan_preparation(target), *design.plan(target)]


class ManifestLets:
    """A manifest, whose [tune] table lists other values for its names under [let]."""

    def __init__(self, spec: Spec, context: Backend) -> None:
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

    def launches(self, problem: Problem, point: Point) -> list[Launch]:
        return self.at(point).plan(problem).all_launches
