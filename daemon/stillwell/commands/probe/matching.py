"""Finds a bundle's tags among what servers and brokers offer, and writes them as a tag list."""

import csv
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from stillwell.commands.probe.lines import Offer
from stillwell.config.tag_list import FOUND_AS
from stillwell.errors import listing
from stillwell.files.access import staging
from stillwell.files.tables import as_text

COLUMNS = ("tag", "device", "node", "sparkplug", "metric", "totalizer", FOUND_AS)
MOST_CHOICES = 20
VALUE_WORDS = ("value", "pv", "cv", "val")  # a last part that only says which of an object's variables is meant


def _parts(name: str) -> list[str]:
    """Without letter case or punctuation. The zero keeps T1_1 from being T11."""
    parts = (re.sub(r"[\W_]", "", re.sub(r"(?<=\d)[\W_]+(?=\d)", "0" * 9, part)) for part in re.split(r"[./\\:]", name))
    return [part.casefold() for part in parts if part]


def _endings(name: str) -> Iterator[str]:
    parts = _parts(name)
    for own in (parts, parts[:-1] * (parts[-1:] != [] and parts[-1] in VALUE_WORDS)):
        yield from (_joined(own[k:]) for k in range(len(own)))


def _joined(parts: list[str]) -> str:
    return "".join(_parts("_".join(parts)))


def match(tags: Sequence[str], offers: Sequence[Offer]) -> dict[str, list[Offer]]:
    """For each tag, the offers whose path ends in its name."""
    index: dict[str, list[Offer]] = defaultdict(list)
    for offer in offers:
        for ending in {ending for path in offer.paths for ending in _endings(path)}:
            index[ending].append(offer)
    return {tag: index.get(_joined(_parts(re.sub(r"\s+[(\[].*[)\]]$", "", tag))), []) for tag in tags}


def write_list(path: Path, tags: Sequence[str], totalizers: Sequence[str], offers: Sequence[Offer]) -> tuple[str, bool]:
    """Where there is no single match, the row starts with #. Gives what to tell, and whether every tag was matched."""
    found = match(tags, offers)
    claims = [id(choices[0]) for choices in found.values() if len(choices) == 1]
    unsure = [tag for tag, choices in found.items() if len(choices) != 1 or claims.count(id(choices[0])) > 1]
    rows = [
        ("#" * (tag in unsure) + tag, offer)
        for tag, choices in found.items()
        for offer in choices[:MOST_CHOICES] or [Offer(("no match",), {})]
    ]
    used = {id(offer) for _, offer in rows}
    rows += [("#", offer) for offer in offers if unsure and id(offer) not in used]
    with staging(path.parent) as scratch, (scratch / path.name).open("w", newline="", encoding="utf-8") as file:
        out = csv.DictWriter(file, COLUMNS)
        out.writeheader()
        for tag, offer in rows:
            cells = {"tag": tag, "totalizer": "yes" * (tag.lstrip("#") in totalizers), FOUND_AS: offer.paths[0]}
            out.writerow({key: as_text(cell) for key, cell in (cells | offer.keys).items()})
    text = f"{path}: {len(tags) - len(unsure)} of {len(tags)} tags are matched, among {len(offers)} on offer."
    if unsure:
        text += f"\nFor {listing(unsure)}, put the name on the right row, in place of its #."
    return text, not unsure
