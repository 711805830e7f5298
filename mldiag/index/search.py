"""Lists and counts runs. Every result is limited to the pipelines that the user may read."""

from __future__ import annotations

import dataclasses
import json
import operator
from collections.abc import Callable, Iterable
from typing import Any

from sqlalchemy import (
    ColumnElement,
    Connection,
    FromClause,
    Select,
    and_,
    bindparam,
    exists,
    func,
    or_,
    select,
    true,
)

from mldiag.index.filters import FieldCondition, RunSelection, SortOrder
from mldiag.index.schema import Tables, number_of, storable
from mldiag.index.writing import field_id

Clause = ColumnElement[bool]

_COMPARISONS: dict[str, Callable[[Any, Any], Clause]] = {
    "=": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


class Search:
    """Queries the runs that match a selection. It is valid for one transaction."""

    def __init__(self, connection: Connection, tables: Tables, selection: RunSelection) -> None:
        self.connection, self.tables, self.selection = connection, tables, selection
        self._scopes: list[int] | None = None
        if (readable := selection.readable) is not None:
            self._scopes = [
                scope.id
                for scope in connection.execute(tables.scopes.select())
                if all(each and tuple(each) in readable for each in json.loads(scope.pipelines))
            ]

    def visible(self, table: FromClause) -> Clause:
        """Returns the clause that keeps the rows which the user may read."""
        if self._scopes is None:
            return true()
        # Inlined, because there may be more scopes than a statement takes values.
        return table.c.scope.in_(bindparam(None, self._scopes, expanding=True, literal_execute=True))

    def matching(self, runs: FromClause, selection: RunSelection | None = None) -> list[Clause]:
        chosen = selection or self.selection
        lists = {"state": chosen.states, "pipeline": chosen.pipelines, "task": chosen.tasks}
        clauses: list[Clause] = [self.visible(runs)]
        clauses += [runs.c[name].in_(map(storable, values)) for name, values in lists.items() if values]
        if chosen.parent:
            clauses.append(runs.c.parent == number_of(chosen.parent))
        clauses += [runs.c.words.contains(word, autoescape=True) for word in chosen.words]
        clauses += [self._condition_clause(runs, condition) for condition in chosen.conditions]
        if chosen.group is not None:
            clauses.append(or_(runs.c.pipeline_run == chosen.group, runs.c.sweep == chosen.group))
        return clauses

    def states(self) -> dict[str, int]:
        """Counts the matching runs in each state, ignoring the selection's own states."""
        runs, others = self.tables.runs, dataclasses.replace(self.selection, states=())
        if others == RunSelection(others.readable):
            return dict(self.tally("state", 10))
        # An expression, since grouping by the column itself tempts SQLite to pass over a better index.
        counted = (
            select(runs.c.state.concat("").label("state")).where(*self.matching(runs, others)).subquery()
        )
        query = select(counted.c.state, func.count()).group_by(counted.c.state)
        return dict(self.connection.execute(query).all())

    def tally(self, kind: str, limit: int) -> list[tuple[str, int]]:
        """Returns the most common names of a kind, with their counts, among all visible runs."""
        tallies = self.tables.tallies
        count = func.sum(tallies.c.runs)
        query = select(tallies.c.name, count).where(tallies.c.kind == kind, self.visible(tallies))
        query = query.group_by(tallies.c.name).order_by(count.desc(), tallies.c.name).limit(limit)
        return [(name, int(runs)) for name, runs in self.connection.execute(query)]

    def page(self, order: SortOrder, offset: int, limit: int) -> list[dict[str, Any]]:
        ids: list[int] = []
        for part in self._ordered_queries(order):
            found = self.connection.scalars(part.offset(offset).limit(limit - len(ids))).all()
            ids += found
            if len(ids) == limit:
                break
            if offset:
                offset = 0 if found else offset - self._count(part.order_by(None))
        shown = self.shown(ids)
        return [shown[number] for number in ids]

    def shown(self, ids: Iterable[int]) -> dict[int, dict[str, Any]]:
        rows = self.connection.execute(self.tables.shown.select().where(self.tables.shown.c.id.in_(ids)))
        return {row.id: json.loads(row.json) for row in rows}

    def problems(self, limit: int) -> tuple[list[str], int]:
        """Returns the newest problems and their total. A restricted user sees none of an unreadable run."""
        folders, runs = self.tables.folders, self.tables.runs
        query = select(folders.c.problem).where(folders.c.troubled_since > 0)
        if self._scopes is not None:
            query = query.where(exists().where(runs.c.id == folders.c.id, self.visible(runs)))
        found = self.connection.scalars(query.order_by(folders.c.troubled_since.desc()).limit(limit)).all()
        if len(found) < limit:
            return list(found), len(found)
        return list(found), self._count(query)

    def _count(self, query: Select[Any]) -> int:
        return self.connection.execute(select(func.count()).select_from(query.subquery())).scalar_one()

    def _ordered_queries(self, order: SortOrder) -> list[Select[Any]]:
        """Returns queries for numbers, then texts, then NaN or nothing. Separately, each can use an index."""
        runs, fields, name = self.tables.runs, self.tables.fields, order.field.name
        matches = select(runs.c.id).where(*self.matching(runs))
        newest = (runs.c.start.desc(), runs.c.id.desc())

        def by(column: ColumnElement[Any], *clauses: Clause) -> Select[Any]:
            direction = column.desc() if order.descending else column.asc()
            return matches.where(column.is_not(None), *clauses).order_by(direction, *newest)

        if order.field.kind == "column":
            if name == "start":
                return [matches.order_by(*(newest if order.descending else (runs.c.start, runs.c.id)))]
            return [by(runs.c[name]), matches.where(runs.c[name].is_(None)).order_by(*newest)]
        own = (fields.c.run == runs.c.id, fields.c.name == field_id(order.field.kind, name))
        has_value = exists().where(*own, or_(fields.c.number.is_not(None), fields.c.text.is_not(None)))
        return [
            by(fields.c.number, *own),
            by(fields.c.text, *own, fields.c.number.is_(None)),
            matches.where(~has_value).order_by(*newest),
        ]

    def _condition_clause(self, runs: FromClause, condition: FieldCondition) -> Clause:
        field, sign, (number, text) = condition.field, condition.operator, condition.value
        if field.kind == "column":
            return _COMPARISONS[sign](runs.c[field.name], number)
        fields = self.tables.fields.alias()
        has_value = or_(fields.c.number.is_not(None), fields.c.text.is_not(None))
        test: Clause
        if sign == "~":
            test = fields.c.text.icontains(text, autoescape=True)
        elif sign == "=":
            test = and_(fields.c.number == number, fields.c.text == text)  # None makes it IS NULL
        elif sign == "!=":
            test = and_(
                has_value, or_(fields.c.number.is_distinct_from(number), fields.c.text.is_distinct_from(text))
            )
        else:
            test = _COMPARISONS[sign](fields.c.number, number)
        return runs.c.id.in_(
            select(fields.c.run).where(fields.c.name == field_id(field.kind, field.name), test)
        )
