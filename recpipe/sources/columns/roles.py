"""Assigns roles to columns: from the settings, then from the header, then from the values."""

import shlex
from collections.abc import Iterable, Mapping, Sequence
from functools import partial

import polars as pl

from recpipe.base.errors import UsageError
from recpipe.sources import aliases
from recpipe.sources.columns.values import (
    get_column_text,
    mask_value,
    parse_labels,
    parse_numbers,
    replace_placeholders,
)
from recpipe.sources.raw_table import RawTable
from recpipe.sources.settings import Column, Columns, InputSettings

ID_ROLES = ("user", "item")
SAMPLE_ROWS = 20_000
STRING_CASTABLE_TYPES = (pl.String, pl.Categorical, pl.Enum, pl.Date, pl.Datetime)
DATE_PATTERN = r"(?i)^(\d{1,4}[-/.]\d\d?[-/.]\d{1,4}|\d\d?[- ][a-z]{3,9}[- ]\d{4}|[a-z]{3,9} \d\d?,? \d{4})([T ,]|$)"

Roles = dict[str, int]  # role -> index of its column


def resolve_log_roles(tables: Sequence[RawTable], columns: Columns) -> list[Roles]:
    """Return the roles of each table. Column order may differ between tables, but the set of roles may not."""
    headerless = [table for table in tables if table.header is None]
    inferred_roles = _infer_roles_from_values(headerless, columns) if headerless else {}
    table_roles = [
        _resolve_roles_by_name(table, columns, aliases.LOG) if table.header else inferred_roles for table in tables
    ]
    for table, roles in zip(tables, table_roles, strict=True):
        if headerless and roles != inferred_roles:
            raise UsageError(
                f"{headerless[0].name} has no header, and its columns do not match those of {table.name}. "
                "Add a header to every file."
            )
        if differing := sorted(roles.keys() ^ table_roles[0].keys()):
            role = differing[0]
            table_with, index, table_without = (
                (table, roles[role], tables[0]) if role in roles else (tables[0], table_roles[0][role], table)
            )
            raise UsageError(
                f"{table_without.name} has no {role} column, but {table_with.name} has "
                f"{table_with.get_column_name(index)}. {_describe_columns(table_without)} "
                f"Restore the column, or disable the role: --set input.columns.{role}=false"
            )
    for role, tiers in aliases.OPTIONAL_LOG.items():
        indices = list(map(partial(_match_unassigned_columns, tiers), tables, table_roles, strict=True))
        if getattr(columns, role) is None and all(indices):
            table_roles = [roles | {role: matches[0]} for roles, matches in zip(table_roles, indices, strict=True)]
    return table_roles


def _match_unassigned_columns(tiers: Sequence[set[str]], table: RawTable, roles: Roles) -> list[int]:
    names = ["" if index in roles.values() else name for index, name in enumerate(table.header or [])]
    return aliases.match_columns(names, tiers)


def resolve_pair_roles(table: RawTable, columns: Columns) -> Roles:
    """Return the user and item columns of a table of pairs. `columns` describes the log, so it may not apply."""
    ids = {role: aliases.LOG[role] for role in ID_ROLES}
    if table.header:
        named = {role: name for role in ID_ROLES if isinstance(name := getattr(columns, role), str)}
        present = {role: name for role, name in named.items() if _find_named_columns(table, name)}
        if all(role in present or len(aliases.match_columns(table.header, ids[role])) == 1 for role in ID_ROLES):
            return _resolve_roles_by_name(table, Columns(**present), ids)
        return _resolve_roles_by_name(table, Columns(user=columns.user, item=columns.item), ids)
    user, item = columns.user, columns.item
    if isinstance(user, int) and isinstance(item, int) and max(user, item) <= table.cells.width:
        return {"user": user - 1, "item": item - 1}
    return _resolve_id_positions(table, {})


def find_filter_column(table: RawTable, name: str) -> int:
    if len(indices := _find_named_columns(table, name)) != 1:
        raise UsageError(
            f"input.filter names {name}, but {table.name} has "
            f"{'several such columns' if indices else 'no such column'}. "
            f"{_describe_columns(table)} Put strings in single quotes, as in Country = 'France'."
        )
    return indices[0]


def find_attribute_column(table: RawTable, column: str | int) -> int:
    return _resolve_configured_roles(table, [("attributes", column or "0")], "input.item_columns")["attributes"]


def resolve_catalogue_roles(table: RawTable, settings: InputSettings) -> Roles:
    configured_roles = _resolve_configured_roles(table, settings.item_columns.list_roles(), "input.item_columns")
    unset = [role for role, column in settings.item_columns if column is None]
    detected_roles = _detect_catalogue_roles(table, settings.columns)
    roles = {
        role: index
        for role, index in detected_roles.items()
        if role in unset and index not in configured_roles.values()
    } | configured_roles
    if "item" not in roles:
        raise UsageError(
            f"Cannot determine which column of the catalogue {table.name} holds the item ids. "
            f"{_describe_columns(table)} Specify it by name or position: --set input.item_columns.item=NAME"
        )
    return roles


def _detect_catalogue_roles(table: RawTable, columns: Columns) -> Roles:
    """Match the header or, without one, use the order id, title and (if it is text) category."""
    if table.header is None:
        third = _sample_values([table], 2) if table.cells.width > 2 else pl.Series(dtype=pl.String)
        is_text = _compute_share(third.str.contains(r"\p{L}") & ~third.str.contains(DATE_PATTERN + "|://")) > 0.9
        return dict(zip(aliases.CATALOGUE, range(3 if is_text else min(2, table.cells.width)), strict=False))
    ids = _find_named_columns(table, columns.item) if isinstance(columns.item, str) else []
    ids = ids or aliases.match_columns(table.header, aliases.CATALOGUE["item"])
    matches = {
        role: aliases.match_columns(table.header, aliases.CATALOGUE[role]) for role in list(aliases.CATALOGUE)[1:]
    }
    return ({"item": ids[0]} if len(ids) == 1 else {}) | {
        role: indices[0] for role, indices in matches.items() if indices
    }


def describe_roles(columns: Mapping[str, str]) -> str:
    return ", ".join(f"{role} = {columns[role]}" for role in (*aliases.LOG, *aliases.OPTIONAL_LOG) if role in columns)


def _resolve_roles_by_name(table: RawTable, columns: Columns, role_aliases: aliases.RoleAliases) -> Roles:
    roles = _resolve_configured_roles(table, columns)
    unassigned_names = ["" if index in roles.values() else name for index, name in enumerate(table.header or [])]
    for role, tiers in role_aliases.items():
        indices = aliases.match_columns(unassigned_names, tiers) if getattr(columns, role) is None else []
        if role == "event" and columns.event is None:
            indices = [
                index
                for index in indices
                if aliases.normalize_name(unassigned_names[index]) not in aliases.AMBIGUOUS_EVENT_NAMES
                or _has_keywords(table, index)
            ]
        if role == "label" and columns.label is None:
            indices = [] if "rating" in roles else _find_label_columns(table, unassigned_names)
        if len(indices) > 1:
            raise _make_ambiguity_error(table, role, indices)
        if indices:
            roles[role], unassigned_names[indices[0]] = indices[0], ""
    if missing := [role for role in ID_ROLES if role not in roles]:
        options = " ".join(f"--set input.columns.{role}=NAME" for role in missing)
        raise UsageError(
            f"Cannot find the {' or the '.join(missing)} column in {table.name}. {_describe_columns(table)} "
            f"Specify it by name or position: {options}"
        )
    return roles


def _has_keywords(table: RawTable, index: int) -> bool:
    """Return whether the column holds terms of up to three words, and not numbers, booleans or prose."""
    text = replace_placeholders(_sample_values([table], index)).drop_nulls()
    is_keyword = text.str.contains(r"^\p{L}{2,}([ _-]\p{L}+){0,2}$")
    is_boolean = text.str.contains(r"(?i)^(true|false|yes|no|up|down)$")
    return table.get_column(index).dtype != pl.Boolean and _compute_share(~is_keyword | is_boolean) < 0.1


def _find_label_columns(table: RawTable, header: Sequence[str]) -> list[int]:
    """Return the indices of the best-named columns that hold labels. A column of other text is not one."""
    for tier in aliases.LOG["label"]:
        indices = []
        for index in aliases.match_columns(header, [tier]):
            if table.get_column(index).dtype.is_nested():
                continue
            text = get_column_text(table, index)
            text = replace_placeholders(text[:-1] if table.has_totals_row() else text).drop_nulls()
            labels = parse_labels(text).drop_nulls()
            if len(labels) < 0.9 * len(text):
                continue
            if _compute_share(~labels.is_in([-1.0, 0.0, 1.0])) > 0.01:
                raise UsageError(
                    f"The column {header[index]} of {table.name} is named like a label, but has values other than -1, "
                    f"0 and 1. Choose: {_format_role_options(header[index], 'label', 'rating', 'weight')} or "
                    "--set input.columns.label=false. A label above 0 is positive."
                )
            indices.append(index)
        if indices:
            return indices
    return []


def require_rating_values(column_name: str, ratings: pl.Series) -> None:
    """Raise UsageError unless a column with an ambiguous name, such as score, is distributed like ratings."""
    ratings = ratings.drop_nulls()
    nonzero = ratings.filter(ratings != 0)
    if ratings.is_in([-1.0, 0.0, 1.0]).all():
        return
    # People mostly rate what they like, whereas measures of engagement are mostly low.
    midpoint = 3 if (nonzero.quantile(0.95) or 0) <= 5 else 5.5
    if _classify_numbers(nonzero) != "rating" or _compute_share(nonzero > midpoint) < 0.5:
        raise UsageError(
            f"The column {column_name} could hold ratings, of which low ones are dislikes, or weights, which are all "
            f"positive. Choose: {_format_role_options(column_name, 'rating', 'weight')} or "
            "--set input.columns.rating=false"
        )


def _format_role_options(column_name: str, *roles: str) -> str:
    return " or ".join(f"--set {shlex.quote(f'input.columns.{role}={column_name}')}" for role in roles)


def _resolve_configured_roles(
    table: RawTable, columns: Iterable[tuple[str, Column]], key: str = "input.columns"
) -> Roles:
    roles: Roles = {}
    for role, column in columns:
        if not column:
            continue
        indices = _find_named_columns(table, column) if isinstance(column, str) else []
        if not indices and str(column).isdecimal() and 0 < int(column) <= table.cells.width:
            indices = [int(column) - 1]
        if not indices:
            raise UsageError(
                f"{key}.{role} is {column!r}, but {table.name} has no such column. {_describe_columns(table)} "
                f"Correct the file, or choose another with --set {key}.{role}=NAME_OR_POSITION"
            )
        if len(indices) > 1:
            raise _make_ambiguity_error(table, role, indices, key)
        for other, index in roles.items():
            if index == indices[0]:
                raise UsageError(
                    f"{key}.{other} and {key}.{role} are both column {index + 1} of {table.name}. Change one."
                )
        roles[role] = indices[0]
    return roles


def _find_named_columns(table: RawTable, name: str) -> list[int]:
    header = table.header or []
    exact = [index for index, cell in enumerate(header) if cell == name]
    return exact or aliases.match_columns(header, [{aliases.normalize_name(name)} - {""}])


def _infer_roles_from_values(tables: Sequence[RawTable], columns: Columns) -> Roles:
    """Assign roles without a header: user and item are first, and the other roles are inferred from values."""
    first = tables[0]
    for table in tables:
        if table.cells.width != first.cells.width:
            raise UsageError(
                f"{table.name} has {table.cells.width} columns but {first.name} has {first.cells.width}, and neither "
                "has a header. Export every file with the same columns."
            )
    roles = _resolve_id_positions(first, _resolve_configured_roles(first, columns))
    unset = [role for role, column in columns if column is None and role not in ID_ROLES]
    role_by_index = {
        index: _infer_role(_sample_values(tables, index))
        for index in range(first.cells.width)
        if index not in roles.values()
    }
    for index, inferred_role in role_by_index.items():
        if inferred_role == "rating or weight" and {"rating", "weight"} <= set(unset):
            raise UsageError(
                f"Column {index + 1} of {first.name} could hold ratings or weights. {_describe_columns(first)} Choose: "
                f"--set input.columns.rating={index + 1} or --set input.columns.weight={index + 1}"
            )
    for role in unset:
        indices = [index for index, inferred_role in role_by_index.items() if inferred_role == role]
        if len(indices) > 1:
            raise _make_ambiguity_error(first, role, indices)
        if indices:
            roles[role] = indices[0]
    return roles


def _resolve_id_positions(table: RawTable, configured_roles: Roles) -> Roles:
    unassigned_indices = [index for index in range(table.cells.width) if index not in configured_roles.values()]
    default_roles = dict(
        zip([role for role in ID_ROLES if role not in configured_roles], unassigned_indices, strict=False)
    )
    samples = [_sample_values([table], index) for index in default_roles.values()]
    has_non_id_values = any(
        _compute_share(values.str.contains(DATE_PATTERN + r"|^\d\.[1-9]$")) > 0.3 for values in samples
    )
    if has_non_id_values or not set(ID_ROLES) <= (configured_roles | default_roles).keys():
        raise UsageError(
            f"{table.name} does not start with a user and an item column. {_describe_columns(table)} "
            "Specify their positions: --set input.columns.user=POSITION --set input.columns.item=POSITION"
        )
    return default_roles | configured_roles


def _infer_role(values: pl.Series) -> str | None:
    if _compute_share(values.str.contains(DATE_PATTERN)) > 0.5:
        return "timestamp"
    numbers = parse_numbers(values, ".").fill_null(parse_numbers(values, ",")).drop_nulls()
    if len(numbers) <= len(values) / 2:
        return "event" if 0 < values.n_unique() <= min(20, len(values) / 2) else None
    if _compute_share((numbers >= 1e8) | numbers.is_between(19700101, 21001231)) > 0.5:
        return "timestamp"
    if (numbers == 0).all() or (numbers == 1).all():
        return None  # a constant flag has no information
    return _classify_numbers(numbers)


def _classify_numbers(numbers: pl.Series) -> str:
    """Classify `numbers` as "rating", "weight" or "rating or weight".

    Ratings are whole or half steps up to 10. Counts exceed 10, or are mostly 1 with decreasing frequencies.
    """
    large = numbers.filter(numbers.abs() > 10)
    if len(large) > len(numbers) * (0.01 if large.n_unique() > 1 else 0.2):
        return "weight"
    if _compute_share((numbers >= 0) & (numbers * 2 % 1 == 0)) < 0.9:
        return "rating or weight"
    zeros, ones, twos, threes, fours = (_compute_share(numbers == count) for count in range(5))
    is_decreasing = ones >= 0.3 and ones > twos > threes >= fours
    return "weight" if not zeros and (ones > 0.5 or is_decreasing) else "rating"


def _sample_values(tables: Sequence[RawTable], index: int) -> pl.Series:
    """Return about SAMPLE_ROWS evenly spaced non-null values of column `index`, as text."""
    step = 1 + sum(table.cells.height for table in tables) // SAMPLE_ROWS
    columns = [table.get_column(index).gather_every(step) for table in tables]
    texts = [
        column.cast(pl.String)
        for column in columns
        if column.dtype.is_numeric() or column.dtype in STRING_CASTABLE_TYPES
    ]
    return pl.concat([pl.Series(dtype=pl.String), *texts]).drop_nulls()


def _compute_share(mask: pl.Series) -> float:
    return float(mask.sum()) / max(len(mask), 1)


def _make_ambiguity_error(table: RawTable, role: str, indices: Sequence[int], key: str = "input.columns") -> UsageError:
    header = table.header or []
    candidates = [header[index] if header and header.count(header[index]) == 1 else index + 1 for index in indices]
    options = [f"--set {shlex.quote(f'{key}.{role}={candidate}')}" for candidate in candidates[:4]]
    if role not in ID_ROLES:
        options.append(f"--set {key}.{role}=false")
    if not header and table.get_column(0).is_unique().all():
        options.append("--set input.format=lists, if each line is a user and then their items")
    return UsageError(
        f"More than one column of {table.name} could be the {role}. {_describe_columns(table)} "
        f"Choose: {' or '.join(options)}"
    )


def _describe_columns(table: RawTable) -> str:
    """Describe the columns without any cell's value. A header with no known name may be a row of data."""
    if table.header and any(
        aliases.ColumnAliases(roles).count_matching_roles(table.header) for roles in (aliases.LOG, aliases.CATALOGUE)
    ):
        return f"Its columns are: {', '.join(filter(None, table.header))}."
    first_row = table.header or table.cells.row(0)
    formats = ", ".join(f"{position}: {mask_value(cell)}" for position, cell in enumerate(first_row[:12], 1))
    return f"It has no {'known column name' if table.header else 'header'}, and its first row has the form {formats}."
