"""`top` and `mean`: fixes, people and values per group, ranked."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from emdi.analyse.query import Selection
from emdi.engine import quoted
from emdi.errors import InputError, listing

if TYPE_CHECKING:
    import pandas as pd
    from pyspark.sql import Column, DataFrame


def top(selection: Selection, n: int) -> pd.DataFrame:
    """Return the `n` groups with the most fixes, and the distinct people in each."""
    check_count(n)
    has_users = selection.view.has_users

    def query(fixes: DataFrame, key: Column) -> DataFrame:
        from pyspark.sql import functions as sql

        people = sql.count_distinct("_person") if has_users else sql.lit(None).cast("long")
        groups = fixes.groupBy(key.alias("_key")).agg(sql.count("*").alias("fixes"), people.alias("people"))
        if selection.by is None:
            return groups  # few, and ties need their names
        return groups.orderBy(sql.col("_key").isNotNull(), sql.desc("fixes"), "_key").limit(min(n + 1, 2**31 - 1))

    return ranked(selection, selection.run(["_person"] * has_users, query), "fixes").head(n)


def mean(selection: Selection, variable: str) -> pd.DataFrame:
    """Return each group's mean over the fixes that have a value, and how many those are."""
    name = numeric_column(selection, variable)

    def query(fixes: DataFrame, key: Column) -> DataFrame:
        from pyspark.sql import functions as sql

        value = value_of(selection, name)
        return fixes.groupBy(key.alias("_key")).agg(sql.avg(value).alias("mean"), sql.count(value).alias("fixes"))

    groups = selection.run([name], query)
    # The engines add in different orders, which must not change the last digits or the ranks.
    groups = groups.set_column(1, "mean", pa.array(significant(groups["mean"].to_numpy()), pa.float64()))
    return ranked(selection, groups, "mean", name)


def check_count(n: int) -> None:
    if n < 1:
        raise InputError(f"-n is how many rows to show, so at least 1, not {n}.")


def numeric_column(selection: Selection, variable: str) -> str:
    schema, name = selection.view.schema, selection.column(variable)
    checks = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal
    numeric = [field.name for field in schema if any(check(field.type) for check in checks)]
    if name not in numeric:
        choices = [name for name in numeric if name not in ("lon", "lat", "region_id")]
        raise InputError(f"This view has no numeric variable {variable!r}. It has: {listing(choices)}.")
    return str(name)


def value_of(selection: Selection, name: str) -> Column:
    from pyspark.sql import functions as sql

    value = sql.col(quoted(name)).cast("double")
    # EMDI's own variables hold no NaN, but the input's columns may.
    return value if name in selection.view.manifest["variables"] else sql.when(~sql.isnan(value), value)


def significant(values: np.ndarray) -> np.ndarray:
    return np.char.mod("%.12g", values).astype(float)


def ranked(selection: Selection, groups: pa.Table, measure: str, variable: str | None = None) -> pd.DataFrame:
    """Name the groups and sort them. Fixes without a group are counted in `attrs`, and empty groups left out."""
    import pandas as pd

    groups = groups.filter(pc.greater(groups["fixes"], 0))
    ungrouped = pc.sum(groups.filter(pc.is_null(groups["_key"]))["fixes"]).as_py() or 0
    groups = groups.filter(pc.is_valid(groups["_key"]))
    regions = selection.view.regions() if selection.by is None else None
    label = regions["region"].take(groups["_key"]) if regions else groups["_key"]
    if pa.types.is_nested(label.type):
        raise InputError(f"--by {selection.by} holds lists or objects. Group by a plain column.")
    groups = groups.append_column("_label", label)
    groups = groups.sort_by([(measure, "descending"), ("_label", "ascending"), ("_key", "ascending")])
    measures = [name for name in groups.column_names if not name.startswith("_")]
    key_name = selection.key_name if selection.key_name not in measures else f"by_{selection.key_name}"
    table = groups.select(["_label", *measures]).rename_columns([key_name, *measures])
    result = table.to_pandas()
    if "people" in measures:
        result["people"] = result["people"].astype(pd.Int64Dtype())
    variables = selection.view.manifest["variables"]
    shown = [name for name in variables if name == variable or name in selection.mentioned()]
    result.attrs = {
        "ungrouped_fixes": ungrouped,
        "region_ids": groups["_key"].to_pylist() if regions else None,
        "variables": {name: variables[name] for name in shown},
    }
    return result
