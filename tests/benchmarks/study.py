"""How near comparisons come to the truth, over simulated data sets."""

from simulations import CALIBRATION, CHECKS
from timing import header, row

N_DATASETS = 50


def cells(outcome):
    return (
        *(
            "{:.2f}, {:.2f}".format(*(outcome.variances / truth))
            for truth in (outcome.true_variances, outcome.redrawn_variances)
        ),
        "{:+.2f} ({:.2f})".format(*outcome.bias),
        "{:+.2f} ({:.2f})".format(*outcome.extra_regret),
        "{:.0%}, {:.0%}, {:.0%}".format(*outcome.coverage),
    )


def main():
    for title, settings in (("Used to calibrate", CALIBRATION), ("Not used", CHECKS)):
        header(
            title,
            "Variance over its truth",
            "With new predictors",
            "Bias of `loss_diff` (simulation error)",
            "Regret over exact leave-one-out (se)",
            "Covered: loss, bias, variance",
        )
        for seed, (name, setting) in enumerate(settings.items(), 100):
            row(name, *cells(setting.run(N_DATASETS, seed)))
