"""Colours and words that mean the same in every plot."""

# Mostly Okabe and Ito's palette for colour-blind readers. ArviZ's B aliases follow the background.
COLORS = {
    "error": "B2",
    "loss": "B1",
    "bias_plus_noise": "#E69F00",
    "from_bias_and_noise": "#E69F00",
    "noise": "#999999",
    "bias": "#D55E00",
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
_UNITS = {"squared": "squared outcome", "zero_one": "errors"}


def name_of(term: str) -> str:
    return NAMES.get(term, term)


def unit_of(kind: str) -> str:
    return _UNITS.get(kind, "nats")


def shortened(label: object, most: int = 28) -> str:
    text = f"{label:.4g}" if isinstance(label, float) else str(label)
    return text if len(text) <= most else text[: most - 1] + "…"
