"""How much each feature of a bag should count."""

from torch import Tensor

from recsys_emb.core.ops.bags import Bags

SMOOTHING = 2.0  # made-up occurrences of each feature, shared among the classes as all features are
FLOOR = 0.01


def relevance(bags: Bags, labels: Tensor, row_count: int, class_count: int) -> Tensor:
    """By row: high for a feature that is rare, and that leans to some classes. No bag may hold a row twice.

    It is √(inverse document frequency x the divergence of the feature's classes from an even spread), with every
    class first brought to one size. For two classes that is much like the ratio of naive Bayes.
    """
    classes = labels[bags.owners]
    pairs, counts = (bags.indices * class_count + classes).unique(return_counts=True)
    rows = pairs // class_count
    masses = SMOOTHING + counts.double() * len(classes) / classes.bincount(minlength=class_count)[pairs % class_count]

    def by_row(values: Tensor, for_an_absent_class: Tensor) -> Tensor:
        return (for_an_absent_class * class_count).repeat(row_count).index_add_(0, rows, values - for_an_absent_class)

    absent = masses.new_tensor(SMOOTHING)
    totals = by_row(masses, absent)
    divergence = by_row(masses.xlogy(masses), absent.xlogy(absent)) / totals - (totals / class_count).log()
    frequencies = bags.indices.bincount(minlength=row_count)
    rarity = 1 + ((1 + len(bags)) / (1 + frequencies)).log()
    return ((divergence.clamp(min=FLOOR**2) * rarity).sqrt() * (frequencies > 0)).float()
