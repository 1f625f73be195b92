"""From the faces seen in a few frames to the people in the cabin, which of them drives, and where they sit when."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np

from gpuface.core.errors import VideoError
from gpuface.core.types import Heads, Rows

MAX_REPEAT_DISTANCE = 0.45  # head sizes: two detections in one frame that are closer than this are of one face
SAME_PLACE = 0.6  # head sizes, by `Heads.distance_to`
MAX_LEAN = 1.5  # head sizes; the next seat is two or more away
MIN_LEAN_RATIO = 0.4  # of the two sizes, for someone who leans toward the camera
MIN_SIZE_RATIO = 0.65  # of two faces in the same row of seats
MIN_STAY_S = 4.0  # for which a face must stay in a new place to show that the camera has moved
TURNED_AWAY_S = 5.0  # someone unseen this near to a sighting has probably only turned away
TURNED_AWAY_CREDIT = 0.75  # what such a moment counts for, beside one in which the face shows
MAX_SHARED = 0.25  # of two places' sightings that may coincide, by false detections, if they are one person's
BELIEVED_SHARE = 0.5  # of the frames, in which an unconfirmed face must show to count in full
CLOSE_RIVALRY = 0.4  # above this, the chance of a few samples could decide who drives
MAX_RIVALRY = 0.8  # above this, either of two people may be the driver
MIN_SECOND_SIZE_RATIO = 0.55  # of a second person's face to the driver's; one in the back seat is smaller


@dataclass
class Detections(Rows):
    frame: np.ndarray  # (K,) int
    heads: Heads
    score: np.ndarray  # (K,) from 0 to 1

    @classmethod
    def none(cls) -> Self:
        return cls(np.empty(0, int), Heads.unknown(0), np.empty(0))

    def scaled(self, factor: float) -> "Detections":
        return Detections(self.frame, self.heads.scaled(factor), self.score)

    def distinct(self) -> Self:
        """Drops the detections that repeat a better one, and sorts the rest by frame and then by falling score."""
        found = self[np.lexsort((-self.score, self.frame))]
        repeats = np.zeros(len(found), bool)
        for step in range(1, np.bincount(found.frame).max(initial=0)):
            worse, better = found[step:], found[:-step]
            distance = np.linalg.norm(worse.heads.centre - better.heads.centre, axis=1)
            close = distance < MAX_REPEAT_DISTANCE * np.maximum(worse.heads.size, better.heads.size)
            repeats[step:] |= close & (worse.frame == better.frame)
        return found[~repeats]


@dataclass(frozen=True)
class Sighting:
    """Where a face showed, and when."""

    head: Heads  # one row
    times: np.ndarray  # rising
    certainty: float  # from 0 to 1, that it is a face and not a pattern on the wall

    @property
    def x(self) -> float:
        return self.head.centre[0, 0]

    @property
    def size(self) -> float:
        return self.head.size[0]

    def presence(self, frame_times: np.ndarray) -> np.ndarray:
        """Returns how surely the face was there, from 0 to 1, in each frame that was searched."""
        to_sighting_s = np.abs(frame_times[:, None] - self.times).min(1)
        return np.select([to_sighting_s == 0, to_sighting_s <= TURNED_AWAY_S], [1, TURNED_AWAY_CREDIT], 0)


@dataclass(frozen=True)
class Person:
    places: tuple[Sighting, ...]  # the usual one first

    @property
    def times(self) -> np.ndarray:
        return np.unique(np.concatenate([place.times for place in self.places]))

    def prominence(self, frame_times: np.ndarray, confirmed: bool) -> float:
        """Returns presence times the face's area. A camera is put up to show the driver, large and most of the time."""
        usual = self.places[0]
        weights = [
            place.presence(frame_times) * place.certainty * min(place.size, usual.size) ** 2  # leaning in adds nothing
            for place in self.places
        ]
        # Unconfirmed, a few sightings are more likely flukes than someone who mostly looks away.
        belief = 1 if confirmed else min(len(self.times) / (BELIEVED_SHARE * len(frame_times)), 1)
        return belief * np.max(weights, 0).mean()

    def also_at(self, place: Sighting) -> Self:
        return type(self)((*self.places, place))

    def is_seen_beside(self, place: Sighting) -> bool:
        own = self.times
        return len(np.intersect1d(own, place.times)) > MAX_SHARED * min(len(own), len(place.times))

    def could_be_at(self, place: Sighting, middle_x: float) -> bool:
        """True if a lean or a moved camera explains the place. `middle_x` parts the picture's halves."""
        if self.is_seen_beside(place):
            return False
        return any(_is_a_lean(own, place) for own in self.places) or self._camera_moved(place, middle_x)

    def _camera_moved(self, place: Sighting, middle_x: float) -> bool:
        """True if one place takes over from the other for good. A face in the other half is in another seat."""
        own, usual = self.times, self.places[0]
        takes_over = place.times[0] > own[-1] or place.times[-1] < own[0]
        stays = np.ptp(place.times) >= MIN_STAY_S
        same_half = (place.x > middle_x) == (usual.x > middle_x)
        return bool(takes_over and stays and same_half and _size_ratio(usual, place) > MIN_SIZE_RATIO)


def find_places(frame_times: np.ndarray, found: Detections) -> list[Sighting]:
    """Groups sightings by where they were, the most frequent first."""
    heads, times = found.heads, frame_times[found.frame]
    is_near = heads[:, None].distance_to(heads) < SAME_PLACE  # (K, K)
    is_left = np.ones(len(heads), bool)
    places = []
    while is_left.any():
        neighbours = (is_near & is_left).sum(1) * is_left
        group = is_near[neighbours.argmax()] & is_left
        places.append(Sighting(heads[group].median(), np.unique(times[group]), found.score[group].mean()))
        is_left &= ~group
    return places


def find_people(places: list[Sighting], middle_x: float, known: tuple[Person, ...] = ()) -> list[Person]:
    """Gives each place to the nearest person who could be there, or to a new one. The `known` stay first."""
    people = list(known)
    for place in places:
        distances = {
            number: min(place.head.distance_to(own.head)[0] for own in person.places)
            for number, person in enumerate(people)
            if person.could_be_at(place, middle_x)
        }
        if distances:
            nearest = min(distances, key=distances.__getitem__)
            people[nearest] = people[nearest].also_at(place)
        else:
            people.append(Person((place,)))
    return people


def _has_company(driver: Person, people: list[Person], frame_times: np.ndarray) -> bool:
    """True if most frames show another large face. It need not be the same one, as on a screen."""
    places = [place for person in people if person is not driver for place in person.places]
    large = [place for place in places if place.size > MIN_SECOND_SIZE_RATIO * driver.places[0].size]
    return bool(large) and np.isin(frame_times, np.concatenate([place.times for place in large])).mean() > 0.5


def _is_a_lean(first: Sighting, second: Sighting) -> bool:
    shift = np.linalg.norm(first.head.centre - second.head.centre)
    size = np.sqrt(first.size * second.size)
    return bool(shift < MAX_LEAN * size and _size_ratio(first, second) > MIN_LEAN_RATIO)


def _size_ratio(first: Sighting, second: Sighting) -> float:
    return min(first.size, second.size) / max(first.size, second.size)


@dataclass(frozen=True)
class Seating:
    """Who sits where in a view, and how clear it is which of them drives."""

    middle_x: float  # parts the halves of the picture
    confirmed: bool = True  # Stage 2 has told the faces from what only looks like one
    driver: Person | None = None
    passengers: tuple[Person, ...] = ()
    presence: float = 0  # the share of the frames in which the driver showed
    rivalry: float = 0  # the next most prominent person's share of the driver's prominence
    glimpsed_larger: bool = False  # a face much larger than the driver's showed, but too seldom to count
    second_person: bool = False  # another face is a close rival, or is large and shows in most of the frames

    def with_sightings(self, frame_times: np.ndarray, found: Detections) -> Self:
        """Adds the faces found in some frames. A known driver stays one; else it is the most prominent person."""
        known = (self.driver, *self.passengers) if self.driver else ()
        people = find_people(find_places(frame_times, found), self.middle_x, known)
        min_sightings = 2 if len(frame_times) > 3 else 1
        newcomers = [person for person in people[len(known) :] if len(person.times) >= min_sightings]
        if known:
            return replace(self, driver=people[0], passengers=(*people[1 : len(known)], *newcomers))
        if not newcomers:
            return self

        prominence = partial(Person.prominence, frame_times=frame_times, confirmed=self.confirmed)
        driver, *others = sorted(newcomers, key=prominence, reverse=True)
        # Viola-Jones may put two boxes on one head.
        rivals = [other for other in others if self.confirmed or not _is_a_lean(driver.places[0], other.places[0])]
        rivalry = prominence(rivals[0]) / prominence(driver) if rivals else 0
        glimpsed = [person.places[0].size for person in people if len(person.times) < min_sightings]
        return replace(
            self,
            driver=driver,
            passengers=tuple(others),
            presence=len(driver.times) / len(frame_times),
            rivalry=rivalry,
            glimpsed_larger=MIN_SIZE_RATIO * max(glimpsed, default=0) > driver.places[0].size,
            second_person=bool(rivalry > CLOSE_RIVALRY or _has_company(driver, people, frame_times)),
        )

    @property
    def sightings(self) -> int:
        return len(self.driver.times) if self.driver else 0

    @property
    def certainty(self) -> float:
        return self.driver.places[0].certainty if self.driver else 0

    def check_is_clear(self) -> None:
        if self.rivalry > MAX_RIVALRY:
            raise VideoError(
                "two people are equally likely to be the driver: "
                'set head.side to "left" or "right", or head.region, in a config'
            )

    @cached_property
    def seats(self) -> Heads:
        """The driver's places, the usual one first."""
        return _heads_at(self.driver.places if self.driver else ())

    def around(self, times: np.ndarray) -> tuple[np.ndarray, Heads]:
        """Returns rows of `times` and their seats: where the driver was last seen, then any other where next seen."""
        if not self.driver:
            return np.empty(0, int), self.seats
        seat_at = {time: number for number, place in enumerate(self.driver.places) for time in place.times}
        seen_times, seat_numbers = map(np.array, zip(*sorted(seat_at.items()), strict=True))
        after = np.searchsorted(seen_times, times)
        last = seat_numbers[np.maximum(after - 1, 0)]
        following = seat_numbers[np.minimum(after, len(seen_times) - 1)]
        moved = np.flatnonzero(last != following)
        return np.r_[np.arange(len(times)), moved], self.seats[np.r_[last, following[moved]]]

    def could_drive(self, heads: Heads) -> np.ndarray:
        """Marks the heads that are more like the driver's than a passenger's."""
        to_seat = heads.distance_to_nearest(self.seats)
        to_passenger = heads.distance_to_nearest(self._passenger_heads)
        is_large = heads.size > MIN_SIZE_RATIO * self.seats.size.min(initial=np.inf)
        return is_large & (to_passenger > np.minimum(to_seat, SAME_PLACE))

    def is_stranger(self, heads: Heads) -> np.ndarray:
        """Marks the heads that are in nobody's known place."""
        return heads.distance_to_nearest(self.seats.followed_by(self._passenger_heads)) > SAME_PLACE

    def moved(self, move: Callable[[np.ndarray], np.ndarray], zoom: float) -> Self:
        """Returns the seating in another view of the same turn, to which `move` takes points (N, 2)."""

        def moved_place(place: Sighting) -> Sighting:
            return replace(place, head=Heads(move(place.head.centre), place.head.size * zoom))

        def moved_person(person: Person) -> Person:
            return Person(tuple(map(moved_place, person.places)))

        middle_x, _ = move(np.array([self.middle_x, 0]))
        driver = moved_person(self.driver) if self.driver else None
        return replace(self, middle_x=middle_x, driver=driver, passengers=tuple(map(moved_person, self.passengers)))

    @cached_property
    def _passenger_heads(self) -> Heads:
        return _heads_at(place for person in self.passengers for place in person.places)


def _heads_at(places: Iterable[Sighting]) -> Heads:
    return Heads.unknown(0).followed_by(*(place.head for place in places))
