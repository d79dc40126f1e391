"""M2: the test of overall fit on the first- and second-order margins (Maydeu-Olivares and Joe, 2005, 2006).

A margin is the share of examinees with a given score on one item, or given scores on two. For M margins and
P parameters, let

    e   M        the observed less the model's margins,
    Σ   M × M    their covariance under the model,
    Δ   M × P    the margins' derivatives for the parameters.

    M2 = min over b of (e − Δ b)ᵀ Σ⁻¹ (e − Δ b),    df = M − rank Δ,

which is the papers' eᵀ (Σ⁻¹ − Σ⁻¹ Δ (Δᵀ Σ⁻¹ Δ)⁻¹ Δᵀ Σ⁻¹) e, and holds if Δ lacks full rank. Each stratum
has margins and a distribution of its own, and all share the items. With n the mean sample of a margin,

    RMSEA2 = √( max(M2 − df, 0) / (n df) )    (Maydeu-Olivares and Joe, 2014).

`chosen` picks the margins, `moments` has e, Σ and Δ, `completed` has them for a routed test, `solving`
finds the minimum, and `statistic` puts these together."""

from gdmkit.commands.diagnostics.m2.statistic import M2

__all__ = ["M2"]
