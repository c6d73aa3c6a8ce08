"""Score generated chips against real ones, and picture the comparison."""

import io
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure

from rsx_ray.errors import RsxError
from rsx_ray.geo import storage
from rsx_ray.geo.outputs import Output
from rsx_ray.nets.device import select_device
from rsx_ray.nets.waste import likeness
from rsx_ray.nets.waste.cslbp import CsLbp
from rsx_ray.nets.waste.settings import Texture
from rsx_ray.tasks.tiles import png
from rsx_ray.tasks.waste.sets import Chip, read_chip
from rsx_ray.tasks.waste.shards import as_trained_on

MOST_CHIPS, MOST_PX, PAIRS = 2000, 256, 12
HISTOGRAMS, NEAREST = "cslbp.png", "nearest.png"


def score(
    generated: list[Chip], real: list[Chip], out: str, *, overwrite: bool = False
) -> dict[str, Any]:
    """Real chips are brought to the generated ones' size, and equalised if those are."""
    for name, chips in (("generated", generated), ("real", real)):
        if len(chips) < 2:
            raise RsxError(
                f"Found {len(chips)} {name} chips, and need 2. Give a set that "
                "`rsx waste generate` wrote, or a folder of generated chips and --real."
            )
    with Output(out, "chip score", overwrite=overwrite) as output:
        plot_path = f"{out}/{HISTOGRAMS}"
        if storage.exists(plot_path) and b"Matplotlib" in storage.read_bytes(plot_path):
            output.adopt(output.owner, [HISTOGRAMS, NEAREST])
        output.protect_inputs(chip.path for chip in generated + real)
        output.claim([HISTOGRAMS, NEAREST])
        return _compare_chips(generated, real, out)


def _compare_chips(generated: list[Chip], real: list[Chip], out: str) -> dict[str, Any]:
    size_px, equalise = min(len(read_chip(generated[0].path)), MOST_PX), generated[0].equalised
    ours, theirs = (
        np.stack([as_trained_on(chips[i], size_px, equalise) for i in _sample(len(chips))])
        for chips in (generated, real)
    )
    index, mse = likeness.nearest(ours, theirs)
    features = list(map(likeness.Features(select_device()), (ours, theirs)))
    shares = {"generated": _code_shares(ours), "real": _code_shares(theirs)}

    shown = np.argsort(mse)[np.linspace(0, len(mse) - 1, PAIRS).astype(int)]
    pairs = likeness.contact_sheet(np.concatenate([ours[shown], theirs[index[shown]]]), PAIRS)
    storage.write_bytes(f"{out}/{NEAREST}", png(pairs[..., ::-1]))
    storage.write_bytes(f"{out}/{HISTOGRAMS}", _plot(shares))
    return {
        "generated": len(ours),
        "real": len(theirs),
        "best_mse": float(mse.min()),
        "mean_mse": float(mse.mean()),
        "best_psnr_db": float(likeness.psnr(mse).max()),
        "mean_psnr_db": float(likeness.psnr(mse).mean()),
        "cslbp_distance": float(np.abs(shares["generated"] - shares["real"]).sum() / 2),
        "kid": likeness.kid(*features),
        "kid_features": likeness.FEATURES,
        "diversity": likeness.diversity(*features),
        "near_copies": float(likeness.Originals(theirs).copied(ours).mean()),
        "histograms": f"{out}/{HISTOGRAMS}",
        "nearest_pairs": f"{out}/{NEAREST}",
    }


def _sample(count: int) -> np.ndarray:
    return np.sort(np.random.default_rng(0).permutation(count)[:MOST_CHIPS])


def _code_shares(chips: np.ndarray) -> np.ndarray:
    blocks = map(CsLbp(Texture()).histograms, likeness.batches(chips))
    return torch.cat(list(blocks)).mean((0, 1)).numpy()


def _plot(shares: dict[str, np.ndarray]) -> bytes:
    figure, file = Figure((8, 3.5), layout="constrained"), io.BytesIO()
    axes = figure.subplots()
    for side, (name, values) in zip((-0.2, 0.2), shares.items(), strict=True):
        axes.bar(np.arange(len(values)) + side, 100 * values, 0.4, label=name)
    axes.set(xlabel="CS-LBP code", ylabel="% of pixels", xticks=range(len(values)))
    axes.legend()
    figure.savefig(file, format="png")
    return file.getvalue()
