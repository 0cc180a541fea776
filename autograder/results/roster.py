"""Who is in the class: the people on the sheet, the records, and the names that they go by."""

import difflib
import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable

from autograder.results.lms import Person, Sheet
from autograder.results.records import Record
from autograder.submissions.names import (
    LmsName,
    squeezed,
    telling_words,
    without_assignment,
    words,
)
from detlab.files import SetupError

SAFE_KEY = re.compile(r"(?!(?i:con|prn|aux|nul|com\d|lpt\d)$)[A-Za-z0-9_][A-Za-z0-9_-]{0,99}")


def rotations(name: str) -> set[str]:
    """A name without spaces, starting from each of its words: given names come first or last."""
    parts = words(name)
    return {"".join(parts[i:] + parts[:i]) for i in range(len(parts))}


def letters(name: str) -> list[str]:
    return [word for word in words(name) if not word.isdigit()]


class Roster:
    """Each look-up takes the same time, however large the class is."""

    def __init__(self, sheet: Sheet | None, records: Iterable[Record], assignment: str):
        self.assignment, self.lms = assignment, sheet.lms if sheet else ""
        self.people = {f"{self.lms} {p.id}": p for p in (sheet.people if sheet else [])}
        self._called: dict[str, dict[str, Person]] = defaultdict(dict)
        self._groups: dict[str, list[Person]] = defaultdict(list)
        for person in self.people.values():
            logins = [form for login in person.logins for form in (login, login.partition("@")[0])]
            names = rotations(person.name)
            names |= {name + person.id for name in names} | {squeezed(person.identifier)}
            for alias in (names | set(map(squeezed, logins))) - {""}:
                self._called[alias][person.id] = person
            if person.group:
                self._groups[squeezed(person.group)].append(person)

        self._keys: set[str] = set()
        self._by_student: dict[str, Record] = {}
        self._by_person: dict[str, Record] = {}
        self._by_alias: dict[str, dict[str, Record]] = defaultdict(dict)
        self.doubles: list[tuple[Record, Record]] = []  # two records of one person on the sheet
        for record in sorted(records, key=lambda record: record.lms is None):
            self.add(record)

    def add(self, record: Record) -> None:
        self._keys.add(record.key.lower())
        self._by_student[record.student] = record
        from_lms = record.lms or any(attempt.migrated for attempt in record.attempts)
        for alias in [record.student, *(record.student.rsplit("_", 1) if from_lms else [])]:
            self._by_alias[squeezed(alias)][record.key] = record
        if record.person not in self.people:
            person = self.named_by(record.student, record.lms)
            record.person = f"{self.lms} {person.id}" if person else record.person
        if record.person in self.people:
            first = self._by_person.setdefault(record.person, record)
            if first is not record:
                self.doubles.append((first, record))
                self._by_student[record.student] = first

    def person(self, record: Record) -> Person | None:
        return self.people.get(record.person)

    def named_by(self, student: str, lms: LmsName | None = None) -> Person | None:
        """The one person on the sheet that a submission's name fits."""
        if lms:
            lms = self.reading(lms)
            person = self.people.get(f"{lms.lms} {lms.id}")
            # Moodle numbers groups as it does participants, so the name must agree too.
            return person if person and (lms.lms == "canvas" or _agrees(lms, person)) else None
        telling = telling_words(student, self.assignment)
        for name in words(student), without_assignment(student, self.assignment), telling:
            if fits := self._called.get("".join(name)):
                return next(iter(fits.values())) if len(fits) == 1 else None
        # Such as "1001_ada": an id or a login, beside other words of the same person.
        fits = {id: p for word in telling for id, p in self._called.get(word, {}).items()}
        whole = [p for p in fits.values() if {*telling} <= {*words(" ".join([p.name, *p.logins]))}]
        return whole[0] if len(whole) == 1 else None

    def reading(self, lms: LmsName) -> LmsName:
        """Of the two ways to read `team_1_101_9001_ps7`, the one that the sheet supports."""
        group, person = lms.as_group(), self.people.get(f"canvas {lms.id}")
        if not group or (person and squeezed(lms.name) in rotations(person.name)):
            return lms
        is_group = f"canvas {group.id}" in self.people or re.search("group|team", lms.name)
        return group if is_group else lms

    def knows(self, name: str) -> bool:
        return name in self._by_student or self.named_by(name) is not None

    def record_of(self, person: Person) -> Record | None:
        return self._by_person.get(f"{self.lms} {person.id}")

    def owners(self, student: str, lms: LmsName | None) -> list[Record]:
        """Whose a submission is: one student, or a Moodle group's members. Some may be new."""
        record, person = self._by_student.get(student), self.named_by(student, lms)
        if lms and not person and (members := self._groups.get(squeezed(lms.name))):
            return [self._for(member) for member in members]
        if record and lms and not self.person(record):
            record.lms = lms
            self.add(record)
        if person and not (record and not lms and self.person(record)):
            record = self.record_of(person)
        return [record or self._new(student, lms, person)]

    def find(self, who: str) -> Record:
        """The student that staff mean. Raises LookupError for nobody, SetupError for several."""
        if record := self._by_student.get(who):
            return record
        people = list(self._called.get(squeezed(who), {}).values())
        people = [person for person in people if who in person.logins] or people
        if not people and (person := self.people.get(f"{self.lms} {who}")):
            people = [person]
        if len(people) == 1:
            return self._for(people[0])
        records = {k: r for a in rotations(who) for k, r in self._by_alias.get(a, {}).items()}
        if not people and len(records) == 1:
            return next(iter(records.values()))
        if fits := [f"{p.name} ({p.id})" for p in people] or [r.student for r in records.values()]:
            raise SetupError(f"{who!r} fits {' and '.join(fits)}. Give an id or a login.")
        names = [*self._by_student, *(person.name for person in self.people.values())]
        close = difflib.get_close_matches(who, names, 2)
        raise LookupError(
            f"Nobody in the class is called {who!r}."
            + (f" Did you mean {' or '.join(map(repr, close))}?" if close else "")
        )

    def _for(self, person: Person) -> Record:
        """Their record. A new one is named as a download would name it."""
        name = squeezed(person.name) if self.lms == "canvas" else person.name
        return self.record_of(person) or self._new(f"{name}_{person.id}", None, person)

    def _new(self, student: str, lms: LmsName | None, person: Person | None = None) -> Record:
        while student in self._by_student:
            student += f" ({person.id if person else 'another'})"
        key = student
        if not SAFE_KEY.fullmatch(key) or key.lower() in self._keys:
            readable = "_".join(word for word in words(key) if word.isascii())[:60] or "student"
            key = f"{readable}-{hashlib.sha256(key.encode(errors='replace')).hexdigest()[:10]}"
        record = Record(key, student, lms, f"{self.lms} {person.id}" if person else "")
        self.add(record)
        return record


def _agrees(lms: LmsName, person: Person) -> bool:
    given, name = letters(lms.name), letters(person.name)
    if "".join(given) in ("".join(name), "".join(letters(person.identifier))):
        return True
    return bool(given and name) and (set(given) <= set(name) or set(name) <= set(given))
