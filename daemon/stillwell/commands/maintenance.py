"""What `stillwell maintenance` does. The daemon finds it in the journal within a second."""

import time
from collections.abc import Sequence

from stillwell.config.site import Site
from stillwell.errors import BadInput, listing
from stillwell.files.tables import aligned
from stillwell.storage.database import opened
from stillwell.storage.journal import JOURNAL, JournalFile
from stillwell.storage.logbook import LONGEST_WORK_S, Maintenance, signed
from stillwell.units import DAY_S
from stillwell.wire.messages import iso


def _spelt(site: Site, tags: Sequence[str]) -> list[str]:
    """As the site file has them, whatever their letter case."""
    found = []
    for tag in tags:
        like = [name for name in site.tags if name.casefold() == tag.casefold()]
        if tag not in like and len(like) != 1:
            raise BadInput(f"{site.name} has no tag {tag}; it has {listing(list(site.tags), 30)}")
        found.append(tag if tag in like else like[0])
    return list(dict.fromkeys(found))


def begin(site: Site, tags: Sequence[str], seconds: float, note: str) -> None:
    """For a tag that is under maintenance already, this sets a new end."""
    if not 0 < seconds <= LONGEST_WORK_S:
        raise BadInput(
            f"--for: must be more than nothing, and at most {LONGEST_WORK_S // DAY_S} days; else use out_of_service"
        )
    names, now = _spelt(site, tags), time.time()
    with opened(JournalFile, site.state_dir / JOURNAL) as file:
        file.maintain(now, names, [Maintenance(tag, now, now + seconds, *signed(note)) for tag in names])


def end(site: Site, tags: Sequence[str]) -> None:
    """With no tags, all of it."""
    with opened(JournalFile, site.state_dir / JOURNAL) as file:
        names, now = _spelt(site, tags), time.time()
        active = [work.tag for work in file.unended().values() if work.under_way(now)]
        if idle := [tag for tag in names if tag not in active]:
            raise BadInput(f"{listing(idle)}: not under maintenance")
        file.maintain(now, names or active)


def under_way(site: Site) -> str:
    with opened(JournalFile, site.state_dir / JOURNAL) as file:
        works = [work for work in file.unended().values() if work.under_way(time.time())]
    rows = [(work.tag, iso(work.start), iso(work.end), work.user, work.note) for work in works]
    return aligned([("tag", "since", "until", "by", "note"), *rows]) if rows else "Nothing is under maintenance."
