"""`nmt sweep`: train every point of a grid, then compare them on the validation set."""

from cache_tools import durable
from cache_tools.console import log
from cache_tools.errors import UserError
from cache_tools.pages.page import as_svg
from trainer import ranks
from trainer.comparing.comparison import Comparison
from trainer.comparing.heat_map import heat_map
from trainer.comparing.sweep import Sweep
from trainer.comparing.systems import read_contest
from trainer.run_folder import RunFolder
from trainer.train import train


def run_sweep(sweep: Sweep) -> Comparison | None:
    """Each run resumes, or is done already. Only the leader returns the comparison."""
    picture = sweep.out / "heat-map.svg"
    if RunFolder(sweep.out).exists or (picture.exists() and not any(sweep.out.glob("*/run.json"))):
        raise UserError(f"{sweep.out} is not a sweep's folder, so it was left alone. Choose another out.")
    bleus = []
    for number, point in enumerate(sweep.points, 1):
        log.info("Run %d of %d: %s", number, len(sweep.points), point.config.out.name)
        bleus.append(train(point.config)["scores"]["valid"]["bleu"])
    if not ranks.leads():
        return None
    durable.write_file(picture, as_svg(heat_map(sweep.points, bleus)))
    log.info("Drew %s", picture)
    return Comparison.of(read_contest([str(point.config.out) for point in sweep.points], "valid"))
