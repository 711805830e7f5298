"""Lists and counts of runs. Each shows only what the selection's visitor may read."""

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

from mldiag.index.filters import Condition, Order, Selection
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
    """For the length of one transaction."""

    def __init__(self, connection: Connection, tables: Tables, selection: Selection) -> None:
        self.connection, self.tables, self.selection = connection, tables, selection
        self._scopes: list[int] | None = None
        if (readable := selection.readable) is not None:
            self._scopes = [
                scope.id
                for scope in connection.execute(tables.scopes.select())
                if all(each and tuple(each) in readable for each in json.loads(scope.pipelines))
            ]

    def visible(self, table: FromClause) -> Clause:
        if self._scopes is None:
            return true()
        # Written out, because there may be more of these numbers than a statement takes values.
        return table.c.scope.in_(bindparam(None, self._scopes, expanding=True, literal_execute=True))

    def matching(self, runs: FromClause, selection: Selection | None = None) -> list[Clause]:
        chosen = selection or self.selection
        lists = {"state": chosen.states, "pipeline": chosen.pipelines, "task": chosen.tasks}
        clauses = [runs.c[name].in_(map(storable, values)) for name, values in lists.items() if values]
        return [
            self.visible(runs),
            *clauses,
            *([runs.c.parent == number_of(chosen.parent)] if chosen.parent else []),
            *(runs.c.words.contains(word, autoescape=True) for word in chosen.words),
            *(self._meets(runs, condition) for condition in chosen.conditions),
            *(
                []
                if chosen.group is None
                else [or_(runs.c.pipeline_run == chosen.group, runs.c.sweep == chosen.group)]
            ),
        ]

    def states(self) -> dict[str, int]:
        """How many would match in each state, whichever states are asked for."""
        runs, others = self.tables.runs, dataclasses.replace(self.selection, states=())
        if others == Selection(others.readable):
            return dict(self.tally("state", 10))
        # An expression, since grouping by the column itself tempts SQLite to pass over a better index.
        counted = (
            select(runs.c.state.concat("").label("state")).where(*self.matching(runs, others)).subquery()
        )
        query = select(counted.c.state, func.count()).group_by(counted.c.state)
        return dict(self.connection.execute(query).all())

    def tally(self, kind: str, limit: int) -> list[tuple[str, int]]:
        """The commonest names of a kind, among all visible runs."""
        tallies = self.tables.tallies
        count = func.sum(tallies.c.runs)
        query = select(tallies.c.name, count).where(tallies.c.kind == kind, self.visible(tallies))
        query = query.group_by(tallies.c.name).order_by(count.desc(), tallies.c.name).limit(limit)
        return [(name, int(runs)) for name, runs in self.connection.execute(query)]

    def page(self, order: Order, offset: int, limit: int) -> list[dict[str, Any]]:
        ids: list[int] = []
        for part in self._parts(order):
            found = self.connection.scalars(part.offset(offset).limit(limit - len(ids))).all()
            ids += found
            if len(ids) == limit:
                break
            if offset:
                counting = select(func.count()).select_from(part.order_by(None).subquery())
                offset = 0 if found else offset - self.connection.execute(counting).scalar_one()
        shown = self.shown(ids)
        return [shown[number] for number in ids]

    def shown(self, ids: Iterable[int]) -> dict[int, dict[str, Any]]:
        rows = self.connection.execute(self.tables.shown.select().where(self.tables.shown.c.id.in_(ids)))
        return {row.id: json.loads(row.json) for row in rows}

    def problems(self, limit: int) -> tuple[list[str], int]:
        """The newest, and how many there are. Of a run that cannot be read, no one knows the pipeline."""
        folders, runs = self.tables.folders, self.tables.runs
        query = select(folders.c.problem).where(folders.c.troubled_since > 0)
        if self._scopes is not None:
            query = query.where(exists().where(runs.c.id == folders.c.id, self.visible(runs)))
        found = self.connection.scalars(query.order_by(folders.c.troubled_since.desc()).limit(limit)).all()
        if len(found) < limit:
            return list(found), len(found)
        return list(found), self.connection.execute(
            select(func.count()).select_from(query.subquery())
        ).scalar_one()

    def _parts(self, order: Order) -> list[Select[Any]]:
        """Numbers, then texts, then the runs that have NaN or nothing. Apart, each can follow an index."""
        runs, fields, name = self.tables.runs, self.tables.fields, order.field.name
        matches, newest = (
            select(runs.c.id).where(*self.matching(runs)),
            (runs.c.start.desc(), runs.c.id.desc()),
        )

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

    def _meets(self, runs: FromClause, condition: Condition) -> Clause:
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
