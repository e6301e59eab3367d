"""Colours and words that mean the same in every plot."""

import re

# Mostly Okabe and Ito's palette for colour-blind readers. ArviZ's B aliases follow the background.
COLORS = {
    "error": "B2",
    "loss": "B1",
    "bias_plus_noise": "#E69F00",
    "from_bias_and_noise": "#E69F00",
    "noise": "#999999",
    "bias": "#D55E00",
    "form_bias": "#D55E00",
    "prior_bias": "#E69F00",
    "variance": "#0072B2",
    "from_variance": "#0072B2",
    "variance_between": "#6A5ACD",
    "variance_within": "#56B4E9",
    "average": "#009E73",
    "linear_pool": "#CC79A7",
}
NAMES = {
    "bias_plus_noise": "bias + noise",
    "from_bias_and_noise": "from bias + noise",
    "from_variance": "from variance",
    "variance_between": "between refits",
    "variance_within": "within refits",
}
# Positions in ArviZ's cycles, whose names differ between backends.
DASHED, DOTTED, TRIANGLE, DIAMOND = "C1", "C2", "C2", "C4"
_UNITS = {"squared": "squared outcome", "zero_one": "errors"}


def unit_of(kind: str) -> str:
    return _UNITS.get(kind, "nats")


def shortened(label: object, most: int = 28) -> str:
    text = f"{label:.4g}" if isinstance(label, float) else str(label)
    text = re.sub(r"(?<=\d{4}-\d\d-\d\d)[ T]00:00:00(\.0+)?([+-]\d\d:\d\d)?(?![.\d])", "", text)
    return text if len(text) <= most else text[: most - 1] + "…"
