"""The names of columns: ranges of them, and what a name says of the content where no option does."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache

from gdmkit.base import limits
from gdmkit.base.problems import Problems, nearest, quoted
from gdmkit.base.words import fold

ROW_NAMES = "row.names"
"""What an option calls R's unnamed first column, as `read.table` does."""

_PERSON = (
    "student|stud|pupil|examinee|candidate|person|subject|subj|participant|respondent|user|learner|"
    "testtaker|child|case|applicant|patient|serial"
)
_NUMBERED = "stu|std|cand|pers|sub|roll|reg|registration|record|matriculation|matrikel"
_PERSON_ID = re.compile(
    rf"(anon|unique|cnt|local|state|sis)?(({_PERSON})|({_PERSON}|{_NUMBERED})s?"
    r"(id|ids|idnumber|no|nr|num|number|nummer|code|uuid))"
    rf"|id({_PERSON}|{_NUMBERED}|s|no|number|code)?|(p|s|u|ss|uu|gu)id|identifier"
)
_BACKGROUND = frozenset(
    re.findall(
        r"\w+",
        """female male sex gender girl boy age birth dob race ethnicity ses escs hisei migra immig ell iep frl
        group grp cohort treatment treat condition grade year wave occasion school class classroom teacher
        district region country cntry cnt site name firstname lastname surname email date timestamp duration
        booklet book form version rater scorer marker judge weight wgt wt totwgt houwgt senwgt fstuwt freq
        frequency count zone jkzone jkrep stratum strata psu cluster total sum sumscore totalscore rawscore
        score percent theta""",
    )
)
_QUALIFIERS = frozenset(
    re.findall(
        r"\w+",
        """is id no nr num number code dummy flag level type of in years at student st stu examinee pupil
        first last full middle family given test exam raw scale sampling sample final w jk rep replicate""",
    )
)
_OF_NO_PERSON = _BACKGROUND | {"item", "question", "problem", "task", "test", "exam", "skill", "course"}
_SERIES = 3
"""So many numbered columns of one stem, such as school1 to school3, are the items of a scale."""

_LONG_ITEM = re.compile(r"(item|question|problem|task|exercise)s?(id|name|no|nr|num|number|code)?|variable")
_LONG_RESPONSE = re.compile(
    r"(item)?(response|resp|score|answer|value|outcome|points|result|rating)s?|(is|answered)?correct(ly)?"
)


def expand_ranges(
    asked: Sequence[str], names: Sequence[str], option: str, origin: str, lenient: bool = False
) -> list[str]:
    """The names that `asked` gives one by one or as ranges `first:last`. If lenient, unknown names pass."""
    places: dict[str, int] = {}
    for place, name in enumerate(names):
        places.setdefault(fold(name), place)
    problems = Problems()
    chosen: list[str] = []
    for entry in asked:
        splits = [(entry[:at], entry[at + 1 :]) for at, mark in enumerate(entry) if mark == ":"]
        ends = next(
            (pair for pair in [(entry, entry), *splits] if all(fold(end) in places for end in pair)), None
        )
        if ends is not None:
            first, last = (places[fold(end)] for end in ends)
            if first > last:
                problems.add(f"{option} {quoted(entry)} runs backwards in {origin}. Swap its ends.")
            chosen += names[first : last + 1]
        elif lenient and not splits:
            chosen.append(entry)
        else:
            lost = next(end for end in (splits[0] if splits else [entry]) if fold(end) not in places)
            problems.add(f"{option} names {quoted(lost)}, which {origin} lacks. {nearest(lost, names)}")
    problems.refuse()
    return list({fold(name): name for name in chosen}.values())


def words_of(name: str) -> list[str]:
    """The words and numbers of a name: `StudentID_2` has student, id and 2."""
    return re.findall(r"[^\W\d_]+|\d+", fold(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)))


def compact(name: str) -> str:
    """A name without its letter case, spaces and punctuation."""
    return "".join(words_of(name))


def unpadded(name: str) -> tuple[str, ...]:
    """A name's words, and its numbers without their leading zeros."""
    return tuple(word.lstrip("0") or "0" for word in re.findall(r"[^\W\d_]+|\d+", fold(name)))


def respellings(absent: Sequence[str], others: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each absent item that is among the other names in another spelling, such as item1 for item01."""
    by_spelling = {spelling: name for name in others for spelling in _spellings(name)}
    for item in absent if by_spelling else ():
        if alike := [by_spelling[spelling] for spelling in _spellings(item) if spelling in by_spelling]:
            yield item, alike[0]


@lru_cache(limits.ITEMS)
def _spellings(name: str) -> list[str]:
    return [spelling for spelling in ("".join(unpadded(name)), "".join(unpadded(compact(name)))) if spelling]


def names_a_person(name: str) -> bool:
    return bool(_PERSON_ID.fullmatch(compact(name)))


def names_an_id(name: str) -> bool:
    """Such as `student_id`, `candidate` or `ProlificID`, but not `school_id`."""
    words = words_of(name)
    return names_a_person(name) or (words[-1:] == ["id"] and _OF_NO_PERSON.isdisjoint(words))


def names_long_items(name: str) -> bool:
    return bool(_LONG_ITEM.fullmatch(compact(name)))


def names_long_responses(name: str) -> bool:
    return bool(_LONG_RESPONSE.fullmatch(compact(name)))


def background_columns(names: Sequence[str]) -> list[str]:
    """Those that are named like a fact about the examinee, such as `female`, `IDSCHOOL` or `total_score`."""
    stems = [tuple(word for word in words_of(name) if not word.isdigit()) for name in names]
    sizes = Counter(stems)
    return [
        name
        for name, stem in zip(names, stems, strict=True)
        if sizes[stem] < _SERIES and (_is_background(stem) or names_an_id(name))
    ]


def _is_background(words: Sequence[str]) -> bool:
    # IEA and OECD join a prefix to the word: IDSCHOOL, ITSEX.
    telling = [re.sub(r"^i[dt](?=...)|(?<=...)id$", "", word) for word in words if word not in _QUALIFIERS]
    return bool(telling) and _BACKGROUND.issuperset(telling)
