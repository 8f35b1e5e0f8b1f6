"""Which classes a model has learned, and how they stand to the ones that are wanted of it."""

from collections.abc import Sequence
from dataclasses import dataclass

from yolojax.diagnostics import Location, Problems, refusal
from yolojax.formats.classes import Places, are_numbered, has_class_rows, listed, places_among
from yolojax.formats.datafile import names_file, read_names
from yolojax.formats.weights import Weights
from yolojax.onnx.metadata import OnnxModel
from yolojax.project.provenance import Provenance
from yolojax.project.sources import Reading, Sources
from yolojax.spec.network import Network
from yolojax.tasks.task import Task

STATE_THEM = "--weights-names FILE states the names that they learned"


@dataclass(frozen=True)
class ClassChange:
    """`places` has each wanted class's place among the learned ones, or None if it is new."""

    learned: Sequence[str]
    wanted: Sequence[str]
    places: Places

    @classmethod
    def between(cls, learned: Sequence[str], wanted: Sequence[str]) -> "ClassChange | None":
        places = places_among(learned, wanted)
        # Numbers stand in for missing names, unless the other list has them as names.
        are_unnamed = any(map(are_numbered, (learned, wanted))) and set(places) <= {None}
        is_same = places == list(range(len(learned))) or (
            are_unnamed and len(learned) == len(wanted)
        )
        return None if is_same else cls(learned, wanted, places)

    @property
    def new(self) -> list[str]:
        return [name for name, place in zip(self.wanted, self.places, strict=True) if place is None]

    @property
    def new_labels(self) -> frozenset[int]:
        return frozenset(label for label, place in enumerate(self.places) if place is None)

    @property
    def dropped(self) -> list[str]:
        kept = set(self.places)
        return [name for place, name in enumerate(self.learned) if place not in kept]

    @property
    def could_be_renaming(self) -> bool:
        """No class has moved, and each new name stands where a dropped one stood."""
        in_place = all(place in (None, label) for label, place in enumerate(self.places))
        return in_place and len(self.learned) == len(self.wanted)

    def warn_of_renaming(self, where: Location, problems: Problems) -> None:
        problem = f"the weights learned {listed(self.dropped)}, now taken to be {listed(self.new)}"
        problems.warn(where, problem, "check that these are the same classes, in the same order")

    def __str__(self) -> str:
        if not (self.new or self.dropped):
            return f"the classes in another order ({listed(self.learned)})"
        return f"other classes ({listed(self.learned)})"


class LearnedClasses:
    """As the user states them, or else as saved beside the weights. Failing both, 80 are COCO's."""

    def __init__(
        self, sources: Sources, export: OnnxModel | None, task: Task, reading: Reading
    ) -> None:
        self._weights, self._stated = sources.weights or "", sources.weights_names
        self._problems, self._listener = reading.problems, reading.listener
        self._usual, self._is_guess_told = task.usual_names, False
        known = Provenance.of(self._weights)
        self._is_published, self._has_run = (
            bool(known.published),
            bool(known.cfg and not known.published),
        )
        self._path = names_file(self._stated or str(known.names or "")) or "weights_names"
        self._recorded: list[str] = []
        with self._problems.collecting():
            if self._stated and not self._weights:
                raise refusal("--weights-names", "there are no weights", "pass --weights")
            if self._stated:
                self._recorded = read_names(self._stated, self._problems)
            elif export:
                self._recorded = export.names
            elif known.names:
                self._recorded = read_names(self._path, Problems())

    @property
    def are_known(self) -> bool:
        return bool(self._recorded) or self._is_published

    def change_of_export(self, held: list[str], wanted: list[str]) -> ClassChange | None:
        """None if its classes are to be read by position."""
        if len(self._recorded) != len(held):
            self._report_count(len(held))
        change = ClassChange.between(self._recorded, wanted)
        if change and len(change.new) == len(wanted) == len(held):
            change.warn_of_renaming(Location(self._weights), self._problems)
            return None
        return change

    def include_any(self, wanted: Sequence[str], count: int) -> bool:
        """For weights of `count` classes, as far as is known before they are read."""
        return any(place is not None for place in places_among(self._known(count), wanted))

    def default_names(self, count: int) -> list[str]:
        """For a command that is given none. Empty if there are none for so many classes."""
        names = self._known(count)
        if len(names) != count or (not self._recorded and self._has_run):
            return []
        self._tell_guess()
        return names

    def change(self, weights: Weights, network: Network, wanted: list[str]) -> ClassChange | None:
        """None if the heads are to be read by position, or cannot be read at all."""
        if not (weights.other_classes or len(weights.arrays) == len(network.tensors())):
            return None
        count = weights.other_classes or network.graph.classes
        learned = self._known(count)
        if len(learned) != count:
            self._report_count(count)
            return None
        change = ClassChange.between(learned, wanted)
        if not change:
            return None
        if count == len(wanted):
            # Unless they are mostly COCO's, in other places, 80 names may well be the weights' own.
            is_own = change.could_be_renaming or 2 * len(change.new) > count
            if not self._recorded and (is_own or self._has_run):
                return None
            if len(change.new) == count:
                change.warn_of_renaming(Location(self._weights), self._problems)
                return None
        if not has_class_rows(network.graph):
            if weights.other_classes:
                return None
            problem = f"these weights learned {change}, and this cfg cannot rearrange them"
            raise refusal(self._weights, problem, "list the classes as they were learned")
        self._tell_guess()
        return change

    def _known(self, count: int) -> list[str]:
        is_usual = self._weights and count == len(self._usual)
        return self._recorded or list(self._usual if is_usual else ())

    def _tell_guess(self) -> None:
        if not (self._recorded or self._is_published or self._is_guess_told):
            self._is_guess_told = True
            self._listener.note(
                f"The 80 classes of {self._weights} are taken to be COCO's; {STATE_THEM}"
            )

    def _report_count(self, count: int) -> None:
        problem = f"there are {len(self._recorded)} names, and {self._weights} has {count} classes"
        if self._stated:
            raise refusal(self._path, problem, "give the list that the weights were trained with")
        if self._recorded:
            self._problems.warn(Location(self._path), f"{problem}, so they are ignored", STATE_THEM)


def warn_of_change(change: ClassChange, weights: str, network: Network, problems: Problems) -> None:
    """For weights that are to detect the wanted classes as they are, with no further training."""
    where = Location(weights)
    if len(change.new) == len(change.wanted):
        problem = f"these weights learned {change}, and none of {listed(change.wanted)}"
        raise refusal(where, problem, f"train them first, or if that is wrong, {STATE_THEM}")
    problem = f"these weights learned {change}, which are matched by name"
    if change.new:
        problem += f"; {listed(change.new)} cannot be detected"
    problems.warn(where, problem, STATE_THEM if change.new and change.dropped else "")
    if change.dropped and any(getattr(h, "softmax", False) for h in network.graph.heads.values()):
        problem = "under softmax, objects of the classes left out would be taken for the others"
        raise refusal(where, problem, "name every class, and choose among them with --classes")
