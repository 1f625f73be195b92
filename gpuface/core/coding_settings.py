"""The config's [coding] table, which says what a lab's own names for behaviours mean."""

from typing import Annotated

from pydantic import Field

MAX_NAMES = 1000

# Each of a lab's names maps to "kind", to "kind: zone", or to "" if its rows are to be left out.
CodingNames = Annotated[dict[str, Annotated[str, Field(max_length=200)]], Field(max_length=MAX_NAMES)]
