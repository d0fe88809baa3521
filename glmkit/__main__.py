"""`python -m glmkit`: a short analysis of the wine ratings."""

from __future__ import annotations

import textwrap

import glmkit as gk


def _step(title: str, words: str, *code: str) -> None:
    print(f"\n{title}\n{'=' * len(title)}\n{textwrap.fill(words, 80)}\n")
    print(*(f">>> {line}" for line in code), "", sep="\n")


def main() -> None:
    """Fit a proportional-odds model, check that assumption, predict, and allow for the judges."""
    wine = gk.datasets.load("wine")
    model = gk.fit("rating ~ temp + contact", wine, family="cumulative")
    _step(
        "1. What makes white wine bitter?",
        "Nine judges each rated eight bottles, from 1 (least bitter) to 5 (most). The grapes were "
        "crushed cold or warm, with or without contact between juice and skins (Randall, 1989). "
        "The ratings are ordered, so we fit a proportional-odds model. At first it treats "
        "them as independent.",
        "import glmkit as gk",
        'wine = gk.datasets.load("wine")',
        'model = gk.fit("rating ~ temp + contact", wine, family="cumulative")',
        "model.summary()",
    )
    print(model.summary())

    ratios = model.tidy(exponentiate=True)["estimate"]
    _step(
        "2. Are the odds proportional?",
        f"The model says that warmth multiplies the odds of a higher rating by "
        f"{ratios['tempwarm']:.1f}, and contact by {ratios['contactyes']:.1f}, wherever the scale "
        "is cut. To check that, we give each cut slopes of its own and compare the likelihoods.",
        "model.parallel_test()",
    )
    check = model.parallel_test()
    print(check)

    omnibus = check.frame.loc["Omnibus"]
    settings = wine[["temp", "contact"]].drop_duplicates()
    _step(
        "3. What ratings should we expect?",
        f"Separate slopes fit little better (p = {omnibus['p_value']:.2f}) and move no probability "
        f"by more than {omnibus['max_change']:.2f}, so we keep the simpler model. It gives each "
        "way of making the wine a probability for each rating.",
        'settings = wine[["temp", "contact"]].drop_duplicates()',
        "settings.join(model.predict(settings)).round(3)",
    )
    print(settings.join(model.predict(settings)).round(3).to_string(index=False))

    mixed = model.update(". ~ . + (1 | judge)")
    _step(
        "4. Do the judges differ?",
        "Ratings by one judge are not independent, so we give each judge a random effect. They do "
        f"differ (p = {gk.anova(model, mixed).frame['p_value'].iloc[1]:.4f}). For any one judge, "
        "warmth multiplies the odds of a higher rating by "
        f"{mixed.tidy(exponentiate=True)['estimate']['tempwarm']:.1f}.",
        'mixed = model.update(". ~ . + (1 | judge)")',
        "mixed.summary()",
    )
    print(mixed.summary())


if __name__ == "__main__":
    main()
