"""How run records and releases display in a notebook and at the Python prompt."""

from collections.abc import Iterable, Mapping
from html import escape

_PREFERRED_K = 20
_REPR_FIELD_COUNT = 4


def select_headline_k(metric_names: Iterable[str], default_lengths: Iterable[int] = (_PREFERRED_K,)) -> int:
    """Return the list length nearest to 20 among the recalls in `metric_names`, or else in `default_lengths`."""
    lengths = [int(name.removeprefix("recall@")) for name in metric_names if name.startswith("recall@")]
    return min(sorted(lengths or default_lengths), key=lambda length: abs(length - _PREFERRED_K))


def select_main_metrics(metrics: Mapping[str, float]) -> dict[str, float]:
    k = select_headline_k(metrics)
    return {name: round(metrics[name], 4) for name in ("rmse", "mae", f"recall@{k}", f"ndcg@{k}") if name in metrics}


class TableDisplay:
    """Gives a class a one-line `repr` and an HTML table in notebooks."""

    def _get_display_fields(self) -> Mapping[str, object]:
        """Return values by label, most important first. None and empty text are omitted."""
        raise NotImplementedError

    def _list_display_rows(self) -> list[tuple[str, object]]:
        return [(label, value) for label, value in self._get_display_fields().items() if value not in (None, "")]

    def __repr__(self) -> str:
        fields = (f"{label}={value!r}" for label, value in self._list_display_rows()[:_REPR_FIELD_COUNT])
        return f"<{type(self).__name__} {' '.join(fields)}>"

    def _repr_html_(self) -> str:
        rows = "".join(
            f'<tr><th>{escape(label)}</th><td style="text-align:left">{escape(str(value))}</td></tr>'
            for label, value in self._list_display_rows()
        )
        return f"<table><caption>{type(self).__name__}</caption>{rows}</table>"
