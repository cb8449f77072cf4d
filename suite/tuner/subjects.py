"""What can be tuned, as two classes with one interface: `tuned`'s kernels, and a manifest.

A *point* has a value for every setting, and a *grid* lists the legal values.
A *shape of work* is how kernels divide work: "cpu", "gpu", or "lanes" (as "gpu", with small tiles).
"""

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
from suite.impl.tuning.entries import WORK_SHAPE, Entry, WorkClass, settings_for
from suite.tuner.search import Grid, Point


class OwnKernels:
    def __init__(self, spec: Spec, context: Backend) -> None:
        self._options, self._context = spec.options, context
        self._last_design: tuple[Problem, Design] | None = None  # cached, as it is slow to make

    def grids(self, work: WorkClass) -> list[Grid]:
        """The settings to search, by shape of work. The first grid holds the untuned point."""
        default = str(self.point_of(work, ())[WORK_SHAPE])
        # The "cpu" shape has long work-items, which could make a GPU's watchdog reset it.
        allowed = WORK_SHAPES if self._context.info.kind == "cpu" else ("gpu", "lanes")
        shapes = [default] if forced_shape(self._options) else [default, *allowed]
        grids = []
        for shape in dict.fromkeys(shapes):
            point = self.point_of(work, [Entry(settings={WORK_SHAPE: shape})])
            grids.append(Grid({WORK_SHAPE: (shape,), **legal_settings(shape)}, point))
        return grids

    def point_of(self, work: WorkClass, tuning: Sequence[Entry]) -> Point:
        """The settings that this class of work gets from a tuning."""
        target = target_for(self._context.info, self._options, tuning).for_work(work)
        defaults = {name: legal[0] for name, legal in legal_settings(target.work_shape).items()}
        return {WORK_SHAPE: target.work_shape, **defaults, **target.settings}

    def at(self, point: Point) -> Tuned:
        """The implementation, with these settings for every case."""
        return Tuned(self._context, self._options, [Entry(settings=point)])

    def launches(self, problem: Problem, point: Point) -> list[Launch]:
        """Plans the case without building any kernel."""
        if not self._last_design or self._last_design[0] is not problem:
            arguments = {**problem.call.inputs, **problem.call.parameters}
            self._last_design = problem, DESIGNS[problem.layer.name](**arguments)
        _, design = self._last_design
        target = self.at(point).target.for_work(class_of(problem))
        return [*design.plan_preparation(target), *design.plan(target)]


class TunableManifest:
    """A manifest, whose [tune] table lists other values for its names under [let]."""

    def __init__(self, spec: Spec, context: Backend) -> None:
        self._values = values_to_try(load_manifest(spec.manifests[0]).table)
        self._kernels = TunedManifest(spec.manifests, context, ())

    def grids(self, work: WorkClass) -> list[Grid]:
        return [Grid(self._values, self.point_of(work, ()))]

    def point_of(self, work: WorkClass, tuning: Sequence[Entry]) -> Point:
        defaults = {name: legal[0] for name, legal in self._values.items()}
        return {**defaults, **settings_for(tuning, work)}

    def at(self, point: Point) -> TunedManifest:
        self._kernels.tuning = [Entry(settings=point)]
        return self._kernels

    def launches(self, problem: Problem, point: Point) -> list[Launch]:
        return self.at(point).plan(problem).all_launches
