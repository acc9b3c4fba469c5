"""Which factors of a schedule mattered to a search."""

from collections.abc import Sequence

from tiletune.client.wire import Trial

MIN_TRIALS = 12
_FASTEST_SHARE = 0.25


def importances(trials: Sequence[Trial]) -> dict[str, float]:
    """Optuna's PED-ANOVA, largest first: how far each factor sets the fastest timed trials apart from the rest."""
    timed = [trial for trial in trials if trial.time_us]
    if len(timed) < MIN_TRIALS:
        return {}
    import optuna  # slow to import, and no other page needs it
    from optuna.distributions import CategoricalDistribution
    from optuna.importance import PedAnovaImportanceEvaluator, get_param_importances

    from tiletune.search.sampler import axes

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    space = axes([trial.schedule for trial in timed])
    varied = {
        name: axis for name, axis in space.items() if isinstance(axis, CategoricalDistribution) and not axis.single()
    }
    if not varied:
        return {}
    study = optuna.create_study()
    study.add_trials(
        optuna.trial.create_trial(
            params=trial.schedule.model_dump(include=set(varied)), distributions=dict(varied), value=trial.time_us
        )
        for trial in timed
    )
    return get_param_importances(study, evaluator=PedAnovaImportanceEvaluator(target_quantile=_FASTEST_SHARE))
