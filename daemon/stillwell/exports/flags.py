"""Which of an export's quality codes mean good. 0 does to some historians, and means bad to others."""

import re
from collections.abc import Collection

from stillwell.core.values import Status
from stillwell.exports.options import Options
from stillwell.files.access import fold
from stillwell.wire import quality
from stillwell.wire.quality import GOOD_WORDS, UNCERTAIN_WORDS, Convention, grade, whole

# Where a sheet has several, the earlier is the one whose meaning is surer.
HEADINGS = (
    "opcquality",
    "qualitydetail",
    "validity",
    "statuscode",
    "quality",
    "qualitycode",
    "dataintegrity",
    "qualität",
)
BY_HEADING: dict[str, Convention] = {
    "opcquality": quality.opc_da, "qualitydetail": quality.opc_da, "validity": quality.validity,
    "statuscode": quality.opc_ua,
}  # fmt: skip
SUFFIX = re.compile(
    r"(?i)[\s_.:/(\[-]*(quality ?(code|flag)?|validity|flags?|status ?(code)?|(?<![a-z])(q|qc|cd))[)\]]?$"
)
PLAIN_WORDS = ("good", "bad", "uncertain", "gut", "schlecht")
BAD_WORDS = ("bad", "invalid", "false", "schlecht", "error", "fail", *UNCERTAIN_WORDS)
DA_ONLY = {4, 8, 12, 20, 24, 28, 32, *range(64, 92, 4)}  # bad and uncertain codes that no other convention has


def _shown(codes: Collection[str]) -> Convention | None:
    """The convention that numbers show by themselves."""
    numbers = {number for code in codes if (number := whole(code)) is not None}
    if any(not 0 <= number < 2**30 for number in numbers):
        return quality.opc_ua
    if any(192 <= number & 255 <= 219 for number in numbers) or (numbers & DA_ONLY and numbers <= DA_ONLY | {0, 16}):
        return quality.opc_da
    return quality.proficy if max(numbers, default=0) == 100 else quality.wonderware if 133 in numbers else None


def look_like_flags(cells: Collection[str]) -> bool:
    """By what they hold alone."""
    codes = {cell.lower() for cell in cells}
    if any(code.startswith(PLAIN_WORDS) for code in codes):
        return all(code.startswith(GOOD_WORDS + BAD_WORDS) for code in codes)
    numbers = set(map(whole, codes))
    is_ua = all(
        number is not None and number & 0xF000 == 0 and (number == 0 or abs(number) >= 2**30) for number in numbers
    )
    return (192 in numbers and numbers <= DA_ONLY | {0, 16, 192, 216}) or (is_ua and len(numbers) > 1)


def good_codes(counts: dict[str, int], empty: int, heading: str, header: Collection[str], options: Options) -> set[str]:
    """Of the codes that one column holds so often. An empty cell objects to nothing."""
    folded, words = fold(heading), [code.lower() for code in counts if whole(code) is None]
    named = next((convention for word, convention in BY_HEADING.items() if folded.endswith(word)), None)
    if folded == "quality" and {"tagname", "datetime"} <= set(map(fold, header)):
        named = quality.wonderware
    convention = _shown(counts) or named
    settled = (
        bool(options.good_quality)
        or any(word.startswith(GOOD_WORDS) for word in words)
        or (all(word.startswith(BAD_WORDS) for word in words) and (convention or len(words) == len(counts)))
        or (empty > 4 * sum(counts.values()))  # only the exceptions are flagged
    )
    if not settled:
        raise ValueError(
            f"the column {heading!r} holds {', '.join(sorted(counts)[:6])}, and nothing says which is good; "
            "add --good-quality CODE, or --quality-column none"
        )
    return {code for code in counts if grade(code, convention or quality.evident, options.good_quality) is Status.OK}
