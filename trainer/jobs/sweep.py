"""`nmt sweep`: train every point of a grid, then compare them on the validation set."""

from cache_tools.commands.pages.page import as_svg
from cache_tools.errors import UserError
from cache_tools.reporting import log
from cache_tools.storage import durable
from trainer import ranks
from trainer.evaluation.comparison import Comparison
from trainer.evaluation.systems import experiment_of
from trainer.jobs.grid import Sweep
from trainer.jobs.heat_map import heat_map
from trainer.jobs.train import train
from trainer.runs.run_folder import RunFolder


def run_sweep(sweep: Sweep) -> Comparison | None:
    """Each run resumes, or is done already. Only the leader returns the comparison."""
    picture = sweep.out / "heat-map.svg"
    if RunFolder(sweep.out).exists or (picture.exists() and not any(sweep.out.glob("*/run.json"))):
        raise UserError(f"{sweep.out} is not a sweep's folder, so it was left alone. Choose another out.")
    bleus, named = [], [(point.system, point.config.out) for point in sweep.points]
    for number, point in enumerate(sweep.points, 1):
        log.info("Run %d of %d: %s", number, len(sweep.points), point.config.out.name)
        bleus.append(train(point.config)["scores"]["valid"]["bleu"])
        if ranks.leads():  # refuses another validation set now, and not after the last run
            experiment_of([("first", named[0][1]), ("latest", point.config.out)], "valid")
    if not ranks.leave():
        return None
    durable.write_file(picture, as_svg(heat_map(sweep.points, bleus)))
    log.info("Drew %s", picture)
    return Comparison.of(experiment_of(named, "valid"))
