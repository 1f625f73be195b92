"""Who is the driver, and where to look for them at each time."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from gpuface.core.errors import VideoError
from gpuface.core.types import Heads
from gpuface.head.detections import Detections
from gpuface.head.people import MIN_SIZE_RATIO, SAME_PLACE, Person, Place, find_people, find_places

MAX_RIVALRY = 0.8  # above this, either of two people may be the driver


@dataclass(frozen=True)
class Seating:
    middle_x: float  # parts the halves of the picture
    driver: Person | None = None
    passengers: tuple[Person, ...] = ()
    rivalry: float = 0  # the next most prominent person's share of the driver's prominence
    glimpsed_larger: bool = False  # a face much larger than the driver's showed, but too seldom to count

    def with_sightings(self, frame_times: np.ndarray, found: Detections) -> Self:
        """With the faces found in some frames added. A known driver stays one; else it is the most prominent person."""
        known = (self.driver, *self.passengers) if self.driver else ()
        people = find_people(find_places(frame_times, found), self.middle_x, known)
        min_sightings = 2 if len(frame_times) > 3 else 1
        newcomers = [person for person in people[len(known) :] if len(person.times) >= min_sightings]
        if known:
            return replace(self, driver=people[0], passengers=(*people[1 : len(known)], *newcomers))
        if not newcomers:
            return self
        driver, *others = sorted(newcomers, key=lambda person: person.prominence(frame_times), reverse=True)
        rivalry = others[0].prominence(frame_times) / driver.prominence(frame_times) if others else 0
        glimpsed = [person.places[0].size for person in people if len(person.times) < min_sightings]
        glimpsed_larger = MIN_SIZE_RATIO * max(glimpsed, default=0) > driver.places[0].size
        return replace(self, driver=driver, passengers=tuple(others), rivalry=rivalry, glimpsed_larger=glimpsed_larger)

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
        """Where the driver was last seen before each time and next seen after it: rows of `times`, and their seats."""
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
        """Whether each head is more like the driver's than a passenger's."""
        to_seat = heads.distance_to_nearest(self.seats)
        to_passenger = heads.distance_to_nearest(self._passenger_heads)
        is_large = heads.size > MIN_SIZE_RATIO * self.seats.size.min(initial=np.inf)
        return is_large & (to_passenger > np.minimum(to_seat, SAME_PLACE))

    def is_stranger(self, heads: Heads) -> np.ndarray:
        """Whether each head is in nobody's known place."""
        return heads.distance_to_nearest(self.seats.followed_by(self._passenger_heads)) > SAME_PLACE

    def moved(self, move: Callable[[np.ndarray], np.ndarray], zoom: float) -> Self:
        """In another view of the same turn: `move` takes points (N, 2) there."""

        def moved_place(place: Place) -> Place:
            return replace(place, head=Heads(move(place.head.centre), place.head.size * zoom))

        def moved_person(person: Person) -> Person:
            return Person(tuple(map(moved_place, person.places)))

        middle_x, _ = move(np.array([self.middle_x, 0]))
        driver = moved_person(self.driver) if self.driver else None
        return replace(self, middle_x=middle_x, driver=driver, passengers=tuple(map(moved_person, self.passengers)))

    @cached_property
    def _passenger_heads(self) -> Heads:
        return _heads_at(place for person in self.passengers for place in person.places)


def _heads_at(places: Iterable[Place]) -> Heads:
    return Heads.unknown(0).followed_by(*(place.head for place in places))
