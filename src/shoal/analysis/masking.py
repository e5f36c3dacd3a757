"""Contact details taken out of whole columns, for the report's search.

`contacts.masked` takes some tens of microseconds for a cell with many digits, which is too long for
every cell of a table. Here Polars picks out the few cells that it must see.
"""

import polars as pl

from shoal.analysis.privacy import Names
from shoal.tables.contacts import ADDRESS_LIKE, masked

# Every private shape has one of these signs, or six digits close together, or is a street address.
_SIGNS = r"(?i)[@＠]|%40|at[\])]|:[\da-f]*:|\.\d+\.\d+\."
_DIGITS = r"(?:\b[A-Z]{2,6} ?)?[+(]{0,2}\d(?:\D{0,3}\d){5,}\w*(?: [A-D]\b)?"
_WITH_AT = r"[\w.%+'’-]+[@＠][\w-]+(?:\.[\w-]+)*"
_PLAIN_SHAPE = r"^[\p{L}_#-]*9[9\p{L}_#-]*$|^hex$"
_HEX = r"^[\da-f]{8}-?(?:[\da-f]{4}-?){3}[\da-f]{12,}$"  # a UUID or a hash
_TRIED_OF_A_SHAPE = 40


def as_texts(cells: pl.Series) -> pl.Series:
    if cells.dtype.is_nested() or cells.dtype in (pl.Duration, pl.Binary, pl.Object):
        texts = [None if cell is None else str(cell) for cell in cells.to_list()]
        return pl.Series(texts, dtype=pl.String)
    return cells.cast(pl.String)


def masked_texts(texts: pl.Series, limit: int) -> pl.Series:
    """Each text on one line, in `limit` characters, without contact details or long numbers."""
    # The margin keeps whole whatever the limit would cut in two.
    texts = texts.str.slice(0, limit + 200).str.replace_all(r"[\s\p{Cc}]+", " ").str.strip_chars()
    texts = texts.str.replace_all(_WITH_AT, "[e-mail]")
    places = (texts.str.contains(_SIGNS) | texts.str.contains(ADDRESS_LIKE)).arg_true()
    if len(places):
        texts = texts.clone().scatter(places, [masked(text) for text in texts.gather(places)])
    return texts.str.replace_all(_DIGITS, "[number]").str.slice(0, limit)


def shown_ids(names: Names, limit: int, most_tried: int) -> pl.Series:
    """The names as texts of up to `limit` characters, null where `Names.get` would refuse one.

    Many codes of one shape, such as C-0012345, are judged by the lowest, the highest and a sample.
    The result ends early where more than `most_tried` others would have to be tried one by one.
    """
    ids = as_texts(names.cells).str.slice(0, limit + 200).alias("id")
    if names.keep is not None:
        keep = names.keep
        suspects = _suspects(ids, keep)
        if len(suspects) > most_tried:
            ids = ids.head(suspects[most_tried])
            suspects = suspects.head(most_tried)
        is_private = [masked(text, keep) != text for text in ids.gather(suspects)]
        ids = ids.clone().scatter(suspects.filter(pl.Series(is_private, dtype=pl.Boolean)), None)
    return ids.str.slice(0, limit)


def _suspects(ids: pl.Series, keep: tuple[str, ...]) -> pl.Series:
    """The places of the ids that must be tried one by one."""
    cell = pl.col("id")
    is_address = cell.str.contains(r"\d") & cell.str.contains(r"\s")
    frame = (
        ids.to_frame()
        .with_row_index()
        .filter(cell.str.contains(f"{_SIGNS}|{_DIGITS}") | is_address)
        .with_columns(
            shape=pl.when(cell.str.contains(_HEX))
            .then(pl.lit("hex"))
            .otherwise(cell.str.replace_all(r"\d", "9"))
        )
    )
    shapes = frame["shape"].value_counts(name="n", sort=True).head(20)
    for shape, size in shapes.filter(pl.col("shape").str.contains(_PLAIN_SHAPE)).iter_rows():
        if size <= _TRIED_OF_A_SHAPE:
            break
        alike = frame.filter(pl.col("shape") == shape)["id"]
        tried = [alike.min(), alike.max(), *alike.gather_every(size // _TRIED_OF_A_SHAPE)]
        if all(masked(str(text), keep) == text for text in tried):
            frame = frame.filter(pl.col("shape") != shape)
    return frame["index"]
